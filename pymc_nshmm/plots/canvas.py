"""What all pictures share: the states' colours, panels, and a time axis of bounded size."""

from collections.abc import Hashable
from math import ceil
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter, date2num
from matplotlib.patches import Patch
from matplotlib.ticker import NullFormatter, StrMethodFormatter
from matplotlib.transforms import offset_copy

from pymc_nshmm.posterior.fit import Fit

# Okabe and Ito's palette, then five of Paul Tol's: both are made for colour-blind readers.
PALETTE = [
    *("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#D55E00", "#F0E442", "#56B4E9"),
    *("#332288", "#882255", "#999933", "#44AA99", "#888888"),
]
INK, DATA = "#222222", "#CCCCCC"
# Inches that a letter and a line of a legend take, at matplotlib's default size of text.
LETTER, LEGEND_ROW = 0.08, 0.22

# Longer series are drawn in this many bins, about two to a pixel.
MOST_BINS = 2000


def state_colors(n_states: int) -> np.ndarray:
    """The (N, 4) RGBA colours that every plot gives to states 0 to N - 1.

    Examples
    --------
    >>> state_colors(3).shape
    (3, 4)
    """
    if n_states <= len(PALETTE):
        return to_rgba_array(PALETTE[:n_states])
    return colormaps["viridis"](np.linspace(0, 1, n_states))


def panels(axes: Any, shape: tuple[int, int], size: tuple[float, float], **options: Any) -> Any:
    """A flat array of the user's axes, or of new ones."""
    if axes is None:
        # Importing pyplot is slow, and most programs that import this package draw nothing.
        from matplotlib import pyplot

        _, axes = pyplot.subplots(*shape, figsize=size, layout="constrained", **options)
        for ax in np.ravel(axes):
            ax.spines[["top", "right"]].set_visible(False)
    return np.ravel(axes)


def require_panels(axes: Any, count: int) -> None:
    """Raise if the user gave axes, but not this many."""
    if axes is not None and np.size(axes) != count:
        raise ValueError(f"This picture needs {count} axes, but `ax` has {np.size(axes)}.")


def grid_of_panels(
    axes: Any, count: int, most_columns: int, each: tuple[float, float]
) -> np.ndarray:
    """The user's `count` axes, or new ones in even rows, each of this size in inches."""
    require_panels(axes, count)
    rows = ceil(count / most_columns)
    columns = ceil(count / rows)
    each = each if count > 1 else (1.3 * each[0], 1.15 * each[1])
    made = panels(axes, (rows, columns), (1 + each[0] * columns, 0.4 + each[1] * rows))
    for spare in made[count:]:
        spare.remove()
    return made[:count]


def state_patches(states: pd.Index, titled: bool = False) -> list[Patch]:
    """A legend's entry for each state. Numbers get the word "state", unless the legend has it."""
    prefix = "state " if states.dtype.kind in "iu" and not titled else ""
    pairs = zip(state_colors(len(states)), states, strict=True)
    return [Patch(color=color, label=f"{prefix}{name}") for color, name in pairs]


def state_legend(axes: np.ndarray, states: pd.Index, beside: int, room: int) -> None:
    """Put a legend of the states to the right of one of a column of panels.

    With more states than that panel has `room` for, it goes under the last, in rows. Beside a
    panel it would push the panels apart and flatten them.
    """
    patches = state_patches(states, titled=len(states) <= room)
    if len(states) <= room:
        place: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1)}
        axes[beside].legend(handles=patches, title="state", frameon=False, **place)
        return
    last, figure = axes[-1], axes[-1].get_figure(root=True)
    columns, _ = _legend_shape(patches, figure.get_figwidth() * last.get_position().width)
    below_labels = offset_copy(last.transAxes, figure, y=-32, units="points")
    place = {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "bbox_transform": below_labels}
    last.legend(handles=patches, frameon=False, ncols=columns, **place)


