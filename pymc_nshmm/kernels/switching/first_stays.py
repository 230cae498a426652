"""An ongoing first stay, as a mixture over the age a that it has at its sequence's first step.

That age has probability S(a) / R(1) under the unshifted chain, and no upper limit. Young ages are
listed one by one. What an older one contributes changes smoothly with a, so every second, fourth,
eighth age stands for its neighbours. Normal distribution functions blend one stride into the next,
which by Poisson's summation formula keeps the sum's relative error near 1e-10.
"""

import math
from typing import NamedTuple

import numpy as np

from pymc_nshmm.kernels.fast.durations import PMF, SURVIVAL, table_width
from pymc_nshmm.kernels.fast.gradient import STEP
from pymc_nshmm.kernels.fast.memory import require_room
from pymc_nshmm.kernels.fast.parameters import MINIMUM, NO_CAP, Parameters, group_at
from pymc_nshmm.kernels.fast.tails import (
    GAMMA,
    LOG_NORMAL,
    NEGATIVE_BINOMIAL,
    POISSON,
    WEIBULL,
    log_overshoot,
)
from pymc_nshmm.kernels.fast.wide import LOG_HUGE, from_float, from_log, over, plus, times, to_float
from pymc_nshmm.kernels.jit import kernel, loop, stage, vectorised
from pymc_nshmm.kernels.switching.far_ages import hazard_logit, log_survival
from pymc_nshmm.kernels.switching.hazards import (
    NO_COUNT,
    constant_hazard,
    fill_odds,
    fresh,
    fresh_gradient,
)

# Ages that are listed within a standard deviation of the stay's length, and at most below its mean.
DENSITY, MOST_DENSITY = 8.0, 4096.0
# Past this depth in nats, and up to the next, the density grows as its square root: shifts that
# favour so rare an age also narrow the ages' posterior.
SHALLOW, DEEP = 40.0, 1000.0
# In strides: the standard deviation of a blend, and how far it reaches on either side.
BLEND, BLEND_REACH = 1.1, 7.0
# If it is listed, this age stands for all older ones.
OLDEST = 2**52
# Where ages are far apart, the hazard's logit after each is interpolated from this many points.
POINTS = 8
CHEBYSHEV = (1 - np.cos(np.pi * (np.arange(POINTS) + 0.5) / POINTS)) / 2
# Where the logit changes by less than this, the odds are interpolated, which saves exponentials.
LEVEL = 0.3

COUNT, NEAR, COLUMNS = range(3)


class FirstStays(NamedTuple):
    """Up to K ages of each state, in each of the H groups that a sequence starts in.

    A state with a constant hazard has none, nor has a chain whose first stays are fresh.
    """

    row: np.ndarray  # (S,), which of the H each sequence takes
    groups: np.ndarray  # (H,)
    sizes: np.ndarray  # (H, N, 3): the COUNT of ages, the NEAR ones, the COLUMNS of their table
    ages: np.ndarray  # (H, N, K)
    strides: np.ndarray  # (H, N, K), how many ages each stands for
    masses: np.ndarray  # (H, N, K), wide probabilities
    offsets: np.ndarray  # (H, N, K), where each age's odds begin
    odds: np.ndarray  # (H, N, L), a table for the near ages, then `width` entries for each other
    width: int  # the steps for which they can be followed


@loop
def _density(p: Parameters, state: int, row: np.ndarray, depth: float) -> float:
    """The age from which a stride is used, in units of that stride."""
    family = p.families[state, 0]
    if p.cap != NO_CAP:
        return float(OLDEST)
    # About the mean over the standard deviation.
    if family in (POISSON, GAMMA):
        sharpness = math.sqrt(row[0])
    elif family == NEGATIVE_BINOMIAL:
        sharpness = math.sqrt(row[0] * row[1] / (row[0] + row[1]))
    else:
        sharpness = row[0] if family == WEIBULL else 1 / row[1]
    narrowing = math.sqrt(min(max(depth, SHALLOW), DEEP) / SHALLOW)
    return min(DENSITY * max(sharpness, 1.0) * narrowing, MOST_DENSITY)


