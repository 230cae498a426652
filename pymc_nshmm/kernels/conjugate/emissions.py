"""Log emissions and sufficient statistics of the likelihoods that are linear in counts.

The counts are a sparse (T, F) matrix in CSR form: `starts`, (T + 1,), then `columns` and
`counts`. `index`, (K, C, N), gives the parameter entry for each kind of reading, each of its C
components and each state. F is K C for a simplex, and 2 K C otherwise.
"""

import math

import numpy as np

from pymc_nshmm.kernels.jit import kernel

# What a likelihood's parameter is. The last two have two counts each: hits and misses, or events
# and exposure.
SIMPLEX, PROBABILITY, RATE = range(3)


@kernel
def add_counted(
    table: np.ndarray,
    starts: np.ndarray,
    columns: np.ndarray,
    counts: np.ndarray,
    constant: np.ndarray,
    pool: np.ndarray,
    index: np.ndarray,
    form: int,
    overwrite: bool,
) -> None:
    """Add `constant`, (T,), and the counts times their natural parameters to `table`, (T, N).

    The parameters are ``pool[index]``. With `overwrite`, the table's contents are replaced.
    """
    states, statistics = table.shape[1], 1 if form == SIMPLEX else 2
    natural = np.empty((index.shape[0] * index.shape[1] * statistics, states))
    for kind in range(index.shape[0]):
        for core in range(index.shape[1]):
            column = (kind * index.shape[1] + core) * statistics
            for i in range(states):
                parameter = pool[index[kind, core, i]]
                natural[column, i] = math.log(parameter)
                if form != SIMPLEX:
                    natural[column + 1, i] = -parameter if form == RATE else math.log1p(-parameter)
    for step in range(table.shape[0]):
        low, high = starts[step], starts[step + 1]
        if overwrite and high - low == 1:
            for i in range(states):
                table[step, i] = constant[step] + counts[low] * natural[columns[low], i]
            continue
        for i in range(states):
            total = constant[step] + (0.0 if overwrite else table[step, i])
            for k in range(low, high):
                total += counts[k] * natural[columns[k], i]
            table[step, i] = total


@kernel
def tally_counted(
    totals: np.ndarray,
    start: int,
    path: np.ndarray,
    starts: np.ndarray,
    columns: np.ndarray,
    counts: np.ndarray,
    index: np.ndarray,
    form: int,
) -> None:
    """Add the counts that `path`, (T,), assigns to each parameter entry to `totals`.

    `totals` has a row per statistic, and a column per entry from `start` on.
    """
    statistics = 1 if form == SIMPLEX else 2
    by_state = np.zeros((index.shape[0] * index.shape[1] * statistics, index.shape[2]))
    for step in range(path.size):
        for k in range(starts[step], starts[step + 1]):
            by_state[columns[k], np.uint64(path[step])] += counts[k]
    for kind in range(index.shape[0]):
        for core in range(index.shape[1]):
            for row in range(statistics):
                column = (kind * index.shape[1] + core) * statistics + row
                add_at(totals, row, start, index[kind, core], by_state[column])


@kernel
def add_at(totals: np.ndarray, row: int, start: int, index: np.ndarray, counts: np.ndarray) -> None:
    """Add each of `counts`, (K,), to ``totals[row, index - start]``, if there is such a column."""
    for k in range(index.size):
        if 0 <= index[k] - start < totals.shape[1]:
            totals[row, index[k] - start] += counts[k]


@kernel
def along_path(table: np.ndarray, path: np.ndarray) -> float:
    """The sum over t of table[t, path[t]], for a (T, N) table."""
    total = 0.0
    for step in range(path.size):
        total += table[step, np.uint64(path[step])]
    return total
