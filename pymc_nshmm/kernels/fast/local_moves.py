"""The Gibbs moves of Djurić and Chun (2002) on a path: one step, or one stay, at a time.

Both change `path`, (T,), in place, given `log_emissions`, (T, N), and tables of the whole width.
"""

import numpy as np

from pymc_nshmm.kernels.fast.counts import stay_end
from pymc_nshmm.kernels.fast.draws import choose, uniform
from pymc_nshmm.kernels.fast.tables import Tables, stay_weight
from pymc_nshmm.kernels.fast.wide import from_log, times
from pymc_nshmm.kernels.jit import kernel, loop


@loop
def _weigh_states(
    tables: Tables,
    path: np.ndarray,
    edges: tuple[int, int, int, int, int, int],
    readings: np.ndarray,
    masses: np.ndarray,
) -> None:
    """Fill `masses`, (N,), with the wide conditional of the state that fills steps low..high.

    `edges` is (start, left, low, high, right, stop): the stay before begins at left, and the one
    after ends at right. `readings`, (N,), is the log emissions summed over low..high.
    """
    start, left, low, high, right, stop = edges
    before = path[low - 1] if low > start else -1
    after = path[high] if high < stop else -1
    following = path[right] if right < stop else -1
    top = -np.inf
    for reading in readings:
        top = max(top, reading)
    for state in range(masses.size):
        mass, begin = from_log(readings[state] - top), low
        if state == before:
            begin = left
        elif before >= 0:
            mass = times(mass, stay_weight(tables, before, left, low, state, left == start))
        if state == after:
            mass = times(mass, stay_weight(tables, state, begin, right, following, begin == start))
        else:
            mass = times(mass, stay_weight(tables, state, begin, high, after, begin == start))
            if after >= 0:
                mass = times(mass, stay_weight(tables, after, high, right, following, False))
        masses[state] = mass


@kernel
def site_move(tables: Tables, log_emissions: np.ndarray, seed: int, path: np.ndarray) -> float:
    """Redraw each step's state given all others; return the share that changed."""
    masses, changed = np.empty(log_emissions.shape[1]), 0
    for sequence in range(tables.bounds.size - 1):
        start, stop = tables.bounds[sequence], tables.bounds[sequence + 1]
        left = right = start
        for step in range(start, stop):
            if tables.markov:
                left, right = max(step - 1, start), min(step + 2, stop)
            elif right <= step + 1:
                right = stay_end(path, step + 1, stop) if step + 1 < stop else stop
            edges = (start, left, step, step + 1, right, stop)
            _weigh_states(tables, path, edges, log_emissions[step], masses)
            state = choose(masses, masses.size, uniform(seed, step))
            changed += state != path[step]
            path[step] = state
            if step > start and state != path[step - 1]:
                left = step
    return changed / path.size


@kernel
def segment_move(tables: Tables, log_emissions: np.ndarray, seed: int, path: np.ndarray) -> float:
    """Redraw each stay's state with its boundaries held; return the share that changed.

    A stay may not take a neighbour's state: that would merge stays, and nothing here splits one.
    """
    states = log_emissions.shape[1]
    masses, readings = np.empty(states), np.empty(states)
    changed = stays = 0
    for sequence in range(tables.bounds.size - 1):
        start, stop = tables.bounds[sequence], tables.bounds[sequence + 1]
        left = low = start
        high = stay_end(path, low, stop)
        while low < stop:
            right = stay_end(path, high, stop) if high < stop else stop
            readings[:] = 0.0
            for step in range(low, high):
                for i in range(states):
                    readings[i] += log_emissions[step, i]
            _weigh_states(tables, path, (start, left, low, high, right, stop), readings, masses)
            if low > start:
                masses[path[low - 1]] = 0.0
            if high < stop:
                masses[path[high]] = 0.0
            state = choose(masses, states, uniform(seed, low))
            changed, stays = changed + (state != path[low]), stays + 1
            path[low:high] = state
            left, low, high = low, high, right
    return changed / stays
