"""A ModelSpec describes a built model and a hand-written one in the same terms."""

from dataclasses import FrozenInstanceError

import numpy as np
import pandas as pd
import pymc as pm
import pytest

import pymc_nshmm as ns
from pymc_nshmm.spec.model_spec import ModelSpec, read_model

DAYS = pd.date_range("2024-01-01", periods=40)
RNG = np.random.default_rng(0)
FRAME = pd.DataFrame({"y": RNG.normal(size=40), "x": RNG.normal(size=40)}, DAYS)
FRAME["shift"] = RNG.integers(2, size=40)


def built(frame=FRAME):
    options = {"covariates": "x", "group": "shift", "order_by": "y"}
    return ns.build_model(frame, 2, state_names=["low", "high"], **options)


def written():
    with ns.Model(coords={"day": DAYS, "regime": ["low", "high"]}) as model:
        x, shift = (pm.Data(name, FRAME[name].to_numpy()) for name in ("x", "shift"))
        transitions = pm.Dirichlet("A", np.ones((2, 2, 2)))
        z = ns.MarkovChain("z", [0.5, 0.5], transitions, group=shift, dims="day")
        pm.Normal("y", pm.Normal("mean", dims="regime")[z] + x, observed=FRAME["y"].to_numpy())
    return model


@pytest.mark.parametrize("make", [built, written])
def test_both_kinds_of_model_have_one_description(make):
    spec = read_model(make())
    assert spec.state_names.tolist() == ["low", "high"]
    assert spec.timeline.index.equals(DAYS)
    assert spec.timeline.with_step().extended(1)[0].index[-1] == pd.Timestamp("2024-02-10")
    inputs = spec.inputs
    assert (inputs.of_readings, inputs.of_group, inputs.of_tables) == (("x",), ("shift",), ())
    np.testing.assert_array_equal(inputs.values("x"), FRAME["x"])
    assert not inputs.is_constant("shift", spec.timeline.lengths)
    with pytest.raises(ValueError, match="typo"):
        inputs.checked({"typo": np.zeros(3)})


def test_a_spec_cannot_be_changed():
    spec = read_model(written())
    for name in ("path", "dependents", "state_names", "new"):
        with pytest.raises(FrozenInstanceError):
            setattr(spec, name, None)
    spec.dependents.clear()
    assert [variable.name for variable in spec.dependents] == ["y"]
    assert not ModelSpec(spec.model, spec.path, ignored=frozenset(spec.dependents)).dependents


def test_an_added_variable_keeps_the_labels_but_not_the_columns():
    zoned = FRAME.tz_localize("CET")
    with built(zoned) as model:
        pm.Normal("other", pm.Data("w", np.ones(40)) * model["z"], observed=np.zeros(40))
    spec = read_model(model)
    assert spec.timeline.index.equals(zoned.index) and spec.ordering is not None
    assert spec.inputs.names == ["w"] and not spec.channels


@pytest.mark.parametrize(
    ("index", "text"),
    [
        (pd.date_range("2024", periods=40, freq="5min"), "0 days 00:05:00"),
        (pd.bdate_range("2024", periods=40), "1 days 00:00:00"),
        (pd.period_range("2024", periods=40, freq="W"), "7 days 00:00:00"),
        (pd.period_range("2024", periods=40, freq="M"), "1 month(s)"),
        (pd.date_range("2024", periods=40, freq="QS"), "3 month(s)"),
        (pd.Index(np.arange(40) / 4), "0.25"),
    ],
)
def test_the_step_is_worded_as_traces_store_it(index, text):
    assert read_model(built(FRAME.set_axis(index))).choices["the step"] == text
