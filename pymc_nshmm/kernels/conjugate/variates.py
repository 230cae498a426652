"""Gamma and Dirichlet draws as wide numbers, so that small shapes do not underflow.

A `stream`, (2,), is a seed and a position. Passing a numpy Generator would cost more than these
draws. With `overrelax`, a value is reflected to the other side of its distribution instead of
being drawn afresh, as Adler (1981) does for normal conditionals.
"""

import math

import numpy as np

from pymc_nshmm.kernels.fast.draws import uniform
from pymc_nshmm.kernels.fast.wide import from_float, from_log, over, plus, to_float
from pymc_nshmm.kernels.jit import kernel, loop

# Float64 cannot hold smaller draws. An exact zero would make PyMC's transforms NaN.
LOG_SMALLEST = -700.0
SMALLEST = math.exp(LOG_SMALLEST)


@loop
def next_uniform(stream: np.ndarray) -> float:
    """Advance the stream, and return a uniform number in (0, 1)."""
    stream[1] += 1
    return uniform(stream[0], stream[1])


@kernel
def next_seed(stream: np.ndarray) -> int:
    """Advance the stream, and return a seed for `draws.uniform`."""
    return int(next_uniform(stream) * 2**53)


@loop
def _gamma_variate(stream: np.ndarray, shape: float) -> float:
    """A Gamma draw of scale 1 and a shape of 1 or more (Marsaglia and Tsang 2000)."""
    d = shape - 1 / 3
    while True:
        x = math.sqrt(-2 * math.log(next_uniform(stream)))
        x *= math.cos(2 * math.pi * next_uniform(stream))
        root = 1 + x / math.sqrt(9 * d)
        if root > 0:
            u, v = next_uniform(stream), root**3
            if u < 1 - 0.0331 * x**4 or math.log(u) < x * x / 2 + d * (1 - v + math.log(v)):
                return d * v


@loop
def gamma_move(stream: np.ndarray, shape: float, present: float, overrelax: bool) -> float:
    """A Gamma variable of scale 1, as a wide number, after a reversible move from `present`.

    Overrelaxation reflects its cube root, which is nearly symmetric (Wilson and Hilferty 1931),
    so the Metropolis test seldom rejects. A shape below 1 always takes a fresh draw.
    """
    if shape < 1:
        boost = math.log(next_uniform(stream)) / shape
        return from_log(math.log(_gamma_variate(stream, shape + 1)) + boost)
    if not overrelax:
        return _gamma_variate(stream, shape)
    d, u = shape - 1 / 3, next_uniform(stream)
    gap = np.cbrt(present / d) - 1
    if abs(gap) < 1:
        least = -1.2 * d * abs(gap) ** 5 / (1 - gap**2)  # bounds the log ratio below
        if u < 1 + least or math.log(u) < 6 * d * (gap + gap**3 / 3 - math.atanh(gap)):
            return d * (1 - gap) ** 3
    return from_float(present)


@kernel
def move_gammas(
    stream: np.ndarray, shapes: np.ndarray, rates: np.ndarray, values: np.ndarray, overrelax: bool
) -> None:
    """Update `values` in place under Gamma(`shapes`, `rates`); all are (K,)."""
    for k in range(values.size):
        draw = gamma_move(stream, shapes[k], rates[k] * values[k], overrelax)
        values[k] = max(to_float(over(draw, from_float(rates[k]))), SMALLEST)


@kernel
def move_dirichlets(
    stream: np.ndarray,
    prior: np.ndarray,
    counts: np.ndarray,
    width: int,
    values: np.ndarray,
    overrelax: bool,
) -> None:
    """Update `values` in place under Dirichlet(`prior` + `counts`).

    All are flattened rows of `width` entries. A value is exactly zero where the prior is.
    """
    for low in range(0, prior.size, width):
        total = shape = 0.0
        for k in range(low, low + width):
            shape += prior[k] + counts[k] if prior[k] > 0 else 0.0
        # A row times a Gamma of the summed shape is a set of independent Gammas.
        scale = _gamma_variate(stream, shape) if overrelax and shape >= 1 else 1.0
        for k in range(low, low + width):
            if prior[k] > 0:
                values[k] = gamma_move(stream, prior[k] + counts[k], scale * values[k], overrelax)
                total = plus(total, values[k])
        for k in range(low, low + width):
            values[k] = max(to_float(over(values[k], total)), SMALLEST) if prior[k] > 0 else 0.0


@kernel
def gamma_density(shapes: np.ndarray, rates: np.ndarray, values: np.ndarray) -> tuple[float, float]:
    """The log density of the logs of Gamma `values`, and the sum of those logs; all are (K,)."""
    density = logs = 0.0
    for k in range(values.size):
        log_value = math.log(values[k])
        density += shapes[k] * (math.log(rates[k]) + log_value) - rates[k] * values[k]
        density, logs = density - math.lgamma(shapes[k]), logs + log_value
    return density, logs


@kernel
def dirichlet_density(prior: np.ndarray, draws: np.ndarray, width: int) -> tuple[float, float]:
    """The log density of flattened rows of `width` `draws`, and the sum of their logs.

    Entries at which `prior` is zero are left out, and must be zero.
    """
    density = logs = 0.0
    for low in range(0, prior.size, width):
        total = 0.0
        for k in range(low, low + width):
            if prior[k] > 0:
                total += prior[k]
                log_draw = math.log(draws[k])
                logs += log_draw
                density += (prior[k] - 1) * log_draw - math.lgamma(prior[k])
            elif draws[k] != 0:
                return -np.inf, 0.0
        density += math.lgamma(total) if total > 0 else 0.0
    return density, logs


@kernel
def centred_logs(rows: np.ndarray, width: int, centred: np.ndarray) -> None:
    """PyMC's simplex transform, from flat rows to flat rows of one entry fewer."""
    for r in range(rows.size // width):
        total = math.log(rows[r * width + width - 1])
        for k in range(r * (width - 1), (r + 1) * (width - 1)):
            centred[k] = math.log(rows[k + r])
            total += centred[k]
        for k in range(r * (width - 1), (r + 1) * (width - 1)):
            centred[k] -= total / width
