"""Find a good mode to start in. Nothing here need be exact: it only picks the first draw.

Rough labellings of several kinds are each improved under a sticky HMM, and then under the model
itself. The best then tries merging two states to split another, until that stops paying.
"""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from itertools import combinations, islice
from typing import Any, NamedTuple

import numpy as np
from pymc.distributions.transforms import Ordered
from pytensor.graph.basic import Variable

from pymc_nshmm.inference import (
    ChainStructure,
    NumericChain,
    Parameters,
    draw_path,
    possible_states,
)
from pymc_nshmm.kernels.conjugate.variates import next_seed
from pymc_nshmm.randomness import Randomness
from pymc_nshmm.spec.dependence import density_parents, value_parents
from pymc_nshmm.spec.evaluate import Values
from pymc_nshmm.spec.symmetry import best_match, swap_order
from pymc_nshmm.step.moves.swap import propose_order
from pymc_nshmm.step.moves.whole_path import redraw_path
from pymc_nshmm.step.starts.features import features
from pymc_nshmm.step.starts.labellings import (
    agreement,
    first_labellings,
    name_clusters,
    rearrangements,
)
from pymc_nshmm.step.starts.optimiser import CHANGE_PENALTY, Optimiser
from pymc_nshmm.step.state import GibbsState
from pymc_nshmm.step.target import Target
from pymc_nshmm.step.updates.update import Update

FULL_EFFORT_STEPS = 20_000  # longer series make their modes plain, and their sweeps slow
OPTIMISER_COST = 10  # of a sweep that optimises emission parameters, in conjugate sweeps
ORDER_BY_NATS = 20.0  # priors that prefer another numbering by less than this yield to `order_by`
MEAN_STAY = 20  # assumed at first of a labelling that comes from a fitted path


class Candidate(NamedTuple):
    score: float  # the log density with the path summed out, averaged over a few sweeps
    values: Values


def nearest_possible_path(target: Target, state: GibbsState, random: Randomness) -> GibbsState:
    """The state itself if its path is possible; else with one that differs at few steps."""
    if np.isfinite(target.log_path_and_readings(state)):
        return state
    differs = state.path[:, None] != np.arange(target.n_states)
    penalised = state._replace(log_emissions=state.log_emissions - CHANGE_PENALTY * differs)
    return target.with_path(state, redraw_path(target, penalised, random).path)


class SearchSpace:
    """What all searches of one model share.

    Attributes
    ----------
    features : (T, F) array
        The readings as numbers, to cluster.
    optimised : list of Variable
        The parameters with a gradient and no exact update, of the chain or the readings.
    optimises_emissions : bool
        Whether the readings' distributions have any of those.
    ordered : list of Variable
        Those with an ordered transform.
    effort : float
        From 1/3 to 1: the share of the candidates that is tried.
    """

    def __init__(self, target: Target) -> None:
        self.target, spec = target, target.spec
        self.features = features(spec)
        self.chain_parents = value_parents(spec.chain_inputs)
        emission_parents = set().union(*map(density_parents, spec.dependents))
        fitted = (self.chain_parents | emission_parents) - {*target.conjugacy.claimed}
        self.optimised = (
            [v for v in target.density.variables if v in fitted] if target.density else []
        )
        self.optimises_emissions = not emission_parents.isdisjoint(self.optimised)
        self.ordered = [
            variable
            for variable, transform in spec.model.rvs_to_transforms.items()
            if any(
                isinstance(t, Ordered) for t in getattr(transform, "transform_list", [transform])
            )
        ]
        cost = OPTIMISER_COST if self.optimises_emissions else 1
        self.effort = float(np.clip(FULL_EFFORT_STEPS / target.n_steps / cost, 1 / 3, 1))

    def sorted_states(self, labels: np.ndarray, by_spread: bool) -> np.ndarray:
        """The N states of (T,) labels, by the rising mean or mean square of the first reading."""
        n_states = self.target.n_states
        reading = self.features[:, :1].sum(axis=1)  # zero if there is none
        if by_spread:
            reading = reading**2
        counts = np.bincount(labels, minlength=n_states) + 1e-9
        return np.argsort(np.bincount(labels, reading, n_states) / counts)


