"""One joint Gaussian draw of all means and regression coefficients with Normal priors."""

from typing import Any

import numpy as np
import pymc as pm
from pytensor.graph.basic import Variable
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from pymc_nshmm.kernels.conjugate.gaussian import add_factors, solve_blocks
from pymc_nshmm.randomness import Randomness
from pymc_nshmm.spec.evaluate import Values
from pymc_nshmm.spec.model_spec import ModelSpec
from pymc_nshmm.step.state import GibbsState
from pymc_nshmm.step.updates.update import Update, Use, hyperparameters


def is_normal_mean(variable: Variable, uses: list[Use], model: pm.Model) -> bool:
    """Whether it has an untransformed Normal prior, and enters only the means of Normals."""
    return (
        isinstance(variable.owner.op, pm.Normal | pm.MvNormal)
        and model.rvs_to_transforms[variable] is None
        and {use.role for use in uses} == {"mean"}
    )


class MeansUpdate(Update):
    """Each prior and likelihood is a set of factors, each over a few entries of one long vector.

    Entries that share no factor are independent, so the draw is solved block by block. To
    overrelax is to reflect the vector through its conditional mean (Adler 1981).

    Attributes
    ----------
    size : int
        The number of entries, E.
    widths : (blocks,) array
        The number of entries in each block.
    rows, hessian_size : (E,) array, int
        With the blocks' precision matrices laid end to end, element (i, j) is at ``rows[i] + j``.
    """

    def __init__(self, uses: dict[Variable, list[Use]], spec: ModelSpec, example: Values) -> None:
        self.variables, self.size = list(uses), 0
        own = []
        lookups: dict[Any, np.ndarray] = {}
        for variable in uses:
            value = example[variable.name]
            entries = self.size + np.arange(value.size)
            own.append(entries.reshape(1, -1, 1, _width(variable, value)))
            self.size += value.size
            for likelihood, _, source in uses[variable]:
                # Coefficients that are not drawn here are numbered -1.
                lookup = lookups.setdefault(likelihood, np.full(likelihood.pools["mean"].size, -1))
                lookup[source.span] = entries
        seen = {likelihood: lookup[likelihood.mean_index] for likelihood, lookup in lookups.items()}
        place = self._lay_out_blocks([*own, *seen.values()])
        self.likelihoods = [(likelihood, place[entries]) for likelihood, entries in seen.items()]
        self.priors = [
            (variable.name, place[entries], _prior(variable, spec, example))
            for variable, entries in zip(uses, own, strict=True)
        ]

    def _lay_out_blocks(self, factors: list[np.ndarray]) -> np.ndarray:
        """Return the new position of each entry, such that each block's are adjacent.

        Each of `factors` is (kinds, states, features, channels), and holds entries' numbers. The
        result is (E + 1,), with a last element that takes -1 to -1.
        """
        groups = [entries.reshape(-1, entries[0, 0].size) for entries in factors]
        members = np.concatenate(groups, axis=None)
        leaders = np.concatenate([group.max(axis=1).repeat(group.shape[1]) for group in groups])
        pairs = members[members >= 0], leaders[members >= 0]
        links = coo_array((np.ones(len(pairs[0])), pairs), (self.size, self.size))
        block = connected_components(links, directed=False)[1]
        self.widths = np.bincount(block)
        lengths = self.widths.repeat(self.widths)
        firsts = (self.widths.cumsum() - self.widths).repeat(self.widths)
        self.rows, self.hessian_size = lengths.cumsum() - lengths - firsts, int(lengths.sum())
        return np.append(np.argsort(np.argsort(block, kind="stable")), -1)

    def redraw(self, values: Values, state: GibbsState, random: Randomness, overrelax: bool) -> int:
        # Solving for the change, not the value, keeps the digits of data far from zero.
        change, hessian = np.zeros(self.size), np.zeros(self.hessian_size)
        for name, entries, prior in self.priors:
            # A prior is one reading of the variable, with the feature 1.
            mean, whitening, _ = prior(values)
            moments = np.ones((*mean.shape[:2], 1, 1 + mean.shape[2]))
            moments[:, :, 0, 1:] = mean - values[name].reshape(mean.shape)
            add_factors(change, hessian, self.rows, entries, moments, whitening)
        for likelihood, entries in self.likelihoods:
            add_factors(
                change, hessian, self.rows, entries, *likelihood.factors(values, state.path)
            )
        noise = np.zeros(self.size) if overrelax else random.rng.standard_normal(self.size)
        if not solve_blocks(change, hessian, self.widths, noise):
            raise np.linalg.LinAlgError(
                f"The posterior precision of {', '.join(v.name for v in self.variables)} is "
                "singular. Rescale the data, drop collinear covariates, or narrow the priors."
            )
        if overrelax:
            change += change
        for name, entries, _ in self.priors:
            value = values[name]
            values[name] = np.asarray(value + change.take(entries).reshape(value.shape))
        return 0

    def log_density(self, values: Values) -> tuple[float, float]:
        density = 0.0
        for name, _, prior in self.priors:
            mean, whitening, constant = prior(values)
            white = np.matvec(whitening, values[name].reshape(mean.shape) - mean).ravel()
            density += constant - white.dot(white) / 2
        return density, 0.0


def _width(variable: Variable, value: np.ndarray) -> int:
    """The number of entries in one factor of the variable's prior."""
    return value.shape[-1] if variable.owner.op.ndim_supp else 1


def _prior(variable: Variable, spec: ModelSpec, example: Values) -> Any:
    """The means (1, F, C) of a prior's factors, their whitening, and its log normaliser."""
    shape, multivariate = example[variable.name].shape, variable.owner.op.ndim_supp > 0
    width = _width(variable, example[variable.name])

    def convert(mean: np.ndarray, spread: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
        spread = spread.astype(float)
        whitening = np.linalg.inv(np.linalg.cholesky(spread)) if multivariate else 1 / spread
        whitening = np.broadcast_to(whitening, (*shape, width) if multivariate else shape)
        whitening = whitening.reshape(1, -1, width, width).copy()
        constant = np.log(np.abs(whitening.diagonal(0, 2, 3)) / np.sqrt(2 * np.pi)).sum()
        return np.broadcast_to(mean, shape).reshape(1, -1, width), whitening, constant

    return hyperparameters(variable, spec, example, convert)
