"""The (T, N) table of log emissions, from the log density of any likelihood."""

from contextlib import suppress

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.traversal import graph_inputs
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.basic import Alloc, Join, MakeVector
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.math import Dot, Sum
from pytensor.tensor.shape import SpecifyShape

from pymc_nshmm.spec.by_state import by_state
from pymc_nshmm.spec.evaluate import Values, evaluate
from pymc_nshmm.spec.locality import FREE, TIED, StepLabels
from pymc_nshmm.spec.path_graph import PathGraph


class Emissions:
    """One variable's log density, proven to be a sum of terms that each involve one step.

    Parameters
    ----------
    log_density : Variable
        Of any shape; its sum is what counts.
    path, n_steps : Variable
        The path, and its length in terms that do not involve it.
    values : dict of str to array
        Values of the free variables. Only their shapes matter.
    name : str
        The variable's name, for error messages.

    Raises
    ------
    ValueError
        If the density ties steps together.
    """

    def __init__(
        self, log_density: Variable, path: Variable, n_steps: Variable, values: Values, name: str
    ) -> None:
        subject = f"The density of '{name}'"
        whole = PathGraph([log_density], path, n_steps, subject)
        summands = _summands(whole.outputs[0], whole)
        if log_density.type.ndim and all(log_density.type.broadcastable):
            # A lone reading stays whole if it can, so that its constants count at its own step.
            with suppress(ValueError):
                StepLabels(whole, whole.outputs).prove(values)
                summands = [whole.outputs[0]]
        self._graph = PathGraph([*summands, *whole.conditions], path, n_steps, subject)
        self._n_summands = len(summands)
        self._labels = StepLabels(self._graph, self._graph.outputs)
        self._labels.prove(values)

    def table(self, n_states: int) -> Variable:
        """Build the (N, T) table, whose sum along any path is the log density.

        Terms that do not involve the path are counted at step 0, equally in every state.
        A state with invalid parameters at some step has -inf at that step.
        """
        graph = self._graph
        totals, failures = [], []
        compacts = by_state(graph, graph.outputs, n_states)
        for i, (term, compact) in enumerate(zip(graph.outputs, compacts, strict=True)):
            if i < self._n_summands:
                totals.append(self._sum_by_step(term, compact.astype("float64")))
            else:
                failures.append(self._sum_by_step(term, pt.eq(compact, 0), count=False))
        table = pt.add(*totals) if len(totals) > 1 else totals[0]
        for failed in failures:
            table = pt.where(failed, -np.inf, table)
        return pt.broadcast_to(table, (n_states, graph.n_steps))

    def _sum_by_step(self, term: Variable, compact: Variable, count: bool = True) -> Variable:
        """Add up the elements of each step; without `count`, only zero or not is kept."""
        graph, labels = self._graph, self._labels[term]
        same_step = [axis for axis in range(term.type.ndim) if labels.type.broadcastable[1 + axis]]
        if same_step:
            axes = [1 + axis for axis in same_step]
            compact = (
                graph.expand(compact, term, same_step).sum(axes) if count else compact.any(axes)
            )
            labels = labels.squeeze(axes)
        for axis in range(1, labels.type.ndim):
            if not compact.type.broadcastable[axis]:
                compact = self._check(compact, pt.eq(compact.shape[axis], labels.shape[axis]))

        if all(isinstance(root, Constant) for root in graph_inputs([labels])):
            labels = pt.constant(evaluate([labels], {})[0])
        if labels.type.ndim == 2 and self._is_every_step(labels):
            return compact
        compact = pt.broadcast_arrays(compact, labels)[0].astype("float64")
        steps = labels.ravel()
        steps = self._check(pt.where(pt.eq(steps, FREE), 0, steps), pt.neq(steps, TIED).all())
        rows = compact.type.shape[0]
        return pt.zeros((rows, graph.n_steps))[:, steps].inc(compact.reshape((rows, -1)))

    def _is_every_step(self, labels: Variable) -> bool:
        n_steps = self._graph.n_steps
        if isinstance(labels, Constant) and isinstance(n_steps, Constant):
            return np.array_equal(labels.data[0], np.arange(n_steps.data))
        return _behind_shuffles(labels) is _behind_shuffles(self._labels[self._graph.path])

    def _check(self, variable: Variable, condition: Variable) -> Variable:
        """Guard against data that `pm.set_data` may bring later."""
        if not any(isinstance(root, SharedVariable) for root in graph_inputs([condition])):
            return variable
        message = (
            f"{self._graph.subject} no longer has its readings at one step each of the path "
            f"'{self._graph.path.name}'. Give pm.set_data every array that runs over steps."
        )
        return CheckAndRaise(ValueError, message)(variable, condition)


def _behind_shuffles(variable: Variable) -> Variable:
    while variable.owner is not None and isinstance(variable.owner.op, DimShuffle):
        variable = variable.owner.inputs[0]
    return variable


def _summands(term: Variable, graph: PathGraph) -> list[Variable]:
    """Peel outer sums: return tensors whose elements add up to the sum of `term`."""
    if term not in graph.dependent or term is graph.path:
        return [term]
    op, inputs = term.owner.op, term.owner.inputs

    def of_all(parts: list[Variable]) -> list[Variable]:
        return [summand for part in parts for summand in _summands(part, graph)]

    if isinstance(op, Sum | DimShuffle | SpecifyShape):
        return _summands(inputs[0], graph)
    if isinstance(op, MakeVector | Join):
        return of_all(inputs)
    if isinstance(op, CheckAndRaise) and not graph.dependent.intersection(inputs[1:]):
        return [op(summand, *inputs[1:]) for summand in _summands(inputs[0], graph)]
    if not all(term.type.broadcastable):
        return [term]
    if isinstance(op, Alloc):
        return _summands(inputs[0], graph)
    if isinstance(op, Blockwise) and isinstance(op.core_op, Dot):
        return [inputs[0] * inputs[1].mT]
    scalar_op = op.scalar_op if isinstance(op, Elemwise) else None
    if isinstance(scalar_op, ps.Add):
        return of_all(inputs)
    if isinstance(scalar_op, ps.Sub | ps.Neg):
        return of_all(inputs[:-1]) + [-summand for summand in of_all(inputs[-1:])]
    varying = [variable for variable in inputs if variable in graph.dependent]
    is_quotient = isinstance(scalar_op, ps.TrueDiv) and varying[0] is inputs[0]
    is_float_cast = isinstance(scalar_op, ps.Cast) and term.type.dtype.startswith("float")
    if len(varying) == 1 and (isinstance(scalar_op, ps.Mul) or is_quotient or is_float_cast):
        return [
            op(*(summand if v is varying[0] else v.squeeze() for v in inputs))
            for summand in of_all(varying)
        ]
    return [term]
