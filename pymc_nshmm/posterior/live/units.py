"""What a feed remembers of one unit, and the inputs that this implies for its next steps."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pymc_nshmm.posterior.fit import Fit
from pymc_nshmm.posterior.future import Future
from pymc_nshmm.posterior.groups import Groups
from pymc_nshmm.posterior.live.clock import Clock
from pymc_nshmm.posterior.live.learning import Subject
from pymc_nshmm.posterior.new_steps import NewSteps
from pymc_nshmm.spec.inputs import Rows


class Unit(NamedTuple):
    """One sequence of a feed, after its latest step. An update makes a new one."""

    id: Hashable
    origin: int | None  # the fitted sequence that it continues, or shares its constants with
    histories: tuple[np.ndarray, ...]  # (lags, C) for each emission, latest first
    covariates: dict[Any, Any]  # encoded
    group: int | None
    stamp: Any = None  # the latest that is known
    since: int = 0  # the steps after that
    n_steps: int = 0
    running: Any = None  # its stays, which only `ChainDraws` reads; None before any step
    probabilities: np.ndarray | None = None  # (N,)
    subject: Subject | None = None  # if it has random effects to learn
    new_ids: tuple[tuple[Any, Any], ...] = ()  # their columns and labels


class Inputs:
    """The covariates and groups of units' coming steps: given, carried on, or from the clock.

    Attributes
    ----------
    groups : Groups
    ids : list
        The inputs that say whose random effects apply.
    constant : set
        Those that never changed within a fitted sequence.
    steady_group : bool
        Whether that holds for the chain's group.
    """

    def __init__(self, fit: Fit, clock: Clock, n_groups: int, id_input: Hashable) -> None:
        self._fit, self._clock, self._n_groups = fit, clock, n_groups
        self._inputs, self.groups = fit.spec.inputs, Groups(fit)
        inputs, self._is_built = self._inputs, bool(fit.spec.channels)
        self._names = list(dict.fromkeys([*inputs.of_readings, *inputs.of_switching]))
        described = {name: inputs.describe(name) for name in self._names}
        self._cyclic = {name: each for name, each in described.items() if each.tick}
        self.ids = [name for name, each in described.items() if each.is_id]
        # A hand-written model's emissions carry its constants on, by the unit's origin.
        self.constant = {
            name
            for name in (inputs.names if self._is_built else ())
            if name == id_input or inputs.is_constant(name, fit.lengths)
        }
        # A built model's group is one of its columns, and needs no graph to be computed.
        self._of_chain = set() if self._is_built else {*inputs.of_group, *inputs.of_tables}
        column = inputs.group_column
        self.steady_group = n_groups == 1 or (
            self.groups.constant_by_sequence if column is None else column.name in self.constant
        )

    def of_origin(self, origin: int, resumed: bool) -> tuple[dict[Any, Any], int | None]:
        """The covariates and group at a fitted sequence's end; unless `resumed`, its constants."""
        fit, inputs = self._fit, self._inputs
        if not fit.spec.holds_data:  # its rows only stand in for the fitted ones
            return {}, None
        stop = int(fit.lengths[: origin + 1].sum())
        steps, covariates = slice(stop - fit.lengths[origin], stop), {}
        for name in self._names:
            values = inputs.values(name)
            if name in self.constant:
                covariates[name] = np.fmax.reduce(values[steps])  # an inserted step may lack it
            elif resumed and values.shape[:1] == (fit.n_steps,):
                covariates[name] = values[stop - 1]
        return covariates, int(fit.group[stop - 1]) if resumed or self.steady_group else None

    def sequences(self, unit: Unit) -> np.ndarray | None:
        """The `sequences` of an `Ahead` that holds this unit's rows."""
        return None if self._is_built or unit.origin is None else np.array([unit.origin])

    def carried(self, unit: Unit, since: Any, missed: bool) -> dict[Any, Any]:
        """The covariates that are implied `since` steps on. A `missed` step keeps all of them."""
        return {
            name: self._cyclic[name].carried_forward(last, since) if name in self._cyclic else last
            for name, last in unit.covariates.items()
            if missed or name in self._cyclic or name in self.constant or name in self.ids
        }

    def from_stamps(self, stamps: Sequence[Any]) -> Rows:
        """The inputs that the clock gives at these stamps."""
        if any(stamp is None for stamp in stamps):
            raise ValueError(
                f"The model needs {list(self._inputs.of_clock)}, and the feed has had no stamp. "
                "Give the reading as a row of the data with its stamp, or pass resume=True to "
                "continue the model's data."
            )
        return self._inputs.from_stamps(pd.Index(stamps))

    def says_the_group(self, given: dict[Any, Any], group: Any) -> bool:
        """Whether `stated` has anything to work out."""
        return group is not None or not self._of_chain.isdisjoint(given)

    def stated(
        self, units: Sequence[Unit], steps: int, given: Any, group: Any, follows_data: bool
    ) -> tuple[Rows, np.ndarray | None]:
        """The encoded covariates and (S, steps) groups that `future` and `group` give.

        The units have one origin, and `follows_data` says that they are still at its end.
        """
        origins = [units[0].origin or 0] * len(units)
        new_steps = NewSteps(self._fit, steps, origins, keyed=False)
        ahead = Future(self.groups, new_steps, given, group, replay=not follows_data)
        if ahead.renews_chain:
            raise ValueError(
                f"LiveFilter cannot follow a chain that is made from {list(self._inputs.of_tables)}"
                ". Use pm.set_data and state_probabilities(kind='filtered'), or put the covariate "
                "in bins and make those the chain's groups."
            )
        covariates = self._inputs.encode(ahead.data, new_ids=True)
        return {k: x for k, x in covariates.items() if k in self._names}, ahead.given_groups

    def group(self, unit: Unit, covariates: dict[Any, Any]) -> int:
        """The group at a step for which no argument gives it: from its column, or carried on."""
        column = self._inputs.group_column
        if self._n_groups == 1:
            return 0
        if column is not None and not np.isnan(code := covariates.get(column.name, np.nan)):
            return int(code)
        if self.steady_group and unit.group is not None:
            return unit.group
        if self.steady_group and column is not None and column.name in unit.covariates:
            return int(unit.covariates[column.name])  # the unit's id
        if self.steady_group:
            raise ValueError("The chain has groups. Pass group=, or give LiveFilter a `sequence`.")
        if not self._fit.spec.holds_data:
            raise ValueError(
                "The model was saved without its data, so the feed cannot tell whether `group` "
                "changes over time. Give it at every step: in a gap, as rows with no reading."
            )
        remedy = "Pass them as group=, or pass what they are made from in future=."
        raise ValueError(
            "The chain's `group` changes over time, so its values at the new steps are needed, "
            f"also in a gap. {self.groups.per_step_remedy if self.groups.one_per_step else remedy}"
        )
