"""Arithmetic on non-negative numbers that are plain floats, or else wide numbers.

`wide` is None for floats and True for wide numbers. `best` is None to sum over paths and True to
take the most probable. Numba decides `is None` as it compiles, so neither costs a branch.
"""

import math

import numpy as np

from pymc_nshmm.kernels.fast import wide as wide_numbers
from pymc_nshmm.kernels.jit import inlined_in_sums

type Flag = bool | None

# No step in floats changes a stay's probability by this much through underflow or clipping.
UNDERFLOW = 1e-150
# That holds if odds are clipped to this and its reciprocal, and their factors lie within the next.
LARGEST_ODDS = 1e200
LARGEST_FACTOR = 1e43


@inlined_in_sums
def times(a: float, b: float, wide: Flag) -> float:
    if wide is None:
        return a * b
    return wide_numbers.times(a, b)


@inlined_in_sums
def over(a: float, b: float, wide: Flag) -> float:
    if wide is None:
        return a / b
    return wide_numbers.over(a, b)


@inlined_in_sums
def plus(a: float, b: float, wide: Flag) -> float:
    if wide is None:
        return a + b
    return wide_numbers.plus(a, b)


@inlined_in_sums
def less(a: float, b: float, wide: Flag) -> bool:
    if wide is None:
        return a < b
    return wide_numbers.less(a, b)


@inlined_in_sums
def either(a: float, b: float, wide: Flag, best: Flag) -> float:
    """The weight of two sets of paths together: their sum, or the larger."""
    if best is None:
        return plus(a, b, wide)
    return b if less(a, b, wide) else a


@inlined_in_sums
def from_log(value: float, wide: Flag) -> float:
    if wide is None:
        return 1.0 if value == 0 else math.exp(value)
    return wide_numbers.from_log(value)


@inlined_in_sums
def from_float(value: float, wide: Flag) -> float:
    if wide is None:
        return value
    return wide_numbers.from_float(value)


@inlined_in_sums
def to_float(value: float, wide: Flag) -> float:
    if wide is None:
        return value
    return wide_numbers.to_float(value)


@inlined_in_sums
def with_underflow(error: float, wide: Flag) -> float:
    """A bound on an error, after one more step in which floats may have underflowed."""
    if wide is None:
        return error + UNDERFLOW
    return error


@inlined_in_sums
def chances(odds: float, factor: float, wide: Flag) -> tuple[float, float]:
    """The chances of staying and of leaving, when the unshifted `odds` of leaving take a `factor`.

    Odds of 0 or inf are the duration law's own, and no factor changes them. Only a wide factor
    may be inf.
    """
    forced = odds == np.inf
    if wide is None:
        shifted = odds * factor
        stay = 1 / (1 + shifted)
        return (0.0 if forced else stay), (1.0 if forced else shifted * stay)
    if forced or (factor == np.inf and odds != 0):
        return 0.0, 1.0
    shifted = wide_numbers.times(odds, factor)
    whole = wide_numbers.plus(1.0, shifted)
    return wide_numbers.over(1.0, whole), wide_numbers.over(shifted, whole)
