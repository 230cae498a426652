"""The covariates that nobody need give at new steps: the clock, and cycles that advance evenly."""

from collections.abc import Iterable
from fractions import Fraction
from math import lcm
from typing import Any

import numpy as np
import pandas as pd

from pymc_nshmm.posterior.fit import Fit
from pymc_nshmm.posterior.new_steps import NewSteps
from pymc_nshmm.spec.inputs import Rows
from pymc_nshmm.spec.spacing import step_span

# The time after which each reading of the clock comes round again.
REPEATS_AFTER = {
    "hour": pd.Timedelta(days=1),
    "time_of_day": pd.Timedelta(days=1),
    "day_of_week": pd.Timedelta(days=7),
    "day_of_year": pd.Timedelta(days=365),
}
# A period that is no whole number of steps is gone through up to this often before it repeats.
MOST_TURNS = 64
# Cycles are not combined into one that is longer than this, unless one of them is.
LONGEST_CYCLE = 20_000


def implied_covariates(new_steps: NewSteps) -> Rows:
    """Their encoded values at the new steps, sequence by sequence."""
    inputs, rows = new_steps.fit.spec.inputs, {}
    since = np.tile(1 + np.arange(new_steps.steps), len(new_steps.sequences))
    for name in inputs.names:
        if (covariate := inputs.describe(name)).tick:
            last = new_steps.carried_on(inputs.values(name))
            rows[name] = covariate.carried_forward(last, since)
    if inputs.of_clock and new_steps.stamps is not None:
        rows |= inputs.from_stamps(new_steps.stamps)
    return rows


def cycle_length(fit: Fit, names: Iterable[Any], steps: int) -> int:
    """A multiple of `steps` after which those of these inputs that are implied repeat too."""
    inputs, lengths = fit.spec.inputs, [steps]
    for name in names:
        if name in inputs.of_clock and (timeline := fit.timeline.with_step()) is not None:
            period = REPEATS_AFTER[name] / step_span(timeline.index, timeline.step, over=60)
        elif (covariate := inputs.describe(name)).tick and covariate.period:
            period = abs(covariate.period / covariate.tick)
        else:
            continue
        lengths.append(max(Fraction(period).limit_denominator(MOST_TURNS).numerator, 1))
    if (common := lcm(*lengths)) <= LONGEST_CYCLE:
        return common
    # Whole turns of the shortest cycles keep those in phase, and cut only the longest short.
    turn = min(length for length in lengths if length > 1)
    return -(-max(lengths) // turn) * turn
