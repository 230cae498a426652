"""The tables that every recursion reads, built from a chain's parameters."""

from typing import NamedTuple

import numpy as np
from numba.extending import register_jitable

from pymc_nshmm.kernels.fast.convolution import EPOCH, EPOCH_MIN_STAYS, TIME_BLOCK
from pymc_nshmm.kernels.fast.durations import (
    PMF,
    RESIDUAL,
    SURVIVAL,
    fill_table,
    limiting_ratio,
    table_width,
)
from pymc_nshmm.kernels.fast.padding import aligned_zeros
from pymc_nshmm.kernels.fast.parameters import (
    NO_CAP,
    Parameters,
    absorbing,
    group_at,
    longest_sequence,
)
from pymc_nshmm.kernels.fast.wide import TINY, from_float, less, over, plus, times
from pymc_nshmm.kernels.jit import inlined, kernel, loop
from pymc_nshmm.upstream.simd import SIMD_WIDTH

ENVELOPE = 2  # the row of `padded` after PMF and SURVIVAL


class Tables(NamedTuple):
    """A state without memory, Markov or absorbing, has stays of one step that may repeat."""

    initial: np.ndarray  # (G, N), wide; over the mean stay if the first is ongoing
    weights: np.ndarray  # (G, A, N, N), plain floats
    stays: np.ndarray  # (G, N, 3, D), wide: see `durations`
    padded: np.ndarray  # (G, N, 3, padded_width(D)), floats; age 1 is at column TIME_BLOCK
    envelope: np.ndarray  # (G, N, D), wide: see `_fill_envelope`
    reach: np.ndarray  # (G, N), the longest possible stay, or NO_CAP if past the table
    group: np.ndarray  # this and the rest are as in `Parameters`
    bounds: np.ndarray
    ongoing: bool
    markov: bool


@loop
def _fill_envelope(pmf: np.ndarray, limit: float, weight_ages: int, envelope: np.ndarray) -> None:
    """Fill `envelope`, (D,), with the curve Q by which pruning weights a stay of each age.

    Q(d + 1) / Q(d) is the largest P(a + 1) / P(a) at any age a >= d, where P is `pmf` and `limit`
    bounds that ratio past the table. So Q is log-concave, and no future favours an old stay over a
    younger one by more than their ratio of Q. Q is scaled to a maximum of 1.

    Q is zero where no such bound holds, so that a stay of that age is neither dropped nor a reason
    to drop another: up to the last age at which P is zero, and at the ages below `weight_ages`,
    which leave by weights of their own.
    """
    # Going from old to young, Q grows by the reciprocal of the slope: a product is the faster.
    growth = over(1.0, from_float(limit)) if limit > 0 else 0.0  # 0 stands for no limit yet
    top = 1.0
    envelope[pmf.size - 1] = 1.0
    for d in range(pmf.size - 1, 0, -1):
        if pmf[d - 1] == 0:
            break  # after a gap, which may end past the table, a stay can regain without bound
        ratio = over(pmf[d - 1], pmf[d])
        if growth == 0 or (ratio != 0 and less(ratio, growth)):
            growth = ratio
        envelope[d - 1] = times(envelope[d], growth)
        top = envelope[d - 1] if less(top, envelope[d - 1]) else top
    scale = over(1.0, top)
    for d in range(pmf.size):
        envelope[d] = times(envelope[d], scale) if d + 1 >= weight_ages else 0.0


@register_jitable
def whole_width(p: Parameters) -> int:
    """The number of columns that covers every stay the sequences could hold."""
    return min(p.cap, longest_sequence(p.bounds))


