"""Curves with bands: what one covariate does to the states, stays, moves and readings."""

from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, MultipleLocator
from scipy.stats import circmean

from pymc_nshmm.plots.canvas import (
    INK,
    grid_legend,
    grid_of_panels,
    label_ticks,
    log_axis,
    state_colors,
    state_patches,
)
from pymc_nshmm.posterior.effects import chain_inputs, effects_of
from pymc_nshmm.posterior.effects_rows import At, CycleChoice, covariate_names
from pymc_nshmm.posterior.fit import Fit, MaxDraws, interval
from pymc_nshmm.posterior.groups import Groups
from pymc_nshmm.posterior.periods import step_in
from pymc_nshmm.spec.emissions.circular import wrapped

# A curve has about this many points. A covariate with at most FEW_VALUES is drawn as labels.
POINTS, FEW_VALUES = 72, 3
# With more states each has its own panel; with more than MOST_MOVES, moves are left out by default.
MOST_OVERLAID, MOST_MOVES = 5, 3
MOST_COLUMNS, MOST_CHANNELS, PANEL = 4, 4, (3.3, 2.7)
# Mean stays that differ by this factor are drawn on a log axis.
WIDE_RANGE = 25


class Panel(NamedTuple):
    """The L curves of one panel."""

    draws: np.ndarray  # (D, R, L)
    states: list[int]  # whose colour each curve takes
    label: str
    title: str = ""
    names: tuple[str, ...] = ()  # for a legend of its own


def plot_effects(
    idata: xr.DataTree,
    covariate: Hashable,
    *,
    show: Any = None,
    values: Any = None,
    at: Mapping[Hashable, Any] | None = None,
    cycle: CycleChoice = True,
    unit: Any = None,
    prob: float = 0.9,
    ax: Any = None,
    max_draws: MaxDraws = None,
    progressbar: bool = True,
    model: pm.Model | None = None,
) -> np.ndarray:
    """Draw `effects` along one covariate: each state's posterior median, with a pointwise band.

    Labels and ids get a point and an interval each. Beyond five states, each has its own panel.

    Parameters
    ----------
    idata : DataTree
    covariate : hashable
        A covariate, group or id.
    show : name or list of names, optional
        Variables of `effects`, such as "occupancy" or "step_mean". By default those that the
        covariate changes, as far as there is room.
    values : array, optional
        Where to evaluate them. By default over the covariate's range, cycle or labels.
    at : dict, optional
        One value for each other covariate that is not to be at its typical one.
    cycle, unit, max_draws, progressbar, model
        As in `effects`.
    prob : float
        The probability within the equal-tailed bands.
    ax : Axes or sequence of Axes, optional
        One for each panel.

    Returns
    -------
    ndarray of Axes

    Examples
    --------
    >>> plot_effects(idata, "hour", show="occupancy", model=model)  # doctest: +SKIP
    """
    bounds, fit = interval(prob), Fit(idata, model, max_draws, progressbar)
    if covariate not in (names := covariate_names(fit)):
        raise ValueError(f"`covariate` must be one of the model's, {names}, not {covariate!r}.")
    others = {} if at is None else at
    if not isinstance(others, Mapping) or covariate in others:
        raise ValueError("`at` must be a dict with one value for each of some other covariates.")
    grid, are_labels, period = _grid(fit, covariate, cycle)
    if values is not None:
        grid = pd.Index(values) if are_labels else pd.Index(values).sort_values()
    rows = {covariate: grid} | {name: [value] * len(grid) for name, value in others.items()}
    step = step_in(unit, fit.timeline)
    found = effects_of(fit, At(fit, rows, cycle), step, may_thin=max_draws is None)
    shown = _chosen(fit, found, covariate, show)
    drawn = [panel for name in shown for panel in _panels(fit, found[name], unit or "steps")]

    columns = 2 if len(drawn) == 4 else MOST_COLUMNS
    axes = grid_of_panels(ax, len(drawn), columns, PANEL)
    for panel, axis in zip(drawn, axes, strict=True):
        _draw(axis, panel, grid, are_labels, bounds, state_colors(len(fit.shown)))
        axis.set(xlabel=str(covariate), ylabel=panel.label, title=panel.title)
        if period == 24 and values is None:
            axis.xaxis.set_major_locator(MultipleLocator(6))
        elif not are_labels and period is None:
            _draw_rug(axis, fit.spec.inputs.values(covariate))
    if any(len(set(panel.states)) > 1 for panel in drawn):
        grid_legend(axes, state_patches(fit.shown_states), own_figure=ax is None)
    return axes


