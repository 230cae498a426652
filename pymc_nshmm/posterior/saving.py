"""A fit in one file: its draws, and its model as data."""

import json
import os
import warnings
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import pymc as pm
import xarray as xr

from pymc_nshmm.builder.recipe import Built, built_from
from pymc_nshmm.builder.saving.blank import without_data
from pymc_nshmm.builder.saving.document import read_document, write_document
from pymc_nshmm.builder.saving.families import is_named
from pymc_nshmm.builder.saving.priors import left_out, storable_priors
from pymc_nshmm.builder.saving.records import CODECS
from pymc_nshmm.posterior.fit import Fit
from pymc_nshmm.posterior.fit_file import read_file, write_file
from pymc_nshmm.posterior.meaning import EXTRA
from pymc_nshmm.posterior.renumbering import renumber_chains
from pymc_nshmm.spec.data_key import DATA_KEY, data_key
from pymc_nshmm.spec.model_spec import joint_model
from pymc_nshmm.spec.replicates import follows_path
from pymc_nshmm.upstream.frames import LIBRARIES

_BY_HAND = (
    "Keep the draws with idata.to_netcdf(path), and the code that makes the model in a module. "
    "Then make the model again beside az.from_netcdf(path)."
)


def save(
    idata: xr.DataTree,
    path: str | os.PathLike,
    model: pm.Model | None = None,
    *,
    include_data: bool = True,
) -> None:
    """Write a trace and its model to one netCDF file, which `load` reads and ArviZ also opens.

    The model is stored as data, never as code. The file is written whole or not at all.

    Parameters
    ----------
    idata : DataTree
        Not changed.
    path : str or path
        A file that is there is replaced.
    model : Model, optional
        One from `build_model`, `with_data`, `refit` or `load`; by default the one on the context.
    include_data : bool
        If False, the file holds no reading, covariate, stamp, known state or path. It keeps the
        parameters' draws, the sample stats, and what the model is made from: labels, the ids of
        random effects, knots, and each column's mean, sd and range.

    Raises
    ------
    ValueError
        If the model was written by hand, or has a function in ``emissions`` or ``durations``.

    Warns
    -----
    UserWarning
        If a prior is a function or an unusual distribution. It is left out, and `load` takes it.

    Examples
    --------
    >>> save(idata, "fit.nc", model, include_data=False)  # doctest: +SKIP
    """
    if not isinstance(idata, xr.DataTree) or not isinstance(path, str | os.PathLike):
        raise TypeError(
            "save takes what pm.sample returned, a path and the model, in that order, but got "
            f"a {type(idata).__name__} and a {type(path).__name__}."
        )
    model = _given_model(model)
    built = _storable(model)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The trace has the variables")
        fit = Fit(idata, model, 1, False, pooled=False)  # or raises, if they do not belong together
    priors = storable_priors(built.recipe.priors, model, fit.whole)
    newly_left_out = [x for x in left_out(priors) if x not in left_out(built.recipe.priors)]
    built = replace(built, recipe=replace(built.recipe, priors=priors))
    built = built if include_data else without_data(built)
    # Whatever would stop the file from loading is met now, while the fit is still at hand.
    loaded = read_document(*write_document(built, CODECS), CODECS).model()

    trace = idata.copy() if include_data else _parameters_alone(fit, loaded)
    posterior = trace["posterior"]
    if extra := [x for x in posterior.data_vars if x not in loaded.named_vars]:
        posterior.attrs = posterior.attrs | {EXTRA: json.dumps(extra)}
    key = data_key(model, fit.spec.path, posterior.data_vars) if built.holds_data else None
    write_file(trace, {"model": built, "data_key": key}, Path(path).expanduser())
    if newly_left_out:
        warnings.warn(
            f"The priors of {newly_left_out} were left out of the file, which holds only numbers "
            "and common distributions. The loaded fit decodes, scores and forecasts without them. "
            "To sample it again, pass them to load(path, priors=...).",
            skip_file_prefixes=LIBRARIES,
            stacklevel=2,
        )


