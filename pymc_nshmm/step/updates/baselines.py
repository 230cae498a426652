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
    """(U, C) baselines over their (C,) `sds`, from the posterior, given standard normal `noise`."""
    precision = information.precision * np.outer(sds, sds) + np.eye(len(sds))
    pull = information.linear * sds + np.matvec(np.linalg.cholesky(precision), noise)
    return np.linalg.solve(precision, pull[..., None])[..., 0]


class BaselinesUpdate(PopulationUpdate):
    """`means` are the variables that have a Gaussian update, among which are the intercepts."""

    def __init__(
        self, effects: Variable, means: Collection[Variable], spec: ModelSpec, example: Values
    ) -> None:
        super().__init__(effects, spec, example)
        self.likelihoods = likelihoods_of(effects, effects, spec)
        found = next(self._intercepts(means, spec, example), None)
        self.intercept, self.entries = found or (None, np.empty((0, 0), int))
        if self.intercept is not None:
            shape = example[self.intercept.name].shape
            self.intercept_prior = hyperparameters(
                self.intercept,
                spec,
                example,
                lambda *both: [np.broadcast_to(x, shape).take(self.entries) for x in both],
            )

    def _intercepts(
        self, means: Collection[Variable], spec: ModelSpec, example: Values
    ) -> Iterator[tuple[Variable, np.ndarray]]:
        """Yield each variable with (K, C) entries whose rise a fall of the baselines cancels."""
        name, table = self.effects.name, spec.log_emissions(example)
        change = self.sds(example) * np.random.default_rng(0).uniform(1, 2, example[name][0].size)
        lowered = example | {name: example[name] - change.reshape(example[name].shape[1:])}
        beside = set().union(*map(density_parents, children(self.effects, spec)))
        for variable in (v for v in means if v in beside and isinstance(v.owner.op, pm.Normal)):
            value = example[variable.name]
            numbers = np.arange(value.size).reshape(len(np.atleast_1d(value)), -1)
            # The baselines are those of all its channels, or of one.
            for entries in [numbers] if change.size > 1 else numbers.T[..., None]:
                if entries.shape[1] == change.size:
                    raised = lowered | {variable.name: _raised(value, entries, change)}
                    if np.allclose(spec.log_emissions(raised), table, rtol=1e-7, atol=1e-7):
                        yield variable, entries

    def redraw(self, values: Values, state: GibbsState, random: Randomness, overrelax: bool) -> int:
        name, rng = self.effects.name, random.rng
        if self.effects not in self.variables:
            self.redraw_sd(values, rng)
            return 0
        information = total_information(self.likelihoods, self.effects, values, state.path)
        sds, noise = self.sds(values), rng.standard_normal(information.linear.shape)
        drawn = sds * draw_standardised(information, sds, noise)
        values[name] = drawn.reshape(values[name].shape)
        if self.moves(self.sd):
            self.redraw_sd(values, rng)
            self.rescale(values, self._draw_factors(values, drawn, information, rng))
        if self.intercept in self.movable:
            self._translate(values, rng)
        return 0

    def _draw_factors(
        self, values: Values, drawn: np.ndarray, information: Information, rng: np.random.Generator
    ) -> np.ndarray:
        """(C,) factors on the sds, with the baselines in units of those sds held.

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
        precision = (spreads**-2.0).sum(axis=0) + self.n_units / sds**2
        pull = ((centres - means.take(self.entries)) / spreads**2).sum(axis=0)
        pull += effects.sum(axis=0).ravel() / sds**2
        change = pull / precision + rng.standard_normal(len(sds)) / np.sqrt(precision)
        values[self.intercept.name] = _raised(means, self.entries, change)
        values[self.effects.name] = effects - change.reshape(effects.shape[1:])


def _raised(value: np.ndarray, entries: np.ndarray, change: np.ndarray) -> np.ndarray:
    """A copy of `value` with a (C,) `change` added to its (K, C) `entries`."""
    raised = value.copy()
    raised.reshape(-1)[entries] += change
    return raised
