"""`log_odds` and sets of known states, as a user gives them to the chains and to `Chain`."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

import pymc_nshmm as ns
from tests.oracle import Oracle, log

DATA = Path(__file__).parents[3] / "shared/data"
INITIAL, WEIGHTS = np.array([0.5, 0.3, 0.2]), (1 - np.eye(3)) / 2
DURATIONS = np.array([[0.2, 0.5, 0.3], [0.6, 0.3, 0.1], [0.1, 0.1, 0.8]])
SETS = [-1, {0, 2}, 1, -1, {1, 2}]


def test_a_model_and_its_marginal_follow_the_oracle():
    rng = np.random.default_rng(0)
    x, y, slopes = rng.normal(size=5), rng.normal(size=5), rng.normal(size=(3, 3))
    with pm.Model() as model:
        beta = pm.Flat("beta", shape=(3, 3))
        shifts = pm.Data("x", x)[:, None, None] * beta
        z = ns.SemiMarkovChain(
            "z",
            INITIAL,
            WEIGHTS,
            DURATIONS,
            log_odds=shifts,
            known_states=SETS,
            first_stay="ongoing",
        )
        pm.Normal("y", pt.arange(3.0)[z], observed=y)

    def joint(slopes):
        log_odds = x[:, None, None] * slopes
        oracle = Oracle(INITIAL, WEIGHTS, log(DURATIONS), ongoing=True, log_odds=log_odds)
        paths, logs = oracle.enumerate(stats.norm.logpdf(y[:, None], np.arange(3)))
        allowed = (paths[:, 1] != 1) & (paths[:, 2] == 1) & (paths[:, 4] != 0)
        return paths, np.where(allowed, logs, -np.inf)

    paths, logs = joint(slopes)
    logp = model.compile_logp(mode="FAST_COMPILE")
    np.testing.assert_allclose([logp({"beta": slopes, "z": path}) for path in paths], logs)
    marginal = ns.marginalize(model)
    both = marginal.compile_fn([marginal.logp(), marginal.dlogp()])
    value, gradient = both({"beta": slopes})
    assert value == pytest.approx(np.logaddexp.reduce(logs))
    direction = 1e-6 * rng.normal(size=(3, 3))
    change = np.logaddexp.reduce(joint(slopes + direction)[1]) - value
    assert gradient @ direction.ravel() == pytest.approx(change, rel=1e-4)


def test_prior_draws_follow_new_covariates():
    with pm.Model():
        x = pm.Data("x", np.zeros((4, 2)))
        z = ns.MarkovChain("z", [1, 0], np.full((2, 2), 0.5), log_odds=x)
        pm.set_data({"x": np.where(np.arange(6) == 3, np.inf, -np.inf)[:, None] * np.ones(2)})
    assert pm.draw(z, mode="FAST_COMPILE").tolist() == [0, 0, 0, 1, 1, 1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"log_odds": np.zeros(5)}, "`log_odds` has shape"),
        ({"log_odds": np.zeros((5, 3, 2))}, "`log_odds` has shape"),
        ({"log_odds": np.zeros((4, 3))}, "`shape` gives 5, `log_odds` gives 4"),
        ({"log_odds": np.full((5, 3), np.nan)}, "`log_odds` is NaN at step 1, state 0"),
        ({"known_states": np.ones((5, 3), int)}, "booleans of shape"),
        ({"known_states": np.ones((5, 2), bool)}, "booleans of shape"),
        ({"known_states": [0, set(), -1, -1, -1]}, "allows no state at step 1"),
        ({"known_states": [0, {1, 3}, -1, -1, -1]}, "at step 1. Give a state from 0 to 2"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        ns.SemiMarkovChain.dist(INITIAL, WEIGHTS, DURATIONS, shape=5, **options)


def test_sets_restrict_a_chain_with_no_log_odds():
    z = ns.SemiMarkovChain.dist(INITIAL, WEIGHTS, DURATIONS, known_states=SETS)
    draws = pm.draw(z, 200, random_seed=0, mode="FAST_COMPILE")
    assert [set(column) for column in draws.T[[1, 2, 4]]] == [{0, 2}, {1}, {1, 2}]
    assert pm.logp(z, [0, 1, 1, 2, 2]).eval(mode="FAST_COMPILE") == -np.inf
    wanted = Oracle(INITIAL, WEIGHTS, log(DURATIONS)).log_prior([0, 0, 1, 2, 2])
    assert pm.logp(z, [0, 0, 1, 2, 2]).eval(mode="FAST_COMPILE") == pytest.approx(wanted)


def test_every_method_of_chain_takes_log_odds():
    chain, table = ns.Chain(INITIAL, WEIGHTS, DURATIONS), np.zeros((7, 3))
    table[0, 1:] = -np.inf
    # Every stay lasts as long as it can, and then goes to the next state.
    log_odds = np.broadcast_to(np.where(np.roll(np.eye(3), 1, axis=1), -1e4, -np.inf), (7, 3, 3))
    path = [0, 0, 0, 1, 1, 1, 2]
    for method in (chain.filter, chain.smooth):
        np.testing.assert_allclose(method(table, log_odds=log_odds), np.eye(3)[path], atol=1e-15)
    np.testing.assert_allclose(chain.predict(table, log_odds=log_odds)[1:], np.eye(3)[path[1:]])
    assert chain.viterbi(table, log_odds=log_odds).tolist() == path
    assert chain.sample_path(table, log_odds=log_odds).tolist() == path
    drawn = chain.simulate(7, log_odds=log_odds)
    assert ((drawn - drawn[0]) % 3).tolist() == path
    for method in (
        chain.log_likelihood,
        chain.sequence_log_likelihoods,
        chain.step_log_likelihoods,
    ):
        assert np.sum(method(table, log_odds=log_odds)) == pytest.approx(np.log(0.5))
    assert chain.log_density(path, log_odds=log_odds) == pytest.approx(np.log(0.5))
    with pytest.raises(ValueError, match=r"`log_odds` has shape \(6, 3\)"):
        chain.smooth(table, log_odds=pd.DataFrame(np.zeros((6, 3))))


@pytest.mark.skipif(not DATA.exists(), reason="needs the recordings")
def test_the_published_elk_log_likelihood():
    elk, fit = pd.read_csv(DATA / "elk.csv"), json.loads((DATA / "fits.json").read_text())["elk"]
    fit = {name: np.array(value) for name, value in fit.items()}
    step, angle = elk[["step_km"]].to_numpy(), elk[["angle"]].to_numpy()
    shape = (fit["step_mean"] / fit["step_sd"]) ** 2
    moved = stats.gamma.logpdf(step, shape, scale=fit["step_mean"] / shape)
    steps = np.where(step == 0, np.log(fit["zero_mass"]), np.log1p(-fit["zero_mass"]) + moved)
    turns = stats.vonmises.logpdf(angle, fit["angle_kappa"], fit["angle_mean"])
    table = np.nan_to_num(steps) + np.nan_to_num(turns)
    water = stats.zscore(elk[["dist_water"]].to_numpy(), ddof=1)
    lengths, even = elk.groupby("ID", sort=False).size(), np.full((2, 2), 0.5)
    wanted = pytest.approx(fit["log_likelihood"].item(), abs=1e-3)

    log_odds = fit["switch_intercept"] + water * fit["switch_slope"]
    chain = ns.Chain.markov(fit["initial"], even)
    assert chain.log_likelihood(table, lengths, log_odds=log_odds) == wanted
    with pm.Model() as model:
        log_odds = fit["switch_intercept"] + water * pm.Flat("slope", shape=2)
        z = ns.SemiMarkovChain(
            "z",
            fit["initial"],
            1 - np.eye(2),
            pm.Geometric.dist(0.5),
            lengths=lengths,
            log_odds=log_odds,
        )
        pm.Potential("readings", pt.as_tensor(table)[np.arange(len(elk)), z])
    logp = ns.marginalize(model).compile_logp(mode="FAST_COMPILE")
    assert logp({"slope": fit["switch_slope"]}) == wanted
