"""The share of time that a chain in equilibrium spends in each state."""

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable
from scipy.sparse.csgraph import connected_components

from pymc_nshmm.chain import Rules
from pymc_nshmm.distributions.ops import ChainInputs, StaySummary
from pymc_nshmm.distributions.typical import typical_value


def _reachable_for_ever(weights: np.ndarray) -> np.ndarray:
    """Which states hold mass in equilibrium, (G, N)."""
    links, inverse = np.unique(weights.any(axis=1), axis=0, return_inverse=True)
    masks = []
    for link in links:
        count, labels = connected_components(link, connection="strong")
        closed = [k for k in range(count) if not link[labels == k][:, labels != k].any()]
        if len(closed) > 1 or not link.any(axis=1).all():
            raise ValueError(
                'initial="stationary" needs one equilibrium, but the chain has an absorbing state '
                "or sets of states that never meet. Give `initial` as probabilities."
            )
        masks.append(labels == closed[0])
    return np.array(masks)[inverse.ravel()]


def stationary_initial(rules: Rules, inputs: ChainInputs) -> TensorVariable:
    """(G, N). `inputs.initial` is not read."""
    n_states = len(rules.families)
    recurrent = _reachable_for_ever(typical_value(inputs.weights))
    if rules.markov:
        jumps, mean_stay = inputs.weights[:, 0], 1.0
    else:
        summary = pt.exp(StaySummary(rules)(*inputs))
        summary = pt.specify_shape(summary, (*inputs.durations.type.shape[:2], None))
        shares = summary[..., :-1].transpose(0, 2, 1)[..., None]
        jumps, mean_stay = (shares * inputs.weights).sum(axis=1), summary[..., -1]
    visits = pt.linalg.solve((np.eye(n_states) - jumps + 1).mT, np.ones(n_states), b_ndim=1)
    time = pt.maximum(visits, 0) * recurrent * mean_stay
    return time / time.sum(axis=-1, keepdims=True)
