"""The forward pass over each state's running stays, with a bound on its own error.

Old stays of negligible probability are dropped, and floats may underflow. Beside each probability
runs an `error`, which bounds what those losses would have added to it: a dropped stay goes on there
at the best odds that any age could give it. If the error ever shows beside the probabilities, the
pass is repeated with less pruning, and then in wide numbers.
"""

import math
from typing import NamedTuple

import numpy as np

from pymc_nshmm.kernels.fast import wide as wide_numbers
from pymc_nshmm.kernels.fast.memory import require_room
from pymc_nshmm.kernels.fast.messages import DONE, NOT_A_NUMBER, TOO_NARROW
from pymc_nshmm.kernels.fast.parameters import (
    MINIMUM,
    NO_CAP,
    Parameters,
    group_at,
    longest_sequence,
)
from pymc_nshmm.kernels.jit import inlined, kernel, maker, stage, vectorised
from pymc_nshmm.kernels.switching.arithmetic import (
    Flag,
    chances,
    either,
    from_float,
    from_log,
    less,
    over,
    plus,
    times,
    to_float,
    with_underflow,
)
from pymc_nshmm.kernels.switching.first_stays import COUNT
from pymc_nshmm.kernels.switching.hazards import clip_to_floats, fill_least_odds
from pymc_nshmm.kernels.switching.lattice import IN_VIEW, ONGOING, Lattice, new_lattice
from pymc_nshmm.kernels.switching.moves import fill_moves

# The largest relative error of the likelihood, and absolute error of a probability.
LOG_TOLERANCE = math.log(1e-10)
# Nats. The first pass drops a stay that is this far below its state, plus the log of the steps.
FIRST_DEPTH = 35.0
# It also drops one that is this many times as far below all states.
AMONG_ALL = 7
DEEPEST_IN_FLOATS = 300.0
DEEPEST = 1e9  # past which no stay is dropped that has any probability
FIRST_WIDTH = 256

FIRST_TOO_NARROW, TOO_SHALLOW, NEEDS_WIDE = -4, -5, -6


class Running(NamedTuple):
    """The pass's scratch. Vectors are (N,) unless they say otherwise."""

    oldest: np.ndarray  # the first step of the oldest running stay that began in view
    newest: np.ndarray  # and of the youngest; before `oldest` if there is none
    errors: np.ndarray  # (N, T), of `Lattice.masses`
    first_errors: np.ndarray  # (N, K), of `Lattice.first_masses`
    first_mass: np.ndarray  # their sum
    first_error: np.ndarray
    first_odds: np.ndarray  # (K,), at their present ages
    dropped: np.ndarray  # a bound on the probability of the stays that were dropped
    dropped_age: np.ndarray  # the least age that they have
    entry_error: np.ndarray
    predicted_error: np.ndarray
    leaving_error: np.ndarray  # (2, A)
    same_group_from: np.ndarray  # (T,), where the run of steps in this step's group begins


@maker
def _new_running(p: Parameters, m: Lattice) -> Running:
    states, ages = m.first_masses.shape[1:]
    numbers, steps = np.zeros((5, states)), np.zeros((3, states), np.int64)
    same_group_from = np.zeros(m.masses.shape[1], np.int64)
    if m.odds.shape[0] > 1:
        for step in range(1, same_group_from.size):
            same = p.group[step] == p.group[step - 1]
            same_group_from[step] = same_group_from[step - 1] if same else step
    return Running(
        steps[0],
        steps[1],
        np.empty(m.masses.shape),
        np.empty((states, ages)),
        numbers[0],
        numbers[1],
        np.empty(ages),
        numbers[2],
        steps[2],
        numbers[3],
        numbers[4],
        np.zeros((2, p.weights.shape[1])),
        same_group_from,
    )


@inlined
def _weighed(error: float, factor: float, wide: Flag) -> float:
    """An `error` times a factor. Underflow does not make it zero, which stands for no error."""
    if error == 0 or factor == 0:
        return 0.0
    return with_underflow(times(error, factor, wide), wide)


@vectorised
def _grow_older(
    masses: np.ndarray,
    errors: np.ndarray,
    odds: np.ndarray,
    emission: float,
    factor: float,
    wide: Flag,
    best: Flag,
) -> tuple[float, float, float, float]:
    """Weigh K stays by the last `emission`, and leave in place what goes on for another step.

    Returns the probability that goes on and its error, then the same for what leaves.
    """
    kept = kept_error = left = left_error = 0.0
    for k in range(masses.size):
        stay, leave = chances(odds[k], factor, wide)
        mass, error = times(masses[k], emission, wide), times(errors[k], emission, wide)
        left = either(left, times(mass, leave, wide), wide, best)
        left_error = either(left_error, times(error, leave, wide), wide, best)
        mass, error = times(mass, stay, wide), with_underflow(times(error, stay, wide), wide)
        kept, kept_error = either(kept, mass, wide, best), either(kept_error, error, wide, best)
        masses[k], errors[k] = mass, error
    return kept, kept_error, left, with_underflow(left_error, wide)


