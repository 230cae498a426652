"""Numeric values of symbolic graphs, with the model's variables given by name.

Most graphs here are small or run once, so compiling them would cost more than it saves. Those go
to PyTensor's Python linker, which calls NumPy for each operation and rewrites nothing.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.scalar as ps
import pytensor.tensor as pt
from pymc.logprob.utils import CheckParameterValue
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.mode import Mode
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.rewriting.basic import SequentialGraphRewriter
from pytensor.graph.traversal import ancestors, toposort
from pytensor.tensor.shape import Shape

from pymc_nshmm.spec.dependence import ancestors_until, is_model_variable
from pymc_nshmm.spec.operations import Layout, copied_from, scalar_op
from pymc_nshmm.upstream.precompile import precompile

Values = dict[str, np.ndarray]
"""The untransformed value of each free variable, by name, as in ``idata.posterior``."""

# With an empty list of rewrites. Given None, PyTensor would search its database for every graph.
UNCOMPILED = Mode(linker="py", optimizer=SequentialGraphRewriter())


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
    inputs, outputs = _cut(outputs, lambda variable: variable.name in values)
    known = {variable: _value_of(variable, values) for variable in inputs}
    if computed := [variable for variable in outputs if variable.owner is not None]:
        with np.errstate(all="ignore"):
            results = _python_function(inputs, computed)(*known.values())
        known.update(zip(computed, results, strict=True))
    return [known[variable] if variable in known else _stored(variable) for variable in outputs]


def compile_values(
    outputs: Sequence[Variable], inputs: Sequence[Variable], *, jit: bool = True
) -> Callable[[Values], list[np.ndarray]]:
    """Prepare graphs for evaluation at many values.

    Outputs of constants and data alone are computed once, and again after ``pm.set_data``.
    Outputs that only rearrange or cast an input run in Python. The rest is compiled now.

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
    """Graphs split into what is fixed, what numba computes, and what Python computes."""

    def __init__(self, outputs: Sequence[Variable], inputs: Sequence[Variable], jit: bool) -> None:
        self.inputs, self.outputs = _cut(outputs, set(inputs).__contains__)
        varying = set(self.inputs)
        for node in toposort(self.outputs):
            if varying.intersection(node.inputs):
                varying.update(node.outputs)
        computed = [v for v in self.outputs if v in varying and v.owner is not None]

        self.compiled = [v for v in computed if jit and not _is_view(v)]
        if self.compiled:
            self.function = pm.compile(
                self.inputs, self.compiled, on_unused_input="ignore", trust_input=True
            )
            precompile(self.function)

        # The Python linker folds no constants, so it is handed what only the data determine.
        self.uncompiled = [v for v in computed if v not in self.compiled]
        reached = ancestors_until(self.uncompiled, lambda variable: variable not in varying)
        self.operands = [*self.inputs, *(v for v in reached if v not in varying and v.owner)]
        if self.uncompiled:
            self.python_function = _python_function(self.operands, self.uncompiled)
        self.fixed = [v for v in [*self.outputs, *self.operands] if v not in varying]
        self.data = [v for v in ancestors(self.fixed) if isinstance(v, SharedVariable)]
        self._compute_fixed()

    def _compute_fixed(self) -> None:
        self.data_values = [_stored(variable) for variable in self.data]
        self.fixed_values = dict(zip(self.fixed, evaluate(self.fixed, {}), strict=True))

    def __call__(self, values: Values) -> list[np.ndarray]:
        if any(_stored(v) is not old for v, old in zip(self.data, self.data_values, strict=True)):
            self._compute_fixed()  # pm.set_data has replaced an array
        known = self.fixed_values.copy()
        for variable in self.inputs:
            known[variable] = np.asarray(values[variable.name], variable.type.dtype, order="C")
        if self.compiled:
            # A read-only array is another numba type, which would compile again.
            arrays = [a if (a := known[v]).flags.writeable else a.copy() for v in self.inputs]
            known.update(zip(self.compiled, self.function(*arrays), strict=True))
        if self.uncompiled:
            with np.errstate(all="ignore"):
                results = self.python_function(*[known[v] for v in self.operands])
            known.update(zip(self.uncompiled, results, strict=True))
        return [known[variable] for variable in self.outputs]


