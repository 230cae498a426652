"""Puts the labels in ``known_states``, or sets of them, on the steps that they belong to."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from pymc_nshmm.builder.states import state_numbers
from pymc_nshmm.builder.table import require_column, row_labels, to_pandas
from pymc_nshmm.builder.timeline import as_stamps
from pymc_nshmm.inference import possible_states
from pymc_nshmm.spec.columns import plain, tidy
from pymc_nshmm.spec.timeline import Timeline

_BY_POSITION = "Give it the index of data, or pass its .to_numpy() to go by position."


class _Positions(frozenset):
    """A set of states by their numbers, even where the states are named by other numbers."""


def names_column(known_states: Any) -> bool:
    """Whether the argument is a column's name, and not the labels themselves."""
    return known_states is not None and not pd.api.types.is_list_like(known_states)


def known_labels(
    known_states: Any, data: Any, table: pd.DataFrame, ids: pd.Series | None, timeline: Timeline
) -> pd.Series | None:
    """Return one label or frozenset of labels per step, missing where the state is unknown."""
    if known_states is None:
        return None
    if names_column(known_states):
        require_column(table, known_states, "known_states")
        return _on_steps(tidy(_with_sets(table[known_states])), timeline.rows)

    known_states = to_pandas(known_states)
    if isinstance(known_states, list | tuple) and len(known_states) == len(table):
        known_states = _with_sets(known_states)  # its entries are rows, and not sequences
    parts = _by_sequence(known_states, ids)
    labelled = row_labels(data)
    given: list[pd.Series] = []
    # For each step, the place of its label among all those given.
    source = np.full(len(timeline.rows), -1)
    for key, part in parts.items():
        steps, rows = np.arange(len(source)), np.arange(len(table))
        if key is not None and ids is not None and timeline.ids is not None:
            steps = np.split(steps, np.cumsum(timeline.lengths))[timeline.ids.get_loc(key)]
            rows = np.flatnonzero(ids.isin([key]))
        part = _with_sets(to_pandas(part))
        what = "known_states" if key is None else f"known_states[{key!r}]"
        labels, places = _matched(part, what, rows, steps, labelled, table, timeline)
        source[steps] = np.where(places < 0, -1, places + sum(map(len, given)))
        given.append(labels)
    return _on_steps(tidy(pd.concat(given).rename("known_states")), source)


def single_labels(known: pd.Series | None) -> pd.Series | None:
    """The labels that occur in `known`, with each set replaced by its members."""
    if known is None or not _holds_sets(known):
        return known
    return tidy(pd.Series([x for entry in known.dropna() for x in _members(entry)], dtype=object))


def known_steps(known: pd.Series | None, states: pd.Index) -> np.ndarray | None:
    """(T,) each step's known state, -1 where unknown; or, given sets, a (T, N) mask of states."""
    if known is None:
        return None
    if not _holds_sets(known):
        return np.nan_to_num(state_numbers(known, states, "known_states"), nan=-1).astype(np.int64)
    codes, entries = pd.factorize(known)
    masks = np.ones((len(entries) + 1, len(states)), bool)  # the last is for a missing entry
    for mask, entry in zip(masks, entries, strict=False):
        lookup = pd.RangeIndex(len(states)) if isinstance(entry, _Positions) else states
        labels = [entry] if entry in states.tolist() else _members(entry)
        numbers = state_numbers(pd.Series(labels, dtype=object), lookup, "known_states")
        if isinstance(entry, frozenset | tuple) and (not entry or np.isnan(numbers).any()):
            raise ValueError(
                f"known_states has the set {sorted(entry, key=str)}, but a set must name at least "
                "one state, and only states. Where the state is unknown, leave the entry missing."
            )
        if not np.isnan(numbers).any():
            mask[:] = np.isin(np.arange(len(states)), numbers)
    return masks[codes]


def known_alone(known: np.ndarray | None, n_states: int) -> np.ndarray:
    """(N,) whether `known_steps` tells each state from all the others."""
    if known is None:
        return np.zeros(n_states, bool)
    kinds = np.unique(possible_states(known, n_states), axis=0)
    return (kinds[:, :, None] == kinds[:, None, :]).all(axis=0).sum(axis=1) == 1


