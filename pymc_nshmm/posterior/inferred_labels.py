"""One numbering for all draws of a model that infers its states, with those in use first.

An empty state can come to copy one in use and then take over its steps, so labels switch within a
chain. Draws are matched by their paths, as in `relabel`, but most can keep the numbering of the
draw before: it seldom changes unless the number of states does.
"""

import json

import numpy as np
import pymc as pm
import xarray as xr

from pymc_nshmm.inference import draw_path, new_workspace, restrict
from pymc_nshmm.posterior.diagnosis import sample_stat
from pymc_nshmm.posterior.fit import Fit
from pymc_nshmm.posterior.in_use import IN_USE, are_in_use
from pymc_nshmm.posterior.renumbering import renumber_chains, renumber_draws
from pymc_nshmm.spec.evaluate import Values
from pymc_nshmm.spec.hierarchy import find_hierarchy
from pymc_nshmm.spec.model_spec import ModelSpec, read_model
from pymc_nshmm.spec.symmetry import Symmetry, state_means
from pymc_nshmm.step.moves.active_states import among_states

MATCHING_INTERVAL = 20  # draws, at most
# Paths for matching skip the states that only smaller weights lead to. No draw is changed by that.
NEGLIGIBLE_WEIGHT = 1e-9


def label_inferred_states(idata: xr.DataTree, model: pm.Model) -> None:
    """`put_used_states_first` in a new trace, once, if its model infers the states."""
    if find_hierarchy(model) is None or IN_USE in idata["posterior"].attrs:
        return
    if all(variable.name in idata["posterior"] for variable in read_model(model).parameters):
        put_used_states_first(idata, model)


def put_used_states_first(idata: xr.DataTree, model: pm.Model) -> None:
    """Renumber the draws in place, by symmetries of the model, and record the states in use.

    Those come first, by `order_by` if there is one. The model must hold the fitted data.
    """
    fit = Fit(idata, model, "all", False, pooled=False)
    symmetry, numbers = Symmetry(fit.spec), np.arange(fit.n_states)
    orders, visited, occupancy = _matched(fit, symmetry)
    in_use, column = are_in_use(visited, occupancy.mean(axis=0)), fit.spec.ordering
    key = numbers if column is None else state_means(occupancy, column)
    ranks = np.argsort(np.where(in_use, key, np.inf), kind="stable").argsort()
    ranked = symmetry.best_order(np.outer(numbers, ranks))
    orders = orders[:, :, ranked]
    changed = {(c, d): orders[c, d] for c, d in np.argwhere((orders != numbers).any(axis=2))}
    idata["posterior"] = renumber_draws(fit.whole, fit.spec, changed)
    idata["posterior"].attrs[IN_USE] = json.dumps(np.flatnonzero(in_use[ranked]).tolist())
    if "warmup_posterior" in idata.children:
        warmup, firsts = idata["warmup_posterior"].to_dataset(), dict(enumerate(orders[:, 0]))
        idata["warmup_posterior"] = renumber_chains(warmup, fit.spec, firsts)
    if "labels_drifted" in getattr(idata, "sample_stats", ()):
        idata["sample_stats"] = idata["sample_stats"].to_dataset().drop_vars("labels_drifted")


def _matched(fit: Fit, symmetry: Symmetry) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The (chains, draws, N) orders that match each draw with those before it.

    Also, in that numbering, the share of the draws that visit each state, (N,), and that are in it
    at each step, (T, N).
    """
    counts = sample_stat(fit.idata, fit.whole, "n_states")
    is_due = np.full(fit.shape, True) if counts is None else np.diff(counts, prepend=0) != 0
    is_due[:, ::MATCHING_INTERVAL] = True
    due = np.flatnonzero(is_due)
    spans = dict(zip(due.tolist(), np.diff(due, append=fit.size).tolist(), strict=True))
    visited, occupancy = np.zeros(fit.n_states), np.zeros((fit.n_steps, fit.n_states))
    stored, rng, orders = fit.stored_paths, np.random.default_rng(0), []
    paths = None if stored is None else stored.to_numpy().reshape(fit.size, -1)
    for draw, values in enumerate(fit.values("Labelling")):
        if span := spans.get(draw):
            path = _quick_path(fit.spec, values, rng) if paths is None else paths[draw]
            indicators = np.eye(fit.n_states)[path]
            order = symmetry.best_order(occupancy.T @ indicators)
            visited += span * indicators.any(axis=0)[order]
            occupancy += span * indicators[:, order]
            orders += [order] * span
    return np.reshape(orders, (*fit.shape, -1)), visited / fit.size, occupancy / fit.size


def _quick_path(spec: ModelSpec, values: Values, rng: np.random.Generator) -> np.ndarray:
    """A (T,) path given one draw, among the states that can be reached."""
    chain, table = spec.chain(values), spec.log_emissions(values)
    whole, known = chain.parameters, chain.known_states
    if known.size:
        restrict(table, known)
    leads = whole.weights.max(axis=(0, 1)) > NEGLIGIBLE_WEIGHT
    reached = whole.initial.max(axis=0) > NEGLIGIBLE_WEIGHT
    while (further := leads[reached].any(axis=0) & ~reached).any():
        reached |= further
    states = np.flatnonzero(reached)
    part, path = among_states(whole, states), np.empty(len(table), np.int64)
    seed = int(rng.integers(2**53))
    draw_path(part, table.take(states, 1), known, new_workspace(part), seed, path)
    return states[path]
