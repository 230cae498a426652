"""The gradient of a log density in a chain's parameters, from its counts.

With the path summed out, the counts are posterior expectations, by Fisher's identity.
"""

import numpy as np

from pymc_nshmm.kernels.fast.counts import Counts, any_stays
from pymc_nshmm.kernels.fast.durations import PMF, RESIDUAL, SURVIVAL, fill_table
from pymc_nshmm.kernels.fast.parameters import Parameters, absorbing
from pymc_nshmm.kernels.fast.tails import LOG_NORMAL, LOG_TABLE, POISSON, TABLE
from pymc_nshmm.kernels.fast.wide import over, to_float, to_log
from pymc_nshmm.kernels.jit import kernel, loop, stage

# The tails of the named families have no closed-form derivative in their shape, so their tables
# are differenced. At this relative step, rounding and curvature each cost about 1e-10.
STEP = 1e-5


@stage
def _table_gradient(table: np.ndarray, counts: np.ndarray, gradient: np.ndarray) -> None:
    """Fill `gradient`, (P,), in the unnormalised log masses of a `table` with these `counts`.

    Both are (3, D). SURVIVAL and RESIDUAL are sums of masses, so each shares its count among its
    terms in proportion to them.
    """
    residual = survival = stays = 0.0
    for d in range(counts.shape[1]):
        if d > 0:
            residual *= to_float(over(table[RESIDUAL, d], table[RESIDUAL, d - 1]))
            survival *= to_float(over(table[SURVIVAL, d], table[SURVIVAL, d - 1]))
        residual += counts[RESIDUAL, d]
        survival += counts[SURVIVAL, d]
        survival += residual * to_float(over(table[SURVIVAL, d], table[RESIDUAL, d]))
        if d < gradient.size:
            share = to_float(over(table[PMF, d], table[SURVIVAL, d]))
            gradient[d] = counts[PMF, d] + survival * share
        stays += counts[PMF, d] + counts[SURVIVAL, d] + counts[RESIDUAL, d]
    for d in range(min(gradient.size, counts.shape[1])):
        gradient[d] -= stays * to_float(table[PMF, d])


@loop
def _score_change(up: np.ndarray, down: np.ndarray, counts: np.ndarray) -> float:
    """The log probability of `counts` under the table `up`, less that under `down`; all (3, D)."""
    change = 0.0
    for kind in range(3):
        for d in range(counts.shape[1]):
            if counts[kind, d] != 0:
                ratio = over(up[kind, d], down[kind, d])
                change += counts[kind, d] * to_log(ratio) if ratio != 0 else 0.0
    return change


@kernel
def durations_gradient(p: Parameters, stays: np.ndarray) -> np.ndarray:
    """The gradient in `p.durations`, (G, N, P), given the counts `stays`, (G, N, 3, D)."""
    gradient = np.zeros(p.durations.shape)
    up, down = np.empty(stays.shape[2:]), np.empty(stays.shape[2:])
    if p.markov:
        return gradient
    for i in range(stays.shape[1]):
        if absorbing(p.weights, i):
            continue
        family = p.families[i, 0]
        for g in range(stays.shape[0]):
            if not any_stays(stays[g, i]):
                continue
            row = p.durations[g, i].copy()
            if family <= LOG_TABLE:
                fill_table(p, i, row, up)
                _table_gradient(up, stays[g, i], gradient[g, i])
                if family == TABLE:
                    _per_probability(gradient[g, i], row)
                continue
            n_parameters = 1 if family == POISSON else 2
            for k in range(n_parameters):
                centre = row[k]
                step = STEP * (row[1] if family == LOG_NORMAL else centre)
                row[k] = centre + step
                fill_table(p, i, row, up)
                row[k] = centre - step
                fill_table(p, i, row, down)
                row[k] = centre
                if step > 0:
                    gradient[g, i, k] = _score_change(up, down, stays[g, i]) / (2 * step)
    return gradient


@loop
def _per_probability(gradient: np.ndarray, probabilities: np.ndarray) -> None:
    """Turn a `gradient` in log probabilities into one in `probabilities`, in place; both (K,).

    An exact zero is structural, and takes no gradient.
    """
    for k in range(gradient.size):
        gradient[k] = gradient[k] / probabilities[k] if probabilities[k] > 0 else 0.0


@kernel
def gradients(p: Parameters, counts: Counts) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The gradients in `initial`, `weights` and `durations`; the first two overwrite `counts`."""
    _per_probability(counts.initial.ravel(), p.initial.ravel())
    _per_probability(counts.weights.ravel(), p.weights.ravel())
    return counts.initial, counts.weights, durations_gradient(p, counts.stays)
