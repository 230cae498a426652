"""Diagnoses come from the trace, and tools pool only chains that may be pooled."""

import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr

import pymc_nshmm as ns
from tests.calls.series import PATH, Y, accuracy, sample, written


def three_levels(y=None):
    """Two states for three levels: joining the nearer pair is far better than the other."""
    levels = np.repeat([0.0, 10, 30] * 4, 20)
    y = np.random.default_rng(0).normal(levels) if y is None else y
    with ns.Model() as model:
        z = ns.MarkovChain("z", [0.5, 0.5], [[0.95, 0.05], [0.05, 0.95]], shape=len(y))
        mean = pm.Normal("mean", 10, 20, shape=2)
        variance = pm.InverseGamma("variance", 2, 1, shape=2)
        pm.Normal("y", mean[z], pm.math.sqrt(variance)[z], observed=y)
    return model, levels


def sample_stuck(draws=40, **options):
    model, levels = three_levels()
    starts = [{"z": (levels > cut).astype(int)} for cut in (20, 5, 20)]
    return sample(model, draws, chains=3, initvals=starts, **options)


stuck_trace = cache(sample_stuck)


@pytest.mark.parametrize("form", ["whole", "reloaded", "posterior", "new data", "new posterior"])
def test_tools_leave_out_a_stuck_chain(form, tmp_path):
    (model, levels), idata = three_levels(), stuck_trace()
    if form == "reloaded":
        idata.to_netcdf(tmp_path / "trace.nc")
        idata = az.from_netcdf(tmp_path / "trace.nc")
    if form.startswith("new"):
        model = three_levels(levels[:50])[0]
    trace = idata.posterior if form.endswith("posterior") else idata
    good = idata.sel(chain=[0, 2])
    for tool in (ns.state_probabilities, ns.transition_probabilities, ns.one_step_scores):
        with pytest.warns(UserWarning, match=r"chains \[1\] are stuck \d+ nats.*left out"):
            pooled = tool(trace, model=model)
        with warnings.catch_warnings(action="error", category=UserWarning):
            assert pooled.equals(tool(good, model=model))
    with pytest.warns(UserWarning, match="left out"):
        assert ns.forecast(trace, 2, samples=9, model=model)["chain"].values.tolist() == [0, 2]


def test_every_chain_gets_paths_but_predictive_sampling_warns():
    model, idata = three_levels()[0], stuck_trace().copy()
    with pytest.warns(UserWarning, match="different modes"):
        pm.sample_posterior_predictive(idata, model, progressbar=False)
    with pytest.warns(UserWarning, match="different modes"):
        assert ns.sample_states(idata, model=model).posterior["z"].sizes["chain"] == 3


def test_the_mode_warning_survives_an_interrupt(caplog):
    def interrupt(trace, draw):
        if draw.draw_idx == 70:
            raise KeyboardInterrupt

    idata = sample_stuck(1000, callback=interrupt)
    assert idata.posterior.sizes["draw"] < 50
    assert "different modes" in caplog.text


def test_tools_renumber_chains_that_differ():
    model = written()
    idata = sample(model)
    swapped = idata.copy(deep=True)
    for name in ("mean", "rate"):
        swapped.posterior[name][1] = idata.posterior[name][1, :, ::-1].to_numpy()
    with pytest.warns(UserWarning, match="number the states differently"):
        pooled = ns.stays(swapped, summary=True, model=model)
    pd.testing.assert_frame_equal(pooled, ns.stays(idata, summary=True, model=model))


def test_joined_runs_may_repeat_chain_numbers():
    model, idata = three_levels()[0], stuck_trace()
    groups = {
        name: xr.concat([idata[name].to_dataset()] * 2, "chain")
        for name in ("posterior", "sample_stats")
    }
    with pytest.warns(UserWarning, match=r"chains \[1, 1\] are stuck"):
        joined = ns.state_probabilities(xr.DataTree.from_dict(groups), model=model)
    np.testing.assert_allclose(joined, ns.state_probabilities(idata.sel(chain=[0, 2]), model=model))


@pytest.mark.slow
def test_a_marginalised_fit_comes_back_in_one_labelling():
    model = ns.marginalize(written())
    with model:
        idata = sample(model, 30, tune=600, chains=4, step=pm.Metropolis())
    rising = (idata.posterior["mean"].diff("mean_dim_0") > 0).mean("draw")
    assert rising.std() == 0


