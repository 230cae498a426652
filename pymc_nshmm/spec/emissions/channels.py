"""The distributions of several channels whose marginals are known: normals, and their mixtures."""

from typing import NamedTuple

import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.mixture import MixtureRV
from pytensor.graph.basic import Variable
from pytensor.tensor.random.basic import MvNormalRV


class Normals(NamedTuple):
    """A mixture of K normals over C channels: (..., K), (..., K, C) and (..., K, C, C)."""

    weights: Variable
    mean: Variable
    covariance: Variable


def as_normals(variable: Variable) -> Normals | None:
    """Read a multivariate normal, as K = 1, or a mixture over its last batch axis; else None."""
    node = variable.owner
    if isinstance(node.op, MvNormalRV):
        mean, covariance = node.op.dist_params(node)
        return Normals(pt.ones(1), mean[..., None, :], covariance[..., None, :, :])
    if isinstance(node.op, MixtureRV):
        weights, component, *others = node.op.dist_params(node)
        if not others and isinstance(component.owner.op, MvNormalRV):
            return Normals(weights, *component.owner.op.dist_params(component.owner))
    return None


def each_channel(variable: Variable) -> Variable:
    """The (..., C) marginal distributions of `Normals`. Any other variable is returned as it is."""
    if (normals := as_normals(variable)) is None:
        return variable
    sd = pt.sqrt(pt.diagonal(normals.covariance, 0, -2, -1))
    if isinstance(variable.owner.op, MvNormalRV):
        return pm.Normal.dist(normals.mean[..., 0, :], sd[..., 0, :])
    return pm.Mixture.dist(normals.weights[..., None, :], pm.Normal.dist(normals.mean.mT, sd.mT))
