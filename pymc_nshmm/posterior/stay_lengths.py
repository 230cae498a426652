"""How long stays last under the model, beside those in the data."""

from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from pymc_nshmm.checks import require_count
from pymc_nshmm.memory import require_memory
from pymc_nshmm.posterior.coordinates import with_labels
from pymc_nshmm.posterior.fit import Fit, MaxDraws, interval
from pymc_nshmm.posterior.markov_stays import MarkovStays, geometric
from pymc_nshmm.posterior.runs import runs_of
from pymc_nshmm.posterior.semi_markov_stays import SemiMarkovStays


def stay_distributions(
    idata: xr.DataTree,
    longest: int | None = None,
    *,
    prob: float = 0.9,
    max_draws: MaxDraws = None,
    random_seed: Any = 0,
    progressbar: bool = True,
    model: pm.Model | None = None,
) -> xr.Dataset:
    """Each state's distribution of stay lengths, beside the stays in the data.

    Parameters
    ----------
    idata : DataTree
    longest : int, optional
        The last length to report. By default a quarter more than most paths' longest stay.
    prob, random_seed
        As in `stays`.
    max_draws, progressbar, model
        As in `state_probabilities`.

    Returns
    -------
    Dataset
        (state, length): the model's "probability" with its "lower" and "upper" bounds; "observed",
        the Kaplan-Meier estimate from the stays of posterior paths; and "geometric", what a plain
        HMM with constant transitions would fit to those paths. The model's stays begin where those
        of the paths do, and a `MarkovChain`'s follow the transitions as they change.

    Examples
    --------
    >>> stay_distributions(idata, model=model)["probability"].plot(hue="state")  # doctest: +SKIP
    """
    if longest is not None:
        require_count(longest, "longest", 1)
    bounds, rng = interval(prob), np.random.default_rng(random_seed)
    fit = Fit(idata, model, max_draws, progressbar)
    lengths = stay_lengths(fit)
    ended, cut_off = np.zeros((2, fit.n_states, fit.lengths.max() + 1))
    steps, exits = np.zeros((2, fit.n_states))
    starts, maxima = [], []
    for _, chain, table in fit.draws("Stay lengths"):
        runs = runs_of(chain.sample_path(table, rng), fit)
        begun = ~lengths.unseen_start(runs)
        whole = begun & ~runs.unseen_end
        np.add.at(ended, (runs.states, runs.lengths), whole)
        np.add.at(cut_off, (runs.states, runs.lengths), begun & runs.unseen_end)
        steps += np.bincount(runs.states, runs.lengths - runs.unseen_end, fit.n_states)
        exits += np.bincount(runs.states, ~runs.unseen_end, fit.n_states)
        starts.append(lengths.starts(runs, fit.n_states))
        maxima.append(runs.lengths[whole].max(initial=runs.lengths.min()))
    longest = longest or int(1.25 * np.quantile(maxima, 0.9)) + 2
    job = f"Tabulating {longest:,} stay lengths in each of {fit.size:,} draws"
    require_memory(16.0 * fit.size * fit.n_states * longest, job, "Lower `longest` or `max_draws`.")
    masses = np.array(
        [
            lengths.masses(fit.spec.chain(values), own, longest)
            for values, own in zip(fit.values("Durations"), starts, strict=True)
        ]
    )
    lower, upper = np.quantile(masses, bounds, axis=0)
    arrays = {"probability": masses.mean(axis=0), "lower": lower, "upper": upper}
    arrays["observed"] = _kaplan_meier(ended[:, 1:], cut_off[:, 1:], longest)
    arrays["geometric"] = geometric(exits / np.where(steps > 0, steps, np.nan), longest)
    result = xr.Dataset({name: (("state", "length"), array) for name, array in arrays.items()})
    return with_labels(result, {"state": fit.states, "length": pd.RangeIndex(1, longest + 1)})


def stay_lengths(fit: Fit) -> MarkovStays | SemiMarkovStays:
    """What gives the distribution of stay lengths for this kind of chain."""
    return MarkovStays(fit) if fit.spec.structure.markov else SemiMarkovStays(fit)


def _kaplan_meier(ended: np.ndarray, cut_off: np.ndarray, longest: int) -> np.ndarray:
    """(N, longest) probabilities of each length, from counts of stays; NaN if none ended.

    Long stays are the likeliest to be cut off, so the whole ones alone would look too short.
    """
    # A stay that is cut off at a length was not seen to end there, nor to go on.
    at_risk = (ended + cut_off)[:, ::-1].cumsum(axis=1)[:, ::-1] - cut_off
    hazards = ended / np.maximum(at_risk, 1)
    survival = np.pad(np.cumprod(1 - hazards, axis=1)[:, :-1], [(0, 0), (1, 0)], constant_values=1)
    masses = np.pad(survival * hazards, [(0, 0), (0, longest)])[:, :longest]
    return np.where(ended.any(axis=1, keepdims=True), masses, np.nan)
