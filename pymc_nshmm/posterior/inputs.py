"""What a model takes as given at each step: its covariates and its group."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.shape import Shape, Shape_i, SpecifyShape

from pymc_nshmm.checks import integers
from pymc_nshmm.posterior.fit import Fit
from pymc_nshmm.spec.columns import Column


class Inputs:
    """A fit's covariates and group.

    Attributes
    ----------
    group_column : Column or None
        The group of a model from `build_model`.
    group_graph : Variable
        The chain's `group`, free to take another length.
    """

    def __init__(self, fit: Fit) -> None:
        self.fit = fit
        self.group_column = fit.built.recipe.dynamics.group if fit.built else None
        group = fit.spec.chain_inputs[3]
        sized = group.owner is not None and isinstance(group.owner.op, SpecifyShape)
        self.group_graph = group.owner.inputs[0] if sized else group

    @cached_property
    def n_groups(self) -> int:
        if self.group_column is not None and self.group_column.categories is not None:
            return len(self.group_column.categories)
        chain = self.fit.spec.chain(next(self.fit.values("Groups")))
        tables = chain.initial, chain.weights, chain.durations
        return max(*map(len, tables), int(self.fit.group.max()) + 1)

    @cached_property
    def group_per_step(self) -> bool:
        """Whether every step is a group of its own. Two steps may be so by chance."""
        steps = self.fit.n_steps
        return not self.fit.built and steps > 2 and np.array_equal(self.fit.group, np.arange(steps))

    @cached_property
    def group_is_steady(self) -> bool:
        return is_steady(self.fit, self.fit.group)

    @cached_property
    def chain_data(self) -> list[str]:
        """The ``pm.Data`` behind a hand-written chain's weights and durations."""
        return self._data_behind(self.fit.spec.chain_inputs[1:3])

    @cached_property
    def group_data(self) -> list[str]:
        """Those behind its `group`."""
        return self._data_behind([self.group_graph])

    @cached_property
    def reading_data(self) -> list[str]:
        """Those behind the distributions of its readings."""
        return self._data_behind(x for v in self.fit.spec.dependents for x in v.owner.inputs)

    def old(self, name: str) -> np.ndarray:
        """The value of a ``pm.Data``."""
        return self.fit.model[name].get_value(borrow=True)

    def steady_values(self, column: Column) -> np.ndarray | None:
        """(S,) the values of a built model's column, if it is constant within each sequence."""
        fit = self.fit
        assert fit.built is not None
        codes, firsts = fit.built.values[column.name], np.cumsum(fit.lengths) - fit.lengths
        lowest, highest = (extreme.reduceat(codes, firsts) for extreme in (np.fmin, np.fmax))
        steady = (lowest == highest).all() and fit.lengths.max() > 1
        return column.decode(lowest) if steady else None

    def group_numbers(self, labels: np.ndarray) -> np.ndarray:
        """Turn a vector of groups as the user writes them into the chain's numbers."""
        column = self.group_column
        return integers("group", labels if column is None else column.encode(pd.Series(labels)))

    def group_number(self, label: Any) -> int:
        """The number of one of the chain's groups."""
        if pd.api.types.is_list_like(label) and not isinstance(label, tuple):
            raise ValueError(f"`group` must be one of the chain's groups, not {label!r}.")
        numbers = self.group_numbers(pd.Series([label]).to_numpy())
        self.require_groups(numbers)
        return int(numbers[0])

    def require_groups(self, numbers: np.ndarray) -> None:
        """Raise unless these are among the chain's groups."""
        wrong = numbers[(numbers < 0) | (numbers >= self.n_groups)]
        if wrong.size and self.n_groups == 1:
            raise ValueError("The chain has no groups, so `group` has no meaning. Leave it out.")
        if wrong.size:
            raise ValueError(
                f"`group` must be one of the chain's groups, 0 to {self.n_groups - 1}, "
                f"not {wrong[0]}.{f' {self.per_step_remedy}' * self.group_per_step}"
            )

    @property
    def per_step_remedy(self) -> str:
        """How to give new steps to a chain with a group per step."""
        if self.chain_data:
            return f"Pass the new values of {self.chain_data} in future=, and leave `group` out."
        return (
            "Hold the chain's covariates in pm.Data, pass their new values in future=, and leave "
            "`group` out. If the groups are a cycle, hold `group` itself in pm.Data."
        )

    def _data_behind(self, graphs: Iterable[Variable]) -> list[str]:
        """The names of the ``pm.Data`` whose values, and not only their shapes, enter graphs."""
        if self.fit.built is not None:
            return []
        outputs, random = list(graphs), self.fit.model.basic_RVs
        shapes = [
            variable
            for variable in ancestors(outputs, random)
            if variable.owner is not None and isinstance(variable.owner.op, Shape | Shape_i)
        ]
        used = set(ancestors(outputs, [*random, *shapes]))
        return [variable.name for variable in self.fit.model.data_vars if variable in used]


def is_steady(fit: Fit, values: np.ndarray) -> bool:
    """Whether an array has a row per step, and is constant within each sequence."""
    if values.shape[:1] != (fit.n_steps,):
        return False
    return bool((values == values[np.cumsum(fit.lengths) - 1].repeat(fit.lengths, axis=0)).all())
