"""Exact updates of duration parameters, given a path's counts."""

import math
from typing import NamedTuple

import numpy as np

from pymc_nshmm.kernels.conjugate.variates import LOG_SMALLEST, gamma_move, next_uniform
from pymc_nshmm.kernels.fast.draws import choose
from pymc_nshmm.kernels.fast.durations import PMF, RESIDUAL, SURVIVAL, columns_in_use, score_stays
from pymc_nshmm.kernels.fast.parameters import MINIMUM, Parameters, absorbing, valid_row
from pymc_nshmm.kernels.fast.tails import POISSON
from pymc_nshmm.kernels.fast.wide import from_float, to_log
from pymc_nshmm.kernels.jit import kernel, loop, stage

# How often a slice step backs up the Gamma proposal, which is poor near the minimum or the cap.
SLICE_SHARE = 0.2


class Entry(NamedTuple):
    """One entry of a variable with a Gamma prior, and the places in `durations` that it fills."""

    shape: float
    rate: float
    power: float  # 1 if `durations` holds the value, -1 if its reciprocal
    places: np.ndarray  # (K, 3): group, state and column
    table: np.ndarray  # (3, D), scratch for a duration table


@stage
def _log_target(p: Parameters, stays: np.ndarray, entry: Entry, log_value: float) -> float:
    """The unnormalised log posterior of the entry's log, given the counts `stays`, (G, N, 3, D).

    It leaves the value in `p.durations`.
    """
    if not abs(log_value) < -LOG_SMALLEST:
        return -np.inf
    for place in entry.places:
        p.durations[place[0], place[1], place[2]] = math.exp(entry.power * log_value)
    density = entry.shape * log_value - entry.rate * math.exp(log_value)
    for k in range(entry.places.shape[0]):
        g, i = entry.places[k, 0], entry.places[k, 1]
        repeated = k > 0 and entry.places[k - 1, 0] == g and entry.places[k - 1, 1] == i
        if not (repeated or absorbing(p.weights, i)):
            if not valid_row(p, i, p.durations[g, i]):
                return -np.inf
            density += score_stays(p, i, p.durations[g, i], stays[g, i], entry.table)
    return density


@stage
def _slice_step(
    p: Parameters,
    stays: np.ndarray,
    entry: Entry,
    x: float,
    width: float,
    stream: np.ndarray,
) -> float:
    """A new log value from `x`, by slice sampling with stepping out by `width` (Neal 2003)."""
    level = _log_target(p, stays, entry, x) + math.log(next_uniform(stream))
    low = x - width * next_uniform(stream)
    high, left = low + width, int(64 * next_uniform(stream))
    for _ in range(left):
        if not _log_target(p, stays, entry, low) > level:
            break
        low -= width
    for _ in range(63 - left):
        if not _log_target(p, stays, entry, high) > level:
            break
        high += width
    while high - low > 1e-13 * (1 + abs(x)):
        candidate = low + (high - low) * next_uniform(stream)
        if _log_target(p, stays, entry, candidate) > level:
            return candidate
        low, high = (candidate, high) if candidate < x else (low, candidate)
    return x


@stage
def _fit_proposal(
    p: Parameters, stays: np.ndarray, entry: Entry, shape: float, rate: float
) -> tuple[float, float]:
    """The shape and rate of a Gamma that matches the target at three points near its own mean.

    It starts from `shape` and `rate`, and never reads the entry's present value.
    """
    for _ in range(4):
        centre, gap = math.log(shape / rate), min(1 / math.sqrt(shape), 0.5)
        below = _log_target(p, stays, entry, centre - gap)
        above = _log_target(p, stays, entry, centre + gap)
        bend = (2 * _log_target(p, stays, entry, centre) - below - above) / (2 * math.cosh(gap) - 2)
        fitted = ((above - below) / 2 + bend * math.sinh(gap)) / gap
        shift = math.log(fitted / bend)
        if not (bend > 0 and abs(shift) < 2):
            break
        shape, rate = fitted, bend * rate / shape
        if abs(shift) < 2 * gap:
            break
    return shape, rate


@loop
def _truncated_mass_bound(rate: float, too_few: int, too_many: int) -> float:
    """Chernoff's bound on the Poisson mass of the counts up to `too_few` and from `too_many` on.

    It only decides whether the proposal is worth fitting, so the posterior does not rest on it.
    """
    if not too_few < rate < too_many:
        return 1.0
    bound = 0.0
    for count in (too_few, too_many):
        if count >= 0:
            bound += math.exp(count - rate + count * math.log(rate / max(count, 1)))
    return bound


