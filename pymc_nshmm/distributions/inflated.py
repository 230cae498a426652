"""A distribution with an extra probability on one point, such as a gamma with zeros."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters
from pymc.distributions.distribution import SymbolicRandomVariable, support_point
from pymc.distributions.shape_utils import (
    change_dist_size,
    implicit_size_from_params,
    rv_size_is_none,
)
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.utils import normalize_size_param

from pymc_nshmm.distributions import log_densities

# A value that the gamma, log-normal and beta distributions all allow.
INSIDE = 0.5


class InflatedRV(SymbolicRandomVariable):
    name = "inflated"
    extended_signature = "[rng],(),(),()->[rng],()"
    _print_name = ("Inflated", r"\operatorname{Inflated}")

    @classmethod
    def rv_op(cls, base: Any, mass: Any, point: Any, *, size: Any = None) -> TensorVariable:
        """Draw `point` with probability `mass`, and otherwise from `base`."""
        mass, point = pt.as_tensor(mass), pt.as_tensor(point).astype(base.dtype)
        if rv_size_is_none(size := normalize_size_param(size)):
            size = implicit_size_from_params(base, mass, point, ndims_params=cls.ndims_params)
        inputs = [pt.random.shared_rng(seed=None), change_dist_size(base, size), mass, point]
        rng, base, mass, point = inner = [variable.type() for variable in inputs]
        next_rng, uniform = pt.random.uniform(size=base.shape, rng=rng, return_next_rng=True)
        return cls(inputs=inner, outputs=[next_rng, pt.where(uniform < mass, point, base)])(*inputs)


class Inflated(pm.Distribution):
    """`point` with probability `mass`, and otherwise a draw from `base`.

    This is a hurdle model if `base` is continuous, and a zero-inflated one (Lambert 1992) if it is
    discrete. Unlike PyMC's own, it can be nested for a second point, and needs no sum over
    components at each reading.

    Parameters
    ----------
    base : unnamed distribution
        Of scalars. A continuous one must allow the value 0.5.
    mass : tensor_like
    point : number
    """

    rv_type = InflatedRV
    rv_op = InflatedRV.rv_op

    @classmethod
    def dist(cls, base: Any, mass: Any, point: Any = 0, **kwargs: Any) -> TensorVariable:
        return super().dist([base, mass, point], **kwargs)

    def change_dist_size(rv: Any, new_size: Any, expand: bool) -> TensorVariable:
        size = (*new_size, *rv.shape) if expand else new_size
        return InflatedRV.rv_op(*rv.owner.inputs[1:], size=size)

    def support_point(rv: Any, base: Any, mass: Any, point: Any) -> TensorVariable:
        return support_point(base)

    def logp(value: Any, base: Any, mass: Any, point: Any) -> TensorVariable:
        """The log probability at `point`, and elsewhere the log density."""
        is_point, at_point, log_rest = pt.eq(value, point), pt.log(mass), pt.log1p(-mass)
        if "int" in base.dtype:
            at_point = pt.logaddexp(at_point, log_rest + log_densities.logp(base, point))
        else:
            # An infinite density would spoil the gradient, even in the branch that is not taken.
            value = pt.where(is_point, INSIDE, value)
        return _checked(
            pt.where(is_point, at_point, log_rest + log_densities.logp(base, value)), mass
        )

    def logcdf(value: Any, base: Any, mass: Any, point: Any) -> TensorVariable:
        passed = pt.where(value >= point, pt.log(mass), -np.inf)
        return _checked(pt.logaddexp(passed, pt.log1p(-mass) + pm.logcdf(base, value)), mass)


def _checked(result: TensorVariable, mass: TensorVariable) -> TensorVariable:
    return check_parameters(result, mass >= 0, mass <= 1, msg="0 <= mass <= 1")
