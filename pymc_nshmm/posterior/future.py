"""What the user says about steps to come, covariates and groups: used, or refused."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from pymc_nshmm.checks import floats
from pymc_nshmm.inference import NumericChain
from pymc_nshmm.posterior.fit import Draw
from pymc_nshmm.posterior.inputs import Inputs, is_steady
from pymc_nshmm.posterior.longer_chain import LongerChain
from pymc_nshmm.posterior.new_steps import NewSteps


class Future:
    """The covariates and groups of some new steps.

    Attributes
    ----------
    new_steps : NewSteps
    data : dict of str to array
        Covariates with one row per new step, sequence by sequence.
    given_groups : ndarray or None
        (S, steps) group numbers, if the user gave them or the data that they are made from.
    renews_chain : bool
        Whether the chain's weights or durations are made from `data`.
    """

    def __init__(
        self, inputs: Inputs, new_steps: NewSteps, future: Any, group: Any, replay: bool = False
    ) -> None:
        """With `replay`, the steps need not follow the data, so they may share its groups."""
        self.inputs, self.fit, self.new_steps = inputs, inputs.fit, new_steps
        self.steps, self.sequences = new_steps.steps, new_steps.sequences
        self.data = self.new_steps.columns(future)
        if self.fit.built is None:
            self._check_data()
        else:
            self._check_columns()
        self._longer_chain = LongerChain(inputs, new_steps, self.data)
        self.renews_chain = any(name in self.data for name in inputs.chain_data)
        self.given_groups = self._read_groups(group, replay)

    @cached_property
    def groups(self) -> np.ndarray:
        """(S, steps) group numbers. A group that is constant within its sequence carries on."""
        if self.given_groups is not None:
            return self.given_groups
        if not self.inputs.group_is_steady:
            remedy = "Pass them as group=, or pass what they are made from in future=."
            raise ValueError(
                "The chain's `group` changes over time, so its values at the new steps are "
                f"needed. {self.inputs.per_step_remedy if self.inputs.group_per_step else remedy}"
            )
        return self.new_steps.carried_on(self.fit.group).reshape(-1, self.steps)

    def columns(self, carry_on: bool = True) -> dict[Any, np.ndarray]:
        """A built model's covariates and group, as far as they are given or carry on."""
        assert self.fit.built is not None
        columns = {}
        for column in self.fit.built.recipe.inputs:
            if column.name in self.data:
                columns[column.name] = self.data[column.name]
            elif carry_on and (steady := self.inputs.steady_values(column)) is not None:
                columns[column.name] = steady[self.sequences].repeat(self.steps)
        return columns

    def chain(self, draw: Draw) -> NumericChain:
        """The draw's chain over the old steps and the new."""
        old, padded = draw.chain, self.new_steps.padded
        initial, weights, durations = old.initial, old.weights, old.durations
        if self.renews_chain:
            weights, durations = self._longer_chain.tables(draw, self.groups.max())
            initial = initial[
                np.minimum(np.arange(max(len(weights), len(durations))), len(initial) - 1)
            ]
        known = padded(old.known_states, -1) if old.known_states.size else old.known_states
        group, lengths = padded(self.fit.group, self.groups.ravel()), self.fit.lengths
        return NumericChain.from_inputs(
            old.structure, initial, weights, durations, group, lengths + self.steps, known
        )

    def _check_columns(self) -> None:
        assert self.fit.built is not None
        recipe = self.fit.built.recipe
        used = [column.name for column in recipe.inputs]
        allowed = [*used, self.new_steps.id_name, self.new_steps.time_name]
        # Held-out rows of the data come with their readings, which are what is forecast.
        if set(self.data) & set(used) and set(recipe.channel_names) <= set(self.data):
            allowed += [
                *recipe.channel_names,
                self.fit.built.known_column,
                *self.fit.built.left_out,
            ]
        if unused := [name for name in self.data if name not in allowed]:
            raise ValueError(
                f"`future` has the columns {unused}, which would change nothing: the model's "
                f"covariates and group are {used}. Correct their names, or drop them."
            )

    def _check_data(self) -> None:
        inputs = self.inputs
        for name, rows in self.data.items():
            used = sorted({*inputs.chain_data, *inputs.group_data, *inputs.reading_data})
            if name not in used:
                raise ValueError(
                    f"`future` names {name!r}, but the pm.Data that the chain and the readings' "
                    f"distributions depend on are {used}. Declare each covariate with pm.Data, "
                    "and leave out the rest."
                )
            old, argument = inputs.old(name), f"future[{name!r}]"
            if old.ndim == 0:
                raise ValueError(f"'{name}' is a scalar. Give it a value per step in the model.")
            numbers = floats(argument, rows)
            self.data[name] = np.nan_to_num(numbers).astype(old.dtype)
            whole = old.dtype.kind != "f"
            if (
                rows.shape[1:] != old.shape[1:]
                or not np.isfinite(numbers).all()
                or (whole and (self.data[name] != numbers).any())
            ):
                raise ValueError(
                    f"{argument} must be finite{f', of type {old.dtype}' * whole} and have a row "
                    f"of shape {old.shape[1:]} per step."
                )
            if whole and old.ndim == 1 and len(self.sequences) > 1 and is_steady(self.fit, old):
                self._check_order(argument, self.data[name], self.new_steps.carried_on(old))

    @staticmethod
    def _check_order(argument: str, given: np.ndarray, own: np.ndarray) -> None:
        """Refuse the sequences' own ids in another order: the rows beside them would be too."""
        ids = len(np.unique(own)) == np.count_nonzero(np.diff(own)) + 1
        if ids and (given != own).any() and (np.sort(given) == np.sort(own)).all():
            raise ValueError(
                f"{argument} has the sequences' own values in another order. Give the rows of "
                f"each sequence in turn, in the model's order: {pd.unique(own).tolist()}."
            )

    def _read_groups(self, group: Any, replay: bool) -> np.ndarray | None:
        inputs = self.inputs
        stated = None if group is None else inputs.group_numbers(self._group_rows(group))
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
        inputs.require_groups(numbers)
        # Groups that carry on from the last, or are held in pm.Data, may come round again.
        cycle = numbers[0] == self.fit.n_steps or (derived is not None and not inputs.chain_data)
        if inputs.group_per_step and numbers.min() < self.fit.n_steps and not (replay or cycle):
            raise ValueError(
                f"The chain has a group for every step, so group {numbers.min()} would take the "
                f"transitions of that old step. {inputs.per_step_remedy}"
            )
        if derived is None:
            self._pass_on(numbers)
        return numbers.reshape(-1, self.steps)

    def _group_rows(self, group: Any) -> np.ndarray:
        count, labels = len(self.sequences), getattr(self.inputs.group_column, "categories", ())
        if not pd.api.types.is_list_like(group) or (isinstance(group, tuple) and group in labels):
            group = pd.Series([group] * self.steps).to_numpy()
        elif np.shape(group) == (count, self.steps):
            group = np.array(group, object).ravel()
        elif (
            np.shape(group) == (count,) == (self.steps,)
            and self.inputs.group_is_steady
            and pd.Series(group).nunique() > 1
        ):
            raise ValueError(
                f"`group` has {count} values, which may be one per step or one per sequence. "
                f"Give it the shape (sequences, steps) = ({count}, ...)."
            )
        return self.new_steps.rows("group", group)

    def _derived_groups(self) -> np.ndarray | None:
        """The group numbers that `data` gives, if it does."""
        inputs = self.inputs
        if inputs.group_column is not None and inputs.group_column.name in self.data:
            return inputs.group_numbers(self.data[inputs.group_column.name])
        if not any(name in self.data for name in inputs.group_data):
            return None
        return inputs.group_numbers(self._longer_chain.derived_groups())

    def _pass_on(self, numbers: np.ndarray) -> None:
        """Give a stated group to the readings too, where they depend on it."""
        inputs = self.inputs
        if inputs.group_column is not None:
            self.data[inputs.group_column.name] = inputs.group_column.decode(numbers)
            return
        if inputs.group_is_steady and (numbers == self.new_steps.carried_on(self.fit.group)).all():
            return
        for name in set(inputs.group_data) & set(inputs.reading_data):
            if np.array_equal(inputs.old(name), self.fit.group):
                self.data[name] = numbers.astype(inputs.old(name).dtype)
