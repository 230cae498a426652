"""The sum of a continuous family's survival function over whole steps.

It gives the mean stay, and the weight of a stay whose start and end are both unseen. Terms are
added until they are negligible, or so smooth that Gregory's formula gives the rest:

    sum_k S(x + k) = integral of S from x + sum_n G[n] (n-th forward difference of S at x).
"""

import math

import numpy as np

from pymc_nshmm.kernels.fast.tails import GAMMA, WEIBULL, log_overshoot, log_tails
from pymc_nshmm.kernels.jit import loop, stage

_GREGORY = np.array([1, -1, 1, -19, 3, -863, 275, -33953, 8183]) / np.array(
    [2, 12, 24, 720, 160, 60480, 24192, 3628800, 1036800]
)
TERMS = len(_GREGORY)
# Row n holds the weights of S(x), S(x + 1), ... in the n-th difference.
_DIFFERENCES = np.array([np.diff(np.eye(TERMS), n, axis=0)[0] for n in range(TERMS)])
CORRECTION, LAST_CORRECTION = _GREGORY @ _DIFFERENCES, _GREGORY[-1] * _DIFFERENCES[-1]

TOLERANCE = 1e-14
# Whole steps miss under 1e-16 of a peak that is this wide, by Poisson's summation formula.
SMOOTH_WIDTH = 4.0
MOST_TERMS = 2000


@loop
def _is_smooth(family: int, a: float, b: float) -> bool:
    """Whether no narrow peak of the density can lie ahead, unseen by differences."""
    if family == WEIBULL:
        return a <= 1 or b / a >= SMOOTH_WIDTH
    if family == GAMMA:
        return a <= 1 or math.sqrt(a) * b >= SMOOTH_WIDTH
    return math.exp(a) * b >= SMOOTH_WIDTH


@stage
def log_survival_sum(family: int, a: float, b: float, first: int) -> float:
    """The log of the sum of P(X > x) over the whole numbers x from `first` on."""
    begin = max(first, 0)
    log_scale = log_tails(family, a, b, float(begin))[1]
    if log_scale == -np.inf:
        return log_scale
    smooth, total = _is_smooth(family, a, b), float(begin - first)
    for x in range(begin, begin + MOST_TERMS + TERMS, TERMS):
        terms = correction = last_correction = term = 0.0
        for k in range(TERMS):
            term = math.exp(log_tails(family, a, b, float(x + k))[1] - log_scale)
            terms += term
            correction += CORRECTION[k] * term
            last_correction += LAST_CORRECTION[k] * term
        if term < 1e-19 * (total + terms):
            return log_scale + math.log(total + terms)
        converged = smooth and abs(last_correction) < TOLERANCE * (total + terms)
        if converged or x >= begin + MOST_TERMS:
            return np.logaddexp(
                log_scale + math.log(total + correction), log_overshoot(family, a, b, float(x))
            )
        total += terms
    return np.nan
