"""The backward pass: hand the posterior mass of each stay's end down to where it began."""

from typing import NamedTuple

import numpy as np

from pymc_nshmm.kernels.counts import Counts
from pymc_nshmm.kernels.durations import PMF, RESIDUAL
from pymc_nshmm.kernels.forward import MANY_STATES, NEGLIGIBLE
from pymc_nshmm.kernels.jit import inlined, kernel, loop, vectorised
from pymc_nshmm.kernels.messages import (
    Messages,
    Stays,
    ending_mass,
    list_stays,
    new_stays,
    table_kind,
)
from pymc_nshmm.kernels.parameters import group_at
from pymc_nshmm.kernels.tables import BLOCK, Tables, one_table, weights_index
from pymc_nshmm.kernels.wide import (
    from_float,
    less,
    over,
    plus,
    times,
    to_float,
)


class Backward(NamedTuple):
    starts: np.ndarray  # (T, N), the posterior that a stay starts here
    occupancy: np.ndarray  # (T, N)
    future: np.ndarray  # (N,), the likelihood of later readings if a stay starts at the next step
    ends: np.ndarray  # (N,), the posterior that a stay ends at this step
    first: np.ndarray  # (N,), the posterior that an ongoing first stay lasts to this step
    stays: Stays


@loop
def _leave_carefully(
    weights: np.ndarray, future: np.ndarray, mass: float, exits: np.ndarray
) -> float:
    """The posterior of a forward mass that leaves through a row of weights, counted by exit."""
    posterior = 0.0
    for j in range(future.size):
        share = times(mass, times(from_float(weights[j]), future[j]))
        exits[j] += to_float(share)
        posterior = plus(posterior, share)
    return posterior


@vectorised
def _leave_many(
    weights: np.ndarray, future: np.ndarray, ends: np.ndarray, exits: np.ndarray
) -> None:
    for i in range(future.size):
        onward, mass = 0.0, ends[i]
        for j in range(future.size):
            share = weights[i, j] * future[j]
            exits[i, j] += mass * share
            onward += share
        ends[i] = mass * onward


@inlined
def _leave_plainly(tables: Tables, m: Messages, b: Backward, step: int, exits: np.ndarray) -> bool:
    """The posterior of each end at a step, in floats; False if that could lose anything."""
    states, g = b.ends.size, group_at(tables.weights, tables.group, step + 1)
    for j in range(states):
        began, entry = b.starts[step + 1, j], m.entry[step + 1, j]
        if not entry > 1e-100 and began != 0:
            return False
        b.future[j] = began / entry if began > 1e-100 else 0.0
        if tables.markov:
            b.ends[j] = max(m.entry[step, j], 0.0) * max(m.emissions[step, j], 0.0)
            if -1 < m.emissions[step, j] < 0 or m.emissions[step, j] > 1e20:
                return False
        else:
            b.ends[j] = max(m.end[step, j], 0.0)
    if states >= MANY_STATES:
        _leave_many(tables.weights[g, 0], b.future, b.ends, exits[g, 0])
        return True
    for i in range(states):
        onward, mass = 0.0, b.ends[i]
        for j in range(states):
            share = tables.weights[g, 0, i, j] * b.future[j]
            exits[g, 0, i, j] += mass * share
            onward += share
        b.ends[i] = mass * onward
    return True


@inlined
def _hand_down_plainly(
    tables: Tables, m: Messages, b: Backward, g: int, step: int, state: int, counts: np.ndarray
) -> bool:
    """Share an end among its starts in floats; False if the shares do not add up to it."""
    end, masses, i = m.end[step, state], b.stays.masses, np.uint64(state)
    if end < 1e-100:
        return False
    enough = end * (1 - 1e-14 - NEGLIGIBLE / b.ends[state])
    found, run, count = 0.0, 1.0, 0
    for age in range(step + 1 - m.oldest[step, state]):
        begin = np.uint64(step - age)
        run *= max(m.emissions[begin, i], 0.0)
        mass = max(m.entry[begin, i], 0.0) * tables.padded[g, i, PMF, BLOCK + age] * run
        masses[age], found, count = mass, found + mass, age + 1
        if found > enough:
            break
    if not enough < found < 2 * end:
        return False
    gain, held = b.ends[state] / found, 0.0
    for k in range(count):
        column = np.uint64(count - 1 - k)
        begin, share = np.uint64(step) - column, masses[column] * gain
        held += share
        counts[g, i, PMF, column] += share
        b.starts[begin, i] += share
        b.occupancy[begin, i] += held
    return True


