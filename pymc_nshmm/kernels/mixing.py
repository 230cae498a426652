"""Vectors of one number per state, in panels of LANES states, and their product with a matrix.

A loop over panels is called with a literal 1 where that is their number: the compiler then drops
the loop, whose setting up would cost as much as its work.
"""

import numpy as np

from pymc_nshmm.kernels.jit import inlined, maker
from pymc_nshmm.kernels.lanes import (
    LANES,
    Lanes,
    aligned_zeros,
    broadcast,
    larger,
    load,
    load_some,
    store_some,
    whole_lanes,
)

ROWS = 4  # that are taken together


@inlined
def row_at(table: np.ndarray, step: int, panel: int, fill: float) -> Lanes:
    """A panel's states in one row of a (T, N) table."""
    states, low = table.shape[1], panel * LANES
    return load_some(table, step * states + low, states - low, fill)


@inlined
def floats_at(wide: np.ndarray, step: int, panel: int) -> Lanes:
    """`row_at` of wide numbers, with zero for any that is kept as a log."""
    return larger(row_at(wide, step, panel, 0.0), 0.0)


@inlined
def put(table: np.ndarray, step: int, panel: int, values: Lanes) -> None:
    states, low = table.shape[1], panel * LANES
    store_some(table, step * states + low, states - low, values)


@maker
def lay_out_weights(weights: np.ndarray, transposed: bool, fill: float) -> np.ndarray:
    """(G, panels, rows, LANES) of the first age's weights. A panel holds LANES columns."""
    groups, states = weights.shape[0], weights.shape[2]
    panels, rows = whole_lanes(states) // LANES, (states + ROWS - 1) // ROWS * ROWS
    flat = aligned_zeros(groups * panels * rows * LANES)
    flat[:] = fill
    laid = flat.reshape(groups, panels, rows, LANES)
    for g in range(groups):
        for i in range(states):
            for j in range(states):
                weight = weights[g, 0, j, i] if transposed else weights[g, 0, i, j]
                laid[g, j // LANES, i, j % LANES] = weight
    return laid


@inlined
def terms(
    masses: np.ndarray, at: int, laid: np.ndarray, g: int, panel: int, row: int
) -> tuple[Lanes, Lanes]:
    """The mass of one state, whose vector starts at `at`, and its weights into a panel."""
    position = ((g * laid.shape[1] + panel) * laid.shape[2] + row) * LANES
    return broadcast(masses, at + row), load(laid, position)


@inlined
def _mix_rows(masses: np.ndarray, at: int, laid: np.ndarray, g: int, panel: int, row: int) -> Lanes:
    a, from_a = terms(masses, at, laid, g, panel, row)
    b, from_b = terms(masses, at, laid, g, panel, row + 1)
    c, from_c = terms(masses, at, laid, g, panel, row + 2)
    d, from_d = terms(masses, at, laid, g, panel, row + 3)
    return (a * from_a + b * from_b) + (c * from_c + d * from_d)


@inlined
def mix(masses: np.ndarray, at: int, laid: np.ndarray, g: int, panel: int) -> Lanes:
    """What a panel's states receive of the masses that start at `at`."""
    total, row = _mix_rows(masses, at, laid, g, panel, 0), ROWS
    while row < laid.shape[2]:
        total += _mix_rows(masses, at, laid, g, panel, row)
        row += ROWS
    return total
