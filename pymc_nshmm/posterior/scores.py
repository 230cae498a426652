"""How well a model predicts its readings, with the path summed out."""

from collections.abc import Iterator
from typing import Literal

import numpy as np
import pymc as pm
import xarray as xr

from pymc_nshmm.checks import check_choice
from pymc_nshmm.inference import possible_states
from pymc_nshmm.memory import require_memory
from pymc_nshmm.posterior.fit import Fit, MaxDraws
from pymc_nshmm.spec.emissions.rows import whole_name
from pymc_nshmm.spec.timeline import storable


def compute_log_likelihood(
    idata: xr.DataTree,
    kind: Literal["others", "past", "sequence"] = "others",
    *,
    max_draws: MaxDraws = None,
    progressbar: bool = True,
    model: pm.Model | None = None,
) -> xr.DataTree:
    """Add the group "log_likelihood", which ``az.loo`` and ``az.compare`` read.

    All readings of a step, and its known state, count as one. Steps with neither are left out.

    Parameters
    ----------
    idata : DataTree
        Changed in place. An earlier group of that name is replaced.
    kind : {"others", "past", "sequence"}
        "others" is each step given all other steps: how well is a gap filled? It barely sees
        durations. "past" is each step given those before it: how well is the next step foreseen?
        It sees durations, and ``az.loo`` removes the step's own term from the posterior.
        "sequence" is each whole sequence: how well is a new one predicted?
    max_draws, progressbar, model
        As in `state_probabilities`. The result holds draws times steps.

    Returns
    -------
    DataTree
        `idata`.

    Examples
    --------
    >>> az.loo(compute_log_likelihood(idata, "past", model=model))  # doctest: +SKIP
    """
    check_choice("kind", kind, ["others", "past", "sequence"])
    fit = Fit(idata, model, max_draws, progressbar)
    ids, index = fit.timeline.ids, fit.timeline.index
    if kind == "sequence" and len(fit.lengths) == 1:
        raise ValueError('kind="sequence" needs several sequences to leave one out. Use "past".')
    terms = len(fit.lengths) if kind == "sequence" else fit.n_steps
    job = f"Scoring {terms:,} terms in each of {fit.size:,} draws"
    require_memory(8 * fit.size * terms, job, "Lower `max_draws`.")
    scores = np.empty((fit.size, terms))
    informed = np.zeros(fit.n_steps, bool)
    for row, drawn in zip(scores, _scores(fit, kind, informed), strict=True):
        row[:] = drawn
    if kind == "sequence":
        dim, labels = "sequence", storable(ids)
    else:
        stamps = storable(index) if index.is_unique else np.arange(fit.n_steps)
        dim, labels = "time", stamps[informed]
        if not informed.all():
            for row in scores:  # in place, as a copy may not fit
                row[: len(labels)] = row[informed]
        scores = scores[:, : len(labels)]
    names = {whole_name(variable, fit.model) for variable in fit.spec.dependents}
    coords = {name: fit.posterior[name].to_numpy() for name in ("chain", "draw")} | {dim: labels}
    array = xr.DataArray(scores.reshape(*fit.shape, -1), coords, list(coords))
    name = names.pop() if len(names) == 1 else "readings"
    idata["log_likelihood"] = xr.Dataset({name: array}, attrs={"kind": kind})
    return idata


def one_step_scores(
    idata: xr.DataTree,
    *,
    max_draws: MaxDraws = None,
    progressbar: bool = True,
    model: pm.Model | None = None,
) -> xr.DataArray:
    """The log predictive density of each step given those before it, averaged over draws.

    On steps that the trace was not fitted to, this is a held-out score that needs no correction.
    On fitted steps it favours the larger model: use `compute_log_likelihood` for those.

    Parameters
    ----------
    idata : DataTree
    max_draws, progressbar, model
        As in `state_probabilities`.

    Returns
    -------
    DataArray
        (time,) nats; NaN at a step with no reading.

    Examples
    --------
    >>> one_step_scores(idata, model=with_data(model, next_week)).sum()  # doctest: +SKIP
    """
    fit = Fit(idata, model, max_draws, progressbar)
    total, informed = np.full(fit.n_steps, -np.inf), np.zeros(fit.n_steps, bool)
    ends = np.flatnonzero(fit.timeline.end_steps)
    for scores in _scores(fit, "past", informed):
        scores[ends - 1] += scores[ends]  # a last row is scored with the end that follows it
        np.logaddexp(total, scores, out=total)
    return fit.over_time(np.where(informed, total - np.log(fit.size), np.nan), "score")


def _scores(fit: Fit, kind: str, informed: np.ndarray) -> Iterator[np.ndarray]:
    """Yield each draw's log predictive densities: (S,) for the kind "sequence", and else (T,).

    The steps that hold a reading or a known state are marked in the (T,) mask `informed`.
    """
    if latent := [v.name for v in fit.spec.dependents if v in fit.model.free_RVs]:
        raise ValueError(
            f"The latent variables {latent} lie between the path and the readings, so summing out "
            "the path does not give the readings' density. Integrate them out in the likelihood, "
            "or score given them with pm.compute_log_likelihood."
        )
    if fit.known_states.size:
        informed |= ~possible_states(fit.known_states, fit.n_states).all(axis=1)
    for _, chain, table in fit.draws("Scoring"):
        if not informed.all():
            informed |= table.any(axis=1)
        if kind == "sequence":
            yield chain.sequence_log_likelihoods(table)
        else:
            yield chain.step_log_likelihoods(table, given="past" if kind == "past" else "others")
