"""The series, shaded by state."""

from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from pymc_nshmm.checks import check_choice, check_shape, floats
from pymc_nshmm.plots.canvas import (
    TimeAxis,
    choose_channels,
    label_values,
    panels,
    require_panels,
    state_colors,
    state_legend,
    steps_of,
)
from pymc_nshmm.posterior.fit import Fit, MaxDraws
from pymc_nshmm.posterior.readings import readings
from pymc_nshmm.posterior.states import PASSES, fewest_errors, mean_probabilities
from pymc_nshmm.spec.timeline import is_dated

MOST_CHANNELS, MOST_NAMED_SEQUENCES = 4, 20

# The eye cannot tell more draws apart, and a long series should appear in seconds.
DRAWS, STEP_BUDGET = 400, 4_000_000


def plot_states(
    idata: xr.DataTree,
    kind: str = "smoothed",
    *,
    channels: Any = None,
    sequence: Any = None,
    series: Any = None,
    ax: Any = None,
    max_draws: MaxDraws = None,
    progressbar: bool = True,
    model: pm.Model | None = None,
) -> np.ndarray:
    """Draw the readings, shaded by the most likely state, over a ribbon of state probabilities.

    Parameters
    ----------
    idata : DataTree
    kind : {"smoothed", "filtered", "predicted"}
    channels : name or list of names, optional
        By default the first four.
    sequence : hashable, optional
        The id of one sequence. By default all are drawn end to end.
    series : (T,) array, optional
        Drawn in place of the readings. A dated Series is matched to the steps by its stamps.
    ax : sequence of Axes, optional
        One for each channel, and one for the ribbon.
    max_draws : int or "all", optional
        By default 400, and fewer beyond 10,000 steps.
    progressbar, model
        As in `state_probabilities`.

    Returns
    -------
    ndarray of Axes

    Examples
    --------
    >>> plot_states(idata, model=model)[0].figure.savefig("states.png")  # doctest: +SKIP
    """
    check_choice("kind", kind, list(PASSES))
    fit = Fit(idata, model, max_draws, progressbar)
    if max_draws is None:
        fit.thin(int(np.clip(STEP_BUDGET // fit.n_steps, 1, DRAWS)))
    steps = steps_of(fit, sequence)
    if series is None:
        available = readings(fit)
    else:
        available = {getattr(series, "name", None) or "series": _by_step(fit, series)}
    names = choose_channels(available, channels, MOST_CHANNELS)
    require_panels(ax, len(names) + 1)
    probabilities = mean_probabilities(fit, kind)
    shown = fit.among_shown(probabilities)
    path = fewest_errors(fit, probabilities) if kind == "smoothed" else fit.shown[shown.argmax(1)]

    heights = [2.0] * len(names) + [0.8]
    size = (11, sum(heights) + 0.8 + 0.05 * len(fit.shown))
    axes = panels(ax, (len(heights), 1), size, sharex=True, height_ratios=heights)
    time = TimeAxis(fit.timeline.index[steps])
    edges, shares = time.binned(path[steps, None] == fit.shown)
    shades = state_colors(len(fit.shown))[shares.argmax(axis=1)][None] * [1, 1, 1, 0.35]
    # A line through angles would cross the panel wherever they wrap.
    angles = [name for each in fit.spec.emissions if each.is_angle for name in each.channels]
    for panel, name in zip(axes, names, strict=False):
        values = available[name][steps]
        dots = name in angles or len(np.unique(values[:10_000])) <= 12
        time.draw_series(panel, values, dots)
        label_values(panel, fit, name)
        limits = panel.get_ylim()
        panel.pcolormesh(edges, limits, shades, zorder=0, rasterized=True)
        panel.set_ylim(limits)
    time.draw_ribbon(axes[-1], shown[steps])
    time.finish(axes[-1])
    state_legend(axes, fit.shown_states, beside=0, room=6 if names else 3)
    if sequence is not None:
        axes[0].set_title(f"sequence {sequence}")
    elif 1 < len(fit.lengths) <= MOST_NAMED_SEQUENCES:
        _mark_sequences(axes, fit, time)
    return axes


def _by_step(fit: Fit, series: Any) -> np.ndarray:
    """(T,) values of `series` in the order of the steps."""
    values, timeline = floats("series", series), fit.timeline
    reordered = (np.diff(timeline.rows[timeline.rows >= 0]) < 0).any()
    # Sequences that share their stamps have the same index in any order.
    unclear = reordered and not timeline.index.is_unique
    if isinstance(series, pd.Series) and (unclear or not series.index.equals(timeline.index)):
        dated = is_dated(series.index) and is_dated(timeline.index)
        if dated and series.index.is_unique and timeline.index.is_unique:
            places = series.index.get_indexer(timeline.index)
            if (places[timeline.rows >= 0] >= 0).all():
                return np.where(places >= 0, values[places], np.nan)
        if dated or reordered:
            raise ValueError(
                "The index of `series` does not match it to the model's steps. Give it the data's "
                "stamps, or give an array in the order of the steps: by sequence, then by time."
            )
    if values.shape == (fit.n_steps - timeline.ended.sum(),):  # as the data, without the end steps
        values = np.insert(values, np.cumsum(fit.lengths - timeline.ended)[timeline.ended], np.nan)
    check_shape("series", values.shape, (fit.n_steps,))
    return values


def _mark_sequences(axes: np.ndarray, fit: Fit, time: TimeAxis) -> None:
    """Draw a line between sequences, and their ids above the first panel."""
    borders = time.edges[np.append(0, np.cumsum(fit.lengths))]
    for panel in axes:
        for border in borders[1:-1]:
            panel.axvline(border, color="black", linewidth=1.2)
    assert fit.timeline.ids is not None
    top = axes[0].secondary_xaxis("top")
    top.set_xticks((borders[1:] + borders[:-1]) / 2, map(str, fit.timeline.ids))
    top.tick_params(length=0)
