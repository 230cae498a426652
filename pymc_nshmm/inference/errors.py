"""Say why the kernels refused a chain's parameters or its readings."""

import numpy as np

from pymc_nshmm.inference.known_states import possible_states
from pymc_nshmm.kernels.fast.messages import DONE, NOT_A_NUMBER
from pymc_nshmm.kernels.fast.parameters import (
    BAD_DIAGONAL,
    BAD_INITIAL,
    BAD_LOG_ODDS,
    BAD_WEIGHTS,
    MINIMUM,
    VALID,
    Parameters,
    find_fault,
)
from pymc_nshmm.kernels.fast.tails import TABLE


class ImpossibleDataError(ValueError):
    """No path can explain the readings."""


def raise_unless_done(status: int, log_emissions: np.ndarray, known_states: np.ndarray) -> None:
    """Raise for the `status` of a forward pass over `log_emissions`, (T, N), if it failed."""
    if status == DONE:
        return
    if status == NOT_A_NUMBER:
        step, state = np.argwhere(~(log_emissions < np.inf))[0]
        raise ValueError(
            f"`log_emissions` is {log_emissions[step, state]} at step {step}, state {state}. "
            "It must be finite or -inf; use a row of zeros for a missing reading."
        )
    possible = possible_states(known_states[status : status + 1], log_emissions.shape[1])
    if not possible.all():
        states = " or ".join(map(str, np.flatnonzero(possible))) or "none"
        raise ImpossibleDataError(
            f"`known_states` puts step {status} in state {states}, which is "
            "impossible given its reading and the steps before it. Correct the label, or allow "
            "it in `initial`, `weights`, `durations`, `min_duration` or the likelihood."
        )
    raise ImpossibleDataError(
        f"The data are impossible at step {status}: its `log_emissions` are -inf in every state "
        "that the chain can be in by then. Check that reading, or allow it in the likelihood, "
        "`initial`, `weights`, `durations`, `min_duration` or `max_duration`."
    )


def is_valid(p: Parameters) -> bool:
    """Whether `initial`, `weights` and `durations` are distributions, and no shift is NaN."""
    return find_fault(p)[0] == VALID


def check_parameters(p: Parameters) -> None:
    """Raise ValueError, naming the first parameter that is not valid."""
    fault, g, state = find_fault(p)
    if fault == VALID:
        return
    if fault == BAD_INITIAL:
        raise ValueError(
            f"`initial` must be non-negative and sum to 1, but is {p.initial[g]}. "
            "Divide it by its sum."
        )
    if fault == BAD_LOG_ODDS:
        raise ValueError(
            f"`log_odds` is NaN at step {g}, state {state}. Fill the covariate that is missing "
            "there; only the diagonal and each sequence's first row are ignored."
        )
    if fault == BAD_DIAGONAL:
        raise ValueError(
            f"`weights` has a non-zero diagonal at state {state}, but says where a stay goes when "
            "it ends. Use TransitionWeights(name, 1 - np.eye(N)) or zero the diagonal; for a plain "
            "HMM's transition matrix use MarkovChain (or Chain.markov)."
        )
    if fault == BAD_WEIGHTS:
        name, absorbing = "weights", " An absorbing state's row is zero in every group and age."
        raise ValueError(
            f"Each row of `{'transitions' if p.markov else name}` must be non-negative and sum to "
            f"1, but that of state {state} is {p.weights[g, :, state].squeeze()}. Divide it by "
            f"its sum.{'' if p.markov else absorbing}"
        )
    row, minimum = p.durations[g, state], p.families[state, MINIMUM]
    if p.families[state, 0] == TABLE and minimum > 1 and not row[minimum - 1 : p.cap].any():
        raise ValueError(
            f"`durations` gives state {state} no stay as long as its `min_duration` of {minimum}. "
            "Lower that, or give longer stays some probability."
        )
    if p.families[state, 0] == TABLE:
        raise ValueError(
            f"Each row of `durations` must be non-negative, sum to 1 and allow a stay within "
            f"`max_duration`, but that of state {state} sums to {row.sum():.6g} with a minimum of "
            f"{row.min():.6g}. Divide it by its sum; column 0 is a stay of one step."
        )
    raise ValueError(
        f"`durations` of state {state} has the parameters {row[:2]}, which allow no stay of "
        f"{'one step' if minimum == 1 else f'{minimum} steps'} or more. Keep them finite and "
        "within their family's range."
    )
