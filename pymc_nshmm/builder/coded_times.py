"""Recognises dates and clock times written as numbers, whose differences are not spans of time."""

import numpy as np
import pandas as pd

from pymc_nshmm.spec.spacing import describe

# The last field of a code: its place value, its least and greatest value, and the most that may
# be lacking where it rolls over, as at the end of February or over a weekend.
_FIELDS = [
    (100, 1, 12, 0),  # month
    (100, 0, 23, 0),  # hour
    (100, 1, 24, 0),
    (100, 1, 31, 6),  # day
    (100, 0, 53, 2),  # week
    (100, 0, 59, 0),  # minute, second
    (1000, 1, 366, 4),  # day of the year
]
_QUARTER = (10, 1, 4, 0)
# A code's digits, the text that pandas needs before and after them, and the format of the whole.
_FORMATS = [
    (4, "", "", "%H%M"),
    (4, "", "", "%y%m"),
    (4, "20", "1", "%G%V%u"),
    (5, "", "", "%y%j"),
    (6, "", "", "%Y%m"),
    (6, "", "1", "%G%V%u"),
    (6, "", "0", "%Y%U%w"),
    (6, "", "", "%H%M%S"),
    (6, "", "", "%y%m%d"),
    (7, "", "", "%Y%j"),
    (8, "", "", "%Y%m%d"),
    (10, "", "", "%Y%m%d%H"),
    (12, "", "", "%Y%m%d%H%M"),
    (14, "", "", "%Y%m%d%H%M%S"),
]


def check_not_coded(index: pd.Index) -> None:
    """Raise if numeric stamps jump where a month, week, day, hour or minute rolls over."""
    stamps = np.unique(index.to_numpy())
    if stamps.dtype.kind == "f":
        # 2016.01 and 9.59 are codes too.
        scaled = stamps if not (stamps % 1).any() else stamps * 100
        if np.abs(scaled - np.rint(scaled)).max() > 1e-6 or np.abs(scaled).max() > 2**53:
            return
        codes = np.rint(scaled).astype(np.int64)
    else:
        codes = stamps
    if len(codes) < 3 or codes[0] < 0:
        return
    while not np.ptp(codes % 100):
        codes = codes // 100
    if (at := _rollover(codes)) is not None:
        raise ValueError(
            f"{describe(index)} looks like dates or clock times written as numbers: {stamps[at]} "
            f"is followed by {stamps[at + 1]}, which would count as a gap. Convert it with "
            f"{_conversion(stamps)}, or leave it out if each row is one step. If the gaps are "
            "real, give those steps rows of NaN."
        )


def _conversion(stamps: np.ndarray) -> str:
    """Return code that converts the column, by the format that spaces the stamps most evenly."""
    numbers, codes = "pd.to_numeric(column)", stamps
    if (stamps % 1).any():
        numbers, codes = f"({numbers} * 100).round()", np.rint(stamps * 100)
    text = pd.Series(codes.astype(np.int64)).astype(str)
    digits = f"{numbers}.astype('Int64').astype(str)"
    spreads = {}
    for width, before, after, layout in _FORMATS:
        if text.str.len().max() > width:
            continue
        times = pd.to_datetime(
            before + text.str.zfill(width) + after, format=layout, errors="coerce"
        )
        gaps = times.diff()[1:]
        if times.dt.year.between(1700, 2200).all() and gaps.min() > pd.Timedelta(0):
            parts = [before and repr(before), f"{digits}.str.zfill({width})", after and repr(after)]
            code = f"pd.to_datetime({' + '.join(filter(None, parts))}, format={layout!r})"
            spreads[code] = round(gaps.mean() / gaps.min(), 1)
    if text.str.fullmatch(r"\d{4}[1-4]").all() and _begins_with_year(codes // 10):
        return f"pd.PeriodIndex({digits}.str[:4] + 'Q' + {digits}.str[4], freq='Q')"
    return min(spreads, key=spreads.__getitem__, default="pd.to_datetime, giving its format")


def _rollover(codes: np.ndarray) -> int | None:
    """Return a place where the last field starts again and the code jumps."""
    gaps = np.diff(codes)
    for base, least, greatest, slack in [*_FIELDS, _QUARTER]:
        head, field = np.divmod(codes, base)
        if field.min() < least or field.max() > greatest:
            continue
        dated = _begins_with_year(head)
        rolls = np.diff(head) > 0
        step = np.median(gaps[~rolls]) if not rolls.all() else gaps.min()
        skipped = base - (greatest - least + 1)
        # After a year, any jump is a code's. Other numbers must roll over at the right place.
        found = rolls & (gaps > step) & (dated | (np.abs(gaps - skipped - step) <= slack))
        if found.any() and (dated or base != _QUARTER[0]):
            return int(found.argmax())
    return None


def _begins_with_year(head: np.ndarray) -> bool:
    """Whether all are yyyy, yyyymm or yyyymmdd."""
    for digits in (0, 2, 4):
        year, month = head // 10**digits, head // 10 ** max(digits - 2, 0) % 100
        if year.min() >= 1700 and year.max() <= 2200:
            return not digits or bool(month.min() >= 1 and month.max() <= 12)
    return False
