"""Tensors that only pick and rearrange the entries of others, such as ``sqrt(variance)[z]``."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.compile.ops import TypeCastingOp
from pytensor.graph.basic import Apply, Variable
from pytensor.tensor.basic import Alloc, Join, MakeVector
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.linalg import MatrixInverse
from pytensor.tensor.shape import Reshape, SpecifyShape

from pymc_nshmm.spec.dependence import is_model_variable, value_parents
from pymc_nshmm.spec.evaluate import Values, compile_values, evaluate
from pymc_nshmm.spec.operations import READS


class Unrecognised(Exception):
    """The graph lacks the structure that a fast form needs. It is then evaluated as written."""


def scalar_op(node: Apply) -> object:
    return getattr(node.op, "scalar_op", None)


def moved_inputs(node: Apply) -> list[int]:
    """The inputs whose entries a node only moves; none if it computes or picks at random."""
    op, elementwise = node.op, scalar_op(node)
    if isinstance(op, (*READS, DimShuffle, Reshape, Alloc, SpecifyShape, TypeCastingOp)):
        return [0]
    if isinstance(op, Join | MakeVector):
        return list(range(len(node.inputs)))
    if isinstance(elementwise, ps.Second):
        return [1]
    widens = isinstance(elementwise, ps.Cast) and node.outputs[0].dtype == "float64"
    return [0] if widens or isinstance(elementwise, ps.Identity) else []


def _constant(variable: Variable) -> float | None:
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
        # PyMC writes a precision's sigma as abs(tau) ** -0.5 * sign(tau).
        sign = node.inputs[1].owner
        if sign and isinstance(scalar_op(sign), ps.Sign) and first.owner:
            base = _as_power(first.owner)
            size = base[0].owner if base else None
            if base and size and isinstance(scalar_op(size), ps.Abs) and size.inputs == sign.inputs:
                return sign.inputs[0], base[1]
    return None


class Source(NamedTuple):
    """A tensor that entries are picked from, raised to a power."""

    root: Variable
    power: float
    start: int
    shape: tuple[int, ...]

    @property
    def span(self) -> slice:
        return slice(self.start, self.start + math.prod(self.shape))


class Pool:
    """Several sources laid end to end in one vector, which index arrays then pick from.

    With `matrices`, a power of -1 is the matrix inverse.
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

        With `power`, they are those of ``variable ** power``, and powers are followed too.
        """
        node = None if is_model_variable(variable) else variable.owner
        moved = moved_inputs(node) if node and variable.dtype == "float64" else []
        if node and moved and value_parents([variable]):
            choosers = [part for k, part in enumerate(node.inputs) if k not in moved]
            if isinstance(scalar_op(node), ps.Second) or value_parents(choosers) <= {path}:
                parts = list(node.inputs)
                for k in moved:
                    inner = self.positions(parts[k], path, values, power).astype(float)
                    parts[k] = pt.constant(inner)
                if scalar_op(node) and not isinstance(scalar_op(node), ps.Second):
                    return inner.astype(int)
                picked = node.op.make_node(*parts).outputs
                return evaluate(picked, values)[0].astype(int)
        if node and power is not None:
            base = None if self.matrices else _as_power(node)
            if base and (base[1] % 2 or not power % 1):  # the root of a square drops a sign
                return self.positions(base[0], path, values, power * base[1])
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
        roots = [source.root for source in self.sources if source.root not in self.free]
        parents = [parent.name for parent in value_parents(roots)]
        return roots, parents, compile_values(roots, self.free, jit=False)

    @cached_property
    def _only(self) -> str | None:
        """The name of the variable that is the whole pool, if one is."""
        root, power, *_ = self.sources[0]
        plain = len(self.sources) == power == 1 and root in self.free and root.dtype == "float64"
        return root.name if plain else None

    def __call__(self, values: Values) -> np.ndarray:
        if self._only:
            return np.asarray(values[self._only], float).ravel()
        # Formulas are interpreted, and mostly of variables that stand still for many sweeps.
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
        return parts[0].astype(float, copy=False) if len(parts) == 1 else np.concatenate(parts)
