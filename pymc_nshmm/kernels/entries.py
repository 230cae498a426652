"""The mass with which stays start at a step, from what ended at the step before."""

import numpy as np

from pymc_nshmm.kernels.jit import inlined, loop, stage
from pymc_nshmm.kernels.lanes import LANES, Lanes, above, first_bits
from pymc_nshmm.kernels.messages import Messages, Stays, ending_mass, list_stays
from pymc_nshmm.kernels.mixing import floats_at, mix, put
from pymc_nshmm.kernels.parameters import group_at
from pymc_nshmm.kernels.tables import Tables, exit_weight
from pymc_nshmm.kernels.wide import TRUSTED, plus, times


@loop
def _enter_carefully(tables: Tables, m: Messages, step: int, panel: int) -> None:
    states = m.entry.shape[1]
    for j in range(panel * LANES, min((panel + 1) * LANES, states)):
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
    laid: np.ndarray,
    ending: np.ndarray,
    at: int,
    step: int,
    panel: int,
) -> Lanes:
    """Fill a panel's entries, given the ends as floats from `at` on, and return them as floats."""
    entry = mix(ending, at, laid, group_at(laid, tables.group, step), panel)
    put(m.entry, step, panel, entry)
    if above(entry, TRUSTED) == first_bits(m.entry.shape[1] - panel * LANES):
        return entry
    _enter_carefully(tables, m, step, panel)
    return floats_at(m.entry, step, panel)


@stage
def enter_by_age(tables: Tables, m: Messages, stays: Stays, start: int, step: int) -> None:
    states = m.entry.shape[1]
    for j in range(states):
        m.entry[step, j] = 0.0
    for i in range(states):
        emission, cut_off = m.emissions[step - 1, i], np.bool_(False)
        for k in range(list_stays(tables, m, start, step - 1, i, cut_off, emission, stays)):
            for j in range(states):
                weight = exit_weight(tables, step, stays.ages[k], i, j)
                m.entry[step, j] = plus(m.entry[step, j], times(stays.masses[k], weight))


@loop
def enter_first(tables: Tables, m: Messages, start: int) -> None:
    for i in range(m.entry.shape[1]):
        initial = tables.initial[group_at(tables.initial, tables.group, start), i]
        m.entry[start, i] = 0.0 if tables.ongoing else initial
        if tables.ongoing:
            m.first[start, i] = initial
