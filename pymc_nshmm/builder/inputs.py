"""The columns that a model is given: those that its formulas name, and the group."""

from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pymc_nshmm.builder.columns import check_spelling, kind_of, label_column, sorted_labels
from pymc_nshmm.builder.formula import Formula, read_formula
from pymc_nshmm.builder.groups import group_column, shared_with
from pymc_nshmm.builder.table import require_column
from pymc_nshmm.spec.clock import CYCLES, has_clock
from pymc_nshmm.spec.columns import Column, tidy
from pymc_nshmm.spec.timeline import Timeline


@dataclass(frozen=True, eq=False)
class Formulas:
    """The arguments `covariates` and `switching`. A formula with no terms counts as none.

    Attributes
    ----------
    shared : Formula or None
        That of all channels.
    by_channel : dict
    switching : Formula or None
    """

    shared: Formula | None
    by_channel: dict[Hashable, Formula]
    switching: Formula | None

    @classmethod
    def read(cls, covariates: Any, switching: Any, columns: list[Hashable]) -> Formulas:
        """Parse the arguments, in which the name of one of the `columns` stands for itself."""
        moves = _formula(switching, "switching", columns)
        if not isinstance(covariates, Mapping):
            return cls(_formula(covariates, "covariates", columns), {}, moves)
        each = {k: _formula(x, f"covariates[{k!r}]", columns) for k, x in covariates.items()}
        return cls(None, {name: formula for name, formula in each.items() if formula}, moves)

    @property
    def by_argument(self) -> dict[str, Formula]:
        """Each formula, under the name that a message gives it."""
        each = {f"covariates[{name!r}]": formula for name, formula in self.by_channel.items()}
        given = {"covariates": self.shared, **each, "switching": self.switching}
        return {argument: formula for argument, formula in given.items() if formula}

    @property
    def variables(self) -> list[Hashable]:
        """The names of the columns that features are computed from."""
        return list(dict.fromkeys(x for f in self.by_argument.values() for x in f.variables))

    @property
    def ids(self) -> list[Hashable]:
        """The names of the columns that group random effects."""
        return list(dict.fromkeys(x for f in self.by_argument.values() for x in f.ids))

    def check_channels(self, channels: list[Hashable]) -> None:
        """Raise unless every key of `covariates` is a channel."""
        for name in self.by_channel:
            if name in [*self.variables, *self.ids]:
                raise ValueError(
                    f"{name!r} has a formula in covariates, so it is a reading, but a formula also "
                    "takes it as given. For its earlier values use lags=, or add a shifted copy."
                )
            if name not in channels:
                raise ValueError(
                    f"covariates has a formula for {name!r}, but the columns of readings are "
                    f"{channels}. Its keys are readings, as in {{'speed': 'x + (1 | ID)'}}."
                )


@contextmanager
def naming(argument: str, text: Any) -> Iterator[None]:
    """Begin the message of a ValueError with the formula that it concerns."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"In {argument}={text!r}: {error}") from None


def _formula(given: Any, argument: str, columns: list[Hashable]) -> Formula | None:
    """One formula, from text, a column's name or a list of those."""
    entries = list(given) if pd.api.types.is_list_like(given) else [given]
    if (
        getattr(given, "ndim", 1) > 1
        or getattr(given, "dtype", None) == np.float64
        or not all(isinstance(entry, Hashable) for entry in entries)
    ):
        raise ValueError(
            f"{argument} takes names of columns, or a formula. Add the values to data with assign."
        )
    if isinstance(given, Mapping):
        raise ValueError(
            f"{argument} takes one formula, not a dict. Each move or state gets its own "
            "coefficients, which priors= can constrain."
        )
    with naming(argument, given):
        formula = read_formula([] if given is None else entries, columns)
    return formula if formula.terms else None


def id_name(sequence: Hashable | None) -> Hashable:
    """What formulas call the ids of the sequences. Those of a list or dict are "sequence"."""
    return "sequence" if sequence is None else sequence


def with_keys(
    table: pd.DataFrame, ids: pd.Series | None, sequence: Hashable | None, names: list[Hashable]
) -> pd.DataFrame:
    """The table, with its ids and its index as columns too if they are among these `names`."""
    keys = {table.index.name: table.index} if table.index.name is not None else {}
    keys |= {} if ids is None else {id_name(sequence): ids.array}
    for name in keys.keys() & set(names) - set(table.columns):
        table = table.copy()
        table[name] = keys[name]
    return table


def clock_names(formulas: Formulas, table: pd.DataFrame, timeline: Timeline) -> tuple[str, ...]:
    """The inputs that are to be read from the dates. Raise for any other that is no column."""
    dated = has_clock(timeline.index)
    for argument, formula in formulas.by_argument.items():
        for name in [*formula.variables, *formula.ids]:
            if name in CYCLES and name not in table and (name in formula.ids or not dated):
                remedy = f"Write s({name})" if dated else "Name a column of dates with time="
                raise ValueError(
                    f"{argument} needs the column {name!r}, which data lacks. Dates can supply it "
                    f"as a covariate, but not as an id. {remedy}, or add the column."
                )
            if name not in CYCLES:
                require_column(table, name, argument)
    return tuple(str(name) for name in formulas.variables if name not in table)


def input_columns(
    table: pd.DataFrame,
    timeline: Timeline,
    formulas: Formulas,
    group: Hashable | None,
    sequence: Hashable | None,
) -> tuple[dict[Hashable, Column], Column | None]:
    """Choose how to read each column that a formula names, and the group."""
    columns = {}
    ids_column = None if timeline.ids is None else id_name(sequence)
    for name in formulas.variables:
        # The ids of sequences are labels, even where they are numbers.
        is_label = name in table and (
            name == ids_column or kind_of(table[name], levels=True) == "label"
        )
        columns[name] = label_column(table[name]) if is_label else Column(name)
    for name in formulas.ids:
        ids = label_column(table[name])
        columns[name] = shared_with(columns[name], ids) if name in columns else ids
    groups = None
    if group is not None:
        require_column(table, group, "group")
        groups = group_column(table[group], timeline)
        if group in columns:
            groups = columns[group] = shared_with(columns[group], groups)
    return columns, groups


def with_new_ids(column: Column, values: pd.Series, all_new: bool = False) -> Column:
    """A column of ids, with those that only these `values` have after its own.

    With `all_new`, a fitted id that they have too gives its label up to a new one.
    """
    fitted, present = pd.Index(column.categories), sorted_labels(tidy(values.astype(object)))
    if all_new:
        earlier = [f"{label} (as fitted)" if label in present else label for label in fitted]
        fitted = pd.Index(earlier, tupleize_cols=False)
    new = present[~present.astype(object).isin(fitted.astype(object))]
    if not len(new):
        return column
    categories = fitted.append(new)
    check_spelling(categories, f"With the fitted ids, column {column.name!r}")
    return Column(column.name, categories)
