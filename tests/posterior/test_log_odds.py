"""Every tool on hand-written chains with `log_odds`, against a loop over states and ages."""

from dataclasses import dataclass
from itertools import product

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

import pymc_nshmm as ns
from pymc_nshmm.spec.model_spec import read_model
from pymc_nshmm.spec.roles import roles
from pymc_nshmm.spec.symmetry import Symmetry
from tests.oracle import assert_frequencies
from tests.posterior.tiny import MEANS, table_of, trace

RNG = np.random.default_rng(0)
INITIAL = np.array([0.5, 0.3, 0.2])
WEIGHTS = np.array([[0, 0.3, 0.7], [0.6, 0, 0.4], [0.5, 0.5, 0]])
DURATIONS = np.array([[0.1, 0.4, 0.3, 0.2], [0.5, 0.2, 0.2, 0.1], [0, 0.3, 0.3, 0.4]])
TRANSITIONS = 0.4 * WEIGHTS + 0.6 * np.eye(3)
SLOPES = RNG.normal(size=(2, 3, 3))  # for each of the two draws
X, Y = RNG.normal(size=(2, 9))
STEPS = 5


@dataclass
class Looped:
    """One draw of a chain whose shifts are `slopes` times a covariate."""

    kind: str
    slopes: np.ndarray

    def moves(self, state, age, x):
        """The chance of each next state, this one included."""
        shifts = np.exp(self.slopes[state] * x) * (np.arange(3) != state)
        if self.kind == "markov":
            odds = TRANSITIONS[state] * (shifts + (np.arange(3) == state))
        else:
            odds = DURATIONS[state, age - 1] * WEIGHTS[state] * shifts
            odds[state] = DURATIONS[state, age:].sum()
        return odds / odds.sum()

    def prior(self, path, x):
        survival = DURATIONS[path[0], ::-1].cumsum()[::-1]
        ages = survival / survival.sum() if self.kind == "ongoing" else [1.0]
        total = 0.0
        for age, chance in enumerate(ages, start=1):
            for t in range(1, len(path)):
                chance *= self.moves(path[t - 1], age, x[t])[path[t]] if chance else 0
                age = age + 1 if path[t] == path[t - 1] else 1
            total += chance
        return INITIAL[path[0]] * total


@dataclass
class Case:
    kind: str
    slopes: np.ndarray
    model: pm.Model

    @property
    def fitted(self):
        return {"idata": trace(mu=MEANS, slopes=self.slopes), "model": self.model}

    def joint(self, x, y):
        """Every path over the steps of `x`, and its (draws, paths) density with the readings."""
        paths = np.array(list(product(range(3), repeat=len(x))))
        y, densities = np.pad(y, (0, len(x) - len(y)), constant_values=np.nan), []
        for slopes, means in zip(self.slopes, MEANS, strict=True):
            priors = [Looped(self.kind, slopes).prior(path, x) for path in paths]
            densities.append(priors * np.exp(table_of(y, means)[range(len(x)), paths].sum(axis=1)))
        return paths, np.array(densities)

    def posterior(self, x, y):
        paths, joint = self.joint(x, y)
        return paths, (joint / joint.sum(axis=1, keepdims=True)).mean(axis=0)

    def marginals(self, x, y):
        paths, weights = self.posterior(x, y)
        return np.einsum("p,ptn->tn", weights, np.eye(3)[paths])


def written(kind, by_move=True, x=X[:STEPS], y=Y[:STEPS], as_data=True, **options):
    slopes = SLOPES if by_move else SLOPES[:, :, :1]
    with pm.Model() as model:
        covariate = pm.Data("x", x) if as_data else x
        log_odds = covariate[:, None, None] * pm.Normal("slopes", shape=slopes.shape[1:])
        options["log_odds"] = log_odds if by_move else log_odds[:, :, 0]
        if kind == "markov":
            z = ns.MarkovChain("z", INITIAL, TRANSITIONS, **options)
        else:
            z = ns.SemiMarkovChain("z", INITIAL, WEIGHTS, DURATIONS, first_stay=kind, **options)
        pm.Normal("y", pm.Normal("mu", shape=3)[z], observed=y)
    return Case(kind, slopes, model)