@register_jitable
def padded_width(width: int) -> int:
    """The columns of `Tables.padded`: enough zeros on both sides for whole vectors and epochs."""
    return (
        (width // SIMD_WIDTH + 1) * SIMD_WIDTH
        + 3 * TIME_BLOCK
        + (2 * EPOCH if width > EPOCH_MIN_STAYS else 0)
    )


@kernel
def build_tables(p: Parameters, wanted: int) -> Tables:
    """The tables of a chain, with `wanted` columns if a stay can be that long.

    They are wider where `table_width` says so.
    """
    groups, states = p.durations.shape[0], p.initial.shape[1]
    width = table_width(p, min(wanted, whole_width(p)))
    weights = p.weights.copy()
    stays = np.zeros((groups, states, 3, width))
    room = padded_width(width)
    padded = aligned_zeros(groups * states * 3 * room).reshape(groups, states, 3, room)
    envelope = np.zeros((groups, states, width))
    reach = np.ones((groups, states), np.int64)
    for i in range(states):
        memoryless = p.markov or absorbing(p.weights, i)
        if memoryless and not p.markov:
            for g in range(weights.shape[0]):
                for age in range(weights.shape[1]):
                    weights[g, age, i, i] = 1.0
        for g in range(groups):
            table = stays[g, i]
            if memoryless:
                table[PMF, 0] = table[SURVIVAL, 0] = table[RESIDUAL, 0] = 1.0
            else:
                fill_table(p, i, p.durations[g, i], table)
            last = 1
            for d in range(width):
                last = d + 1 if table[SURVIVAL, d] != 0 else last
                for kind in (PMF, SURVIVAL):
                    padded[g, i, kind, TIME_BLOCK + d] = max(table[kind, d], 0.0)
            bounded = memoryless or last < width or width >= p.cap
            reach[g, i] = last if bounded else NO_CAP
            limit = 0.0 if bounded else limiting_ratio(p.families[i, 0], p.durations[g, i])
            _fill_envelope(table[PMF, :last], limit, weights.shape[1], envelope[g, i])
            for d in range(last):
                padded[g, i, ENVELOPE, TIME_BLOCK + d] = max(envelope[g, i, d], TINY)

    initial = np.empty((max(p.initial.shape[0], groups if p.ongoing else 1), states))
    for g in range(initial.shape[0]):
        for i in range(states):
            mean = stays[min(g, groups - 1), i, RESIDUAL, 0] if p.ongoing else 1.0
            initial[g, i] = over(from_float(p.initial[min(g, p.initial.shape[0] - 1), i]), mean)
    return Tables(
        initial, weights, stays, padded, envelope, reach, p.group, p.bounds, p.ongoing, p.markov
    )


@inlined
def weights_index(tables: Tables, step: int, age: int) -> tuple[int, int]:
    """Which matrix says where a stay of this age goes, if the next starts at `step`."""
    return group_at(tables.weights, tables.group, step), min(age, tables.weights.shape[1]) - 1


@inlined
def exit_weight(tables: Tables, step: int, age: int, state: int, following: int) -> float:
    """The wide weight from a stay of this age into `following`, which starts at `step`."""
    g, age_class = weights_index(tables, step, age)
    return from_float(tables.weights[g, age_class, state, following])


@loop
def one_table(tables: Tables, start: int, stop: int) -> bool:
    """Whether all stays of a sequence take their durations from the same group."""
    if tables.stays.shape[0] > 1:
        for step in range(start, stop):
            if tables.group[step] != tables.group[start]:
                return False
    return True


@loop
def stay_weight(
    tables: Tables, state: int, start: int, stop: int, following: int, first: bool
) -> float:
    """The wide probability of a stay in `state` over steps `start`..`stop`, and of its exit.

    `following` is the next state, or -1 if the data end there. If the stay is its sequence's
    `first`, the probability of its entry is included.
    """
    table = tables.stays[group_at(tables.stays, tables.group, start), state]
    length, classes = stop - start, tables.weights.shape[1]
    weight = tables.initial[group_at(tables.initial, tables.group, start), state] if first else 1.0
    if tables.markov or tables.weights[0, 0, state, state] != 0:
        if tables.markov:
            for step in range(start + 1, stop):
                weight = times(weight, exit_weight(tables, step, 1, state, state))
        if following < 0:
            return weight
        return times(weight, exit_weight(tables, stop, 1, state, following))
    if length > table.shape[1]:
        return 0.0
    unseen_start = first and tables.ongoing
    if following < 0:
        return times(weight, table[RESIDUAL if unseen_start else SURVIVAL, length - 1])
    total = 0.0
    oldest = max(length, classes) if unseen_start else length
    for age in range(length, oldest + 1):
        mass = table[SURVIVAL if unseen_start and age >= classes else PMF, age - 1]
        leave = exit_weight(tables, stop, age, state, following)
        total = plus(total, times(mass, leave))
    return times(weight, total)
