"""The step of a fitted model, on the index of new data."""

from typing import Any

import numpy as np
import pandas as pd
from pandas.tseries import offsets

from pymc_nshmm.spec.spacing import describe, gaps_of, infer_step, name_step, step_span

# Two steps are the same if their lengths differ by less than this share.
TOLERANCE = 0.03


def model_step(sequences: list[pd.Index], given: Any, fitted: pd.Index, step: Any) -> Any:
    """Return the step to lay new data out on, or None if they are free to have their own.

    ``given`` is the step from the user's ``freq``; ``fitted`` and ``step`` are the model's.
    """
    index, own = sequences[0], given if given is not None else infer_step(sequences)
    numeric = index.dtype.kind in "if"
    if step is None or (index.name is None and index.dtype.kind == "i" and own in (None, 1)):
        return given
    remedy = (
        "Stays are counted in steps, so resample the data to the model's step, or call "
        "reset_index(drop=True) if each row is one such step."
    )
    if numeric != (fitted.dtype.kind in "if"):
        rows = (own in (None, 1)) if numeric else (fitted.name is None and step == 1)
        if rows:
            return given
        raise ValueError(
            f"{describe(index)} holds {index.dtype}, but the model's held {fitted.dtype}, so their "
            f"steps cannot be compared. Give it the same type. {remedy}"
        )

    wanted = _length(fitted, step)
    ratio = np.nan if own is None else _length(index, own) / wanted
    same = abs(ratio - 1) < TOLERANCE
    converted = _converted(index, fitted, step, wanted)
    if same and (converted is None or isinstance(own, offsets.BaseOffset)):
        return own
    if converted is not None and (same if given is not None else _agrees(sequences, wanted)):
        return converted
    if own is None:
        return None
    source = "freq gives" if given is not None else f"{describe(index)} has"
    if given is None and ratio > 1.5:
        remedy += " If the steps between the rows are missing, give the model's step as freq=."
    raise ValueError(
        f"{source} a step of {name_step(index, own)}, but the model's step is "
        f"{name_step(fitted, step)}. {remedy}"
    )


def _length(index: pd.Index, step: Any) -> float:
    """Return a step's mean length: in seconds, or in the units of a numeric index."""
    if index.dtype.kind in "iuf":
        return float(step)
    return step_span(index, step, over=120) / pd.Timedelta(seconds=1)


def _converted(index: pd.Index, fitted: pd.Index, step: Any, length: float) -> Any:
    """Return the model's step as something to add to a stamp of the index, if there is one."""
    if isinstance(index, pd.PeriodIndex):
        periods = length / _length(index, 1)
        return round(periods) if abs(round(periods) / periods - 1) < TOLERANCE else None
    if type(index) is type(fitted) or index.dtype.kind in "if":
        return step
    if isinstance(index, pd.DatetimeIndex) and length % 86_400 == 0:
        return offsets.Day(int(length // 86_400))
    return pd.Timedelta(seconds=length) if length < 28 * 86_400 else None


def _agrees(sequences: list[pd.Index], length: float) -> bool:
    """Whether the stamps look like steps of this length, some of them perhaps absent."""
    gaps = np.concatenate([gaps_of(index) for index in sequences])
    if isinstance(sequences[0], pd.PeriodIndex):
        gaps = gaps * _length(sequences[0], 1)
    ratios = (gaps / np.timedelta64(1, "s") if gaps.dtype.kind == "m" else gaps) / length
    single = ratios[ratios < 1.5]
    if len(single):
        # Jitter, a late stamp or a weekend moves a few gaps far, and their mean little.
        closest = min(abs(single.mean() - 1), abs(np.median(single) - 1))
        return bool(
            closest < TOLERANCE + single.std() / len(single) ** 0.5 + 0.3 / len(single) ** 2
        )
    # With no two rows a step apart, a few may be sparse readings; more are coarser data.
    return len(ratios) < 2 or (len(ratios) < 5 and np.ptp(ratios) > 0.1 * ratios.min())
