"""The prior of a mixture's means."""

from typing import Any

import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.basic import NormalRV


class ComponentMeansRV(NormalRV):
    pass


class ComponentMeans(pm.Normal):
    """A (states, components, ...) normal whose components start apart, within sigma / 2 of mu.

    Components that start alike have the same gradient, so no optimiser would part them. An
    ``initval`` would do that too, but PyMC cannot copy a model that has one.
    """

    rv_op = ComponentMeansRV()

    def support_point(rv: Any, size: Any, mu: Any, sigma: Any) -> TensorVariable:
        offsets = pt.shape_padright(pt.linspace(-0.5, 0.5, size[1]), rv.ndim - 2)
        return pt.full(size, mu + sigma * offsets)
