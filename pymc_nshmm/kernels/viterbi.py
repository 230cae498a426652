"""The most probable path, in log space."""

import math
from typing import NamedTuple

import numpy as np

from pymc_nshmm.kernels.durations import PMF, SURVIVAL
from pymc_nshmm.kernels.forward import MANY_STATES
from pymc_nshmm.kernels.jit import inlined, kernel, loop, vectorised
from pymc_nshmm.kernels.parameters import group_at
from pymc_nshmm.kernels.tables import Tables, one_table, stay_weight
from pymc_nshmm.kernels.wide import to_log


class Search(NamedTuple):
    log_weights: np.ndarray  # (G, A, N, N)
    log_stays: np.ndarray  # (G, N, 3, D)
    log_envelope: np.ndarray  # (G, N, D)
    scores: np.ndarray  # (N, D + 1), of each state's rival stays, the oldest first
    begins: np.ndarray  # (N, D + 1), where those began
    live: np.ndarray  # (N,), how many there are
    first: np.ndarray  # (N,), the readings of an ongoing first stay
    entry: np.ndarray  # (N,), the best score with which a stay can start next
    came_from: np.ndarray  # (T + 1, N, 2), the state and the start of the stay before


@inlined
def _offer(s: Search, step: int, following: int, score: float, state: int, begin: int) -> None:
    if score > s.entry[following]:
        s.entry[following] = score
        s.came_from[step, following, 0], s.came_from[step, following, 1] = state, begin


@inlined
def _advance(tables: Tables, s: Search, step: int, state: int, reading: float, prune: bool) -> None:
    """Age a state's stays, and drop those that a younger one will always beat."""
    classes, bar, kept = tables.weights.shape[1], -np.inf, s.live[state]
    for k in range(s.live[state] - 1, -1, -1):
        score, begin = s.scores[state, k] + reading, s.begins[state, k]
        g, age = group_at(tables.stays, tables.group, begin), step + 1 - begin
        if score == -np.inf or age > tables.reach[g, state]:
            continue
        if prune and age >= classes:
            weighed = score + s.log_envelope[g, state, age - 1]
            if weighed < bar:
                continue
            bar = weighed
        kept -= 1
        s.scores[state, kept], s.begins[state, kept] = score, begin
    s.live[state] -= kept
    for k in range(s.live[state] if kept else 0):
        s.scores[state, k] = s.scores[state, k + kept]
        s.begins[state, k] = s.begins[state, k + kept]


@loop
def _search_stays(
    tables: Tables, log_emissions: np.ndarray, s: Search, start: int, stop: int, path: np.ndarray
) -> bool:
    states, classes = log_emissions.shape[1], tables.weights.shape[1]
    prune = one_table(tables, start, stop)
    for i in range(states):
        initial = tables.initial[group_at(tables.initial, tables.group, start), i]
        s.entry[i], s.live[i], s.first[i] = -np.inf if tables.ongoing else to_log(initial), 0, 0.0
    for step in range(start, stop):
        last = step == stop - 1
        for i in range(states):
            s.scores[i, s.live[i]], s.begins[i, s.live[i]] = s.entry[i], step
            s.live[i] += 1
            s.entry[i] = -np.inf
            _advance(tables, s, step, i, log_emissions[step, i], prune)
        # The end of the data is one more exit, numbered 0.
        exits = 1 if last else states
        weights = s.log_weights[0 if last else group_at(tables.weights, tables.group, step + 1)]
        for i in range(states):
            best, best_begin = -np.inf, start
            for k in range(s.live[i]):
                begin = s.begins[i, k]
                g, age = group_at(tables.stays, tables.group, begin), step + 1 - begin
                score = s.scores[i, k] + s.log_stays[g, i, SURVIVAL if last else PMF, age - 1]
                if age < classes and not last:
                    for j in range(states):
                        _offer(s, step + 1, j, score + weights[age - 1, i, j], i, begin)
                elif score > best:
                    best, best_begin = score, begin
            for j in range(exits):
                weight = 0.0 if last else weights[classes - 1, i, j]
                _offer(s, step + 1, j, best + weight, i, best_begin)
            s.first[i] += log_emissions[step, i]
            for j in range(exits if tables.ongoing else 0):
                weight = stay_weight(tables, i, start, step + 1, -1 if last else j, True)
                _offer(s, step + 1, j, s.first[i] + to_log(weight), i, start)
    if s.entry[0] == -np.inf:
        return False
    state = 0
    while stop > start:
        state, begin = s.came_from[stop, state, 0], s.came_from[stop, state, 1]
        path[begin:stop] = state
        stop = begin
    return True


