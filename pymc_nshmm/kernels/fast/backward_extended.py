"""The backward pass for any chain, in wide numbers.

Going back in time, the posterior probability of each end is distributed among the stays that
make it up, in proportion to their forward masses (Guédon 2003). It is slower than
`backward_scaled`, but takes weights by age and several duration tables, and cannot underflow.
"""

from typing import NamedTuple

import numpy as np

from pymc_nshmm.kernels.fast.counts import Counts
from pymc_nshmm.kernels.fast.durations import PMF, RESIDUAL
from pymc_nshmm.kernels.fast.messages import (
    Messages,
    StayList,
    ending_mass,
    list_fresh,
    list_stays,
    new_stay_list,
    table_kind,
)
from pymc_nshmm.kernels.fast.parameters import group_at
from pymc_nshmm.kernels.fast.tables import Tables, one_table, weights_index
from pymc_nshmm.kernels.fast.wide import (
    from_float,
    less,
    over,
    plus,
    times,
    to_float,
)
from pymc_nshmm.kernels.jit import inlined, loop, maker, stage


class ExtendedWorkspace(NamedTuple):
    """Posterior probabilities as wide numbers, or as floats where those hold all that matters."""

    starts: np.ndarray  # (T, N), the posterior that a stay starts here
    occupancy: np.ndarray  # (T, N)
    future: np.ndarray  # (N,), the likelihood of later readings if a stay starts at the next step
    ends: np.ndarray  # (N,), the posterior that a stay ends at this step
    first: np.ndarray  # (N,), the posterior that an ongoing first stay lasts to this step
    stays: StayList


@maker
def new_extended_workspace(tables: Tables, occupancy: np.ndarray) -> ExtendedWorkspace:
    """A workspace whose pass fills `occupancy`, (T, N)."""
    starts = occupancy if tables.markov else np.empty(occupancy.shape)
    room = np.zeros((3, occupancy.shape[1]))
    return ExtendedWorkspace(starts, occupancy, room[0], room[1], room[2], new_stay_list(tables))


@loop
def _count_exits(weights: np.ndarray, future: np.ndarray, mass: float, exits: np.ndarray) -> float:
    """The posterior of a forward `mass` that leaves through a row of `weights`, (N,).

    Each destination's share, weighted by its `future`, (N,), is added to `exits`, (N,).
    """
    posterior = 0.0
    for j in range(future.size):
        share = times(mass, times(from_float(weights[j]), future[j]))
        exits[j] += to_float(share)
        posterior = plus(posterior, share)
    return posterior


@loop
def _distribute_end(
    tables: Tables,
    m: Messages,
    work: ExtendedWorkspace,
    edges: tuple[int, int, int],
    state: int,
    as_floats: bool,
    counts: Counts,
) -> None:
    """Add the posterior of each stay that ends in `state` to the starts, occupancy and counts.

    `edges` is the sequence's start, the step of the end, and the sequence's stop.
    """
    start, step, stop = edges
    last, stays = step == stop - 1, work.stays
    each_age = tables.weights.shape[1] > 1 and not last
    gain = 1.0 if each_age else over(work.ends[state], m.end[step, state])
    emission, occupied = times(m.emissions[step, state], gain), 0.0
    for k in range(list_stays(tables, m, start, step, state, last, emission, stays) - 1, -1, -1):
        age, share = stays.ages[k], stays.masses[k]
        if each_age:
            g, age_class = weights_index(tables, step + 1, age)
            weights, exits = tables.weights[g, age_class], counts.weights[g, age_class]
            share = _count_exits(weights[state], work.future, share, exits[state])
        share = to_float(share) if as_floats else share
        begin, kind = max(step + 1 - age, start), table_kind(tables, start, step, age, last)
        g = group_at(tables.stays, tables.group, begin)
        counts.stays[g, state, kind, age - 1] += to_float(share)
        work.starts[begin, state] = plus(work.starts[begin, state], share)
        if tables.ongoing and begin == start:
            work.first[state] = plus(work.first[state], share)
        else:
            occupied = plus(occupied, share)
            work.occupancy[begin, state] = plus(work.occupancy[begin, state], occupied)


@inlined
def _distribute_end_floats(
    tables: Tables,
    m: Messages,
    work: ExtendedWorkspace,
    g: int,
    step: int,
    state: int,
    counts: Counts,
) -> None:
    """`_distribute_end` for a switch, given one table and posteriors that floats can hold."""
    i, shares, occupied = np.uint64(state), work.stays.masses, 0.0
    emission = times(m.emissions[step, i], over(work.ends[i], m.end[step, i]))
    for k in range(list_fresh(tables, m, step, state, PMF, emission, work.stays) - 1, -1, -1):
        column, begin = np.uint64(k), np.uint64(step - k)
        share = to_float(shares[column])
        occupied += share
        counts.stays[g, i, PMF, column] += share
        work.starts[begin, i] += share
        work.occupancy[begin, i] += occupied


@loop
def _end_posteriors(
    tables: Tables,
    m: Messages,
    work: ExtendedWorkspace,
    step: int,
    last: bool,
    as_floats: bool,
    exits: np.ndarray,
) -> None:
    """Set `work.future` for the next step and `work.ends` for this one, and count the switches.

    `exits` is (G, A, N, N). With weights by age, `_distribute_end` counts the switches instead.
    """
    if not last:
        for j in range(work.ends.size):
            work.future[j] = over(work.starts[step + 1, j], m.entry[step + 1, j])
    for i in range(work.ends.size):
        mass = ending_mass(tables, m, step, i)
        if not last and tables.weights.shape[1] == 1:
            g = group_at(tables.weights, tables.group, step + 1)
            mass = _count_exits(tables.weights[g, 0, i], work.future, mass, exits[g, 0, i])
        work.ends[i] = to_float(mass) if as_floats else mass


@stage
def backward_extended(
    tables: Tables,
    m: Messages,
    work: ExtendedWorkspace,
    sequence: int,
    negligible: float,
    counts: Counts,
) -> None:
    """Fill a sequence's rows of `work.occupancy`, and add its expected counts to `counts`.

    Ends with a posterior below `negligible`, a wide number, are skipped.
    """
    start, stop = max(tables.bounds[sequence], 0), tables.bounds[sequence + 1]
    states, by_age = work.ends.size, tables.weights.shape[1] > 1
    as_floats = negligible > 0  # as a wide number, it is within the range of floats
    fast_path = as_floats and not by_age and one_table(tables, start, stop)
    g = group_at(tables.stays, tables.group, start)
    for step in range(start, stop):
        for i in range(states):
            work.starts[step, i] = work.occupancy[step, i] = 0.0
    for step in range(stop - 1, start - 1, -1):
        last = step == stop - 1
        _end_posteriors(tables, m, work, step, last, as_floats, counts.weights)
        if tables.markov:
            for i in range(states):
                work.occupancy[step, i] = work.ends[i]
            continue
        for i in range(states):
            if not ((by_age and not last) or less(negligible, work.ends[i])):
                continue
            if fast_path and not last and not (tables.ongoing and m.first[step, i] != 0):
                _distribute_end_floats(tables, m, work, g, step, i, counts)
            else:
                _distribute_end(tables, m, work, (start, step, stop), i, as_floats, counts)
        if tables.ongoing:
            for i in range(states):
                work.occupancy[step, i] = plus(work.occupancy[step, i], work.first[i])
    for i in range(states):
        work.first[i] = 0.0
        began = to_float(work.starts[start, i])
        counts.initial[group_at(counts.initial, tables.group, start), i] += began
        if tables.ongoing:
            counts.stays[g, i, RESIDUAL, 0] -= began