def _grid(fit: Fit, name: Hashable, choice: CycleChoice) -> tuple[pd.Index, bool, float | None]:
    """A covariate's default values, whether they are labels, and its period if it has one."""
    inputs = fit.spec.inputs
    if name not in inputs.names:
        return pd.RangeIndex(Groups(fit).count), True, None
    covariate, seen = inputs.describe(name), inputs.values(name)
    if seen.ndim > 1:
        raise ValueError(
            f"{name!r} has several columns, so it has no one axis. Call `effects` with the rows "
            "that you want, or give each column its own pm.Data."
        )
    if covariate.levels is not None:
        return covariate.levels, True, None
    if cycle := At(fit, None, choice or True).cycle_among([name]):
        # These points are phases of the cycle, so none is interpolated.
        enough = range(min(-(-POINTS // cycle.steps), cycle.offsets), cycle.offsets + 1)
        count = cycle.steps // cycle.tread * next(k for k in enough if cycle.offsets % k == 0)
        grid = cycle.low + cycle.period * np.arange(count + 1) / count
        if seen.dtype.kind != "f" or covariate.period is None:
            grid = grid[grid <= covariate.high + 1e-9].round(10).astype(seen.dtype)
        return pd.Index(grid), False, cycle.period
    distinct = np.unique(seen[~np.isnan(seen)])
    if len(distinct) <= FEW_VALUES or seen.dtype.kind != "f":
        picked = np.unique(np.linspace(0, len(distinct) - 1, POINTS).round().astype(int))
        are_labels = len(distinct) <= FEW_VALUES or name in inputs.of_group
        return pd.Index(pd.to_numeric(distinct[picked], downcast="integer")), are_labels, None
    high = covariate.high if covariate.period is None else covariate.low + covariate.period
    return pd.Index(np.linspace(covariate.low, high, POINTS)), False, covariate.period


def _chosen(fit: Fit, found: xr.Dataset, covariate: Hashable, show: Any) -> list[Hashable]:
    """The variables to draw."""
    if show is not None:
        names = show if isinstance(show, list | tuple) else [show]
        if not names or any(name not in found.data_vars for name in names):
            raise ValueError(f"`show` must name some of {list(found.data_vars)}, not {show!r}.")
        return list(names)
    means = [name for name in found.data_vars if str(name).endswith("_mean")]
    first = found[means].isel(row=0)
    names = [x for x in means if (abs(found[x] - first[x]) > 1e-9 * abs(first[x])).any()]
    names = names[:MOST_CHANNELS]
    if covariate in chain_inputs(fit) or covariate not in fit.spec.inputs.names or not names:
        moves = ["transition"] if 1 < len(fit.shown) <= MOST_MOVES else []
        names = ["occupancy", "mean_stay", *moves, *names]
    return names if len(fit.shown) <= MOST_OVERLAID else names[:1]


def _panels(fit: Fit, variable: xr.DataArray, unit: Any) -> list[Panel]:
    """The panels of one variable of `effects`."""
    name, states, numbers = str(variable.name), fit.shown_states, list(range(len(fit.shown)))
    draws = variable.to_numpy().reshape(-1, *variable.shape[2:])
    if "next_state" in variable.dims:
        label = "probability per step" if name == "transition" else "probability, given a move"
        moves = [(i, j) for i, j in np.argwhere(draws.any(axis=(0, 1))).tolist() if i != j]
        ends = [[j for start, j in moves if start == i] for i in numbers]
        names = [tuple(f"{states[i]} → {states[j]}" for j in ends[i]) for i in numbers]
        if len(states) > 2:
            return [
                Panel(
                    draws[:, :, i, ends[i]],
                    ends[i],
                    label,
                    f"from state {states[i]}",
                    names[i] if len(states) <= MOST_MOVES else (),
                )
                for i in numbers
                if ends[i]
            ]
        starts = [i for i, _ in moves]
        return [
            Panel(draws[:, :, starts, [j for _, j in moves]], starts, label, names=sum(names, ()))
        ]
    channel = name.removesuffix("_mean")
    label = {"occupancy": name, "mean_stay": f"mean stay ({unit})"}.get(name, f"mean of {channel}")
    if any(each.is_angle and channel in map(str, each.channels) for each in fit.spec.emissions):
        centre = circmean(draws, np.pi, -np.pi, axis=0)
        draws = np.unwrap(centre, axis=0) + wrapped(draws - centre)
    curves = {label: draws}
    if draws.ndim == 4:
        categories = variable[variable.dims[-1]].to_numpy()
        curves = {f"P({channel} = {x})": draws[..., k] for k, x in enumerate(categories)}
    if len(states) <= MOST_OVERLAID:
        return [Panel(x, numbers, label) for label, x in curves.items()]
    return [
        Panel(x[:, :, [i]], [i], label, f"state {states[i]}")
        for label, x in curves.items()
        for i in numbers
    ]


def _draw(
    ax: Axes,
    panel: Panel,
    grid: pd.Index,
    are_labels: bool,
    bounds: tuple[float, float],
    colors: np.ndarray,
) -> None:
    """Draw a panel's medians and intervals. What is infinite, as an absorbed stay, is left out."""
    quantiles = np.quantile(panel.draws, [0.5, *bounds], axis=0, method="inverted_cdf")
    quantiles[np.isinf(quantiles)] = np.nan
    count = len(panel.states)
    lines: list[Line2D] = []
    for k, state in enumerate(panel.states):
        median, lower, upper = quantiles[:, :, k]
        style: dict[str, Any] = {"color": colors[state]}
        if are_labels:
            x = np.arange(len(grid)) + 0.5 * (k - (count - 1) / 2) / count
            ax.vlines(x, lower, upper, linewidth=1.5, **style)
            style |= {"marker": "o", "linestyle": "", "markersize": 5}
        else:
            x = grid.to_numpy(float)
            ax.fill_between(x, lower, upper, alpha=0.22, linewidth=0, **style)
            style |= {"linewidth": 1.8}
        lines += ax.plot(x, median, **style)
    if are_labels:
        label_ticks(ax, grid, PANEL[0] - 0.4)
        ax.set_xlim(-0.5, len(grid) - 0.5)
    else:
        ax.margins(x=0)
    finite = quantiles[np.isfinite(quantiles)]
    is_stay = panel.label.startswith("mean stay")
    if is_stay and finite.size and finite.max() > WIDE_RANGE * finite.min():
        log_axis(ax, "y")
        if finite.max() < 300 * finite.min():
            ax.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    elif panel.label == "occupancy" and count > 1:
        ax.set_ylim(0, 1)
    elif not panel.label.startswith("mean of"):
        ax.set_ylim(bottom=0)
    if panel.names:
        ax.set_ylim(top=min(1.2 * ax.get_ylim()[1], 1))
        ax.legend(lines, panel.names, frameon=False, fontsize="small")


def _draw_rug(ax: Axes, seen: np.ndarray) -> None:
    """Mark the covariate's percentiles, to show where the data are."""
    marks, limits = np.nanquantile(seen, np.linspace(0, 1, 101), method="nearest"), ax.get_xlim()
    style: dict[str, Any] = {"color": INK, "alpha": 0.4, "linewidth": 0.6}
    ax.vlines(marks, 0, 0.025, transform=ax.get_xaxis_transform(), **style)
    ax.set_xlim(limits)
