"""A proof, from the graph's structure, that each element involves one step of the path at most.

Every element gets a label: `FREE`, a step, or `TIED`. Labels are themselves compact symbolic
tensors of the data's shapes and indices, so they follow ``pm.set_data``.
"""

from collections.abc import Iterable, Sequence
from functools import reduce
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Variable, equal_computations
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.basic import (
    Alloc,
    ExtractDiag,
    Join,
    MakeVector,
    ScalarFromTensor,
    Split,
    TensorFromScalar,
)
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.extra_ops import Repeat
from pytensor.tensor.math import Dot
from pytensor.tensor.reshape import JoinDims, SplitDims
from pytensor.tensor.shape import Reshape, SpecifyShape

from pymc_nshmm.spec.dependence import is_random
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
    pad,
    take,
)
from pymc_nshmm.spec.path_graph import PathGraph

FREE = -1
TIED = 2**53  # beyond every step, and exact as a float


def element_steps(variable: Variable, path: Variable, values: Values) -> np.ndarray:
    """Find the one step of the path on which each element of a tensor depends.

    Other random variables count as given, whatever they depend on.

    Parameters
    ----------
    variable : Variable
        An expression such as ``mu[z]``, or an elementwise log density.
    path : Variable
        The path, an integer vector.
    values : dict of str to array
        Values of the free variables. Only their shapes matter.

    Returns
    -------
    ndarray of int
        In the shape of `variable`; -1 where the element does not depend on the path.

    Raises
    ------
    ValueError
        If some element may depend on several steps.

    Examples
    --------
    >>> z = pt.vector("z", shape=(4,), dtype="int8")
    >>> element_steps(pt.arange(3.0)[z][1:], z, {})
    array([1, 2, 3])
    """
    (n_steps,) = evaluate([path.shape[0]], values)
    subject = f"'{variable.name}'" if variable.name else "The expression"
    graph = PathGraph([variable], path, pt.constant(n_steps, dtype="int64"), subject)
    (output,) = graph.outputs
    steps = StepLabels(graph, [output, *graph.conditions]).prove(values)[0]
    return np.broadcast_to(steps[0], [int(n) for n in evaluate(graph.shape(output), values)]).copy()