@inlined
def _move_in_view(
    p: Parameters, m: Lattice, r: Running, t: int, i: int, origin: int, wide: Flag, best: Flag
) -> tuple[float, float]:
    """Take the stays in state i that began in view on to step t; return what goes on.

    The stay that began at s is at `origin` - s in `masses`.
    """
    classes, kept, kept_error = p.weights.shape[1], 0.0, 0.0
    young = r.newest[i]
    while young >= r.oldest[i]:
        # The stays that began from `old` to `young` share their table and their weights.
        c = min(t - young, classes) - 1
        old = max(r.oldest[i], r.same_group_from[young]) if c == classes - 1 else young
        low, high = origin - young, origin - old + 1
        odds = m.odds[group_at(m.odds, p.group, young), i, t - young - 1 : t - old]
        masses, errors = m.masses[i, low:high], r.errors[i, low:high]
        emission, factor = m.emissions[i, t - 1], m.moves.factors[i, c, t]
        sums = _grow_older(masses, errors, odds, emission, factor, wide, best)
        kept, kept_error = (
            either(kept, sums[0], wide, best),
            either(kept_error, sums[1], wide, best),
        )
        m.leaving[t, IN_VIEW, c, i] = either(m.leaving[t, IN_VIEW, c, i], sums[2], wide, best)
        r.leaving_error[IN_VIEW, c] = either(r.leaving_error[IN_VIEW, c], sums[3], wide, best)
        young = old - 1
    if r.dropped[i] != 0:
        dropped, factor = r.dropped[i], m.moves.factors[i, classes - 1, t]
        if factor != 0 or p.cap != NO_CAP:  # then at worst, all of it leaves and yet stays
            error = r.leaving_error[IN_VIEW, classes - 1]
            r.leaving_error[IN_VIEW, classes - 1] = either(error, dropped, wide, best)
        least = m.least_odds[i, min(r.dropped_age[i], m.least_odds.shape[1]) - 1]
        r.dropped[i] = with_underflow(times(dropped, chances(least, factor, wide)[0], wide), wide)
        r.dropped_age[i] += 1
    return kept, either(kept_error, r.dropped[i], wide, best)


@stage
def _move_first_stay(
    m: Lattice, r: Running, sequence: int, seen: int, t: int, i: int, wide: Flag
) -> None:
    """Take the ongoing first stay in state i, of which so many steps were `seen`, on to step t."""
    first, classes = m.first, m.leaving.shape[2]
    h = first.row[sequence]
    count, odds, offsets = (
        first.sizes[h, i, COUNT],
        first.odds[h, i, seen - 1 :],
        first.offsets[h, i],
    )
    for k in range(count):
        r.first_odds[k] = odds[np.uint64(offsets[k])]
    kept = kept_error = 0.0
    low = 0
    while low < count:
        c = min(first.ages[h, i, low] + seen - 1, classes) - 1
        high = count if c == classes - 1 else low + 1
        masses, errors = m.first_masses[sequence, i, low:high], r.first_errors[i, low:high]
        emission, factor = m.emissions[i, t - 1], m.moves.factors[i, c, t]
        # Its ages are all one path, so they are summed even for the most probable path.
        sums = _grow_older(masses, errors, r.first_odds[low:high], emission, factor, wide, None)
        kept, kept_error = plus(kept, sums[0], wide), plus(kept_error, sums[1], wide)
        m.leaving[t, ONGOING, c, i], r.leaving_error[ONGOING, c] = sums[2], sums[3]
        low = high
    r.first_mass[i], r.first_error[i] = kept, kept_error


@inlined
def _send_on(m: Lattice, r: Running, t: int, i: int, aged: Flag, wide: Flag, best: Flag) -> None:
    """Share what leaves state i just before step t among the entries into that step."""
    origins, classes = (1, 1) if aged is None else m.leaving.shape[1:3]
    for j in range(m.entry.shape[1]):
        flow = error = 0.0
        for origin in range(origins - 1, -1, -1):
            for c in range(classes):
                share = m.moves.shares[t, c, i, j]
                own = times(m.leaving[t, origin, c, i], share, wide)
                own_error = _weighed(r.leaving_error[origin, c], share, wide)
                if origin == ONGOING:
                    flow, error = plus(flow, own, wide), plus(error, own_error, wide)
                else:
                    flow, error = (
                        either(flow, own, wide, best),
                        either(error, own_error, wide, best),
                    )
        m.entry[t, j] = either(m.entry[t, j] if i else 0.0, flow, wide, best)
        r.entry_error[j] = either(r.entry_error[j] if i else 0.0, error, wide, best)


