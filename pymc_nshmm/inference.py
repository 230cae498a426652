"""Run the forward pass over many sequences on many cores, and explain why it failed."""

import multiprocessing
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import pairwise

import numba
import numpy as np

from pymc_nshmm.kernels.fast.messages import DONE, NOT_A_NUMBER, Messages
from pymc_nshmm.kernels.fast.parameters import Parameters
from pymc_nshmm.kernels.fast.sample_path import filter_and_sample
from pymc_nshmm.kernels.fast.window import FIRST_WIDTH

# Below this many steps, waking a thread costs more than it saves.
STEPS_PER_THREAD = 10_000


class ImpossibleDataError(ValueError):
    """No path can explain the readings."""


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """Keyed by process, because threads do not survive a fork."""
    return ThreadPoolExecutor(numba.config.NUMBA_NUM_THREADS)


def over_sequences[Result](work: Callable[[int, int], Result], p: Parameters) -> list[Result]:
    """Call `work(first, last)` on runs of sequences of about equal size, one per thread.

    A worker process uses one thread: whoever started it has already shared out the cores.
    """
    sequences = p.bounds.size - 1
    threads = min(sequences, p.group.size // STEPS_PER_THREAD, numba.config.NUMBA_NUM_THREADS)
    if threads < 2 or multiprocessing.parent_process() is not None:
        return [work(0, sequences)]
    cuts = np.unique(np.searchsorted(p.bounds, np.linspace(0, p.group.size, threads + 1)))
    own, *others = pairwise(cuts.tolist())
    futures = [_pool(os.getpid()).submit(work, *run) for run in others]
    return [work(*own), *(future.result() for future in futures)]


def raise_unless_done(status: int, log_emissions: np.ndarray, known_states: np.ndarray) -> None:
    if status == DONE:
        return
    if status == NOT_A_NUMBER:
        step, state = np.argwhere(~(log_emissions < np.inf))[0]
        raise ValueError(
            f"`log_emissions` is {log_emissions[step, state]} at step {step}, state {state}. "
            "It must be finite or -inf; use a row of zeros for a missing reading."
        )
    if known_states.size and known_states[status] >= 0:
        raise ImpossibleDataError(
            f"`known_states` puts step {status} in state {known_states[status]}, which is "
            "impossible given its reading and the steps before it. Correct the label, or allow "
            "it in `initial`, `weights`, `durations` or the likelihood."
        )
    raise ImpossibleDataError(
        f"The data are impossible at step {status}: its `log_emissions` are -inf in every state "
        "that the chain can be in by then. Check that reading, or allow it in the likelihood, "
        "`initial`, `weights`, `durations` or `max_duration`."
    )


def draw_path(
    p: Parameters,
    log_emissions: np.ndarray,
    known_states: np.ndarray,
    m: Messages,
    seed: int,
    path: np.ndarray,
    width: int = FIRST_WIDTH,
) -> int:
    """Fill `path` from the posterior and `m` on the way; return the table width that sufficed."""
    results = over_sequences(
        lambda first, last: filter_and_sample(p, log_emissions, m, first, last, width, seed, path),
        p,
    )
    for status, needed in results:
        raise_unless_done(status, log_emissions, known_states)
        width = max(width, needed)
    return width
