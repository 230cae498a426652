"""The conjugate prior of a covariance matrix."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters, multigammaln
from pymc.distributions.distribution import SymbolicRandomVariable
from pymc.distributions.shape_utils import implicit_size_from_params, rv_size_is_none
from pymc.distributions.transforms import CholeskyCovTransform, _default_transform
from pymc.pytensorf import normalize_rng_param
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.utils import normalize_size_param

from pymc_nshmm.distributions.durations import as_floats
from pymc_nshmm.distributions.typical import shape_of, typical_value


class InverseWishartRV(SymbolicRandomVariable):
    name = "inverse_wishart"
    extended_signature = "[rng],[size],(),(p,p)->[rng],(p,p)"
    _print_name = ("InverseWishart", r"\operatorname{InverseWishart}")

    @classmethod
    def rv_op(cls, nu: Any, scale: Any, *, size: Any = None, rng: Any = None) -> TensorVariable:
        """Draw (..., p, p) matrices through Bartlett's decomposition of their inverse."""
        nu, scale = pt.as_tensor(nu), pt.as_tensor(scale)
        rng, size = normalize_rng_param(rng), normalize_size_param(size)
        implied = implicit_size_from_params(nu, scale, ndims_params=[0, 2])
        batch, p = tuple(implied if rv_size_is_none(size) else size), scale.shape[-1]
        middle_rng, squares = pt.random.chisquare(
            nu[..., None] - pt.arange(p), size=(*batch, p), rng=rng, return_next_rng=True
        )
        next_rng, noise = pt.random.normal(
            size=(*batch, p, p), rng=middle_rng, return_next_rng=True
        )
        bartlett = pt.tril(noise, -1) + pt.sqrt(squares)[..., None] * pt.eye(p)
        root = pt.linalg.solve_triangular(bartlett, pt.linalg.cholesky(scale).mT, lower=True)
        inputs = [rng, size, nu, scale]
        return cls(inputs=inputs, outputs=[next_rng, root.mT @ root])(*inputs)


class InverseWishart(pm.Continuous):
    """Covariance matrices whose inverse is Wishart. The mean is ``scale / (nu - p - 1)``.

    Parameters
    ----------
    nu : tensor_like
        Degrees of freedom, above p - 1.
    scale : (..., p, p) tensor_like
        Positive definite.

    Examples
    --------
    >>> with pm.Model():
    ...     covariance = ns.InverseWishart("covariance", nu=4, scale=np.eye(2), shape=(3, 2, 2))
    """

    rv_type = InverseWishartRV
    rv_op = InverseWishartRV.rv_op

    @classmethod
    def dist(cls, nu: Any, scale: Any, **kwargs: Any) -> TensorVariable:
        nu, scale = as_floats("nu", nu), as_floats("scale", scale)
        shape = shape_of(scale)
        if len(shape) < 2 or shape[-1] != shape[-2]:
            raise ValueError(f"`scale` has shape {shape}, but must end in (p, p). Try np.eye(p).")
        if not (typical_value(nu) > shape[-1] - 1).all():
            raise ValueError(f"`nu` must exceed p - 1 = {shape[-1] - 1}. p + 2 is a weak choice.")
        return super().dist([nu, scale], **kwargs)

    def support_point(rv: Any, size: Any, nu: Any, scale: Any) -> TensorVariable:
        mode = scale / (nu[..., None, None] + scale.shape[-1] + 1)
        return mode if rv_size_is_none(size) else pt.broadcast_to(mode, (*size, *scale.shape[-2:]))

    def logp(value: Any, nu: Any, scale: Any) -> TensorVariable:
        """The log density of (..., p, p) matrices; -inf unless they are positive definite."""
        p = value.shape[-1]
        root, scale_root = pt.linalg.cholesky(value), pt.linalg.cholesky(scale)
        log_root, log_scale_root = (
            pt.log(pt.diagonal(factor, axis1=-2, axis2=-1)).sum(axis=-1)
            for factor in (root, scale_root)
        )
        trace = (pt.linalg.solve_triangular(root, scale_root, lower=True) ** 2).sum(axis=(-2, -1))
        density = nu * log_scale_root - (nu + p + 1) * log_root - trace / 2
        density -= nu * p / 2 * np.log(2) + multigammaln(nu / 2, p)
        return check_parameters(
            pt.switch(pt.isnan(density), -np.inf, density), nu > p - 1, msg="nu > p - 1"
        )


@_default_transform.register(InverseWishartRV)
def _cholesky_transform(op: InverseWishartRV, rv: TensorVariable) -> CholeskyCovTransform:
    return CholeskyCovTransform(shape_of(op.dist_params(rv.owner)[1])[-1])
