"""The backward pass, which replays one stay at a time and so needs no table of stays by steps."""

from typing import NamedTuple

import numpy as np

from pymc_nshmm.kernels.fast import wide as wide_numbers
from pymc_nshmm.kernels.fast.parameters import Parameters, group_at
from pymc_nshmm.kernels.jit import inlined, kernel, stage, vectorised
from pymc_nshmm.kernels.switching.arithmetic import (
    Flag,
    chances,
    from_float,
    plus,
    times,
    to_float,
)
from pymc_nshmm.kernels.switching.first_stays import COUNT
from pymc_nshmm.kernels.switching.lattice import Lattice

STAY, LEAVE, ONWARD, BEFORE, AFTER = range(5)


class Smoothed(NamedTuple):
    """Posterior expectations. The last four are floats, and the rest are as in their lattice."""

    occupancy: np.ndarray  # (N, T)
    future: np.ndarray  # (T, N), the density of the readings from a step on, given an entry there
    after: np.ndarray  # (N, A, T), the same given that a stay ends just before the step
    expected: np.ndarray  # (N, A, T), the chance of such an end, averaged over the running stays
    logit_counts: np.ndarray  # (G, N, D), the gradient in the log of `Lattice.odds`
    first_logit_counts: np.ndarray  # (H, N, L), and in that of the first stays' odds
    age_counts: np.ndarray  # (H, N, K), the posterior of the first stays' ages


@vectorised
def _list_chances(
    odds: np.ndarray,
    factors: np.ndarray,
    emissions: np.ndarray,
    after: np.ndarray,
    stay: np.ndarray,
    leave: np.ndarray,
    onward: np.ndarray,
    wide: Flag,
) -> None:
    """For K moves of one stay: its chances, with the readings that follow staying and leaving."""
    for k in range(odds.size):
        staying, leaving = chances(odds[k], factors[k], wide)
        stay[k], leave[k] = times(staying, emissions[k], wide), leaving
        onward[k] = times(leaving, after[k], wide)


@vectorised
def _add_posteriors(
    before: np.ndarray,
    after: np.ndarray,
    leave: np.ndarray,
    onward: np.ndarray,
    occupancy: np.ndarray,
    expected: np.ndarray,
    logit_counts: np.ndarray,
    wide: Flag,
) -> None:
    """Add K steps of one stay to the posterior expectations."""
    for k in range(before.size):
        running = times(before[k], after[k], wide)
        occupancy[k] = plus(occupancy[k], running, wide)
        chance = to_float(times(running, leave[k], wide), wide)
        expected[k] += chance
        logit_counts[k] += to_float(times(before[k], onward[k], wide), wide) - chance


@inlined
def _age_class(age: int, move: int, moves: int, classes: int) -> tuple[int, int]:
    """The weights' age class at one of a stay's `moves`, and one past the last move in that class.

    The stay has this `age` at move 0. Each class but the last holds a single age.
    """
    c = min(age + move, classes) - 1
    return c, moves if c == classes - 1 else move + 1


@inlined
def _follow(
    m: Lattice,
    out: Smoothed,
    i: int,
    start: int,
    last: int,
    ending: float,
    entry: float,
    age: int,
    odds: np.ndarray,
    logit_counts: np.ndarray,
    scratch: np.ndarray,
    wide: Flag,
) -> float:
    """Add a stay that has this `age` at `start` to `out`, and return its `future`.

    It is followed to the step `last`, after which it weighs `ending`: 1 if the sequence ends there,
    and 0 if it was dropped. `odds` and `logit_counts` begin at its age.
    """
    n, classes = last - start, out.after.shape[1]
    stay, leave, onward = scratch[STAY], scratch[LEAVE], scratch[ONWARD]
    before, after = scratch[BEFORE], scratch[AFTER]
    low = 0
    while low < n:
        c, high = _age_class(age, low, n, classes)
        t = start + 1 + low
        _list_chances(
            odds[low:high],
            m.moves.factors[i, c, t:],
            m.emissions[i, t:],
            out.after[i, c, t:],
            stay[low:],
            leave[low:],
            onward[low:],
            wide,
        )
        low = high
    # Two recursions in one loop, from opposite ends, so that neither waits on its own last step.
    mass, future = times(entry, m.emissions[i, start], wide), ending
    for k in range(n):
        before[k], back = mass, np.uint64(n - 1 - k)
        mass = times(mass, stay[k], wide)
        after[back] = future = plus(onward[back], times(stay[back], future, wide), wide)
    out.occupancy[i, last] = plus(out.occupancy[i, last], times(mass, ending, wide), wide)
    low = 0
    while low < n:
        c, high = _age_class(age, low, n, classes)
        t = start + 1 + low
        _add_posteriors(
            before[low:high],
            after[low:],
            leave[low:],
            onward[low:],
            out.occupancy[i, t - 1 :],
            out.expected[i, c, t:],
            logit_counts[low:],
            wide,
        )
        low = high
    return times(future, m.emissions[i, start], wide)


