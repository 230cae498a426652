"""How often a path uses each entry of the tables: its density, and what its gradient needs."""

import math
from typing import NamedTuple

import numpy as np

from pymc_nshmm.kernels.durations import (
    PMF,
    RESIDUAL,
    SURVIVAL,
    columns_in_use,
    fill_table,
    score_stays,
    table_width,
)
from pymc_nshmm.kernels.jit import kernel, loop
from pymc_nshmm.kernels.parameters import Parameters, absorbing, group_at
from pymc_nshmm.kernels.wide import from_float, over, plus, times, to_float


class Counts(NamedTuple):
    """Tallies of one path, or their expectations, shaped like the tables."""

    initial: np.ndarray  # (G, N)
    weights: np.ndarray  # (G, A, N, N)
    stays: np.ndarray  # (G, N, 3, D)
    entropy: np.ndarray  # (1,), of the unseen ages of ongoing stays that `weights` tells apart


@kernel
def new_counts(p: Parameters, width: int) -> Counts:
    stays = np.zeros((p.durations.shape[0], p.initial.shape[1], 3, width))
    return Counts(np.zeros(p.initial.shape), np.zeros(p.weights.shape), stays, np.zeros(1))


@loop
def stay_end(path: np.ndarray, start: int, stop: int) -> int:
    end = start + 1
    while end < stop and path[np.uint64(end)] == path[start]:
        end += 1
    return end


@loop
def summarise_stays(path: np.ndarray, bounds: np.ndarray, weights: np.ndarray) -> tuple[int, int]:
    """The number of stays, and the length of the longest in a state that is not absorbing."""
    number = longest = 0
    for sequence in range(bounds.size - 1):
        start, stop = bounds[sequence], bounds[sequence + 1]
        while start < stop:
            end = stay_end(path, start, stop)
            if end - start > longest and not absorbing(weights, path[start]):
                longest = end - start
            number, start = number + 1, end
    return number, longest


@kernel
def _count_unseen_ages(
    p: Parameters, state: int, start: int, end: int, following: int, counts: Counts
) -> None:
    """Share an ongoing stay among the ages at which it may have ended."""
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
def count_path(p: Parameters, path: np.ndarray) -> Counts:
    initial, weights, durations, group, bounds = p[:5]
    classes = weights.shape[1]
    counts = new_counts(
        p, 1 if p.markov else table_width(p, summarise_stays(path, bounds, weights)[1])
    )
    stays, exits = counts.stays, counts.weights
    for sequence in range(bounds.size - 1):
        start, stop = bounds[sequence], bounds[sequence + 1]
        counts.initial[group_at(initial, group, start), path[start]] += 1
        if p.markov:
            for step in range(start + 1, stop):
                exits[group_at(weights, group, step), 0, path[step - 1], path[step]] += 1
            continue
        unseen = int(p.ongoing)  # an unseen start moves a stay one row down its table
        while start < stop:
            state, end = path[start], stay_end(path, start, stop)
            g, length = group_at(durations, group, start), end - start
            stays[g, state, RESIDUAL, 0] -= unseen
            if absorbing(weights, state):
                counts.entropy[0] -= 0.0 if end == stop else np.inf
            elif end == stop:
                stays[g, state, SURVIVAL + unseen, length - 1] += 1
            elif unseen and length < classes:
                _count_unseen_ages(p, state, start, end, path[end], counts)
            else:
                stays[g, state, PMF + unseen, length - 1] += 1
                age = min(length, classes) - 1
                exits[group_at(weights, group, end), age, state, path[end]] += 1
            start, unseen = end, 0
    return counts


@loop
def any_stays(counts: np.ndarray) -> bool:
    total = 0.0
    for count in counts.flat:
        total += abs(count)
    return total > 0


@loop
def score_probabilities(probabilities: np.ndarray, counts: np.ndarray) -> float:
    score = 0.0
    for k in range(counts.size):
        if counts[k] != 0:
            score += counts[k] * math.log(probabilities[k])
    return score


@kernel
def score_counts(p: Parameters, counts: Counts) -> float:
    """The log density of the path that was counted."""
    score = counts.entropy[0] + score_probabilities(p.initial.ravel(), counts.initial.ravel())
    score += score_probabilities(p.weights.ravel(), counts.weights.ravel())
    for i in range(0 if p.markov else p.initial.shape[1]):
        for g in range(0 if absorbing(p.weights, i) else p.durations.shape[0]):
            if any_stays(counts.stays[g, i]):
                table = np.empty((3, columns_in_use(p, counts.stays[g, i])))
                score += score_stays(p, i, p.durations[g, i], counts.stays[g, i], table)
    return score
