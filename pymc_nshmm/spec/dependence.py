"""What an expression, or a variable's density, depends on.

Every question here is one walk back through a PyTensor graph. They differ in whether a variable
counts when only its shape is used, and in where the walk stops.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence

import pymc as pm
from pymc.distributions.distribution import PartialObservedRV
from pymc.logprob.abstract import MeasurableOp
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.traversal import walk
from pytensor.tensor import TensorConstant
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.shape import SpecifyShape
from pytensor.tensor.sharedvar import TensorSharedVariable

from pymc_nshmm.spec.operations import value_inputs


def is_model_variable(variable: Variable) -> bool:
    """Tell a model's random variable from an expression or an unnamed ``.dist()``."""
    node = variable.owner
    return variable.name is not None and node is not None and isinstance(node.op, MeasurableOp)


def direct_ancestors(outputs: Iterable[Variable]) -> Iterator[Variable]:
    """Every variable from `outputs` back to the model's random variables, both included."""
    return ancestors_until(outputs, stop=is_model_variable)


def value_parents(outputs: Iterable[Variable]) -> set[Variable]:
    """The model variables whose values, and not just shapes, enter these expressions."""
    reached = ancestors_until(outputs, stop=is_model_variable, follow=value_inputs)
    return set(filter(is_model_variable, reached))


def density_parents(variable: Variable) -> set[Variable]:
    """The model variables whose values enter the density of a random variable or Potential."""
    if not is_model_variable(variable):
        return value_parents([variable])
    if isinstance(variable.owner.op, PartialObservedRV):
        variable = variable.owner.inputs[0]  # named like a model's variable, but not one
    return value_parents(variable.owner.inputs)


def parents(variable: Variable, model: pm.Model) -> set[Variable]:
    """The `density_parents`, and also the random variables that only lend their shapes."""
    random = set(model.basic_RVs)
    roots = variable.owner.inputs if variable in random else [variable]
    return random.intersection(ancestors_until(roots, stop=random.__contains__))


def is_random(variable: Variable) -> bool:
    """Whether the value of a draw, named or not, or of a symbolic input enters an expression."""
    return any(
        isinstance(ancestor.type, RandomType)
        or (ancestor.owner is None and not isinstance(ancestor, Constant | SharedVariable))
        for ancestor in ancestors_until([variable], follow=value_inputs)
    )


def data_behind(outputs: Iterable[Variable], blockers: Collection[Variable]) -> list[Variable]:
    """The constants and ``pm.Data`` that `outputs` read, not looking behind `blockers`.

    Lengths that are only asserted do not count. Traces store a hash of the result, so its order
    must not change.
    """

    def unasserted_inputs(node: Apply) -> Sequence[Variable]:
        return node.inputs[:1] if isinstance(node.op, SpecifyShape) else node.inputs

    reached = ancestors_until(outputs, stop=set(blockers).__contains__, follow=unasserted_inputs)
    return [v for v in reached if isinstance(v, TensorConstant | TensorSharedVariable)]


def ancestors_until(
    outputs: Iterable[Variable],
    stop: Callable[[Variable], bool] = lambda variable: False,
    follow: Callable[[Apply], Sequence[Variable]] = lambda node: node.inputs,
) -> Iterator[Variable]:
    """Yield, depth first, what `follow` leads to from `outputs`, not looking behind a `stop`."""

    def expand(variable: Variable) -> Sequence[Variable]:
        return [] if variable.owner is None or stop(variable) else follow(variable.owner)

    return walk(outputs, expand, bfs=False)
