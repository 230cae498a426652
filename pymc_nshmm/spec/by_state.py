"""A graph's values when the path stays in one state, for every state at once.

The path becomes an (N, 1) constant and tensors stay compact, so whatever depends on the state
alone is computed N times, not N times T.
"""

from collections.abc import Iterable, Sequence

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.replace import vectorize_graph
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.basic import (
    Alloc,
    ExtractDiag,
    Join,
    MakeVector,
    ScalarFromTensor,
    TensorFromScalar,
)
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.shape import SpecifyShape
from pytensor.tensor.special import LogSoftmax, LogSumExp, Softmax

from pymc_nshmm.spec.operations import (
    ALONG_AXES,
    ELEMENTWISE,
    READS,
    axis_indices,
    core_axes,
    lengths,
    pad,
    take,
)
from pymc_nshmm.spec.path_graph import PathGraph


def by_state(graph: PathGraph, outputs: Sequence[Variable], n_states: int) -> list[Variable]:
    """Return each output as a compact tensor whose leading axis runs over constant paths."""
    states = np.arange(n_states, dtype=graph.path.type.dtype)
    compacts = _Compacts({graph.path: pt.constant(states[:, None])})
    for node in graph.nodes(outputs):
        for old, new in zip(node.outputs, _convert(node, compacts, graph), strict=True):
            ones = [1 + axis for axis, one in enumerate(pt.as_tensor(old).broadcastable) if one]
            if new.type.shape[0] is None:
                new = pt.specify_shape(new, (n_states, *new.type.shape[1:]))
            if not all(new.type.broadcastable[axis] for axis in ones):
                new = pt.specify_broadcastable(new, *ones)
            compacts[old] = new
    return [compacts[output] for output in outputs]


class _Compacts(dict[Variable, Variable]):
    def __missing__(self, variable: Variable) -> Variable:
        return _unbroadcast(pt.as_tensor(variable))[None]


def _unbroadcast(variable: Variable) -> Variable:
    """Undo explicit broadcasting of something that does not depend on the path."""
    node = variable.owner
    if node is not None and isinstance(node.op, Alloc):
        return pt.atleast_Nd(_unbroadcast(node.inputs[0]), n=variable.type.ndim)
    if node is not None and isinstance(node.op, DimShuffle):
        return node.op(_unbroadcast(node.inputs[0]))
    if node is not None and isinstance(node.op, Elemwise) and variable.type.dtype == "bool":
        return node.op(*map(_unbroadcast, node.inputs))
    return variable


def _convert(node: Apply, compacts: _Compacts, graph: PathGraph) -> list[Variable]:
    op, inputs = node.op, node.inputs
    ndim = getattr(node.outputs[0].type, "ndim", 0)

    def expanded(variable: Variable, axes: Iterable[int] | None = None) -> Variable:
        return graph.expand(compacts[variable], variable, axes)

    if isinstance(op, ELEMENTWISE):
        return op(*(pad(compacts[variable], ndim) for variable in inputs), return_list=True)
    if isinstance(op, Blockwise):
        operands = [expanded(variable, core_axes(node, i)) for i, variable in enumerate(inputs)]
        return op(*operands, return_list=True)
    if isinstance(op, Join):
        return [_join([expanded(variable, [op.axis]) for variable in inputs], 1 + op.axis)]
    if isinstance(op, MakeVector):
        return [_join([compacts[variable][:, None] for variable in inputs], 1).astype(op.dtype)]
    if isinstance(op, READS):
        indices = axis_indices(node)
        chosen = {
            axis: compacts[index]
            for axis, index in enumerate(indices)
            if not isinstance(index, slice) and index in graph.dependent
        }
        return [take(compacts[inputs[0]], indices, chosen)]
    if not graph.dependent.intersection(inputs[1:]):
        if isinstance(op, Alloc | SpecifyShape | ScalarFromTensor | TensorFromScalar):
            return [pad(compacts[inputs[0]], ndim)]
        if isinstance(op, CheckAndRaise):
            return [op(compacts[inputs[0]], *inputs[1:])]
        if isinstance(op, DimShuffle):
            return vectorize_graph(node.outputs, {inputs[0]: compacts[inputs[0]]})
        if isinstance(op, Softmax | LogSoftmax | LogSumExp):  # PyTensor would loop over states
            axes = core_axes(node)
            return [type(op)(axis=tuple(1 + axis for axis in axes))(expanded(inputs[0], axes))]
        if isinstance(op, (*ALONG_AXES, ExtractDiag)):
            return vectorize_graph(node.outputs, {inputs[0]: expanded(inputs[0], core_axes(node))})
    return vectorize_graph(node.outputs, {v: expanded(v) for v in inputs if v in graph.dependent})


def _join(parts: list[Variable], axis: int) -> Variable:
    """Join along one axis, broadcasting along the others only as far as some part needs."""
    common = [
        lengths(min(parts, key=lambda part: part.type.broadcastable[a]))[a]
        for a in range(parts[0].type.ndim)
    ]
    shapes = [[*common[:axis], lengths(part)[axis], *common[axis + 1 :]] for part in parts]
    return pt.join(axis, *map(pt.broadcast_to, parts, shapes))
