"""The rows of `effects`: the user's covariates, completed, and laid out as runs of steps."""

import warnings
from collections.abc import Hashable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from pymc_nshmm.posterior.cycles import Cycle, find_cycle, is_sinusoid
from pymc_nshmm.posterior.fit import Fit
from pymc_nshmm.posterior.groups import Groups
from pymc_nshmm.spec.clock import has_clock
from pymc_nshmm.spec.inputs import Rows

type CycleChoice = bool | Mapping[Hashable, float]

# The chain follows a cycle of at most this many steps. The work grows with their cube.
LONGEST_CYCLE = 3000


class Runs(NamedTuple):
    """C runs of K steps, end to end. In a run only a cyclic covariate changes."""

    inputs: Rows  # each with C * K rows, encoded
    period: int  # K
    weights: sparse.csr_array  # (R, C * K) the steps that each of the user's rows averages


class At:
    """The argument `at`, checked against a model.

    Attributes
    ----------
    index : pandas.Index
        (R,) the labels of its rows.
    given : dict
        Its columns that the model uses, in the user's values.
    encoded : dict
        R rows of every input, as numbers. Those that are not given are at typical values.
    """

    def __init__(self, fit: Fit, at: Any, cycle: CycleChoice) -> None:
        self.fit, self._cycle, inputs = fit, cycle, fit.spec.inputs
        self.index, columns = _columns(at)
        columns = _with_dates_read(fit, self.index, columns)
        names = covariate_names(fit)
        self.given = {name: rows for name, rows in columns.items() if name in names}
        # Rows of the data come with readings, ids and stamps, which change nothing.
        idle = [*fit.spec.channels, *inputs.other_columns]
        idle += [inputs.sequence_column, inputs.time_column]
        unknown = [name for name in columns if name not in names + (idle if self.given else [])]
        if unknown := unknown + [x for x in self._periods if x not in inputs.names]:
            raise ValueError(
                f"{unknown} would change nothing: the model's covariates are {names}. Correct "
                "the names, or drop them. A hand-written model must hold its covariates in pm.Data."
            )
        rows = {name: self._rows(name) for name in names if name in inputs.names}
        try:
            self.encoded = inputs.encode(rows)
        except ValueError as error:
            raise ValueError(str(error).replace("future[", "at[")) from None
        if "group" in names and "group" not in inputs.names:
            groups, commonest = Groups(fit), np.bincount(fit.group).argmax()
            numbers = groups.numbers(self.given.get("group", np.full(len(self.index), commonest)))
            groups.require(numbers)
            self.encoded["group"] = numbers

    def cycle_among(self, names: Iterable[Hashable]) -> Cycle | None:
        """The quickest cycle among these inputs. The slower ones are held fixed."""
        if self._cycle is False:
            return None
        found = []
        for name in filter(self.fit.spec.inputs.names.__contains__, names):
            if cycle := find_cycle(self.fit, name, self._periods.get(name)):
                found.append(cycle)
            elif name in self._periods:
                raise ValueError(
                    f"`cycle` names {name!r}, which does not advance evenly from step to step in "
                    "the data. Leave it out to hold it fixed."
                )
        return min(found, key=lambda x: (x.steps / x.turns, x.name not in self.given), default=None)

    def chain_cycle(self, names: list[Hashable]) -> Cycle | None:
        """The cycle that the chain follows, among its inputs; warn of one that it cannot."""
        cycle, advice = self.cycle_among(names), "Pass cycle=False to accept that."
        if cycle is None and self._cycle is not False:
            known = self.fit.spec.inputs.names
            if waves := [name for name in names if name in known and is_sinusoid(self.fit, name)]:
                warnings.warn(
                    f"The sine waves in {waves} are held fixed, so occupancy does not follow their "
                    f"cycle. Give the model the time itself, and take sin and cos there. {advice}",
                    stacklevel=4,
                )
        elif cycle is not None and cycle.steps > LONGEST_CYCLE:
            warnings.warn(
                f"The cycle of {cycle.name!r} has {cycle.steps:,} steps, and at most "
                f"{LONGEST_CYCLE:,} can be followed. It is held fixed, which is close only if "
                f"stays are much shorter than the cycle. {advice}",
                stacklevel=4,
            )
            return None
        return cycle

    def runs(self, names: Iterable[Hashable], cycle: Cycle | None) -> Runs:
        """Lay out these inputs. Rows that differ only in their place in the cycle share a run."""
        n_rows, period = len(self.index), cycle.steps if cycle else 1
        fixed = {name: self.encoded[name] for name in names if not cycle or name != cycle.name}
        if cycle and cycle.name in self.given:
            offsets, steps, weights = cycle.locate(self.encoded[cycle.name])
        else:
            steps = np.tile(np.arange(period), (n_rows, 1))
            offsets, weights = np.zeros_like(steps), np.full(steps.shape, 1 / period)
        table = np.column_stack(
            [np.zeros(n_rows), *(x.reshape(n_rows, -1) for x in fixed.values())]
        )
        kinds = np.unique(np.nan_to_num(table, nan=-1), axis=0, return_inverse=True)[1]
        rows, _ = used = np.nonzero(weights)
        keys = kinds[rows] * (offsets.max() + 1) + offsets[used]
        _, firsts, run = np.unique(keys, return_index=True, return_inverse=True)
        inputs = {name: x[rows[firsts]].repeat(period, axis=0) for name, x in fixed.items()}
        if cycle:
            values = cycle.values(offsets[used][firsts]).ravel().round(10)
            inputs[cycle.name] = values.astype(self.encoded[cycle.name].dtype)
        entries = weights[used], (rows, run * period + steps[used])
        return Runs(inputs, period, sparse.csr_array(entries, (n_rows, len(firsts) * period)))

    @property
    def _periods(self) -> Mapping[Hashable, float]:
        """The periods that the user gave."""
        if isinstance(self._cycle, bool):
            return {}
        if not isinstance(self._cycle, Mapping) or not all(
            pd.api.types.is_number(period) and 0 < period < np.inf
            for period in self._cycle.values()
        ):
            raise ValueError(
                "`cycle` must be True, False, or a covariate's period, such as {'hour': 24}, "
                f"not {self._cycle!r}."
            )
        return self._cycle

    def _rows(self, name: Hashable) -> np.ndarray:
        """One input in the user's values: as given, or else typical."""
        covariate = self.fit.spec.inputs.describe(name)
        if name not in self.given:
            typical = covariate.typical
            one = typical[None] if isinstance(typical, np.ndarray) else pd.Series([typical])
            return np.asarray(one).repeat(len(self.index), axis=0)
        absent = pd.isna(self.given[name]).reshape(len(self.index), -1).any(axis=1)
        if absent.any() and not covariate.is_id:
            raise ValueError(
                f"`at` has no value of {name!r} in row {self.index[absent.argmax()]}. Fill it in, "
                "or drop the column to hold it at its typical value."
            )
        if covariate.is_id:
            ids = pd.Series(self.given[name], dtype=object).dropna()
            if len(unknown := ids[~ids.isin(pd.Index(covariate.levels, dtype=object))]):
                raise ValueError(
                    f"at[{name!r}] has {unknown.iloc[0]!r}, which is not among the model's ids. "
                    "Give None for a typical subject; for a new one, pass model=with_data(model, "
                    "its readings)."
                )
        return self.given[name]


