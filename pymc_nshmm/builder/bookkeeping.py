"""Recognises columns that number the rows, tell the time or name a sequence."""

import re
from collections.abc import Hashable

import numpy as np
import pandas as pd

from pymc_nshmm.spec.columns import Column
from pymc_nshmm.spec.timeline import Timeline

# In fewer rows, real readings fall into any of these patterns by chance.
FEWEST_ROWS = 12
# More blocks than this, each with a value of its own, are not the stages of one process.
MOST_STAGES = 5

_SAVED_INDEX = re.compile(r"Unnamed: \d+(\.\d+)?|index|level_\d+|__index_level_\d+__")
_CALENDAR_WORDS = {
    *("minute", "hour", "day", "weekday", "weekend", "dow", "doy", "dayofweek", "dayofyear"),
    *("date", "week", "month", "quarter", "season", "year"),
}
_CLOCK_WORDS = _CALENDAR_WORDS | {
    *("t", "ts", "time", "timestamp", "stamp", "epoch", "elapsed", "clock", "datetime", "uptime"),
    *("ms", "milli", "sec", "second", "offset", "frame", "row", "record", "sample", "idx", "id"),
}
_ID_WORDS = {
    *("id", "uid", "uuid", "subject", "subj", "participant", "patient", "person", "user", "animal"),
    *("individual", "unit", "device", "machine", "recording", "session", "trial", "sequence"),
}
_FILLERS = {"of", "the", "is", "no", "nr", "num", "number", "name"}
_STATUS_WORDS = {
    *("state", "status", "stage", "phase", "label", "class", "level", "mode", "health", "alarm"),
    *("alert", "severity", "ok", "warn", "warning", "fail", "failed", "fault", "healthy", "worn"),
    *("normal", "good", "bad", "on", "off", "low", "high"),
}
_DAYS = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"]
_DAY_NAMES = {*_DAYS, *(day[:3] for day in _DAYS)}


def check_is_reading(
    column: Column, values: np.ndarray, timeline: Timeline, lagged: bool, ends: bool
) -> None:
    """Raise if a channel is a row number, clock or id. The states would follow it alone.

    A trend is in order if the column is ``lagged``, or if the chain ``ends`` in an absorbing state.
    Such a chain also expects readings in blocks.
    """
    present = ~np.isnan(values)
    x, name = values[present], column.name
    sequence = np.repeat(np.arange(len(timeline.lengths)), timeline.lengths)[present]
    sized = column.numeric and not _is_flag(column, x)
    numbers = column.numbers(x) if sized else x
    as_time = f"pass time={name!r} if it is the time"
    if sized and _is_clock(name, numbers, sequence, timeline.rows[present]):
        cause, remedy = "counts rows or time", as_time
    elif len(x) < FEWEST_ROWS:
        return
    elif len(x) >= 5 * len(timeline.lengths) > 5 and timeline.is_constant_by_sequence(values):
        cause, remedy = "is constant within each sequence", "name it in covariates= or group="
    elif _is_id(column, x, ends):
        cause = "comes in blocks or in a fixed rotation, as ids and dates do"
        remedy = f"pass sequence={name!r} if it names sequences, name it in covariates= or group="
    elif sized and not (lagged or ends) and _runs_one_way(_changes(numbers, sequence)):
        cause = "runs one way, as clocks and running totals do"
        remedy = f"{as_time}, replace it with its .diff(), model its trend with lags=1"
    else:
        return
    raise ValueError(
        f"Column {name!r} {cause}, so as a reading it would decide the states. Drop it, {remedy}, "
        f"or give it a family with emissions={{{name!r}: ...}} if it is a reading."
    )


def names_sequences(values: pd.Series) -> bool:
    """Whether both its name and the order of its values mark a column as the id of sequences."""
    words = _words(values.name) - _FILLERS
    if not words & _ID_WORDS or words & _STATUS_WORDS:
        return False
    x = pd.factorize(values.dropna().astype("str"))[0]
    distinct, blocks = x.max(initial=0) + 1, _blocks(x)
    if distinct < 2 or len(x) < 3 * distinct:
        return False
    if words <= _ID_WORDS:
        return bool(blocks.mean() >= 3 or np.array_equal(x[distinct:], x[:-distinct]))
    return "id" in words and len(blocks) == distinct


