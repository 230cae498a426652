"""A model's inputs at new steps, from the arguments `future` and `group`: used, or refused."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import batched, repeat
from typing import Any

import numpy as np
import pandas as pd

from pymc_nshmm.inference import NumericChain, possible_states
from pymc_nshmm.posterior.fit import Draw
from pymc_nshmm.posterior.groups import Groups
from pymc_nshmm.posterior.implied import cycle_length, implied_covariates
from pymc_nshmm.posterior.longer_chain import LongerChain
from pymc_nshmm.posterior.new_steps import NewSteps
from pymc_nshmm.spec.emissions.emission import Ahead
from pymc_nshmm.spec.inputs import Rows

# Shifts are computed for as many draws at once as make about this many numbers.
SHIFTS_AT_ONCE = 2**21


class Future:
    """The covariates and groups of K new steps after each of S sequences.

    Attributes
    ----------
    new_steps : NewSteps
    data : dict of str to array
        The inputs that the user gave, each with S * K rows, sequence by sequence.
    given_groups : ndarray or None
        (S, K) group numbers, if the user gave them or the data that they are made from.
    renews_chain : bool
        Whether the chain's weights or durations are made from `data`.
    """

    def __init__(
        self, fitted: Groups, new_steps: NewSteps, future: Any, group: Any, replay: bool = False
    ) -> None:
        """With `replay`, the steps need not follow the data, so they may take old steps' groups."""
        self.fit, self.new_steps = fitted.fit, new_steps
        self.steps, self.sequences = new_steps.steps, new_steps.sequences
        self._inputs, self._fitted = self.fit.spec.inputs, fitted
        self.data = self._inputs.checked(new_steps.columns(future))
        for name in self._given(self._inputs.names):
            self._check_sequence_order(name)
        self._longer_chain = LongerChain(fitted, new_steps, self.data)
        self.renews_chain = bool(self._given(self._inputs.of_tables))
        self.given_groups = self._read_groups(group, replay)

    @cached_property
    def groups(self) -> np.ndarray:
        """(S, K) group numbers. A group that is constant within its sequence carries on."""
        if self.given_groups is not None:
            return self.given_groups
        if not self._fitted.constant_by_sequence:
            remedy = "Pass them as group=, or pass what they are made from in future=."
            raise ValueError(
                "The chain's `group` changes over time, so its values at the new steps are "
                f"needed. {self._fitted.per_step_remedy if self._fitted.one_per_step else remedy}"
            )
        return self.new_steps.carried_on(self.fit.group).reshape(-1, self.steps)

    def covariates(self, names: Sequence[Any]) -> Ahead:
        """The new steps, with those of these inputs that were given or are implied."""
        inputs, rows = self._inputs, implied_covariates(self.new_steps)
        if inputs.time_column in names and self.new_steps.stamps is not None:
            rows |= inputs.encode({inputs.time_column: self.new_steps.stamps.to_numpy()})
        rows |= self._stated(names)
        return Ahead(self.sequences, self.steps, {k: x for k, x in rows.items() if k in names})

    def whole_cycle(self) -> Ahead:
        """The inputs of `log_odds` at enough new steps that all of them may repeat from there."""
        names = self._inputs.of_switching
        stated = self._stated(names)
        steps = cycle_length(self.fit, [k for k in names if k not in stated], self.steps)
        order = np.add.outer(
            self.steps * np.arange(len(self.sequences)), np.arange(steps) % self.steps
        )
        rows = implied_covariates(NewSteps(self.fit, steps, self.sequences))
        rows |= {name: x[order.ravel()] for name, x in stated.items()}
        return Ahead(self.sequences, steps, {k: x for k, x in rows.items() if k in names})

    def log_odds(self, ahead: Ahead) -> Iterator[np.ndarray | None]:
        """Yield each draw's (S, steps, N, N) shifts at these steps; None if there are none."""
        fit, shape = self.fit, (len(self.sequences), ahead.steps)
        if (switching := fit.spec.switching) is None:
            yield from repeat(None, fit.size)
            return
        count = max(SHIFTS_AT_ONCE // (shape[0] * shape[1] * fit.n_states**2), 1)
        for draws in batched(list(fit.values("Starting")), count, strict=False):
            shifts = switching.log_odds(draws, ahead)
            yield from shifts.reshape(len(draws), *shape, *shifts.shape[2:])

    def chain(self, draw: Draw, log_odds: np.ndarray | None = None) -> NumericChain:
        """The draw's chain over the old steps and the new, which have these `log_odds` or zeros."""
        old, padded = draw.chain, self.new_steps.padded
        initial, weights, durations = old.initial, old.weights, old.durations
        if self.renews_chain:
            weights, durations = self._longer_chain.tables(draw, self.groups.max())
            # No sequence starts in a new group, so those only need some row.
            groups = np.arange(max(len(weights), len(durations)))
            initial = initial[np.minimum(groups, len(initial) - 1)]
        known, shifts = old.known_states, None
        if known.size:
            known = padded(possible_states(known, old.n_states), True)
        if old.structure.has_log_odds:
            new = 0.0 if log_odds is None else np.concatenate(log_odds)
            columns = old.log_odds.shape[2] if log_odds is None else log_odds.shape[3]
            shifts = padded(np.broadcast_to(old.log_odds, (*old.log_odds.shape[:2], columns)), new)
        group, lengths = padded(self.fit.group, self.groups.ravel()), self.fit.lengths
        return NumericChain.from_inputs(
            old.structure, initial, weights, durations, group, lengths + self.steps, known, shifts
        )

    def _stated(self, names: Sequence[Any]) -> Rows:
        """Those of these inputs that the user gave, encoded. The group may be one of them."""
        rows, column = (
            {name: self.data[name] for name in self._given(names)},
            self._inputs.group_column,
        )
        if column is not None and column.name in names:
            rows[column.name] = column.decode(self.groups.ravel())
        return self._inputs.encode(rows)

    def _given(self, names: Any) -> list[Any]:
        return [name for name in names if name in self.data]

    def _check_sequence_order(self, name: Any) -> None:
        """Refuse the sequences' own ids in another order: the rows beside them would be too."""
        old, given = self._inputs.values(name), self.data[name]
        if old.dtype.kind == "f" or old.ndim != 1 or len(self.sequences) == 1:
            return
        if not self._inputs.is_constant(name, self.fit.lengths):
            return
        own = self.new_steps.carried_on(old)
        are_ids = len(np.unique(own)) == np.count_nonzero(np.diff(own)) + 1
        if are_ids and (given != own).any() and (np.sort(given) == np.sort(own)).all():
            raise ValueError(
                f"future[{name!r}] has the sequences' own values in another order. Give the rows "
                f"of each sequence in turn, in the model's order: {pd.unique(own).tolist()}."
            )

    def _read_groups(self, group: Any, replay: bool) -> np.ndarray | None:
        """(S, K) the groups that `group` states or that `data` implies; None if neither does."""
        fitted, n_steps = self._fitted, self.fit.n_steps
        stated = (
            None if group is None else fitted.numbers(group_rows(fitted, self.new_steps, group))
        )
        derived = self._derived_groups()
        if stated is not None and derived is not None and (stated != derived).any():
            raise ValueError(
                "`group` contradicts the groups that `future` gives, first at new step "
                f"{np.argmax(stated != derived) % self.steps + 1}. Give only one of them."
            )
        numbers = derived if stated is None else stated
        if self.renews_chain:
            return self._longer_chain.groups(numbers).reshape(-1, self.steps)
        if numbers is None:
            return None
        fitted.require(numbers)
        # Groups that carry on from the last, or are held in pm.Data, may come round again.
        cycle = numbers[0] == n_steps or (derived is not None and not self._inputs.of_tables)
        if fitted.one_per_step and numbers.min() < n_steps and not (replay or cycle):
            raise ValueError(
                f"The chain has a group for every step, so group {numbers.min()} would take the "
                f"transitions of that old step. {fitted.per_step_remedy}"
            )
        if derived is None:
            self.data |= self._inputs_from_groups(numbers)
        return numbers.reshape(-1, self.steps)

    def _derived_groups(self) -> np.ndarray | None:
        """(S * K,) the group numbers that `data` gives, if it does."""
        if not self._given(self._inputs.of_group):
            return None
        if (column := self._inputs.group_column) is not None:
            return self._fitted.numbers(self.data[column.name])
        return self._fitted.numbers(self._longer_chain.derived_groups())

    def _inputs_from_groups(self, numbers: np.ndarray) -> Rows:
        """The inputs that are the group itself, since readings or shifts may depend on them too."""
        inputs, old = self._inputs, self.fit.group
        if (column := inputs.group_column) is not None:
            return {column.name: column.decode(numbers)}
        if self._fitted.constant_by_sequence and (numbers == self.new_steps.carried_on(old)).all():
            return {}
        return {
            name: numbers.astype(inputs.values(name).dtype)
            for name in inputs.of_group
            if name in (*inputs.of_readings, *inputs.of_switching)
            and np.array_equal(inputs.values(name), old)
        }


def group_rows(fitted: Groups, new_steps: NewSteps, group: Any) -> np.ndarray:
    """(S * K,) labels, from the argument `group`: one label, K of them, or (S, K)."""
    count, steps, labels = len(new_steps.sequences), new_steps.steps, fitted.labels
    is_tuple_label = isinstance(group, tuple) and labels is not None and group in labels
    if is_tuple_label or not pd.api.types.is_list_like(group):
        group = pd.Series([group] * steps).to_numpy()
    elif np.shape(group) == (count, steps):
        group = np.array(group, object).ravel()
    elif (
        np.shape(group) == (count,) == (steps,)
        and fitted.constant_by_sequence
        and pd.Series(group).nunique() > 1
    ):
        raise ValueError(
            f"`group` has {count} values, which may be one per step or one per sequence. "
            f"Give it the shape (sequences, steps) = ({count}, ...)."
        )
    return new_steps.rows("group", group)
