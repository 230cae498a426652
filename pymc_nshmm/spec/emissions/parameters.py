"""Take a random variable apart into its parameters, and make it again from others."""

from collections.abc import Iterator
from typing import NamedTuple

import pytensor.tensor as pt
from pymc.distributions.mixture import MixtureRV
from pymc.distributions.truncated import TruncatedRV
from pymc.logprob.abstract import MeasurableOp
from pytensor.graph.basic import Variable
from pytensor.tensor.random.op import RandomVariable


class Parameter(NamedTuple):
    """A parameter, and how many of its last axes belong to one draw: 2 for a covariance."""

    tensor: Variable
    core_ndim: int


def parameters_of(variable: Variable) -> Iterator[Parameter]:
    """Yield the parameters of a random variable, looking into mixtures and censoring."""
    for tensor, core_ndim in _inputs(variable):
        if _is_component(tensor):
            component_axes = core_ndim - tensor.owner.op.ndim_supp
            for inner, inner_ndim in parameters_of(tensor):
                yield Parameter(inner, component_axes + inner_ndim)
        else:
            yield Parameter(tensor, core_ndim)


def with_parameters(variable: Variable, tensors: Iterator[Variable]) -> Variable:
    """Return the same distribution with other parameters, in the order of `parameters_of`."""
    op = variable.owner.op
    inputs = [
        with_parameters(tensor, tensors) if _is_component(tensor) else next(tensors)
        for tensor, _ in _inputs(variable)
    ]
    if isinstance(op, TruncatedRV):
        return op.rebuild_rv(*inputs, op.max_n_steps)
    if isinstance(op, RandomVariable):
        return op(*inputs, rng=pt.random.shared_rng(seed=None), return_next_rng=True)[1]
    return op.rebuild_rv(*inputs)


def _inputs(variable: Variable) -> list[Parameter]:
    """The distribution's own arguments, of which some may be distributions."""
    op = variable.owner.op
    if isinstance(op, TruncatedRV):
        *inputs, lower, upper = variable.owner.inputs
        untruncated = op.base_rv_op.make_node(*inputs).default_output()
        return [Parameter(tensor, 0) for tensor in (untruncated, lower, upper)]
    if isinstance(op, MixtureRV) and len(op.dist_params(variable.owner)) == 2:
        # PyMC's signature counts one axis too many if the components are multivariate.
        weights, components = op.dist_params(variable.owner)
        return [Parameter(weights, 1), Parameter(components, op.ndim_supp + 1)]
    has_signature = getattr(op, "ndims_params", None) is not None and hasattr(op, "rv_op")
    if not (has_signature or isinstance(op, RandomVariable)):
        raise ValueError(f"{op} does not say what its parameters are.")
    return list(map(Parameter, op.dist_params(variable.owner), op.ndims_params, strict=True))


def _is_component(tensor: Variable) -> bool:
    """Whether an argument is an unnamed ``.dist()``."""
    node = tensor.owner
    return tensor.name is None and node is not None and isinstance(node.op, MeasurableOp)
