"""A fit with ``min_duration``, through the tools."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest

import pymc_nshmm as ns
from pymc_nshmm.spec.model_spec import read_model
from pymc_nshmm.step.updates.conjugacy import Conjugacy

MINIMA = {"rest": 12, "move": 6}
# The third stay is too short, and the edges cut the first and the last.
PATH = np.repeat([0, 1, 0, 1, 0, 1, 0, 1], [4, 15, 2, 14, 20, 9, 25, 2])
FRAME = pd.DataFrame(
    np.random.default_rng(0).normal(np.outer(PATH, [5, 0])),
    pd.date_range("2024-01-01", periods=len(PATH), freq="500ms"),
    ["y", "x"],
)


def assert_long_enough(paths):
    """In each of (..., T) paths of states' numbers, but for the stays that an edge cuts."""
    found = 0
    for path in np.reshape(paths, (-1, np.shape(paths)[-1])):
        starts = np.flatnonzero(np.diff(path)) + 1
        assert (np.diff(starts) >= np.array([*MINIMA.values()])[path[starts[:-1]]]).all()
        found += len(starts[1:])
    assert found


@pytest.fixture(scope="module", params=[None, pytest.param("x", marks=pytest.mark.slow)])
def fit(request):
    model = ns.build_model(
        FRAME if request.param else FRAME[["y"]],
        2,
        state_names=list(MINIMA),
        order_by="y",
        min_duration={"rest": "6s", "move": 6},
        switching=request.param,
    )
    options = {"chains": 2, "cores": 1, "quiet": True, "compute_convergence_checks": False}
    return pm.sample(60, tune=100, model=model, random_seed=0, **options), model, request.param


def test_posterior_paths_keep_the_minimum(fit):
    idata, model, _ = fit
    assert_long_enough(ns.sample_states(idata.copy(), model=model).posterior["z"].to_numpy())
    best = ns.most_likely_path(idata, model=model).to_numpy()
    assert_long_enough(best)
    assert (best[:4] == 0).all()
    assert (best[-2:] == 1).all()
    assert (best[6:33] == 1).all()


def test_prior_paths_keep_the_minimum(fit):
    assert_long_enough(pm.draw(fit[1]["z"], 50, random_seed=0, mode="FAST_COMPILE"))


def test_no_shorter_stay_has_probability(fit):
    masses = ns.stay_distributions(fit[0], 400, model=fit[1], max_draws=10)["probability"]
    for state, minimum in MINIMA.items():
        assert masses.sel(state=state, length=slice(minimum - 1)).sum() == 0
        assert masses.sel(state=state, length=minimum) > 0
    np.testing.assert_allclose(masses.sum("length"), 1, atol=0.05)


def test_the_running_stay_must_first_reach_the_minimum(fit):
    idata, model, switching = fit
    future = {"future": {"x": np.zeros(40)}} if switching else {}
    ahead = ns.forecast(idata, 40, model=model, **future)
    # Two of its six steps have been seen.
    assert (ahead["probability"].sel(state="move")[:4] > 0.9).all()
    assert_long_enough(ahead["z"].to_numpy())
    waits = ns.remaining_time(idata, model=model, **future)
    assert (waits >= 5).mean() > 0.9


def test_a_live_feed_follows_the_filter(fit):
    idata, model, switching = fit
    rows = FRAME[["y", "x"] if switching else ["y"]]
    options = {"max_draws": 10, "progressbar": False}
    filtered = ns.state_probabilities(idata, "filtered", model=model, **options)
    live = ns.LiveFilter(idata, model=ns.with_data(model, rows[:20]), resume=True, max_draws=10)
    for step in range(20, 45):
        found = live.update(rows.iloc[step])
        np.testing.assert_allclose(found, filtered[step], atol=1e-9)


def test_another_minimum_is_another_model(fit):
    other = ns.build_model(FRAME[["y"]], 2, state_names=list(MINIMA), order_by="y")
    with pytest.raises(ValueError, match="min_duration was"):
        ns.stays(fit[0], model=other)


def test_the_updates_stay_conjugate_but_for_a_table():
    def conjugate(durations):
        with pm.Model() as model:
            weights = ns.TransitionWeights("weights", 1 - np.eye(3))
            ns.SemiMarkovChain("z", np.ones(3) / 3, weights, durations(), min_duration=3, shape=20)
        return {variable.name for variable in Conjugacy(read_model(model)).variables}

    assert conjugate(lambda: pm.Poisson.dist(pm.Gamma("rate", 2, 1))) == {"weights", "rate"}
    assert conjugate(lambda: pm.Dirichlet("table", np.ones((3, 5)))) == {"weights"}
