"""What `log_odds` does at each step: a factor on the odds of leaving, and where a stay goes."""

from typing import NamedTuple

import numpy as np

from pymc_nshmm.kernels.fast.parameters import group_at
from pymc_nshmm.kernels.jit import inlined, maker, stage
from pymc_nshmm.kernels.switching.arithmetic import (
    LARGEST_FACTOR,
    Flag,
    from_float,
    from_log,
    over,
    plus,
    times,
)

# A share that underflows in floats is held here, to tell it from a move that cannot be made.
SMALLEST_SHARE = 1e-200


class Moves(NamedTuple):
    """The move into each step, by the age at which a stay ends."""

    factors: np.ndarray  # (N, A, T), the sum over j of weights[i, j] * exp(log_odds[t, i, j])
    shares: np.ndarray  # (T, A, N, N), each term's share of that sum


@maker
def new_moves(weights: np.ndarray, steps: int) -> Moves:
    """Room for the moves of a chain with these `weights`, (G, A, N, N)."""
    classes, states = weights.shape[1], weights.shape[2]
    return Moves(np.empty((states, classes, steps)), np.empty((steps, classes, states, states)))


@inlined
def shift_of(log_odds: np.ndarray, step: int, i: int, j: int) -> float:
    """The entry of `log_odds`, (T, N, N or 1), for the move from i to j."""
    return log_odds[step, i, j if log_odds.shape[2] > 1 else 0]


@stage
def fill_moves(
    weights: np.ndarray,
    group: np.ndarray,
    log_odds: np.ndarray,
    low: int,
    high: int,
    moves: Moves,
    wide: Flag,
) -> bool:
    """Fill `moves` for steps `low`..`high`. False if floats cannot hold a factor.

    Moves whose shifts are equal share by their weights, even if those shifts are infinite.
    """
    factors, shares = moves
    classes, states = weights.shape[1], weights.shape[2]
    for step in range(low, high):
        g = group_at(weights, group, step)
        for c in range(classes):
            for i in range(states):
                top, total = -np.inf, 0.0
                for j in range(states):
                    if j != i and weights[g, c, i, j] > 0:
                        top = max(top, shift_of(log_odds, step, i, j))
                for j in range(states):
                    term = 0.0 if j == i else from_float(weights[g, c, i, j], wide)
                    shift = shift_of(log_odds, step, i, j)
                    if term != 0 and shift != top:
                        term = times(term, from_log(shift - top, wide), wide)
                        if wide is None and shift > -np.inf:
                            term = max(term, SMALLEST_SHARE / LARGEST_FACTOR)
                    shares[step, c, i, j] = term
                    total = plus(total, term, wide)
                factor = np.inf if top == np.inf else times(total, from_log(top, wide), wide)
                factors[i, c, step] = factor
                if total == 0:
                    continue
                if wide is None:
                    moderate = top == -np.inf or 1 / LARGEST_FACTOR < factor < LARGEST_FACTOR
                    if not (moderate and total > 1 / LARGEST_FACTOR):
                        return False
                unit = over(1.0, total, wide)
                for j in range(states):
                    shares[step, c, i, j] = times(shares[step, c, i, j], unit, wide)
    return True
