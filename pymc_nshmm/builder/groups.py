"""The column whose labels each have their own weights and durations."""

from dataclasses import replace

import numpy as np
import pandas as pd

from pymc_nshmm.builder.columns import label_column
from pymc_nshmm.spec.columns import Column, tidy
from pymc_nshmm.spec.timeline import Timeline

# The days of a year fit within the first; fractions such as half hours within the second.
MOST_GROUPS, MOST_FRACTIONS = 366, 50
# More numbers than this are a measurement, unless they come in a fixed order.
MOST_UNORDERED = 30


def group_column(values: pd.Series, timeline: Timeline) -> Column:
    """Read a column as groups, unless it is a measurement or has too many values to learn from."""
    column = label_column(values)
    codes = timeline.arrange(column.encode(values))
    if np.isnan(codes).all():
        raise ValueError(f"The group column {column.name!r} has no values. Leave group= out.")
    if len(timeline.lengths) > 1 and timeline.is_constant_by_sequence(codes):
        return column
    sizes = np.unique(codes[~np.isnan(codes)], return_counts=True)[1]
    present = tidy(values).dropna()
    fractions = present.dtype.kind == "f" and bool((present % 1).any())
    most = MOST_FRACTIONS if fractions else MOST_GROUPS
    if present.dtype.kind in "iuf" and not _keeps_an_order(codes[~np.isnan(codes)]):
        most = MOST_UNORDERED
    declared = isinstance(values.dtype, pd.CategoricalDtype)
    # The tails of a rounded measurement hold values that hardly recur.
    scattered = len(sizes) > (5 if fractions else 12) and (sizes < 3).mean() > 0.15
    if scattered or (len(sizes) > most and not declared):
        raise ValueError(
            f"group={column.name!r} has {len(sizes):,} different values in {len(present):,} rows, "
            "and each would get its own weights and durations. Bin it into a few labels with "
            "pd.cut or pd.qcut, or pass it in covariates= if it shifts the readings."
            + ("" if scattered else " If they are labels, use astype('category').")
        )
    return column


def _keeps_an_order(codes: np.ndarray) -> bool:
    """Whether each value nearly always gives way to the same one, as hours and subjects do."""
    moves = pd.DataFrame({"left": codes[:-1], "entered": codes[1:]})[np.diff(codes) != 0]
    return bool(moves.value_counts().groupby("left").max().sum() >= 0.75 * len(moves))


def shared_with(covariate: Column, group: Column) -> Column:
    """Return one way to read a column that is both, since it is stored once."""
    return replace(group, ordinal=covariate.numeric)
