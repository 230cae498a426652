"""Sums over a state's live stays in log space, for those that plain floats cannot hold.

The logs are brought up to date only when they are asked for. Under a long minimum stay that is at
most steps, since in most states any stay that may end has met hundreds of another's readings. But
then no new stay can end soon, so `fill_coming_ends` sums for a whole time block at once.
"""

import math
from typing import NamedTuple

import numpy as np

from pymc_nshmm.kernels.fast.convolution import TIME_BLOCK, correlate
from pymc_nshmm.kernels.fast.durations import PMF, SURVIVAL
from pymc_nshmm.kernels.fast.messages import Messages
from pymc_nshmm.kernels.fast.padding import round_up_to_simd
from pymc_nshmm.kernels.fast.parameters import group_at, longest_sequence
from pymc_nshmm.kernels.fast.tables import ENVELOPE, Tables
from pymc_nshmm.kernels.fast.wide import (
    LOG_HUGE,
    TRUSTED,
    from_log,
    times,
    to_log,
    vector_from_logs,
)
from pymc_nshmm.kernels.fast.window import table_at
from pymc_nshmm.kernels.jit import inlined, loop, maker, stage
from pymc_nshmm.upstream.simd import (
    SIMD_WIDTH,
    Vector,
    greater_mask,
    load,
    maximum,
    reduce_max,
    reduce_sum,
    splat,
    store,
)

LOG_CUTOFF = 60.0  # nats; a million terms this far below the largest do not change a sum
LARGEST_OFFSET = 256.0  # nats; a larger one would cost the logs their digits
# Nats by which a stay may outweigh the older ones, and still be summed with them in floats.
FLOAT_RANGE = 200.0
FEWEST_STEPS = 4  # at which no stay can end, from which `fill_coming_ends` pays


class LogWorkspace(NamedTuple):
    """The logs of each state's live stays and of its duration table."""

    masses: np.ndarray  # (N, T + padding), by start, the latest first, before `step`'s reading
    offset: np.ndarray  # (N,), what has yet to be added to all of a state's `masses`
    step: np.ndarray  # (N,), at which `masses` was last brought up to date
    stays: np.ndarray  # (N, 3, D + padding), the logs of PMF, SURVIVAL and ENVELOPE in `group`
    group: np.ndarray  # (N,)
    too_young: np.ndarray  # (N,), the leading columns in which PMF is zero
    floats: np.ndarray  # (D + padding,), scratch


@maker
def new_log_workspace(tables: Tables) -> LogWorkspace:
    """A workspace that holds no step and no group yet."""
    states, unset = tables.stays.shape[1], np.full(3 * tables.stays.shape[1], -1)
    starts = 0 if tables.markov else longest_sequence(tables.bounds)  # a plain HMM sums no stays
    return LogWorkspace(
        np.empty((states, starts + SIMD_WIDTH)),
        np.zeros(states),
        unset[:states],
        np.empty((states, 3, tables.stays.shape[3] + SIMD_WIDTH)),
        unset[states : 2 * states],
        unset[2 * states :],
        np.empty(tables.stays.shape[3] + 2 * TIME_BLOCK),
    )


@loop
def _fill_log_table(tables: Tables, logs: LogWorkspace, g: int, state: int) -> None:
    """Take the logs of a state's table in group `g`."""
    table, rows, width = tables.stays[g, state], logs.stays[state], tables.stays.shape[3]
    rows[:] = -np.inf
    for d in range(width):
        rows[PMF, d], rows[SURVIVAL, d] = to_log(table[PMF, d]), to_log(table[SURVIVAL, d])
        rows[ENVELOPE, d] = to_log(tables.envelope[g, state, d])
    too_young = 0
    while too_young < width and table[PMF, too_young] == 0:
        too_young += 1
    logs.group[state], logs.too_young[state] = g, too_young


@inlined
def _position(logs: LogWorkspace, start: int, begin: int, state: int) -> int:
    """Where `logs.masses` holds the stay from step `begin`. Older ones follow it."""
    return (state + 1) * logs.masses.shape[1] - SIMD_WIDTH - 1 - (begin - start)


@inlined
def _catch_up(m: Messages, logs: LogWorkspace, start: int, step: int, state: int) -> None:
    """Bring a state's `logs.masses` up to date, and end them with a vector of -inf."""
    i, oldest, offset = np.uint64(state), m.oldest[step, state], logs.offset[state]
    for begin in range(max(logs.step[i] + 1, oldest), step + 1):
        if begin > oldest:
            offset += to_log(m.emissions[np.uint64(begin - 1), i])
        at = _position(logs, start, begin, state)
        if not abs(offset) < LARGEST_OFFSET:
            for older in range(at + 1, at + 1 + begin - oldest, SIMD_WIDTH):
                store(logs.masses, older, load(logs.masses, older) + offset)
            offset = 0.0
        column = np.uint64(at - state * logs.masses.shape[1])
        logs.masses[i, column] = to_log(m.entry[np.uint64(begin), i]) - offset
    logs.step[i], logs.offset[i] = step, offset
    store(logs.masses, _position(logs, start, oldest - 1, state), -np.inf)


