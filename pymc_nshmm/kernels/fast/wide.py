"""Non-negative numbers with the range of logarithms and, mostly, the speed of plain floats.

A wide number is one float64. Zero and values within [TINY, HUGE] stand for themselves. Any
other is negative: log(x) for a small x, and -1 / log(x) for a large one. So nothing underflows,
and only the rare extreme value pays for a logarithm.
"""

import math

import numpy as np

from pymc_nshmm.kernels.jit import inlined, loop
from pymc_nshmm.upstream.simd import ROUNDER, Vector, maximum, power_of_two, where_greater

TINY = 1e-150
HUGE = 1e150
LOG_HUGE = math.log(HUGE)

# A float sum above this is exact to rounding, even if it left out terms below TINY.
TRUSTED = 1e-128


@loop
def from_log(value: float) -> float:
    """The wide number exp(value)."""
    if value < -LOG_HUGE:
        return 0.0 if value == -np.inf else value
    return -1.0 / value if value > LOG_HUGE else math.exp(value)


@loop
def to_log(x: float) -> float:
    """The log of a wide number."""
    if x > 0:
        return math.log(x)
    if x == 0:
        return -np.inf
    return x if x < -1 else -1.0 / x


@inlined
def from_float(x: float) -> float:
    """A non-negative float as a wide number."""
    return x if TINY <= x <= HUGE or x == 0 else from_log(math.log(x))


@inlined
def to_float(x: float) -> float:
    """A wide number as a float, which may underflow or overflow."""
    if x >= 0:
        return x
    return 0.0 if x < -750 else math.exp(to_log(x))


@inlined
def times(a: float, b: float) -> float:
    product = a * b
    if a > 0 and TINY <= product <= HUGE:
        return product
    return 0.0 if a == 0 or b == 0 else from_log(to_log(a) + to_log(b))


@inlined
def over(a: float, b: float) -> float:
    """a / b, and 0 where either is 0: what cannot happen takes no share."""
    quotient = a / b
    if a > 0 and TINY <= quotient <= HUGE:
        return quotient
    return 0.0 if a == 0 or b == 0 else from_log(to_log(a) - to_log(b))


@loop
def _plus_extreme(a: float, b: float) -> float:
    """`plus`, where a term or the sum is stored as a log."""
    if a == 0 or (a < -1 and b > TRUSTED):
        return b
    if b == 0 or (b < -1 and a > TRUSTED):
        return a
    log_a, log_b = to_log(a), to_log(b)
    gap = abs(log_a - log_b)
    return from_log(max(log_a, log_b) + (math.log1p(math.exp(-gap)) if gap < 40 else 0.0))


@inlined
def plus(a: float, b: float) -> float:
    return a + b if a >= 0 and b >= 0 and a + b <= HUGE else _plus_extreme(a, b)


@inlined
def less(a: float, b: float) -> bool:
    return a < b if a >= 0 and b >= 0 else to_log(a) < to_log(b)


@inlined
def vector_from_logs(logs: Vector) -> Vector:
    """`from_log` of values that are at most 0: a power of two times a Taylor series."""
    x = maximum(logs, -LOG_HUGE)
    shifted = x * 1.4426950408889634 + ROUNDER
    twos = shifted - ROUNDER
    r = x - twos * 0.6931471803691238 - twos * 1.9082149292705877e-10
    square = r * r
    odd = ((square * (1 / 6227020800) + 1 / 39916800) * square + 1 / 362880) * square + 1 / 5040
    odd = ((odd * square + 1 / 120) * square + 1 / 6) * square + 1.0
    even = ((square * (1 / 479001600) + 1 / 3628800) * square + 1 / 40320) * square + 1 / 720
    even = (even * square + 1 / 24) * square + 1 / 2
    plain = ((even * r + odd) * r + 1.0) * power_of_two(shifted)
    return where_greater(logs, -LOG_HUGE, plain, where_greater(logs, -np.inf, logs, 0.0))
