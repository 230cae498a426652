"""How the user's labels and stamps are stored: indexes, dates, time zones and steps."""

import datetime as dt
import re
from decimal import Decimal
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
from pandas.tseries import offsets

from pymc_nshmm.builder.saving.document import Codec, look_up

# By class, since pandas renames its aliases, such as "M", more often.
_OFFSETS = {
    name: cls
    for name, cls in vars(offsets).items()
    if isinstance(cls, type) and issubclass(cls, offsets.BaseOffset) and name == cls.__name__
}


def _offset_parts(offset: Any) -> dict[str, Any]:
    options = dict(offset.kwds)
    if (calendar := options.pop("calendar", None)) is not None:
        options["weekmask"] = "".join(str(int(day)) for day in calendar.weekmask)
        options["holidays"] = list(calendar.holidays)
    name = type(offset).__name__
    if type(offset) not in _OFFSETS.values():
        raise ValueError(f"A file cannot hold the step {offset!r}. Give freq= one of pandas' own.")
    return {"name": name, "n": offset.n, "normalize": offset.normalize, "options": options}


def _offset(name: str, n: int, normalize: bool, options: dict[str, Any]) -> offsets.BaseOffset:
    return look_up(_OFFSETS, name, "step")(n, normalize, **options)


def _zone_parts(zone: dt.tzinfo) -> dict[str, Any]:
    """A zone's name in the IANA database, or else its fixed offset."""
    name = getattr(zone, "key", None) or getattr(zone, "zone", None)
    # dateutil gives only the file that it read.
    if name is None and (found := re.search(r"'(?:.*zoneinfo/)?([\w/+-]+)'\)$", repr(zone))):
        name = found[1] if zone.utcoffset(None) is None else None
    if name is not None:
        return {"name": name}
    if (offset := zone.utcoffset(None)) is None:
        raise ValueError(
            f"The time zone {zone!r} has no name that a file could hold. Give the dates one such "
            "as 'Europe/Paris' with tz_convert, and fit again."
        )
    return {"seconds": offset.total_seconds()}


def _zone(name: str | None = None, seconds: float = 0) -> dt.tzinfo:
    return dt.timezone(dt.timedelta(seconds=seconds)) if name is None else ZoneInfo(name)


def _instants(stamps: Any) -> Any:
    """A stamp or an index of them in NumPy's type, in UTC if they have a zone."""
    return (stamps if stamps.tz is None else stamps.tz_convert(None)).to_numpy()


def _in_zone(stamps: Any, zone: dt.tzinfo | None) -> Any:
    return stamps if zone is None else stamps.tz_localize("UTC").tz_convert(zone)


def _index_parts(index: pd.Index) -> dict[str, Any]:
    is_numeric = isinstance(index.dtype, np.dtype) and index.dtype != object
    values = index.to_numpy() if is_numeric else index.tolist()
    dtype = str(index.dtype)
    return {
        "values": values,
        "dtype": "object" if "pyarrow" in dtype else dtype,
        "name": index.name,
    }


def _index(values: Any, dtype: str, name: Any) -> pd.Index:
    return pd.Index(values, dtype, name=name, tupleize_cols=False)


def _as_text(name: str, cls: Any, parse: Any) -> Codec:
    return Codec(name, cls, lambda x: {"text": str(x)}, lambda text: parse(text))


# A subclass comes before its parent.
LABELS = (
    Codec(
        "range_index",
        pd.RangeIndex,
        lambda x: {"start": x.start, "stop": x.stop, "step": x.step, "name": x.name},
        lambda start, stop, step, name: pd.RangeIndex(start, stop, step, name=name),
    ),
    Codec(
        "datetime_index",
        pd.DatetimeIndex,
        lambda x: {"instants": _instants(x), "zone": x.tz, "freq": x.freq, "name": x.name},
        lambda instants, zone, freq, name: pd.DatetimeIndex(
            _in_zone(pd.DatetimeIndex(instants), zone), freq, name=name
        ),
    ),
    Codec(
        "period_index",
        pd.PeriodIndex,
        lambda x: {"ordinals": x.asi8, "freq": x.freq, "name": x.name},
        lambda ordinals, freq, name: pd.PeriodIndex.from_ordinals(ordinals, freq=freq, name=name),
    ),
    Codec(
        "interval_index",
        pd.IntervalIndex,
        lambda x: {"left": x.left, "right": x.right, "closed": x.closed, "name": x.name},
        lambda left, right, closed, name: pd.IntervalIndex.from_arrays(left, right, closed, name),
    ),
    Codec(
        "categorical_index",
        pd.CategoricalIndex,
        lambda x: {"codes": x.codes, "levels": x.categories, "ordered": x.ordered, "name": x.name},
        lambda codes, levels, ordered, name: pd.CategoricalIndex(
            pd.Categorical.from_codes(codes, levels, ordered), name=name
        ),
    ),
    Codec("index", pd.Index, _index_parts, _index, has_identity=True),
    Codec(
        "timestamp",
        pd.Timestamp,
        lambda x: {"instant": _instants(x), "zone": x.tz},
        lambda instant, zone: _in_zone(pd.Timestamp(instant), zone),
    ),
    Codec("span", pd.Timedelta, lambda x: {"span": x.to_numpy()}, lambda span: pd.Timedelta(span)),
    Codec(
        "period",
        pd.Period,
        lambda x: {"ordinal": x.ordinal, "freq": x.freq},
        lambda ordinal, freq: pd.Period(ordinal=ordinal, freq=freq),
    ),
    Codec(
        "interval",
        pd.Interval,
        lambda x: {"left": x.left, "right": x.right, "closed": x.closed},
        lambda left, right, closed: pd.Interval(left, right, closed),
    ),
    Codec("offset", offsets.BaseOffset, _offset_parts, _offset),
    Codec("time_zone", dt.tzinfo, _zone_parts, _zone),
    Codec(
        "timedelta",
        dt.timedelta,
        lambda x: {"microseconds": x // dt.timedelta(microseconds=1)},
        lambda microseconds: dt.timedelta(microseconds=microseconds),
    ),
    _as_text("datetime", dt.datetime, dt.datetime.fromisoformat),
    _as_text("date", dt.date, dt.date.fromisoformat),
    _as_text("time", dt.time, dt.time.fromisoformat),
    _as_text("decimal", Decimal, Decimal),
    _as_text("uuid", UUID, UUID),
    Codec("bytes", bytes, lambda x: {"hex": x.hex()}, lambda hex: bytes.fromhex(hex)),
)