@stage
def _follow_stays(
    p: Parameters, m: Lattice, out: Smoothed, stop: int, t: int, scratch: np.ndarray, wide: Flag
) -> None:
    """`_follow` the stays that begin at step t, in the states that are not merged."""
    g = group_at(m.odds, p.group, t)
    for i in range(m.entry.shape[1]):
        if not m.merged[i] and m.entry[t, i] != 0:
            last, odds, counts = m.until[i, t], m.odds[g, i], out.logit_counts[g, i]
            ending = 1.0 if last == stop - 1 else 0.0
            out.future[t, i] = _follow(
                m, out, i, t, last, ending, m.entry[t, i], 1, odds, counts, scratch, wide
            )


@stage
def _follow_first_stay(
    p: Parameters, m: Lattice, out: Smoothed, sequence: int, i: int, scratch: np.ndarray, wide: Flag
) -> None:
    """`_follow` each age of the ongoing first stay in state i."""
    first, start, last = m.first, p.bounds[sequence], m.first_until[sequence, i]
    h, ending = first.row[sequence], 1.0 if last == p.bounds[sequence + 1] - 1 else 0.0
    initial = from_float(p.initial[group_at(p.initial, p.group, start), i], wide)
    for k in range(first.sizes[h, i, COUNT]):
        share, offset = first.masses[h, i, k], first.offsets[h, i, k]
        entry = times(initial, wide_numbers.to_float(share) if wide is None else share, wide)
        odds, counts = first.odds[h, i, offset:], out.first_logit_counts[h, i, offset:]
        age = first.ages[h, i, k]
        future = _follow(m, out, i, start, last, ending, entry, age, odds, counts, scratch, wide)
        out.age_counts[h, i, k] += to_float(times(entry, future, wide), wide)


@inlined
def _follow_merged(
    p: Parameters, m: Lattice, out: Smoothed, stop: int, t: int, i: int, wide: Flag
) -> None:
    """One step back in a state whose stays are followed as one."""
    mass, future = times(m.predicted[t, i], m.emissions[i, t], wide), 1.0
    if t + 1 < stop:
        g = group_at(m.odds, p.group, t + 1)
        stay, leave = chances(m.odds[g, i, 0], m.moves.factors[i, 0, t + 1], wide)
        onward = times(leave, out.after[i, 0, t + 1], wide)
        future = plus(onward, times(stay, out.future[t + 1, i], wide), wide)
        chance = to_float(times(times(mass, future, wide), leave, wide), wide)
        out.expected[i, 0, t + 1] = chance
        out.logit_counts[g, i, 0] += to_float(times(mass, onward, wide), wide) - chance
    out.occupancy[i, t] = times(mass, future, wide)
    out.future[t, i] = times(future, m.emissions[i, t], wide)


@stage
def _backward(p: Parameters, m: Lattice, out: Smoothed, scratch: np.ndarray, wide: Flag) -> None:
    """Fill `out`, which starts as zeros."""
    states, classes = out.after.shape[:2]
    for sequence in range(p.bounds.size - 1):
        start, stop = p.bounds[sequence], p.bounds[sequence + 1]
        for t in range(stop - 1, start - 1, -1):
            for i in range(states):
                if m.merged[i]:
                    _follow_merged(p, m, out, stop, t, i, wide)
            if m.masses.size:
                _follow_stays(p, m, out, stop, t, scratch, wide)
            for i in range(states if t > start else 0):
                for c in range(classes):
                    after = 0.0
                    for j in range(states):
                        share = m.moves.shares[t, c, i, j]
                        after = plus(after, times(share, out.future[t, j], wide), wide)
                    out.after[i, c, t] = after
        for i in range(states):
            if m.first_until[sequence, i] >= start:
                _follow_first_stay(p, m, out, sequence, i, scratch, wide)


@kernel
def backward(p: Parameters, m: Lattice) -> Smoothed:
    """The posterior expectations, from the lattice of a forward pass that summed over paths."""
    out = Smoothed(
        np.zeros(m.emissions.shape),
        np.zeros(m.entry.shape),
        np.empty(m.moves.factors.shape),
        np.zeros(m.moves.factors.shape),
        np.zeros(m.odds.shape),
        np.zeros(m.first.odds.shape),
        np.zeros(m.first.ages.shape),
    )
    scratch = np.empty((5, max(m.odds.shape[2], m.first.width) + 1))
    if m.wide:
        _backward(p, m, out, scratch, True)
    else:
        _backward(p, m, out, scratch, None)
    return out
