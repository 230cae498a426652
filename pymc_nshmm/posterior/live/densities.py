"""The log density of new readings in each state, for many rows and draws at once."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor.random.basic import MvNormalRV, NormalRV

from pymc_nshmm.kernels.conjugate.gaussian import whiten
from pymc_nshmm.kernels.feed.normal import normal_log_densities
from pymc_nshmm.spec.emissions.distribution import Distribution
from pymc_nshmm.spec.emissions.emission import Ahead, Emission
from pymc_nshmm.spec.evaluate import Values, compile_values

# Rows are taken as many at a time as keep an array over rows and draws near this size.
NUMBERS_AT_ONCE = 2**21
# Each pattern of missing channels has its own factors, and there may be 2**C patterns.
MOST_PATTERNS = 32

type Graph = Callable[[Values], list[np.ndarray]]


class Readings(NamedTuple):
    """R rows of one emission."""

    values: np.ndarray  # (R, C), NaN where missing
    history: np.ndarray  # (R, lags, C)
    ahead: Ahead  # of R steps

    def take(self, rows: Any) -> Readings:
        """Some of the rows."""
        values, covariates = self.values[rows], self.ahead.covariates
        ahead = Ahead(
            self.ahead.sequences, len(values), {k: x[rows] for k, x in covariates.items()}
        )
        return Readings(values, self.history[rows], ahead)

    def alike(self) -> Iterator[np.ndarray]:
        """Yield rows that lack the same channels and all have or lack lags; none that is blank."""
        absent = np.isnan(self.values)
        flags = np.column_stack([absent, np.isnan(self.history).any(axis=(1, 2))])
        left = np.flatnonzero(~absent.all(axis=1))
        while len(left):
            same = (flags[left] == flags[left[0]]).all(axis=1)
            yield left[same]
            left = left[~same]


class Normal(NamedTuple):
    """The distribution of R readings that are `alike`, as `normal_log_densities` takes it."""

    mean: np.ndarray  # (R or 1, N, C, D)
    whitening: np.ndarray  # (N, C, C, D)
    constants: np.ndarray  # (N, D)


class ReadingDensity:
    """One emission under D draws. What does not change from step to step is worked out once."""

    def __init__(self, emission: Emission, draws: Sequence[Values]) -> None:
        self.emission, self._draws = emission, draws
        self._shape = (emission.spec.n_states, len(draws))
        # In a built model, covariates shift a normal's mean and nothing else.
        self._is_built = bool(emission.spec.channels)
        self._steady: dict[Hashable, Values] = {}
        self._graphs: dict[Hashable, tuple[Graph, Graph] | None] = {}
        self._normals: dict[Hashable, Normal] = {}
        self._distributions: dict[Hashable, Distribution] = {}

    def __call__(self, rows: Readings, shift: np.ndarray | None = None) -> np.ndarray:
        """The (R, N, D) log densities, with missing channels integrated out.

        `shift`, (R or 1, N, ..., D), is added to what the covariates give.
        """
        if not (
            np.isnan(rows.values).any() or (rows.history.size and np.isnan(rows.history).any())
        ):
            return self._of_alike(rows, shift)
        table = np.zeros((len(rows.values), *self._shape))
        for chosen in rows.alike():
            table[chosen] = self._of_alike(rows.take(chosen), _at(shift, chosen))
        return table

    def parameters(self, ahead: Ahead, shift: np.ndarray | None = None) -> Values:
        """The emission's `new_parameters`, with a `shift` as above."""
        if not ahead.covariates:
            key = None if ahead.sequences is None else int(ahead.sequences[0])
            if key not in self._steady:
                self._steady[key] = self.emission.new_parameters(
                    self._draws, ahead._replace(steps=1)
                )
            return self._steady[key]
        parameters = self.emission.new_parameters(self._draws, ahead)
        if shift is None:
            return parameters
        by_draw = np.moveaxis(shift, (-1, 1), (0, 1))
        return parameters | {"covariates": parameters["covariates"] + by_draw}

    def normal(self, rows: Readings) -> Normal | None:
        """The distribution of rows that are `alike`, if it is normal with a fixed covariance."""
        ahead, absent = rows.ahead, np.isnan(rows.values[0])
        if ahead.covariates and not self._is_built:
            return None
        has_lags = bool(rows.history.size) and not np.isnan(rows.history[0]).any()
        key = (None if ahead.sequences is None else ahead.sequences[0], has_lags, absent.tobytes())
        known = self._normals.get(key)
        if known is not None and not (has_lags or ahead.covariates):
            return known
        given = self._with_history(self.parameters(distinct(ahead)), rows)
        if (graphs := self._normal_graphs(given)) is None:
            return None
        (mean,), (states, draws) = graphs[0](given), self._shape
        mean = np.broadcast_to(mean, (draws, states, mean.shape[2], *self.emission.shape))
        mean = mean.reshape(*mean.shape[:3], -1).transpose(2, 1, 3, 0).astype(float, order="C")
        if known is not None:
            return known._replace(mean=mean)
        if len(self._normals) >= MOST_PATTERNS:
            self._normals.clear()
        self._normals[key] = Normal(mean, *self._factorised(graphs[1](given)[0], absent))
        return self._normals[key]

    def _of_alike(self, rows: Readings, shift: np.ndarray | None) -> np.ndarray:
        if (normal := self.normal(rows)) is not None:
            if shift is not None:
                shift = shift.reshape(-1, *normal.mean.shape[1:])
                normal = normal._replace(mean=normal.mean + shift)
            return normal_log_densities(np.ascontiguousarray(rows.values), *normal)
        # A mixture over several channels has a matrix for each row.
        most = max(NUMBERS_AT_ONCE // (prod(self._shape) * rows.values.shape[1] ** 2), 1)
        parts = (slice(start, start + most) for start in range(0, len(rows.values), most))
        return np.concatenate([self._of_any_family(rows.take(x), _at(shift, x)) for x in parts])

    def _of_any_family(self, rows: Readings, shift: np.ndarray | None) -> np.ndarray:
        count = len(rows.values)
        # A graph is prepared for each shape, so rows are repeated up to a power of two.
        padding = np.arange(1 << (count - 1).bit_length()) % count
        rows, shift = rows.take(padding), _at(shift, padding)
        given = self._with_history(self.parameters(rows.ahead, shift), rows)
        shape = (*self._shape[::-1], len(padding), *self.emission.shape)
        key = (shape, *((name, x.shape) for name, x in given.items()))
        if key not in self._distributions:
            self._distributions[key] = Distribution(self.emission.random_variable, given, shape)
        terms = self._distributions[key].log_density(given, rows.values.reshape(shape[2:]))
        terms = terms.reshape(*terms.shape[:3], -1).sum(axis=3)
        return np.broadcast_to(terms, shape[:3])[:, :, :count].T.astype(float, order="C")

    def _with_history(self, parameters: Values, rows: Readings) -> Values:
        """The parameters, and the earlier readings if those are known."""
        if not rows.history.size or np.isnan(rows.history[0]).any():
            return parameters
        return parameters | {"history": rows.history.reshape(1, 1, len(rows.history), -1)}

    def _normal_graphs(self, given: Values) -> tuple[Graph, Graph] | None:
        """Functions for a normal's mean and covariance at any number of rows; else None."""
        shapes = {
            name: (*x.shape[:2], None if x.shape[2] > 1 else 1, *x.shape[3:])
            for name, x in given.items()
        }
        if (key := tuple(shapes.items())) not in self._graphs:
            inputs = {k: pt.tensor(k, shape=shapes[k], dtype=x.dtype) for k, x in given.items()}
            node, graphs = self.emission.random_variable(inputs).owner, None
            is_vector = isinstance(node.op, MvNormalRV) and len(self.emission.shape) == 1
            if is_vector or type(node.op) is NormalRV:
                mean, spread = node.op.dist_params(node)
                if not is_vector:
                    variances = spread**2 * np.ones(self.emission.shape)
                    spread = pt.flatten(variances[..., None], 4)[..., None]
                    spread = spread * np.eye(len(self.emission.channels))
                of_mean, of_covariance = (
                    compile_values([x], list(inputs.values()), jit=False) for x in (mean, spread)
                )
                graphs = of_mean, of_covariance
            self._graphs[key] = graphs
        return self._graphs[key]

    def _factorised(self, covariance: np.ndarray, absent: np.ndarray) -> tuple[np.ndarray, ...]:
        """The whitening and constants of (D or 1, N or 1, 1, C, C) covariances."""
        shape = (*self._shape, len(absent), len(absent))
        pool = np.broadcast_to(covariance[:, :, 0].swapaxes(0, 1), shape).astype(float).ravel()
        index, whitening = np.arange(pool.size).reshape(shape), np.zeros(shape)
        constants = whiten(pool, index, np.tile(absent, (shape[0], 1)), whitening)
        # A matrix that is not positive definite gives no reading any density.
        valid = np.isfinite(constants)
        whitening[~valid], constants[~valid] = 0.0, -np.inf
        return np.moveaxis(whitening, 1, -1).copy(), constants


def distinct(ahead: Ahead) -> Ahead:
    """These steps, or only the first if all have the same covariates, as with intercepts alone."""
    if ahead.steps <= 1:
        return ahead
    first = {name: x[:1] for name, x in ahead.covariates.items()}
    for name, x in ahead.covariates.items():
        if not np.array_equal(x, np.broadcast_to(first[name], x.shape), equal_nan=True):
            return ahead
    return Ahead(ahead.sequences, 1, first)


def _at(shift: np.ndarray | None, rows: Any) -> np.ndarray | None:
    """Some rows of a shift, unless all share it."""
    return shift if shift is None or len(shift) == 1 else shift[rows]
