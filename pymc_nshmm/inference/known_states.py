"""The two forms of `known_states`: (T,) states with -1 where unknown, or a (T, N) boolean mask."""

from collections.abc import Set
from typing import Any

import numpy as np

from pymc_nshmm.checks import integers

NOTHING_KNOWN = np.empty(0, np.int64)


def possible_states(known_states: np.ndarray, n_states: int) -> np.ndarray:
    """The (T, N) mask of the states that each step may be in, from either form."""
    if known_states.ndim == 2:
        return known_states
    return (known_states[:, None] < 0) | (known_states[:, None] == np.arange(n_states))


def as_known_states(values: Any, n_states: int) -> np.ndarray:
    """Either form, checked. A sequence that holds sets of states becomes a mask."""
    if getattr(values, "dtype", object) == np.dtype(object) and any(
        isinstance(entry, Set) for entry in np.array(values, object).ravel()
    ):
        values = [_mask_row(entry, step, n_states) for step, entry in enumerate(values)]
    if np.ndim(values) != 2:
        return integers("known_states", values)
    mask = np.array(values, order="C")
    if mask.dtype != bool or mask.shape[1] != n_states:
        raise ValueError(
            f"`known_states` has shape {mask.shape} and type {mask.dtype}, but must be a vector of "
            f"states, or booleans of shape (T, {n_states}) that mark the possible states."
        )
    if not mask.any(axis=1).all():
        raise ValueError(
            f"`known_states` allows no state at step {mask.any(axis=1).argmin()}. Where the state "
            "is unknown, allow them all."
        )
    return mask


def _mask_row(entry: Any, step: int, n_states: int) -> list[bool]:
    """(N,) the states that a set, a state or -1 allows."""
    everything = set(range(n_states))
    allowed = entry if isinstance(entry, Set) else everything if entry == -1 else {entry}
    if not allowed <= everything:
        raise ValueError(
            f"`known_states` has {entry} at step {step}. Give a state from 0 to {n_states - 1}, a "
            "set of them, or -1 where it is unknown."
        )
    return [state in allowed for state in range(n_states)]