def load(
    path: str | os.PathLike, *, priors: Mapping[str, Any] | None = None
) -> tuple[xr.DataTree, pm.Model]:
    """Read a file that `save` wrote, in this release or an earlier one. No code in it is run.

    Parameters
    ----------
    path : str or path
    priors : dict, optional
        Those that `save` left out, as they were given to `build_model`. Only sampling needs them.

    Returns
    -------
    idata : DataTree
        Wholly in memory.
    model : Model
        If it was saved without its data, give it some with `with_data`, or start a `LiveFilter`.

    Raises
    ------
    ValueError
        If the file is truncated or damaged, is not a saved fit, or is from a newer release.

    Examples
    --------
    >>> idata, model = load("fit.nc")  # doctest: +SKIP
    >>> most_likely_path(idata, model=with_data(model, today))  # doctest: +SKIP
    """
    idata, contents = read_file(Path(path).expanduser())
    built, priors = contents["model"], dict(priors or {})
    stored = built.recipe.priors
    if unwanted := [name for name in priors if name not in left_out(stored)]:
        raise ValueError(
            f"priors names {unwanted}, but those that the file lacks are {left_out(stored)}. The "
            "draws belong to the saved priors; for others, call build_model."
        )
    model = replace(built, recipe=replace(built.recipe, priors=stored | priors)).model()
    # The fingerprint is of a graph's constants, which another release may arrange otherwise.
    posterior = idata["posterior"]
    for holder in (posterior, *posterior.variables.values()):
        if built.holds_data and holder.attrs.get(DATA_KEY) == contents["data_key"]:
            holder.attrs[DATA_KEY] = data_key(model, model["z"], posterior.data_vars)
    return idata, model


def _given_model(model: pm.Model | None) -> pm.Model:
    if model is None and pm.Model.get_context(error_if_none=False) is None:
        raise TypeError("save needs the trace's model. Pass model=, or call it in `with model:`.")
    return joint_model(model)


def _storable(model: pm.Model) -> Built:
    """The record of a model that holds no code but its priors."""
    if (built := built_from(model)) is None:
        raise ValueError(
            "This model cannot be saved: it was written by hand, or changed after build_model, "
            f"and a file holds no code. {_BY_HAND}"
        )
    recipe = built.recipe
    functions = [
        f"emissions[{likelihood.columns[0].name!r}]"
        for likelihood in recipe.likelihoods
        if not is_named(likelihood.family)
    ]
    functions += ["durations"] if callable(recipe.dynamics.durations) else []
    if functions:
        raise ValueError(
            f"This model cannot be saved: it has a function in {' and '.join(functions)}, and a "
            f"file holds no code. Fit again with a family that has a name, or do this. {_BY_HAND}"
        )
    return built


def _parameters_alone(fit: Fit, loaded: pm.Model) -> xr.DataTree:
    """The trace without all that runs over the data's steps, and so could give them away."""
    spec, posterior = fit.spec, fit.whole
    # No data will be there to show that the chains number their states differently.
    if spec.holds_data and posterior.sizes["chain"] > 1:
        posterior = renumber_chains(posterior, spec, fit.compare_chains().alignment(None).orders)
    names = [
        variable.name
        for variable in fit.model.unobserved_RVs
        if variable.name in posterior
        and (variable in fit.model.free_RVs or variable.name in loaded.named_vars)
        and not (follows_path(variable, spec) or variable in spec.unfitted)
    ]
    groups = {"posterior": posterior[names].reset_coords(drop=True)}
    if "sample_stats" in fit.idata.children:
        stats = fit.idata["sample_stats"].to_dataset()
        groups["sample_stats"] = stats.drop_dims(set(stats.dims) - {"chain", "draw"})
    return xr.DataTree.from_dict({"/": xr.Dataset(attrs=fit.idata.attrs), **groups})