@pytest.fixture(scope="module", params=[("fresh", True), ("ongoing", False), ("markov", True)])
def case(request):
    return written(*request.param)


def test_states_and_scores(case):
    x, y = X[:STEPS], Y[:STEPS]
    np.testing.assert_allclose(ns.state_probabilities(**case.fitted), case.marginals(x, y))
    paths, joint = case.joint(x, y)
    best = paths[joint[joint.sum(axis=1).argmax()].argmax()]
    np.testing.assert_array_equal(ns.most_likely_path(method="viterbi", **case.fitted), best)
    scores = ns.compute_log_likelihood(kind="past", **case.fitted).log_likelihood["y"][0]
    np.testing.assert_allclose(scores.sum("time"), np.log(joint.sum(axis=1)))
    without = case.joint(x, np.where(np.arange(STEPS) == 2, np.nan, y))[1]
    scores = ns.compute_log_likelihood(**case.fitted).log_likelihood["y"][0, :, 2]
    np.testing.assert_allclose(scores, np.log(joint.sum(axis=1) / without.sum(axis=1)))


def test_drawn_paths(case):
    idata = trace(mu=MEANS.repeat(500, axis=0), slopes=case.slopes.repeat(500, axis=0))
    drawn = ns.sample_states(idata, model=case.model).posterior["z"][0].values
    assert_frequencies(*case.posterior(X[:STEPS], Y[:STEPS]), drawn)


def test_forecasts_and_waits_follow_the_coming_shifts(case):
    paths, weights = case.posterior(X[:7], Y[:STEPS])
    options = {"future": {"x": X[STEPS:7]}, "samples": 20_000, **case.fitted}
    result = ns.forecast(steps=2, **options)
    exact = np.einsum("p,ptn->tn", weights, np.eye(3)[paths[:, STEPS:]])
    np.testing.assert_allclose(result["probability"], exact)
    assert_frequencies(paths[:9, STEPS:], weights.reshape(-1, 9).sum(axis=0), result["z"][0].values)
    error = 4.5 * 0.5 / np.sqrt(20_000)
    left, wait = ns.remaining_time(**options), ns.remaining_time(until=2, **options)
    for k in (1, 2):
        window = paths[:, STEPS - 1 : STEPS + k]
        lasting = weights[(window == window[:, :1]).all(axis=1)].sum()
        assert (left >= k).mean() == pytest.approx(lasting, abs=error)
        assert (wait > k).mean() == pytest.approx(weights[(window != 2).all(1)].sum(), abs=error)


def test_a_feed_is_the_filter(case):
    fresh, resumed = ns.LiveFilter(**case.fitted), ns.LiveFilter(resume=True, **case.fitted)
    for t in range(STEPS):
        now = fresh.update({"y": Y[t], "x": X[t]})
        np.testing.assert_allclose(now, case.marginals(X[: t + 1], Y[: t + 1])[-1])
    with pytest.raises(ValueError, match="'x'"):
        resumed.update(0.3)
    # A missed step keeps the last covariate.
    resumed.update(None)
    exact = case.marginals(X[[0, 1, 2, 3, 4, 4, 6]], np.r_[Y[:STEPS], np.nan, Y[6]])[-1]
    np.testing.assert_allclose(resumed.update(Y[6], future={"x": X[6]}), exact)


def test_transitions_average_the_shifted_rows(case):
    paths, joint = case.joint(X[:STEPS], Y[:STEPS])
    fitted = case.fitted
    if case.kind != "markov":  # readings that give the path away
        path = np.array([0, 1, 0, 0, 2, 2, 1, 0, 1])
        fitted = written(case.kind, case.slopes.shape[2] > 1, X, known_states=path, y=Y).fitted
        rows = WEIGHTS[0] * np.exp(case.slopes[:, None, 0] * X[[1, 4, 8], None])
        exact = (rows / rows.sum(axis=2, keepdims=True)).mean(axis=(0, 1))
    else:
        held = joint @ (paths[:, :-1] == 0)
        rows = [[Looped("markov", b).moves(0, 1, x) for x in X[1:STEPS]] for b in case.slopes]
        exact = np.einsum("dt,dtj->j", held / held.sum(axis=1, keepdims=True), rows) / 2
    np.testing.assert_allclose(ns.transition_probabilities(**fitted)["probability"][0], exact)