@loop
def _last_rough_age(p: Parameters, state: int) -> int:
    """The age up to which a shift, the minimum or the weights may break the smoothness."""
    return max(p.families[state, 1], p.families[state, MINIMUM], p.weights.shape[1])


@loop
def _last_age(p: Parameters, state: int, row: np.ndarray, depth: float) -> int:
    """An age past which lies under exp(-depth) of the probability.

    Once a S(a) has fallen that far, a h(a) is over 2 and rising, so R(a) < a S(a).
    """
    if p.cap != NO_CAP:
        return p.cap
    family, shift = p.families[state, 0], p.families[state, 1]
    whole = log_survival(family, shift, row, float(p.families[state, MINIMUM]))
    age = _last_rough_age(p, state) + 4
    while age < OLDEST and log_survival(family, shift, row, float(age)) - whole > (
        -depth - math.log(age)
    ):
        age += age // 4
    return min(age, OLDEST)


@loop
def _stride_weight(n: int, stride: int, density: float) -> float:
    """How many ages the n-th stands for: its share in each stride that divides n, from this up."""
    weight, scale = 0.0, BLEND * math.sqrt(2)
    reached = 1.0 if stride == 1 else math.erfc((density - n / stride) / scale) / 2
    while n % stride == 0 and reached > 1e-18:
        passed = math.erfc((density - n / (2 * stride)) / scale) / 2
        weight += stride * (reached - passed)
        stride, reached = 2 * stride, passed
    return weight


@stage
def _list_ages(
    p: Parameters,
    state: int,
    row: np.ndarray,
    depth: float,
    width: int,
    sizes: np.ndarray,
    ages: np.ndarray,
    strides: np.ndarray,
) -> None:
    """Fill one state's `sizes`, (3,), and its `ages` and `strides`, (K,), unless they are empty."""
    rough = _last_rough_age(p, state)
    last, density = _last_age(p, state, row, depth), _density(p, state, row, depth)
    age, stride, count = 1, 1, 0
    while age <= last:
        if ages.size:
            ages[count], smooth = age, rough < age < OLDEST
            strides[count] = _stride_weight(age - rough, stride, density) if smooth else 1.0
        count += 1
        if 4 * stride < max(width, 64):
            sizes[NEAR], sizes[COLUMNS] = count, age + width
        if (
            age - rough >= 2 * stride * (density + BLEND_REACH)
            and (age - rough) % (2 * stride) == 0
        ):
            stride *= 2
        age = age + stride if age == OLDEST else min(age + stride, OLDEST)
    sizes[COUNT] = count


@kernel
def _basis(width: int) -> np.ndarray:
    """(POINTS, width): the Lagrange polynomials of the Chebyshev points in 0..width."""
    basis = np.ones((POINTS, width))
    for k in range(POINTS):
        for other in range(POINTS):
            if other != k:
                unit = 1 / (CHEBYSHEV[k] - CHEBYSHEV[other])
                for seen in range(width):
                    basis[k, seen] *= (seen / width - CHEBYSHEV[other]) * unit
    return basis


@vectorised
def _interpolate(values: np.ndarray, basis: np.ndarray, out: np.ndarray) -> None:
    """Add to `out`, (width,), the polynomial that has these `values` at the points."""
    for point in range(POINTS):
        value, polynomial = values[point], basis[point]
        for seen in range(out.size):
            out[seen] += value * polynomial[seen]


@vectorised
def _project(counts: np.ndarray, basis: np.ndarray, out: np.ndarray) -> None:
    """The transpose of `_interpolate`: turn `counts`, (width,), into counts at the points."""
    for point in range(POINTS):
        total, polynomial = 0.0, basis[point]
        for seen in range(counts.size):
            total += counts[seen] * polynomial[seen]
        out[point] = total


