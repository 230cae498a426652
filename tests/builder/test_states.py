"""Names belong to their states, and the chain's defaults suit a recording."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest

import pymc_nshmm as ns
from pymc_nshmm.builder import build_model, built_from

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "y": RNG.normal(size=60),
        "x": RNG.normal(size=60),
        "on": RNG.random(60) < 0.5,
        "code": RNG.choice([10, 20, 90], 60),
        "kind": RNG.choice(["p", "q"], 60),
    }
)
Y, NAMES = FRAME.y, ["a", "b", "c"]
CYCLE, LADDER = {"a": "b", "b": "c", "c": "a"}, {"a": "b", "b": ["a", "c"], "c": "b"}


def ordered(name, dims):
    return pm.Normal(name, transform=pm.distributions.transforms.ordered, dims=dims)


def labels(*names):
    return pd.Series([*names, *[None] * (60 - len(names))])


@pytest.mark.parametrize(
    ("options", "alike"),
    [
        ({}, "ab"),
        ({"known_states": labels("a")}, "bc"),
        ({"allowed": CYCLE}, "abc"),
        ({"allowed": LADDER}, "ac"),
        ({"allowed": LADDER, "known_states": labels("b")}, "ac"),
        ({"priors": {"y_mean": pm.Normal.dist([0, 0, 0])}}, "ab"),
        ({"priors": {"y_mean": pm.Normal.dist([0, 5, 5])}}, "bc"),
        ({"priors": {"initial": [0.34, 0.33, 0.33]}}, "ab"),
        ({"priors": {"initial": pm.Dirichlet.dist([3, 2, 1])}}, "ab"),
        ({"priors": {"duration_shape": pm.Gamma.dist([4, 5, 6], 1.5)}}, "ab"),
        ({"priors": {"y_variance": pm.InverseGamma.dist(2, [20, 25, 30])}}, "ab"),
        ({"priors": {"y_mean": pm.Normal.dist([0, 5, 5.5])}}, "bc"),
        ({"priors": {"initial": "stationary"}}, "ab"),
        ({"priors": {"y_mean": lambda name, dims: pm.Flat(name, dims=dims)}}, "ab"),
        ({"priors": {"y_variance": [1, 2, 1]}}, "ac"),
        ({"priors": {"weights": np.roll(np.eye(3), 1, axis=1)}}, "abc"),
        ({"durations": lambda: pm.Poisson.dist(pm.Gamma("rate", 2, 0.1, dims="state"))}, "ab"),
    ],
)
def test_names_that_nothing_tells_apart_are_refused(options, alike):
    with pytest.raises(ValueError, match=r"order_by.*known_states.*priors.*allowed") as caught:
        build_model(Y, 3, state_names=NAMES, **options)
    assert str(list(alike)) in str(caught.value)


@pytest.mark.parametrize(
    "options",
    [
        {"order_by": "y"},
        {"known_states": labels("a", "c")},
        {"allowed": {"a": "b", "b": "c"}},
        {"allowed": CYCLE, "known_states": labels("b")},
        {"allowed": CYCLE, "priors": {"initial": [1, 0, 0]}},
        {"priors": {"y_mean": pm.Normal.dist([0, 5, 9])}},
        {"priors": {"y_mean": pm.Normal.dist([0, 5, 5])}, "known_states": labels("c")},
        {"priors": {"y_mean": pm.Normal.dist([55, 75, 95], 10)}},
        {"priors": {"y_variance": pm.LogNormal.dist(np.log([0.25, 1, 4]), 0.5)}},
        {"priors": {"y_variance": [1, 2, 3]}},
        {"priors": {"y_mean": ordered}},
        {"priors": {"initial": [0.98, 0.01, 0.01]}, "known_states": labels("c")},
        {"durations": lambda: pm.Poisson.dist(pm.Gamma("rate", [3, 9, 27], 1, dims="state"))},
        {"durations": lambda: pm.Poisson.dist([3, 9, 27])},
    ],
)
def test_names_that_are_told_apart_are_kept(options):
    assert build_model(Y, 3, state_names=NAMES, **options).coords["state"] == (*NAMES,)


def test_a_numbering_is_no_naming():
    assert build_model(Y, 2, state_names=[1, 2]).coords["state"] == (1, 2)


def test_only_names_that_the_user_gave_need_telling_apart():
    assert build_model(Y, 3, known_states=labels("a")).coords["state"][1:] == ("state_1", "state_2")
    with pytest.raises(ValueError, match=r"\['b', 'c'\] apart"):
        build_model(Y, 3, known_states=labels("a").astype(pd.CategoricalDtype(NAMES)))


@pytest.mark.parametrize("column", ["y", "x", "on", "code"])
def test_order_by_keeps_the_columns_values(column):
    built = built_from(build_model(FRAME, 2, covariates="x", order_by=column))
    assert built.recipe.order_by == column
    np.testing.assert_array_equal(built.ordering_values, FRAME[column])


@pytest.mark.parametrize(
    ("column", "cause"), [("kind", "labels"), ("x", "angles"), ("absent", "not the name")]
)
def test_order_by_needs_a_column_with_a_mean(column, cause):
    with pytest.raises(ValueError, match=f"order_by='{column}' .*{cause}"):
        build_model(FRAME, 2, emissions={"x": "von_mises"}, order_by=column)


def test_fixed_numbers_go_by_their_labels():
    means = pd.Series({"c": 3.0, "a": 1.0, "b": 2.0})
    model = build_model(Y, 3, state_names=NAMES, priors={"y_mean": means})
    assert model["y_mean"].get_value().tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("options", "ongoing"),
    [
        ({}, True),
        ({"first_stay": "fresh"}, False),
        ({"allowed": {0: 1}}, False),
        ({"priors": {"weights": [[0, 1], [0, 0]]}}, False),
        ({"priors": {"weights": ns.TransitionWeights.dist([[0, 1], [0, 0]])}}, False),
        (
            {"priors": {"weights": lambda name, dims: ns.TransitionWeights(name, 1 - np.eye(2))}},
            True,
        ),
    ],
)
def test_the_first_stay_is_ongoing_unless_a_state_is_absorbing(options, ongoing):
    assert build_model(Y, 2, **options)["z"].owner.op.structure.ongoing == ongoing
