"""How long a stay lasts when its hazard changes with the step, by `log_odds` or by group.

With h(d, t) the chance that a stay of age d is left in the move into step t, one that starts at s
lasts more than d steps with probability (1 - h(1, s + 1)) ... (1 - h(d, s + d)). Stays from
different starts are mixed. Their hazards are never averaged: a mixture of geometrics is not a
geometric.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pymc_nshmm.inference import NumericChain
from pymc_nshmm.inference.residual_life import staying_odds

# A stay is followed until the steps that it has left are this share of its mean length.
NEGLIGIBLE = 1e-14
# A heavy tail would take millions of steps to get there. So from LONG_STAY steps on, the last
# TAIL_SHARE of a mean is extrapolated, and so is whatever is left after LONGEST_FOLLOWED.
LONG_STAY, TAIL_SHARE, LONGEST_FOLLOWED = 1024, 1e-3, 2**16
# Stays are followed a block of ages at a time. Later blocks are longer, up to about this size.
FIRST_AGES, BLOCK_SIZE = 32, 2**18
# A plain HMM's stay that outlasts 2**LAST_DOUBLING steps never ends.
LAST_DOUBLING = 64


class Block(NamedTuple):
    """B successive ages of the n stays that may still be running."""

    ages: np.ndarray  # (B,)
    which: np.ndarray  # (n,) their positions among the starts
    steps: np.ndarray  # (B, n) the step that each holds at each age
    survival: np.ndarray  # (B, n) the probability that it holds that step
    leaving: np.ndarray  # (B, n) if it does, the probability that this is its last
    rest: np.ndarray  # (n,) roughly the mean number of steps that it holds after the block


class ShiftedStays:
    """The stays of one draw's chain, over K steps that lead to one another.

    Parameters
    ----------
    chain : NumericChain
        Only its weights and durations are read.
    log_odds : ndarray or None
        (K, N, N) or (K, N, 1) the shifts of the moves into each step.
    group : ndarray
        (K,) each step's group.
    following : ndarray
        (K,) the step that comes after each: itself to hold covariates fixed, or the next in a
        cycle.
    """

    def __init__(
        self,
        chain: NumericChain,
        log_odds: np.ndarray | None,
        group: np.ndarray,
        following: np.ndarray,
    ) -> None:
        self._chain, self._log_odds, self._group = chain, log_odds, group
        self._jumps = [following]  # entry k leads from each step to the one 2**k steps later
        self._by_age = (np.empty((0, 0, 0)),) * 2

    def exits(self, state: int) -> np.ndarray:
        """(K, A, N) where a stay goes if it ends in the move into each step, by its age."""
        moves = self._moves(state)
        total = moves.sum(axis=2, keepdims=True)
        return moves / np.where(total > 0, total, 1)

    def means(self, state: int, starts: np.ndarray) -> np.ndarray:
        """The mean length of a stay from each of these steps; inf if it may never end."""
        if not self._is_left(state):
            return np.full(len(starts), np.inf)
        if self._chain.structure.markov:
            return self._markov_means(state, starts)
        held, rest = np.zeros((2, len(starts)))
        for block in self.follow(state, starts):
            held[block.which] += block.survival.sum(axis=0)
            rest[block.which] = block.rest
        return held + rest

    def masses(self, state: int, starts: np.ndarray, longest: int) -> np.ndarray:
        """(longest,) probabilities of each length, of a stay from any one of these steps."""
        ended = [(b.survival * b.leaving).sum(axis=1) for b in self.follow(state, starts, longest)]
        return np.concatenate([*ended, np.zeros(longest)])[:longest] / len(starts)

    def follow(self, state: int, starts: np.ndarray, longest: int | None = None) -> Iterator[Block]:
        """Follow a stay from each of these steps until it is over, or at least `longest` steps old.

        Nothing is yielded for an absorbing state.
        """
        if not self._is_left(state):
            return
        rates, age = self.rates(state), 0
        which, steps, survival = np.arange(len(starts)), starts, np.ones(len(starts))
        held, total_rate = np.zeros((2, len(starts)))
        while which.size and age < (longest or LONGEST_FOLLOWED):
            walk = self._walk(steps, max(FIRST_AGES, min(age // 2, BLOCK_SIZE // which.size)))
            ages, entered = age + 1 + np.arange(len(walk)), self._jumps[0][walk]
            odds, further = self._unshifted(state, starts[which], np.append(ages, ages[-1] + 1))
            rate = rates[entered, np.minimum(ages, rates.shape[1])[:, None] - 1]
            with np.errstate(all="ignore"):
                leaving = np.where(odds[:-1] > 0, 1 / (1 + odds[:-1] / rate), 1)
            curves = np.cumprod(np.vstack([survival, 1 - leaving]), axis=0)
            age, survival = ages[-1], curves[-1]
            held, total_rate = held + curves[:-1].sum(axis=0), total_rate + rate.sum(axis=0)
            life = _mean_life(odds[-1], further[-1], total_rate / age)
            rest = survival * np.where(survival > 0, life, 0)
            yield Block(ages, which, walk, curves[:-1], leaving, rest)
            share = TAIL_SHARE if longest is None and age >= LONG_STAY else NEGLIGIBLE
            running = (rest > share * held) | (survival > share)
            which, steps, survival = which[running], entered[-1, running], survival[running]
            held, total_rate = held[running], total_rate[running]

    def _is_left(self, state: int) -> bool:
        return bool(np.delete(self._chain.weights[:, :, state], state, axis=2).any())

    def _moves(self, state: int) -> np.ndarray:
        """(K, A, N) w_ij exp(log_odds) of the moves from this state into each step and other."""
        weights = self._chain.weights[:, :, state].copy()
        weights[:, :, state] = 0
        moves = weights[self._group % len(weights)]
        if self._log_odds is None:
            return moves
        # Below this bound no sum overflows. The shift of a move that is never made is ignored.
        factors = np.exp(np.minimum(self._log_odds[:, None, state], 600))
        return np.where(moves > 0, moves * factors, 0)

    def rates(self, state: int) -> np.ndarray:
        """(K, A) the factor on the odds of leaving; for a plain HMM, those odds themselves."""
        rates = self._moves(state).sum(axis=2)
        if not self._chain.structure.markov:
            return rates
        staying = self._chain.weights[:, :, state, state]
        staying = staying[self._group % len(staying)]
        with np.errstate(all="ignore"):
            return np.where(staying > 0, rates / staying, np.inf)

    def _unshifted(self, state: int, starts: np.ndarray, ages: np.ndarray) -> list[np.ndarray]:
        """The `staying_odds` at these ages, each (ages, starts) or, if all agree, (ages, 1)."""
        if self._chain.structure.markov:
            return [np.ones((len(ages), 1))] * 2
        if self._by_age[0].shape[2] < ages[-1]:
            self._by_age = staying_odds(self._chain.parameters, 4 * int(ages[-1]))
        groups = self._group[starts] if len(self._by_age[0]) > 1 else np.zeros(1, int)
        return [table[groups, state, ages[:, None] - 1] for table in self._by_age]

    def _walk(self, steps: np.ndarray, count: int) -> np.ndarray:
        """(B, n) these steps and their successors; B is `count` rounded up to a power of 2."""
        walk = steps[None]
        for k in range(int(count - 1).bit_length()):
            if k == len(self._jumps):
                self._jumps.append(self._jumps[-1][self._jumps[-1]])
            walk = np.vstack([walk, self._jumps[k][walk]])
        return walk

    def _markov_means(self, state: int, starts: np.ndarray) -> np.ndarray:
        """With no age to track, the survival function is summed by doubling the steps summed."""
        jump = self._jumps[0]
        log_survival = -np.log1p(self.rates(state)[jump, 0])
        # Of the next 2**k steps: how many the stay holds on average, and whether it holds all.
        held = np.ones(len(jump))
        for _ in range(LAST_DOUBLING):
            if (over := log_survival[starts] < np.log(np.finfo(float).eps)).all():
                break
            held += np.exp(log_survival) * held[jump]
            log_survival, jump = log_survival + log_survival[jump], jump[jump]
        return np.where(over, held[starts], np.inf)


def used_log_odds(chain: NumericChain) -> np.ndarray | None:
    """The chain's own shifts, if it has any, with zeros in the first rows that it ignores."""
    if not chain.structure.has_log_odds:
        return None
    log_odds = chain.log_odds.copy()
    log_odds[chain.parameters.bounds[:-1]] = 0
    return log_odds


def _mean_life(odds: np.ndarray, further: np.ndarray, rate: np.ndarray) -> np.ndarray:
    """The mean steps that a stay holds from some age on, if its odds of leaving gain this factor.

    `odds` and `further` are its `staying_odds` at that age. The tail is taken to be generalised
    Pareto with that hazard and mean, which is exact for a geometric stay and for a factor of 1.
    """
    with np.errstate(all="ignore"):
        shrinkage = 1 + (rate - 1) * further / odds
        # A Pareto tail may have no mean under a low rate, whereas every family's has one.
        shrinkage = np.where(rate > 0, np.fmax(shrinkage, rate / 10), 0)
        return 1 + np.where(further > 0, further / shrinkage, 0)
