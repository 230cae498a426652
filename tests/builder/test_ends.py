"""`ends_in`: its likelihood, its states, and results that line up with the rows."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest

import pymc_nshmm as ns
from pymc_nshmm.spec.model_spec import read_model
from pymc_nshmm.spec.symmetry import Symmetry
from tests.fleets import log_likelihood, trace

READINGS = {"a": [0.1, 1.9, 2.4], "b": [0.3, np.nan, 0.2, 1.1], "c": [2.2, -0.4], "d": [1.5]}
ENDS = {"a": "burst", "b": "seized", "d": "seized"}
DATA = pd.DataFrame(
    [(unit, day, y) for unit, own in READINGS.items() for day, y in enumerate(own)],
    columns=["unit", "day", "y"],
).dropna()
LAYOUT = {"sequence": "unit", "time": "day"}
VALUES = {
    "initial": [0.7, 0.3],
    "weights": [[0, 0.6, 0.3, 0.1], [0.2, 0, 0.3, 0.5]],
    "duration_shape": [1.5, 2.5],
    "duration_scale": [3.0, 2.0],
    "y_mean": [0.0, 2.0],
    "y_variance": [1.0, 0.5],
    "y_unit": [[0.3], [-0.2], [0.5], [0.0]],
    "y_unit_sd": [0.5],
    "switching_unit": [[-0.6], [0.4], [1.0], [0.2]],
    "switching_unit_sd": [0.7],
}


def build(n_states=4, ends_in=ENDS, data=DATA, **options):
    return ns.build_model(data, n_states, ends_in=ends_in, **LAYOUT, **options)


@pytest.fixture(scope="module")
def fleet():
    model = build(covariates="(1 | unit)", switching="(1 | unit)")
    return model, trace(model, VALUES)


def enumerated(ends, with_effects=True):
    numbers = {"burst": 2, "seized": 3}
    effects = np.hstack([VALUES["y_unit"], VALUES["switching_unit"]]) * with_effects
    return [
        log_likelihood(y, numbers.get(ends.get(unit)), VALUES, [baseline] * 2, pace)
        for (unit, y), (baseline, pace) in zip(READINGS.items(), effects, strict=True)
    ]


def by_unit(idata, model):
    return ns.one_step_scores(idata, model=model).groupby("sequence").sum().to_numpy()


def test_the_likelihood_is_that_of_enumeration():
    model = build()
    assert np.allclose(by_unit(trace(model, VALUES), model), enumerated(ENDS, with_effects=False))


def test_so_it_is_with_baselines_and_paces(fleet):
    assert np.allclose(by_unit(*fleet[::-1]), enumerated(ENDS))


@pytest.mark.parametrize("ends_in", [None, {}, {"c": "burst"}, "seized"])
def test_new_data_are_running_unless_told(fleet, ends_in):
    model, idata = fleet
    ends = dict.fromkeys(READINGS, ends_in) if isinstance(ends_in, str) else ends_in or {}
    new = ns.with_data(model, DATA, ends_in=ends_in, same_units=True)
    assert np.allclose(by_unit(idata, new), enumerated(ends))


def test_end_states_have_no_parameters(fleet):
    model, _ = fleet
    assert model.coords["state"] == ("state_0", "state_1")
    assert model.coords["next_state"] == ("state_0", "state_1", "burst", "seized")
    assert {v.name for v in model.free_RVs} == {"z", *VALUES}
    assert Symmetry(read_model(model)).holds([1, 0, 2, 3])
    assert not Symmetry(read_model(model)).holds([0, 1, 3, 2])


def test_results_line_up_with_the_rows(fleet):
    model, idata = fleet
    with model:
        probabilities, path = ns.state_probabilities(idata), ns.most_likely_path(idata)
        stays, left = ns.stays(idata), ns.remaining_time(idata, ["burst", "seized"], samples=20)
    steps = [(unit, day) for unit, own in READINGS.items() for day in range(len(own))]
    for result in probabilities, path:
        assert list(zip(result["sequence"].values, result["time"].values, strict=True)) == steps
    assert np.allclose(probabilities[:, :2].sum("state"), 1)
    assert stays["length"].sum() == len(steps)
    assert stays.loc[stays["censored"], "sequence"].tolist() == ["c"]
    assert (left.sel(sequence=list(ENDS)) == 0).all() and (left.sel(sequence="c") >= 1).all()


@pytest.mark.parametrize(
    ("options", "states"),
    [
        ({"ends_in": "failed"}, ["state_0", "state_1", "failed"]),
        ({"ends_in": 2}, [0, 1, 2]),
        ({"ends_in": pd.Series({"a": "x", "b": None, "c": ""})}, ["state_0", "state_1", "x"]),
        ({"ends_in": "x", "state_names": ["new", "old"]}, ["new", "old", "x"]),
        ({"ends_in": "x", "known_states": ["z", *[None] * 8]}, ["z", "state_1", "x"]),
    ],
)
def test_the_end_state_comes_last(options, states):
    model = build(3, allowed="left_to_right", **options)
    assert read_model(model).state_names.tolist() == states


def test_fixed_numbers_and_durations_may_cover_the_end_states_or_not():
    def chain(**options):
        spec = read_model(build(3, "failed", **options))
        return spec.chain(spec.placeholder_values())

    assert chain(priors={"initial": [1, 0, 0]}).initial.tolist() == [[1, 0, 0]]
    assert chain(priors={"initial": [1, 0]}).initial.tolist() == [[1, 0, 0]]
    for rates in [3.0, 5.0], [3.0, 5.0, 5.0]:
        own = chain(durations=lambda rates=rates: 1 + pm.Poisson.dist(rates))
        assert own.durations.ravel().tolist() == [3, 5, 5]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ends_in": {"e": "failed"}}, "the id 'e'"),
        ({"ends_in": ["a", "b"]}, "dict.fromkeys"),
        ({"ends_in": {"a": True}}, "name of the state"),
        ({"ends_in": pd.Series({"a": 1, "b": 0})}, "name of the state"),
        ({"ends_in": {"a": 1}}, "name of the state"),
        ({"ends_in": {"a": "failed", "b": "Running"}}, "leave these ids out"),
        ({"ends_in": {}}, "no sequence has ended"),
        ({"n_states": 2}, "leaves none"),
        ({"state_names": ["burst", "seized", "x", "y"]}, "list it last"),
        ({"allowed": np.ones((4, 4))}, "move out of"),
        ({"allowed": {0: [1], 1: [2]}}, r"no move into \['seized'\]"),
        ({"known_states": ["burst", *[None] * 8]}, "end state at 0 of sequence a"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        build(**options)


def test_new_data_can_end_only_in_an_end_state(fleet):
    with pytest.raises(ValueError, match="end states are"):
        ns.with_data(fleet[0], DATA, ends_in="state_1")