@kernel
def update_durations(
    fields: tuple,
    stays: np.ndarray,
    values: np.ndarray,
    shapes: np.ndarray,
    rates: np.ndarray,
    power: float,
    starts: np.ndarray,
    places: np.ndarray,
    stream: np.ndarray,
    overrelax: bool,
) -> float:
    """Redraw `values`, and their places in `p.durations`; return the share of moves accepted.

    A Poisson rate takes the Gamma draw of Djurić and Chun (2002) as a Metropolis-Hastings
    proposal, so truncation and the right-censored stays are accounted for. Where those weigh
    much, the Gamma is first fitted to them. Anything else takes a slice step.

    Parameters
    ----------
    fields : tuple
        The fields of the `Parameters`.
    stays : (G, N, 3, D) array
        The path's counts.
    values, shapes, rates : (E,) arrays
        The variable's entries, and their Gamma priors.
    power : float
        1 if `durations` holds the values, -1 if their reciprocals.
    starts, places : (E + 1,) and (K, 3) arrays
        Entry e fills the group, state and column in each of ``places[starts[e] : starts[e + 1]]``.
    stream, overrelax
        As in `variates`.
    """
    p, accepted = Parameters(*fields), 0
    for e in range(values.size):
        own_places = places[starts[e] : starts[e + 1]]
        number = time = censored = 0.0
        poisson, columns, too_few, too_many = power == 1, 1, -1, p.cap + 1
        for place in own_places:
            g, i = place[0], place[1]
            poisson &= p.families[i, 0] == POISSON
            shift = p.families[i, 1]
            too_few = max(too_few, p.families[i, MINIMUM] - 1 - shift)
            too_many = min(too_many, p.cap + 1 - shift)
            if absorbing(p.weights, i):
                continue
            used = columns_in_use(p, stays[g, i])
            columns = max(columns, used)
            for d in range(used):
                number += stays[g, i, PMF, d]
                censored += stays[g, i, SURVIVAL, d] + abs(stays[g, i, RESIDUAL, d])
                time += stays[g, i, PMF, d] * (d + 1 - shift)
        entry = Entry(shapes[e], rates[e], power, own_places, np.empty((3, columns)))
        x = math.log(values[e])
        if poisson:
            shape, rate = shapes[e] + max(time, 0.0), rates[e] + number
            truncated = _truncated_mass_bound(shape / rate, too_few, too_many)
            if censored > 1 or number * truncated > 0.05:
                shape, rate = _fit_proposal(p, stays, entry, shape, rate)
            standard = gamma_move(stream, shape, rate * values[e], overrelax)
            candidate = to_log(standard) - math.log(rate)
            gain = _log_target(p, stays, entry, candidate) - _log_target(p, stays, entry, x)
            back = shape * (x - candidate) - rate * (values[e] - math.exp(candidate))
            if math.log(next_uniform(stream)) < gain + back:
                x = candidate
                accepted += 1
        else:
            accepted += 1
        if not poisson or (not overrelax and next_uniform(stream) < SLICE_SHARE):
            x = _slice_step(p, stays, entry, x, 2 / math.sqrt(1 + number), stream)
        values[e] = math.exp(x)
        for place in own_places:
            p.durations[place[0], place[1], place[2]] = values[e] if power == 1 else 1 / values[e]
    return accepted / values.size


@kernel
def completed_stays(p: Parameters, stays: np.ndarray, stream: np.ndarray) -> np.ndarray:
    """The number of stays of each length, (G, N, P), from the counts `stays`, (G, N, 3, D).

    A right-censored stay has its full length drawn, so that a table's Dirichlet stays conjugate.
    """
    counts, masses = np.zeros(p.durations.shape), np.empty(p.durations.shape[2])
    for g in range(counts.shape[0]):
        for i in range(counts.shape[1]):
            if absorbing(p.weights, i):
                continue
            for d in range(min(masses.size, stays.shape[3])):
                counts[g, i, d] += stays[g, i, PMF, d]
                for _ in range(int(stays[g, i, SURVIVAL, d])):
                    for k in range(masses.size - d):
                        masses[k] = from_float(abs(p.durations[g, i, d + k]))
                    counts[g, i, d + choose(masses, masses.size - d, next_uniform(stream))] += 1
    return counts
