"""Feeds of many units, with stamps, forecasts and restarts, against the tools on the same data."""

import pickle
import subprocess
import sys
from copy import copy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

import pymc_nshmm as ns
from pymc_nshmm.posterior.live.clock import Clock
from pymc_nshmm.spec.timeline import Timeline
from tests.posterior.test_live import model_of
from tests.posterior.tiny import MEANS, prior_trace, trace

RNG = np.random.default_rng(0)
DATA = pd.DataFrame(
    {
        "unit": np.repeat(["a", "b", "c"], 40),
        "time": np.tile(pd.date_range("2025-03-29", periods=40, freq="h", tz="Europe/Paris"), 3),
        "x": RNG.normal(size=120),
        "u": RNG.normal(size=120),
        "v": RNG.normal(size=120),
    }
)
DATA.loc[[31, 75], "u"] = np.nan
DATA = DATA.drop([30, 66, 67, 68, 117, 118, 119])
EARLY = DATA.index % 40 < 25
FUTURE = {"x": [0.5, -1.0, 2.0]}
OPTIONS = {
    "lags": {"lags": 1, "covariates": "x"},
    "switching": {"switching": "x + cc(hour)", "covariates": "(1 | unit)"},
    "groups": {"group": "unit", "covariates": "x", "emissions": "student_t"},
    "plain": {"durations": "geometric", "covariates": "x", "components": 2},
    "ends": {"ends_in": {"c": "failed"}, "covariates": "x", "covariance": "diagonal"},
}


@pytest.fixture(
    scope="module",
    params=[k if k == "lags" else pytest.param(k, marks=pytest.mark.slow) for k in OPTIONS],
)
def fitted(request):
    options = {"sequence": "unit", "time": "time"} | OPTIONS[request.param]
    model = ns.build_model(DATA, 2, **options)
    return {"idata": prior_trace(model), "model": model, "progressbar": False}


def on(data, fitted):
    return fitted | {"model": ns.with_data(fitted["model"], data)}


def filtered(fitted):
    """(rows, N) the filter at each row of DATA."""
    whole = on(DATA, fitted)
    places = pd.MultiIndex.from_frame(DATA[["unit", "time"]])
    found = ns.state_probabilities(kind="filtered", **whole)
    steps = pd.MultiIndex.from_arrays([found["sequence"].values, found.indexes["time"]])
    return found.values[steps.get_indexer(places)]


def test_a_table_in_any_order_is_the_filter_with_its_gaps(fitted):
    shuffled, expected = DATA.sample(frac=1, random_state=0), filtered(fitted)
    found = ns.LiveFilter(**fitted).update(shuffled)
    assert found.index.equals(shuffled.index)
    np.testing.assert_allclose(found.sort_index(), expected, atol=1e-9)
    live = ns.LiveFilter(resume=True, **on(DATA[EARLY], fitted))
    by_time = [
        live.update(rows.set_index(["unit", "time"])) for _, rows in DATA[~EARLY].groupby("time")
    ]
    np.testing.assert_allclose(pd.concat(by_time).sort_index(), expected[~EARLY], atol=1e-9)
    last = ~DATA["unit"].duplicated(keep="last")
    np.testing.assert_allclose(live.probabilities.loc[list("abc")], expected[last], atol=1e-9)


def test_forecasts_and_waits_are_those_of_the_functions(fitted):
    live, whole = ns.LiveFilter(**fitted), on(DATA, fitted)
    live.update(DATA[::-1])
    options = {"future": FUTURE, "samples": 1500}
    ours, theirs = live.forecast(3, **options), ns.forecast(steps=3, **options, **whole)
    xr.testing.assert_allclose(ours["probability"], theirs["probability"], atol=1e-9)
    pairs = [(ours[name].isel(step=-1), theirs[name].isel(step=-1)) for name in "zuv"]
    for until in (None, live.probabilities.columns[-1]):
        asked = options | {"steps": 3, "random_seed": 1}
        pairs.append(
            (live.remaining_time(until, **asked), ns.remaining_time(until=until, **asked, **whole))
        )
    for a, b in pairs:
        xr.testing.assert_equal(*(x.isel(draw=0).coords.to_dataset() for x in (a, b)))
        for unit in "abc":
            both = (np.nan_to_num(x.sel(sequence=unit).values.ravel(), nan=-9e9) for x in (a, b))
            assert stats.ks_2samp(*both, method="asymp").pvalue > 1e-4
    one = live.forecast(3, sequence="b", observations=False, future=FUTURE, samples=1)
    np.testing.assert_allclose(
        one["probability"], theirs["probability"].sel(sequence="b"), atol=1e-9
    )


