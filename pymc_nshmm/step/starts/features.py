"""The readings as a numeric matrix over time, whatever their likelihood."""

import numpy as np
import pandas as pd
import pymc as pm
from pytensor.graph.basic import Variable

from pymc_nshmm.spec.emissions.counted import CountedLikelihood
from pymc_nshmm.spec.evaluate import Values, evaluate
from pymc_nshmm.spec.locality import element_steps
from pymc_nshmm.spec.model_spec import ModelSpec

MOST_COLUMNS = 40


def _rows(variable: Variable, spec: ModelSpec, example: Values) -> tuple[np.ndarray, np.ndarray]:
    """A dependent's readings, (R, C) with NaN where absent, and the step of each row."""
    part = spec.likelihood.recognised.get(variable)
    if isinstance(part, CountedLikelihood):
        common = np.sort(np.argsort(-part.by_step.sum(axis=0), kind="stable")[:MOST_COLUMNS])
        steps = np.flatnonzero(np.diff(part.by_step.indptr))
        counts = part.by_step[:, common][steps].toarray()
        return np.sqrt(counts) if part.role == "rate" else counts, steps
    if part is not None:
        return np.where(part.absent[part.kind], np.nan, part.readings), part.steps
    steps = element_steps(spec.density(variable), spec.path, example)
    (data,) = evaluate([spec.model.rvs_to_values[variable]], {})
    if data.shape[: steps.ndim] != steps.shape or not data.size:
        return np.empty((0, 1)), np.empty(0, int)
    data = data.reshape(steps.size, -1).astype(float)
    if isinstance(variable.owner.op, pm.VonMises):
        return np.hstack([np.cos(data), np.sin(data)]), steps.ravel()
    # Ranks tame the skew and the outliers for which such likelihoods are chosen.
    return pd.DataFrame(data).rank().to_numpy(), steps.ravel()


def features(spec: ModelSpec, example: Values) -> np.ndarray:
    """(T, F), standardised, and 0 where nothing was read."""
    n_steps, columns = spec.likelihood.shape[0], []
    for variable in spec.dependents:
        if variable in spec.model.observed_RVs:
            data, steps = _rows(variable, spec, example)
            channel = pd.Series(steps).groupby(steps).cumcount().to_numpy()
            for k in range(min(channel.max(initial=-1) + 1, MOST_COLUMNS)):
                columns.append(np.full((n_steps, data.shape[1]), np.nan))
                columns[-1][steps[channel == k]] = data[channel == k]
    table = pd.DataFrame(np.hstack([*columns, np.zeros((n_steps, 1))]))
    table = table.loc[:, table.std() > 0].iloc[:, :MOST_COLUMNS]
    return ((table - table.mean()) / table.std()).fillna(0).to_numpy(np.float32)
