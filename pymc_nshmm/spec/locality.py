"""A proof, from the graph's structure, that each element involves one step of the path at most.

Every element of a tensor gets a *step label*: the step t if it depends on the path through
``z[t]`` alone, `FREE` if it does not depend on the path, or `TIED` if it may depend on several
steps. The path's own labels are 0, ..., T - 1, and each operation passes labels on as its layout
in `operations` says. The labels of a tensor are a compact tensor (see `compact`) whose leading
axis has length 1. They are symbolic in the data's shapes and indices, so they follow
``pm.set_data``.
"""

from collections.abc import Iterable, Sequence
from functools import reduce
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Variable, equal_computations

from pymc_nshmm.spec.compact import keep_unit_axes, pad, take
from pymc_nshmm.spec.dependence import is_random
from pymc_nshmm.spec.evaluate import Values, evaluate
from pymc_nshmm.spec.operations import AxisMap, Layout, axis_indices, axis_map, index_block, rule_of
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
    """The step labels of some variables of a `PathGraph`, and of all that lead to them.

    ``labels[variable]`` is an integer tensor that broadcasts to (1, *variable.shape).
    """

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
        """The error message, which names the first operation that ties steps."""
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
        """The labels of a node's outputs, from those of its inputs."""
        op, inputs, layout = node.op, node.inputs, rule_of(node.op).layout
        match layout:
            case Layout.JOIN:
                return [pt.join(op.axis, *map(self._full, inputs))[None]]
            case Layout.STACK:
                return [pt.stack([self._full(variable) for variable in inputs])[None]]
            case Layout.READ | Layout.WRITE:
                indices = axis_indices(node)
                if not _has_random_slice(indices):
                    move = self._read if layout is Layout.READ else self._write
                    return [move(node, indices)]
            case Layout.RESHAPE | Layout.REARRANGE | Layout.DIAGONAL:
                if not any(map(is_random, inputs[1:])):
                    moved = op.make_node(self._full(inputs[0]), *inputs[1:])
                    return [labels[None] for labels in moved.outputs]
            case Layout.DRAW:
                pass  # a draw inside an expression has no one value in each state
            case _:
                axes = axis_map(node)
                dependent = [k for k, variable in enumerate(inputs) if variable in self._labels]
                if axes is not None and set(dependent) <= set(axes.inputs):
                    return self._follow_axes(node, axes, dependent)
        return self._merge_everything(node)

    def _follow_axes(self, node: Apply, axes: AxisMap, dependent: list[int]) -> list[Variable]:
        """Merge each input's labels along its core axes, and line the rest up with each output."""
        results = []
        for output, names in zip(node.outputs, axes.outputs, strict=True):
            parts = []
            for k in dependent:
                kept = {name: a for a, name in enumerate(axes.inputs[k]) if name not in axes.core}
                order = [1 + kept[name] if name in kept else "x" for name in names]
                merged = _merge_along(self[node.inputs[k]], axes.core_axes(k))
                parts.append(merged.dimshuffle(0, *order))
            results.append(keep_unit_axes(_merge(parts), output))
        return results

    def _merge_everything(self, node: Apply) -> list[Variable]:
        """The safe rule: any element of an output may depend on every element of every input."""
        for output in node.outputs:
            self.graph.shape(output)  # refuses a shape that depends on the path
        merged = _merge(
            _merge_along(x, range(x.type.ndim - 1)).dimshuffle(0)
            for x in self._of_dependent(node.inputs)
        )
        return [pad(merged, getattr(output.type, "ndim", 0)) for output in node.outputs]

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
        """The labels of ``x[indices]``. A random index may read anywhere along its axis."""
        if any(v.type.dtype == "bool" for v in node.inputs[1:] if v in self._labels):
            return self._merge_everything(node)[0]
        unknown, labels = self._index_labels(indices)
        if node.inputs[0] in self._labels:
            labels.append(take(_merge_along(self[node.inputs[0]], unknown), indices, {}))
        return _merge(labels)

    def _write(self, node: Apply, indices: list[Any]) -> Variable:
        """The labels of ``x[indices].set(y)`` or ``x[indices].inc(y)``."""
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
        # Several labels may arrive at one place. They agree if each equals their mean.
        is_step = pt.neq(arriving, FREE).astype("int64")
        is_known = is_step * pt.neq(arriving, TIED)
        count = places.inc(is_step)
        mean = places.inc(arriving * is_known) // pt.maximum(count, 1)
        differing = places.inc(is_step * pt.neq(arriving, mean[tuple(indices)]))
        arrived = pt.where(differing > 0, TIED, pt.where(count > 0, mean, FREE))
        return _merge([arrived[None], *self._of_dependent([target])])


def _has_random_slice(indices: list[Any]) -> bool:
    slices = [index for index in indices if isinstance(index, slice)]
    bounds = [bound for index in slices for bound in (index.start, index.stop, index.step)]
    return any(bound is not None and is_random(bound) for bound in bounds)


def _merge(labels: Iterable[Variable]) -> Variable:
    """The labels of an elementwise function of tensors with these: two steps make `TIED`."""

    def merge_two(a: Variable, b: Variable) -> Variable:
        if a is b or equal_computations([a], [b]):
            return a
        return pt.where(pt.eq(a, FREE), b, pt.where(pt.eq(b, FREE) | pt.eq(a, b), a, TIED))

    return reduce(merge_two, labels)


def _merge_along(labels: Variable, axes: Iterable[int]) -> Variable:
    """The labels of a reduction along `axes`, which stay as unit axes."""
    varying = [1 + axis for axis in axes if not labels.type.broadcastable[1 + axis]]
    if not varying:
        return labels
    last = labels.astype("float64").max(varying, keepdims=True, initial=-np.inf)
    last = pt.maximum(last, FREE).astype("int64")
    agree = (pt.eq(labels, last) | pt.eq(labels, FREE)).all(varying, keepdims=True)
    return pt.where(agree, last, TIED)
