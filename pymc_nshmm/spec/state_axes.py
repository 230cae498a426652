"""Which axes of a model's variables run over states, and how to renumber the states."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pytensor.scalar as ps
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import toposort, walk

from pymc_nshmm.distributions.chain_rv import chain_inputs
from pymc_nshmm.spec.evaluate import Values, evaluate
from pymc_nshmm.spec.operations import (
    Layout,
    axis_indices,
    axis_map,
    copied_from,
    index_block,
    rule_of,
    scalar_op,
)

if TYPE_CHECKING:
    from pymc_nshmm.spec.model_spec import ModelSpec

Axis = tuple[Variable, int]
"""One axis of one variable."""

Place = tuple[Variable, int, int]
"""An axis, and the stride of the states along it: 1 unless a reshape merged later axes into it."""


class Reshaping(NamedTuple):
    """An array of some shape, and `other`, which has its elements in another."""

    shape: np.ndarray
    other: Variable
    other_shape: np.ndarray

    def places(self, axis: int, stride: int, n_states: int) -> Iterator[Place]:
        """Where the states of one axis lie in the other array, unless they are split there."""
        in_memory = stride * int(self.shape[axis + 1 :].prod())
        for other_axis, length in enumerate(self.other_shape):
            other_stride, rest = divmod(in_memory, int(self.other_shape[other_axis + 1 :].prod()))
            if other_stride and not rest and length % (other_stride * n_states) == 0:
                yield self.other, other_axis, other_stride


def state_axes(spec: ModelSpec) -> dict[str, tuple[int, ...]]:
    """Find the axes of each free variable that run over states.

    An axis counts if the graph lines it up with a state axis of the chain's inputs or with one
    that the path indexes; having length N is not enough. Unusual operations hide an axis, so
    check with the density that a permutation is a symmetry before relying on it.

    Parameters
    ----------
    spec : ModelSpec

    Returns
    -------
    dict of str to tuple of int
        An entry, perhaps empty, for every free variable but the path.

    Examples
    --------
    >>> state_axes(read_model(model))
    {'pi': (0,), 'W': (0, 1), 'eps': (0,), 'B': (0,)}
    """
    model, path = spec.model, spec.path
    if spec.end_states.any():  # the axes of the running states alone are padded to reach the chain
        dims = {v.name: model.named_vars_to_dims.get(v.name, ()) for v in model.free_RVs}
        return {
            name: tuple(k for k, dim in enumerate(own) if dim in ("state", "next_state"))
            for name, own in dims.items()
            if name != path.name
        }
    values = spec.placeholder_values()
    inputs = chain_inputs(path)
    # The axes known to run over states, from which the others are reached.
    seeds = [(inputs.initial, 1), (inputs.weights, 2), (inputs.weights, 3), (inputs.durations, 1)]
    seeds += [(inputs.log_odds, 1), (inputs.log_odds, 2)]
    neighbours: dict[Axis, list[Axis]] = defaultdict(list)
    reshapings: dict[Variable, list[Reshaping]] = defaultdict(list)
    # Constants are left out: one vector of ones may serve states and symbols alike.
    random = set(model.basic_RVs)

    def connect(groups: Iterable[list[Axis]]) -> None:
        for group in groups:
            axes = [(v, a) for v, a in group if v in random and not v.type.broadcastable[a]]
            for axis in axes:
                neighbours[axis] += axes

    def visit(outputs: Sequence[Variable], blockers: Sequence[Variable]) -> None:
        """Connect the axes of each node's inputs and outputs, inner graphs included."""
        for node in toposort(outputs, blockers=blockers):
            layout = rule_of(node.op).layout
            if layout is not Layout.SHAPE and random.intersection(node.inputs):
                random.update(node.outputs)
            if node is path.owner or not random.intersection(node.outputs):
                continue
            if layout is Layout.INNER_GRAPH:
                inner = node.op.fgraph.bind(node.inputs)
                visit(inner, node.inputs)
                for pair in zip(node.outputs, inner, strict=True):
                    connect(_same_axes(*pair))
            elif layout is Layout.RESHAPE:
                for variable, reshaping in _reshapings(node, values):
                    if reshaping.other in random and reshaping.shape.all():
                        reshapings[variable].append(reshaping)
            else:
                seeds.extend(_chosen_by(path, node))
                connect(_aligned_axes(node))

    def aligned(place: Place) -> Iterator[Place]:
        variable, axis, stride = place
        yield from ((*other, stride) for other in neighbours[variable, axis])
        for reshaping in reshapings[variable]:
            yield from reshaping.places(axis, stride, spec.n_states)

    visit([*model.basic_RVs, *model.potentials, *inputs], [])
    found = set(walk([(*axis, 1) for axis in seeds], lambda place: list(aligned(place))))
    return {
        variable.name: tuple(
            axis
            for axis, length in enumerate(values[variable.name].shape)
            if length == spec.n_states and (variable, axis, 1) in found
        )
        for variable in model.free_RVs
        if variable is not path
    }


