"""The step of a live feed: predict the running stays by their hazards, then weigh a reading.

This is the recursion of docs/formulas.md under "Covariates of switching"; a chain with no
`log_odds` has shifts of zero. The D draws share one list of stays and lie along the last axis of
every array, so that loops over them vectorise. All numbers are wide. A stay is taken in plain
floats where that gives the same result under every draw.
"""

from typing import NamedTuple

import numpy as np

from pymc_nshmm.kernels.fast import wide as wide_numbers
from pymc_nshmm.kernels.fast.messages import DONE, NOT_A_NUMBER, TOO_NARROW
from pymc_nshmm.kernels.fast.parameters import NO_CAP, Parameters, absorbing
from pymc_nshmm.kernels.fast.tails import LOG_TABLE
from pymc_nshmm.kernels.fast.wide import TINY
from pymc_nshmm.kernels.jit import kernel, loop, vectorised
from pymc_nshmm.kernels.switching.arithmetic import Flag, chances, less, plus, times
from pymc_nshmm.kernels.switching.hazards import constant_hazard, odds_at
from pymc_nshmm.kernels.switching.moves import Moves, fill_moves, new_moves
from pymc_nshmm.kernels.switching.simulate import TABLED_AGES

STATE, AGE, GROUP, UNSEEN_START = range(4)  # the columns of a list of stays; see `FilterState`
IMPOSSIBLE = 0
IN_FLOATS, IN_WIDE = 0, 1


class RunningStays(NamedTuple):
    """The posterior over K stays under each of D draws: `masses` times their states' `ratios`.

    Stays of one state and group are listed from young to old. With none, the feed has not begun.
    """

    stays: np.ndarray  # (K, 4) integers
    masses: np.ndarray  # (K, D), before the latest reading
    ratios: np.ndarray  # (N, D), that reading's likelihood over its predictive density


class _Work(NamedTuple):
    """Scratch. Terms that were taken IN_FLOATS and IN_WIDE are summed apart, on the first axis."""

    older: np.ndarray  # (2, N, D), of the stays that go on
    merged: np.ndarray  # (2, N, D), of those that go on, but whose age does not matter
    leaving: np.ndarray  # (2, A, N, D)
    mass: np.ndarray  # (D,), and so are the rest. These three are of the stay in hand
    left: np.ndarray
    far_odds: np.ndarray
    most_running: np.ndarray  # among the younger stays of its state and group
    most_ending: np.ndarray
    done: np.ndarray  # (K,)


@vectorised
def _split(
    masses: np.ndarray,
    ratios: np.ndarray,
    odds: np.ndarray,
    factors: np.ndarray,
    work: _Work,
    kept: np.ndarray,
    wide: Flag,
) -> bool:
    """Split a stay's `work.mass` into what is `kept` and `work.left`; False if floats fail."""
    exact, posterior, left = True, work.mass, work.left
    for d in range(masses.size):
        before, ratio, own, factor = masses[d], ratios[d], odds[d], factors[d]
        mass = times(before, ratio, wide)
        stay, leave = chances(own, factor, wide)
        staying, leaving = times(mass, stay, wide), times(mass, leave, wide)
        posterior[d], kept[d], left[d] = mass, staying, leaving
        if wide is None:
            plain = (before >= 0) & (ratio >= 0) & (own >= 0) & (factor >= 0) & (factor < np.inf)
            forced = own == np.inf
            held = (own == 0) | ((factor == 0) & ~forced)
            large = ((staying >= TINY) | forced) & ((leaving >= TINY) | held)
            exact &= plain & (large | (before == 0) | (ratio == 0))
    return exact


@vectorised
def _forget(
    odds: np.ndarray, negligible: np.ndarray, work: _Work, kept: np.ndarray, wide: Flag
) -> bool:
    """Zero `kept` where younger stays are far likelier both to be running and to end now.

    Returns whether the stay still matters in some draw. In floats, a record that is stored as a
    log counts as zero, which only keeps more stays.
    """
    any_matters, posterior = False, work.mass
    most_running, most_ending = work.most_running, work.most_ending
    for d in range(odds.size):
        mass, running, ending = posterior[d], most_running[d], most_ending[d]
        if wide is None:
            running, ending = max(running, 0.0), max(ending, 0.0)
        ends = times(mass, odds[d] if less(odds[d], 1.0, wide) else 1.0, wide)
        matters = less(times(running, negligible[d], wide), mass, wide)
        matters |= less(times(ending, negligible[d], wide), ends, wide)
        # Below a minimum length no stay ends, and the oldest will be the first that can.
        matters |= (odds[d] == 0) & (mass != 0)
        kept[d] = kept[d] if matters else 0.0
        any_matters |= matters
        most_running[d] = mass if less(running, mass, wide) else running
        most_ending[d] = ends if less(ending, ends, wide) else ending
    return any_matters


