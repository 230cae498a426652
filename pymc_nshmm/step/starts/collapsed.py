"""Search over labellings alone, with the emission parameters integrated out.

With many parameters per state, a stay has fitted its own state's, so no update given those can
move it. Here a state is only its sufficient statistics under a conjugate `Surrogate`, and a
labelling's score is its log marginal likelihood, less a cost for each switch.

A descent starts from too many states and merges down, moving stays and pieces of stays on the way.
If a few descents agree, that is all. Otherwise the best is crossed with the others, and given new
states to merge down again, until that stops paying.
"""

from collections.abc import Iterator
from itertools import cycle
from typing import NamedTuple

import numpy as np
from scipy.special import betaln

from pymc_nshmm.step.starts.labellings import agreement, first_labellings
from pymc_nshmm.step.starts.marginals import ENTRIES_AT_ONCE, Surrogate
from pymc_nshmm.step.starts.segmenter import Segmenter

FIRST_DESCENTS, MOST_RESULTS = 3, 4
MOST_STEPS, EXCERPT = 16_000, 400  # a longer series is searched in excerpts of this length
MOST_STATES = 100  # at any stage, since merging compares all pairs
MOST_STAYS = 60  # whose pieces are tried in one pass
TARGETS = 3  # states in which each piece is scored exactly: those that predict it best
GAIN = 2.0  # nats; a smaller one is no progress
RUGGED = 50.0  # nats; while new descents all fall this far short, the search is more patient


class Labelling(NamedTuple):
    labels: np.ndarray  # (T,) from 0 to K - 1, all in use
    statistics: np.ndarray  # (K, S)
    marginals: np.ndarray  # (K,) log marginal likelihoods
    switch_cost: float  # in nats, of one more
    score: float

    @property
    def n_states(self) -> int:
        return len(self.marginals)


class Pieces(NamedTuple):
    """P runs of steps, each within one stay. They may overlap."""

    starts: np.ndarray
    stops: np.ndarray
    stay_starts: np.ndarray
    stay_stops: np.ndarray


