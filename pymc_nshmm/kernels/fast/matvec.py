"""Vectors of one number per state, and their product with a matrix.

A state block is SIMD_WIDTH consecutive states, which fill one SIMD vector. A loop over state
blocks is called with a literal 1 where that is their number: the compiler then drops the loop,
whose setting up would cost as much as its work.
"""

import numpy as np

from pymc_nshmm.kernels.fast.padding import aligned_zeros, round_up_to_simd
from pymc_nshmm.kernels.jit import inlined, maker
from pymc_nshmm.upstream.simd import (
    SIMD_WIDTH,
    Vector,
    load,
    load_partial,
    load_splat,
    maximum,
    store_partial,
)

ROWS = 4  # of the matrix that are taken together, so that their products overlap

type Rows = tuple[Vector, Vector, Vector, Vector]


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
def _load_rows(
    values: np.ndarray, at: int, packed_weights: np.ndarray, g: int, state_block: int, row: int
) -> tuple[Rows, Rows]:
    """For ROWS states from `row` on: each one's value in every lane, and its weights into a block.

    The values of the N states start at position `at` of `values`.
    """
    n_state_blocks, n_rows = packed_weights.shape[1], packed_weights.shape[2]
    weights_at = ((g * n_state_blocks + state_block) * n_rows + row) * SIMD_WIDTH
    return (
        load_splat(values, at + row),
        load_splat(values, at + row + 1),
        load_splat(values, at + row + 2),
        load_splat(values, at + row + 3),
    ), (
        load(packed_weights, weights_at),
        load(packed_weights, weights_at + SIMD_WIDTH),
        load(packed_weights, weights_at + 2 * SIMD_WIDTH),
        load(packed_weights, weights_at + 3 * SIMD_WIDTH),
    )


@inlined
def _sum_of_products(rows: tuple[Rows, Rows]) -> Vector:
    x, w = rows
    return (x[0] * w[0] + x[1] * w[1]) + (x[2] * w[2] + x[3] * w[3])


@inlined
def _max_of_sums(rows: tuple[Rows, Rows]) -> Vector:
    x, w = rows
    return maximum(maximum(x[0] + w[0], x[1] + w[1]), maximum(x[2] + w[2], x[3] + w[3]))


@inlined
def matvec(
    masses: np.ndarray, at: int, packed_weights: np.ndarray, g: int, state_block: int
) -> Vector:
    """One state block of the product ``masses[at : at + N] @ weights[g]``."""
    total = _sum_of_products(_load_rows(masses, at, packed_weights, g, state_block, 0))
    row = ROWS
    while row < packed_weights.shape[2]:
        total += _sum_of_products(_load_rows(masses, at, packed_weights, g, state_block, row))
        row += ROWS
    return total


@inlined
def max_plus_matvec(
    scores: np.ndarray, at: int, packed_weights: np.ndarray, g: int, state_block: int
) -> Vector:
    """`matvec` for Viterbi: for each j, the largest ``scores[at + i] + log_weights[g, i, j]``."""
    best = _max_of_sums(_load_rows(scores, at, packed_weights, g, state_block, 0))
    row = ROWS
    while row < packed_weights.shape[2]:
        rows = _load_rows(scores, at, packed_weights, g, state_block, row)
        best = maximum(best, _max_of_sums(rows))
        row += ROWS
    return best
