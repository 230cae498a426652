"""Simulate step by step: paths from the prior, and futures and waits from a `FilterState`."""

import numpy as np

from pymc_nshmm.kernels.fast.draws import choose, uniform
from pymc_nshmm.kernels.fast.filter_state import FilterState
from pymc_nshmm.kernels.fast.parameters import NO_CAP, Parameters, group_at, longest_sequence
from pymc_nshmm.kernels.fast.wide import from_float, to_float
from pymc_nshmm.kernels.jit import inlined, kernel, loop
from pymc_nshmm.kernels.switching.arithmetic import chances
from pymc_nshmm.kernels.switching.first_stays import COUNT, first_stays
from pymc_nshmm.kernels.switching.hazards import odds_at, odds_table
from pymc_nshmm.kernels.switching.moves import Moves, fill_moves, new_moves

# A wait is given up, as NaN, after this many steps.
MOST_STEPS = 1_000_000
# Without a cap, the odds at older ages are computed as they are needed.
TABLED_AGES = 4096
# Nats. A first stay's ages that hold less of its probability are too rare for a random float.
DEPTH = 45.0


@inlined
def _next_stay(
    p: Parameters,
    odds: np.ndarray,
    moves: Moves,
    groups: np.ndarray,
    step: int,
    stay: tuple[int, int, int],
    draws: tuple[float, float],
    shares: np.ndarray,
) -> tuple[int, int, int]:
    """The (state, age, group) of the stay that runs at `step`, given that at the step before."""
    state, age, g = stay
    now, c = group_at(odds, groups, step), min(age, p.weights.shape[1]) - 1
    own = odds_at(p, odds, now if p.markov else g, state, age)
    if draws[0] >= to_float(chances(own, moves.factors[state, c, step], True)[1]):
        return state, age + 1, g
    for j in range(shares.size):
        shares[j] = moves.shares[step, c, state, j]
    return choose(shares, shares.size, draws[1]), 1, now


@kernel
def simulate(p: Parameters, seed: int, path: np.ndarray) -> None:
    """Fill `path`, (T,), from the prior."""
    longest = longest_sequence(p.bounds)
    if p.cap == NO_CAP:
        width = min(longest, max(TABLED_AGES, longest // p.durations.shape[0]))
    else:
        width = p.cap if p.ongoing else longest
    odds, first = odds_table(p, width), first_stays(p, 1, DEPTH)
    moves, shares = new_moves(p.weights, path.size), np.empty(p.initial.shape[1])
    for sequence in range(p.bounds.size - 1):
        start, stop, h = p.bounds[sequence], p.bounds[sequence + 1], first.row[sequence]
        fill_moves(p.weights, p.group, p.log_odds, start + 1, stop, moves, True)
        for i in range(shares.size):
            shares[i] = from_float(p.initial[group_at(p.initial, p.group, start), i])
        state, age = choose(shares, shares.size, uniform(seed, 2 * start)), 1
        count = first.sizes[h, state, COUNT]
        if count:
            k = choose(first.masses[h, state].copy(), count, uniform(seed, 2 * start + 1))
            age = first.ages[h, state, k]
        stay, path[start] = (state, age, group_at(odds, p.group, start)), state
        for step in range(start + 1, stop):
            draws = uniform(seed, 2 * step), uniform(seed, 2 * step + 1)
            stay = _next_stay(p, odds, moves, p.group, step, stay, draws, shares)
            path[step] = stay[0]


@loop
def _mark_links(p: Parameters, odds: np.ndarray, moves: Moves, links: np.ndarray) -> None:
    """Set `links`, (N, N), where some step may move a stay from one state to another."""
    steps, classes, states = moves.shares.shape[:3]
    for i in range(states):
        forced = p.cap != NO_CAP and not p.markov
        for g in range(odds.shape[0]):
            forced |= odds[g, i, odds.shape[2] - 1] == np.inf
        for j in range(states):
            links[i, j] = False
            for step in range(steps):
                for c in range(classes):
                    leaves = forced or moves.factors[i, c, step] != 0
                    links[i, j] |= leaves and moves.shares[step, c, i, j] != 0


@loop
def _mark_can_end(links: np.ndarray, targets: np.ndarray, can_end: np.ndarray) -> None:
    """Set `can_end`, (N,), for the states in which a wait for `targets` need not last for ever."""
    states = can_end.size
    for i in range(states):
        can_end[i] = targets.size > 0 and targets[i]
    for _ in range(states):
        for i in range(states):
            for j in range(states):
                can_end[i] |= links[i, j] and (targets.size == 0 or can_end[j])


@kernel
def simulate_futures(
    p: Parameters,
    now: FilterState,
    masses: np.ndarray,
    groups: np.ndarray,
    log_odds: np.ndarray,
    targets: np.ndarray,
    seed: int,
    paths: np.ndarray,
    waits: np.ndarray,
) -> None:
    """As `fast.simulate_forward.simulate_futures`, given `log_odds`, (S, L, N, N or 1), too."""
    states, period, steps = p.initial.shape[1], groups.shape[1], paths.shape[2] or MOST_STEPS
    oldest = 0
    for age in now.ages:
        oldest = max(oldest, age)
    odds = odds_table(p, min(oldest + steps, TABLED_AGES if p.cap == NO_CAP else p.cap))
    moves, shares = new_moves(p.weights, period), np.empty(states)
    links, can_end = np.empty((states, states), np.bool_), np.empty(states, np.bool_)
    for s in range(paths.shape[1]):
        fill_moves(p.weights, groups[s], log_odds[s], 0, period, moves, True)
        _mark_links(p, odds, moves, links)
        _mark_can_end(links, targets, can_end)
        low, high = now.bounds[s], now.bounds[s + 1]
        for r in range(paths.shape[0]):
            place = 2 * (s * paths.shape[0] + r)
            k = low + choose(masses[low:high].copy(), high - low, uniform(seed, place))
            own_seed = int(uniform(seed, place + 1) * 2**53)
            stay, waits[r, s] = (now.states[k], now.ages[k], now.groups[k]), np.nan
            for step in range(steps):
                if paths.shape[2] == 0:
                    if targets[stay[0]] if targets.size else stay[0] != now.states[k]:
                        waits[r, s] = step
                        break
                    if not can_end[stay[0]]:
                        waits[r, s] = np.inf
                        break
                draws = uniform(own_seed, 2 * step), uniform(own_seed, 2 * step + 1)
                stay = _next_stay(p, odds, moves, groups[s], step % period, stay, draws, shares)
                if paths.shape[2]:
                    paths[r, s, step] = stay[0]
