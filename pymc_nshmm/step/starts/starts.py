"""Where each chain starts, and how all come to number their states alike."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager

import numpy as np
from pymc.initial_point import make_initial_point_fn
from pymc.step_methods.state import WithSamplingState
from pytensor.graph.basic import Variable

from pymc_nshmm.inference import ImpossibleDataError
from pymc_nshmm.randomness import Randomness
from pymc_nshmm.spec.dependence import density_parents
from pymc_nshmm.spec.evaluate import Values
from pymc_nshmm.spec.symmetry import best_match, state_means
from pymc_nshmm.step.call import Call
from pymc_nshmm.step.sampler import Sampler
from pymc_nshmm.step.starts.labellings import agreement
from pymc_nshmm.step.starts.search import Search
from pymc_nshmm.step.starts.validity import check_likelihoods, check_priors, initial_parameters
from pymc_nshmm.step.state import StartsState

COMPARED_DRAWS = 20


class Starts(WithSamplingState):
    """Every chain searches for itself. They share only a pivot: one more search's labels.

    States are renumbered during tuning alone, and only by a symmetry of the model, so the draws
    that are kept come from exact moves. With no `call`, the first point is taken as it is given.
    """

    _state_class = StartsState

    def __init__(self, sampler: Sampler, call: Call | None, search: bool = False) -> None:
        self.sampler, self.call, spec = sampler, call, sampler.spec
        self.search: Search | None = None
        self.pivot: np.ndarray | None = None
        self.aligns, self.agreement = False, np.zeros((spec.n_states, spec.n_states))
        for given in call.distinct_initvals if call else ():
            self._check(initial_parameters(spec, given))
        # A latent variable per step has no value yet that could tell the states apart.
        latent = any(variable in spec.model.free_RVs for variable in spec.dependents)
        if call and search and not latent and spec.n_states > 1:
            self.search = Search(sampler)
            if len(call.rngs) > 1:
                with self._suspecting_the_start():
                    self.pivot = self._find_pivot(self.search, call)

    def _check(self, values: Values) -> None:
        check_priors(self.sampler.spec, values)
        check_likelihoods(self.sampler.spec, values)

    @contextmanager
    def _suspecting_the_start(self) -> Iterator[None]:
        """A bound, say, can rule out at its initial value what it allows elsewhere."""
        try:
            yield
        except ImpossibleDataError as error:
            plan, spec = self.sampler.plan, self.sampler.spec
            parents = plan.chain_parents.union(*map(density_parents, spec.dependents))
            movable = [v for v in spec.model.free_RVs if v in parents - set(plan.variables)]
            if not movable:
                raise
            raise ImpossibleDataError(
                f"{error} This is at the initial values of {[v.name for v in movable]}: if others "
                "would allow the data, pass them as `initvals`."
            ) from None

    def _find_pivot(self, search: Search, call: Call) -> np.ndarray:
        sampler, spec, given = self.sampler, self.sampler.spec, call.initvals[0]
        sampler.random, start = Randomness.of(np.random.default_rng(0)), sampler.plan.example
        if given:
            point = make_initial_point_fn(model=spec.model, overrides=given)(0)
            start = sampler.symmetry.transformed.from_point(spec.model.free_RVs, point, {})
            self.check_path(start)
        path = search.run(start, ())[spec.path.name]
        if not (call.shares_initvals and self._tell_states_apart(start, given)):
            return self._sorted(search, path)
        matches = agreement(self._begin(start, given)[spec.path.name], path, spec.n_states)
        return np.argsort(sampler.symmetry.best_order(matches))[path]

    def _sorted(self, search: Search, path: np.ndarray) -> np.ndarray:
        """Number the states by `order_by` or their first reading, to mean the same next time."""
        if (column := self.sampler.spec.ordering) is not None:
            return state_means(np.eye(search.n_states)[path], column).argsort().argsort()[path]
        matches = np.eye(search.n_states)[search.sorted_states(path, by_spread=False)]
        return np.argsort(self.sampler.symmetry.best_order(matches))[path]

    def _tell_states_apart(self, values: Values, given: Collection[Variable]) -> bool:
        order = np.roll(np.arange(self.sampler.spec.n_states), 1).tolist()
        moved = self.sampler.symmetry.permute(values, order)
        return any(not np.array_equal(moved[v.name], values[v.name]) for v in given)

    def check_path(self, values: Values) -> None:
        path, n_states = values[self.sampler.spec.path.name], self.sampler.spec.n_states
        if path.shape != self.sampler.table.shape[:1] or path.min() < 0 or path.max() >= n_states:
            raise ValueError(
                f"The initial value of '{self.sampler.spec.path.name}' must hold one state from "
                f"0 to {n_states - 1} for each of its {len(self.sampler.table)} steps. Correct "
                "`initvals`, or leave it out."
            )

    def begin(self, values: Values, chain: int) -> Values:
        """The values from which a chain makes its first sweep."""
        call, n_states = self.call, self.sampler.spec.n_states
        given = call.initvals[chain] if call else {}
        # Initial values for this chain alone choose its labels.
        own_labels = call and not call.shares_initvals and self._tell_states_apart(values, given)
        self.aligns = not own_labels
        self.agreement = np.zeros((n_states, n_states))
        if not call:
            self._check(values)
        with self._suspecting_the_start():
            values = self._begin(values, given)
        if given or not self.search:
            return values
        if self.pivot is None:  # a lone chain is its own
            self.pivot = self._sorted(self.search, values[self.sampler.spec.path.name])
        return self.search.renumber(values, self.pivot)

    def _begin(self, values: Values, given: Collection[Variable]) -> Values:
        sampler, spec = self.sampler, self.sampler.spec
        sampler.load(values)
        sampler.chain.check()
        if self.search and spec.path not in given:
            return self.search.run(values, given)
        sampler.read()
        if self.call and spec.path not in given:
            sampler.draw_path()  # PyMC's is from the prior, and would pull the parameters to it
        else:
            sampler.mend_path()
        return sampler.snapshot()

    def align(self, draw: int, tune: int) -> bool:
        """A third of the way through tuning and at its end, match the pivot. True if that moved."""
        remaining = (tune // 3 if draw <= tune // 3 else tune) - draw
        if not self.aligns or self.pivot is None or remaining >= COMPARED_DRAWS:
            return False
        sampler = self.sampler
        self.agreement += agreement(self.pivot, sampler.path, len(self.agreement))
        if remaining:
            return False
        order = sampler.symmetry.best_order(self.agreement)
        self.agreement[:] = 0
        if order == sorted(order):
            return False
        sampler.load(sampler.symmetry.permute(sampler.values, order))
        sampler.read()
        return True

    def has_drifted(self) -> bool:
        """Whether renumbering would make the path match the pivot at a tenth more of its steps."""
        if not self.aligns or self.pivot is None:
            return False
        matches = agreement(self.pivot, self.sampler.path, len(self.agreement))
        return bool(matches[:, best_match(matches)].trace() - matches.trace() > 0.1 * matches.sum())
