"""Covariate columns as centred numeric features."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from pymc_nshmm.builder.columns import kind_of, label_column
from pymc_nshmm.spec.columns import Column
from pymc_nshmm.spec.inputs import Covariate


@dataclass(frozen=True, eq=False)
class Covariates:
    """The columns that shift emissions, with their features' mean and sd in the fitted data."""

    columns: tuple[Column, ...]
    centre: np.ndarray
    spread: np.ndarray

    @classmethod
    def fit(cls, columns: list[Column], values: Mapping[Hashable, np.ndarray]) -> Covariates:
        """Measure the features of encoded columns."""
        features = _features(tuple(columns), values)
        spread = np.nanstd(features, axis=0)
        # A declared category that never occurs has a constant indicator.
        return cls(tuple(columns), np.nanmean(features, axis=0), np.where(spread > 0, spread, 1))

    @property
    def names(self) -> list[str]:
        """One name per feature. A label's first category is its baseline and has none."""
        names = []
        for column in self.columns:
            if column.categories is None or column.ordinal:
                names.append(str(column.name))
            else:
                names += [f"{column.name}={label}" for label in column.categories[1:]]
        return names

    def features(self, values: Mapping[Hashable, np.ndarray]) -> np.ndarray:
        """Return the centred (steps, features) array."""
        return _features(self.columns, values) - self.centre


def covariate_column(values: pd.Series, is_id: bool) -> Column:
    """Choose how to read a covariate. Ids are labels, even where they are numbers."""
    return (
        label_column(values)
        if is_id or kind_of(values, levels=True) == "label"
        else Column(values.name)
    )


def _features(columns: tuple[Column, ...], values: Mapping[Hashable, np.ndarray]) -> np.ndarray:
    """(steps, features): a number as it is, and a label as indicators of all but the first."""
    features = []
    for column in columns:
        x = values[column.name][:, None]
        if column.categories is None or column.ordinal:
            x = column.numbers(x)
        else:
            x = np.where(np.isnan(x), np.nan, x == np.arange(1, len(column.categories)))
        features.append(x)
    return np.hstack(features)


def summarise(column: Column, values: np.ndarray) -> Covariate:
    """A (T,) encoded input's typical value, and its range or levels."""
    present = values[~np.isnan(values)]
    if not len(present):
        return Covariate(column.name, None)
    if column.categories is None:
        return Covariate(column.name, present.mean(), present.min(), present.max())
    commonest = column.categories[np.bincount(present.astype(int)).argmax()]
    return Covariate(column.name, commonest, levels=column.categories)
