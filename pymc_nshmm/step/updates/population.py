"""What the updates of baselines and of paces share: effects that are Normal(0, sd), and that sd."""

from collections.abc import Collection
from copy import copy
from typing import Self

import numpy as np
from pytensor.graph.basic import Variable

from pymc_nshmm.spec.dependence import density_parents, value_parents
from pymc_nshmm.spec.evaluate import Values
from pymc_nshmm.spec.model_spec import ModelSpec
from pymc_nshmm.step.updates.priors import Prior, find_prior
from pymc_nshmm.step.updates.slices import slice_step
from pymc_nshmm.step.updates.update import Update, hyperparameters


def children(variable: Variable, spec: ModelSpec) -> list[Variable]:
    """The random variables and Potentials whose density a variable enters."""
    terms = spec.model.basic_RVs + spec.model.potentials
    return [v for v in terms if v not in spec.missing and variable in density_parents(v)]


class GammaVariable:
    """A variable of E entries with a Gamma prior. `hyperparameters` gives its shapes and rates."""

    def __init__(self, variable: Variable, prior: Prior, spec: ModelSpec, example: Values) -> None:
        self.variable, self.name, self.prior = variable, variable.name, prior
        shape = example[variable.name].shape
        self.hyperparameters = hyperparameters(
            variable,
            spec,
            example,
            lambda *given: [
                np.full(shape, x, float).ravel() for x in prior.hyperparameters(*given)
            ],
        )

    def log_density(self, values: Values) -> tuple[float, float]:
        return self.prior.density(self.hyperparameters(values), values[self.name])

    @classmethod
    def find(cls, variable: Variable, spec: ModelSpec, example: Values) -> Self | None:
        prior = find_prior(variable, spec.model)
        return cls(variable, prior, spec, example) if prior and prior.for_durations else None

    def of_logs(self, logs: np.ndarray, values: Values) -> np.ndarray:
        """(E,) the prior log densities of the entries' logs, up to a constant."""
        shapes, rates = self.hyperparameters(values)
        return shapes * logs - rates * np.exp(logs)


class PopulationUpdate(Update):
    """The (U, D) effects of U units, with their (D,) sds if those have a Gamma prior.

    Attributes
    ----------
    effects : Variable
        A `UnitEffects`.
    sd : GammaVariable or None
    gammas : list of GammaVariable
        That, and any others that a subclass moves.
    movable : Collection of Variable
        Those that it may change, which include its own `variables`.
    """

    def __init__(self, effects: Variable, spec: ModelSpec, example: Values) -> None:
        self.effects, shape = effects, example[effects.name].shape
        self.n_units, self.sd = shape[0], None
        self.sds = hyperparameters(
            effects, spec, example, lambda _, sd: np.broadcast_to(sd, shape)[0].ravel()
        )
        for parent in value_parents(effects.owner.inputs):
            if _is_sd(parent, self, example) and children(parent, spec) == [effects]:
                self.sd = GammaVariable.find(parent, spec, example)
        self.gammas = [self.sd] if self.sd else []
        self.variables = [effects, *(each.variable for each in self.gammas)]
        self.movable: Collection[Variable] = self.variables

    def among(self, variables: Collection[Variable]) -> Self:
        """The update that changes nothing but `variables`."""
        update = copy(self)
        update.variables, update.movable = [v for v in self.variables if v in variables], variables
        return update

    def moves(self, gamma: GammaVariable | None) -> bool:
        return gamma is not None and gamma.variable in self.variables

    def redraw_sd(self, values: Values, rng: np.random.Generator) -> None:
        """Move the sds given the effects."""
        sd = self.sd
        if sd is None or not self.moves(sd):
            return
        squares = (values[self.effects.name].reshape(self.n_units, -1) ** 2).sum(axis=0)

        def log_densities(logs: np.ndarray) -> np.ndarray:
            return sd.of_logs(logs, values) - self.n_units * logs - squares * np.exp(-2 * logs) / 2

        logs = slice_step(log_densities, np.log(values[sd.name]).ravel(), 2.0, rng)
        values[sd.name] = np.exp(logs).reshape(values[sd.name].shape)

    def log_density(self, values: Values) -> tuple[float, float]:
        terms = [each.log_density(values) for each in self.gammas if self.moves(each)]
        if self.effects in self.variables:
            sds = self.sds(values)
            scores = values[self.effects.name].reshape(self.n_units, -1) / sds
            normaliser = self.n_units * np.log(np.sqrt(2 * np.pi) * sds).sum()
            terms.append((-(scores**2).sum() / 2 - normaliser, 0.0))
        density, jacobian = np.sum(terms, axis=0)
        return density, jacobian


def _is_sd(variable: Variable, update: PopulationUpdate, example: Values) -> bool:
    """Whether the variable's entries are the sds themselves, and no function of them."""
    shape = example[update.effects.name].shape[1:]
    if variable.name not in example or example[variable.name].shape != shape:
        return False
    trial = np.random.default_rng(0).random(shape)
    return np.array_equal(update.sds(example | {variable.name: trial}), trial.ravel())
