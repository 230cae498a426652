"""The most probable path, in log space (Viterbi 1967; over stays, Yu 2010)."""

import math
from typing import NamedTuple

import numpy as np

from pymc_nshmm.kernels.fast.durations import PMF, SURVIVAL
from pymc_nshmm.kernels.fast.matvec import load_row, max_plus_matvec, pack_weights, store_row
from pymc_nshmm.kernels.fast.padding import aligned_zeros
from pymc_nshmm.kernels.fast.parameters import group_at, longest_sequence
from pymc_nshmm.kernels.fast.tables import Tables, one_table, stay_weight
from pymc_nshmm.kernels.fast.wide import to_log
from pymc_nshmm.kernels.jit import inlined, kernel, stage
from pymc_nshmm.upstream.simd import SIMD_WIDTH, store


class ViterbiWorkspace(NamedTuple):
    """The logs of the tables, and the best score of each stay that may still be on the path."""

    log_weights: np.ndarray  # (G, A, N, N)
    log_stays: np.ndarray  # (G, N, 3, D)
    log_envelope: np.ndarray  # (G, N, D)
    scores: np.ndarray  # (N, D + 1), of each state's candidate stays, the oldest first
    begins: np.ndarray  # (N, D + 1), where those began
    live: np.ndarray  # (N,), how many there are
    first: np.ndarray  # (N,), the summed log emissions of an ongoing first stay
    entry: np.ndarray  # (N,), the best score with which a stay can start next
    came_from: np.ndarray  # (T + 1, N, 2), the state and the start of the stay before


@inlined
def _keep_if_best(
    s: ViterbiWorkspace, step: int, following: int, score: float, state: int, begin: int
) -> None:
    """Record a stay in `state` from `begin` if it is the best way into `following` at `step`."""
    if score > s.entry[following]:
        s.entry[following] = score
        s.came_from[step, following, 0], s.came_from[step, following, 1] = state, begin


@inlined
def _advance(
    tables: Tables, s: ViterbiWorkspace, step: int, state: int, reading: float, prune: bool
) -> None:
    """Add a log emission to a state's stays, and drop those that a younger one will always beat.

    That is the rule of `pruning`, on log scores and with `negligible` = 1, which for a maximum
    loses nothing. `prune` says that all the stays follow one duration table, as the rule needs.
    """
    threshold, kept = -np.inf, s.live[state]
    for k in range(s.live[state] - 1, -1, -1):
        score, begin = s.scores[state, k] + reading, s.begins[state, k]
        g, age = group_at(tables.stays, tables.group, begin), step + 1 - begin
        if score == -np.inf or age > tables.reach[g, state]:
            continue
        if prune:
            weighed = score + s.log_envelope[g, state, age - 1]
            if weighed < threshold:
                continue
            threshold = weighed
        kept -= 1
        s.scores[state, kept], s.begins[state, kept] = score, begin
    if kept == 0:
        return  # none was dropped, so all are in place
    s.live[state] -= kept
    for k in range(s.live[state]):
        s.scores[state, k] = s.scores[state, k + kept]
        s.begins[state, k] = s.begins[state, k + kept]


@stage
def _viterbi_semi_markov(
    tables: Tables,
    log_emissions: np.ndarray,
    s: ViterbiWorkspace,
    start: int,
    stop: int,
    path: np.ndarray,
) -> bool:
    """Fill a sequence's part of `path`, (T,); False if no path is possible.

    The path's score is left in ``s.entry[0]``.
    """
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
                        _keep_if_best(s, step + 1, j, score + weights[age - 1, i, j], i, begin)
                elif score > best:
                    best, best_begin = score, begin
            for j in range(exits):
                weight = 0.0 if last else weights[classes - 1, i, j]
                _keep_if_best(s, step + 1, j, best + weight, i, best_begin)
            s.first[i] += log_emissions[step, i]
            if tables.ongoing:
                for j in range(exits):
                    weight = stay_weight(tables, i, start, step + 1, -1 if last else j, True)
                    _keep_if_best(s, step + 1, j, s.first[i] + to_log(weight), i, start)
    if s.entry[0] == -np.inf:
        return False
    state = 0
    while stop > start:
        state, begin = s.came_from[stop, state, 0], s.came_from[stop, state, 1]
        path[begin:stop] = state
        stop = begin
    return True


