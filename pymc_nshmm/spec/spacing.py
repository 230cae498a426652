"""How long one step is, and how many steps lie between two stamps of an index."""

from datetime import timedelta
from itertools import pairwise
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from pandas.tseries import offsets
from pandas.tseries.frequencies import to_offset

# A stamp may miss its place on the grid by this share of a step: clocks jitter, floats round.
JITTER = 0.1

_MONTHLY = (
    offsets.MonthBegin,
    offsets.MonthEnd,
    offsets.BusinessMonthBegin,
    offsets.BusinessMonthEnd,
)


def describe(index: pd.Index) -> str:
    """Name the index in a message."""
    return "The index" if index.name is None else f"The index {index.name!r}"


def name_step(index: pd.Index, step: Any) -> str:
    """Name a step of the index, as ``freq`` would where it can."""
    if isinstance(index, pd.PeriodIndex):
        return index.freqstr if step == 1 else f"{step} periods of {index.freqstr}"
    if isinstance(step, pd.Timedelta):
        step = _as_offset(step)
    if isinstance(step, offsets.BaseOffset):
        months = step.kwds.get("months")
        return f"{months} months" if months else f"{step.n}{step.rule_code}"
    return f"{step:g}"


def as_step(freq: Any, index: pd.Index) -> Any:
    """Turn the user's ``freq`` into something that can be added to a stamp of the index."""
    try:
        if isinstance(index, pd.DatetimeIndex):
            offset = _as_offset(freq)
            # Days follow the local clock, although pandas 2 counts them among the fixed spans.
            fixed = isinstance(offset, offsets.Tick) and not isinstance(offset, offsets.Day)
            step = pd.Timedelta(offset) if fixed else offset
        elif isinstance(index, pd.TimedeltaIndex):
            step = pd.Timedelta(to_offset(freq).nanos)
        elif isinstance(index, pd.PeriodIndex) and not isinstance(freq, Integral):
            first = pd.Period("2001-01-01", freq)
            step = len(pd.period_range(first.start_time, first.end_time, freq=index.freq))
            if (first.asfreq(index.freq, "start") + step).start_time != (first + 1).start_time:
                raise ValueError
        else:
            step = float(freq) if index.dtype.kind == "f" else range(freq).stop
        stamp = index.dropna()[0]
        if stamp + step > stamp:
            return step
    except TypeError, ValueError:
        pass
    raise ValueError(
        f"freq={freq!r} is not a forward step for an index of {index.dtype}. Give a pandas "
        "frequency such as '5min' or 'B' for dates, a whole number of periods for periods, and a "
        "positive number otherwise."
    )


