"""PyMC's log densities, some rearranged so that the costly part involves the parameters alone.

In a table of log emissions that part is computed once per state, and not at every step.
"""

from functools import singledispatch
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters, i0e
from pymc.distributions.mixture import MixtureRV
from pytensor.graph.basic import Variable
from pytensor.tensor.random.basic import MvNormalRV, NegBinomialRV, VonMisesRV

# With more channels, a triangular solve at each step costs less than the elementwise product.
MOST_CHANNELS = 12
# Beyond this shape, as in PyMC, the difference of two log gamma functions has lost its digits.
LARGEST_SHAPE = 1e10


def logp(variable: Variable, value: Any) -> Variable:
    """As ``pm.logp``, for a value of the variable's whole shape."""
    density = _rearranged(variable.owner.op, variable, pt.as_tensor(value))
    return pm.logp(variable, value, warn_rvs=False) if density is None else density


@singledispatch
def _rearranged(op: Any, variable: Variable, value: Variable) -> Variable | None:
    return None


@_rearranged.register
def _von_mises(op: VonMisesRV, variable: Variable, value: Variable) -> Variable:
    mu, kappa = (x.astype("float64") for x in op.dist_params(variable.owner))
    cosine = pt.cos(mu) * pt.cos(value) + pt.sin(mu) * pt.sin(value)
    density = kappa * (cosine - 1) - pt.log(2 * np.pi * i0e(kappa))
    density += pt.where(abs(value) <= np.pi, 0.0, -np.inf)
    return check_parameters(density, kappa > 0, msg="kappa > 0")


@_rearranged.register
def _negative_binomial(op: NegBinomialRV, variable: Variable, value: Variable) -> Variable | None:
    shape, p = op.dist_params(variable.owner)
    # Given a mean, PyMC makes p from its logit.
    if p.owner is None or p.owner.op != pt.sigmoid:
        return None
    logit, shape, count = (x.astype("float64") for x in (p.owner.inputs[0], shape, value))
    rising = pt.gammaln(count + shape) - pt.gammaln(shape)
    rising = pt.where(shape > LARGEST_SHAPE, count * pt.log(shape), rising)
    constant = pt.where(count < 0, -np.inf, rising - pt.gammaln(count + 1))
    odds = pt.where(pt.eq(count, 0), 0, count * logit)
    density = constant - odds - (count + shape) * pt.softplus(-logit)
    return check_parameters(density, shape > 0, ~pt.isnan(logit), msg="mu >= 0, alpha > 0")


@_rearranged.register
def _multivariate_normal(op: MvNormalRV, variable: Variable, value: Variable) -> Variable | None:
    mean, covariance = op.dist_params(variable.owner)
    channels = value.type.shape[-1] or variable.type.shape[-1]
    if value.ndim < 2 or channels is None or channels > MOST_CHANNELS:
        return None
    root = pt.linalg.cholesky(covariance.astype("float64"))
    pivots = pt.diagonal(root, 0, -2, -1)
    whitening = pt.linalg.solve_triangular(root, np.eye(channels), lower=True, b_ndim=2)
    scores = (whitening * (value - mean)[..., None, :]).sum(-1)
    constant = pt.log(pivots).sum(-1) + channels / 2 * np.log(2 * np.pi)
    density = -(scores**2).sum(-1) / 2 - constant
    return check_parameters(density, (pivots > 0).all(-1), msg="posdef covariance")


@_rearranged.register
def _mixture(op: MixtureRV, variable: Variable, value: Variable) -> Variable | None:
    weights, component, *others = op.dist_params(variable.owner)
    if others or not isinstance(component.owner.op, MvNormalRV):
        return None
    density = pt.logsumexp(pt.log(weights) + logp(component, value[..., None, :]), axis=-1)
    is_whole = pt.isclose(weights.sum(-1), 1)
    return check_parameters(density, weights >= 0, is_whole, msg="weights are probabilities")