def _members(entry: Any) -> list[Any]:
    return list(entry) if isinstance(entry, frozenset | tuple) else [entry]


def _holds_sets(known: pd.Series) -> bool:
    return known.dtype == object and any(isinstance(entry, frozenset | tuple) for entry in known)


def _with_sets(labels: Any) -> Any:
    """The labels, with a frozenset for each entry that lists several and each row of a mask."""
    if isinstance(labels, pd.DataFrame) and all(map(pd.api.types.is_bool_dtype, labels.dtypes)):
        rows = [frozenset(labels.columns[row]) for row in labels.to_numpy(bool)]
        return pd.Series(rows, labels.index, object)
    if isinstance(labels, np.ndarray) and labels.ndim == 2 and labels.dtype == bool:
        return [_Positions(np.flatnonzero(row).tolist()) for row in labels]
    listed = isinstance(labels, list | tuple) or (
        getattr(labels, "dtype", None) == np.dtype(object) and labels.ndim == 1
    )
    if not listed or not any(map(pd.api.types.is_list_like, labels)):
        return labels
    entries = np.fromiter(map(_hashable, labels), object)
    if isinstance(labels, pd.Series):
        return pd.Series(entries, labels.index, object, labels.name)
    return entries


def _hashable(entry: Any) -> Any:
    """A tuple is left as it is, since it may be one state's name."""
    is_mutable = pd.api.types.is_list_like(entry) and not isinstance(entry, frozenset | tuple)
    return frozenset(entry) if is_mutable else entry


def _on_steps(labels: pd.Series, places: np.ndarray) -> pd.Series:
    """The label at each of these places, missing where the place is -1."""
    labels = labels.convert_dtypes() if labels.dtype.kind in "biu" else labels
    return labels.reset_index(drop=True).reindex(places).reset_index(drop=True)


def _by_sequence(known_states: Any, ids: pd.Series | None) -> dict[Hashable, Any]:
    """Split the labels by sequence id, or keep them whole under the key None."""
    present = [None] if ids is None else ids.dropna().unique().tolist()
    if isinstance(known_states, list | tuple) and known_states and np.ndim(known_states[0]):
        if len(known_states) != len(present):
            raise ValueError(
                f"known_states has labels for {len(known_states)} sequences, but data has "
                f"{len(present)}. Give one array for each, or a dict by id."
            )
        return dict(zip(present, known_states, strict=True))
    if isinstance(known_states, pd.Series) and known_states.index.nlevels == 2 and ids is not None:
        level = ids.name if ids.name in known_states.index.names else 0
        parts = {key: part.droplevel(level) for key, part in known_states.groupby(level=level)}
        known_states = {key: parts[key] for key in present if key in parts} or parts
    if not isinstance(known_states, Mapping):
        return {None: known_states}
    if ids is None or not known_states or any(key not in present for key in known_states):
        raise ValueError(
            f"known_states goes by sequence id and has {list(known_states)[:5]}, but the ids of "
            f"data are {present[:5]}. Correct the ids, or pass a Series of labels by time."
        )
    return dict(known_states)


def _matched(
    part: Any,
    what: str,
    rows: np.ndarray,
    steps: np.ndarray,
    labelled: pd.Index | None,
    table: pd.DataFrame,
    timeline: Timeline,
) -> tuple[pd.Series, np.ndarray]:
    """Return the labels, and for each of the steps the place of its label or -1."""
    if np.ndim(part) != 1:
        raise ValueError(f"{what} has shape {np.shape(part)}. Give one label per row.")
    row_of_step = np.where(
        timeline.rows[steps] < 0, -1, np.searchsorted(rows, timeline.rows[steps])
    )
    if isinstance(part, pd.Series):
        own, stamps = None if labelled is None else labelled[rows], table.index
        timed = stamps.name is not None and part.index.name == stamps.name
        if own is not None and part.index.equals(own) and (not timed or own.name == stamps.name):
            return part, row_of_step
        # Its index may be the times, or the row labels that data had before time= replaced them.
        index = _comparable(part.index)
        times, placed = _comparable(stamps[rows]), timeline.index[steps]
        by_rows = own is not None and _kind(own) == _kind(index) == "number"
        by_rows = by_rows and (index.isin(own).all() or not index.isin(times).all())
        if own is not None and by_rows and index.name == own.name != stamps.name:
            _check_one_meaning(part, own, times, table.iloc[rows], what)
            times = own
            placed = own[row_of_step].where(row_of_step >= 0)
        elif (row_of_step >= 0).all():
            placed = times[row_of_step]
        else:
            placed = placed.where(row_of_step < 0, times[row_of_step])
        if not _goes_by_position(part, index, times, own is not None, what):
            return part, _places(part, index, placed, what)
    if len(part) != len(rows):
        raise ValueError(
            f"{what} has shape {np.shape(part)}, but data has {len(rows)} rows there. "
            "Give one label per row, missing or -1 where unknown, or name a column."
        )
    return pd.Series(part), row_of_step


