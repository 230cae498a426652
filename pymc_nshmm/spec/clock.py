"""The covariates that dates give by themselves, such as the time of day."""

from typing import Any

import numpy as np
import pandas as pd

# Each one's lowest value and period.
CYCLES = {
    "hour": (0.0, 24.0),
    "time_of_day": (0.0, 24.0),
    "day_of_week": (0.0, 7.0),
    "day_of_year": (1.0, 365.25),
}


def has_clock(stamps: pd.Index) -> bool:
    """Whether the stamps are dates or periods, and not numbers or spans of time."""
    return isinstance(stamps, pd.DatetimeIndex | pd.PeriodIndex)


def read_clock(name: str, stamps: pd.Index, fitted_zone: Any = None) -> np.ndarray:
    """One of `CYCLES` at each stamp, on the wall clock of the stamps' own time zone.

    "hour" and "time_of_day" are hours since midnight, with their fractions. "day_of_week" is a
    whole number, 0 on Mondays. "day_of_year" is 1 as the year begins, with its fractions.

    UTC is how instants are stored and not where a subject lives, so if either the stamps or the
    fitted data are in UTC, the stamps are read in `fitted_zone`.
    """
    dates = stamps.to_timestamp() if isinstance(stamps, pd.PeriodIndex) else stamps
    if None not in (zones := (dates.tz, fitted_zone)) and "UTC" in map(str, zones):
        dates = dates.tz_convert(fitted_zone)
    dates = dates.tz_localize(None)
    hours = np.asarray((dates - dates.normalize()) / pd.Timedelta(hours=1))
    if name == "day_of_week":
        return np.asarray(dates.dayofweek, float)
    return np.asarray(dates.dayofyear) + hours / 24 if name == "day_of_year" else hours