def covariate_names(fit: Fit) -> list[Hashable]:
    """The inputs that have a value for each step, reading or group.

    They include "group" if the chain's groups are plain numbers that no input gives.
    """
    inputs = fit.spec.inputs
    counts = {fit.n_steps}
    if not fit.spec.channels:
        counts |= {len(x.steps) for emission in fit.spec.emissions for x in emission.observed}
    groups = Groups(fit)
    names = [
        name
        for name in inputs.names
        if inputs.values(name).ndim
        and len(inputs.values(name))
        in counts | ({groups.count} if name in inputs.of_tables else set())
    ]
    has_bare_groups = not set(names) & {*inputs.of_group, *inputs.of_tables} and groups.count > 1
    return [*names, "group"] if has_bare_groups and "group" not in names else names


def _with_dates_read(fit: Fit, index: pd.Index, columns: Rows) -> Rows:
    """Add the inputs that dates give, such as the hour, unless they have columns of their own.

    The dates are in the column that is named like the model's time, or else in the index.
    """
    inputs, columns = fit.spec.inputs, dict(columns)
    if not inputs.of_clock:
        return columns
    name = inputs.time_column or "time"
    if name in columns and name not in inputs.names:
        stamps = pd.Index(columns.pop(name))
        if not has_clock(stamps):
            raise ValueError(
                f"at[{name!r}] must hold dates. Convert it with pd.to_datetime, or give the "
                f"columns {list(inputs.of_clock)} in its place."
            )
    else:
        levels = map(index.get_level_values, range(index.nlevels))
        stamps = next(filter(has_clock, levels), None)
    return columns if stamps is None else inputs.from_stamps(stamps) | columns


def _columns(at: Any) -> tuple[pd.Index, Rows]:
    """The labels of the rows, and each column. A cell of an input with several axes is an array."""
    if at is None:
        return pd.RangeIndex(1), {}
    if isinstance(at, Mapping):
        cells = {name: list(x) if np.ndim(x) > 1 else x for name, x in at.items()}
        at = pd.DataFrame(cells if any(map(pd.api.types.is_list_like, at.values())) else [cells])
    if isinstance(at, pd.Series) and at.name is not None:
        at = at.to_frame()
    if not isinstance(at, pd.DataFrame) or not len(at) or not at.columns.is_unique:
        raise ValueError(
            "`at` must be a DataFrame with at least one row, and one column for each covariate "
            "that it sets, such as pd.DataFrame({'depth': [0, 10, 20]})."
        )
    columns = {}
    for name, column in at.items():
        has_arrays = isinstance(column.iloc[0], np.ndarray | list)
        columns[name] = np.stack(column.tolist()) if has_arrays else column.to_numpy()
    return at.index, columns
