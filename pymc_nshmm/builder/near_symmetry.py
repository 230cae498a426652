"""How far the user's priors are from the same priors with the states renumbered."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
import pymc as pm
from pytensor.compile.mode import Mode
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors
from scipy.special import rel_entr

from pymc_nshmm.builder.recipe import Recipe
from pymc_nshmm.distributions.chain_rv import chain_inputs
from pymc_nshmm.spec.evaluate import Values, compile_values, evaluate
from pymc_nshmm.spec.model_spec import read_model
from pymc_nshmm.spec.symmetry import Symmetry

# The Kullback-Leibler divergence, in nats, that tells states apart. Two normal priors reach it
# when their means are one sd apart.
LEAST_DIVERGENCE = 1.0
FEWEST_DRAWS, MOST_DRAWS = 25, 400


class _GivenParameters(Symmetry):
    """The renumberings that hold but for the prior density and the first state's probabilities."""

    @cached_property
    def _pieces(self) -> Callable[[Values], list[np.ndarray]]:
        """As in `Symmetry`, but of `initial` and the prior density only the support is compared."""
        exact = Symmetry(self.spec)._pieces

        def pieces(values: Values) -> list[np.ndarray]:
            initial, *others, prior = exact(values)
            return [initial > 0, *others, np.where(np.isfinite(prior), 0.0, prior)]

        return pieces

    def treats_alike(self, variable: Variable) -> bool:
        """Whether no renumbering changes its density: one swap and one rotation generate all."""
        states, values = list(range(self.spec.n_states)), self._point[0]
        density = [self.spec.log_density([variable])]
        orders = states, states[1::-1] + states[2:], states[1:] + states[:1]
        own, *others = (evaluate(density, self.permute(values, order))[0] for order in orders)
        return bool(np.allclose(others, own, rtol=1e-10))


class NearSymmetry:
    """Tells whether a renumbering leaves a built model nearly as it is."""

    def __init__(self, model: pm.Model, recipe: Recipe) -> None:
        self.spec = read_model(model)
        self.symmetry = _GivenParameters(self.spec)
        self.given = [model[name] for name in recipe.priors if name != "initial"]
        if callable(recipe.dynamics.durations):
            self.given.append(chain_inputs(self.spec.path).durations)

    def holds(self, order: Sequence[int]) -> bool:
        """Whether nothing fixed tells the renumbered states apart, and the priors hardly do.

        The divergence of the renumbered prior from the prior is estimated by Monte Carlo, until it
        is four standard errors from `LEAST_DIVERGENCE` or the draws run out.
        """
        if not self.symmetry.holds(order):
            return False
        if self._draws is None:
            return Symmetry(self.spec).holds(order)
        # The data see `initial` only through a first state, so its mean is all that counts.
        wanted = LEAST_DIVERGENCE - rel_entr(self._initial, self._initial[list(order)]).sum()
        ratios = []
        for values in self._draws:
            # A draw may round to the edge of its support.
            if not np.isfinite(density := self._density(values)[0]):
                continue
            ratios.append(density - self._density(self.symmetry.permute(values, order))[0])
            if not np.isfinite(ratios[-1]):
                return False
            error = np.std(ratios) / len(ratios) ** 0.5
            if len(ratios) >= FEWEST_DRAWS and abs(np.mean(ratios) - wanted) > 4 * error:
                break
        return bool(np.mean(ratios or 0) < wanted)

    @cached_property
    def variables(self) -> list[Variable]:
        """The user's variables whose priors differ between states, and their parents."""
        candidates = set(ancestors(self.given)).intersection(self.spec.independent)
        involved = set(ancestors([v for v in candidates if not self.symmetry.treats_alike(v)]))
        return [v for v in self.spec.independent if v in involved]

    @cached_property
    def _initial(self) -> np.ndarray:
        """(N,) typical probabilities of the first state, averaged over groups."""
        values = self.spec.example_values()
        initial = evaluate([self.spec.chain_inputs.initial], values)[0].sum(axis=0)
        return initial / initial.sum()

    @cached_property
    def _density(self) -> Callable[[Values], list[np.ndarray]]:
        return compile_values([self.spec.log_density(self.variables)], self.variables, jit=False)

    @cached_property
    def _draws(self) -> list[Values] | None:
        """Draws of the user's priors, or None if they cannot be drawn."""
        if self.spec.model.potentials:
            return None
        if not self.variables:
            return [{}]
        try:
            drawn = pm.draw(self.variables, MOST_DRAWS, 0, mode=Mode(linker="py", optimizer=None))
        except NotImplementedError:
            return None
        names = [variable.name for variable in self.variables]
        return [dict(zip(names, draw, strict=True)) for draw in zip(*drawn, strict=True)]
