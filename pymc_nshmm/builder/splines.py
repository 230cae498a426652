"""Penalised cubic splines as random effects, and orthogonal polynomials.

References
----------
Wood (2017), Generalized Additive Models, 2nd edition: cubic regression splines, and smooths as
mixed models.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from pymc_nshmm.builder.expressions import Expression
from pymc_nshmm.spec.clock import CYCLES

# The names that Bambi, R's splines and mgcv give to smooths, and whether each is cyclic.
SPLINES = dict.fromkeys(["s", "bs", "ns", "cr", "cs", "tp", "ts", "ps"], False)
SPLINES |= dict.fromkeys(["cc", "cp"], True)
_OPTIONS = ("df", "k", "knots", "period", "bs", "lower_bound", "upper_bound")
# Options of other packages, and the one value of each that holds here.
_FIXED_OPTIONS = {"degree": 3, "intercept": False, "center": True, "fx": False}
DEFAULT_KNOTS = 10


@dataclass(frozen=True, eq=False)
class Spline:
    """The curved part of a cubic spline, in columns whose coefficients are independent a priori.

    Independent Normal(0, sd) coefficients are the penalty on the integrated squared second
    derivative. Over the fitted data the columns are uncorrelated, with each other and with the
    straight line, and their variances sum to 1, so sd is the curve's typical size.

    Attributes
    ----------
    knots : ndarray
        Both ends included. Beyond them the curve is straight, or comes round if it is `cyclic`.
    cyclic : bool
    matrix : ndarray
        (free knots, columns): each column's values at the knots.
    """

    knots: np.ndarray
    cyclic: bool
    matrix: np.ndarray

    @classmethod
    def fit(cls, call: Expression, x: np.ndarray, on_clock: bool) -> Spline:
        """Set up the spline that a call asks for, on the values of its first argument."""
        options = _options(call)
        cycle = _cycle(call, options, x, on_clock)
        knots, cyclic = _knots(call, options, x, cycle), cycle is not None
        cardinal = _cardinal(knots, cyclic)
        basis = cardinal.eval(x)
        # The penalty leaves constants free, and straight lines too unless the curve is cyclic.
        free = np.vander(knots[: basis.shape[1]] - x.mean(), 1 if cyclic else 2)
        eigenvalues, vectors = np.linalg.eigh(cardinal.penalty_matrix)
        matrix = vectors[:, free.shape[1] :] / np.sqrt(eigenvalues[free.shape[1] :])
        matrix -= free @ np.linalg.lstsq(basis @ free, basis @ matrix)[0]
        _, sizes, rotation = np.linalg.svd(basis @ matrix, full_matrices=False)
        matrix = matrix @ rotation.T * np.sqrt(len(x) / (sizes**2).sum())
        # A singular vector's sign differs between machines, and a trace must mean one thing.
        signs = np.sign(np.exp(np.linspace(0, 3, len(matrix))) @ matrix)
        return cls(knots, cyclic, matrix * np.where(signs < 0, -1, 1))

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """The (rows, columns) basis."""
        return self._cardinal.eval(x) @ self.matrix

    @cached_property
    def _cardinal(self) -> Any:
        return _cardinal(self.knots, self.cyclic)


@dataclass(frozen=True, eq=False)
class Polynomial:
    """Polynomials of degree 1 and up that are uncorrelated over the fitted data, with sd 1."""

    centre: float
    spread: float
    matrix: np.ndarray  # (degree + 1, degree): coefficients of the powers of the standardised x

    @classmethod
    def fit(cls, call: Expression, x: np.ndarray) -> Polynomial:
        """Set up ``poly(x, degree, raw=False)``. With `raw`, the columns are the plain powers."""
        options = dict(call.options)
        degree = options.pop("degree", call.arguments[1].value if call.arguments[1:] else 1)
        raw = options.pop("raw", False)
        if options or not isinstance(degree, int) or not 0 < degree < len(np.unique(x)):
            raise ValueError(
                f"{call.text} takes a column and a whole degree, which must be below the number "
                "of different values, as in poly(x, 2)."
            )
        if raw:
            return cls(0.0, 1.0, np.eye(degree + 1)[:, 1:])
        powers = np.vander((x - x.mean()) / x.std(), degree + 1, increasing=True)
        upper = np.linalg.cholesky(powers.T @ powers / len(x), upper=True)
        return cls(x.mean(), x.std(), np.linalg.inv(upper)[:, 1:])

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """The (rows, degree) basis."""
        standardised = (x - self.centre) / self.spread
        return np.vander(standardised, len(self.matrix), increasing=True) @ self.matrix


def _cardinal(knots: np.ndarray, cyclic: bool) -> Any:
    """The spline of `formulae` whose coefficients are its values at the knots."""
    # Not at the top: importing `formulae` adds a log handler.
    from formulae.transforms import CyclicCubicSpline, NaturalCubicSpline

    shared = {"knots": knots[1:-1], "lower_bound": float(knots[0]), "center": False}
    if cyclic:
        spline = CyclicCubicSpline()
        spline(knots[:-1], period=float(knots[-1] - knots[0]), **shared)
    else:
        spline = NaturalCubicSpline()
        spline(knots, **shared)
    return spline


def _options(call: Expression) -> dict[str, Any]:
    """A spline's arguments by name. Bambi's second is the period of cc(), and else df."""
    names = ["period", "df"] if SPLINES[call.function] else ["df"]
    positional = call.arguments[1:]
    if len(positional) > len(names) or any(x.columns for x in positional):
        raise ValueError(
            f"{call.text} has several variables, and a spline takes one. Add one for each, or let "
            "a curve vary with a factor or a number, as in s(x, by=f)."
        )
    options = {name: x.evaluate({}) for name, x in zip(names, positional, strict=False)}
    options |= {key: value for key, value in call.options if value is not None}
    for key, value in options.items():
        if key == "bs":
            is_valid = value in SPLINES
        elif key in _OPTIONS:
            kind = {"knots": tuple, "df": int, "k": int}.get(key, int | float)
            is_valid = isinstance(value, kind)  # type: ignore[arg-type]
        else:
            is_valid = _FIXED_OPTIONS.get(key) == value
        if not is_valid:
            raise ValueError(
                f"{call.text} cannot take {key}={value!r}. Splines are cubic and penalised, and "
                "take a whole k or df, knots=[...], period, lower_bound, upper_bound, by, and "
                f"bs among {list(SPLINES)}."
            )
    return options


def _cycle(
    call: Expression, options: dict[str, Any], x: np.ndarray, on_clock: bool
) -> tuple[float, float] | None:
    """Where a cyclic spline's cycle starts, and its period; None for any other spline."""
    basis = options.get("bs", call.function)
    start, period = CYCLES[call.arguments[0].value] if on_clock else (0.0, None)
    if not (SPLINES[basis] or "period" in options or (on_clock and basis == "s")):
        return None
    if len(ends := options.get("knots", ())) == 2 and "period" not in options:
        del options["knots"]  # mgcv's way to give the cycle
        return min(ends), max(ends) - min(ends)
    period = options.get("period", period)
    # The range of the data would join 23:00 to 00:00, but only hours of the day look like these.
    if period is None and x.min() >= 0 and x.max() <= 24 and np.ptp(x) >= 23:
        period = 24
    if period is None or period <= 0:
        raise ValueError(f"{call.text} is cyclic, so it needs a positive period, as in period=24.")
    return options.get("lower_bound", start), period


