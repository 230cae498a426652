"""Slice sampling of many independent scalars at once.

References
----------
Neal (2003). Slice sampling. Annals of Statistics 31, 705-767.
"""

from collections.abc import Callable

import numpy as np

NARROWEST = 1e-12  # an interval that shrinks to this holds only the starting point


def slice_step(
    log_densities: Callable[[np.ndarray], np.ndarray],
    x: np.ndarray,
    width: float | np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """Move each entry of `x`, (E,), by shrinking a randomly placed interval of this `width`.

    Entry e of ``log_densities(x)`` must depend on ``x[e]`` alone, and `width` not on `x`.
    """
    with np.errstate(all="ignore"):
        level = log_densities(x) - rng.standard_exponential(x.size)
        low = x - width * rng.random(x.size)
        high, result, waiting = low + width, x.copy(), np.ones(x.size, bool)
        while waiting.any():
            candidates = low + (high - low) * rng.random(x.size)
            inside = waiting & (log_densities(candidates) > level)
            result[inside] = candidates[inside]
            below = candidates < x
            low, high = np.where(below, candidates, low), np.where(below, high, candidates)
            waiting &= ~inside & (high - low > NARROWEST * width)
    return result
