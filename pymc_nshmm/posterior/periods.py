"""The steps sorted into periods, such as nights or subjects; and the unit of their length."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from pymc_nshmm.posterior.fit import Fit
from pymc_nshmm.spec.spacing import step_span
from pymc_nshmm.spec.timeline import Timeline, is_dated


class Periods(NamedTuple):
    """K periods. One need not be contiguous, and may span sequences."""

    labels: pd.MultiIndex  # (K,) sorted, with a level for each key of `by`
    of_step: np.ndarray  # (T,) the position of each step's period; -1 if it has none


def read_periods(fit: Fit, by: Any) -> Periods:
    """Read the argument `by` of `stays`: one key, or a list of keys that are crossed."""
    n_rows = fit.timeline.rows.max() + 1
    are_labels = isinstance(by, list) and len(by) in (fit.n_steps, n_rows) and len(by) > 4
    keys = by if isinstance(by, list) and not are_labels else [by]
    if not keys:
        raise ValueError("`by` is an empty list. Name a column or a frequency, or leave it out.")
    columns = [_labels(fit, key).reset_index(drop=True) for key in keys]
    names: list[Hashable] = []
    for column in columns:
        name = "period" if column.name is None else column.name
        names.append(f"{name}_{len(names)}" if name in ("state", *names) else name)
    table = pd.concat(columns, axis=1, keys=range(len(columns)))[~fit.timeline.end_steps]
    groups = table.groupby(list(table), observed=True)
    if not groups.ngroups:
        raise ValueError("`by` gives no step a label: all are missing. Label at least one.")
    labels = pd.MultiIndex.from_frame(groups.size().index.to_frame(), names=names)
    return Periods(
        labels, groups.ngroup().reindex(range(fit.n_steps)).fillna(-1).to_numpy(np.int64)
    )


def step_in(unit: Any, timeline: Timeline) -> float:
    """The length of one step in a unit of time, such as "h"; 1 for None."""
    if unit is None:
        return 1
    regular = timeline.with_step()
    if regular is None or not is_dated(regular.index):
        raise ValueError("`unit` needs evenly spaced dates, and the steps have none. Leave it out.")
    try:
        span = pd.Timedelta(f"1{unit}" if isinstance(unit, str) and unit.isalpha() else unit)
    except ValueError:
        span = pd.NaT
    if pd.api.types.is_number(unit) or not span > pd.Timedelta(0):
        raise ValueError(f"`unit` must be a span of time, such as 'h' or '30s', not {unit!r}.")
    return step_span(regular.index, regular.step) / span


def _labels(fit: Fit, key: Any) -> pd.Series:
    """(T,) the label that one key gives each step; missing where it gives none."""
    timeline, inputs = fit.timeline, fit.spec.inputs
    if isinstance(key, pd.Grouper | pd.DateOffset | pd.Timedelta):
        return _spans_of_time(timeline, key)
    if pd.api.types.is_list_like(key) and not isinstance(key, tuple):
        return _by_step(timeline, key)
    if key in (inputs.sequence_column or "sequence", "sequence") and timeline.ids is not None:
        return pd.Series(timeline.ids.repeat(timeline.lengths), name=key)
    if key in inputs.names or key in fit.spec.channels:
        return _filled(timeline, _column(fit, key))
    if key == "group":
        groups, column = fit.group, inputs.group_column
        return pd.Series(groups if column is None else column.decode(groups), name=key)
    try:
        frequency = pd.tseries.frequencies.to_offset(key)
    except (TypeError, ValueError) as error:
        ids = [] if timeline.ids is None else [inputs.sequence_column or "sequence"]
        known = list(dict.fromkeys([*ids, *inputs.names, *fit.spec.channels]))
        raise ValueError(
            f"`by` has {key!r}, which is neither a pandas frequency, such as 'D', nor one of the "
            f"model's columns, {known}. Pass the labels themselves, as in by=data[{key!r}]."
        ) from error
    return _spans_of_time(timeline, frequency)


def _column(fit: Fit, name: Hashable) -> pd.Series:
    """(T,) one of the model's inputs or channels, in the user's terms."""
    values = fit.spec.inputs.values(name)
    if values.shape != (fit.n_steps,):
        raise ValueError(
            f"`by` names {name!r}, which has shape {values.shape}. Give one label for each of "
            f"the {fit.n_steps} steps."
        )
    column = {**getattr(fit.spec.inputs, "columns", {}), **fit.spec.channels}.get(name)
    if column is None or column.categories is None:
        return pd.Series(values, name=name)
    codes = np.nan_to_num(values, nan=-1).astype(int)
    return pd.Series(pd.Categorical.from_codes(codes, column.categories), name=name)


def _spans_of_time(timeline: Timeline, frequency: Any) -> pd.Series:
    """(T,) the label that pandas gives each step's bin, in the data's time zone."""
    index = timeline.index
    grouper = frequency if isinstance(frequency, pd.Grouper) else pd.Grouper(freq=frequency)
    if grouper.freq is None or grouper.key not in (None, index.name):
        raise ValueError(
            "A Grouper in `by` must cut the model's own stamps, as in pd.Grouper(freq='24h', "
            "offset='12h'). Give any other column by its name, or as an array of labels."
        )
    if not is_dated(index):
        raise ValueError(
            f"`by` has the frequency {grouper.freq.freqstr!r}, but the model's steps have no "
            "dates. Give an array with a label for each step, such as np.arange(T) // 24."
        )
    stamps = index.to_timestamp() if isinstance(index, pd.PeriodIndex) else index
    order = stamps.argsort()
    table = pd.DataFrame({grouper.key: stamps[order]}, stamps[order].rename(None))
    sizes = table.groupby(grouper).size()
    labels = sizes.index.repeat(sizes.to_numpy())[order.argsort()]
    return pd.Series(labels, name="period")


def _by_step(timeline: Timeline, given: Any) -> pd.Series:
    """(T,) labels, from one for each row of the data, for each step, or for each stamp."""
    if np.ndim(given) != 1:
        raise ValueError("Labels in `by` must have one axis. Give a list of them to cross several.")
    name, rows = getattr(given, "name", None), timeline.rows
    # What the tools return runs over the steps, whatever the order of the data's rows.
    over_steps = isinstance(given, xr.DataArray)
    labels = pd.Series(given.to_numpy() if over_steps else given, name=name)
    if is_dated(labels.index) and is_dated(timeline.index) and labels.index.is_unique:
        places = labels.index.get_indexer(timeline.index)
        if (unmatched := (places < 0) & (rows >= 0)).any():
            raise ValueError(
                f"The Series in `by` has no label for {timeline.locate(int(unmatched.argmax()))}. "
                "Reindex it to the data's stamps, with NaN for steps that belong to no period."
            )
    elif over_steps and len(labels) == (kept := ~timeline.end_steps).sum():
        places = np.where(kept, kept.cumsum() - 1, -1)
    elif len(labels) == rows.max() + 1:
        places = rows
    elif len(labels) == len(rows):
        return labels
    else:
        raise ValueError(
            f"`by` has {len(labels):,} labels, but the data have {rows.max() + 1:,} rows. Give "
            "one for each row, with NaN for rows that belong to no period."
        )
    return _filled(timeline, _taken(labels, places))


def _filled(timeline: Timeline, labels: pd.Series) -> pd.Series:
    """Give the steps that were inserted at a gap the label on both its sides, if there is one."""
    codes, steps = pd.factorize(labels)[0], np.arange(len(labels))
    seen = np.flatnonzero((timeline.rows >= 0) | (codes >= 0))
    before = seen[seen.searchsorted(steps, "right") - 1]
    after = seen.take(seen.searchsorted(steps), mode="clip")  # an end step may come last
    return _taken(
        labels, np.where((codes[before] == codes[after]) & (codes[before] >= 0), before, -1)
    )


def _taken(labels: pd.Series, places: np.ndarray) -> pd.Series:
    """The labels at these positions, missing at -1. Whole numbers and booleans stay so."""
    if (places < 0).any() and labels.dtype.kind in "iub":
        labels = labels.convert_dtypes()
    return pd.Series(labels.array.take(places, allow_fill=True), name=labels.name)