def permute_states(
    values: Values, axes: dict[str, tuple[int, ...]], path_name: str, order: Sequence[int]
) -> Values:
    """Renumber the states of one draw, so that new state ``k`` is old state ``order[k]``.

    Parameters
    ----------
    values : dict of str to array
        Not changed. The path is relabelled if it is there.
    axes : dict of str to tuple of int
        From `state_axes`.
    path_name : str
    order : sequence of int
        A permutation of the states.

    Returns
    -------
    dict of str to array

    Examples
    --------
    >>> permute_states({"mu": [5, 7], "z": [0, 0, 1]}, {"mu": (0,)}, "z", [1, 0])
    {'mu': array([7, 5]), 'z': array([1, 1, 0])}
    """
    if sorted(order) != list(range(len(order))):
        raise ValueError(f"`order` must name each state from 0 on once, but is {list(order)}.")
    permuted = dict(values)
    for name in axes.keys() & values.keys():
        for axis in axes[name]:
            length = np.shape(permuted[name])[axis]  # an axis may lack the end states
            permuted[name] = np.take(permuted[name], [k for k in order if k < length], axis)
    if path_name in values:
        path = np.asarray(values[path_name])
        permuted[path_name] = np.argsort(order).astype(path.dtype)[path]
    return permuted


def _chosen_by(path: Variable, node: Apply) -> Iterator[Axis]:
    """The axes that this node indexes by the path, or lays out by comparing with it."""
    layout = rule_of(node.op).layout
    if layout in (Layout.READ, Layout.WRITE):
        indexed = node.inputs[0] if layout is Layout.READ else node.outputs[0]
        for axis, index in enumerate(axis_indices(node)):
            if not isinstance(index, slice) and copied_from(index) is path:
                yield indexed, axis
    elif isinstance(scalar_op(node), ps.EQ):  # one-hot, as in pt.eq(z[:, None], np.arange(N))
        for operand in node.inputs:
            if copied_from(operand) is path:
                for axis in np.flatnonzero(operand.broadcastable).tolist():
                    yield node.outputs[0], axis


def _same_axes(*variables: Variable) -> list[list[Axis]]:
    """Group each axis of these variables with the same axis of the others."""
    ndim = getattr(variables[0].type, "ndim", 0)
    return [[(variable, axis) for variable in variables] for axis in range(ndim)]


def _aligned_axes(node: Apply) -> Iterable[list[Axis]]:
    """Groups of axes, of a node's inputs and outputs, that run over the same thing."""
    match rule_of(node.op).layout:
        case Layout.JOIN:
            groups = _same_axes(*node.inputs, *node.outputs)
            return [group for axis, group in enumerate(groups) if axis != node.op.axis]
        case Layout.READ | Layout.WRITE:
            return _aligned_by_indexing(node)
    if (axes := axis_map(node)) is None:
        return []
    variables = [*(node.inputs[position] for position in axes.inputs), *node.outputs]
    by_name: dict[Hashable, list[Axis]] = defaultdict(list)
    for variable, names in zip(variables, [*axes.inputs.values(), *axes.outputs], strict=True):
        for axis, name in enumerate(names):
            by_name[name].append((variable, axis))
    return by_name.values()


def _aligned_by_indexing(node: Apply) -> Iterator[list[Axis]]:
    """An axis that is taken whole lines up with its place in the part that is read or written."""
    indices = axis_indices(node)
    block = index_block(indices)
    sliced = [axis for axis, index in enumerate(indices) if isinstance(index, slice)]
    ndim = len(block) + len(sliced)
    whole, part = node.inputs[0], node.outputs[0]
    if rule_of(node.op).layout is Layout.WRITE:
        yield from _same_axes(node.inputs[0], node.outputs[0])
        whole, part = node.outputs[0], node.inputs[1]
    unwritten = ndim - part.type.ndim  # leading axes along which the written part is broadcast
    for axis, position in zip(sliced, (i for i in range(ndim) if i not in block), strict=True):
        if indices[axis] == slice(None) and position >= unwritten:
            yield [(whole, axis), (part, position - unwritten)]


def _reshapings(node: Apply, values: Values) -> list[tuple[Variable, Reshaping]]:
    """Each side of a reshape, with the way from it to the other."""
    before, after = node.inputs[0], node.outputs[0]
    try:
        old, new = evaluate([before.shape, after.shape], values)
    except ValueError:  # it needs a value that `values` lacks, such as an observed variable's
        return []
    return [(before, Reshaping(old, after, new)), (after, Reshaping(new, before, old))]
