"""Stays: the list of them, how long they last, and whether the model gets that right."""

import warnings
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from pymc_nshmm.chain import Chain
from pymc_nshmm.checks import require_count
from pymc_nshmm.kernels.durations import PMF, RESIDUAL
from pymc_nshmm.kernels.memory import require_memory
from pymc_nshmm.posterior.fit import Fit, MaxDraws, interval
from pymc_nshmm.posterior.states import fewest_errors, mean_probabilities
from pymc_nshmm.posterior.tables import logs_of, tables_to


class Runs(NamedTuple):
    """The stays of one path."""

    starts: np.ndarray
    lengths: np.ndarray
    states: np.ndarray
    sequences: np.ndarray
    censored: np.ndarray  # the stay may be longer than it looks


def runs_of(path: np.ndarray, fit: Fit) -> Runs:
    ends = np.cumsum(fit.lengths)
    opens = np.append(True, path[1:] != path[:-1])
    opens[ends[:-1]] = True
    starts = np.flatnonzero(opens)
    lengths, sequences = np.diff(starts, append=len(path)), np.searchsorted(ends, starts, "right")
    censored = starts + lengths == ends[sequences]
    if fit.reading.path.owner.op.rules.ongoing:
        censored |= starts == (ends - fit.lengths)[sequences]
    return Runs(starts, lengths, path[starts].astype(np.int64), sequences, censored)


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
        of the model's durations, over the groups in use), each with "_lower" and "_upper".

    Examples
    --------
    >>> stays(idata, model=model).query("state == 'asleep'")  # doctest: +SKIP
    """
    bounds, fit = interval(prob), Fit(idata, model, max_draws, progressbar)
    if summary:
        return _summary(fit, bounds, np.random.default_rng(random_seed))
    probabilities = mean_probabilities(fit, "smoothed")
    path = fewest_errors(fit, probabilities)
    runs, timeline = runs_of(path, fit), fit.timeline
    held = np.add.reduceat(probabilities[np.arange(len(path)), path], runs.starts)
    columns = {} if timeline.ids is None else {"sequence": timeline.ids[runs.sequences]}
    columns |= {
        "state": fit.states[runs.states],
        "start": timeline.index[runs.starts],
        "end": timeline.index[runs.starts + runs.lengths - 1],
        "length": runs.lengths,
        "censored": runs.censored,
        "probability": held / runs.lengths,
    }
    return pd.DataFrame(columns)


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
        the share of the uncensored stays in posterior paths; and "geometric", what a plain HMM
        would fit to those paths. Groups are mixed as the stays use them.

    Examples
    --------
    >>> stay_distributions(idata, model=model)["probability"].plot(hue="state")  # doctest: +SKIP
    """
    if longest is not None:
        require_count(longest, "longest", 1)
    bounds, rng = interval(prob), np.random.default_rng(random_seed)
    fit = Fit(idata, model, max_draws, progressbar)
    seen = np.zeros((fit.n_states, fit.lengths.max() + 1))
    steps, exits = np.zeros((2, fit.n_states))
    shares, maxima = [], []
    for _, chain, table in fit.draws("Stay lengths"):
        runs = runs_of(chain.sample_path(table, rng), fit)
        np.add.at(seen, (runs.states, runs.lengths), ~runs.censored)
        followed = np.append(np.diff(runs.sequences) == 0, False)
        steps += np.bincount(runs.states, runs.lengths - ~followed, fit.n_states)
        exits += np.bincount(runs.states, followed, fit.n_states)
        shares.append(_group_shares(chain, runs, fit))
        maxima.append(runs.lengths[~runs.censored].max(initial=runs.lengths.min()))
    longest = longest or int(1.25 * np.quantile(maxima, 0.9)) + 2
    job = f"Tabulating {longest:,} stay lengths in each of {fit.size:,} draws"
    require_memory(16.0 * fit.size * fit.n_states * longest, job, "Lower `longest` or `max_draws`.")
    masses = np.array(
        [
            _masses(fit.reading.chain(values), share, fit, longest)
            for values, share in zip(fit.values("Durations"), shares, strict=True)
        ]
    )
    lower, upper = np.quantile(masses, bounds, axis=0)
    observed = np.pad(seen, [(0, 0), (0, longest)])[:, 1 : longest + 1]
    arrays = {"probability": masses.mean(axis=0), "lower": lower, "upper": upper}
    arrays["observed"] = _ratio(observed, seen.sum(axis=1, keepdims=True))
    arrays["geometric"] = _geometric(_ratio(exits, steps), longest)
    coords = {"state": fit.states, "length": 1 + np.arange(longest)}
    return xr.Dataset({name: (list(coords), array) for name, array in arrays.items()}, coords)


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
    sequences and known states. Both are cut off alike, so every stay counts.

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

    Examples
    --------
    >>> check_stays(idata, model=model).xs("variation", level="statistic")  # doctest: +SKIP
    """
    bounds, rng = interval(prob), np.random.default_rng(random_seed)
    fit = Fit(idata, model, max_draws, progressbar)
    pairs = [
        [
            _statistics(runs_of(path, fit), fit.n_states)
            for path in (chain.sample_path(table, rng), chain.simulate(fit.n_steps, rng))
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
    return pd.DataFrame(columns, pd.MultiIndex.from_product([fit.states, statistics]))


def _summary(fit: Fit, bounds: tuple[float, float], rng: np.random.Generator) -> pd.DataFrame:
    rows = []
    for _, chain, table in fit.draws("Summarising stays"):
        runs = runs_of(chain.sample_path(table, rng), fit)
        occupancy = np.bincount(runs.states, runs.lengths, fit.n_states) / fit.n_steps
        counts = np.bincount(runs.states, minlength=fit.n_states)
        rows.append([occupancy, counts, _mean_stays(chain, _group_shares(chain, runs, fit), fit)])
    columns: dict[str, np.ndarray] = {}
    for name, draws in zip(
        ["occupancy", "n_stays", "mean_stay"], np.swapaxes(rows, 0, 1), strict=True
    ):
        lower, upper = np.quantile(draws, bounds, axis=0, method="inverted_cdf")
        columns |= {name: draws.mean(axis=0), f"{name}_lower": lower, f"{name}_upper": upper}
    return pd.DataFrame(columns, fit.states)


def _statistics(runs: Runs, n_states: int) -> np.ndarray:
    result = np.full((n_states, 4), np.nan)
    for state in np.unique(runs.states):
        lengths = runs.lengths[runs.states == state]
        result[state] = lengths.mean(), lengths.std() / lengths.mean(), lengths.min(), lengths.max()
    return result


def _group_shares(chain: Chain, runs: Runs, fit: Fit) -> np.ndarray:
    """(G, N): how each state's stays, or a plain HMM's steps, are spread over the groups."""
    markov = chain.rules.markov
    counts = np.zeros((len(chain.weights if markov else chain.durations), fit.n_states))
    if len(counts) == 1:
        return counts + 1
    if markov:
        np.add.at(counts, (fit.group, runs.states.repeat(runs.lengths)), 1)
    else:
        np.add.at(counts, (fit.group[runs.starts], runs.states), 1)
    counts[:, ~counts.any(axis=0)] = np.bincount(fit.group, minlength=len(counts))[:, None]
    return counts / counts.sum(axis=0)


def _leaving(chain: Chain, shares: np.ndarray) -> np.ndarray:
    """A plain HMM's chance of leaving each state at a step."""
    return (shares * (chain.weights[:, 0] * (1 - np.eye(chain.n_states))).sum(axis=2)).sum(axis=0)


