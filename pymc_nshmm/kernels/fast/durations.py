"""One state's duration table, from its family and parameters.

A table is three rows of wide numbers, with column 0 for a stay of one step. The mass past its
last column is summed into the rows, so a short table is exact as far as it goes. It is conditioned
on a stay from the state's minimum up to the cap, and always reaches that minimum.
"""

import math

import numpy as np
from numba.extending import register_jitable

from pymc_nshmm.kernels.fast.parameters import MINIMUM, NO_CAP, Parameters
from pymc_nshmm.kernels.fast.polynomials import (
    NODES,
    STRETCH,
    TERMS,
    TOLERANCE,
    evaluate,
    interpolate,
)
from pymc_nshmm.kernels.fast.tail_sums import log_survival_sum
from pymc_nshmm.kernels.fast.tails import (
    GAMMA,
    LOG_TABLE,
    NEGATIVE_BINOMIAL,
    POISSON,
    TABLE,
    WEIBULL,
    log_between,
    log_tails,
)
from pymc_nshmm.kernels.fast.wide import (
    from_float,
    from_log,
    less,
    over,
    plus,
    times,
    to_float,
    to_log,
    vector_from_logs,
)
from pymc_nshmm.kernels.jit import inlined, loop, stage
from pymc_nshmm.upstream.simd import SIMD_WIDTH, load, store

PMF = 0  # P(stay = d)
SURVIVAL = 1  # P(stay >= d)
RESIDUAL = 2  # the sum of SURVIVAL from d on, so column 0 is the mean; only for an ongoing stay


@register_jitable
def table_width(p: Parameters, wanted: int) -> int:
    """The fewest columns, from `wanted` up, with which `fill_table` works."""
    whole, least = p.ongoing and p.cap != NO_CAP, p.weights.shape[1]
    for state in range(p.families.shape[0]):
        whole |= p.families[state, 0] <= LOG_TABLE
        least = max(least, p.families[state, MINIMUM])
    return max(wanted, least, p.cap if whole else 1)


@loop
def _count_masses(
    family: int, shift: int, row: np.ndarray, cap: int, masses: np.ndarray
) -> tuple[float, float]:
    """Fill `masses`, (D,), for a Poisson or negative binomial count plus `shift`.

    Both obey p(k) = p(k - 1) (base + slope (k - 1)) / k (Panjer 1981). Returns SURVIVAL and
    RESIDUAL at age D + 1. All are wide numbers, before truncation is normalised.
    """
    mean = row[0]
    if family == POISSON:
        base, slope, mass = mean, 0.0, from_log(-mean)
    else:
        slope = mean / (mean + row[1])
        base, mass = slope * row[1], from_log(-row[1] * math.log1p(mean / row[1]))
    k, head = 0, mass
    while k + shift <= masses.size:
        if k + shift >= 1:
            masses[k + shift - 1] = mass
        k += 1
        mass = times(mass, from_float((base + slope * (k - 1)) / k))
        head = plus(head, mass)
    # Now `mass` is p(k), the first past the table, and `head` includes it.
    if k + shift > cap:
        return 0.0, 0.0
    first, further = k, 0.0
    complement = max(1 - to_float(head), 0.0)
    if cap == NO_CAP and complement > 1e-3:
        further = complement
    else:
        term = mass
        while k + shift < cap and term != 0:
            k += 1
            ratio = (base + slope * (k - 1)) / k
            term = times(term, from_float(ratio))
            further = plus(further, term)
            if less(term, times(further, from_float(1e-17 * max(1 - max(ratio, slope), 0.0)))):
                break
            if k - first > 10**6 and cap == NO_CAP:  # a tail this flat has a usable complement
                further = from_float(complement)
                break
    beyond = plus(mass, further)
    # E[X; X > first] follows from summing the recursion above.
    share = to_float(over(further, beyond))
    partial_mean = mean + mean / base * slope * first * (1 - share) if base > 0 else 0.0
    overshoot = max(partial_mean - first * share, 0.0) + first + shift - masses.size
    return beyond, times(beyond, from_float(overshoot))


@loop
def _log_mass(family: int, a: float, b: float, x: int) -> float:
    """log P(x < X <= x + 1) for a continuous family with parameters `a` and `b`."""
    return log_between(log_tails(family, a, b, float(x)), log_tails(family, a, b, x + 1.0))


@inlined
def _interpolated(family: int, a: float, b: float, before: int, masses: np.ndarray) -> bool:
    """Fill STRETCH `masses`, from the stay `before` + 1 on, by interpolating their logs.

    False if the polynomial misses either end, where interpolation is worst. The TERMS entries
    after the stretch are scratch.
    """
    for node in NODES:
        masses[node] = _log_mass(family, a, b, before + node)
    coefficients = masses[STRETCH:]
    interpolate(masses, coefficients)
    for column in range(0, STRETCH, SIMD_WIDTH):
        store(masses, column, evaluate(coefficients, column))
    for end in (0, STRETCH - 1):
        if not abs(masses[end] - _log_mass(family, a, b, before + end)) < TOLERANCE:
            return False
    for column in range(0, STRETCH, SIMD_WIDTH):
        store(masses, column, vector_from_logs(load(masses, column)))
    return True


