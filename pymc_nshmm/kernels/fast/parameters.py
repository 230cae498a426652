"""What defines a chain, and whether it is valid."""

from typing import NamedTuple

import numpy as np

from pymc_nshmm.kernels.fast.tails import (
    LOG_NORMAL,
    LOG_TABLE,
    NEGATIVE_BINOMIAL,
    POISSON,
    TABLE,
    log_tails,
)
from pymc_nshmm.kernels.jit import inlined, kernel, loop, stage

NO_CAP = 2**40
SUM_TOLERANCE = 1e-5
GEOMETRIC, MINIMUM = 2, 3  # columns of `families`


class Parameters(NamedTuple):
    """A chain and the sequences that it runs over. A leading G axis of length 1 is shared."""

    initial: np.ndarray  # (G, N)
    weights: np.ndarray  # (G, A, N, N), by the age at which a stay ends
    durations: np.ndarray  # (G, N, P), the parameters of each state's family
    group: np.ndarray  # (T,), read only where some G exceeds 1
    bounds: np.ndarray  # (S + 1,), where the sequences start, then T
    families: np.ndarray  # (N, 4): family, shift, whether it is GEOMETRIC, and the MINIMUM stay
    cap: int
    ongoing: bool
    markov: bool  # every stay lasts one step, and `weights` may have a diagonal
    log_odds: np.ndarray  # (T, N, N or 1); if it is not empty, only `switching/` serves the chain


@inlined
def group_at(table: np.ndarray, group: np.ndarray, step: int) -> int:
    """The row of `table` in force at a step."""
    return group[step] if table.shape[0] > 1 else 0


@loop
def absorbing(weights: np.ndarray, state: int) -> bool:
    """Whether a state's row of `weights`, (G, A, N, N), is zero, so that its stay never ends."""
    total = 0.0
    for weight in weights[0, 0, state]:
        total += weight
    return total == 0


@kernel
def longest_sequence(bounds: np.ndarray) -> int:
    """The most steps in a sequence, given their `bounds`, (S + 1,)."""
    longest = 0
    for sequence in range(bounds.size - 1):
        longest = max(longest, bounds[sequence + 1] - bounds[sequence])
    return longest


@loop
def _sums_to(row: np.ndarray, expected: float) -> bool:
    """Whether `row` is non-negative and sums to `expected`, within a relative SUM_TOLERANCE."""
    total = 0.0
    for probability in row:
        total += probability if probability >= 0 else np.nan
    return abs(total - expected) <= SUM_TOLERANCE * expected


@loop
def valid_row(p: Parameters, state: int, row: np.ndarray) -> bool:
    """Whether a state's parameters `row`, (P,), allow a stay between its minimum and the cap."""
    family, shift, minimum = p.families[state, 0], p.families[state, 1], p.families[state, MINIMUM]
    if family > LOG_TABLE:
        first = abs(row[0]) < np.inf if family == LOG_NORMAL else 0 <= row[0] < np.inf
        # A count of mean 0 is always 0, which only a shift makes a stay.
        shifted_count = shift >= minimum and family <= NEGATIVE_BINOMIAL
        degenerate = row[0] == 0 and family != LOG_NORMAL and not shifted_count
        valid = first and not degenerate and (family == POISSON or 0 < row[1] < np.inf)
        if valid and family > NEGATIVE_BINOMIAL and minimum > 1:  # even a tail's log can overflow
            return log_tails(family, row[0], row[1], minimum - 1.0 - shift)[1] > -np.inf
        return valid
    possible = False
    for d in range(min(row.size, p.cap)):
        if not row[d] < np.inf:
            return False
        possible |= d + 1 >= minimum and row[d] > (0.0 if family == TABLE else -np.inf)
    return possible and (family == LOG_TABLE or _sums_to(row, 1.0))


VALID, BAD_INITIAL, BAD_DIAGONAL, BAD_WEIGHTS, BAD_DURATIONS, BAD_LOG_ODDS = range(6)


@stage
def _first_missing_shift(log_odds: np.ndarray, bounds: np.ndarray) -> int:
    """The flat (step, state) of the first NaN in `log_odds` that a move would read, or -1."""
    states, columns = log_odds.shape[1:]
    for sequence in range(bounds.size - 1):
        for step in range(bounds[sequence] + 1, bounds[sequence + 1]):
            for i in range(states):
                for j in range(columns):
                    if np.isnan(log_odds[step, i, j]) and (j != i or columns < states):
                        return step * states + i
    return -1


