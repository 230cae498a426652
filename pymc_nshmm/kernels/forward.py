"""The forward pass: what starts and what ends at each step, in O(TN) memory.

Sums over ages are plain dot products while a bound shows that nothing which matters was lost to
underflow. Otherwise `list_stays` redoes that one sum in wide numbers.
"""

from typing import NamedTuple

import numpy as np

from pymc_nshmm.kernels.durations import PMF, RESIDUAL, SURVIVAL
from pymc_nshmm.kernels.jit import inlined, kernel, loop, vectorised
from pymc_nshmm.kernels.parameters import Parameters, group_at, longest_sequence
from pymc_nshmm.kernels.tables import BLOCK, Tables, build_tables, exit_weight, one_table
from pymc_nshmm.kernels.wide import (
    TRUSTED,
    from_float,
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


class Window(NamedTuple):
    """Each state's live stays as plain floats, which share one lazy scale."""

    entries: np.ndarray  # (N, longest sequence), over the scale at their start
    ahead: np.ndarray  # (N, 2, BLOCK), what stays from before `block` add to the coming sums
    block: np.ndarray
    scale: np.ndarray
    doubt: np.ndarray  # times TINY, a bound on what underflow took from a sum
    oldest: np.ndarray
    limit: np.ndarray  # the number of live stays at which to prune again
    ending: np.ndarray
    best: np.ndarray  # (G,)


@kernel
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
def _sum_ahead(entries: np.ndarray, backwards: np.ndarray, ahead: np.ndarray) -> None:
    a0 = a1 = a2 = a3 = a4 = a5 = a6 = a7 = 0.0
    for k in range(entries.size):
        entry = entries[k]
        a0 += entry * backwards[k + 7]
        a1 += entry * backwards[k + 6]
        a2 += entry * backwards[k + 5]
        a3 += entry * backwards[k + 4]
        a4 += entry * backwards[k + 3]
        a5 += entry * backwards[k + 2]
        a6 += entry * backwards[k + 1]
        a7 += entry * backwards[k]
    ahead[0], ahead[1], ahead[2], ahead[3] = a0, a1, a2, a3
    ahead[4], ahead[5], ahead[6], ahead[7] = a4, a5, a6, a7


@loop
def _refresh(
    tables: Tables, m: Messages, w: Window, start: int, step: int, state: int, negligible: float
) -> None:
    """Reset a state's scale from the wide messages, and drop stays that can no longer matter."""
    classes = tables.weights.shape[1]
    run, doubt, oldest = 1.0, 1.0, step + 1
    for begin in range(step, w.oldest[state] - 1, -1):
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
    for begin in range(w.oldest[state], step + 1 if w.best.size > 1 else w.oldest[state] + 1):
        w.best[group_at(tables.stays, tables.group, min(begin, step))] = 0.0
    w.oldest[state], w.scale[state], w.doubt[state] = oldest, 1.0, doubt
    w.block[state] = step + 1 - BLOCK
    w.limit[state] = 2 * (step + 1 - oldest) + FIRST_WIDTH


@inlined
def _sum_over_ages(
    tables: Tables, m: Messages, w: Window, g: int, start: int, step: int, state: int, kind: int
) -> float:
    """The mass of a state's stays under one row of its table, or -1 if floats cannot give it."""
    columns, block = tables.backwards.shape[3], w.block[state]
    if block == step:
        live = min(step - w.oldest[state], columns - BLOCK)
        _sum_ahead(
            w.entries[state, step - start - live : step - start],
            tables.backwards[g, state, kind, columns - BLOCK - live :],
            w.ahead[state, kind],
        )
    mass = w.ahead[state, kind, np.uint64(step - block)]
    for age in range(step - block + 1):
        mass += (
            w.entries[state, np.uint64(step - start - age)]
            * tables.backwards[g, state, kind, np.uint64(columns - 1 - age)]
        )
    return mass if mass > TRUSTED * w.doubt[state] else -1.0


@loop
def _sum_listed(
    tables: Tables, m: Messages, stays: Stays, start: int, step: int, state: int, cut_off: bool
) -> float:
    return total(stays.masses, list_stays(tables, m, start, step, state, cut_off, 1.0, stays))


@inlined
def _state_mass(
    tables: Tables,
    m: Messages,
    w: Window,
    stays: Stays,
    g: int,
    start: int,
    step: int,
    state: int,
    kind: int,
) -> float:
    """The mass that ends, or is cut off, at a step, before its reading. `g` < 0: tables vary."""
    mass = _sum_over_ages(tables, m, w, g, start, step, state, kind) if g >= 0 else -1.0
    if mass < 0:
        return _sum_listed(tables, m, stays, start, step, state, kind == SURVIVAL)
    mass = times(from_float(mass), w.scale[state])
    if tables.ongoing:
        first = m.first[step, state]
        count = _list_first_stay(tables, start, step, state, first, kind == SURVIVAL, stays, 0)
        mass = plus(mass, total(stays.masses, count))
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
    if states >= 12:
        _mix_rows(ending, weights, entry)
    top = 0.0
    for j in range(states):
        mass = 0.0
        if states >= 12:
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
def _rescale(tables: Tables, m: Messages, stays: Stays, start: int, stop: int, step: int) -> float:
    """Bring the mass of all states after a step back to 1, and return what it was."""
    states = m.entry.shape[1]
    mass = 0.0
    for i in range(states):
        held = m.entry[step, i]
        if not tables.markov:
            held = _sum_listed(tables, m, stays, start, step, i, True)
        mass = plus(mass, times(held, m.emissions[step, i]))
    factor = over(1.0, mass)
    for i in range(states):
        m.emissions[step, i] = times(m.emissions[step, i], factor)
        if not tables.markov:
            m.end[step, i] = times(m.end[step, i], factor)
        if step + 1 < stop:
            m.entry[step + 1, i] = times(m.entry[step + 1, i], factor)
    return mass


@loop
def _forward_sequence(
    tables: Tables, m: Messages, w: Window, stays: Stays, sequence: int, negligible: float
) -> int:
    start, stop = tables.bounds[sequence], tables.bounds[sequence + 1]
    states, width = m.entry.shape[1], tables.stays.shape[3]
    predict, by_age = m.predicted.shape[0] > 0, tables.weights.shape[1] > 1
    g = group_at(tables.stays, tables.group, start) if one_table(tables, start, stop) else -1
    for i in range(states):
        initial = tables.initial[group_at(tables.initial, tables.group, start), i]
        m.entry[start, i] = 0.0 if tables.ongoing else initial
        if tables.ongoing:
            m.first[start, i] = initial
        w.oldest[i], w.block[i], w.limit[i] = start, start - BLOCK, FIRST_WIDTH
        w.scale[i], w.doubt[i] = 1.0, 0.0

    for step in range(start, stop):
        last = step == stop - 1
        if tables.markov:
            for i in range(states):
                w.ending[i] = max(m.entry[step, i], 0.0) * max(m.emissions[step, i], 0.0)
            for i in range(states if predict else 0):
                m.predicted[step, i] = m.entry[step, i]
        else:
            for i in range(states):
                reach = tables.reach[g, i] if g >= 0 else width
                w.oldest[i] = max(w.oldest[i], step + 1 - min(reach, width))
                m.oldest[step, i] = w.oldest[i]
                w.entries[i, step - start] = max(m.entry[step, i], 0.0) / w.scale[i]
                w.doubt[i] += 1 / w.scale[i]
                if step - w.block[i] >= BLOCK:
                    w.block[i] = step
                if predict:
                    held = _state_mass(tables, m, w, stays, g, start, step, i, SURVIVAL)
                    m.predicted[step, i] = held
                if last:
                    mass = _sum_listed(tables, m, stays, start, step, i, True)
                else:
                    mass = _state_mass(tables, m, w, stays, g, start, step, i, PMF)
                m.end[step, i] = times(mass, m.emissions[step, i])
                w.ending[i] = max(m.end[step, i], 0.0)

        if last:
            top = 0.0
        elif by_age:
            top = _enter_by_age(tables, m, stays, start, step + 1)
        else:
            top = _enter(tables, m, w.ending, step + 1)
        if top < 1e-40:
            mass = _rescale(tables, m, stays, start, stop, step)
            if mass == 0:
                return step
            m.log_likelihoods[sequence] += to_log(mass)
        if tables.markov or last:
            continue

        for i in range(states):
            if tables.ongoing:
                m.first[step + 1, i] = times(m.first[step, i], m.emissions[step, i])
            w.scale[i] *= m.emissions[step, i]
            live = step + 1 - w.oldest[i]
            at_edge = live >= width and (g < 0 or tables.reach[g, i] > width)
            if at_edge or live >= w.limit[i] or not 1e-100 < w.scale[i] < 1e100:
                _refresh(tables, m, w, start, step, i, negligible)
                crowded = 4 * (step + 1 - w.oldest[i]) > 3 * width
                if at_edge and crowded and width < stop - start and _open_ended(tables, i):
                    return TOO_NARROW
                if step + 1 - w.oldest[i] >= width:
                    return TOO_NARROW
    return DONE


@loop
def _open_ended(tables: Tables, state: int) -> bool:
    longest = 0
    for reach in tables.reach[:, state]:
        longest = max(longest, reach)
    return longest > tables.stays.shape[3]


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
        np.empty((states, 2, BLOCK)),
        np.empty(states, np.int64),
        np.empty(states),
        np.empty(states),
        np.empty(states, np.int64),
        np.empty(states, np.int64),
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
        status = _forward_sequence(tables, m, w, stays, sequence, negligible)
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
