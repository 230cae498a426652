"""A hand-written chain's inputs, computed from its ``pm.Data`` with rows for new steps."""

from functools import cached_property
from typing import Any

import numpy as np

from pymc_nshmm.posterior.fit import Draw
from pymc_nshmm.posterior.inputs import Inputs, is_steady
from pymc_nshmm.posterior.new_steps import NewSteps
from pymc_nshmm.spec.evaluate import Values, compile_values, evaluate

NOT_STEPWISE = (
    "Each step's value must come from that step's own rows of pm.Data: hold every array over "
    "the steps in pm.Data, and centre, scale or sum it with NumPy beforehand."
)


class LongerChain:
    """The chain's graphs on longer data. New rows that would change the old steps are refused."""

    def __init__(self, inputs: Inputs, new_steps: NewSteps, data: Values) -> None:
        self.inputs, self.fit, self.new_steps, self.data = inputs, inputs.fit, new_steps, data

    def derived_groups(self) -> np.ndarray:
        """(S * steps,) the chain's `group` at the new steps, where it is made from the data."""
        inputs = self.inputs
        refusal = ValueError(f"Cannot compute `group` at the new steps. {NOT_STEPWISE}")
        longer = self._longer(inputs.group_data, inserted=True)
        try:
            (group,) = evaluate([inputs.group_graph], longer)
            unchanged = np.array_equal(np.delete(group, self.new_steps.places), self.fit.group)
        except (ValueError, IndexError, AssertionError) as error:
            raise refusal from error
        if not unchanged:
            raise refusal
        return group[self.new_steps.places.ravel()]

    def groups(self, numbers: np.ndarray | None) -> np.ndarray:
        """(S * steps,) the groups that the new rows become, checked against those given."""
        count, first_new = self.new_steps.places.size, self.inputs.n_groups
        if self._has_rows_per_step:
            rows = np.arange(count)
            readings = [rows, rows % self.new_steps.steps, first_new + rows]
            if numbers is None or any((numbers == reading).all() for reading in readings):
                return first_new + rows
        if numbers is None or (numbers < first_new).all() or self._has_rows_per_step:
            raise ValueError(
                f"The chain is made from {self.inputs.chain_data}, but the new steps' groups do "
                "not choose the rows that `future` adds, so those would be ignored. Give the "
                "chain a row of data per step and group=np.arange(T), and leave `group` out here."
            )
        return numbers

    @cached_property
    def _has_rows_per_step(self) -> bool:
        inputs, steps = self.inputs, self.fit.n_steps
        given = [inputs.old(name) for name in inputs.chain_data if name in self.data]
        own_groups = inputs.n_groups == steps and np.array_equal(self.fit.group, np.arange(steps))
        return own_groups and all(len(rows) == steps for rows in given)

    def tables(self, draw: Draw, last_group: int) -> list[np.ndarray]:
        """The weights and durations of the old groups, and then of those that `data` adds."""
        function, longer = self._chain_function
        refusal = ValueError(f"Cannot compute the chain at the new steps. {NOT_STEPWISE}")
        try:
            tables = list(function(draw.values | longer))
        except (ValueError, IndexError, AssertionError) as error:
            raise refusal from error
        if min((len(table) for table in tables if len(table) > 1), default=0) <= last_group:
            raise refusal
        for k, old in enumerate((draw.chain.weights, draw.chain.durations)):
            compared = np.arange(len(old))
            if self._has_rows_per_step and len(tables[k]) > 1:
                new = self.new_steps.places.ravel()
                tables[k] = np.concatenate([np.delete(tables[k], new, 0), tables[k][new]])
                # A lagged covariate crosses into the next sequence, where no move uses it.
                compared = (
                    np.delete(compared, np.cumsum(self.fit.lengths)[:-1]) if k == 0 else compared
                )
            if not np.allclose(tables[k][compared], old[compared], rtol=1e-9, atol=0):
                raise refusal
        return tables

    @cached_property
    def _chain_function(self) -> tuple[Any, Values]:
        model, outputs = self.fit.model, self.fit.spec.chain_inputs[1:3]
        longer = self._longer(self.inputs.chain_data, self._has_rows_per_step)
        cut = [*model.free_RVs, *map(model.__getitem__, longer)]
        return compile_values(outputs, cut, jit=False), longer

    def _longer(self, names: list[str], inserted: bool) -> Values:
        """These ``pm.Data`` with their new rows, after each sequence or else after all."""
        longer = {}
        for name in names:
            old = self.inputs.old(name)
            if name in self.data:
                new = self.data[name]
            elif is_steady(self.fit, old):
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
