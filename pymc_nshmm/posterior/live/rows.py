"""A reading or a table of them, in any form that the user may hold, as encoded rows."""

from collections.abc import Hashable, Mapping, Set
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pymc_nshmm.builder.inputs import id_name
from pymc_nshmm.builder.recipe import built_from
from pymc_nshmm.builder.table import to_pandas
from pymc_nshmm.posterior.live.clock import Clock
from pymc_nshmm.spec.columns import Column
from pymc_nshmm.spec.emissions.emission import Emission
from pymc_nshmm.spec.model_spec import ModelSpec

type Columns = dict[Any, Any]  # by name, a list or a Series with an entry for each row


class Row(NamedTuple):
    """What is given of one step of one unit."""

    readings: tuple[np.ndarray, ...]  # (C,) for each emission, NaN where missing
    missed: bool  # whether there is no reading at all
    covariates: dict[Any, Any]  # the inputs, encoded; NaN for an id that the model lacks
    given: dict[Any, Any]  # the same as the user wrote them
    unit: Hashable = None
    stamp: Any = None
    group: Any = None  # the argument `group`


class RowReader:
    """Checks and encodes the arguments of `LiveFilter.update`.

    Attributes
    ----------
    blank : Row
        That of a step in a gap.
    id_input : hashable or None
        The input that holds the id of the sequence, if there is one.
    """

    def __init__(self, spec: ModelSpec, emissions: list[Emission], clock: Clock) -> None:
        self._inputs, self._emissions, self._clock = spec.inputs, emissions, clock
        self._channels, self._names = spec.channels, spec.inputs.names
        self._keys = list(self._channels) or [key for each in emissions for key in each.keys]
        self._is_one_array = len(self._keys) == 1 and emissions[0].shape != ()
        self._time = clock.timeline.index.name
        built = built_from(spec.model)
        self._likelihoods = built.recipe.likelihoods if built else ()
        self._id = spec.inputs.sequence_column
        self.id_input = None
        if built:
            self._id = built.recipe.sequence if self._id is None else self._id
            name = id_name(built.recipe.sequence)
            self.id_input = name if name in self._names else None
        self._known = {*self._keys, *self._names, *spec.inputs.other_columns, self._id, self._time}
        self.blank = Row(tuple(np.full(len(e.channels), np.nan) for e in emissions), True, {}, {})

    def as_table(self, reading: Any) -> pd.DataFrame | None:
        """The argument as a table with a row for each reading; None if it is one reading."""
        if reading is None or isinstance(reading, dict | float):
            return None
        if isinstance(reading, pd.Series):
            over_time = len(reading) > 0 and self._clock.is_date(reading.index[0])
            return reading.to_frame(self._keys[0]) if over_time and len(self._keys) == 1 else None
        table = to_pandas(reading) if hasattr(reading, "columns") else None
        return table if isinstance(table, pd.DataFrame) else None

    def of_reading(self, reading: Any, by: Hashable, time: Any, future: Any, group: Any) -> Row:
        """The row of a single reading."""
        if not (future is None or isinstance(future, Mapping | pd.Series)):
            raise ValueError("`future` must be a dict from names to their values at this step.")
        columns = {name: [x] for name, x in self._by_key(reading).items()}
        if time is None and isinstance(reading, pd.Series) and self._clock.is_date(reading.name):
            time = None if self._time in columns else reading.name
        stated = {} if future is None else {name: [x] for name, x in future.items()}
        return self._rows(columns, by, None if time is None else [time], stated, [group])[0]

    def of_table(
        self, table: pd.DataFrame, by: Hashable, time: Any, future: Any, group: Any
    ) -> list[Row]:
        """The rows of a table. Its index gives ids and stamps, where no column does."""
        if future is not None:
            raise ValueError("`future` is for one reading. Give a table its covariates as columns.")
        if table.columns.has_duplicates:
            raise ValueError("The table has two columns of one name. Drop or rename one.")
        if len(table) == 0:
            return []
        columns: Columns = dict(table.items())
        if self._is_one_array and self._keys[0] not in columns:
            columns = {self._keys[0]: [row for _, row in table.iterrows()]}
        for k, name in enumerate(table.index.names):
            level = table.index.get_level_values(k)
            if name is not None and name not in columns and (name == by or name in self._known):
                columns[name] = level.to_series()
            elif time is None and self._time not in columns and self._clock.is_date(level[0]):
                time = level
        if time is not None and np.ndim(time) == 0:
            time = [time] * len(table)
        groups = list(group) if np.ndim(group) == 1 else [group] * len(table)
        if len(groups) != len(table) or (time is not None and len(time) != len(table)):
            raise ValueError("`time` and `group` must each be one value, or one for each row.")
        return self._rows(columns, by, time, {}, groups)

    def encode(self, name: Any, values: Any) -> np.ndarray:
        """A list of one input's values as numbers; NaN for an id that the model lacks."""
        return self._inputs.encode({name: values}, new_ids=True)[name]

    def _rows(
        self, columns: Columns, by: Hashable, time: Any, stated: Columns, groups: list[Any]
    ) -> list[Row]:
        """From columns, and the arguments `time`, `future` and `group` with an entry a row."""
        count, units = len(groups), self._units(columns, by, len(groups))
        given = self._inputs_in(columns, stated, by)
        if self._time in columns and self._time is not None and self._clock.step is not None:
            if time is not None:
                raise ValueError(f"The reading has a {self._time!r} already. Leave `time` out.")
            time = columns[self._time]
        stamps = [None] * count if time is None else self._clock.read(time)
        if time is not None and self._time in self._names:
            given.setdefault(self._time, stamps)
        if self.id_input is not None and units[0] is not None:
            given.setdefault(self.id_input, units)
        readings = self._readings(columns)
        absent = np.isnan(readings[0] if len(readings) == 1 else np.hstack(readings))
        missed = absent.all(axis=1).tolist()
        rows = [
            Row(own, blank, {}, {}, unit, stamp, group)
            for own, blank, unit, stamp, group in zip(
                zip(*readings, strict=True), missed, units, stamps, groups, strict=True
            )
        ]
        for name, column in given.items():
            self._add_input(rows, name, list(column))
        return rows

    def _units(self, columns: Columns, by: Hashable, count: int) -> list[Hashable]:
        """The id of each row's unit; None if the rows have none."""
        if by is not None and by not in columns:
            raise ValueError(f"by={by!r} must name a column or an index level of the readings.")
        name = self._id if by is None else by
        if name is None or name not in columns:
            return [None] * count
        if (absent := pd.isna(columns[name])).any():
            raise ValueError(
                f"Row {absent.argmax()} (counted from 0) has no {name!r}. Fill it in, or drop it."
            )
        return list(columns[name])

    def _readings(self, columns: Columns) -> list[np.ndarray]:
        """For each emission, (R, C) floats."""
        if not all(key in columns for key in self._keys):
            raise ValueError(
                f"`reading` must give each of the channels {self._keys}; None if missing."
            )
        if not self._likelihoods:
            return [_written(each, columns[each.name]) for each in self._emissions]
        values = {name: _encoded(column, columns[name]) for name, column in self._channels.items()}
        return [each.readings(each.new_values(values)) for each in self._likelihoods]

    def _add_input(self, rows: list[Row], name: Any, values: list[Any]) -> None:
        """Add an input to the rows. One with no reading may lack it."""
        pairs = zip(rows, values, strict=True)
        kept = [(row, x) for row, x in pairs if not (row.missed and np.all(pd.isna(x)))]
        if kept:
            encoded = self.encode(name, [x for _, x in kept])
            for (row, x), code in zip(kept, encoded, strict=True):
                row.given[name], row.covariates[name] = x, code

    def _by_key(self, reading: Any) -> Mapping[Any, Any]:
        """Turn any form of a reading into a dict, by observed variable or by column."""
        keys = self._keys
        if reading is None:
            return dict.fromkeys(keys)
        if isinstance(reading, dict | Mapping):
            return reading
        if isinstance(reading, pd.Series) and (not self._is_one_array or keys[0] in reading):
            return dict(reading.items())
        if self._is_one_array or not pd.api.types.is_list_like(reading):
            return dict.fromkeys(keys[:1], reading)
        if self._channels and not isinstance(reading, Set):
            values = list(reading)
            return dict(zip(keys, values, strict=True)) if len(values) == len(keys) else {}
        # Only a table's columns have an order that the user knows.
        raise ValueError(f"`reading` must be a dict of {keys}; None if missing.")

    def _inputs_in(self, columns: Columns, stated: Columns, by: Hashable) -> Columns:
        """The covariates and the group that the columns hold, with those `stated` in `future`."""
        inputs = self._inputs
        held = {name: columns[name] for name in self._names if name in columns}
        if stated:
            inputs.checked({k: np.asarray(x) for k, x in stated.items() if k not in self._names})
        if clash := [k for k in held if k in stated and np.any(held[k][0] != stated[k][0])]:
            raise ValueError(f"The reading and `future` differ in {clash}. Give each only once.")
        unknown = [name for name in columns if name not in self._known and name != by]
        if unknown and not self._channels:
            raise ValueError(
                f"The reading has {unknown}, but the model takes only {self._keys + self._names}. "
                "Correct the names or drop them, and pass the chain's group as group=."
            )
        # A row of a table may have more columns than the model uses, if it lacks none.
        covered = [*held, *stated, *inputs.of_clock, self.id_input, self._time]
        if unknown and (absent := [name for name in self._names if name not in covered]):
            raise ValueError(
                f"The reading has {unknown}, which the model does not use, and lacks {absent}. "
                "Correct the names, or drop them."
            )
        return stated | held


def _encoded(column: Column, values: Any) -> np.ndarray:
    """(R,) one column of readings as floats."""
    if not isinstance(values, list):
        return column.encode(values)
    # A Series would cost a lone reading as much as all the rest of its update.
    is_number = isinstance(values[0], float) and abs(values[0]) != np.inf
    if is_number and column.categories is None and not column.angle:
        return np.array(values)
    return column.encode(pd.Series(values, dtype=object))


def _written(emission: Any, values: Any) -> np.ndarray:
    """(R, C) the readings of a `WrittenEmission`."""
    return np.array([emission.encode({emission.name: x}) for x in values])