@vectorised
def _best_entries(scores: np.ndarray, log_weights: np.ndarray, entry: np.ndarray) -> None:
    entry[:] = -np.inf
    for i in range(scores.size):
        score = scores[i]
        for j in range(scores.size):
            offer = score + log_weights[i, j]
            entry[j] = offer if offer > entry[j] else entry[j]


@loop
def _search_steps(
    tables: Tables,
    log_emissions: np.ndarray,
    s: Search,
    scores: np.ndarray,
    start: int,
    stop: int,
    path: np.ndarray,
) -> bool:
    """Stays of one step need no rivals, and their scores are cheaper to keep than pointers."""
    states = log_emissions.shape[1]
    for i in range(states):
        initial = tables.initial[group_at(tables.initial, tables.group, start), i]
        scores[start, i] = to_log(initial) + log_emissions[start, i]
    for step in range(start + 1, stop):
        weights = s.log_weights[group_at(tables.weights, tables.group, step), 0]
        if states >= MANY_STATES:
            _best_entries(scores[step - 1], weights, s.entry)
        for j in range(states):
            best = s.entry[j] if states >= MANY_STATES else -np.inf
            for i in range(0 if states >= MANY_STATES else states):
                offer = scores[step - 1, i] + weights[i, j]
                best = offer if offer > best else best
            scores[step, j] = best + log_emissions[step, j]
    following = -1
    for step in range(stop - 1, start - 1, -1):
        best, state = -np.inf, 0
        g = group_at(tables.weights, tables.group, min(step + 1, stop - 1))
        for i in range(states):
            offer = scores[step, i] + (s.log_weights[g, 0, i, following] if following >= 0 else 0.0)
            if offer > best:
                best, state = offer, i
        if best == -np.inf:
            return False
        path[step] = following = state
    return True


@kernel
def _logs(values: np.ndarray, wide: bool) -> np.ndarray:
    logs = np.empty(values.size)
    for k, value in enumerate(values.flat):
        logs[k] = to_log(value) if wide else math.log(value)
    return logs


@kernel
def viterbi(tables: Tables, log_emissions: np.ndarray, path: np.ndarray) -> bool:
    """Fill `path`, or return False if there is none. The tables must cover every stay."""
    steps, states = log_emissions.shape
    room = tables.stays.shape[3] + 1
    s = Search(
        _logs(tables.weights.ravel(), False).reshape(tables.weights.shape),
        _logs(tables.stays.ravel(), True).reshape(tables.stays.shape),
        _logs(tables.envelope.ravel(), True).reshape(tables.envelope.shape),
        np.empty((states, room)),
        np.empty((states, room), np.int64),
        np.empty(states, np.int64),
        np.empty(states),
        np.empty(states),
        np.empty((0 if tables.markov else steps + 1, states, 2), np.int32),
    )
    scores = np.empty((steps if tables.markov else 0, states))
    for sequence in range(tables.bounds.size - 1):
        start, stop = tables.bounds[sequence], tables.bounds[sequence + 1]
        if tables.markov:
            found = _search_steps(tables, log_emissions, s, scores, start, stop, path)
        else:
            found = _search_stays(tables, log_emissions, s, start, stop, path)
        if not found:
            return False
    return True
