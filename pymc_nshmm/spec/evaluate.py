"""Numeric values of symbolic graphs, with the model's variables given by name."""

from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.scalar as ps
from numba import typeof
from numba.core.dispatcher import Dispatcher
from pymc.logprob.utils import CheckParameterValue
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.conditional.op import IfElse
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.traversal import ancestors, toposort
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.shape import Shape

from pymc_nshmm.spec.dependence import is_model_variable
from pymc_nshmm.spec.operations import Layout, copied_from

Values = dict[str, np.ndarray]
"""The untransformed value of each free variable, by name, as in ``idata.posterior``."""


def unnamed_copy(variable: Variable) -> Variable:
    """Copy a random variable as one that belongs to no model, and so may be drawn."""
    outputs = variable.owner.clone().outputs
    for output in outputs:
        output.name = None
    return outputs[variable.index]


def substitute(
    outputs: Sequence[Variable], new: dict[Variable, Variable], keep: Iterable[Variable] = ()
) -> list[Variable]:
    """Replace variables all at once, copying only what changes and not looking behind `keep`."""
    made = {variable: variable for variable in keep}
    made |= {old: old.type.filter_variable(value) for old, value in new.items()}
    for node in toposort(outputs, blockers=list(made)):
        inputs = [made.get(variable, variable) for variable in node.inputs]
        if inputs != node.inputs:
            for old, copy in zip(
                node.outputs, node.clone_with_new_inputs(inputs).outputs, strict=True
            ):
                made.setdefault(old, copy)
    return [made.get(variable, variable) for variable in outputs]


def evaluate(outputs: Sequence[Variable], values: Values) -> list[np.ndarray]:
    """Evaluate graphs once with NumPy, compiling nothing.

    Parameters
    ----------
    outputs : sequence of Variable
        The graphs. A failed parameter check gives -inf, as in a compiled log density.
    values : dict of str to array
        Any variable with one of these names takes that value, and its parents are not read.

    Returns
    -------
    list of ndarray
        One for each output. They may share memory with `values` and the model's data.

    Examples
    --------
    >>> evaluate([2 * pm.Normal.dist(name="mu")], {"mu": np.array(1.5)})
    [array(3.)]
    """
    return _interpret(outputs, values, {})


def compile_values(
    outputs: Sequence[Variable], inputs: Sequence[Variable], *, jit: bool = True
) -> Callable[[Values], list[np.ndarray]]:
    """Prepare graphs for evaluation at many values.

    Outputs of constants and data alone are computed once, and again after ``pm.set_data``.
    Outputs that only rearrange or cast an input skip PyTensor. The rest is compiled now.

    Parameters
    ----------
    outputs : sequence of Variable
        The graphs.
    inputs : sequence of Variable
        The named variables at which the graphs are cut. Unused ones need no value.
    jit : bool
        If False compile nothing: start at once, and pay some microseconds an operation.

    Returns
    -------
    callable
        Maps `Values` to a list of arrays, which the caller must not write to.

    Examples
    --------
    >>> mu = pm.Normal.dist(name="mu")
    >>> compile_values([2 * mu], [mu], jit=False)({"mu": np.array(1.5)})
    [array(3.)]
    """
    return _Prepared(outputs, inputs, jit)


class _Prepared:
    """Outputs sorted into fixed, interpreted and compiled ones."""

    def __init__(self, outputs: Sequence[Variable], inputs: Sequence[Variable], jit: bool) -> None:
        # Stand-ins keep the priors out of the graph, and so out of its pickle.
        used = set(ancestors(outputs, blockers=inputs))
        stand_ins = {old: old.type(name=old.name) for old in inputs if old in used}
        self.inputs = list(stand_ins.values())
        self.outputs = substitute(outputs, stand_ins)
        self.data = [v for v in ancestors(self.outputs) if isinstance(v, SharedVariable)]
        varying = set(self.inputs)
        for node in _schedule(self.outputs, (), varying):
            if not _has_static_result(node) and varying.intersection(node.inputs):
                varying.update(node.outputs)

        self.compiled = [v for v in self.outputs if jit and v in varying and not _is_view(v)]
        self.function = _compile(self.inputs, self.compiled) if self.compiled else None
        rest = [v for v in self.outputs if v not in self.compiled]
        self.nodes = [n for n in _schedule(rest, (), self.inputs) if n.outputs[0] in varying]
        needed = [*rest, *(v for node in self.nodes for v in node.inputs)]
        self.fixed = [v for v in needed if v not in varying]
        self._fold()

    def _fold(self) -> None:
        self.folded_data = [v.container.storage[0] for v in self.data]
        self.folded = dict(zip(self.fixed, evaluate(self.fixed, {}), strict=True))

    def __call__(self, values: Values) -> list[np.ndarray]:
        for variable, folded in zip(self.data, self.folded_data, strict=True):
            if variable.container.storage[0] is not folded:
                self._fold()
                break
        known = self.folded.copy()
        for variable in self.inputs:
            known[variable] = np.asarray(values[variable.name], variable.type.dtype, order="C")
        if self.function is not None:
            # A read-only array is another numba type, which would compile again.
            arrays = [a if (a := known[v]).flags.writeable else a.copy() for v in self.inputs]
            known.update(zip(self.compiled, self.function(*arrays), strict=True))
        if self.nodes:
            _run(self.nodes, known)
        return [known[v] for v in self.outputs]


