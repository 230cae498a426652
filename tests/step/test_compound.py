"""Beside PyMC's samplers: what they see first, and the density of the draw that is stored."""

from copy import copy

import arviz as az
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pymc.step_methods.compound import BlockedStep, CompoundStep

import pymc_nshmm as ns
from pymc_nshmm.spec.evaluate import evaluate
from pymc_nshmm.spec.transformed import Transformed
from tests.step.exact import LIMIT

QUIET = {"random_seed": 0, "quiet": True, "compute_convergence_checks": False, "cores": 1}
TRUTH = np.repeat([0, 1, 0, 1], [9, 8, 10, 7])
NOISE = np.random.default_rng(0).normal(size=len(TRUTH))


def left_to_right():
    with pm.Model() as model:
        p = pm.Beta("p", 1, 3)
        transitions = pt.stack([[1 - p, p, 0], [0, 1 - p, p], [0, 0, 1]])
        z = ns.MarkovChain("z", [1, 0, 0], transitions, shape=8)
        symbols = pt.constant([[0.9, 0.1, 0], [0.1, 0.9, 0], [0, 0, 1]])
        pm.Categorical("y", symbols[z], observed=[0, 1, 2, 2, 2, 2, 2, 2])
    return model


def assert_mean(draws, expected):
    error = az.mcse(np.asarray(draws))
    assert abs(float(draws.mean()) - expected) < LIMIT * error < 0.4 * float(draws.std())


@pytest.mark.parametrize("cores", [1, 2])
@pytest.mark.slow
def test_nuts_starts_on_a_path_that_the_data_allow(cores):
    """Only one path is possible, with two moves in two chances, so p is Beta(3, 3)."""
    p = pm.sample(tune=200, chains=2, model=left_to_right(), **QUIET | {"cores": cores}).posterior.p
    assert_mean(p, 0.5)
    assert_mean((p - 0.5) ** 2, 1 / 28)


class Witness(BlockedStep):
    """Stands where another sampler would, and insists on a point that means something."""

    def __init__(self, vars, model, **_):
        self.vars, self.rng = [model.rvs_to_values[v] for v in vars], np.random.default_rng(0)
        self.logp = model.logp()

    def step(self, point):
        assert np.isfinite(evaluate([self.logp], point)[0])
        assert (point["z"] == TRUTH).mean() > 0.9
        return point, [{}]


def hurdle(**chain):
    with pm.Model() as model:
        sigma = pm.HalfNormal("sigma")
        z = ns.SemiMarkovChain(
            "z", [0.5, 0.5], 1 - np.eye(2), pm.Poisson.dist([9, 9]), shape=len(TRUTH), **chain
        )
        pm.HurdleLogNormal("y", 1.0 * z, 0, sigma, observed=TRUTH * np.exp(NOISE))
        counts = np.ma.masked_array(4 * TRUTH, np.arange(len(TRUTH)) % 9 == 3)
        pm.Poisson("count", 5.0 * z, observed=counts)
    return model


def levels(**chain):
    with pm.Model() as model:
        sigma, mu = pm.HalfNormal("sigma"), pm.Normal("mu", [1, 5], 3)
        rate = pm.Gamma("rate", 9, 1, shape=2)
        z = ns.SemiMarkovChain(
            "z", [0.5, 0.5], 1 - np.eye(2), pm.Poisson.dist(rate), shape=len(TRUTH), **chain
        )
        pm.Normal("y", mu[z], sigma, observed=6 * TRUTH + NOISE)
    return model


KNOWN = np.where(np.arange(len(TRUTH)) % 7 == 5, TRUTH, -1)
UNSEARCHED = {"semi_markov_gibbs": {"search": False}}


@pytest.mark.usefixtures("interpreted")
@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
@pytest.mark.parametrize(
    ("write", "chain", "options"),
    [
        (hurdle, {}, {"cores": 2}),
        (hurdle, {"max_duration": 10}, UNSEARCHED),
        (hurdle, {}, {"initvals": {"z": 1 - TRUTH}}),
        (levels, {"known_states": KNOWN}, {"tune": 0}),
        (levels, {}, UNSEARCHED | {"cores": 2}),
        (levels, {}, {"initvals": [{"mu": [0, 6]}, {"mu": [1, 7], "sigma": 2}]}),
    ],
)
@pytest.mark.slow
def test_a_sampler_listed_first_sees_the_start_that_was_found(write, chain, options):
    with write(**chain) as model:
        step = Witness([model["sigma"]], model=model)
        idata = pm.sample(3, chains=2, step=step, **QUIET | {"tune": 3} | options)
    assert (idata.posterior["z"] == TRUTH).mean() > 0.9


ORDERS = {
    "assigned": lambda m: None,
    "before NUTS": lambda m: ns.SemiMarkovGibbs(),
    "before Metropolis": lambda m: [ns.SemiMarkovGibbs(), pm.Metropolis([m["sigma"]])],
    "after Slice": lambda m: pm.Slice([m["sigma"]]),
    "nested": lambda m: CompoundStep(
        [pm.NUTS([m["sigma"]]), ns.SemiMarkovGibbs([m["z"], m["rate"]]), pm.Slice([m["mu"]])]
    ),
}


@pytest.mark.usefixtures("interpreted")
@pytest.mark.parametrize("order", ORDERS)
def test_lp_is_the_models_density_at_the_stored_draw(order):
    with levels() as model:
        idata = pm.sample(5, tune=5, chains=2, step=ORDERS[order](model), **QUIET)
    densities, transformed = [model.logp(), model.logp(jacobian=False)], Transformed(model)
    stats = idata.sample_stats
    assert stats["lp"].dims == ("chain", "draw")
    for at in np.ndindex(2, 5):
        values = {name: draws.values[at] for name, draws in idata.posterior.items()}
        expected = np.array(evaluate(densities, transformed.to_point(model.free_RVs, values)))
        assert [stats["lp"].values[at], stats["log_joint"].values[at]] == pytest.approx(expected)


@pytest.mark.usefixtures("interpreted")
def test_shallow_copies_run_separate_chains():
    """PyMC makes them beside a population sampler, and takes their draws in turn."""
    model = levels()
    step, point = ns.SemiMarkovGibbs(model=model, search=False), model.initial_point()

    def last_points(seeds):
        steps, points = [copy(step) for _ in seeds], [point for _ in seeds]
        for each, seed in zip(steps, seeds, strict=True):
            each.setup_chain(np.random.default_rng(seed), 0, 3)
        for _ in range(3):
            points = [each.step(own)[0] for each, own in zip(steps, points, strict=True)]
        return points

    np.testing.assert_equal(last_points([0, 1]), last_points([0]) + last_points([1]))


@pytest.mark.usefixtures("interpreted")
def test_updates_follow_a_path_that_another_instance_moves():
    with pm.Model():
        pi = pm.Dirichlet("pi", [1.0, 1.0])
        z = ns.MarkovChain("z", pi, np.full((2, 2), 0.5), shape=2)
        steps = [ns.SemiMarkovGibbs([z]), ns.SemiMarkovGibbs([pi])]
        idata = pm.sample(1500, tune=0, chains=1, step=steps, **QUIET)
    assert_mean(idata.posterior["pi"][..., 0], 0.5)
