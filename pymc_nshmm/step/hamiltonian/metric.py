"""Coordinates in which a posterior is near a standard normal, and two ways to find them.

References
----------
Seyboldt, Carlson and Carpenter (2026). Preconditioning Hamiltonian Monte Carlo by minimizing
Fisher divergence. It describes nutpie's adaptation.
"""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

MOST_DENSE = 200  # dimensions; with more, only the directions that matter most are stretched
NOTABLE_STRETCH = 1.5
PRIOR_DRAWS = 3.0  # how many draws the last estimate counts for in the next


class Metric(NamedTuple):
    """The covariance R R' of D parameters, with R = diag(scales) (I + U diag(stretches - 1) U')."""

    scales: np.ndarray  # (D,)
    directions: np.ndarray  # (D, K), U, orthonormal
    excess: np.ndarray  # (K, D), diag(stretches - 1) U'

    @classmethod
    def diagonal(cls, scales: np.ndarray) -> Self:
        return cls(scales, np.empty((scales.size, 0)), np.empty((0, scales.size)))

    @classmethod
    def stretched(cls, scales: np.ndarray, directions: np.ndarray, stretches: np.ndarray) -> Self:
        return cls(scales, directions.copy(), ((stretches - 1) * directions).T.copy())

    def displacement(self, velocity: np.ndarray) -> np.ndarray:
        """R v: the (D,) change of position for one in the metric's coordinates."""
        return self.scales * (velocity + self.directions.dot(self.excess.dot(velocity)))

    def force(self, gradient: np.ndarray) -> np.ndarray:
        """R' g: a (D,) gradient in the metric's coordinates, or each row of (K, D)."""
        scaled = gradient * self.scales
        return scaled + scaled.dot(self.directions).dot(self.excess)


def from_curvature(gradient_at: Callable[[np.ndarray], np.ndarray], centre: np.ndarray) -> Metric:
    """The Laplace approximation at a (D,) point, by differences of the log density's gradient.

    Away from a mode, curvature counts by its size. Past `MOST_DENSE` dimensions only the diagonal
    is estimated, from a few random directions.
    """
    gradient, size = gradient_at(centre), centre.size
    dense = size <= MOST_DENSE
    probes = np.eye(size) if dense else np.random.default_rng(0).choice([-1.0, 1.0], (20, size))

    def hessian_times_probes(scales: np.ndarray, step: float) -> np.ndarray:
        changes = [gradient - gradient_at(centre + step * scales * probe) for probe in probes]
        return np.nan_to_num(np.array(changes) * scales / step, nan=0, posinf=0, neginf=0)

    # The first differences only find each parameter's units, in which the second are accurate.
    scales = 1 + np.abs(centre)
    curvatures = np.abs((hessian_times_probes(scales, 1e-6) * probes).sum(axis=0))
    scales /= np.sqrt(np.where(curvatures > 0, curvatures / np.abs(probes).sum(axis=0), 1))
    if not dense:
        return Metric.diagonal(scales)
    hessian = hessian_times_probes(scales, 1e-4)
    precisions, directions = np.linalg.eigh((hessian + hessian.T) / 2)
    return Metric.stretched(scales, directions, np.maximum(np.abs(precisions), 1e-3) ** -0.5)


def from_draws(draws: np.ndarray, gradients: np.ndarray, last: Metric) -> Metric:
    """The normal that is nearest, in Fisher divergence, to (M, D) draws with these gradients.

    Its covariance S solves S G S = X, for the covariances X of the draws and G of the gradients.
    For a normal posterior that is exact once M exceeds D, however poorly the draws have mixed.
    The `last` estimate fills in what they leave open.
    """
    draws, gradients = draws - draws.mean(axis=0), gradients - gradients.mean(axis=0)
    spread, steepness = draws.std(axis=0), gradients.std(axis=0)
    known = (spread > 1e-9 * last.scales) & (steepness > 0)
    scales = np.where(known, np.sqrt(spread / np.where(known, steepness, 1)), last.scales)
    draws, gradients = draws / scales, gradients * scales

    dense = scales.size <= MOST_DENSE
    basis = np.eye(scales.size) if dense else np.linalg.qr(np.vstack([draws, gradients]).T)[0]
    draws, gradients = draws @ basis, gradients @ basis
    root = last.force(basis.T / scales)
    prior = root @ root.T
    scatter = draws.T @ draws + PRIOR_DRAWS * prior
    information = gradients.T @ gradients + PRIOR_DRAWS * _power(prior, -1)
    half, inverse_half = _power(information, 0.5), _power(information, -0.5)
    variances, vectors = _eigen(inverse_half @ _power(half @ scatter @ half, 0.5) @ inverse_half)
    stretches = np.sqrt(variances)
    kept = dense | (np.abs(np.log(stretches)) > np.log(NOTABLE_STRETCH))
    return Metric.stretched(scales, basis @ vectors[:, kept], stretches[kept])


def _eigen(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of a positive definite matrix, whose least eigenvalues rounding may have made negative."""
    values, vectors = np.linalg.eigh(matrix)
    return np.maximum(values, 1e-15 * values[-1]), vectors


def _power(matrix: np.ndarray, exponent: float) -> np.ndarray:
    values, vectors = _eigen(matrix)
    return vectors * values**exponent @ vectors.T