def _compile(inputs: list[Variable], outputs: list[Variable]) -> Any:
    function = pm.compile(inputs, outputs, on_unused_input="ignore", trust_input=True)
    dispatcher = getattr(function.vm, "jit_fn", None)
    if isinstance(dispatcher, Dispatcher):
        examples = [np.empty((2,) * v.type.ndim, v.type.dtype) for v in inputs]
        examples += [cell.storage[0] for cell in function.input_storage[len(inputs) :]]
        dispatcher.compile((typeof(tuple(examples)),))
    return function


def _is_view(variable: Variable) -> bool:
    """Whether this is a root behind operations that do no arithmetic."""
    return copied_from(variable, [Layout.ELEMENTWISE, Layout.SAME, Layout.TRANSPOSE]).owner is None


def _has_static_result(node: Apply) -> bool:
    return isinstance(node.op, Shape) and None not in node.inputs[0].type.shape


def _schedule(
    outputs: Iterable[Variable], names: Container[str], known: Container[Variable]
) -> Iterator[Apply]:
    """Yield the nodes to run, parents first, stopping at given variables and static shapes."""
    done: set[Apply] = set()
    stack = [(variable, False) for variable in outputs]
    while stack:
        variable, ready = stack.pop()
        node = variable.owner
        if node is None or node in done or variable.name in names or variable in known:
            continue
        if ready or _has_static_result(node):
            done.add(node)
            yield node
        elif is_model_variable(variable):
            raise ValueError(f"No value was given for the random variable '{variable.name}'.")
        else:
            stack.append((variable, True))
            stack.extend((parent, False) for parent in node.inputs)


class _Known(dict[Variable, Any]):
    """Computed values, which fetches the leaves of the graph on demand."""

    values_by_name: Values

    def __missing__(self, variable: Variable) -> Any:
        if variable.name in self.values_by_name:
            value = np.asarray(self.values_by_name[variable.name], variable.type.dtype)
            if value.ndim != variable.type.ndim:
                raise ValueError(
                    f"The value of '{variable.name}' has {value.ndim} axes, but the variable "
                    f"has {variable.type.ndim}. Give the value of a single draw."
                )
            return value
        if isinstance(variable, Constant):
            return variable.data
        if isinstance(variable, SharedVariable):
            return variable.get_value(borrow=True)
        raise ValueError(f"No value was given for '{variable}'.")


def _interpret(
    outputs: Sequence[Variable], values: Values, given: dict[Variable, Any]
) -> list[Any]:
    known = _Known(given)
    known.values_by_name = values
    _run(_schedule(outputs, values, given), known, values)
    return [known[variable] for variable in outputs]


def _run(nodes: Iterable[Apply], known: dict[Variable, Any], cut: Container[str] = ()) -> None:
    with np.errstate(all="ignore"):
        for node in nodes:
            if _has_static_result(node):
                results = [np.array(node.inputs[0].type.shape, dtype=np.int64)]
            else:
                results = _perform(node, [known[variable] for variable in node.inputs])
            for variable, result in zip(node.outputs, results, strict=True):
                if variable.name not in cut:
                    known[variable] = result


def _perform(node: Apply, arrays: list[Any]) -> list[Any]:
    """Run one node. The special cases would compile, raise, or loop in Python."""
    op = node.op
    if isinstance(op, Elemwise):
        if isinstance(op.scalar_op, ps.Cast | ps.Identity):
            return [np.asarray(arrays[0], node.outputs[0].type.dtype)]
        if isinstance(op.scalar_op, ps.Second):
            return [np.broadcast_arrays(*arrays)[1].copy()]
        if isinstance(op.scalar_op, ps.Clip):
            return [np.asarray(np.clip(*arrays), node.outputs[0].type.dtype)]
        dtype = node.outputs[0].type.dtype
        if dtype.startswith("float") and not node.inputs[0].type.dtype.startswith("float"):
            # NumPy would work in the integer's type, where the reciprocal of 2 is 0.
            arrays = [np.asarray(arrays[0], dtype), *arrays[1:]]
    elif isinstance(op, CheckParameterValue) and op.can_be_replaced_by_ninf:
        return [arrays[0] if all(arrays[1:]) else np.full(np.shape(arrays[0]), -np.inf)]
    elif isinstance(op, OpFromGraph):
        return _interpret(op.inner_outputs, {}, dict(zip(op.inner_inputs, arrays, strict=True)))
    elif isinstance(op, IfElse):
        return arrays[1 : 1 + op.n_outs] if arrays[0] else arrays[1 + op.n_outs :]
    elif isinstance(op, Blockwise):
        if isinstance(op.core_op, OpFromGraph):
            return _perform_batched_graph(node, arrays)
        # Prepared on a copy, so that compiled graphs do not inherit the slow Python form.
        node = op.make_node(*(variable.type() for variable in node.inputs))
        op.prepare_node(node, None, None, impl="py")
    storage: list[list[Any]] = [[None] for _ in node.outputs]
    op.perform(node, arrays, storage)
    return [cell[0] for cell in storage]


def _perform_batched_graph(node: Apply, arrays: list[Any]) -> list[Any]:
    core = node.op.core_op.make_node(*(v.type() for v in node.op.core_op.inner_inputs))
    single = len(node.outputs) == 1

    def run_core(*core_arrays: Any) -> Any:
        results = _perform(core, [np.asarray(array) for array in core_arrays])
        return results[0] if single else tuple(results)

    dtypes = [output.type.dtype for output in node.outputs]
    results = np.vectorize(run_core, otypes=dtypes, signature=node.op.signature)(*arrays)
    return [results] if single else list(results)
