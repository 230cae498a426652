"""Where each chain starts, and the pivot with which all are compared."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property

import numpy as np
from pymc.initial_point import make_initial_point_fn
from pytensor.graph.basic import Variable
from threadpoolctl import threadpool_limits

from pymc_nshmm.inference import ImpossibleDataError, check_parameters
from pymc_nshmm.randomness import Randomness
from pymc_nshmm.spec.dependence import density_parents, value_parents
from pymc_nshmm.spec.evaluate import Values
from pymc_nshmm.spec.symmetry import state_means
from pymc_nshmm.step.moves.mode_jump import Rivals
from pymc_nshmm.step.moves.whole_path import redraw_path
from pymc_nshmm.step.starts.alignment import Pivot
from pymc_nshmm.step.starts.modes import Mode
from pymc_nshmm.step.starts.rivals import find_rivals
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

FEWEST_TO_MOVE = 100  # tuning draws; with fewer, all chains start in the best mode


class Starts:
    """One search serves all chains. They take its modes in turn, and the best is their pivot.

    Chains in separate processes cannot tell each other what they find. So given a `call` of
    `pm.sample` the search runs at once, from the call's seed, for its chains to inherit. Without
    one it runs when the first chain begins, from a fixed seed.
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
        self._seed = call.shared_seed if call else np.random.SeedSequence(0)
        self._modes: list[Mode] = []
        self._rivals: Rivals | None = None
        self._is_long = call is not None and call.tune >= FEWEST_TO_MOVE
        if call is not None:
            for given in self.chosen:
                self._check(initial_parameters(spec, given))
            if self.searches and not all(spec.path in given for given in self.chosen):
                # BLAS rounds by its number of threads, which PyMC sets from `cores`.
                with self._blaming_initial_values(), threadpool_limits(limits=1):
                    self._modes = self._find_modes()
                    if self._is_long:
                        random = Randomness.of(np.random.default_rng(self._seed))
                        sweeps = call.chains * call.draws
                        self._rivals = find_rivals(target, self._modes, sweeps, random)

    @cached_property
    def space(self) -> SearchSpace:
        return SearchSpace(self.target, self._seed)

    def begin(
        self, values: Values, chain: int, random: Randomness
    ) -> tuple[GibbsState, Pivot | None]:
        """A chain's first state, from its initial `values`; and its pivot, if it has one."""
        target, given = self.target, self.chosen[0 if self.shares_initvals else chain]
        if self.call is None:
            self._check(values)
        check_parameters(target.chain_term.parameters(values))
        with self._blaming_initial_values():
            if target.spec.path in given or self.keeps_first_path:
                state = nearest_possible_path(target, target.new_state(values), random)
                return state, Pivot(state.path) if self.searches else None
            if not self.searches:
                # PyMC's path is from the prior, and would pull the parameters to it.
                return redraw_path(target, target.new_state(values), random), None
            return self._searched(values, self._held(given), chain, random)

    def _searched(
        self, values: Values, held: list[Variable], chain: int, random: Randomness
    ) -> tuple[GibbsState, Pivot | None]:
        """`begin`, for a chain whose path is left to the search."""
        target, space = self.target, self.space
        if self.call is None and not self._modes:
            # The caller's first point may be valid where the model's own initial values are not.
            with suppress(ValueError), np.errstate(all="ignore"):
                self._modes = self._find_modes()
        modes = self._modes
        name = target.spec.path.name
        pivot = Pivot(modes[0].values[name], modes[0], self._rivals) if modes else None
        if self._tell_states_apart(values, held) or not modes:
            own, *_ = Search(space, values, held, random).run()
            # Initial values for this chain alone choose its mode, and its numbering.
            return target.new_state(own.values), pivot if self.shares_initvals else None
        mode = modes[chain % len(modes) if self._is_long else 0]
        fitted = {target.spec.path, *target.conjugacy.variables, *space.optimised} - {*held}
        state = target.new_state(values | {v.name: mode.values[v.name] for v in fitted})
        return nearest_possible_path(target, state, random), pivot

    def _held(self, given: Collection[Variable]) -> list[Variable]:
        """Those that start as given. An ordered variable needs a value just to be valid."""
        return [v for v in given if v not in self.space.ordered and v is not self.target.spec.path]

    def _find_modes(self) -> list[Mode]:
        """The search's modes, numbered as the shared initial values imply, or else sorted."""
        target, spec, given = self.target, self.target.spec, self.chosen[0]
        random = Randomness.of(np.random.default_rng(self._seed))
        values, held, name = target.conjugacy.example, self._held(given), spec.path.name
        if given:
            point = make_initial_point_fn(model=spec.model, overrides=given)(0)
            values = target.transformed.from_point(spec.model.free_RVs, point, {})
            check_path(spec, values, target.n_steps)
        search = Search(self.space, values, (), random)
        best, *others = search.run()
        if self.shares_initvals and self._tell_states_apart(values, held):
            numbering = Search(self.space, values, held, random).run()[0].values[name]
        else:
            numbering = self._sorted(best.values[name])
        best = search.renumbered(best, numbering)
        return [best, *(search.renumbered(mode, best.values[name]) for mode in others)]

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
