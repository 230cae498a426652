"""The (T, N) table of log emissions, from the log density of any likelihood."""

from contextlib import suppress

import numpy as np
import pytensor.tensor as pt
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.traversal import graph_inputs
from pytensor.raise_op import CheckAndRaise

from pymc_nshmm.spec.by_state import by_state
from pymc_nshmm.spec.emissions.distinct import at_distinct_readings
from pymc_nshmm.spec.evaluate import Values, evaluate
from pymc_nshmm.spec.locality import FREE, TIED, StepLabels
from pymc_nshmm.spec.operations import Arithmetic, Layout, copied_from, is_affine, rule_of
from pymc_nshmm.spec.path_graph import PathGraph


class StepwiseDensity:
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
                compact = at_distinct_readings(compact) if compact.ndim == 2 else compact
                totals.append(self._sum_by_step(term, compact.astype("float64")))
            else:
                failures.append(self._sum_by_step(term, pt.eq(compact, 0), count=False))
        table = pt.add(*totals) if len(totals) > 1 else totals[0]
        for failed in failures:
            table = pt.where(failed, -np.inf, table)
        return pt.broadcast_to(table, (n_states, graph.n_steps))

    def _sum_by_step(self, term: Variable, compact: Variable, count: bool = True) -> Variable:
        """Add up the elements of a term that belong to each step, given its compact form.

        The result broadcasts to (N, T). Without `count`, it is only right in being zero or not.
        """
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
        """Whether (1, R) step labels are 0, ..., T - 1, whatever the data."""
        n_steps = self._graph.n_steps
        if isinstance(labels, Constant) and isinstance(n_steps, Constant):
            return np.array_equal(labels.data[0], np.arange(n_steps.data))
        steps = self._labels[self._graph.path]
        return copied_from(labels, [Layout.TRANSPOSE]) is copied_from(steps, [Layout.TRANSPOSE])

    def _check(self, variable: Variable, condition: Variable) -> Variable:
        """Guard against data that `pm.set_data` may bring later."""
        if not any(isinstance(root, SharedVariable) for root in graph_inputs([condition])):
            return variable
        message = (
            f"{self._graph.subject} no longer has its readings at one step each of the path "
            f"'{self._graph.path.name}'. Give pm.set_data every array that runs over steps."
        )
        return CheckAndRaise(ValueError, message)(variable, condition)


def _summands(term: Variable, graph: PathGraph) -> list[Variable]:
    """Undo outer sums: return tensors whose elements add up to the sum of `term`'s elements.

    A Potential such as ``0.5 * logp.sum()`` involves every step, but ``0.5 * logp`` does not.
    """
    if term not in graph.dependent or term is graph.path:
        return [term]
    op, inputs, rule = term.owner.op, term.owner.inputs, rule_of(term.owner.op)
    varying = [k for k, variable in enumerate(inputs) if variable in graph.dependent]

    def summands_of(part: Variable) -> list[Variable]:
        # In the dtype of the sum, so that scaling a summand cannot overflow or round.
        return [summand.astype(term.dtype) for summand in _summands(part, graph)]

    keeps_each_element = rule.layout in (Layout.SAME, Layout.TRANSPOSE, Layout.JOIN, Layout.STACK)
    is_sum = rule.layout is Layout.REDUCE and rule.arithmetic is Arithmetic.SUM
    if is_sum or (keeps_each_element and rule.arithmetic is Arithmetic.COPY):
        return [summand for part in inputs[rule.operands] for summand in summands_of(part)]
    if rule.layout is Layout.CHECK and varying == [0]:
        return [op(summand, *inputs[1:]) for summand in summands_of(inputs[0])]

    # What follows holds only for a term with one element, and for the arithmetic of numbers.
    if not all(term.type.broadcastable) or term.dtype == "bool":
        return [term]
    if rule.layout is Layout.BROADCAST:
        return summands_of(inputs[0])
    if rule.layout is Layout.MATRIX_PRODUCT:
        return [inputs[0] * inputs[1].mT]
    if rule.layout is not Layout.ELEMENTWISE:
        return [term]
    if rule.arithmetic is Arithmetic.SUM:  # a - b is (a - 0) + (0 - b)
        zeros = [pt.constant(0, dtype=term.dtype) for _ in inputs]
        return [
            op(*zeros[:k], summand, *zeros[k + 1 :])
            for k, part in enumerate(inputs)
            for summand in summands_of(part)
        ]
    is_float_cast = rule.arithmetic is Arithmetic.COPY and term.dtype.startswith("float")
    if (rule.arithmetic is Arithmetic.PRODUCT or is_float_cast) and is_affine(term.owner, varying):
        (k,) = varying
        scalars = [variable.squeeze() for variable in inputs]
        return [op(*scalars[:k], summand, *scalars[k + 1 :]) for summand in summands_of(inputs[k])]
    return [term]
