"""First labellings for a chain that passes through its states in one order."""

import numpy as np

from pymc_nshmm.inference import Parameters

# The first state's share of a sequence, in stays of the others. Wear often starts late.
FIRST_SHARES = (1.0, 3.0)


def forward_labellings(chain: Parameters, n_running: int) -> list[np.ndarray]:
    """(T,) labels that cut each sequence into its states, in turn. None if states can recur.

    Only a chain with end states, which follow the `n_running` others, is known to get through
    them all. A sequence that is still running is cut like the others, and later sweeps mend that.
    """
    moves = chain.weights.any(axis=(0, 1)) & ~np.eye(chain.weights.shape[-1], dtype=bool)
    in_turn = moves.diagonal(1)[: n_running - 1].all() and not np.tril(moves).any()
    if n_running == len(moves) or not in_turn:
        return []
    lengths = np.diff(chain.bounds)
    progress = (np.arange(lengths.sum()) - chain.bounds[:-1].repeat(lengths)) / lengths.repeat(
        lengths
    )
    return [
        (progress * (n_running - 1 + share) - share + 1).clip(0).astype(np.int64)
        for share in FIRST_SHARES
    ]