def _words(name: Hashable) -> set[str]:
    """The lower-case words of a column's name, split at case changes and non-letters."""
    return {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", str(name))}


def _is_flag(column: Column, x: np.ndarray) -> bool:
    """Whether a column's encoded values stand for 0 and 1 only."""
    return bool(column.numeric and np.isin(column.numbers(x), [0, 1]).all())


def _changes(x: np.ndarray, sequence: np.ndarray) -> np.ndarray:
    """The differences between neighbouring values of the same sequence."""
    return np.diff(x)[np.diff(sequence) == 0]


def _blocks(x: np.ndarray) -> np.ndarray:
    """Return the lengths of the runs of one value."""
    return np.diff(np.flatnonzero(np.r_[True, np.diff(x) != 0, True]))


def _runs_one_way(changes: np.ndarray) -> bool:
    """Whether all changes have one sign, but for a rare restart or slip."""
    signs = np.sign(changes[changes != 0])
    return len(signs) >= FEWEST_ROWS - 1 and bool(abs(signs.mean()) >= 0.9)


def _is_clock(name: Hashable, x: np.ndarray, sequence: np.ndarray, rows: np.ndarray) -> bool:
    """Whether values count rows or time: by their name, an even tick, or a straight rise.

    The arrays hold each present value, the number of its sequence, and its row in the data.
    """
    changes = _changes(x, sequence)
    if _SAVED_INDEX.fullmatch(str(name)) and not (x % 1).any() and changes.all():
        return str(name) != "index" or len(np.unique(x)) == len(x) or bool((changes > 0).all())
    if len(changes) < FEWEST_ROWS - 1:
        return False
    # Row numbers count along the file, whose order need not be that of time.
    if _ticks(changes) or _ticks(np.diff(x[np.argsort(rows)])):
        return True
    monotone = changes.any() and ((changes >= 0).all() or (changes <= 0).all())
    if not (monotone or _runs_one_way(changes)):
        return False
    # Wear also rises, at an uneven pace. Only its name or its size marks an uneven clock.
    words = _words(name)
    epoch = any(x.min() / unit > 6e8 and x.max() / unit < 4e9 for unit in (1, 1e3, 1e6, 1e9))
    if epoch or _CLOCK_WORDS & (words | {word.removesuffix("s") for word in words}):
        return True
    return all(map(_is_straight, np.split(x, np.flatnonzero(np.diff(sequence)) + 1)))


def _ticks(changes: np.ndarray) -> bool:
    """Whether all changes are one step, but for isolated restarts and gaps."""
    step = np.median(changes)
    other = np.abs(changes - step) >= 0.1 * np.abs(step)
    # Changes of pace that last are what a state does to a rising sensor.
    return bool(other.mean() <= 0.25 and (other[1:] & other[:-1]).sum() <= other.sum() / 2)


def _is_straight(x: np.ndarray) -> bool:
    """Whether the values rise evenly, up to their rounding."""
    if len(x) < 3:
        return True
    changes = np.abs(np.diff(x))
    sizes = np.unique(np.round(changes / (changes.max() or 1), 6)) * changes.max()
    rounding = sizes[1] - sizes[0] if len(sizes) == 2 and changes.mean() > sizes[1] / 20 else 0
    off_line = np.abs(x - np.linspace(x[0], x[-1], len(x))).max()
    return bool(off_line <= max(rounding, changes.mean() / 4))


def _is_id(column: Column, x: np.ndarray, ends: bool) -> bool:
    """Whether the values take turns, or come in blocks that are not the stages of a process."""
    distinct, blocks = len(pd.unique(x)), _blocks(x)
    words = _words(column.name) - _FILLERS
    labels = set() if column.categories is None else {str(c).lower() for c in column.categories}
    named = bool(words) and words <= _ID_WORDS | _CALENDAR_WORDS
    if (named and blocks.mean() >= 3) or (labels and labels <= _DAY_NAMES):
        return True
    turns = x[np.cumsum(blocks) - 1]
    counts_up = not column.numeric or (np.diff(turns) > 0).sum() >= 2 * (np.diff(turns) < 0).sum()
    if counts_up and _is_calendar(turns, blocks, distinct):
        return True
    if column.numeric and (column.numbers(x) % 1).any():
        return False
    if len(x) >= 3 * distinct and np.array_equal(x[distinct:], x[:-distinct]):
        return True
    if len(blocks) > distinct:
        return False
    staged = ends or _is_flag(column, x) or (words | labels) & _STATUS_WORDS
    if staged and distinct <= MOST_STAGES and "id" not in words:
        return False
    if distinct == 2:
        # A label that changes near one end is an event.
        return bool(blocks.min() >= max(5, len(x) / 10))
    # A coarse sensor that rises passes some of its values quickly.
    return bool(np.quantile(blocks, 0.25) >= (5 if column.numeric else 2))


def _is_calendar(turns: np.ndarray, blocks: np.ndarray, distinct: int) -> bool:
    """Whether several values come round in one order, in blocks of one length."""
    if distinct < 4 or len(turns) < distinct + 3:
        return False
    even = (blocks[1:-1] == np.median(blocks[1:-1])).mean() >= 0.75
    return bool(even and np.array_equal(turns[distinct:], turns[:-distinct]))
