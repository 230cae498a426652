"""Random choices addressed by step, so that a path does not depend on who draws which part."""

import numpy as np

from pymc_nshmm.kernels.fast.wide import less, plus, times
from pymc_nshmm.kernels.jit import inlined, loop


@inlined
def uniform(seed: int, position: int) -> float:
    """Output number `position` of SplitMix64 (Steele, Lea and Flood 2014), in (0, 1)."""
    x = np.uint64(seed) + np.uint64(position) * np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return (float(np.int64((x ^ (x >> np.uint64(31))) >> np.uint64(12))) + 0.5) / 2**52


@loop
def choose(masses: np.ndarray, count: int, draw: float) -> int:
    """An index in proportion to the first `count` wide masses, which become their running sum."""
    for k in range(1, count):
        masses[k] = plus(masses[k - 1], masses[k])
    threshold = times(masses[count - 1], draw)
    for k in range(count - 1):
        if masses[k] != 0 and not less(masses[k], threshold):
            return k
    return count - 1
