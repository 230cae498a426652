"""A path from a lattice, last stay first: a draw from the posterior, or the most probable one."""

import numpy as np

from pymc_nshmm.kernels.fast.draws import choose, uniform
from pymc_nshmm.kernels.fast.parameters import Parameters, group_at
from pymc_nshmm.kernels.fast.wide import less
from pymc_nshmm.kernels.jit import inlined, kernel, stage
from pymc_nshmm.kernels.switching.arithmetic import Flag, chances, either, plus, times
from pymc_nshmm.kernels.switching.first_stays import COUNT
from pymc_nshmm.kernels.switching.lattice import IN_VIEW, ONGOING, Lattice

# A replayed stay is the best one if it is this close to it, since rounding differs.
NEARLY = 1 - 1e-11


@inlined
def _pick(masses: np.ndarray, count: int, draw: float, best: Flag) -> int:
    """An index in proportion to the first `count` masses, or that of the largest."""
    if best is None:
        return choose(masses, count, draw)
    top = 0
    for k in range(count):
        top = k if less(masses[top], masses[k]) else top
    return top


@inlined
def _replay(p: Parameters, m: Lattice, i: int, begin: int, t: int, wide: Flag) -> float:
    """The probability that a stay in state i begins at `begin`, and ends just before step t."""
    odds, classes = m.odds[group_at(m.odds, p.group, begin), i], p.weights.shape[1]
    mass = m.entry[begin, i]
    for step in range(begin + 1, t + 1):
        age = step - begin
        stay, leave = chances(odds[age - 1], m.moves.factors[i, min(age, classes) - 1, step], wide)
        mass = times(times(mass, m.emissions[i, step - 1], wide), stay if step < t else leave, wide)
    return mass


@inlined
def _oldest_class_start(
    p: Parameters, m: Lattice, start: int, t: int, i: int, draw: float, wide: Flag, best: Flag
) -> int:
    """The first step of a stay that ends just before t, at an age that takes the last weights.

    The forward pass kept their total, so the search stops at the stay that it picks.
    """
    classes = p.weights.shape[1]
    wanted = times(m.leaving[t, IN_VIEW, classes - 1, i], draw if best is None else NEARLY, wide)
    found, total = t - classes, 0.0
    for begin in range(t - classes, start - 1, -1):
        if m.entry[begin, i] == 0:
            continue
        if m.until[i, begin] < t:
            break
        more = either(total, _replay(p, m, i, begin, t, wide), wide, best)
        found, total = begin if more != total else found, more
        if total != 0 and not less(total, wanted):
            break
    return found


@stage
def _trace(
    p: Parameters,
    m: Lattice,
    sequence: int,
    seed: int,
    path: np.ndarray,
    masses: np.ndarray,
    wide: Flag,
    best: Flag,
) -> None:
    """Fill one sequence's part of `path`. `masses` is scratch."""
    start, stop = p.bounds[sequence], p.bounds[sequence + 1]
    states, classes = m.entry.shape[1], p.weights.shape[1]
    for i in range(states):
        masses[i] = times(m.predicted[stop - 1, i], m.emissions[i, stop - 1], wide)
    state, begin = _pick(masses, states, uniform(seed, 2 * start), best), stop - 1
    if not m.merged[state]:
        # By age, and last an ongoing first stay.
        for k in range(stop - start):
            running = m.until[state, stop - 1 - k] == stop - 1
            masses[k] = m.masses[state, start + k] if running else 0.0
        ongoing = 0.0
        if m.first_until[sequence, state] == stop - 1:
            for k in range(m.first.sizes[m.first.row[sequence], state, COUNT]):
                ongoing = plus(ongoing, m.first_masses[sequence, state, k], wide)
        masses[stop - start] = ongoing
        older = _pick(masses, stop - start + 1, uniform(seed, 2 * start + 1), best)
        begin = max(stop - 1 - older, start)
    path[begin:stop] = state
    while begin > start:
        # For each state: the stays that began in view, by their weights, and last an ongoing one.
        t, following = begin, state
        for i in range(states):
            ongoing = 0.0
            for c in range(classes):
                share = m.moves.shares[t, c, i, following]
                masses[i * (classes + 1) + c] = times(m.leaving[t, IN_VIEW, c, i], share, wide)
                if m.leaving.shape[1] > ONGOING:
                    ongoing = plus(ongoing, times(m.leaving[t, ONGOING, c, i], share, wide), wide)
            masses[i * (classes + 1) + classes] = ongoing
        if m.merged[following]:
            odds = m.odds[group_at(m.odds, p.group, t), following, 0]
            stay = chances(odds, m.moves.factors[following, 0, t], wide)[0]
            mass = times(m.predicted[t - 1, following], m.emissions[following, t - 1], wide)
            masses[following * (classes + 1)] = times(mass, stay, wide)
        picked = _pick(masses, states * (classes + 1), uniform(seed, 2 * t), best)
        state, c = divmod(picked, classes + 1)
        if c == classes:
            begin = start
        elif m.merged[state] or c < classes - 1:
            begin = t - 1 - c
        else:
            draw = uniform(seed, 2 * t + 1)
            begin = _oldest_class_start(p, m, start, t, state, draw, wide, best)
        path[begin:t] = state


@kernel
def trace_back(p: Parameters, m: Lattice, seed: int, path: np.ndarray, best: Flag) -> None:
    """Fill `path`, (T,). `best` must be as it was in the forward pass."""
    masses = np.empty(max(path.size + 1, m.entry.shape[1] * (p.weights.shape[1] + 1)))
    for sequence in range(p.bounds.size - 1):
        if m.wide:
            _trace(p, m, sequence, seed, path, masses, True, best)
        else:
            _trace(p, m, sequence, seed, path, masses, None, best)
