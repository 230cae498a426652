"""Dirichlet rows with structural zeros."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters, logpow
from pymc.distributions.distribution import SymbolicRandomVariable
from pymc.distributions.shape_utils import rv_size_is_none
from pymc.distributions.transforms import Transform, _default_transform
from pymc.pytensorf import normalize_rng_param
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.utils import normalize_size_param

from pymc_nshmm.distributions.durations import as_floats
from pymc_nshmm.distributions.typical import typical_value


class WeightsTransform(Transform):
    """The log of each allowed entry over the last allowed one in its row, as one flat vector."""

    name = "weights"

    def __init__(self, allowed: np.ndarray) -> None:
        self.allowed = allowed
        self.ndim_supp = allowed.ndim
        columns = allowed.shape[-1]
        last = columns - 1 - np.argmax(allowed[..., ::-1], axis=-1)
        self.free = np.flatnonzero(allowed & (np.arange(columns) != last[..., None]))
        self.reference = self.free - self.free % columns + last.ravel()[self.free // columns]

    def forward(self, value: Any, *inputs: Any) -> TensorVariable:
        flat = pt.as_tensor(value).ravel()
        logs = pt.log(flat[self.free]) - pt.log(flat[self.reference])
        # A vector known to be empty is optimised away, and NUTS then fails on an unused input.
        return logs if len(self.free) else flat[flat < 0]

    def _log_weights(self, value: Any) -> TensorVariable:
        """(..., N, N) log weights, from the flat vector of free log ratios."""
        # One gather places the free entries, the references' zeros and the forbidden entries.
        forbidden = ~self.allowed & self.allowed.any(axis=-1, keepdims=True)
        source = len(self.free) + forbidden.astype(int)
        source.flat[self.free] = np.arange(len(self.free))
        logits = pt.concatenate([value, np.array([0, -np.inf])])[source]
        return pt.special.log_softmax(logits, axis=-1)

    def backward(self, value: Any, *inputs: Any) -> TensorVariable:
        return pt.exp(self._log_weights(value)) * self.allowed

    def log_jac_det(self, value: Any, *inputs: Any) -> TensorVariable:
        return pt.switch(self.allowed, self._log_weights(value), 0.0).sum()


class TransitionWeightsRV(SymbolicRandomVariable):
    name = "transition_weights"
    extended_signature = "[rng],[size],(n,m)->[rng],(n,m)"
    _print_name = ("TransitionWeights", r"\operatorname{TransitionWeights}")

    @classmethod
    def rv_op(cls, a: Any, *, size: Any = None, rng: Any = None) -> TensorVariable:
        """Draw (..., N, N) Dirichlet rows as normalised Gamma variables, in log space."""
        a, rng, size = pt.as_tensor(a), normalize_rng_param(rng), normalize_size_param(size)
        full = a if rv_size_is_none(size) else pt.broadcast_to(a, (*size, *a.shape[-2:]))
        # A gamma draw of small shape underflows, so take its log from one of shape + 1.
        middle_rng, gamma = pt.random.gamma(full + 1, scale=1.0, rng=rng, return_next_rng=True)
        next_rng, spacing = pt.random.exponential(
            pt.ones_like(full), rng=middle_rng, return_next_rng=True
        )
        unused = pt.switch((full > 0).any(axis=-1, keepdims=True), -np.inf, 0.0)
        logs = pt.switch(full > 0, pt.log(gamma) - spacing / pt.switch(full > 0, full, 1), unused)
        weights = pt.special.softmax(logs, axis=-1) * (full > 0)
        return cls(inputs=[rng, size, a], outputs=[next_rng, weights])(rng, size, a)


class TransitionWeights(pm.Continuous):
    """Dirichlet rows in which a zero concentration makes the entry exactly zero.

    Parameters
    ----------
    a : (..., N, N) tensor_like
        Concentrations. A row of zeros stays zero, which makes its state absorbing. They may be
        random, but which of them are zero may not change.

    Examples
    --------
    >>> with pm.Model():
    ...     W = ns.TransitionWeights("W", 1 - np.eye(3))
    """

    rv_type = TransitionWeightsRV
    rv_op = TransitionWeightsRV.rv_op

    @classmethod
    def dist(cls, a: Any, **kwargs: Any) -> TensorVariable:
        a = as_floats("a", a)
        values = typical_value(a)
        if values.ndim < 2 or values.shape[-1] != values.shape[-2]:
            raise ValueError(
                f"`a` has shape {values.shape}, but must end in (N, N). Try 1 - np.eye(N)."
            )
        if not ((values >= 0) & (values < np.inf)).all():
            raise ValueError("`a` must be finite and non-negative. Use 0 to forbid a transition.")
        return super().dist([a], **kwargs)

    def support_point(rv: Any, size: Any, a: Any) -> TensorVariable:
        total = a.sum(axis=-1, keepdims=True)
        mean = a / pt.switch(total > 0, total, 1.0)
        return mean if rv_size_is_none(size) else pt.broadcast_to(mean, (*size, *a.shape[-2:]))

    def logp(value: Any, a: Any) -> TensorVariable:
        """The summed log density of the rows, each over its allowed entries."""
        allowed = a > 0
        leaves, total = allowed.any(axis=-1), a.sum(axis=-1)
        safe_a, safe_value = pt.switch(allowed, a, 1.0), pt.switch(allowed, value, 1.0)
        rows = (logpow(safe_value, safe_a - 1) - pt.gammaln(safe_a)).sum(axis=-1)
        rows += pt.gammaln(pt.switch(leaves, total, 1.0))
        inside = pt.switch(allowed, value >= 0, pt.eq(value, 0)).all(axis=-1)
        inside &= pt.abs(value.sum(axis=-1) - leaves) < 1e-5
        return check_parameters(pt.switch(inside, rows, -np.inf).sum(axis=-1), a >= 0, msg="a >= 0")


@_default_transform.register(TransitionWeightsRV)
def _weights_transform(op: TransitionWeightsRV, rv: TensorVariable) -> WeightsTransform:
    return WeightsTransform(typical_value(rv) > 0)
