"""Which state the chain was in at each step."""

from contextlib import suppress
from typing import Any, Literal

import numpy as np
import pymc as pm
import xarray as xr

from pymc_nshmm.checks import check_choice
from pymc_nshmm.inference import ImpossibleDataError, NumericChain
from pymc_nshmm.memory import require_memory
from pymc_nshmm.posterior.coordinates import along
from pymc_nshmm.posterior.diagnosis import findings, sample_stat, warn_of
from pymc_nshmm.posterior.fit import Fit, MaxDraws
from pymc_nshmm.spec.data_key import DATA_KEY, data_key
from pymc_nshmm.spec.evaluate import compile_values
from pymc_nshmm.spec.hierarchy import find_hierarchy
from pymc_nshmm.spec.replicates import follows_path
from pymc_nshmm.spec.timeline import storable

PASSES = {
    "smoothed": NumericChain.smooth,
    "filtered": NumericChain.filter,
    "predicted": NumericChain.predict,
}

# Nats that one expected right step is worth: so many that the prior only forbids and breaks ties.
STEP_REWARD = 1e7
# A warning is due if more than this share of the steps is in none of the states that are shown.
MOST_HIDDEN = 0.05


def state_probabilities(
    idata: xr.DataTree,
    kind: Literal["smoothed", "filtered", "predicted"] = "smoothed",
    *,
    max_draws: MaxDraws = None,
    progressbar: bool = True,
    model: pm.Model | None = None,
) -> xr.DataArray:
    """The probability of each state at each step, averaged over posterior draws.

    Parameters
    ----------
    idata : DataTree
        A trace of the model, marginalised or not. It need not hold the path.
    kind : {"smoothed", "filtered", "predicted"}
        Given all readings, those up to and including the step, or those before it.
    max_draws : int or "all", optional
        Draws to use, evenly spaced within every chain. By default as many as keep draws times
        steps within ten million; at most a tenth beyond 10,000 steps; and never fewer than 40.
        Here, where only probabilities are averaged, and with ``n_states="auto"``, at most 400.
    progressbar : bool
        Show a bar once the work has taken a second.
    model : Model, optional
        By default the one on the context. It may hold other data than were fitted.

    Returns
    -------
    DataArray
        (time, state). With several sequences, the coordinate "sequence" gives each step's id.
        With ``n_states="auto"`` these are over the states in use, given that the path keeps to
        them; the coordinate "other" is the probability that the step is in none of them.

    Examples
    --------
    >>> state_probabilities(idata, model=model).sel(state="asleep")  # doctest: +SKIP
    """
    check_choice("kind", kind, list(PASSES))
    fit = Fit(idata, model, max_draws, progressbar, only_averages=True)
    probabilities, other = _shown_and_other(fit, kind)
    result = fit.over_time(fit.among_shown(probabilities), "probability", state=fit.shown_states)
    if find_hierarchy(fit.model) is None:
        return result
    return result.assign_coords(other=("time", other))


def most_likely_path(
    idata: xr.DataTree,
    method: Literal["marginal", "best_draw", "viterbi"] = "marginal",
    *,
    max_draws: MaxDraws = None,
    random_seed: Any = 0,
    progressbar: bool = True,
    model: pm.Model | None = None,
) -> xr.DataArray:
    """One state for each step. The path is always one that the model allows.

    Parameters
    ----------
    idata : DataTree
    method : {"marginal", "best_draw", "viterbi"}
        "marginal" has the fewest wrong steps on average, among the possible paths. "best_draw"
        is the path of the draw with the highest joint density. "viterbi" is the most probable
        path under the draw with the highest likelihood.
    random_seed : int or Generator
        Used only by "best_draw", to draw paths if the trace has none for these data.
    max_draws, progressbar, model
        As in `state_probabilities`.

    Returns
    -------
    DataArray
        (time,) state numbers. If states have names, the coordinate "state" holds them.

    Examples
    --------
    >>> most_likely_path(idata, model=model).to_series()  # doctest: +SKIP
    """
    check_choice("method", method, ["marginal", "best_draw", "viterbi"])
    fit = Fit(idata, model, max_draws, progressbar, only_averages=method == "marginal")
    if method == "marginal":
        path = fewest_errors(fit, mean_probabilities(fit, "smoothed"))
    elif method == "best_draw":
        path = _best_draw(fit, np.random.default_rng(random_seed))
    else:
        draws = ((chain, _within_shown(fit, table)) for _, chain, table in fit.draws("Decoding"))
        chain, table = max(draws, key=lambda draw: draw[0].log_likelihood(draw[1]))
        path = chain.viterbi(table)
    labelled = fit.over_time(path, fit.path_name)
    if fit.states.tolist() == list(range(fit.n_states)):
        return labelled
    return labelled.assign_coords(state=along("time", fit.states, labelled.to_numpy()))


