"""Between a model's variables and the transformed values that PyMC's samplers hold."""

from collections.abc import Callable, Sequence

import numpy as np
import pymc as pm
from pytensor.graph.basic import Variable

from pymc_nshmm.spec.densities import with_observed_values
from pymc_nshmm.spec.dependence import value_parents
from pymc_nshmm.spec.evaluate import Values, compile_values


def has_moving_bounds(variable: Variable, model: pm.Model) -> bool:
    """Whether a free variable's transform depends on the values of others."""
    if (transform := model.rvs_to_transforms[variable]) is None:
        return False
    untransformed = transform.backward(model.rvs_to_values[variable], *variable.owner.inputs)
    return not value_parents([untransformed]).isdisjoint(model.free_RVs)


class Transformed:
    """Each variable's transform in both directions, with nothing compiled.

    *Values* are untransformed and keyed by the variable's name, such as ``sigma``. A *point* is
    transformed and keyed as in PyMC's samplers, such as ``sigma_log__``.
    """

    def __init__(self, model: pm.Model) -> None:
        self.model = model
        self._functions: dict[tuple[Variable, bool], Callable[[Values], list[np.ndarray]]] = {}

    def _apply(self, variable: Variable, forward: bool, known: Values) -> np.ndarray:
        """Transform a variable, or back. `known` holds it, and whatever its bounds depend on."""
        if (variable, forward) not in self._functions:
            transform = self.model.rvs_to_transforms[variable]
            value = self.model.rvs_to_values[variable]
            if transform is None:
                graph = variable if forward else value
            elif forward:
                graph = transform.forward(variable, *variable.owner.inputs)
            else:
                graph = transform.backward(value, *variable.owner.inputs)
            inputs = [*self.model.free_RVs, value]
            graphs = with_observed_values([graph], self.model)
            self._functions[variable, forward] = compile_values(graphs, inputs, jit=False)
        return np.array(self._functions[variable, forward](known)[0], order="C")

    def to_point(self, variables: Sequence[Variable], values: Values) -> Values:
        """The point that holds these variables at `values`."""
        return {self.model.rvs_to_values[v].name: self._apply(v, True, values) for v in variables}

    def from_point(self, variables: Sequence[Variable], point: Values, values: Values) -> Values:
        """`values` with these variables, which come in the model's order, read from `point`."""
        values = dict(values)
        for variable in variables:
            name = self.model.rvs_to_values[variable].name
            values[variable.name] = self._apply(variable, False, values | {name: point[name]})
        return values

    def can_hold(self, variables: Sequence[Variable], values: Values) -> bool:
        """Whether the values obey what only a transform imposes, such as an order."""
        again = self.from_point(variables, self.to_point(variables, values), values)
        return all(
            np.allclose(again[v.name], values[v.name], rtol=1e-6, atol=1e-12) for v in variables
        )
