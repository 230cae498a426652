"""One feed of readings, filtered a step at a time under many draws of the chain."""

from collections.abc import Iterable, Sequence

import numpy as np

from pymc_nshmm.inference.durations import absorbing_states, tables_to
from pymc_nshmm.inference.errors import ImpossibleDataError
from pymc_nshmm.inference.numeric_chain import NumericChain
from pymc_nshmm.kernels.fast.filter_state import FilterState, resume_forward
from pymc_nshmm.kernels.fast.messages import DONE, NOT_A_NUMBER
from pymc_nshmm.kernels.fast.tables import Tables
from pymc_nshmm.kernels.fast.window import FIRST_WIDTH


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

    def advance(self, now: FilterState, log_emissions: np.ndarray, group: int) -> FilterState:
        """The state after one more step, which is in this group and has (D, N) log emissions."""
        tables = self._tables_for(now, group)
        weights = self._in_group(tables.weights.reshape(self._weights.shape), group)
        draws = np.arange(self.n_draws)
        step = tables._replace(
            weights=weights,
            group=draws * self._n_tables + group % self._n_tables,
            bounds=np.arange(self.n_draws + 1),
        )
        status, after = resume_forward(step, now, np.ascontiguousarray(log_emissions))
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
