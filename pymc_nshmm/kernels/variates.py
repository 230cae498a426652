"""Gamma and Dirichlet draws in log space, where small shapes do not underflow.

A stream is a seed and a position. Passing a numpy Generator would cost more than these draws.
"""

import math

import numpy as np

from pymc_nshmm.kernels.draws import uniform
from pymc_nshmm.kernels.jit import kernel, loop

# Float64 cannot hold smaller draws. An exact zero would make PyMC's transforms NaN.
LOG_SMALLEST = -700.0


@loop
def next_uniform(stream: np.ndarray) -> float:
    stream[1] += 1
    return uniform(stream[0], stream[1])


@loop
def next_seed(stream: np.ndarray) -> int:
    return int(next_uniform(stream) * 2**53)


@loop
def log_gamma_variate(stream: np.ndarray, shape: float) -> float:
    """Marsaglia and Tsang's method."""
    boost = math.log(next_uniform(stream)) / shape if shape < 1 else 0.0
    d = shape + (shape < 1) - 1 / 3
    while True:
        x = math.sqrt(-2 * math.log(next_uniform(stream)))
        x *= math.cos(2 * math.pi * next_uniform(stream))
        root = 1 + x / math.sqrt(9 * d)
        if root > 0:
            u, v = next_uniform(stream), root**3
            if u < 1 - 0.0331 * x**4 or math.log(u) < x * x / 2 + d * (1 - v + math.log(v)):
                return math.log(d * v) + boost


@kernel
def gamma_variates(stream: np.ndarray, shapes: np.ndarray, rates: np.ndarray) -> np.ndarray:
    draws = np.empty(shapes.size)
    for k in range(shapes.size):
        log_draw = log_gamma_variate(stream, shapes[k]) - math.log(rates[k])
        draws[k] = math.exp(max(log_draw, LOG_SMALLEST))
    return draws


@kernel
def dirichlet_variates(
    stream: np.ndarray, prior: np.ndarray, counts: np.ndarray, width: int
) -> np.ndarray:
    """Flat rows of `width` entries each; exactly zero where the prior is."""
    draws = np.zeros(prior.size)
    for low in range(0, prior.size, width):
        top, total = -np.inf, 0.0
        for k in range(low, low + width):
            if prior[k] > 0:
                draws[k] = log_gamma_variate(stream, prior[k] + counts[k])
                top = max(top, draws[k])
        for k in range(low, low + width):
            if prior[k] > 0:
                draws[k] = math.exp(max(draws[k] - top, LOG_SMALLEST))
                total += draws[k]
        for k in range(low, low + width if total > 0 else low):
            draws[k] /= total
    return draws


@loop
def dirichlet_density(prior: np.ndarray, draws: np.ndarray, width: int) -> tuple[float, float]:
    """The log density of flat rows, and the sum of the logs of their entries."""
    density = logs = 0.0
    for low in range(0, prior.size, width):
        total = 0.0
        for k in range(low, low + width):
            if prior[k] > 0:
                total += prior[k]
                logs += math.log(draws[k])
                density += (prior[k] - 1) * math.log(draws[k]) - math.lgamma(prior[k])
            elif draws[k] != 0:
                return -np.inf, 0.0
        density += math.lgamma(total) if total > 0 else 0.0
    return density, logs


@kernel
def centred_logs(rows: np.ndarray) -> np.ndarray:
    """PyMC's simplex transform."""
    centred = np.empty((rows.shape[0], rows.shape[1] - 1))
    for r in range(rows.shape[0]):
        mean = math.log(rows[r, -1])
        for k in range(centred.shape[1]):
            centred[r, k] = math.log(rows[r, k])
            mean += centred[r, k]
        for k in range(centred.shape[1]):
            centred[r, k] -= mean / rows.shape[1]
    return centred
