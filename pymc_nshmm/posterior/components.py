"""Number a mixture's components alike in all draws, so that their summaries mean something.

They are sampled with no constraint. An order on one channel's means would cut the posterior in
two wherever components differ only in another channel, or in their spread.
"""

import numpy as np
import xarray as xr
from scipy.optimize import linear_sum_assignment

from pymc_nshmm.posterior.renumbering import renumber_chains
from pymc_nshmm.spec.evaluate import Values, compile_values
from pymc_nshmm.spec.model_spec import ModelSpec
from pymc_nshmm.spec.transformed import Transformed

DIMS = ("state", "component")
ROUNDS = 4


def with_matched_components(posterior: xr.Dataset, spec: ModelSpec) -> xr.Dataset:
    """Permute each state's components at each draw, if that leaves the density as it is.

    This applies to the free variables whose dims begin with `DIMS`. The components end up in the
    order of the posterior mean of the first such variable's first entry.
    """
    model, dims = spec.model, spec.model.named_vars_to_dims
    names = [v.name for v in model.free_RVs if tuple(dims.get(v.name, ()))[:2] == DIMS]
    needed = [v.name for v in model.free_RVs if v in {*spec.independent, *spec.parameters}]
    if not names or not all(name in posterior for name in needed):
        return posterior
    posterior = posterior.transpose("chain", "draw", ...)
    old = {name: np.concatenate(posterior[name].to_numpy()) for name in needed}
    features = np.concatenate([old[name].reshape(*old[name].shape[:3], -1) for name in names], 3)
    orders = np.stack([_orders(features[:, state]) for state in range(spec.n_running)], axis=1)
    draws, states = np.arange(len(orders))[:, None, None], np.arange(spec.n_running)[:, None]
    new = {name: old[name][draws, states, orders] for name in names}

    # One draw of each of a few permutations shows whether they are symmetries.
    kinds, examples = np.unique(orders, axis=0, return_index=True)
    examples = examples[(kinds != np.sort(kinds)).any(axis=(1, 2))][-3:]
    pairs = [[{k: x[i] for k, x in each.items()} for each in (old, old | new)] for i in examples]
    if not pairs or not _are_equivalent(pairs, spec):
        return posterior
    for name, array in new.items():
        posterior[name] = posterior[name].copy(data=array.reshape(posterior[name].shape))
    # Renumbering by the identity computes the Deterministics again.
    unchanged = dict.fromkeys(range(posterior.sizes["chain"]), range(spec.n_states))
    return renumber_chains(posterior, spec, unchanged)


def _orders(features: np.ndarray) -> np.ndarray:
    """The (D, K) permutations that bring (D, K, F) draws nearest to their mean (Stephens 2000)."""
    # Sorting each feature by itself gives a spread that the numbering does not affect.
    sd = np.sqrt(np.sort(features, axis=1).var(axis=0).mean(axis=0))
    scaled = (features - features.mean(axis=(0, 1))) / np.where(sd > 0, sd, 1)
    centre = scaled[-1]
    for _ in range(ROUNDS):
        agreement = centre @ scaled.mT
        orders = np.array([linear_sum_assignment(x, maximize=True)[1] for x in agreement])
        centre = np.take_along_axis(scaled, orders[..., None], axis=1).mean(axis=0)
    return orders[:, np.argsort(centre[:, 0])]


def _are_equivalent(pairs: list[list[Values]], spec: ModelSpec) -> bool:
    """Whether the two draws of each pair have the same prior density and log emissions."""
    free, transformed = spec.model.free_RVs, Transformed(spec.model)
    densities = compile_values([spec.log_density(spec.independent), spec.table()], free, jit=False)
    return all(
        transformed.can_hold([v for v in free if v.name in new], new)
        and all(map(np.allclose, densities(old), densities(new), strict=True))
        for old, new in pairs
    )
