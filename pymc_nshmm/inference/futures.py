"""Futures and waits that start from the stays running at each sequence's last reading."""

import math
from itertools import pairwise

import numpy as np

from pymc_nshmm.inference.durations import leaving_chances, tables_to
from pymc_nshmm.inference.numeric_chain import FilterState, path_seed
from pymc_nshmm.inference.switching import coming_log_odds
from pymc_nshmm.kernels.fast.parameters import Parameters
from pymc_nshmm.kernels.fast.simulate_forward import simulate_futures
from pymc_nshmm.kernels.fast.window import FIRST_WIDTH
from pymc_nshmm.kernels.switching import simulate as switching

NO_TARGETS = np.empty(0, np.bool_)


def simulate_forward(
    p: Parameters,
    now: FilterState,
    groups: np.ndarray,
    repeats: int,
    rng: np.random.Generator,
    log_odds: np.ndarray | None = None,
) -> np.ndarray:
    """(repeats, S, steps) states, given (S, steps) groups and (S, steps, N, N or 1) `log_odds`."""
    paths = np.empty((repeats, *groups.shape), np.int64)
    if p.log_odds.size:
        shifts = coming_log_odds(p, log_odds, groups.shape)
        _simulate_steps(p, now, groups, shifts, NO_TARGETS, paths, rng)
    else:
        _simulate(p, now, groups, NO_TARGETS, paths, rng)
    return paths


def simulate_waits(
    p: Parameters,
    now: FilterState,
    groups: np.ndarray,
    targets: np.ndarray,
    repeats: int,
    rng: np.random.Generator,
    log_odds: np.ndarray | None = None,
) -> np.ndarray:
    """(repeats, S) steps until a state of the mask `targets`, or until any other if it is empty.

    The (S, K) future groups repeat for ever, and so do the (S, L, N, N or 1) `log_odds`.
    """
    no_paths = np.empty((repeats, len(groups), 0), np.int64)
    if p.log_odds.size:
        shifts = coming_log_odds(p, log_odds, (len(groups), -1))
        period = math.lcm(groups.shape[1], shifts.shape[1])
        groups = np.tile(groups, (1, period // groups.shape[1]))
        shifts = np.tile(shifts, (1, period // shifts.shape[1], 1, 1))
        return _simulate_steps(p, now, groups, shifts, targets, no_paths, rng)
    if len(p.weights) > 1 and p.markov and groups.shape[1] > 1 and not targets.size:
        return _markov_exits(p, now, groups, repeats, rng)
    return _simulate(p, now, groups, targets, no_paths, rng)


def _markov_exits(
    p: Parameters, now: FilterState, groups: np.ndarray, repeats: int, rng: np.random.Generator
) -> np.ndarray:
    """Waits for any other state of a plain HMM, by inverting the cumulative hazard of a cycle.

    Step by step, a very long stay would have to be given up.
    """
    with np.errstate(divide="ignore"):
        cumulative = -np.log1p(-leaving_chances(p.weights)[groups]).cumsum(axis=1)
    times = np.full((repeats, len(groups)), np.inf)
    for s, (low, high) in enumerate(pairwise(now.bounds)):
        noisy = now.log_masses[low:high] + rng.gumbel(size=(repeats, high - low))
        states, thresholds = now.states[low + noisy.argmax(axis=1)], rng.exponential(size=repeats)
        for state in np.flatnonzero(cumulative[s, -1] > 0):
            curve, own = cumulative[s, :, state], states == state
            cycles, rest = np.divmod(thresholds[own], curve[-1])
            times[own, s] = cycles * len(curve) + np.searchsorted(curve, rest, "right") + 1
    return times


def _simulate(
    p: Parameters,
    now: FilterState,
    groups: np.ndarray,
    targets: np.ndarray,
    paths: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """Fill `paths`, (R, S, steps), with futures or, if it has no steps, return (R, S) waits."""
    masses = np.exp(now.log_masses)
    width = int(now.ages[masses > 0].max()) + (paths.shape[2] or FIRST_WIDTH)
    times, seed = np.empty(paths.shape[:2]), path_seed(rng)
    # The same seed replays the same futures, so widening favours none.
    while not simulate_futures(
        p, tables_to(p, width), now, masses, groups, targets, seed, paths, times
    ):
        width *= 4
    return times


def _simulate_steps(
    p: Parameters,
    now: FilterState,
    groups: np.ndarray,
    log_odds: np.ndarray,
    targets: np.ndarray,
    paths: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """`_simulate` for a chain with log odds."""
    masses, times, seed = np.exp(now.log_masses), np.empty(paths.shape[:2]), path_seed(rng)
    groups = np.array(groups, np.int64, order="C")
    switching.simulate_futures(p, now, masses, groups, log_odds, targets, seed, paths, times)
    return times
