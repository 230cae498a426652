"""Reflected updates keep their distributions, and shorten the memory of a chain."""

import arviz as az
import numpy as np
import pymc as pm
import pytest
from scipy import stats

import pymc_nshmm as ns
from pymc_nshmm.kernels.conjugate.variates import move_dirichlets, move_gammas
from pymc_nshmm.step.moves.exact_updates import ExactUpdates
from pymc_nshmm.step.moves.sweeps import first_sweeps, learnt_sweeps
from tests.step.exact import make_step, point_at, run
from tests.step.test_starts import experiment, papers_model

SIZE = 100_000


@pytest.mark.parametrize("overrelax", [False, True])
@pytest.mark.parametrize("shape", [0.3, 1.0, 1.7, 40.0])
def test_gammas(shape, overrelax):
    law = stats.gamma(shape, scale=1 / 3)
    before = law.rvs(SIZE, random_state=0)
    after = before.copy()
    move_gammas(np.array([1, 0]), np.full(SIZE, shape), np.full(SIZE, 3.0), after, overrelax)
    assert stats.kstest(after, law.cdf).pvalue > 1e-4
    correlation = stats.spearmanr(before, after).statistic
    assert correlation < -0.6 if overrelax and shape >= 1 else abs(correlation) < 4.5 / SIZE**0.5


@pytest.mark.parametrize("overrelax", [False, True])
@pytest.mark.parametrize("count", [0, 6])
def test_dirichlets(count, overrelax):
    prior, counts = np.array([0.2, 1, 0, 0.5]), np.array([0.0, 0, 0, count])
    shapes = prior + counts
    rows = np.random.default_rng(0).dirichlet(shapes, SIZE)
    flat = np.tile(prior, SIZE), np.tile(counts, SIZE)
    move_dirichlets(np.array([1, 0]), *flat, 4, rows.ravel(), overrelax)
    assert not rows[:, 2].any()
    for k in [0, 1, 3]:
        law = stats.beta(shapes[k], shapes.sum() - shapes[k])
        assert stats.kstest(rows[:, k], law.cdf).pvalue > 1e-4


@pytest.mark.usefixtures("interpreted")
def test_two_sweeps_of_a_draw_forget_more_than_two_draws():
    rng = np.random.default_rng(0)
    path = np.repeat([0, 1] * 30, 1 + rng.poisson(4, 60)).astype(np.int64)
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


def gaussian_model(gap, steps=500):
    rng = np.random.default_rng(0)
    path = np.repeat([0, 1] * steps, 1 + rng.poisson([9, 5] * steps))[:steps]
    with pm.Model() as model:
        stays = pm.Poisson.dist(pm.Gamma("eps", 2, 0.2, shape=2))
        z = ns.SemiMarkovChain("z", [0.5, 0.5], 1 - np.eye(2), stays, shape=steps)
        sd = pm.math.sqrt(pm.InverseGamma("variance", 2, 1, shape=2))
        pm.Normal("y", pm.Normal("mu", 0, 5, shape=2)[z], sd[z], observed=rng.normal(gap * path))
    return model


@pytest.mark.usefixtures("interpreted")
@pytest.mark.parametrize(("steps", "sweeps"), [(2500, 3), (2501, 2), (15_000, 2), (15_001, 1)])
def test_default_sweeps(steps, sweeps):
    assert make_step(gaussian_model(2, steps)).sweeps == sweeps


MODELS = {
    "paper": lambda: papers_model(experiment(0)[1]),
    "overlapping": lambda: gaussian_model(1.5),
    "apart": lambda: gaussian_model(4),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_overrelaxation_does_not_buy_means_with_tails_or_spreads(name, monkeypatch):
    model = MODELS[name]()
    options = {"chains": 4, "cores": 1, "random_seed": 0, "progressbar": False}
    options["var_names"] = [variable.name for variable in model.free_RVs if variable.name != "z"]

    def efficiency():
        """The least effective share of the draws: in the bulk, the tails and squared deviations."""
        draws = pm.sample(5000, tune=500, model=model, **options).posterior.to_dataset()
        free = draws.where(draws.std(["chain", "draw"]) > 0)
        squares = (free - free.mean(["chain", "draw"])) ** 2
        sizes = [az.ess(free), az.ess(free, method="tail"), az.ess(squares, method="mean")]
        return np.array([min(x.min().item() for x in s.data_vars.values()) for s in sizes]) / 20_000

    overrelaxed = efficiency()
    monkeypatch.setattr(
        "pymc_nshmm.step.moves.sweeps.ExactUpdates",
        lambda target, updates, overrelax: ExactUpdates(target, updates, overrelax=False),
    )
    fresh = efficiency()
    print(f"\n{name}: overrelaxed {overrelaxed.round(2)}, fresh {fresh.round(2)}")
    assert (overrelaxed > 0.85 * fresh).all()  # an estimate of ESS from these runs errs by about 3%


@pytest.mark.parametrize(("memory", "sweeps"), [(1, 1), (30, 3)])
def test_tuning_takes_no_more_sweeps_than_conjugate_parameters_need(memory, sweeps):
    draws = np.random.default_rng(0).normal(size=(330, 20)).repeat(memory, axis=0)[:330]
    target = make_step(gaussian_model(2, 100)).target
    assert first_sweeps(target, 500, by_gradient=False) == 1
    assert learnt_sweeps(target, draws, 32, by_gradient=False) == sweeps
    assert learnt_sweeps(target, draws[:50], 32, by_gradient=False) == 3
