"""A path from the prior."""

import numpy as np

from pymc_nshmm.kernels.fast.draws import choose, uniform
from pymc_nshmm.kernels.fast.durations import RESIDUAL, SURVIVAL
from pymc_nshmm.kernels.fast.parameters import group_at
from pymc_nshmm.kernels.fast.tables import Tables, exit_weight
from pymc_nshmm.kernels.fast.wide import less, times
from pymc_nshmm.kernels.jit import kernel


@kernel
def last_above(decreasing: np.ndarray, column: int, draw: float) -> int:
    """Draw the last column that a stay reaches, given that it reaches `column`.

    It inverts `decreasing`, (D,), a wide survival curve. The last column stands for any longer.
    """
    threshold = times(decreasing[column], draw)
    while column + 1 < decreasing.size and less(threshold, decreasing[column + 1]):
        column += 1
    return column


@kernel
def simulate(tables: Tables, seed: int, path: np.ndarray) -> None:
    """Fill `path`, (T,). The tables must be as wide as the longest sequence, or as the cap."""
    masses = np.empty(tables.initial.shape[1])
    for sequence in range(tables.bounds.size - 1):
        start, stop = tables.bounds[sequence], tables.bounds[sequence + 1]
        unseen_start = tables.ongoing
        stays = tables.stays[group_at(tables.stays, tables.group, start)]
        for i in range(masses.size):
            masses[i] = tables.initial[group_at(tables.initial, tables.group, start), i]
            masses[i] = times(masses[i], stays[i, RESIDUAL if unseen_start else SURVIVAL, 0])
        while start < stop:
            state = choose(masses, masses.size, uniform(seed, 3 * start))
            table = tables.stays[group_at(tables.stays, tables.group, start), state]
            curve = table[RESIDUAL if unseen_start else SURVIVAL]
            age = length = 1 + last_above(curve, 0, uniform(seed, 3 * start + 1))
            if unseen_start:
                age = 1 + last_above(table[SURVIVAL], length - 1, uniform(seed, 3 * start + 2))
            path[start : min(start + length, stop)] = state
            start, unseen_start = start + length, False
            if start < stop:
                for j in range(masses.size):
                    masses[j] = exit_weight(tables, start, age, state, j)
