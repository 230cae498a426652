"""What the forward pass leaves behind, and the stays that can be read back from it."""

from typing import NamedTuple

import numpy as np
from numba.extending import register_jitable

from pymc_nshmm.kernels.fast.durations import PMF, RESIDUAL, SURVIVAL
from pymc_nshmm.kernels.fast.parameters import Parameters, group_at
from pymc_nshmm.kernels.fast.tables import Tables
from pymc_nshmm.kernels.fast.wide import over, plus, times, to_log
from pymc_nshmm.kernels.jit import inlined, loop, maker, stage

# A pass returns one of these, or the step at which the data became impossible.
DONE, TOO_NARROW, NOT_A_NUMBER = -1, -2, -3


class Messages(NamedTuple):
    """Wide numbers, (T, N), scaled so that the mass of all states stays at most 1."""

    emissions: np.ndarray  # the step's likelihood, times the step's change of scale
    entry: np.ndarray  # a stay starts here, before this step's reading
    end: np.ndarray  # a stay ends here, after it; or, at the last step, is right-censored
    oldest: np.ndarray  # integers: the earliest start that is still summed over
    first: np.ndarray  # the ongoing first stay, without its duration; else empty
    predicted: np.ndarray  # the state is occupied, before this step's reading; if asked for
    log_likelihoods: np.ndarray  # (S,)
    horizon: int  # if the sequences may go on past their last step, their greatest length; else 0


class StayList(NamedTuple):
    """Scratch for the stays of one state that could end at one step, the youngest first."""

    masses: np.ndarray  # (D + A + 1,), wide
    ages: np.ndarray  # (D + A + 1,)


