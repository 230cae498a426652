"""What each PyTensor Op does with its inputs. Every analysis of a model's graph reads it here.

An Op has one `Rule`: where its inputs' entries go (`Layout`) and what is done to their values
(`Arithmetic`). To teach the package a new Op, add it to `RULES`, or to `SCALAR_RULES` if it is
the scalar part of an ``Elemwise``. An Op with no entry is safe: it is taken to mix all entries of
its inputs, nonlinearly. So it ties whatever steps of the path reach it, hides state axes, and
leaves the parameters behind it without conjugate updates.
"""

from collections.abc import Callable, Container, Hashable, Sequence
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.assumptions.specify import SpecifyAssumptions
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.ops import ViewOp
from pytensor.gradient import DisconnectedGrad, GradClip, GradScale, UndefinedGrad, ZeroGrad
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.op import Op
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
from pytensor.tensor.einsum import Einsum
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.extra_ops import CumOp, Repeat
from pytensor.tensor.math import Argmax, Dot, Sum
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.reshape import JoinDims, SplitDims
from pytensor.tensor.shape import Reshape, Shape, Shape_i, SpecifyShape
from pytensor.tensor.sort import ArgSortOp, SortOp
from pytensor.tensor.special import LogAddExp, LogSoftmax, LogSumExp, Softmax, XLog1PY, XLogY
from pytensor.tensor.subtensor import (
    AdvancedIncSubtensor,
    AdvancedSubtensor,
    IncSubtensor,
    Subtensor,
    unflatten_index_variables,
)


class Layout(Enum):
    """Which entries of the inputs an entry of the result is computed from.

    "x" is the first input. In brackets is what the analyses read from an Op of that layout.
    """

    ELEMENTWISE = auto()  # the same entry of every input, after broadcasting
    SAME = auto()  # x itself, under another type
    CHECK = auto()  # x itself, or an error if a later input is false
    BROADCAST = auto()  # x, repeated along new or unit axes
    TRANSPOSE = auto()  # x, with its axes reordered [new_order]
    REDUCE = auto()  # all of x along some axes, which disappear [axis]
    NORMALISE = auto()  # all of x along some axes, whose entries keep their places [axis]
    ALONG_AXES = auto()  # all of x along some axes, whose order matters [axis]
    DIAGONAL = auto()  # a diagonal of x, as the last axis [axis1, axis2, offset]
    MATRIX_PRODUCT = auto()  # a row of the first input and a column of the second
    BLOCKWISE = auto()  # the same block of last axes in every input [inputs_sig, outputs_sig]
    DRAW = auto()  # a random draw for each block of the parameters [inputs_sig, output_sig]
    JOIN = auto()  # the inputs end to end [axis]
    STACK = auto()  # scalars in a vector [dtype]
    READ = auto()  # x[indices] [idx_list]
    WRITE = auto()  # x, with the second input set or added at x[indices] [idx_list]
    RESHAPE = auto()  # the entries of x in the same order
    REARRANGE = auto()  # any other choice of entries of x, which later inputs direct
    SHAPE = auto()  # no entry: only the shape of x is read
    INNER_GRAPH = auto()  # whatever the Op's inner graph does [fgraph]
    UNKNOWN = auto()  # perhaps every entry of every input


class Arithmetic(Enum):
    """How the result's values follow from those of the operands, the other inputs being fixed."""

    COPY = auto()  # each entry is one of theirs, perhaps in another dtype
    CHOICE = auto()  # each entry is one of theirs, chosen by the value of another input
    SUM = auto()  # a sum of their entries, with signs if it is elementwise
    PRODUCT = auto()  # linear in any one of them
    OTHER = auto()


ALL, FIRST, AFTER_FIRST = slice(None), slice(1), slice(1, None)


class Rule(NamedTuple):
    """All that the package knows about an Op.

    Attributes
    ----------
    layout, arithmetic
    operands : slice
        The inputs that `arithmetic` speaks of. The others are indices, shapes, conditions or
        divisors.
    on_axes : callable, optional
        ``on_axes(axis=...)`` makes the same Op for other axes. Only for an Op that PyTensor would
        vectorise with a loop.
    formula : callable, optional
        ``formula(op, *inputs)`` is the same value in simpler Ops. Only for an Op with a gradient
        of its own that can be infinite, into which `guarded_gradient` must see.
    alters_gradient : bool
        Whether the gradient that PyTensor gives is not the true one.
    """

    layout: Layout
    arithmetic: Arithmetic = Arithmetic.OTHER
    operands: slice = ALL
    on_axes: Callable[..., Op] | None = None
    formula: Callable[..., Variable] | None = None
    alters_gradient: bool = False


