"""Feeds of readings, filtered a step at a time under many draws of the chain."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from pymc_nshmm.inference.durations import absorbing_states, tables_to
from pymc_nshmm.inference.errors import ImpossibleDataError
from pymc_nshmm.inference.known_states import NOTHING_KNOWN
from pymc_nshmm.inference.numeric_chain import NumericChain
from pymc_nshmm.inference.switching import coming_log_odds, wide_logs
from pymc_nshmm.kernels.fast.durations import RESIDUAL, SURVIVAL
from pymc_nshmm.kernels.fast.filter_state import FilterState
from pymc_nshmm.kernels.fast.memory import require_room
from pymc_nshmm.kernels.fast.messages import DONE, NOT_A_NUMBER, TOO_NARROW
from pymc_nshmm.kernels.fast.pruning import NEGLIGIBLE
from pymc_nshmm.kernels.fast.tails import GAMMA, NEGATIVE_BINOMIAL, POISSON, WEIBULL
from pymc_nshmm.kernels.fast.wide import LOG_HUGE
from pymc_nshmm.kernels.fast.window import FIRST_WIDTH
from pymc_nshmm.kernels.feed.step import (
    AGE,
    STATE,
    UNSEEN_START,
    RunningStays,
    predict_next,
    shifted_moves,
    weigh,
)
from pymc_nshmm.kernels.switching.feed import FORGOTTEN, first_state
from pymc_nshmm.kernels.switching.hazards import odds_table
from pymc_nshmm.kernels.switching.moves import Moves


class Prediction(NamedTuple):
    """A feed at its next step, before the reading. Only this module reads it."""

    stays: np.ndarray  # these two are as in `RunningStays`
    masses: np.ndarray
    states: np.ndarray  # (N, D), wide


class Filtered(NamedTuple):
    """A feed after a reading."""

    running: RunningStays  # only this module reads it
    probabilities: np.ndarray  # (N, D)
    log_densities: np.ndarray  # (D,) of the reading, given those before it


class ChainDraws:
    """D draws of a chain with G groups. No method changes a feed that it is given.

    Attributes
    ----------
    n_draws, n_groups, n_states : int
    parameters : Parameters
        All draws as one chain with no steps, in which draw d's group g is d * G + g.
    """

    def __init__(self, chains: Iterable[NumericChain]) -> None:
        draws, absorbing = [], set()
        for chain in chains:  # one at a time, since each holds a (T,) array of groups
            draws.append((chain.initial, chain.weights, chain.durations))
            absorbing.add(tuple(absorbing_states(chain.parameters)))
        if len(absorbing) > 1:
            raise ValueError(
                "A state is absorbing in some draws and not in others, which a feed cannot follow. "
                "Use state_probabilities(kind='filtered')."
            )
        stacked = [np.array(arrays) for arrays in zip(*draws, strict=True)]
        self.n_draws, self.n_groups = len(draws), max(array.shape[1] for array in stacked)
        self.n_states, self._structure = chain.n_states, chain.structure
        initial, weights, durations = (
            x.repeat(self.n_groups // x.shape[1], axis=1).reshape(-1, *x.shape[2:]) for x in stacked
        )
        self.parameters = chain.parameters._replace(
            initial=initial,
            weights=weights,
            durations=durations,
            group=np.zeros(1, np.int64),
            bounds=np.arange(2),
            log_odds=np.zeros_like(chain.log_odds[:1]),
        )
        # Stays are told apart by their group only if their durations are.
        self._shares_durations = stacked[2].shape[1] == 1 and not chain.structure.markov
        self._is_shifted = chain.structure.has_log_odds
        # Under shifts, an ongoing first stay is listed by its true ages.
        self._has_unseen_starts = chain.structure.ongoing and not self._is_shifted
        self._first: dict[int, Prediction] = {}  # these two are by group
        self._unshifted: dict[int, Moves] = {}
        self._odds, self._negligible = self._odds_to(FIRST_WIDTH), self._negligible_shares()

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_odds": self._odds.shape[3], "_first": {}, "_unshifted": {}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__ |= state
        self._odds = self._odds_to(state["_odds"])  # at another width it may round differently

    def predict(
        self, now: RunningStays | None, group: int, log_odds: np.ndarray | None = None
    ) -> Prediction:
        """The step after `now`, or with None a sequence's first, which is in this group.

        A chain with `log_odds` needs them, (D, N, N or 1), at all but the first.
        """
        if now is None:
            if group not in self._first:
                self._first[group] = self._first_step(group)
            return self._first[group]
        if self._is_shifted:
            shifts = coming_log_odds(self.parameters, log_odds, (self.n_draws,))
            moves = shifted_moves(self._in_group(self.parameters.weights, group), shifts)
        elif (moves := self._unshifted.get(group)) is None:
            weights = self._in_group(self.parameters.weights, group)
            moves = shifted_moves(weights, np.zeros((self.n_draws, self.n_states, 1)))
            self._unshifted[group] = moves
        group = 0 if self._shares_durations else group
        room, predicted = len(now.stays) + self.n_states, np.empty(now.ratios.shape)
        stays, masses = np.empty((room, 4), np.int64), np.empty((room, self.n_draws))
        step = (self._negligible, moves, now, group, stays, masses, predicted)
        while (count := predict_next(self.parameters, self._odds, *step)) == TOO_NARROW:
            self._odds = self._odds_to(2 * self._odds.shape[3])
        return Prediction(stays[:count], masses[:count], predicted)

    def weigh(self, predicted: Prediction, log_emissions: np.ndarray) -> Filtered:
        """The feed given a reading with these (N, D) log emissions."""
        ratios, probabilities = np.empty(log_emissions.shape), np.empty(log_emissions.shape)
        log_densities, table = np.empty(self.n_draws), np.ascontiguousarray(log_emissions)
        status = weigh(predicted.states, table, ratios, probabilities, log_densities)
        if status == NOT_A_NUMBER:
            raise ValueError("The reading has no density. Give finite values, or NaN if missing.")
        if status != DONE:
            raise ImpossibleDataError(
                "The reading is impossible in every state that the chain can be in by now. "
                "Check it, or pass None to count this step as missing. A unit that has ended "
                "takes no more steps: `drop` it to use its id again."
            )
        running = RunningStays(predicted.stays, predicted.masses, ratios)
        return Filtered(running, probabilities, log_densities)

    def resumed(self, ends: Sequence[FilterState], sequence: int) -> Filtered:
        """The feed at the end of one sequence, given each draw's `NumericChain.filter_state`."""
        spans = [slice(*end.bounds[sequence : sequence + 2]) for end in ends]
        _, *fields = zip(*ends, strict=True)
        own = [np.concatenate([x[at] for x, at in zip(f, spans, strict=True)]) for f in fields]
        bounds = np.cumsum([0, *(span.stop - span.start for span in spans)])
        nothing = np.zeros((self.n_states, self.n_draws))
        return self.weigh(self._side_by_side(FilterState(bounds, *own)), nothing)

    def filter_state(self, feeds: Sequence[RunningStays], draws: np.ndarray) -> FilterState:
        """S feeds, each under its row of (S, D) `draws`, as S * D sequences of `parameters`."""
        sizes, stays, log_masses = [], [], []
        for now, own in zip(feeds, draws, strict=True):
            logs = (wide_logs(now.masses) + wide_logs(now.ratios)[now.stays[:, STATE]]).T[own]
            sequence, k = np.nonzero(np.exp(logs))  # a simulation picks among them in floats
            sizes.append(np.bincount(sequence))
            stays.append(now.stays[k] + np.outer(own[sequence], [0, 0, self.n_groups, 0]))
            log_masses.append(logs[sequence, k])
        states, ages, groups, unseen = np.concatenate(stays).T.copy()
        bounds = np.append(0, np.concatenate(sizes).cumsum())
        return FilterState(bounds, states, ages, groups, unseen > 0, np.concatenate(log_masses))

    def over(self, groups: np.ndarray, log_odds: np.ndarray | None) -> NumericChain:
        """The draws as D sequences of one chain, with (T,) groups and (D, T, N, N) shifts."""
        p, numbers = self.parameters, self.n_groups * np.arange(self.n_draws)[:, None] + groups
        return NumericChain.from_inputs(
            self._structure,
            *(p.initial, p.weights, p.durations),
            numbers.ravel(),
            np.full(self.n_draws, len(groups)),
            NOTHING_KNOWN,
            None if log_odds is None else np.concatenate(log_odds),
        )

    def _in_group(self, array: np.ndarray, group: int) -> np.ndarray:
        """(D, ...) each draw's entry for one group, from (D * G, ...)."""
        return np.ascontiguousarray(array[group :: self.n_groups])

    def _first_step(self, group: int) -> Prediction:
        """The stays that may be running at a sequence's first step."""
        p, draws, states = self.parameters, self.n_draws, self.n_states
        initial, bounds = self._in_group(p.initial, group), np.arange(draws + 1)
        if self._is_shifted and p.ongoing:
            durations = self._in_group(p.durations, group)
            p = p._replace(initial=initial, durations=durations, group=bounds[:-1], bounds=bounds)
            first = first_state(p)
            return self._side_by_side(first._replace(groups=np.full_like(first.groups, group)))
        ones = np.ones(draws * states, np.int64)
        with np.errstate(divide="ignore"):
            log_masses = np.log(initial).ravel()
        unseen = ones * self._has_unseen_starts > 0
        each = np.tile(np.arange(states), draws)
        first = FilterState(states * bounds, each, ones, group * ones, unseen, log_masses)
        return self._side_by_side(first)

    def _side_by_side(self, now: FilterState) -> Prediction:
        """From a state whose D sequences are the draws, all their stays in one list."""
        draws = np.arange(self.n_draws).repeat(np.diff(now.bounds))
        has_memory = ~absorbing_states(self.parameters) & self._has_unseen_starts
        unseen = now.unseen_start & has_memory[now.states]
        groups = np.zeros_like(now.groups) if self._shares_durations else now.groups
        listed = np.column_stack([now.states, now.ages, groups, unseen])
        listed, draws, logs = self._with_known_exits(listed, draws, now.log_masses)
        order = np.lexsort(listed.T[::-1])
        is_new = np.append(True, np.diff(listed[order], axis=0).any(axis=1))
        stays = listed[order[is_new]]
        log_masses = np.full((len(stays), self.n_draws), -np.inf)
        np.logaddexp.at(log_masses, (is_new.cumsum() - 1, draws[order]), logs[order])
        log_states = np.full((self.n_states, self.n_draws), -np.inf)
        np.logaddexp.at(log_states, stays[:, STATE], log_masses)
        return Prediction(stays, _wide(log_masses), _wide(log_states))

    def _with_known_exits(
        self, stays: np.ndarray, draws: np.ndarray, log_masses: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Split each stay with an unseen start into the true ages that `weights` tells apart.

        One that has been seen for a steps is exactly that old with odds S(a) / R(a + 1).
        """
        for age in range(1, min(self.parameters.weights.shape[1], self.parameters.cap + 1)):
            split = (stays[:, UNSEEN_START] > 0) & (stays[:, AGE] == age)
            states, _, groups, _ = stays[split].T
            if not split.any():
                continue
            logits = wide_logs(self._odds[1, groups, states, age - 1, draws[split]])
            exact, older = (log_masses[split] - np.logaddexp(0, x) for x in (-logits, logits))
            left = older > -np.inf
            parts = stays[split] - [0, 0, 0, 1], (stays[split] + [0, 1, 0, 0])[left]
            stays = np.concatenate([stays[~split], *parts])
            draws = np.concatenate([draws[~split], draws[split], draws[split][left]])
            log_masses = np.concatenate([log_masses[~split], exact, older[left]])
        return stays, draws, log_masses

    def _negligible_shares(self) -> np.ndarray:
        """(N, D) how far an old stay must fall behind younger ones to be forgotten.

        If the durations are log-concave and unshifted it can never gain on them again, so the
        bound of the forward pass holds. Any other stay might, and gets a wide margin.
        """
        p = self.parameters
        family, first, last = p.families[:, 0], p.durations[:, :, 0], p.durations[:, :, :2][..., -1]
        shape = np.where(family == NEGATIVE_BINOMIAL, last, first)
        has_shape = np.isin(family, [NEGATIVE_BINOMIAL, GAMMA, WEIBULL])
        log_concave = (family == POISSON) | (has_shape & (shape >= 1))
        by_draw = log_concave.reshape(self.n_draws, self.n_groups, -1).all(axis=1)
        return np.where(by_draw & (not self._is_shifted), NEGLIGIBLE, FORGOTTEN).T.copy()

    def _odds_to(self, width: int) -> np.ndarray:
        """The table of odds that `predict_next` takes, out to this age or the cap."""
        p = self.parameters
        width = min(max(width, p.weights.shape[1]), p.cap)
        try:
            require_room(p._replace(bounds=np.array([0, width])), width, 0)
        except MemoryError as error:
            raise MemoryError(
                f"Following {self.n_draws:,} draws takes too much memory: lower `max_draws`. "
                f"{error}"
            ) from None
        odds = [odds_table(p, width)]
        if self._has_unseen_starts:
            logs = wide_logs(tables_to(p, width + 1).stays[:, :, :, : width + 1])
            later = np.full(odds[0].shape, -np.inf)
            later[:, :, : logs.shape[3] - 1] = logs[:, :, RESIDUAL, 1:]
            with np.errstate(invalid="ignore"):
                logits = logs[:, :, SURVIVAL, :width] - later
            odds.append(np.where(later > -np.inf, _wide(logits), np.inf))
        by_draw = np.reshape(odds, (len(odds), self.n_draws, self.n_groups, self.n_states, width))
        return np.moveaxis(by_draw, 1, -1).copy()


def _wide(logs: np.ndarray) -> np.ndarray:
    """The wide numbers that have these logs."""
    with np.errstate(all="ignore"):
        extreme = np.where(logs > 0, -1 / logs, np.where(logs > -np.inf, logs, 0.0))
        return np.where(np.abs(logs) <= LOG_HUGE, np.exp(logs), extreme)
