"""Whether a column of user data holds numbers, booleans or labels, and which labels."""

import re
import unicodedata
from collections.abc import Hashable

import numpy as np
import pandas as pd

from pymc_nshmm.spec.columns import Column, parse_numbers, tidy

# Digits with any separators, sign, exponent, currency or percent: what a reader takes for a number.
_NUMBER_LIKE = r"[-+−(]?[$€£]?\s?[.,]?\d[\d.,'\s]*(?:[eE][-+]?\d+)?\s?[%€)]?"
# A reading beyond an instrument's range, such as "<0.3".
_CENSORED = rf"[<>≤≥~≈]=?\s?{_NUMBER_LIKE}|{_NUMBER_LIKE}\+"
# A reading too small to measure.
_UNDETECTED = r"(?i)n\.?d\.?|bdl|<?\s?lo[dq]|trace|not detected"
# White space, and the characters of no width that copied text carries.
_INVISIBLE = re.compile(r"[\s\u00ad\u200b-\u200f\u2060\ufeff]")


def kind_of(values: pd.Series, levels: bool = False) -> str:
    """Tell whether a column is "number", "boolean" or "label".

    With ``levels`` a few quantities, such as "5 mg" and "10 mg", are labels.
    """
    name, values = values.name, tidy(values).dropna()
    if isinstance(values.dtype, pd.CategoricalDtype):
        return "label"
    if values.dtype.kind in "mMc" or isinstance(values.dtype, pd.PeriodDtype):
        raise ValueError(
            f"Column {name!r} has dtype {values.dtype}, which is not a reading. If it is the "
            f"time, pass time={name!r} and name it nowhere else; otherwise convert it to real "
            "numbers or drop it."
        )
    if values.dtype.kind == "b":
        return "boolean"
    if values.dtype.kind in "iuf":
        return "number"

    text = values.astype("str").str.strip()
    if _holds_numbers(text, levels):
        if (parse_numbers(values, name) % 1 == 0).all():
            raise ValueError(
                f"Column {name!r} holds whole numbers as text, such as {text.iloc[0]!r}: they may "
                "be counts, measurements or labels. Convert it with pd.to_numeric or "
                "astype('category')."
            )
        return "number"
    if text.nunique() > max(20, len(text) / 2):
        raise ValueError(
            f"Column {name!r} is text with {text.nunique()} different values in {len(text)} rows, "
            f"such as {text.iloc[0]!r}. Pass time={name!r} if it is the time, convert it if it "
            "holds numbers, use astype('category') if it holds labels, or drop it."
        )
    return "label"


def _holds_numbers(text: pd.Series, levels: bool) -> bool:
    """Whether text is numbers with exceptions, such as "<0.3", "ND" or "12 kg"."""
    tally = text.value_counts()
    labels = pd.Series([unicodedata.normalize("NFKC", x) for x in tally.index], dtype=object)
    bare, censored = (labels.str.fullmatch(x).to_numpy(bool) for x in (_NUMBER_LIKE, _CENSORED))
    # With no bare number, "<18" and ">65" are the names of bands.
    if bare.any() and tally[bare | censored].sum() >= len(text) / 2:
        return True
    # Most rows may be one word for "not detected", but a few whole numbers beside words are codes.
    fractions = labels[bare].str.contains(r"[.,]\d").any()
    if (bare | censored).mean() >= 0.5 and (fractions or (bare | censored).sum() >= 8):
        return True
    if bare.any() and labels.str.fullmatch(_UNDETECTED).any():
        return True
    units = labels.str.extract(rf"^{_NUMBER_LIKE}\s?([^\d\s]+)$")[0].value_counts()
    if not len(units):
        return False
    # "4G" and "5th" are names, unless there are many.
    if levels or labels.str.fullmatch(r"\d+([A-Z]|th)").any():
        return units.iloc[0] >= max(13, len(labels) / 2)
    return units.iloc[0] >= 2 and units.iloc[0] > len(labels) / 2


def label_column(values: pd.Series, check: bool = True, as_numbers: bool = False) -> Column:
    """Read a column as labels. A pandas categorical keeps its order and its unused categories."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        categories, ordinal = values.cat.categories, False
    else:
        categories = sorted_labels(tidy(values))
        ordinal = categories.dtype.kind in "biuf"
        # NaN turns integers into floats, which must not rename the categories.
        if categories.dtype.kind == "f" and all(
            x.is_integer() and abs(x) < 2**53 for x in categories
        ):
            categories = categories.astype(np.int64)
    if check:
        check_spelling(categories, f"Column {values.name!r}")
    return Column(values.name, categories, ordinal and as_numbers)


def sorted_labels(values: pd.Series) -> pd.Index:
    """Return the distinct values in an order that does not depend on that of the rows."""
    labels = pd.Index(values.dropna().unique().tolist(), tupleize_cols=False)
    return labels.sort_values(key=(lambda x: x.map(str)) if labels.dtype == object else None)


def check_spelling(labels: pd.Index, what: str) -> None:
    """Raise if two labels are probably one, typed in two ways."""
    seen: dict[str, Hashable] = {}
    merged = {}
    for label in labels.tolist():
        key = _INVISIBLE.sub("", unicodedata.normalize("NFKC", str(label))).casefold()
        if key in seen:
            merged[label] = seen[key]
        seen.setdefault(key, label)
    if merged:
        second, first = next(iter(merged.items()))
        raise ValueError(
            f"{what} has the labels {first!r} and {second!r}, which differ only in case, spaces, "
            f"Unicode form or type. Merge them with .astype(object).replace({merged!a}), or "
            "rename one if they are distinct."
        )
