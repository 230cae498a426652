"""Look at an argument's value while the model is being written, to check it early."""

from typing import Any

import numpy as np
import pytensor
from pymc.distributions.distribution import support_point
from pymc.logprob.abstract import MeasurableOp
from pytensor.graph import Constant, ancestors, graph_replace
from pytensor.graph.traversal import explicit_graph_inputs
from pytensor.tensor import TensorVariable


def is_draw(variable: Any) -> bool:
    """Whether this is a random variable, of a model or from a `.dist()`."""
    return (
        isinstance(variable, TensorVariable)
        and variable.owner is not None
        and isinstance(variable.owner.op, MeasurableOp)
    )


def draws_in(variable: TensorVariable) -> list[TensorVariable]:
    return [ancestor for ancestor in ancestors([variable]) if is_draw(ancestor)]


def _at_support_points(variable: TensorVariable) -> TensorVariable:
    """The graph with each random variable replaced by its support point."""
    draws = draws_in(variable)
    nearest = [ancestor for ancestor in ancestors([variable], blockers=draws) if ancestor in draws]
    points = {}
    for draw in nearest:
        try:
            points[draw] = _at_support_points(support_point(draw))
        except NotImplementedError:
            continue  # as in PyMC, a draw then stands in
    if variable in points:
        return points[variable]
    return graph_replace(variable, points, strict=False) if points else variable


def typical_value(variable: TensorVariable) -> np.ndarray:
    """The value with every random variable at its support point. Nothing is compiled."""
    if isinstance(variable, Constant):
        return np.asarray(variable.data)
    mode = pytensor.compile.mode.Mode(linker="py", optimizer=None)
    # Symbolic arguments of a bare `.dist()` have no value yet, so ones stand in.
    point = _at_support_points(variable)
    inputs = list(explicit_graph_inputs([point]))
    if any(None in free.type.shape for free in inputs):
        raise ValueError(
            f"The shape of {inputs} is unknown. Declare it, as in pt.vector(shape=(3,))."
        )
    ones = [np.ones(free.type.shape, free.dtype) for free in inputs]
    with np.errstate(all="ignore"):
        return np.asarray(pytensor.function(inputs, point, mode=mode)(*ones))


def shape_of(variable: TensorVariable) -> tuple[int, ...]:
    return typical_value(variable).shape if None in variable.type.shape else variable.type.shape


def is_fixed(variable: TensorVariable) -> bool:
    """Whether data and constants alone give its value."""
    inputs = explicit_graph_inputs([variable])
    return not draws_in(variable) and not list(inputs)
