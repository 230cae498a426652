"""Which axes of a model's variables run over states, and how to renumber the states."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pytensor.scalar as ps
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.ops import TypeCastingOp
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import toposort, walk
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.basic import Alloc, ExtractDiag, Join, ScalarFromTensor
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.math import Dot
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.shape import Reshape, Shape, SpecifyShape
from pytensor.tensor.special import LogSoftmax, Softmax

from pymc_nshmm.distributions.chain_rv import chain_inputs
from pymc_nshmm.spec.evaluate import Values, evaluate
from pymc_nshmm.spec.operations import (
    ALONG_AXES,
    ELEMENTWISE,
    READS,
    REDUCTIONS,
    WRITES,
    axis_indices,
    core_axes,
    index_block,
)

if TYPE_CHECKING:
    from pymc_nshmm.spec.model_spec import ModelSpec

Axis = tuple[Variable, int]
Link = tuple[Axis, Axis]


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
    values = spec.placeholder_values()
    inputs = chain_inputs(path)
    seeds = [(inputs.initial, 1), (inputs.weights, 2), (inputs.weights, 3), (inputs.durations, 1)]
    neighbours: dict[Axis, list[Axis]] = defaultdict(list)
    # Constants are left out: one vector of ones may serve states and symbols alike.
    random = set(model.basic_RVs)

    def connect(links: Iterable[Link]) -> None:
        for pair in links:
            if all(v in random and not v.type.broadcastable[axis] for v, axis in pair):
                neighbours[pair[0]].append(pair[1])
                neighbours[pair[1]].append(pair[0])

    def visit(outputs: Sequence[Variable], blockers: Sequence[Variable]) -> None:
        for node in toposort(outputs, blockers=blockers):
            if not isinstance(node.op, Shape) and random.intersection(node.inputs):
                random.update(node.outputs)
            if node is path.owner or not random.intersection(node.outputs):
                continue
            if isinstance(node.op, OpFromGraph) and not isinstance(
                node.op, ELEMENTWISE + ALONG_AXES
            ):
                inner = node.op.fgraph.bind(node.inputs)
                visit(inner, node.inputs)
                for pair in zip(node.outputs, inner, strict=True):
                    connect(_trailing(*pair))
            else:
                seeds.extend(_chosen_by(path, node))
                connect(_links(node, values))

    visit([*model.basic_RVs, *model.potentials, *inputs], [])
    found = set(walk(seeds, lambda axis: neighbours[axis]))
    return {
        variable.name: tuple(
            axis
            for axis, length in enumerate(values[variable.name].shape)
            if length == spec.n_states and (variable, axis) in found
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
            permuted[name] = np.take(permuted[name], order, axis)
    if path_name in values:
        path = np.asarray(values[path_name])
        permuted[path_name] = np.argsort(order).astype(path.dtype)[path]
    return permuted


def _holds_states(variable: Variable, path: Variable) -> bool:
    """Whether this is the path, or some of its entries rearranged."""
    while variable is not path and variable.owner is not None:
        op = variable.owner.op
        is_cast = isinstance(op, Elemwise) and isinstance(op.scalar_op, ps.Cast | ps.Identity)
        moves = (*READS, DimShuffle, Reshape, Alloc, SpecifyShape, ScalarFromTensor, TypeCastingOp)
        if not (is_cast or isinstance(op, moves)):
            break
        variable = variable.owner.inputs[0]
    return variable is path


def _chosen_by(path: Variable, node: Apply) -> Iterator[Axis]:
    """The axes that this node indexes by the path, or lays out by comparing with it."""
    if isinstance(node.op, READS + WRITES):
        indexed = node.inputs[0] if isinstance(node.op, READS) else node.outputs[0]
        for axis, index in enumerate(axis_indices(node)):
            if not isinstance(index, slice) and _holds_states(index, path):
                yield indexed, axis
    elif isinstance(node.op, Elemwise) and isinstance(node.op.scalar_op, ps.EQ):
        for operand in node.inputs:
            if _holds_states(operand, path):
                yield from (
                    (node.outputs[0], int(a)) for a in np.flatnonzero(operand.broadcastable)
                )


def _trailing(a: Variable, b: Variable, skip_a: int = 0, skip_b: int = 0) -> Iterator[Link]:
    """Line axes up as broadcasting does, leaving out some last ones."""
    axes_a, axes_b = (
        range(getattr(v.type, "ndim", 0) - skip)[::-1] for v, skip in ((a, skip_a), (b, skip_b))
    )
    return (((a, i), (b, j)) for i, j in zip(axes_a, axes_b, strict=False))


def _links(node: Apply, values: Values) -> Iterator[Link]:
    """Pairs of axes of a node's inputs and outputs that run over the same thing."""
    op, inputs, output = node.op, node.inputs, node.outputs[-1]
    if isinstance(op, ELEMENTWISE):
        for operand in inputs:
            yield from _trailing(operand, output)
    elif isinstance(
        op, Alloc | SpecifyShape | TypeCastingOp | CheckAndRaise | Softmax | LogSoftmax
    ):
        yield from _trailing(inputs[0], output)
    elif isinstance(op, DimShuffle):
        yield from (((inputs[0], a), (output, i)) for i, a in enumerate(op.new_order) if a != "x")
    elif isinstance(op, (*ALONG_AXES, ExtractDiag)):
        others = [axis for axis in range(inputs[0].type.ndim) if axis not in core_axes(node)]
        drops = isinstance(op, (*REDUCTIONS, ExtractDiag))
        yield from (((inputs[0], a), (output, i if drops else a)) for i, a in enumerate(others))
        if isinstance(op, ExtractDiag) and op.offset == 0:
            yield from (((inputs[0], a), (output, len(others))) for a in core_axes(node))
    elif isinstance(op, Join):
        for part in inputs:
            yield from (link for link in _trailing(part, output) if link[0][1] != op.axis)
    elif isinstance(op, Dot):
        yield from _by_signature([*inputs, output], [("m", "k"), ("k", "n"), ("m", "n")])
    elif isinstance(op, Blockwise):
        yield from _by_signature([*inputs, *node.outputs], [*op.inputs_sig, *op.outputs_sig])
    elif isinstance(op, RandomVariable):
        yield from _by_signature([*op.dist_params(node), output], [*op.inputs_sig, op.output_sig])
    elif isinstance(op, READS + WRITES):
        yield from _index_links(node)
    elif isinstance(op, Reshape):
        yield from _reshape_links(inputs[0], output, values)


