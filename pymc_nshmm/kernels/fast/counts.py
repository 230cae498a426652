"""How often a path uses each entry of the tables: its density, and what its gradient needs."""

import math
from typing import NamedTuple

import numpy as np
from numba.extending import register_jitable

from pymc_nshmm.kernels.fast.durations import (
    PMF,
    RESIDUAL,
    SURVIVAL,
    columns_in_use,
    fill_table,
    score_stays,
    table_width,
)
from pymc_nshmm.kernels.fast.parameters import Parameters, absorbing, group_at
from pymc_nshmm.kernels.fast.wide import from_float, over, plus, times, to_float
from pymc_nshmm.kernels.jit import kernel, loop, maker


class Counts(NamedTuple):
    """Tallies of one path, or their expectations, shaped like the tables."""

    initial: np.ndarray  # (G, N)
    weights: np.ndarray  # (G, A, N, N)
    stays: np.ndarray  # (G, N, 3, D)
    entropy: np.ndarray  # (1,), of the unseen ages of ongoing stays that `weights` tells apart


@register_jitable
def new_counts(p: Parameters, width: int) -> Counts:
    """Zero counts, for duration tables of `width` columns."""
    stays = np.zeros((p.durations.shape[0], p.initial.shape[1], 3, width))
    return Counts(np.zeros(p.initial.shape), np.zeros(p.weights.shape), stays, np.zeros(1))


@loop
def stay_end(path: np.ndarray, start: int, stop: int) -> int:
    """One past the last step of the run of `path`, (T,), that begins at `start`."""
    end = start + 1
    while end < stop and path[np.uint64(end)] == path[start]:
        end += 1
    return end


@maker
def _count_unseen_ages(
    p: Parameters, state: int, start: int, end: int, following: int, counts: Counts
) -> None:
    """Share an ongoing stay over `start`..`end` among the ages at which it may have ended."""
    g, exit_group = group_at(p.durations, p.group, start), group_at(p.weights, p.group, end)
    classes = p.weights.shape[1]
    table, masses = np.empty(counts.stays.shape[2:]), np.zeros(classes)
    fill_table(p, state, p.durations[g, state], table)
    whole = 0.0
    for d in range(end - start - 1, classes):
        mass = table[SURVIVAL if d == classes - 1 else PMF, d]
        masses[d] = times(mass, from_float(p.weights[exit_group, d, state, following]))
        whole = plus(whole, masses[d])
    if whole == 0:
        counts.entropy[0] = -np.inf
    for d in range(classes):
        share = to_float(over(masses[d], whole))
        if share > 0:
            counts.stays[g, state, SURVIVAL if d == classes - 1 else PMF, d] += share
            counts.weights[exit_group, d, state, following] += share
            counts.entropy[0] -= share * math.log(share)


@kernel
def _count_first_stays(p: Parameters, path: np.ndarray, counts: Counts) -> None:
    """Count the ongoing stays of `path`, (T,), whose unseen age may change their weights."""
    for sequence in range(p.bounds.size - 1):
        start, stop = p.bounds[sequence], p.bounds[sequence + 1]
        state, end = np.int64(path[start]), stay_end(path, start, stop)
        if end < stop and end - start < p.weights.shape[1] and not absorbing(p.weights, state):
            _count_unseen_ages(p, state, start, end, path[end], counts)


