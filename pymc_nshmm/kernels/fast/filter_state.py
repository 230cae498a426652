"""What the forward pass knows after a step, and the pass resumed from there.

The past matters to the future only through the running stay: its state, age and group. So a
`FilterState` stands for the whole past. To resume, its stays are written back as the first rows
of the messages, each entering at its own start and meeting readings of likelihood 1.
"""

from typing import NamedTuple

import numpy as np

from pymc_nshmm.kernels.fast.durations import RESIDUAL, SURVIVAL
from pymc_nshmm.kernels.fast.forward import forward_with_tables
from pymc_nshmm.kernels.fast.messages import (
    DONE,
    Messages,
    ending_mass,
    list_stays,
    new_messages,
    new_stay_list,
)
from pymc_nshmm.kernels.fast.parameters import group_at
from pymc_nshmm.kernels.fast.pruning import NEGLIGIBLE
from pymc_nshmm.kernels.fast.tables import Tables
from pymc_nshmm.kernels.fast.wide import from_log, over, to_log
from pymc_nshmm.kernels.jit import kernel, loop, maker

# Pruning before a `FilterState` allows for futures of up to this many steps.
HORIZON = 10**9


class FilterState(NamedTuple):
    """The posterior over K stays that may be running, sequence by sequence.

    A sequence that has no stay has not begun.
    """

    bounds: np.ndarray  # (S + 1,), where each sequence's stays begin
    states: np.ndarray  # (K,), as are the rest
    ages: np.ndarray  # steps seen so far; always 1 in a state without memory
    groups: np.ndarray  # whose durations the stay follows
    unseen_start: np.ndarray  # whether it is an ongoing first stay
    log_masses: np.ndarray  # log probabilities, which sum to 1 within a sequence


@kernel
def read_filter_state(tables: Tables, m: Messages) -> FilterState:
    """The posterior over (state, age) at each sequence's last step, from a forward pass."""
    n_sequences, n_states = tables.bounds.size - 1, m.entry.shape[1]
    room = n_sequences * n_states
    if not tables.markov:
        for s in range(n_sequences):
            for i in range(n_states):
                room += tables.bounds[s + 1] - m.oldest[tables.bounds[s + 1] - 1, i]
    bounds, log_masses = np.zeros(n_sequences + 1, np.int64), np.empty(room)
    states, ages = np.empty(room, np.int64), np.empty(room, np.int64)
    groups, unseen = np.empty(room, np.int64), np.empty(room, np.bool_)
    stays, k = new_stay_list(tables), 0
    for s in range(n_sequences):
        start, last = tables.bounds[s], tables.bounds[s + 1] - 1
        for i in range(n_states):
            count = 1
            if tables.markov:
                stays.masses[0], stays.ages[0] = ending_mass(tables, m, last, i), 1
            else:
                right_censored = np.bool_(True)
                count = list_stays(
                    tables, m, start, last, i, right_censored, m.emissions[last, i], stays
                )
            for j in range(count):
                if stays.masses[j] != 0:
                    begin = last + 1 - stays.ages[j]
                    states[k], ages[k], log_masses[k] = i, stays.ages[j], to_log(stays.masses[j])
                    groups[k] = group_at(tables.stays, tables.group, begin)
                    unseen[k] = tables.ongoing and begin == start
                    k += 1
        bounds[s + 1] = k
    return FilterState(bounds, states[:k], ages[:k], groups[:k], unseen[:k], log_masses[:k])


@maker
def _rows_of_the_past(now: FilterState, ongoing: bool) -> np.ndarray:
    """(S,) the rows that each sequence's stays need. Only an ongoing stay may begin in row 0."""
    rows = np.zeros(now.bounds.size - 1, np.int64)
    for s in range(rows.size):
        for k in range(now.bounds[s], now.bounds[s + 1]):
            spare = 1 if ongoing and not now.unseen_start[k] else 0
            rows[s] = max(rows[s], now.ages[k] + spare)
    return rows


@loop
def _write_past(tables: Tables, m: Messages, now: FilterState, sequence: int) -> None:
    """Fill a sequence's `m.resumed` rows, and their `tables.group`, with its stays in `now`."""
    start = tables.bounds[sequence]
    last = start + m.resumed[sequence] - 1
    for i in range(m.entry.shape[1]):
        for step in range(start, last + 1):
            m.emissions[step, i], m.entry[step, i] = 1.0, 0.0
        if tables.ongoing:
            m.first[last, i] = 0.0
        if not tables.markov:
            m.oldest[last, i] = last + 1
    for k in range(now.bounds[sequence], now.bounds[sequence + 1]):
        i, age, mass = now.states[k], now.ages[k], from_log(now.log_masses[k])
        begin, table = last + 1 - age, tables.stays[now.groups[k], i]
        if tables.stays.shape[0] > 1:
            tables.group[begin] = now.groups[k]
        # Messages hold a stay without the chance that it lasts this long.
        if now.unseen_start[k]:
            m.first[last, i] = over(mass, table[RESIDUAL, age - 1])
            continue
        m.entry[begin, i] = over(mass, table[SURVIVAL, age - 1])
        if not tables.markov:
            m.oldest[last, i] = min(m.oldest[last, i], begin)


@kernel
def resume_forward(
    tables: Tables, now: FilterState, log_emissions: np.ndarray
) -> tuple[int, FilterState]:
    """Carry the forward pass on from `now`, over new steps with `log_emissions`, (T, N).

    `tables.bounds` and `tables.group` describe those steps. The tables must reach the cap, or one
    step past the oldest stay's age at the end. Returns the pass's status, and the state after the
    new steps; or `now` unless the status is DONE.
    """
    resumed, n_sequences = _rows_of_the_past(now, tables.ongoing), tables.bounds.size - 1
    bounds = tables.bounds.copy()
    for s in range(n_sequences):
        bounds[s + 1] = bounds[s] + resumed[s] + tables.bounds[s + 1] - tables.bounds[s]
    group, table = np.empty(bounds[-1], np.int64), np.empty((bounds[-1], log_emissions.shape[1]))
    for s in range(n_sequences):
        begin = bounds[s] + resumed[s]
        for step in range(bounds[s], begin):
            group[step] = tables.group[tables.bounds[s]]  # unless a stay began there
        for step in range(begin, bounds[s + 1]):
            source = tables.bounds[s] + step - begin
            group[step] = tables.group[source]
            for i in range(table.shape[1]):
                table[step, i] = log_emissions[source, i]

    longer = Tables(
        tables.initial,
        tables.weights,
        tables.stays,
        tables.padded,
        tables.envelope,
        tables.reach,
        group,
        bounds,
        tables.ongoing,
        tables.markov,
    )
    m = new_messages(longer, False, HORIZON)
    for s in range(n_sequences):
        m.resumed[s] = resumed[s]
        if resumed[s] > 0:
            _write_past(longer, m, now, s)
    status = forward_with_tables(longer, table, m, 0, n_sequences, NEGLIGIBLE)
    return status, read_filter_state(longer, m) if status == DONE else now
