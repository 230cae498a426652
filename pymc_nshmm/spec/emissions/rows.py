"""An observed variable as rows of readings, each at one step of the path."""

import math
from functools import cached_property

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import PartialObservedRV
from pytensor.graph.basic import Variable
from pytensor.tensor.subtensor import AdvancedSubtensor

from pymc_nshmm.spec.densities import droppable_missing, log_density, with_observed_values
from pymc_nshmm.spec.emissions.parameters import parameters_of
from pymc_nshmm.spec.evaluate import Values, evaluate
from pymc_nshmm.spec.locality import element_steps


def whole_name(variable: Variable, model: pm.Model) -> str:
    """The name that the user gave an observed variable, which imputation splits in two."""
    name = variable.name.removesuffix("_observed")
    return name if f"{name}_unobserved" in model.named_vars else variable.name


def whole_variable(variable: Variable) -> Variable:
    """The distribution behind an observed variable that PyMC could not split by a mask."""
    node = variable.owner
    return node.inputs[0] if isinstance(node.op, PartialObservedRV) else variable


class Rows:
    """The readings of one observed variable. A row is one draw from its distribution.

    Parameters
    ----------
    variable : Variable
        One of the model's observed variables.
    model : Model
    path : Variable
    example : dict of str to array
        Values of the free variables. Only their shapes matter.
    as_written : bool
        PyMC turns scalar readings with holes into a vector of those that are present. If True,
        undo that, so that the rows have the shape that the user gave.

    Attributes
    ----------
    variable : Variable
        The random variable whose family the rows have.
    parameters : list of Variable
        Its parameters, with data in the place of observed parents. Empty if they cannot be read.
    core_ndims : list of int
        For each parameter, how many of its last axes belong to one row.
    data : ndarray
        (*batch, *support) floats, NaN where missing. The R rows are the entries of `batch`.
    step_of : ndarray
        (*batch,) the step whose state each row depends on; -1 if none.
    """

    def __init__(
        self,
        variable: Variable,
        model: pm.Model,
        path: Variable,
        example: Values,
        as_written: bool = False,
    ) -> None:
        self.name, self.variable = whole_name(variable, model), whole_variable(variable)
        self.model, self.path, self.example = model, path, example
        present = np.asarray(evaluate([model.rvs_to_values[variable]], {})[0], float)
        try:
            self._read_parameters(variable, present, as_written)
        except ValueError:  # there are none, or they do not line up with the readings
            self.parameters: list[Variable] = []
            self.data, self.step_of = present, self._steps_of_density(variable, present.shape)
        self.batch = self.step_of.shape

    @cached_property
    def absent(self) -> np.ndarray:
        """(R, C) which channels are missing, where C is 1 for a scalar distribution."""
        return np.isnan(self.data).reshape(math.prod(self.batch), -1)

    @cached_property
    def readings(self) -> np.ndarray:
        """(R, C) the readings, with 0 where `absent`."""
        return np.where(self.absent, 0.0, self.data.reshape(self.absent.shape))

    @cached_property
    def steps(self) -> np.ndarray:
        """(R,) each row's step. A row free of the path adds the same to any state, so has 0."""
        return np.maximum(self.step_of.ravel(), 0)

    def _read_parameters(self, variable: Variable, present: np.ndarray, as_written: bool) -> None:
        """Set the parameters, and the data and steps in the shape that those broadcast to."""
        tensors, self.core_ndims = zip(*parameters_of(self.variable), strict=True)
        self.data, is_masked = present, self.name != variable.name
        if self.variable is not variable:
            self.data = self._with_holes(variable, present)
        elif is_masked and as_written:
            self.data = self._with_holes(variable, present)
            tensors = tuple(map(_before_masking, tensors))
        self.parameters = with_observed_values(tensors, self.model)
        totals = [
            tensor.sum(tuple(range(-ndim, 0))) if ndim else tensor
            for tensor, ndim in zip(self.parameters, self.core_ndims, strict=True)
        ]
        batch = self.data.shape[: self.data.ndim - self.variable.owner.op.ndim_supp]
        steps = element_steps(pt.add(0.0, *totals), self.path, self.example)
        self.step_of = np.broadcast_to(steps, batch)

    def _with_holes(self, variable: Variable, present: np.ndarray) -> np.ndarray:
        """Put the present readings where the model's own join of the two parts puts them."""
        unobserved = f"{self.name}_unobserved"
        numbers = {
            variable.name: 1 + np.arange(present.size).reshape(present.shape),
            unobserved: np.zeros_like(self.example[unobserved]),
        }
        (places,) = evaluate([self.model[self.name]], self.example | numbers)
        return np.append(np.nan, present)[places.astype(int)]

    def _steps_of_density(self, variable: Variable, shape: tuple[int, ...]) -> np.ndarray:
        """The step of each term of the log density, if it has a term for each row."""
        density = log_density(variable, self.model, droppable_missing(self.model))
        steps = element_steps(density, self.path, self.example)
        return steps if shape[: steps.ndim] == steps.shape else np.full(shape, -1)


def _before_masking(parameter: Variable) -> Variable:
    """Imputation picks the observed entries out of each parameter that varies: undo that."""
    node = parameter.owner
    picked = node is not None and isinstance(node.op, AdvancedSubtensor)
    return node.inputs[0] if picked else parameter
