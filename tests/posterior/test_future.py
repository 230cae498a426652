"""What is said about the coming steps is used, or refused."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest

import pymc_nshmm as ns
from tests.posterior.tiny import prior_trace, trace

SWAP = np.array([[0, 1], [1, 0]])
SWITCH = {"x": [0.0, 1, 0, 1]}


def switching(covariate=lambda: pm.Data("x", np.zeros(6)), group=lambda: np.arange(6), **options):
    """A chain in state 0 that changes state in the move into each step whose covariate is 1."""
    with pm.Model() as model:
        x = pt.as_tensor(covariate())[:, None, None]
        z = ns.MarkovChain("z", [1, 0], x * SWAP + (1 - x) * np.eye(2), group=group(), **options)
        pm.Normal("y", pm.Normal("mu", shape=2)[z], observed=pm.Data("seen", np.zeros(6)))
    return {"idata": trace(mu=[[0.0, 1]]), "model": model, "samples": 1}


def states(fitted, steps=4, **options):
    return ns.forecast(steps=steps, **fitted, **options)["z"].values[0, 0].tolist()


@pytest.mark.parametrize("group", [None, np.arange(4), 6 + np.arange(4)])
def test_a_chain_per_step_follows_the_future(group):
    assert states(switching(), future=SWITCH, group=group) == [0, 1, 1, 0]
    assert ns.remaining_time(future=SWITCH, group=group, **switching()).item() == 1
    assert ns.remaining_time(until=1, future=SWITCH, group=group, **switching()).item() == 2


def test_other_ways_to_write_a_chain_per_step():
    counted = switching(group=lambda: pt.arange(pm.modelcontext(None)["x"].shape[0]))
    assert states(counted, future=SWITCH) == [0, 1, 1, 0]
    lagged = switching(lambda: pt.roll(pm.Data("x", np.zeros(6)), 1), lengths=[3, 3])
    assert states(lagged, future={"x": [0.0, 0, 1, 1, 1, 0, 0, 0]}) == [[0, 0, 0, 1], [0, 1, 1, 1]]
    own = switching(
        lambda: pm.Data("x", np.zeros(6)) * pm.Data("on", np.repeat([0.0, 1], 3)), lengths=[3, 3]
    )
    assert states(own, future=SWITCH) == [[0, 0, 0, 0], [0, 1, 1, 0]]
    assert ns.remaining_time(future=SWITCH, steps=4, **own).values.tolist() == [[[np.inf, 1]]]
    with pytest.raises(ValueError, match="steps=4"):
        ns.remaining_time(future=SWITCH, **own)


def centred():
    x = pm.Data("x", np.zeros(6))
    return abs(x - x.mean())


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ({}, {"group": np.arange(4)}, r"old step.*\['x'\] in future="),
        ({}, {"future": SWITCH, "group": [5, 5, 5, 5]}, "would be ignored"),
        ({}, {"future": SWITCH | {"seen": np.ones(4)}}, "names 'seen'"),
        ({}, {"future": pd.Series(SWITCH["x"])}, "Name its covariate"),
        ({"covariate": lambda: np.zeros(6)}, {"group": np.arange(4)}, "covariates in pm.Data"),
        ({"covariate": lambda: np.zeros(6)}, {}, "covariates in pm.Data"),
        ({"covariate": centred}, {"future": SWITCH}, "own rows"),
        (
            {"covariate": lambda: pm.Data("x", np.zeros(6)) * np.arange(6)},
            {"future": SWITCH},
            "own rows",
        ),
        (
            {"covariate": lambda: pm.Data("x", np.zeros(6)) * pm.Data("w", np.arange(6.0))},
            {"future": SWITCH},
            "also depends on 'w'",
        ),
        ({"group": lambda: np.zeros(6, int)}, {"future": SWITCH}, "would be ignored"),
    ],
)
def test_what_would_be_ignored_is_refused(model, options, message):
    fitted = switching(**model)
    with pytest.raises(ValueError, match=message):
        ns.forecast(steps=4, **fitted, **options)
    with pytest.raises(ValueError, match=message):
        ns.remaining_time(**fitted, **options)


def test_a_feed_refuses_the_transitions_of_old_steps():
    fitted = switching()
    live = ns.LiveFilter(fitted["idata"], resume=True, model=fitted["model"])
    with pytest.raises(ValueError, match="old step"):
        live.update(0.0, group=0)
    with pytest.raises(ValueError, match="cannot follow"):
        live.update(0.0, group=0, future={"x": 1.0})


def subjects(mean=lambda mu, subject: mu[subject]):
    with pm.Model() as model:
        subject = pm.Data("subject", [0, 0, 1, 1])
        z = ns.MarkovChain("z", [1, 0], np.array([np.eye(2), SWAP]), group=subject, lengths=[2, 2])
        centre = mean(pm.Normal("mu", shape=2), subject)
        pm.Normal("y", centre + z, 1e-6, observed=[0, 0, 10, 11])
    return {"idata": trace(mu=[[0.0, 10]]), "model": model, "samples": 1}


def test_a_group_is_one_thing_for_the_chain_and_the_readings():
    for options in ({"group": 1}, {"future": {"subject": [1, 1]}}):
        result = ns.forecast(steps=2, **subjects(), **options)
        np.testing.assert_allclose(result["y"][0, 0], [[11, 10], [10, 11]], atol=1e-4)
    for options, message in [
        ({"group": 0, "future": {"subject": [1, 1]}}, "contradicts"),
        ({"group": [0, 1]}, "one per step or one per sequence"),
        ({"group": 2}, "0 to 1"),
        ({"future": {"subject": [0.5, 1]}}, "of type int"),
        ({"future": {"subject": [1, 1, 0, 0]}}, "another order"),
    ]:
        with pytest.raises(ValueError, match=message):
            ns.forecast(steps=2, **subjects(), **options)


def test_a_constant_covariate_carries_on_beside_one_that_is_given():
    def mean(mu, subject):
        return mu[subject] + pm.Data("x", [0.0, 1, 2, 3])

    result = ns.forecast(steps=2, future={"x": [4.0, 6]}, **subjects(mean))
    np.testing.assert_allclose(result["y"][0, 0] - result["z"][0, 0], [[4, 6], [14, 16]], atol=1e-4)


def test_a_covariate_that_the_graph_centres_is_refused():
    def mean(mu, subject):
        x = pm.Data("x", [0.0, 0, 1, 1])
        return mu[1] * (x - x.mean()) + 5

    with pytest.raises(ValueError, match="other steps' rows"):
        ns.forecast(steps=2, future={"x": [3.0, 3]}, **subjects(mean))


def test_a_chain_with_no_groups_refuses_one():
    with pm.Model():
        ns.MarkovChain("z", [1, 0], SWAP, shape=3)
        idata = trace(**{pm.Normal("unused").name: [0.0]})
        for tool, more in [(ns.forecast, [1]), (ns.remaining_time, [])]:
            with pytest.raises(ValueError, match="no groups"):
                tool(idata, *more, group=1)
        with pytest.raises(ValueError, match="`until` is empty"):
            ns.remaining_time(idata, [])


@pytest.fixture(scope="module")
def regression():
    """Two sequences that end at different hours, with y = x + dose, and their next three rows."""
    hours = pd.date_range("2024-03-30 18:00", periods=22, freq="h", tz="Europe/Paris")
    frame = pd.DataFrame({"id": ["a"] * 12 + ["b"] * 10, "hour": hours, "x": np.sin(range(22))})
    frame["dose"] = np.where(frame["id"] == "a", 0.5, 2.5)
    frame["y"] = frame["x"] + frame["dose"]
    coming = frame.groupby("id").tail(3)
    past = frame.drop(coming.index)
    priors = {"y_variance": [1e-14], "y_slope": [[1.0, 1]]}
    options = {"sequence": "id", "time": "hour", "covariates": ["x", "dose"], "priors": priors}
    model = ns.build_model(past, 1, **options)
    idata = trace(y_mean=[[past["y"].mean()]])
    idata["posterior"] = idata.posterior.to_dataset().rename(y_mean_dim_0="state")
    return {"idata": idata, "model": model, "samples": 1, "steps": 3}, coming


@pytest.mark.parametrize(
    "arrange",
    [
        lambda rows: rows[::-1],
        lambda rows: rows[["x"]],
        lambda rows: rows[["id", "x"]].iloc[[3, 0, 4, 1, 5, 2]],
        lambda rows: rows.set_index(["id", "hour"])[["x"]].sample(frac=1, random_state=0),
        lambda rows: {"x": rows.set_index("hour")["x"].iloc[[2, 1, 0, 4, 5, 3]]},
        lambda rows: rows.set_index("hour")[["x"]].iloc[[2, 1, 0, 4, 5, 3]].to_xarray(),
        lambda rows: rows.assign(hour=rows["hour"].astype(str))[::-1],
    ],
)
def test_rows_are_matched_by_id_and_stamp(regression, arrange):
    fitted, coming = regression
    result = ns.forecast(future=arrange(coming), **fitted)
    np.testing.assert_allclose(result["y"].values.ravel(), coming["y"], atol=1e-5)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda rows: rows.rename(columns={"dose": "does"}), r"columns \['does'\]"),
        (lambda rows: rows[["y"]], r"columns \['y'\]"),
        (lambda rows: rows.assign(hour=rows["hour"] + pd.Timedelta("1h")), "new step 1"),
        (lambda rows: rows.assign(hour=rows["hour"].dt.tz_localize(None)), "time zone"),
        (lambda rows: rows.assign(id=list("aaaabb")), "3 for each"),
        (lambda rows: rows[:3], "3 for each"),
        (lambda rows: rows[:3].drop(columns="id"), "new step 1"),
    ],
)
def test_rows_that_are_not_the_coming_steps_are_refused(regression, spoil, message):
    fitted, coming = regression
    with pytest.raises(ValueError, match=message):
        ns.forecast(future=spoil(coming), **fitted)


def test_durations_per_step_follow_the_future():
    x, y = np.random.default_rng(0).normal(size=(2, 2, 9))

    def fitted(steps, read):
        with pm.Model() as model:
            rates = pt.exp(1 + pm.Data("x", x[:, :steps].ravel())[:, None] * np.array([1, -1]))
            layout = {"group": np.arange(2 * steps), "lengths": [steps] * 2}
            z = ns.SemiMarkovChain("z", [0.5, 0.5], SWAP, pm.Poisson.dist(rates), **layout)
            seen = np.flatnonzero(np.arange(2 * steps) % steps < read)
            pm.Normal("y", pm.Normal("mu", shape=2)[z[seen]], observed=y[:, :read].ravel())
        return {"idata": trace(mu=[[0.0, 1]]), "model": model}

    exact = ns.state_probabilities(**fitted(9, 5)).values.reshape(2, 9, 2)[:, 5:]
    result = ns.forecast(steps=4, future={"x": x[:, 5:].ravel()}, samples=10_000, **fitted(5, 5))
    np.testing.assert_allclose(result["probability"], exact, atol=1e-10)
    np.testing.assert_allclose(result["z"][0].mean("draw"), exact[..., 1], atol=4.5 * 0.5 / 100)


def test_the_id_may_be_the_group_and_the_time_a_covariate():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"id": ["a"] * 10 + ["b"] * 10, "day": np.tile(np.arange(10), 2)})
    frame["y"] = rng.normal(size=20)
    options = {"sequence": "id", "time": "day", "group": "id", "covariates": "day"}
    whole = ns.build_model(frame, 2, durations="geometric", **options)
    idata, past = prior_trace(whole), ns.with_data(whole, frame.query("day < 7"))
    expected = ns.state_probabilities(idata, "filtered", model=whole)[17:]
    live = ns.LiveFilter(idata, resume=True, sequence="b", model=past)
    with pytest.raises(ValueError, match="continues 'b'"):
        live.update(frame.iloc[7])
    np.testing.assert_allclose([live.update(row) for _, row in frame[17:].iterrows()], expected)
    bare, told = (
        ns.forecast(idata, 3, future=future, samples=3, model=past)
        for future in (None, frame.query("day >= 7")[::-1])
    )
    assert bare.equals(told)
