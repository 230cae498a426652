"""The mass with which stays start at a step, from what ended at the step before."""

import numpy as np

from pymc_nshmm.kernels.fast.log_sums import LOG_CUTOFF
from pymc_nshmm.kernels.fast.matvec import load_floats, matvec, store_row
from pymc_nshmm.kernels.fast.messages import Messages, StayList, ending_mass, list_stays
from pymc_nshmm.kernels.fast.padding import prefix_mask
from pymc_nshmm.kernels.fast.parameters import group_at
from pymc_nshmm.kernels.fast.tables import Tables, exit_weight
from pymc_nshmm.kernels.fast.wide import TRUSTED, plus, times
from pymc_nshmm.kernels.jit import inlined, loop, stage
from pymc_nshmm.upstream.simd import SIMD_WIDTH, Vector, greater_mask


@inlined
def _cannot_show(end: float, mass: float) -> bool:
    """Whether both are kept as logs, and `end` times any weight adds nothing to `mass`."""
    return mass < -1 and end < mass - LOG_CUTOFF


@inlined
def _sum_ends(tables: Tables, m: Messages, step: int, following: int) -> float:
    """The wide mass that enters the state `following` at a step."""
    mass = 0.0
    for i in range(m.entry.shape[1]):
        weight = exit_weight(tables, step, 1, i, following)
        if weight != 0:
            end = ending_mass(tables, m, step - 1, i)
            mass = mass if _cannot_show(end, mass) else plus(mass, times(end, weight))
    return mass


@loop
def _enter_wide(tables: Tables, m: Messages, step: int, state_block: int) -> None:
    """Redo in wide numbers those entries of a state block that are too small to trust as floats."""
    states = m.entry.shape[1]
    # While the likeliest stay is too young to end, all ends are logs, and one outweighs the rest.
    leader, top, second = 0, -np.inf, -np.inf
    if not tables.markov:
        for i in range(states):
            end = m.end[step - 1, i]
            if end != 0:
                second = max(second, min(top, end))
                if end > top:
                    leader, top = i, end
    for j in range(state_block * SIMD_WIDTH, min((state_block + 1) * SIMD_WIDTH, states)):
        if not m.entry[step, j] > TRUSTED:
            mass = times(top, exit_weight(tables, step, 1, leader, j)) if top > -np.inf else 0.0
            if not _cannot_show(second, mass):
                mass = _sum_ends(tables, m, step, j)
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