@inlined
def _move_merged(
    p: Parameters, m: Lattice, r: Running, t: int, i: int, wide: Flag
) -> tuple[float, float]:
    """As `_move_in_view`, for a state whose stays are followed as one."""
    odds = m.odds[group_at(m.odds, p.group, t), i, 0]
    stay, leave = chances(odds, m.moves.factors[i, 0, t], wide)
    mass, error = times(m.predicted[t - 1, i], m.emissions[i, t - 1], wide), r.predicted_error[i]
    m.leaving[t, IN_VIEW, 0, i] = times(mass, leave, wide)
    leaving_error = kept_error = 0.0
    if error != 0:  # a chance of zero may have underflowed
        leaving_error = with_underflow(times(error, leave, wide), wide)
        kept_error = with_underflow(times(error, stay, wide), wide)
    r.leaving_error[IN_VIEW, 0] = leaving_error
    return times(mass, stay, wide), kept_error


@inlined
def _move(
    p: Parameters,
    m: Lattice,
    r: Running,
    sequence: int,
    t: int,
    aged: Flag,
    wide: Flag,
    best: Flag,
) -> None:
    """Fill step t's `entry`, and put in its `predicted` the stays that go on from before it."""
    start, stop = p.bounds[sequence], p.bounds[sequence + 1]
    for i in range(m.entry.shape[1]):
        if aged is not None:
            for c in range(m.leaving.shape[2]):
                r.leaving_error[IN_VIEW, c] = r.leaving_error[ONGOING, c] = 0.0
        if aged is not None and not m.merged[i]:
            kept, kept_error = _move_in_view(p, m, r, t, i, start + stop - 1, wide, best)
            if m.first_until[sequence, i] >= t:
                _move_first_stay(m, r, sequence, t - start, t, i, wide)
                kept = either(kept, r.first_mass[i], wide, best)
                kept_error = either(kept_error, r.first_error[i], wide, best)
        else:
            kept, kept_error = _move_merged(p, m, r, t, i, wide)
        m.predicted[t, i], r.predicted_error[i] = kept, kept_error
        _send_on(m, r, t, i, aged, wide, best)


@stage
def _begin(p: Parameters, m: Lattice, r: Running, sequence: int, wide: Flag) -> None:
    """As `_move`, for a sequence's first step."""
    start, first = p.bounds[sequence], m.first
    h, g = first.row[sequence], group_at(p.initial, p.group, start)
    for i in range(m.entry.shape[1]):
        mass, count = from_float(p.initial[g, i], wide), first.sizes[h, i, COUNT]
        error = with_underflow(0.0, wide) if mass != 0 else 0.0
        r.oldest[i], r.newest[i], r.dropped[i] = start, start - 1, 0.0
        m.entry[start, i], r.entry_error[i] = mass, error
        m.predicted[start, i] = r.predicted_error[i] = 0.0
        m.first_until[sequence, i] = start - 1
        if count == 0 or mass == 0:
            continue
        for k in range(count):
            share = first.masses[h, i, k]
            share = wide_numbers.to_float(share) if wide is None else share
            m.first_masses[sequence, i, k], r.first_errors[i, k] = times(mass, share, wide), error
        m.first_until[sequence, i] = p.bounds[sequence + 1] - 1
        if p.cap == NO_CAP:  # the ages that were not listed
            r.dropped[i] = _weighed(mass, from_log(-m.depth, wide), wide)
            r.dropped_age[i] = first.ages[h, i, count - 1]
        m.entry[start, i] = r.entry_error[i] = 0.0
        m.predicted[start, i] = r.first_mass[i] = mass
        r.predicted_error[i] = r.first_error[i] = plus(error, r.dropped[i], wide)


@inlined
def _enter(m: Lattice, r: Running, t: int, i: int, origin: int, wide: Flag, best: Flag) -> None:
    """Add the stay in state i that begins at step t to those that are running."""
    entry, error = m.entry[t, i], r.entry_error[i]
    m.predicted[t, i] = either(m.predicted[t, i], entry, wide, best)
    r.predicted_error[i] = either(r.predicted_error[i], error, wide, best)
    if not m.merged[i]:
        m.masses[i, origin - t], r.errors[i, origin - t], m.until[i, t] = entry, error, t
        if entry != 0 or error != 0:
            r.oldest[i] = t if r.newest[i] < r.oldest[i] else r.oldest[i]
            r.newest[i] = t


