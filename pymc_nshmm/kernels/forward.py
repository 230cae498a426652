"""The forward pass: what starts and what ends at each step, in O(TN) memory.

Sums over ages are plain dot products while a bound shows that nothing which matters was lost to
underflow. Otherwise `list_stays` redoes that one sum in wide numbers.
"""

from typing import Any, NamedTuple

import numpy as np
from numba.extending import register_jitable

from pymc_nshmm.kernels.durations import PMF, RESIDUAL, SURVIVAL
from pymc_nshmm.kernels.jit import inlined, kernel, loop, vectorised
from pymc_nshmm.kernels.parameters import NO_CAP, Parameters, group_at, longest_sequence
from pymc_nshmm.kernels.tables import BLOCK, Tables, build_tables, exit_weight, one_table
from pymc_nshmm.kernels.wide import (
    TRUSTED,
    from_logs_in_place,
    less,
    over,
    plus,
    times,
    to_log,
)

# A stay is dropped once it is provably below this share of a younger one, now and for ever.
NEGLIGIBLE = 1e-18

# A pass returns one of these, or the step at which the data became impossible.
DONE, TOO_NARROW, NOT_A_NUMBER = -1, -2, -3

FIRST_WIDTH = 128

FADED = 1e-40  # entries all below this call for a change of scale

MANY_STATES = 12  # from here on, loops over states are long enough to vectorise


class Messages(NamedTuple):
    """Wide numbers, (T, N), scaled so that the mass of all states stays at most 1."""

    emissions: np.ndarray  # the step's likelihood, times the step's change of scale
    entry: np.ndarray  # a stay starts here, before this step's reading
    end: np.ndarray  # a stay ends here, after it; at a sequence's last step, is cut off here
    oldest: np.ndarray  # integers: the earliest start that is still summed over
    first: np.ndarray  # the ongoing first stay, without its duration; else empty
    predicted: np.ndarray  # the state is occupied, before this step's reading; if asked for
    log_likelihoods: np.ndarray  # (S,)


class Stays(NamedTuple):
    """Room to list the stays that could end at one step."""

    masses: np.ndarray
    ages: np.ndarray


# One record per state, so that the inner loop follows one pointer.
STATE = np.dtype(
    [
        ("scale", "f8"),
        ("doubt", "f8"),  # times TINY, a bound on what underflow took from a sum
        ("oldest", "i8"),  # the earliest start that the last pruning kept
        ("span", "i8"),  # the most stays that can be live
        ("block", "i8"),  # the step at which `ahead` was summed
        ("due", "i8"),  # the step after which to prune again
        ("ahead", "f8", 2 * BLOCK),  # the sums at the block's steps, under PMF and SURVIVAL
        ("head", "f8", 4 * BLOCK),  # the first columns of those two rows of `padded`
    ]
)


class Window(NamedTuple):
    """Each state's live stays as plain floats, which share one lazy scale."""

    entries: np.ndarray  # (N, longest sequence), each over the scale at its start
    states: np.ndarray  # (N,) of STATE
    ending: np.ndarray  # (N,)
    best: np.ndarray  # (G,), room for pruning


@register_jitable  # from Python, numpy allocates, and asks for huge pages
def new_messages(p: Parameters, predict: bool) -> Messages:
    steps, states = p.bounds[-1], p.initial.shape[1]
    return Messages(
        np.empty((steps, states)),
        np.empty((steps, states)),
        np.empty((0 if p.markov else steps, states)),
        np.empty((0 if p.markov else steps, states), np.int32),
        np.empty((steps if p.ongoing else 0, states)),
        np.empty((steps if predict else 0, states)),
        np.empty(p.bounds.size - 1),
    )


@kernel
def new_stays(tables: Tables) -> Stays:
    room = tables.stays.shape[3] + tables.weights.shape[1] + 1
    return Stays(np.empty(room), np.empty(room, np.int64))


@inlined
def ending_mass(tables: Tables, m: Messages, step: int, state: int) -> float:
    if tables.markov:
        return times(m.entry[step, state], m.emissions[step, state])
    return m.end[step, state]


@inlined
def table_kind(tables: Tables, start: int, step: int, age: int, cut_off: bool) -> int:
    """The row of the duration table that weighs a listed stay."""
    if tables.ongoing and age > step - start:
        return RESIDUAL if cut_off else SURVIVAL if age >= tables.weights.shape[1] else PMF
    return SURVIVAL if cut_off else PMF


