"""A polynomial through a stretch of a duration table, which is smooth where stays are long."""

import numpy as np

from pymc_nshmm.kernels.jit import inlined, loop
from pymc_nshmm.upstream.simd import Vector, load, load_splat, splat

STRETCH = 256  # columns, placed evenly on (-1, 1)
TERMS = 12
# The relative error allowed. A table from differences of tails is only ten times better.
TOLERANCE = 1e-10

PLACES = (np.arange(STRETCH) - (STRETCH - 1) / 2) / (STRETCH / 2)
NODES = np.searchsorted(PLACES, np.polynomial.chebyshev.chebpts1(TERMS) * PLACES[-2])
_FROM_VALUES = np.linalg.inv(np.vander(PLACES[NODES], increasing=True))


@loop
def interpolate(values: np.ndarray, coefficients: np.ndarray) -> None:
    """Fill TERMS `coefficients`, constant first, through a stretch's `values` at its NODES."""
    middle = values[NODES[TERMS // 2]]  # rounding then costs a share of the differences alone
    for power in range(TERMS):
        total = 0.0
        for node in range(TERMS):
            total += _FROM_VALUES[power, node] * (values[NODES[node]] - middle)
        coefficients[power] = total
    coefficients[0] += middle


@inlined
def horner(coefficients: np.ndarray, x: Vector) -> Vector:
    """The polynomial with these TERMS `coefficients`, constant first, at each lane of `x`."""
    total = splat(0.0)
    for power in range(TERMS - 1, -1, -1):
        total = total * x + load_splat(coefficients, power)
    return total


@inlined
def evaluate(coefficients: np.ndarray, column: int) -> Vector:
    """The polynomial at SIMD_WIDTH columns of its stretch."""
    return horner(coefficients, load(PLACES, column))