def _inner_graph(op: OpFromGraph, *inputs: Variable) -> Variable:
    return op.fgraph.bind(inputs)[0]


def _times_log(x: Variable, log: Variable) -> Variable:
    return x * pt.where(pt.eq(x, 0) & ~pt.isfinite(log), 0, log)


# A subclass has the rule of its nearest listed base.
RULES: dict[type, Rule] = {
    Op: Rule(Layout.UNKNOWN),
    OpFromGraph: Rule(Layout.INNER_GRAPH),
    Einsum: Rule(Layout.INNER_GRAPH, Arithmetic.PRODUCT),
    Shape: Rule(Layout.SHAPE),
    Shape_i: Rule(Layout.SHAPE),
    RandomVariable: Rule(Layout.DRAW),
    CheckAndRaise: Rule(Layout.CHECK),
    TensorFromScalar: Rule(Layout.SAME),
    ScalarFromTensor: Rule(Layout.SAME, Arithmetic.COPY),
    ViewOp: Rule(Layout.SAME, Arithmetic.COPY),
    **dict.fromkeys(
        [DisconnectedGrad, GradClip, GradScale, UndefinedGrad, ZeroGrad],
        Rule(Layout.SAME, Arithmetic.COPY, alters_gradient=True),
    ),
    SpecifyAssumptions: Rule(Layout.SAME, Arithmetic.COPY),
    SpecifyShape: Rule(Layout.SAME, Arithmetic.COPY, FIRST),
    Alloc: Rule(Layout.BROADCAST, Arithmetic.COPY, FIRST),
    DimShuffle: Rule(Layout.TRANSPOSE, Arithmetic.COPY),
    ExtractDiag: Rule(Layout.DIAGONAL, Arithmetic.COPY),
    Join: Rule(Layout.JOIN, Arithmetic.COPY),
    MakeVector: Rule(Layout.STACK, Arithmetic.COPY),
    Subtensor: Rule(Layout.READ, Arithmetic.COPY, FIRST),
    AdvancedSubtensor: Rule(Layout.READ, Arithmetic.COPY, FIRST),
    IncSubtensor: Rule(Layout.WRITE),
    AdvancedIncSubtensor: Rule(Layout.WRITE),
    Reshape: Rule(Layout.RESHAPE, Arithmetic.COPY, FIRST),
    JoinDims: Rule(Layout.RESHAPE, Arithmetic.COPY, FIRST),
    SplitDims: Rule(Layout.RESHAPE, Arithmetic.COPY, FIRST),
    Repeat: Rule(Layout.REARRANGE, Arithmetic.COPY, FIRST),
    Split: Rule(Layout.REARRANGE, Arithmetic.COPY, FIRST),
    CAReduce: Rule(Layout.REDUCE),
    Sum: Rule(Layout.REDUCE, Arithmetic.SUM),
    Argmax: Rule(Layout.REDUCE),
    LogSumExp: Rule(Layout.REDUCE, on_axes=LogSumExp, formula=_inner_graph),
    Softmax: Rule(Layout.NORMALISE, on_axes=Softmax),
    LogSoftmax: Rule(Layout.NORMALISE, on_axes=LogSoftmax),
    CumOp: Rule(Layout.ALONG_AXES),
    SortOp: Rule(Layout.ALONG_AXES),
    ArgSortOp: Rule(Layout.ALONG_AXES),
    Dot: Rule(Layout.MATRIX_PRODUCT, Arithmetic.PRODUCT),
    LogAddExp: Rule(Layout.ELEMENTWISE, formula=_inner_graph),
    XLogY: Rule(Layout.ELEMENTWISE, formula=lambda op, x, y: _times_log(x, pt.log(y))),
    XLog1PY: Rule(Layout.ELEMENTWISE, formula=lambda op, x, y: _times_log(x, pt.log1p(y))),
}
SCALAR_RULES: dict[type, Rule] = {
    ps.ScalarOp: Rule(Layout.ELEMENTWISE),
    ps.Identity: Rule(Layout.ELEMENTWISE, Arithmetic.COPY),
    ps.Cast: Rule(Layout.ELEMENTWISE, Arithmetic.COPY),
    ps.Second: Rule(Layout.ELEMENTWISE, Arithmetic.COPY, AFTER_FIRST),  # pt.fill(template, value)
    ps.Switch: Rule(Layout.ELEMENTWISE, Arithmetic.CHOICE, AFTER_FIRST),
    ps.Add: Rule(Layout.ELEMENTWISE, Arithmetic.SUM),
    ps.Sub: Rule(Layout.ELEMENTWISE, Arithmetic.SUM),
    ps.Neg: Rule(Layout.ELEMENTWISE, Arithmetic.SUM),
    ps.Mul: Rule(Layout.ELEMENTWISE, Arithmetic.PRODUCT),
    ps.TrueDiv: Rule(Layout.ELEMENTWISE, Arithmetic.PRODUCT, FIRST),
}


