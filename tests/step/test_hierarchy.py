"""The update of a weak-limit HDP keeps the joint distribution of its variables and a path."""

import numpy as np
import pytest
from scipy.special import digamma

from pymc_nshmm.randomness import Randomness
from pymc_nshmm.step.updates.hierarchy import LEAST_WEIGHT, WeakLimit, draw_dirichlets
from tests.step.exact import assert_averages

STATES, STEPS, REPLICATIONS = 6, 12, 1500
OWNERS = np.arange(-1, STATES)
PRIORS = np.array([[2.0, 1.5], [2.0, 0.7], [2.0, 0.5]])


def log_dirichlet(concentrations, rng):
    """In log space throughout, with no floor."""
    with np.errstate(divide="ignore", over="ignore"):
        logs = np.log(rng.gamma(concentrations + 1))
        logs += np.log(rng.random(logs.shape)) / concentrations
    return logs - np.logaddexp.reduce(logs, axis=-1, keepdims=True)


def simulate_counts(rows, rng):
    counts, row, cumulative = np.zeros(rows.shape), 0, rows.cumsum(axis=1)
    for draw in rng.random(STEPS):
        state = cumulative[row].searchsorted(draw * cumulative[row, -1])
        counts[row, state] += 1
        row = 1 + state
    return counts


def from_prior(sticky, rng):
    gamma, alpha, kappa = concentrations = rng.gamma(PRIORS[:, 0], 1 / PRIORS[:, 1])
    beta = np.exp(log_dirichlet(np.full(STATES, gamma / STATES), rng))
    moves = alpha * beta + kappa * np.eye(STATES) if sticky else alpha * beta * (1 - np.eye(STATES))
    rows = np.exp(log_dirichlet(np.vstack([alpha * beta, moves]), rng))
    return concentrations, beta, rows, simulate_counts(rows, rng)


def quantities(concentrations, beta, rows, counts):
    """Bounded or logged, and mostly products, since a wrong update shows in how things covary."""
    used, logs = counts.any(axis=0), np.log(concentrations)
    least = np.log(max(beta.min(), 1e-200))
    return [
        *logs,
        *logs**2,
        logs[1] * logs[2],
        logs[0] * used.sum(),
        logs[1] * np.count_nonzero(counts),
        np.log(-least),
        np.log(-least) * logs[0],
        beta[~used].sum(),
        beta @ beta,
        beta @ counts.sum(axis=0),
        beta @ counts[0],
        (rows * counts).sum(),
        (rows**2).sum(),
        (rows @ beta).sum(),
        rows[:, ~used].sum(),
        np.trace(rows[1:]) * logs[2],
        (rows <= LEAST_WEIGHT).sum(),
        used.sum(),
    ]


@pytest.mark.parametrize("sticky", [False, True], ids=["semi-Markov", "sticky"])
def test_updates_keep_the_joint_distribution(sticky):
    """Geweke's (2004) test: from the prior, alternate between the update and a new path."""
    rng = np.random.default_rng(0)
    random, update, pairs = Randomness.of(rng), WeakLimit(OWNERS, STATES, sticky), []
    for _ in range(REPLICATIONS):
        concentrations, beta, rows, counts = truth = from_prior(sticky, rng)
        for turn in range(3):
            counts = simulate_counts(rows, rng) if turn else counts
            concentrations, beta, rows = update.redraw(concentrations, beta, counts, PRIORS, random)
        pairs.append([quantities(*truth), quantities(concentrations, beta, rows, counts)])
    before, after = np.swapaxes(pairs, 0, 1)
    assert before[:, -2].mean() > 1 + (0 if sticky else STATES)  # so the floor is tested
    assert np.corrcoef(before[:, 0], after[:, 0])[0, 1] < 0.7
    assert_averages(after - before, 0)


def test_fixed_concentrations_stay():
    rng = np.random.default_rng(0)
    concentrations, beta, _, counts = from_prior(True, rng)
    priors = PRIORS * [[1], [0], [1]]
    update = WeakLimit(OWNERS, STATES, sticky=True)
    moved, *_ = update.redraw(concentrations, beta, counts, priors, Randomness.of(rng))
    assert np.isclose(moved, concentrations).tolist() == [False, True, False]


def test_dirichlets_of_tiny_concentrations():
    rng, concentrations = np.random.default_rng(0), np.array([0.0, 1e-300, 0.05, 2.0])
    draws = draw_dirichlets(np.tile(concentrations, (20_000, 1)), 1e-300, rng)
    assert (draws[:, 0] == 0).all()
    assert (draws[:, 1:] > 0).all()
    assert_averages(np.log(draws[:, 2:]), digamma(concentrations[2:]) - digamma(2.05))
    # If all are tiny, one entry takes the whole mass, in proportion to its concentration.
    draws = draw_dirichlets(np.tile([1e-200, 3e-200], (20_000, 1)), 1e-300, rng)
    assert_averages(draws, [0.25, 0.75])
