"""``n_states="auto"``, from the builder through `pm.sample` to the tools."""

import warnings

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pymc as pm
import pytest

import pymc_nshmm as ns
from benchmarks.unknown_states import simulate
from pymc_nshmm.posterior.in_use import IN_USE
from pymc_nshmm.posterior.renumbering import renumber_draws
from pymc_nshmm.spec.model_spec import read_model
from pymc_nshmm.spec.symmetry import swap_order
from tests.step.exact import make_step, point_at

SHORT = {"draws": 60, "tune": 60, "chains": 2, "cores": 1, "random_seed": 0, "quiet": True}
READINGS, PATH = simulate(3, seed=0, steps_per_state=120)
FRAME = pd.DataFrame(READINGS, columns=["a", "b"])


def share_right(path, truth):
    return pd.crosstab(np.asarray(path), truth).max(axis=1).sum() / len(truth)


@pytest.fixture(scope="module")
def fitted():
    model = ns.build_model(FRAME, "auto", max_states=8, order_by="b")
    return pm.sample(model=model, **SHORT), {"model": model, "progressbar": False}


def test_the_count_and_the_path(fitted):
    idata, options = fitted
    counts = ns.count_states(idata)
    assert counts.idxmax() == 3
    assert counts.sum() == pytest.approx(1)
    assert ns.count_states(idata.posterior, **options).idxmax() == 3  # from paths, with no stats
    for method in ["marginal", "viterbi", "best_draw"]:
        path = ns.most_likely_path(idata, method, max_draws=10, **options)
        assert share_right(path, PATH) > 0.95
        assert FRAME["b"].groupby(path.values).mean().rank().to_dict() == {0: 1, 1: 2, 2: 3}


def test_other_data_are_counted_afresh_and_keep_the_states(fitted):
    idata, options = fitted
    part = {"model": ns.with_data(options["model"], FRAME[: np.flatnonzero(np.diff(PATH))[1]])}
    assert ns.count_states(idata, max_draws=20, **part).idxmax() == 2
    assert ns.state_probabilities(idata, max_draws=4, **part).sizes["state"] == 3
    with part["model"]:
        assert ns.count_states(idata, max_draws=20).idxmax() == 2


def test_readings_that_fit_no_state_in_use_are_reported(fitted):
    idata, options = fitted
    novel = FRAME[:60].copy()
    novel[30:] = FRAME.mean().to_numpy() + 3 * FRAME.std().to_numpy() + READINGS[:30] / 100
    with pytest.warns(UserWarning, match="fit none of the states in use"):
        found = ns.state_probabilities(idata, model=ns.with_data(options["model"], novel))
    assert found["other"][35:].mean() > 0.2 > 10 * found["other"][:25].mean()


@pytest.mark.parametrize("state", range(3))
def test_far_readings_go_to_the_likeliest_state_in_use(fitted, state):
    idata = fitted[0].isel(chain=[0], draw=[0]).copy(deep=True)
    means, covariances = idata.posterior["y_mean"][0, 0], idata.posterior["y_covariance"][0, 0]
    covariances[:] = 1e4 * np.eye(2)  # so that the other states take far readings
    covariances[:3] = np.eye(2)
    means[:3] = [[0, 0], [3, 3], [6, 0]]
    novel = FRAME[:60].copy()
    novel[20:35] = [[-60, 0], [3, 60], [60, 0]][state]
    options = {"model": ns.with_data(fitted[1]["model"], novel)}
    with pytest.warns(UserWarning, match="fit none of the states in use"):
        found, path = (f(idata, **options) for f in [ns.state_probabilities, ns.most_likely_path])
    assert (found["other"][20:35] > 0.99).all()
    assert (found[20:35, state] > 0.99).all()
    assert (path[20:35] == state).all()


