"""The forward pass: what starts and what ends at each step, in O(TN) memory."""

import numpy as np

from pymc_nshmm.kernels.entries import enter_first
from pymc_nshmm.kernels.forward_stays import forward_stays, new_work
from pymc_nshmm.kernels.forward_steps import forward_steps
from pymc_nshmm.kernels.jit import inlined, kernel, loop, stage
from pymc_nshmm.kernels.lanes import (
    LANES,
    above,
    aligned_zeros,
    first_bits,
    larger,
    largest,
    load_some,
    spread,
    store_some,
    whole_lanes,
)
from pymc_nshmm.kernels.memory import require_room_to_widen
from pymc_nshmm.kernels.messages import DONE, NOT_A_NUMBER, TOO_NARROW, Messages, Stays, in_reach
from pymc_nshmm.kernels.mixing import lay_out_weights, put, row_at
from pymc_nshmm.kernels.parameters import Parameters
from pymc_nshmm.kernels.tables import Tables, build_tables
from pymc_nshmm.kernels.wide import lanes_from_logs

PIECE = 256  # steps that stay in the cache between two loops
STEEP = 100.0  # nats a step; a likelihood this far below the best readings' may have lost digits


@inlined
def _subtract_largest(
    log_emissions: np.ndarray, m: Messages, low: int, high: int, panels: int
) -> float:
    log_scale, finite = 0.0, first_bits(LANES)
    for step in range(low, high):
        tops = spread(-np.inf)
        for panel in range(panels):
            readings = row_at(log_emissions, step, panel, -np.inf)
            tops, finite = larger(readings, tops), finite & above(np.inf, readings)
        top = largest(tops)
        top = top if top > -np.inf else 0.0
        for panel in range(panels):
            put(m.emissions, step, panel, row_at(log_emissions, step, panel, -np.inf) - top)
        log_scale += top
    return log_scale if finite == first_bits(LANES) else np.nan


@loop
def _scale_emissions(log_emissions: np.ndarray, m: Messages, start: int, stop: int) -> float:
    """Divide each step's likelihoods by their largest, and return the log of all those."""
    states, log_scale = log_emissions.shape[1], 0.0
    for low in range(start, stop, PIECE):
        high = min(low + PIECE, stop)
        if states <= LANES:
            log_scale += _subtract_largest(log_emissions, m, low, high, 1)
        else:
            log_scale += _subtract_largest(
                log_emissions, m, low, high, whole_lanes(states) // LANES
            )
        for at in range(low * states, high * states, LANES):
            count = high * states - at
            logs = load_some(m.emissions, at, count, 0.0)
            store_some(m.emissions, at, count, lanes_from_logs(logs))
    return log_scale


@stage
def _scale_reachable(
    tables: Tables, log_emissions: np.ndarray, m: Messages, stays: Stays, start: int, stop: int
) -> float:
    """`_scale_emissions` without the states that a finished pass found out of reach.

    If an outlier favours one of those, all masses share a huge log, which takes their digits.
    """
    for step in range(stop - 1, start - 1, -1):  # a step's mass needs the earlier emissions
        for i in range(log_emissions.shape[1]):
            reached = in_reach(tables, m, stays, start, step, i)
            m.emissions[step, i] = log_emissions[step, i] if reached else -np.inf
    return _scale_emissions(m.emissions, m, start, stop)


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
    """Fill the messages of sequences `first` up to `last`, and return a status and the tables.

    The tables are widened from `width` until no live stay outgrows them.
    """
    while True:
        tables, status = build_tables(p, width), DONE
        laid = lay_out_weights(tables.weights, np.bool_(False), 0.0)
        ending, work = aligned_zeros(2 * laid.shape[1] * LANES), new_work(tables)
        for sequence in range(first, last):
            start, stop = p.bounds[sequence], p.bounds[sequence + 1]
            log_scale = _scale_emissions(log_emissions, m, start, stop)
            if np.isnan(log_scale):
                return NOT_A_NUMBER, tables
            for again in (False, True):
                m.log_likelihoods[sequence] = 0.0
                enter_first(tables, m, start)
                if p.markov:
                    status = forward_steps(tables, m, laid, ending, sequence)
                else:
                    status = forward_stays(tables, m, laid, ending, work, sequence, negligible)
                if again or status != DONE or m.log_likelihoods[sequence] > -STEEP * (stop - start):
                    break
                log_scale = _scale_reachable(tables, log_emissions, m, work.stays, start, stop)
                work.logs.step[:] = -1
            m.log_likelihoods[sequence] += log_scale
            if status != DONE:
                break
        if status != TOO_NARROW:
            return status, tables
        width = 4 * tables.stays.shape[3]
        require_room_to_widen(p, width)
