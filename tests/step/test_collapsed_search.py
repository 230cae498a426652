"""The search over labellings, on arrays alone."""

from itertools import groupby, product

import numpy as np
import pytest
from scipy import stats
from scipy.optimize import linear_sum_assignment

from pymc_nshmm.step.starts import collapsed
from pymc_nshmm.step.starts.labellings import agreement
from pymc_nshmm.step.starts.marginals import Histograms, Regressions, Surrogate
from pymc_nshmm.step.starts.segmenter import Segmenter
from pymc_nshmm.step.starts.surrogates import Regression, stacked


def share_right(truth, labels):
    matches = agreement(truth, labels, max(truth.max(), labels.max()) + 1)
    return matches[linear_sum_assignment(matches, maximize=True)].sum() / len(truth)


@pytest.mark.parametrize(("minimum", "ongoing"), [(1, False), (2, True), (3, False), (3, True)])
def test_the_best_segmentation_is_that_of_enumeration(minimum, ongoing):
    rng, bounds = np.random.default_rng(minimum), np.array([0, 7, 9])

    def score(path, table):
        runs = [(state, len(list(steps))) for state, steps in groupby(path)]
        if any(length < minimum for _, length in runs[ongoing:-1]):
            return -np.inf
        states = [state for state, _ in runs]
        paid = first_costs[path[0]] + costs[states[:-1], states[1:]].sum()
        return table[range(len(path)), path].sum() - paid

    for _ in range(5):
        table, first_costs = 2 * rng.normal(size=(9, 3)), rng.exponential(size=3)
        costs = rng.exponential(size=(3, 3))
        costs[0, 1] = np.inf
        found = Segmenter(bounds, minimum, ongoing).best_path(table, costs, first_costs)
        for own in (slice(0, 7), slice(7, 9)):
            paths = product(range(3), repeat=own.stop - own.start)
            best = max(score(path, table[own]) for path in paths)
            assert score(found[own], table[own]) == pytest.approx(best)


def test_a_regressions_marginal_is_the_product_of_its_predictive_densities():
    rng, precision, scale = np.random.default_rng(0), np.diag([0.5, 2.0]), np.diag([0.3, 1.0, 2.0])
    x, y = np.column_stack([np.ones(8), rng.normal(size=8)]), rng.normal(size=(8, 3))
    expected = 0.0
    for n in range(8):
        gram = precision + x[:n].T @ x[:n]
        slopes = np.linalg.solve(gram, x[:n].T @ y[:n])
        spread = scale + y[:n].T @ y[:n] - slopes.T @ gram @ slopes
        shape = spread * (1 + x[n] @ np.linalg.solve(gram, x[n])) / (n + 3)
        expected += stats.multivariate_t(x[n] @ slopes, shape, df=n + 3).logpdf(y[n])
    prior = np.diag([*precision.diagonal(), *scale.diagonal()])
    surrogate = Surrogate([Regressions(np.hstack([x, y])[None], prior[None], 3)])
    assert surrogate.log_marginal(surrogate.statistics([slice(8)])) == pytest.approx(expected)


def test_a_histograms_marginal_is_an_urns():
    surrogate = Surrogate([Histograms(np.array([[0], [2], [3], [0]]), np.array([3]))])
    marginal = surrogate.log_marginal(surrogate.statistics([slice(4)]))
    assert marginal == pytest.approx(np.log(1 / 3 * 1 / 4 * 2 / 5))  # the third is missing


def test_a_step_is_predicted_from_the_other_steps_of_each_state():
    rng, labels = np.random.default_rng(0), np.arange(12) % 2
    readings, codes = rng.normal(size=(2, 12, 2)), rng.integers(3, size=(12, 2)) + np.array([0, 3])
    readings[0, 4], codes[5, 1] = np.nan, 6
    regressions = stacked([Regression(rng.normal(size=(12, 1)), y) for y in readings])
    surrogate = Surrogate([*regressions, Histograms(codes, np.array([3, 3]))])
    members = [np.flatnonzero(labels == state) for state in range(2)]
    table = surrogate.log_predictive(surrogate.statistics(members), labels)
    for step, state in np.ndindex(12, 2):
        sets = np.setdiff1d(members[state], step), np.union1d(members[state], step)
        gain = np.diff(surrogate.log_marginal(surrogate.statistics(sets)))
        assert table[step, state] == pytest.approx(gain.item(), abs=1e-3)


def switching_autoregression(n_states, channels, n_stays, rng):
    """States that differ only in their dynamics, and have few stays each."""
    truth = np.repeat(np.arange(n_stays) % n_states, rng.integers(40, 80, n_stays))
    turns = [0.9 * stats.ortho_group.rvs(channels, random_state=rng) for _ in range(n_states)]
    y = rng.normal(size=(len(truth) + 1, channels))
    for step, state in enumerate(truth):
        y[step + 1] += turns[state] @ y[step]
    return truth, y


def search(y, n_states, is_free, minimum=1):
    surrogate = Surrogate(stacked([Regression(y[:-1], y[1:])]))
    segmenter, features = Segmenter(np.array([0, len(y) - 1]), minimum, True), np.float32(y[1:])
    rng = np.random.default_rng(0)
    best, *_ = collapsed.collapsed_labellings(
        surrogate, segmenter, features, n_states, is_free, rng
    )
    return best, segmenter


@pytest.mark.parametrize(("most", "is_free"), [(6, False), (15, True)])
def test_states_with_many_parameters_are_found_and_counted(most, is_free):
    truth, y = switching_autoregression(6, 6, 14, np.random.default_rng(0))
    labels, _ = search(y, most, is_free)
    assert labels.max() + 1 == 6 and share_right(truth, labels) > 0.97


def test_no_stay_but_the_first_and_last_is_under_the_minimum():
    _, y = switching_autoregression(3, 3, 12, np.random.default_rng(1))
    labels, segmenter = search(y, 4, False, minimum=65)
    starts, stops = segmenter.stays(labels)
    assert len(starts) > 5 and (stops - starts)[1:-1].min() >= 65


def test_excerpts_of_a_long_series_label_all_of_it(monkeypatch):
    monkeypatch.setattr(collapsed, "MOST_STEPS", 1600)
    truth, y = switching_autoregression(3, 3, 90, np.random.default_rng(2))
    assert share_right(truth, search(y, 3, False)[0]) > 0.97
