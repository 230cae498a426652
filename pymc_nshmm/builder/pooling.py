"""Priors under which the groups of ``group=`` share strength.

Each group's parameters stay free variables in their own units, with a population as their parent.
Their priors are Gamma and Dirichlet, which have exact updates given the path. With many groups
those are far cheaper than a gradient through every group's table of durations.
"""

import numpy as np
import pymc as pm
from pytensor.tensor import TensorVariable

from pymc_nshmm.builder.priors import Priors

# The sd between groups, relative to their mean. For lengths, which differ severalfold between hours
# of the day, it is the median of a prior. For shapes it is fixed: a learnt one lets the shape of a
# group with few stays come near zero, where the mean stay is astronomical.
LENGTH_SPREAD, SHAPE_SPREAD = 0.6, 0.3


def pooled_parameter(
    name: str, priors: Priors, centre: TensorVariable, kind: str
) -> TensorVariable:
    """Declare a (group, state) parameter whose mean is the (state,) `centre`.

    Its `kind` is "length" or "shape", which are Gamma, or "log length", which is normal.
    """
    spread, dims = f"{name}_spread", ("group", "state")
    if kind == "shape" and spread not in priors.given:
        sd = SHAPE_SPREAD
    else:
        # A prior that reached zero would let the groups and their mean pin each other in place.
        sd = priors.declare(spread, ("state",), pm.LogNormal, mu=np.log(LENGTH_SPREAD), sigma=0.35)
    if kind == "log length":
        return priors.declare(name, dims, pm.Normal, mu=centre, sigma=sd)
    return priors.declare(name, dims, pm.Gamma, alpha=sd**-2, beta=sd**-2 / centre)


def pooled_concentrations(
    name: str, priors: Priors, centre: TensorVariable, allowed: np.ndarray, has_diagonal: bool
) -> TensorVariable:
    """(N, N) concentrations of Dirichlet rows about `centre`, worth a learnt number of stays.

    Each allowed move has half a stay besides, so that no group rules out a rare one. The diagonal
    of a transition matrix gets the steps that those stays would last.
    """
    worth = priors.declare(f"{name}_concentration", ("state",), pm.LogNormal, mu=1.5, sigma=1.0)
    absorbing = ~allowed.any(axis=1, keepdims=True)
    leaving = (centre * allowed).sum(axis=1, keepdims=True) + absorbing
    moves = allowed * (0.5 + worth[:, None] * centre / leaving)
    if not has_diagonal:
        return moves
    steps = moves.sum(axis=1, keepdims=True) * centre / leaving
    return moves + np.eye(*allowed.shape) * (0.5 + steps)
