"""Slow, obviously right answers: enumeration, and a recursion in log space.

This shares no code with the product.
"""

from dataclasses import dataclass, field
from itertools import groupby, pairwise, product

import numpy as np
from scipy.special import logsumexp, softmax


def log(x):
    with np.errstate(divide="ignore"):
        return np.log(np.asarray(x, float))


def table(dist, width, shift=0):
    """Log probabilities of stays 1..width from a frozen scipy distribution, rounded up."""
    d = np.arange(1, width + 1) - shift
    if hasattr(dist, "logpmf"):
        masses = dist.logpmf(d)
    else:
        below, above = dist.cdf(d) - dist.cdf(d - 1), dist.sf(d - 1) - dist.sf(d)
        masses = log(np.where(dist.cdf(d) < 0.5, below, above))
    return masses - logsumexp(masses)


@dataclass
class Oracle:
    initial: np.ndarray  # (N,) or (G, N)
    weights: np.ndarray  # (N, N) or (G, A, N, N)
    log_durations: np.ndarray | None = None  # (N, D) or (G, N, D); None for a plain HMM
    ongoing: bool = False
    group: np.ndarray | None = None
    lengths: list | None = None
    known: list = field(default_factory=list)
    log_odds: np.ndarray | None = None  # (T, N, N or 1), finite

    def __post_init__(self):
        self.initial = np.atleast_2d(self.initial)
        self.weights = np.array(self.weights, float, ndmin=4)
        self.n = self.initial.shape[1]
        if self.log_durations is not None:
            self.log_durations = np.array(self.log_durations, ndmin=3)

    def at(self, array, step):
        return array[0] if len(array) == 1 else array[self.group[step]]

    def log_stay(self, state, start, length, following, first):
        """One stay with its exit. `following` is None where the data end."""
        if not self.weights[0, 0, state].any():
            return 0.0 if following is None else -np.inf
        masses = self.at(self.log_durations, start)[state]
        full = np.arange(1, len(masses) + 1)
        if first and self.ongoing:
            # The stay has any full length, and recording began at any of its steps.
            masses = masses - logsumexp(masses, b=full)
            ways = np.maximum(full - length + 1, 0) if following is None else full >= length
        else:
            ways = full >= length if following is None else full == length
        if following is not None:
            weights = self.at(self.weights, start + length)
            masses = masses + log(weights[np.minimum(full, len(weights)) - 1, state, following])
        return np.logaddexp.reduce(masses + log(ways))

    def log_shifted(self, piece, start):
        """One sequence's moves under `log_odds`, for each age that its first stay may have."""
        markov = self.log_durations is None
        masses = None if markov else np.exp(self.at(self.log_durations, start))
        chances, ages = np.ones(1), np.ones(1, int)
        if self.ongoing:
            chances = masses[piece[0]][::-1].cumsum()[::-1]
            chances, ages = chances / chances.sum(), np.arange(1, len(chances) + 1)
        for t, (i, j) in enumerate(pairwise(piece), start + 1):
            by_age = self.at(self.weights, t)
            weights = by_age[np.minimum(ages, len(by_age)) - 1, i]
            if markov:
                stays, ends = weights[:, i], 1.0
            elif not weights.any():
                stays, ends = np.ones(len(ages)), 0.0
            else:
                own = np.append(masses[i], np.zeros(len(piece)))
                stays, ends = own[::-1].cumsum()[::-1][ages], own[ages - 1]
            row = weights * np.exp(self.log_odds[t, i]) * np.reshape(ends, (-1, 1))
            row[:, i] = stays
            chances = chances * row[:, j] / np.maximum(row.sum(axis=1), 1e-300)
            ages = ages + 1
            if j != i:
                chances, ages = chances.sum(keepdims=True), np.ones(1, int)
                masses = None if markov else np.exp(self.at(self.log_durations, t))
        return log(chances.sum())

    def log_prior(self, path):
        if any(k >= 0 and k != state for k, state in zip(self.known, path, strict=False)):
            return -np.inf
        total, step = 0.0, 0
        for length in self.lengths or [len(path)]:
            piece = list(path[step : step + length])
            total += log(self.at(self.initial, step)[piece[0]])
            if self.log_odds is not None:
                total += self.log_shifted(piece, step)
                step += length
                continue
            if self.log_durations is None:
                for k in range(1, length):
                    total += log(self.at(self.weights, step + k)[0, piece[k - 1], piece[k]])
                step += length
                continue
            stays = [(state, len(list(run))) for state, run in groupby(piece)]
            for k, (state, size) in enumerate(stays):
                following = stays[k + 1][0] if k + 1 < len(stays) else None
                total += self.log_stay(state, step, size, following, k == 0)
                step += size
        return float(total)

    def enumerate(self, log_emissions):
        """Every path, and its log joint density."""
        steps = len(log_emissions)
        paths = np.array(list(product(range(self.n), repeat=steps)))
        priors = np.array([self.log_prior(path) for path in paths])
        return paths, priors + np.asarray(log_emissions)[np.arange(steps), paths].sum(axis=1)

    def posterior(self, log_emissions):
        paths, joint = self.enumerate(log_emissions)
        return paths, np.exp(joint - logsumexp(joint))

    def smooth(self, log_emissions):
        paths, weights = self.posterior(log_emissions)
        return np.einsum("p,ptn->tn", weights, np.eye(self.n)[paths])

    def recursion(self, log_emissions, combine=np.logaddexp):
        """One fresh sequence, over (state, age). With `np.maximum`, the best path alone."""
        log_weights = log(self.weights[0, 0])
        if self.log_durations is None:
            alpha = log(self.initial[0]) + log_emissions[0]
            for row in log_emissions[1:]:
                alpha = combine.reduce(alpha[:, None] + log_weights, axis=0) + row
            return combine.reduce(alpha)
        masses = self.log_durations[0].copy()
        absorbing = ~self.weights[0, 0].any(axis=1)
        masses[absorbing] = log(np.arange(masses.shape[1]) == 0)
        log_weights[absorbing, absorbing] = 0.0
        survival = np.logaddexp.accumulate(masses[:, ::-1], axis=1)[:, ::-1]
        alpha, entry = np.full(masses.shape, -np.inf), log(self.initial[0])
        for row in log_emissions:
            alpha = np.column_stack([entry, alpha[:, :-1]]) + row[:, None]
            ends = combine.reduce(alpha + masses, axis=1)
            entry = combine.reduce(ends[:, None] + log_weights, axis=0)
        return combine.reduce(alpha + survival, axis=None)

    def marginals(self, log_emissions):
        """The log-likelihood, filter and smoother of one fresh sequence, none of it absorbing."""
        log_weights, masses = log(self.weights[0, 0]), self.log_durations[0]
        survival = np.logaddexp.accumulate(masses[:, ::-1], axis=1)[:, ::-1]
        alphas, alpha, entry = [], np.full(masses.shape, -np.inf), log(self.initial[0])
        for row in log_emissions:
            alphas.append(alpha := np.column_stack([entry, alpha[:, :-1]]) + row[:, None])
            entry = log_sum(log_sum(alpha + masses) + log_weights.T)
        filtered, smoothed, beta = [], [], survival
        for alpha, row in zip(alphas[::-1], log_emissions[::-1], strict=True):
            filtered.insert(0, log_sum(alpha + survival))
            smoothed.insert(0, log_sum(alpha + beta))
            onward = np.column_stack([beta + row[:, None], np.full(self.n, -np.inf)])
            leave = log_sum(log_weights + onward[:, 0])
            beta = np.logaddexp(masses + leave[:, None], onward[:, 1:])
        return logsumexp(filtered[-1]), softmax(filtered, axis=1), softmax(smoothed, axis=1)


def log_sum(logs):
    """Along the last axis; scipy's costs more than the sum."""
    top = np.nan_to_num(logs.max(axis=-1), neginf=0)
    return top + log(np.exp(logs - top[..., None]).sum(axis=-1))


def assert_frequencies(paths, probabilities, draws):
    """Independent draws of paths match their probabilities, by a chi-squared test at 1e-5."""
    from scipy.stats import chi2

    places = (paths.max() + 1) ** np.arange(paths.shape[1])[::-1]
    counts = np.bincount(np.asarray(draws, int) @ places, minlength=len(paths))
    assert not counts[probabilities == 0].any(), "an impossible path was drawn"
    expected = probabilities * len(draws)
    common = expected >= 10
    counts = np.append(counts[common], counts[~common].sum())
    expected = np.append(expected[common], expected[~common].sum())
    statistic = ((counts - expected) ** 2 / np.maximum(expected, 10)).sum()
    limit = chi2.isf(1e-5, len(expected))
    assert statistic < limit, (
        f"the paths' frequencies give chi-squared {statistic:.0f} > {limit:.0f}"
    )
