"""Conjugate models of the readings in one state, whose parameters integrate out in closed form.

Each has S sufficient statistics, which add over steps. So the gain from moving any set of steps
between states is a difference of log marginal likelihoods, and nothing is fitted.

References
----------
Heller and Ghahramani (2005). Bayesian hierarchical clustering. ICML 22, 297-304.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Self

import numpy as np
from scipy.sparse import csr_array
from scipy.special import gammaln

type Steps = slice | np.ndarray

ENTRIES_AT_ONCE = 2**16  # of a temporary array, so that it stays in the cache


@dataclass(frozen=True, eq=False)
class Regressions:
    """B independent regressions of C channels on M features, matrix-normal inverse-Wishart.

    Attributes
    ----------
    data : (B, T, M + C) array
        The features, of which the first is 1, and then the channels. A missing row is all 0.
    prior : (B, M + C, M + C) array
        Block diagonal: the coefficients' precision given a unit covariance, and then the scale of
        the covariance, which has C + 2 degrees of freedom.
    n_channels : int
    """

    data: np.ndarray
    prior: np.ndarray
    n_channels: int

    @property
    def size(self) -> int:
        return self.prior.size

    def at(self, steps: Steps) -> Self:
        return replace(self, data=np.ascontiguousarray(self.data[:, steps]))

    def statistics(self, steps: Steps) -> np.ndarray:
        """The Gram matrices of these steps, flattened."""
        rows = self.data[:, steps] if isinstance(steps, slice) else self.data.take(steps, axis=1)
        return (rows.mT @ rows).ravel()

    @cached_property
    def _constants(self) -> np.ndarray:
        """For each number of readings, the terms of the log normaliser that are free of them."""
        counts, channels = np.arange(self.data.shape[1] + 2), self.n_channels
        halves = (counts[:, None] + channels + 2 - np.arange(channels)) / 2
        return gammaln(halves).sum(axis=1) - counts * channels * np.log(np.pi) / 2

    def _posterior(self, statistics: np.ndarray) -> tuple[np.ndarray, ...]:
        """(K, B) counts; the Cholesky factors of prior plus Gram; half their two log determinants.

        The factor's first block is that of the coefficients' precision, and its last that of the
        covariance's scale, which is the Schur complement.
        """
        grams = statistics.reshape(len(statistics), *self.prior.shape)
        roots = np.linalg.cholesky(grams + self.prior)
        logs = np.log(roots.diagonal(0, 2, 3))
        features, channels = logs[..., : -self.n_channels], logs[..., -self.n_channels :]
        return grams[..., 0, 0].astype(int), roots, features.sum(axis=2), channels.sum(axis=2)

    def log_normaliser(self, statistics: np.ndarray) -> np.ndarray:
        """(K,) for (K, S) statistics. Less that of no data, it is the log marginal likelihood."""
        counts, _, precision, scale = self._posterior(statistics)
        freedom = counts + self.n_channels + 2
        return (self._constants[counts] - self.n_channels * precision - freedom * scale).sum(axis=1)

    def log_predictive(self, statistics: np.ndarray, labels: np.ndarray | None) -> np.ndarray:
        """(T, K) Student-t densities. A step is left out of the state that `labels` gives it."""
        counts, roots, _, scale = self._posterior(statistics)
        (n_blocks, n_steps, width), n, channels = self.data.shape, len(roots), self.n_channels
        # Adding or removing a row v multiplies a determinant by 1 ± |inverse(root) v|².
        inverses = np.linalg.inv(roots).transpose(1, 2, 0, 3).reshape(n_blocks, -1, width)
        inverses = inverses.astype(np.float32)
        counts, scale = counts.T[:, :, None], scale.T[:, :, None]
        gained = np.diff(self._constants, prepend=0.0)
        joining, leaving = ((gained[counts + k] - scale).astype(np.float32) for k in (1, 0))
        halves = (counts + channels + 3).astype(np.float32) / 2
        table, stride = np.empty((n_steps, n)), max(ENTRIES_AT_ONCE // inverses[..., 0].size, 16)
        for low in range(0, n_steps, stride):
            rows = self.data[:, low : low + stride].astype(np.float32).mT
            squares = np.square(inverses @ rows).reshape(n_blocks, width, n, -1)
            leverage = squares[:, :-channels].sum(axis=1)
            distance = leverage + squares[:, -channels:].sum(axis=1)
            terms = joining + (halves - channels / 2) * np.log(1 + leverage)
            terms -= halves * np.log(1 + distance)
            if labels is not None:
                own = labels[low : low + stride]
                cells = slice(None), own, np.arange(len(own))
                rest = [np.log(np.maximum(1 - x[cells], 1e-6)) for x in (leverage, distance)]
                half = halves[:, own, 0] - 1
                terms[cells] = leaving[:, own, 0] - (half - channels / 2) * rest[0] + half * rest[1]
            table[low : low + stride] = (terms * rows[:, :1]).sum(axis=0).T
        return table


@dataclass(frozen=True, eq=False)
class Histograms:
    """B independent channels of categories, each with a flat Dirichlet prior.

    Attributes
    ----------
    codes : (T, B) array
        Each reading's category, numbered through all F of them; F where it is missing.
    widths : (B,) array
        The number of categories in each channel.
    """

    codes: np.ndarray
    widths: np.ndarray

    @cached_property
    def size(self) -> int:
        return int(self.widths.sum())

    def at(self, steps: Steps) -> Self:
        return replace(self, codes=self.codes[steps])

    def statistics(self, steps: Steps) -> np.ndarray:
        """The (F,) counts of the categories."""
        return np.bincount(self.codes[steps].ravel(), minlength=self.size + 1)[:-1]

    def _totals(self, counts: np.ndarray) -> np.ndarray:
        """(K, B) the sum of each channel's posterior concentrations."""
        return np.add.reduceat(counts, self.widths.cumsum() - self.widths, axis=1) + self.widths

    def log_normaliser(self, statistics: np.ndarray) -> np.ndarray:
        """As `Regressions.log_normaliser`."""
        return gammaln(statistics + 1).sum(axis=1) - gammaln(self._totals(statistics)).sum(axis=1)

    @cached_property
    def _one_hot(self) -> csr_array:
        steps, channels = np.nonzero(self.codes < self.size)
        entries = np.ones(len(steps)), (steps, self.codes[steps, channels])
        return csr_array(entries, shape=(len(self.codes), self.size))

    def log_predictive(self, statistics: np.ndarray, labels: np.ndarray | None) -> np.ndarray:
        """As `Regressions.log_predictive`."""
        totals = self._totals(statistics).repeat(self.widths, axis=1)
        table = self._one_hot @ np.log((statistics + 1) / totals).T
        if labels is not None:
            without = self._one_hot @ np.log(np.maximum(statistics, 1) / (totals - 1)).T
            cells = np.arange(len(labels)), labels
            table[cells] = without[cells]
        return table