@loop
def _list_first_stay(
    tables: Tables,
    start: int,
    step: int,
    state: int,
    mass: float,
    cut_off: bool,
    stays: Stays,
    count: int,
) -> int:
    """An ongoing first stay is older than it looks: list each age that `weights` tells apart."""
    table = tables.stays[group_at(tables.stays, tables.group, start), state]
    seen = step - start + 1
    oldest = seen if cut_off else max(seen, tables.weights.shape[1])
    for age in range(seen, min(oldest, table.shape[1]) + 1):
        kind = table_kind(tables, start, step, age, cut_off)
        stays.masses[count], stays.ages[count] = times(mass, table[kind, age - 1]), age
        count += 1
    return count


@loop
def list_stays(
    tables: Tables,
    m: Messages,
    start: int,
    step: int,
    state: int,
    cut_off: bool,
    emission: float,
    stays: Stays,
) -> int:
    """List the stays that end, or are cut off, at a step of the sequence that began at `start`.

    `emission` stands for that step's reading. Returns their number; the youngest is first.
    """
    kind = SURVIVAL if cut_off else PMF
    oldest = m.oldest[step, state]
    run = emission
    for count in range(step + 1 - oldest):
        begin = step - count
        mass = tables.stays[group_at(tables.stays, tables.group, begin), state, kind, count]
        stays.masses[count] = times(times(m.entry[begin, state], mass), run)
        stays.ages[count] = count + 1
        if begin > oldest:
            run = times(run, m.emissions[begin - 1, state])
    count = step + 1 - oldest
    if tables.ongoing:
        mass = times(m.first[step, state], emission)
        count = _list_first_stay(tables, start, step, state, mass, cut_off, stays, count)
    return count


@loop
def total(masses: np.ndarray, count: int) -> float:
    result = 0.0
    for k in range(count):
        result = plus(result, masses[k])
    return result


@loop
def _scale_emissions(log_emissions: np.ndarray, emissions: np.ndarray, flat: np.ndarray) -> float:
    """Divide each step's likelihoods by their largest, and return the log of all those."""
    log_scale = 0.0
    invalid = False
    for step in range(log_emissions.shape[0]):
        top = -np.inf
        for i in range(log_emissions.shape[1]):
            top = max(top, log_emissions[step, i])
            invalid |= not log_emissions[step, i] < np.inf
        top = top if top > -np.inf else 0.0
        for i in range(log_emissions.shape[1]):
            emissions[step, i] = log_emissions[step, i] - top
        log_scale += top
    from_logs_in_place(flat)
    return np.nan if invalid else log_scale


@vectorised
def _sum_ahead(entries: np.ndarray, padded: np.ndarray, ahead: np.ndarray) -> None:
    """What stays that began before a block, the oldest first, add at each of its steps."""
    count = entries.size
    ahead[:] = 0.0
    for k in range(0, count - 3, 4):
        a, b, c, d = entries[k], entries[k + 1], entries[k + 2], entries[k + 3]
        age = BLOCK + count - k
        pa, pb, pc, pd = padded[age:], padded[age - 1 :], padded[age - 2 :], padded[age - 3 :]
        for j in range(ahead.size):
            ahead[j] += (a * pa[j] + b * pb[j]) + (c * pc[j] + d * pd[j])
    for k in range(count - count % 4, count):
        a, pa = entries[k], padded[BLOCK + count - k :]
        for j in range(ahead.size):
            ahead[j] += a * pa[j]


