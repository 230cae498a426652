"""How long states last, and where they lead."""

from math import ceil
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from pymc_nshmm.plots.canvas import (
    DATA,
    INK,
    grid_of_panels,
    label_ticks,
    log_axis,
    panels,
    state_colors,
)
from pymc_nshmm.posterior.stay_lengths import stay_distributions
from pymc_nshmm.posterior.transitions import transition_probabilities

MOST_BARS, MOST_COLUMNS = 25, 4
# The most states whose cells have room for an interval, and for a mean.
MOST_WITH_INTERVALS, MOST_ANNOTATED = 8, 20
# Stays are drawn on log axes if the longest are this many times the median. Geometric ones reach 8.
HEAVY_TAIL = 12


def plot_durations(
    idata: xr.DataTree,
    longest: int | None = None,
    *,
    log: bool | None = None,
    ax: Any = None,
    **options: Any,
) -> np.ndarray:
    """Draw each state's stay lengths: the model's, those in the data, and a plain HMM's.

    An absorbing state, whose stays never end, gets no panel unless `ax` has one for it.

    Parameters
    ----------
    idata : DataTree
    longest : int, optional
        The last length to show. By default each panel ends where its state's stays do.
    log : bool, optional
        Whether both axes are logarithmic. By default they are for a state with many short stays
        and a few very long ones, as under a Weibull shape well below 1.
    ax : sequence of Axes, optional
        One for each state, with or without the absorbing ones.
    **options
        Passed to `stay_distributions`, such as `prob`, `max_draws` and `model`.

    Returns
    -------
    ndarray of Axes

    Examples
    --------
    >>> plot_durations(idata, model=model)  # doctest: +SKIP
    """
    result = stay_distributions(idata, longest, **options)
    n_states = result.sizes["state"]
    ending = (result["probability"] > 0) | result["observed"].notnull()
    shown = np.flatnonzero(ending.any("length"))
    if not shown.size or (ax is not None and np.size(ax) == n_states):
        shown = np.arange(n_states)
    axes = grid_of_panels(ax, len(shown), MOST_COLUMNS, (3.3, 2.7))
    for state, panel, color in zip(shown, axes, state_colors(n_states)[shown], strict=True):
        own = result.isel(state=state)
        panel.set(title=f"state {result.indexes['state'][state]}", xlabel="stay (steps)")
        if not own["probability"].any():
            message = "no stay of these lengths ends"
            panel.text(0.5, 0.5, message, ha="center", transform=panel.transAxes)
            continue
        if longest is None and own["observed"].notnull().all():
            end = 1.3 * (1 + int((own["observed"].cumsum() < 0.995).sum())) + 2
            own = own.sel(length=slice(1, end))
        on_logs = _has_heavy_tail(own) if log is None else log
        _draw_stays(panel, own, color, options.get("prob", 0.9), on_logs)
    axes[0].set_ylabel("probability")
    if drawn := [panel for panel in axes if panel.lines]:
        drawn[-1].legend(frameon=False, fontsize="small", loc="upper right")
    return axes


def plot_transitions(idata: xr.DataTree, *, ax: Axes | None = None, **options: Any) -> Axes:
    """Draw where each state leads, as a matrix of means with their intervals.

    Parameters
    ----------
    idata : DataTree
    ax : Axes, optional
    **options
        Passed to `transition_probabilities`, such as `group`, `age`, `prob` and `model`.

    Returns
    -------
    Axes

    Examples
    --------
    >>> plot_transitions(idata, model=model)  # doctest: +SKIP
    """
    result = transition_probabilities(idata, **options)
    mean, lower, upper = (result[name].to_numpy() for name in ("probability", "lower", "upper"))
    n_states, names = len(mean), [str(name) for name in result.indexes["state"]]
    side = min(2.2 + 0.85 * n_states, 9)
    size = 9 if n_states <= 12 else 7
    (panel,) = panels(ax, (1, 1), (side + 0.8, side))
    image = panel.imshow(np.ma.masked_equal(mean, 0), cmap="Greys", vmin=-0.08, vmax=1.25)
    for (i, j), value in np.ndenumerate(mean):
        if value > 0 and n_states <= MOST_ANNOTATED:
            ends = _chance(lower[i, j]), _chance(upper[i, j])
            with_band = ends[0] != ends[1] and n_states <= MOST_WITH_INTERVALS
            text = _chance(value) + (f"\n{ends[0]}–{ends[1]}" if with_band else "")
            color = "white" if value > 0.65 else INK
            panel.text(j, i, text, ha="center", va="center", color=color, size=size)
    if n_states > MOST_ANNOTATED:
        scale = np.linspace(0, 1, 101)
        panel.figure.colorbar(image, ax=panel, boundaries=scale, ticks=scale[::20], shrink=0.7)
    places, colors, thickness = np.arange(n_states), state_colors(n_states), 0.04 * n_states
    panel.barh(places, thickness, 1, left=-0.5 - thickness, color=colors)
    panel.bar(places, thickness, 1, bottom=n_states - 0.5, color=colors)
    panel.set(xlim=(-0.5 - thickness, n_states - 0.5), ylim=(n_states - 0.5 + thickness, -0.5))
    label_ticks(panel, names, side - 1)
    panel.set_yticks(places, names)
    panel.set(xlabel="to", ylabel="from")
    return panel


def _chance(value: Any) -> str:
    """A probability to two decimals, or three where it would round to 0 or 1."""
    if 0 < value < 0.001:
        return "<.001"
    return f"{value:.3f}" if 0 < min(value, 1 - value) < 0.005 else f"{value:.2f}"


def _has_heavy_tail(own: xr.Dataset) -> bool:
    """Whether linear axes would press most of a state's stays against the left edge."""
    below = own["probability"].cumsum().to_numpy()
    median, far = 1 + np.searchsorted(below, [0.5, 0.995])
    return bool(far > max(HEAVY_TAIL * median, MOST_BARS))


def _draw_stays(panel: Axes, own: xr.Dataset, color: np.ndarray, prob: float, log: bool) -> None:
    """Draw one state of `stay_distributions`: the data as bars, and the models as curves."""
    lengths = own["length"].to_numpy()
    if log:
        starts = np.unique(np.geomspace(1, len(lengths) + 1, MOST_BARS // 2)[:-1].astype(int)) - 1
    else:
        starts = np.arange(0, len(lengths), ceil(len(lengths) / MOST_BARS))
    widths = np.diff(starts, append=len(lengths))
    heights = np.add.reduceat(own["observed"].to_numpy(), starts) / widths
    panel.bar(starts + 0.5, heights, widths, align="edge", color=DATA, label="stays in the data")
    label = f"{prob:.0%} interval"
    panel.fill_between(
        lengths, own["lower"], own["upper"], color=color, alpha=0.3, lw=0, label=label
    )
    panel.plot(lengths, own["probability"], color=color, linewidth=2, label="model")
    panel.plot(lengths, own["geometric"], "--", color=INK, linewidth=1, label="plain HMM")
    # Leave room for the legend, and do not let a wide band at one step flatten the rest.
    highest = np.nanmax([heights.max(), own["probability"].max()])
    if log:
        lowest = heights[heights > 0].min(initial=highest / 100)
        log_axis(panel, "x")
        panel.set(yscale="log", ylim=(lowest / 5, highest * 5), xlim=(0.8, lengths[-1] + 0.5))
    else:
        panel.set(ylim=(0, 1.5 * highest), xlim=(0.5, lengths[-1] + 0.5))
        panel.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
