"""How long stays last under the model, beside those in the data."""

from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from pymc_nshmm.checks import require_count
from pymc_nshmm.memory import require_memory
from pymc_nshmm.posterior.changing_stays import ChangingStays, geometric
from pymc_nshmm.posterior.coordinates import with_labels
from pymc_nshmm.posterior.fit import Fit, MaxDraws, interval
from pymc_nshmm.posterior.path_stays import stays_of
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
        of the paths do, and follow `log_odds` and a `MarkovChain`'s transitions as they change.

    References
    ----------
    Kaplan, E. L. and Meier, P. (1958). Nonparametric estimation from incomplete observations.
    Journal of the American Statistical Association 53, 457-481.

    Examples
    --------
    >>> stay_distributions(idata, model=model)["probability"].plot(hue="state")  # doctest: +SKIP
    """
    if longest is not None:
        require_count(longest, "longest", 1)
    bounds, rng = interval(prob), np.random.default_rng(random_seed)
    fit = Fit(idata, model, max_draws, progressbar)
    lengths = stay_lengths(fit)
    # By state and length, the stays of all paths whose start was seen.
    ended, right_censored = np.zeros((2, fit.n_states, fit.lengths.max() + 1))
    # By state, the moves that were seen, and those of them that left it.
    moves, exits = np.zeros((2, fit.n_states))
    starts, maxima = [], []
    for _, chain, table in fit.draws("Stay lengths"):
        stays = stays_of(chain.sample_path(table, rng), fit)
        start_seen, end_seen = ~lengths.left_censored(stays), ~stays.right_censored
        complete = start_seen & end_seen
        for counts, own in ((ended, complete), (right_censored, start_seen & ~end_seen)):
            np.add.at(counts, (stays.states[own], stays.lengths[own]), 1)
        seen_moves = np.where(end_seen, stays.lengths, stays.lengths - 1)
        moves += np.bincount(stays.states, seen_moves, fit.n_states)
        exits += np.bincount(stays.states[end_seen], minlength=fit.n_states)
        starts.append(lengths.starts(stays, fit.n_states))
        maxima.append(stays.lengths[complete].max(initial=stays.lengths.min()))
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
    arrays["observed"] = _kaplan_meier(ended[:, 1:], right_censored[:, 1:], longest)
    arrays["geometric"] = geometric(exits / np.where(moves > 0, moves, np.nan), longest)
    result = xr.Dataset({name: (("state", "length"), array) for name, array in arrays.items()})
    labels = {"state": fit.states, "length": pd.RangeIndex(1, longest + 1)}
    return fit.only_shown(with_labels(result, labels))


def stay_lengths(fit: Fit) -> ChangingStays | SemiMarkovStays:
    """What gives the distribution of stay lengths for this kind of chain."""
    structure = fit.spec.structure
    return (
        ChangingStays(fit) if structure.markov or structure.has_log_odds else SemiMarkovStays(fit)
    )


def _kaplan_meier(ended: np.ndarray, right_censored: np.ndarray, longest: int) -> np.ndarray:
    """(N, longest) probabilities of each length (Kaplan and Meier 1958); NaN if no stay ended.

    The arguments are (N, D) counts of the stays of lengths 1 to D. Long stays are the likeliest to
    be censored, so the complete ones alone would look too short.
    """
    # A stay that is censored at a length was not seen to end there, nor to go on.
    at_risk = (ended + right_censored)[:, ::-1].cumsum(axis=1)[:, ::-1] - right_censored
    hazards = ended / np.maximum(at_risk, 1)
    survival = np.pad(np.cumprod(1 - hazards, axis=1)[:, :-1], [(0, 0), (1, 0)], constant_values=1)
    masses = np.pad(survival * hazards, [(0, 0), (0, longest)])[:, :longest]
    return np.where(ended.any(axis=1, keepdims=True), masses, np.nan)
