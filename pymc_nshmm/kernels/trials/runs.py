"""The log probability of runs of trials, each within one stay and under one shift."""

import math

import numpy as np

from pymc_nshmm.kernels.jit import inlined, kernel


@inlined
def _softplus(x: float) -> float:
    return max(x, 0.0) + math.log1p(math.exp(-abs(x)))


@kernel
def run_log_probabilities(
    logits: np.ndarray, odds: np.ndarray, runs: np.ndarray, shifts: np.ndarray
) -> np.ndarray:
    """(K,) given the flat table of the `logits` of leaving, their exponentials, and (K,) `shifts`.

    Each row of `runs`, (K, 3), has the first entry of the table at which its stay went on, the
    entry after the last, and whether the stay ended at that one.
    """
    result = np.empty(shifts.size)
    for k in range(shifts.size):
        low, high, shift = runs[k, 0], runs[k, 1], shifts[k]
        factor, product = math.exp(shift), 1.0
        for cell in range(low, high):  # a log at every step would be ten times slower
            product *= 1 + odds[cell] * factor
        total = math.log(product)
        if not (total < np.inf and abs(shift) < 100):
            total = 0.0
            for cell in range(low, high):
                total += _softplus(logits[cell] + shift)
        result[k] = -total - (_softplus(-logits[high] - shift) if runs[k, 2] else 0.0)
    return result