@vectorised
def _add(total: np.ndarray, terms: np.ndarray, wide: Flag) -> None:
    for d in range(total.size):
        total[d] = plus(total[d], terms[d], wide)


@loop
def _fill_far_odds(p: Parameters, odds: np.ndarray, stay: np.ndarray, far: np.ndarray) -> None:
    """Fill `far`, (D,), with the odds that a stay ends which is older than the table `odds`."""
    state, no_table = stay[STATE], odds[0, :, :, :0, 0]
    for d in range(far.size):
        if constant_hazard(p, state):
            far[d] = odds[0, stay[GROUP], state, 0, d]
        else:
            far[d] = odds_at(p, no_table, d * odds.shape[1] + stay[GROUP], state, stay[AGE])


@loop
def _grow_older(
    p: Parameters,
    odds: np.ndarray,
    negligible: np.ndarray,
    factors: np.ndarray,
    now: RunningStays,
    group: int,
    work: _Work,
    stays: np.ndarray,
    masses: np.ndarray,
) -> int:
    """List the stays of `now` that go on, from row N of `stays` and `masses`; return the rows."""
    count, classes = p.initial.shape[1], p.weights.shape[1]
    for youngest in range(len(now.stays)):
        if work.done[youngest]:
            continue
        i, g = now.stays[youngest, STATE], now.stays[youngest, GROUP]
        merges = constant_hazard(p, i) and (p.markov or g == group or absorbing(p.weights, i))
        for d in range(work.mass.size):
            work.most_running[d] = work.most_ending[d] = 0.0
        for k in range(youngest, len(now.stays)):
            stay = now.stays[k]
            if stay[STATE] != i or stay[GROUP] != g:
                continue
            work.done[k], c = True, min(stay[AGE], classes) - 1
            own, kept = work.far_odds, masses[count]
            if stay[AGE] > odds.shape[3]:
                _fill_far_odds(p, odds, stay, own)
            else:  # a plain HMM's odds are those of the present group
                own = odds[stay[UNSEEN_START], group if p.markov else g, i, stay[AGE] - 1]
            in_floats = _split(now.masses[k], now.ratios[i], own, factors[i, c], work, kept, None)
            if not in_floats:
                _split(now.masses[k], now.ratios[i], own, factors[i, c], work, kept, True)
            # A table may have gaps, and young stays have weights of their own: neither compares.
            if stay[AGE] < classes or p.families[i, 0] <= LOG_TABLE:
                matters = np.any(work.mass)
            elif in_floats:
                matters = _forget(own, negligible[i], work, kept, None)
            else:
                matters = _forget(own, negligible[i], work, kept, True)
            if not matters:
                continue
            going_on = work.merged if merges else work.older
            if in_floats:
                _add(going_on[IN_FLOATS, i], kept, None)
                _add(work.leaving[IN_FLOATS, c, i], work.left, None)
            else:
                _add(going_on[IN_WIDE, i], kept, True)
                _add(work.leaving[IN_WIDE, c, i], work.left, True)
            if not merges and stay[AGE] < p.cap:
                stays[count, STATE], stays[count, AGE] = i, stay[AGE] + 1
                stays[count, GROUP], stays[count, UNSEEN_START] = g, stay[UNSEEN_START]
                count += 1
    return count


@loop
def _enter(shares: np.ndarray, work: _Work, entry: np.ndarray, predicted: np.ndarray) -> None:
    """Fill `entry` and `predicted`, (N, D): the stays that begin, and all of each state's."""
    classes, states, draws = work.leaving.shape[1:]
    for c in range(classes):
        for i in range(states):
            _add(work.leaving[IN_WIDE, c, i], work.leaving[IN_FLOATS, c, i], True)
    for j in range(states):
        for d in range(draws):
            begun = plus(work.merged[IN_FLOATS, j, d], work.merged[IN_WIDE, j, d], True)
            for c in range(classes):
                for i in range(states):
                    left, share = work.leaving[IN_WIDE, c, i, d], shares[d, c, i, j]
                    if share != 0:
                        begun = plus(begun, times(left, share, True), True)
            older = plus(work.older[IN_FLOATS, j, d], work.older[IN_WIDE, j, d], True)
            entry[j, d], predicted[j, d] = begun, plus(begun, older, True)