@loop
def _hand_down(
    tables: Tables,
    m: Messages,
    b: Backward,
    edges: tuple[int, int, int],
    state: int,
    plain: bool,
    counts: Counts,
) -> None:
    """Share an end among its starts, whatever the tables and the range of the numbers."""
    start, step, stop = edges
    last, stays = step == stop - 1, b.stays
    each_age = tables.weights.shape[1] > 1 and not last
    gain = 1.0 if each_age else over(b.ends[state], m.end[step, state])
    emission, held = times(m.emissions[step, state], gain), 0.0
    for k in range(list_stays(tables, m, start, step, state, last, emission, stays) - 1, -1, -1):
        age, share = stays.ages[k], stays.masses[k]
        if each_age:
            g, age_class = weights_index(tables, step + 1, age)
            weights, exits = tables.weights[g, age_class], counts.weights[g, age_class]
            share = _leave_carefully(weights[state], b.future, share, exits[state])
        share = to_float(share) if plain else share
        begin, kind = max(step + 1 - age, start), table_kind(tables, start, step, age, last)
        g = group_at(tables.stays, tables.group, begin)
        counts.stays[g, state, kind, age - 1] += to_float(share)
        b.starts[begin, state] = plus(b.starts[begin, state], share)
        if tables.ongoing and begin == start:
            b.first[state] = plus(b.first[state], share)
        else:
            held = plus(held, share)
            b.occupancy[begin, state] = plus(b.occupancy[begin, state], held)


@loop
def _leave(
    tables: Tables, m: Messages, b: Backward, step: int, last: bool, plain: bool, exits: np.ndarray
) -> None:
    """The future given each entry after a step, and the posterior of each end at it."""
    for j in range(0 if last else b.ends.size):
        b.future[j] = over(b.starts[step + 1, j], m.entry[step + 1, j])
    for i in range(b.ends.size):
        mass = ending_mass(tables, m, step, i)
        if not last and tables.weights.shape[1] == 1:
            g = group_at(tables.weights, tables.group, step + 1)
            mass = _leave_carefully(tables.weights[g, 0, i], b.future, mass, exits[g, 0, i])
        b.ends[i] = to_float(mass) if plain else mass


@loop
def _smooth_sequence(
    tables: Tables, m: Messages, b: Backward, sequence: int, negligible: float, counts: Counts
) -> None:
    start, stop = max(tables.bounds[sequence], 0), tables.bounds[sequence + 1]
    states, by_age = b.ends.size, tables.weights.shape[1] > 1
    plain = negligible >= NEGLIGIBLE
    simple = plain and not by_age and one_table(tables, start, stop)
    g = group_at(tables.stays, tables.group, start)
    for step in range(stop - 1, start - 1, -1):
        last = step == stop - 1
        if last or by_age or not (plain and _leave_plainly(tables, m, b, step, counts.weights)):
            _leave(tables, m, b, step, last, plain, counts.weights)
        if tables.markov:
            for i in range(states):
                b.occupancy[step, i] = b.ends[i]
            continue
        for i in range(states):
            if not (by_age and not last) and not less(negligible, b.ends[i]):
                continue
            if last or not (simple and _hand_down_plainly(tables, m, b, g, step, i, counts.stays)):
                _hand_down(tables, m, b, (start, step, stop), i, plain, counts)
        for i in range(states if tables.ongoing else 0):
            b.occupancy[step, i] = plus(b.occupancy[step, i], b.first[i])
    for i in range(states):
        b.first[i] = 0.0
        began = to_float(b.starts[start, i])
        counts.initial[group_at(counts.initial, tables.group, start), i] += began
        if tables.ongoing:
            counts.stays[g, i, RESIDUAL, 0] -= began


@kernel
def smooth(
    tables: Tables, m: Messages, negligible: float, counts: Counts, occupancy: np.ndarray
) -> None:
    """Add the state probabilities to `occupancy`, which is zero, and their counts to `counts`.

    Stay ends with a posterior below `negligible` are not handed down. If it is below NEGLIGIBLE,
    the probabilities are wide numbers, and the smallest keep their digits.
    """
    starts = occupancy if tables.markov else np.zeros(m.entry.shape)
    room = np.zeros((3, m.entry.shape[1]))
    b = Backward(starts, occupancy, room[0], room[1], room[2], new_stays(tables))
    for sequence in range(tables.bounds.size - 1):
        _smooth_sequence(tables, m, b, sequence, negligible, counts)
