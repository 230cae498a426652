"""What the forward pass knows after a step.

The past matters to the future only through the running stay: its state, age and group. So a
`FilterState` stands for the whole past. Forecasts, waits and live feeds start from one.
"""

from typing import NamedTuple

import numpy as np

from pymc_nshmm.kernels.fast.messages import (
    Messages,
    ending_mass,
    list_stays,
    new_stay_list,
)
from pymc_nshmm.kernels.fast.parameters import group_at
from pymc_nshmm.kernels.fast.tables import Tables
from pymc_nshmm.kernels.fast.wide import to_log
from pymc_nshmm.kernels.jit import kernel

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
