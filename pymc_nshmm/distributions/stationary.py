"""The share of time that a chain in equilibrium spends in each state."""

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from pymc_nshmm.distributions.ops import ChainInputs, StaySummary
from pymc_nshmm.distributions.typical import typical_value
from pymc_nshmm.inference import ChainStructure


def _reachable_from_all(weights: TensorVariable, n_states: int) -> TensorVariable:
    """(G, N): the states that hold mass in equilibrium, if there is just one equilibrium."""
    reach = (weights > 0).any(axis=1) | np.eye(n_states, dtype=bool)
    for _ in range(n_states.bit_length()):
        reach = (reach[:, :, :, None] & reach[:, None]).any(axis=2)
    return reach.all(axis=1)


def stationary_initial(structure: ChainStructure, inputs: ChainInputs) -> TensorVariable:
    """(G, N). `inputs.initial` is not read."""
    n_states = len(structure.families)
    recurrent = _reachable_from_all(inputs.weights, n_states)
    if not (typical_value(recurrent).any(1).all() and typical_value(inputs.weights).any(-1).all()):
        raise ValueError(
            'initial="stationary" needs one equilibrium, but the chain has an absorbing state '
            "or sets of states that never meet. Give `initial` as probabilities."
        )
    if structure.markov:
        jumps, mean_stay = inputs.weights[:, 0], 1.0
    else:
        summary = pt.exp(StaySummary(structure)(*inputs))
        summary = pt.specify_shape(summary, (*inputs.durations.type.shape[:2], None))
        shares = summary[..., :-1].transpose(0, 2, 1)[..., None]
        jumps, mean_stay = (shares * inputs.weights).sum(axis=1), summary[..., -1]
    visits = pt.linalg.solve((np.eye(n_states) - jumps + 1).mT, np.ones(n_states), b_ndim=1)
    time = pt.maximum(visits, 0) * recurrent * mean_stay
    return time / time.sum(axis=-1, keepdims=True)
