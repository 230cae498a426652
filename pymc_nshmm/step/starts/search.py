"""Find a good mode to start in. Nothing here need be exact: it only picks the first draw.

Rough labellings of several kinds are each improved under a sticky HMM, and then under the model
itself. The best then tries merging two states to split another, until that stops paying.
"""

from collections.abc import Callable, Collection
from itertools import combinations, islice
from typing import Any, NamedTuple

import numpy as np
from pymc.distributions.transforms import Ordered
from pytensor.graph.basic import Variable

from pymc_nshmm.inference import ChainStructure, NumericChain, draw_path
from pymc_nshmm.kernels.conjugate.variates import next_seed
from pymc_nshmm.spec.dependence import density_parents
from pymc_nshmm.spec.evaluate import Values
from pymc_nshmm.spec.symmetry import best_match, swap_order
from pymc_nshmm.step.sampler import Sampler
from pymc_nshmm.step.starts.features import features
from pymc_nshmm.step.starts.labellings import (
    agreement,
    first_labellings,
    name_clusters,
    rearrangements,
)
from pymc_nshmm.step.starts.optimiser import Optimiser

FULL_EFFORT_STEPS = 20_000  # longer series make their modes plain, and their sweeps dear
ORDER_BY_NATS = 20.0  # priors that prefer another numbering by less than this yield to `order_by`


class Found(NamedTuple):
    score: float
    values: Values


