"""The stays that may be running at a first or last step, as a `FilterState`.

An ongoing first stay is listed by its true ages, so none has an `unseen_start`. Within a sequence
and a state, stays are listed from young to old.
"""

import math

import numpy as np

from pymc_nshmm.kernels.fast.filter_state import FilterState
from pymc_nshmm.kernels.fast.parameters import Parameters, group_at
from pymc_nshmm.kernels.fast.wide import from_float, times, to_log
from pymc_nshmm.kernels.jit import inlined, kernel, maker
from pymc_nshmm.kernels.switching.first_stays import COUNT, first_stays
from pymc_nshmm.kernels.switching.forward import FIRST_DEPTH
from pymc_nshmm.kernels.switching.lattice import Lattice

# A feed cannot be repeated with less pruning, so it forgets only stays as far behind as this.
FORGOTTEN = 1e-40
# Nats. With this margin, the forward pass that a feed resumes drops no likelier stay.
MARGIN = -math.log(FORGOTTEN) - FIRST_DEPTH


@maker
def _new_state(sequences: int, room: int) -> FilterState:
    states, ages, groups = (
        np.empty(room, np.int64),
        np.empty(room, np.int64),
        np.empty(room, np.int64),
    )
    bounds = np.zeros(sequences + 1, np.int64)
    return FilterState(bounds, states, ages, groups, np.zeros(room, np.bool_), np.empty(room))


@inlined
def _append(now: FilterState, k: int, state: int, age: int, g: int, mass: float) -> int:
    """List a stay at place k, unless its wide `mass` is zero. Returns the next place."""
    if mass == 0:
        return k
    now.states[k], now.ages[k], now.groups[k], now.log_masses[k] = state, age, g, to_log(mass)
    return k + 1


@maker
def _trimmed(now: FilterState) -> FilterState:
    """The stays that were listed, without the spare room."""
    k = now.bounds[-1]
    return FilterState(now.bounds, now[1][:k], now[2][:k], now[3][:k], now[4][:k], now[5][:k])


@kernel
def read_filter_state(p: Parameters, m: Lattice) -> FilterState:
    """The posterior over (state, age) at each sequence's last step, from a forward pass."""
    sequences, states, first = p.bounds.size - 1, m.entry.shape[1], m.first
    room = m.first_masses.size + sequences * states
    for s in range(sequences if m.until.size else 0):
        for i in range(states):
            for last in m.until[i, p.bounds[s] : p.bounds[s + 1]]:
                room += not m.merged[i] and last == p.bounds[s + 1] - 1
    now, k = _new_state(sequences, room), 0
    for s in range(sequences):
        start, last, h = p.bounds[s], p.bounds[s + 1] - 1, first.row[s]
        for i in range(states):
            emission = m.emissions[i, last]
            if m.merged[i]:
                g = group_at(p.durations, p.group, last)
                k = _append(now, k, i, 1, g, times(m.predicted[last, i], emission))
                continue
            for begin in range(last, start - 1, -1):
                if m.until[i, begin] == last:
                    mass = times(m.masses[i, start + last - begin], emission)
                    g = group_at(p.durations, p.group, begin)
                    k = _append(now, k, i, last + 1 - begin, g, mass)
            for n in range(first.sizes[h, i, COUNT] if m.first_until[s, i] == last else 0):
                age, mass = first.ages[h, i, n] + last - start, m.first_masses[s, i, n]
                k = _append(now, k, i, age, first.groups[h], times(mass, emission))
        now.bounds[s + 1] = k
    return _trimmed(now)


@kernel
def first_state(p: Parameters) -> FilterState:
    """The stays that may be running at the first step, if sequence s has row s of `p.initial`."""
    first, (sequences, states) = first_stays(p, 1, -math.log(FORGOTTEN)), p.initial.shape
    now, k = _new_state(sequences, sequences * states * max(first.ages.shape[2], 1)), 0
    for s in range(sequences):
        h, g = first.row[s], p.group[s]
        for i in range(states):
            mass, count = from_float(p.initial[s, i]), first.sizes[h, i, COUNT]
            if count == 0:
                k = _append(now, k, i, 1, g, mass)
            for n in range(count):
                k = _append(now, k, i, first.ages[h, i, n], g, times(mass, first.masses[h, i, n]))
        now.bounds[s + 1] = k
    return _trimmed(now)
