"""Odds of leaving a Weibull stay, the default family, and their gradient, in closed form.

With the cumulative hazard H(x) = (x / scale)**shape, log S(d) = -H(d - 1) and the odds at age d are
expm1(H(d) - H(d - 1)). That is several times faster than differencing duration tables.
"""

import math

import numpy as np

from pymc_nshmm.kernels.fast.durations import PMF, SURVIVAL
from pymc_nshmm.kernels.fast.parameters import MINIMUM, NO_CAP, Parameters
from pymc_nshmm.kernels.fast.tails import WEIBULL
from pymc_nshmm.kernels.fast.wide import from_float, from_log
from pymc_nshmm.kernels.jit import inlined, loop

LARGEST_LOG = 300.0


@inlined
def has_closed_form(p: Parameters, state: int, row: np.ndarray, ages: int) -> bool:
    """Whether the stay is a Weibull with no shift or limits, whose H floats hold at these ages."""
    limited = p.families[state, MINIMUM] > 1 or p.cap != NO_CAP
    if p.families[state, 0] != WEIBULL or p.families[state, 1] != 0 or limited:
        return False
    return row[0] * max(math.log(row[1]), math.log(ages / row[1])) < LARGEST_LOG


@loop
def fill_weibull_odds(shape: float, scale: float, odds: np.ndarray) -> None:
    """Fill `odds`, (D,), with wide numbers."""
    before = 0.0
    for d in range(odds.size):
        after = math.exp(shape * math.log((d + 1) / scale))
        rise, before = after - before, after
        odds[d] = from_float(math.expm1(rise)) if rise < LARGEST_LOG else from_log(rise)


@loop
def weibull_gradient(shape: float, scale: float, counts: np.ndarray) -> tuple[float, float]:
    """The gradient in shape and scale of the log probability of fresh stays' `counts`, (3, D)."""
    by_shape = by_log_scale = before = slope_before = 0.0
    used = counts.shape[1]
    while used and counts[PMF, used - 1] == counts[SURVIVAL, used - 1] == 0:
        used -= 1
    for d in range(used):
        log_age = math.log((d + 1) / scale)
        after = math.exp(shape * log_age)
        slope = after * log_age  # of H in the shape; in the log scale it is -shape * H
        reached, ended = counts[PMF, d] + counts[SURVIVAL, d], 0.0
        if counts[PMF, d] != 0 and after - before < LARGEST_LOG:
            ended = counts[PMF, d] / math.expm1(after - before)
        by_shape += ended * (slope - slope_before) - reached * slope_before
        by_log_scale -= shape * (ended * (after - before) - reached * before)
        before, slope_before = after, slope
    return by_shape, by_log_scale / scale
