"""A fingerprint of a model's data, which tells whether a trace was fitted to them."""

from collections.abc import Container, Iterable
from hashlib import sha256
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from pytensor.graph.basic import Variable

from pymc_nshmm.distributions.chain_rv import chain_inputs
from pymc_nshmm.spec.dependence import data_behind
from pymc_nshmm.spec.evaluate import evaluate

# An attribute of the posterior, and of paths that were drawn after sampling.
DATA_KEY = "pymc_nshmm_data"


def data_key(model: pm.Model, path: Variable, parameters: Container[Any]) -> str:
    """Hash every array that the path's posterior depends on, given the parameters.

    Readings, covariates, groups, lengths and known states count, whether they are constants or
    ``pm.Data``. Priors do not, nor do data named in `parameters`, which ``pm.do`` put there.
    """
    readings = [model.rvs_to_values[variable] for variable in model.observed_RVs]
    # A chain with no `log_odds` holds an empty array in their place, which is not data.
    inputs = [
        x
        for x in path.owner.inputs
        if x is not chain_inputs(path).log_odds or path.owner.op.structure.has_log_odds
    ]
    roots = [*inputs, *readings, *model.observed_RVs, *model.potentials]
    leaves = [v for v in data_behind(roots, model.free_RVs) if v.name not in parameters]
    return digest(evaluate(leaves, {}))


def digest(arrays: Iterable[np.ndarray]) -> str:
    """A hash of the distinct arrays, since copying a model may share or repeat equal constants."""
    parts = (sha256(np.asarray(array, np.float64).tobytes()).digest() for array in arrays)
    return sha256(b"".join(dict.fromkeys(parts))).hexdigest()


def posterior_group(trace: Any) -> xr.Dataset | None:
    """The draws of a trace, or of its posterior group alone; None for any other container."""
    posterior = getattr(trace, "posterior", trace)
    if isinstance(posterior, xr.DataTree):
        return posterior.to_dataset()
    return posterior if isinstance(posterior, xr.Dataset) else None


def fitted_to_present_data(trace: Any, model: pm.Model, path: Variable) -> bool | None:
    """Whether the model holds the data that the trace was fitted to; None if it cannot be told."""
    posterior = posterior_group(trace)
    if posterior is not None and DATA_KEY in posterior.attrs:
        return posterior.attrs[DATA_KEY] == data_key(model, path, posterior.data_vars)
    # A trace with no fingerprint still has PyMC's copy of the readings and the pm.Data.
    present = {variable.name: model.rvs_to_values[variable] for variable in model.observed_RVs}
    present |= {variable.name: variable for variable in model.data_vars}
    matches = [
        np.array_equal(np.ravel(evaluate([present[name]], {})[0]), np.ravel(then), equal_nan=True)
        for group in ("observed_data", "constant_data")
        for name, then in getattr(getattr(trace, group, None), "data_vars", {}).items()
        if name in present
    ]
    return all(matches) if matches else None


def paths_fit_present_data(trace: Any, model: pm.Model, path: Variable) -> bool | None:
    """Whether the trace has paths, drawn given the model's data; None if it cannot be told."""
    posterior = posterior_group(trace)
    if posterior is None:
        return None
    if path.name not in posterior:
        return False
    paths = posterior[path.name]
    if DATA_KEY in paths.attrs:
        return paths.attrs[DATA_KEY] == data_key(model, path, posterior.data_vars)
    (steps,) = evaluate([chain_inputs(path).group.shape[0]], {})
    if steps not in paths.shape:
        return False
    if "data_key" in paths.attrs:  # version 0.1.0 drew these, for data that it did not record
        return None
    fitted = fitted_to_present_data(trace, model, path)
    # Draws that no sampler made, such as the prior's, were not fitted to any other data.
    return True if fitted is None and "tuning_steps" not in posterior.attrs else fitted
