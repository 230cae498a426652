"""Held-out scores against the number of states."""

from typing import Any

import pandas as pd
from matplotlib.axes import Axes

from pymc_nshmm.plots.canvas import DATA, INK, panels, require_panels


def plot_comparison(table: pd.DataFrame, *, ax: Any = None) -> Axes:
    """Draw how far each number of states scores below the best, with two standard errors.

    Parameters
    ----------
    table : DataFrame
        From `compare_states`.
    ax : Axes, optional

    Returns
    -------
    Axes

    Examples
    --------
    >>> plot_comparison(compare_states(frame, range(1, 7)))  # doctest: +SKIP
    """
    if not isinstance(table, pd.DataFrame) or not {"difference", "difference_se"} <= set(table):
        raise ValueError("`table` must be the DataFrame that compare_states returned.")
    require_panels(ax, 1)
    (ax,), table = panels(ax, (1, 1), (5.5, 3.4)), table.sort_index()
    ax.axhline(0, color=DATA, zorder=0)
    style = {"color": INK, "marker": "o", "markersize": 4, "linewidth": 1, "capsize": 3}
    ax.errorbar(table.index, table["difference"], 2 * table["difference_se"], **style)
    ax.set(
        xticks=table.index,
        xlabel="number of states",
        ylabel="held-out score less the best (nats)",
    )
    ax.set_title("Bars span two standard errors each way", fontsize="medium")
    return ax