def rule_of(op: Op) -> Rule:
    """The rule of an Op. ``Elemwise`` and ``Blockwise`` take theirs from the Op that they wrap."""
    if isinstance(op, Blockwise):
        core = rule_of(op.core_op)
        if core.layout is Layout.MATRIX_PRODUCT:
            return core
        if core.arithmetic in (Arithmetic.SUM, Arithmetic.PRODUCT):
            return Rule(Layout.BLOCKWISE, core.arithmetic, core.operands)
        return Rule(Layout.BLOCKWISE)
    table, listed = (SCALAR_RULES, op.scalar_op) if isinstance(op, Elemwise) else (RULES, op)
    return next(table[base] for base in type(listed).__mro__ if base in table)


def scalar_op(node: Apply) -> ps.ScalarOp | None:
    """What an ``Elemwise`` node applies to each entry; None for any other node."""
    return node.op.scalar_op if isinstance(node.op, Elemwise) else None


def _operands(node: Apply) -> list[int]:
    return list(range(len(node.inputs)))[rule_of(node.op).operands]


def value_inputs(node: Apply) -> list[Variable]:
    """The inputs of which a node reads more than the shape."""
    rule = rule_of(node.op)
    if rule.layout is Layout.SHAPE:
        return []
    if rule.layout is Layout.ELEMENTWISE and rule.arithmetic is Arithmetic.COPY:
        return node.inputs[rule.operands]
    return node.inputs


def copied_inputs(node: Apply) -> list[int]:
    """The positions of the inputs whose entries a node only copies; none if it computes."""
    return _operands(node) if rule_of(node.op).arithmetic is Arithmetic.COPY else []


def copied_from(variable: Variable, layouts: Container[Layout] = Layout) -> Variable:
    """Go back through the nodes of these layouts that only copy from their first input."""
    while (node := variable.owner) is not None:
        if copied_inputs(node) != [0] or rule_of(node.op).layout not in layouts:
            break
        variable = node.inputs[0]
    return variable


def is_affine(node: Apply, positions: Sequence[int]) -> bool:
    """Whether a node is affine in its inputs at these positions together, the others being fixed.

    If so, its gradient gives the slopes. A cast counts, so callers must rule out one that rounds.
    """
    rule = rule_of(node.op)
    if rule.arithmetic is Arithmetic.OTHER or rule.alters_gradient:
        return False
    if rule.arithmetic is Arithmetic.PRODUCT and len(positions) > 1:
        return False
    return set(positions) <= set(_operands(node))


class AxisMap(NamedTuple):
    """A node's axes, named as in ``einsum``: axes with one name run over the same thing.

    An entry of an output reads the inputs at its own index along each axis whose name it shares,
    and at every index along the `core` axes.

    Attributes
    ----------
    inputs : dict of int to list
        A name for each axis of the input at each position. Shapes and conditions are left out.
    outputs : list of list
        A name for each axis of each output.
    core : set
        The names of the axes that the node works along.
    """

    inputs: dict[int, list[Hashable]]
    outputs: list[list[Hashable]]
    core: set[Hashable]

    def core_axes(self, position: int = 0) -> list[int]:
        """The axes of one input that the node works along."""
        return [axis for axis, name in enumerate(self.inputs[position]) if name in self.core]


