"""The steps that follow each sequence, and the user's rows matched to them by id and stamp."""

from collections.abc import Hashable
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_nshmm.builder.timeline import as_stamps
from pymc_nshmm.posterior.fit import Fit
from pymc_nshmm.spec.columns import plain
from pymc_nshmm.spec.timeline import is_dated


class NewSteps:
    """`steps` steps after each of a fit's sequences, or after those chosen.

    Attributes
    ----------
    sequences : ndarray
        (S,) positions of the chosen sequences.
    id_name, time_name : hashable or None
        The columns that hold a row's sequence id and stamp, if the model has such and is `keyed`.
    """

    def __init__(self, fit: Fit, steps: int, sequences: Any = None, keyed: bool = True) -> None:
        self.fit, self.steps = fit, steps
        self.sequences = np.arange(len(fit.lengths)) if sequences is None else np.array(sequences)
        self._ends = np.cumsum(fit.lengths)[self.sequences]
        self.id_name: Hashable = fit.spec.inputs.sequence_column if keyed else None
        self.time_name: Hashable = fit.spec.inputs.time_column if keyed else None

    @cached_property
    def stamps(self) -> pd.Index | None:
        """The user's index at the new steps, sequence by sequence; None if it is not regular."""
        if (timeline := self.fit.timeline.with_step()) is None:
            return None
        extended, places = timeline.extended(self.steps)
        return extended.index[places[self.sequences].ravel()]

    @cached_property
    def places(self) -> np.ndarray:
        """(S, steps) where `padded` puts the new steps."""
        places = np.arange(len(self.sequences) * self.steps).reshape(-1, self.steps)
        return places + self._ends[:, None]

    def padded(self, array: np.ndarray, fill: Any) -> np.ndarray:
        """Insert the new steps into an array over the old ones."""
        return np.insert(array, self._ends.repeat(self.steps), fill, axis=0)

    def carried_on(self, array: np.ndarray) -> np.ndarray:
        """Each sequence's last row of an array over the old steps, at each of its new ones."""
        return array[self._ends - 1].repeat(self.steps, axis=0)

    def columns(self, future: Any) -> dict[Any, np.ndarray]:
        """Each column of `future` with one row per new step, sequence by sequence.

        Columns that only place the rows, by id or stamp, are left out.
        """
        given = dict(items_of(future))
        rows = {name: self.rows(f"future[{name!r}]", x, given) for name, x in given.items()}
        keys = {self.id_name, self.time_name} - {None, *self.fit.spec.inputs.names}
        return {name: column for name, column in rows.items() if name not in keys}

    def rows(self, argument: str, values: Any, beside: Any = ()) -> np.ndarray:
        """One row of `values` per new step. `beside` holds the other columns of its table."""
        array, count = _as_array(values), len(self.sequences)
        if len(array) not in (self.steps, count * self.steps):
            raise ValueError(
                f"`{argument}` has {len(array)} rows. Give one for each of the {self.steps} new "
                "steps, either once for all sequences or for each sequence in turn."
            )
        rows = np.arange(count * self.steps) % len(array)
        ids, stamps = self.ids_of(values, beside), self._stamps_of(values, beside)
        if any(keys is not None and len(keys) != len(array) for keys in (ids, stamps)):
            raise ValueError("The columns of `future` differ in length. Give a DataFrame.")
        if ids is not None:
            rows = self._by_id(argument, ids)
        if stamps is not None:
            rows = self._by_stamp(argument, stamps, rows.reshape(count, self.steps))
        return array[rows]

    def ids_of(self, values: Any, beside: Any) -> pd.Index | None:
        """The sequence id of each row, if a column or a level of the index gives it."""
        if self.id_name is not None and self.id_name in beside:
            return pd.Index(_as_array(beside[self.id_name]), tupleize_cols=False)
        ids, levels = self.fit.timeline.ids, _levels(values)
        if ids is None:
            return None
        for level in levels:
            if level.name is not None and level.name in (self.id_name, "sequence"):
                return level
        for level in levels:
            # Numbers may only count rows, unless they are the outer level.
            telling = level.dtype.kind not in "iufmM" or (len(levels) > 1 and level is levels[0])
            if telling and level.isin(ids).all():
                return level
        return None

    def _stamps_of(self, values: Any, beside: Any) -> pd.Index | None:
        """The stamp of each row, if a column or a level of the index gives it."""
        if self.time_name is not None and self.time_name in beside:
            return pd.Index(_as_array(beside[self.time_name]))
        for level in _levels(values):
            own = self.fit.timeline.index
            if is_dated(level) or (level.name is not None and level.name == own.name):
                return level
            # Unnamed numbers may only count rows, unless they are just the coming stamps.
            unsorted = level.dtype.kind in "iuf" and not level.is_monotonic_increasing
            if unsorted and self.stamps is not None and set(level) == set(self.stamps):
                return level
        return None

    def _by_id(self, argument: str, given: pd.Index) -> np.ndarray:
        """The order that sorts rows with these ids by sequence. Each needs `steps` of them."""
        ids = self.fit.timeline.ids
        if ids is None:
            return np.arange(len(given))
        wanted = ids[self.sequences]
        codes = wanted.astype(object).get_indexer(given.astype(object))
        if (codes < 0).any() or (np.bincount(codes, minlength=len(wanted)) != self.steps).any():
            raise ValueError(
                f"`{argument}` has rows for the sequences {given.unique().tolist()}, but needs "
                f"{self.steps} for each of {wanted.tolist()}. Give those, or drop the ids to use "
                "the same rows for all."
            )
        return np.argsort(codes, kind="stable")

    def _by_stamp(self, argument: str, given: pd.Index, rows: np.ndarray) -> np.ndarray:
        """Sort each sequence's `rows`, (S, steps), and check that they are its coming steps."""
        own = self.fit.timeline.index
        given = read_stamps(given, own)
        ranks = pd.factorize(given, sort=True)[0][rows]
        order = np.argsort(ranks, axis=1)
        repeated = (np.diff(np.take_along_axis(ranks, order, 1)) == 0).any() or (ranks < 0).any()
        ordered = np.take_along_axis(rows, order, 1).ravel()
        remedy = "Give the rows of the coming steps, or plain arrays to use them as they stand."
        if repeated:
            raise ValueError(f"`{argument}` repeats or lacks a stamp within a sequence. {remedy}")
        if is_dated(given) and not is_dated(own):
            return ordered
        given = given[ordered]
        last = own[self._ends - 1]
        try:
            if self.stamps is None:
                wrong = np.asarray(given <= last.repeat(self.steps))
            elif isinstance(own, pd.PeriodIndex):
                wrong = np.asarray(given != self.stamps)
            else:
                step = (self.stamps[:: self.steps] - last).repeat(self.steps)
                wrong = np.asarray(2 * abs(given - self.stamps) >= step)
        except TypeError, ValueError:
            raise ValueError(
                f"`{argument}` has stamps such as {given[0]!r}, unlike the data's {last[0]!r}. "
                "Give them the same type and time zone."
            ) from None
        if wrong.any():
            at = int(wrong.argmax())
            due = "later" if self.stamps is None else f"at {self.stamps[at]}"
            raise ValueError(
                f"`{argument}` has the stamp {given[at]}, but new step {at % self.steps + 1} "
                f"after {last[at // self.steps]} is {due}. {remedy}"
            )
        return ordered


