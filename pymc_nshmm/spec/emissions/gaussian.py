"""Normal and multivariate Normal likelihoods, with regression means and missing channels."""

from contextlib import suppress

import numpy as np

from pymc_nshmm.kernels.conjugate.gaussian import add_gaussian, add_scatter, tally_moments, whiten
from pymc_nshmm.randomness import Randomness
from pymc_nshmm.spec.dependence import value_parents
from pymc_nshmm.spec.emissions.kinds import Kinds, require_support, select
from pymc_nshmm.spec.emissions.linear import affine_roots, regression
from pymc_nshmm.spec.emissions.rows import Rows
from pymc_nshmm.spec.evaluate import Values
from pymc_nshmm.spec.selection import Pool, Unrecognised


def normal_log_density(reading: np.ndarray, mean: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """The multivariate normal's log density, with the reading's NaN channels integrated out.

    The arguments are (..., C), (..., C) and (..., C, C), and broadcast. A covariance that is not
    positive definite gives -inf.
    """
    absent, channels = np.isnan(reading), reading.shape[-1]
    batch = np.broadcast_shapes(absent.shape[:-1], covariance.shape[:-2])
    # Each matrix goes to the kernel as a kind of its own, with one state.
    pool = np.broadcast_to(covariance, (*batch, channels, channels)).astype(float).ravel()
    index = np.arange(pool.size).reshape(-1, 1, channels, channels)
    masks = np.broadcast_to(absent, (*batch, channels)).reshape(-1, channels).copy()
    whitening = np.zeros(index.shape)
    constants = whiten(pool, index, masks, whitening).reshape(batch)
    errors = np.where(absent, 0, reading - mean)
    scores = np.matvec(whitening.reshape(*batch, channels, channels), errors)
    density = constants - (scores**2).sum(axis=-1) / 2
    return np.where(np.isnan(density), -np.inf, density)


def complete_residuals(
    partial: np.ndarray, absent: np.ndarray, covariance: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Draw the absent channels of each row, (R, C), given the others."""
    noise = np.matvec(np.linalg.cholesky(covariance), rng.standard_normal(partial.shape))
    seen = np.where(absent[:, :, None] | absent[:, None, :], np.eye(absent.shape[1]), covariance)
    surprise = np.linalg.solve(seen, np.where(absent, 0, partial - noise)[..., None])[..., 0]
    return np.where(absent, noise + np.matvec(covariance, surprise), partial)


def _read_mean(rows: Rows) -> tuple[Pool, np.ndarray, Kinds]:
    """Return the pool of coefficients, the (R, M) features, and the coefficients' places in it.

    The mean is read as picked entries, such as ``mu[z]``, with the single feature 1. It is read as
    a regression if that fails, or if only a regression reaches the variables, as in ``X @ beta``.
    """
    picks, terms = (Pool(rows.model.free_RVs, rows.example) for _ in range(2))
    try:
        means = select(rows, picks, 0)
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
    """Row r in state i has mean ``features[r] @ coefficients[kind[r], i]``.

    The R rows are sorted by kind. Rows of one kind share their parameters and missing channels.

    Attributes
    ----------
    pools : dict
        By role, the vectors that the coefficients and the variances or covariances are picked from.
    mean_index, variance_index : ndarray
        (kinds, N, M, C) and (kinds, N, C, C) places in those, for M features and C channels.
    absent : ndarray
        (kinds, C) the missing channels, which are integrated out.
    data : ndarray
        (M + C, R) the features above the readings.
    """

    def __init__(self, rows: Rows) -> None:
        channels = rows.readings.shape[1]
        multivariate = rows.variable.owner.op.ndim_supp > 0
        spread = Pool(rows.model.free_RVs, rows.example, matrices=multivariate)
        variances = select(rows, spread, 1, power=1 if multivariate else 2)
        require_support(rows, spread, probabilities=False)
        block = np.arange(channels**2)
        if multivariate and (
            any(source.shape[-2:] != (channels, channels) for source in spread.sources)
            or (
                variances.table != variances.table[..., :1] // block.size * block.size + block
            ).any()
        ):
            raise Unrecognised
        centre, features, means = _read_mean(rows)
        self.pools = {"mean": centre, "covariance" if multivariate else "variance": spread}
        self._spread = spread
        self.kind, (self.mean_index, variance_index, self.absent) = Kinds.join(
            [means, variances, Kinds.of(rows.absent)]
        )
        self.mean_index = np.ascontiguousarray(self.mean_index)
        self.variance_index = variance_index.reshape(
            len(self.absent), -1, channels, channels
        ).copy()
        self._whitening = np.zeros(self.variance_index.shape)
        order = np.argsort(self.kind, kind="stable")
        self.kind, self.steps = self.kind[order], rows.steps[order]
        self.data = np.vstack([features[order].T, rows.readings[order].T]).copy()
        edges = np.searchsorted(self.kind, np.arange(len(self.absent) + 1))
        self._layout = self.steps.astype(np.uint64), edges
        n_steps = len(rows.example[rows.path.name])
        self._fills_table = bool((np.bincount(self.steps, minlength=n_steps) == 1).all())
        self.incomplete = np.flatnonzero(self.absent.any(axis=1)[self.kind])

    @property
    def readings(self) -> np.ndarray:
        """(R, C), with 0 where absent."""
        return self.data[self.mean_index.shape[2] :].T

    def _coefficients(self, values: Values) -> np.ndarray:
        return self.pools["mean"](values).take(self.mean_index)

    def _whiten(self, values: Values) -> tuple[np.ndarray, np.ndarray]:
        """The inverse Cholesky factors of the present channels, and the log normalisers."""
        constants = whiten(self._spread(values), self.variance_index, self.absent, self._whitening)
        return self._whitening, constants

    def add_to(self, table: np.ndarray, values: Values, overwrite: bool) -> None:
        """Add the log densities to the (T, N) table, or with `overwrite` replace it by them."""
        if overwrite and not self._fills_table:
            table[:], overwrite = 0.0, False
        coefficients = self._coefficients(values)
        add_gaussian(
            table, *self._layout, self.data, coefficients, *self._whiten(values), overwrite
        )

    def _completed(self, values: Values, path: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The data, with each absent channel drawn given the others."""
        data, rows, features = self.data.copy(), self.incomplete, self.mean_index.shape[2]
        cells, absent = (self.kind[rows], path[self.steps[rows]]), self.absent[self.kind[rows]]
        means = np.vecmat(data[:features, rows].T, self._coefficients(values)[cells])
        covariance = self._spread(values)[self.variance_index[cells]]
        errors = complete_residuals(self.readings[rows] - means, absent, covariance, rng)
        data[features:, rows] = np.where(absent, means + errors, self.readings[rows]).T
        return data

    def add_sufficient_statistics(
        self,
        totals: np.ndarray,
        start: int,
        role: str,
        values: Values,
        path: np.ndarray,
        random: Randomness,
    ) -> None:
        """Add the residuals' number and scatter, for the pool's entries from `start` on."""
        data = self._completed(values, path, random.rng) if self.incomplete.size else self.data
        moments = tally_moments(path, *self._layout, data, self._coefficients(values))
        add_scatter(totals, start, self.variance_index, moments)

    def factors(self, values: Values, path: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The moments and whitening of each kind and state, as `add_factors` takes them."""
        moments = tally_moments(path, *self._layout, self.data, self._coefficients(values))
        return moments, self._whiten(values)[0]
