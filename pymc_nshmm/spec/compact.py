"""Compact tensors: a value for each state, with nothing stored twice.

The *compact* form of a tensor of shape (d1, ..., dk) has shape (S, e1, ..., ek). The leading axis
runs over the N states, or has length 1 if they all agree. Each ei is di, or 1 (broadcastable) if
nothing changes along that axis. With a path z of T steps, ``mu[z]`` has the compact shape (N, 1),
data ``y`` have (1, T), and ``y - mu[z]`` has (N, T).
"""

from collections.abc import Sequence
from typing import Any

import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from pymc_nshmm.spec.operations import index_block


def lengths(variable: Variable) -> list[Variable]:
    """The length of each axis, as a constant where the type knows it."""
    return [
        variable.shape[axis] if length is None else pt.constant(length, dtype="int64")
        for axis, length in enumerate(variable.type.shape)
    ]


def pad(compact: Variable, ndim: int, after: int = 0) -> Variable:
    """Give a compact tensor `ndim` axes behind its leading one, by adding unit axes.

    `after` of the new axes go at the end, and the rest directly behind the leading axis.
    """
    before = ndim - after - (compact.type.ndim - 1)
    if before == after == 0:
        return compact
    return compact.dimshuffle(0, *["x"] * before, *range(1, compact.type.ndim), *["x"] * after)


def keep_unit_axes(compact: Variable, like: Variable) -> Variable:
    """Declare that the compact form of `like` has length 1 wherever the type of `like` does."""
    axes = [1 + axis for axis, length in enumerate(getattr(like.type, "shape", ())) if length == 1]
    if all(compact.type.broadcastable[axis] for axis in axes):
        return compact
    return pt.specify_broadcastable(compact, *axes)


def join(parts: list[Variable], axis: int) -> Variable:
    """Join compact tensors along `axis`, not counting the leading one, where they must be whole.

    Along the other axes they are broadcast only as far as some part needs.
    """
    axis += 1
    common = [
        lengths(min(parts, key=lambda part: part.type.broadcastable[a]))[a]
        for a in range(parts[0].type.ndim)
    ]
    shapes = [[*common[:axis], lengths(part)[axis], *common[axis + 1 :]] for part in parts]
    return pt.join(axis, *map(pt.broadcast_to, parts, shapes, strict=True))


def take(compact: Variable, indices: Sequence[Any], by_state: dict[int, Variable]) -> Variable:
    """The compact form of ``x[indices]``, from that of x.

    `indices` has a slice or an integer tensor for each axis of x. Where an index changes with
    the state, `by_state` has its compact form under that axis.
    """
    block = index_block(indices)
    # Along an axis where nothing changes, any index gives the same, so none is applied.
    varies = [not flag for flag in compact.type.broadcastable[1:]]
    sliced = [axis for axis, index in enumerate(indices) if isinstance(index, slice)]
    indexed = [axis for axis in range(len(indices)) if axis not in sliced and varies[axis]]
    slices = [indices[axis] if varies[axis] else slice(None) for axis in sliced]

    # Work with the indexed axes first, and at the end put them where NumPy would.
    result = compact.dimshuffle(0, *(1 + axis for axis in indexed + sliced))
    result = result[(*[slice(None)] * (1 + len(indexed)), *slices)]
    if any(axis in by_state for axis in indexed):
        chosen = [by_state[axis] if axis in by_state else indices[axis][None] for axis in indexed]
        chosen = [pad(index, len(block)) for index in chosen]
        if result.type.broadcastable[0]:
            result = result.squeeze(0)[tuple(chosen)]
        else:
            states = pad(pt.constant(list(range(result.type.shape[0])), dtype="int64"), len(block))
            result = result[(states, *chosen)]
    elif indexed:
        result = result[(slice(None), *(indices[axis] for axis in indexed))]
    result = pad(result, len(block) + len(sliced))
    block_axes = range(1, 1 + len(block))
    rest = range(1 + len(block), result.type.ndim)
    order = [0, *rest[: block.start], *block_axes, *rest[block.start :]]
    return result if order == sorted(order) else result.dimshuffle(order)