class Search:
    def __init__(self, sampler: Sampler) -> None:
        self.sampler, plan, spec = sampler, sampler.plan, sampler.spec
        self.n_steps, self.n_states = plan.likelihood.shape
        self.features = features(spec, plan.example)
        read = set().union(*map(density_parents, spec.dependents))
        self.for_readings = self._optimiser(read, spec.dependents)
        self.for_chain = self._optimiser(plan.chain_parents - read, [spec.path])
        self.ordered = [
            variable
            for variable, transform in spec.model.rvs_to_transforms.items()
            if any(
                isinstance(t, Ordered) for t in getattr(transform, "transform_list", [transform])
            )
        ]
        dearness = 10 if self.for_readings else 1
        self.effort = float(np.clip(FULL_EFFORT_STEPS / self.n_steps / dearness, 1 / 3, 1))

    def _optimiser(self, parents: set[Variable], children: list[Variable]) -> list[Any]:
        plan, spec = self.sampler.plan, self.sampler.spec
        variables = [
            v
            for v in spec.model.free_RVs
            if v in parents and v not in plan.variables and v.dtype == "float64"
        ]
        try:
            return [Optimiser(variables, children, spec)] if variables else []
        except (NotImplementedError, TypeError):
            return []  # no gradient: those variables start where PyMC puts them

    def run(self, start: Values, held: Collection[Variable]) -> Values:
        """Search from `start`, leaving the variables in `held` as they are."""
        sampler, plan = self.sampler, self.sampler.plan
        # An ordered variable needs an initial value just to be valid, so that says nothing.
        held = [variable for variable in held if variable not in self.ordered]
        updates = plan.updates([v for v in plan.conjugate_variables if v not in held])
        self.on_chain = [u for u in updates if u.variables[0] in plan.chain_parents]
        self.on_readings = [u for u in updates if u not in self.on_chain]
        self.start, self.held = start, {v.name: start[v.name] for v in held}
        sampler.load(start)
        sampler.read()
        self.initial = sampler.chain.p.initial.mean(axis=0)
        self.moves = sampler.chain.p.weights.mean(axis=(0, 1)) * (1 - np.eye(self.n_states))
        self.moves /= np.maximum(self.moves.sum(axis=1, keepdims=True), 1e-300)
        self.start_table = None if sampler.symmetry.complete and not held else sampler.table.copy()

        labellings = first_labellings(self.features, self.n_states, sampler.random.rng)
        found = [
            self._attempt(self._from_labels, self._named(labels), mean_stay, 5)
            for labels, mean_stay in islice(labellings, round(16 * self.effort))
        ]
        leaders = sorted(found, key=lambda each: -each.score)[: round(4 * self.effort)]
        found = [self._attempt(self._sweep, each.values, 10) for each in leaders]
        self.best = best = self._split_and_merge(max(found, key=lambda each: each.score))
        sampler.load(best.values)
        sampler.read()
        if best.score == -np.inf:
            sampler.draw_path()  # says at which step the data are impossible
        elif not held and not sampler.symmetry.complete:
            orders = [
                swap_order(self.n_states, *ij) for ij in combinations(range(self.n_states), 2)
            ]
            while any(sampler.swap(order, threshold=1e-6) for order in orders):
                pass
        return sampler.snapshot()

    def renumber(self, values: Values, pivot: np.ndarray) -> Values:
        """The mode that `run` just found, numbered like `pivot` if that costs no density."""
        sampler, path = self.sampler, values[self.sampler.spec.path.name]
        matches = agreement(pivot, path, self.n_states)
        order = best_match(matches)
        if not sampler.symmetry.holds(order):
            # With a variable per state, say, nothing can be permuted, but it can be fitted again.
            found = self._attempt(self._from_labels, np.argsort(order)[path], 20, 5)
            found = self._attempt(self._sweep, found.values, 10)
            noise = 2 * np.sqrt(self.n_states) + 2
            allowance = 0 if sampler.spec.ordering is None else ORDER_BY_NATS
            if found.score > self.best.score - noise - allowance:
                return found.values
        return sampler.symmetry.permute(values, sampler.symmetry.best_order(matches))

    def sorted_states(self, labels: np.ndarray, by_spread: bool) -> np.ndarray:
        """The labels, from the lowest mean of the first reading, or the least spread, upwards."""
        reading = self.features[:, :1].sum(axis=1) ** (1 + by_spread)
        counts = np.bincount(labels, minlength=self.n_states) + 1e-9
        return np.argsort(np.bincount(labels, reading, self.n_states) / counts)

    def _named(self, labels: np.ndarray) -> np.ndarray:
        rng = self.sampler.random.rng
        if self.ordered:
            return np.argsort(self.sorted_states(labels, by_spread=rng.random() < 0.3))[labels]
        if self.start_table is None:
            return labels
        return name_clusters(labels, self.start_table, self.moves, rng)

    def _attempt(self, stage: Callable[..., Found], *arguments: Any) -> Found:
        try:
            found = stage(*arguments)
        except ValueError:
            return Found(-np.inf, self.start)  # a poor labelling can fit parameters that fail
        return found if np.isfinite(found.score) else Found(-np.inf, self.start)

    def _fit(self, updates: list[Any]) -> None:
        self.sampler.update(updates)
        self.sampler.values |= self.held

    def _from_labels(self, labels: np.ndarray, mean_stay: float, rounds: int) -> Found:
        sampler, known = self.sampler, self.sampler.chain.known_states
        labels = np.where(known >= 0, known, labels) if known.size else labels
        sampler.load(self.start | {sampler.spec.path.name: labels.astype(sampler.path.dtype)})

        # Fixed, long stays let the states settle on regimes before they can chase noise.
        leaving = self.moves / mean_stay
        sticky = leaving + np.diag(1 - leaving.sum(axis=1))
        p = NumericChain.from_inputs(
            ChainStructure.of_markov_chain(self.n_states),
            self.initial[None],
            sticky[None, None],
            np.ones((1, self.n_states, 1)),
            sampler.chain.p.group,
            np.diff(sampler.chain.p.bounds),
        ).parameters
        self._fit(self.on_readings)
        for _ in range(rounds):
            self._fit(self.for_readings + self.on_readings)
            sampler.read()
            seed = next_seed(sampler.random.stream)
            draw_path(p, sampler.table, known, sampler.messages, seed, sampler.path)

        sampler.chain.count(sampler.path)
        sampler.mend_path()
        for _ in range(2):
            self._fit(self.on_chain)
        return self._sweep(sampler.values, rounds + 1)

    def _sweep(self, values: Values, rounds: int) -> Found:
        sampler, scores = self.sampler, []
        sampler.load(values)
        for _ in range(rounds):
            self._fit(self.on_chain + self.for_chain + self.for_readings + self.on_readings)
            sampler.read()
            scores.append(sampler.draw_path() + sum(sampler.log_prior()))
        return Found(float(np.mean(scores[rounds // 2 :])), sampler.snapshot())

    def _split_and_merge(self, best: Found) -> Found:
        sampler, n = self.sampler, self.n_states
        patience = round(min(n * (n - 2), 30) * self.effort**2)
        budget = 3 * patience if best.score > -np.inf else 0
        while budget:
            sampler.load(best.values)
            sampler.read()
            candidates = rearrangements(
                sampler.path.copy(), sampler.table, self.features, sampler.random.rng
            )
            for labels in islice(candidates, min(patience, budget)):
                budget -= 1
                found = self._attempt(self._from_labels, self._named(labels), 20, 2)
                if found.score > best.score - 5 * n:  # near enough to catch up once it settles
                    found = self._attempt(self._sweep, found.values, 8)
                if found.score > best.score + np.sqrt(n):
                    best = found
                    break
            else:
                break
        return best
