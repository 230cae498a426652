"""A posterior in which some draws number the states in another way."""

from collections.abc import Mapping, Sequence

import numpy as np
import xarray as xr

from pymc_nshmm.memory import require_memory
from pymc_nshmm.spec.densities import with_observed_values
from pymc_nshmm.spec.dependence import direct_ancestors
from pymc_nshmm.spec.evaluate import compile_values
from pymc_nshmm.spec.model_spec import ModelSpec
from pymc_nshmm.spec.state_axes import permute_states, state_axes


def renumber_chains(
    posterior: xr.Dataset, spec: ModelSpec, orders: Mapping[int, Sequence[int]]
) -> xr.Dataset:
    """As `renumber_draws`, with one order for all draws of the chain at each position."""
    draws = range(posterior.sizes["draw"])
    by_draw = {(chain, draw): order for chain, order in orders.items() for draw in draws}
    return renumber_draws(posterior, spec, by_draw) if orders else posterior


def renumber_draws(
    posterior: xr.Dataset, spec: ModelSpec, orders: Mapping[tuple[int, int], Sequence[int]]
) -> xr.Dataset:
    """Return a copy in which, at each (chain, draw), new state k is old state ``order[k]``.

    The path and the variables with a state axis are permuted, and Deterministics recomputed.
    """
    model, posterior = spec.model, posterior.transpose("chain", "draw", ...)
    axes, path_name = state_axes(spec), spec.path.name
    derived = [variable for variable in model.deterministics if variable.name in posterior]
    stored = [variable.name for variable in model.free_RVs if variable.name in posterior]
    names = [*stored, *(variable.name for variable in derived)]
    size = sum(posterior[name].nbytes for name in names)
    require_memory(size, "A renumbered copy of the trace", "Thin it, or drop its path, first.")
    arrays = {name: posterior[name].to_numpy().copy() for name in names}
    graphs = with_observed_values(derived, model)
    derive = compile_values(graphs, model.free_RVs, jit=False)
    unstored = {variable for variable in model.free_RVs if variable.name not in posterior}
    lacking = [sorted(v.name for v in unstored.intersection(direct_ancestors([g]))) for g in graphs]
    # A Deterministic of unstored variables may stay if, at example values, it does not change.
    stand_ins = spec.example_values() if any(lacking) else {}
    if path_name in stand_ins:
        stand_ins[path_name] = np.arange(len(stand_ins[path_name])) % spec.n_states

    for place, order in orders.items():
        old = stand_ins | {name: arrays[name][place].copy() for name in stored}
        new = permute_states(old, axes, path_name, order)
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
