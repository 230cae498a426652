"""``min_duration`` and ``max_duration`` as users give them, and the priors that they move."""

from datetime import timedelta

import numpy as np
import pandas as pd
import pymc as pm
import pytest

import pymc_nshmm as ns
from pymc_nshmm.builder.stay_limits import prior_scales, stay_limits
from pymc_nshmm.builder.timeline import lay_out
from pymc_nshmm.spec.model_spec import read_model

STATES = pd.Index(["rest", "move"])
TENTHS = pd.timedelta_range(0, periods=300, freq="100ms")
SERIES = pd.Series(np.random.default_rng(0).normal(size=300), TENTHS, name="y")


def limits(index, shortest, longest=None):
    timeline = lay_out(pd.DataFrame({"y": 0.0}, index), None)
    return stay_limits(shortest, longest, STATES, 0, timeline)


@pytest.mark.parametrize(
    ("given", "steps"),
    [
        (7, (7, 7)),
        (np.float32(7), (7, 7)),
        ("2s", (20, 20)),
        ("s", (10, 10)),
        ("0.25 seconds", (3, 3)),
        (timedelta(seconds=2), (20, 20)),
        (np.timedelta64(2, "s"), (20, 20)),
        (pd.offsets.Second(2), (20, 20)),
        (np.array([3, 1]), (3, 1)),
        (["1s", 4], (10, 4)),
        ({"move": "1s"}, (1, 10)),
        (pd.Series({"move": 2, "rest": 5}), (5, 2)),
        (1, None),
    ],
)
def test_minima_in_steps(given, steps):
    assert limits(TENTHS, given) == (steps, None)


@pytest.mark.parametrize(
    ("index", "span", "least", "most"),
    [
        (TENTHS, "250ms", 3, 2),
        (pd.to_timedelta(np.arange(50) / 120, unit="s").round("us"), "2s", 240, 240),
        (pd.date_range("2020-03-20", periods=50, freq="D", tz="Europe/Paris"), "7D", 7, 7),
        (pd.bdate_range("2020-01-01", periods=50), "14D", 10, 10),
        (pd.period_range("2020-01", periods=50, freq="M"), "100D", 4, 3),
    ],
)
def test_spans_are_rounded_inwards(index, span, least, most):
    assert limits(index, span)[0] == (least, least)
    assert limits(index, None, span)[1] == most


@pytest.mark.parametrize(
    ("index", "shortest", "longest", "message"),
    [
        *((TENTHS, x, None, "min_duration must be") for x in (0, 2.5, True, "5", "-1s", "soon")),
        (TENTHS, [1, 2, 3], None, "has 3 entries"),
        (TENTHS, {"run": 3}, None, "none of the states"),
        (TENTHS, "2s", 10, "or lower min_duration"),
        (TENTHS, None, "10ms", "is 0 steps"),
        (pd.RangeIndex(9), "2s", None, "unit is unknown"),
    ],
)
def test_refusals(index, shortest, longest, message):
    with pytest.raises(ValueError, match=message):
        limits(index, shortest, longest)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"min_duration": "2s"}, "fixed whole number"),
        ({"min_duration": [2, 2, 2]}, "each of the 2 states"),
        ({"min_duration": 5, "max_duration": 3}, "`max_duration` allows no stay"),
        ({"min_duration": 5}, "the last column"),
        ({"min_duration": 4}, "state 1 no stay as long"),
    ],
)
def test_a_chain_refuses_a_minimum_that_cannot_hold(arguments, message):
    table = [[0.25] * 4, [0.5, 0.5, 0, 0]]
    with pytest.raises(ValueError, match=message):
        ns.SemiMarkovChain.dist([0.5, 0.5], 1 - np.eye(2), table, shape=9, **arguments)


def test_a_geometric_stay_with_a_minimum_has_an_age():
    stay = pm.Geometric.dist(0.1)
    z = ns.SemiMarkovChain.dist([0.5, 0.5], 1 - np.eye(2), stay, min_duration=[3, 1], shape=9)
    assert z.owner.op.structure.geometric == (1,)


def test_the_priors_mean_stay_lies_between_the_limits():
    assert prior_scales(50.0, None, None, 2) == (50, 1)
    np.testing.assert_equal(prior_scales(50.0, (3, 200), None, 2)[0], [50, 400])
    assert prior_scales(50.0, (90, 90), 100, 2)[0] == 95


def test_a_built_model_keeps_its_limits_on_new_data():
    model = ns.build_model(SERIES, 2, min_duration="2s", max_duration="1min")
    assert "at least 20 steps; at most 600 steps" in str(model)
    structure = read_model(ns.with_data(model, SERIES[:5])).structure
    assert (structure.minima, structure.cap) == ((20, 20), 600)
    with pytest.raises(ValueError, match="a plain HMM"):
        ns.build_model(SERIES, 2, durations="geometric", min_duration=3)