def infer_step(sequences: list[pd.Index]) -> Any:
    """Return the step that sorted sequences share, or None if none has two stamps."""
    sequences = [index for index in sequences if len(index) > 1]
    if not sequences:
        return None
    if isinstance(sequences[0], pd.DatetimeIndex) and (step := _calendar_step(sequences)):
        return step
    gaps = np.concatenate([gaps_of(index) for index in sequences])
    shortest = np.sort(gaps[gaps / gaps.min() < 1.5])
    step = shortest[len(shortest) // 2]
    return pd.Timedelta(step) if gaps.dtype.kind == "m" else step.item()


def count_steps(index: pd.Index, step: Any) -> np.ndarray:
    """Return the number of steps from each stamp of a sorted index to the next."""
    if len(index) < 2:
        return np.zeros(0, dtype=np.int64)
    if isinstance(step, offsets.BaseOffset):
        places = pd.date_range(index[0], index[-1], freq=step).get_indexer(index)
        counts, off_grid = np.diff(places), (places[1:] < 0) | (places[:-1] < 0)
    else:
        ratios = np.asarray(gaps_of(index) / step, dtype=float)
        counts = np.rint(ratios).astype(np.int64)
        off_grid = (np.abs(ratios - counts) > JITTER) | (counts < 1)
    if off_grid.any():
        at = int(off_grid.argmax())
        raise ValueError(
            f"{describe(index)} is not evenly spaced: {index[at]} to {index[at + 1]} is not a "
            f"whole number of steps of {step}. Resample the data to a regular grid, give the step "
            "with freq=, or call reset_index(drop=True) if each row is one step."
        )
    return counts


def on_grid(index: pd.Index, step: Any) -> pd.Index:
    """Move each stamp of a sorted index to its nearest step, unless all are there already."""
    try:
        count_steps(index, step)
        return index
    except ValueError:
        daily = isinstance(step, offsets.Day)
        if isinstance(index, pd.PeriodIndex) or (
            isinstance(step, offsets.BaseOffset) and not daily
        ):
            raise
    span = pd.Timedelta(days=step.n) if daily else step
    stamps = index.tz_localize(None) if daily else index
    origin = stamps[0].normalize() if isinstance(index, pd.DatetimeIndex) else stamps[0] * 0
    places = np.asarray((stamps - origin) / span, dtype=float)
    direction = np.exp(2j * np.pi * places).mean()
    near_round = np.abs(places - np.rint(places)).max() < 0.4
    if abs(direction) < 0.1 and not near_round:
        raise ValueError(
            f"{describe(index)} is not evenly spaced, and its stamps do not gather at steps of "
            f"{name_step(index, step)}. Correct freq=, or resample the data to a regular grid."
        )
    # The grid runs through most of the stamps if it can, else through round times if they are
    # near, else through a stamp in the middle of the scatter.
    misses = (places - np.angle(direction) / (2 * np.pi) + 0.5) % 1
    middle = int(np.argsort(misses)[len(misses) // 2])
    shared = np.isclose(misses, misses[middle], rtol=0, atol=1e-6).mean() > 0.5
    if shared or not (near_round or abs(np.angle(direction)) < np.pi / 4):
        origin, places = stamps[middle], places - places[middle]
    counts = np.floor(places + 0.5).astype(np.int64)
    if not np.diff(counts).all():
        at = int(np.diff(counts).argmin())
        raise ValueError(
            f"{describe(index)} has {index[at]} and {index[at + 1]} on the same step of "
            f"{name_step(index, step)}. Drop or average one of them, or give a shorter freq=."
        )
    moved = pd.Index(origin + pd.Index(counts) * span, name=index.name)
    if daily:
        moved = moved.tz_localize(index.tz, ambiguous=False, nonexistent="shift_forward")
    return moved


def stamps_after(index: pd.Index, step: Any, counts: np.ndarray) -> pd.Index:
    """Return each stamp moved on by its count of steps."""
    if isinstance(step, offsets.BaseOffset):
        local = index.tz_localize(None)  # pandas 2 would add a day as 24 hours
        moved = [stamp + step * int(count) for stamp, count in zip(local, counts, strict=True)]
        return pd.DatetimeIndex(moved, dtype=local.dtype, name=index.name).tz_localize(index.tz)
    return (index + counts * step).rename(index.name)


def step_span(index: pd.Index, step: Any, over: int = 1) -> pd.Timedelta:
    """The time that a step of a dated index takes, averaged `over` this many steps.

    It is measured from one fixed Monday, so a period, an offset and a Timedelta agree.
    """
    if isinstance(step, pd.Timedelta):
        return step
    offset = index.freq * step if isinstance(index, pd.PeriodIndex) else step
    start = pd.Timestamp("2001-01-01") + offset
    return (start + offset * over - start) / over


def gaps_of(index: pd.Index) -> np.ndarray:
    """Return the differences between stamps; those between periods count periods."""
    if isinstance(index, pd.PeriodIndex):
        return np.diff(index.asi8) // index.freq.n
    if isinstance(index, pd.DatetimeIndex):
        return (index[1:] - index[:-1]).to_numpy()
    return np.diff(index.to_numpy())


def _as_offset(freq: Any) -> offsets.BaseOffset:
    """A span of whole days stays a fixed number of hours, which in pandas 2 it would not."""
    offset = to_offset(freq)
    if isinstance(freq, timedelta) and isinstance(offset, offsets.Day):
        return offsets.Hour(24 * offset.n)
    return offset


def _calendar_step(sequences: list[pd.Index]) -> offsets.BaseOffset | None:
    """Recognise days, business days and months, none of which is a fixed span of time."""
    local = [pd.DatetimeIndex(index).tz_localize(None) for index in sequences]
    if any((index - index.normalize()).nunique() > 1 for index in local):
        return None
    days = min((index[1:] - index[:-1]).days.min() for index in local)
    stamps = local[0].append(local[1:])
    if days >= 28:
        months = int(min(np.diff(index.year * 12 + index.month).min() for index in local))
        for anchor in _MONTHLY:
            if all(map(anchor().is_on_offset, stamps)):
                return anchor(months)
        if all(index.day.nunique() == 1 for index in local):
            return offsets.DateOffset(months=months)
    if days == 1 and stamps.day_of_week.max() < 5:
        # One absent weekend may be chance; two and none present are a working week.
        weeks = [index.to_period("W").asi8 for index in local]
        if sum(a != b for week in weeks for a, b in pairwise(week)) >= 2:
            return offsets.BusinessDay()
    return offsets.Day(int(days)) if days else None
