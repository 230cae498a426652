"""The long-run behaviour of a chain whose covariates stand still, or repeat every K steps.

Where they repeat, the chain settles into a periodically stationary distribution (as in R's LaMa).
For stays of any duration law, the pair (state, step of the cycle) at which a stay begins is a
Markov chain. Its stationary distribution gives the rate of each kind of stay, and their survival
functions give the rest. Covariates that stand still are the case K = 1.
"""

from typing import NamedTuple

import numpy as np

from pymc_nshmm.inference import NumericChain
from pymc_nshmm.posterior.shifted_stays import Block, ShiftedStays

# The long run is an average over this many steps from `initial`. Unlike a stationary distribution,
# that is unique also where states absorb or never meet.
HORIZON = 1e11
# Every state begins with at least this chance, so that one which is never reached has its moves.
UNREACHED = 1e-60
# Cycles are solved together in batches of about this many entries of their kernels.
BATCH_SIZE = 2**21


class LongRun(NamedTuple):
    """What happens at each of some steps, in the long run."""

    occupancy: np.ndarray  # (steps, N) the probability of each state
    moves: np.ndarray  # (steps, N, N) that of each state before the step, with each other one at it
    staying: np.ndarray  # (steps, N) that of a state both before the step and at it
    mean_stay: np.ndarray  # (steps, N) the mean length of a stay that begins there


