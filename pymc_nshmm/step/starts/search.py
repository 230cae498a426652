"""Find the best modes to start in. Nothing here need be exact: it only picks the first draws.

Labellings come from the `collapsed` search, and from rough clusterings. Each is fitted, swept and
scored under the model itself, until several have reached the best score. The best then tries
merging two states to split another, which finds what only the model can see, such as states that
differ in their stays.
"""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import combinations, islice
from typing import Any

import numpy as np
from pymc.distributions.transforms import Ordered
from pytensor.graph.basic import Variable

from pymc_nshmm.inference import possible_states
from pymc_nshmm.randomness import Randomness
from pymc_nshmm.spec.dependence import density_parents, value_parents
from pymc_nshmm.spec.evaluate import Values
from pymc_nshmm.spec.symmetry import best_match, swap_order
from pymc_nshmm.step.moves.swap import propose_order
from pymc_nshmm.step.moves.whole_path import redraw_path
from pymc_nshmm.step.starts.collapsed import collapsed_labellings
from pymc_nshmm.step.starts.features import features
from pymc_nshmm.step.starts.forward import forward_labellings
from pymc_nshmm.step.starts.labellings import (
    KINDS,
    agreement,
    first_labellings,
    name_clusters,
    rearrangements,
)
from pymc_nshmm.step.starts.modes import Mode, has_free_count, mode_score, sweeps_to_score
from pymc_nshmm.step.starts.optimiser import CHANGE_PENALTY, Optimiser
from pymc_nshmm.step.starts.segmenter import Segmenter
from pymc_nshmm.step.starts.surrogates import surrogates
from pymc_nshmm.step.state import GibbsState
from pymc_nshmm.step.target import Target
from pymc_nshmm.step.updates.update import Update

