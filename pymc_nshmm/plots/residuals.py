"""Three views of the pseudo-residuals."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from scipy import stats

from pymc_nshmm.plots.canvas import (
    INK,
    MOST_BINS,
    TimeAxis,
    choose_channel,
    panels,
    require_panels,
)
from pymc_nshmm.posterior.residuals import pseudo_residuals

BAND: dict[str, Any] = {"color": "#DDDDDD", "linewidth": 0, "zorder": 0}
MOST_LAGS = 40


def plot_residuals(
    idata: xr.DataTree, *, channel: Any = None, ax: Any = None, **options: Any
) -> np.ndarray:
    """Draw the pseudo-residuals over time, against normal quantiles, and their autocorrelation.

    Under the model, each point has a 95% chance of lying in the grey band.

    Parameters
    ----------
    idata : DataTree
    channel : optional
        By default the first.
    ax : sequence of three Axes, optional
    **options
        Passed to `pseudo_residuals`, such as `max_draws` and `model`.

    Returns
    -------
    ndarray of Axes

    Examples
    --------
    >>> plot_residuals(idata, model=model)  # doctest: +SKIP
    """
    require_panels(ax, 3)
    residuals, label = pseudo_residuals(idata, **options), "residual"
    if "channel" in residuals.dims:
        (name,) = choose_channel(residuals.indexes["channel"], channel)
        place = residuals.indexes["channel"].tolist().index(name)
        residuals, label = residuals.isel(channel=place), f"residual of {name}"
    elif channel is not None:
        asked = channel if isinstance(channel, list) else [channel]
        choose_channel([residuals.attrs["channel"]], [str(name) for name in asked])
    infinite = np.isinf(residuals.to_numpy())
    values = np.where(infinite, np.nan, residuals)
    axes = panels(ax, (1, 3), (12, 3.2), width_ratios=[2, 1, 1])

    time = TimeAxis(residuals.indexes["time"].rename(residuals["time"].attrs.get("long_name")))
    axes[0].axhspan(-1.96, 1.96, **BAND)
    time.draw_series(axes[0], values, dots=True)
    if infinite.any():
        axes[0].vlines(time.x[infinite], 0, 1, "#D55E00", transform=axes[0].get_xaxis_transform())
        axes[0].set_title(f"{infinite.sum()} infinite, marked by lines")
    time.finish(axes[0])
    axes[0].set_ylabel(label)
    _draw_quantiles(axes[1], np.sort(values[~np.isnan(values)]))
    sequences = np.asarray(residuals.coords.get("sequence", np.zeros(len(values))))
    _draw_autocorrelation(axes[2], values, np.unique(sequences, return_inverse=True)[1])
    return axes


def _draw_quantiles(ax: Axes, ordered: np.ndarray) -> None:
    """Draw sorted residuals against normal quantiles, with a pointwise 95% band.

    The k-th of n sorted uniforms is Beta(k, n + 1 - k), which gives the band.
    """
    n = len(ordered)
    ranks = np.arange(1, n + 1)
    if n > MOST_BINS:
        # Evenly spaced along the axis, so the tails keep every point.
        shown = stats.norm.cdf(np.linspace(-6, 6, MOST_BINS))
        ranks = np.unique(np.ceil(n * shown).astype(int))
    expected = stats.norm.ppf((ranks - 0.5) / n)
    low, high = stats.norm.ppf(stats.beta.ppf([[0.025], [0.975]], ranks, n + 1 - ranks))
    ax.fill_between(expected, low, high, **BAND)
    ax.plot(expected, ordered[ranks - 1], ".", color=INK, markersize=2.5)
    ax.set(xlabel="normal quantile", ylabel="sorted residual")


def _draw_autocorrelation(ax: Axes, values: np.ndarray, sequences: np.ndarray) -> None:
    """Draw the autocorrelation of (T,) residuals, from pairs within one of the (T,) sequences."""
    standard = (values - np.nanmean(values)) / np.nanstd(values)
    lags = np.arange(1, np.clip(len(values) // 4, 1, MOST_LAGS) + 1)
    sums, pairs = np.zeros((2, len(lags)))
    for lag in lags:
        products = (standard[lag:] * standard[:-lag])[sequences[lag:] == sequences[:-lag]]
        sums[lag - 1], pairs[lag - 1] = np.nansum(products), np.isfinite(products).sum()
    pairs[pairs == 0] = np.nan
    ax.fill_between(lags, -1.96 / np.sqrt(pairs), 1.96 / np.sqrt(pairs), **BAND)
    ax.vlines(lags, 0, sums / pairs, color=INK)
    ax.axhline(0, color=INK, linewidth=0.5)
    ax.set(xlabel="lag (steps)", ylabel="autocorrelation")
    ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
