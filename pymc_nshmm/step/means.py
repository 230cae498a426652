"""One joint Gaussian draw of all means and regression coefficients with Normal priors."""

from typing import Any

import numpy as np
import pymc as pm
from pytensor.graph.basic import Variable
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from pymc_nshmm.graph.evaluate import Values
from pymc_nshmm.graph.reading import Reading
from pymc_nshmm.randomness import Randomness
from pymc_nshmm.step.conjugate import Use, hyperparameters


def is_normal_mean(variable: Variable, uses: list[Use], model: pm.Model) -> bool:
    return (
        isinstance(variable.owner.op, pm.Normal | pm.MvNormal)
        and model.rvs_to_transforms[variable] is None
        and {use.role for use in uses} == {"mean"}
    )


class Means:
    """Each prior and likelihood is a set of factors, each over a few entries of one long vector.

    Entries that share no factor are independent, so the draw is solved block by block.
    """

    def __init__(self, uses: dict[Variable, list[Use]], reading: Reading, example: Values) -> None:
        self.variables = list(uses)
        self.shapes = [example[variable.name].shape for variable in uses]
        self.edges = np.cumsum([0, *(example[variable.name].size for variable in uses)])
        self.priors = [self._prior(variable, reading, example) for variable in uses]
        size, factors = self.edges[-1], []
        lookups: dict[Any, np.ndarray] = {}
        for variable, low, high in zip(uses, self.edges, self.edges[1:], strict=False):
            width = example[variable.name].shape[-1] if variable.owner.op.ndim_supp else 1
            factors.append(np.arange(low, high).reshape(-1, width))
            for site, _, source in uses[variable]:
                # Coefficients that are not drawn here go to a spare slot, numbered `size`.
                lookup = lookups.setdefault(site, np.full(site.pools["mean"].size, size))
                lookup[source.span] = np.arange(low, high)
        self.sites = list(lookups)
        for site, lookup in lookups.items():
            factors.append(lookup[site.mean_index].reshape(-1, site.mean_index[0, 0].size))
        self.entries = np.concatenate([factor.ravel() for factor in factors])
        rows = np.concatenate([np.repeat(factor, factor.shape[1]) for factor in factors])
        columns = np.concatenate([np.tile(factor, factor.shape[1]).ravel() for factor in factors])
        self._lay_out_blocks(rows, columns, size)

    def _lay_out_blocks(self, rows: np.ndarray, columns: np.ndarray, size: int) -> None:
        inside = (rows < size) & (columns < size)
        links = coo_array((np.ones(inside.sum()), (rows[inside], columns[inside])), (size, size))
        block = connected_components(links, directed=False)[1]
        widths = np.bincount(block)[block]
        row_start, column, self.room = np.zeros(size + 1, int), np.zeros(size + 1, int), 0
        self.batches = []
        for width in np.unique(widths):
            members = np.flatnonzero(widths == width)
            members = members[np.argsort(block[members], kind="stable")].reshape(-1, width)
            row_start[members] = self.room + width * np.arange(members.size).reshape(-1, width)
            column[members] = np.arange(width)
            self.batches.append((members, slice(self.room, self.room + members.size * width)))
            self.room += members.size * width
        self.cells = np.where(inside, row_start[rows] + column[columns], self.room)

    @staticmethod
    def _prior(variable: Variable, reading: Reading, example: Values) -> Any:
        shape, multivariate = example[variable.name].shape, variable.owner.op.ndim_supp > 0

        def convert(mean: np.ndarray, spread: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
            width, spread = shape[-1] if multivariate else 1, spread.astype(float)
            precision = np.linalg.inv(spread) if multivariate else spread**-2.0
            precision = np.broadcast_to(precision, shape + (width,) * multivariate)
            precision = precision.reshape(-1, width, width)
            constant = np.linalg.slogdet(precision / (2 * np.pi))[1].sum() / 2
            return np.broadcast_to(mean, shape).reshape(-1, width), precision, constant

        return hyperparameters(variable, reading, example, convert)

    def update(self, values: Values, path: np.ndarray, random: Randomness) -> None:
        # Solving for the change, not the value, keeps the digits of data far from zero.
        gradients, hessians = [], []
        for variable, prior in zip(self.variables, self.priors, strict=True):
            mean, precision, _ = prior(values)
            gradients.append(np.matvec(precision, mean - values[variable.name].reshape(mean.shape)))
            hessians.append(precision)
        for site in self.sites:
            gradient, hessian = site.curvature(values, path)
            gradients.append(gradient)
            hessians.append(hessian)
        gradient = np.bincount(self.entries, np.concatenate(gradients, axis=None))
        hessian = np.bincount(self.cells, np.concatenate(hessians, axis=None), self.room)
        change = random.rng.standard_normal(self.edges[-1])
        for members, cells in self.batches:
            precision = hessian[cells].reshape(*members.shape, -1)
            if members.shape[1] == 1:
                diagonal = precision[:, 0]
                change[members] = (
                    gradient[members] + np.sqrt(diagonal) * change[members]
                ) / diagonal
            else:
                pull = gradient[members] + np.matvec(np.linalg.cholesky(precision), change[members])
                change[members] = np.linalg.solve(precision, pull[..., None])[..., 0]
        for variable, shape, low, high in zip(
            self.variables, self.shapes, self.edges, self.edges[1:], strict=False
        ):
            values[variable.name] = np.asarray(
                values[variable.name] + change[low:high].reshape(shape)
            )

    def log_density(self, values: Values) -> tuple[float, float]:
        density = 0.0
        for variable, prior in zip(self.variables, self.priors, strict=True):
            mean, precision, constant = prior(values)
            gap = values[variable.name].reshape(mean.shape) - mean
            density += constant - (gap * np.matvec(precision, gap)).sum() / 2
        return density, 0.0
