"""A built model without its data: enough for `with_data`, and for a live feed."""

from collections.abc import Hashable
from dataclasses import replace

import numpy as np
import pandas as pd

from pymc_nshmm.builder.inputs import id_name
from pymc_nshmm.builder.recipe import Built, Recipe
from pymc_nshmm.spec.columns import Column
from pymc_nshmm.spec.timeline import Timeline


def without_data(built: Built) -> Built:
    """The same recipe on sequences of one step with no reading.

    Of the data, only the type of their stamps and the length of a step are kept. If sequences have
    random effects there is one for each fitted id, so that a feed can name it. Otherwise there are
    two, so that a feed is not taken to be like the only one.
    """
    recipe, timeline = built.recipe, built.timeline
    name = id_name(recipe.sequence)
    own_ids = next((c.categories for c in recipe.inputs if c.name == name), None)
    count = 2 if own_ids is None else len(own_ids)
    values: dict[Hashable, np.ndarray] = {c.name: np.full(count, np.nan) for c in recipe.channels}
    for column in recipe.inputs:
        is_own = column.name == name
        values[column.name] = (
            np.arange(count, dtype=float) if is_own else np.full(count, _usable(column, recipe))
        )
    blank = Timeline(
        _at_origin(timeline.index, count),
        np.ones(count, np.int64),
        pd.RangeIndex(count) if own_ids is None else own_ids,
        np.arange(count),
        timeline.step,
        timeline.snaps,
    )
    return replace(built, timeline=blank, values=values, known=None, extended={}, holds_data=False)


def _usable(column: Column, recipe: Recipe) -> float:
    """An encoded value of an input at which its formulas are finite."""
    summary = recipe.summaries[column.name]
    if summary.typical is None:
        return 0.0
    if column.categories is not None:
        return float(column.categories.get_loc(summary.typical))
    # A formula such as I(1 / x) need not be finite at the mean.
    return float(summary.high)


def _at_origin(index: pd.Index, count: int) -> pd.Index:
    """So many stamps of an index's type and name, all zero or the start of 1970."""
    zeros = np.zeros(count, np.int64)
    if isinstance(index, pd.PeriodIndex):
        return pd.PeriodIndex.from_ordinals(zeros, freq=index.freq, name=index.name)
    return pd.Index(zeros, name=index.name).astype(index.dtype)
