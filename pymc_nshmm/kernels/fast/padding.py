"""Sizes and arrays that are padded to whole SIMD vectors, and aligned for them."""

import numpy as np

from pymc_nshmm.kernels.jit import inlined, maker
from pymc_nshmm.upstream.simd import SIMD_WIDTH


@inlined
def prefix_mask(count: int) -> int:
    """What `greater_mask` gives where it holds in the first `count` lanes alone."""
    return (1 << min(count, SIMD_WIDTH)) - 1


@inlined
def round_up_to_simd(count: int) -> int:
    """The least multiple of SIMD_WIDTH from `count` up."""
    return (count + SIMD_WIDTH - 1) & -SIMD_WIDTH


@maker
def aligned_zeros(size: int) -> np.ndarray:
    """`size` zeros that start on a cache line. A vector that straddles two costs twice as much."""
    room = np.zeros(size + SIMD_WIDTH)
    skip = -np.int64(room.ctypes.data) // 8 % SIMD_WIDTH
    return room[skip : skip + size]