@loop
def _refresh(
    tables: Tables, m: Messages, w: Window, start: int, step: int, state: int, negligible: float
) -> bool:
    """Reset a state's scale from the wide messages, and drop stays that can no longer matter.

    False if those that remain are about to outgrow the table.
    """
    own, classes, width = w.states[state], tables.weights.shape[1], tables.stays.shape[3]
    run, doubt, oldest = 1.0, 1.0, step + 1
    for begin in range(step, m.oldest[step, state] - 1, -1):
        run = times(run, m.emissions[begin, state])
        mass = times(m.entry[begin, state], run)
        g, age = group_at(tables.stays, tables.group, begin), step - begin + 1
        w.entries[state, begin - start] = max(mass, 0.0)
        doubt += np.inf if -1 < mass < 0 else max(mass, 0.0)
        if mass != 0 and age < tables.reach[g, state]:
            weighed = times(mass, tables.envelope[g, state, age - 1])
            if not less(weighed, w.best[g]):
                oldest = begin
                bar = times(weighed, negligible)
                if age >= classes and less(w.best[g], bar):
                    w.best[g] = bar
    for begin in range(m.oldest[step, state] if w.best.size > 1 else step, step + 1):
        w.best[group_at(tables.stays, tables.group, begin)] = 0.0
    live = step + 1 - oldest
    own.oldest, own.scale, own.doubt, own.block = oldest, 1.0, doubt, step + 1 - BLOCK
    own.due = _next_pruning(own.span, width, step, live)
    return own.span <= width or 4 * live <= 3 * width


@inlined
def _next_pruning(span: int, width: int, step: int, live: int) -> int:
    """When the live stays have doubled, or sooner if they would run off the table."""
    if span <= FIRST_WIDTH and span <= width:
        return NO_CAP
    return step + min(live + FIRST_WIDTH, width - live if span > width else NO_CAP)


@loop
def _sum_listed(
    tables: Tables, m: Messages, stays: Stays, start: int, step: int, state: int, cut_off: bool
) -> float:
    return total(stays.masses, list_stays(tables, m, start, step, state, cut_off, 1.0, stays))


@loop
def _start_block(tables: Tables, m: Messages, w: Window, start: int, step: int, state: int) -> None:
    g, own = group_at(tables.stays, tables.group, start), w.states[state]
    entries = w.entries[state, m.oldest[step, state] - start : step - start]
    for kind in range(2 if m.predicted.shape[0] else 1):
        ahead = own.ahead[kind * BLOCK : (kind + 1) * BLOCK]
        _sum_ahead(entries, tables.padded[g, state, kind], ahead)
    own.block = step


@inlined
def _add_entry(own: Any, entry: float, inside: int, kind: int, block: int) -> float:
    """Add the newest stay to the block's sums, and return this step's."""
    ahead, head = np.uint64(kind * BLOCK), np.uint64((2 * kind + 1) * BLOCK)
    mass = own.ahead[ahead + np.uint64(inside)] + entry * own.head[head]
    for j in range(block):
        own.ahead[ahead + np.uint64(j)] += entry * own.head[head + np.uint64(j - inside)]
    return mass


@loop
def _with_first_stay(
    tables: Tables,
    m: Messages,
    stays: Stays,
    start: int,
    step: int,
    state: int,
    kind: int,
    mass: float,
) -> float:
    first = m.first[step, state]
    count = _list_first_stay(tables, start, step, state, first, kind == SURVIVAL, stays, 0)
    return plus(mass, total(stays.masses, count))


@inlined
def _state_mass(
    tables: Tables,
    m: Messages,
    stays: Stays,
    own: Any,
    plain: float,
    start: int,
    step: int,
    state: int,
    kind: int,
) -> float:
    """The wide mass that ends, or is cut off, at a step before its reading, given its float sum."""
    if not plain > TRUSTED * own.doubt:
        return _sum_listed(tables, m, stays, start, step, state, kind == SURVIVAL)
    mass = times(plain, own.scale)
    if tables.ongoing:
        return _with_first_stay(tables, m, stays, start, step, state, kind, mass)
    return mass


@loop
def _enter_carefully(tables: Tables, m: Messages, step: int, state: int) -> float:
    mass = 0.0
    for i in range(m.entry.shape[1]):
        weight = exit_weight(tables, step, 1, i, state)
        if weight != 0:
            mass = plus(mass, times(ending_mass(tables, m, step - 1, i), weight))
    return mass


@inlined
def _enter(tables: Tables, m: Messages, ending: np.ndarray, step: int) -> float:
    """Pass what ended before `step` through the weights; return the largest plain entry."""
    states = ending.size
    weights, entry = tables.weights[group_at(tables.weights, tables.group, step), 0], m.entry[step]
    if states >= MANY_STATES:
        _mix_rows(ending, weights, entry)
    top = 0.0
    for j in range(states):
        mass = 0.0
        if states >= MANY_STATES:
            mass = entry[j]
        else:
            for i in range(states):
                mass += ending[i] * weights[i, j]
        entry[j] = mass if mass > TRUSTED else _enter_carefully(tables, m, step, j)
        top = max(top, mass)
    return top


