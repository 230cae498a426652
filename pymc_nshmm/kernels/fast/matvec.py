"""Vectors of one number per state, and their product with a matrix.

A state block is SIMD_WIDTH consecutive states, which fill one SIMD vector. A loop over state
blocks is called with a literal 1 where that is their number: the compiler then drops the loop,
whose setting up would cost as much as its work.
"""

import numpy as np

from pymc_nshmm.kernels.fast.simd import (
    SIMD_WIDTH,
    Vector,
    aligned_zeros,
    load,
    load_partial,
    load_splat,
    maximum,
    round_up_to_simd,
    store_partial,
)
from pymc_nshmm.kernels.jit import inlined, maker

ROWS = 4  # of the matrix that are taken together, so that their products overlap


@inlined
def load_row(table: np.ndarray, step: int, state_block: int, fill: float) -> Vector:
    """A state block of one row of a (T, N) table, with `fill` in the lanes past state N."""
    states, low = table.shape[1], state_block * SIMD_WIDTH
    return load_partial(table, step * states + low, states - low, fill)


@inlined
def load_floats(wide: np.ndarray, step: int, state_block: int) -> Vector:
    """`load_row` of wide numbers, with zero for any that is kept as a log."""
    return maximum(load_row(wide, step, state_block, 0.0), 0.0)


@inlined
def store_row(table: np.ndarray, step: int, state_block: int, values: Vector) -> None:
    """Write a state block of one row of a (T, N) table, leaving out the lanes past state N."""
    states, low = table.shape[1], state_block * SIMD_WIDTH
    store_partial(table, step * states + low, states - low, values)


@maker
def pack_weights(weights: np.ndarray, transposed: bool, fill: float) -> np.ndarray:
    """Rearrange the first age of `weights`, (G, A, N, N), for `matvec`.

    The result is (G, state blocks, rows, SIMD_WIDTH), with rows and columns padded with `fill`.
    """
    groups, states = weights.shape[0], weights.shape[2]
    n_state_blocks = round_up_to_simd(states) // SIMD_WIDTH
    rows = (states + ROWS - 1) // ROWS * ROWS
    flat = aligned_zeros(groups * n_state_blocks * rows * SIMD_WIDTH)
    flat[:] = fill
    packed_weights = flat.reshape(groups, n_state_blocks, rows, SIMD_WIDTH)
    for g in range(groups):
        for i in range(states):
            for j in range(states):
                weight = weights[g, 0, j, i] if transposed else weights[g, 0, i, j]
                packed_weights[g, j // SIMD_WIDTH, i, j % SIMD_WIDTH] = weight
    return packed_weights


@inlined
def row_operands(
    masses: np.ndarray, at: int, packed_weights: np.ndarray, g: int, state_block: int, row: int
) -> tuple[Vector, Vector]:
    """``masses[at + row]`` in every lane, and that state's weights into a state block."""
    position = (
        (g * packed_weights.shape[1] + state_block) * packed_weights.shape[2] + row
    ) * SIMD_WIDTH
    return load_splat(masses, at + row), load(packed_weights, position)


@inlined
def _matvec_rows(
    masses: np.ndarray, at: int, packed_weights: np.ndarray, g: int, state_block: int, row: int
) -> Vector:
    """The terms of `matvec` for ROWS states, from `row` on."""
    a, from_a = row_operands(masses, at, packed_weights, g, state_block, row)
    b, from_b = row_operands(masses, at, packed_weights, g, state_block, row + 1)
    c, from_c = row_operands(masses, at, packed_weights, g, state_block, row + 2)
    d, from_d = row_operands(masses, at, packed_weights, g, state_block, row + 3)
    return (a * from_a + b * from_b) + (c * from_c + d * from_d)


@inlined
def matvec(
    masses: np.ndarray, at: int, packed_weights: np.ndarray, g: int, state_block: int
) -> Vector:
    """One state block of the product ``masses[at : at + N] @ weights[g]``."""
    total, row = _matvec_rows(masses, at, packed_weights, g, state_block, 0), ROWS
    while row < packed_weights.shape[2]:
        total += _matvec_rows(masses, at, packed_weights, g, state_block, row)
        row += ROWS
    return total
