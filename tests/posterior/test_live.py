from copy import copy, deepcopy

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import pymc_nshmm as ns
from pymc_nshmm.kernels.feed.step import AGE
from tests.cases import make_case
from tests.posterior.tiny import FEW_MIXES, MEANS, prior_trace, trace

MIXES = [mix for mix in FEW_MIXES if not {"lengths", "known"} & set(mix)]


def oldest(live):
    """The age of the oldest stay that a feed of one unit remembers."""
    return live._units[None].running.stays[:, AGE].max()


def model_of(mix, y, group):
    kind, arguments, _ = make_case(mix)
    arguments |= {"shape": len(y)} | ({"group": group[: len(y)]} if "group" in mix else {})
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", shape=3)[kind("z", **arguments)], observed=y)
    return model


@pytest.mark.parametrize("mix", [*MIXES, ("ongoing", "group", "by_age", "uncapped")], ids="+".join)
def test_feed_matches_the_filter(mix):
    rng, idata = np.random.default_rng(0), trace(mu=MEANS)
    y, group = 2 * rng.normal(size=150), rng.integers(2, size=150)
    expected = ns.state_probabilities(idata, "filtered", model=model_of(mix, y, group)).values
    fed_group = group if "group" in mix else [None] * 150
    for start in (0, 2):
        live = ns.LiveFilter(idata, resume=start > 0, model=model_of(mix, y[:2], group))
        fed = [live.update(y[t], group=fed_group[t]) for t in range(start, 150)]
        np.testing.assert_allclose(fed, expected[start:], atol=1e-10)


def test_memory_does_not_grow_and_bad_readings_change_nothing():
    idata, y = trace(mu=MEANS), np.random.default_rng(0).normal(size=1000)
    live, twin = (ns.LiveFilter(idata, model=model_of(("uncapped",), y[:2], None)) for _ in "ab")
    for bad in ([1, 2], np.inf, {"x": 1}):
        with pytest.raises(ValueError, match="reading"):
            live.update(bad)
    assert live.update(None).equals(twin.update(np.nan))
    for reading in y:
        live.update(reading)
    assert oldest(live) < 100


def test_built_model_with_lags_labels_and_gaps():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"a": rng.normal(size=30), "b": rng.choice(["up", "down"], 30)})
    frame.loc[24] = None
    model = ns.build_model(frame[:20], 2, lags=1, state_names=["calm", "wild"], order_by="a")
    idata = prior_trace(model)
    expected = ns.state_probabilities(idata, "filtered", model=ns.with_data(model, frame))
    live = ns.LiveFilter(idata, resume=True, model=model)
    fed = pd.DataFrame([live.update(row) for _, row in frame[20:].iterrows()])
    np.testing.assert_allclose(fed[["calm", "wild"]], expected[20:], atol=1e-10)


def test_covariates_of_a_written_model():
    x, y = np.random.default_rng(0).normal(size=(2, 6))
    with pm.Model():
        z = ns.MarkovChain("z", np.ones(3) / 3, 0.1 + 0.7 * np.eye(3), shape=6)
        pm.Normal("y", pm.Normal("mu", shape=3)[z] * pm.Data("x", x), observed=y)
        expected = ns.state_probabilities(trace(mu=MEANS), "filtered")
        live = ns.LiveFilter(trace(mu=MEANS))
    with pytest.raises(ValueError, match="future="):
        live.update(y[0])
    np.testing.assert_allclose([live.update(y[t], future={"x": x[t]}) for t in range(6)], expected)


def channels_with_holes():
    rng = np.random.default_rng(0)
    y = rng.normal(size=(14, 3)) + rng.normal(size=(14, 1))
    y[[2, 5, 7, 8, 8, 11], [0, 1, 2, 0, 1, 2]] = y[9] = np.nan
    return pd.DataFrame(y, columns=list("abc"))


@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
@pytest.mark.parametrize("joint", [False, True])
def test_written_vectors_may_be_partly_missing(joint):
    frame, covariance = channels_with_holes(), np.eye(3) + 0.8 * joint

    def model(y):
        with pm.Model(coords={"time": y.index, "channel": y.columns}) as model:
            z = ns.MarkovChain("z", np.ones(3) / 3, 0.1 + 0.7 * np.eye(3), dims="time")
            mean = pm.Normal("mu", shape=3)[z, None] * np.array([1, -1, 2])
            kind, spread = (pm.MvNormal, covariance) if joint else (pm.Normal, 1)
            kind("y", mean, spread, observed=y.to_numpy(), dims=("time", "channel"))
        return model

    def log_density(row, mean):
        seen = ~np.isnan(row)
        exact = (mean * np.array([1, -1, 2]))[seen], covariance[seen][:, seen]
        return stats.multivariate_normal.logpdf(row[seen], *exact) if seen.any() else 0

    table = [[log_density(row, mean) for mean in MEANS[0]] for row in frame.to_numpy()]
    expected = ns.Chain.markov(np.ones(3) / 3, 0.1 + 0.7 * np.eye(3)).filter(table)
    fitted = {"idata": trace(mu=MEANS[:1]), "model": model(frame[:6])}
    live = ns.LiveFilter(resume=True, **fitted)
    fed = [live.update(row[["c", "a", "b"]]) for _, row in frame[6:].iterrows()]
    np.testing.assert_allclose(fed, expected[6:], atol=1e-10)
    with pytest.raises(ValueError, match="channels of 'y'"):
        live.update(pd.Series(0.0, list("abd")))
    ahead = ns.forecast(steps=1, samples=5, **fitted)
    np.testing.assert_allclose(ahead["probability"][0], 0.1 + 0.7 * expected[5], atol=1e-10)
    assert ahead["y"].sizes["channel"] == 3 and ahead["y"].notnull().all()