def axis_map(node: Apply) -> AxisMap | None:
    """Which axes of a node's inputs go where; None if its layout cannot be put in those terms."""
    op, layout = node.op, rule_of(node.op).layout
    match layout:
        case Layout.ELEMENTWISE:
            return _by_signature(node, [()] * len(node.inputs), [()] * len(node.outputs))
        case Layout.SAME | Layout.CHECK | Layout.BROADCAST:
            return _by_signature(node, [()], [()])
        case Layout.BLOCKWISE:
            return _by_signature(node, op.inputs_sig, op.outputs_sig)
        case Layout.MATRIX_PRODUCT:
            return _by_signature(node, [("m", "k"), ("k", "n")], [("m", "n")])._replace(core={"k"})
        case Layout.DRAW:
            # The inputs are (generator, size, *parameters), and the outputs (generator, draw).
            return _by_signature(node, op.inputs_sig, [(), op.output_sig], first=2)
        case Layout.TRANSPOSE:
            return AxisMap({0: list(range(node.inputs[0].type.ndim))}, [list(op.new_order)], set())
        case Layout.REDUCE | Layout.NORMALISE | Layout.ALONG_AXES | Layout.DIAGONAL:
            return _along_axes(node, layout)
    return None


def _by_signature(
    node: Apply, inputs: Sequence[Sequence[str]], outputs: Sequence[Sequence[str]], first: int = 0
) -> AxisMap:
    """Name the core axes by a gufunc signature, whose inputs start at position `first`.

    The axes ahead of them broadcast, so they are numbered from the right.
    """

    def names(variable: Variable, core: Sequence[str]) -> list[Hashable]:
        n_batch = getattr(variable.type, "ndim", 0) - len(core)
        return [*range(-n_batch, 0), *core]

    return AxisMap(
        {k: names(node.inputs[k], core) for k, core in enumerate(inputs, start=first)},
        [names(output, core) for output, core in zip(node.outputs, outputs, strict=True)],
        {name for core in inputs for name in core},
    )


def _along_axes(node: Apply, layout: Layout) -> AxisMap:
    """The map of a node that works along some axes of its first input."""
    op, axes = node.op, range(node.inputs[0].type.ndim)
    names: list[Hashable] = list(axes)
    if layout is Layout.DIAGONAL:
        names[op.axis1] = names[op.axis2] = "both"
        others = [name for name in names if name != "both"]
        return AxisMap({0: names}, [[*others, "both" if op.offset == 0 else "new"]], {"both"})
    given = axes if op.axis is None else np.atleast_1d(op.axis)
    core: set[Hashable] = {axes[axis] for axis in given}
    after = names
    if layout is Layout.REDUCE:
        after = [name for name in names if name not in core]
    elif layout is Layout.ALONG_AXES:
        after = [("new", name) if name in core else name for name in names]
    return AxisMap({0: names}, [after], core)


def core_axes(node: Apply, position: int = 0) -> list[int]:
    """The axes of one input that a node works along, as a sum or a matrix inverse does."""
    axes = axis_map(node)
    assert axes is not None
    return axes.core_axes(position)


def axis_indices(node: Apply) -> list[Any]:
    """One slice or integer tensor for each axis of the tensor that a node reads or writes.

    A boolean mask becomes the integer indices of its true entries.
    """
    given = node.inputs[1:] if rule_of(node.op).layout is Layout.READ else node.inputs[2:]
    indices: list[Any] = []
    for index in unflatten_index_variables(given, node.op.idx_list):
        if isinstance(index, slice):
            indices.append(index)
        elif index.type.dtype != "bool":
            wrapped = index.owner is not None and isinstance(index.owner.op, ScalarFromTensor)
            indices.append(index.owner.inputs[0] if wrapped else pt.as_tensor(index))
        elif isinstance(index, Constant):
            indices.extend(pt.constant(part) for part in index.data.nonzero())
        else:
            indices.extend(index.nonzero())
    return indices + [slice(None)] * (node.inputs[0].type.ndim - len(indices))


def index_block(indices: Sequence[Any]) -> range:
    """The axes of an indexed result that its integer indices span.

    By NumPy's rule they stand where the indices do if those are adjacent, and otherwise first.
    """
    axes = [axis for axis, index in enumerate(indices) if not isinstance(index, slice)]
    if not axes:
        return range(0)
    adjacent = axes[-1] - axes[0] == len(axes) - 1
    start = axes[0] if adjacent else 0
    return range(start, start + max(indices[axis].type.ndim for axis in axes))
