"""Whole computations behind the PyTensor Ops, as in `fast.densities`, for a chain with log odds."""

import numpy as np
from numba.extending import register_jitable

from pymc_nshmm.kernels.fast.densities import KnownStateError, require_valid
from pymc_nshmm.kernels.fast.messages import DONE
from pymc_nshmm.kernels.fast.parameters import VALID, Parameters, find_fault, restrict
from pymc_nshmm.kernels.fast.wide import to_float
from pymc_nshmm.kernels.jit import kernel
from pymc_nshmm.kernels.switching.backward import backward
from pymc_nshmm.kernels.switching.forward import forward
from pymc_nshmm.kernels.switching.gradient import Gradients, gradients, no_gradients
from pymc_nshmm.kernels.switching.simulate import simulate
from pymc_nshmm.kernels.switching.traceback import trace_back


@kernel
def _marginal_density(
    p: Parameters, log_emissions: np.ndarray, differentiate: bool
) -> tuple[float, Gradients, np.ndarray]:
    """`marginal_density`, with any known states already in `log_emissions`."""
    score, occupancy = -np.inf, np.zeros(log_emissions.shape)
    if find_fault(p)[0] == VALID:
        status, m = forward(p, log_emissions, 0.0, np.bool_(False), None)
        if status == DONE:
            score = m.log_likelihoods.sum()
            if differentiate:
                out = backward(p, m)
                for step in range(occupancy.shape[0]):
                    for i in range(occupancy.shape[1]):
                        occupancy[step, i] = to_float(out.occupancy[i, step])
                return score, gradients(p, m, out), occupancy
    return score, no_gradients(p), occupancy


@register_jitable
def marginal_density(
    p: Parameters, known_states: np.ndarray, log_emissions: np.ndarray, differentiate: bool
) -> tuple[float, Gradients, np.ndarray]:
    """The log-likelihood of `log_emissions`, (T, N), which are overwritten, and its gradients."""
    if log_emissions.shape != (p.bounds[-1], p.initial.shape[1]):
        raise ValueError("The likelihood and the path must have the same number of steps.")
    restrict(log_emissions, known_states)
    return _marginal_density(p, log_emissions, differentiate)


@kernel
def _only_path(path: np.ndarray, states: int) -> np.ndarray:
    """(T, N) log emissions that allow no other path."""
    log_emissions = np.empty((path.size, states))
    for step in range(path.size):
        for i in range(states):
            log_emissions[step, i] = 0.0 if i == path[step] else -np.inf
    return log_emissions


@register_jitable
def path_density(
    p: Parameters, known_states: np.ndarray, path: np.ndarray, differentiate: bool
) -> tuple[float, Gradients]:
    """The log prior probability of `path`, (T,), and its gradients.

    It is the likelihood of readings that reveal the path, under which one stay runs at a time.
    """
    if path.size != p.bounds[-1]:
        raise ValueError("The path's value must have one state for each of its steps.")
    revealing = _only_path(path, p.initial.shape[1])
    return marginal_density(p, known_states, revealing, differentiate)[:2]


@kernel
def _given_known_states(
    p: Parameters, known_states: np.ndarray, seed: int, path: np.ndarray
) -> int:
    """Fill `path` from the prior given the known states, and return the forward pass's status."""
    log_emissions = np.zeros((path.size, p.initial.shape[1]))
    restrict(log_emissions, known_states)
    status, m = forward(p, log_emissions, 0.0, np.bool_(False), None)
    if status == DONE:
        trace_back(p, m, seed, path, None)
    return status


@register_jitable
def prior_path(p: Parameters, known_states: np.ndarray, seed: int, path: np.ndarray) -> None:
    """Fill `path`, (T,), from the prior, given `known_states`."""
    require_valid(p)
    if known_states.size == 0:
        simulate(p, seed, path)
        return
    status = _given_known_states(p, known_states, seed, path)
    if status != DONE:
        raise KnownStateError(status)
