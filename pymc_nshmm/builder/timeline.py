"""Sequences laid end to end on a regular grid, with a step for every gap."""

from typing import Any

import numpy as np
import pandas as pd

from pymc_nshmm.builder.coded_times import check_not_coded
from pymc_nshmm.builder.columns import check_spelling, sorted_labels
from pymc_nshmm.builder.same_step import model_step
from pymc_nshmm.spec.spacing import (
    as_step,
    count_steps,
    describe,
    infer_step,
    on_grid,
)
from pymc_nshmm.spec.timeline import Timeline, insert_steps


def lay_out(
    table: pd.DataFrame, ids: pd.Series | None, freq: Any = None, like: Timeline | None = None
) -> Timeline:
    """Sort rows by id and time and insert absent steps, on the grid of ``like`` if it applies."""
    index = as_stamps(table.index)
    rows = _placed_rows(table, index, ids)
    index = index[rows]
    if index.dtype.kind in "iuf":
        index = index.astype(np.float64 if index.dtype.kind == "f" else np.int64)
    labels, codes = None, np.zeros(len(rows), dtype=np.int64)
    if ids is not None:
        labels = sorted_labels(ids.iloc[rows])
        check_spelling(labels, f"The id column {ids.name!r}")
        codes = labels.get_indexer(ids.iloc[rows])
    if index.name is None and index.dtype.kind == "i":
        index = _from_row_numbers(index, codes)
    # Small numbers with no name are rows, some of them dropped.
    if index.dtype.kind in "if" and (index.name is not None or index.min() >= 900):
        check_not_coded(index)

    order = np.lexsort((index.argsort().argsort(), codes))
    index, rows, sizes = index[order], rows[order], np.bincount(codes)
    starts = np.cumsum(sizes) - sizes
    sequences = [index[start : start + size] for start, size in zip(starts, sizes, strict=True)]
    for sequence in sequences:
        _check_unique(sequence)

    step = None if freq is None else as_step(freq, index)
    snaps = freq is not None or (like is not None and like.snaps)
    if like is not None:
        step = model_step(sequences, step, like.index, like.step)
    if step is None and isinstance(table.index, pd.DatetimeIndex) and table.index.freq is not None:
        step = as_step(table.index.freq, index) if table.index.freq.n > 0 else None
    inferred = step is None
    if inferred:
        step = infer_step(sequences) or (1 if index.dtype.kind == "i" else None)
    elif snaps:
        sequences = [on_grid(sequence, step) for sequence in sequences]
        index = sequences[0].append(sequences[1:])
    counts = [count_steps(sequence, step) for sequence in sequences]
    if inferred:
        _check_step_is_evident(np.concatenate(counts), index, step)
    spans = np.concatenate([np.append(count, 1) for count in counts])
    index, rows = insert_steps(index, rows, spans, step)
    return Timeline(index, np.add.reduceat(spans, starts), labels, rows, step, snaps)


def as_stamps(index: pd.Index) -> pd.Index:
    """Return an index of numbers, dates, periods or spans of time."""
    if index.dtype.kind in "iufmM" or isinstance(index, pd.PeriodIndex):
        return index
    values = pd.Index(index.tolist(), name=index.name)
    if values.dtype.kind in "iufmM" or isinstance(values, pd.PeriodIndex):
        return values
    text = values.dropna().astype("str")
    # pandas would read the clock time "0959" as a year. Eight digits are an ISO date.
    if len(text) and text.str.fullmatch(r"\d{1,7}").all():
        check_not_coded(text.astype(np.int64))
    if any(map(pd.api.types.is_number, values.dropna())):
        raise ValueError(_unreadable(text))
    try:
        return pd.to_datetime(values, format="ISO8601")
    except (TypeError, ValueError) as error:
        raise ValueError(_unreadable(text)) from error


def _unreadable(text: pd.Index) -> str:
    """Say which stamps are at fault: a few among dates or numbers, or else the format of all."""
    read = pd.to_numeric(text, errors="coerce").notna()
    if read.mean() < 0.5:
        read = pd.to_datetime(text, format="ISO8601", errors="coerce", utc=True).notna()
    if read.mean() < 0.5:
        read = pd.to_datetime(text, format="mixed", errors="coerce", utc=True).notna()
    if read.mean() >= 0.5 and not read.all():
        return (
            f"{describe(text)} holds {text[~read][0]!r}, which is not a time like the others. "
            "Drop that row or correct it, and convert the rest with pd.to_datetime or "
            "pd.to_numeric."
        )
    return (
        f"{describe(text)} holds values such as {text[0]!r}, which are neither numbers nor "
        "ISO dates in one time zone. Convert it with pd.to_datetime(..., format=..., "
        "utc=...), or call reset_index(drop=True) if each row is one step."
    )


def _placed_rows(table: pd.DataFrame, index: pd.Index, ids: pd.Series | None) -> np.ndarray:
    """Return the rows that have a stamp and an id. Only an empty row may lack either."""
    lacking = {describe(index): np.asarray(index.isna() | index.isin([np.inf, -np.inf]))}
    if ids is not None:
        lacking[f"The id column {ids.name!r}"] = ids.isna().to_numpy()
    filled = table.notna().any(axis=1).to_numpy()
    for what, absent in lacking.items():
        if (absent & filled).any() or absent.all():
            raise ValueError(
                f"{what} has no value in row {(absent & filled).argmax()} (counted from 0), so "
                "that row cannot be placed. Fill it in or drop the row."
            )
    return np.flatnonzero(~np.any(list(lacking.values()), axis=0))


def _from_row_numbers(index: pd.Index, codes: np.ndarray) -> pd.Index:
    """Read an unnamed integer index, which may be time or only what pandas numbered the rows."""
    numbers = pd.Series(index).groupby(codes)
    if (numbers.diff() < 0).any():
        raise ValueError(
            "The index is unsorted and has no name, so it may be time or stale row numbers. Call "
            "sort_index() if it gives the order, or reset_index(drop=True) if the rows do. If "
            "these are several sequences, name their id column with sequence=."
        )
    ranges = numbers.agg(["min", "max"]).sort_values("min").to_numpy()
    interleaved = (ranges[1:, 0] < ranges[:-1, 1]).any()
    if not (interleaved and index.is_unique):
        return index
    if index.max() - index.min() >= len(index):
        raise ValueError(
            "The index has gaps and the sequences' rows are interleaved, so it is unclear which "
            "sequence lost a step. Name a column of times with time=, or call "
            "reset_index(drop=True) if none did."
        )
    return pd.Index(numbers.cumcount().to_numpy())


def _check_unique(sequence: pd.Index) -> None:
    """Raise if one sequence has a stamp twice."""
    if sequence.has_duplicates:
        raise ValueError(
            f"{describe(sequence)} has the duplicate stamp {sequence[sequence.duplicated()][0]} "
            "within one sequence. Drop or average the duplicates, or name the id column with "
            "sequence= if the rows belong to different sequences."
        )


def _check_step_is_evident(counts: np.ndarray, index: pd.Index, step: Any) -> None:
    """Refuse a guess that a stray stamp may have produced."""
    absent = int((counts - 1).sum())
    if not absent:
        return
    sizes, frequencies = np.unique(counts, return_counts=True)
    if sizes[frequencies.argmax()] != 1 or absent > len(index):
        raise ValueError(
            f"{describe(index)} has gaps: with its shortest spacing, {step}, as the step, {absent} "
            f"steps are absent beside {len(index)} rows. Confirm the step with freq=, split the "
            "data at long gaps with sequence=, or resample them to a regular grid."
        )
