"""Each state's distribution of readings, over the histogram of the data."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from pymc_nshmm.plots.canvas import (
    DATA,
    INK,
    choose_channels,
    grid_legend,
    grid_of_panels,
    label_ticks,
    log_axis,
    require_panels,
    state_colors,
    state_patches,
)
from pymc_nshmm.posterior.fit import Fit, MaxDraws, interval
from pymc_nshmm.posterior.readings import draws_for
from pymc_nshmm.posterior.states import mean_probabilities
from pymc_nshmm.spec.emissions.emission import Emission
from pymc_nshmm.spec.emissions.summaries import Marginal, state_marginals

MOST_CHANNELS, MOST_COLUMNS, PANEL = 16, 4, (3.9, 2.8)
DRAWS, POINTS, FEWEST_BINS, MOST_BINS = 40, 200, 12, 50
# Readings go on a log axis if their 99th percentile is this many times their median.
HEAVY_SKEW = 8
# Counts with at most this many values get a marker each.
MOST_MARKED = 30
TOTAL: dict[str, Any] = {"color": INK, "linestyle": "--", "linewidth": 1.1}


class Scale(NamedTuple):
    """How one channel's horizontal axis is laid out."""

    points: np.ndarray  # where the curves are evaluated
    edges: np.ndarray  # of the histogram's bins
    atoms: np.ndarray  # values whose probabilities are drawn apart, as zero is on a log axis
    is_log: bool
    labels: Any = None  # the names of the points, if they are codes


def plot_emissions(
    idata: xr.DataTree,
    *,
    channels: Any = None,
    log: bool | None = None,
    prob: float = 0.9,
    ax: Any = None,
    max_draws: MaxDraws = None,
    progressbar: bool = True,
    model: pm.Model | None = None,
) -> np.ndarray:
    """Draw each state's density, weighted by its occupancy, and their sum, over the histogram.

    Where covariates or lags move a state's distribution, it is averaged over the steps that the
    state holds. A mass at zero is drawn beside its panel, on a scale of its own.

    Parameters
    ----------
    idata : DataTree
    channels : name or list of names, optional
        By default the first 16.
    log : bool, optional
        Whether positive readings go on a log axis. By default the heavily skewed ones do.
    prob : float
        The probability within each state's pointwise band, given the occupancies.
    ax : Axes or sequence of Axes, optional
        One for each channel.
    max_draws : int or "all", optional
        By default at most 40.
    progressbar, model
        As in `state_probabilities`.

    Returns
    -------
    ndarray of Axes

    Examples
    --------
    >>> plot_emissions(idata, model=model)  # doctest: +SKIP
    """
    bounds, fit = interval(prob), Fit(idata, model, max_draws, progressbar)
    if max_draws is None:
        fit.thin(min(fit.size, DRAWS))
    emission_of = {name: each for each in fit.spec.emissions for name in each.channels}
    if not emission_of:
        raise ValueError("The model has no observed variable that depends on the path to draw.")
    names = choose_channels(fit.spec.channels or emission_of, channels, MOST_CHANNELS)
    if not names:
        raise ValueError("`channels` is empty. Name at least one, or leave it out.")
    require_panels(ax, len(names))
    emissions = list(dict.fromkeys(emission_of[name] for name in names))
    weights, draws = mean_probabilities(fit, "smoothed"), draws_for(fit, emissions)
    scales: dict[Hashable, Scale] = {}
    marginals: dict[Hashable, Marginal] = {}
    for emission in emissions:
        # One draw, at no points, gives the readings and the values that have a mass of their own.
        nowhere = dict.fromkeys(names, np.empty(0))
        outlines = state_marginals(emission, draws[:1], weights, nowhere)
        scales |= {
            k: _scale(x, emission, _labels(fit, emission, k, x), log) for k, x in outlines.items()
        }
        points = {name: np.union1d(scales[name].points, scales[name].atoms) for name in outlines}
        for name, each in state_marginals(emission, draws, weights, points).items():
            shown = {"share": each.share[fit.shown], "values": each.values[:, fit.shown]}
            marginals[name] = each._replace(**shown)

    axes = grid_of_panels(ax, len(names), 2 if len(names) == 4 else MOST_COLUMNS, PANEL)
    for name, panel in zip(names, axes, strict=True):
        panel.set_xlabel(str(name))
        if name not in marginals or not marginals[name].readings.size:
            panel.text(0.5, 0.5, "no readings", ha="center", transform=panel.transAxes)
            continue
        if (labels := scales[name].labels) is not None:
            _draw_masses(panel, marginals[name], scales[name].points, labels)
            continue
        _draw_curves(panel, marginals[name], scales[name], bounds)
        if emission_of[name].is_angle:
            panel.set_xticks(np.pi * np.linspace(-1, 1, 5), ["−π", "−π/2", "0", "π/2", "π"])
        if len(atoms := scales[name].atoms):
            side = panel.inset_axes((1.05, 0, 0.13 * len(atoms), 1))
            _draw_masses(side, marginals[name], atoms, [f"{atom:g}" for atom in atoms])
            side.set(title="mass", ylabel="")
            side.title.set_fontsize("medium")
            side.yaxis.set(ticks_position="right", major_locator=MaxNLocator(4))
            side.spines[["top", "left"]].set_visible(False)
    handles: list[Any] = [*state_patches(fit.shown_states), Patch(color=DATA, label="data")]
    if any(panel.lines for panel in axes):
        handles.insert(-1, Line2D([], [], label="all states", **TOTAL))
    grid_legend(axes, handles, own_figure=ax is None)
    return axes


