"""The forward pass: what starts and what ends at each step, in O(TN) memory."""

import numpy as np

from pymc_nshmm.kernels.durations import PMF, SURVIVAL
from pymc_nshmm.kernels.jit import inlined, kernel, loop, spliced, vectorised
from pymc_nshmm.kernels.messages import (
    Messages,
    Stays,
    ending_mass,
    list_stays,
    new_stays,
    sum_listed,
)
from pymc_nshmm.kernels.parameters import Parameters, group_at, longest_sequence
from pymc_nshmm.kernels.tables import BLOCK, Tables, build_tables, exit_weight
from pymc_nshmm.kernels.wide import (
    TRUSTED,
    from_logs_in_place,
    over,
    plus,
    times,
    to_log,
)
from pymc_nshmm.kernels.window import (
    STATE,
    Window,
    add_entry,
    refresh,
    start_block,
    start_sequence,
    state_mass,
)

# A stay is dropped once it is provably below this share of a younger one, now and for ever.
NEGLIGIBLE = 1e-18


# A pass returns one of these, or the step at which the data became impossible.
DONE, TOO_NARROW, NOT_A_NUMBER = -1, -2, -3


FADED = 1e-60  # entries all below this call for a change of scale


MANY_STATES = 12  # from here on, loops over states are long enough to vectorise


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
def _rescale(tables: Tables, m: Messages, stays: Stays, sequence: int, step: int) -> bool:
    """Bring the mass of all states after a step back to 1; False if there is none."""
    start, stop = tables.bounds[sequence], tables.bounds[sequence + 1]
    states, mass = m.entry.shape[1], 0.0
    for i in range(states):
        held = m.entry[step, i]
        if not tables.markov:
            held = sum_listed(tables, m, stays, start, step, i, True)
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
    start_sequence(tables, m, w, start, stop)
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
    shared = start_sequence(tables, m, w, start, stop)
    for step in range(start, stop):
        for i in range(states):
            own, ending, held = w.states[i], 0.0, 0.0
            m.oldest[step, i] = max(own.oldest, step + 1 - own.span)
            if shared:
                if step - own.block >= BLOCK:
                    start_block(tables, m, w, start, step, i)
                unit = 1 / own.scale
                entry = w.entries[i, np.uint64(step - start)] = max(m.entry[step, i], 0.0) * unit
                own.doubt += unit
                ending = add_entry(own, entry, step - own.block, PMF)
                if predict:
                    held = add_entry(own, entry, step - own.block, SURVIVAL)
            if predict:
                m.predicted[step, i] = state_mass(
                    tables, m, stays, own, held, start, step, i, SURVIVAL
                )
            ending = state_mass(tables, m, stays, own, ending, start, step, i, PMF)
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
            if stale and not refresh(tables, m, w, start, step, i, negligible):
                return TOO_NARROW
    return DONE


@spliced
def _forward_pass(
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
        status = _forward_pass(tables, log_emissions, m, first, last, negligible)
        if status != TOO_NARROW:
            return status, tables
        width = 4 * tables.stays.shape[3]