def test_a_constant_first_variable_does_not_hide_r_hat(caplog):
    with pm.Model() as model:
        weights = ns.TransitionWeights("W", 1 - np.eye(2))
        z = ns.SemiMarkovChain("z", [0.5, 0.5], weights, pm.Poisson.dist([30, 30]), shape=len(Y))
        pm.Normal("y", pm.Normal("mean", 65, 20, shape=2)[z], 4, observed=Y)
        pm.Potential("wells", -((abs(pm.Flat("side")) - 50) ** 2))
        starts = [{"side": -50.0}, {"side": 50.0}]
        with warnings.catch_warnings(action="error", category=RuntimeWarning):
            idata = sample(model, 100, initvals=starts, step=pm.Metropolis(model["side"]))
            az.summary(idata, var_names="W")
    assert "rhat statistic is larger than 1.01 for" in caplog.text and "side (" in caplog.text


@pytest.mark.parametrize(
    ("n_states", "initial"), [(2, [1, 0]), (2, "stationary"), (3, [1, 0, 0]), (1, None)]
)
@pytest.mark.slow
def test_a_built_models_constants_do_not_hide_r_hat(n_states, initial, caplog):
    caplog.set_level("INFO", "pymc")  # where it can see R-hat, PyMC reports it at this level
    priors = {} if initial is None else {"initial": initial}
    with ns.build_model(Y, n_states, priors=priors) as model:
        pm.Potential("wells", -((abs(pm.Flat("side")) - 50) ** 2))
        starts = [{"side": -50.0}, {"side": 50.0}]
        sample(model, 100, tune=5, initvals=starts, step=pm.Metropolis(model["side"]))
    assert "rhat statistic is larger than 1.01 for" in caplog.text


def test_names_on_a_cycle_are_arbitrary_though_no_swap_holds(caplog):
    transitions = 0.9 * np.eye(3) + 0.1 * np.roll(np.eye(3), 1, axis=1)
    with ns.Model(coords={"state": ["a", "b", "c"]}) as model:
        z = ns.MarkovChain("z", np.ones(3) / 3, transitions, shape=len(Y))
        pm.Normal("y", pm.Normal("mean", 65, 20, dims="state")[z], 4, observed=Y)
    sample(model, 5, tune=5, chains=1)
    assert "tells the states 'a', 'b' and 'c' apart" in caplog.text


def constant_first(y):
    with ns.Model() as model:
        weights = ns.TransitionWeights("W", 1 - np.eye(2))
        z = ns.SemiMarkovChain("z", [0.5, 0.5], weights, pm.Poisson.dist([30, 30]), shape=len(y))
        pm.Normal("y", pm.Normal("mean", 65, 20, shape=2)[z], 4, observed=y)
    return model


def test_sample_many_reports_the_hidden_r_hat():
    # Each chain keeps the labels of its initial values, so their means differ.
    starts = [{"mean": [55.0, 75]}, {"mean": [75.0, 55]}]
    options = {"draws": 100, "tune": 10, "chains": 2, "initvals": starts, "progressbar": False}
    with pytest.warns(UserWarning, match="1 of 1 datasets warned"):
        fits = ns.sample_many(constant_first, [Y], ThreadPoolExecutor(1), **options)
    assert any("larger than 1.01 for mean" in message for message in fits.warnings[0])


@pytest.mark.slow
def test_an_angle_near_pi_has_its_mean_and_sd():
    angles = np.random.default_rng(0).vonmises(np.pi * PATH, 4)
    priors = {"y_concentration": 4.0}
    with ns.build_model(angles, 2, emissions="von_mises", priors=priors) as model:
        idata = sample(model, 100, tune=30, step=pm.Slice(model["y_mean"]))
        means = idata.posterior["y_mean"]
        assert sorted(abs(means.mean(("chain", "draw")))) == pytest.approx([0, np.pi], abs=0.15)
        assert means.std(("chain", "draw")).max() < 0.1 and abs(means).max() > np.pi
        assert abs(accuracy(idata, model, method="best_draw") - 0.5) > 0.48
        with pytest.raises(ValueError, match="Wrap"):
            pm.stats.compute_log_prior(ns.sample_states(idata))


