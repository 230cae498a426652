"""Tensors that only copy and rearrange the entries of others, such as ``sqrt(variance)[z]``.

Such a tensor is ``pool[positions]``. The *pool* is one vector that holds the *sources*, here
``variance``, end to end, and the *positions* are integers that do not change with the draw. That
tells a conjugate update which readings bear on which entry of a parameter.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Variable
from pytensor.tensor.linalg import MatrixInverse

from pymc_nshmm.spec.dependence import is_model_variable, value_parents
from pymc_nshmm.spec.evaluate import Values, compile_values, evaluate
from pymc_nshmm.spec.operations import (
    Layout,
    copied_inputs,
    rule_of,
    scalar_op,
    value_inputs,
)


class Unrecognised(Exception):
    """The graph lacks the structure that a fast form needs. It is then evaluated as written."""


def _constant(variable: Variable) -> float | None:
    """The value of a tensor with one entry that no random variable enters; else None."""
    if value_parents([variable]) or not all(variable.type.broadcastable):
        return None
    return float(evaluate([variable], {})[0].item())


def _as_power(node: Apply) -> tuple[Variable, float] | None:
    """The base and exponent of a node that raises its input to a fixed power."""
    op, first = scalar_op(node), node.inputs[0]
    for kind, exponent in [(ps.Sqrt, 0.5), (ps.Sqr, 2), (ps.Reciprocal, -1)]:
        if isinstance(op, kind):
            return first, exponent
    if isinstance(op, ps.Pow) and (power := _constant(node.inputs[1])) is not None:
        return first, power
    if isinstance(op, ps.TrueDiv) and _constant(first) == 1:
        return node.inputs[1], -1
    if isinstance(op, ps.Mul) and len(node.inputs) == 2:
        return _as_signed_power(*node.inputs)
    return None


def _as_signed_power(size: Variable, sign: Variable) -> tuple[Variable, float] | None:
    """Read ``abs(x) ** p * sign(x)``, which is how PyMC turns a precision into a scale."""
    if size.owner is None or sign.owner is None or not isinstance(scalar_op(sign.owner), ps.Sign):
        return None
    if (power := _as_power(size.owner)) is None:
        return None
    base, exponent = power
    is_abs = base.owner is not None and isinstance(scalar_op(base.owner), ps.Abs)
    if is_abs and base.owner.inputs == sign.owner.inputs:
        return sign.owner.inputs[0], exponent
    return None


class Source(NamedTuple):
    """The tensor ``root ** power``, whose entries stand in a pool from `start` on."""

    root: Variable
    power: float
    start: int
    shape: tuple[int, ...]

    @property
    def span(self) -> slice:
        return slice(self.start, self.start + math.prod(self.shape))


class Pool:
    """Several sources laid end to end in one vector. Call it with `Values` to get that vector.

    Add every source before the first call.

    Parameters
    ----------
    free : sequence of Variable
        The model's free variables.
    example : dict of str to array
        Values of them, which give the sources' shapes.
    matrices : bool
        Whether a power of -1 is the matrix inverse.
    """

    def __init__(self, free: Sequence[Variable], example: Values, matrices: bool = False) -> None:
        self.free, self.example, self.matrices = free, example, matrices
        self.sources: list[Source] = []
        self._computed: dict[Variable, np.ndarray] = {}
        self._computed_at: list[bytes] | None = None

    @property
    def size(self) -> int:
        return self.sources[-1].span.stop if self.sources else 0

    def add(self, root: Variable, power: float = 1) -> Source:
        """The source ``root ** power``, appended unless it is there already."""
        for source in self.sources:
            if source.root is root and source.power == power:
                return source
        shape = evaluate([root], self.example)[0].shape
        self.sources.append(Source(root, power, self.size, shape))
        return self.sources[-1]

    def positions(
        self, variable: Variable, path: Variable, values: Values, power: float | None = None
    ) -> np.ndarray:
        """Where each entry of `variable` stands in the pool, with the path as in `values`.

        The result has the shape of `variable`, and new sources are added as they are met. With
        `power`, the entries are those of ``variable ** power``, and powers are followed too.
        Raises `Unrecognised` if the path does more than choose entries.
        """
        node = None if is_model_variable(variable) else variable.owner
        copied = copied_inputs(node) if node and variable.dtype == "float64" else []
        if node and copied and value_parents([variable]):
            inputs = list(node.inputs)
            others = [v for k, v in enumerate(inputs) if k not in copied]
            choosers = set(others).intersection(value_inputs(node))
            if value_parents(choosers) <= {path}:
                # Apply the same Op to the positions of its inputs.
                for k in copied:
                    inner = self.positions(inputs[k], path, values, power)
                    inputs[k] = pt.constant(inner.astype(float))
                layout = rule_of(node.op).layout
                if layout is Layout.SAME or (layout is Layout.ELEMENTWISE and len(inputs) == 1):
                    return inner
                moved = node.op.make_node(*inputs).outputs[variable.index]
                return evaluate([moved], values)[0].astype(int)
        if node and power is not None:
            if not self.matrices and (found := _as_power(node)):
                base, exponent = found
                drops_sign = exponent % 2 == 0 and power % 1 != 0  # as the root of a square does
                if not drops_sign:
                    return self.positions(base, path, values, power * exponent)
            if self.matrices and isinstance(getattr(node.op, "core_op", node.op), MatrixInverse):
                return self.positions(node.inputs[0], path, values, -power)
        if path in value_parents([variable]):
            raise Unrecognised
        source = self.add(variable, 1 if power is None else power)
        return np.arange(source.span.start, source.span.stop).reshape(source.shape)

    def direct(self, variable: Variable) -> Iterator[Source | None]:
        """Each source that `variable` enters: itself if it is the whole root, else None."""
        for source in self.sources:
            if variable in value_parents([source.root]):
                yield source if source.root is variable else None

    @cached_property
    def _formulas(self) -> tuple[list[Variable], list[str], Callable[[Values], list[np.ndarray]]]:
        """The roots that are not free variables, what they depend on, and a function for them."""
        roots = [source.root for source in self.sources if source.root not in self.free]
        parents = [parent.name for parent in value_parents(roots)]
        return roots, parents, compile_values(roots, self.free, jit=False)

    @cached_property
    def _only(self) -> str | None:
        """The name of the variable that is the whole pool, if one is."""
        root, power, *_ = self.sources[0]
        is_whole = len(self.sources) == 1 and power == 1
        return root.name if is_whole and root in self.free and root.dtype == "float64" else None

    def __call__(self, values: Values) -> np.ndarray:
        """The (size,) vector of every source's entries. It may share memory with `values`."""
        if self._only:
            return np.asarray(values[self._only], float).ravel()
        # Formulas run in Python, and are mostly of variables that stand still for many sweeps.
        roots, parents, function = self._formulas
        key = [values[name].tobytes() for name in parents]
        if key != self._computed_at:
            self._computed = dict(zip(roots, map(np.array, function(values)), strict=True))
            self._computed_at = key
        parts = []
        for source in self.sources:
            root = self._computed.get(source.root)
            root = values[source.root.name] if root is None else root
            if source.power != 1:
                root = np.linalg.inv(root) if self.matrices else root.astype(float) ** source.power
            parts.append(root.ravel())
        return (
            parts[0].astype(float, copy=False)
            if len(parts) == 1
            else np.concatenate(parts, dtype=float)
        )
