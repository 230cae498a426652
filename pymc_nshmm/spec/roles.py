"""What each parameter of a model means: where it enters, and what is done to it on the way."""

from collections import defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pytensor.scalar as ps
from pymc.distributions.distribution import PartialObservedRV
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.traversal import toposort
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, Elemwise
from pytensor.tensor.extra_ops import CumOp
from pytensor.tensor.shape import Shape
from pytensor.tensor.special import Softmax
from pytensor.tensor.subtensor import Subtensor

from pymc_nshmm.distributions.chain_rv import chain_inputs
from pymc_nshmm.distributions.typical import is_fixed
from pymc_nshmm.inference import (
    GAMMA,
    LOG_NORMAL,
    LOG_TABLE,
    NEGATIVE_BINOMIAL,
    POISSON,
    TABLE,
    WEIBULL,
)
from pymc_nshmm.spec.evaluate import evaluate
from pymc_nshmm.spec.operations import Layout, axis_indices, copied_from, core_axes

if TYPE_CHECKING:
    from pymc_nshmm.spec.model_spec import ModelSpec

# Traces store these names.
DURATION_FAMILIES = {
    TABLE: "tabulated",
    LOG_TABLE: "tabulated",
    POISSON: "Poisson",
    NEGATIVE_BINOMIAL: "negative binomial",
    WEIBULL: "Weibull",
    GAMMA: "gamma",
    LOG_NORMAL: "log-normal",
}


class Role(NamedTuple):
    """Such as ("argument 2 of normal readings", "sqrt") for a variance."""

    place: str
    operations: str


def roles(spec: ModelSpec) -> dict[str, list[Role]]:
    """The roles of each free variable that enters the chain or the readings' distribution.

    They do not depend on the data's values, length or gaps, nor on the priors.
    """
    found: dict[str, set[Role]] = defaultdict(set)
    for place, argument in _places(spec):
        for parameter, operations in _operations(argument, spec).items():
            found[parameter.name].add(Role(place, ", ".join(sorted(operations))))
    return {name: sorted(own) for name, own in found.items()}


def data_summaries(spec: ModelSpec) -> str:
    """The values of the graph's reductions of data over time, such as the sum in ``x.mean()``.

    They change with the data, and with them the meaning of the parameters that they meet.
    """
    (steps,) = evaluate([spec.n_steps], {})
    values = []
    for node in toposort([x for _, x in _places(spec)], blockers=spec.model.basic_RVs):
        if isinstance(node.op, CAReduce) and is_fixed(node.outputs[0]):
            data, summary = evaluate([node.inputs[0], node.outputs[0]], {})
            over_time = steps > spec.n_states and steps in np.take(data.shape, core_axes(node))
            if over_time and data.dtype != bool:
                values += [f"{value:.6g}" for value in np.ravel(summary)[:3]]
    return ", ".join(sorted(set(values)))


def _places(spec: ModelSpec) -> Iterator[tuple[str, Variable]]:
    """Each input of the chain and argument of the readings' distribution, with its description."""
    structure, inputs = spec.structure, chain_inputs(spec.path)
    families = (
        f"{DURATION_FAMILIES[family]} + {shift}" if shift else DURATION_FAMILIES[family]
        for family, shift in structure.families
    )
    yield "the first state's probabilities", inputs.initial
    yield "the transitions" if structure.markov else "the weights", inputs.weights
    minima = f" of at least {list(structure.minima)} steps" if structure.minima else ""
    yield f"{' and '.join(dict.fromkeys(families))} durations{minima}", inputs.durations
    yield "the log odds of switching", inputs.log_odds
    for variable in spec.dependents:
        if variable in spec.model.potentials:
            yield "a Potential", variable
            continue
        node = variable.owner
        node = node.inputs[0].owner if isinstance(node.op, PartialObservedRV) else node
        family = getattr(node.op, "name", None) or type(node.op).__name__
        # A CustomDist is named after its variable, which imputation renames.
        family = "custom" if family.startswith("CustomDist") else family
        has_signature = getattr(node.op, "ndims_params", None) is not None
        arguments = node.op.dist_params(node) if has_signature else node.inputs
        for position, argument in enumerate(arguments, start=1):
            yield f"argument {position} of {family} readings", argument


def _operations(output: Variable, spec: ModelSpec) -> dict[Variable, set[str]]:
    """For each parameter that `output` is computed from, the arithmetic between the two."""
    free = spec.model.free_RVs
    reached: dict[Variable, dict[Variable, set[str]]] = {v: {v: set()} for v in free}
    for node in toposort([output], blockers=spec.model.basic_RVs):
        sources = [reached[variable] for variable in node.inputs if variable in reached]
        if not sources or isinstance(node.op, Shape):
            continue
        merged: dict[Variable, set[str]] = defaultdict(set)
        for source in sources:
            for parameter, operations in source.items():
                merged[parameter] |= operations | _arithmetic(node)
        reached |= dict.fromkeys(node.outputs, merged)
    found = dict(reached.get(output, {}))
    # As in mu[1 - z], what is done to the path changes which state an entry belongs to.
    on_path = found.pop(spec.path, set())
    return {parameter: operations | on_path for parameter, operations in found.items()}


def _arithmetic(node: Apply) -> set[str]:
    """The node's name with its scalar constants; nothing if it only moves values about.

    Traces store these words, so they name Ops themselves and do not follow `operations.RULES`.
    """
    if isinstance(node.op, Blockwise | Softmax | CumOp | CAReduce):
        return {type(getattr(node.op, "core_op", node.op)).__name__.lower()}
    if isinstance(node.op, Subtensor):
        steps = [index.step for index in axis_indices(node) if isinstance(index, slice)]
        reverses = any(step is not None and _scalar(step) == -1 for step in steps)
        return {"reverse"} if reverses else set()
    if not isinstance(node.op, Elemwise):
        return set()
    if isinstance(node.op.scalar_op, ps.Cast | ps.Identity | ps.Second):
        return set()
    scalars = [f"{value:.9g}" for value in map(_scalar, node.inputs) if value is not None]
    return {" ".join([type(node.op.scalar_op).__name__.lower(), *scalars])}


def _scalar(variable: Variable) -> float | None:
    """The value of a scalar constant, perhaps broadcast; None for anything else."""
    variable = copied_from(variable, [Layout.TRANSPOSE])
    is_scalar = isinstance(variable, Constant) and np.ndim(variable.data) == 0
    return float(variable.data) if is_scalar else None
