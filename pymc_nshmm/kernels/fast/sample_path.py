"""Backward sampling: a whole path from the posterior, one stay at a time.

This is forward filtering, backward sampling (Chib 1996) over stays, as `reference.sample_path`.
`following` is the state of the next stay, or -1 at a sequence's end.
"""

import numpy as np

from pymc_nshmm.kernels.fast.draws import choose, uniform
from pymc_nshmm.kernels.fast.durations import PMF, SURVIVAL
from pymc_nshmm.kernels.fast.forward import forward
from pymc_nshmm.kernels.fast.messages import (
    DONE,
    Messages,
    StayList,
    ending_mass,
    first_stay_mass,
    list_stays,
    new_stay_list,
    total,
)
from pymc_nshmm.kernels.fast.parameters import Parameters, group_at
from pymc_nshmm.kernels.fast.pruning import NEGLIGIBLE
from pymc_nshmm.kernels.fast.tables import Tables, exit_weight
from pymc_nshmm.kernels.fast.wide import less, plus, times
from pymc_nshmm.kernels.jit import inlined, kernel, loop, stage


@stage
def _list_leaving(
    tables: Tables, m: Messages, start: int, step: int, state: int, following: int, stays: StayList
) -> int:
    """`list_stays`, times each stay's weight into `following` where that depends on its age."""
    emission = m.emissions[step, state]
    count = list_stays(tables, m, start, step, state, following < 0, emission, stays)
    if following >= 0 and tables.weights.shape[1] > 1:
        for k in range(count):
            weight = exit_weight(tables, step + 1, stays.ages[k], state, following)
            stays.masses[k] = times(stays.masses[k], weight)
    return count


@inlined
def _repeats(tables: Tables, m: Messages, step: int, state: int, draw: float) -> bool:
    """Whether a plain HMM that is in `state` after `step` is drawn to be in it at `step` too.

    Most steps repeat the state, and this test needs no sum over states.
    """
    weight = exit_weight(tables, step + 1, 1, state, state)
    mass = times(ending_mass(tables, m, step, state), weight)
    return less(times(m.entry[step + 1, state], draw), mass)


@inlined
def _draw_age(
    tables: Tables,
    m: Messages,
    stays: StayList,
    start: int,
    step: int,
    state: int,
    kind: int,
    draw: float,
) -> int:
    """Draw the age of a stay that ends in `state` at `step`, from the terms of `m.end`.

    Their sum is known, so only those up to the drawn one are computed.
    """
    threshold, found, run, age = times(m.end[step, state], draw), 0.0, 1.0, 0
    for column in range(step + 1 - m.oldest[step, state]):
        begin, i = np.uint64(step - column), np.uint64(state)
        run = times(run, m.emissions[begin, i])
        mass = tables.stays[group_at(tables.stays, tables.group, begin), i, kind, column]
        mass = times(times(m.entry[begin, i], mass), run)
        if mass != 0:
            found, age = plus(found, mass), column + 1
            if not less(found, threshold):
                return age
    if tables.ongoing and first_stay_mass(tables, m, stays, start, step, state, kind) != 0:
        return step + 1 - start
    return age


@loop
def _sample_sequence(
    tables: Tables,
    m: Messages,
    stays: StayList,
    masses: np.ndarray,
    sequence: int,
    seed: int,
    path: np.ndarray,
) -> None:
    """Fill a sequence's part of `path`, (T,), last stay first. `masses`, (N,), is scratch."""
    start, step = max(tables.bounds[sequence], 0), tables.bounds[sequence + 1] - 1
    following = -1
    while step >= start:
        skipped = -1
        if tables.markov and following >= 0:
            skipped = following
            if _repeats(tables, m, step, following, uniform(seed, 2 * step + 1)):
                path[step] = following
                step -= 1
                continue
        for i in range(masses.size):
            if following < 0:
                masses[i] = ending_mass(tables, m, step, i)
            elif tables.weights.shape[1] > 1:
                count = _list_leaving(tables, m, start, step, i, following, stays)
                masses[i] = total(stays.masses, count)
            else:
                weight = 0.0 if i == skipped else exit_weight(tables, step + 1, 1, i, following)
                masses[i] = times(ending_mass(tables, m, step, i), weight)
        state, age = choose(masses, masses.size, uniform(seed, 2 * step)), 1
        if masses[masses.size - 1] == 0:  # only rounding stood against repeating
            state = following
        draw = uniform(seed, 2 * step + 1)
        if tables.weights.shape[1] > 1:
            count = _list_leaving(tables, m, start, step, state, following, stays)
            age = stays.ages[choose(stays.masses, count, draw)]
        elif not tables.markov:
            kind = SURVIVAL if following < 0 else PMF
            age = _draw_age(tables, m, stays, start, step, state, kind, draw)
        for inside in range(max(step + 1 - age, start), step + 1):
            path[np.uint64(inside)] = state
        step, following = step - age, state


@kernel
def filter_and_sample(
    fields: tuple,
    log_emissions: np.ndarray,
    workspace: tuple,
    first: int,
    last: int,
    width: int,
    seed: int,
    path: np.ndarray,
) -> tuple[int, int]:
    """Run `forward` on sequences `first` up to `last`, and draw their part of `path`, (T,).

    `fields` and `workspace` are the `Parameters` and the `Messages` as plain tuples, which numba
    takes from Python much faster. Returns the pass's status, and the table width that sufficed.
    """
    p, m = Parameters(*fields), Messages(*workspace)
    status, tables = forward(p, log_emissions, m, first, last, width, NEGLIGIBLE)
    stays, masses = new_stay_list(tables), np.empty(m.entry.shape[1])
    if status == DONE:
        for sequence in range(first, last):
            _sample_sequence(tables, m, stays, masses, sequence, seed, path)
    return status, tables.stays.shape[3]