@inlined
def _drop(r: Running, i: int, bound: float, age: int, wide: Flag, best: Flag) -> None:
    """Add a stay of this age, whose probability is at most `bound`, to those that were dropped."""
    if bound != 0:
        r.dropped_age[i] = age if r.dropped[i] == 0 else min(age, r.dropped_age[i])
        r.dropped[i] = either(r.dropped[i], bound, wide, best)


@inlined
def _free_to_end(p: Parameters, m: Lattice, r: Running, t: int, i: int, origin: int) -> float:
    """A lower bound on the probability at step t of state i's stays that have reached its minimum.

    Younger stays cannot leave, so however probable they are, they do not make an old one needless.
    """
    minimum = p.families[i, MINIMUM]
    if minimum == 1:
        return m.predicted[t, i]
    begin = t + 1 - minimum
    return m.masses[i, origin - begin] if begin >= r.oldest[i] else 0.0


@inlined
def _prune(
    p: Parameters,
    m: Lattice,
    r: Running,
    sequence: int,
    t: int,
    i: int,
    negligible: float,
    wide: Flag,
    best: Flag,
) -> int:
    """Drop state i's oldest stays after step t, while they are `negligible`. Returns a status."""
    start, stop = p.bounds[sequence], p.bounds[sequence + 1]
    emission, classes = m.emissions[i, t], p.weights.shape[1]
    while r.oldest[i] <= r.newest[i]:
        age, at = t + 1 - r.oldest[i], start + stop - 1 - r.oldest[i]
        mass = times(m.masses[i, at], emission, wide)
        if age <= p.cap:
            bound = plus(mass, _weighed(r.errors[i, at], emission, wide), wide)
            # The dropped stays all leave by the weights of the last age.
            if less(negligible, mass, wide) or (age < classes and bound != 0):
                if age > m.odds.shape[2]:
                    return TOO_NARROW
                break
            _drop(r, i, bound, age, wide, best)
        m.until[i, r.oldest[i]] = t
        r.oldest[i] += 1
    if m.first_until[sequence, i] > t:
        seen, mass = t + 1 - start, times(r.first_mass[i], emission, wide)
        if seen >= classes and not less(negligible, mass, wide):
            bound = plus(mass, _weighed(r.first_error[i], emission, wide), wide)
            _drop(r, i, bound if seen <= p.cap else 0.0, seen, wide, best)
            m.first_until[sequence, i] = t
        elif seen > m.first.width:
            return FIRST_TOO_NARROW
    return DONE


@stage
def _forward_sequence(
    p: Parameters,
    m: Lattice,
    r: Running,
    log_emissions: np.ndarray,
    sequence: int,
    log_tolerance: float,
    aged: Flag,
    wide: Flag,
    best: Flag,
) -> int:
    """Returns DONE, another status, or the step at which the readings become impossible.

    `aged` is None if all states are merged, so that a plain HMM compiles no code for ages.
    """
    start, stop, states = p.bounds[sequence], p.bounds[sequence + 1], m.entry.shape[1]
    tolerance = from_log(log_tolerance, wide)
    within_state, among_all = from_log(-m.depth, wide), from_log(-AMONG_ALL * m.depth, wide)
    among_all = 0.0 if m.resumable else among_all
    log_likelihood, likelihood = 0.0, 1.0
    _begin(p, m, r, sequence, wide)
    for t in range(start, stop):
        if t > start:
            _move(p, m, r, sequence, t, aged, wide, best)
        # The scale is a state's that can be reached, lest an outlier in another take the digits.
        top = -np.inf
        for i in range(states):
            _enter(m, r, t, i, start + stop - 1, wide, best)
            if not log_emissions[t, i] < np.inf:
                return NOT_A_NUMBER
            if m.predicted[t, i] != 0:
                top = max(top, log_emissions[t, i])
        total = 0.0
        for i in range(states):
            emission = 0.0
            if log_emissions[t, i] > -np.inf and (m.predicted[t, i] != 0 or r.predicted_error[i]):
                if top == -np.inf:
                    return TOO_SHALLOW
                emission = from_log(log_emissions[t, i] - top, wide)
                if wide is None:
                    emission = max(emission, 1e-300)  # only an impossible state's is zero
            m.emissions[i, t] = emission
            total = either(total, times(m.predicted[t, i], emission, wide), wide, best)
        if top == -np.inf:
            return t
        unit, error = over(1.0, total, wide), 0.0
        for i in range(states):
            m.emissions[i, t] = emission = times(m.emissions[i, t], unit, wide)
            r.predicted_error[i] = _weighed(r.predicted_error[i], emission, wide)
            error = either(error, r.predicted_error[i], wide, best)
            r.dropped[i] = _weighed(r.dropped[i], emission, wide)
        if error != 0 and not less(error, tolerance, wide):
            return TOO_SHALLOW
        log_likelihood, likelihood = log_likelihood + top, times(likelihood, total, wide)
        if not to_float(likelihood, wide) > 1e-100:  # a log at every step would be slower
            log_likelihood, likelihood = log_likelihood + wide_numbers.to_log(likelihood), 1.0
        for i in range(states):
            if aged is not None and not m.merged[i] and t + 1 < stop:
                mass = times(_free_to_end(p, m, r, t, i, start + stop - 1), m.emissions[i, t], wide)
                negligible = either(times(mass, within_state, wide), among_all, wide, True)
                status = _prune(p, m, r, sequence, t, i, negligible, wide, best)
                if status != DONE:
                    return status
    for i in range(states):
        for s in range(r.oldest[i], r.newest[i] + 1):
            m.until[i, s] = stop - 1
        if wide is None and m.resumable:
            mass = m.predicted[stop - 1, i] * m.emissions[i, stop - 1]
            if r.predicted_error[i] > mass * math.exp(LOG_TOLERANCE):
                return NEEDS_WIDE
    m.log_likelihoods[sequence] = log_likelihood + wide_numbers.to_log(likelihood)
    return DONE


