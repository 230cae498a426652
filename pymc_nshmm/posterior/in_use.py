"""Which of the `max_states` states of a model with ``n_states="auto"`` count as in use."""

from math import ceil

import numpy as np

from pymc_nshmm.spec.hierarchy import find_hierarchy
from pymc_nshmm.spec.model_spec import ModelSpec

# An attribute of the posterior: a JSON list of the positions of the fitted data's states in use.
IN_USE = "pymc_nshmm_states_in_use"
# A state that few paths visit is still in use if it holds this share of all their steps.
LEAST_SHARE = 0.02


def are_in_use(visited: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """(N,) from the share of posterior paths that visit each state, and of steps that it holds."""
    return (visited > 0.5) | (shares >= min(LEAST_SHARE, shares.max()))


def crowding_note(counts: np.ndarray | None, spec: ModelSpec) -> str:
    """A message if the draws' `counts` of states press on the model's `max_states`.

    The weak limit stands in for an HDP only with room to spare, so a nearly full one counts.
    """
    if counts is None or find_hierarchy(spec.model) is None:
        return ""
    nearly_all = ceil(0.9 * spec.n_states)
    if (share := (counts >= nearly_all).mean()) < 0.05:
        return ""
    return (
        f"max_states={spec.n_states} binds: {share:.0%} of draws use {nearly_all} states or more, "
        "so the data may hold more than it allows. Raise max_states. If you want fewer states, "
        "give min_duration, or a number as n_states."
    )
