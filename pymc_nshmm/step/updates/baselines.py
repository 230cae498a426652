"""Update the units' baselines and their sds, given the path.

Given the states' means, the units are independent and Gaussian. Two more moves follow the ridges
that this leaves. One scales the baselines together with their sd (Yu and Meng 2011). The other
adds to all the means what it takes from all the baselines (Liu and Sabatti 2000).

References
----------
Liu and Sabatti (2000). Generalised Gibbs sampler and multigrid Monte Carlo for Bayesian
computation. Biometrika 87, 353-369.

Yu and Meng (2011). To center or not to center: that is not the question. Journal of Computational
and Graphical Statistics 20, 531-570.
"""

import math
from collections.abc import Collection, Iterator, Sequence

import numpy as np
import pymc as pm
from pytensor.graph.basic import Variable

from pymc_nshmm.kernels.conjugate.gaussian import solve_blocks
from pymc_nshmm.randomness import Randomness
from pymc_nshmm.spec.dependence import density_parents
from pymc_nshmm.spec.emissions.baselines import BaselineLikelihood, Information
from pymc_nshmm.spec.evaluate import Values
from pymc_nshmm.spec.model_spec import ModelSpec
from pymc_nshmm.step.state import GibbsState
from pymc_nshmm.step.updates.population import PopulationUpdate, children
from pymc_nshmm.step.updates.update import hyperparameters


def likelihoods_of(root: Variable, variable: Variable, spec: ModelSpec) -> list[BaselineLikelihood]:
    """The likelihoods that a variable enters, if it is in all of them as this `root` alone."""
    found = [spec.likelihood.recognised.get(child) for child in children(variable, spec)]
    fitting = [x for x in found if isinstance(x, BaselineLikelihood) and root in x.roots]
    return fitting if len(fitting) == len(found) else []


def total_information(
    likelihoods: Sequence[BaselineLikelihood], root: Variable, values: Values, path: np.ndarray
) -> Information:
    """What all the readings say of one root's baselines."""
    parts = [likelihood.information(root, values, path) for likelihood in likelihoods]
    return Information(*map(sum, zip(*parts, strict=True)))  # type: ignore[arg-type]