@pytest.mark.parametrize("marginal", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_order_by_ties_the_names_to_the_states(marginal):
    light = np.random.default_rng(1).random(len(Y)) < 0.9 - 0.8 * PATH
    frame = pd.DataFrame({"pulse": Y, "light": light})
    model = ns.build_model(frame, 2, state_names=["dark", "lit"], order_by="light")
    sampled = ns.marginalize(model) if marginal else model
    with sampled:
        idata = sample(sampled, **({"step": pm.Metropolis(), "tune": 1000} if marginal else {}))
    assert (idata.posterior["pulse_mean"].sel(state="dark") > 70).all()
    with warnings.catch_warnings(action="error", category=UserWarning):
        assert accuracy(idata, ns.with_data(model, frame[:100]), 1 - PATH[:100]) > 0.98

    reverse = {"state": [1, 0], "next_state": [1, 0]}
    posterior = idata.posterior.to_dataset()
    idata["posterior"] = posterior.isel(reverse).assign_coords(posterior.coords)
    with pytest.warns(UserWarning, match="order_by"):
        assert accuracy(idata, model, 1 - PATH) > 0.98
    assert ns.relabel(idata, model=model).posterior["pulse_mean"].equals(posterior["pulse_mean"])


@pytest.mark.parametrize(("centres", "warns"), [([65, 65], True), ([75, 55], False)])
def test_names_that_nothing_ties_to_the_states_are_reported(centres, warns, caplog):
    with ns.Model(coords={"state": ["awake", "asleep"]}) as model:
        z = ns.MarkovChain("z", [0.5, 0.5], [[0.95, 0.05], [0.05, 0.95]], shape=len(Y))
        pm.Normal("y", pm.Normal("mean", centres, 5, dims="state")[z], 4, observed=Y)
    sample(model, 5)
    assert ("tells the states 'awake' and 'asleep' apart" in caplog.text) == warns


def test_other_models_and_the_process_are_left_alone(caplog):
    errors = np.geterr()
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mean"), observed=[1.0])
        idata = sample(model, 5, step=pm.Metropolis())
        pm.compute_log_likelihood(idata, progressbar=False)
    assert not any("nshmm" in name for name in idata.posterior.attrs)
    with pytest.raises(KeyError):
        az.summary(stuck_trace(), var_names="absent")
    assert np.geterr() == errors
    assert not any(sys.monitoring.get_tool(k) and sys.monitoring.get_events(k) for k in (3, 4))


def named(**options):
    return ns.build_model(-Y, 2, state_names=["low", "high"], order_by="y", **options)


@pytest.mark.parametrize(
    "priors", [{"initial": [0.1, 0.9]}, {"y_variance": pm.InverseGamma.dist(2, [10, 20])}]
)
@pytest.mark.parametrize("chains", [1, 2])
def test_order_by_outweighs_a_weak_prior(priors, chains):
    model = named(priors=priors)
    assert accuracy(sample(model, chains=chains), model, 1 - PATH) > 0.98


def test_order_by_holds_in_a_partial_trace():
    frame = pd.DataFrame({"first": Y, "second": -Y[::-1], "third": -Y})
    model = ns.build_model(frame, 2, order_by="third", covariance="diagonal")
    with warnings.catch_warnings(action="error", category=UserWarning):
        means = sample(model, var_names=["third_mean"]).posterior["third_mean"]
    assert (means.diff("state") > 10).all()


def test_an_order_that_labels_contradict_is_refused():
    model = named(known_states=PATH)
    with pytest.warns(UserWarning, match="do not rise"):
        idata = sample(model, 5)
    for each in (model, ns.with_data(model, -Y[:50])):
        with pytest.raises(ValueError, match="do not rise"):
            ns.stays(idata, model=each)


def test_chains_are_numbered_alike_on_new_data():
    model = written()
    idata = sample(model)
    for name in ("mean", "rate"):
        idata.posterior[name][1] = idata.posterior[name][1, :, ::-1].to_numpy()
    pm.set_data({"readings": Y[:100]}, model=model)
    with pytest.warns(UserWarning, match="number the states differently"):
        assert ns.state_probabilities(idata, model=model).max("state").mean() > 0.98


def test_a_deterministic_of_an_angle_is_in_one_piece():
    angles = np.random.default_rng(0).vonmises(np.pi * PATH, 4)
    with ns.Model() as model:
        z = ns.MarkovChain("z", [0.5, 0.5], [[0.97, 0.03], [0.03, 0.97]], shape=len(PATH))
        means = pm.Deterministic("means", pm.math.stack([0, pm.VonMises("turn", 3, 0.1)]))
        pm.VonMises("y", means[z], 4, observed=angles)
        idata = sample(model, 60, step=pm.Slice(model["turn"]))
    assert idata.posterior["means"].std(("chain", "draw")).max() < 0.1
    assert abs(idata.posterior["means"]).max() > np.pi
