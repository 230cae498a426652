"""Eight floats that numba keeps in vector registers, on any processor.

Numba's own loops vectorise only when they are long, and a loop over states is short. Positions
count from the start of a C-contiguous float64 array, whatever its shape.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from pymc_nshmm.kernels.jit import inlined, maker

LANES = 8
ROUNDER = 2.0**52 + 2.0**51 + 1023  # a sum with it has no fraction

type Lanes = Any

_VECTOR = ir.VectorType(ir.DoubleType(), LANES)
_INDEX = ir.IntType(32)


class LanesType(types.Type):
    def __init__(self) -> None:
        super().__init__("lanes")


_LANES = LanesType()
register_model(LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _shuffle(builder: Any, vector: Any, order: list[int]) -> Any:
    lanes = ir.Constant(ir.VectorType(_INDEX, len(order)), order)
    return builder.shuffle_vector(vector, vector, lanes)


def _widen(builder: Any, value: Any) -> Any:
    """A scalar stands for itself in every lane."""
    if isinstance(value.type, ir.VectorType):
        return value
    empty = ir.Constant(ir.VectorType(value.type, LANES), None)
    return _shuffle(builder, builder.insert_element(empty, value, _INDEX(0)), [0] * LANES)


def _arithmetic(function: Any, instruction: str) -> None:
    @type_callable(function)
    def result(_: Any) -> Any:
        return lambda a, b: _LANES if a == _LANES and b in (_LANES, types.float64) else None

    @lower_builtin(function, LanesType, LanesType)
    @lower_builtin(function, LanesType, types.float64)
    def generate(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        a, b = (_widen(builder, operand) for operand in operands)
        return getattr(builder, instruction)(a, b, flags=["contract"])


_arithmetic(operator.add, "fadd")
_arithmetic(operator.iadd, "fadd")
_arithmetic(operator.sub, "fsub")
_arithmetic(operator.mul, "fmul")


def _lanewise(generate: Callable[..., Any]) -> Callable[..., Any]:
    return lambda context, builder, signature, operands: generate(
        builder, *(_widen(builder, operand) for operand in operands)
    )


def _larger(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _reduction(combine: Callable[..., Any]) -> Callable[..., Any]:
    def generate(builder: Any, vector: Any) -> Any:
        for distance in (4, 2, 1):
            partners = _shuffle(builder, vector, [lane ^ distance for lane in range(LANES)])
            vector = combine(builder, vector, partners)
        return builder.extract_element(vector, _INDEX(0))

    return _lanewise(generate)


@intrinsic
def spread(_: Any, value: Any) -> Any:
    return _LANES(types.float64), _lanewise(lambda builder, vector: vector)


@intrinsic
def larger(_: Any, a: Any, b: Any) -> Any:
    """`b` where either is NaN."""
    return _LANES(a, b), _lanewise(_larger)


@intrinsic
def where_above(_: Any, a: Any, b: Any, value: Any, otherwise: Any) -> Any:
    return _LANES(a, b, value, otherwise), _lanewise(
        lambda builder, a, b, *choices: builder.select(builder.fcmp_ordered(">", a, b), *choices)
    )


@intrinsic
def power_of_two(_: Any, shifted: Any) -> Any:
    """2**k, given k + ROUNDER, whose last bits are then those of the exponent."""

    def generate(builder: Any, vector: Any) -> Any:
        bits = builder.bitcast(vector, ir.VectorType(ir.IntType(64), LANES))
        return builder.bitcast(builder.shl(bits, ir.Constant(bits.type, [52] * LANES)), _VECTOR)

    return _LANES(shifted), _lanewise(generate)


@intrinsic
def above(_: Any, a: Any, b: Any) -> Any:
    """One bit for each lane in which a > b."""

    def generate(builder: Any, a: Any, b: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_ordered(">", a, b), ir.IntType(LANES))
        return builder.zext(bits, ir.IntType(64))

    return types.int64(a, b), _lanewise(generate)


@intrinsic
def largest(_: Any, vector: Any) -> Any:
    return types.float64(vector), _reduction(_larger)


@intrinsic
def summed(_: Any, vector: Any) -> Any:
    return types.float64(vector), _reduction(ir.IRBuilder.fadd)


def _address(context: Any, builder: Any, signature: Any, arguments: Any, count: Any) -> Any:
    """Of `count` floats, given an array and a position. NUMBA_BOUNDSCHECK covers it."""
    kind, at = signature.args[0], arguments[1]
    if kind.layout != "C" or kind.dtype != types.float64:
        raise TypeError(f"Lanes need a C-contiguous float64 array, not {kind}.")
    array = context.make_array(kind)(context, builder, arguments[0])
    if context.enable_boundscheck:
        for index in (at, builder.add(at, builder.sub(count, at.type(1)))):
            negative = builder.icmp_signed("<", index, at.type(0))
            index = builder.select(negative, array.nitems, index)
            cgutils.do_boundscheck(context, builder, index, array.nitems)
    return builder.gep(array.data, [at])


def _whole(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    address = _address(context, builder, signature, arguments, arguments[1].type(LANES))
    return builder.bitcast(address, _VECTOR.as_pointer())


def _part(context: Any, builder: Any, signature: Any, arguments: Any) -> tuple[Any, Any]:
    """The address and number of the floats, given an array, a position and a count."""
    wanted, full = arguments[2], arguments[2].type(LANES)
    count = builder.select(builder.icmp_signed("<", wanted, full), wanted, full)
    return _address(context, builder, signature, arguments, count), count


def _store_pieces(builder: Any, address: Any, count: Any, vector: Any, size: int) -> None:
    """Store a piece for each bit of `count`. Before AVX-512, a masked store is far slower."""
    piece = _shuffle(builder, vector, list(range(size)))
    wanted = cgutils.is_true(builder, builder.and_(count, count.type(size)))
    with builder.if_then(wanted):
        builder.store(piece, builder.bitcast(address, piece.type.as_pointer()), align=8)
    if size > 1:
        rest = vector if size == LANES else _shuffle(builder, vector, list(range(size, 2 * size)))
        address = builder.gep(address, [builder.and_(count, count.type(size % LANES))])
        _store_pieces(builder, address, count, builder.select(wanted, rest, piece), size // 2)


@intrinsic
def broadcast(_: Any, array: Any, at: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, signature, arguments, arguments[1].type(1))
        return _widen(builder, builder.load(address))

    return _LANES(array, types.intp), generate


@intrinsic
def load(_: Any, array: Any, at: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_whole(context, builder, signature, arguments), align=8)

    return _LANES(array, types.intp), generate


@intrinsic
def store(_: Any, array: Any, at: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _whole(context, builder, signature, arguments)
        builder.store(_widen(builder, arguments[2]), address, align=8)

    return types.void(array, types.intp, vector), generate


@intrinsic
def load_some(_: Any, array: Any, at: Any, count: Any, fill: Any) -> Any:
    """Lanes from `count` on hold `fill`, and touch no memory."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address, count = _part(context, builder, signature, arguments)
        lanes = ir.Constant(ir.VectorType(count.type, LANES), list(range(LANES)))
        mask = builder.icmp_signed("<", lanes, _widen(builder, count))
        operands = [address, _INDEX(8), mask, _widen(builder, arguments[3])]
        kind = ir.FunctionType(_VECTOR, [operand.type for operand in operands])
        name = f"llvm.masked.load.v{LANES}f64.p0"
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), operands)

    return _LANES(array, types.intp, types.intp, types.float64), generate


@intrinsic
def store_some(_: Any, array: Any, at: Any, count: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        _store_pieces(builder, *_part(context, builder, signature, arguments), arguments[3], LANES)

    return types.void(array, types.intp, types.intp, vector), generate


@inlined
def first_bits(count: int) -> int:
    """What `above` gives where it holds in the first `count` lanes alone."""
    return (1 << min(count, LANES)) - 1


@inlined
def whole_lanes(count: int) -> int:
    return (count + LANES - 1) & -LANES


@maker
def aligned_zeros(size: int) -> np.ndarray:
    """Lanes that straddle two cache lines cost twice as much."""
    room = np.zeros(size + LANES)
    skip = -np.int64(room.ctypes.data) // 8 % LANES
    return room[skip : skip + size]
