"""One feed of readings, filtered a step at a time under many draws of the chain."""

from collections.abc import Iterable, Sequence

import numpy as np

from pymc_nshmm.inference.durations import absorbing_states, tables_to
from pymc_nshmm.inference.errors import ImpossibleDataError
from pymc_nshmm.inference.numeric_chain import NumericChain
from pymc_nshmm.inference.switching import coming_log_odds
from pymc_nshmm.kernels.fast.filter_state import FilterState, resume_forward
from pymc_nshmm.kernels.fast.messages import DONE, NOT_A_NUMBER
from pymc_nshmm.kernels.fast.parameters import NO_CAP, Parameters
from pymc_nshmm.kernels.fast.tables import Tables
from pymc_nshmm.kernels.fast.window import FIRST_WIDTH
from pymc_nshmm.kernels.switching.feed import first_state, predict_next
from pymc_nshmm.kernels.switching.hazards import odds_table
from pymc_nshmm.kernels.switching.simulate import TABLED_AGES


class ChainDraws:
    """D draws of a chain, which the forward pass takes as D sequences of one chain.

    With G groups of durations, that chain has D * G, and draw d's group g is d * G + g.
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
        self._initial, self._weights, self._durations = stacked  # each (D, its groups, ...)
        self._template = chain.parameters._replace(group=np.zeros(1, np.int64))
        self._tables: Tables | None = None
        self._odds = np.empty((0, 0, 0))  # in place of the tables, for a chain with log odds
        self._width = 0
        self.n_draws, self._n_tables, self.n_states = self._durations.shape[:3]
        self.n_groups = max(array.shape[1] for array in stacked)
        self._tables_for(self.new_sequence(), 0)  # refuses now what memory cannot hold

    def new_sequence(self) -> FilterState:
        """The state before a sequence's first reading."""
        none = np.empty(0, np.int64)
        bounds = np.zeros(self.n_draws + 1, np.int64)
        return FilterState(bounds, none, none, none, np.empty(0, bool), np.empty(0))

    def after_sequence(self, ends: Sequence[FilterState], sequence: int) -> FilterState:
        """The state at the end of one sequence, given each draw's `NumericChain.filter_state`."""
        spans = [slice(*end.bounds[sequence : sequence + 2]) for end in ends]
        sizes = [span.stop - span.start for span in spans]
        stays = {
            field: np.concatenate(
                [getattr(end, field)[span] for end, span in zip(ends, spans, strict=True)]
            )
            for field in FilterState._fields
            if field != "bounds"
        }
        stays["groups"] += self._n_tables * np.arange(self.n_draws).repeat(sizes)
        return FilterState(bounds=np.cumsum([0, *sizes]), **stays)

    def advance(
        self,
        now: FilterState,
        log_emissions: np.ndarray,
        group: int,
        log_odds: np.ndarray | None = None,
    ) -> FilterState:
        """The state after one more step, which is in this group and has (D, N) log emissions.

        A chain with `log_odds` needs them, (D, N, N or 1), at all but a sequence's first step.
        """
        if self._template.log_odds.size:
            status, after = _after_reading(self._predict(now, group, log_odds), log_emissions)
        else:
            status, after = self._resume(now, log_emissions, group)
        if status == NOT_A_NUMBER:
            raise ValueError("The reading has no density. Give finite values, or NaN if missing.")
        if status != DONE:
            raise ImpossibleDataError(
                "The reading is impossible in every state that the chain can be in by now. "
                "Check it, or pass None to count this step as missing."
            )
        return after

    def probabilities(self, now: FilterState) -> np.ndarray:
        """(N,) the probability of each state, averaged over the draws."""
        return np.bincount(now.states, np.exp(now.log_masses), self.n_states) / self.n_draws

    def _resume(
        self, now: FilterState, log_emissions: np.ndarray, group: int
    ) -> tuple[int, FilterState]:
        """The status of one more step of a chain with no log odds, and the state after it."""
        tables = self._tables_for(now, group)
        weights = self._in_group(tables.weights.reshape(self._weights.shape), group)
        draws = np.arange(self.n_draws)
        step = tables._replace(
            weights=weights,
            group=draws * self._n_tables + group % self._n_tables,
            bounds=np.arange(self.n_draws + 1),
        )
        return resume_forward(step, now, np.ascontiguousarray(log_emissions))

    def _predict(self, now: FilterState, group: int, log_odds: np.ndarray | None) -> FilterState:
        """The stays of a chain with log odds at the next step, before its reading."""
        draws = np.arange(self.n_draws)
        p: Parameters = self._template._replace(
            initial=self._initial[:, group % self._initial.shape[1]].copy(),
            weights=self._weights[:, group % self._weights.shape[1]].copy(),
            durations=self._durations.reshape(-1, *self._durations.shape[2:]),
            group=draws * self._n_tables + group % self._n_tables,
            bounds=np.arange(self.n_draws + 1),
        )
        if now.ages.size == 0:
            return first_state(p)
        needed = int(now.ages.max())
        if p.cap == NO_CAP:  # a few ages of an ongoing stay may be too great for any table
            needed = min(needed, max(TABLED_AGES, int(np.diff(now.bounds).max())))
        if p.markov or needed > self._odds.shape[2]:
            self._odds = odds_table(p, max(2 * needed, FIRST_WIDTH))
        shifts = coming_log_odds(p, log_odds, (self.n_draws,))
        return predict_next(p._replace(log_odds=shifts), self._odds, now)

    def _in_group(self, array: np.ndarray, group: int) -> np.ndarray:
        """(D * G, ...) each draw's entry for one group, from (D, groups, ...)."""
        return array[:, group % array.shape[1]].repeat(self._n_tables, axis=0)

    def _tables_for(self, now: FilterState, group: int) -> Tables:
        """Tables that are wide enough for the next step, kept for as long as they are."""
        needed = int(now.ages.max(initial=0)) + 2
        begins = now.ages.size == 0  # and so reads `initial`, in this group
        if self._tables is None or begins or needed > self._width:
            width = max(2 * needed, FIRST_WIDTH)
            p = self._template._replace(
                initial=self._in_group(self._initial, group),
                weights=np.concatenate(self._weights),
                durations=np.concatenate(self._durations),
            )
            try:
                self._tables, self._width = tables_to(p, width), width
            except MemoryError as error:
                raise MemoryError(
                    f"Following {self.n_draws:,} draws takes too much memory: lower `max_draws`. "
                    f"{error}"
                ) from None
        return self._tables


def _after_reading(predicted: FilterState, log_emissions: np.ndarray) -> tuple[int, FilterState]:
    """A status, and the stays given a reading with these (D, N) log emissions, by Bayes' rule."""
    if not (log_emissions < np.inf).all():
        return NOT_A_NUMBER, predicted
    starts, sizes = predicted.bounds[:-1], np.diff(predicted.bounds)
    readings = log_emissions[np.arange(len(sizes)).repeat(sizes), predicted.states]
    top = np.maximum.reduceat(readings, starts)
    if (top == -np.inf).any():
        return 0, predicted
    log_masses = predicted.log_masses + (readings - top.repeat(sizes))
    log_masses -= np.maximum.reduceat(log_masses, starts).repeat(sizes)
    log_masses -= np.log(np.add.reduceat(np.exp(log_masses), starts)).repeat(sizes)
    return DONE, predicted._replace(log_masses=log_masses)
