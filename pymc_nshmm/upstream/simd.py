"""SIMD vectors of eight floats, which numba keeps in registers on any processor.

Numba's own loops vectorise only when they are long, and a loop over states is short. A lane is
one of a vector's floats. Vectors support +, - and *, and a scalar on the right stands for itself
in every lane. Positions count from the start of a C-contiguous float64 array, whatever its shape.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

SIMD_WIDTH = 8
ROUNDER = 2.0**52 + 2.0**51 + 1023  # adding it rounds to an integer, and adds the exponent's bias

type Vector = Any

_LLVM_VECTOR = ir.VectorType(ir.DoubleType(), SIMD_WIDTH)
_INDEX = ir.IntType(32)


class VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__("simd_vector")


_NUMBA_VECTOR = VectorType()
register_model(VectorType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _LLVM_VECTOR))


def _shuffle(builder: Any, vector: Any, order: list[int]) -> Any:
    """Generate a vector of the lanes of `vector` that `order` lists."""
    lanes = ir.Constant(ir.VectorType(_INDEX, len(order)), order)
    return builder.shuffle_vector(vector, vector, lanes)


def _splat(builder: Any, value: Any) -> Any:
    """A scalar stands for itself in every lane."""
    if isinstance(value.type, ir.VectorType):
        return value
    empty = ir.Constant(ir.VectorType(value.type, SIMD_WIDTH), None)
    return _shuffle(builder, builder.insert_element(empty, value, _INDEX(0)), [0] * SIMD_WIDTH)


def _arithmetic(function: Any, instruction: str) -> None:
    """Make an operator on vectors compile to an LLVM instruction."""

    @type_callable(function)
    def result(_: Any) -> Any:
        return lambda a, b: (
            _NUMBA_VECTOR if a == _NUMBA_VECTOR and b in (_NUMBA_VECTOR, types.float64) else None
        )

    @lower_builtin(function, VectorType, VectorType)
    @lower_builtin(function, VectorType, types.float64)
    def generate(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        a, b = (_splat(builder, operand) for operand in operands)
        return getattr(builder, instruction)(a, b, flags=["contract"])


_arithmetic(operator.add, "fadd")
_arithmetic(operator.iadd, "fadd")
_arithmetic(operator.sub, "fsub")
_arithmetic(operator.mul, "fmul")


def _lanewise(generate: Callable[..., Any]) -> Callable[..., Any]:
    """Adapt a generator on LLVM vectors to numba's signature, with scalars in every lane."""
    return lambda context, builder, signature, operands: generate(
        builder, *(_splat(builder, operand) for operand in operands)
    )