@inlined
def _score_steps(
    tables: Tables,
    log_emissions: np.ndarray,
    packed_weights: np.ndarray,
    latest: np.ndarray,
    entries: np.ndarray,
    start: int,
    stop: int,
    n_state_blocks: int,
) -> None:
    """Fill `entries`, (T, N), with the best score of each state before each step's reading.

    Row 0 is step `start`. `latest` holds two padded rows of scores after a reading.
    """
    before, now = 0, n_state_blocks * SIMD_WIDTH
    for step in range(start + 1, stop):
        g = group_at(packed_weights, tables.group, step)
        for state_block in range(n_state_blocks):
            entry = max_plus_matvec(latest, before, packed_weights, g, state_block)
            store_row(entries, step - start, state_block, entry)
            readings = load_row(log_emissions, step, state_block, 0.0)
            store(latest, now + state_block * SIMD_WIDTH, entry + readings)
        before, now = now, before


@stage
def _viterbi_markov(
    tables: Tables,
    log_emissions: np.ndarray,
    s: ViterbiWorkspace,
    packed_weights: np.ndarray,
    latest: np.ndarray,
    entries: np.ndarray,
    start: int,
    stop: int,
    path: np.ndarray,
) -> bool:
    """Fill a plain HMM's `path`, (T,), for one sequence; False if no path is possible.

    Scores are cheaper to keep than back pointers, so the way back recomputes each choice.
    """
    states, start = log_emissions.shape[1], max(start, 0)
    for i in range(states):
        entries[0, i] = to_log(tables.initial[group_at(tables.initial, tables.group, start), i])
        latest[i] = entries[0, i] + log_emissions[start, i]
    n_state_blocks = packed_weights.shape[1]
    if n_state_blocks == 1:
        _score_steps(tables, log_emissions, packed_weights, latest, entries, start, stop, 1)
    else:
        _score_steps(
            tables, log_emissions, packed_weights, latest, entries, start, stop, n_state_blocks
        )
    state = np.uint64(0)
    for step in range(stop - 1, start - 1, -1):
        row, last = np.uint64(step - start), step == stop - 1
        g = np.uint64(0 if last else group_at(packed_weights, tables.group, step + 1))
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
    """The logs of `values`, (K,), which are wide numbers or plain floats."""
    logs = np.empty(values.size)
    for k, value in enumerate(values.flat):
        logs[k] = to_log(value) if wide else math.log(value)
    return logs


@kernel
def viterbi(tables: Tables, log_emissions: np.ndarray, path: np.ndarray) -> float:
    """Fill `path`, (T,), and return its log joint density with `log_emissions`, (T, N).

    That is -inf if no path is possible. The tables must have `whole_width` columns.
    """
    steps, states = log_emissions.shape
    room = tables.stays.shape[3] + 1
    s = ViterbiWorkspace(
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
    packed_weights = pack_weights(s.log_weights, np.bool_(False), -np.inf)
    latest = aligned_zeros(2 * packed_weights.shape[1] * SIMD_WIDTH)
    entries = np.empty((longest_sequence(tables.bounds) if tables.markov else 0, states))
    score = 0.0
    for sequence in range(tables.bounds.size - 1):
        start, stop = tables.bounds[sequence], tables.bounds[sequence + 1]
        if tables.markov:
            found = _viterbi_markov(
                tables, log_emissions, s, packed_weights, latest, entries, start, stop, path
            )
        else:
            found = _viterbi_semi_markov(tables, log_emissions, s, start, stop, path)
        if not found:
            return -np.inf
        if tables.markov:
            state = path[stop - 1]
            score += entries[stop - 1 - start, state] + log_emissions[stop - 1, state]
        else:
            score += s.entry[0]
    return score
