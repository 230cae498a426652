"""Densities and draws for PyTensor's Ops, as functions that numba can compile into a graph.

`inputs` are initial, weights, durations, group, lengths, known_states and log_odds, shaped as in
`ChainInputs`, and last the Op's own input. `structure` is `ChainStructure.arguments()`. Invalid
parameters have density zero.
"""

from typing import Any

import numpy as np
from numba.extending import register_jitable

from pymc_nshmm.kernels.fast import densities
from pymc_nshmm.kernels.fast.memory import message_arrays, require_room, require_room_to_simulate
from pymc_nshmm.kernels.fast.parameters import Parameters, lay_out
from pymc_nshmm.kernels.fast.window import FIRST_WIDTH
from pymc_nshmm.kernels.switching import densities as switching_densities

type Arrays = tuple[np.ndarray, ...]


@register_jitable
def _lay_out(inputs: Arrays, structure: Any) -> tuple[Parameters, np.ndarray]:
    """The kernels' parameters, and the known states."""
    # Copies have one numba type, whatever the layout or writability of the originals.
    known_states = inputs[5].copy()
    p = lay_out(
        inputs[0].copy(),
        inputs[1].copy(),
        inputs[2].copy(),
        inputs[3].copy(),
        inputs[4].copy(),
        known_states,
        inputs[6].copy(),
        structure[0].copy(),
        structure[1],
        structure[2],
        structure[3],
    )
    return p, known_states


@register_jitable
def path_density(inputs: Arrays, structure: Any, differentiate: bool) -> Arrays:
    """The log probability of a path, (T,), and its gradients in the chain's four parameters."""
    p, known_states = _lay_out(inputs, structure)
    path = inputs[-1].astype(np.int64)
    score, gradients = densities.path_density(p, known_states, path, differentiate)
    return np.array(score), gradients[0], gradients[1], gradients[2], p.log_odds


@register_jitable
def marginal_density(inputs: Arrays, structure: Any, differentiate: bool) -> Arrays:
    """The log-likelihood of log emissions, (T, N), and its gradients in the parameters and them."""
    p, known_states = _lay_out(inputs, structure)
    require_room(p, FIRST_WIDTH, message_arrays(p) + 2, 3 if differentiate else 0)
    score, gradients, occupancy = densities.marginal_density(
        p, known_states, inputs[-1].copy(), differentiate
    )
    return np.array(score), gradients[0], gradients[1], gradients[2], p.log_odds, occupancy


@register_jitable
def prior_path(inputs: Arrays, structure: Any) -> np.ndarray:
    """(T,) the path that a scalar seed picks from the prior."""
    p, known_states = _lay_out(inputs, structure)
    require_room_to_simulate(p, known_states)
    path = np.empty(p.group.size, np.int64)
    densities.prior_path(p, known_states, inputs[-1].item(), path)
    return path


# Apart from those above, so that numba compiles only the passes that a chain needs.


@register_jitable
def switching_path_density(inputs: Arrays, structure: Any, differentiate: bool) -> Arrays:
    """`path_density` of a chain with log odds."""
    p, known_states = _lay_out(inputs, structure)
    path = inputs[-1].astype(np.int64)
    score, gradients = switching_densities.path_density(p, known_states, path, differentiate)
    return np.array(score), gradients[0], gradients[1], gradients[2], gradients[3]


@register_jitable
def switching_marginal_density(inputs: Arrays, structure: Any, differentiate: bool) -> Arrays:
    """`marginal_density` of a chain with log odds."""
    p, known_states = _lay_out(inputs, structure)
    score, gradients, occupancy = switching_densities.marginal_density(
        p, known_states, inputs[-1].copy(), differentiate
    )
    return np.array(score), gradients[0], gradients[1], gradients[2], gradients[3], occupancy


@register_jitable
def switching_prior_path(inputs: Arrays, structure: Any) -> np.ndarray:
    """`prior_path` of a chain with log odds."""
    p, known_states = _lay_out(inputs, structure)
    path = np.empty(p.group.size, np.int64)
    switching_densities.prior_path(p, known_states, inputs[-1].item(), path)
    return path


@register_jitable
def stay_summary(inputs: Arrays, structure: Any) -> np.ndarray:
    """(G, N, A + 1): the log probability of each age that `weights` tells apart, the log mean."""
    return densities.stay_summary(_lay_out(inputs, structure)[0])


@register_jitable
def stay_summary_gradient(inputs: Arrays, structure: Any) -> np.ndarray:
    """The gradient in `durations` of `stay_summary` times a cotangent of its shape, summed."""
    return densities.stay_summary_gradient(_lay_out(inputs, structure)[0], inputs[-1].copy())
