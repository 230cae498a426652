"""The log density of normal readings, with the draws side by side as in `step`."""

import numpy as np

from pymc_nshmm.kernels.jit import kernel, vectorised


@vectorised
def _subtract_squares(
    reading: np.ndarray,
    mean: np.ndarray,
    whitening: np.ndarray,
    score: np.ndarray,
    out: np.ndarray,
) -> None:
    """Take half of the squared whitened residual of a (C,) reading from `out`, (D,)."""
    for a in range(reading.size):
        for d in range(score.size):
            score[d] = 0.0
        for b in range(a + 1):
            value, weights, centre = reading[b], whitening[a, b], mean[b]
            if not np.isnan(value):
                for d in range(score.size):
                    score[d] += weights[d] * (value - centre[d])
        for d in range(score.size):
            out[d] -= 0.5 * score[d] ** 2


@kernel
def normal_log_densities(
    readings: np.ndarray, mean: np.ndarray, whitening: np.ndarray, constants: np.ndarray
) -> np.ndarray:
    """The (R, N, D) log densities of (R, C) readings, all of which lack the same channels.

    `mean` is (R or 1, N, C, D). `whitening`, (N, C, C, D), and `constants`, (N, D), are from
    `conjugate.gaussian.whiten`.
    """
    states, draws = constants.shape
    table, score = np.empty((len(readings), states, draws)), np.empty(draws)
    for r in range(len(readings)):
        for i in range(states):
            for d in range(draws):
                table[r, i, d] = constants[i, d]
            own = mean[r if len(mean) > 1 else 0, i]
            _subtract_squares(readings[r], own, whitening[i], score, table[r, i])
    return table