def _cut(
    outputs: Sequence[Variable], is_given: Callable[[Variable], bool]
) -> tuple[list[Variable], list[Variable]]:
    """Return new inputs for the given variables that `outputs` need, and `outputs` on those.

    That leaves the priors out of the graphs, and so out of their pickles. A variable that only
    lends a shape which its type knows is not needed.
    """
    inputs, shapes = {}, {}
    for variable in ancestors_until(outputs, lambda v: is_given(v) or _is_static_shape(v)):
        if is_given(variable):
            inputs[variable] = variable.type(name=variable.name)
        elif _is_static_shape(variable):
            shapes[variable] = pt.constant(np.array(variable.owner.inputs[0].type.shape, "int64"))
        elif is_model_variable(variable):
            raise ValueError(f"No value was given for the random variable '{variable.name}'.")
        elif variable.owner is None and not isinstance(variable, Constant | SharedVariable):
            raise ValueError(f"No value was given for '{variable}'.")
    return list(inputs.values()), substitute(outputs, inputs | shapes)


def _is_static_shape(variable: Variable) -> bool:
    node = variable.owner
    return node is not None and isinstance(node.op, Shape) and None not in node.inputs[0].type.shape


def _is_view(variable: Variable) -> bool:
    """Whether this is an input behind operations that do no arithmetic."""
    return copied_from(variable, [Layout.ELEMENTWISE, Layout.SAME, Layout.TRANSPOSE]).owner is None


def _value_of(variable: Variable, values: Values) -> np.ndarray:
    value = np.asarray(values[variable.name], variable.type.dtype)
    if value.ndim != variable.type.ndim:
        raise ValueError(
            f"The value of '{variable.name}' has {value.ndim} axes, but the variable "
            f"has {variable.type.ndim}. Give the value of a single draw."
        )
    return value


def _stored(variable: Constant | SharedVariable) -> Any:
    return variable.data if isinstance(variable, Constant) else variable.get_value(borrow=True)


def _python_function(inputs: list[Variable], outputs: list[Variable]) -> Callable[..., list[Any]]:
    """An uncompiled function from the values of `inputs`, which it does not check, to `outputs`."""
    stand_ins = {variable: variable.type() for variable in inputs}
    return pytensor.function(
        list(stand_ins.values()),
        _for_numpy(outputs, dict(stand_ins)),
        mode=UNCOMPILED,
        on_unused_input="ignore",
        trust_input=True,
    )


def _for_numpy(outputs: Sequence[Variable], new: dict[Variable, Variable]) -> list[Variable]:
    """Rebuild `outputs` on the values of `new`, adding to it each variable on the way."""
    for node in toposort(outputs, blockers=list(new)):
        results = _node_for_numpy(node, [new.get(variable, variable) for variable in node.inputs])
        for old, result in zip(node.outputs, results, strict=True):
            new.setdefault(old, result)
    return [new.get(variable, variable) for variable in outputs]


def _node_for_numpy(node: Apply, inputs: list[Variable]) -> list[Variable]:
    """A node's outputs on new inputs, avoiding Ops that would compile, raise, or loop in Python."""
    op, elementwise = node.op, scalar_op(node)
    if isinstance(op, OpFromGraph):
        return _for_numpy(op.fgraph.bind(inputs), {variable: variable for variable in inputs})
    if isinstance(op, CheckParameterValue) and op.can_be_replaced_by_ninf:
        valid = pt.all([pt.as_tensor(condition) for condition in inputs[1:]])
        return [pt.switch(valid, inputs[0], -np.inf)]
    if isinstance(elementwise, ps.Identity):
        return inputs
    if isinstance(elementwise, ps.Second):
        template, value = inputs
        return [pt.switch(template, value, value)]  # the value, broadcast against the template
    if isinstance(elementwise, ps.Clip):
        value, lower, upper = inputs
        return [pt.minimum(pt.maximum(value, lower), upper).astype(node.outputs[0].dtype)]
    if isinstance(elementwise, ps.Add | ps.Mul) and len(inputs) > 2:
        # NumPy would combine the first two in their own type, which may overflow or be boolean.
        inputs = [inputs[0].astype(node.outputs[0].dtype), *inputs[1:]]
    # With the old types: inferred afresh, they would lose lengths that came from fixed operands.
    return Apply(op, inputs, [output.type() for output in node.outputs]).outputs
