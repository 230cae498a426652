"""What happened in each period, over one path for each posterior draw."""

import warnings
from typing import Any

import numpy as np
import pandas as pd

from pymc_nshmm.memory import require_memory
from pymc_nshmm.posterior.fit import Fit
from pymc_nshmm.posterior.periods import Periods


def period_summary(
    fit: Fit,
    periods: Periods,
    step: float,
    bounds: tuple[float, float],
    rng: np.random.Generator,
) -> pd.DataFrame:
    """A row for each period and state, as `stays` describes. A step lasts `step` units."""
    n_periods, n_states, of_step = len(periods.labels), fit.n_states, periods.of_step
    require_memory(
        64.0 * fit.size * n_periods * n_states,
        f"Summarising {n_periods:,} periods in each of {fit.size:,} draws",
        "Use longer periods in `by`, or lower `max_draws`.",
    )
    # A period may pool sequences, so "first" goes by the stamps wherever those are ordered.
    index = fit.timeline.index
    is_time = index.dtype.kind in "iufmM" or isinstance(index, pd.PeriodIndex)
    ranks, stamps = pd.factorize(index, sort=True) if is_time else (np.arange(len(index)), index)
    borders = np.append(True, of_step[1:] != of_step[:-1])
    borders[np.cumsum(fit.lengths)[:-1]] = True
    tallies = [
        _tally(chain.sample_path(table, rng), periods, borders, ranks, n_states)
        for _, chain, table in fit.draws("Summarising stays")
    ]
    held, n_stays, first = np.swapaxes(tallies, 0, 1)
    sizes = np.bincount(of_step[of_step >= 0]).repeat(n_states)
    lengths = held / np.where(n_stays > 0, n_stays, np.nan)

    columns: dict[str, Any] = {}
    with warnings.catch_warnings():
        # A state that no path enters in a period has NaN for its mean stay and first entry.
        warnings.filterwarnings("ignore", "Mean of empty slice|All-NaN slice", RuntimeWarning)
        columns |= with_interval("occupancy", held / sizes, bounds)
        columns |= with_interval("time_in_state", held * step, bounds)
        columns |= with_interval("n_stays", n_stays, bounds)
        columns |= with_interval("mean_stay", lengths * step, bounds)
        entries = np.nanquantile(first, [0.5, *bounds], axis=0, method="inverted_cdf")
    for suffix, rank in zip(["", "_lower", "_upper"], entries, strict=True):
        places = np.nan_to_num(rank, nan=-1).astype(int)
        columns[f"first_entry{suffix}"] = stamps.array.take(places, allow_fill=True)
    columns |= {"visited": (held > 0).mean(axis=0), "period_length": sizes * step}

    rows = periods.labels.repeat(n_states)
    levels = [rows.get_level_values(level) for level in range(rows.nlevels)]
    states = fit.states[np.tile(np.arange(n_states), n_periods)]
    summary = pd.DataFrame(columns, pd.MultiIndex.from_arrays([*levels, states]))
    return summary[np.tile(~fit.spec.end_states, n_periods)]


def with_interval(name: str, draws: np.ndarray, bounds: tuple[float, float]) -> dict[str, Any]:
    """Three columns from (D, K) draws: the mean and its bounds, over the draws that have one."""
    lower, upper = np.nanquantile(draws, bounds, axis=0, method="inverted_cdf")
    return {name: np.nanmean(draws, axis=0), f"{name}_lower": lower, f"{name}_upper": upper}


def _tally(
    path: np.ndarray, periods: Periods, borders: np.ndarray, ranks: np.ndarray, n_states: int
) -> np.ndarray:
    """(3, K * N) for each period and state: its steps, its stays, and the rank of its first step.

    `borders` is (T,), true where a period or sequence begins. Stays are cut there.
    """
    starts = np.flatnonzero(borders | np.append(True, path[1:] != path[:-1]))
    lengths, inside = np.diff(starts, append=len(path)), periods.of_step[starts] >= 0
    starts, lengths = starts[inside], lengths[inside]
    cells, size = periods.of_step[starts] * n_states + path[starts], len(periods.labels) * n_states
    first = np.full(size, np.nan)
    np.fmin.at(first, cells, ranks[starts])
    return np.array([np.bincount(cells, lengths, size), np.bincount(cells, minlength=size), first])