def test_several_sequences_take_their_own_futures():
    whole = written("fresh", x=X[:7], y=Y[:7], lengths=[4, 3])
    coming = np.array([[1.0, -2], [0.5, 2]])
    result = ns.forecast(steps=2, future={"x": coming.ravel()}, **whole.fitted)
    for k, own in enumerate([slice(4), slice(4, 7)]):
        exact = whole.marginals(np.r_[X[own], coming[k]], Y[own])[-2:]
        np.testing.assert_allclose(result["probability"][k], exact)


def test_constant_shifts_carry_on_and_others_are_asked_for():
    steady = written("fresh", x=np.full(3, 1.5), y=Y[:3], as_data=False)
    exact = steady.marginals(np.full(5, 1.5), Y[:3])[-2:]
    np.testing.assert_allclose(ns.forecast(steps=2, **steady.fitted)["probability"], exact)
    np.testing.assert_allclose(ns.LiveFilter(resume=True, **steady.fitted).update(None), exact[0])
    for as_data, remedy in [(False, r"pm\.Data"), (True, "future")]:
        fitted = written("fresh", as_data=as_data).fitted
        with pytest.raises(ValueError, match=remedy):
            ns.forecast(steps=2, **fitted)
        with pytest.raises(ValueError, match=remedy):
            ns.remaining_time(**fitted)


def test_sets_of_known_states_count_in_forecasts_and_scores():
    possible = np.ones((STEPS, 3), bool)
    possible[[1, 4], [0, 1]] = False
    y = np.where(np.isin(np.arange(STEPS), [1, 2]), np.nan, Y[:STEPS])
    with pytest.warns(pm.exceptions.ImputationWarning):
        case = written("fresh", y=y, known_states=possible)
    paths, joint = case.joint(X[:6], y)
    joint *= possible[range(STEPS), paths[:, :STEPS]].all(axis=1)
    exact = (joint / joint.sum(axis=1, keepdims=True)).mean(axis=0) @ np.eye(3)[paths[:, -1]]
    result = ns.forecast(steps=1, future={"x": X[5:6]}, observations=False, **case.fitted)
    np.testing.assert_allclose(result["probability"][0], exact)
    assert np.flatnonzero(ns.one_step_scores(**case.fitted).isnull()).tolist() == [2]


@pytest.mark.parametrize("markov", [False, True])
def test_the_true_model_passes_its_checks_under_a_daily_cycle(markov):
    rng, steps = np.random.default_rng(1), 12_000
    log_odds = np.cos(2 * np.pi * np.arange(steps) / 24)[:, None] * [3, -2] - [0, 1]
    hazards = -np.diff(stats.weibull_min(1.5, scale=12).logsf(np.arange(500)))
    hazards = np.full(500, 0.1) if markov else -np.expm1(-hazards)
    path, age = [0], 1
    for shifts in np.exp(log_odds[1:]):
        odds = shifts[path[-1]] * hazards[age - 1] / (1 - hazards[age - 1])
        leaves = rng.random() < odds / (1 + odds)
        path, age = [*path, path[-1] ^ leaves], 1 if leaves else age + 1

    def fitted(log_odds, draws):
        with pm.Model() as model:
            if markov:
                z = ns.MarkovChain("z", [1, 0], [[0.9, 0.1], [0.1, 0.9]], log_odds=log_odds)
            else:
                durations = pm.Weibull.dist(1.5, 12)
                z = ns.SemiMarkovChain("z", [1, 0], 1 - np.eye(2), durations, log_odds=log_odds)
            pm.Normal("y", pm.Normal("mu", shape=2)[z], 0.01, observed=path[: len(log_odds)])
        return {"idata": trace(mu=[[0.0, 1]] * draws), "model": model}

    true = fitted(log_odds, 1)
    summary, result = ns.stays(summary=True, **true), ns.stay_distributions(**true)
    for state, lengths in ns.stays(**true).groupby("state")["length"]:
        assert abs(summary["mean_stay"][state] - lengths.mean()) < 4 * lengths.sem()
        gaps = (result["probability"] - result["observed"])[state].cumsum()
        assert abs(gaps).max() < stats.kstwo.isf(1e-4, len(lengths))
    assert ns.check_stays(**fitted(log_odds[:1500], 100))["p_value"].between(0.004, 0.996).all()
    assert (
        not ns.check_stays(**fitted(0 * log_odds[:1500], 100))["p_value"]
        .between(0.004, 0.996)
        .all()
    )
    log_odds[0] = np.nan  # the first row is ignored
    np.testing.assert_array_equal(ns.stays(summary=True, **fitted(log_odds, 1)), summary)


