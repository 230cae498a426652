"""Which of the `max_states` states of a model with ``n_states="auto"`` count as in use."""

import numpy as np

# An attribute of the posterior: a JSON list of the positions of the fitted data's states in use.
IN_USE = "pymc_nshmm_states_in_use"
# A state that few paths visit is still in use if it holds this share of all their steps.
LEAST_SHARE = 0.02


def are_in_use(visited: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """(N,) from the share of posterior paths that visit each state, and of steps that it holds."""
    return (visited > 0.5) | (shares >= min(LEAST_SHARE, shares.max()))