class CollapsedSearch:
    """Labellings with `n_states` states or, if the number `is_free`, with at most that many."""

    def __init__(
        self,
        surrogate: Surrogate,
        segmenter: Segmenter,
        n_states: int,
        is_free: bool,
        rng: np.random.Generator,
    ) -> None:
        self.surrogate, self.segmenter, self.rng = surrogate, segmenter, rng
        self.n_states, self.is_free = n_states, is_free
        self._is_bound = np.zeros(segmenter.bounds[-1] + 1, bool)
        self._is_bound[segmenter.bounds] = True

    def run(self, features: np.ndarray) -> list[Labelling]:
        """The best local optima, in falling order. Starts cluster the (T, F) `features`."""
        starts = self._starts(features)
        found = [self.descend(next(starts)) for _ in range(FIRST_DESCENTS)]
        best = max(found, key=_score)
        if all(each.score > best.score - GAIN for each in found):
            return [best]
        for rival in found:
            if rival is not best:
                best = max(best, self.descend(self.crossed(best, rival)), key=_score)
        failures, shortfalls = 0, []
        for _ in range(4 * best.n_states):
            before, rival = best.score, self.descend(next(starts))
            found.append(best)
            best = max(best, rival, self.descend(self.crossed(best, rival)), key=_score)
            for _ in range(4):
                best = max(best, self.descend(self.with_births(best)), key=_score)
            failures = 0 if best.score > before + GAIN else failures + 1
            shortfalls.append(best.score - rival.score)
            patience = best.n_states if min(shortfalls[-5:]) > RUGGED else best.n_states // 2
            if failures > patience or (failures and shortfalls[-1] < GAIN):
                break
        distinct = {round(each.score): each for each in [*found, best]}.values()
        return sorted(distinct, key=_score, reverse=True)[:MOST_RESULTS]

    def _starts(self, features: np.ndarray) -> Iterator[np.ndarray]:
        """Endless labellings with too many states: clusters of windows, and the series cut up."""
        n_steps, n_states = len(features), self.n_states
        many = min(n_states + 10 if self.is_free else 2 * n_states + 2, MOST_STATES)
        while True:
            for (labels, _), cut in zip(first_labellings(features, many, self.rng), cycle([1, 0])):
                yield labels
                if cut:
                    count = min(int(self.rng.integers(many, 3 * many)), MOST_STATES)
                    yield (np.arange(n_steps) * count + self.rng.integers(n_steps)) // n_steps

    def scored(self, labels: np.ndarray) -> Labelling:
        """Score (T,) labels, which may skip numbers. Stays are geometric, and all moves alike."""
        counts = np.bincount(labels)
        labels = (np.cumsum(counts > 0) - 1)[labels]
        order = np.argsort(labels.astype(np.int16), kind="stable")
        ends = counts[counts > 0].cumsum().tolist()
        members = [order[low:high] for low, high in zip([0, *ends], ends, strict=False)]
        statistics = self.surrogate.statistics(members)
        marginals = self.surrogate.log_marginal(statistics)
        switches = np.count_nonzero((labels[1:] != labels[:-1]) & ~self._is_bound[1:-1])
        waits = max(len(labels) - switches * self.segmenter.minimum, switches)
        choice = np.log(max(len(ends), 2 if self.is_free else self.n_states) - 1)
        score = marginals.sum() + betaln(switches + 1, waits + 1) - switches * choice
        cost = np.log((waits + 1) / (switches + 1)) + choice
        return Labelling(labels, statistics, marginals, cost, score)

    def descend(self, labels: np.ndarray) -> Labelling:
        """Merge any (T,) labels down to the number of states, improving them along the way."""
        current = self.scored(labels)
        # These labels may break the minimum stay, or be so noisy that switches would come free.
        cost = max(current.switch_cost, np.log(5 * current.n_states))
        current = self.scored(self.segmenter.best_path(self._table(current), cost))
        while True:
            current = self.climb(current, 1)
            excess = current.n_states - self.n_states
            merged = self.merged(current, max(min(excess, 2), (excess + 1) // 2))
            if merged is current:
                return self.climb(current, 6)
            current = merged

    def climb(self, current: Labelling, rounds: int) -> Labelling:
        """Move pieces and then realign the whole path, for as long as that pays."""
        for _ in range(rounds):
            before, table = current.score, self._table(current)
            realigned = self.scored(self.segmenter.best_path(table, current.switch_cost))
            if realigned.n_states < current.n_states and realigned.score > before:
                current = realigned
                continue
            current = self.with_pieces_moved(max(current, realigned, key=_score), table)
            if current.score < before + GAIN:
                break
        return current

    def _table(self, current: Labelling) -> np.ndarray:
        return self.surrogate.log_predictive(current.statistics, current.labels)

    def merged(self, current: Labelling, at_least: int) -> Labelling:
        """Merge the cheapest pair `at_least` times; if the number is free, also while it gains."""
        n, labels = current.n_states, current.labels
        if n == 1 or (at_least <= 0 and not self.is_free):
            return current
        statistics, marginals = current.statistics.copy(), current.marginals.copy()
        within = ~self._is_bound[1:-1]
        switches = agreement(labels[:-1][within], labels[1:][within], n) * (1 - np.eye(n))
        switches += switches.T
        joint = np.full((n, n), -np.inf)  # the log marginal likelihood of each pair as one state
        first, second = np.triu_indices(n, 1)
        joint[first, second] = self._of_sums(statistics, first, statistics, second)
        names = np.arange(n)
        for left in range(n, 1, -1):
            gains = joint - marginals - marginals[:, None] + current.switch_cost * switches
            i, j = divmod(gains.argmax(), n)
            fewer_choices = switches.sum() / 2 * np.log((left - 1) / max(left - 2, 1))
            if n - left >= at_least and not (self.is_free and gains[i, j] + fewer_choices > 0):
                break
            statistics[i] += statistics[j]
            marginals[i], names[names == j] = joint[i, j], i
            switches[i] = switches[:, i] = switches[i] + switches[j]
            switches[j] = switches[:, j] = switches[i, i] = 0
            joint[j] = joint[:, j] = -np.inf
            others = np.flatnonzero((names == np.arange(n)) & (names != i))
            cells = np.minimum(others, i), np.maximum(others, i)
            joint[cells] = self.surrogate.log_marginal(statistics[others] + statistics[i])
            if self.is_free and n - left + 1 >= max(at_least, n // 3):
                break  # the rest are judged after the path has been realigned
        return current if (names == np.arange(n)).all() else self.scored(names[labels])

    def _of_sums(
        self, left: np.ndarray, rows: np.ndarray, right: np.ndarray, other_rows: np.ndarray
    ) -> np.ndarray:
        """The log marginal likelihoods of ``left[rows] + right[other_rows]``, a few at a time."""
        stride = max(ENTRIES_AT_ONCE // left.shape[1] // 2, 1)
        batches = (slice(low, low + stride) for low in range(0, len(rows), stride))
        sums = (left[rows[batch]] + right[other_rows[batch]] for batch in batches)
        return np.concatenate([[], *map(self.surrogate.log_marginal, sums)])

    def _pieces(self, labels: np.ndarray) -> Pieces:
        """Some stays, and a random head, tail and middle of each that leave long enough rests."""
        low, high = self.segmenter.stays(labels)
        chosen = self.rng.permutation(len(low))[:MOST_STAYS]
        low, high, minimum = low[chosen], high[chosen], self.segmenter.minimum
        early, late = np.sort(self.rng.integers(low, high, (2, len(low))), axis=0)
        starts = np.concatenate([low, low, late, early])
        stops = np.concatenate([high, early, high, late])
        low, high = np.tile(low, 4), np.tile(high, 4)
        rests = np.array([starts - low, high - stops])
        kept = (stops > starts) & ((rests == 0) | (rests >= minimum)).all(axis=0)
        return Pieces(starts[kept], stops[kept], low[kept], high[kept])

    def _taken_out(
        self, current: Labelling, starts: np.ndarray, stops: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The (P, S) statistics of pieces, and what each one's state gains by losing it."""
        moving = self.surrogate.statistics(list(map(slice, starts, stops, strict=True)))
        own, rows = current.labels[starts], np.arange(len(starts))
        rest = self._of_sums(current.statistics, own, -moving, rows)
        return moving, rest - current.marginals[own]

    def with_pieces_moved(self, current: Labelling, table: np.ndarray) -> Labelling:
        """Give stays and pieces of stays to other states, wherever that raises the score.

        The (T, K) `table` of predictive densities only says which states are worth trying.
        """
        labels, statistics, marginals, cost, _ = current
        if current.n_states == 1:
            return current
        starts, stops, stay_starts, stay_stops = self._pieces(labels)
        rows, own, states = np.arange(len(starts)), labels[starts], np.arange(current.n_states)
        # (P, K): at how many of its two ends a piece would join a neighbour in each state.
        joins = np.zeros((len(starts), len(states)))
        for edge, neighbour in ((starts, starts - 1), (stops, stops)):
            joins[rows, labels.take(neighbour, mode="clip")] += ~self._is_bound[edge]
        saved = cost * (joins - joins[rows, own, None])
        is_short = stops - starts < np.minimum(self.segmenter.minimum, stay_stops - stay_starts)
        saved[is_short[:, None] & (joins == 0)] = saved[rows, own] = -np.inf
        sums = np.vstack([np.zeros(len(states)), table.cumsum(axis=0)])
        promise = sums[stops] - sums[starts] + saved
        targets = np.argsort(-promise, axis=1)[:, : min(TARGETS, len(states) - 1)]

        moving, left = self._taken_out(current, starts, stops)
        pairs = targets.ravel(), moving, rows.repeat(targets.shape[1])
        joined = self._of_sums(statistics, *pairs).reshape(targets.shape) - marginals[targets]
        gains = left[:, None] + joined + saved[rows[:, None], targets]
        targets, gains = targets[rows, gains.argmax(axis=1)], gains.max(axis=1)
        if gains.max() <= 0:
            return current

        # Each move changes two states, so the later ones are scored again.
        labels, statistics, marginals = labels.copy(), statistics.copy(), marginals.copy()
        is_changed = np.zeros(len(labels), bool)
        for k in np.argsort(-gains)[: np.count_nonzero(gains > 0)]:
            if is_changed[max(starts[k] - 1, 0) : stops[k] + 1].any():
                continue
            both = [own[k], targets[k]]
            after = statistics[both] + [-moving[k], moving[k]]
            scores = self.surrogate.log_marginal(after)
            if scores.sum() - marginals[both].sum() + saved[k, targets[k]] > 0:
                statistics[both], marginals[both] = after, scores
                labels[starts[k] : stops[k]] = targets[k]
                is_changed[stay_starts[k] : stay_stops[k]] = True
        return self.scored(labels)

    def with_births(self, current: Labelling) -> np.ndarray:
        """(T,) labels with a few new states: the stays of one state, or pieces that fit badly."""
        labels, n = current.labels.copy(), current.n_states
        starts, stops, _, _ = self._pieces(labels)
        own = labels[starts]
        if self.rng.random() < 0.5:
            chosen = self.rng.permutation(np.flatnonzero(own == self.rng.choice(own)))[:6]
        else:
            moving, left = self._taken_out(current, starts, stops)
            gains = left + self.surrogate.log_marginal(moving)
            ranks = np.argsort(-gains / np.sqrt(stops - starts))
            chosen = self.rng.permutation(ranks[: max(len(ranks) // 4, 3)])[:3]
        for new, k in enumerate(chosen, n):
            labels[starts[k] : stops[k]] = new
        return labels

    def crossed(self, first: Labelling, second: Labelling) -> np.ndarray:
        """(T,) labels that part whatever either labelling parts, but for small overlaps."""
        pairs = agreement(first.labels, second.labels, n := max(first.n_states, second.n_states))
        names = np.arange(n * n).reshape(n, n)
        smallest = max(np.sort(pairs, axis=None)[-min(3 * n, n * n)], self.segmenter.minimum, 5)
        largest = names[np.arange(n), pairs.argmax(axis=1), None]
        return np.where(pairs >= smallest, names, largest)[first.labels, second.labels]


def _score(labelling: Labelling) -> float:
    return labelling.score


def collapsed_labellings(
    surrogate: Surrogate,
    segmenter: Segmenter,
    features: np.ndarray,
    n_states: int,
    is_free: bool,
    rng: np.random.Generator,
) -> list[np.ndarray]:
    """The best few distinct (T,) labellings. Of a long series, only excerpts are searched."""
    n_steps, length = len(features), max(EXCERPT, 10 * segmenter.minimum)
    count = max(MOST_STEPS // length, 4)
    if n_steps <= count * length:
        found = CollapsedSearch(surrogate, segmenter, n_states, is_free, rng).run(features)
        return [each.labels for each in found]
    firsts = np.linspace(0, n_steps - length, count).astype(int)
    steps = (firsts[:, None] + np.arange(length)).ravel()
    begins = np.isin(steps, firsts) | np.isin(steps, segmenter.bounds)
    cut = Segmenter(np.append(np.flatnonzero(begins), len(steps)), segmenter.minimum, True)
    best, *_ = CollapsedSearch(surrogate.at(steps), cut, n_states, is_free, rng).run(
        features[steps]
    )
    return [segmenter.best_path(surrogate.log_predictive(best.statistics, None), best.switch_cost)]
