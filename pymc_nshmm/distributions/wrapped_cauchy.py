"""The heavy-tailed distribution of angles."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters
from pymc.distributions.distribution import SymbolicRandomVariable
from pymc.distributions.shape_utils import implicit_size_from_params, rv_size_is_none
from pymc.pytensorf import normalize_rng_param
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.utils import normalize_size_param


class WrappedCauchyRV(SymbolicRandomVariable):
    name = "wrapped_cauchy"
    extended_signature = "[rng],[size],(),()->[rng],()"
    _print_name = ("WrappedCauchy", r"\operatorname{WrappedCauchy}")

    @classmethod
    def rv_op(cls, mu: Any, rho: Any, *, size: Any = None, rng: Any = None) -> TensorVariable:
        """Draw angles by inverting the cdf about the mean direction."""
        mu, rho = pt.as_tensor(mu), pt.as_tensor(rho)
        rng, size = normalize_rng_param(rng), normalize_size_param(size)
        if rv_size_is_none(size):
            size = implicit_size_from_params(mu, rho, ndims_params=cls.ndims_params)
        next_rng, uniform = pt.random.uniform(size=size, rng=rng, return_next_rng=True)
        angle = mu + 2 * pt.arctan((1 - rho) / (1 + rho) * pt.tan(np.pi * (uniform - 0.5)))
        inputs = [rng, size, mu, rho]
        outputs = [next_rng, pt.arctan2(pt.sin(angle), pt.cos(angle))]
        return cls(inputs=inputs, outputs=outputs)(*inputs)


class WrappedCauchy(pm.Continuous):
    """Angles from -pi to pi, with the density (1 - rho²) / (2 pi (1 + rho² - 2 rho cos(x - mu))).

    Parameters
    ----------
    mu : tensor_like
        The mean direction.
    rho : tensor_like
        The mean resultant length: 0 for uniform angles, and below 1.
    """

    rv_type = WrappedCauchyRV
    rv_op = WrappedCauchyRV.rv_op

    @classmethod
    def dist(cls, mu: Any, rho: Any, **kwargs: Any) -> TensorVariable:
        return super().dist([mu, rho], **kwargs)

    def support_point(rv: Any, size: Any, mu: Any, rho: Any) -> TensorVariable:
        return pt.full(size, pt.arctan2(pt.sin(mu), pt.cos(mu)))

    def logp(value: Any, mu: Any, rho: Any) -> TensorVariable:
        # sin((value - mu) / 2), expanded so that each sine is of the data or of a parameter alone.
        sine = pt.sin(value / 2) * pt.cos(mu / 2) - pt.cos(value / 2) * pt.sin(mu / 2)
        density = pt.log((1 - rho**2) / (2 * np.pi)) - pt.log((1 - rho) ** 2 + 4 * rho * sine**2)
        density += pt.where(abs(value) <= np.pi, 0.0, -np.inf)
        return check_parameters(density, rho >= 0, rho < 1, msg="0 <= rho < 1")