def _labels(fit: Fit, emission: Emission, channel: Hashable, outline: Marginal) -> Any:
    """The names of a channel's codes; None if its readings are numbers, and not just 0 and 1."""
    column, readings = fit.spec.channels.get(channel), outline.readings
    if column is not None and column.categories is not None:
        return column.categories
    is_binary = emission.is_discrete and np.isin(readings, [0, 1]).all()
    return range(int(readings.max(initial=1)) + 1) if emission.is_label or is_binary else None


def _scale(outline: Marginal, emission: Emission, labels: Any, log: bool | None) -> Scale:
    """Choose a channel's axis from its readings."""
    are_counts, is_angle, readings = emission.is_discrete, emission.is_angle, outline.readings
    if labels is not None or not readings.size:
        codes = np.arange(1.0 if labels is None else len(labels))
        return Scale(codes, codes, codes[:0], False, labels)
    atoms = np.empty(0) if are_counts else outline.points[outline.is_mass]
    zeros = (readings == 0) & are_counts
    body = readings[~np.isin(readings, atoms) & ~zeros]
    is_log = bool(not is_angle and log is not False and body.size and body.min() > 0)
    if is_log and log is None:
        is_log = np.quantile(body, 0.99) > HEAVY_SKEW * np.median(body)
        is_log &= not (are_counts and body.max() <= MOST_MARKED)
    if zeros.any() and (is_log or (zeros.mean() > 0.25 and readings.max() > MOST_MARKED)):
        atoms = np.zeros(1)
    elif are_counts or not body.size:
        body = readings
    low, high = (-np.pi, np.pi) if is_angle else _range(body, is_log)
    spaced = np.geomspace if is_log else np.linspace
    bins = int(np.clip(np.sqrt(len(body)), FEWEST_BINS, MOST_BINS))
    points, edges = spaced(low, high, POINTS), spaced(low, high, bins + 1)
    if are_counts:
        points = np.unique(points.round())
    if not is_angle and (tick := 1.0 if are_counts else _resolution(body)):
        # Rounded readings would fall unevenly into bins that are not whole multiples of the tick.
        first = body.min() - tick / 2
        width = tick * np.ceil((high - low + tick) / (MOST_BINS if are_counts else bins) / tick)
        snapped = first + tick * np.unique(np.round((np.append(edges, high + tick) - first) / tick))
        even = np.arange(first + (low - first) // tick * tick, high + width, width)
        edges = np.union1d(max(first, low / 2), snapped[snapped > 0]) if is_log else even
    return Scale(points, edges, atoms, is_log)


def _range(readings: np.ndarray, is_log: bool) -> tuple[float, float]:
    """The least and greatest reading, but for a few so far out that they would flatten the rest."""
    values = np.log(readings) if is_log else readings
    low, high = np.quantile(values, [0.01, 0.99])
    reach = (high - low) or np.inf
    kept = readings[(values >= low - reach) & (values <= high + reach)]
    return kept.min(), kept.max() + (kept.min() == kept.max())


def _resolution(readings: np.ndarray) -> float:
    """The unit to which readings were rounded, if it is coarse enough to show; else 0."""
    gaps = np.diff(np.unique(readings))
    if not gaps.size or gaps.min() < gaps.sum() / 5000:
        return 0.0
    multiples = gaps / gaps.min()
    return float(gaps.min()) if np.allclose(multiples, multiples.round(), atol=1e-3) else 0.0


def _draw_curves(ax: Axes, marginal: Marginal, scale: Scale, bounds: tuple[float, float]) -> None:
    """Draw the histogram and the weighted densities; on a log axis, per factor of ten."""
    x, are_counts, total = scale.points, marginal.is_mass.all(), len(marginal.readings)
    body = marginal.readings[~np.isin(marginal.readings, scale.atoms)]
    counts = np.histogram(body, scale.edges)[0]
    heights = counts / total / np.diff(np.log10(scale.edges) if scale.is_log else scale.edges)
    ax.stairs(heights, scale.edges, fill=True, color=DATA)
    curves = marginal.values[:, :, np.isin(marginal.points, x)] * marginal.share[:, None]
    label = "probability" if are_counts else "density"
    if scale.is_log:
        curves = curves * (1 / np.log10((x + 0.5) / (x - 0.5)) if are_counts else x * np.log(10))
        label = "probability per decade"
        log_axis(ax, "x")
    elif are_counts:
        ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
    # A density may be infinite at the edge of its support.
    curves = np.where(np.isfinite(curves) & ~np.isin(x, scale.atoms), curves, np.nan)
    means, (lower, upper) = curves.mean(axis=0), np.quantile(curves, bounds, axis=0)
    marks: dict[str, Any] = {"marker": "o", "markersize": 3} if len(x) <= MOST_MARKED else {}
    for state, color in enumerate(state_colors(len(means))):
        ax.fill_between(x, lower[state], upper[state], color=color, alpha=0.25, linewidth=0)
        ax.plot(x, means[state], color=color, linewidth=1.6, **marks)
    ax.plot(x, means.sum(axis=0), **TOTAL)
    tallest = heights.max() or 1.0
    top = 1.08 * np.clip(np.nanmax(means.sum(axis=0)), tallest, 2 * tallest)
    ax.set(xlim=scale.edges[[0, -1]], ylim=(0, top), ylabel=label)
    if hidden := len(body) - counts.sum():
        ax.set_title(f"{hidden:,} beyond the axis", loc="right", fontsize="small")


def _draw_masses(ax: Axes, marginal: Marginal, values: np.ndarray, labels: Any) -> None:
    """Draw the share of each of these values in the data, beside the states' shares, stacked."""
    places, bottom = np.arange(len(values)), np.zeros(len(values))
    ax.bar(places - 0.2, [(marginal.readings == x).mean() for x in values], 0.4, color=DATA)
    masses = marginal.values.mean(axis=0)[:, np.searchsorted(marginal.points, values)]
    for own, color in zip(masses * marginal.share[:, None], state_colors(len(masses)), strict=True):
        ax.bar(places + 0.2, own, 0.4, bottom, color=color)
        bottom = bottom + own
    label_ticks(ax, labels, PANEL[0] - 0.6)
    ax.set(xlim=(-0.6, len(values) - 0.4), ylabel="probability")
    ax.set_ylim(0, 1.08 * ax.dataLim.y1)