def draw_standardised(information: Information, sds: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """(U, D) effects over their (D,) `sds`, from the posterior, given standard normal `noise`."""
    precision = information.precision * np.outer(sds, sds) + np.eye(len(sds))
    return _draw_gaussian(information.linear * sds, precision, noise)


def _draw_gaussian(linear: np.ndarray, precision: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """(U, D) draws with these precisions, and means that the precisions take to `linear`."""
    drawn, widths = linear.flatten(), np.full(len(linear), linear.shape[1])
    if not solve_blocks(drawn, precision.flatten(), widths, noise.ravel()):
        raise np.linalg.LinAlgError(
            "The posterior precision of the units' baselines is singular. Rescale the data, or "
            "narrow the priors."
        )
    return drawn.reshape(linear.shape)


class BaselinesUpdate(PopulationUpdate):
    """`means` are the variables that have a Gaussian update, among which are the intercepts."""

    def __init__(
        self, effects: Variable, means: Collection[Variable], spec: ModelSpec, example: Values
    ) -> None:
        super().__init__(effects, spec, example)
        self.likelihoods = likelihoods_of(effects, effects, spec)
        found = next(self._intercepts(means, spec, example), None)
        self.intercept: Variable | None = found[0] if found else None
        self.directions: np.ndarray = found[1] if found else np.empty((0, 0))
        if self.intercept is not None:
            shape = example[self.intercept.name].shape
            self.intercept_prior = hyperparameters(
                self.intercept,
                spec,
                example,
                lambda *both: [np.full(shape, x).ravel() for x in both],
            )

    def _intercepts(
        self, means: Collection[Variable], spec: ModelSpec, example: Values
    ) -> Iterator[tuple[Variable, np.ndarray]]:
        """Yield each variable whose E entries can cancel any change in all units' D effects.

        With it comes the (E, D) matrix from the fall of the effects to the rise of those entries.
        """
        name, table = self.effects.name, spec.log_emissions(example)
        loadings = self.likelihoods[0].roots[self.effects].loadings[: spec.n_running]
        change = self.sds(example) * np.random.default_rng(0).uniform(1, 2, example[name][0].size)
        lowered = example | {name: example[name] - change.reshape(example[name].shape[1:])}
        beside = set().union(*map(density_parents, children(self.effects, spec)))
        for variable in (v for v in means if v in beside and isinstance(v.owner.op, pm.Normal)):
            value = example[variable.name]
            if value.ndim not in (1, 2) or len(value) != len(loadings):
                continue
            # The effects are those of all its channels, or of one.
            every = np.eye(value[0].size)
            for channels in [every, *every[..., None]]:
                directions = np.einsum("ik,ac->iack", loadings, channels).reshape(value.size, -1)
                if directions.shape[1] == change.size:
                    raised = {variable.name: value + (directions @ change).reshape(value.shape)}
                    if np.allclose(spec.log_emissions(lowered | raised), table, 1e-7, 1e-7):
                        yield variable, directions

    def redraw(self, values: Values, state: GibbsState, random: Randomness, overrelax: bool) -> int:
        name, rng = self.effects.name, random.rng
        if self.effects not in self.variables:
            self.redraw_sd(values, rng)
            return 0
        information = total_information(self.likelihoods, self.effects, values, state.path)
        sds, noise = self.sds(values), rng.standard_normal(information.linear.shape)
        drawn = sds * draw_standardised(information, sds, noise)
        values[name] = drawn.reshape(values[name].shape)
        if self.sd and self.moves(self.sd):
            self.redraw_sd(values, rng)
            factors = self._draw_factors(values, drawn, information, rng)
            for scaled in name, self.sd.name:
                values[scaled] = values[scaled] * factors.reshape(values[name].shape[1:])
        if self.intercept in self.movable:
            self._translate(values, rng)
        return 0

    def _draw_factors(
        self, values: Values, drawn: np.ndarray, information: Information, rng: np.random.Generator
    ) -> np.ndarray:
        """(D,) factors on the sds, with the baselines in units of those sds held.

        The likelihood is Gaussian in each factor. It proposes, and the sd's prior accepts.
        """
        assert self.sd is not None
        shapes, rates = self.sd.hyperparameters(values)
        linear = (drawn * information.linear).sum(axis=0)
        precision = np.einsum("ua,uab,ub->ab", drawn, information.precision, drawn)
        factors, sds = np.ones(len(linear)), self.sds(values)
        for c in np.flatnonzero(precision.diagonal() > 0):
            centre = 1 + (linear[c] - precision[c] @ factors) / precision[c, c]
            factor = centre + rng.standard_normal() / math.sqrt(precision[c, c])
            if factor > 0:
                gain = (shapes[c] - 1) * math.log(factor) - rates[c] * sds[c] * (factor - 1)
                factors[c] = factor if gain > -rng.standard_exponential() else 1.0
        return factors

    def _translate(self, values: Values, rng: np.random.Generator) -> None:
        """Raise the intercepts and lower the baselines alike, which only their priors notice."""
        assert self.intercept is not None
        means, effects = values[self.intercept.name], values[self.effects.name]
        (centres, spreads), sds = self.intercept_prior(values), self.sds(values)
        scaled = self.directions / spreads[:, None]
        precision = scaled.T @ scaled + np.diag(self.n_units / sds**2)
        pull = (centres - means.ravel()) / spreads @ scaled + effects.sum(axis=0).ravel() / sds**2
        noise = rng.standard_normal((1, len(sds)))
        change = _draw_gaussian(pull[None], precision[None], noise)[0]
        values[self.intercept.name] = means + (self.directions @ change).reshape(means.shape)
        values[self.effects.name] = effects - change.reshape(effects.shape[1:])