def _by_signature(variables: list[Variable], signature: list[tuple[str, ...]]) -> Iterator[Link]:
    named: dict[str, Axis] = {}
    for variable, names in zip(variables, signature, strict=True):
        yield from _trailing(variable, variables[-1], len(names), len(signature[-1]))
        for axis, name in enumerate(names, start=variable.type.ndim - len(names)):
            yield (variable, axis), named.setdefault(name, (variable, axis))


def _index_links(node: Apply) -> Iterator[Link]:
    indices = axis_indices(node)
    block = index_block(indices)
    sliced = [axis for axis, index in enumerate(indices) if isinstance(index, slice)]
    ndim = len(block) + len(sliced)
    whole, part = node.inputs[0], node.outputs[0]
    if isinstance(node.op, WRITES):
        yield from _trailing(node.inputs[0], node.outputs[0])
        whole, part = node.outputs[0], node.inputs[1]
    unwritten = ndim - part.type.ndim
    for axis, position in zip(sliced, (i for i in range(ndim) if i not in block), strict=True):
        if indices[axis] == slice(None) and position >= unwritten:
            yield (whole, axis), (part, position - unwritten)


def _reshape_links(before: Variable, after: Variable, values: Values) -> Iterator[Link]:
    """An axis survives if it keeps its length and the number of elements ahead of it."""
    try:
        shapes = evaluate([before.shape, after.shape], values)
    except ValueError:  # it needs a value that `values` lacks, such as an observed variable's
        return
    old, new = (
        {(int(np.prod(shape[:axis])), int(length)): axis for axis, length in enumerate(shape)}
        for shape in shapes
    )
    yield from (((before, old[key]), (after, new[key])) for key in old.keys() & new.keys())
