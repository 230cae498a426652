"""A block of sums held in vector registers, which numba's own loops keep in memory."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from pymc_nshmm.kernels.tables import BLOCK


@intrinsic
def accumulate(_: Any, sums: Any, weights: Any, table: Any, offset: Any) -> Any:
    """For each k: ``sums[:BLOCK] += weights[k] * table[offset - k :][:BLOCK]``.

    All three are contiguous float64 vectors. No bound is checked, even under NUMBA_BOUNDSCHECK.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        out, scalars, source = (
            context.make_array(kind)(context, builder, array)
            for kind, array in zip(signature.args[:3], arguments[:3], strict=True)
        )
        vector = ir.VectorType(ir.DoubleType(), BLOCK)
        lane_zero = ir.Constant(ir.VectorType(ir.IntType(32), BLOCK), None)
        target = builder.bitcast(out.data, vector.as_pointer())
        total = cgutils.alloca_once_value(builder, builder.load(target, align=8))
        with cgutils.for_range(builder, scalars.nitems) as each:
            weight = builder.load(builder.gep(scalars.data, [each.index]))
            lanes = builder.insert_element(ir.Constant(vector, None), weight, ir.IntType(32)(0))
            start = builder.gep(source.data, [builder.sub(arguments[3], each.index)])
            row = builder.load(builder.bitcast(start, vector.as_pointer()), align=8)
            term = builder.fmul(
                builder.shuffle_vector(lanes, lanes, lane_zero), row, flags=["contract"]
            )
            builder.store(builder.fadd(builder.load(total), term, flags=["contract"]), total)
        builder.store(builder.load(total), target, align=8)

    return types.void(sums, weights, table, types.intp), generate
