"""Move variables that have no conjugate update uphill, while searching for a start."""

from collections.abc import Iterator, Sequence

import numpy as np
from pytensor.graph.basic import Variable
from scipy.optimize import minimize

from pymc_nshmm.spec.evaluate import Values
from pymc_nshmm.spec.transformed import has_moving_bounds
from pymc_nshmm.step.hamiltonian.density import Density
from pymc_nshmm.step.hamiltonian.nuts import LogDensity, Point

CHANGE_PENALTY = 30  # nats for each step at which a mended path leaves the given one
NEGLIGIBLE_GAIN = 0.1  # nats in one iteration
WALL = 1e30  # a loss that the line search can back away from


class Optimiser:
    """A few L-BFGS steps on some `variables` of a `density`, with all else held."""

    def __init__(self, density: Density, variables: Sequence[Variable]) -> None:
        self.density = density
        # A variable moves with its bounds, though its transformed value is held.
        self.moved = [
            v for v in density.variables if v in variables or has_moving_bounds(v, density.model)
        ]
        self.groups = [density.entries([variable]) for variable in variables]
        self.entries = density.entries(variables)

    def improve(self, values: Values, path: np.ndarray) -> None:
        """Put better values into `values`: given a (T,) path."""
        with np.errstate(all="ignore"):
            position = self.density.position(values)
            for offsets in self._offsets(path):
                density = self.density.given(values, offsets)
                if (start := density(position)).is_finite():
                    best = self.density.values(self._climb(density, start))
                    values.update({v.name: best[v.name] for v in self.moved})
                    return

    def _offsets(self, path: np.ndarray) -> Iterator[np.ndarray]:
        """Log emissions that allow only the path; and, should it be impossible, those near it."""
        differs = path[:, None] != np.arange(self.density.conjugacy.spec.n_states)
        return (np.where(differs, -penalty, 0.0) for penalty in (np.inf, CHANGE_PENALTY))

    def _climb(self, density: LogDensity, start: Point) -> Point:
        scales, best = self._scales(density, start), start

        def loss(step: np.ndarray) -> tuple[float, np.ndarray]:
            nonlocal best
            position = start.position.copy()
            position[self.entries] += scales * step
            point = density(position) if step.any() else start
            if not point.is_finite():
                return WALL, np.zeros_like(step)
            best = max(best, point, key=lambda each: each.log_density)
            return -point.log_density, -scales * point.gradient[self.entries]

        tolerance = NEGLIGIBLE_GAIN / max(abs(start.log_density), 1)
        options = {"maxiter": 12, "maxfun": 30, "ftol": tolerance}
        minimize(loss, np.zeros(scales.size), jac=True, method="L-BFGS-B", options=options)
        return best

    def _scales(self, density: LogDensity, start: Point) -> np.ndarray:
        """A scale for each entry from its variable's curvature, so that units do not matter."""
        scales = []
        for entries in self.groups:
            nudge = np.zeros_like(start.position)
            nudge[entries] = 1e-6 * (1 + np.abs(start.position[entries]))
            change = density(start.position + nudge).gradient - start.gradient
            curvature = np.abs(change[entries] / nudge[entries]).sum() / max(entries.size, 1)
            scales.append(np.full(entries.size, curvature**-0.5 if curvature > 0 else 1.0))
        return np.concatenate(scales)
