"""Normal and multivariate Normal likelihoods, with regression means and missing channels."""

from contextlib import suppress
from typing import Any

import numpy as np

from pymc_nshmm.graph.evaluate import Values
from pymc_nshmm.graph.linear import affine_roots, regression
from pymc_nshmm.graph.rows import Kinds, Rows
from pymc_nshmm.graph.selection import Pool, Unrecognised, value_parents
from pymc_nshmm.kernels.emissions import add_gaussian, residuals, tally_products, whiten
from pymc_nshmm.randomness import Randomness


def complete_residuals(
    partial: np.ndarray, absent: np.ndarray, covariance: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Draw the absent channels of each row, (R, C), given the others."""
    noise = np.matvec(np.linalg.cholesky(covariance), rng.standard_normal(partial.shape))
    seen = np.where(absent[:, :, None] | absent[:, None, :], np.eye(absent.shape[1]), covariance)
    surprise = np.linalg.solve(seen, np.where(absent, 0, partial - noise)[..., None])[..., 0]
    return np.where(absent, noise + np.matvec(covariance, surprise), partial)


def _read_mean(rows: Rows) -> tuple[Pool, np.ndarray, Kinds]:
    """As picks if it can be, unless only a regression reaches the variables, as in X @ beta."""
    picks, terms = (Pool(rows.model.free_RVs, rows.example) for _ in range(2))
    try:
        means = rows.select(picks, 0)
    except Unrecognised:
        return terms, *regression(rows, terms)
    free = set(rows.model.free_RVs)
    if any(source.root not in free and value_parents([source.root]) for source in picks.sources):
        with suppress(Unrecognised):
            if free.issuperset(affine_roots(rows.parameters[0], rows.path)):
                return terms, *regression(rows, terms)
    count, channels = rows.readings.shape
    means.table = np.broadcast_to(means.table, (*means.table.shape[:2], channels))[:, :, None]
    return picks, np.ones((count, 1)), means


class GaussianLikelihood:
    """Row r in state i has mean ``features[r] @ coefficients[kind[r], i]``."""

    def __init__(self, rows: Rows) -> None:
        channels = rows.readings.shape[1]
        multivariate = rows.op.ndim_supp > 0
        spread = Pool(rows.model.free_RVs, rows.example, matrices=multivariate)
        variances = rows.select(spread, 1, power=1 if multivariate else 2)
        rows.require_support(spread, probabilities=False)
        block = np.arange(channels**2)
        if multivariate and (
            any(source.shape[-2:] != (channels, channels) for source in spread.sources)
            or (
                variances.table != variances.table[..., :1] // block.size * block.size + block
            ).any()
        ):
            raise Unrecognised
        centre, self.features, means = _read_mean(rows)
        self.pools = {"mean": centre, "covariance" if multivariate else "variance": spread}
        self._spread = spread
        self.kind, (self.mean_index, variance_index, self.absent) = Kinds.join(
            [means, variances, Kinds.of(rows.absent)]
        )
        self.variance_index = variance_index.reshape(len(self.absent), -1, channels, channels)
        order = np.argsort(self.kind, kind="stable")
        self.kind, self.features = self.kind[order], self.features[order]
        self.readings, self.steps = rows.readings[order], rows.steps[order]
        self.incomplete = np.flatnonzero(self.absent.any(axis=1)[self.kind])

    def _covariances(self, values: Values) -> np.ndarray:
        return self._spread(values)[self.variance_index]

    def _coefficients(self, values: Values) -> np.ndarray:
        return np.ascontiguousarray(self.pools["mean"](values)[self.mean_index])

    def add_to(self, table: np.ndarray, values: Values, overwrite: bool) -> None:
        data = self.steps, self.kind, self.features, self.readings
        whitening = whiten(self._covariances(values), self.absent)
        add_gaussian(table, *data, self._coefficients(values), *whitening, overwrite)

    def _residuals(self, values: Values, path: np.ndarray) -> np.ndarray:
        data = self.steps, self.kind, self.features, self.readings
        return residuals(path, *data, self._coefficients(values))

    def _tally(self, path: np.ndarray, left: np.ndarray, right: np.ndarray) -> Any:
        return tally_products(path, self.steps, self.kind, left, right, *self.mean_index.shape[:2])

    def evidence(
        self, role: str, values: Values, path: np.ndarray, random: Randomness
    ) -> np.ndarray:
        """The scatter of the residuals and their number, on the entries of the variances' pool."""
        errors, rows = self._residuals(values, path), self.incomplete
        if rows.size:
            covariance = self._covariances(values)[self.kind[rows], path[self.steps[rows]]]
            absent = self.absent[self.kind[rows]]
            errors[rows] = complete_residuals(errors[rows], absent, covariance, random.rng)
        scatter, number = self._tally(path, errors, errors)
        entries, size = self.variance_index.ravel(), self.pools[role].size
        number = np.repeat(number, self.readings.shape[1] ** 2)
        return np.array([np.bincount(entries, each, size) for each in (scatter.ravel(), number)])

    def curvature(self, values: Values, path: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The log density's gradient and negative Hessian in each kind and state's coefficients."""
        whitening = whiten(self._covariances(values), self.absent)[0]
        precision = whitening.mT @ whitening
        gram = self._tally(path, self.features, self.features)[0]
        pull = self._tally(path, self.features, self._residuals(values, path))[0]
        hessian = gram[:, :, :, None, :, None] * precision[:, :, None, :, None, :]
        return pull @ precision, hessian
