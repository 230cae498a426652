"""A graph's values when the path stays in one state, for every state at once.

The path becomes an (N, 1) constant and tensors stay compact (see `compact`), so whatever depends
on the state alone is computed N times, not N times T.
"""

from collections.abc import Iterable, Sequence

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.replace import vectorize_graph

from pymc_nshmm.spec.compact import join, keep_unit_axes, pad, take
from pymc_nshmm.spec.operations import Layout, axis_indices, axis_map, core_axes, rule_of
from pymc_nshmm.spec.path_graph import PathGraph


def by_state(graph: PathGraph, outputs: Sequence[Variable], n_states: int) -> list[Variable]:
    """The compact form of each output: at index k, its value if the path is always in state k.

    An output of shape (d1, ..., dk) gives a tensor that broadcasts to (N, d1, ..., dk).
    """
    states = np.arange(n_states, dtype=graph.path.type.dtype)
    compacts = _CompactForms({graph.path: pt.constant(states[:, None])})
    for node in graph.nodes(outputs):
        for old, new in zip(node.outputs, _apply(node, compacts, graph), strict=True):
            # Later nodes tell from the type which axes are stored, so it must not forget.
            if new.type.shape[0] is None:
                new = pt.specify_shape(new, (n_states, *new.type.shape[1:]))
            compacts[old] = keep_unit_axes(new, old)
    return [compacts[output] for output in outputs]


class _CompactForms(dict[Variable, Variable]):
    """Holds those of what depends on the path. Anything else is the same in every state."""

    def __missing__(self, variable: Variable) -> Variable:
        return _unbroadcast(pt.as_tensor(variable))[None]


def _unbroadcast(variable: Variable) -> Variable:
    """Undo explicit broadcasting of something that does not depend on the path."""
    if (node := variable.owner) is None:
        return variable
    match rule_of(node.op).layout:
        case Layout.BROADCAST:
            return pt.atleast_Nd(_unbroadcast(node.inputs[0]), n=variable.type.ndim)
        case Layout.TRANSPOSE:
            return node.op(_unbroadcast(node.inputs[0]))
        case Layout.ELEMENTWISE if variable.type.dtype == "bool":
            return node.op(*map(_unbroadcast, node.inputs))
    return variable


def _apply(node: Apply, compacts: _CompactForms, graph: PathGraph) -> list[Variable]:
    """The compact forms of a node's outputs, from those of its inputs."""
    op, inputs, rule = node.op, node.inputs, rule_of(node.op)
    first, ndim = inputs[0], getattr(node.outputs[0].type, "ndim", 0)
    only_first = graph.dependent.isdisjoint(inputs[1:])

    def whole(variable: Variable, axes: Iterable[int] | None = None) -> Variable:
        return graph.expand(compacts[variable], variable, axes)

    match rule.layout:
        case Layout.ELEMENTWISE:
            return op(*(pad(compacts[variable], ndim) for variable in inputs), return_list=True)
        case Layout.BLOCKWISE | Layout.MATRIX_PRODUCT:
            blocks = [
                whole(variable, range(op.batch_ndim(node), variable.type.ndim))
                for variable in inputs
            ]
            return op(*blocks, return_list=True)
        case Layout.JOIN:
            return [join([whole(variable, [op.axis]) for variable in inputs], op.axis)]
        case Layout.STACK:
            return [join([compacts[variable][:, None] for variable in inputs], 0).astype(op.dtype)]
        case Layout.READ:
            indices = axis_indices(node)
            changing = {
                axis: compacts[index]
                for axis, index in enumerate(indices)
                if not isinstance(index, slice) and index in graph.dependent
            }
            return [take(compacts[first], indices, changing)]
        case Layout.SAME | Layout.BROADCAST if only_first:
            return [pad(compacts[first], ndim)]
        case Layout.CHECK if only_first:
            return [op(compacts[first], *inputs[1:])]
        case _ if only_first and axis_map(node) is not None:
            axes = core_axes(node)
            if rule.on_axes is not None:
                return [rule.on_axes(axis=tuple(1 + axis for axis in axes))(whole(first, axes))]
            return vectorize_graph(node.outputs, {first: whole(first, axes)})
    return vectorize_graph(node.outputs, {v: whole(v) for v in inputs if v in graph.dependent})