def _knots(
    call: Expression, options: dict[str, Any], x: np.ndarray, cycle: tuple[float, float] | None
) -> np.ndarray:
    """The knots, ends included: as given, evenly round a cycle, or else at quantiles."""
    if cycle is None:
        low, high = options.get("lower_bound", x.min()), options.get("upper_bound", x.max())
        distinct = np.unique(np.clip(x, low, high))
    else:
        low, high = cycle[0], cycle[0] + cycle[1]
        distinct = np.unique((x - low) % cycle[1])
    # As in Bambi, df counts the columns; as in mgcv, k counts the knots, ends included.
    ends = 1 if cycle is None else 2
    count = options["df"] + ends if "df" in options else options.get("k")
    most = len(distinct) + ends - 1
    count = min(DEFAULT_KNOTS + ends - 1, most) if count is None else count
    if "knots" in options:
        knots = np.unique([low, *options["knots"], high]).astype(float)
        if knots[0] < low or knots[-1] > high:
            raise ValueError(f"{call.text} has knots outside its range, {low:g} to {high:g}.")
    elif cycle is None:
        knots = np.quantile(distinct, np.linspace(0, 1, max(count, 2)))
        knots[[0, -1]] = low, high
    else:
        knots = np.linspace(low, high, max(count, 2))
    if not ends + 2 <= len(knots) <= most:
        raise ValueError(
            f"{call.text} would have {len(knots)} knots for {len(distinct)} different values. It "
            f"needs at least {ends + 2}, and a value for each. Change k, or use a factor, C(x)."
        )
    return knots
