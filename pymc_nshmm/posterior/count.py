"""How many states the data use."""

from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from pymc_nshmm.posterior.diagnosis import (
    are_stuck,
    left_out,
    recorded_densities,
    sample_stat,
    warn_of,
)
from pymc_nshmm.posterior.fit import Fit, MaxDraws, posterior_of
from pymc_nshmm.spec.data_key import fitted_to_present_data
from pymc_nshmm.spec.model_spec import read_model

# Chains disagree if one gives some count this much more probability than another does.
DISAGREEMENT = 0.5


def count_states(
    idata: xr.DataTree,
    *,
    max_draws: MaxDraws = None,
    random_seed: Any = 0,
    progressbar: bool = True,
    model: pm.Model | None = None,
) -> pd.Series:
    """The posterior probability of each number of states in use.

    A state is in use in a draw if the path visits it. This is the answer of
    ``build_model(n_states="auto")``; on other models it shows whether some state stays empty.

    With explicit durations, one state needs a stay as long as the sequence, so even white noise
    tends to get two. To ask whether anything switches at all, use ``durations="geometric"`` or
    ``compare_states(data, [1, 2])``.

    Parameters
    ----------
    idata : DataTree
    max_draws, random_seed, progressbar
        As in `stays`. They apply only where paths must be drawn: for other data than were fitted,
        or a trace without the sample stat "n_states".
    model : Model, optional
        By default the one on the context, if any. It is needed only where paths must be drawn.
        With other data, the count is of the states that those visit.

    Returns
    -------
    Series
        Indexed by the numbers that some draw has, rising. A warning says if the chains disagree,
        since the probabilities then only show how many chains ended where.

    Examples
    --------
    >>> count_states(idata).idxmax()  # doctest: +SKIP
    """
    posterior = posterior_of(idata)
    if model is None:
        model = pm.Model.get_context(error_if_none=False)
    counts = sample_stat(idata, posterior, "n_states")
    if counts is not None and model is not None and (spec := read_model(model)).holds_data:
        counts = counts if fitted_to_present_data(idata, spec.model, spec.path) else None
    if counts is None:
        fit, rng = Fit(idata, model, max_draws, progressbar), np.random.default_rng(random_seed)
        paths = (chain.sample_path(table, rng) for _, chain, table in fit.draws("Counting states"))
        counts = np.reshape([len(np.unique(path)) for path in paths], fit.shape)
    elif (densities := recorded_densities(idata, posterior)) is not None:
        if (stuck := are_stuck(densities)).any():
            warn_of([left_out(posterior.get_index("chain"), densities)])
        counts = counts[~stuck]
    numbers = np.unique(counts).astype(np.int64)
    by_chain = (counts[:, :, None] == numbers).mean(axis=1)
    if np.ptp(by_chain, axis=0).max() > DISAGREEMENT:
        warn_of(
            [
                "The chains disagree on the number of states: their most probable counts are "
                f"{numbers[by_chain.argmax(axis=1)].tolist()}. Read the result as a range, not as "
                "probabilities. Sample for longer, or narrow it with min_duration or "
                "compare_states."
            ]
        )
    return pd.Series(by_chain.mean(axis=0), pd.Index(numbers, name="n_states"), name="probability")
