"""Tells whether whole numbers are counts, rounded measurements or codes.

Under any hidden chain with Poisson or negative binomial readings, two neighbouring readings are
independent Poisson draws given their two rates. Whole numbers are counts unless they contradict
that, so the answer needs no fit and does not depend on the number of states.
"""

import numpy as np
from scipy import special, stats

# More different values than this are never taken for codes.
MOST_CODES = 30
# Beyond this a count's log probability loses its digits, and soon every float is whole.
LARGEST_COUNT = 1e12
# More pairs would add cost and change no decision.
MOST_PAIRS = 20_000
EM_STEPS = 200


def family_of_whole_numbers(values: np.ndarray, positions: np.ndarray) -> str:
    """Return the default family of a column of whole numbers.

    Parameters
    ----------
    values : (T,) floats, NaN where missing
    positions : (T,) steps since the start of each step's sequence
    """
    levels, tally = np.unique(values[~np.isnan(values)], return_counts=True)
    if np.isin(levels, [0, 1]).all():
        return "bernoulli"
    if np.abs(levels).max() > LARGEST_COUNT:
        return "normal"
    pairs = _neighbours(values, positions)
    # Sizes and attempts are counted from 1, and tie there as other counts do at 0.
    origin = 1 if levels[0] == 1 else 0
    underdispersed = levels[0] < 0 or _are_underdispersed(pairs - origin)
    if len(tally) <= MOST_CODES and tally.mean() >= 4:
        jagged = _is_jagged(levels, tally, pairs)
        closed = jagged or _is_closed_set(tally)
        if closed and (underdispersed or not _counts_describe(levels, tally, pairs)):
            measured = not jagged and (_is_narrow_range(levels) or _thins_out(levels, tally))
            return "normal" if measured else "categorical"
    return "normal" if underdispersed else "negative_binomial"