def test_a_feed_warns_of_a_reading_that_fits_no_state_in_use(fitted):
    idata = fitted[0].isel(chain=[0], draw=[0]).copy(deep=True)
    idata.posterior["y_covariance"][0, 0, 3:] = 1e4 * np.eye(2)
    live = ns.LiveFilter(idata, **fitted[1])
    with pytest.warns(UserWarning, match="fits none of the states in use"):
        live.update(FRAME.iloc[0] + 100)


def test_tools_show_the_states_in_use(fitted):
    idata, options = fitted[0], fitted[1] | {"max_draws": 10}
    for probabilities in [
        ns.state_probabilities(idata, **options),
        ns.forecast(idata, 5, **options)["probability"],
        ns.transition_probabilities(idata, **options)["probability"],
        ns.LiveFilter(idata, **options).update(FRAME.iloc[0]).to_numpy(),
    ]:
        assert probabilities.shape[-1] == 3
        np.testing.assert_allclose(np.sum(np.asarray(probabilities), axis=-1), 1)
    assert ns.stay_distributions(idata, **options).sizes["state"] == 3
    for table in [
        ns.stays(idata, summary=True, **options),
        ns.stays(idata, summary=True, by=np.arange(len(FRAME)) // 100, **options),
        ns.check_stays(idata, **options),
    ]:
        assert table.index.unique("state").tolist() == [0, 1, 2]


def test_plots_show_the_states_in_use(fitted):
    idata, options = fitted[0], fitted[1] | {"max_draws": 4}
    plt.switch_backend("Agg")
    assert len(ns.plot_states(idata, **options)[-1].collections) == 3
    assert len(ns.plot_forecast(idata, 5, **options)[-1].collections) == 3
    assert len(ns.plot_emissions(idata, **options)[0].lines) == 3 + 1
    assert len(ns.plot_durations(idata, **options)) == 3
    plt.close("all")


def test_a_state_that_changes_its_place_gets_its_label_back(fitted):
    idata, options = fitted
    orders = {(1, draw): swap_order(8, 0, 6) for draw in range(20, SHORT["draws"])}
    switched = idata.copy()
    switched["posterior"] = renumber_draws(
        idata.posterior.to_dataset(), read_model(options["model"]), orders
    )
    restored = ns.relabel(switched, **options).posterior
    np.testing.assert_array_equal(restored["y_mean"][:, :, :3], idata.posterior["y_mean"][:, :, :3])
    assert restored.attrs[IN_USE] == "[0, 1, 2]"


def test_chains_that_disagree_on_the_count_are_reported(fitted):
    idata = fitted[0].copy(deep=True)
    idata.sample_stats["n_states"][1] += 1
    with pytest.warns(UserWarning, match=r"counts are \[3, 4\]"):
        ns.count_states(idata)


def test_the_run_says_when_max_states_binds(fitted):
    idata = fitted[0].copy(deep=True)
    idata.sample_stats["n_states"][:] = 8
    with pytest.warns(UserWarning, match="max_states=8 binds"):
        ns.stays(idata, max_draws=2, **fitted[1])


@pytest.mark.parametrize("durations", ["weibull", "geometric"])
@pytest.mark.slow
def test_tiny_weights_survive_pymcs_transforms(durations):
    model = ns.build_model(FRAME, "auto", durations=durations)
    step = make_step(model)
    point = point_at(step, z=PATH)
    for _ in range(20):
        point, (stats,) = step.step(point)
    values = step.target.values(step.state)
    assert values["hdp_beta"].min() < 1e-50
    back = step.target.transformed.from_point(model.free_RVs, point, {})
    for name, value in values.items():
        np.testing.assert_allclose(back[name], value, rtol=1e-8)
    assert model.compile_logp(mode="FAST_COMPILE")(point) == pytest.approx(stats["lp"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_states": "many"}, "a whole number or 'auto'"),
        ({"n_states": 3, "max_states": 5}, "max_states limits"),
        ({"max_states": 1}, "max_states"),
        ({"state_names": ["a", "b"]}, "state_names cannot"),
        ({"allowed": np.ones((20, 20), bool)}, "allowed cannot"),
        ({"switching": "b"}, "switching cannot"),
        ({"min_duration": {0: 5}}, "one length for all states"),
        ({"ends_in": "dead"}, "ends_in cannot"),
        ({"priors": {"initial": "stationary"}}, "cannot name 'initial'"),
        ({"priors": {"hdp_alpha": pm.HalfNormal.dist(5)}}, "must be a pm.Gamma"),
        ({"priors": {"hdp_gamma": pm.Gamma.dist(0.01, 0.01)}}, "too small for floating point"),
        ({"priors": {"hdp_gamma": -1.0}}, "too small for floating point"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        ns.build_model(FRAME, **{"n_states": "auto"} | options)


def test_no_other_sampler_gets_the_hierarchy(fitted):
    model = fitted[1]["model"]
    with pytest.raises(ValueError, match="cannot be marginalized"):
        ns.marginalize(model)
    with pytest.raises(ValueError, match="only SemiMarkovGibbs can sample"):
        make_step(model, ["z", "weights"])
    changed = model.copy()
    pm.Potential("penalty", -changed["hdp_beta"][0], model=changed)
    with pytest.raises(ValueError, match="need an exact update"):
        make_step(changed)


def with_options():
    rng, steps = np.random.default_rng(0), np.arange(len(FRAME))
    gaps = FRAME.mask(rng.random(FRAME.shape) < 0.05)
    labels = pd.Series(np.where((PATH == 1) & (steps % 4 == 0), "rest", None))
    return {
        "sticky, with gaps": (gaps, {"durations": "geometric"}),
        "lags": (FRAME.assign(id=steps // 120), {"lags": 1, "sequence": "id"}),
        "group": (FRAME.assign(half=steps // 180), {"group": "half"}),
        "known_states": (FRAME, {"known_states": labels, "covariance": "tied"}),
        "covariates": (FRAME.assign(x=rng.normal(size=len(steps))), {"covariates": ["x"]}),
        "fixed concentrations": (FRAME, {"priors": {"hdp_gamma": 0.2, "hdp_alpha": 5}}),
        "limits on stays": (FRAME, {"min_duration": 3, "max_duration": 80}),
        "counts": (rng.poisson(np.array([2, 12, 40])[PATH]), {}),
        "components": (FRAME, {"components": 2, "max_states": 6}),
    }


@pytest.mark.slow
@pytest.mark.parametrize("name", with_options())
def test_with_other_options(name):
    data, options = with_options()[name]
    model = ns.build_model(data, "auto", **options)
    idata = pm.sample(model=model, compute_convergence_checks=False, **SHORT)
    assert ns.count_states(idata).idxmax() == 3
    assert share_right(ns.most_likely_path(idata, max_draws=20, model=model), PATH) > 0.9
    if name == "covariates":
        assert ns.effects(idata, pd.DataFrame({"x": [0, 1]}), model=model).sizes["state"] == 3
        assert len(ns.plot_effects(idata, "x", model=model)[0].lines) == 3
    if name == "known_states":
        assert ns.stays(idata, summary=True, model=model).index[0] == "rest"


@pytest.mark.slow
@pytest.mark.parametrize("durations", ["weibull", "geometric"])
def test_prior_draws_are_finite(durations):
    model = ns.build_model(FRAME[:50], "auto", durations=durations)
    prior = pm.sample_prior_predictive(500, model=model, random_seed=0)
    assert all(np.isfinite(draws).all() for draws in prior.prior.values())


@pytest.mark.slow
def test_default_runs_find_the_true_count():
    right = 0
    for seed in range(20):
        n_states = 2 + seed % 7
        model = ns.build_model(simulate(n_states, seed)[0], "auto")
        with warnings.catch_warnings(action="error", category=UserWarning):
            idata = pm.sample(model=model, random_seed=seed, quiet=True)
            right += ns.count_states(idata).idxmax() == n_states
        assert az.rhat(idata, var_names="y_mean")["y_mean"].max() < 1.05
    assert right >= 18