def sample_states(
    idata: xr.DataTree,
    *,
    random_seed: Any = 0,
    progressbar: bool = True,
    model: pm.Model | None = None,
) -> xr.DataTree:
    """Add one exact path to every posterior draw, unless the trace has paths for these data.

    Use it to work with the paths themselves, and before ``pm.sample_posterior_predictive`` on a
    plain ``pm.Model`` with new data or no stored path. It takes 8 bytes per draw and step.

    Parameters
    ----------
    idata : DataTree
        Changed in place. Deterministics of other paths, imputed readings, and variables that ran
        over the steps of other data are dropped. The random effects of ids that the fit never saw
        are added, as each path goes with its own.
    random_seed : int or Generator
    progressbar, model
        As in `state_probabilities`.

    Returns
    -------
    DataTree
        `idata`.

    Examples
    --------
    >>> sample_states(idata, model=model).posterior["z"]  # doctest: +SKIP
    """
    fit = Fit(idata, model, "all", progressbar, pooled=False)
    rng = np.random.default_rng(random_seed)
    warn_of(findings(idata, fit.whole, fit.spec))
    if fit.stored_paths is not None:
        return idata
    require_memory(
        8 * fit.size * fit.n_steps,
        f"Drawing {fit.size:,} paths of {fit.n_steps:,} steps",
        "Thin the trace first, as in idata.isel(draw=slice(None, None, 10)).",
    )
    paths = np.empty((fit.size, fit.n_steps), np.int64)
    effects: dict[str, list[np.ndarray]] = {variable.name: [] for variable in fit.spec.unfitted}
    for path, draw in zip(paths, fit.draws("Drawing paths"), strict=True):
        path[:] = draw.chain.sample_path(draw.log_emissions, rng)
        for name, drawn in effects.items():
            drawn.append(draw.values[name])

    (dim,) = fit.model.named_vars_to_dims.get(fit.path_name, [f"{fit.path_name}_dim_0"])
    # These were drawn or computed along the old paths, if there were any.
    outdated = [v.name for v in fit.model.unobserved_RVs if follows_path(v, fit.spec)]
    posterior = fit.whole.drop_vars(outdated, errors="ignore")
    stamps = storable(fit.spec.labels([dim], fit.n_steps))
    if not np.array_equal(posterior.coords.get(dim, []), stamps):
        posterior = posterior.drop_dims(dim, errors="ignore")
    posterior = _with_new_ids(posterior, effects, fit)
    added = xr.DataArray(paths.reshape(*fit.shape, -1), {dim: stamps}, ("chain", "draw", dim))
    added.attrs[DATA_KEY] = data_key(fit.model, fit.spec.path, posterior.data_vars)
    idata["posterior"] = posterior.assign({fit.path_name: added})
    return idata


def _with_new_ids(
    posterior: xr.Dataset, effects: dict[str, list[np.ndarray]], fit: Fit
) -> xr.Dataset:
    """Add each draw's effects of ids that the fit never saw, in place of any for other data."""
    dims = {name: fit.model.named_vars_to_dims[name] for name in effects}
    posterior = posterior.drop_dims({own[0] for own in dims.values()}, errors="ignore")
    for name, drawn in effects.items():
        coords = {dim: list(fit.model.coords[dim]) for dim in dims[name]}
        array = np.reshape(drawn, (*fit.shape, *drawn[0].shape))
        posterior[name] = xr.DataArray(array, coords, ("chain", "draw", *dims[name]))
    return posterior


