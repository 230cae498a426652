"""One numbering of the states for all draws."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from pymc_nshmm.graph.densities import with_data
from pymc_nshmm.graph.evaluate import compile_values
from pymc_nshmm.graph.path_graph import direct_ancestors
from pymc_nshmm.graph.state_axes import permute_states
from pymc_nshmm.graph.symmetry import Symmetry
from pymc_nshmm.kernels.memory import require_memory
from pymc_nshmm.posterior.fit import STEP_BUDGET, Fit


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
        Deterministic follow the numbering of the first draw.

    Examples
    --------
    >>> az.summary(relabel(idata, model=model), var_names="mu")  # doctest: +SKIP
    """
    fit = Fit(idata, model, "all", progressbar)
    if fit.path_name in fit.whole and fit.stored_paths is None:
        raise ValueError(
            "The trace's paths belong to other data than the model holds. Call relabel with the "
            "model as it was sampled, before pm.set_data or with_data."
        )
    symmetry, unchanged = Symmetry(fit.reading), np.arange(fit.n_states)
    reference, orders = np.zeros((fit.n_states, fit.n_steps)), {}
    memberships = _memberships(fit, np.random.default_rng(random_seed))
    for place, membership in zip(np.ndindex(fit.shape), memberships, strict=True):
        # States that explain no step keep their numbers.
        agreement = reference @ membership.T + 1e-9 * np.eye(fit.n_states)
        order = np.asarray(symmetry.best_order(agreement))
        reference += membership[order]
        if (order != unchanged).any():
            orders[place] = order.tolist()

    result = idata.copy()
    if orders:
        result["posterior"] = _permuted(fit, symmetry.axes, orders)
    return result


def _memberships(fit: Fit, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Yield how much each state explains each step, (N, T), for every draw."""
    states = np.arange(fit.n_states)[:, None]
    if fit.stored_paths is not None:
        paths = fit.stored_paths.to_numpy().reshape(fit.size, -1)
        for path, _ in zip(paths, fit.values("Relabelling"), strict=True):
            yield path == states
        return
    short = fit.size * fit.n_steps <= STEP_BUDGET
    for _, chain, table in fit.draws("Relabelling"):
        yield chain.smooth(table).T if short else chain.sample_path(table, rng) == states


def _permuted(fit: Fit, axes: Any, orders: dict[tuple[int, ...], list[int]]) -> xr.Dataset:
    model, posterior = fit.model, fit.whole.transpose("chain", "draw", ...)
    derived = [variable for variable in model.deterministics if variable.name in posterior]
    stored = [variable.name for variable in model.free_RVs if variable.name in posterior]
    names = [*stored, *(variable.name for variable in derived)]
    size = sum(posterior[name].nbytes for name in names)
    require_memory(size, "A renumbered copy of the trace", "Thin it, or drop its path, first.")
    arrays = {name: posterior[name].to_numpy().copy() for name in names}
    graphs = with_data(derived, model)
    derive = compile_values(graphs, model.free_RVs, jit=False)
    unstored = {variable for variable in model.free_RVs if variable.name not in posterior}
    lacking = [sorted(v.name for v in unstored.intersection(direct_ancestors([g]))) for g in graphs]
    stand_ins = fit.reading.example_values() if any(lacking) else {}
    if fit.path_name in stand_ins:
        stand_ins[fit.path_name] = np.arange(fit.n_steps) % fit.n_states

    for place, order in orders.items():
        old = stand_ins | {name: arrays[name][place].copy() for name in stored}
        new = permute_states(old, axes, fit.path_name, order)
        for name in stored:
            arrays[name][place] = new[name]
        for k, (variable, value) in enumerate(zip(derived, derive(new), strict=True)):
            if not lacking[k]:
                arrays[variable.name][place] = value
            elif not np.allclose(value, derive(old)[k], equal_nan=True):
                raise ValueError(
                    f"'{variable.name}' changes with the numbering, but the trace lacks "
                    f"{lacking[k]}, from which it is computed. Drop it from the posterior."
                )
    return posterior.assign({name: posterior[name].copy(data=arrays[name]) for name in names})
