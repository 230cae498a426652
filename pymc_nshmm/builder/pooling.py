"""Priors under which the groups of ``group=`` share strength.

Each group's parameters stay free variables in their own units, with a population as their parent.
"""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.transforms import Transform
from pytensor.tensor import TensorVariable

from pymc_nshmm.builder.priors import Priors

# The scales of half-normal priors on the sd between groups. Hours of the day differ severalfold in
# their stays' length. Shapes are held closer, since a small one makes a mean stay enormous.
LENGTH_SD, SHAPE_SD = 0.75, 0.2
# A guess at the steps of data per stay in one state. It shapes only the sampler's coordinates.
STEPS_PER_STAY = 50


class PartlyCentred(Transform):
    """A normal or log-normal variable's distance from its mean, in rough posterior sds.

    `information` guesses at the data's precision. Where that is small this is the non-centred form,
    and where it is large the centred form, so neither funnel arises.
    """

    name = "standardised"
    ndim_supp = 0

    def __init__(self, information: np.ndarray, log: bool) -> None:
        self.information, self.log = information, log

    def _unit(self, sigma: Any) -> TensorVariable:
        return sigma / pt.sqrt(1 + self.information * sigma**2)

    def forward(self, value: Any, *inputs: Any) -> TensorVariable:
        mu, sigma = inputs[-2:]
        return ((pt.log(value) if self.log else value) - mu) / self._unit(sigma)

    def _linear(self, value: Any, mu: Any, sigma: Any) -> TensorVariable:
        return mu + value * self._unit(sigma)

    def backward(self, value: Any, *inputs: Any) -> TensorVariable:
        linear = self._linear(value, *inputs[-2:])
        return pt.exp(linear) if self.log else linear

    def log_jac_det(self, value: Any, *inputs: Any) -> TensorVariable:
        of_exp = self._linear(value, *inputs[-2:]) if self.log else pt.zeros_like(value)
        return of_exp + pt.log(self._unit(inputs[-1]))


def pooled_parameter(
    name: str, priors: Priors, centre: TensorVariable, scale: float, log: bool, stays: np.ndarray
) -> TensorVariable:
    """Declare a (group, state) parameter that is normal about the (state,) `centre`.

    With `log` that holds for its logarithm. `scale` is that of the sd's prior, and `stays` is a
    (groups,) guess at the number of stays in one state.
    """
    sd = priors.declare(f"{name}_sd", ("state",), pm.HalfNormal, sigma=scale)
    family, mu = (pm.LogNormal, pt.log(centre)) if log else (pm.Normal, centre)
    transform = PartlyCentred(stays[:, None], log)
    dims = ("group", "state")
    return priors.declare(name, dims, family, mu=mu, sigma=sd, default_transform=transform)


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
    return moves + np.eye(len(allowed)) * (0.5 + steps)
