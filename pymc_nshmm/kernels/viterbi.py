"""The most probable path, in log space."""

import math
from typing import NamedTuple

import numpy as np

from pymc_nshmm.kernels.durations import PMF, SURVIVAL
from pymc_nshmm.kernels.jit import inlined, kernel, stage
from pymc_nshmm.kernels.lanes import LANES, Lanes, aligned_zeros, larger, store
from pymc_nshmm.kernels.mixing import ROWS, lay_out_weights, put, row_at, terms
from pymc_nshmm.kernels.parameters import group_at, longest_sequence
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


@stage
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


@inlined
def _best_of_rows(
    scores: np.ndarray, at: int, laid: np.ndarray, g: int, panel: int, row: int
) -> Lanes:
    a, from_a = terms(scores, at, laid, g, panel, row)
    b, from_b = terms(scores, at, laid, g, panel, row + 1)
    c, from_c = terms(scores, at, laid, g, panel, row + 2)
    d, from_d = terms(scores, at, laid, g, panel, row + 3)
    return larger(larger(a + from_a, b + from_b), larger(c + from_c, d + from_d))


@inlined
def _score_steps(
    tables: Tables,
    log_emissions: np.ndarray,
    laid: np.ndarray,
    latest: np.ndarray,
    entries: np.ndarray,
    start: int,
    stop: int,
    panels: int,
) -> None:
    before, now = 0, panels * LANES
    for step in range(start + 1, stop):
        g = group_at(laid, tables.group, step)
        for panel in range(panels):
            entry, row = _best_of_rows(latest, before, laid, g, panel, 0), ROWS
            while row < laid.shape[2]:
                entry = larger(entry, _best_of_rows(latest, before, laid, g, panel, row))
                row += ROWS
            put(entries, step - start, panel, entry)
            store(latest, now + panel * LANES, entry + row_at(log_emissions, step, panel, 0.0))
        before, now = now, before


@stage
def _search_steps(
    tables: Tables,
    log_emissions: np.ndarray,
    s: Search,
    laid: np.ndarray,
    latest: np.ndarray,
    entries: np.ndarray,
    start: int,
    stop: int,
    path: np.ndarray,
) -> bool:
    """Stays of one step need no rivals, and their scores are cheaper to keep than pointers."""
    states, start = log_emissions.shape[1], max(start, 0)
    for i in range(states):
        entries[0, i] = to_log(tables.initial[group_at(tables.initial, tables.group, start), i])
        latest[i] = entries[0, i] + log_emissions[start, i]
    if laid.shape[1] == 1:
        _score_steps(tables, log_emissions, laid, latest, entries, start, stop, 1)
    else:
        _score_steps(tables, log_emissions, laid, latest, entries, start, stop, laid.shape[1])
    state = np.uint64(0)
    for step in range(stop - 1, start - 1, -1):
        row, last = np.uint64(step - start), step == stop - 1
        g = np.uint64(0 if last else group_at(laid, tables.group, step + 1))
        stay = entries[row, state] + log_emissions[step, state] + s.log_weights[g, 0, state, state]
        if last or stay != entries[row + np.uint64(1), state]:
            best, following = -np.inf, state
            for i in range(states):
                offer = entries[row, i] + log_emissions[step, i]
                offer += 0.0 if last else s.log_weights[g, 0, i, following]
                if offer > best:
                    best, state = offer, np.uint64(i)
            if best == -np.inf:
                return False
        path[step] = state
    return True


@kernel
def flat_logs(values: np.ndarray, wide: bool) -> np.ndarray:
    logs = np.empty(values.size)
    for k, value in enumerate(values.flat):
        logs[k] = to_log(value) if wide else math.log(value)
    return logs


@kernel
def viterbi(tables: Tables, log_emissions: np.ndarray, path: np.ndarray) -> float:
    """Fill `path` and return its log density, -inf if there is none. Tables must be whole."""
    steps, states = log_emissions.shape
    room = tables.stays.shape[3] + 1
    s = Search(
        flat_logs(tables.weights.ravel(), False).reshape(tables.weights.shape),
        flat_logs(tables.stays.ravel(), True).reshape(tables.stays.shape),
        flat_logs(tables.envelope.ravel(), True).reshape(tables.envelope.shape),
        np.empty((states, room)),
        np.empty((states, room), np.int64),
        np.empty(states, np.int64),
        np.empty(states),
        np.empty(states),
        np.empty((0 if tables.markov else steps + 1, states, 2), np.int32),
    )
    laid = lay_out_weights(s.log_weights, np.bool_(False), -np.inf)
    latest = aligned_zeros(2 * laid.shape[1] * LANES)
    entries = np.empty((longest_sequence(tables.bounds) if tables.markov else 0, states))
    score = 0.0
    for sequence in range(tables.bounds.size - 1):
        start, stop = tables.bounds[sequence], tables.bounds[sequence + 1]
        if tables.markov:
            found = _search_steps(
                tables, log_emissions, s, laid, latest, entries, start, stop, path
            )
        else:
            found = _search_stays(tables, log_emissions, s, start, stop, path)
        if not found:
            return -np.inf
        if tables.markov:
            state = path[stop - 1]
            score += entries[stop - 1 - start, state] + log_emissions[stop - 1, state]
        else:
            score += s.entry[0]
    return score
