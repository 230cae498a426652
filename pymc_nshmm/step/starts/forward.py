"""First labellings for a chain that passes through its states in one order."""

import numpy as np

from pymc_nshmm.inference import Parameters

# The first state's share of a sequence, in stays of the others. Wear often starts late.
FIRST_SHARES = (1.0, 3.0)
OUTLIVING = 1.2  # the life, over its age, of a unit that is older than any that has ended


def forward_labellings(chain: Parameters, n_running: int, ended: np.ndarray) -> list[np.ndarray]:
    """(T,) labels that cut each sequence into its states, in turn; none if those can recur.

    Only a sequence that (S,) `ended` marks got through all `n_running` of them. One that is still
    running is cut as if it will last as long as those that outlived it did.
    """
    lengths, n_states = np.diff(chain.bounds), chain.initial.shape[1]
    moves = chain.weights.any(axis=(0, 1)) & ~np.eye(n_states, dtype=bool)
    in_turn = moves.diagonal(1)[: n_running - 1].all() and not np.tril(moves).any()
    if n_running == n_states or not in_turn:
        return []
    lives = lengths.astype(float)
    for sequence in np.flatnonzero(~ended):
        longer = lengths[ended & (lengths > lengths[sequence])]
        lives[sequence] = np.median(longer) if longer.size else OUTLIVING * lengths[sequence]
    progress = (np.arange(lengths.sum()) - chain.bounds[:-1].repeat(lengths)) / lives.repeat(
        lengths
    )
    return [
        (progress * (n_running - 1 + share) - share + 1).clip(0).astype(np.int64)
        for share in FIRST_SHARES
    ]