@stage
def _far_values(
    p: Parameters, state: int, row: np.ndarray, age: int, stride: float, width: int, out: np.ndarray
) -> None:
    """Fill `out`, (POINTS + 1,): the logits at the points after this age, then its log mass."""
    family, shift = p.families[state, 0], p.families[state, 1]
    for k in range(POINTS):
        out[k] = hazard_logit(family, shift, row, age + CHEBYSHEV[k] * width)
    out[POINTS] = math.log(stride) + log_survival(family, shift, row, float(age))
    if age == OLDEST and family > NEGATIVE_BINOMIAL:
        out[POINTS] = np.logaddexp(out[POINTS], log_overshoot(family, row[0], row[1], float(age)))
    out[POINTS] -= log_survival(family, shift, row, float(p.families[state, MINIMUM]))


@loop
def _fill_far_odds(logits: np.ndarray, basis: np.ndarray, odds: np.ndarray) -> None:
    """Fill `odds`, (width,) zeros, from their `logits` at the points, which are overwritten."""
    level = abs(logits[0]) < LOG_HUGE - 1
    for point in range(POINTS):
        level &= abs(logits[point] - logits[0]) < LEVEL
    if level:
        for point in range(POINTS):
            logits[point] = math.exp(logits[point])
    _interpolate(logits, basis, odds)
    if not level:
        for seen in range(odds.size):
            odds[seen] = from_log(odds[seen]) if odds[seen] < np.inf else np.inf


@kernel
def _fill_state(p: Parameters, first: FirstStays, h: int, i: int) -> None:
    """Fill the masses, offsets and odds of one state's ages."""
    row = p.durations[first.groups[h], i]
    count, near, columns = (
        first.sizes[h, i, COUNT],
        first.sizes[h, i, NEAR],
        first.sizes[h, i, COLUMNS],
    )
    ages, strides, masses = first.ages[h, i], first.strides[h, i], first.masses[h, i]
    fill_odds(p, i, row, first.odds[h, i, :columns])
    survival, age = 1.0, 1
    for k in range(near):
        for odds in first.odds[h, i, age - 1 : ages[k] - 1]:
            survival = 0.0 if odds == np.inf else over(survival, plus(1.0, odds))
        age = ages[k]
        first.offsets[h, i, k], masses[k] = age - 1, times(survival, from_float(strides[k]))
    if count > near:
        basis, values = _basis(first.width), np.empty(POINTS + 1)
        for k in range(near, count):
            first.offsets[h, i, k] = offset = columns + (k - near) * first.width
            _far_values(p, i, row, ages[k], strides[k], first.width, values)
            masses[k] = from_log(values[POINTS])
            _fill_far_odds(values, basis, first.odds[h, i, offset : offset + first.width])
    whole = 0.0
    for k in range(count):
        whole = plus(whole, masses[k])
    for k in range(count):
        masses[k] = over(masses[k], whole)


@kernel
def first_stays(p: Parameters, width: int, depth: float) -> FirstStays:
    """The ages of the first stays, but for exp(-depth) of them, with odds for `width` steps."""
    sequences, states = p.bounds.size - 1, p.initial.shape[1]
    row, groups, found = np.zeros(sequences, np.int64), np.zeros(sequences, np.int64), 0
    if p.ongoing:
        place = np.zeros(p.durations.shape[0], np.int64)
        for s in range(sequences):
            g = group_at(p.durations, p.group, p.bounds[s])
            if place[g] == 0:
                groups[found], found = g, found + 1
                place[g] = found
            row[s] = place[g] - 1
    sizes, most, room = np.zeros((max(found, 1), states, 3), np.int64), 0, 0
    for h in range(found):
        for i in range(states):
            if not constant_hazard(p, i):
                own, size = p.durations[groups[h], i], sizes[h, i]
                _list_ages(p, i, own, depth, width, size, row[:0], own[:0])
                most = max(most, size[COUNT])
                room = max(room, size[COLUMNS] + (size[COUNT] - size[NEAR]) * width)
    if room:  # the odds and their counts, in units of (T, N) arrays
        require_room(p, 1, 2.0 * found * room / p.group.size)
    shape = (sizes.shape[0], states, most)
    ages, strides, odds = np.zeros(shape, np.int64), np.zeros(shape), np.zeros((*shape[:2], room))
    first = FirstStays(
        row, groups[:found], sizes, ages, strides, np.zeros(shape), ages.copy(), odds, width
    )
    for h in range(found):
        for i in range(states):
            if sizes[h, i, COUNT]:
                own = p.durations[groups[h], i]
                _list_ages(p, i, own, depth, width, sizes[h, i], ages[h, i], strides[h, i])
                _fill_state(p, first, h, i)
    return first


