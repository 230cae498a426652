"""One column of user data as floats: numbers as they are, labels as codes, NaN where missing."""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
import pandas as pd


@dataclass(frozen=True, eq=False)
class Column:
    """How a column is read.

    Attributes
    ----------
    name : hashable
    categories : pandas.Index or None
        The labels; None for numbers.
    ordinal : bool
        Whether the labels are numbers or booleans that also stand for their values.
    angle : bool
        Whether the numbers are radians, and so are wrapped.
    """

    name: Hashable
    categories: pd.Index | None = None
    ordinal: bool = False
    angle: bool = False

    @property
    def numeric(self) -> bool:
        """Whether the values have a size."""
        return self.categories is None or self.ordinal

    def numbers(self, values: np.ndarray) -> np.ndarray:
        """Return the encoded values of a numeric column in its own units."""
        if self.categories is None:
            return values
        sizes = np.append(self.categories.to_numpy(dtype=np.float64), np.nan)
        return sizes[np.nan_to_num(values, nan=-1).astype(int)]

    def encode(self, values: pd.Series) -> np.ndarray:
        """Return the values as float64."""
        values = tidy(values)
        if self.categories is None:
            numbers = parse_numbers(values, self.name)
            return _wrapped(numbers, self.name) if self.angle else numbers
        # As objects, True and 1.0 find the same category whatever dtype they arrived in.
        labels = pd.Index(values.astype(object), dtype=object, tupleize_cols=False)
        codes = self.categories.astype(object).get_indexer(labels)
        unseen = (codes < 0) & values.notna().to_numpy()
        if unseen.any():
            raise ValueError(
                f"Column {self.name!r} has the label {values[unseen].tolist()[0]!r}, which is not "
                f"among the model's categories {self.categories.tolist()}. Correct it, or declare "
                "it before fitting by making the column a pd.Categorical with all its categories."
                + (" If they are not codes, fit with another emissions=." if self.ordinal else "")
            )
        return np.where(codes < 0, np.nan, codes)

    def decode(self, values: np.ndarray) -> np.ndarray:
        """Return encoded values, none missing, as the user would write them."""
        return values if self.categories is None else self.categories.to_numpy()[values.astype(int)]


def plain[Values: (pd.Series, pd.Index)](values: Values) -> Values:
    """Return values that pyarrow holds in pandas' own types, which support more operations."""
    if not isinstance(values.dtype, pd.ArrowDtype):
        return values
    array = values.array.__arrow_array__().to_pandas(integer_object_nulls=True).array
    if isinstance(values, pd.Index):
        return pd.Index(array, name=values.name)
    return pd.Series(array, values.index, name=values.name)


def tidy(values: pd.Series) -> pd.Series:
    """Make blank text missing, and give Python objects the dtype that they share."""
    values = plain(values)
    if not pd.api.types.is_string_dtype(values.dtype):
        return values
    blank = values.astype("str").str.strip() == ""
    kind = pd.api.types.infer_dtype(values[~blank].dropna())
    dtypes = {"integer": "Int64", "boolean": "boolean"}
    dtypes |= dict.fromkeys(["floating", "mixed-integer-float", "decimal", "empty"], "Float64")
    # Text stays as objects, since in pandas 2 `astype("str")` makes a label of a missing value.
    return values.mask(blank).astype(dtypes.get(kind, object))


def parse_numbers(values: pd.Series, name: Hashable) -> np.ndarray:
    """A column as float64, NaN where missing. Raise for other text and for infinities."""
    if values.dtype.kind not in "biuf":
        parsed = pd.to_numeric(values.astype("str").str.strip(), errors="coerce")
        unread = parsed.isna() & values.notna()
        if unread.any():
            raise ValueError(
                f"Column {name!r} holds text that is not a plain number, such as "
                f"{values[unread].iloc[0]!r} at {values.index[unread][0]}. Read the file with "
                "decimal=, thousands= or na_values=, replace such text with numbers, or use "
                "astype('category') for labels."
            )
        values = parsed
    numbers = values.to_numpy(dtype=np.float64, na_value=np.nan)
    if np.isinf(numbers).any():
        raise ValueError(
            f"Column {name!r} is infinite at {values.index[np.isinf(numbers)][0]}. "
            "Correct the value, or replace it with NaN to mark it missing."
        )
    return numbers


def _wrapped(angles: np.ndarray, name: Hashable) -> np.ndarray:
    """Return radians between -pi and pi, and refuse what may be degrees."""
    present = angles[~np.isnan(angles)]
    if _may_be_degrees(present):
        raise ValueError(
            f"Column {name!r} reaches {np.abs(present).max():g}, so it looks like degrees, but "
            "its family takes radians. Convert it with np.deg2rad; if it is in radians, pass it "
            "modulo 2 * np.pi."
        )
    return np.where(np.abs(angles) <= np.pi, angles, (angles + np.pi) % (2 * np.pi) - np.pi)


def _may_be_degrees(angles: np.ndarray) -> bool:
    """Whether angles beyond one turn look like degrees: whole, or scattered once wrapped."""
    largest = np.abs(angles).max(initial=0)
    if largest <= 7:
        return False
    if len(angles) > 1 and not (angles % 1).any():
        return True
    if len(angles) < 30:
        return bool(largest > 4 * np.pi)
    # Radians that ran over several turns keep their directions; degrees, wrapped, scatter.
    resultant = max(abs(np.exp(1j * harmonic * angles).mean()) for harmonic in (1, 2))
    return bool(np.ptp(angles) > 2 * np.pi and resultant < max(0.25, 3 / len(angles) ** 0.5))
