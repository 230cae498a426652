"""Where each state leads."""

from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from pymc_nshmm.checks import require_count
from pymc_nshmm.posterior.fit import Fit, MaxDraws, interval


def transition_probabilities(
    idata: xr.DataTree,
    *,
    group: Any = None,
    age: int = 1,
    prob: float = 0.9,
    max_draws: MaxDraws = None,
    progressbar: bool = True,
    model: pm.Model | None = None,
) -> xr.Dataset:
    """Where a stay goes when it ends or, for a `MarkovChain`, where a step leads.

    Parameters
    ----------
    idata : DataTree
    group : optional
        One of the chain's groups. By default, their average over the steps.
    age : int
        The length of the stay that ends, for a chain with `weights_by_age`.
    prob : float
        The probability within the equal-tailed interval.
    max_draws, progressbar, model
        As in `state_probabilities`.

    Returns
    -------
    Dataset
        (state, next_state): the mean "probability", and its "lower" and "upper" bounds.

    Examples
    --------
    >>> transition_probabilities(idata, model=model)["probability"].to_pandas()  # doctest: +SKIP
    """
    require_count(age, "age", 1)
    bounds, fit = interval(prob), Fit(idata, model, max_draws, progressbar)
    shares = np.bincount(fit.group) / fit.n_steps
    column = fit.built.recipe.dynamics.group if fit.built else None
    if group is not None:
        labels = list(getattr(column, "categories", range(len(shares))))
        if group not in labels:
            raise ValueError(f"`group` must be one of {labels}, not {group!r}.")
        shares = np.arange(len(labels)) == labels.index(group)
    matrices = []
    for values in fit.values("Transitions"):
        by_age = fit.reading.chain(values).weights
        weights = by_age[:, min(age, by_age.shape[1]) - 1]
        shared = len(weights) == 1
        matrices.append(weights[0] if shared else np.tensordot(shares, weights[: len(shares)], 1))
    lower, upper = np.quantile(matrices, bounds, axis=0)
    arrays = {"probability": np.mean(matrices, axis=0), "lower": lower, "upper": upper}
    coords = {"state": fit.states, "next_state": fit.states.rename("next_state")}
    return xr.Dataset({name: (list(coords), array) for name, array in arrays.items()}, coords)