def _check_one_meaning(
    part: pd.Series, own: pd.Index, times: pd.Index, table: pd.DataFrame, what: str
) -> None:
    """Raise if an index fits both the row labels and the times, which place it differently."""
    if not (own.is_unique and times.is_unique):
        return
    by_row, by_time = own.get_indexer(part.index), times.get_indexer(part.index)
    # Labels may reach beyond the data, so neither need fit them all.
    if (by_time >= 0).sum() < (by_row >= 0).sum() or np.array_equal(by_row, by_time):
        return
    if part.name in table and part.array.equals(table[part.name].array[by_row]):
        return
    raise ValueError(
        f"The index of {what} fits both the row labels of data and the times in {times.name!r}, "
        f"which put the labels on different rows. Pass its .rename_axis({times.name!r}) to go by "
        "time, or its .reindex(data.index) to go by row."
    )


def _comparable(index: pd.Index) -> pd.Index:
    """The index as stamps, if it can be read so."""
    try:
        return as_stamps(plain(index))
    except ValueError:
        return index


def _kind(index: pd.Index) -> str:
    """A name shared by the indexes whose values can be compared."""
    if isinstance(index, pd.DatetimeIndex):
        return "dates with no zone" if index.tz is None else "dates with a zone"
    return "number" if index.dtype.kind in "iuf" else str(index.dtype)


def _goes_by_position(
    part: pd.Series, index: pd.Index, times: pd.Index, indexed: bool, what: str
) -> bool:
    """Whether one of the two has no index of its own to be aligned by."""
    numbered = index.name is None and index.equals(pd.RangeIndex(len(index)))
    alike = _kind(index) == _kind(times)
    if len(part) == len(times):
        if numbered and not (alike and times.is_unique and times.isin(index).all()):
            return True
        if index.equals(times) or (not indexed and index.is_monotonic_increasing):
            return True
        counted = times.name is None and times.equals(pd.RangeIndex(len(times)))
        if counted and not alike and index.is_monotonic_increasing:
            return True
        if not indexed or (counted and alike and not index.isin(times).all()):
            raise ValueError(f"{what} has an index that data lacks. {_BY_POSITION}")
    if numbered and not (alike and indexed and times.isin(index).all()):
        return True
    if not alike:
        raise ValueError(
            f"{what} has an index of {index.dtype}, but data's is {times.dtype}. {_BY_POSITION}"
        )
    return False


def _places(part: pd.Series, index: pd.Index, placed: pd.Index, what: str) -> np.ndarray:
    """Align by index. Labels may be few, or reach beyond the data, but none may fall between."""
    if index.has_duplicates or placed.dropna().has_duplicates:
        raise ValueError(
            f"{what} cannot be aligned with data, since stamps repeat. Make it a column of data, "
            "or pass a dict of Series by sequence id."
        )
    places = index.get_indexer(placed)
    unused = part.notna().to_numpy() & ~index.isin(placed)
    if (places >= 0).any():
        numbers = placed.dtype.kind in "iuf" and not (index % 1).any()
        # Whole numbers that match no row belong to rows that were dropped.
        unused &= (index > placed.min()) & (index < placed.max()) & (not numbers)
    if unused.any():
        raise ValueError(
            f"{what} has a label at {index[unused][0]}, which is no step of data. {_BY_POSITION}"
        )
    return places
