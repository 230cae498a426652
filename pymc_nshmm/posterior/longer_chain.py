"""A chain's groups, weights and durations, computed from ``pm.Data`` with rows for new steps."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from pymc_nshmm.posterior.fit import Draw
from pymc_nshmm.posterior.groups import Groups
from pymc_nshmm.posterior.new_steps import NewSteps
from pymc_nshmm.spec.evaluate import Values, compile_values, evaluate

NOT_STEPWISE = (
    "Each step's value must come from that step's own rows of pm.Data: hold every array over "
    "the steps in pm.Data, and centre, scale or sum it with NumPy beforehand."
)


class LongerChain:
    """The chain's graphs on longer data. New rows that would change the old steps are refused."""

    def __init__(self, fitted: Groups, new_steps: NewSteps, data: Values) -> None:
        self.fit, self.new_steps, self.data = fitted.fit, new_steps, data
        self.inputs, self._fitted = self.fit.spec.inputs, fitted

    def derived_groups(self) -> np.ndarray:
        """(S * steps,) the chain's `group` at the new steps, where it is made from the data."""
        refusal = ValueError(f"Cannot compute `group` at the new steps. {NOT_STEPWISE}")
        longer = self._longer(self.inputs.of_group, inserted=True)
        try:
            (group,) = evaluate([self.fit.spec.unsized_group], longer)
            unchanged = np.array_equal(np.delete(group, self.new_steps.places), self.fit.group)
        except (ValueError, IndexError, AssertionError) as error:
            raise refusal from error
        if not unchanged:
            raise refusal
        return group[self.new_steps.places.ravel()]

    def groups(self, numbers: np.ndarray | None) -> np.ndarray:
        """(S * steps,) the groups that the new rows become, checked against those given."""
        count, first_new = self.new_steps.places.size, self._fitted.count
        if self._has_rows_per_step:
            rows = np.arange(count)
            # The user may count the new rows from 0, from 0 in each sequence, or on from the old.
            countings = [rows, rows % self.new_steps.steps, first_new + rows]
            if numbers is None or any((numbers == counting).all() for counting in countings):
                return first_new + rows
        if numbers is None or (numbers < first_new).all() or self._has_rows_per_step:
            raise ValueError(
                f"The chain is made from {list(self.inputs.of_tables)}, but the new steps' groups "
                "do not choose the rows that `future` adds, so those would be ignored. Give the "
                "chain a row of data per step and group=np.arange(T), and leave `group` out here."
            )
        return numbers

    @cached_property
    def _has_rows_per_step(self) -> bool:
        """Whether step t is group t, and takes its tables from row t of the given data."""
        inputs, steps = self.inputs, self.fit.n_steps
        given = [inputs.values(name) for name in inputs.of_tables if name in self.data]
        own_groups = self._fitted.count == steps and np.array_equal(
            self.fit.group, np.arange(steps)
        )
        return own_groups and all(len(rows) == steps for rows in given)

    def tables(self, draw: Draw, last_group: int) -> list[np.ndarray]:
        """The weights and durations of the old groups, and then of those that `data` adds."""
        function, longer = self._chain_function
        refusal = ValueError(f"Cannot compute the chain at the new steps. {NOT_STEPWISE}")
        try:
            weights, durations = function(draw.values | longer)
        except (ValueError, IndexError, AssertionError) as error:
            raise refusal from error
        by_group = [table for table in (weights, durations) if len(table) > 1]
        if not by_group or min(map(len, by_group)) <= last_group:
            raise refusal
        old, compared = draw.chain, np.arange(len(draw.chain.weights))
        if self._has_rows_per_step and len(weights) > 1:
            # A lagged covariate crosses into the next sequence, where no move uses it.
            compared = np.delete(compared, np.cumsum(self.fit.lengths)[:-1])
        weights, durations = self._new_rows_last(weights), self._new_rows_last(durations)
        if not (
            np.allclose(weights[compared], old.weights[compared], rtol=1e-9, atol=0)
            and np.allclose(durations[: len(old.durations)], old.durations, rtol=1e-9, atol=0)
        ):
            raise refusal
        return [weights, durations]

    def _new_rows_last(self, table: np.ndarray) -> np.ndarray:
        """Move the rows of the new steps, which follow each sequence, to the end of a table."""
        if not self._has_rows_per_step or len(table) == 1:
            return table
        new = self.new_steps.places.ravel()
        return np.concatenate([np.delete(table, new, axis=0), table[new]])

    @cached_property
    def _chain_function(self) -> tuple[Any, Values]:
        """A function from parameters and data to (weights, durations), and the longer data."""
        model, chain = self.fit.model, self.fit.spec.chain_inputs
        longer = self._longer(self.inputs.of_tables, self._has_rows_per_step)
        cut = [*model.free_RVs, *map(model.__getitem__, longer)]
        return compile_values([chain.weights, chain.durations], cut, jit=False), longer

    def _longer(self, names: Sequence[str], inserted: bool) -> Values:
        """These ``pm.Data`` with their new rows, after each sequence or else after all."""
        longer = {}
        for name in names:
            old = self.inputs.values(name)
            if name in self.data:
                new = self.data[name]
            elif self.inputs.is_constant(name, self.fit.lengths):
                new = self.new_steps.carried_on(old)
            elif old.shape[:1] == (self.fit.n_steps,):
                raise ValueError(f"The chain also depends on '{name}'. Add it to future=.")
            else:
                continue
            per_step = inserted and len(old) == self.fit.n_steps
            longer[name] = (
                self.new_steps.padded(old, new) if per_step else np.concatenate([old, new])
            )
        return longer