@vectorised
def _mix_rows(ending: np.ndarray, weights: np.ndarray, entry: np.ndarray) -> None:
    states = ending.size
    entry[:] = 0.0
    for i in range(0, states - 3, 4):
        a, b, c, d = ending[i], ending[i + 1], ending[i + 2], ending[i + 3]
        for j in range(states):
            entry[j] += (a * weights[i, j] + b * weights[i + 1, j]) + (
                c * weights[i + 2, j] + d * weights[i + 3, j]
            )
    for i in range(states - states % 4, states):
        for j in range(states):
            entry[j] += ending[i] * weights[i, j]


@loop
def _enter_by_age(tables: Tables, m: Messages, stays: Stays, start: int, step: int) -> float:
    states = m.entry.shape[1]
    m.entry[step, :] = 0.0
    for i in range(states):
        count = list_stays(tables, m, start, step - 1, i, False, m.emissions[step - 1, i], stays)
        for k in range(count):
            for j in range(states):
                weight = exit_weight(tables, step, stays.ages[k], i, j)
                m.entry[step, j] = plus(m.entry[step, j], times(stays.masses[k], weight))
    top = 0.0
    for j in range(states):
        top = max(top, m.entry[step, j])
    return top


@loop
def _start_sequence(tables: Tables, m: Messages, w: Window, start: int, stop: int) -> bool:
    """True if one table serves all its stays, so that they can be summed as floats."""
    g, width = group_at(tables.stays, tables.group, start), tables.stays.shape[3]
    shared = one_table(tables, start, stop)
    for i in range(m.entry.shape[1]):
        initial, own = tables.initial[group_at(tables.initial, tables.group, start), i], w.states[i]
        m.entry[start, i] = 0.0 if tables.ongoing else initial
        if tables.ongoing:
            m.first[start, i] = initial
        own.span = tables.reach[g, i]
        for reach in tables.reach[: 0 if shared else tables.reach.shape[0], i]:
            own.span = max(own.span, reach)
        own.span = min(own.span, stop - start)
        own.scale, own.doubt, own.oldest, own.block = 1.0, 0.0, start, start - BLOCK
        own.due = _next_pruning(own.span, width, start - 1, 0)
        for kind in range(0 if tables.markov else 2):
            for j in range(2 * BLOCK):
                own.head[2 * kind * BLOCK + j] = tables.padded[g, i, kind, j]
    return shared


@loop
def _rescale(tables: Tables, m: Messages, stays: Stays, sequence: int, step: int) -> bool:
    """Bring the mass of all states after a step back to 1; False if there is none."""
    start, stop = tables.bounds[sequence], tables.bounds[sequence + 1]
    states, mass = m.entry.shape[1], 0.0
    for i in range(states):
        held = m.entry[step, i]
        if not tables.markov:
            held = _sum_listed(tables, m, stays, start, step, i, True)
            if step + 1 == stop:
                m.end[step, i] = times(held, m.emissions[step, i])
        mass = plus(mass, times(held, m.emissions[step, i]))
    factor = over(1.0, mass)
    for i in range(states):
        m.emissions[step, i] = times(m.emissions[step, i], factor)
        if not tables.markov:
            m.end[step, i] = times(m.end[step, i], factor)
        if step + 1 < stop:
            m.entry[step + 1, i] = times(m.entry[step + 1, i], factor)
    m.log_likelihoods[sequence] += to_log(mass)
    return mass != 0


@loop
def _forward_steps(tables: Tables, m: Messages, w: Window, stays: Stays, sequence: int) -> int:
    """Stays of one step need no window: what enters, ends."""
    start, stop = max(tables.bounds[sequence], 0), tables.bounds[sequence + 1]
    states = m.entry.shape[1]
    _start_sequence(tables, m, w, start, stop)
    for step in range(start, stop):
        for i in range(states):
            w.ending[i] = max(m.entry[step, i], 0.0) * max(m.emissions[step, i], 0.0)
        for i in range(states if m.predicted.shape[0] else 0):
            m.predicted[step, i] = m.entry[step, i]
        top = _enter(tables, m, w.ending, step + 1) if step + 1 < stop else 0.0
        if top < FADED and not _rescale(tables, m, stays, sequence, step):
            return step
    return DONE


