"""Partial centring of hierarchical effects that a model writes as ``tau * raw``.

If the readings give an effect the information I, then `raw` has the conditional precision
1 + I tau^2. That varies with `tau`, so no one metric fits. The sampler moves ``raw * width`` in
its place, with ``width = sqrt(1 + I tau^2)``, whose conditional precision is 1 at every `tau`.
This is the non-centred form where the readings say little, and the centred one where they say much.

References
----------
Papaspiliopoulos, Roberts and Sköld (2007). A general framework for the parametrization of
hierarchical models. Statistical Science 22, 59-73.
"""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple, Self

import numpy as np

from pymc_nshmm.step.hamiltonian.nuts import LogDensity, Point

NUDGE = 0.5
ROUNDING = 1e-7


class Centring(NamedTuple):
    """K effects among the entries of a position, whose scales depend on S other entries."""

    effects: np.ndarray  # (K,)
    scales: np.ndarray  # (S,)
    powers: np.ndarray  # (S, K): log tau is ``position[scales] @ powers``, plus a constant
    information: np.ndarray  # (K,) I, in which that constant is included

    def centred(self, density: LogDensity) -> LogDensity:
        """The density of centred positions. Each point's `details` are the original point."""

        def of_centred(position: np.ndarray) -> Point:
            widths, original = self._widths(position), position.copy()
            original[self.effects] /= widths
            return self._point(position, density(original), widths)

        return of_centred

    def centre(self, point: Point) -> Point:
        """A point of the original density as one of the `centred` density."""
        widths, position = self._widths(point.position), point.position.copy()
        position[self.effects] *= widths
        return self._point(position, point, widths)

    def fitted(self, points: Sequence[Point]) -> Self:
        """With the information that these draws show: a gradient's variance is a precision."""
        precisions = np.mean([point.gradient[self.effects] ** 2 for point in points], axis=0)
        variances = np.mean([self._variances(point.position) for point in points], axis=0)
        return self._replace(information=np.maximum(precisions - 1, 0) / variances)

    def _variances(self, position: np.ndarray) -> np.ndarray:
        return np.exp(2 * position[self.scales].dot(self.powers))

    def _widths(self, position: np.ndarray) -> np.ndarray:
        return np.sqrt(1 + self.information * self._variances(position))

    def _point(self, position: np.ndarray, original: Point, widths: np.ndarray) -> Point:
        """By the chain rule, with the Jacobian 1 / width for each effect."""
        gradient, slopes = original.gradient.copy(), original.gradient[self.effects]
        gradient[self.effects] = slopes / widths
        by_log_width = slopes * original.position[self.effects] + 1
        gradient[self.scales] -= self.powers.dot(by_log_width * (1 - widths**-2))
        return Point(position, original.log_density - np.log(widths).sum(), gradient, original)


def find_centring(
    density: LogDensity,
    position: np.ndarray,
    effects: Sequence[np.ndarray],
    scales: Sequence[np.ndarray],
) -> Centring | None:
    """Which of some variables are the log scales of which others. Each is given by its entries.

    Where `raw` is zero, the gradient in it is exactly proportional to `tau`, however the model
    goes on to use their product. So one nudge to all of a variable's entries gives the power of
    it that scales each effect, and a different nudge to each entry shows which one does.
    """
    powers: dict[tuple[int, int], float] = {}
    for effect, scale in product(effects, scales):
        if not scale.size or scale[0] in effect:
            continue
        nudges = NUDGE * np.linspace(-2, -1, scale.size)
        positions = np.tile(position, (3, 1))
        positions[:, effect] = 0
        positions[1:, scale] += [np.full(scale.size, NUDGE), nudges]
        plain, *nudged = (density(each).gradient[effect] for each in positions)
        alike, apart = np.log(np.array(nudged) / plain)
        power = alike / NUDGE
        which = np.searchsorted(nudges, apart / power - ROUNDING).clip(max=scale.size - 1)
        matches = (np.abs(apart / power - nudges[which]) < ROUNDING) & (power > 0.1)
        powers |= {(scale[which[k]], effect[k]): power[k] for k in np.flatnonzero(matches)}
    # A scale that was itself rescaled would need a longer chain rule.
    of_scales = {s for s, _ in powers}
    powers = {pair: power for pair, power in powers.items() if pair[1] not in of_scales}
    if not powers:
        return None
    (found_scales, rows), (found_effects, columns) = (
        np.unique(entries, return_inverse=True) for entries in np.transpose(list(powers))
    )
    table = np.zeros((found_scales.size, found_effects.size))
    table[rows, columns] = list(powers.values())
    return Centring(found_effects, found_scales, table, np.zeros(found_effects.size))
