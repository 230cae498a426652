"""The backward pass for any chain, in wide numbers: each end hands its mass down to its starts."""

from typing import NamedTuple

import numpy as np

from pymc_nshmm.kernels.counts import Counts
from pymc_nshmm.kernels.durations import PMF, RESIDUAL
from pymc_nshmm.kernels.jit import inlined, loop, maker, stage
from pymc_nshmm.kernels.messages import (
    Messages,
    Stays,
    ending_mass,
    list_seen,
    list_stays,
    new_stays,
    table_kind,
)
from pymc_nshmm.kernels.parameters import group_at
from pymc_nshmm.kernels.tables import Tables, one_table, weights_index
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


@maker
def new_backward(tables: Tables, occupancy: np.ndarray) -> Backward:
    starts = occupancy if tables.markov else np.empty(occupancy.shape)
    room = np.zeros((3, occupancy.shape[1]))
    return Backward(starts, occupancy, room[0], room[1], room[2], new_stays(tables))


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


@inlined
def _hand_down_floats(
    tables: Tables, m: Messages, b: Backward, g: int, step: int, state: int, counts: Counts
) -> None:
    """`_hand_down` of a switch, where one table holds and floats can hold what matters."""
    i, shares, held = np.uint64(state), b.stays.masses, 0.0
    emission = times(m.emissions[step, i], over(b.ends[i], m.end[step, i]))
    for k in range(list_seen(tables, m, step, state, PMF, emission, b.stays) - 1, -1, -1):
        column, begin = np.uint64(k), np.uint64(step - k)
        share = to_float(shares[column])
        held += share
        counts.stays[g, i, PMF, column] += share
        b.starts[begin, i] += share
        b.occupancy[begin, i] += held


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


@stage
def hand_down_sequence(
    tables: Tables, m: Messages, b: Backward, sequence: int, negligible: float, counts: Counts
) -> None:
    start, stop = max(tables.bounds[sequence], 0), tables.bounds[sequence + 1]
    states, by_age = b.ends.size, tables.weights.shape[1] > 1
    plain = negligible > 0  # as a wide number, it is within the range of floats
    usual = plain and not (by_age or tables.ongoing) and one_table(tables, start, stop)
    g = group_at(tables.stays, tables.group, start)
    for step in range(start, stop):
        for i in range(states):
            b.starts[step, i] = b.occupancy[step, i] = 0.0
    for step in range(stop - 1, start - 1, -1):
        last = step == stop - 1
        _leave(tables, m, b, step, last, plain, counts.weights)
        if tables.markov:
            for i in range(states):
                b.occupancy[step, i] = b.ends[i]
            continue
        for i in range(states):
            if not ((by_age and not last) or less(negligible, b.ends[i])):
                continue
            if usual and not last:
                _hand_down_floats(tables, m, b, g, step, i, counts)
            else:
                _hand_down(tables, m, b, (start, step, stop), i, plain, counts)
        for i in range(states if tables.ongoing else 0):
            b.occupancy[step, i] = plus(b.occupancy[step, i], b.first[i])
    for i in range(states):
        b.first[i] = 0.0
        began = to_float(b.starts[start, i])
        counts.initial[group_at(counts.initial, tables.group, start), i] += began
        if tables.ongoing:
            counts.stays[g, i, RESIDUAL, 0] -= began
