"""Simulate a chain forward from a `FilterState`, one stay at a time and with no limit on a stay."""

import math

import numpy as np

from pymc_nshmm.kernels.fast.draws import choose, uniform
from pymc_nshmm.kernels.fast.durations import RESIDUAL, SURVIVAL
from pymc_nshmm.kernels.fast.filter_state import FilterState
from pymc_nshmm.kernels.fast.parameters import NO_CAP, Parameters
from pymc_nshmm.kernels.fast.simulate import last_above
from pymc_nshmm.kernels.fast.tables import Tables
from pymc_nshmm.kernels.fast.tails import NEGATIVE_BINOMIAL, log_overshoot, log_tails
from pymc_nshmm.kernels.fast.wide import over, times, to_log
from pymc_nshmm.kernels.jit import kernel, loop

# A wait for a state is given up, as NaN, after this many stays.
MOST_STAYS = 100_000

# From this age on, a midpoint integral stands for the sum of a continuous family's survival.
SMOOTH_AGE = 2048


@loop
def _log_curve(p: Parameters, g: int, state: int, kind: int, age: float) -> float:
    """The log of a continuous family's SURVIVAL or RESIDUAL at any age, unnormalised."""
    family, x = p.families[state, 0], age - 1 - p.families[state, 1]
    a, b = p.durations[g, state, 0], p.durations[g, state, 1]
    if kind == SURVIVAL:
        return log_tails(family, a, b, x)[1]
    return log_overshoot(family, a, b, x - 0.5)


@loop
def _past_table(p: Parameters, g: int, state: int, kind: int, width: int, share: float) -> float:
    """Carry `last_above` on along a continuous family's own tail; -1 if a table must do it.

    `share` is the log of what is left of the draw at the table's end.
    """
    continuous = p.families[state, 0] > NEGATIVE_BINOMIAL and p.cap == NO_CAP
    if not continuous or (kind == RESIDUAL and width < SMOOTH_AGE):
        return -1.0
    low, high = float(width), 2.0 * width
    threshold = _log_curve(p, g, state, kind, low) + share
    while high < 1e300 and _log_curve(p, g, state, kind, high) > threshold:
        low, high = high, 2 * high
    for _ in range(60):
        middle = np.floor((low + high) / 2)
        above = _log_curve(p, g, state, kind, middle) > threshold
        low, high = (middle, high) if above else (low, middle)
    return low


@loop
def _mark_can_reach(
    weights: np.ndarray, groups: np.ndarray, targets: np.ndarray, can_reach: np.ndarray
) -> None:
    """Set `can_reach`, (N,), for the states from which the mask `targets`, (N,), can be reached.

    Only the `weights`, (G, A, N, N), of `groups` count. With no targets, every state is marked.
    """
    for i in range(can_reach.size):
        can_reach[i] = targets.size == 0 or targets[i]
    changed = targets.size > 0
    while changed:
        changed = False
        for g in groups:
            for matrix in weights[g if weights.shape[0] > 1 else 0]:
                for i in range(can_reach.size):
                    for j in range(can_reach.size):
                        if can_reach[j] and matrix[i, j] > 0 and not can_reach[i]:
                            can_reach[i] = changed = True
            if weights.shape[0] == 1:
                break  # all groups share these weights


@loop
def _simulate_one(
    p: Parameters,
    tables: Tables,
    now: FilterState,
    k: int,
    groups: np.ndarray,
    targets: np.ndarray,
    can_reach: np.ndarray,
    exits: np.ndarray,
    seed: int,
    path: np.ndarray,
) -> float:
    """Go on from stay `k` of `now` until `path` is full or, if it is empty, the wait is over.

    Returns the wait, or -1 if the tables are too narrow. `exits`, (N,), is scratch.
    """
    state, age, g, unseen_start = now.states[k], now.ages[k], now.groups[k], now.unseen_start[k]
    width, classes = tables.stays.shape[3], tables.weights.shape[1]
    steady = tables.weights.shape[0] == 1 or groups.size == 1
    elapsed = 0.0
    for stay in range(max(MOST_STAYS, path.size + 1)):
        if path.size == 0 and (targets[state] if targets.size else state != now.states[k]):
            return elapsed
        if not can_reach[state]:
            return np.inf
        kind = RESIDUAL if unseen_start else SURVIVAL
        table = tables.stays[g, state]
        draw = uniform(seed, 3 * stay)
        full = 1 + last_above(table[kind], age - 1, draw)
        length = float(full)
        if full == width and path.size == 0 and tables.reach[g, state] == NO_CAP:
            share = to_log(over(times(table[kind, age - 1], draw), table[kind, width - 1]))
            length = _past_table(p, g, state, kind, width, share)
            if length < 0:
                return -1.0
        if unseen_start:
            full = 1 + last_above(table[SURVIVAL], full - 1, uniform(seed, 3 * stay + 1))
        begin, elapsed = max(elapsed - 1, 0.0), elapsed + length - age

        upcoming = groups[int(elapsed % groups.size)] if elapsed < 1e300 else 0
        by_age = tables.weights[upcoming if tables.weights.shape[0] > 1 else 0]
        row, leaving = by_age[min(full, classes) - 1, state], 0.0
        repeats_at_once = row[state] > 0 and (steady or not tables.markov)
        for j in range(row.size):
            exits[j] = 0.0 if repeats_at_once and j == state else row[j]
            leaving += exits[j]
        if repeats_at_once:
            draw = uniform(seed, 3 * stay + 1)
            repeats = np.floor(math.log(draw) / math.log1p(-min(leaving, 1.0)))
            elapsed += repeats if leaving > 0 else np.inf
        for step in range(int(min(begin, path.size)), int(min(elapsed, path.size))):
            path[step] = state
        if elapsed == np.inf or 0 < path.size <= elapsed:
            return elapsed
        state = choose(exits, row.size, uniform(seed, 3 * stay + 2))
        g = upcoming if tables.stays.shape[0] > 1 else 0
        age, elapsed, unseen_start = 1, elapsed + 1, False
    return np.nan


@kernel
def simulate_futures(
    p: Parameters,
    tables: Tables,
    now: FilterState,
    masses: np.ndarray,
    groups: np.ndarray,
    targets: np.ndarray,
    seed: int,
    paths: np.ndarray,
    waits: np.ndarray,
) -> bool:
    """Simulate R futures of each sequence; return False if the tables are too narrow.

    Parameters
    ----------
    now, masses : FilterState, (K,) array
        The stays that may be running, and their posterior as floats, up to a constant.
    groups : (S, L) array
        The group of each future step. They repeat after L steps.
    targets : (N,) or empty boolean array
        The states that end a wait. If it is empty, any change of state does.
    paths : (R, S, steps) array
        Filled with the future states.
    waits : (R, S) array
        Filled with the steps until a target, if `paths` has no steps.
    """
    can_reach = np.empty(tables.initial.shape[1], np.bool_)
    exits = np.empty(tables.initial.shape[1])
    for s in range(paths.shape[1]):
        _mark_can_reach(tables.weights, groups[s], targets, can_reach)
        low, high = now.bounds[s], now.bounds[s + 1]
        for r in range(paths.shape[0]):
            place = 2 * (s * paths.shape[0] + r)
            k = low + choose(masses[low:high].copy(), high - low, uniform(seed, place))
            future_seed = int(uniform(seed, place + 1) * 2**53)
            waits[r, s] = _simulate_one(
                p, tables, now, k, groups[s], targets, can_reach, exits, future_seed, paths[r, s]
            )
            if waits[r, s] < 0:
                return False
    return True
