"""What the fitted data and the formulas show of each input: its range, levels and cycle."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from pymc_nshmm.builder.design import Design
from pymc_nshmm.builder.features import Part
from pymc_nshmm.builder.splines import Spline
from pymc_nshmm.spec.clock import CYCLES
from pymc_nshmm.spec.columns import Column
from pymc_nshmm.spec.inputs import Covariate
from pymc_nshmm.spec.timeline import Timeline


def summarise(
    column: Column,
    values: np.ndarray,
    timeline: Timeline,
    designs: Sequence[Design],
    is_group: bool,
    on_clock: bool,
) -> Covariate:
    """Describe a (T,) encoded input, as these designs use it."""
    name, present = column.name, values[~np.isnan(values)]
    parts = [part for design in designs for part in design.parts if name in part.expression.columns]
    if column.categories is not None:
        if not (parts or is_group):
            return Covariate(name, None, levels=column.categories, is_id=True)
        commonest = column.categories[np.bincount(present.astype(int)).argmax()]
        return Covariate(name, commonest, levels=column.categories)

    summary = Covariate(name, present.mean(), present.min(), present.max())
    factors = [part for part in parts if part.levels is not None]
    if any(part.expression.function == "column" for part in factors):
        counts = pd.Series(present).value_counts().sort_index()
        return summary._replace(typical=counts.idxmax(), levels=counts.index)
    if factors:  # the mean need not give one of their levels
        summary = summary._replace(typical=present[np.abs(present - summary.typical).argmin()])
    low, period = CYCLES[str(name)] if on_clock else (summary.low, _shared_period(parts))
    if period is None:
        return summary
    return summary._replace(low=low, period=period, tick=_tick(values, timeline, period))


def _shared_period(parts: Sequence[Part]) -> float | None:
    """The longest period of a column's parts, if they all repeat after it."""
    periods = np.array([_period(part) for part in parts])
    turns = periods.max() / periods
    return float(f"{periods.max():.10g}") if np.allclose(turns, turns.round()) else None


def _period(part: Part) -> float:
    """That of a cyclic spline, or of the sine or cosine of a multiple of one column; else NaN."""
    x = part.expression
    if isinstance(part.basis, Spline) and part.basis.cyclic and x.function == "column":
        return float(np.ptp(part.basis.knots))
    x = x.arguments[0] if x.function == "I" else x
    if x.function not in ("sin", "cos") or len(x.columns) > 1:
        return np.nan
    points = np.array([0.0, 1.0, np.e, 1000.0])
    rates = np.diff(x.arguments[0].evaluate({x.columns[0]: points})) / np.diff(points)
    return 2 * np.pi / abs(rates[0]) if rates[0] and np.allclose(rates, rates[0]) else np.nan


def _tick(values: np.ndarray, timeline: Timeline, period: float) -> float:
    """What a step adds to a (T,) cyclic input, if that is nearly always the same; else 0."""
    changes = np.diff(values)[timeline.positions[1:] > 0] % period
    changes = changes[~np.isnan(changes)]
    if not len(changes):
        return 0.0
    tick = np.median(changes)
    return float(tick) if np.isclose(changes, tick, rtol=0.01).mean() >= 0.9 else 0.0
