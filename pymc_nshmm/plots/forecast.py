"""A fan of futures."""

from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from pymc_nshmm.checks import require_count
from pymc_nshmm.plots.canvas import (
    INK,
    TimeAxis,
    choose_channel,
    label_values,
    panels,
    require_panels,
    state_legend,
    steps_of,
)
from pymc_nshmm.posterior.fit import Fit, MaxDraws, interval
from pymc_nshmm.posterior.forecast import forecast, forecast_name
from pymc_nshmm.posterior.future import Future
from pymc_nshmm.posterior.outcomes import outcomes_of, readings
from pymc_nshmm.posterior.states import mean_probabilities

BANDS = {0.9: "#D5D5D5", 0.5: "#A5A5A5"}


def plot_forecast(
    idata: xr.DataTree,
    steps: int,
    *,
    channel: Any = None,
    sequence: Any = None,
    history: int | None = None,
    ax: Any = None,
    max_draws: MaxDraws = None,
    progressbar: bool = True,
    model: pm.Model | None = None,
    **options: Any,
) -> np.ndarray:
    """Draw the last readings and a fan of those to come, over a ribbon of state probabilities.

    Parameters
    ----------
    idata : DataTree
    steps : int
        How far to look.
    channel : optional
        By default the first.
    sequence : hashable, optional
        The id of a sequence; by default the first.
    history : int, optional
        Past steps to show; by default twice `steps`.
    ax : pair of Axes, optional
    max_draws, progressbar, model
        As in `state_probabilities`.
    **options
        Passed to `forecast`, such as `future`, `group` and `observations`.

    Returns
    -------
    ndarray of Axes
        The fan, if readings are forecast, and the ribbon.

    Examples
    --------
    >>> plot_forecast(idata, 48, model=model)  # doctest: +SKIP
    """
    require_count(steps, "steps", 1)
    history = 2 * steps if history is None else history
    require_count(history, "history", 1)
    fit = Fit(idata, model, max_draws, progressbar)
    ids = fit.timeline.ids
    sequence = ids[0] if sequence is None and ids is not None else sequence
    whole, place = steps_of(fit, sequence), 0 if ids is None else fit.sequence_number(sequence)
    past = slice(max(whole.start, whole.stop - history), whole.stop)
    available = readings(fit) if options.get("observations", True) else {}
    names = choose_channel(available, channel)
    require_panels(ax, len(names) + 1)
    result = forecast(
        idata, steps, max_draws=max_draws, progressbar=progressbar, model=model, **options
    )
    result = result if ids is None else result.isel(sequence=place)

    seen, stamps = past.stop - past.start, Future(fit, steps, None, None).stamps()
    if stamps is None:
        index = pd.RangeIndex(1 - seen, steps + 1, name="steps ahead")
    else:
        index = fit.timeline.index[past].append(stamps[place * steps :][:steps])
    time, heights = TimeAxis(index), [2.6] * len(names) + [0.8]
    axes = panels(
        ax, (len(heights), 1), (10, sum(heights) + 0.8), sharex=True, height_ratios=heights
    )
    for name in names:
        draws = _future_channels(fit, result)[name].reshape(-1, steps)
        time.draw_series(axes[0], available[name][past])
        # Steps are drawn whole, so that a single one shows.
        x, draws = time.edges[seen:], np.column_stack([draws, draws[:, -1]])
        for prob, color in BANDS.items():
            low, high = np.quantile(draws, interval(prob), axis=0, method="inverted_cdf")
            axes[0].fill_between(x, low, high, step="post", color=color, label=f"{prob:.0%}", lw=0)
        median = np.quantile(draws, 0.5, axis=0, method="inverted_cdf")
        axes[0].step(x, median, "--", where="post", color=INK, linewidth=1, label="median")
        axes[0].legend(title="forecast", frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
        label_values(axes[0], fit, name)
    smoothed = mean_probabilities(fit, "smoothed")[past]
    time.draw_ribbon(axes[-1], np.vstack([smoothed, result["probability"]]))
    time.finish(axes[-1])
    state_legend(axes[-1], fit.states, beside="lower")
    for panel in axes:
        panel.axvline(time.edges[seen], color="black", linewidth=1)
    if ids is not None:
        axes[0].set_title(f"sequence {sequence}")
    return axes


def _future_channels(fit: Fit, result: xr.Dataset) -> dict[Any, np.ndarray]:
    """The forecast by the channels of `readings`, each flattened from (chain, draw, step)."""

    def flat(name: Any) -> np.ndarray:
        return result[forecast_name(name, fit)].to_numpy().ravel()

    if fit.built is not None:
        return {c.name: c.encode(pd.Series(flat(c.name))) for c in fit.built.recipe.channels}
    channels: dict[Any, np.ndarray] = {}
    for outcome in outcomes_of(fit):
        columns = flat(outcome.name).reshape(-1, len(outcome.channel_names)).T
        channels |= dict(zip(outcome.channel_names, columns, strict=True))
    return channels
