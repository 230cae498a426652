"""Where each chain starts, and the pivot by which all number their states alike."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property

import numpy as np
from pymc.initial_point import make_initial_point_fn
from pytensor.graph.basic import Variable

from pymc_nshmm.inference import ImpossibleDataError, check_parameters
from pymc_nshmm.randomness import Randomness
from pymc_nshmm.spec.dependence import density_parents, value_parents
from pymc_nshmm.spec.evaluate import Values
from pymc_nshmm.spec.symmetry import state_means
from pymc_nshmm.step.moves.whole_path import redraw_path
from pymc_nshmm.step.starts.labellings import agreement
from pymc_nshmm.step.starts.search import Search, SearchSpace, nearest_possible_path
from pymc_nshmm.step.starts.validity import (
    check_likelihoods,
    check_path,
    check_priors,
    chosen_values,
    initial_parameters,
)
from pymc_nshmm.step.state import GibbsState
from pymc_nshmm.step.target import Target
from pymc_nshmm.upstream.sample_call import SampleCall


class Starts:
    """Every chain searches for itself. They share only the pivot: one more search's path.

    That search has a fixed seed, so any process finds the same pivot from the model and its data.
    A `call` of `pm.sample` adds only its `initvals` and its number of chains. Given one, the
    shared work is done at once, for its chains to inherit; else when the first chain begins.
    """

    def __init__(self, target: Target, search: bool, call: SampleCall | None) -> None:
        self.target, self.call, spec = target, call, target.spec
        self.chosen = chosen_values(spec.model, call.initvals if call else None)
        self.shares_initvals = call is None or isinstance(call.initvals, dict | None)
        # A latent variable per step has no value yet that could tell the states apart.
        latent = any(variable in spec.model.free_RVs for variable in spec.dependents)
        self.searches = search and not latent and spec.n_states > 1
        # A caller with a loop of its own, who wants no search, means the first point as it is.
        self.keeps_first_path = call is None and not search
        self._pivot: np.ndarray | None = None
        if call is not None:
            for given in self.chosen:
                self._check(initial_parameters(spec, given))
            if self.searches and call.chains > 1:
                with self._blaming_initial_values():
                    self._pivot = self._find_pivot()

    @cached_property
    def space(self) -> SearchSpace:
        return SearchSpace(self.target)

    def begin(
        self, values: Values, chain: int, random: Randomness
    ) -> tuple[GibbsState, np.ndarray | None]:
        """A chain's first state, from its initial `values`; and the (T,) pivot, if it has one."""
        target, given = self.target, self.chosen[0 if self.shares_initvals else chain]
        if self.call is None:
            self._check(values)
        with self._blaming_initial_values():
            state, search = self._first_state(values, given, random)
        pivot = self._shared_pivot()
        if not self.shares_initvals and self._tell_states_apart(values, given):
            pivot = None  # initial values for this chain alone choose its numbering
        if search is not None and not given:
            if pivot is None:
                pivot = self._sorted(state.path)  # a lone chain is its own
            state = target.with_values(state, search.renumber(state, pivot))
        return state, pivot

    def _first_state(
        self, values: Values, given: Collection[Variable], random: Randomness
    ) -> tuple[GibbsState, Search | None]:
        """A state that the data allow, and the search that found it, if there was one."""
        target = self.target
        check_parameters(target.chain_term.parameters(values))
        if target.spec.path in given or self.keeps_first_path:
            return nearest_possible_path(target, target.new_state(values), random), None
        if self.searches:
            search = Search(self.space, values, given, random)
            return search.run(), search
        # PyMC's path is from the prior, and would pull the parameters to it.
        return redraw_path(target, target.new_state(values), random), None

    def _shared_pivot(self) -> np.ndarray | None:
        if self.call is None and self.searches and self._pivot is None:
            # The caller's first point may be valid where the model's own initial values are not.
            with suppress(ValueError), np.errstate(all="ignore"):
                self._pivot = self._find_pivot()
        return self._pivot

    def _find_pivot(self) -> np.ndarray:
        """A search's (T,) path, numbered as the shared initial values imply, or else sorted."""
        target, spec, given = self.target, self.target.spec, self.chosen[0]
        random, values = Randomness.of(np.random.default_rng(0)), target.conjugacy.example
        if given:
            point = make_initial_point_fn(model=spec.model, overrides=given)(0)
            values = target.transformed.from_point(spec.model.free_RVs, point, {})
            check_path(spec, values, target.n_steps)
        path = Search(self.space, values, (), random).run().path
        if not (self.shares_initvals and self._tell_states_apart(values, given)):
            return self._sorted(path)
        implied, _ = self._first_state(values, given, random)
        matches = agreement(implied.path, path, spec.n_states)
        return np.argsort(target.symmetry.best_order(matches))[path]

    def _sorted(self, path: np.ndarray) -> np.ndarray:
        """Number the states by `order_by` or their first reading, to mean the same next time."""
        one_hot = np.eye(self.target.n_states)
        if (column := self.target.spec.ordering) is not None:
            return state_means(one_hot[path], column).argsort().argsort()[path]
        matches = one_hot[self.space.sorted_states(path, by_spread=False)]
        return np.argsort(self.target.symmetry.best_order(matches))[path]

    def _tell_states_apart(self, values: Values, given: Collection[Variable]) -> bool:
        """Whether the values of the `given` variables differ from state to state."""
        order = np.roll(np.arange(self.target.n_states), 1).tolist()
        moved = self.target.symmetry.permute(values, order)
        return any(not np.array_equal(moved[v.name], values[v.name]) for v in given)

    def _check(self, values: Values) -> None:
        check_priors(self.target.spec, values)
        check_likelihoods(self.target.spec, values)

    @contextmanager
    def _blaming_initial_values(self) -> Iterator[None]:
        """A bound, say, can rule out at its initial value what it allows elsewhere."""
        try:
            yield
        except ImpossibleDataError as error:
            spec = self.target.spec
            parents = value_parents(spec.chain_inputs).union(*map(density_parents, spec.dependents))
            parents -= set(self.target.conjugacy.claimed)
            if not (names := [v.name for v in spec.model.free_RVs if v in parents]):
                raise
            raise ImpossibleDataError(
                f"{error} This is at the initial values of {names}: if others would allow the "
                "data, pass them as `initvals`."
            ) from None
