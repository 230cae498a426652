"""Columns of new data that have no role, yet show that the rows were laid out wrongly."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from pymc_nshmm.builder.bookkeeping import names_sequences
from pymc_nshmm.builder.recipe import Built
from pymc_nshmm.builder.timeline import as_stamps, lay_out
from pymc_nshmm.spec.columns import plain
from pymc_nshmm.spec.spacing import name_step
from pymc_nshmm.spec.timeline import Timeline


def check_unused(
    table: pd.DataFrame,
    unused: list[Hashable],
    ids: pd.Series | None,
    freq: Any,
    timeline: Timeline,
    fitted: Built,
) -> None:
    """Raise if an unused column is evidently the id or the time, and contradicts the timeline."""
    for name in unused:
        if ids is None and names_sequences(table[name]):
            raise ValueError(
                f"Column {name!r} holds several ids, but the rows would be read as one sequence. "
                f"Pass sequence={name!r}, or drop the column if they are one."
            )
    like = fitted.timeline
    if not _counts_rows(timeline.index) or _counts_rows(like.index) or like.step is None:
        return
    clocks = [name for name in unused if _holds_times(table[name], like.index)]
    if clocks and not any(_agrees(table, name, ids, freq, timeline, like) for name in clocks):
        raise ValueError(
            f"Column {clocks[0]!r} holds times that do not advance by the model's step, "
            f"{name_step(like.index, like.step)}, from row to row. Pass time={clocks[0]!r}, with "
            "the data resampled if their step is another, or drop the column if each row is one "
            "such step."
        )


def _counts_rows(index: pd.Index) -> bool:
    """Whether an index only numbers the rows."""
    return index.name is None and index.dtype.kind == "i"


def _holds_times(values: pd.Series, fitted: pd.Index) -> bool:
    """Whether a column has the name of the model's times, or dates that change from row to row."""
    if values.name == fitted.name:
        return True
    try:
        stamps = as_stamps(plain(pd.Index(values.dropna())))
    except TypeError, ValueError:
        return False
    dated = stamps.dtype.kind not in "iuf" and fitted.dtype.kind not in "iuf"
    return dated and (stamps[1:] != stamps[:-1]).sum() >= len(values) / 2


def _agrees(
    table: pd.DataFrame,
    name: Hashable,
    ids: pd.Series | None,
    freq: Any,
    timeline: Timeline,
    like: Timeline,
) -> bool:
    """Whether taking this column as the time would lay the rows out in the same way."""
    try:
        timed = lay_out(table.set_index(name), ids, freq, like)
    except ValueError:
        return False
    return np.array_equal(timed.rows, timeline.rows)
