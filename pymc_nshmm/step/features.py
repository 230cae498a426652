"""The readings as a numeric matrix over time, and rough labellings of it to start from."""

import warnings

import numpy as np
import pandas as pd
import pymc as pm
from pytensor.graph.basic import Variable
from scipy.cluster.vq import kmeans2, vq
from scipy.ndimage import uniform_filter1d

from pymc_nshmm.graph.counted import CountedLikelihood
from pymc_nshmm.graph.evaluate import Values, evaluate
from pymc_nshmm.graph.locality import element_steps
from pymc_nshmm.graph.reading import Reading

MOST_COLUMNS, MOST_CLUSTERED = 40, 3000


def _rows(variable: Variable, reading: Reading, example: Values) -> tuple[np.ndarray, np.ndarray]:
    """A dependent's readings, (R, C) with NaN where absent, and the step of each row."""
    part = reading.likelihood.recognised.get(variable)
    if isinstance(part, CountedLikelihood):
        common = np.sort(np.argsort(-part.by_step.sum(axis=0), kind="stable")[:MOST_COLUMNS])
        steps = np.flatnonzero(np.diff(part.by_step.indptr))
        counts = part.by_step[:, common][steps].toarray()
        return np.sqrt(counts) if part.role == "rate" else counts, steps
    if part is not None:
        return np.where(part.absent[part.kind], np.nan, part.readings), part.steps
    steps = element_steps(reading.density(variable), reading.path, example)
    (data,) = evaluate([reading.model.rvs_to_values[variable]], {})
    if data.shape[: steps.ndim] != steps.shape or not data.size:
        return np.empty((0, 1)), np.empty(0, int)
    data = data.reshape(steps.size, -1).astype(float)
    if isinstance(variable.owner.op, pm.VonMises):
        return np.hstack([np.cos(data), np.sin(data)]), steps.ravel()
    # Ranks tame the skew and the outliers for which such likelihoods are chosen.
    return pd.DataFrame(data).rank().to_numpy(), steps.ravel()


def features(reading: Reading, example: Values) -> np.ndarray:
    """(T, F), standardised, and 0 where nothing was read."""
    n_steps, columns = reading.likelihood.shape[0], []
    for variable in reading.dependents:
        if variable in reading.model.observed_RVs:
            data, steps = _rows(variable, reading, example)
            channel = pd.Series(steps).groupby(steps).cumcount().to_numpy()
            for k in range(min(channel.max(initial=-1) + 1, MOST_COLUMNS)):
                columns.append(np.full((n_steps, data.shape[1]), np.nan))
                columns[-1][steps[channel == k]] = data[channel == k]
    table = pd.DataFrame(np.hstack([*columns, np.zeros((n_steps, 1))]))
    table = table.loc[:, table.std() > 0].iloc[:, :MOST_COLUMNS]
    return ((table - table.mean()) / table.std()).fillna(0).to_numpy(np.float32)


def cluster(points: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """K-means, fitted to a sample."""
    sample = points[rng.permutation(len(points))[:MOST_CLUSTERED]]
    sample = sample + 1e-3 * rng.standard_normal(sample.shape, np.float32)  # breaks ties
    if len(sample) < count or points.shape[1] == 0:
        return rng.integers(count, size=len(points))
    with warnings.catch_warnings(action="ignore"):  # an empty cluster is still a fair start
        centres = kmeans2(sample, count, iter=6, minit="++", rng=rng, check_finite=False)[0]
    return vq(points, centres, check_finite=False)[0]


def windows(points: np.ndarray, width: int, spread: bool) -> np.ndarray:
    """Local means; with `spread`, also how large and how rough the readings are."""
    means = uniform_filter1d(points, width, axis=0)
    if not spread:
        return means
    sizes = np.abs(np.hstack([points, np.diff(points, axis=0, prepend=points[:1])]))
    both = np.hstack([means, np.log(uniform_filter1d(sizes, width, axis=0) + 0.05)])
    return both / (both.std(axis=0) + 1e-6)


def random_stays(n_steps: int, n_states: int, mean: float, rng: np.random.Generator) -> np.ndarray:
    switches = (rng.random(n_steps) < 1 / mean) * rng.integers(1, max(n_states, 2), n_steps)
    return (rng.integers(n_states) + switches.cumsum()) % n_states
