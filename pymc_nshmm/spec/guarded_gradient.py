"""Gradients to which an impossible state contributes exactly zero.

Where the table is -inf the state has no posterior mass, so the gradient arrives there as 0.
The chain rule then multiplies it by the infinite slope of, say, log at 0, and one NaN spoils
every parameter. Here a zero that enters an elementwise operation leaves it as zero.
"""

from collections.abc import Sequence

import pytensor.tensor as pt
from pymc.pytensorf import rewrite_pregrad
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.replace import clone_replace, vectorize_graph
from pytensor.graph.rewriting.basic import node_rewriter
from pytensor.graph.traversal import toposort
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.rewriting.basic import register_specialize
from pytensor.tensor.type import TensorType

from pymc_nshmm.spec.evaluate import substitute
from pymc_nshmm.spec.operations import Arithmetic, rule_of

_FINITE_SLOPE = (Arithmetic.COPY, Arithmetic.CHOICE, Arithmetic.SUM)


def guard_gradient(table: Variable, inputs: Sequence[Variable]) -> Variable:
    """Return `table` with the same value, and a guarded gradient with respect to `inputs`."""
    stand_ins = {variable: variable.type() for variable in inputs}
    # The guards would hide patterns such as log(sigmoid(x)), so those are stabilised first.
    stable = rewrite_pregrad(clone_replace(substitute([table], stand_ins)[0]))
    return _guard(stable, {new: old for old, new in stand_ins.items()})


class GuardedElemwise(Elemwise):
    """An elementwise operation whose gradient is zero wherever the incoming one is."""

    def pullback(
        self, inputs: list[Variable], outputs: list[Variable], cotangents: list[Variable]
    ) -> list[Variable]:
        """The gradient with respect to each input, in its shape, given that of the output."""
        # Stand-ins of the output's shape give the gradient before broadcast axes are summed.
        (output,), (cotangent,) = outputs, cotangents
        actual = [*inputs, output, cotangent]
        full = [output.type.clone(dtype=variable.type.dtype)() for variable in actual]
        *full_inputs, full_output, full_cotangent = full
        gradients = Elemwise(self.scalar_op).pullback(full_inputs, [full_output], [full_cotangent])
        for i, (variable, gradient) in enumerate(zip(inputs, gradients, strict=True)):
            if isinstance(gradient.type, TensorType):
                gradient = vectorize_graph(gradient, dict(zip(full, actual, strict=True)))
                gradient = pt.where(pt.eq(cotangent, 0), 0, gradient)
                axes = [
                    axis
                    for axis, one in enumerate(variable.type.broadcastable)
                    if one and not output.type.broadcastable[axis]
                ]
                gradients[i] = gradient.sum(axes, keepdims=True) if axes else gradient
        return gradients


@register_specialize
@node_rewriter([GuardedElemwise])
def remove_gradient_guard(fgraph: FunctionGraph, node: Apply) -> list[Variable]:
    """Let PyTensor's own rewrites see the operation, once gradients have been taken."""
    return [Elemwise(node.op.scalar_op)(*node.inputs)]


def _guard(output: Variable, new: dict[Variable, Variable]) -> Variable:
    """Rebuild what lies between the keys of `new` and `output` on its values, with guards."""
    for node in toposort([output], blockers=list(new)):
        if not any(variable in new for variable in node.inputs):
            continue
        op, inputs = node.op, [new.get(variable, variable) for variable in node.inputs]
        rule = rule_of(op)
        is_one_float = len(node.outputs) == 1 and "float" in getattr(node.outputs[0], "dtype", "")
        if rule.formula is not None:
            stand_ins = [variable.type() for variable in inputs]
            formula = rule.formula(op, *stand_ins)
            results = [_guard(formula, dict(zip(stand_ins, inputs, strict=True)))]
        elif isinstance(op, Elemwise) and is_one_float and rule.arithmetic not in _FINITE_SLOPE:
            results = [GuardedElemwise(op.scalar_op)(*inputs)]
        else:
            results = node.clone_with_new_inputs(inputs).outputs
        new.update(zip(node.outputs, results, strict=True))
    return new.get(output, output)
