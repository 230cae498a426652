"""What PyTensor's operations do with axes, for the passes that follow the path through a graph.

Those passes keep tensors *compact*: an axis along which nothing changes stays broadcastable.
A compact tensor has one extra leading axis, which runs over states or is broadcastable.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.tensor.basic import ExtractDiag, ScalarFromTensor
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, Elemwise
from pytensor.tensor.extra_ops import CumOp
from pytensor.tensor.math import Argmax
from pytensor.tensor.sort import ArgSortOp, SortOp
from pytensor.tensor.special import LogAddExp, LogSoftmax, LogSumExp, Softmax, XLog1PY, XLogY
from pytensor.tensor.subtensor import (
    AdvancedIncSubtensor,
    AdvancedSubtensor,
    IncSubtensor,
    Subtensor,
    unflatten_index_variables,
)

ELEMENTWISE = (Elemwise, LogAddExp, XLogY, XLog1PY)
REDUCTIONS = (CAReduce, Argmax, LogSumExp)
ALONG_AXES = (*REDUCTIONS, Softmax, LogSoftmax, CumOp, SortOp, ArgSortOp)
READS = (Subtensor, AdvancedSubtensor)
WRITES = (IncSubtensor, AdvancedIncSubtensor)


def core_axes(node: Apply, position: int = 0) -> tuple[int, ...]:
    """The axes of one input that a `Blockwise`, a diagonal or one of `ALONG_AXES` works along."""
    op, ndim = node.op, node.inputs[position].type.ndim
    if isinstance(op, Blockwise):
        return tuple(range(op.batch_ndim(node), ndim))
    if isinstance(op, ExtractDiag):
        return (op.axis1, op.axis2)
    if op.axis is None:
        return tuple(range(ndim))
    return tuple(a % ndim for a in (op.axis if isinstance(op.axis, Iterable) else [op.axis]))


def lengths(variable: Variable) -> list[Variable]:
    """The length of each axis, as a constant where the type knows it."""
    return [
        variable.shape[axis] if length is None else pt.constant(length, dtype="int64")
        for axis, length in enumerate(variable.type.shape)
    ]


def axis_indices(node: Apply) -> list[Any]:
    """One slice or integer tensor for each axis that a node of `READS` or `WRITES` indexes."""
    given = node.inputs[1:] if isinstance(node.op, READS) else node.inputs[2:]
    indices: list[Any] = []
    for index in unflatten_index_variables(given, node.op.idx_list):
        if isinstance(index, slice):
            indices.append(index)
        elif index.type.dtype != "bool":
            wrapped = index.owner is not None and isinstance(index.owner.op, ScalarFromTensor)
            indices.append(index.owner.inputs[0] if wrapped else pt.as_tensor(index))
        elif isinstance(index, Constant):
            indices.extend(pt.constant(part) for part in index.data.nonzero())
        else:
            indices.extend(index.nonzero())
    return indices + [slice(None)] * (node.inputs[0].type.ndim - len(indices))


def index_block(indices: Sequence[Any]) -> range:
    """The axes of an indexed result that its integer indices span, by NumPy's rule."""
    axes = [axis for axis, index in enumerate(indices) if not isinstance(index, slice)]
    if not axes:
        return range(0)
    start = axes[0] if axes[-1] - axes[0] == len(axes) - 1 else 0
    return range(start, start + max(indices[axis].type.ndim for axis in axes))


def pad(compact: Variable, ndim: int, after: int = 0) -> Variable:
    """Give a compact tensor `ndim` axes behind its leading one, `after` of them new at the end."""
    before = ndim - after - (compact.type.ndim - 1)
    if before == after == 0:
        return compact
    return compact.dimshuffle(0, *"x" * before, *range(1, compact.type.ndim), *"x" * after)


def take(compact: Variable, indices: Sequence[Any], chosen: dict[int, Variable]) -> Variable:
    """Index a compact tensor, keeping the result compact.

    `indices` come from `axis_indices`. `chosen` has a compact tensor for each axis whose
    index changes with the state. Indices along broadcastable axes choose nothing.
    """
    block = index_block(indices)
    varies = [not flag for flag in compact.type.broadcastable[1:]]
    sliced = [axis for axis, index in enumerate(indices) if isinstance(index, slice)]
    picked = [axis for axis in range(len(indices)) if axis not in sliced and varies[axis]]
    slices = [indices[axis] if varies[axis] else slice(None) for axis in sliced]
    by_state = any(axis in chosen for axis in picked)

    result = compact.dimshuffle(0, *(1 + axis for axis in picked + sliced))
    result = result[(*[slice(None)] * (1 + len(picked)), *slices)]
    if by_state:
        picks = [pad(chosen[a] if a in chosen else indices[a][None], len(block)) for a in picked]
        if result.type.broadcastable[0]:
            result = result.squeeze(0)[tuple(picks)]
        else:
            states = pad(pt.constant(list(range(result.type.shape[0])), dtype="int64"), len(block))
            result = result[(states, *picks)]
    elif picked:
        result = result[(slice(None), *(indices[axis] for axis in picked))]
    result = pad(result, len(block) + len(sliced))
    block_axes = range(1, 1 + len(block))
    rest = range(1 + len(block), result.type.ndim)
    order = [0, *rest[: block.start], *block_axes, *rest[block.start :]]
    return result if order == sorted(order) else result.dimshuffle(order)