@stage
def _rounded_masses(
    family: int, shift: int, row: np.ndarray, cap: int, ongoing: bool, masses: np.ndarray
) -> tuple[float, float]:
    """As `_count_masses`, for a continuous family that is rounded up to whole steps."""
    a, b = row[0], row[1]
    for first in range(0, masses.size, STRETCH):
        stretch, before = masses[first:], first - shift
        if (
            before > 0
            and stretch.size >= STRETCH + TERMS
            and _interpolated(family, a, b, before, stretch)
        ):
            continue
        low = log_tails(family, a, b, float(before))
        for d in range(min(stretch.size, STRETCH)):
            high = log_tails(family, a, b, float(before + d + 1))
            stretch[d] = from_log(log_between(low, high))
            low = high
    low = log_tails(family, a, b, float(masses.size - shift))
    if cap != NO_CAP:
        return from_log(log_between(low, log_tails(family, a, b, float(cap - shift)))), 0.0
    residual = from_log(log_survival_sum(family, a, b, masses.size - shift)) if ongoing else 0.0
    return from_log(low[1]), residual


@stage
def fill_table(p: Parameters, state: int, row: np.ndarray, table: np.ndarray) -> None:
    """Fill `table`, (3, D), for a state whose family has the parameters `row`, (P,)."""
    family, shift = p.families[state, 0], p.families[state, 1]
    width = min(table.shape[1], p.cap)
    table[:] = 0.0
    masses = table[PMF, :width]
    survival = residual = 0.0
    if family <= LOG_TABLE:
        for d in range(width):
            masses[d] = from_float(row[d]) if family == TABLE else from_log(row[d])
    elif family <= NEGATIVE_BINOMIAL:
        survival, residual = _count_masses(family, shift, row, p.cap, masses)
    else:
        survival, residual = _rounded_masses(family, shift, row, p.cap, p.ongoing, masses)
    masses[: p.families[state, MINIMUM] - 1] = 0.0
    for d in range(width - 1, -1, -1):
        survival = plus(survival, masses[d])
        table[SURVIVAL, d] = survival
    # Far in a tail these are huge logs, which keep their digits only in a direct quotient.
    normaliser = survival
    residual = over(residual, normaliser)
    for d in range(width - 1, -1, -1):
        table[PMF, d] = over(table[PMF, d], normaliser)
        table[SURVIVAL, d] = over(table[SURVIVAL, d], normaliser)
        if p.ongoing:
            residual = plus(residual, table[SURVIVAL, d])
            table[RESIDUAL, d] = residual


@loop
def limiting_ratio(family: int, row: np.ndarray) -> float:
    """The limit of P(d + 1) / P(d). No later ratio exceeds both this and an earlier one."""
    if family == POISSON or (family == WEIBULL and row[0] > 1):
        return 0.0
    if family == NEGATIVE_BINOMIAL:
        return row[0] / (row[0] + row[1])
    if family == GAMMA or (family == WEIBULL and row[0] == 1):
        return math.exp(-1 / row[1])
    return 1.0


@loop
def columns_in_use(p: Parameters, counts: np.ndarray) -> int:
    """The width of the table that scores one state's `counts`, (3, D)."""
    used = counts.shape[1]
    while (
        used > 1
        and counts[PMF, used - 1] == counts[SURVIVAL, used - 1] == counts[RESIDUAL, used - 1] == 0
    ):
        used -= 1
    return table_width(p, used)


@stage
def _score_rounded(p: Parameters, state: int, row: np.ndarray, counts: np.ndarray) -> float:
    """`score_stays` for a continuous family: tails are costly, so only at lengths that occur.

    Counts of RESIDUAL need there to be no cap.
    """
    family, shift, a, b = p.families[state, 0], p.families[state, 1], row[0], row[1]
    first = p.families[state, MINIMUM] - 1  # the first column with mass
    top = (0.0, -np.inf) if p.cap == NO_CAP else log_tails(family, a, b, float(p.cap - shift))
    whole = log_between(log_tails(family, a, b, float(first - shift)), top)
    score = 0.0
    for d in range(counts.shape[1]):
        if counts[PMF, d] != 0 or counts[SURVIVAL, d] != 0:
            if d >= p.cap or (d < first and counts[PMF, d] != 0):
                return -np.inf
            low = log_tails(family, a, b, float(max(d, first) - shift))
            if counts[PMF, d] != 0:
                high = log_tails(family, a, b, float(d + 1 - shift))
                score += counts[PMF, d] * (log_between(low, high) - whole)
            if counts[SURVIVAL, d] != 0:
                score += counts[SURVIVAL, d] * (log_between(low, top) - whole)
        if counts[RESIDUAL, d] != 0:
            residual = log_survival_sum(family, a, b, max(d, first) - shift) - whole
            if d < first:  # SURVIVAL is 1 up to the minimum
                residual = np.logaddexp(residual, math.log(first - d))
            score += counts[RESIDUAL, d] * residual
    return score


@stage
def score_stays(
    p: Parameters, state: int, row: np.ndarray, counts: np.ndarray, table: np.ndarray
) -> float:
    """The log probability of one state's `counts`, (3, D), under the parameters `row`, (P,).

    `table`, (3, `columns_in_use`), is scratch.
    """
    if p.families[state, 0] >= WEIBULL and (p.cap == NO_CAP or not p.ongoing):
        return _score_rounded(p, state, row, counts[:, : table.shape[1]])
    fill_table(p, state, row, table)
    score = 0.0
    for kind in range(3):
        for d in range(table.shape[1]):
            if counts[kind, d] != 0:
                if table[kind, d] == 0:
                    return -np.inf
                score += counts[kind, d] * to_log(table[kind, d])
    return score
