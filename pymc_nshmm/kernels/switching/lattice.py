"""What the forward pass reads and leaves, from which the other passes replay any one stay."""

from typing import NamedTuple

import numpy as np

from pymc_nshmm.kernels.fast.parameters import Parameters, absorbing
from pymc_nshmm.kernels.jit import kernel, loop
from pymc_nshmm.kernels.switching.first_stays import FirstStays, first_stays
from pymc_nshmm.kernels.switching.hazards import constant_hazard, odds_table
from pymc_nshmm.kernels.switching.moves import Moves, new_moves

# Along the axis of that name: the stays that began in view, and an ongoing first stay.
IN_VIEW, ONGOING = 0, 1


class Lattice(NamedTuple):
    """Probabilities are given their sequence's readings so far, in floats unless `wide`."""

    wide: bool
    depth: float  # nats below its state's probability at which an old stay is dropped
    resumable: bool  # whether a feed may go on from it, so that no state is too improbable to keep
    merged: np.ndarray  # (N,), whether all stays in a state are followed as one
    odds: np.ndarray  # (G, N, D), of leaving, by age
    least_odds: np.ndarray  # (N, D), see `fill_least_odds`
    moves: Moves
    first: FirstStays
    entry: np.ndarray  # (T, N), that a stay begins; in a merged state, that one runs
    predicted: np.ndarray  # (T, N), of each state; these two are before the step's reading
    emissions: np.ndarray  # (N, T), over the predictive density of the step's reading
    leaving: np.ndarray  # (T, origin, A, N), that a stay of each age ends just before the step
    until: np.ndarray  # (N, T), the last step to which the stay that begins here is followed
    first_until: np.ndarray  # (S, N), the same for an ongoing first stay
    masses: np.ndarray  # (N, T), of the running stays, from the sequence's last start to its first
    first_masses: np.ndarray  # (S, N, K), of each age of an ongoing first stay
    log_likelihoods: np.ndarray  # (S,)


@loop
def _one_group_each(p: Parameters) -> bool:
    """Whether all stays of a sequence take their durations from the same group."""
    same = True
    if p.durations.shape[0] > 1:
        for s in range(p.bounds.size - 1):
            for step in range(p.bounds[s], p.bounds[s + 1]):
                same &= p.group[step] == p.group[p.bounds[s]]
    return same


@kernel
def new_lattice(
    p: Parameters, width: int, first_width: int, depth: float, resumable: bool, wide: bool
) -> Lattice:
    """Tables of wide odds for stays and first stays of these lengths, and room for the rest."""
    steps, sequences, states = p.group.size, p.bounds.size - 1, p.initial.shape[1]
    merged, one_group, aged = np.empty(states, np.bool_), _one_group_each(p), 0
    for i in range(states):
        merged[i] = constant_hazard(p, i) and (one_group or absorbing(p.weights, i))
        aged = aged if merged[i] else steps
    odds, first = odds_table(p, width if aged else 1), first_stays(p, first_width, depth)
    return Lattice(
        wide,
        depth,
        resumable,
        merged,
        odds,
        np.empty(odds.shape[1:]),
        new_moves(p.weights, steps),
        first,
        np.empty((steps, states)),
        np.empty((steps, states)),
        np.empty((states, steps)),
        np.zeros((steps, 2 if first.ages.size else 1, p.weights.shape[1], states)),
        np.empty((states, aged), np.int64),
        np.empty((sequences, states), np.int64),
        np.empty((states, aged)),
        np.empty((sequences, states, first.ages.shape[2])),
        np.zeros(sequences),
    )