def _maximum(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _reduction(combine: Callable[..., Any]) -> Callable[..., Any]:
    """A generator that folds a vector to a scalar, by combining its lanes in pairs."""

    def generate(builder: Any, vector: Any) -> Any:
        for distance in (4, 2, 1):
            partners = _shuffle(builder, vector, [lane ^ distance for lane in range(SIMD_WIDTH)])
            vector = combine(builder, vector, partners)
        return builder.extract_element(vector, _INDEX(0))

    return _lanewise(generate)


@intrinsic
def splat(_: Any, value: Any) -> Any:
    """`value` in every lane."""
    return _NUMBA_VECTOR(types.float64), _lanewise(lambda builder, vector: vector)


@intrinsic
def maximum(_: Any, a: Any, b: Any) -> Any:
    """The larger of `a` and `b` in each lane; `b` where either is NaN."""
    return _NUMBA_VECTOR(a, b), _lanewise(_maximum)


@intrinsic
def where_greater(_: Any, a: Any, b: Any, value: Any, otherwise: Any) -> Any:
    """``np.where(a > b, value, otherwise)``."""
    return _NUMBA_VECTOR(a, b, value, otherwise), _lanewise(
        lambda builder, a, b, *choices: builder.select(builder.fcmp_ordered(">", a, b), *choices)
    )


@intrinsic
def power_of_two(_: Any, shifted: Any) -> Any:
    """2**k, given k + ROUNDER, whose last bits are then those of the exponent."""

    def generate(builder: Any, vector: Any) -> Any:
        bits = builder.bitcast(vector, ir.VectorType(ir.IntType(64), SIMD_WIDTH))
        return builder.bitcast(
            builder.shl(bits, ir.Constant(bits.type, [52] * SIMD_WIDTH)), _LLVM_VECTOR
        )

    return _NUMBA_VECTOR(shifted), _lanewise(generate)


@intrinsic
def greater_mask(_: Any, a: Any, b: Any) -> Any:
    """One bit for each lane in which a > b."""

    def generate(builder: Any, a: Any, b: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_ordered(">", a, b), ir.IntType(SIMD_WIDTH))
        return builder.zext(bits, ir.IntType(64))

    return types.int64(a, b), _lanewise(generate)


@intrinsic
def reduce_max(_: Any, vector: Any) -> Any:
    """The largest lane."""
    return types.float64(vector), _reduction(_maximum)


@intrinsic
def reduce_sum(_: Any, vector: Any) -> Any:
    """The sum of the lanes."""
    return types.float64(vector), _reduction(ir.IRBuilder.fadd)


def _address(context: Any, builder: Any, signature: Any, arguments: Any, count: Any) -> Any:
    """The address of `count` floats, given an array and a position; NUMBA_BOUNDSCHECK covers it."""
    kind, at = signature.args[0], arguments[1]
    if kind.layout != "C" or kind.dtype != types.float64:
        raise TypeError(f"A SIMD vector needs a C-contiguous float64 array, not {kind}.")
    array = context.make_array(kind)(context, builder, arguments[0])
    if context.enable_boundscheck:
        for index in (at, builder.add(at, builder.sub(count, at.type(1)))):
            negative = builder.icmp_signed("<", index, at.type(0))
            index = builder.select(negative, array.nitems, index)
            cgutils.do_boundscheck(context, builder, index, array.nitems)
    return builder.gep(array.data, [at])


def _vector_address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """The address of a whole vector, given an array and a position."""
    address = _address(context, builder, signature, arguments, arguments[1].type(SIMD_WIDTH))
    return builder.bitcast(address, _LLVM_VECTOR.as_pointer())


def _partial_address(context: Any, builder: Any, signature: Any, arguments: Any) -> tuple[Any, Any]:
    """The address and number of the floats, given an array, a position and a count."""
    wanted, full = arguments[2], arguments[2].type(SIMD_WIDTH)
    count = builder.select(builder.icmp_signed("<", wanted, full), wanted, full)
    return _address(context, builder, signature, arguments, count), count


def _store_pieces(builder: Any, address: Any, count: Any, vector: Any, size: int) -> None:
    """Store a piece for each bit of `count`. Before AVX-512, a masked store is far slower."""
    piece = _shuffle(builder, vector, list(range(size)))
    wanted = cgutils.is_true(builder, builder.and_(count, count.type(size)))
    with builder.if_then(wanted):
        builder.store(piece, builder.bitcast(address, piece.type.as_pointer()), align=8)
    if size > 1:
        rest = (
            vector if size == SIMD_WIDTH else _shuffle(builder, vector, list(range(size, 2 * size)))
        )
        address = builder.gep(address, [builder.and_(count, count.type(size % SIMD_WIDTH))])
        _store_pieces(builder, address, count, builder.select(wanted, rest, piece), size // 2)


@intrinsic
def load_splat(_: Any, array: Any, at: Any) -> Any:
    """``array.flat[at]`` in every lane."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, signature, arguments, arguments[1].type(1))
        return _splat(builder, builder.load(address))

    return _NUMBA_VECTOR(array, types.intp), generate


@intrinsic
def load(_: Any, array: Any, at: Any) -> Any:
    """The vector ``array.flat[at : at + SIMD_WIDTH]``."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_vector_address(context, builder, signature, arguments), align=8)

    return _NUMBA_VECTOR(array, types.intp), generate


@intrinsic
def store(_: Any, array: Any, at: Any, vector: Any) -> Any:
    """Write a vector, or a scalar in every lane, to ``array.flat[at : at + SIMD_WIDTH]``."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _vector_address(context, builder, signature, arguments)
        builder.store(_splat(builder, arguments[2]), address, align=8)

    return types.void(array, types.intp, vector), generate


@intrinsic
def load_partial(_: Any, array: Any, at: Any, count: Any, fill: Any) -> Any:
    """`load` of the first `count` lanes. The rest hold `fill`, and touch no memory."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address, count = _partial_address(context, builder, signature, arguments)
        lanes = ir.Constant(ir.VectorType(count.type, SIMD_WIDTH), list(range(SIMD_WIDTH)))
        mask = builder.icmp_signed("<", lanes, _splat(builder, count))
        operands = [address, _INDEX(8), mask, _splat(builder, arguments[3])]
        kind = ir.FunctionType(_LLVM_VECTOR, [operand.type for operand in operands])
        name = f"llvm.masked.load.v{SIMD_WIDTH}f64.p0"
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), operands)

    return _NUMBA_VECTOR(array, types.intp, types.intp, types.float64), generate


@intrinsic
def store_partial(_: Any, array: Any, at: Any, count: Any, vector: Any) -> Any:
    """`store` of the first `count` lanes."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        _store_pieces(
            builder,
            *_partial_address(context, builder, signature, arguments),
            arguments[3],
            SIMD_WIDTH,
        )

    return types.void(array, types.intp, types.intp, vector), generate
