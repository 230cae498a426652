"""Arrays of parameters in which some entries are structural zeros."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import SymbolicRandomVariable, _support_point, support_point
from pymc.distributions.transforms import Transform, _default_transform
from pymc.logprob.abstract import _logprob
from pytensor.tensor import TensorVariable


class MaskedRV(SymbolicRandomVariable):
    """Independent draws of a distribution where a mask is True, and zeros elsewhere."""

    name = "masked"
    extended_signature = "(),()->()"
    _print_name = ("Masked", r"\operatorname{Masked}")

    @classmethod
    def rv_op(cls, dist: TensorVariable, mask: Any, *, size: Any = None) -> TensorVariable:
        """`dist` is a univariate ``.dist()`` that has the mask's shape."""
        mask = pt.as_tensor(mask)
        return cls(inputs=[dist, mask], outputs=[pt.switch(mask, dist, 0.0)])(dist, mask)


@_support_point.register(MaskedRV)
def _masked_support_point(op: MaskedRV, rv: Any, dist: Any, mask: Any) -> TensorVariable:
    return pt.switch(mask, support_point(dist), 0.0)


@_logprob.register(MaskedRV)
def _masked_logp(op: MaskedRV, values: Any, dist: Any, mask: Any, **kwargs: Any) -> TensorVariable:
    (value,) = values
    # Zero may lie outside the support, where the gradient would be NaN.
    inside = pm.logp(dist, pt.switch(mask, value, support_point(dist)))
    return pt.switch(mask, inside, pt.switch(pt.eq(value, 0), 0.0, -np.inf))


class FreeEntries(Transform):
    """The entries that a mask leaves free as one flat vector, after an `inner` transform."""

    name = "free"

    def __init__(self, mask: np.ndarray, inner: Transform | None) -> None:
        self.mask, self.inner, self.ndim_supp = mask, inner, mask.ndim

    def forward(self, value: Any, *inputs: Any) -> TensorVariable:
        if self.inner is not None:
            value = self.inner.forward(value, *inputs[0].owner.inputs)
        return pt.as_tensor(value).ravel()[np.flatnonzero(self.mask)]

    def _placed(self, value: Any) -> TensorVariable:
        """The flat vector in the mask's shape. One gather places its entries and the zeros."""
        source = np.where(self.mask, np.cumsum(self.mask).reshape(self.mask.shape), 0)
        return pt.concatenate([np.zeros(1), value])[source]

    def backward(self, value: Any, *inputs: Any) -> TensorVariable:
        if self.inner is None:
            return self._placed(value)
        return self.inner.backward(self._placed(value), *inputs[0].owner.inputs) * self.mask

    def log_jac_det(self, value: Any, *inputs: Any) -> TensorVariable:
        if self.inner is None:
            return pt.zeros(())
        each = self.inner.log_jac_det(self._placed(value), *inputs[0].owner.inputs)
        return (each * self.mask).sum()


class Whitened(Transform):
    """Coefficients, along the last axis, times a lower triangular (..., K, K) matrix.

    If that is the Cholesky factor of their posterior precision, a sampler sees them uncorrelated
    and of one size, whatever the units of their covariates.
    """

    name = "whitened"
    ndim_supp = 0  # the Jacobian is triangular, so each entry has a share of its determinant

    def __init__(self, factor: np.ndarray) -> None:
        self.factor, self.inverse = factor, np.linalg.inv(factor)

    def forward(self, value: Any, *inputs: Any) -> TensorVariable:
        return (pt.as_tensor(value)[..., None] * self.factor).sum(-2)

    def backward(self, value: Any, *inputs: Any) -> TensorVariable:
        return (pt.as_tensor(value)[..., None] * self.inverse).sum(-2)

    def log_jac_det(self, value: Any, *inputs: Any) -> TensorVariable:
        return pt.zeros_like(value) - np.log(np.diagonal(self.factor, axis1=-2, axis2=-1))


def register_masked(
    name: str,
    dist: TensorVariable,
    dims: tuple[str, ...],
    mask: np.ndarray | None,
    unbounded: Transform | None = None,
) -> TensorVariable:
    """Add a variable to the model on the context, with zeros that no sampler sees.

    Parameters
    ----------
    name : str
    dist : TensorVariable
        A ``.dist()`` of the variable's shape; univariate if there is a mask.
    dims : tuple of str
    mask : ndarray or None
        Which entries are free, in the variable's shape. By default all are.
    unbounded : Transform, optional
        The transform to use if the distribution needs none.
    """
    transform = _default_transform(dist.owner.op, dist) or unbounded
    if mask is not None:
        if dist.owner.op.ndim_supp or not dist.dtype.startswith("float"):
            raise TypeError("it must be continuous and univariate, since some entries are zero")
        dist, transform = MaskedRV.rv_op(dist, mask), FreeEntries(mask, transform)
    return pm.modelcontext(None).register_rv(dist, name, dims=dims, default_transform=transform)
