"""`known_states` with sets of possible states."""

import numpy as np
import pandas as pd
import pytest

import pymc_nshmm as ns
from pymc_nshmm.distributions.chain_rv import chain_inputs

NAMES = ["rest", "feed", "travel"]
MASK = np.array([[1, 1, 0], [1, 1, 1], [0, 0, 1], [1, 1, 1], [0, 1, 1], [1, 0, 0]], bool)
ENTRIES = [{"rest", "feed"}, None, "travel", -1, ["feed", 2], ("rest",)]
DATA = pd.DataFrame({"y": [0.1, 1.3, 2.2, 0.7, 1.9, -0.4]})


def mask_of(model):
    return chain_inputs(model["z"]).known_states.data


@pytest.mark.parametrize(
    "known",
    [
        ENTRIES,
        pd.Series(ENTRIES),
        [[0, 1], [0, 1, 2], [2], [0, 1, 2], [1, 2], [0]],
        MASK,
        pd.DataFrame(MASK, columns=NAMES).iloc[:, ::-1],
    ],
)
def test_every_form_gives_the_same_mask(known):
    model = ns.build_model(DATA, 3, known_states=known, state_names=NAMES)
    np.testing.assert_array_equal(mask_of(model), MASK)


def test_a_column_of_sets_names_the_states_and_serves_new_data():
    data = DATA.assign(seen=[{"a", "b"}, None, "c", np.nan, ["b", "c"], ("a",)], id=list("xxxyyy"))
    model = ns.build_model(data, 3, sequence="id", known_states="seen")
    assert model.coords["state"] == ("a", "b", "c")
    np.testing.assert_array_equal(mask_of(model), MASK)
    by_id = {"y": [None, {"b", "c"}, "a"]}
    new = ns.with_data(model, data[["y", "id"]], known_states=by_id)
    np.testing.assert_array_equal(mask_of(new), MASK | (np.arange(6) < 3)[:, None])


def test_states_that_share_every_set_are_not_told_apart():
    with pytest.raises(ValueError, match=r"Nothing tells the states \['rest', 'feed'\] apart"):
        ns.build_model(DATA, 3, known_states=[{"rest", "feed"}, *[None] * 5], state_names=NAMES)


@pytest.mark.parametrize(
    ("entry", "message"),
    [(set(), "at least one state"), ({"rest", -1}, "only states"), ({"rest", "fly"}, "'fly'")],
)
def test_a_bad_set_is_named(entry, message):
    with pytest.raises(ValueError, match=message):
        ns.build_model(DATA, 3, known_states=[entry, *ENTRIES[1:]], state_names=NAMES)