@kernel
def _add_far_gradient(
    p: Parameters,
    first: FirstStays,
    h: int,
    i: int,
    age_counts: np.ndarray,
    logit_counts: np.ndarray,
    gradient: np.ndarray,
) -> None:
    """Add to `gradient`, (P,), what comes through one state's far ages, by central differences."""
    family, width = p.families[i, 0], first.width
    row, basis = p.durations[first.groups[h], i].copy(), _basis(width)
    counts, up, down = np.empty(POINTS + 1), np.empty(POINTS + 1), np.empty(POINTS + 1)
    for k in range(first.sizes[h, i, NEAR], first.sizes[h, i, COUNT]):
        age, stride, offset = first.ages[h, i, k], first.strides[h, i, k], first.offsets[h, i, k]
        _project(logit_counts[offset : offset + width], basis, counts)
        counts[POINTS], size = age_counts[k], 0.0
        for count in counts:
            size += abs(count)
        if size < NO_COUNT:
            continue
        for n in range(1 if family == POISSON else 2):
            centre = row[n]
            step = STEP * (row[1] if family == LOG_NORMAL else centre)
            row[n] = centre + step
            _far_values(p, i, row, age, stride, width, up)
            row[n] = centre - step
            _far_values(p, i, row, age, stride, width, down)
            row[n] = centre
            for point in range(POINTS + 1):
                change = up[point] - down[point]
                gradient[n] += counts[point] * change / (2 * step) if abs(change) < np.inf else 0.0


@kernel
def add_first_stay_gradient(
    p: Parameters,
    first: FirstStays,
    age_counts: np.ndarray,
    logit_counts: np.ndarray,
    gradient: np.ndarray,
) -> None:
    """Add to `gradient`, (G, N, P), what comes through the first stays.

    `age_counts`, (H, N, K), is the posterior of each age, and is overwritten. `logit_counts`,
    (H, N, L), is the gradient in the log of `first.odds`.
    """
    rows, states = first.groups.size, p.initial.shape[1]
    durations, width = np.empty((rows, states, p.durations.shape[2])), 0
    for h in range(rows):
        for i in range(states):
            width = max(width, first.sizes[h, i, COLUMNS])
            for n in range(durations.shape[2]):
                durations[h, i, n] = p.durations[first.groups[h], i, n]
    stays = np.zeros((rows, states, 3, table_width(fresh(p), width + 1)))
    for h in range(rows):
        for i in range(states):
            count, near = first.sizes[h, i, COUNT], first.sizes[h, i, NEAR]
            if count == 0:
                continue
            posterior = 0.0
            for k in range(count):
                posterior += age_counts[h, i, k]
            for k in range(count):  # the masses are normalised
                age_counts[h, i, k] -= posterior * to_float(first.masses[h, i, k])
            for k in range(near):
                stays[h, i, SURVIVAL, first.ages[h, i, k] - 1] = age_counts[h, i, k]
            for d in range(first.sizes[h, i, COLUMNS]):
                stays[h, i, PMF, d] += logit_counts[h, i, d]
                stays[h, i, SURVIVAL, d + 1] -= logit_counts[h, i, d]
            if count > near:
                own = gradient[first.groups[h], i]
                _add_far_gradient(p, first, h, i, age_counts[h, i], logit_counts[h, i], own)
    near_gradient = fresh_gradient(Parameters(p.initial, p.weights, durations, *p[3:]), stays)
    for h in range(rows):
        for i in range(states):
            for n in range(durations.shape[2]):
                gradient[first.groups[h], i, n] += near_gradient[h, i, n]
