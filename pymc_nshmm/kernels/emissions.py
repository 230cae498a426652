"""Log emissions and sufficient statistics of the likelihoods that are linear in counts."""

import math

import numpy as np

from pymc_nshmm.kernels.jit import kernel, loop


@kernel
def add_counted(
    table: np.ndarray,
    starts: np.ndarray,
    columns: np.ndarray,
    counts: np.ndarray,
    constant: np.ndarray,
    parameters: np.ndarray,
    rates: bool,
    overwrite: bool,
) -> None:
    """Add sparse counts times the logs of `parameters`; an exposure multiplies minus its rate."""
    states = table.shape[1]
    natural = np.empty((parameters.shape[0] * parameters.shape[1], states))
    for column in range(natural.shape[0]):
        kind, feature = divmod(column, parameters.shape[1])
        for i in range(states):
            parameter = parameters[kind, feature, i]
            natural[column, i] = -parameter if rates and feature == 1 else math.log(parameter)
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
    statistics: int,
) -> None:
    """Add the counts that each parameter entry from `start` on explains, a row per statistic."""
    width = index.shape[1] * statistics
    by_state = np.zeros((index.shape[0] * width, index.shape[2]))
    for step in range(path.size):
        for k in range(starts[step], starts[step + 1]):
            by_state[columns[k], np.uint64(path[step])] += counts[k]
    for column in range(by_state.shape[0]):
        kind, feature = divmod(column, width)
        core, statistic = divmod(feature, statistics)
        add_at(totals, statistic, start, index[kind, core], by_state[column])


@loop
def add_at(totals: np.ndarray, row: int, start: int, index: np.ndarray, counts: np.ndarray) -> None:
    """Add each count to the column ``index - start`` of a row, if there is one."""
    for k in range(index.size):
        if 0 <= index[k] - start < totals.shape[1]:
            totals[row, index[k] - start] += counts[k]


@loop
def along_path(table: np.ndarray, path: np.ndarray) -> float:
    total = 0.0
    for step in range(path.size):
        total += table[step, np.uint64(path[step])]
    return total
