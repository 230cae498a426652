"""Backward sampling: a whole path from the posterior, one stay at a time."""

import numpy as np

from pymc_nshmm.kernels.draws import choose, uniform
from pymc_nshmm.kernels.forward import DONE, NEGLIGIBLE, forward
from pymc_nshmm.kernels.jit import inlined, kernel, loop
from pymc_nshmm.kernels.messages import Messages, Stays, ending_mass, list_stays, new_stays, total
from pymc_nshmm.kernels.parameters import Parameters
from pymc_nshmm.kernels.tables import Tables, exit_weight
from pymc_nshmm.kernels.wide import over, times, to_float


@loop
def _list_leaving(
    tables: Tables, m: Messages, start: int, step: int, state: int, following: int, stays: Stays
) -> int:
    emission = m.emissions[step, state]
    count = list_stays(tables, m, start, step, state, following < 0, emission, stays)
    for k in range(count if following >= 0 and tables.weights.shape[1] > 1 else 0):
        weight = exit_weight(tables, step + 1, stays.ages[k], state, following)
        stays.masses[k] = times(stays.masses[k], weight)
    return count


@inlined
def _repeats(tables: Tables, m: Messages, step: int, state: int, draw: float) -> float:
    """Most steps of a plain HMM repeat the state: test that first. Negative if it does."""
    weight = exit_weight(tables, step + 1, 1, state, state)
    mass = times(ending_mass(tables, m, step, state), weight)
    return draw - to_float(over(mass, m.entry[step + 1, state]))


@loop
def _sample_sequence(
    tables: Tables,
    m: Messages,
    stays: Stays,
    masses: np.ndarray,
    sequence: int,
    seed: int,
    path: np.ndarray,
) -> None:
    start, step = max(tables.bounds[sequence], 0), tables.bounds[sequence + 1] - 1
    following = -1
    while step >= start:
        skipped = -1
        if tables.markov and following >= 0:
            skipped = following
            if _repeats(tables, m, step, following, uniform(seed, 2 * step + 1)) < 0:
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
        if not tables.markov:
            count = _list_leaving(tables, m, start, step, state, following, stays)
            age = stays.ages[choose(stays.masses, count, uniform(seed, 2 * step + 1))]
        path[max(step + 1 - age, start) : step + 1] = state
        step, following = step - age, state


@kernel
def filter_and_sample(
    p: Parameters,
    log_emissions: np.ndarray,
    m: Messages,
    first: int,
    last: int,
    width: int,
    seed: int,
    path: np.ndarray,
) -> tuple[int, int]:
    """Draw sequences `first` up to `last`; return the forward pass's status and table width."""
    status, tables = forward(p, log_emissions, m, first, last, width, NEGLIGIBLE)
    stays, masses = new_stays(tables), np.empty(m.entry.shape[1])
    for sequence in range(first, last if status == DONE else first):
        _sample_sequence(tables, m, stays, masses, sequence, seed, path)
    return status, tables.stays.shape[3]
