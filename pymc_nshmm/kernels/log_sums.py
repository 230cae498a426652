"""Sums over a state's live stays in log space, for those that plain floats cannot hold.

The logs are brought up to date only when they are asked for.
"""

import math
from typing import NamedTuple

import numpy as np

from pymc_nshmm.kernels.jit import maker, stage
from pymc_nshmm.kernels.lanes import LANES, above, larger, largest, load, spread, store, summed
from pymc_nshmm.kernels.messages import Messages
from pymc_nshmm.kernels.parameters import group_at, longest_sequence
from pymc_nshmm.kernels.tables import Tables
from pymc_nshmm.kernels.wide import from_log, lanes_from_logs, to_log

UNSEEN = 60.0  # nats; a million terms this far below the largest do not change a sum


class Logs(NamedTuple):
    masses: np.ndarray  # (N, room), of each start, the latest first, before the reading at `step`
    step: np.ndarray  # (N,)
    stays: np.ndarray  # (N, 2, room), the table of `group`
    group: np.ndarray  # (N,)


@maker
def new_logs(tables: Tables) -> Logs:
    states, unset = tables.stays.shape[1], np.full(2 * tables.stays.shape[1], -1)
    return Logs(
        np.empty((states, longest_sequence(tables.bounds) + LANES)),
        unset[:states],
        np.empty((states, 2, tables.stays.shape[3] + LANES)),
        unset[states:],
    )


@stage
def sum_logs(
    tables: Tables, m: Messages, logs: Logs, start: int, step: int, state: int, kind: int
) -> float:
    """The wide mass under one row of the table, before a step's reading. Steps may not go back."""
    g, width = group_at(tables.stays, tables.group, start), tables.stays.shape[3]
    if logs.group[state] != g:
        logs.group[state] = g
        for row in range(2):
            for d in range(width + LANES):
                mass = tables.stays[g, state, row, d] if d < width else 0.0
                logs.stays[state, row, d] = to_log(mass)

    live = step + 1 - m.oldest[step, state]
    youngest = logs.masses.shape[1] - LANES - 1 - (step - start)
    fresh, run = min(step - logs.step[state], live), 0.0
    for age in range(fresh):
        logs.masses[state, youngest + age] = to_log(m.entry[step - age, state]) + run
        run += to_log(m.emissions[step - age - 1, state]) if age + 1 < live else 0.0
    logs.step[state] = step
    at = state * logs.masses.shape[1] + youngest
    store(logs.masses, at + live, -np.inf)
    for r in range(fresh, live, LANES):
        store(logs.masses, at + r, load(logs.masses, at + r) + run)

    table, tops = (2 * state + kind) * logs.stays.shape[2], spread(-np.inf)
    for r in range(0, live, LANES):
        tops = larger(load(logs.masses, at + r) + load(logs.stays, table + r), tops)
    top, total = largest(tops), spread(0.0)
    if top == -np.inf:
        return 0.0
    for r in range(0, live, LANES):
        terms = load(logs.masses, at + r) + load(logs.stays, table + r) - top
        if above(terms, -UNSEEN):
            total += lanes_from_logs(larger(terms, -UNSEEN))
    return from_log(top + math.log(summed(total)))