@kernel
def _count_seen(fields: tuple, path: np.ndarray, tallies: tuple) -> tuple[int, int, int]:
    """`recount`, but for the stays that are left to `_count_first_stays`."""
    p, (firsts, exits, stays, entropy) = Parameters(*fields), tallies
    initial, weights, durations, group, bounds = p[:5]
    classes, room, least = weights.shape[1], stays.shape[3], 1 if p.markov else table_width(p, 1)
    firsts[:], exits[:], stays[:], entropy[0] = 0.0, 0.0, 0.0, 0.0
    absorbs = np.empty(initial.shape[1], np.bool_)
    for i in range(absorbs.size):
        absorbs[i] = absorbing(weights, i)
    number = longest = 0
    if room < least:
        return 0, 0, least
    for sequence in range(bounds.size - 1):
        start, stop = bounds[sequence], bounds[sequence + 1]
        firsts[group_at(initial, group, start), path[start]] += 1
        unseen_start = p.ongoing
        while start < stop:
            state, end = path[start], stay_end(path, start, stop)
            g, length = group_at(durations, group, start), end - start
            if p.markov:
                if weights.shape[0] == 1:
                    exits[0, 0, state, state] += length - 1
                else:
                    for step in range(start + 1, end):
                        exits[group[step], 0, state, state] += 1
                if end < stop:
                    exits[group_at(weights, group, end), 0, state, path[end]] += 1
                start, number = end, number + 1
                continue
            if unseen_start:
                stays[g, state, RESIDUAL, 0] -= 1  # its probability is over the mean stay
            longest = max(longest, 0 if absorbs[state] else length)
            if absorbs[state]:
                entropy[0] -= 0.0 if end == stop else np.inf
            elif length > room:
                pass  # the caller counts again with a wider table
            elif end == stop:
                kind = RESIDUAL if unseen_start else SURVIVAL
                stays[g, state, kind, length - 1] += 1
            elif length >= classes or not unseen_start:
                kind = SURVIVAL if unseen_start else PMF
                stays[g, state, kind, length - 1] += 1
                age = min(length, classes) - 1
                exits[group_at(weights, group, end), age, state, path[end]] += 1
            start, unseen_start, number = end, False, number + 1
    return number, longest, max(longest, least)


@register_jitable  # so that Python compiles only the branch that it takes
def recount(fields: tuple, path: np.ndarray, tallies: tuple) -> tuple[int, int, int]:
    """Overwrite `tallies`, the fields of a `Counts`, with the counts of `path`, (T,).

    `fields` are those of the `Parameters`. Returns the number of stays, the longest that is not
    absorbed (0 in a plain HMM), and the width that `stays` needs. If it is narrower than that,
    the counts are incomplete.
    """
    summary = _count_seen(fields, path, tallies)
    if tallies[1].shape[1] > 1:
        p, counts = Parameters(*fields), Counts(*tallies)
        if p.ongoing and summary[2] <= counts.stays.shape[3]:
            _count_first_stays(p, path, counts)
    return summary


@register_jitable
def count_path(p: Parameters, path: np.ndarray) -> Counts:
    """The counts of `path`, (T,), in tables just wide enough for its stays."""
    width = np.int64(1)
    while True:
        counts = new_counts(p, width)
        width = recount(p[:], path, counts[:])[2]
        if width <= counts.stays.shape[3]:
            return counts


@loop
def any_stays(counts: np.ndarray) -> bool:
    """Whether one state's `counts`, (3, D), hold anything."""
    found = False
    for kind in range(counts.shape[0]):
        for d in range(counts.shape[1]):
            found |= counts[kind, d] != 0
    return found


@loop
def score_probabilities(probabilities: np.ndarray, counts: np.ndarray) -> float:
    """The sum of counts times log probabilities, both (K,), with 0 log 0 = 0."""
    score = 0.0
    for k in range(counts.size):
        if counts[k] != 0:
            score += counts[k] * math.log(probabilities[k])
    return score


@kernel
def score_counts(fields: tuple, tallies: tuple) -> float:
    """The log density of a path, from the fields of `Parameters` and of its `Counts`."""
    p, counts = Parameters(*fields), Counts(*tallies)
    score = counts.entropy[0] + score_probabilities(p.initial.ravel(), counts.initial.ravel())
    score += score_probabilities(p.weights.ravel(), counts.weights.ravel())
    if p.markov:
        return score
    for i in range(p.initial.shape[1]):
        if absorbing(p.weights, i):
            continue
        for g in range(p.durations.shape[0]):
            if any_stays(counts.stays[g, i]):
                table = np.empty((3, columns_in_use(p, counts.stays[g, i])))
                score += score_stays(p, i, p.durations[g, i], counts.stays[g, i], table)
    return score
