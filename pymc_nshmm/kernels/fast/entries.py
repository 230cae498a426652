"""The mass with which stays start at a step, from what ended at the step before."""

import numpy as np

from pymc_nshmm.kernels.fast.matvec import load_floats, matvec, store_row
from pymc_nshmm.kernels.fast.messages import Messages, StayList, ending_mass, list_stays
from pymc_nshmm.kernels.fast.padding import prefix_mask
from pymc_nshmm.kernels.fast.parameters import group_at
from pymc_nshmm.kernels.fast.tables import Tables, exit_weight
from pymc_nshmm.kernels.fast.wide import TRUSTED, plus, times
from pymc_nshmm.kernels.jit import inlined, loop, stage
from pymc_nshmm.upstream.simd import SIMD_WIDTH, Vector, greater_mask


@loop
def _enter_wide(tables: Tables, m: Messages, step: int, state_block: int) -> None:
    """Redo in wide numbers those entries of a state block that are too small to trust as floats."""
    states = m.entry.shape[1]
    for j in range(state_block * SIMD_WIDTH, min((state_block + 1) * SIMD_WIDTH, states)):
        if not m.entry[step, j] > TRUSTED:
            mass = 0.0
            for i in range(states):
                weight = exit_weight(tables, step, 1, i, j)
                if weight != 0:
                    mass = plus(mass, times(ending_mass(tables, m, step - 1, i), weight))
            m.entry[step, j] = mass


@inlined
def enter(
    tables: Tables,
    m: Messages,
    packed_weights: np.ndarray,
    ending: np.ndarray,
    at: int,
    step: int,
    state_block: int,
) -> Vector:
    """Fill a state block of ``m.entry[step]``, and return it as floats.

    It is the ends of the step before, the floats ``ending[at : at + N]``, times the weights.
    """
    entry = matvec(
        ending, at, packed_weights, group_at(packed_weights, tables.group, step), state_block
    )
    store_row(m.entry, step, state_block, entry)
    if greater_mask(entry, TRUSTED) == prefix_mask(m.entry.shape[1] - state_block * SIMD_WIDTH):
        return entry
    _enter_wide(tables, m, step, state_block)
    return load_floats(m.entry, step, state_block)


@stage
def enter_by_age(tables: Tables, m: Messages, stays: StayList, start: int, step: int) -> None:
    """Fill ``m.entry[step]`` where weights depend on age, so that each stay leaves on its own."""
    states = m.entry.shape[1]
    for j in range(states):
        m.entry[step, j] = 0.0
    for i in range(states):
        emission, right_censored = m.emissions[step - 1, i], np.bool_(False)
        for k in range(list_stays(tables, m, start, step - 1, i, right_censored, emission, stays)):
            for j in range(states):
                weight = exit_weight(tables, step, stays.ages[k], i, j)
                m.entry[step, j] = plus(m.entry[step, j], times(stays.masses[k], weight))


@loop
def enter_first(tables: Tables, m: Messages, start: int) -> None:
    """Fill a sequence's first row of `m.entry`, or of `m.first` if its first stay is ongoing."""
    for i in range(m.entry.shape[1]):
        initial = tables.initial[group_at(tables.initial, tables.group, start), i]
        m.entry[start, i] = 0.0 if tables.ongoing else initial
        if tables.ongoing:
            m.first[start, i] = initial