@pytest.mark.parametrize("options", [{}, {"lags": 1}, {"lags": 2, "covariance": "diagonal"}])
def test_built_vectors_may_be_partly_missing(options):
    frame = channels_with_holes()
    whole = ns.build_model(frame, 2, **options)
    idata = prior_trace(whole)
    expected = ns.state_probabilities(idata, "filtered", model=whole)
    live = ns.LiveFilter(idata, resume=True, model=ns.with_data(whole, frame[:6]))
    fed = [live.update(row) for _, row in frame[6:].iterrows()]
    np.testing.assert_allclose(fed, expected[6:], atol=1e-10)


def test_a_built_feed_uses_or_refuses_all_of_a_row():
    rng, hours = np.random.default_rng(0), pd.date_range("2024-01-01", periods=30, freq="h")
    frame = pd.DataFrame({"y": rng.normal(size=30), "x": rng.normal(size=30)}, hours)
    frame["shift"] = np.resize(["day", "night", "night"], 30)
    whole = ns.build_model(frame, 2, covariates="x", group="shift", durations="geometric")
    idata = prior_trace(whole)
    expected = ns.state_probabilities(idata, "filtered", model=whole)
    live = ns.LiveFilter(idata, resume=True, model=ns.with_data(whole, frame[:20]))
    row = frame.iloc[20]
    for reading, options, message in [
        (row, {"group": "day"}, "contradicts"),
        (row, {"future": {"x": 9.0}}, "differ in"),
        (row, {"future": {"w": 9.0}}, "columns"),
        (frame.iloc[22], {}, "also in a gap"),
        (frame.iloc[19], {}, "not after"),
    ]:
        with pytest.raises(ValueError, match=message):
            live.update(reading, **options)
    fed = [live.update(row["y"], future={"x": row["x"]}, group=row["shift"])]
    fed += [live.update(row) for _, row in frame[21:].iterrows()]
    np.testing.assert_allclose(fed, expected[20:], atol=1e-10)


def test_a_long_gap_does_not_keep_the_first_stay():
    with pm.Model():
        stays = {"durations": pm.Poisson.dist([10.0] * 3), "first_stay": "ongoing"}
        z = ns.SemiMarkovChain("z", np.ones(3) / 3, (1 - np.eye(3)) / 2, shape=2, **stays)
        pm.Normal("y", pm.Normal("mu", shape=3)[z], observed=[0.0, 1.0])
        live = ns.LiveFilter(trace(mu=MEANS), resume=True)
    for _ in range(300):
        live.update(None)
    assert oldest(live) < 100


def test_a_written_feed_ignores_nothing_and_guesses_no_order():
    with pm.Model():
        z = ns.MarkovChain("z", np.ones(3) / 3, 0.1 + 0.7 * np.eye(3), shape=2)
        mean = pm.Normal("mu", shape=3)[z]
        for name in "ba":
            pm.Normal(name, mean, observed=[0.0, 1.0])
        live = ns.LiveFilter(trace(mu=MEANS))
    for reading in ({"a": 1.0, "b": 0.0, "group": 1}, pd.Series(0.0, list("abc"))):
        with pytest.raises(ValueError, match="takes only"):
            live.update(reading)
    for reading in ([1.0, 0.0], {1.0, 0.0}):
        with pytest.raises(ValueError, match="must be a dict"):
            live.update(reading)


@pytest.mark.parametrize("duplicate", [copy, deepcopy])
def test_a_copy_of_a_feed_goes_its_own_way(duplicate):
    frame = channels_with_holes()
    whole = ns.build_model(frame, 2, lags=1)
    idata = prior_trace(whole)
    live = ns.LiveFilter(idata, resume=True, model=ns.with_data(whole, frame[:4]))
    twin = duplicate(live)
    twin.update(frame.iloc[0])
    expected = ns.state_probabilities(idata, "filtered", model=whole)[4]
    for feed in (duplicate(live), live):
        np.testing.assert_allclose(feed.update(frame.iloc[4]), expected)
