"""Sums over a state's live stays in log space, for those that plain floats cannot hold.

The logs are brought up to date only when they are asked for.
"""

import math
from typing import NamedTuple

import numpy as np

from pymc_nshmm.kernels.fast.messages import Messages
from pymc_nshmm.kernels.fast.parameters import group_at, longest_sequence
from pymc_nshmm.kernels.fast.tables import Tables
from pymc_nshmm.kernels.fast.wide import from_log, to_log, vector_from_logs
from pymc_nshmm.kernels.jit import maker, stage
from pymc_nshmm.upstream.simd import (
    SIMD_WIDTH,
    greater_mask,
    load,
    maximum,
    reduce_max,
    reduce_sum,
    splat,
    store,
)

LOG_CUTOFF = 60.0  # nats; a million terms this far below the largest do not change a sum


class LogWorkspace(NamedTuple):
    """The logs of each state's live stays and of its duration table."""

    masses: np.ndarray  # (N, T + padding), by start, the latest first, before `step`'s reading
    step: np.ndarray  # (N,), at which `masses` was last brought up to date
    stays: np.ndarray  # (N, 2, D + padding), the logs of PMF and SURVIVAL in `group`
    group: np.ndarray  # (N,)


@maker
def new_log_workspace(tables: Tables) -> LogWorkspace:
    """A workspace that holds no step and no group yet."""
    states, unset = tables.stays.shape[1], np.full(2 * tables.stays.shape[1], -1)
    starts = 0 if tables.markov else longest_sequence(tables.bounds)  # a plain HMM sums no stays
    return LogWorkspace(
        np.empty((states, starts + SIMD_WIDTH)),
        unset[:states],
        np.empty((states, 2, tables.stays.shape[3] + SIMD_WIDTH)),
        unset[states:],
    )


@stage
def sum_logs(
    tables: Tables, m: Messages, logs: LogWorkspace, start: int, step: int, state: int, kind: int
) -> float:
    """A state's live stays summed under the row `kind`, as a wide number, before a step's reading.

    Between calls for one state, `step` may not go back.
    """
    g, width = group_at(tables.stays, tables.group, start), tables.stays.shape[3]
    if logs.group[state] != g:
        logs.group[state] = g
        for row in range(2):
            for d in range(width + SIMD_WIDTH):
                mass = tables.stays[g, state, row, d] if d < width else 0.0
                logs.stays[state, row, d] = to_log(mass)

    live = step + 1 - m.oldest[step, state]
    youngest = logs.masses.shape[1] - SIMD_WIDTH - 1 - (step - start)
    fresh, run = min(step - logs.step[state], live), 0.0
    for age in range(fresh):
        logs.masses[state, youngest + age] = to_log(m.entry[step - age, state]) + run
        run += to_log(m.emissions[step - age - 1, state]) if age + 1 < live else 0.0
    logs.step[state] = step
    at = state * logs.masses.shape[1] + youngest
    store(logs.masses, at + live, -np.inf)
    for r in range(fresh, live, SIMD_WIDTH):
        store(logs.masses, at + r, load(logs.masses, at + r) + run)

    table, tops = (2 * state + kind) * logs.stays.shape[2], splat(-np.inf)
    for r in range(0, live, SIMD_WIDTH):
        tops = maximum(load(logs.masses, at + r) + load(logs.stays, table + r), tops)
    top, total = reduce_max(tops), splat(0.0)
    if top == -np.inf:
        return 0.0
    for r in range(0, live, SIMD_WIDTH):
        terms = load(logs.masses, at + r) + load(logs.stays, table + r) - top
        if greater_mask(terms, -LOG_CUTOFF):
            total += vector_from_logs(maximum(terms, -LOG_CUTOFF))
    return from_log(top + math.log(reduce_sum(total)))
