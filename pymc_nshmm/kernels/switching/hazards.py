"""The unshifted odds of leaving a stay, h(d) / (1 - h(d)) = P(d) / S(d + 1), by its age d.

They are wide numbers, or inf where the stay must end. In a plain HMM they are 1 / A[i, i], and the
rest of the row serves as weights.
"""

import numpy as np

from pymc_nshmm.kernels.fast.durations import (
    PMF,
    SURVIVAL,
    fill_table,
    limiting_ratio,
    table_width,
)
from pymc_nshmm.kernels.fast.gradient import durations_gradient
from pymc_nshmm.kernels.fast.parameters import GEOMETRIC, MINIMUM, Parameters, absorbing
from pymc_nshmm.kernels.fast.wide import from_float, from_log, less, over, to_float
from pymc_nshmm.kernels.jit import inlined, kernel, loop, maker, stage
from pymc_nshmm.kernels.switching.arithmetic import LARGEST_ODDS
from pymc_nshmm.kernels.switching.far_ages import hazard_logit
from pymc_nshmm.kernels.switching.weibull import (
    fill_weibull_odds,
    has_closed_form,
    weibull_gradient,
)

# An expected count below this is far within a gradient's error, and not worth a table's column.
NO_COUNT = 1e-13


@maker
def fresh(p: Parameters) -> Parameters:
    """The chain with fresh first stays, whose duration tables leave out the costly mean stay."""
    return Parameters(*p[:7], np.bool_(False), *p[8:])  # type: ignore[arg-type]


@loop
def constant_hazard(p: Parameters, state: int) -> bool:
    """Whether a stay's age changes neither when it ends nor where it goes.

    The families decide, not their values: a Weibull of shape 1 needs ages for its gradient.
    """
    geometric = p.families[state, GEOMETRIC] != 0 and p.weights.shape[1] == 1
    return p.markov or geometric or absorbing(p.weights, state)


@kernel
def fill_odds(p: Parameters, state: int, row: np.ndarray, odds: np.ndarray) -> None:
    """Fill `odds`, (D,), for a state whose durations have the parameters `row`, (P,)."""
    width = 1 if constant_hazard(p, state) else odds.size
    if has_closed_form(p, state, row, width):
        fill_weibull_odds(row[0], row[1], odds[:width])
    else:
        table = np.empty((3, table_width(fresh(p), width + 1)))
        fill_table(fresh(p), state, row, table)
        for d in range(width):
            longer = table[SURVIVAL, d + 1]
            odds[d] = np.inf if longer == 0 else over(table[PMF, d], longer)
    for d in range(width, odds.size):
        odds[d] = odds[0]


@kernel
def fresh_gradient(p: Parameters, stays: np.ndarray) -> np.ndarray:
    """`durations_gradient` for counts `stays`, (G, N, 3, D), of fresh stays; they are spoilt."""
    gradient = np.zeros(p.durations.shape)
    for g in range(stays.shape[0]):
        for i in range(stays.shape[1]):
            row, counts = p.durations[g, i], stays[g, i]
            if has_closed_form(p, i, row, counts.shape[1]):
                gradient[g, i, 0], gradient[g, i, 1] = weibull_gradient(row[0], row[1], counts)
                counts[:] = 0.0
    flat, others = gradient.reshape(-1), durations_gradient(fresh(p), stays).reshape(-1)
    for k in range(flat.size):
        flat[k] += others[k]
    return gradient


@kernel
def odds_table(p: Parameters, wanted: int) -> np.ndarray:
    """(G, N, D) odds at ages 1 to `wanted`, or to the cap. A plain HMM's G is that of `weights`."""
    groups = p.weights.shape[0] if p.markov else p.durations.shape[0]
    odds = np.zeros((groups, p.initial.shape[1], min(wanted, p.cap)))
    for i in range(odds.shape[1]):
        if p.markov:
            for g in range(groups):
                stay = from_float(p.weights[g, 0, i, i])
                odds[g, i, 0] = np.inf if stay == 0 else over(1.0, stay)
        elif not absorbing(p.weights, i):
            for g in range(groups):
                fill_odds(p, i, p.durations[g, i], odds[g, i])
    return odds


@stage
def fill_least_odds(p: Parameters, odds: np.ndarray, least: np.ndarray) -> None:
    """Fill `least`, (N, D), with a lower bound on `odds` in any group, from each age on for ever.

    No named family's hazard dips between two ages, so past the table it is least at an end.
    """
    groups, states, width = odds.shape
    for i in range(states):
        lowest = np.inf
        if width < p.cap and not constant_hazard(p, i):
            for g in range(groups):
                ratio = limiting_ratio(p.families[i, 0], p.durations[g, i])
                lowest = min(lowest, 1 / ratio - 1 if ratio > 0 else np.inf)
        lowest = lowest if lowest == np.inf else from_float(lowest)
        for d in range(width - 1, -1, -1):
            for g in range(groups):
                lowest = odds[g, i, d] if less(odds[g, i, d], lowest) else lowest
            least[i, d] = lowest


@stage
def clip_to_floats(odds: np.ndarray) -> None:
    """Turn a vector of wide `odds` into floats, in place."""
    for k in range(odds.size):
        if odds[k] < 0:
            value = min(to_float(odds[k]), LARGEST_ODDS)
            odds[k] = value if value > 1 / LARGEST_ODDS else 0.0


@inlined
def odds_at(p: Parameters, odds: np.ndarray, g: int, state: int, age: int) -> float:
    """The odds at any age. With a cap, the table `odds` must reach this age or the cap."""
    if age <= odds.shape[2]:
        return odds[g, state, age - 1]
    if age > p.cap or constant_hazard(p, state):
        return odds[g, state, odds.shape[2] - 1]
    if age < p.families[state, MINIMUM]:
        return 0.0
    family, shift = p.families[state, 0], p.families[state, 1]
    logit = hazard_logit(family, shift, p.durations[g, state], float(age))
    return from_log(logit) if logit < np.inf else np.inf
