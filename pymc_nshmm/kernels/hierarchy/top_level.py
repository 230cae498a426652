"""Slice sampling (Neal 2003) of an HDP's concentrations and top-level weights.

The rows beneath them are integrated out, which leaves a Dirichlet-multinomial for each row's
counts. The usual auxiliary counts of tables are not used: their number grows without bound as one
weight nears 1, and they hold a large kappa nearly in place.

A `point` holds the logs of gamma, alpha and kappa, and then B logits of the top-level weights: one
for each state in use, and one for the sum of all the others if there are any.
"""

import math
from typing import NamedTuple

import numpy as np

from pymc_nshmm.kernels.conjugate.variates import LOG_SMALLEST, next_uniform
from pymc_nshmm.kernels.jit import kernel, loop

GAMMA, ALPHA, KAPPA, LOGITS = 0, 1, 2, 3  # places in a point
WIDTH = 6.0  # of the first interval around a log; shrinking it costs only its logarithm
ROUNDS = 2


class Problem(NamedTuple):
    """All that the density of a point depends on."""

    counts: np.ndarray  # (R, B) moves from each of R rows to each state
    owners: np.ndarray  # (R,) the state that each row leaves; -1 for the first state's row
    sticky: bool  # whether a row's own entry gains kappa, or else is left out
    shares: np.ndarray  # (B,) the fraction of the L states that each logit stands for
    priors: np.ndarray  # (3, 2) each concentration's Gamma shape and rate; zeros if it is fixed


@loop
def _log_density(problem: Problem, point: np.ndarray, beta: np.ndarray) -> float:
    """The unnormalised log posterior of a point. `beta`, (B,), is scratch."""
    gamma, alpha, kappa = math.exp(point[GAMMA]), math.exp(point[ALPHA]), math.exp(point[KAPPA])
    density = math.lgamma(gamma)
    for k in range(LOGITS):
        density += problem.priors[k, 0] * point[k] - problem.priors[k, 1] * math.exp(point[k])

    largest, total = -math.inf, 0.0
    for k in range(beta.size):
        largest = max(largest, point[LOGITS + k])
    for k in range(beta.size):
        total += math.exp(point[LOGITS + k] - largest)
    for k in range(beta.size):
        log_beta = point[LOGITS + k] - largest - math.log(total)
        if log_beta < LOG_SMALLEST - 1:
            return -math.inf
        beta[k] = math.exp(log_beta)
        density += gamma * problem.shares[k] * log_beta - math.lgamma(gamma * problem.shares[k])

    for row in range(problem.owners.size):
        mass = moves = 0.0
        for k in range(beta.size):
            concentration, count = alpha * beta[k], problem.counts[row, k]
            if k == problem.owners[row]:
                concentration = concentration + kappa if problem.sticky else 0.0
            mass, moves = mass + concentration, moves + count
            if count > 0:
                density += math.lgamma(concentration + count) - math.lgamma(concentration)
        density += math.lgamma(mass) - math.lgamma(mass + moves)
    return density


@kernel
def move_top_level(fields: tuple, point: np.ndarray, stream: np.ndarray) -> None:
    """Update `point` in place, given the `fields` of a `Problem`.

    Each entry that is not fixed takes slice steps. So do alpha and kappa together, since the
    lengths of stays fix only their ratio.
    """
    problem = Problem(*fields)
    beta, trial = np.empty(problem.shares.size), np.empty(point.size)
    present = _log_density(problem, point, beta)
    for turn in range(ROUNDS * (point.size + 1)):
        first = last = turn % (point.size + 1)
        if first == point.size:
            first, last = ALPHA, KAPPA
        if first < LOGITS and min(problem.priors[first, 0], problem.priors[last, 0]) == 0:
            continue
        # The log of a weight has a tail as long as 1 / gamma.
        width = WIDTH if first < LOGITS else WIDTH * (1 + math.exp(-point[GAMMA]))
        level = present + math.log(next_uniform(stream))
        low = -width * next_uniform(stream)
        high = low + width
        while high - low > 1e-12:
            shift = low + (high - low) * next_uniform(stream)
            for k in range(point.size):
                trial[k] = point[k] + shift if first <= k <= last else point[k]
            density = _log_density(problem, trial, beta)
            if density > level:
                present = density
                for k in range(first, last + 1):
                    point[k] = trial[k]
                break
            low, high = (shift, high) if shift < 0 else (low, shift)