class StepLabels:
    """The labels of some variables of a `PathGraph`, and of all that lead to them."""

    def __init__(self, graph: PathGraph, outputs: Sequence[Variable]) -> None:
        self.graph, self.outputs = graph, outputs
        self._labels = {graph.path: pt.arange(graph.n_steps, dtype="int64")[None]}
        for node in graph.nodes(outputs):
            self._labels.update(zip(node.outputs, self._propagate(node), strict=True))

    def __getitem__(self, variable: Variable) -> Variable:
        if variable in self._labels:
            return self._labels[variable]
        return pt.constant(np.full((1,) * (1 + getattr(variable.type, "ndim", 0)), FREE))

    def prove(self, values: Values) -> list[np.ndarray]:
        """Return the outputs' compact labels, or raise if one ties steps."""
        steps = evaluate([self[output] for output in self.outputs], values)
        for output, found in zip(self.outputs, steps, strict=True):
            if (found == TIED).any():
                raise ValueError(self._refusal(output, values))
        return steps

    def _refusal(self, output: Variable, values: Values) -> str:
        made = [variable for node in self.graph.nodes([output]) for variable in node.outputs]
        steps = evaluate([self[variable] for variable in made], values)
        culprit = next(v for v, found in zip(made, steps, strict=True) if (found == TIED).any())
        name = self.graph.path.name
        return (
            f"{self.graph.subject} ties steps of the path '{name}' together: the operation "
            f"{culprit.owner.op} combines states from different steps, or is not known to keep "
            "them apart, so the path cannot be sampled or summed out exactly. Let each reading "
            f"depend on the state at one step: compute a value per state first and index by the "
            f"path last, as in f(mu)[{name}]. Regress on earlier readings instead of earlier "
            "states, or add states that remember what is needed."
        )

    def _of_dependent(self, variables: Iterable[Variable]) -> list[Variable]:
        return [self[variable] for variable in variables if variable in self._labels]

    def _full(self, variable: Variable) -> Variable:
        """Labels in the variable's own shape, with no leading axis."""
        return self.graph.expand(self[variable], variable).squeeze(0)

    def _propagate(self, node: Apply) -> list[Variable]:
        op, inputs = node.op, node.inputs
        first, ndim = self[inputs[0]], getattr(node.outputs[0].type, "ndim", 0)
        if isinstance(op, ELEMENTWISE):
            return [_merge(pad(x, ndim) for x in self._of_dependent(inputs))] * len(node.outputs)
        if isinstance(op, DimShuffle):
            return [first.dimshuffle(0, *(a if a == "x" else a + 1 for a in op.new_order))]
        if isinstance(op, ALONG_AXES):
            axes = core_axes(node)
            merged = _merge_along(first, axes)
            return [merged.squeeze([1 + a for a in axes]) if isinstance(op, REDUCTIONS) else merged]
        if isinstance(op, Blockwise):
            return self._blockwise(node)
        if isinstance(op, Join):
            return [pt.join(op.axis, *map(self._full, inputs))[None]]
        if isinstance(op, MakeVector):
            return [pt.stack([self._full(variable) for variable in inputs])[None]]
        if isinstance(op, READS + WRITES):
            indices = axis_indices(node)
            bounds = [b for i in indices if isinstance(i, slice) for b in (i.start, i.stop, i.step)]
            if not any(bound is not None and is_random(bound) for bound in bounds):
                move = self._read if isinstance(op, READS) else self._write
                return [move(node, indices)]
        elif not self._of_dependent(inputs[1:]):
            if isinstance(op, Alloc | CheckAndRaise | ScalarFromTensor | TensorFromScalar):
                return [pad(first, ndim)]
            if isinstance(op, SpecifyShape):
                ones = np.flatnonzero(node.outputs[0].type.broadcastable) + 1
                return [pt.specify_broadcastable(first, *ones.tolist())]
            moves = Reshape | ExtractDiag | Split | Repeat | JoinDims | SplitDims
            if isinstance(op, moves) and not any(map(is_random, inputs[1:])):
                moved = op.make_node(self._full(inputs[0]), *inputs[1:])
                return [labels[None] for labels in moved.outputs]
        return self._merge_everything(node)

    def _merge_everything(self, node: Apply) -> list[Variable]:
        for output in node.outputs:
            self.graph.shape(output)  # refuses a shape that depends on the path
        merged = _merge(
            _merge_along(x, range(x.type.ndim - 1)).dimshuffle(0)
            for x in self._of_dependent(node.inputs)
        )
        return [pad(merged, getattr(output.type, "ndim", 0)) for output in node.outputs]

    def _blockwise(self, node: Apply) -> list[Variable]:
        batch = node.op.batch_ndim(node)
        if isinstance(node.op.core_op, Dot):
            # A row of the product involves only that row of the left factor.
            sides = zip(node.inputs, (batch + 1, batch), strict=True)
            return [_merge(_merge_along(self[x], [a]) for x, a in sides if x in self._labels)]
        merged = _merge(
            _merge_along(self[x], core_axes(node, i)).dimshuffle(*range(1 + batch))
            for i, x in enumerate(node.inputs)
            if x in self._labels
        )
        return [pad(merged, v.type.ndim, after=v.type.ndim - batch) for v in node.outputs]

    def _index_labels(self, indices: list[Any]) -> tuple[list[int], list[Variable]]:
        """The axes with an unpredictable index, and the labels that those give the result."""
        block = index_block(indices)
        ndim = len(block) + sum(isinstance(index, slice) for index in indices)
        tensors = {a: index for a, index in enumerate(indices) if not isinstance(index, slice)}
        unknown = [axis for axis, index in tensors.items() if is_random(index)]
        labels = [
            pad(x, ndim, after=ndim - block.stop) for x in self._of_dependent(tensors.values())
        ]
        return unknown, labels

    def _read(self, node: Apply, indices: list[Any]) -> Variable:
        if any(v.type.dtype == "bool" for v in node.inputs[1:] if v in self._labels):
            return self._merge_everything(node)[0]
        unknown, labels = self._index_labels(indices)
        if node.inputs[0] in self._labels:
            labels.append(take(_merge_along(self[node.inputs[0]], unknown), indices, {}))
        return _merge(labels)

    def _write(self, node: Apply, indices: list[Any]) -> Variable:
        target, written = node.inputs[:2]
        if any(v.type.dtype == "bool" and is_random(v) for v in node.inputs[2:]):
            return self._merge_everything(node)[0]
        unknown, labels = self._index_labels(indices)
        if node.op.set_instead_of_inc and not unknown:
            return self._full(target)[tuple(indices)].set(self[written].squeeze(0))[None]

        # A write to an unknown place along an axis may land anywhere along it.
        shape = list(self.graph.shape(target))
        for axis in unknown:
            shape[axis] = 1
            indices[axis] = pt.zeros(self.graph.shape(indices[axis]), dtype="int64")
        places = pt.zeros(shape, dtype="int64")[tuple(indices)]
        arriving = _merge([pad(self[written], places.type.ndim), *labels]).squeeze(0)
        is_step = pt.neq(arriving, FREE).astype("int64")
        is_known = is_step * pt.neq(arriving, TIED)
        count = places.inc(is_step)
        mean = places.inc(arriving * is_known) // pt.maximum(count, 1)
        differing = places.inc(is_step * pt.neq(arriving, mean[tuple(indices)]))
        arrived = pt.where(differing > 0, TIED, pt.where(count > 0, mean, FREE))
        return _merge([arrived[None], *self._of_dependent([target])])


def _merge(labels: Iterable[Variable]) -> Variable:
    def merge_two(a: Variable, b: Variable) -> Variable:
        if a is b or equal_computations([a], [b]):
            return a
        return pt.where(pt.eq(a, FREE), b, pt.where(pt.eq(b, FREE) | pt.eq(a, b), a, TIED))

    return reduce(merge_two, labels)


def _merge_along(labels: Variable, axes: Iterable[int]) -> Variable:
    varying = [1 + axis for axis in axes if not labels.type.broadcastable[1 + axis]]
    if not varying:
        return labels
    last = labels.astype("float64").max(varying, keepdims=True, initial=-np.inf)
    last = pt.maximum(last, FREE).astype("int64")
    agree = (pt.eq(labels, last) | pt.eq(labels, FREE)).all(varying, keepdims=True)
    return pt.where(agree, last, TIED)
