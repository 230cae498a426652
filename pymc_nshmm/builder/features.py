"""The terms of a formula as columns of numbers, coded as they were for the fitted data."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from pymc_nshmm.builder.columns import label_column
from pymc_nshmm.builder.expressions import Expression, apply
from pymc_nshmm.builder.splines import SPLINES, Polynomial, Spline
from pymc_nshmm.spec.columns import Column

type Data = Mapping[Hashable, Any]  # by column, (rows,) floats or a pandas categorical
type Locate = Callable[[int], str]  # names a row in a message

_FACTORS = ("C", "T", "factor", "as.factor")


def as_data(columns: Iterable[Column], values: Mapping[Hashable, np.ndarray]) -> Data:
    """Turn encoded columns into what expressions take."""
    data = {}
    for column in columns:
        x = values[column.name]
        if column.numeric:
            data[column.name] = column.numbers(x)
        else:
            codes = np.nan_to_num(x, nan=-1).astype(int)
            data[column.name] = pd.Categorical.from_codes(codes, column.categories)
    return data


@dataclass(frozen=True, eq=False)
class Part:
    """One of the things that a term multiplies: a number, a factor, a polynomial or a spline.

    Attributes
    ----------
    name : str
    expression : Expression
        What it is computed from.
    levels : pandas.Index or None
        A factor's labels, its baseline first.
    basis : Spline, Polynomial or None
    centre : float
        The mean of a number.
    reduced : bool
        Whether a number is centred, and a factor lacks its baseline's indicator. That is so where
        the formula also has the term without this part, which then carries the rest.
    """

    name: str
    expression: Expression
    levels: pd.Index | None = None
    basis: Spline | Polynomial | None = None
    centre: float = 0.0
    reduced: bool = False

    @classmethod
    def fit(cls, call: Expression, data: Data, clock: Sequence[str], locate: Locate) -> Part:
        """Fix the levels, knots and means of one part. `clock` names the inputs read from dates."""
        wraps = call.function in (*SPLINES, *_FACTORS, "poly")
        inner = call.arguments[0] if wraps and call.arguments else call
        if not inner.columns:
            raise ValueError(f"{call.text} names no column.")
        on_clock = inner.function == "column" and inner.value in clock
        if on_clock and call.function in _FACTORS:
            inner = apply("floor", inner)._replace(text=inner.text)  # whole hours or days
        part = cls(call.text, inner.fitted(data))
        x = part._values(data, locate)
        is_label = isinstance(x, pd.Categorical)
        if call.function in _FACTORS or (is_label and not wraps):
            levels = label_column(pd.Series(x, name=inner.text), check=False).categories
            return replace(part, name=inner.text, levels=_baseline_first(levels, call))
        if is_label:
            raise ValueError(f"{call.text} needs numbers, but {inner.text} holds labels.")
        x = x[~np.isnan(x)]
        if np.ptp(x) == 0:
            raise ValueError(f"{inner.text} is constant (always {x[0]:g}). Leave it out.")
        if call.function in SPLINES:
            return replace(part, basis=Spline.fit(call, x, on_clock))
        if call.function == "poly":
            return replace(part, basis=Polynomial.fit(call, x))
        return replace(part, centre=float(x.mean()))

    @property
    def names(self) -> list[str]:
        """One for each of its columns."""
        if self.levels is not None:
            return [f"{self.name}={label}" for label in self.levels[int(self.reduced) :]]
        if self.basis is not None:
            return [f"{self.name}[{k + 1}]" for k in range(self.basis.matrix.shape[1])]
        return [self.name]

    def evaluate(self, data: Data, locate: Locate) -> np.ndarray:
        """Its (rows, columns) values, NaN where a column that it reads is missing."""
        x = self._values(data, locate)
        if self.basis is not None:
            return self.basis(x)
        if self.levels is None:
            return (x - self.centre if self.reduced else x)[:, None]
        codes = Column(self.name, self.levels).encode(pd.Series(x))[:, None]
        indicators = codes == np.arange(int(self.reduced), len(self.levels))
        return np.where(np.isnan(codes), np.nan, indicators)

    def _values(self, data: Data, locate: Locate) -> Any:
        """The expression at each row, which must be finite wherever its columns are present."""
        x = self.expression.evaluate(data)
        if isinstance(x, pd.Categorical):
            return x
        absent = np.any([pd.isna(data[name]) for name in self.expression.columns], axis=0)
        if np.shape(x) != absent.shape or x.dtype.kind not in "iuf":
            raise ValueError(f"{self.expression.text} must give one number for each row.")
        if (undefined := ~np.isfinite(x) & ~absent).any():
            row = int(undefined.argmax())
            raise ValueError(
                f"{self.expression.text} is {x[row]} at {locate(row)}. Use a transform that is "
                "finite for every value, such as log1p or sqrt, or correct the value."
            )
        return np.where(absent, np.nan, x)


def _baseline_first(levels: pd.Index, call: Expression) -> pd.Index:
    """A factor's levels, led by the one in ``T(x, ref)`` or ``C(x, Treatment(ref))``."""
    options, extra = dict(call.options), call.arguments[1:]
    if call.function not in _FACTORS or not (options or extra):
        return levels
    if extra and extra[0].function == "Treatment":
        options, extra = options | dict(extra[0].options), extra[0].arguments
    wanted = [x.value for x in extra] + [options.get("ref", options.get("reference"))]
    if len(options) + len(extra) != 1 or wanted[0] not in levels.tolist():
        raise ValueError(
            f"{call.text} can only choose the baseline, as in C(x, ref=...), from "
            f"{levels.tolist()}. To order or add levels, make the column a pd.Categorical."
        )
    return levels[np.argsort(levels != wanted[0], kind="stable")]