@kernel
def _attempt(
    p: Parameters,
    m: Lattice,
    log_emissions: np.ndarray,
    log_tolerance: float,
    wide: Flag,
    best: Flag,
) -> int:
    """Fill a new lattice, or return the status that says why it will not do."""
    if m.masses.size:
        fill_least_odds(p, m.odds, m.least_odds)
    if wide is None:
        clip_to_floats(m.odds.reshape(-1))
        if m.masses.size:
            clip_to_floats(m.least_odds.reshape(-1))
            clip_to_floats(m.first.odds.reshape(-1))
    r = _new_running(p, m)
    for sequence in range(p.bounds.size - 1):
        start, stop = p.bounds[sequence], p.bounds[sequence + 1]
        if not fill_moves(p.weights, p.group, p.log_odds, start + 1, stop, m.moves, wide):
            return NEEDS_WIDE
        if m.masses.size:
            status = _forward_sequence(
                p, m, r, log_emissions, sequence, log_tolerance, True, wide, best
            )
        else:
            status = _forward_sequence(
                p, m, r, log_emissions, sequence, log_tolerance, None, wide, best
            )
        if status != DONE:
            return status
    return DONE


@inlined
def lattice_arrays(p: Parameters) -> float:
    """How many (T, N) arrays of floats the passes keep, a gradient's included."""
    return 9.0 + p.weights.shape[1] * (5.0 + p.initial.shape[1]) + p.log_odds.shape[2]


@kernel
def forward(
    p: Parameters, log_emissions: np.ndarray, margin: float, resumable: bool, best: Flag
) -> tuple[int, Lattice]:
    """The lattice of `log_emissions`, (T, N), with an error `margin` nats below the usual.

    If it is `resumable`, it keeps every state's stays however improbable the state is.
    The status is DONE, NOT_A_NUMBER, or the step at which the readings become impossible.
    """
    longest = longest_sequence(p.bounds)
    width = max(FIRST_WIDTH, longest // (4 * p.durations.shape[0]))
    first_width, depth = FIRST_WIDTH, FIRST_DEPTH + math.log(longest) + margin
    wide = depth > DEEPEST_IN_FLOATS
    while True:
        require_room(p, width, lattice_arrays(p))
        m = new_lattice(p, min(width, longest), min(first_width, longest), depth, resumable, wide)
        if wide:
            status = _attempt(p, m, log_emissions, LOG_TOLERANCE - margin, True, best)
        else:
            status = _attempt(p, m, log_emissions, LOG_TOLERANCE - margin, None, best)
        if status == TOO_NARROW:
            width *= 4
        elif status == FIRST_TOO_NARROW:
            first_width *= 4
        elif status == NEEDS_WIDE:
            wide = True
        elif status != TOO_SHALLOW:
            return status, m
        elif not wide and (3 * depth > DEEPEST_IN_FLOATS or m.masses.size == 0):
            wide = True
        else:
            depth = 3 * depth if depth < DEEPEST else np.inf
