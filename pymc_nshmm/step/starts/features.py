"""The readings as a numeric matrix over time, whatever their likelihood."""

from collections.abc import Iterator
from itertools import islice

import numpy as np
import pandas as pd

from pymc_nshmm.spec.emissions.counted import CountedLikelihood
from pymc_nshmm.spec.emissions.emission import Emission
from pymc_nshmm.spec.model_spec import ModelSpec

MOST_COLUMNS = 40


def features(spec: ModelSpec) -> np.ndarray:
    """Return (T, F) standardised columns to cluster the steps by, 0 where nothing was read."""
    columns = [column for emission in spec.emissions for column in _columns(emission)]
    table = pd.DataFrame(np.column_stack([*columns, np.zeros(spec.likelihood.shape[0])]))
    table = table.loc[:, table.std() > 0].iloc[:, :MOST_COLUMNS]
    return ((table - table.mean()) / table.std()).fillna(0).to_numpy(np.float32)


def _columns(emission: Emission) -> Iterator[np.ndarray]:
    """Yield (T,) or (T, columns) arrays on a scale where distance tells states apart."""
    recognised = emission.recognised
    if counted := [each for each in recognised if isinstance(each, CountedLikelihood)]:
        yield from map(_counts, counted)
        return
    for _, readings in islice(emission.series(), MOST_COLUMNS):
        if emission.is_angle:
            yield np.column_stack([np.cos(readings), np.sin(readings)])
        elif recognised and len(recognised) == len(emission.variables):
            yield readings
        else:
            # Ranks tame the skew and the outliers for which other likelihoods are chosen.
            yield pd.Series(readings).rank().to_numpy()


def _counts(likelihood: CountedLikelihood) -> np.ndarray:
    """The commonest counts at each step; those of a rate as roots, which steadies their spread."""
    by_step = likelihood.by_step
    common = np.sort(np.argsort(-by_step.sum(axis=0), kind="stable")[:MOST_COLUMNS])
    was_read = np.diff(by_step.indptr) > 0
    counts = np.where(was_read[:, None], by_step[:, common].toarray(), np.nan)
    return np.sqrt(counts) if likelihood.role == "rate" else counts
