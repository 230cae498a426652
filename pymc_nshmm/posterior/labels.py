"""One numbering of the states for all draws."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from pymc_nshmm.posterior.angles import unwrapped
from pymc_nshmm.posterior.chains import ascending_order
from pymc_nshmm.posterior.components import with_matched_components
from pymc_nshmm.posterior.fit import STEP_BUDGET, Fit
from pymc_nshmm.posterior.inferred_labels import put_used_states_first
from pymc_nshmm.posterior.meaning import MEANING, attributes
from pymc_nshmm.posterior.renumbering import renumber_draws
from pymc_nshmm.spec.data_key import fitted_to_present_data, paths_fit_present_data
from pymc_nshmm.spec.hierarchy import find_hierarchy
from pymc_nshmm.spec.symmetry import Symmetry


def relabel(
    idata: xr.DataTree,
    *,
    random_seed: Any = 0,
    progressbar: bool = True,
    model: pm.Model | None = None,
) -> xr.DataTree:
    """Renumber the states of each draw so that a number means the same state in all of them.

    Each draw is matched with those before it by the steps that its states explain. Only orders
    that leave the model's density unchanged are used, so states that priors, structure or known
    labels tell apart are never exchanged.

    Parameters
    ----------
    idata : DataTree
        Not changed.
    random_seed : int or Generator
        For long series with no stored path, where drawn paths are matched.
    progressbar : bool
    model : Model, optional
        The model that was sampled, marginalised or not; by default the one on the context.

    Returns
    -------
    DataTree
        A copy in whose posterior the path, every variable with a state axis and every
        Deterministic follow the numbering of the first draw, or `build_model`'s ``order_by``.
        A mixture's components are matched again within the renumbered states. With
        ``n_states="auto"`` the states in use come first, as `pm.sample` has left them already.

    Notes
    -----
    As in Stephens (2000), draws are matched by their probabilities of each state at each step.
    The loss here is the expected number of steps that disagree, where his is a Kullback-Leibler
    divergence, and the draws are passed over once.

    References
    ----------
    Stephens, M. (2000). Dealing with label switching in mixture models. Journal of the Royal
    Statistical Society B 62, 795-809.

    Examples
    --------
    >>> az.summary(relabel(idata, model=model), var_names="mu")  # doctest: +SKIP
    """
    fit = Fit(idata, model, "all", progressbar, pooled=False)
    fits = paths_fit_present_data(idata, fit.model, fit.spec.path)
    if fit.path_name in fit.whole and fits is False:
        raise ValueError(
            "The trace's paths belong to other data than the model holds. Call relabel with the "
            "model as it was sampled, before pm.set_data or with_data."
        )
    fitted = fitted_to_present_data(idata, fit.model, fit.spec.path) is not False
    if find_hierarchy(fit.model):
        if not fitted:
            raise ValueError(
                "Only the fitted data show which states are in use. Call relabel with the model as "
                "it was sampled, before with_data."
            )
        put_used_states_first(result := idata.copy(), fit.model)
        posterior = with_matched_components(result["posterior"].to_dataset(), fit.spec)
        result["posterior"] = unwrapped(posterior, fit.spec)
        return result
    symmetry, unchanged = Symmetry(fit.spec), np.arange(fit.n_states)
    reference, orders = np.zeros((fit.n_states, fit.n_steps)), {}
    memberships = _memberships(fit, np.random.default_rng(random_seed))
    for place, membership in zip(np.ndindex(fit.shape), memberships, strict=True):
        order = np.asarray(symmetry.best_order(reference @ membership.T))
        reference += membership[order]
        orders[place] = order
    if fitted and (column := fit.spec.ordering) is not None:
        ascending = ascending_order(reference.T, column, symmetry)
        orders = {place: order[ascending] for place, order in orders.items()}

    result = idata.copy()
    changed = {place: order.tolist() for place, order in orders.items() if any(order != unchanged)}
    if changed:
        renumbered = renumber_draws(fit.whole, fit.spec, changed)
        # Each state now holds draws whose components were matched within other states.
        result["posterior"] = unwrapped(with_matched_components(renumbered, fit.spec), fit.spec)
        if "labels_drifted" in getattr(result, "sample_stats", ()):
            result["sample_stats"] = result.sample_stats.to_dataset().drop_vars("labels_drifted")
    if fitted and fit.spec.ordering is not None and MEANING not in fit.whole.attrs:
        result["posterior"].attrs |= attributes(fit.spec, fit.whole)
    return result


def _memberships(fit: Fit, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Yield each draw's (N, T) state probabilities, or the indicators of one of its paths.

    A path is used if the trace has one, or if smoothing every draw would take long.
    """
    states = np.arange(fit.n_states)[:, None]
    if fit.stored_paths is not None:
        paths = fit.stored_paths.to_numpy().reshape(fit.size, -1)
        for path, _ in zip(paths, fit.values("Relabelling"), strict=True):
            yield path == states
        return
    short = fit.size * fit.n_steps <= STEP_BUDGET
    for _, chain, table in fit.draws("Relabelling"):
        yield chain.smooth(table).T if short else chain.sample_path(table, rng) == states