def _neighbours(values: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Return (n, 2) readings that follow each other within a sequence."""
    present = np.flatnonzero(~np.isnan(values))
    pairs = np.column_stack([values[present[:-1]], values[present[1:]]])
    same_sequence = np.diff(present - positions[present]) == 0
    thinning = 1 + same_sequence.sum() // MOST_PAIRS
    return pairs[same_sequence][::thinning]


def _are_underdispersed(pairs: np.ndarray) -> bool:
    """Whether neighbours, in some state, differ by clearly less than Poisson counts would.

    Given their total, one of two counts of equal rate is Binomial(total, 1/2). Overdispersion and
    changes of state only widen that.
    """
    pairs = pairs[pairs.sum(axis=1) >= 2]
    total, smaller = pairs.sum(axis=1), pairs.min(axis=1)
    if not len(total):
        return False
    # A randomised p-value makes the score exactly half-normal, for small counts too.
    wider, as_wide = (np.minimum(2 * stats.binom.cdf(smaller - k, total, 0.5), 1) for k in (1, 0))
    p_value = wider + np.random.default_rng(0).random(len(total)) * (as_wide - wider)
    score = np.minimum(-special.ndtri(p_value / 2), 10)

    # Log likelihood ratios of a smaller sd. One pair in ten may straddle a change of state.
    sd = np.array([[0.1], [0.35], [0.7]])
    log_ratio = np.log(0.1 + 0.9 * np.exp(score**2 * (1 - sd**-2) / 2) / sd)
    # It may be so in one state only: look at each level, and at the pairs after a quiet spell.
    quartile = np.searchsorted(np.quantile(total, [0.25, 0.5, 0.75]), total)
    after_quiet = np.maximum(np.roll(score, 2), np.roll(score, 3)) < 0.5
    subsets = np.column_stack([total > 0, after_quiet, quartile[:, None] == np.arange(4)])
    return bool((log_ratio @ subsets).max() > 10)


def _is_closed_set(tally: np.ndarray) -> bool:
    """Whether the values have no thin tail that new data would extend."""
    return len(tally) <= 8 or tally[-3:].mean() > tally.mean() / 4


def _is_jagged(levels: np.ndarray, tally: np.ndarray, pairs: np.ndarray) -> bool:
    """Whether neighbours often leap over a value that is rarer than some on both sides of it.

    A measurement has one peak in each state, so it crosses a valley only when the state changes.
    """
    if not len(pairs):
        return False
    grid = np.gcd.reduce(np.diff(levels).astype(np.int64))
    # A value that never occurred is a valley too.
    places = np.union1d(levels, levels[:-1] + grid)
    low, high = np.searchsorted(places, np.sort(pairs, axis=1)).T
    heights = np.bincount(np.searchsorted(places, levels), tally)
    for at in range(1, len(places) - 1):
        rim = min(heights[:at].max(), heights[at + 1 :].max())
        # On the scale of its square root a count has an sd of 1/2.
        if rim**0.5 - heights[at] ** 0.5 > 2 and rim > 1.3 * heights[at]:
            leaps = ((low < at) & (high > at)).sum()
            if leaps > min((high < at).sum(), (low > at).sum()):
                return True
    return False


def _is_narrow_range(levels: np.ndarray) -> bool:
    """Whether the values lie side by side, and far from where a list of codes would begin."""
    return bool(abs(levels[0]) > 4 and np.ptp(levels) < 2 * len(levels))


def _thins_out(levels: np.ndarray, tally: np.ndarray) -> bool:
    """Whether the extremes are rare, as a measurement's are and a code's need not be."""
    if len(levels) <= 5:
        return False
    ends = (tally[[0, -1]] - 1) / tally.mean()
    if 0 <= levels[0] <= 2:
        return len(levels) > 8 and ends.max() < 1 / 4
    # A measurement may pile up against one limit, as a saturation does at 100.
    return ends.max() < 1 / 3 or (len(levels) > 8 and ends.min() < 1 / 4)


def _counts_describe(levels: np.ndarray, tally: np.ndarray, pairs: np.ndarray) -> bool:
    """Whether some mixture of Poissons fits the histogram, and the table of neighbours."""
    # Values that might have occurred and did not are evidence too.
    support = np.unique(np.maximum(levels[:, None] + np.arange(-8, 9), 0))
    histogram = np.bincount(np.searchsorted(support, levels), tally, len(support))
    # On the scale of its square root a count has an sd of 1/2.
    roots = np.unique(np.maximum(np.rint(8 * np.sqrt(levels))[:, None] + np.arange(-4, 5), 0)) / 8
    pmf = stats.poisson.pmf(support[:, None], roots**2)

    # EM for the nonparametric maximum likelihood distribution (Laird 1978) of a rate on this grid,
    # and then of two neighbouring rates.
    weights = np.ones(len(roots))
    for _ in range(EM_STEPS):
        weights *= (histogram / np.maximum(pmf @ weights, 1e-300)) @ pmf / tally.sum()
    if not _fits(histogram, pmf @ weights):
        return False
    if not len(pairs):
        return True
    table = np.zeros((len(support), len(support)))
    np.add.at(table, tuple(np.searchsorted(support, pairs).T), 1)
    joint = np.eye(len(roots)) + 1 / len(roots)
    for _ in range(EM_STEPS):
        joint *= pmf.T @ (table / np.maximum(pmf @ joint @ pmf.T, 1e-300)) @ pmf / len(pairs)
    return _fits(_unordered(table), _unordered(pmf @ joint @ pmf.T))


def _unordered(table: np.ndarray) -> np.ndarray:
    """Pool the cells (i, j) and (j, i), which leaves fewer cells to be sparse."""
    i, j = np.triu_indices(len(table))
    return np.where(i == j, table[i, j], table[i, j] + table[j, i])


def _fits(seen: np.ndarray, probabilities: np.ndarray) -> bool:
    """Whether the deviance is no more than chance gives, or too small per reading to matter."""
    cells = np.append(probabilities, max(1 - probabilities.sum(), 0))
    cells, n = cells / cells.sum(), int(seen.sum())
    replicates = np.random.default_rng(0).multinomial(n, cells, 100)
    by_chance = 2 * special.rel_entr(replicates, n * cells).sum(axis=1)
    deviance = 2 * special.rel_entr(seen, n * cells[:-1]).sum()
    return bool(deviance <= by_chance.mean() + max(3.5 * by_chance.std(), 0.02 * n))
