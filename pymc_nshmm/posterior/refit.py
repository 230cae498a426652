"""Sample a fitted model again on more data, from where the old fit ended."""

from collections.abc import Hashable
from itertools import cycle, islice
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from pymc_nshmm.builder.model import with_data
from pymc_nshmm.builder.recipe import built_from, require_built
from pymc_nshmm.builder.refitting import carried_over, for_sampling
from pymc_nshmm.builder.saving.priors import require_all_priors
from pymc_nshmm.checks import require_count
from pymc_nshmm.posterior.diagnosis import are_stuck, recorded_densities
from pymc_nshmm.posterior.fit import Fit, posterior_of
from pymc_nshmm.spec.evaluate import Values
from pymc_nshmm.spec.model_spec import joint_model
from pymc_nshmm.spec.transformed import Transformed


def refit(
    idata: xr.DataTree,
    data: Any = None,
    *,
    sequence: Hashable | None = None,
    time: Hashable | None = None,
    freq: Any = None,
    known_states: Any = None,
    ends_in: Any = None,
    chains: int | None = None,
    random_seed: Any = None,
    model: pm.Model | None = None,
    **sample_kwargs: Any,
) -> tuple[xr.DataTree, pm.Model]:
    """Fit a model again on longer data, keeping its state labels and skipping the search.

    Each chain starts at one of the old draws, and at a path drawn for the new data. The result is
    the exact posterior given `data` alone, under the old priors, so pass the old rows too.

    Parameters
    ----------
    idata : DataTree
        The old fit, from ``pm.sample``, `load` or `refit`. Not changed.
    data : optional
        As in `with_data`. Ids of random effects that the old fit never saw join the fitted ones.
        Leave it out if `model` holds the data already, as after ``pm.set_data``.
    sequence, time, freq : optional
        As in `with_data`.
    known_states : optional
        As in `build_model`. By default the column that the model took them from, if `data` has it.
    ends_in : optional
        As in `build_model`, and required if that was given it.
    chains : int, optional
        By default as many as the old fit has.
    random_seed : int or Generator, optional
    model : Model, optional
        The old fit's; by default the one on the context. It is not changed.
    **sample_kwargs
        Passed to ``pm.sample``.

    Returns
    -------
    idata : DataTree
    model : Model
        The one that the new trace belongs to.

    Examples
    --------
    >>> idata, model = load("fit.nc")  # doctest: +SKIP
    >>> idata, model = refit(idata, whole_year, model=model)  # doctest: +SKIP
    """
    if fixed := sorted(sample_kwargs.keys() & {"initvals", "step"}):
        raise ValueError(
            f"refit cannot pass {fixed} to pm.sample: it makes the model and chooses the starts. "
            "Give the step's options as semi_markov_gibbs={...}."
        )
    layout = {"sequence": sequence, "time": time, "freq": freq}
    layout |= {"known_states": known_states, "ends_in": ends_in}
    source = joint_model(model)
    if data is not None:
        source = _with_labelled_data(source, data, layout)
    elif given := [name for name, value in layout.items() if value is not None]:
        raise ValueError(f"{given} describe `data`, which was not given. Pass it too.")
    built = built_from(source)
    require_all_priors(built.recipe.priors if built else {})
    target = for_sampling(built).model() if built else source

    rng = np.random.default_rng(random_seed)
    starts = _draws_with_paths(idata, source, chains, rng)
    if built:
        starts = [carried_over(values, source, target) for values in starts]
    initvals = [_inside_support(values, target) for values in starts]
    trace = pm.sample(
        chains=len(starts), initvals=initvals, random_seed=rng, model=target, **sample_kwargs
    )
    return trace, target


def _with_labelled_data(model: pm.Model, data: Any, layout: dict[str, Any]) -> pm.Model:
    """`with_data`, but that the column of known states is used again."""
    built = require_built(model)
    if built.recipe.dynamics.n_ends and layout["ends_in"] is None:
        raise ValueError(
            "The model has end states, so refit needs ends_in= to say which sequences of `data` "
            "ended. Otherwise all would count as still running; if they are, pass ends_in={}."
        )
    column, result = built.known_column, with_data(model, data, same_units=True, **layout)
    if layout["known_states"] is None and column in require_built(result).left_out:
        layout = layout | {"known_states": column}
        return with_data(model, data, same_units=True, **layout)
    return result


def _draws_with_paths(
    idata: xr.DataTree, model: pm.Model, chains: int | None, rng: np.random.Generator
) -> list[Values]:
    """A start for each new chain, from the old chains in turn but for those that are stuck."""
    posterior = posterior_of(idata)
    chains = posterior.sizes["chain"] if chains is None else chains
    require_count(chains, "chains", 1)
    # Not pooled: comparing chains on the new data takes many draws of any new ids' effects.
    if (densities := recorded_densities(idata, posterior)) is not None:
        posterior = posterior.isel(chain=~are_stuck(densities))
    posterior = posterior.isel(chain=slice(chains))
    fit = Fit(posterior, model, chains + posterior.sizes["chain"] - 1, False, pooled=False)
    fit.load([variable for variable in fit.spec.independent if variable.name in fit.whole])
    draws = [
        values | {fit.path_name: chain.sample_path(table, rng)}
        for values, chain, table in fit.draws("Starting")
    ]
    in_turn = np.arange(fit.size).reshape(fit.shape).ravel("F")
    return [draws[place] for place in islice(cycle(in_turn), chains)]


def _inside_support(values: Values, model: pm.Model) -> Values:
    """Those of the values that a sampler can start at. A probability may have rounded to zero."""
    transformed, kept = Transformed(model), {}
    for variable in model.free_RVs:
        if variable.name in values:
            with np.errstate(all="ignore"):
                point = transformed.to_point([variable], values)
            if all(np.isfinite(x).all() for x in point.values()):
                kept[variable.name] = values[variable.name]
    return kept
