"""Sums of masses times a duration table, for many steps ahead at once."""

import math
from typing import NamedTuple

import numpy as np

from pymc_nshmm.kernels.jit import inlined, loop, maker
from pymc_nshmm.kernels.lanes import (
    LANES,
    Lanes,
    above,
    aligned_zeros,
    broadcast,
    larger,
    load,
    spread,
    store,
    whole_lanes,
)
from pymc_nshmm.kernels.polynomials import (
    PLACES,
    STRETCH,
    TERMS,
    TOLERANCE,
    evaluate,
    horner,
    interpolate,
)

BLOCK = 2 * LANES  # steps that `slide` sums for
EPOCH = STRETCH // 2  # steps that `sum_epoch` sums for; so many rows then read one stretch
LONG = 4 * EPOCH  # from this many rows on, `sum_epoch` pays
UNTRIED, SMOOTH, ROUGH = range(3)

_FACTORIALS = np.array([float(math.factorial(power)) for power in range(BLOCK)])
# A column's place in its stretch is the sum of its row's place and its step's.
_ROW_PLACES = PLACES[:EPOCH] + 0.5
_POWERS = (_ROW_PLACES[:, None] ** np.arange(BLOCK) / _FACTORIALS).ravel()
_STEP_PLACES = PLACES[:EPOCH] - _ROW_PLACES[0]


class Fits(NamedTuple):
    """Polynomials through the stretches of some tables, each fitted when it is first needed."""

    verdicts: np.ndarray  # (tables, stretches)
    derivatives: np.ndarray  # (tables, stretches, 2 BLOCK), at the middle, then zeros
    powers: np.ndarray  # an aligned copy of _POWERS
    room: np.ndarray


@maker
def new_fits(tables: int, width: int) -> Fits:
    stretches = width // EPOCH + 1 if width > LONG else 0
    powers = aligned_zeros(_POWERS.size if stretches else 0)
    for k in range(powers.size):
        powers[k] = _POWERS[k]
    derivatives = np.zeros((tables, stretches, 2 * BLOCK))
    return Fits(np.zeros((tables, stretches), np.int64), derivatives, powers, aligned_zeros(BLOCK))


@inlined
def _add_row(
    series: tuple[Lanes, Lanes, Lanes], weights: np.ndarray, row: int, values: np.ndarray, at: int
) -> tuple[Lanes, Lanes, Lanes]:
    """A series is two sums, and the values at `at`."""
    weight, following = broadcast(weights, row), load(values, at + LANES)
    return series[0] + weight * series[2], series[1] + weight * following, following


@inlined
def slide(
    weights: np.ndarray, first: int, count: int, values: np.ndarray, at: int
) -> tuple[Lanes, Lanes]:
    """For each k below BLOCK, the sum over r of weights[first + r] * values[at + r + k].

    `count` is a multiple of LANES.
    """
    a = b = spread(0.0), spread(0.0), spread(0.0)
    # Rows LANES apart share a load. Two such series at once fill the registers of AVX2.
    for phase in range(0, LANES, 2):
        a, b = (a[0], a[1], load(values, at + phase)), (b[0], b[1], load(values, at + phase + 1))
        r = phase
        while r < count:
            a = _add_row(a, weights, first + r, values, at + r)
            b = _add_row(b, weights, first + r + 1, values, at + r + 1)
            r += LANES
    return a[0] + b[0], a[1] + b[1]


@inlined
def _fit(stretch: np.ndarray, derivatives: np.ndarray) -> int:
    """SMOOTH if the polynomial is within TOLERANCE of every column. So then is any sum of them."""
    interpolate(stretch, derivatives)
    for column in range(0, STRETCH, LANES):
        exact, fitted = load(stretch, column), evaluate(derivatives, column)
        if above(larger(exact - fitted, fitted - exact), exact * TOLERANCE):
            return ROUGH
    for power in range(TERMS):
        derivatives[power] *= _FACTORIALS[power]
    return SMOOTH


@inlined
def _moments(rows: np.ndarray, first: int, count: int, fits: Fits) -> None:
    """Leave in `fits.room` the rows' sum under each power of their place, over its factorial."""
    low = high = next_low = next_high = spread(0.0)
    for r in range(0, count, 2):
        row, next_row = broadcast(rows, first + r), broadcast(rows, first + r + 1)
        low += row * load(fits.powers, r * BLOCK)
        high += row * load(fits.powers, r * BLOCK + LANES)
        next_low += next_row * load(fits.powers, r * BLOCK + BLOCK)
        next_high += next_row * load(fits.powers, r * BLOCK + BLOCK + LANES)
    store(fits.room, 0, low + next_low)
    store(fits.room, LANES, high + next_high)


@loop
def sum_epoch(
    rows: np.ndarray, live: int, table: np.ndarray, fits: Fits, which: int, sums: np.ndarray
) -> None:
    """For each k below EPOCH, the sum over `live` rows r of rows[r] * table[r + k].

    Where the table is a polynomial, Taylor's formula needs only the moments of EPOCH rows.
    """
    for k in range(0, EPOCH, LANES):
        store(sums, k, 0.0)
    taylor_low = taylor_high = spread(0.0)
    for first in range(0, live, EPOCH):
        count, stretch = min(whole_lanes(live - first), EPOCH), first // EPOCH
        derivatives = fits.derivatives[which, stretch]
        if fits.verdicts[which, stretch] == UNTRIED:
            fits.verdicts[which, stretch] = _fit(table[first:], derivatives)
        if fits.verdicts[which, stretch] == SMOOTH:
            _moments(rows, first, count, fits)
            low, high = slide(fits.room, 0, BLOCK, derivatives, 0)
            taylor_low, taylor_high = taylor_low + low, taylor_high + high
            continue
        for k in range(0, EPOCH, BLOCK):
            low, high = slide(rows, first, count, table, first + k)
            store(sums, k, load(sums, k) + low)
            store(sums, k + LANES, load(sums, k + LANES) + high)
    store(fits.room, 0, taylor_low)
    store(fits.room, LANES, taylor_high)
    for power in range(TERMS):
        fits.room[power] /= _FACTORIALS[power]
    for k in range(0, EPOCH, LANES):
        store(sums, k, load(sums, k) + horner(fits.room, load(_STEP_PLACES, k)))
