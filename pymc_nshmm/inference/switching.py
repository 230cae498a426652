"""The passes of a chain with `log_odds`, and its hazards under any shift."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit

from pymc_nshmm.checks import floats
from pymc_nshmm.inference.errors import raise_unless_done
from pymc_nshmm.kernels.fast.memory import require_room
from pymc_nshmm.kernels.fast.parameters import Parameters
from pymc_nshmm.kernels.switching.forward import forward
from pymc_nshmm.kernels.switching.hazards import odds_table
from pymc_nshmm.kernels.switching.lattice import Lattice


def lattice_of(
    p: Parameters,
    log_emissions: np.ndarray,
    known_states: np.ndarray,
    margin: float = 0.0,
    resumable: bool = False,
    best: bool | None = None,
) -> Lattice:
    """The forward pass, which raises if it fails. `known_states` only words the error."""
    status, lattice = forward(p, log_emissions, margin, resumable, best)
    raise_unless_done(status, log_emissions, known_states)
    return lattice


def for_passes(p: Parameters) -> Parameters:
    """`p`, with zero log odds if the group of its durations changes within a sequence.

    The passes for log odds prune across groups and stay in floats, so they are far faster there.
    """
    if p.log_odds.size or p.markov or len(p.durations) == 1:
        return p
    changes = p.group[1:] != p.group[:-1]
    changes[p.bounds[1:-1] - 1] = False
    if not changes.any():
        return p
    return p._replace(log_odds=np.zeros((p.group.size, p.initial.shape[1], 1)))


def wide_logs(wide: np.ndarray) -> np.ndarray:
    """The logs of an array of wide numbers."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(wide >= 0, np.log(wide), np.where(wide < -1, wide, -1 / wide))


def as_log_odds(values: ArrayLike, steps: int, n_states: int) -> np.ndarray:
    """(T, N, N or 1) floats, from a user's (T, N, N) or (T, N) `log_odds`."""
    log_odds = floats("log_odds", values)
    check_log_odds_shape(log_odds.shape, steps, n_states)
    return log_odds.reshape(steps, n_states, -1)


def check_log_odds_shape(shape: tuple[int, ...], steps: int | str, n_states: int) -> None:
    if shape not in [(steps, n_states, n_states), (steps, n_states)]:
        raise ValueError(
            f"`log_odds` has shape {shape}, but must have a row for each step: "
            f"({steps}, {n_states}, {n_states}) for each move, or ({steps}, {n_states}) for one "
            "shift on all of a state's moves. Broadcast it to either."
        )


def coming_log_odds(p: Parameters, log_odds: ArrayLike | None, rows: tuple[int, ...]) -> np.ndarray:
    """The checked shifts of steps after the data, (*rows, N, N or 1); -1 is any length."""
    n_states = p.initial.shape[1]
    if log_odds is None:
        raise ValueError("The chain has `log_odds`, so it needs their values at the new steps.")
    shifts = floats("log_odds", log_odds)
    leading = shifts.shape[:-2]
    if (
        shifts.shape[-2:] not in [(n_states, n_states), (n_states, 1)]
        or len(leading) != len(rows)
        or any(n < 1 or wanted not in (n, -1) for n, wanted in zip(leading, rows, strict=True))
    ):
        raise ValueError(
            f"`log_odds` of the new steps has shape {shifts.shape}, but must have shape "
            f"{(*rows, n_states, n_states)}, or 1 on the last axis."
        )
    if (np.isnan(shifts) & ~np.eye(n_states, dtype=bool)).any():
        raise ValueError("`log_odds` is NaN at a new step. Give every covariate a value there.")
    return shifts


def hazard_logits(p: Parameters, longest: int) -> np.ndarray:
    """(G, N, longest) logits of the unshifted chance that a stay ends at each age from 1.

    They are inf where it must end, and -inf where it cannot. A plain HMM's G is that of `weights`.
    """
    if p.markov:
        transitions = p.weights[:, 0]
        moving = (transitions * (1 - np.eye(transitions.shape[-1]))).sum(axis=2)
        logits = (wide_logs(moving) - wide_logs(transitions.diagonal(axis1=1, axis2=2)))[..., None]
    else:
        require_room(p._replace(bounds=np.array([0, longest])), longest, 0)
        logits = wide_logs(odds_table(p, longest))
    return np.pad(logits, [(0, 0), (0, 0), (0, longest - logits.shape[2])], mode="edge")


def exit_shares(p: Parameters, log_odds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """What shifts of shape (..., N, N or 1) do to a stay, by the group and age of `weights`.

    Returns the log of the factor on its odds of ending, (..., G, A, N), and the probabilities of
    where it then goes, (..., G, A, N, N). An absorbing state has -inf, and a row of zeros.
    """
    weights = p.weights * (1 - np.eye(p.weights.shape[-1]))
    shifts = np.where(weights > 0, np.asarray(log_odds)[..., None, None, :, :], -np.inf)
    top = shifts.max(axis=-1, keepdims=True)
    with np.errstate(divide="ignore", invalid="ignore"):
        terms = weights * np.where(shifts == top, 1.0, np.exp(shifts - top))
        total = terms.sum(axis=-1, keepdims=True)
        log_factor = top + np.log(total / weights.sum(axis=-1, keepdims=True))
        return np.where(total > 0, log_factor, -np.inf)[..., 0], np.where(
            total > 0, terms / total, 0
        )


def shifted_hazards(logits: np.ndarray, log_factor: np.ndarray) -> np.ndarray:
    """The chances that a stay ends. No factor changes an end that is certain or impossible."""
    with np.errstate(invalid="ignore"):
        return expit(np.where(np.isinf(logits), logits, logits + log_factor))
