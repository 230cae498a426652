"""Given the path, the updates of baselines and paces agree with importance sampling."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy.special import softmax

import pymc_nshmm as ns
from pymc_nshmm.inference import WEIBULL, ChainStructure, NumericChain
from pymc_nshmm.inference.trials import has_one_shift, log_density_of_trials
from pymc_nshmm.randomness import Randomness
from pymc_nshmm.spec.evaluate import evaluate
from pymc_nshmm.spec.model_spec import read_model
from pymc_nshmm.step.target import Target
from pymc_nshmm.step.updates.conjugacy import Conjugacy
from tests.fleets import log_path
from tests.step.exact import LIMIT

PATHS = {"a": [0, 0, 0, 0, 1, 1, 1, 2], "b": [0, 1, 2], "c": [0, 0, 0]}
UNIT = np.repeat([0, 1, 2], [7, 2, 3])
STATE = np.array([state for path in PATHS.values() for state in path if state < 2])
READINGS = np.random.default_rng(1).normal((STATE + UNIT)[:, None] * [1.0, -0.5], 1.0)
READINGS[3, 1] = np.nan
COVARIANCES = np.array([[[3.0, 1.5], [1.5, 2.0]], [[2.0, -1.0], [-1.0, 4.0]]])
PRIOR_DRAWS, SWEEPS, BATCHES = 200_000, 1000, 40


@pytest.fixture(scope="module")
def target():
    priors = {
        "initial": [1, 0],
        "y_covariance": COVARIANCES,
        "y_mean": pm.Normal.dist(0.5, 1.0),
        "y_unit_sd": pm.Gamma.dist(2.0, 2.0),
        "switching_unit_sd": pm.Gamma.dist(3.0, 2.0),
        "duration_shape": pm.Gamma.dist(8.0, 5.0),
        "duration_scale": pm.Gamma.dist(6.0, 2.0),
    }
    model = ns.build_model(
        pd.DataFrame(READINGS, columns=["p", "q"]).assign(unit=np.array(list(PATHS))[UNIT]),
        3,
        sequence="unit",
        ends_in={"a": "failed", "b": "failed"},
        allowed="left_to_right",
        covariance="full",
        covariates="(1 | unit)",
        switching="(1 | unit)",
        priors=priors,
    )
    return Target(Conjugacy(read_model(model)))


def assert_agrees(target, prior, log_likelihoods, summaries):
    """Compare the updates of the variables in `prior` with its weighted draws."""
    random = Randomness.of(np.random.default_rng(0))
    values = target.conjugacy.example | {"z": np.concatenate(list(PATHS.values()))}
    state, draws = target.new_state(values), []
    updates = target.conjugacy.updates([target.spec.model[name] for name in prior])
    for _ in range(SWEEPS):
        for update in updates:
            update.redraw(values, state, random, False)
        draws.append({name: values[name] for name in prior})
    sampled = summaries({name: np.array([draw[name] for draw in draws]) for name in prior})
    batches = sampled.reshape(BATCHES, -1, sampled.shape[1]).mean(axis=1)

    weights, weighed = softmax(log_likelihoods), summaries(prior)
    expected = weights @ weighed
    variances = weights**2 @ (weighed - expected) ** 2 + batches.var(axis=0, ddof=1) / BATCHES
    assert np.abs((batches.mean(axis=0) - expected) / np.sqrt(variances)).max() < LIMIT


def moments(draws):
    flat = np.hstack([x.reshape(len(x), -1) for x in draws.values()])
    return np.hstack([flat, flat**2])


def test_no_variable_needs_a_gradient(target):
    assert target.density is None


def test_baselines(target):
    rng = np.random.default_rng(2)
    sds = rng.gamma(2.0, 1 / 2.0, (PRIOR_DRAWS, 2, 2))
    prior = {
        "y_mean": rng.normal(0.5, 1.0, (PRIOR_DRAWS, 2, 2)),
        "y_unit": sds[:, None] * rng.standard_normal((PRIOR_DRAWS, 3, 2, 2)),
        "y_unit_sd": sds,
    }
    total = 0.0
    for y, unit, state in zip(READINGS, UNIT, STATE, strict=True):
        seen = ~np.isnan(y)
        baselines = prior["y_unit"][:, unit, :, : state + 1].sum(axis=2)
        errors = (y - prior["y_mean"][:, state] - baselines)[:, seen]
        precision = np.linalg.inv(COVARIANCES[state][np.ix_(seen, seen)])
        total = total - (errors @ precision * errors).sum(axis=1) / 2
    assert_agrees(target, prior, total, moments)


def test_paces_and_durations(target):
    rng = np.random.default_rng(3)
    sds = rng.gamma(3.0, 1 / 2.0, (PRIOR_DRAWS, 1))
    prior = {
        "duration_shape": rng.gamma(8.0, 1 / 5.0, (PRIOR_DRAWS, 2)),
        "duration_scale": rng.gamma(6.0, 1 / 2.0, (PRIOR_DRAWS, 2)),
        "switching_unit": sds[:, None] * rng.standard_normal((PRIOR_DRAWS, 3, 1)),
        "switching_unit_sd": sds,
    }
    chain = [1, 0], np.eye(3, k=1), prior["duration_shape"], prior["duration_scale"]
    with np.errstate(all="ignore"):
        total = sum(
            log_path(path, *chain, prior["switching_unit"][:, unit, 0])
            for unit, path in enumerate(PATHS.values())
        )
    assert_agrees(target, prior, np.nan_to_num(total, nan=-np.inf), moments)


def test_the_prior_density_is_pymcs(target):
    spec, rng = target.spec, np.random.default_rng(4)
    values = dict(target.conjugacy.example)
    for name in "y_unit", "switching_unit", "y_unit_sd", "duration_scale":
        values[name] = rng.uniform(0.5, 2, values[name].shape)
    (expected,) = evaluate([spec.log_density(spec.independent)], values)
    assert np.isclose(target.log_prior(target.new_state(values)).density, expected)


@pytest.mark.parametrize("markov", [False, True])
def test_trials_give_the_density_of_the_general_pass(markov):
    rng = np.random.default_rng(5)
    weights = rng.dirichlet(np.ones(3), (2, 1, 3)) * (1 if markov else 1 - np.eye(3))
    structure = ChainStructure(((WEIBULL, 0),) * 3)
    chain = NumericChain.from_inputs(
        ChainStructure.of_markov_chain(3) if markov else structure,
        rng.dirichlet(np.ones(3), 2),
        weights / weights.sum(axis=-1, keepdims=True),
        np.ones((1, 3, 1)) if markov else rng.uniform(1, 4, (2, 3, 2)),
        rng.integers(2, size=20).repeat(3),
        [25, 1, 34],
        log_odds=np.tile(rng.normal(size=12).repeat(5)[:, None, None], (1, 3, 1)),
    )
    assert has_one_shift(chain.parameters)
    for path in map(chain.simulate, range(5)):
        assert np.isclose(log_density_of_trials(chain.parameters, path), chain.log_density(path))