def grid_legend(axes: np.ndarray, handles: list[Any], own_figure: bool) -> None:
    """One legend for a grid of panels: under them all, or beside the last of the user's axes."""
    if not own_figure:
        axes[-1].legend(handles=handles, frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
        return
    figure = axes[0].figure
    columns, rows = _legend_shape(handles, figure.get_figwidth())
    figure.legend(handles=handles, frameon=False, loc="outside lower center", ncols=columns)
    figure.set_figheight(figure.get_figheight() + LEGEND_ROW * rows)


def label_ticks(ax: Axes, labels: Any, width: float) -> None:
    """Label the places 0, 1, ... of a horizontal axis, slanted if `width` inches are too few."""
    names = [str(label) for label in labels]
    crowded = len(names) * (1 + max(map(len, names))) * LETTER > width
    style: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
    stride = ceil(len(names) * LEGEND_ROW * 0.8 / width)
    ax.set_xticks(range(0, len(names), stride), names[::stride], **(style if crowded else {}))


def log_axis(ax: Axes, which: str) -> None:
    """Make the "x" or "y" axis logarithmic, with plain numbers at its ticks."""
    ax.set(**{f"{which}scale": "log"})
    axis = ax.xaxis if which == "x" else ax.yaxis
    axis.set_major_formatter(StrMethodFormatter("{x:,g}"))
    axis.set_minor_formatter(NullFormatter())


def _legend_shape(handles: list[Any], width: float) -> tuple[int, int]:
    """The columns and rows of a legend that is at most `width` inches wide."""
    entry = 0.7 + LETTER * max(len(handle.get_label()) for handle in handles)
    rows = ceil(len(handles) / max(int(width / entry), 1))
    return ceil(len(handles) / rows), rows


def steps_of(fit: Fit, sequence: Any) -> slice:
    """The steps of one sequence, given by its id; all steps for None."""
    if sequence is None:
        return slice(0, fit.n_steps)
    place = fit.sequence_number(sequence)
    return slice(int(fit.lengths[:place].sum()), int(fit.lengths[: place + 1].sum()))


def choose_channels(available: Any, channels: Any, most: int) -> list[Hashable]:
    """The names that the user asked for, checked; by default the first `most` available."""
    if channels is None:
        return list(available)[:most]
    names = channels if isinstance(channels, list) else [channels]
    if unknown := [name for name in names if name not in available]:
        raise ValueError(f"There are no channels {unknown}. Choose from {list(available)}.")
    return names


def choose_channel(available: Any, channel: Any) -> list[Hashable]:
    """For a picture of one channel: a list of it, which is empty if there is none to draw."""
    names = choose_channels(available, channel, 1)
    if channel is not None and len(names) != 1:
        raise ValueError(f"`channel` must name one channel, not {channel}. Draw each in turn.")
    return names


def label_values(ax: Axes, fit: Fit, channel: Hashable) -> None:
    """Name the vertical axis after a channel, and its ticks after the channel's labels."""
    ax.set_ylabel(str(channel))
    column = fit.spec.channels.get(channel)
    if column is not None and column.categories is not None:
        ax.set_yticks(range(len(column.categories)), map(str, column.categories))


class TimeAxis:
    """Where steps go on the horizontal axis: at their stamps if those increase, else in turn."""

    def __init__(self, index: pd.Index) -> None:
        self.label = "time" if index.name is None else str(index.name)
        if isinstance(index, pd.PeriodIndex):
            index = index.to_timestamp()
        ordered = index.dtype.kind in "iufmM" and index.is_monotonic_increasing and index.is_unique
        self.dates, self.zone = ordered and index.dtype.kind == "M", getattr(index, "tz", None)
        if not ordered:
            self.x, self.label = np.arange(len(index), dtype=float), "time step"
        elif self.dates:
            self.x = date2num((index.tz_convert(None) if self.zone else index).to_numpy())
        elif index.dtype.kind == "m":
            self.x, self.label = index.total_seconds().to_numpy(), f"{self.label} (s)"
        else:
            self.x = index.to_numpy(float)
        half = np.median(np.diff(self.x)) / 2 if len(self.x) > 1 else 0.5
        self.edges = np.r_[self.x[0] - half, (self.x[1:] + self.x[:-1]) / 2, self.x[-1] + half]

    def binned(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The edges of at most `MOST_BINS` bins, and the mean of the rows in each."""
        cuts = _cuts(len(rows))
        totals = np.add.reduceat(rows, cuts[:-1], dtype=float)
        return self.edges[cuts], totals / np.diff(cuts)[:, None]

    def draw_series(self, ax: Axes, values: np.ndarray, dots: bool = False) -> None:
        """Draw readings from the first step on; a long series as each bin's range."""
        if len(values) <= 2 * MOST_BINS:
            x, present = self.x[: len(values)], np.pad(~np.isnan(values), 1)
            alone = dots | ~(present[:-2] | present[2:])
            ax.plot(x[alone], values[alone], ".", color=INK, markersize=2.5)
            if not dots:
                ax.plot(x, values, color=INK, linewidth=0.8)
            return
        cuts = _cuts(len(values))
        low, high = (extreme.reduceat(values, cuts[:-1]) for extreme in (np.fmin, np.fmax))
        ax.fill_between(self.x[cuts[:-1]], low, high, color=INK, alpha=0.75, linewidth=0.4)

    def draw_ribbon(self, ax: Axes, probabilities: np.ndarray) -> None:
        """Stack the (steps, N) probabilities of the states."""
        edges, means = self.binned(probabilities)
        colors = state_colors(means.shape[1])
        ax.stackplot(edges, np.vstack([means, means[-1]]).T, colors=colors, step="post", lw=0)
        ax.set(ylim=(0, 1), yticks=[0, 1], ylabel="P(state)")

    def finish(self, ax: Axes) -> None:
        """Set the limits, label and ticks of the time axis."""
        ax.set(xlim=self.edges[[0, -1]], xlabel=self.label)
        if self.dates:
            locator = AutoDateLocator(tz=self.zone)
            ax.xaxis.set_major_locator(locator)
            ax.xaxis.set_major_formatter(ConciseDateFormatter(locator, tz=self.zone))


def _cuts(steps: int) -> np.ndarray:
    """The first step of each of at most `MOST_BINS` even bins, and then `steps`."""
    return np.linspace(0, steps, min(steps, MOST_BINS) + 1).round().astype(int)
