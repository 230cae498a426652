"""``min_duration`` and ``max_duration``, from steps or spans of time to steps."""

import math
from collections.abc import Callable, Mapping
from datetime import timedelta
from typing import Any

import numpy as np
import pandas as pd

from pymc_nshmm.builder.states import state_numbers
from pymc_nshmm.distributions.durations import is_length
from pymc_nshmm.spec.spacing import JITTER, describe, step_span
from pymc_nshmm.spec.timeline import Timeline, is_dated

# Stamps are rounded, so a step that is read from them may be off by this share.
STEP_ERROR = 1e-3
# Months and business days have no one length. This many hold whole years and weeks of them.
STEPS_AVERAGED = 60


def stay_limits(
    min_duration: Any, max_duration: Any, states: pd.Index, n_ends: int, timeline: Timeline
) -> tuple[tuple[int, ...] | None, int | None]:
    """Return each state's shortest stay and the longest of any, in steps; None for no limit.

    A span that is no whole number of steps is rounded inwards, so that every stay keeps to it.
    The last `n_ends` states are never left, and take the minimum of the one before them.
    """
    running = _by_state(min_duration, states, n_ends)[: len(states) - n_ends]
    minima = tuple(
        _in_steps("min_duration", limit, timeline, math.ceil)
        for limit in running + running[-1:] * n_ends
    )
    cap = None
    if max_duration is not None:
        cap = _in_steps("max_duration", max_duration, timeline, math.floor)
        if cap < max(minima):
            raise ValueError(
                f"max_duration={max_duration!r} is {cap} steps, but the shortest stay is "
                f"{max(minima)}. Raise it{', or lower min_duration' if max(minima) > 1 else ''}."
            )
    return minima if max(minima) > 1 else None, cap


def prior_scales(
    typical: float, minima: tuple[int, ...] | None, cap: int | None, n_running: int
) -> tuple[Any, Any]:
    """Return the prior's mean stay and the minimum, each one number unless the states differ.

    The mean is `typical`, raised to twice the minimum or to halfway from there to the cap.
    """
    if minima is None:
        return typical, 1
    minimum = minima[0] if len(set(minima)) == 1 else np.array(minima[:n_running])
    floor = np.minimum(2 * minimum, np.inf if cap is None else (minimum + cap) / 2)
    return np.maximum(typical, floor), minimum


def _by_state(min_duration: Any, states: pd.Index, n_ends: int) -> list[Any]:
    """A limit for each state, or for all but the ends. One that a mapping leaves out is 1."""
    if isinstance(min_duration, Mapping | pd.Series):
        labels = pd.Series(list(min_duration.keys()), dtype=object)
        numbers = state_numbers(labels, states, "min_duration")
        if np.isnan(numbers).any() or len(set(numbers)) < len(numbers):
            raise ValueError(f"min_duration must name each state once, not {labels.tolist()}.")
        given = dict(zip(numbers, (limit for _, limit in min_duration.items()), strict=True))
        return [given.get(number, 1) for number in range(len(states))]
    if not pd.api.types.is_list_like(min_duration, allow_sets=False):
        return [1 if min_duration is None else min_duration] * len(states)
    if len(limits := list(min_duration)) not in (len(states), len(states) - n_ends):
        raise ValueError(
            f"min_duration has {len(limits)} entries, but the states are {states.tolist()}. Give "
            "one value for all, one for each, or a dict by state."
        )
    return limits


def _in_steps(name: str, limit: Any, timeline: Timeline, rounding: Callable[[float], int]) -> int:
    """The number of steps in a limit, which is that number already or a span of time."""
    if isinstance(limit, np.ndarray) and limit.ndim == 0:
        limit = limit[()]
    span = _as_span(limit)
    if span is None:
        if is_length(limit) and not isinstance(limit, bool):
            return int(limit)
        raise ValueError(
            f"{name} must be a positive integer of steps, or a positive span of time such as "
            f"'2s' or '90min', not {limit!r}."
        )
    if not is_dated(timeline.index):
        raise ValueError(
            f"{name}={limit!r} is a span of time. {describe(timeline.index)} holds plain numbers, "
            "whose unit is unknown. Give a number of steps, or give the data times, as with "
            "pd.to_timedelta(seconds, unit='s')."
        )
    if timeline.step is None:
        raise ValueError(
            f"{name}={limit!r} is a span of time, but no sequence has two rows to show the length "
            "of a step. Pass freq=."
        )
    steps = span / step_span(timeline.index, timeline.step, STEPS_AVERAGED)
    is_whole = abs(steps - round(steps)) <= min(STEP_ERROR * steps, JITTER)
    return round(steps) if is_whole else rounding(steps)


def _as_span(limit: Any) -> pd.Timedelta | None:
    """The positive span of time that a limit names, if it does."""
    if isinstance(limit, pd.offsets.Tick | pd.offsets.Day):
        limit = limit.freqstr
    if isinstance(limit, str):
        # pandas would read a bare number as nanoseconds, and wants one before a bare unit.
        if not pd.isna(pd.to_numeric(limit, errors="coerce")):
            return None
        limit = f"1{limit}" if limit.isalpha() else limit
    elif not isinstance(limit, timedelta | np.timedelta64):
        return None
    try:
        span = pd.Timedelta(limit)
    except ValueError:
        return None
    return span if span > pd.Timedelta(0) else None