@inlined
def _terms(logs: LogWorkspace, youngest: int, state: int, row: int, column: int) -> Vector:
    """A vector of log masses plus a `row` of the table, from the stay in this `column` on."""
    table = (3 * state + row) * logs.stays.shape[2]
    return load(logs.masses, youngest + column) + load(logs.stays, table + column)


@inlined
def _largest_term(
    logs: LogWorkspace, youngest: int, state: int, row: int, first: int, live: int
) -> float:
    """The largest of the `_terms` in columns `first` up to `live`."""
    tops = splat(-np.inf)
    for column in range(first, live, SIMD_WIDTH):
        tops = maximum(_terms(logs, youngest, state, row, column), tops)
    return reduce_max(tops)


@stage
def sum_logs(
    tables: Tables, m: Messages, logs: LogWorkspace, start: int, step: int, state: int, kind: int
) -> float:
    """A state's live stays summed under the row `kind`, as a wide number, before a step's reading.

    Between calls for one state, `step` may not go back.
    """
    g = group_at(tables.stays, tables.group, start)
    if logs.group[state] != g:
        _fill_log_table(tables, logs, g, state)
    _catch_up(m, logs, start, step, state)
    youngest, live = _position(logs, start, step, state), step + 1 - m.oldest[step, state]
    first = logs.too_young[state] if kind == PMF else 0
    top, total = _largest_term(logs, youngest, state, kind, first, live), splat(0.0)
    if top == -np.inf:
        return 0.0
    for column in range(first, live, SIMD_WIDTH):
        terms = _terms(logs, youngest, state, kind, column) - top
        if greater_mask(terms, -LOG_CUTOFF):
            total += vector_from_logs(maximum(terms, -LOG_CUTOFF))
    return from_log(top + logs.offset[state] + math.log(reduce_sum(total)))


@stage
def fill_coming_ends(
    tables: Tables, m: Messages, logs: LogWorkspace, start: int, step: int, high: int, state: int
) -> int:
    """Fill a state's `m.end` from `step` on, as far as no stay that begins later can end.

    The stays are summed in floats, on a scale of their own. Returns the first step that is not
    filled, which is at most `high`. An ongoing first stay is left out.
    """
    g = group_at(tables.stays, tables.group, start)
    if logs.group[state] != g:
        _fill_log_table(tables, logs, g, state)
    _catch_up(m, logs, start, step, state)
    first = logs.too_young[state]
    youngest, live = _position(logs, start, step, state), step + 1 - m.oldest[step, state]
    tops = splat(-np.inf)
    for column in range(first, live, SIMD_WIDTH):
        tops = maximum(load(logs.masses, youngest + column), tops)
    top = reduce_max(tops)
    # Each further step takes in the stay that comes of age at it.
    steps, ceiling = 1, top + FLOAT_RANGE
    while step + steps < high and first > 0:
        mass = logs.masses.flat[youngest + first - 1] if first <= live else -np.inf
        if mass > ceiling:
            break
        steps, first, top = steps + 1, first - 1, max(top, mass)
    if top == -np.inf:
        m.end[step : step + steps, state] = 0.0
        return step + steps

    count = round_up_to_simd(live - first)
    for r in range(0, count, SIMD_WIDTH):
        masses = load(logs.masses, youngest + first + r) - top
        is_seen = greater_mask(masses, -LOG_HUGE)
        store(logs.floats, r, maximum(vector_from_logs(masses), 0.0) if is_seen else splat(0.0))
    sums = correlate(logs.floats, 0, count, tables.padded, table_at(tables, g, state, PMF) + first)
    store(logs.floats, 0, sums[0])
    store(logs.floats, SIMD_WIDTH, sums[1])
    run, scale = 1.0, from_log(top + logs.offset[state])
    for k in range(steps):
        if not logs.floats[k] > TRUSTED:
            return step + k
        run = times(run, m.emissions[step + k, state])
        m.end[step + k, state] = times(times(logs.floats[k], run), scale)
    return step + steps


@stage
def prune_logs(
    m: Messages, logs: LogWorkspace, start: int, step: int, state: int, live: int, negligible: float
) -> int:
    """How many of a state's `live` stays the rule of `pruning` keeps; it drops whole vectors.

    The state's table must be in `logs`.
    """
    _catch_up(m, logs, start, step, state)
    youngest, row = _position(logs, start, step, state), np.int64(ENVELOPE)
    threshold = _largest_term(logs, youngest, state, row, np.int64(0), live) + to_log(negligible)
    if threshold > -np.inf:
        for column in range((live - 1) & -SIMD_WIDTH, -1, -SIMD_WIDTH):
            if greater_mask(_terms(logs, youngest, state, row, column), threshold):
                return min(live, column + SIMD_WIDTH)
    return live