def test_a_bad_row_changes_no_unit(fitted):
    live = ns.LiveFilter(**fitted)
    live.update(DATA[EARLY])
    twin, later = copy(live), DATA[~EARLY]
    for bad, message in [
        (later.assign(x=later["x"].mask(later.index == 116)), "'c'.*'x'|'x'"),
        (later.assign(v=later["v"].mask(later.index == 116, np.inf)), "infinite"),
        (later.assign(unit=later["unit"].mask(later.index == 116)), "no 'unit'"),
        (later.assign(time=later["time"].mask(later.index == 116)), "missing"),
        (later.assign(time=later["time"].dt.tz_localize(None)), "time zone"),
        (later.assign(time=later["time"] + pd.Timedelta("20min")), "evenly spaced"),
        (later.assign(time=later["time"] + pd.Timedelta(days=9000)), "bridges at most"),
        (pd.concat([later, later[-1:]]), "'c'.*not after"),
        (later.drop(columns="unit"), "no id"),
        (later.drop(columns="v"), "each of the channels"),
    ]:
        with pytest.raises(ValueError, match=message):
            live.update(bad)
    assert live.update(later[:0]).empty
    assert live.update(later).equals(twin.update(later))
    live.drop(["a", "c"])
    assert live.probabilities.index.tolist() == ["b"]
    with pytest.raises(ValueError, match="no reading of the sequence 'a'"):
        live.remaining_time(sequence="a")


def answers(live):
    found = live.update(DATA[~EARLY])
    ahead = live.forecast(3, future=FUTURE, samples=6)
    return found, ahead, live.remaining_time(future=FUTURE, steps=3, samples=6)


def assert_identical(ours, theirs):
    assert all(a.equals(b) for a, b in zip(ours, theirs, strict=True))


def test_a_pickled_feed_goes_on_as_it_would_have(fitted):
    live = ns.LiveFilter(resume=True, **on(DATA[EARLY], fitted))
    assert_identical(answers(pickle.loads(pickle.dumps(live))), answers(live))


@pytest.mark.slow
def test_a_pickled_feed_goes_on_in_a_new_process(fitted, tmp_path):
    live, file = ns.LiveFilter(**fitted), tmp_path / "feed"
    live.update(DATA[EARLY])
    file.write_bytes(pickle.dumps(live))
    subprocess.run([sys.executable, "-m", "tests.posterior.test_live_fleet", file], check=True)
    assert_identical(pickle.loads(file.read_bytes()), answers(live))


def test_a_written_model_serves_units_that_are_named_by_the_user():
    y, mix = np.random.default_rng(0).normal(size=(2, 12)), ("ongoing", "by_age")
    idata, y[1, 4:7] = trace(mu=MEANS), np.nan
    live = ns.LiveFilter(idata, model=model_of(mix, y[0, :2], None))
    rows = pd.DataFrame({"y": y.ravel(), "pump": np.repeat([7, 8], 12)}).dropna()
    live = pickle.loads(pickle.dumps(live))
    found = live.update(rows, by="pump", time=rows.index % 12)
    own = {"idata": idata, "model": model_of(mix, y[0], None)}
    np.testing.assert_allclose(found[:12], ns.state_probabilities(kind="filtered", **own))
    ahead = live.forecast(4, sequence=7, samples=2)["probability"]
    xr.testing.assert_allclose(ahead, ns.forecast(steps=4, samples=2, **own)["probability"])
    alone = ns.LiveFilter(**own)
    np.testing.assert_allclose(found[-1:].squeeze(), [alone.update(x) for x in y[1]][-1])


@pytest.mark.parametrize(
    "index",
    [
        pd.date_range("2025-03-25", periods=12, freq="D", tz="Europe/Paris"),
        pd.bdate_range("2025-01-01", periods=12),
        pd.date_range("2025-01-31", periods=12, freq="ME"),
        pd.period_range("2025-01", periods=12, freq="M"),
        pd.timedelta_range(0, periods=12, freq="250ms"),
        pd.Index(0.1 * np.arange(12)),
    ],
)
def test_steps_are_counted_on_any_calendar(index):
    clock = Clock(Timeline(index, np.array([12]), None, np.arange(12), None))
    stamps = clock.read(index)
    assert [clock.gap(stamps[1], 0, stamps[k])[0] for k in range(2, 12)] == list(range(10))
    assert clock.gap(stamps[1], 3, stamps[9])[0] == 4
    assert clock.count(stamps[0], clock.after(stamps[1], 7))[0] == 8
    with pytest.raises(ValueError, match="not after"):
        clock.gap(stamps[1], 3, stamps[4])


def test_stamps_go_to_the_nearest_step_if_the_step_was_given():
    clock = Clock(Timeline(pd.Index([0.0, 1.0]), np.array([2]), None, np.arange(2), 1.0, True))
    assert clock.gap(None, 0, 10.3) == (0, 10.0)
    assert clock.gap(10.0, 0, 12.7) == (2, 13.0)


if __name__ == "__main__":
    saved = Path(sys.argv[1])
    saved.write_bytes(pickle.dumps(answers(pickle.loads(saved.read_bytes()))))
