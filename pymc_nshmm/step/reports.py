"""What a chain says when it ends, and what the chains say together.

Chains run in separate processes, and PyMC logs a draw's `warning` in the parent. So each chain's
last draw carries a report, which is compared with the others when the parent reads it.
"""

from functools import cached_property
from itertools import combinations
from typing import NamedTuple

import numpy as np
from pymc.stats.convergence import SamplerWarning, WarningType

BATCHES = 10
FEWEST_DRAWS = 100


class Summary(NamedTuple):
    chain: int
    log_density: float
    error: float
    pressing: float  # the share of draws with a stay near the cap
    renumbered: float  # the share of draws whose states would match the pivot better if renumbered


class Log:
    """What one chain notes of the draws that it keeps."""

    def __init__(self) -> None:
        self.densities: list[float] = []
        self.pressing: list[bool] = []
        self.renumbered: list[bool] = []

    def summary(self, chain: int) -> Summary:
        if len(self.densities) < FEWEST_DRAWS:
            error = np.std(self.densities) or np.inf
        else:
            means = [batch.mean() for batch in np.array_split(self.densities, BATCHES)]
            error = np.std(means, ddof=1) / BATCHES**0.5
        figures = (
            np.mean(self.densities),
            error,
            np.mean(self.pressing),
            np.mean(self.renumbered or 0),
        )
        return Summary(chain, *map(float, figures))


_finished: dict[str, list[Summary]] = {}


class ChainReport(SamplerWarning):
    def __init__(self, run: str, chains: int, summary: Summary, cap: int) -> None:
        self.kind, self.run, self.chains = WarningType.CONVERGENCE, run, chains
        self.summary, self.cap = summary, cap

    @property
    def level(self) -> str:
        return "warn" if self.message else "debug"

    @cached_property
    def message(self) -> str:
        summaries = _finished.setdefault(self.run, [])
        summaries.append(self.summary)
        if len(summaries) < self.chains:
            return ""
        summaries = sorted(_finished.pop(self.run))
        return " ".join(
            filter(None, [_modes(summaries) or _labels(summaries), _cap(summaries, self.cap)])
        )


def _modes(summaries: list[Summary]) -> str:
    if not any(
        abs(a.log_density - b.log_density) > max(2.0, 5 * np.hypot(a.error, b.error))
        for a, b in combinations(summaries, 2)
    ):
        return ""
    densities = [summary.log_density for summary in summaries]
    return (
        "The chains ended in different modes, so do not pool them. Their mean log densities are "
        f"{', '.join(f'{density:.1f}' for density in densities)}. Keep the highest with "
        f"idata.sel(chain=[{np.argmax(densities)}]) and run more chains to see whether it recurs; "
        "or help the model with fewer states, tighter priors or `known_states`."
    )


def _cap(summaries: list[Summary], cap: int) -> str:
    share = np.mean([summary.pressing for summary in summaries])
    if share < 0.25:
        return ""
    return (
        f"Stays press on the cap of {cap} steps in {share:.0%} of draws, so longer ones may have "
        "been cut in two. Raise `max_duration` or leave it out, or widen the table of durations."
    )


def _labels(summaries: list[Summary]) -> str:
    if np.mean([summary.renumbered for summary in summaries]) < 0.1:
        return ""
    return (
        "States traded labels within or between chains, which spoils R-hat and summaries. Use "
        "idata = pymc_nshmm.relabel(idata), which needs each parameter to be one variable with a "
        "state axis; or fit fewer states, or tell them apart with priors."
    )
