"""Reflected updates keep their distributions, and shorten the memory of a chain."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import pymc_nshmm as ns
from pymc_nshmm.kernels.variates import move_dirichlets, move_gammas
from tests.step.exact import make_step, point_at, run

SIZE = 100_000


@pytest.mark.parametrize("mirror", [False, True])
@pytest.mark.parametrize("shape", [0.3, 1.0, 1.7, 40.0])
def test_gammas(shape, mirror):
    law = stats.gamma(shape, scale=1 / 3)
    before = law.rvs(SIZE, random_state=0)
    after = before.copy()
    move_gammas(np.array([1, 0]), np.full(SIZE, shape), np.full(SIZE, 3.0), after, mirror)
    assert stats.kstest(after, law.cdf).pvalue > 1e-4
    correlation = stats.spearmanr(before, after).statistic
    assert correlation < -0.6 if mirror and shape >= 1 else abs(correlation) < 4.5 / SIZE**0.5


@pytest.mark.parametrize("mirror", [False, True])
def test_dirichlets(mirror):
    prior, counts = np.array([0.2, 1, 0, 0.5]), np.array([0.0, 0, 0, 6])
    shapes = prior + counts
    rows = np.random.default_rng(0).dirichlet(shapes, SIZE)
    flat = np.tile(prior, SIZE), np.tile(counts, SIZE)
    move_dirichlets(np.array([1, 0]), *flat, 4, rows.ravel(), mirror)
    assert not rows[:, 2].any()
    for k in [0, 1, 3]:
        law = stats.beta(shapes[k], shapes.sum() - shapes[k])
        assert stats.kstest(rows[:, k], law.cdf).pvalue > 1e-4


@pytest.mark.usefixtures("interpreted")
def test_two_sweeps_of_a_draw_forget_more_than_two_draws():
    rng = np.random.default_rng(0)
    path = np.repeat([0, 1] * 30, 1 + rng.poisson(4, 60)).astype(np.int8)
    with pm.Model() as model:
        z = ns.SemiMarkovChain("z", [0.5, 0.5], 1 - np.eye(2), pm.Poisson.dist(5), shape=len(path))
        pm.Normal(
            "y", pm.Normal("gap", 1, 0.3) * (z - 0.5), observed=rng.normal(0.7 * (path - 0.5))
        )

    def memory(sweeps):
        step = make_step(model, sweeps=sweeps)
        draws = [v["gap"] for v in run(step, point_at(step, z=path), 8000 // sweeps)][
            :: 2 // sweeps
        ]
        return np.corrcoef(draws[1:], draws[:-1])[0, 1]

    assert memory(2) < memory(1) - 4.5 * (2 / 4000) ** 0.5
