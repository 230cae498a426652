"""The groups of a fitted chain: how many there are, and which of them the user means."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from pymc_nshmm.checks import integers
from pymc_nshmm.posterior.fit import Fit
from pymc_nshmm.spec.inputs import is_constant_by_sequence


class Groups:
    """The groups 0 to G - 1 that choose a step's weights and durations, and their labels."""

    def __init__(self, fit: Fit) -> None:
        self.fit, self._column = fit, fit.spec.inputs.group_column

    @cached_property
    def labels(self) -> pd.Index | None:
        """(G,) what the user calls the groups; None if they have only their numbers."""
        return None if self._column is None else self._column.categories

    @cached_property
    def count(self) -> int:
        """G, which includes groups that have tables but no step."""
        if self.labels is not None:
            return len(self.labels)
        chain = self.fit.spec.chain(next(self.fit.values("Groups")))
        tables = chain.initial, chain.weights, chain.durations
        return max(*map(len, tables), int(self.fit.group.max()) + 1)

    @cached_property
    def one_per_step(self) -> bool:
        """Whether every step is a group of its own. Two steps, or labels, may be so by chance."""
        steps = self.fit.n_steps
        own = np.array_equal(self.fit.group, np.arange(steps))
        return own and steps > 2 and self.labels is None

    @cached_property
    def constant_by_sequence(self) -> bool:
        """Whether every sequence keeps one group throughout."""
        return is_constant_by_sequence(self.fit.group, self.fit.lengths)

    def numbers(self, labels: np.ndarray) -> np.ndarray:
        """Turn a vector of groups as the user writes them into the chain's numbers."""
        column = self._column
        return integers("group", labels if column is None else column.encode(pd.Series(labels)))

    def number(self, label: Any) -> int:
        """The number of one of the chain's groups."""
        if pd.api.types.is_list_like(label) and not isinstance(label, tuple):
            raise ValueError(f"`group` must be one of the chain's groups, not {label!r}.")
        numbers = self.numbers(pd.Series([label]).to_numpy())
        self.require(numbers)
        return int(numbers[0])

    def require(self, numbers: np.ndarray) -> None:
        """Raise unless these are among the chain's groups."""
        wrong = numbers[(numbers < 0) | (numbers >= self.count)]
        if wrong.size and self.count == 1:
            raise ValueError("The chain has no groups, so `group` has no meaning. Leave it out.")
        if wrong.size:
            remedy = f" {self.per_step_remedy}" if self.one_per_step else ""
            raise ValueError(
                f"`group` must be one of the chain's groups, 0 to {self.count - 1}, "
                f"not {wrong[0]}.{remedy}"
            )

    @property
    def per_step_remedy(self) -> str:
        """How to give new steps to a chain with a group per step."""
        if names := list(self.fit.spec.inputs.of_tables):
            return f"Pass the new values of {names} in future=, and leave `group` out."
        return (
            "Hold the chain's covariates in pm.Data, pass their new values in future=, and leave "
            "`group` out. If the groups are a cycle, hold `group` itself in pm.Data."
        )