class Search:
    """One search from `values`, which leaves the variables in `held` as they are."""

    def __init__(
        self, space: SearchSpace, values: Values, held: Collection[Variable], random: Randomness
    ) -> None:
        self.space, self.random = space, random
        self.target = target = space.target
        # An ordered variable needs an initial value just to be valid, so that says nothing.
        held = [variable for variable in held if variable not in space.ordered]
        self.held = {v.name: values[v.name] for v in held}
        # Clusters are named after the start's log emissions only if the names matter.
        self.any_names_do = target.symmetry.complete and not held
        self.start = start = target.new_state(values, emissions=not self.any_names_do)
        updates = target.conjugacy.updates([v for v in target.conjugacy.variables if v not in held])
        self.chain_updates = [u for u in updates if u.variables[0] in space.chain_parents]
        self.emission_updates = [u for u in updates if u not in self.chain_updates]
        optimised = [variable for variable in space.optimised if variable not in held]
        self.optimiser = (
            Optimiser(target.density, optimised) if target.density and optimised else None
        )
        # Where a stay goes, (N, N), averaged over groups and ages.
        self.weights = start.chain.weights.mean(axis=(0, 1)) * (1 - np.eye(target.n_states))
        self.weights /= np.maximum(self.weights.sum(axis=1, keepdims=True), 1e-300)
        self.best_score = -np.inf

    def run(self) -> GibbsState:
        """Return the best mode that was found."""
        target, effort = self.target, self.space.effort
        labellings = first_labellings(self.space.features, target.n_states, self.random.rng)
        candidates = [
            self._attempt(self._from_labels, self._named(labels), mean_stay, 5)
            for labels, mean_stay in islice(labellings, round(16 * effort))
        ]
        leaders = sorted(candidates, key=lambda each: -each.score)[: round(4 * effort)]
        candidates = [self._attempt(self._sweep, each.values, 10) for each in leaders]
        self.best_score, values = self._split_and_merge(max(candidates, key=lambda c: c.score))
        state = target.with_values(self.start, values)
        if self.best_score == -np.inf:
            return redraw_path(target, state, self.random)  # says where the data are impossible
        if self.held or self.any_names_do:
            return state
        return self._best_numbering(state)

    def renumber(self, state: GibbsState, pivot: np.ndarray) -> Values:
        """The mode that `run` returned, numbered like the (T,) `pivot` if that costs no density."""
        target, symmetry = self.target, self.target.symmetry
        matches = agreement(pivot, state.path, target.n_states)
        order = best_match(matches)
        if not symmetry.holds(order):
            # With a variable per state, say, nothing can be permuted, but it can be fitted again.
            refit = self._attempt(self._from_labels, np.argsort(order)[state.path], MEAN_STAY, 5)
            refit = self._attempt(self._sweep, refit.values, 10)
            noise = 2 * np.sqrt(target.n_states) + 2
            allowance = 0 if target.spec.ordering is None else ORDER_BY_NATS
            if refit.score > self.best_score - noise - allowance:
                return refit.values
        return symmetry.permute(target.values(state), symmetry.best_order(matches))

    def _best_numbering(self, state: GibbsState) -> GibbsState:
        """Swap pairs of states for as long as that raises the density."""
        n_states = self.target.n_states
        for pair in combinations(range(n_states), 2):
            outcome = propose_order(self.target, state, swap_order(n_states, *pair), 1e-6)
            if outcome.accepted:
                return self._best_numbering(outcome.state)
        return state

    def _named(self, labels: np.ndarray) -> np.ndarray:
        """Give (T,) cluster labels the numbers of the states that they most resemble."""
        rng = self.random.rng
        if self.space.ordered:
            by_spread = rng.random() < 0.3
            return np.argsort(self.space.sorted_states(labels, by_spread))[labels]
        if self.any_names_do:
            return labels
        return name_clusters(labels, self.start.log_emissions, self.weights, rng)

    def _attempt(self, stage: Callable[..., Candidate], *arguments: Any) -> Candidate:
        """Run a stage. If it fails, the result is the start, with a score of -inf."""
        # A poor labelling can fit parameters that fail.
        with suppress(ValueError):
            candidate = stage(*arguments)
            if np.isfinite(candidate.score):
                return candidate
        return Candidate(-np.inf, self.target.values(self.start))

    def _fit(self, state: GibbsState, updates: Sequence[Update], optimise: bool = False) -> Values:
        """The state's values after the optimiser, if asked, and `updates` have fitted its path."""
        values = self.target.values(state)
        if optimise and self.optimiser:
            self.optimiser.improve(values, state.path)
        for update in updates:
            update.redraw(values, state, self.random, overrelax=False)
        return values

    def _sticky_chain(self, mean_stay: float) -> Parameters:
        """A plain HMM that leaves each state at the rate 1 / `mean_stay`."""
        chain, n_states = self.start.chain, self.target.n_states
        leaving = self.weights / mean_stay
        transitions = leaving + np.diag(1 - leaving.sum(axis=1))
        return NumericChain.from_inputs(
            ChainStructure.of_markov_chain(n_states),
            chain.initial.mean(axis=0)[None],
            transitions[None, None],
            np.ones((1, n_states, 1)),
            chain.group,
            np.diff(chain.bounds),
        ).parameters

    def _from_labels(self, labels: np.ndarray, mean_stay: float, rounds: int) -> Candidate:
        """Fit the emissions to (T,) labels under a sticky HMM, and then sweep the whole model."""
        target, known = self.target, self.target.known_states
        if known.size:
            possible = possible_states(known, target.n_states)
            # A label that is ruled out gives way to one of the possible states, at random.
            chosen = (possible * (1 + self.random.rng.random(possible.shape))).argmax(axis=1)
            labels = np.where(possible[np.arange(len(labels)), labels], labels, chosen)
        state = target.with_path(self.start, labels.astype(self.start.path.dtype))

        # Fixed, long stays let the states settle on regimes before they can chase noise.
        sticky, workspace = self._sticky_chain(mean_stay), state.scratch.workspace
        values = self._fit(state, self.emission_updates)
        state = target.with_parameters(state, values, emissions=False)
        for _ in range(rounds):
            values = self._fit(state, self.emission_updates, self.space.optimises_emissions)
            state = target.with_parameters(state, values)
            path, seed = np.empty_like(state.path), next_seed(self.random.stream)
            draw_path(sticky, state.log_emissions, known, workspace, seed, path)
            state = target.with_path(state, path)

        state = nearest_possible_path(target, state, self.random)
        values = self._fit(state, [*self.chain_updates, *self.chain_updates])
        del state  # and its (T, N) log emissions, before the sweeps make their own
        return self._sweep(values, rounds + 1)

    def _sweep(self, values: Values, rounds: int) -> Candidate:
        """Alternate between fitting all parameters and drawing the path; score the later half."""
        target, updates, scores = self.target, self.chain_updates + self.emission_updates, []
        state = target.with_values(self.start, values, emissions=False)
        for _ in range(rounds):
            state = target.with_parameters(state, self._fit(state, updates, optimise=True))
            state = redraw_path(target, state, self.random)
            scores.append(state.log_likelihood + sum(target.log_prior(state)))
        return Candidate(float(np.mean(scores[rounds // 2 :])), target.values(state))

    def _split_and_merge(self, best: Candidate) -> Candidate:
        """Try `rearrangements` of the best candidate, and begin again from each that beats it."""
        if best.score == -np.inf:
            return best
        n = self.target.n_states
        patience = round(min(n * (n - 2), 30) * self.space.effort**2)
        budget = 3 * patience
        while budget > 0:
            state = self.target.with_values(self.start, best.values)
            labellings = rearrangements(
                state.path, state.log_emissions, self.space.features, self.random.rng
            )
            del state
            for labels in islice(labellings, min(patience, budget)):
                budget -= 1
                rival = self._attempt(self._from_labels, self._named(labels), MEAN_STAY, 2)
                if rival.score > best.score - 5 * n:  # near enough to catch up once it settles
                    rival = self._attempt(self._sweep, rival.values, 8)
                if rival.score > best.score + np.sqrt(n):
                    best = rival
                    break
            else:
                break
        return best
