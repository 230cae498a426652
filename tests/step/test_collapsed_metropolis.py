"""The move with the path summed out."""

import arviz as az
import numpy as np
import pymc as pm
import pytest
from scipy import stats
from scipy.special import logsumexp

import pymc_nshmm as ns
from calibration.ranks import uniformity
from calibration.run import DESIGNS, LEVEL, calibrate
from pymc_nshmm.step.moves import MOVES
from pymc_nshmm.step.moves.collapsed_metropolis import slow_directions
from tests.oracle import Oracle, table

FLIP, Y = [[0, 1], [1, 0]], np.array([0, 0, 1, 0, 1, 1])


def test_glides_alone_match_quadrature():
    with pm.Model() as model:
        rate, noise = pm.Gamma("rate", 2, 1), pm.Dirichlet("noise", [3, 1])
        z = ns.SemiMarkovChain("z", [0.5, 0.5], FLIP, pm.Poisson.dist(rate), shape=6)
        pm.Categorical("y", pm.math.stack([noise, noise[::-1]])[z], observed=Y)
        step = ns.SemiMarkovGibbs(sweeps=1, search=False, rng=0)
    step.schedule = [MOVES["path"](step.target), step.collapsed]
    step.collapsed.directions = [np.array([1, 0.1, -0.1]), np.array([-0.3, 0.2, -0.2])]
    assert step.collapsed.entries.tolist() == [0, 1, 2]
    point, draws, switching = model.initial_point(), [], []
    for _ in range(12_000):
        point = step.step(point)[0]
        values = step.target.values(step.state)
        draws.append([values["rate"], values["noise"][0], point["z"][3]])
        switching.append(values["rate"] * np.count_nonzero(np.diff(point["z"])))

    rates, rights = np.arange(0.1, 14, 0.2), np.arange(0.01, 1, 0.02)
    joint = []
    for rate in rates:
        oracle = Oracle([0.5, 0.5], FLIP, [table(stats.poisson(rate), 60)] * 2)
        paths, priors = oracle.enumerate(np.zeros((6, 2)))
        hits = (paths == Y).sum(axis=1)
        readings = np.outer(np.log(rights), hits + 2) + np.outer(np.log1p(-rights), 6 - hits)
        joint.append(priors + readings + stats.gamma(2).logpdf(rate))
    mass = np.exp(joint - logsumexp(joint))
    expected = mass.sum((1, 2)) @ rates, mass.sum((0, 2)) @ rights, mass.sum((0, 1)) @ paths[:, 3]
    # A path left over from other parameters would show in how the two vary together.
    together = rates @ mass.sum(1) @ np.count_nonzero(np.diff(paths), axis=1)
    columns = np.column_stack([draws, switching]).T
    for column, mean in zip(columns, [*expected, together], strict=True):
        assert abs(column.mean() - mean) < 4.5 * az.mcse(column[None]) < 0.25 * column.std()


@pytest.mark.slow
def test_calibration_where_tuning_learns_a_glide():
    result = calibrate("gliding", DESIGNS["gliding"].replications, seed=0)
    assert result.glided >= DESIGNS["gliding"].least_glided
    assert uniformity(result.ranks).min() > LEVEL / len(result.names)


def test_only_slow_directions_are_learnt():
    rng = np.random.default_rng(0)
    for memory, learnt in [(0.0, 0), (0.99, 1)]:
        draws, slow = [], 0.0
        for _ in range(600):
            slow = memory * slow + np.sqrt(1 - memory**2) * rng.normal()
            draws.append([slow, -slow, 0, rng.normal()])
        directions = slow_directions(np.array(draws))
        assert len(directions) == learnt
    (direction,) = directions
    assert direction[0] == -direction[1] and direction[2] == 0
    assert abs(direction[3]) < 0.3 * abs(direction[0])