def items_of(future: Any) -> Any:
    """The names and values in the argument `future`."""
    if future is None:
        return ()
    if not hasattr(future, "items"):
        raise ValueError("`future` must be a DataFrame, or a dict from names to new values.")
    if isinstance(future, pd.Series):
        raise ValueError("`future` is a Series. Name its covariate, as in future={'x': series}.")
    return future.items()


def read_stamps(given: pd.Index, like: pd.Index) -> pd.Index:
    """Stamps that may be text or Python objects, in a type that compares with the data's."""
    if getattr(like, "tz", None) is not None and given.inferred_type in ("string", "datetime"):
        # Offsets change with summer time, and pandas reads a mix of them only into UTC.
        return pd.to_datetime(given, format="ISO8601", utc=pd.Timestamp(given[0]).tz is not None)
    return as_stamps(plain(given))


def _levels(values: Any) -> list[pd.Index]:
    """The levels of the index along the first axis; none for a plain array."""
    if isinstance(values, xr.DataArray) and values.ndim:
        index = values.indexes.get(values.dims[0])
    else:
        index = values.index if isinstance(values, pd.Series | pd.DataFrame) else None
    return [] if index is None else [index.get_level_values(k) for k in range(index.nlevels)]


def _as_array(values: Any) -> np.ndarray:
    """A column as an array, in which labels that are tuples or mixed stay as they are."""
    if isinstance(values, list) and all(isinstance(value, tuple) for value in values):
        labels = any(isinstance(part, str) for value in values for part in value)
        values = pd.Series(values) if labels else values
    array = np.atleast_1d(values)
    # NumPy would make text of the numbers among mixed labels.
    return np.atleast_1d(np.array(values, object)) if array.dtype.kind == "U" else array
