"""Covariates that go round a cycle as the steps pass, such as the time of day."""

from collections.abc import Hashable
from fractions import Fraction
from itertools import count
from typing import NamedTuple

import numpy as np

from pymc_nshmm.posterior.fit import Fit

# A covariate cycles if this share of its changes are alike. Gaps and summer time break the rest.
REGULAR = 0.8
# The relative error with which a period is rounded to whole steps, as 365.25 days are to 365.
ROUNDING = 2e-3
# A smooth cycle has at least this many phases. Answers between two of them are interpolated.
FEWEST_PHASES = 288
# With fewer values, a column that repeats is a switch rather than a clock.
FEWEST_VALUES = 4


class Cycle(NamedTuple):
    """One covariate's cycle, in its encoded values.

    Attributes
    ----------
    name : hashable
    low, period : float
        It runs from `low` to ``low + period``.
    steps, turns : int
        It repeats after K = `steps` steps, in which it goes round `turns` times: 24 steps of five
        hours make five days.
    tread : int
        For how many steps it keeps a value, as a whole hour does in data by the minute.
    offsets : int
        Into how many phases one K-th of the period is divided. A run of K steps meets the phases
        of one offset.
    """

    name: Hashable
    low: float
    period: float
    steps: int
    turns: int
    tread: int
    offsets: int

    def values(self, offsets: np.ndarray) -> np.ndarray:
        """(len(offsets), K) the covariate at each step of the runs with these offsets."""
        places = np.arange(self.steps) * self.turns % self.steps // self.tread * self.tread
        return self.low + self.period * (places + offsets[:, None] / self.offsets) / self.steps

    def locate(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The offset, step and weight of the P phases that stand for each of R values: (R, P)."""
        n_phases = self.steps * self.offsets
        exact = np.round((values[:, None] - self.low) / self.period * n_phases, 6)
        if self.tread > 1:
            phases = exact // self.tread * self.tread + np.arange(self.tread)
            weights = np.full(phases.shape, 1 / self.tread)
        else:
            phases = np.floor(exact) + np.arange(2)
            weights = 1 - np.abs(exact - phases)
        places, offsets = np.divmod(phases.astype(int) % n_phases, self.offsets)
        return offsets, places * pow(self.turns, -1, self.steps) % self.steps, weights


def find_cycle(fit: Fit, name: Hashable, period: float | None = None) -> Cycle | None:
    """An input's cycle; None unless it advances evenly in the data, as a wind direction does not.

    Without a `period` from the caller or the model, the data must show one by wrapping round.
    """
    inputs = fit.spec.inputs
    values, covariate = inputs.values(name), inputs.describe(name)
    if values.shape != (fit.n_steps,) or covariate.is_id:
        return None
    fit.spec.require_data()
    changes = np.diff(values.astype(float))
    changes[np.cumsum(fit.lengths)[:-1] - 1] = np.nan
    are_codes = covariate.levels is not None
    period = period or (None if are_codes else covariate.period)
    if period is None and len(np.unique(values)) >= FEWEST_VALUES:
        rise, fall = _usual(changes[changes > 0]), _usual(-changes[changes < 0], 0.02)
        wraps = rise and fall and fall > 2 * rise and (changes < 0).sum() > 1
        period = rise + fall if wraps else None
    if period is None:
        return None
    changes %= period
    moved = np.flatnonzero(changes > 0)
    rise, tread = _usual(changes[moved]), _usual(np.diff(moved), 0)
    if not rise or not tread or 2 * rise > period:
        return None
    share = rise / tread / period
    fractions = (Fraction(share).limit_denominator(k) for k in count(round(1 / share)))
    turns, steps = next(f for f in fractions if abs(f / share - 1) < ROUNDING).as_integer_ratio()
    is_smooth = tread == 1 and values.dtype.kind == "f" and not are_codes
    offsets = -(-FEWEST_PHASES // steps) if is_smooth else 1
    return Cycle(name, float(np.nanmin(values)), period, steps, turns, int(tread), offsets)


def is_sinusoid(fit: Fit, name: Hashable) -> bool:
    """Whether an input holds a sine wave, which obeys x[t + 1] + x[t - 1] = a x[t] + b, |a| < 2."""
    values, longest = fit.spec.inputs.values(name), fit.lengths.argmax()
    if len(values) != fit.n_steps or fit.lengths[longest] < 12:
        return False
    first = fit.lengths[:longest].sum()
    for x in values[first : first + fit.lengths[longest]].reshape(fit.lengths[longest], -1).T:
        if np.isfinite(x).all() and len(np.unique(x)) > 2:
            (slope, _), misfit, *_ = np.polyfit(x[1:-1], x[2:] + x[:-2], 1, full=True)
            if abs(slope) < 2 - 1e-7 and misfit.sum() < 1e-16 * len(x) * x.var():
                return True
    return False


def _usual(numbers: np.ndarray, tolerance: float = 0.25) -> float:
    """The mean of the numbers that are near their median, or 0 if too many are not."""
    if not numbers.size:
        return 0.0
    near = numbers[np.abs(numbers / np.median(numbers) - 1) <= tolerance]
    return float(near.mean()) if len(near) >= REGULAR * len(numbers) else 0.0