@register_jitable  # from Python, numpy allocates, and asks for huge pages
def new_messages(p: Parameters | Tables, predict: bool, horizon: int = 0) -> Messages:
    """Unfilled messages. Those that this chain, or `predict`, does not need have no rows."""
    steps, states = p.bounds[-1], p.initial.shape[1]
    # One allocation is reused from call to call, where several go back to the system. A plain HMM
    # never touches the rows of `end` and `oldest`, so they take no memory.
    size = steps * states
    block = np.empty(3 * size + (size + 1) // 2)  # a float has room for two of `oldest`
    wide = block[: 3 * size].reshape(3, steps, states)
    end, oldest = wide[2], block[3 * size :].view(np.int32)[:size].reshape(steps, states)
    if p.markov:
        end, oldest = end[:0], oldest[:0]
    first = np.empty((steps if p.ongoing else 0, states))
    if not predict:
        predicted = np.empty((0, states))
    elif p.markov:
        predicted = wide[1]  # every stay is new, so this is `entry`
    else:
        predicted = np.empty((steps, states))
    log_likelihoods = np.empty(p.bounds.size - 1)
    return Messages(wide[0], wide[1], end, oldest, first, predicted, log_likelihoods, horizon)


@maker
def new_stay_list(tables: Tables) -> StayList:
    """A list that holds a stay for each column of the tables, and an ongoing one of each age."""
    room = tables.stays.shape[3] + tables.weights.shape[1] + 1
    return StayList(np.empty(room), np.empty(room, np.int64))


@inlined
def ending_mass(tables: Tables, m: Messages, step: int, state: int) -> float:
    """``m.end[step, state]``, which a plain HMM does not store."""
    if tables.markov:
        return times(m.entry[step, state], m.emissions[step, state])
    return m.end[step, state]


@inlined
def table_kind(tables: Tables, start: int, step: int, age: int, right_censored: bool) -> int:
    """The row of the duration table that weighs a listed stay."""
    if tables.ongoing and age > step - start:
        return RESIDUAL if right_censored else SURVIVAL if age >= tables.weights.shape[1] else PMF
    return SURVIVAL if right_censored else PMF


@loop
def _list_first_stay(
    tables: Tables,
    start: int,
    step: int,
    state: int,
    mass: float,
    right_censored: bool,
    stays: StayList,
    count: int,
) -> int:
    """Append an ongoing first stay of this `mass` to the `count` listed; return the new count.

    It is older than it looks, so it is listed once for each age that `weights` tells apart.
    """
    table = tables.stays[group_at(tables.stays, tables.group, start), state]
    seen = step - start + 1
    oldest = seen if right_censored else max(seen, tables.weights.shape[1])
    for age in range(seen, min(oldest, table.shape[1]) + 1):
        kind = table_kind(tables, start, step, age, right_censored)
        stays.masses[count], stays.ages[count] = times(mass, table[kind, age - 1]), age
        count += 1
    return count


@inlined
def list_fresh(
    tables: Tables, m: Messages, step: int, state: int, kind: int, emission: float, stays: StayList
) -> int:
    """List the live stays that began in view, under the row `kind`, and return their number.

    A stay from step s has the mass entry[s] * run(s, step) * table[kind, step - s], in which
    `emission` stands for the reading at `step`.
    """
    i, run = np.uint64(state), emission
    live = step + 1 - m.oldest[step, i]
    for count in range(live):
        column, begin = np.uint64(count), np.uint64(step - count)  # unsigned, so never wrapped
        g = np.uint64(group_at(tables.stays, tables.group, begin))
        run = times(run, m.emissions[begin, i]) if count else run
        stays.masses[column] = times(
            times(m.entry[begin, i], tables.stays[g, i, kind, column]), run
        )
        stays.ages[column] = count + 1
    return live


@loop
def list_stays(
    tables: Tables,
    m: Messages,
    start: int,
    step: int,
    state: int,
    right_censored: bool,
    emission: float,
    stays: StayList,
) -> int:
    """List a state's stays that end, or are right-censored, at a step; return their number.

    `emission` stands for that step's reading. The youngest is first, and an ongoing stay last.
    """
    count = list_fresh(tables, m, step, state, SURVIVAL if right_censored else PMF, emission, stays)
    if tables.ongoing:
        mass = times(m.first[step, state], emission)
        count = _list_first_stay(tables, start, step, state, mass, right_censored, stays, count)
    return count


@loop
def total(masses: np.ndarray, count: int) -> float:
    """The sum of the first `count` wide `masses`."""
    result = 0.0
    for k in range(count):
        result = plus(result, masses[k])
    return result


@loop
def sum_listed(
    tables: Tables, m: Messages, stays: StayList, step: int, state: int, kind: int
) -> float:
    """The mass of the stays that began in view, before a step's reading."""
    return total(stays.masses, list_fresh(tables, m, step, state, kind, 1.0, stays))


@stage
def first_stay_mass(
    tables: Tables, m: Messages, stays: StayList, start: int, step: int, state: int, kind: int
) -> float:
    """The mass of the ongoing first stay, before a step's reading."""
    first, none = m.first[step, state], np.int64(0)
    count = _list_first_stay(tables, start, step, state, first, kind == SURVIVAL, stays, none)
    return total(stays.masses, count)


@loop
def in_reach(
    tables: Tables, m: Messages, stays: StayList, start: int, step: int, state: int
) -> bool:
    """Whether a state has any mass at a step, before its reading."""
    mass, kind = m.entry[step, state], np.int64(SURVIVAL)
    if mass == 0 and tables.ongoing:
        mass = first_stay_mass(tables, m, stays, start, step, state, kind)
    if mass == 0 and not tables.markov:
        mass = sum_listed(tables, m, stays, step, state, kind)
    return mass != 0


@inlined
def rescale(tables: Tables, m: Messages, sequence: int, step: int, mass: float) -> float:
    """Divide a step's emissions and ends by `mass`, that of all states; return the factor.

    The log of `mass` goes to the sequence's log-likelihood.
    """
    factor = over(1.0, mass)
    for i in range(m.entry.shape[1]):
        m.emissions[step, i] = times(m.emissions[step, i], factor)
        if not tables.markov:
            m.end[step, i] = times(m.end[step, i], factor)
    m.log_likelihoods[sequence] += to_log(mass)
    return factor