@loop
def _forward_stays(
    tables: Tables, m: Messages, w: Window, stays: Stays, sequence: int, negligible: float
) -> int:
    # `max` tells the compiler that no step is a negative index, which would cost a test each.
    start, stop = max(tables.bounds[sequence], 0), tables.bounds[sequence + 1]
    states, predict = m.entry.shape[1], m.predicted.shape[0] > 0
    shared = _start_sequence(tables, m, w, start, stop)
    # BLOCK again, but a loop of known length would be unrolled instead of vectorised.
    block = (tables.padded.shape[3] - tables.stays.shape[3]) // 2
    for step in range(start, stop):
        for i in range(states):
            own, ending, held = w.states[i], 0.0, 0.0
            m.oldest[step, i] = max(own.oldest, step + 1 - own.span)
            if shared:
                if step - own.block >= BLOCK:
                    _start_block(tables, m, w, start, step, i)
                unit = 1 / own.scale
                entry = w.entries[i, np.uint64(step - start)] = max(m.entry[step, i], 0.0) * unit
                own.doubt += unit
                ending = _add_entry(own, entry, step - own.block, PMF, block)
                if predict:
                    held = _add_entry(own, entry, step - own.block, SURVIVAL, block)
            if predict:
                m.predicted[step, i] = _state_mass(
                    tables, m, stays, own, held, start, step, i, SURVIVAL
                )
            ending = _state_mass(tables, m, stays, own, ending, start, step, i, PMF)
            m.end[step, i] = ending = times(ending, m.emissions[step, i])
            w.ending[i] = max(ending, 0.0)

        if step + 1 == stop:
            return DONE if _rescale(tables, m, stays, sequence, step) else step
        if tables.weights.shape[1] > 1:
            top = _enter_by_age(tables, m, stays, start, step + 1)
        else:
            top = _enter(tables, m, w.ending, step + 1)
        if top < FADED and not _rescale(tables, m, stays, sequence, step):
            return step

        for i in range(states):
            own, emission = w.states[i], m.emissions[step, i]
            if tables.ongoing:
                m.first[step + 1, i] = times(m.first[step, i], emission)
            own.scale *= emission
            stale = step >= own.due or not 1e-100 < own.scale < 1e100
            if stale and not _refresh(tables, m, w, start, step, i, negligible):
                return TOO_NARROW
    return DONE


@kernel
def forward_pass(
    tables: Tables,
    log_emissions: np.ndarray,
    m: Messages,
    first: int,
    last: int,
    negligible: float,
) -> int:
    """Fill the messages of sequences `first` up to `last`."""
    states = log_emissions.shape[1]
    w = Window(
        np.empty((states, 0 if tables.markov else longest_sequence(tables.bounds))),
        np.empty(states, STATE),
        np.empty(states),
        np.zeros(tables.stays.shape[0]),
    )
    stays, flat = new_stays(tables), m.emissions.reshape(-1)
    for sequence in range(first, last):
        start, stop = tables.bounds[sequence], tables.bounds[sequence + 1]
        m.log_likelihoods[sequence] = 0.0
        for low in range(start, stop, 512):  # pieces that stay in the cache between two loops
            high = min(low + 512, stop)
            m.log_likelihoods[sequence] += _scale_emissions(
                log_emissions[low:high], m.emissions[low:high], flat[low * states : high * states]
            )
        if np.isnan(m.log_likelihoods[sequence]):
            return NOT_A_NUMBER
        if tables.markov:
            status = _forward_steps(tables, m, w, stays, sequence)
        else:
            status = _forward_stays(tables, m, w, stays, sequence, negligible)
        if status != DONE:
            return status
    return DONE


@kernel
def forward(
    p: Parameters,
    log_emissions: np.ndarray,
    m: Messages,
    first: int,
    last: int,
    width: int,
    negligible: float,
) -> tuple[int, Tables]:
    """Run the pass, widening the tables from `width` until no live stay outgrows them."""
    while True:
        tables = build_tables(p, width)
        status = forward_pass(tables, log_emissions, m, first, last, negligible)
        if status != TOO_NARROW:
            return status, tables
        width = 4 * tables.stays.shape[3]
