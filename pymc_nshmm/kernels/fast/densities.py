"""Whole computations behind the PyTensor Ops. Invalid parameters have density zero."""

import numpy as np
from numba.extending import register_jitable

from pymc_nshmm.kernels.fast.counts import count_path, new_counts, score_counts
from pymc_nshmm.kernels.fast.durations import PMF, RESIDUAL, SURVIVAL, fill_table, table_width
from pymc_nshmm.kernels.fast.forward import forward
from pymc_nshmm.kernels.fast.gradient import durations_gradient, gradients
from pymc_nshmm.kernels.fast.messages import DONE, new_messages
from pymc_nshmm.kernels.fast.parameters import (
    VALID,
    Parameters,
    absorbing,
    find_fault,
    restrict,
    ruled_out,
    valid_row,
)
from pymc_nshmm.kernels.fast.pruning import NEGLIGIBLE
from pymc_nshmm.kernels.fast.sample_path import filter_and_sample
from pymc_nshmm.kernels.fast.simulate import simulate
from pymc_nshmm.kernels.fast.smoother import smooth
from pymc_nshmm.kernels.fast.tables import build_tables, whole_width
from pymc_nshmm.kernels.fast.wide import to_log
from pymc_nshmm.kernels.fast.window import FIRST_WIDTH
from pymc_nshmm.kernels.jit import kernel

type Gradients = tuple[np.ndarray, np.ndarray, np.ndarray]


class KnownStateError(ValueError):
    """Takes the step alone, because formatting text would add seconds to numba's compile."""

    def __str__(self) -> str:
        return (
            f"`known_states` puts step {self.args[0]} in a state that the chain cannot be in by "
            "then. Correct the label, or allow it in `initial`, `weights` and `durations`."
        )


@kernel
def _no_gradients(p: Parameters) -> Gradients:
    """Zeros shaped like `initial`, `weights` and `durations`."""
    return np.zeros(p.initial.shape), np.zeros(p.weights.shape), np.zeros(p.durations.shape)


@kernel
def path_density(
    p: Parameters, known_states: np.ndarray, path: np.ndarray, differentiate: bool
) -> tuple[float, Gradients]:
    """The log prior probability of `path`, (T,), and its gradients if `differentiate`.

    `known_states` is as for `restrict`.
    """
    if path.size != p.bounds[-1]:
        raise ValueError("The path's value must have one state for each of its steps.")
    possible = find_fault(p)[0] == VALID
    for step in range(path.size):
        possible &= 0 <= path[step] < p.initial.shape[1]
    for step in range(len(known_states) if possible else 0):
        possible &= not ruled_out(known_states, step, path[step])
    if not possible:
        return -np.inf, _no_gradients(p)
    counts = count_path(p, path)
    score = score_counts(p[:], counts[:])
    return score, gradients(p, counts) if differentiate and score > -np.inf else _no_gradients(p)


@kernel
def marginal_density(
    p: Parameters, known_states: np.ndarray, log_emissions: np.ndarray, differentiate: bool
) -> tuple[float, Gradients, np.ndarray]:
    """The log-likelihood of `log_emissions`, (T, N), with the path summed out.

    With `differentiate`, also its gradients in the parameters and in `log_emissions`; the latter
    is the smoother. Otherwise those are zeros.
    """
    if log_emissions.shape != (p.bounds[-1], p.initial.shape[1]):
        raise ValueError("The likelihood and the path must have the same number of steps.")
    if known_states.size:
        log_emissions = log_emissions.copy()
        restrict(log_emissions, known_states)
    score = -np.inf
    if find_fault(p)[0] == VALID:
        m, sequences = new_messages(p, False), p.bounds.size - 1
        status, tables = forward(p, log_emissions, m, 0, sequences, FIRST_WIDTH, NEGLIGIBLE)
        if status == DONE:
            score = m.log_likelihoods.sum()
            if differentiate:
                occupancy = np.empty(log_emissions.shape)
                counts = smooth(p, tables, m, NEGLIGIBLE, differentiate, occupancy)
                return score, gradients(p, counts), occupancy
    return score, _no_gradients(p), np.zeros(log_emissions.shape)


@register_jitable
def require_valid(p: Parameters) -> None:
    """Raise ValueError unless the parameters define a chain."""
    if find_fault(p)[0] != VALID:
        raise ValueError(
            "A chain's parameters are invalid: `initial` and the rows of `weights` must sum to 1, "
            "`durations` must allow a stay of at least 1 step, or `min_duration`, and `log_odds` "
            "must not be NaN."
        )


@register_jitable  # so that Python compiles only the branch that it takes
def prior_path(p: Parameters, known_states: np.ndarray, seed: int, path: np.ndarray) -> None:
    """Fill `path`, (T,), from the prior, given `known_states`."""
    require_valid(p)
    if known_states.size == 0:
        simulate(build_tables(p, whole_width(p)), seed, path)
        return
    m, sequences = new_messages(p, False), p.bounds.size - 1
    log_emissions = np.zeros(m.entry.shape)
    restrict(log_emissions, known_states)
    status, _ = filter_and_sample(p[:], log_emissions, m[:], 0, sequences, FIRST_WIDTH, seed, path)
    if status != DONE:
        raise KnownStateError(status)


@kernel
def stay_summary(p: Parameters) -> np.ndarray:
    """(G, N, A + 1): the log probability of each age that `weights` tells apart, then the log mean.

    The last age stands for all older ones. Invalid durations give NaN.
    """
    classes = p.weights.shape[1]
    summary = np.full((*p.durations.shape[:2], classes + 1), np.nan)
    table = np.empty((3, table_width(p, classes)))
    for i in range(summary.shape[1]):
        if absorbing(p.weights, i):
            raise ValueError(
                'initial="stationary" cannot hold with an absorbing state, where the chain '
                "would have ended long ago. Give `initial` as probabilities."
            )
        for g in range(summary.shape[0]):
            if valid_row(p, i, p.durations[g, i]):
                fill_table(p, i, p.durations[g, i], table)
                for d in range(classes):
                    summary[g, i, d] = to_log(table[SURVIVAL if d == classes - 1 else PMF, d])
                summary[g, i, classes] = to_log(table[RESIDUAL, 0])
    return summary


@kernel
def stay_summary_gradient(p: Parameters, cotangent: np.ndarray) -> np.ndarray:
    """The gradient in `p.durations` of `stay_summary` times `cotangent`, (G, N, A + 1), summed."""
    classes = p.weights.shape[1]
    stays = new_counts(p, table_width(p, classes)).stays
    if np.isnan(stay_summary(p).sum()):
        return np.zeros(p.durations.shape)
    for g in range(stays.shape[0]):
        for i in range(stays.shape[1]):
            for d in range(classes):
                stays[g, i, SURVIVAL if d == classes - 1 else PMF, d] = cotangent[g, i, d]
            stays[g, i, RESIDUAL, 0] = cotangent[g, i, classes]
    return durations_gradient(p, stays)