def exchangeable(fixed=0.0, **options):
    features = np.column_stack([X, X**2])
    with pm.Model() as model:
        beta, effects = pm.Normal("beta", shape=(2, 3, 3)), pm.Normal("effects", shape=(3, 3))
        log_odds = pt.tensordot(features, beta, 1) + effects[np.arange(9) // 3, :, None] + fixed
        z = ns.MarkovChain("z", np.ones(3) / 3, np.ones((3, 3)) / 3, log_odds=log_odds, **options)
        pm.Normal("y", pm.Normal("mu", shape=3)[z], 0.3, observed=np.arange(9) % 3)
    return model


def test_coefficients_are_renumbered_with_the_states():
    model, order = exchangeable(), [2, 0, 1]
    mu, beta, effects = np.arange(3.0), SLOPES, SLOPES[0]
    moved = {"mu": mu[order], "beta": beta[:, order][:, :, order], "effects": effects[:, order]}
    first = {"mu": mu, "beta": beta, "effects": effects}
    idata = trace(**{name: [first[name], moved[name]] for name in first})
    for name, draws in ns.relabel(idata, model=model).posterior.data_vars.items():
        np.testing.assert_array_equal(draws[0, 1], first[name])
    assert roles(read_model(model))["beta"][0].place == "the log odds of switching"


def test_fixed_shifts_and_sets_of_states_tell_states_apart():
    def holds(order, **options):
        return Symmetry(read_model(exchangeable(**options))).holds(order)

    fixed = np.array([0, 0, 1.0])[:, None]
    assert [holds(order, fixed=fixed) for order in ([1, 0, 2], [2, 1, 0])] == [True, False]
    assert holds([2, 1, 0], fixed=np.diag([1.0, 2, 3]))
    possible = np.tile([True, True, False], (9, 1))
    assert [holds(order, known_states=possible) for order in ([1, 0, 2], [2, 1, 0])] == [
        True,
        False,
    ]


def test_transitions_of_one_group_take_its_weights_and_its_shifts():
    path, group = np.array([0, 1, 0, 0, 2, 2, 1, 0, 1]), np.array([0, 1, 0, 0, 0, 0, 1, 1, 1])
    weights, log_odds = np.array([WEIGHTS] * 3), X[:, None, None] * SLOPES[0]
    weights[1:, 0] = [0, 0.8, 0.2]
    with pm.Model() as model:
        options = {"group": group, "log_odds": log_odds, "known_states": path}
        z = ns.SemiMarkovChain("z", INITIAL, weights, DURATIONS, **options)
        pm.Normal("y", pm.Normal("mu", shape=3)[z], observed=Y)
    # Group 2 has no step, so it takes the shifts of all three exits.
    for number, steps in enumerate([[4], [1, 8], [1, 4, 8]]):
        rows = weights[number, 0] * np.exp(log_odds[steps, 0])
        result = ns.transition_probabilities(trace(mu=MEANS), group=number, model=model)
        exact = (rows / rows.sum(axis=1, keepdims=True)).mean(axis=0)
        np.testing.assert_allclose(result["probability"][0], exact)


def test_new_series_are_refused_where_switching_reads_the_observed_one():
    y = np.random.default_rng(2).normal(size=30)
    with pytest.raises(ValueError, match="earlier readings"):
        pm.sample_prior_predictive(2, model=written("markov", x=y[:-1], y=y[1:]).model)
