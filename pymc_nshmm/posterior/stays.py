"""The stays as a table: one row each, one per state, or one per period and state."""

from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from pymc_nshmm.posterior.fit import Fit, MaxDraws, interval
from pymc_nshmm.posterior.path_stays import stays_of
from pymc_nshmm.posterior.period_summary import period_summary, with_interval
from pymc_nshmm.posterior.periods import read_periods, step_in
from pymc_nshmm.posterior.states import fewest_errors, mean_probabilities
from pymc_nshmm.posterior.stay_lengths import stay_lengths


def stays(
    idata: xr.DataTree,
    *,
    summary: bool = False,
    by: Any = None,
    unit: Any = None,
    prob: float = 0.9,
    max_draws: MaxDraws = None,
    random_seed: Any = 0,
    progressbar: bool = True,
    model: pm.Model | None = None,
) -> pd.DataFrame:
    """The stays of `most_likely_path`, or each state's occupancy and mean stay.

    Parameters
    ----------
    idata : DataTree
    summary : bool
        Whether to give a row per state in place of a row per stay.
    by : optional
        Summarise each period apart. One of these, or a list of them to cross: the name of a
        column, or "sequence"; a label for each row of the data, NaN for a row in no period; a
        pandas frequency such as "D"; or a Grouper, such as ``pd.Grouper(freq="24h",
        offset="12h")`` for noon to noon. A dated Series is matched to the steps by its stamps.
    unit : str or Timedelta, optional
        For dated steps, the unit of every length of time, such as "h". By default one step.
    prob : float
        The probability within the summary's equal-tailed intervals.
    random_seed : int or Generator
        For the summary, which draws one path per posterior draw.
    max_draws, progressbar, model
        As in `state_probabilities`.

    Returns
    -------
    DataFrame
        Per stay: "sequence" if there are ids, "state", its first and last stamps "start" and
        "end", "length", "censored" if the data cut it off, and the mean "probability" of
        its state. Per state: "occupancy" (the share of steps), "n_stays" and "mean_stay" (the
        posterior median of the model's mean length), each with "_lower" and "_upper".

        Per period and state, from posterior paths that are cut at the period's edges, so that a
        stay which straddles two periods counts in both: "occupancy", "time_in_state", "n_stays",
        "mean_stay" (time over stays) and "first_entry" (the median stamp of the state's first
        step), each with "_lower" and "_upper"; "visited", the probability that the state occurs
        at all, on which "mean_stay" and "first_entry" are conditional; and "period_length".

    Examples
    --------
    >>> stays(idata, model=model).query("state == 'asleep'")  # doctest: +SKIP
    >>> stays(idata, summary=True, by=["ID", "D"], unit="h", model=model)  # doctest: +SKIP
    """
    if by is not None and not summary:
        raise ValueError("`by` divides the summary into periods. Pass summary=True with it.")
    bounds = interval(prob)
    fit = Fit(idata, model, max_draws, progressbar, only_averages=not summary)
    step, rng = step_in(unit, fit.timeline), np.random.default_rng(random_seed)
    if by is not None:
        return fit.only_shown(period_summary(fit, read_periods(fit, by), step, bounds, rng))
    if summary:
        return fit.only_shown(_summary(fit, step, bounds, rng))
    probabilities = mean_probabilities(fit, "smoothed")
    path = fewest_errors(fit, probabilities)
    found, timeline = stays_of(path, fit), fit.timeline
    held = np.add.reduceat(probabilities[np.arange(len(path)), path], found.starts)
    columns = {} if timeline.ids is None else {"sequence": timeline.ids[found.sequences]}
    columns |= {
        "state": fit.states[found.states],
        "start": timeline.index[found.starts],
        "end": timeline.index[found.starts + found.lengths - 1],
        "length": found.lengths * step,
        "censored": found.censored,
        "probability": held / found.lengths,
    }
    return pd.DataFrame(columns)[found.states < fit.spec.n_running].reset_index(drop=True)


def _summary(
    fit: Fit, step: float, bounds: tuple[float, float], rng: np.random.Generator
) -> pd.DataFrame:
    """A row per state: occupancy, number of stays and mean stay, over one path per draw."""
    rows, lengths = [], stay_lengths(fit)
    for _, chain, table in fit.draws("Summarising stays"):
        found = stays_of(chain.sample_path(table, rng), fit)
        held = np.bincount(found.states, found.lengths, fit.n_states)
        occupancy = held / held[: fit.spec.n_running].sum()
        counts = np.bincount(found.states, minlength=fit.n_states)
        rows.append([occupancy, counts, lengths.means(chain, lengths.starts(found, fit.n_states))])
    occupancies, n_stays, means = np.swapaxes(rows, 0, 1)
    columns = with_interval("occupancy", occupancies, bounds)
    columns |= with_interval("n_stays", n_stays, bounds)
    columns |= with_interval("mean_stay", means * step, bounds)
    # A Weibull shape near 0 gives so long a mean stay that its posterior has no finite mean.
    columns["mean_stay"] = np.median(means, axis=0) * step
    return pd.DataFrame(columns, fit.states).iloc[: fit.spec.n_running]
