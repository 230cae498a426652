"""Forecasts, waits and feeds of built models with formulas, against the filter on longer data."""

from copy import deepcopy

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

import pymc_nshmm as ns
from pymc_nshmm.spec.model_spec import read_model
from pymc_nshmm.spec.symmetry import Symmetry
from tests.posterior.tiny import prior_trace

RNG = np.random.default_rng(0)
# The clocks go forward among the rows that are held out.
STAMPS = pd.date_range("2025-03-27 23:00", periods=60, freq="h", tz="Europe/Paris")
DATA = pd.DataFrame(
    {
        "time": STAMPS.append(STAMPS + pd.Timedelta(hours=5)),
        "ID": np.repeat(["a", "b"], 60),
        "x": RNG.normal(size=120),
        "y": RNG.normal(size=120) + 2 * (np.arange(120) // 7 % 2),
    }
)
HELD_OUT = np.arange(120) % 60 >= 48
DAILY = "cc(time_of_day)"


def fit(switching, data=DATA, **options):
    model = ns.build_model(
        data[~HELD_OUT], 2, sequence="ID", time="time", switching=switching, **options
    )
    return {"idata": prior_trace(model), "model": model}


def on(data, fitted, kind="filtered"):
    model = ns.with_data(fitted["model"], data)
    return ns.state_probabilities(fitted["idata"], kind, model=model).values


@pytest.fixture(scope="module", params=["negative_binomial", "geometric"])
def fitted(request):
    covariates = {"y": "x + (1 | ID)"}
    return fit(f"x + {DAILY} + (1 | ID)", covariates=covariates, durations=request.param)


def test_a_forecast_is_the_filter_on_missing_readings(fitted):
    exact = on(DATA.assign(y=DATA["y"].mask(HELD_OUT)), fitted)[HELD_OUT].reshape(2, 12, 2)
    for future in (
        DATA[HELD_OUT].sample(frac=1, random_state=0),
        {"x": DATA["x"][HELD_OUT].values},
    ):
        result = ns.forecast(steps=12, future=future, **fitted)
        np.testing.assert_allclose(result["probability"], exact, atol=1e-9)
    error = 4.5 * 0.5 / np.sqrt(2000)
    np.testing.assert_allclose(result["z"].mean(["chain", "draw"]), exact[..., 1], atol=error)
    with pytest.raises(ValueError, match="'x'"):
        ns.forecast(steps=12, **fitted)


def test_a_feed_is_the_filter_also_over_a_gap(fitted):
    gap = [110, 111]
    exact = on(DATA.drop(gap), fitted)
    live = ns.LiveFilter(resume=True, sequence="b", **fitted)
    unstamped = deepcopy(live)
    for t, row in DATA[108:].iterrows():
        np.testing.assert_allclose(live.update(None if t in gap else row), exact[t], atol=1e-9)
        now = unstamped.update(None if t in gap else row[["x", "y"]])
        np.testing.assert_allclose(now, exact[t], atol=1e-9)
    fresh = ns.LiveFilter(sequence="a", **fitted)
    with pytest.raises(ValueError, match="no stamp"):
        fresh.update({"x": 0.0, "y": 1.0})
    for t, row in DATA[:5].iterrows():
        np.testing.assert_allclose(fresh.update(row), exact[t], atol=1e-9)


def test_formulas_leave_the_states_exchangeable(fitted):
    assert Symmetry(read_model(fitted["model"])).complete


def test_waits_keep_the_time_of_day_unasked():
    fitted = fit(f"x + {DAILY}")
    stamps = [
        own.iloc[-1] + pd.to_timedelta(np.arange(1, 25), "h")
        for _, own in DATA[~HELD_OUT].groupby("ID")["time"]
    ]
    hours = np.concatenate([own.hour for own in stamps])
    options = {"samples": 500, **fitted}
    stated = ns.remaining_time(future={"x": np.ones(48), "time_of_day": hours}, steps=24, **options)
    np.testing.assert_array_equal(ns.remaining_time(future={"x": [1.0]}, **options), stated)
    frozen = ns.remaining_time(future={"x": [1.0], "time_of_day": [12]}, **options)
    assert (frozen != stated).any()


def test_a_new_subjects_feed_weighs_the_population_by_its_readings():
    transitions, means = np.array([[0.9, 0.1], [0.2, 0.8]]), np.array([0.0, 2])
    priors = {"transitions": transitions, "initial": [0.5, 0.5], "y_variance": [1.0, 1.0]}
    priors |= {"y_mean": means, "switching_ID_sd": 2 * (1 - np.eye(2))[..., None]}
    fitted = fit("(1 | ID)", DATA.drop(columns="x"), durations="geometric", priors=priors)
    y = np.r_[np.tile([-0.5, 2.5], 8), 1.0, 1.0]  # a subject that switches at every step

    # The filter at each point of a grid over both effects, and its posterior weight.
    grid = np.stack(np.meshgrid(*[np.linspace(-10, 10, 81)] * 2), axis=-1).reshape(-1, 2)
    moves = transitions * np.exp(grid[:, :, None] * (1 - np.eye(2)))
    moves /= moves.sum(axis=2, keepdims=True)
    joint = softmax(-(grid**2).sum(axis=1) / 8)[:, None] * [0.5, 0.5]
    live = ns.LiveFilter(sequence="new", max_draws=1, **fitted)
    for reading in y:
        joint = joint * np.exp(-((reading - means) ** 2) / 2)
        exact = joint.sum(axis=0) / joint.sum()
        now = live.update({"y": reading, "ID": "new"})
        joint = np.einsum("gi,gij->gj", joint, moves)
    # About 20 of the 1,000 draws count, and each gives a probability with an sd of 0.1.
    assert exact[1] > 0.65
    np.testing.assert_allclose(now, exact, atol=0.1)
    with pytest.raises(ValueError, match="own LiveFilter"):
        live.update({"y": 0.0, "ID": "another"})


def test_a_cyclic_column_goes_on_by_itself():
    data = DATA.assign(x=np.arange(120) % 7)
    fitted = fit("cosinor(x, period=7)", data, durations="geometric")
    exact = on(data.assign(y=data["y"].mask(HELD_OUT)), fitted)[HELD_OUT].reshape(2, 12, 2)
    np.testing.assert_allclose(ns.forecast(steps=12, **fitted)["probability"], exact, atol=1e-9)
    live = ns.LiveFilter(resume=True, sequence="b", **fitted)
    np.testing.assert_allclose([live.update(None) for _ in range(12)], exact[1], atol=1e-9)
    coming = data["x"].to_numpy().reshape(2, 60)[:, 48:55].ravel()
    stated = ns.remaining_time(future={"x": coming}, steps=7, **fitted)
    np.testing.assert_array_equal(ns.remaining_time(**fitted), stated)
