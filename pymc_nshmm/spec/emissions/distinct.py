"""Log gamma functions of counts, computed once for each distinct count.

They are most of the cost of a negative binomial table, and a long series has few distinct counts.
"""

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.traversal import toposort
from pytensor.tensor.elemwise import Elemwise

from pymc_nshmm.spec.dependence import ancestors_until, is_model_variable
from pymc_nshmm.spec.evaluate import evaluate, substitute
from pymc_nshmm.spec.operations import scalar_op


def at_distinct_readings(table: Variable) -> Variable:
    """Return an (N, T) table of the same value, with such parts looked up in an (N, distinct) one.

    A part qualifies if it is an elementwise function of constant data and per-state values.
    """
    variables = set(ancestors_until([table], is_model_variable))
    nodes = list(toposort([table], blockers=list(filter(is_model_variable, variables))))
    fixed = {variable for variable in variables if isinstance(variable, Constant)}
    inner: set[Variable] = set()
    costly: set[Variable] = set()
    for node in nodes:
        is_elementwise = isinstance(node.op, Elemwise) and _is_over_time(node.outputs[0])
        if fixed.issuperset(node.inputs):
            fixed.update(node.outputs)
        elif is_elementwise and set(filter(_is_over_time, node.inputs)) - fixed <= inner:
            inner.update(node.outputs)
            if isinstance(scalar_op(node), ps.GammaLn) or costly.intersection(node.inputs):
                costly.update(node.outputs)
    outer = [x for node in nodes if inner.isdisjoint(node.outputs) for x in node.inputs]
    parts = [x for x in dict.fromkeys([table, *outer]) if x in costly]
    if not parts:
        return table

    operands = [x for x in ancestors_until(parts, lambda x: x not in inner) if x not in inner]
    data = list(filter(_is_over_time, operands))
    arrays = evaluate(data, {})
    _, first, kind = np.unique(np.vstack(arrays), return_index=True, return_inverse=True, axis=1)
    if not 1 < len(first) <= len(kind) / 2:
        return table
    new = {x: pt.constant(array[:, first]) for x, array in zip(data, arrays, strict=True)}
    for node in toposort(parts, blockers=operands):
        inputs = [new.get(x, x) for x in node.inputs]
        new.update(zip(node.outputs, node.op(*inputs, return_list=True), strict=True))
    looked_up = {part: new[part][:, kind] for part in parts}
    return substitute([table], looked_up, keep=filter(is_model_variable, variables))[0]


def _is_over_time(variable: Variable) -> bool:
    return variable.type.ndim == 2 and not variable.type.broadcastable[1]
