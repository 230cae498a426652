"""Share a pass over many sequences among the cores."""

import multiprocessing
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import pairwise

import numba
import numpy as np

from pymc_nshmm.kernels.fast.parameters import Parameters

# Below this many steps, waking a thread costs more than it saves.
STEPS_PER_THREAD = 10_000


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """Keyed by process, because threads do not survive a fork."""
    return ThreadPoolExecutor(numba.config.NUMBA_NUM_THREADS)


def over_sequences[Result](work: Callable[[int, int], Result], p: Parameters) -> list[Result]:
    """Call `work(first, last)` on runs of sequences of about equal size, one per thread.

    A worker process uses one thread: whoever started it has already shared out the cores.
    """
    sequences = p.bounds.size - 1
    if sequences == 1:
        return [work(0, 1)]
    threads = min(sequences, p.group.size // STEPS_PER_THREAD, numba.config.NUMBA_NUM_THREADS)
    if threads < 2 or multiprocessing.parent_process() is not None:
        return [work(0, sequences)]
    cuts = np.unique(np.searchsorted(p.bounds, np.linspace(0, p.group.size, threads + 1)))
    own, *others = pairwise(cuts.tolist())
    futures = [_pool(os.getpid()).submit(work, *run) for run in others]
    return [work(*own), *(future.result() for future in futures)]
