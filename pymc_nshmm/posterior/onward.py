"""Simulate a chain onward from the present, one stay at a time and with no limit on a stay."""

import math

import numpy as np

from pymc_nshmm.chain import path_dtype, path_seed
from pymc_nshmm.kernels.draws import uniform
from pymc_nshmm.kernels.durations import RESIDUAL, SURVIVAL
from pymc_nshmm.kernels.jit import kernel, loop
from pymc_nshmm.kernels.parameters import NO_CAP, Parameters
from pymc_nshmm.kernels.tables import Tables
from pymc_nshmm.kernels.tails import NEGATIVE_BINOMIAL, log_overshoot, log_tails
from pymc_nshmm.kernels.wide import to_log
from pymc_nshmm.kernels.window import FIRST_WIDTH
from pymc_nshmm.posterior.present import Present, tables_to

# A wait for a state is given up, as NaN, after this many stays.
MOST_STAYS = 100_000

# From this age on, a midpoint integral stands for the sum of a continuous family's survival.
SMOOTH_AGE = 2048

NO_TARGETS = np.empty(0, np.bool_)


def future_paths(
    p: Parameters, now: Present, groups: np.ndarray, repeats: int, rng: np.random.Generator
) -> np.ndarray:
    """(repeats, S, steps) states, given the (S, steps) future groups."""
    paths = np.empty((repeats, *groups.shape), np.int16)
    _simulate(p, now, groups, NO_TARGETS, paths, rng)
    return paths.astype(path_dtype(p.initial.shape[1]))


