"""Sums of masses times a duration table, for many steps ahead at once.

`correlate` takes the sums of one time block term by term. Where thousands of stays are live,
`sum_epoch` takes those of a longer epoch from `polynomials` through the table, at a cost for each
stay that does not grow with the epoch's length.
"""

import math
from typing import NamedTuple

import numpy as np

from pymc_nshmm.kernels.fast.padding import aligned_zeros, round_up_to_simd
from pymc_nshmm.kernels.fast.polynomials import (
    PLACES,
    STRETCH,
    TERMS,
    TOLERANCE,
    evaluate,
    horner,
    interpolate,
)
from pymc_nshmm.kernels.jit import inlined, loop, maker
from pymc_nshmm.upstream.simd import (
    SIMD_WIDTH,
    Vector,
    greater_mask,
    load,
    load_splat,
    maximum,
    splat,
    store,
)

TIME_BLOCK = 2 * SIMD_WIDTH  # steps that `correlate` sums for at once
EPOCH = STRETCH // 2  # steps that `sum_epoch` sums for; so many rows then read one stretch
EPOCH_MIN_STAYS = 4 * EPOCH  # from this many live stays on, `sum_epoch` pays
UNTRIED, SMOOTH, ROUGH = range(3)  # whether a polynomial fits a stretch

_FACTORIALS = np.array([float(math.factorial(power)) for power in range(TIME_BLOCK)])
# A column's place in its stretch is the sum of its row's place and its step's.
_ROW_PLACES = PLACES[:EPOCH] + 0.5
_POWERS = (_ROW_PLACES[:, None] ** np.arange(TIME_BLOCK) / _FACTORIALS).ravel()
_STEP_PLACES = PLACES[:EPOCH] - _ROW_PLACES[0]


class PolynomialFits(NamedTuple):
    """Polynomials through the stretches of some tables, each fitted when it is first needed."""

    status: np.ndarray  # (tables, stretches), UNTRIED, SMOOTH or ROUGH
    derivatives: np.ndarray  # (tables, stretches, 2 TIME_BLOCK), at the middle, then zeros
    powers: np.ndarray  # an aligned copy of _POWERS
    scratch: np.ndarray  # (TIME_BLOCK,)


@maker
def new_fits(tables: int, width: int) -> PolynomialFits:
    """Room for the polynomials of this many tables of `width` columns; none if they are short."""
    stretches = width // EPOCH + 1 if width > EPOCH_MIN_STAYS else 0
    powers = aligned_zeros(_POWERS.size if stretches else 0)
    for k in range(powers.size):
        powers[k] = _POWERS[k]
    derivatives = np.zeros((tables, stretches, 2 * TIME_BLOCK))
    return PolynomialFits(
        np.zeros((tables, stretches), np.int64), derivatives, powers, aligned_zeros(TIME_BLOCK)
    )


@inlined
def _add_row(
    series: tuple[Vector, Vector, Vector],
    weights: np.ndarray,
    row: int,
    values: np.ndarray,
    at: int,
) -> tuple[Vector, Vector, Vector]:
    """One term of `correlate`. A series is its two vectors of sums, and the values at `at`."""
    weight, following = load_splat(weights, row), load(values, at + SIMD_WIDTH)
    return series[0] + weight * series[2], series[1] + weight * following, following


@inlined
def correlate(
    weights: np.ndarray, first: int, count: int, values: np.ndarray, at: int
) -> tuple[Vector, Vector]:
    """For each k below TIME_BLOCK, the sum over r of weights[first + r] * values[at + r + k].

    `count` is a multiple of SIMD_WIDTH.
    """
    a = b = splat(0.0), splat(0.0), splat(0.0)
    # Rows SIMD_WIDTH apart share a load. Two such series at once fill the registers of AVX2.
    for phase in range(0, SIMD_WIDTH, 2):
        a, b = (a[0], a[1], load(values, at + phase)), (b[0], b[1], load(values, at + phase + 1))
        r = phase
        while r < count:
            a = _add_row(a, weights, first + r, values, at + r)
            b = _add_row(b, weights, first + r + 1, values, at + r + 1)
            r += SIMD_WIDTH
    return a[0] + b[0], a[1] + b[1]


@inlined
def _fit(stretch: np.ndarray, derivatives: np.ndarray) -> int:
    """Fill `derivatives` from a polynomial through the first STRETCH entries of `stretch`.

    Returns SMOOTH if it is within a relative TOLERANCE of every entry, and so of any sum of them
    with non-negative weights; otherwise ROUGH.
    """
    interpolate(stretch, derivatives)
    for column in range(0, STRETCH, SIMD_WIDTH):
        exact, fitted = load(stretch, column), evaluate(derivatives, column)
        if greater_mask(maximum(exact - fitted, fitted - exact), exact * TOLERANCE):
            return ROUGH
    for power in range(TERMS):
        derivatives[power] *= _FACTORIALS[power]
    return SMOOTH


@inlined
def _moments(rows: np.ndarray, first: int, count: int, fits: PolynomialFits) -> None:
    """Set `fits.scratch` to the rows' sum under each power of their place, over its factorial."""
    low = high = next_low = next_high = splat(0.0)
    for r in range(0, count, 2):
        row, next_row = load_splat(rows, first + r), load_splat(rows, first + r + 1)
        low += row * load(fits.powers, r * TIME_BLOCK)
        high += row * load(fits.powers, r * TIME_BLOCK + SIMD_WIDTH)
        next_low += next_row * load(fits.powers, r * TIME_BLOCK + TIME_BLOCK)
        next_high += next_row * load(fits.powers, r * TIME_BLOCK + TIME_BLOCK + SIMD_WIDTH)
    store(fits.scratch, 0, low + next_low)
    store(fits.scratch, SIMD_WIDTH, high + next_high)


@loop
def sum_epoch(
    rows: np.ndarray,
    live: int,
    table: np.ndarray,
    fits: PolynomialFits,
    which: int,
    sums: np.ndarray,
) -> None:
    """For each k below EPOCH, set sums[k] to the sum over r < live of rows[r] * table[r + k].

    Where the table is a polynomial, Taylor's formula needs only the moments of EPOCH rows.
    `which` is the table's index in `fits`.
    """
    for k in range(0, EPOCH, SIMD_WIDTH):
        store(sums, k, 0.0)
    taylor_low = taylor_high = splat(0.0)
    for first in range(0, live, EPOCH):
        count, stretch = min(round_up_to_simd(live - first), EPOCH), first // EPOCH
        derivatives = fits.derivatives[which, stretch]
        if fits.status[which, stretch] == UNTRIED:
            fits.status[which, stretch] = _fit(table[first:], derivatives)
        if fits.status[which, stretch] == SMOOTH:
            _moments(rows, first, count, fits)
            low, high = correlate(fits.scratch, 0, TIME_BLOCK, derivatives, 0)
            taylor_low, taylor_high = taylor_low + low, taylor_high + high
            continue
        for k in range(0, EPOCH, TIME_BLOCK):
            low, high = correlate(rows, first, count, table, first + k)
            store(sums, k, load(sums, k) + low)
            store(sums, k + SIMD_WIDTH, load(sums, k + SIMD_WIDTH) + high)
    store(fits.scratch, 0, taylor_low)
    store(fits.scratch, SIMD_WIDTH, taylor_high)
    for power in range(TERMS):
        fits.scratch[power] /= _FACTORIALS[power]
    for k in range(0, EPOCH, SIMD_WIDTH):
        store(sums, k, load(sums, k) + horner(fits.scratch, load(_STEP_PLACES, k)))
