"""The posterior that every move leaves invariant: its states, and their densities."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from pymc_nshmm.inference import (
    FIRST_WIDTH,
    Parameters,
    new_workspace,
    path_log_density,
    possible_states,
    restrict,
    score_counts,
)
from pymc_nshmm.inference.trials import has_one_shift, log_density_of_trials
from pymc_nshmm.kernels.conjugate.emissions import along_path
from pymc_nshmm.spec.evaluate import Values, compile_values
from pymc_nshmm.spec.symmetry import Symmetry
from pymc_nshmm.step.chain_term import count_path, sums_over_unseen_ages
from pymc_nshmm.step.hamiltonian.block import block_density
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
    known_states : array
        (T,) with -1 where unknown, a (T, N) mask of the possible states, or empty.
    only_path : array or None
        (T,) the path, if `known_states` leaves one state at every step.
    likelihood, chain_term
        Turn values into `GibbsState.log_emissions` and `GibbsState.chain`.
    conjugacy : Conjugacy
        The variables that have an exact update.
    density : Density or None
        Of those that move along gradients, with the path summed out.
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
        self.only_path = _only_path(self.known_states, self.n_states)
        parameters = [variable for variable in spec.model.free_RVs if variable is not spec.path]
        self.layout = Layout(parameters, conjugacy.example)
        self.symmetry = Symmetry(spec)
        self.transformed = self.symmetry.transformed
        self._conjugate_priors = conjugacy.updates(conjugacy.variables)
        self.density = block_density(conjugacy)
        self._other_priors: Callable[[Values], list[np.ndarray]] | None = None
        if others := [v for v in spec.independent if v not in conjugacy.variables]:
            # Where there is a `density`, it computes these too, and this is seldom called.
            graphs, jit = [spec.log_density(others)], self.density is None
            self._other_priors = compile_values(graphs, spec.model.free_RVs, jit=jit)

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
        No move is handed such a state but `ExactUpdates` and `Hamiltonian`.
        """
        table = self._log_emissions(values) if emissions else self._no_table
        return self._with(state, values, table, self.chain_term.parameters(values))

    def with_computed(
        self, state: GibbsState, values: Values, table: np.ndarray, fields: Sequence[np.ndarray]
    ) -> GibbsState:
        """`with_parameters`, given the log emissions and the chain's `learnt_fields` there."""
        table, term = np.array(table, order="C"), self.chain_term
        if self.known_states.size:
            restrict(table, self.known_states)
        learnt = zip(term.learnt_fields, fields, strict=True)
        arrays: dict[str, Any] = {name: np.array(x, float, order="C") for name, x in learnt}
        return self._with(state, values, table, term.example._replace(**arrays))

    def _with(
        self, state: GibbsState, values: Values, table: np.ndarray, chain: Parameters
    ) -> GibbsState:
        path, counts = state.path, state.counts
        if sums_over_unseen_ages(chain):
            counts = count_path(chain, path, counts.width)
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

    def log_prior(self, state: GibbsState, others: float | None = None) -> LogPrior:
        """The log density of all but the path and the variables that depend on it.

        `others` is the part that is not of conjugate variables, if the caller has it.
        """
        values, density, jacobian = self.values(state), others or 0.0, 0.0
        if others is None and self._other_priors is not None:
            density = float(self._other_priors(values)[0])
        for prior in self._conjugate_priors:
            own, own_jacobian = prior.log_density(values)
            density, jacobian = density + own, jacobian + own_jacobian
        return LogPrior(density, jacobian)

    def log_path_and_readings(self, state: GibbsState) -> float:
        """log p(path, readings | parameters)."""
        if has_one_shift(state.chain):
            path_density = log_density_of_trials(state.chain, state.path)
        elif state.chain.log_odds.size:  # then counts are not sufficient
            path_density = path_log_density(state.chain, state.path)
        else:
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


def _only_path(known_states: np.ndarray, n_states: int) -> np.ndarray | None:
    possible = possible_states(known_states, n_states)
    return possible.argmax(axis=1) if possible.size and (possible.sum(axis=1) == 1).all() else None
