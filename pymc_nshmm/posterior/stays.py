"""The stays as a table: one row each, or one row per state."""

from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from pymc_nshmm.posterior.fit import Fit, MaxDraws, interval
from pymc_nshmm.posterior.path_stays import stays_of
from pymc_nshmm.posterior.states import fewest_errors, mean_probabilities
from pymc_nshmm.posterior.stay_lengths import stay_lengths


def stays(
    idata: xr.DataTree,
    *,
    summary: bool = False,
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
        "end", "length" in steps, "censored" if the data cut it off, and the mean "probability" of
        its state. Per state: "occupancy" (the share of steps), "n_stays" and "mean_stay" (the mean
        of the model's `stay_distributions`), each with "_lower" and "_upper".

    Examples
    --------
    >>> stays(idata, model=model).query("state == 'asleep'")  # doctest: +SKIP
    """
    bounds, fit = interval(prob), Fit(idata, model, max_draws, progressbar)
    if summary:
        return _summary(fit, bounds, np.random.default_rng(random_seed))
    probabilities = mean_probabilities(fit, "smoothed")
    path = fewest_errors(fit, probabilities)
    found, timeline = stays_of(path, fit), fit.timeline
    held = np.add.reduceat(probabilities[np.arange(len(path)), path], found.starts)
    columns = {} if timeline.ids is None else {"sequence": timeline.ids[found.sequences]}
    columns |= {
        "state": fit.states[found.states],
        "start": timeline.index[found.starts],
        "end": timeline.index[found.starts + found.lengths - 1],
        "length": found.lengths,
        "censored": found.censored,
        "probability": held / found.lengths,
    }
    return pd.DataFrame(columns)


def _summary(fit: Fit, bounds: tuple[float, float], rng: np.random.Generator) -> pd.DataFrame:
    """A row per state: occupancy, number of stays and mean stay, over one path per draw."""
    rows, lengths = [], stay_lengths(fit)
    for _, chain, table in fit.draws("Summarising stays"):
        found = stays_of(chain.sample_path(table, rng), fit)
        occupancy = np.bincount(found.states, found.lengths, fit.n_states) / fit.n_steps
        counts = np.bincount(found.states, minlength=fit.n_states)
        rows.append([occupancy, counts, lengths.means(chain, lengths.starts(found, fit.n_states))])
    columns: dict[str, np.ndarray] = {}
    for name, draws in zip(
        ["occupancy", "n_stays", "mean_stay"], np.swapaxes(rows, 0, 1), strict=True
    ):
        lower, upper = np.quantile(draws, bounds, axis=0, method="inverted_cdf")
        columns |= {name: draws.mean(axis=0), f"{name}_lower": lower, f"{name}_upper": upper}
    return pd.DataFrame(columns, fit.states)
