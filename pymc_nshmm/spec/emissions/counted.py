"""Likelihoods that are linear in counts: categorical, multinomial, binomial and Poisson."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
from scipy.sparse import coo_array
from scipy.special import gammaln

from pymc_nshmm.kernels.conjugate.emissions import (
    PROBABILITY,
    RATE,
    SIMPLEX,
    add_counted,
    tally_counted,
)
from pymc_nshmm.spec.emissions.kinds import fixed, require_support, select
from pymc_nshmm.spec.emissions.rows import Rows
from pymc_nshmm.spec.evaluate import Values, evaluate
from pymc_nshmm.spec.selection import Pool, Unrecognised


class Counted(NamedTuple):
    """A likelihood for which log p(row) = constant + counts @ natural(parameter).

    Attributes
    ----------
    role : str
        What the parameter is, which fixes its natural form and its conjugate prior:
        "simplex" has log p, "probability" (log p, log(1 - p)), and "rate" (log rate, -rate).
    position : int
        The parameter's place among those of the PyTensor random variable.
    counts : array
        (R, length of the natural form), dense or sparse, and not negative.
    constant : array or float
        (R,) the terms that are free of the parameter.
    """

    role: str
    position: int
    counts: Any
    constant: np.ndarray | float


def _categorical(rows: Rows) -> Counted:
    """Each row's symbol as one count of a vector of probabilities."""
    symbols = rows.readings[:, 0].astype(np.int64)
    (width,) = evaluate([rows.parameters[0].shape[-1]], rows.example)
    if (outside := np.flatnonzero((symbols < 0) | (symbols >= width))).size:
        raise ValueError(
            f"'{rows.name}' holds the symbol {symbols[outside[0]]} at step "
            f"{rows.steps[outside[0]]}, but its probabilities cover only 0 to {width - 1}. Number "
            "the symbols from 0, give each a column, and mark a missing one with a masked array."
        )
    one_hot = coo_array((np.ones(len(symbols)), (np.arange(len(symbols)), symbols)))
    return Counted("simplex", 0, one_hot, 0.0)


def _arrangements(counts: np.ndarray) -> np.ndarray:
    """The log multinomial coefficient of each row of counts."""
    return gammaln(counts.sum(axis=1) + 1) - gammaln(counts + 1).sum(axis=1)


def _multinomial(rows: Rows) -> Counted:
    if (rows.readings.sum(axis=1) != fixed(rows, 0)).any():
        raise Unrecognised
    return Counted("simplex", 1, rows.readings, _arrangements(rows.readings))


def _trials(rows: Rows, trials: Any, position: int) -> Counted:
    counts = np.column_stack([rows.readings[:, 0], trials - rows.readings[:, 0]])
    return Counted("probability", position, counts, _arrangements(counts))


def _poisson(rows: Rows) -> Counted:
    events = rows.readings[:, 0]
    return Counted("rate", 0, np.column_stack([events, np.ones_like(events)]), -gammaln(events + 1))


COUNTED: dict[Any, Callable[[Rows], Counted]] = {
    pm.Categorical: _categorical,
    pm.Multinomial: _multinomial,
    pm.Bernoulli: lambda rows: _trials(rows, 1, 0),
    pm.Binomial: lambda rows: _trials(rows, fixed(rows, 0), 1),
    pm.Poisson: _poisson,
}


class CountedLikelihood:
    """The table is one sparse product, and the sufficient statistics are its transpose.

    Attributes
    ----------
    pools : dict
        By its role, the vector that the parameter's entries are picked from.
    index : ndarray
        (kinds, size of the parameter, N) their places in it.
    by_step : sparse array
        (T, kinds * length of the natural form) the counts at each step.
    """

    def __init__(self, rows: Rows) -> None:
        op = rows.variable.owner.op
        describe = next(each for family, each in COUNTED.items() if isinstance(op, family))
        self.role, position, counts, constant = describe(rows)
        pool = Pool(rows.model.free_RVs, rows.example)
        selected = select(rows, pool, position)
        require_support(rows, pool, probabilities=self.role != "rate")
        self.pools = {self.role: pool}
        self._form = {"simplex": SIMPLEX, "probability": PROBABILITY, "rate": RATE}[self.role]
        self.index = np.ascontiguousarray(selected.table.transpose(0, 2, 1))  # (kinds, core, N)
        width = self.index.shape[1] if self.role == "simplex" else 2
        counts = coo_array(counts)
        if rows.absent.any() or counts.shape[1] > width or (counts.data < 0).any():
            raise Unrecognised
        if self.role == "simplex" and not np.allclose(pool(rows.example)[self.index].sum(1), 1):
            raise Unrecognised
        n_steps = len(rows.example[rows.path.name])
        self.by_step = coo_array(
            (counts.data, (rows.steps[counts.row], selected.kind[counts.row] * width + counts.col)),
            shape=(n_steps, len(self.index) * width),
        ).tocsr()
        self._sparse = (
            self.by_step.indptr.astype(np.uint64),
            self.by_step.indices.astype(np.uint64),
            self.by_step.data.astype(float),
        )
        constant = np.broadcast_to(constant, rows.steps.shape)
        self.constant = np.bincount(rows.steps, constant, n_steps)

    def add_to(self, table: np.ndarray, values: Values, overwrite: bool) -> None:
        """Add the log densities to the (T, N) table, or with `overwrite` replace it by them."""
        pool = self.pools[self.role](values)
        add_counted(table, *self._sparse, self.constant, pool, self.index, self._form, overwrite)

    def row_sums(self, role: str, pool: np.ndarray) -> np.ndarray:
        """(kinds, N) the total of the entries of `pool` that make up each parameter."""
        return pool[self.index].sum(axis=1)

    def add_sufficient_statistics(
        self,
        totals: np.ndarray,
        start: int,
        role: str,
        values: Values,
        path: np.ndarray,
        random: Any,
    ) -> None:
        """Add the sufficient statistics, a row each, for the pool's entries from `start` on."""
        tally_counted(totals, start, path, *self._sparse, self.index, self._form)