@kernel
def shifted_moves(weights: np.ndarray, log_odds: np.ndarray) -> Moves:
    """Each draw's move into one step, given its `weights`, (D, A, N, N), and (D, N, N or 1)."""
    draws = len(weights)
    moves = new_moves(weights, draws)
    fill_moves(weights, np.arange(draws), log_odds, 0, draws, moves, True)
    return moves


@kernel
def predict_next(
    p: Parameters,
    odds: np.ndarray,
    negligible: np.ndarray,
    moves: Moves,
    now: RunningStays,
    group: int,
    stays: np.ndarray,
    masses: np.ndarray,
    predicted: np.ndarray,
) -> int:
    """Take `now` a step on, up to its reading. Returns the number of stays, or TOO_NARROW.

    Parameters
    ----------
    p : Parameters
        The chain, in which draw d's group g is group d * G + g.
    odds : (1 or 2, G, N, ages, D) array
        The unshifted odds that a stay ends, by whether its start was unseen.
    negligible : (N, D) array
        A stay is forgotten once it is below this share of younger ones of its state and group.
    moves : Moves
        From `shifted_moves`.
    group : int
        That of the next step.
    stays, masses, predicted : arrays
        Filled with up to K + N stays as in `RunningStays`, and each state's (N, D) probability.
    """
    # Under shifts and with no cap, a few ages of an ongoing stay may be too great for any table.
    is_gapped = p.log_odds.size > 0 and p.cap == NO_CAP
    for age in now.stays[:, AGE]:
        if (min(age, max(TABLED_AGES, len(now.stays))) if is_gapped else age) > odds.shape[3]:
            return TOO_NARROW
    (states, draws), count = now.ratios.shape, len(now.stays)
    sums, rows = np.zeros((2, 2, states, draws)), np.empty((5, draws))
    leaving, done = np.zeros((2, p.weights.shape[1], states, draws)), np.zeros(count, np.bool_)
    work = _Work(sums[0], sums[1], leaving, rows[0], rows[1], rows[2], rows[3], rows[4], done)
    count = _grow_older(p, odds, negligible, moves.factors, now, group, work, stays, masses)
    _enter(moves.shares, work, masses, predicted)
    for j in range(states):
        stays[j, STATE], stays[j, AGE], stays[j, GROUP], stays[j, UNSEEN_START] = j, 1, group, 0
    return count


@kernel
def weigh(
    predicted: np.ndarray,
    log_emissions: np.ndarray,
    ratios: np.ndarray,
    filtered: np.ndarray,
    log_densities: np.ndarray,
) -> int:
    """Bayes' rule on (N, D) `predicted` states. Returns DONE, NOT_A_NUMBER or IMPOSSIBLE.

    Fills the `ratios` of `RunningStays`, the `filtered` probabilities as plain floats, and the
    reading's (D,) predictive `log_densities`.
    """
    states, draws = predicted.shape
    for d in range(draws):
        top, total = -np.inf, 0.0
        for i in range(states):
            if not log_emissions[i, d] < np.inf:
                return NOT_A_NUMBER
            # An outlier that favours a state out of reach would take the others' digits.
            top = max(top, log_emissions[i, d]) if predicted[i, d] != 0 else top
        if top == -np.inf:
            return IMPOSSIBLE
        for i in range(states):
            reached = predicted[i, d] != 0
            ratios[i, d] = wide_numbers.from_log(log_emissions[i, d] - top) if reached else 0.0
            filtered[i, d] = times(predicted[i, d], ratios[i, d], True)
            total = plus(total, filtered[i, d], True)
        scale = wide_numbers.over(1.0, total)
        for i in range(states):
            ratios[i, d] = times(ratios[i, d], scale, True)
            filtered[i, d] = wide_numbers.to_float(times(filtered[i, d], scale, True))
        log_densities[d] = top + wide_numbers.to_log(total)
    return DONE
