"""The two clocks that every side uses. It also runs on pyhsmm's Python 3.7."""

import os
from time import perf_counter

import numpy as np

BUDGET = 0.05 if os.environ.get("BENCHMARK_QUICK") else 0.4  # seconds of repeats


def best_call(call):
    """The seconds of the fastest of at least two calls, and the result of an untimed first."""
    result, seconds = call(), []
    while len(seconds) < 2 or sum(seconds) < BUDGET:
        start = perf_counter()
        call()
        seconds.append(perf_counter() - start)
    return {"seconds": min(seconds), "result": result}


def steady_interval(stamps):
    """The mean time between stamps, in the fastest fifth of a run."""
    gaps = np.diff(stamps)
    return min(block.mean() for block in np.array_split(gaps, min(5, len(gaps))))
