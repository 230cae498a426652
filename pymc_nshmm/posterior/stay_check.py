"""Whether the stays in the data look like those that the model simulates."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from pymc_nshmm.posterior.fit import Fit, MaxDraws, interval
from pymc_nshmm.posterior.path_stays import PathStays, stays_of


def check_stays(
    idata: xr.DataTree,
    *,
    prob: float = 0.9,
    max_draws: MaxDraws = None,
    random_seed: Any = 0,
    progressbar: bool = True,
    model: pm.Model | None = None,
) -> pd.DataFrame:
    """Compare the stays in the data with stays that the fitted chain simulates.

    Each draw gives one path from the posterior and one from the chain alone, over the same
    sequences and known states. Both are censored alike, so every stay counts.

    Parameters
    ----------
    idata : DataTree
    prob, random_seed
        As in `stays`.
    max_draws, progressbar, model
        As in `state_probabilities`.

    Returns
    -------
    DataFrame
        A row for each state's "mean", "variation" (standard deviation over mean), "shortest" and
        "longest" stay: its "observed" and "replicated" means, the latter's "lower" and "upper"
        bounds, and "p_value", the share of draws in which the replicate is the larger. A value
        near 0 or 1 says that the duration family is wrong.

    References
    ----------
    Gelman, A., Meng, X.-L. and Stern, H. (1996). Posterior predictive assessment of model fitness
    via realized discrepancies. Statistica Sinica 6, 733-760.

    Examples
    --------
    >>> check_stays(idata, model=model).xs("variation", level="statistic")  # doctest: +SKIP
    """
    bounds, rng = interval(prob), np.random.default_rng(random_seed)
    fit = Fit(idata, model, max_draws, progressbar)
    pairs = [
        [
            _statistics(stays_of(path, fit), fit.n_states)
            for path in (chain.sample_path(table, rng), chain.simulate(rng))
        ]
        for _, chain, table in fit.draws("Checking stays")
    ]
    observed, replicated = np.reshape(pairs, (fit.size, 2, -1)).transpose(1, 0, 2)
    # A state that no path visits has no statistics.
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        lower, upper = np.nanquantile(replicated, bounds, axis=0)
        columns = {
            "observed": np.nanmean(observed, axis=0),
            "replicated": np.nanmean(replicated, axis=0),
            "lower": lower,
            "upper": upper,
            "p_value": np.nanmean(np.sign(replicated - observed) + 1, axis=0) / 2,
        }
    statistics = pd.Index(["mean", "variation", "shortest", "longest"], name="statistic")
    rows = pd.MultiIndex.from_product([fit.states, statistics])
    return fit.only_shown(pd.DataFrame(columns, rows))


def _statistics(stays: PathStays, n_states: int) -> np.ndarray:
    """(N, 4) the mean, sd over mean, least and greatest length of each state's stays."""
    result = np.full((n_states, 4), np.nan)
    for state in np.unique(stays.states):
        lengths = stays.lengths[stays.states == state]
        result[state] = lengths.mean(), lengths.std() / lengths.mean(), lengths.min(), lengths.max()
    return result