@kernel
def find_fault(p: Parameters) -> tuple[int, int, int]:
    """The first invalid parameter, as a BAD_ code with its group or step and state; or VALID."""
    states = p.initial.shape[1]
    for g in range(p.initial.shape[0]):
        if not _sums_to(p.initial[g], 1.0):
            return BAD_INITIAL, g, 0
    for i in range(states):
        absorbs = not p.markov and absorbing(p.weights, i)
        for g in range(p.weights.shape[0]):
            for age in range(p.weights.shape[1]):
                if not p.markov and p.weights[g, age, i, i] != 0:
                    return BAD_DIAGONAL, g, i
                if not _sums_to(p.weights[g, age, i], 0.0 if absorbs else 1.0):
                    return BAD_WEIGHTS, g, i
        if not (p.markov or absorbs):
            for g in range(p.durations.shape[0]):
                if not valid_row(p, i, p.durations[g, i]):
                    return BAD_DURATIONS, g, i
    at = _first_missing_shift(p.log_odds, p.bounds) if p.log_odds.size else -1
    if at >= 0:
        return BAD_LOG_ODDS, at // states, at % states
    return VALID, 0, 0


@loop
def _within(values: np.ndarray, low: int, high: int) -> bool:
    """Whether low <= value < high for all `values`."""
    inside = True
    for value in values:
        inside &= low <= value < high
    return inside


@kernel
def lay_out(
    initial: np.ndarray,
    weights: np.ndarray,
    durations: np.ndarray,
    group: np.ndarray,
    lengths: np.ndarray,
    known_states: np.ndarray,
    log_odds: np.ndarray,
    families: np.ndarray,
    cap: int,
    ongoing: bool,
    markov: bool,
) -> Parameters:
    """Gather `Parameters`, checking everything that a kernel will use as an index.

    `pm.set_data` can change any of it. `lengths` is (S,) and `known_states` as for `restrict`; the
    rest are shaped as in `Parameters`.
    """
    steps, states = group.size, families.shape[0]
    if steps == 0:
        raise ValueError("The path has no steps. Give at least one reading.")
    bounds = np.zeros(lengths.size + 1, np.int64)
    for sequence in range(lengths.size):
        bounds[sequence + 1] = bounds[sequence] + lengths[sequence]
    if not _within(lengths, 1, steps + 1) or bounds[-1] != steps:
        raise ValueError(
            "`lengths` must be positive and sum to the number of steps. "
            "Give one length per sequence, and change it whenever the data change."
        )
    if not (initial.shape[1] == weights.shape[2] == weights.shape[3] == states) or (
        durations.shape[1] != states or weights.shape[1] == 0
    ):
        raise ValueError("`initial`, `weights` and `durations` must have one entry per state.")
    for family in families[:, 0]:
        if durations.shape[2] < (cap if family <= LOG_TABLE else 1 if family == POISSON else 2):
            raise ValueError("`durations` lost columns since the model was built. Rebuild it.")
    for size in (initial.shape[0], weights.shape[0], durations.shape[0]):
        if size != 1 and not _within(group, 0, size):
            raise ValueError(
                "`group` must hold integers from 0 to G - 1, where G is the length of the leading "
                "axis of `initial`, `weights` and `durations`. Use pandas.factorize on labels."
            )
    if known_states.ndim == 2:
        fits = known_states.shape == (steps, states)
    else:
        fits = known_states.size in (0, steps) and _within(known_states, -1, states)
    if not fits:
        raise ValueError(
            "`known_states` must hold one integer per step: a state from 0 to N - 1, or -1 "
            "where it is unknown. Or give a (T, N) boolean mask of the possible states."
        )
    rows, sources, targets = log_odds.shape
    if rows not in (0, steps) or sources != states or targets not in (1, states):
        raise ValueError(
            "`log_odds` must have shape (T, N, N) or (T, N), with a row for each of the path's "
            "steps. Change its covariates whenever the data change."
        )
    return Parameters(
        initial, weights, durations, group, bounds, families, cap, ongoing, markov, log_odds
    )


@inlined
def ruled_out(known_states: np.ndarray, step: int, state: int) -> bool:
    """Whether `known_states`, which is not empty, excludes this state at this step."""
    if known_states.ndim == 2:
        return not known_states[step, state]
    return known_states[step] >= 0 and known_states[step] != state


@kernel
def restrict(log_emissions: np.ndarray, known_states: np.ndarray) -> None:
    """Set `log_emissions`, (T, N), to -inf in the states that `known_states` rules out.

    That is (T,) with -1 where unknown, a (T, N) mask of the possible states, or empty.
    """
    for step in range(len(known_states)):
        for i in range(log_emissions.shape[1]):
            if ruled_out(known_states, step, i):
                log_emissions[step, i] = -np.inf