def waits(
    p: Parameters,
    now: Present,
    groups: np.ndarray,
    targets: np.ndarray,
    repeats: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """(repeats, S) steps until a state of the mask `targets`, or until any other if it is empty.

    The (S, K) future groups repeat for ever.
    """
    return _simulate(p, now, groups, targets, np.empty((repeats, len(groups), 0), np.int16), rng)


def _simulate(
    p: Parameters,
    now: Present,
    groups: np.ndarray,
    targets: np.ndarray,
    paths: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    sizes = np.diff(now.bounds)
    top = np.maximum.reduceat(now.log_masses, now.bounds[:-1]).repeat(sizes)
    masses = np.exp(now.log_masses - top)
    width = int(now.ages[masses > 0].max()) + (paths.shape[2] or FIRST_WIDTH)
    times, seed = np.empty(paths.shape[:2]), path_seed(rng)
    # The same seed replays the same futures, so widening favours none.
    while not _run(p, tables_to(p, width), now, masses, groups, targets, seed, paths, times):
        width *= 4
    return times


@loop
def _pick(masses: np.ndarray, skipped: int, draw: float) -> int:
    """An index other than `skipped`, in proportion to plain masses; -1 if none has any."""
    left, picked = 0.0, -1
    for k in range(masses.size):
        left += masses[k] if k != skipped else 0.0
    left *= draw
    for k in range(masses.size):
        if k != skipped and masses[k] > 0 and left >= 0:
            picked, left = k, left - masses[k]
    return picked


@loop
def _last_above(curve: np.ndarray, age: int, draw: float) -> tuple[int, float]:
    """Invert a survival curve from `age` on; also the log share of the draw left at its end."""
    threshold, low, high = to_log(curve[age - 1]) + math.log(draw), age, curve.size + 1
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if to_log(curve[middle - 1]) > threshold else (low, middle)
    return low, threshold - to_log(curve[low - 1])


@loop
def _log_curve(p: Parameters, g: int, state: int, kind: int, age: float) -> float:
    family, x = p.families[state, 0], age - 1 - p.families[state, 1]
    a, b = p.durations[g, state, 0], p.durations[g, state, 1]
    if kind == SURVIVAL:
        return log_tails(family, a, b, x)[1]
    return log_overshoot(family, a, b, x - 0.5)


@loop
def _past_table(p: Parameters, g: int, state: int, kind: int, width: int, share: float) -> float:
    """Carry `_last_above` on along a continuous family's own tail; -1 if a table must do it."""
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
def _mark_hopeful(
    weights: np.ndarray, groups: np.ndarray, targets: np.ndarray, hopeful: np.ndarray
) -> None:
    """Mark the states from which some target can be reached."""
    for i in range(hopeful.size):
        hopeful[i] = targets.size == 0 or targets[i]
    changed = targets.size > 0
    while changed:
        changed = False
        for g in groups[: groups.size if weights.shape[0] > 1 else 1]:
            for matrix in weights[g if weights.shape[0] > 1 else 0]:
                for i in range(hopeful.size):
                    for j in range(hopeful.size):
                        if hopeful[j] and matrix[i, j] > 0 and not hopeful[i]:
                            hopeful[i] = changed = True


@loop
def _run_once(
    p: Parameters,
    tables: Tables,
    now: Present,
    k: int,
    groups: np.ndarray,
    targets: np.ndarray,
    hopeful: np.ndarray,
    seed: int,
    path: np.ndarray,
) -> float:
    """Go on from stay `k` until `path` is full or, if it is empty, the wait is over.

    Returns the wait, or -1 if the tables are too narrow.
    """
    state, age, g, unseen_start = now.states[k], now.ages[k], now.groups[k], now.unseen_start[k]
    width, classes = tables.stays.shape[3], tables.weights.shape[1]
    steady = tables.weights.shape[0] == 1 or groups.size == 1
    elapsed = 0.0
    for stay in range(max(MOST_STAYS, path.size + 1)):
        if path.size == 0 and (targets[state] if targets.size else state != now.states[k]):
            return elapsed
        if not hopeful[state]:
            return np.inf
        kind = RESIDUAL if unseen_start else SURVIVAL
        table = tables.stays[g, state]
        full, share = _last_above(table[kind], age, uniform(seed, 3 * stay))
        length = float(full)
        if full == width and path.size == 0 and tables.reach[g, state] == NO_CAP:
            length = _past_table(p, g, state, kind, width, share)
            if length < 0:
                return -1.0
        if unseen_start:
            full = _last_above(table[SURVIVAL], full, uniform(seed, 3 * stay + 1))[0]
        begin, elapsed = max(elapsed - 1, 0.0), elapsed + length - age

        upcoming = groups[int(elapsed % groups.size)] if elapsed < 1e300 else 0
        exits = tables.weights[upcoming if tables.weights.shape[0] > 1 else 0]
        row, skipped = exits[min(full, classes) - 1, state], -1
        if row[state] > 0 and (steady or not tables.markov):
            leaving = 0.0
            for j in range(row.size):
                leaving += row[j] if j != state else 0.0
            draw = uniform(seed, 3 * stay + 1)
            repeats = np.floor(math.log(draw) / math.log1p(-min(leaving, 1.0)))
            elapsed, skipped = elapsed + (repeats if leaving > 0 else np.inf), state
        for step in range(int(min(begin, path.size)), int(min(elapsed, path.size))):
            path[step] = state
        if elapsed == np.inf or 0 < path.size <= elapsed:
            return elapsed
        state = _pick(row, skipped, uniform(seed, 3 * stay + 2))
        g = upcoming if tables.stays.shape[0] > 1 else 0
        age, elapsed, unseen_start = 1, elapsed + 1, False
    return np.nan


@kernel
def _run(
    p: Parameters,
    tables: Tables,
    now: Present,
    masses: np.ndarray,
    groups: np.ndarray,
    targets: np.ndarray,
    seed: int,
    paths: np.ndarray,
    times: np.ndarray,
) -> bool:
    hopeful = np.empty(tables.initial.shape[1], np.bool_)
    for s in range(paths.shape[1]):
        _mark_hopeful(tables.weights, groups[s], targets, hopeful)
        low, high = now.bounds[s], now.bounds[s + 1]
        for r in range(paths.shape[0]):
            place = 2 * (s * paths.shape[0] + r)
            k = low + _pick(masses[low:high], np.int64(-1), uniform(seed, place))
            own = int(uniform(seed, place + 1) * 2**53)
            times[r, s] = _run_once(
                p, tables, now, k, groups[s], targets, hopeful, own, paths[r, s]
            )
            if times[r, s] < 0:
                return False
    return True
