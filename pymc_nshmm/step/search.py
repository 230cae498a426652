"""Find a good mode to start in. Nothing here need be exact: it only picks the first draw.

Rough labellings of several kinds are each improved under a sticky HMM, the best are run under
the model itself, and the winner tries merging two states to split another.
"""

from collections.abc import Collection, Iterator
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from pytensor.graph.basic import Variable

from pymc_nshmm.chain import Chain
from pymc_nshmm.graph.evaluate import Values
from pymc_nshmm.graph.selection import value_parents
from pymc_nshmm.graph.symmetry import swap_order
from pymc_nshmm.kernels.counts import score_counts
from pymc_nshmm.kernels.variates import next_seed
from pymc_nshmm.passes import draw_path
from pymc_nshmm.step.features import cluster, features, random_stays, windows
from pymc_nshmm.step.optimiser import Optimiser
from pymc_nshmm.step.sampler import Sampler

# Window widths to cluster, with or without their spread; a negative width is a mean random stay.
STARTS = [
    (9, False), (1, False), (5, True), (-20, False), (21, True), (3, False),
    (27, False), (-60, False), (11, True), (81, False), (1, False), (-8, False),
]  # fmt: skip


class Found(NamedTuple):
    score: float
    values: Values


def agreement(wanted: np.ndarray, present: np.ndarray, n_states: int) -> np.ndarray:
    """How many steps have each wanted label (rows) and each present one (columns)."""
    pairs = wanted.astype(np.int64) * n_states + present
    return np.bincount(pairs, minlength=n_states**2).reshape(n_states, n_states)