def _mean_stays(chain: Chain, shares: np.ndarray, fit: Fit) -> np.ndarray:
    if chain.rules.markov:
        with np.errstate(divide="ignore"):
            return 1 / _leaving(chain, shares)
    # Tables hold the mean only for an ongoing first stay.
    tables = tables_to(chain.parameters(fit.n_steps)._replace(ongoing=True), 1)
    means = tables.stays[:, :, RESIDUAL, 0]
    endless = ~chain.weights[0, 0].any(axis=1) | (means < 0).any(axis=0)
    return np.where(endless, np.inf, (shares * means).sum(axis=0))


def _masses(chain: Chain, shares: np.ndarray, fit: Fit, longest: int) -> np.ndarray:
    """(N, longest) probabilities of each stay length; zeros for an absorbing state."""
    if chain.rules.markov:
        return _geometric(_leaving(chain, shares), longest)
    table = tables_to(chain.parameters(fit.n_steps), longest).stays[:, :, PMF, :longest]
    masses = np.einsum(
        "gn,gnd->nd", shares * chain.weights[0, 0].any(axis=1), np.exp(logs_of(table))
    )
    return np.pad(masses, [(0, 0), (0, longest - masses.shape[1])])


def _geometric(leaving: np.ndarray, longest: int) -> np.ndarray:
    return leaving[:, None] * (1 - leaving[:, None]) ** np.arange(longest)


def _ratio(counts: np.ndarray, totals: np.ndarray) -> np.ndarray:
    return counts / np.where(totals > 0, totals, np.nan)
