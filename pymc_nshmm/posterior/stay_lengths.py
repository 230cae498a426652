"""How long stays last under the model, beside those in the data."""

from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from pymc_nshmm.chain import Chain
from pymc_nshmm.checks import require_count
from pymc_nshmm.kernels.durations import PMF, RESIDUAL
from pymc_nshmm.kernels.memory import require_memory
from pymc_nshmm.posterior.fit import Fit, MaxDraws, interval
from pymc_nshmm.posterior.runs import Runs, runs_of
from pymc_nshmm.posterior.tables import logs_of, tables_to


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
        shares.append(group_shares(chain, runs, fit))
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


def group_shares(chain: Chain, runs: Runs, fit: Fit) -> np.ndarray:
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


def mean_stays(chain: Chain, shares: np.ndarray, fit: Fit) -> np.ndarray:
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