FULL_EFFORT_STEPS = 20_000  # longer series make their modes plain, and their sweeps slow
OPTIMISER_COST = 4  # of a sweep that optimises emission parameters, in conjugate sweeps
ORDER_BY_NATS = 20.0  # priors that prefer another numbering by less than this yield to `order_by`
MEAN_STAY = 20  # assumed at first of a labelling that comes from a fitted path
CONFIRMATIONS = 4  # labellings that must reach the best score for the rest to go untried
MOST_MODES = 4
HOPELESS = 100.0  # nats below the best, from which a mode is not worth a chain's tuning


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
    emission_parents : set of Variable
        The parameters of the readings' distributions.
    optimised : list of Variable
        The parameters with a gradient and no exact update, of the chain or the readings.
    optimises_emissions : bool
        Whether the readings' distributions have any of those.
    ordered : list of Variable
        Those with an ordered transform.
    effort : float
        From 1/3 to 1: the share of the rough labellings that may be tried.
    """

    def __init__(self, target: Target, seed: np.random.SeedSequence) -> None:
        self.target, self._seed, spec = target, seed, target.spec
        self.emission_parents = set().union(*map(density_parents, spec.dependents))
        fitted = value_parents(spec.chain_inputs) | self.emission_parents
        fitted -= {*target.conjugacy.claimed}
        self.optimised = (
            [v for v in target.density.variables if v in fitted] if target.density else []
        )
        self.optimises_emissions = not self.emission_parents.isdisjoint(self.optimised)
        self.ordered = [
            variable
            for variable, transform in spec.model.rvs_to_transforms.items()
            if any(
                isinstance(t, Ordered) for t in getattr(transform, "transform_list", [transform])
            )
        ]
        cost = OPTIMISER_COST if self.optimises_emissions else 1
        self.effort = float(np.clip(FULL_EFFORT_STEPS / target.n_steps / cost, 1 / 3, 1))
        chain = target.chain_term.example
        minimum = int(spec.structure.min_durations[: spec.n_running].min())
        self.segmenter = Segmenter(chain.bounds, minimum, bool(chain.ongoing))

    @cached_property
    def features(self) -> np.ndarray:
        """(T, F) the readings as numbers, to cluster."""
        return features(self.target.spec)

    @cached_property
    def collapsed_labellings(self) -> list[np.ndarray]:
        """The (T,) labellings that the collapsed search finds best, under each surrogate."""
        target, rng, found = self.target, np.random.default_rng(self._seed), []
        arguments = self.segmenter, self.features, target.n_states, has_free_count(target), rng
        # Readings on wildly different scales can leave a Gram matrix short of definite.
        with suppress(np.linalg.LinAlgError), np.errstate(all="ignore"):
            for surrogate in surrogates(target.spec):
                found += collapsed_labellings(surrogate, *arguments)
        return [labels.astype(np.int16) for labels in found]

    def sorted_states(self, labels: np.ndarray, by_spread: bool) -> np.ndarray:
        """The N states of (T,) labels, by the rising mean or mean square of the first reading.

        Those that are not used come last.
        """
        n_states = self.target.n_states
        reading = self.features[:, :1].sum(axis=1)  # zero if there is none
        if by_spread:
            reading = reading**2
        counts = np.bincount(labels, minlength=n_states)
        means = np.bincount(labels, reading, n_states) / np.maximum(counts, 1)
        return np.lexsort((means, counts == 0))


class Search:
    """One search from `values`, which leaves the variables in `held` as they are."""

    def __init__(
        self, space: SearchSpace, values: Values, held: Collection[Variable], random: Randomness
    ) -> None:
        self.space, self.random, self.holds_any = space, random, bool(held)
        self.target = target = space.target
        # Clusters are named after the start's log emissions only if the names matter.
        self.any_names_do = target.symmetry.complete and not held
        self.start = start = target.new_state(values, emissions=not self.any_names_do)
        updates = target.conjugacy.updates([v for v in target.conjugacy.variables if v not in held])
        self.emission_updates = [u for u in updates if u.variables[0] in space.emission_parents]
        self.chain_updates = [u for u in updates if u not in self.emission_updates]
        optimised = [variable for variable in space.optimised if variable not in held]
        self.optimiser = (
            Optimiser(target.density, optimised) if target.density and optimised else None
        )
        # Where a stay goes, (N, N), averaged over groups and ages.
        moves = start.chain.weights.mean(axis=(0, 1))
        self.weights = _normalised(moves * (1 - np.eye(target.n_states)))
        self.noise = 2 + (target.layout.size / 2) ** 0.5  # in the score of a few sweeps

    def run(self) -> list[Mode]:
        """Return the best few modes that were found, the best first. Some may be the same."""
        if (evident := self._from_structure()) and evident[0].score > -np.inf:
            return evident[:1]
        found, is_plain = self._fitted_labellings()
        if found[0].score == -np.inf:
            state = self.target.with_values(self.start, found[0].values)
            state = redraw_path(self.target, state, self.random)  # says what is impossible
            return [Mode(-np.inf, self.target.values(state))]
        if not is_plain and len(hopeful := _hopeful(found)) > 1:
            found = _best_first([self._settled(mode, 10) for mode in hopeful])
        best = self._split_and_merge(found[0], is_plain)
        # The best of several noisy scores is too high, and chains will be measured against it.
        best = self._settled(best, 2 * sweeps_to_score(self.target))
        return _hopeful(_best_first([best, *found[1:]]))

    def _from_structure(self) -> list[Mode]:
        """Fit the labellings that leave nothing to search for: known states, or states in turn."""
        target = self.target
        if target.only_path is not None:
            return [self._attempt(self._from_labels, target.only_path, None, 1)]
        in_turn = forward_labellings(
            self.start.chain, target.spec.n_running, target.spec.timeline.ended
        )
        return _best_first([self._attempt(self._from_labels, x, None, 14) for x in in_turn])

    def _fitted_labellings(self) -> tuple[list[Mode], bool]:
        """The best few modes that labellings lead to, and whether more could hardly do better."""
        space, target = self.space, self.target
        collapsed = _best_first(
            [
                self._attempt(self._from_labels, self._named(x), None, 5)
                for x in space.collapsed_labellings
            ]
        )
        if has_free_count(target) and collapsed and collapsed[0].score > -np.inf:
            return collapsed[:1], True  # a rough labelling would use every state
        rough: list[Mode] = []
        labellings = first_labellings(space.features, target.n_states, self.random.rng)
        for labels, mean_stay in islice(labellings, round(len(KINDS) * space.effort)):
            rough.append(self._attempt(self._from_labels, self._named(labels), mean_stay, 5))
            found = _best_first(collapsed + rough)[:MOST_MODES]
            confirmations = sum(mode.score > found[0].score - self.noise for mode in found)
            are_outclassed = all(mode.score < found[0].score - HOPELESS for mode in rough)
            if confirmations >= CONFIRMATIONS or (len(rough) >= CONFIRMATIONS and are_outclassed):
                return found, True
        return found, False

    def _settled(self, mode: Mode, rounds: int) -> Mode:
        """The mode in its best numbering, with a score from fresh sweeps."""
        values = mode.values
        if not (self.holds_any or self.any_names_do):
            state = self._best_numbering(self.target.with_values(self.start, values))
            values = self.target.values(state)
        settled = self._attempt(self._sweep, values, rounds)
        return settled if settled.score > -np.inf else mode

    def renumbered(self, mode: Mode, pivot: np.ndarray) -> Mode:
        """The mode, numbered like the (T,) `pivot` if that costs no density."""
        target, symmetry = self.target, self.target.symmetry
        path = mode.values[target.spec.path.name]
        matches = agreement(pivot, path, target.n_states)
        order = best_match(matches)
        if not symmetry.holds(order):
            # With a variable per state, say, nothing can be permuted, but it can be fitted again.
            refit = self._attempt(self._from_labels, np.argsort(order)[path], None, 5)
            refit = self._attempt(self._sweep, refit.values, 10)
            allowance = 0 if target.spec.ordering is None else ORDER_BY_NATS
            if refit.score > mode.score - self.noise - allowance:
                return refit
        return mode._replace(values=symmetry.permute(mode.values, symmetry.best_order(matches)))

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

    def _attempt(self, stage: Callable[..., Mode], *arguments: Any) -> Mode:
        """Run a stage. If it fails, the result is the start, with a score of -inf."""
        # A poor labelling can fit parameters that fail.
        with suppress(ValueError):
            mode = stage(*arguments)
            if np.isfinite(mode.score):
                return mode
        return Mode(-np.inf, self.target.values(self.start))

    def _fit(self, state: GibbsState, updates: Sequence[Update], optimise: bool = False) -> Values:
        """The state's values after the optimiser, if asked, and `updates` have fitted its path."""
        values = self.target.values(state)
        if optimise and self.optimiser:
            self.optimiser.improve(values, state.path)
        for update in updates:
            update.redraw(values, state, self.random, overrelax=False)
        return values

    def _sticky_path(self, state: GibbsState, mean_stay: float) -> np.ndarray:
        """The best path of a plain HMM that leaves each state at the rate 1 / `mean_stay`."""
        weights, initial = self.weights, self.start.chain.initial.mean(axis=0)
        if has_free_count(self.target):  # unused states would make every switch dearer
            is_used = np.bincount(state.path, minlength=len(initial)) > 0
            weights, initial = _normalised(weights * is_used), initial * is_used
        with np.errstate(divide="ignore"):
            costs, first_costs = np.log(max(mean_stay - 1, 1)) - np.log(weights), -np.log(initial)
        np.fill_diagonal(costs, costs.min())  # never pays, but spares the recursion most pairs
        path = self.space.segmenter.best_path(state.log_emissions, costs, first_costs)
        return path.astype(state.path.dtype)

    def _from_labels(self, labels: np.ndarray, mean_stay: float | None, rounds: int) -> Mode:
        """Fit the emissions to (T,) labels, and then sweep the whole model.

        Labels that are only rough come with a `mean_stay`, and are first improved under it.
        """
        target, known = self.target, self.target.known_states
        if known.size:
            possible = possible_states(known, target.n_states)
            # A label that is ruled out gives way to one of the possible states, at random.
            chosen = (possible * (1 + self.random.rng.random(possible.shape))).argmax(axis=1)
            labels = np.where(possible[np.arange(len(labels)), labels], labels, chosen)
        state = target.with_path(self.start, labels.astype(self.start.path.dtype))
        values = self._fit(state, self.emission_updates)
        state = target.with_parameters(state, values, emissions=False)
        for _ in range(rounds if mean_stay else 2):
            values = self._fit(state, self.emission_updates, self.space.optimises_emissions)
            state = target.with_parameters(state, values)
            if mean_stay:  # fixed, long stays let the states settle before they can chase noise
                state = target.with_path(state, self._sticky_path(state, mean_stay))

        state = nearest_possible_path(target, state, self.random)
        values = self._fit(state, [*self.chain_updates, *self.chain_updates])
        del state  # and its (T, N) log emissions, before the sweeps make their own
        return self._sweep(values, rounds + 1)

    def _sweep(self, values: Values, rounds: int) -> Mode:
        """Alternate between fitting all parameters and drawing the path; score the later half."""
        target, updates, scores = self.target, self.chain_updates + self.emission_updates, []
        state = target.with_values(self.start, values, emissions=False)
        for done in range(rounds):
            state = target.with_parameters(state, self._fit(state, updates, optimise=True))
            state = redraw_path(target, state, self.random)
            if done < rounds // 2:
                halfway = state.path
            else:
                scores.append(mode_score(target, state))
        wander = float(np.mean(state.path != halfway))
        return Mode(float(np.mean(scores)), target.values(state), wander)

    def _split_and_merge(self, best: Mode, is_plain: bool) -> Mode:
        """Try `rearrangements` of the best mode, and begin again from each that beats it."""
        n = self.target.n_states
        patience = round(min(n * (n - 2), 3 if is_plain else 20) * self.space.effort)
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
                if rival.score > best.score + self.noise / 2:
                    best = rival
                    break
            else:
                break
        return best


def _normalised(weights: np.ndarray) -> np.ndarray:
    """Rows that sum to 1, but for those of zeros."""
    return weights / np.maximum(weights.sum(axis=1, keepdims=True), 1e-300)


def _best_first(modes: list[Mode]) -> list[Mode]:
    return sorted(modes, key=lambda mode: -mode.score)


def _hopeful(modes: list[Mode]) -> list[Mode]:
    """Those of `modes`, the best first, that might yet prove as good as it."""
    return [mode for mode in modes if mode.score > modes[0].score - HOPELESS]
