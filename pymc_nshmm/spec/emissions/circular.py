"""Distributions of angles: their mean vectors, and their probabilities of arcs."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from pytensor.tensor.random.basic import VonMisesRV
from scipy.special import i0e, i1e, roots_sh_legendre

from pymc_nshmm.distributions.wrapped_cauchy import WrappedCauchyRV

# A tail is integrated until the density has fallen by this many nats, which gives nine digits.
DEPTH = 25.0
NODES, WEIGHTS = roots_sh_legendre(16)


def wrapped(angles: np.ndarray) -> np.ndarray:
    """The same angles from -pi to pi."""
    return np.where(np.abs(angles) <= np.pi, angles, (angles + np.pi) % (2 * np.pi) - np.pi)


class Circular(NamedTuple):
    """A symmetric family of angles, whose parameters are a mean direction and a concentration.

    Attributes
    ----------
    resultant_length : callable
        From the concentration to the length of the mean unit vector.
    tail : callable
        ``tail(distance, concentration)`` is the probability between that distance from the mean
        and the opposite direction.
    """

    resultant_length: Callable[[np.ndarray], np.ndarray]
    tail: Callable[[np.ndarray, np.ndarray], np.ndarray]

    def arc_masses(
        self, start: np.ndarray, end: np.ndarray, mean: np.ndarray, concentration: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The probability of the arc from `start` anticlockwise to `end`, and that of the rest.

        Each keeps its digits when it is tiny, which a difference of scipy's cdf does not.
        """
        first, last = wrapped(start - mean), wrapped(end - mean)
        # The cdf is the tail below the mean, and 1 minus the tail above. The ones are added last.
        tails = [
            np.where(x < 0, 1, -1) * self.tail(np.abs(x), concentration) for x in (first, last)
        ]
        ones = (last >= 0).astype(int) - (first >= 0) + (last < first)
        return tails[1] - tails[0] + ones, tails[0] - tails[1] + (1 - ones)


def _von_mises_tail(distance: np.ndarray, concentration: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore"):
        reach = np.arccos(np.maximum(np.cos(distance) - DEPTH / concentration, -1)) - distance
    total = sum(
        weight * np.exp(concentration * (np.cos(distance + node * reach) - 1))
        for node, weight in zip(NODES, WEIGHTS, strict=True)
    )
    return total * reach / (2 * np.pi * i0e(concentration))


def _wrapped_cauchy_tail(distance: np.ndarray, rho: np.ndarray) -> np.ndarray:
    return np.arctan2((1 - rho) * np.cos(distance / 2), (1 + rho) * np.sin(distance / 2)) / np.pi


CIRCULAR = {
    VonMisesRV: Circular(lambda kappa: i1e(kappa) / i0e(kappa), _von_mises_tail),
    WrappedCauchyRV: Circular(lambda rho: rho, _wrapped_cauchy_tail),
}