def mean_probabilities(fit: Fit, kind: str) -> np.ndarray:
    """(T, N) state probabilities, averaged over the draws, if the path keeps to those shown."""
    return _shown_and_other(fit, kind)[0]


def _shown_and_other(fit: Fit, kind: str) -> tuple[np.ndarray, np.ndarray]:
    """`mean_probabilities`, and the (T,) probability of the other states if those are allowed."""
    total, other = np.zeros((fit.n_steps, fit.n_states)), np.zeros(fit.n_steps)
    for _, chain, table in fit.draws("State probabilities"):
        probabilities = PASSES[kind](chain, table)
        if len(fit.shown) < fit.n_states:
            other += np.delete(probabilities, fit.shown, axis=1).sum(axis=1)
            # Where another state takes a step, what it leaves to the shown ones is rounding error,
            # so they need a pass of their own. Known states or a cap can rule that out.
            with suppress(ImpossibleDataError):
                probabilities = PASSES[kind](chain, _within_shown(fit, table))
        total += probabilities
    if (hidden := other.mean() / fit.size) > MOST_HIDDEN:
        warn_of(
            [
                f"{hidden:.0%} of the steps fit none of the states in use, and are given to the "
                'likeliest of those. The coordinate "other" of state_probabilities shows where. To '
                "learn their states, fit a model to data that include them."
            ]
        )
    return total / fit.size, other / fit.size


def _within_shown(fit: Fit, log_emissions: np.ndarray) -> np.ndarray:
    """(T, N) log emissions under which a path keeps to the states that are shown."""
    if len(fit.shown) == fit.n_states:
        return log_emissions
    return np.where(np.isin(np.arange(fit.n_states), fit.shown), log_emissions, -np.inf)


def fewest_errors(fit: Fit, probabilities: np.ndarray) -> np.ndarray:
    """The possible (T,) path with the most steps right on average, given (T, N) probabilities.

    Where the stepwise best states form an impossible path, Viterbi maximises the sum of the
    probabilities over the possible ones.
    """
    path = fit.shown[probabilities[:, fit.shown].argmax(axis=1)]
    _, chain, log_emissions = next(fit.draws("Decoding"))
    if chain.log_density(path) > -np.inf:
        return path
    possible = _within_shown(fit, log_emissions) > -np.inf
    return chain.viterbi(np.where(possible, STEP_REWARD * probabilities, -np.inf))


def _best_draw(fit: Fit, rng: np.random.Generator) -> np.ndarray:
    """The (T,) path of the draw with the highest joint density of parameters, path and data."""
    # Under an HDP the weights of the unused states would swamp the density, so they are left out.
    hierarchy = find_hierarchy(fit.model)
    stored = None if hierarchy else fit.stored_paths
    density = sample_stat(fit.idata, fit.whole, "log_joint")
    # The sampler's density does not count paths that `sample_states` added.
    sampled = stored is not None and DATA_KEY not in stored.attrs
    if stored is not None and sampled and density is not None and density.shape == stored.shape[:2]:
        return stored[np.unravel_index(np.nanargmax(density), density.shape)].to_numpy()

    spec = fit.spec
    fit.load(spec.independent)
    terms = [v for v in spec.independent if not (hierarchy and v in hierarchy.variables)]
    rest = compile_values([spec.log_density(terms)], fit.model.free_RVs, jit=False)
    if stored is not None:
        stored = stored.isel(draw=fit.picked)
    best, highest = np.empty(0), -np.inf
    for place, draw in zip(np.ndindex(fit.shape), fit.draws("Decoding"), strict=True):
        values, chain, table = draw.values, draw.chain, _within_shown(fit, draw.log_emissions)
        path = chain.sample_path(table, rng) if stored is None else stored[place].to_numpy()
        joint = rest(values)[0] + chain.log_density(path) + table[np.arange(len(path)), path].sum()
        if joint > highest:
            best, highest = path, joint
    if not best.size:
        raise ValueError(
            "The trace does not belong to this model: every draw has density zero under it. "
            "Pass the model that was sampled."
        )
    return best
