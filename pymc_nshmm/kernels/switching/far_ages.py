"""A named duration family's survival and hazard at any one age, with no table and no cap.

Ages need not be whole numbers, so that both can be interpolated. A minimum stay is left to the
caller: from that age on it changes no hazard, and survival only by a factor.
"""

import math

import numpy as np

from pymc_nshmm.kernels.fast.tails import (
    GAMMA,
    NEGATIVE_BINOMIAL,
    POISSON,
    WEIBULL,
    log_between,
    log_minus,
    log_tails,
)
from pymc_nshmm.kernels.jit import loop, stage
from pymc_nshmm.kernels.switching.weibull import LARGEST_LOG

MOST_TERMS = 100_000
# A step that holds less than this log share of either tail is too small a difference of tails.
SMALLEST_STEP = -7.0
GAUSS_NODE = 0.5 / math.sqrt(3)


@loop
def _beta_fraction(a: float, b: float, x: float) -> float:
    """The continued fraction of the incomplete beta function, by Lentz's (1976) method."""
    c, d = 1.0, 1 / (1 - (a + b) * x / (a + 1))
    fraction = d
    for n in range(2, MOST_TERMS):
        m = n // 2
        numerator = -(a + m) * (a + b + m) if n % 2 else m * (b - m)
        term = numerator * x / ((a + n - 1) * (a + n))
        c, d = 1 + term / c, 1 / (1 + term * d)
        fraction *= c * d
        if n % 2 and abs(c * d - 1) < 1e-15:
            break
    return fraction


@loop
def _log_count_mass(family: int, row: np.ndarray, k: float) -> float:
    """log P(X = k) for a Poisson or negative binomial count, and k > 0."""
    mean = row[0]
    if family == POISSON:
        return k * math.log(mean) - mean - math.lgamma(k + 1)
    size = row[1]
    ways = math.lgamma(k + size) - math.lgamma(k + 1) - math.lgamma(size)
    return ways - k * math.log1p(size / mean) - size * math.log1p(mean / size)


@stage
def log_survival(family: int, shift: int, row: np.ndarray, age: float) -> float:
    """log P(stay >= age), before it is conditioned on the minimum stay."""
    if family > NEGATIVE_BINOMIAL:
        return log_tails(family, row[0], row[1], age - 1 - shift)[1]
    k, mean = age - shift, row[0]
    if k <= 0 or mean == 0:
        return 0.0 if k <= 0 else -np.inf
    if family == POISSON:
        return log_tails(GAMMA, k, 1.0, mean)[0]
    size, log_mass = row[1], _log_count_mass(family, row, k)
    if mean / (mean + size) < (k + 1) / (k + size + 2):
        return log_mass + math.log(_beta_fraction(k, size, mean / (mean + size)))
    fraction = _beta_fraction(size, k, size / (mean + size))
    return log_minus(0.0, log_mass + math.log(fraction * k / size))


@loop
def _hazard_rate(family: int, a: float, b: float, x: float) -> float:
    """A gamma or log-normal density over its survival function."""
    if family == GAMMA:
        log_density = a * math.log(x / b) - x / b - math.lgamma(a)
    else:
        log_density = -0.5 * ((math.log(x) - a) / b) ** 2 - math.log(b * math.sqrt(2 * math.pi))
    return math.exp(log_density - log_tails(family, a, b, x)[1]) / x


@stage
def hazard_logit(family: int, shift: int, row: np.ndarray, age: float) -> float:
    """log P(stay = age) - log P(stay > age); inf where no stay is longer."""
    x = age - shift
    if family == WEIBULL and x > 1:  # by the rise of its cumulative hazard within this step
        share = -math.expm1(row[0] * math.log1p(-1 / x))
        log_hazard = row[0] * math.log(x / row[1])
        if abs(log_hazard) > LARGEST_LOG:
            log_rise = log_hazard + math.log(share)
            return log_rise if log_hazard < 0 else math.exp(log_rise)
        rise = share * math.exp(log_hazard)
        return math.log(math.expm1(rise)) if rise < LARGEST_LOG else rise
    if family <= NEGATIVE_BINOMIAL:
        longer = log_survival(family, shift, row, age + 1)
        if longer == -np.inf:
            return np.inf
        return -np.inf if x <= 0 else _log_count_mass(family, row, x) - longer
    a, b = row[0], row[1]
    low, high = log_tails(family, a, b, x - 1), log_tails(family, a, b, x)
    if high[1] == -np.inf:
        return np.inf
    log_mass = log_between(low, high)
    if x < 100 or log_mass - min(high[0], low[1]) > SMALLEST_STEP:
        return log_mass - high[1]
    # The hazard barely changes within this step, so two Gauss points integrate it.
    early = _hazard_rate(family, a, b, x - 0.5 - GAUSS_NODE)
    late = _hazard_rate(family, a, b, x - 0.5 + GAUSS_NODE)
    return math.log(math.expm1((early + late) / 2))
