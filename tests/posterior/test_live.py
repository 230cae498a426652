import numpy as np
import pandas as pd
import pymc as pm
import pytest

import pymc_nshmm as ns
from tests.cases import make_case
from tests.posterior.tiny import FEW_MIXES, MEANS, prior_trace, trace

MIXES = [mix for mix in FEW_MIXES if not {"lengths", "known"} & set(mix)]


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
    for start in (0, 2):
        live = ns.LiveFilter(idata, resume=start > 0, model=model_of(mix, y[:2], group))
        fed = [live.update(y[t], group=group[t]) for t in range(start, 150)]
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
    assert live._stays.masses.shape[2] < 60


def test_built_model_with_lags_labels_and_gaps():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"a": rng.normal(size=30), "b": rng.choice(["up", "down"], 30)})
    frame.loc[24] = None
    model = ns.build_model(frame[:20], 2, lags=1, state_names=["calm", "wild"])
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