class Search:
    def __init__(self, sampler: Sampler) -> None:
        self.sampler, plan, reading = sampler, sampler.plan, sampler.reading
        self.n_steps, self.n_states = plan.likelihood.shape
        self.features = features(reading, plan.example)
        # Long series make modes plain, and sweeps dear.
        self.effort = float(np.clip(2e5 / (self.n_steps * 3), 0.34, 1))
        inputs = [
            v.owner.inputs if v in reading.model.rvs_to_values else [v] for v in reading.dependents
        ]
        read = value_parents(part for parts in inputs for part in parts)
        self.for_readings = self._optimiser(read, reading.dependents)
        self.for_chain = self._optimiser(plan.chain_parents - read, [reading.path])

    def _optimiser(self, parents: set[Variable], children: list[Variable]) -> list[Any]:
        plan, reading = self.sampler.plan, self.sampler.reading
        variables = [
            v
            for v in reading.model.free_RVs
            if v in parents and v not in plan.variables and v.dtype == "float64"
        ]
        try:
            return [Optimiser(variables, children, reading)] if variables else []
        except (NotImplementedError, TypeError):
            return []  # no gradient: those variables start where PyMC puts them

    def run(self, start: Values, held: Collection[Variable]) -> Values:
        """Search from `start`, leaving the variables in `held` as they are."""
        sampler, plan = self.sampler, self.sampler.plan
        updates = plan.updates([v for v in plan.conjugate_variables if v not in held])
        on_chain = [u for u in updates if u.variables[0] in plan.chain_parents]
        self.fit_readings = [u for u in updates if u not in on_chain] + self.for_readings
        self.fit_chain = on_chain + self.for_chain
        self.start, self.held = start, {v.name: start[v.name] for v in held}
        sampler.load(start)
        sampler.read()
        self.start_table, self.start_weights = (
            sampler.table.copy(),
            sampler.chain.p.weights.mean((0, 1)),
        )

        starts = STARTS[: round(len(STARTS) * self.effort)]
        rough = [
            self._attempt(self._improve_roughly, self._labelling(*kind), max(abs(kind[0]), 10))
            for kind in starts
        ]
        rough.sort(key=lambda found: -found.score)
        # A sticky HMM cannot rank modes that differ in their durations, so keep several.
        keep = rough[: max(2, round(4 * self.effort))]
        best = max(
            (self._attempt(self._settle, found.values) for found in keep), key=lambda f: f.score
        )
        best = self._split_and_merge(best)
        sampler.load(best.values)
        sampler.read()
        if best.score == -np.inf:
            sampler.draw_path()  # says at which step the data are impossible
        elif not held and not sampler.symmetry.complete:
            pairs = list(combinations(range(self.n_states), 2))
            while any([sampler.swap(swap_order(self.n_states, *pair), 0.0) for pair in pairs]):
                pass
        return sampler.snapshot()

    def _attempt(self, stage: Any, *arguments: Any) -> Found:
        try:
            found = stage(*arguments)
        except (ValueError, np.linalg.LinAlgError):
            return Found(-np.inf, self.start)  # a poor labelling can fit parameters that fail
        return found if np.isfinite(found.score) else Found(-np.inf, self.start)

    def _labelling(self, width: int, spread: bool) -> np.ndarray:
        rng = self.sampler.random.rng
        if width < 0:
            return random_stays(
                self.n_steps, self.n_states, min(-width, self.n_steps / self.n_states), rng
            )
        return cluster(windows(self.features, width, spread), self.n_states, rng)

    def _fit(self, updates: list[Any]) -> None:
        self.sampler.update(updates)
        self.sampler.values |= self.held

    def _name_clusters(self, labels: np.ndarray) -> np.ndarray:
        """Number the clusters to suit what tells the model's states apart, if anything does."""
        if self.sampler.symmetry.complete:
            return labels
        n, table = self.n_states, self.start_table
        with np.errstate(invalid="ignore"):
            regret = np.nan_to_num(table - table.max(axis=1, keepdims=True)).clip(-20)
        fit = np.array([np.bincount(labels, regret[:, state], n) for state in range(n)])
        switches = agreement(labels[:-1], labels[1:], n) * (1 - np.eye(n))
        log_weights = np.log(self.start_weights + 1e-3)

        def merit(order: np.ndarray) -> float:
            return fit[range(n), order].sum() + (switches[np.ix_(order, order)] * log_weights).sum()

        order = self.sampler.random.rng.permutation(n)
        while True:
            best = max(
                (order[swap_order(n, i, j)] for i in range(n) for j in range(i + 1)), key=merit
            )
            if merit(best) <= merit(order) + 1e-9:
                return np.argsort(order)[labels]
            order = best

    def _improve_roughly(self, labels: np.ndarray, mean_stay: float, rounds: int = 5) -> Found:
        sampler, n = self.sampler, self.n_states
        sampler.load(
            self.start
            | {sampler.reading.path.name: self._name_clusters(labels).astype(sampler.path.dtype)}
        )
        transitions = np.eye(n) * (1 - 1 / mean_stay) + 1 / mean_stay / n
        p = Chain.markov(np.full(n, 1 / n), transitions).parameters(
            self.n_steps, np.diff(sampler.chain.p.bounds)
        )
        known = sampler.chain.known_states
        if known.size:
            sampler.path[known >= 0] = known[known >= 0]
        self._fit([update for update in self.fit_readings if not isinstance(update, Optimiser)])
        messages = sampler.messages
        for _ in range(rounds):
            self._fit(self.fit_readings)
            sampler.read()
            draw_path(
                p, sampler.table, known, messages, next_seed(sampler.random.stream), sampler.path
            )
            counts = agreement(sampler.path[:-1], sampler.path[1:], n) + 3 * n * transitions
            p.weights[0, 0] = counts / counts.sum(axis=1, keepdims=True)
        return Found(messages.log_likelihoods.sum(), sampler.snapshot())

    def _settle(self, values: Values, rounds: int = 10) -> Found:
        """Fit the model to a labelling that it may not allow, then sweep."""
        sampler = self.sampler
        labels = self._name_clusters(values[sampler.reading.path.name]).astype(sampler.path.dtype)
        sampler.load(values | {sampler.reading.path.name: labels})
        self._fit(self.fit_readings)
        if not np.isfinite(score_counts(sampler.chain.p, sampler.chain.counts)):
            sampler.table[:] = np.where(labels[:, None] == np.arange(self.n_states), 0.0, -5.0)
            sampler.draw_path()
        for _ in range(3):
            self._fit([update for update in self.fit_chain if not isinstance(update, Optimiser)])
        scores = []
        for _ in range(rounds):
            self._fit(self.fit_chain + self.fit_readings)
            sampler.read()
            scores.append(sampler.draw_path() + sum(sampler.log_prior()))
        return Found(float(np.mean(scores[rounds // 2 :])), sampler.snapshot())

    def _rearrangements(self, found: Found) -> Iterator[np.ndarray]:
        """Labellings with one state's steps given to the others, and its label to half of one."""
        sampler, n, rng = self.sampler, self.n_states, self.sampler.random.rng
        sampler.load(found.values)
        sampler.read()
        path, table = sampler.path.copy(), np.nan_to_num(sampler.table).clip(-1e9)
        fit = np.array([np.bincount(path, table[:, state], n) for state in range(n)]).T
        loss = np.diag(fit)[:, None] - fit + np.diag(np.full(n, np.inf))
        splits = []
        for state in range(n):
            steps = np.flatnonzero(path == state)
            if len(steps) > 3:
                points = windows(self.features[steps], int(rng.choice([3, 9])), rng.random() < 0.3)
                half = cluster(points, 2, rng) == 1
                # A state that holds two has long runs in each half.
                runs = np.count_nonzero(half[1:] != half[:-1]) + 1
                gain = (
                    min(half.sum(), (~half).sum()) / runs * self.features[steps].var(axis=0).sum()
                )
                splits.append((-gain, state, steps[half]))
        splits.sort(key=lambda split: split[0])
        spares = np.argsort(loss.min(axis=1))
        ranks = sorted(np.ndindex(min(n, 3), len(splits)), key=lambda rank: 2 * rank[0] + rank[1])
        for spare, (_, state, steps) in ((spares[i], splits[j]) for i, j in ranks):
            if state != spare:
                labels = np.where(path == spare, loss[spare].argmin(), path)
                labels[steps] = spare
                yield labels

    def _split_and_merge(self, best: Found) -> Found:
        patience = max(1, round(min(self.n_states, 8) * self.effort))
        for _ in range(2 * self.n_states if self.n_states > 2 and best.score > -np.inf else 0):
            for _, labels in zip(range(patience), self._rearrangements(best), strict=False):
                rough = self._attempt(self._improve_roughly, labels, 10, 2)
                found = self._attempt(self._settle, rough.values, 6)
                if found.score > best.score + 3:
                    best = found
                    break
            else:
                break
        return best
