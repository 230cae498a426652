"""The posterior that every move leaves invariant: its states, and their densities."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pymc_nshmm.inference import FIRST_WIDTH, new_workspace, restrict, score_counts
from pymc_nshmm.kernels.conjugate.emissions import along_path
from pymc_nshmm.spec.evaluate import Values, compile_values
from pymc_nshmm.spec.symmetry import Symmetry
from pymc_nshmm.step.chain_term import count_path, sums_over_unseen_ages
from pymc_nshmm.step.state import GibbsState, Layout, Scratch
from pymc_nshmm.step.updates.conjugacy import Conjugacy


class LogPrior(NamedTuple):
    """The terms of the joint density that do not involve the path."""

    density: float  # in the variables' own units
    jacobian: float  # of the conjugate variables' transforms to an unbounded scale, such as logs


class Target:
    """What is fixed about a model while it is sampled. It holds nothing of any one chain.

    Attributes
    ----------
    spec : ModelSpec
    n_steps, n_states : int
    known_states : (T,) array with -1 where unknown, or empty
    likelihood, chain_term
        Turn values into `GibbsState.log_emissions` and `GibbsState.chain`.
    conjugacy : Conjugacy
        The variables that have an exact update.
    layout : Layout
        Of `GibbsState.parameters`.
    symmetry : Symmetry
        Which renumberings of the states change nothing.
    transformed : Transformed
        Converts between values and PyMC's points.
    """

    def __init__(self, conjugacy: Conjugacy) -> None:
        self.conjugacy = conjugacy
        self.spec = spec = conjugacy.spec
        self.likelihood, self.chain_term = conjugacy.likelihood, conjugacy.chain_term
        self.n_steps, self.n_states = self.likelihood.shape
        self._no_table = np.empty((0, self.n_states))
        self.known_states = self.chain_term.known_states
        parameters = [variable for variable in spec.model.free_RVs if variable is not spec.path]
        self.layout = Layout(parameters, conjugacy.example)
        self.symmetry = Symmetry(spec)
        self.transformed = self.symmetry.transformed
        self._conjugate_priors = conjugacy.updates(conjugacy.variables)
        self._other_priors: Callable[[Values], list[np.ndarray]] | None = None
        if others := [v for v in spec.independent if v not in conjugacy.variables]:
            self._other_priors = compile_values([spec.log_density(others)], spec.model.free_RVs)

    def new_state(self, values: Values, *, emissions: bool = True) -> GibbsState:
        """A chain's first state, from the value of every free variable. See `with_parameters`."""
        path, chain = values[self.spec.path.name], self.chain_term.parameters(values)
        return GibbsState(
            parameters=self.layout.flatten(values),
            path=path,
            log_emissions=self._log_emissions(values) if emissions else self._no_table,
            chain=chain,
            counts=count_path(chain, path),
            log_likelihood=np.nan,
            scratch=Scratch(new_workspace(chain), np.array([FIRST_WIDTH])),
        )

    def values(self, state: GibbsState) -> Values:
        """A new dict of every free variable, the path too. Replace its arrays; never edit them."""
        values = self.layout.unflatten(state.parameters)
        values[self.spec.path.name] = state.path
        return values

    def with_parameters(
        self, state: GibbsState, values: Values, *, emissions: bool = True
    ) -> GibbsState:
        """The state with the same path, and every other free variable as in `values`.

        The log emissions are most of the cost. A caller that goes straight on to exact updates,
        which replace them unread, may pass ``emissions=False`` to get a table with no rows.
        No move is handed such a state but `ExactUpdates`.
        """
        path, chain, counts = state.path, self.chain_term.parameters(values), state.counts
        if sums_over_unseen_ages(chain):
            counts = count_path(chain, path, counts.width)
        table = self._log_emissions(values) if emissions else self._no_table
        parameters = self.layout.flatten(values)
        return GibbsState(parameters, path, table, chain, counts, np.nan, state.scratch)

    def with_path(
        self, state: GibbsState, path: np.ndarray, log_likelihood: float | None = None
    ) -> GibbsState:
        """The state with the same parameters and this (T,) path, of the old one's dtype.

        It keeps its `log_likelihood`, unless the pass that drew the path has just found it.
        """
        parameters, _, table, chain, old_counts, known, scratch = state
        counts = count_path(chain, path, old_counts.width)
        if log_likelihood is None:
            log_likelihood = known
        return GibbsState(parameters, path, table, chain, counts, log_likelihood, scratch)

    def with_values(
        self, state: GibbsState, values: Values, *, emissions: bool = True
    ) -> GibbsState:
        """Both `with_parameters` and `with_path`."""
        state = self.with_parameters(state, values, emissions=emissions)
        return self.with_path(state, values[self.spec.path.name])

    def log_prior(self, state: GibbsState) -> LogPrior:
        """The log density of all but the path and the variables that depend on it."""
        values, density, jacobian = self.values(state), 0.0, 0.0
        if self._other_priors is not None:
            density = float(self._other_priors(values)[0])
        for prior in self._conjugate_priors:
            own, own_jacobian = prior.log_density(values)
            density, jacobian = density + own, jacobian + own_jacobian
        return LogPrior(density, jacobian)

    def log_path_and_readings(self, state: GibbsState) -> float:
        """log p(path, readings | parameters)."""
        path_density = score_counts(tuple(state.chain), tuple(state.counts.tables))
        return path_density + along_path(state.log_emissions, state.path)

    def log_joint(self, state: GibbsState) -> float:
        """log p(parameters, path, readings), in the variables' own units."""
        return self.log_path_and_readings(state) + self.log_prior(state).density

    def _log_emissions(self, values: Values) -> np.ndarray:
        table = self.likelihood.log_emissions(values)
        if self.known_states.size:
            restrict(table, self.known_states)
        return table