class Surrogate:
    """A conjugate stand-in for a model's emissions: the product of independent `parts`."""

    def __init__(self, parts: Sequence[Regressions | Histograms]) -> None:
        self.parts = parts
        ends = np.cumsum([part.size for part in parts])
        self._spans = [slice(end - part.size, end) for part, end in zip(parts, ends, strict=True)]
        self._of_nothing = self._log_normaliser(np.zeros((1, ends[-1])))

    def at(self, steps: Steps) -> Surrogate:
        """The same model of only these steps."""
        return Surrogate([part.at(steps) for part in self.parts])

    def statistics(self, sets: Sequence[Steps]) -> np.ndarray:
        """The (K, S) sufficient statistics of K sets of steps."""
        return np.hstack(
            [[part.statistics(steps) for steps in sets] for part in self.parts], dtype=float
        )

    def log_marginal(self, statistics: np.ndarray) -> np.ndarray:
        """The (K,) log marginal likelihoods of states with these (K, S) statistics."""
        return self._log_normaliser(statistics) - self._of_nothing

    def log_predictive(self, statistics: np.ndarray, labels: np.ndarray | None) -> np.ndarray:
        """(T, K) each step's log density in each state, left out of that of its (T,) `labels`."""
        pairs = zip(self.parts, self._spans, strict=True)
        return reduce(
            np.add, (part.log_predictive(statistics[:, at], labels) for part, at in pairs)
        )

    def _log_normaliser(self, statistics: np.ndarray) -> np.ndarray:
        pairs = zip(self.parts, self._spans, strict=True)
        return reduce(np.add, (part.log_normaliser(statistics[:, at]) for part, at in pairs))