@dataclass(frozen=True, eq=False)
class Features:
    """Some terms' columns, with what was subtracted from each and their size in the fitted data.

    Attributes
    ----------
    terms : tuple
        Each is a product of parts; an intercept is a product of none.
    centre, spread : ndarray
        (K,) each column's mean, or 0 if it is not centred; and its root mean square about that.
    """

    terms: tuple[tuple[Part, ...], ...]
    centre: np.ndarray
    spread: np.ndarray

    @classmethod
    def fit(
        cls, terms: Sequence[tuple[Part, ...]], data: Data, centred: bool, locate: Locate
    ) -> Features:
        """Measure the terms' columns, and centre all but an intercept if so asked."""
        x = cls(tuple(terms), np.zeros(1), np.ones(1)).evaluate(data, locate)
        has_parts = np.array([bool(term) for term in terms for _ in _names(term)])
        centre = np.where(has_parts & centred, np.nanmean(x, axis=0), 0.0)
        spread = np.sqrt(np.nanmean((x - centre) ** 2, axis=0))
        # A declared category that never occurs has a constant indicator.
        return cls(tuple(terms), centre, np.where(spread > 0, spread, 1))

    @property
    def names(self) -> list[str]:
        """(K,) such as "x", "sex=M" and "x:sex=M"."""
        return [name for term in self.terms for name in _names(term)]

    @property
    def sd_names(self) -> list[str]:
        """(K,) as `names`, but a spline's columns, which share an sd, share their term's name."""
        return [
            ":".join(part.name for part in term) if is_smooth(term) else name
            for term in self.terms
            for name in _names(term)
        ]

    @property
    def indicators(self) -> np.ndarray:
        """(K,) whether each column only marks a level, or a combination of levels."""
        flags = [all(part.levels is not None for part in term) for term in self.terms]
        return np.repeat(flags, [len(_names(term)) for term in self.terms])

    def evaluate(self, data: Data, locate: Locate) -> np.ndarray:
        """The (rows, K) centred columns."""
        ones = np.ones((len(next(iter(data.values()))), 1))
        parts = [[part.evaluate(data, locate) for part in term] for term in self.terms]
        return np.hstack([reduce(_products, each, ones) for each in parts]) - self.centre


def is_smooth(term: tuple[Part, ...]) -> bool:
    return any(isinstance(part.basis, Spline) for part in term)


def _names(term: tuple[Part, ...]) -> list[str]:
    return [":".join(names) or "Intercept" for names in product(*(part.names for part in term))]


def _products(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Each column of `left` times each of `right`."""
    return (left[:, :, None] * right[:, None, :]).reshape(len(left), -1)
