"""Both tails of the continuous duration families, in log space, where scipy's underflow."""

import math

import numpy as np

from pymc_nshmm.kernels.jit import loop

# Every duration family, and what its row of parameters holds.
TABLE = 0  # probabilities
LOG_TABLE = 1  # log probabilities
POISSON = 2  # mean
NEGATIVE_BINOMIAL = 3  # mean, size
WEIBULL = 4  # shape, scale
GAMMA = 5  # shape, scale
LOG_NORMAL = 6  # mu, sigma


@loop
def log_minus(larger: float, smaller: float) -> float:
    """log(exp(larger) - exp(smaller))."""
    if smaller >= larger:
        return -np.inf
    gap = smaller - larger
    return larger + (math.log(-math.expm1(gap)) if gap > -0.7 else math.log1p(-math.exp(gap)))


@loop
def _normal_above(z: float) -> float:
    """log P(Z > z) for a standard normal, by an asymptotic series where erfc would underflow."""
    if z < 30:
        return math.log(0.5 * math.erfc(z / math.sqrt(2)))
    s = 1 / (z * z)
    series = 1 - s * (1 - 3 * s * (1 - 5 * s * (1 - 7 * s * (1 - 9 * s))))
    return -0.5 * z * z + math.log(series / (z * math.sqrt(2 * math.pi)))


@loop
def _gamma_tails(shape: float, x: float) -> tuple[float, float]:
    """log P(X <= x) and log P(X > x) for a Gamma of scale 1.

    A power series serves below shape + 1, and a continued fraction above (Lentz 1976).
    """
    if x == np.inf:
        return 0.0, -np.inf
    front = shape * math.log(x) - x - math.lgamma(shape)
    if x < shape + 1:
        term = total = 1 / shape
        n = 1.0
        while term > total * 1e-17:
            term *= x / (shape + n)
            total += term
            n += 1
        below = front + math.log(total)
        return below, log_minus(0.0, below)
    b = x + 1 - shape
    c, d = np.inf, 1 / b
    fraction, change, n = d, 0.0, 1.0
    while abs(change - 1) > 1e-15:
        a = n * (shape - n)
        b += 2
        c, d = b + a / c, 1 / (b + a * d)
        change = c * d
        fraction *= change
        n += 1
    above = front + math.log(fraction)
    return log_minus(0.0, above), above


@loop
def log_tails(family: int, a: float, b: float, x: float) -> tuple[float, float]:
    """log P(X <= x) and log P(X > x)."""
    if x <= 0:
        return -np.inf, 0.0
    if family == WEIBULL:
        log_hazard = a * math.log(x / b)
        hazard = math.exp(log_hazard)
        return (log_hazard if log_hazard < -40 else log_minus(0.0, -hazard)), -hazard
    if family == GAMMA:
        return _gamma_tails(a, x / b)
    z = (math.log(x) - a) / b
    smaller = _normal_above(abs(z))
    larger = log_minus(0.0, smaller)
    return (smaller, larger) if z < 0 else (larger, smaller)


@loop
def log_between(low: tuple[float, float], high: tuple[float, float]) -> float:
    """The log mass between two points, given their tails, from the side that does not cancel."""
    return log_minus(high[0], low[0]) if high[0] < low[1] else log_minus(low[1], high[1])


@loop
def log_overshoot(family: int, a: float, b: float, x: float) -> float:
    """log E[max(X - x, 0)]."""
    if family == WEIBULL:
        if (x / b) ** a < 1e-17:  # X is all but sure to exceed x, and the power may underflow
            return log_minus(math.log(b) + math.lgamma(1 + 1 / a), math.log(x))
        return math.log(b / a) + math.lgamma(1 / a) + _gamma_tails(1 / a, (x / b) ** a)[1]
    if family == GAMMA:
        partial_mean = math.log(a * b) + _gamma_tails(a + 1, x / b)[1]
    else:
        partial_mean = a + b * b / 2 + log_tails(family, a + b * b, b, x)[1]
    return log_minus(partial_mean, math.log(x) + log_tails(family, a, b, x)[1])
