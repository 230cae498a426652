"""The forward pass: what starts and what ends at each step, in O(TN) memory.

It computes `reference.forward`, with pruning, on the scale that `Messages` describes.
"""

import numpy as np

from pymc_nshmm.kernels.fast.entries import enter_first
from pymc_nshmm.kernels.fast.forward_markov import forward_markov
from pymc_nshmm.kernels.fast.forward_semi_markov import forward_semi_markov, new_forward_workspace
from pymc_nshmm.kernels.fast.matvec import load_row, pack_weights, store_row
from pymc_nshmm.kernels.fast.memory import require_room_to_widen
from pymc_nshmm.kernels.fast.messages import (
    DONE,
    NOT_A_NUMBER,
    TOO_NARROW,
    Messages,
    StayList,
    in_reach,
)
from pymc_nshmm.kernels.fast.padding import aligned_zeros, prefix_mask, round_up_to_simd
from pymc_nshmm.kernels.fast.parameters import Parameters
from pymc_nshmm.kernels.fast.tables import Tables, build_tables
from pymc_nshmm.kernels.fast.wide import vector_from_logs
from pymc_nshmm.kernels.jit import inlined, kernel, loop, stage
from pymc_nshmm.upstream.simd import (
    SIMD_WIDTH,
    greater_mask,
    load_partial,
    maximum,
    reduce_max,
    splat,
    store_partial,
)

CHUNK = 256  # steps that stay in the cache between two loops
# Nats a step. A likelihood this far below that of each step's best state may have lost digits.
SUSPECT_LOSS = 100.0


@inlined
def _subtract_largest(
    log_emissions: np.ndarray, m: Messages, low: int, high: int, n_state_blocks: int
) -> float:
    """Write rows `low`..`high` of `log_emissions`, each less its maximum, to `m.emissions`.

    Returns the sum of those maxima, or NaN if an entry is NaN or +inf.
    """
    log_scale, finite = 0.0, prefix_mask(SIMD_WIDTH)
    for step in range(low, high):
        tops = splat(-np.inf)
        for state_block in range(n_state_blocks):
            readings = load_row(log_emissions, step, state_block, -np.inf)
            tops, finite = maximum(readings, tops), finite & greater_mask(np.inf, readings)
        top = reduce_max(tops)
        top = top if top > -np.inf else 0.0
        for state_block in range(n_state_blocks):
            readings = load_row(log_emissions, step, state_block, -np.inf)
            store_row(m.emissions, step, state_block, readings - top)
        log_scale += top
    return log_scale if finite == prefix_mask(SIMD_WIDTH) else np.nan


@loop
def _scale_emissions(log_emissions: np.ndarray, m: Messages, start: int, stop: int) -> float:
    """Set a sequence's `m.emissions` to each step's likelihoods over their largest.

    `log_emissions` is (T, N). Returns the summed logs of the divisors, or NaN for bad input.
    """
    states, log_scale = log_emissions.shape[1], 0.0
    for low in range(start, stop, CHUNK):
        high = min(low + CHUNK, stop)
        if states <= SIMD_WIDTH:
            log_scale += _subtract_largest(log_emissions, m, low, high, 1)
        else:
            n_state_blocks = round_up_to_simd(states) // SIMD_WIDTH
            log_scale += _subtract_largest(log_emissions, m, low, high, n_state_blocks)
        for at in range(low * states, high * states, SIMD_WIDTH):
            count = high * states - at
            logs = load_partial(m.emissions, at, count, 0.0)
            store_partial(m.emissions, at, count, vector_from_logs(logs))
    return log_scale


@stage
def _scale_reachable(
    tables: Tables,
    log_emissions: np.ndarray,
    m: Messages,
    stays: StayList,
    start: int,
    stop: int,
) -> float:
    """`_scale_emissions`, without the states that a finished pass found out of reach.

    If an outlier favours one of those, all masses share a huge log, which takes their digits.
    """
    for step in range(stop - 1, start - 1, -1):  # a step's mass needs the earlier emissions
        for i in range(log_emissions.shape[1]):
            reached = in_reach(tables, m, stays, start, step, i)
            m.emissions[step, i] = log_emissions[step, i] if reached else -np.inf
    return _scale_emissions(m.emissions, m, start, stop)


@kernel
def forward_with_tables(
    tables: Tables, log_emissions: np.ndarray, m: Messages, first: int, last: int, negligible: float
) -> int:
    """Fill the messages of sequences `first` up to `last`, given `log_emissions`, (T, N).

    Returns DONE, TOO_NARROW, NOT_A_NUMBER, or the first impossible step. A stay is dropped once it
    is below `negligible`, a wide number, times a younger one: see `pruning`.
    """
    packed_weights = pack_weights(tables.weights, np.bool_(False), 0.0)
    ending = aligned_zeros(2 * packed_weights.shape[1] * SIMD_WIDTH)
    work = new_forward_workspace(tables)
    for sequence in range(first, last):
        start, stop = tables.bounds[sequence], tables.bounds[sequence + 1]
        log_scale = _scale_emissions(log_emissions, m, start, stop)
        if np.isnan(log_scale):
            return NOT_A_NUMBER
        for again in (False, True):
            m.log_likelihoods[sequence] = 0.0
            enter_first(tables, m, start)
            if tables.markov:
                status = forward_markov(tables, m, packed_weights, ending, sequence)
            else:
                status = forward_semi_markov(
                    tables, m, packed_weights, ending, work, sequence, negligible
                )
            if status != DONE:
                return status
            if again or m.log_likelihoods[sequence] > -SUSPECT_LOSS * (stop - start):
                break
            log_scale = _scale_reachable(tables, log_emissions, m, work.stays, start, stop)
            work.logs.step[:] = -1
        m.log_likelihoods[sequence] += log_scale
    return DONE


@kernel
def forward(
    p: Parameters,
    log_emissions: np.ndarray,
    m: Messages,
    first: int,
    last: int,
    width: int,
    negligible: float,
) -> tuple[int, Tables]:
    """`forward_with_tables`, with tables widened from `width` until no live stay outgrows them.

    Returns its status and those tables.
    """
    while True:
        tables = build_tables(p, width)
        status = forward_with_tables(tables, log_emissions, m, first, last, negligible)
        if status != TOO_NARROW:
            return status, tables
        width = 4 * tables.stays.shape[3]
        require_room_to_widen(p, width)
