"""What all pictures share: the states' colours, panels, and a time axis of bounded size."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter, date2num
from matplotlib.patches import Patch

from pymc_nshmm.posterior.fit import Fit

# Okabe and Ito's palette, then five of Paul Tol's: both are made for colour-blind readers.
PALETTE = [
    *("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#D55E00", "#F0E442", "#56B4E9"),
    *("#332288", "#882255", "#999933", "#44AA99", "#888888"),
]
INK = "#222222"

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


def state_legend(ax: Axes, states: pd.Index, beside: str = "upper") -> None:
    """Put a legend of the states to the right of a panel, at its "upper" or "lower" corner."""
    colors = state_colors(len(states))
    patches = [Patch(color=c, label=str(name)) for c, name in zip(colors, states, strict=True)]
    place: dict[str, Any] = {"loc": f"{beside} left"}
    place["bbox_to_anchor"] = (1, 1) if beside == "upper" else (1, 0)
    ax.legend(handles=patches, title="state", frameon=False, ncols=1 + len(states) // 13, **place)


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
            self.x, self.label = np.arange(len(index), dtype=float), "step"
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
