"""A fan of futures."""

from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from matplotlib.axes import Axes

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
from pymc_nshmm.posterior.coordinates import storable_values
from pymc_nshmm.posterior.fit import Fit, MaxDraws, interval
from pymc_nshmm.posterior.forecast import forecast, forecast_name
from pymc_nshmm.posterior.new_steps import NewSteps, items_of
from pymc_nshmm.posterior.readings import readings
from pymc_nshmm.posterior.states import mean_probabilities
from pymc_nshmm.spec.emissions.circular import wrapped
from pymc_nshmm.spec.emissions.emission import Emission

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
    own = NewSteps(fit, steps, [place])
    if ids is not None:
        options |= _for_all_sequences(own, options.get("future"), options.get("group"))
    result = forecast(
        idata, steps, max_draws=max_draws, progressbar=progressbar, model=model, **options
    )
    result = result if ids is None else result.isel(sequence=place)

    seen, stamps = past.stop - past.start, own.stamps
    if stamps is None:
        index = pd.RangeIndex(1 - seen, steps + 1, name="steps ahead")
    else:
        index = fit.timeline.index[past].append(stamps)
    time, heights = TimeAxis(index), [2.6] * len(names) + [0.8]
    size = (10, sum(heights) + 0.8 + 0.05 * len(fit.shown))
    axes = panels(ax, (len(heights), 1), size, sharex=True, height_ratios=heights)
    for name in names:
        (emission,) = (each for each in fit.spec.emissions if name in each.channels)
        draws = _future_channel(fit, emission, result, name).reshape(-1, steps)
        angle = emission.is_angle
        before = available[name][past]
        time.draw_series(axes[0], wrapped(before) if angle else before, dots=angle)
        # Steps are drawn whole, so that a single one shows.
        draws = np.column_stack([draws, draws[:, -1]])
        (_draw_circular_fan if angle else _draw_fan)(axes[0], time.edges[seen:], draws)
        axes[0].legend(title="forecast", frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
        label_values(axes[0], fit, name)
    smoothed = fit.among_shown(mean_probabilities(fit, "smoothed")[past])
    time.draw_ribbon(axes[-1], np.vstack([smoothed, result["probability"]]))
    time.finish(axes[-1])
    state_legend(axes, fit.shown_states, beside=-1, room=4)
    for panel in axes:
        panel.axvline(time.edges[seen], color="black", linewidth=1)
    if ids is not None:
        axes[0].set_title(f"sequence {sequence}")
    return axes


def _for_all_sequences(own: NewSteps, future: Any, group: Any) -> dict[str, Any]:
    """Arguments that hold the drawn sequence's rows alone, rid of the id and stamps of that one."""
    plain: dict[str, Any] = {}
    columns = dict(items_of(future))
    if columns and all(np.shape(values)[:1] == (own.steps,) for values in columns.values()):
        keys = (own.id_name, own.time_name)
        plain["future"] = {k: x for k, x in own.columns(future).items() if k not in keys}
    if isinstance(group, pd.Series) and len(group) == own.steps:
        plain["group"] = np.tile(own.rows("group", group), (len(own.fit.lengths), 1))
    return plain


def _draw_fan(ax: Axes, x: np.ndarray, draws: np.ndarray, labelled: bool = True) -> None:
    """Draw the median and the `BANDS` of (draws, steps) readings as stairs over `x`."""
    for prob, color in BANDS.items():
        low, high = np.quantile(draws, interval(prob), axis=0, method="inverted_cdf")
        label = f"{prob:.0%}" if labelled else None
        ax.fill_between(x, low, high, step="post", color=color, label=label, lw=0, zorder=1 - prob)
    median = np.quantile(draws, 0.5, axis=0, method="inverted_cdf")
    label = "median" if labelled else ""
    ax.step(x, median, "--", where="post", color=INK, linewidth=1, label=label)


def _draw_circular_fan(ax: Axes, x: np.ndarray, draws: np.ndarray) -> None:
    """Take the bands about each step's mean direction; they leave at pi and return at -pi."""
    centres = np.unwrap(np.angle(np.exp(1j * draws).mean(axis=0)))
    unwrapped, circle = centres + wrapped(draws - centres), 2 * np.pi
    for turn in range(int(centres.min() // circle), int(centres.max() // circle) + 2):
        _draw_fan(ax, x, unwrapped - turn * circle, labelled=turn == 0)
    ax.set_ylim(-np.pi, np.pi)
    ax.set_yticks([-np.pi, 0, np.pi], ["−π", "0", "π"])


def _future_channel(fit: Fit, emission: Emission, result: xr.Dataset, name: Any) -> np.ndarray:
    """The forecast of a channel of `readings`, flattened from (chain, draw, step)."""
    if (column := fit.spec.channels.get(name)) is not None:
        values = result[forecast_name(name, fit)].to_numpy().ravel()
        if column.categories is None:
            return values
        return pd.Index(storable_values(column.categories.to_numpy())).get_indexer(values)
    values = result[forecast_name(emission.name, fit)].to_numpy()
    return values.reshape(-1, len(emission.channels))[:, emission.channels.index(name)]
