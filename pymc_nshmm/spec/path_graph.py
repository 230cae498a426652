"""The part of a graph that depends on the path, in a form that is simple to follow."""

from collections.abc import Iterable, Iterator, Sequence

import pytensor.scalar as ps
import pytensor.tensor as pt
from pymc.logprob.utils import CheckParameterValue
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import ancestors, toposort
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.exceptions import ShapeError
from pytensor.tensor.math import All
from pytensor.tensor.shape import Shape_i
from pytensor.tensor.type import TensorType

from pymc_nshmm.spec.compact import lengths
from pymc_nshmm.spec.dependence import direct_ancestors, is_model_variable
from pymc_nshmm.spec.operations import Layout, rule_of, scalar_op


class PathGraph:
    """Graphs rewritten so that being an ancestor means that the path's values matter.

    Shapes are expressed without the path, inner graphs are inlined, and parameter checks on
    the path are taken out.

    Parameters
    ----------
    outputs : sequence of Variable
        The graphs, which are not changed.
    path : Variable
        An integer vector.
    n_steps : Variable
        Its length, in terms that do not involve it.
    subject : str
        What error messages call the graphs.

    Attributes
    ----------
    outputs : list of Variable
        The rewritten graphs.
    conditions : list of Variable
        The checks taken out: boolean tensors, all true wherever the parameters are valid.
    dependent : set of Variable
        The variables of both that depend on the path.
    """

    def __init__(
        self, outputs: Sequence[Variable], path: Variable, n_steps: Variable, subject: str
    ) -> None:
        self.path, self.n_steps, self.subject = path, n_steps, subject
        self.dependent = {path}
        self.conditions: list[Variable] = []
        self._shapes = {path: [n_steps]}
        cut = [v for v in direct_ancestors(outputs) if v is path or is_model_variable(v)]
        self.outputs = self._rewrite(outputs, {variable: variable for variable in cut})

    def nodes(self, outputs: Sequence[Variable]) -> Iterator[Apply]:
        """Yield the nodes between the path and `outputs`, parents first."""
        inner = self.dependent - {self.path}
        operands = {*outputs, *(v for variable in inner for v in variable.owner.inputs)}
        return toposort(outputs, blockers=operands - inner)

    def shape(self, variable: Variable) -> list[Variable]:
        """The lengths of a variable's axes, in terms that do not involve the path."""
        if not isinstance(variable.type, TensorType):
            return []
        if variable not in self.dependent or None not in variable.type.shape:
            return lengths(variable)
        if variable not in self._shapes:
            self._shapes[variable] = self._infer_shape(variable)
        return self._shapes[variable]

    def expand(
        self, compact: Variable, like: Variable, axes: Iterable[int] | None = None
    ) -> Variable:
        """Store the compact form of `like` at full length along `axes`, by default all."""
        short = [
            axis
            for axis in (range(like.type.ndim) if axes is None else axes)
            if compact.type.broadcastable[1 + axis] and not like.type.broadcastable[axis]
        ]
        if not short:
            return compact
        shape = lengths(compact)
        for axis in short:
            shape[1 + axis] = self.shape(like)[axis]
        return pt.alloc(compact, *shape)

    def _infer_shape(self, variable: Variable) -> list[Variable]:
        """Ask a variable's Op for its shape, and refuse one that depends on the path's values."""
        node = variable.owner
        shapes = [
            tuple(self.shape(v)) if isinstance(v.type, TensorType) else None for v in node.inputs
        ]
        try:
            inferred = node.op.infer_shape(node, shapes)[variable.index]
        except AttributeError, NotImplementedError, ShapeError:
            inferred = variable.shape
        shape = [
            pt.as_tensor(inferred[axis] if static is None else static).astype("int64")
            for axis, static in enumerate(variable.type.shape)
        ]
        if self.dependent.intersection(direct_ancestors(shape)):
            raise ValueError(
                f"{self.subject} ties steps of the path '{self.path.name}' together: the shape "
                f"of the result of {node.op} may depend on the path. Keep every step and choose "
                f"with pt.where({self.path.name} == state, ...), or index parameters by the path."
            )
        return shape

    def _rewrite(
        self, outputs: Sequence[Variable], new: dict[Variable, Variable]
    ) -> list[Variable]:
        """Rebuild `outputs` on the values of `new`, adding to it each variable on the way."""
        for node in toposort(outputs, blockers=list(new)):
            inputs = [new.get(variable, variable) for variable in node.inputs]
            if self.dependent.intersection(inputs):
                results = self._rewrite_node(node, inputs)
            else:
                results = _rebuild(node, inputs)
            new.update(zip(node.outputs, results, strict=True))
        return [new.get(variable, variable) for variable in outputs]

    def _rewrite_node(self, node: Apply, inputs: list[Variable]) -> list[Variable]:
        """The outputs of a node on new inputs, some of which depend on the path."""
        op, layout = node.op, rule_of(node.op).layout
        if layout is Layout.SHAPE:
            shape = self.shape(inputs[0])
            return [shape[op.i] if isinstance(op, Shape_i) else pt.as_tensor(shape, dtype="int64")]
        if layout is Layout.SAME and [v.type for v in node.inputs] == [node.outputs[0].type]:
            return inputs
        if layout is Layout.INNER_GRAPH:
            inner = op.fgraph.unfreeze()
            return self._rewrite(inner.outputs, dict(zip(inner.inputs, inputs, strict=True)))

        if isinstance(op, CheckParameterValue):
            parts = [part for condition in inputs[1:] for part in self._conjuncts(condition)]
            self.conditions += [part for part in parts if part in self.dependent]
            others = [pt.all(part) for part in parts if part not in self.dependent]
            results = [op(inputs[0], *others) if others else inputs[0]]
        elif isinstance(scalar_op(node), ps.Second):  # it reads only the template's shape
            template, value = inputs
            shape = [
                self.shape(template if value.type.broadcastable[axis] else value)[axis]
                for axis in range(value.type.ndim)
            ]
            results = [pt.alloc(value, *shape)]
        elif layout is Layout.MATRIX_PRODUCT and not isinstance(op, Blockwise):
            # As a Blockwise, it can take a leading axis of states.
            results = [pt.matmul(inputs[0][None], inputs[1][None]).squeeze(0)]
        else:
            results = _rebuild(node, inputs)
        for made in toposort(results, blockers=self._operands(inputs, results)):
            if self.dependent.intersection(made.inputs):
                self.dependent.update(made.outputs)
        return results

    def _operands(self, inputs: list[Variable], results: list[Variable]) -> list[Variable]:
        """Where a walk back from newly built results can stop."""
        reached = ancestors(results, blockers=inputs)
        return [v for v in reached if v in inputs or is_model_variable(v)]

    def _conjuncts(self, condition: Variable) -> list[Variable]:
        """Undo the ``all`` that makes one scalar of a check's elementwise conditions."""
        node = condition.owner
        if condition in self.dependent and condition is not self.path:
            is_and = isinstance(scalar_op(node), ps.AND) and condition.type.dtype == "bool"
            rule = rule_of(node.op)
            gathers = rule.layout in (Layout.SAME, Layout.TRANSPOSE, Layout.STACK)
            if is_and or gathers or isinstance(node.op, All):
                return [part for v in node.inputs[rule.operands] for part in self._conjuncts(v)]
        return [condition]


def _rebuild(node: Apply, inputs: list[Variable]) -> list[Variable]:
    """The outputs of the same Op on other inputs; the node's own if those are unchanged."""
    if all(new is old for new, old in zip(inputs, node.inputs, strict=True)):
        return node.outputs
    if rule_of(node.op).layout is Layout.CHECK:
        return [node.op(*inputs)]
    return node.clone_with_new_inputs(inputs, strict=False).outputs
