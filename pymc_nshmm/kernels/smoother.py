"""The backward pass: hand the posterior mass of each stay's end down to where it began."""

import numpy as np

from pymc_nshmm.kernels.counts import Counts
from pymc_nshmm.kernels.durations import RESIDUAL
from pymc_nshmm.kernels.forward import (
    Messages,
    Stays,
    ending_mass,
    list_stays,
    new_stays,
    table_kind,
)
from pymc_nshmm.kernels.jit import inlined, kernel, loop, vectorised
from pymc_nshmm.kernels.parameters import group_at
from pymc_nshmm.kernels.tables import Tables, weights_index
from pymc_nshmm.kernels.wide import (
    TRUSTED,
    from_float,
    less,
    over,
    plus,
    times,
    to_float,
)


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
def _leave_plainly(
    weights: np.ndarray, future: np.ndarray, ending: np.ndarray, exits: np.ndarray, out: np.ndarray
) -> None:
    """`_leave_carefully` for every state at once, in floats, short of the product with its mass."""
    for i in range(future.size):
        onward, mass = 0.0, ending[i]
        for j in range(future.size):
            share = weights[i, j] * future[j]
            exits[i, j] += mass * share
            onward += share
        out[i] = onward


@inlined
def _posterior_ends(
    tables: Tables, m: Messages, step: int, room: np.ndarray, exits: np.ndarray
) -> None:
    """Turn `room[0]`, the future given an entry after `step`, into the posterior of each end."""
    future, plain, ending, ends = room[0], room[1], room[2], room[3]
    g = group_at(tables.weights, tables.group, step + 1)
    moderate = True
    for i in range(future.size):
        moderate &= not (-1 < future[i] < 0 or future[i] > 1e100)
        plain[i] = max(future[i], 0.0)
        ending[i] = to_float(ending_mass(tables, m, step, i))
    if moderate:
        _leave_plainly(tables.weights[g, 0], plain, ending, exits[g, 0], ends)
    for i in range(future.size):
        mass = ending_mass(tables, m, step, i)
        if moderate and ends[i] > TRUSTED:
            ends[i] = times(mass, from_float(ends[i]))
        else:
            tally = room[4] if moderate else exits[g, 0, i]
            ends[i] = _leave_carefully(tables.weights[g, 0, i], future, mass, tally)


@loop
def _smooth_sequence(
    tables: Tables,
    m: Messages,
    stays: Stays,
    sequence: int,
    negligible: float,
    room: np.ndarray,
    starts: np.ndarray,
    occupancy: np.ndarray,
    counts: Counts,
) -> None:
    start, stop = tables.bounds[sequence], tables.bounds[sequence + 1]
    states, by_age = occupancy.shape[1], tables.weights.shape[1] > 1
    future, ends = room[0], room[3]
    for step in range(stop - 1, start - 1, -1):
        last = step == stop - 1
        if last:
            for i in range(states):
                ends[i] = ending_mass(tables, m, step, i)
        else:
            for j in range(states):
                future[j] = over(starts[step + 1, j], m.entry[step + 1, j])
            if not by_age:
                _posterior_ends(tables, m, step, room, counts.weights)
        if tables.markov:
            for i in range(states):
                occupancy[step, i] = ends[i]
            continue
        for i in range(states):
            each_age = by_age and not last
            if not each_age and not less(negligible, ends[i]):
                continue
            gain = 1.0 if each_age else over(ends[i], m.end[step, i])
            emission = times(m.emissions[step, i], gain)
            count = list_stays(tables, m, start, step, i, last, emission, stays)
            held, begin = 0.0, step
            for k in range(count - 1, -1, -1):
                age, share = stays.ages[k], stays.masses[k]
                if each_age:
                    g, age_class = weights_index(tables, step + 1, age)
                    weights, exits = tables.weights[g, age_class], counts.weights[g, age_class]
                    share = _leave_carefully(weights[i], future, share, exits[i])
                begin = max(step + 1 - age, start)
                kind = table_kind(tables, start, step, age, last)
                g = group_at(tables.stays, tables.group, begin)
                counts.stays[g, i, kind, age - 1] += to_float(share)
                starts[begin, i] = plus(starts[begin, i], share)
                if tables.ongoing and begin == start:
                    room[5, i] = plus(room[5, i], share)
                else:
                    held = plus(held, share)
                    occupancy[begin, i] = plus(occupancy[begin, i], held)
        for i in range(states if tables.ongoing else 0):
            occupancy[step, i] = plus(occupancy[step, i], room[5, i])
    for i in range(states):
        room[5, i] = 0.0
        began = to_float(starts[start, i])
        counts.initial[group_at(counts.initial, tables.group, start), i] += began
        if tables.ongoing:
            counts.stays[group_at(tables.stays, tables.group, start), i, RESIDUAL, 0] -= began


@kernel
def smooth(tables: Tables, m: Messages, negligible: float, counts: Counts) -> np.ndarray:
    """Wide state probabilities, (T, N); the expected counts are added to `counts`.

    Stay ends with a posterior below `negligible` are not handed down.
    """
    occupancy = np.empty(m.entry.shape) if tables.markov else np.zeros(m.entry.shape)
    starts = occupancy if tables.markov else np.zeros(m.entry.shape)
    stays, room = new_stays(tables), np.zeros((6, m.entry.shape[1]))
    for sequence in range(tables.bounds.size - 1):
        _smooth_sequence(tables, m, stays, sequence, negligible, room, starts, occupancy, counts)
    return occupancy


@loop
def normalise_rows(masses: np.ndarray) -> None:
    """Turn each row of wide masses into plain probabilities."""
    for step in range(masses.shape[0]):
        whole = 0.0
        for i in range(masses.shape[1]):
            whole = plus(whole, masses[step, i])
        for i in range(masses.shape[1]):
            masses[step, i] = to_float(over(masses[step, i], whole))
