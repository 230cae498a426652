"""Draws of angles, kept in one piece so that their mean and sd mean something."""

import numpy as np
import pymc as pm
import xarray as xr
from pymc.logprob.transforms import CircularTransform
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors
from scipy.stats import circmean

from pymc_nshmm.posterior.renumbering import renumber_chains
from pymc_nshmm.spec.emissions.circular import wrapped
from pymc_nshmm.spec.model_spec import ModelSpec


def is_angle(variable: Variable, model: pm.Model) -> bool:
    """Whether a free variable is sampled on the circle, as ``pm.VonMises`` is."""
    return isinstance(model.rvs_to_transforms[variable], CircularTransform)


def unwrapped(posterior: xr.Dataset, spec: ModelSpec) -> xr.Dataset:
    """Put each angle's draws within pi of their circular mean, if they gather about the cut."""
    model, moved = spec.model, set()
    for variable in model.free_RVs:
        if is_angle(variable, model) and variable.name in posterior:
            draws = posterior[variable.name].transpose("chain", "draw", ...)
            angles = wrapped(draws.to_numpy())
            centre = circmean(angles, np.pi, -np.pi, axis=(0, 1))
            joined = centre + wrapped(angles - centre)
            tighter = joined.var(axis=(0, 1)) < 0.9 * angles.var(axis=(0, 1))
            chosen = draws.copy(data=np.where(tighter, joined, angles))
            posterior = posterior.assign({variable.name: chosen})
            moved |= {variable} if tighter.any() else set()
    if moved.intersection(ancestors([v for v in model.deterministics if v.name in posterior])):
        # Renumbering by the identity computes the Deterministics again.
        unchanged = dict.fromkeys(range(posterior.sizes["chain"]), range(spec.n_states))
        posterior = renumber_chains(posterior, spec, unchanged)
    return posterior