def long_run(
    chain: NumericChain, log_odds: np.ndarray | None, group: np.ndarray, period: int
) -> LongRun:
    """Solve C cycles of K = `period` steps each, which are laid end to end.

    `log_odds` is (C * K, N, N) and `group` is (C * K,). Of the chain, only the initial
    probabilities, weights and durations are read.
    """
    markov, parts = chain.structure.markov, []
    kernel_size = period * chain.n_states**2 * (1 if markov else period)
    stride = period * max(BATCH_SIZE // kernel_size, 1)
    for first in range(0, len(group), stride):
        own = slice(first, first + stride)
        steps = np.arange(len(group[own])).reshape(-1, period)
        shifts = None if log_odds is None else log_odds[own]
        stays = ShiftedStays(chain, shifts, group[own], np.roll(steps, -1, axis=1).ravel())
        initial = chain.initial[group[own][steps] % len(chain.initial)] + UNREACHED
        parts.append((_markov if markov else _semi_markov)(stays, steps, initial))
    by_field = zip(*parts, strict=True)
    return LongRun(*(np.concatenate(x).reshape(len(group), *x[0].shape[2:]) for x in by_field))


def _markov(stays: ShiftedStays, steps: np.ndarray, initial: np.ndarray) -> LongRun:
    """A plain HMM, from the product of its matrices round the cycle. Arrays are (C, K, ...)."""
    (_, period, n_states), every = initial.shape, steps.ravel()
    before = np.roll(steps, 1, axis=1).ravel()
    moving, means = np.zeros((steps.size, n_states, n_states)), np.empty((steps.size, n_states))
    for state in range(n_states):
        means[:, state] = stays.means(state, every)
        for block in stays.follow(state, before, longest=1):
            moving[:, state] = block.leaving[0][:, None] * stays.exits(state)[:, 0]
    moving, staying = moving[steps], np.maximum(1 - moving.sum(axis=2), 0)[steps]
    # By doubling, entry k becomes the product of the matrices into steps 0 to k.
    products, span = moving + staying[..., None] * np.eye(n_states), 1
    while span < period:
        products[:, span:] = products[:, :-span] @ products[:, span:]
        span *= 2
    last = _visits(products[:, -1], np.full(initial[:, 0].shape, period), initial[:, 0])
    occupancy = np.einsum("ci,ckij->ckj", last / last.sum(axis=1, keepdims=True), products)
    earlier = np.roll(occupancy, 1, axis=1)
    return LongRun(occupancy, earlier[..., None] * moving, earlier * staying, means[steps])


def _semi_markov(stays: ShiftedStays, steps: np.ndarray, initial: np.ndarray) -> LongRun:
    """Any stays, from the chain of their first steps. Arrays are (C, K, ...)."""
    n_cycles, period, n_states = initial.shape
    each = [_fates(stays, state, steps) for state in range(n_states)]
    held, kernel, means = (np.stack(x, axis=2) for x in zip(*each, strict=True))
    size = period * n_states
    lengths = held.sum(axis=3).reshape(n_cycles, size)
    visits = _visits(kernel.reshape(-1, size, size), lengths, initial.reshape(n_cycles, size))
    rates = visits * period / (visits * lengths).sum(axis=1, keepdims=True)
    rates = rates.reshape(initial.shape)
    occupancy = np.einsum("csi,csik->cki", rates, held)
    moves = np.einsum("csi,csikj->ckij", rates, kernel, optimize=True)
    staying = np.maximum(np.roll(occupancy, 1, axis=1) - moves.sum(axis=3), 0)
    return LongRun(occupancy, moves, staying, means)


def _fates(stays: ShiftedStays, state: int, steps: np.ndarray) -> tuple[np.ndarray, ...]:
    """What becomes of a stay in this state that begins at step s of cycle c.

    Returns
    -------
    held : ndarray
        (C, K, K) at [c, s, k], how often it holds step k, on average.
    kernel : ndarray
        (C, K, K, N) at [c, s, k, j], the probability that the next stay is in j and begins at k.
    means : ndarray
        (C, K) its mean length.
    """
    period, exits = steps.shape[1], stays.exits(state)
    _, n_ages, n_states = exits.shape
    # Row a sums the ages a + 1, a + 1 + K, and so on, which fall on the same step of the cycle.
    held, ended = np.zeros((2, period, steps.size))
    early = np.zeros((period, steps.size, n_states)) if n_ages > 1 else None
    rest, following = np.full(steps.size, np.inf), np.roll(steps, -1, axis=1).ravel()
    for block in stays.follow(state, steps.ravel()):
        ending = block.survival * block.leaving
        if early is not None:
            # A stay that ends before the last class of ages has weights of its own.
            for b in np.flatnonzero(block.ages < n_ages):
                where = exits[following[block.steps[b]], block.ages[b] - 1]
                early[(block.ages[b] - 1) % period, block.which] += ending[b, :, None] * where
                ending[b] = 0
        _fold(held, block.survival, block)
        _fold(ended, ending, block)
        rest[block.which] = block.rest
    means = held.sum(axis=0) + rest
    # What is left of a very long stay has lost its place in the cycle, and is spread evenly.
    held += np.minimum(rest, HORIZON**2) / period
    total = ended.sum(axis=0) + (0 if early is None else early.sum(axis=(0, 2)))
    ended += np.where(rest > 0, np.maximum(1 - total, 0), 0) / period

    lags, starts = np.arange(period) - np.arange(period)[:, None], steps[:, :, None]
    kernel = ended[(lags - 1) % period, starts][..., None] * exits[steps, -1][:, None]
    if early is not None:
        kernel += early[(lags - 1) % period, starts]
    return held[lags % period, starts], kernel, means[steps]


def _fold(totals: np.ndarray, by_age: np.ndarray, block: Block) -> None:
    """Add the (B, n) values of a block to the (K, steps) totals, by age modulo K."""
    period = len(totals)
    if len(by_age) > period:
        whole = len(by_age) // period * period
        folded = by_age[:whole].reshape(-1, period, by_age.shape[1]).sum(axis=0)
        folded[: len(by_age) - whole] += by_age[whole:]
        by_age = folded
    rows = (block.ages[:period] - 1) % period
    all_running = len(block.which) == totals.shape[1]
    totals[rows if all_running else np.ix_(rows, block.which)] += by_age


def _visits(kernel: np.ndarray, lengths: np.ndarray, initial: np.ndarray) -> np.ndarray:
    """The mean visits of Markov chains to each of their M states, within about `HORIZON` steps.

    `kernel` is (C, M, M). A visit lasts `lengths`, (C, M), steps on average, and `initial` is
    (C, M). The diagonal is taken from the rest of its row, so that rare moves keep their digits
    (Grassmann, Taksar and Heyman 1985).
    """
    system, diagonal = -kernel, np.arange(kernel.shape[1])
    system[:, diagonal, diagonal] = 0
    system[:, diagonal, diagonal] = lengths / HORIZON - system.sum(axis=2)
    return np.linalg.solve(system.mT, initial[..., None])[..., 0]
