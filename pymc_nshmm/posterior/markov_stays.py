"""How long the stays of a plain HMM last when its transitions change from step to step.

With h[t] the chance of leaving a state in the move into step t, a stay that starts at s lasts
more than d steps with probability (1 - h[s + 1]) ... (1 - h[s + d]). Stays from different starts
are mixed. Their hazards are never averaged: a mixture of geometrics is not a geometric.
"""

from itertools import islice

import numpy as np

from pymc_nshmm.inference import NumericChain, leaving_chances
from pymc_nshmm.posterior.fit import Fit
from pymc_nshmm.posterior.path_stays import PathStays

# A stay is followed until its chance of running on is below the precision of a float.
LOG_OVER = np.log(1e-17)
# Stays are followed 2**DOUBLINGS steps at a time. One that outlasts 2**LAST_DOUBLING never ends.
DOUBLINGS, LAST_DOUBLING = 6, 64


class MarkovStays:
    """The lengths of the stays that begin where those of a posterior path do.

    Attributes
    ----------
    homogeneous : ndarray
        (S,) whether a sequence has the same chances of leaving at all its steps.
    """

    def __init__(self, fit: Fit) -> None:
        self._group, self._firsts = fit.group, np.cumsum(fit.lengths) - fit.lengths
        # Steps are alike if they are so in several draws, up to rounding.
        some = islice(fit.values("Transitions"), 5)
        total = sum(leaving_chances(fit.spec.chain(values).weights) for values in some)
        rounded = np.log(np.maximum(total, np.finfo(float).tiny)).round(8)
        kinds = np.unique(rounded, axis=0, return_inverse=True)[1]
        # (T,) a number for each step, shared by the steps with the same hazards.
        kinds = kinds[fit.group] if len(kinds) > 1 else np.zeros_like(fit.group)
        lowest, highest = (f.reduceat(kinds, self._firsts) for f in (np.minimum, np.maximum))
        self.homogeneous = lowest == highest
        # Entry k leads from each step to the one 2**k steps later.
        self._jumps = [_next_steps(kinds, fit.lengths, self.homogeneous)]
        if not self.homogeneous.all():
            for _ in range(DOUBLINGS):
                self._jumps.append(self._jumps[-1][self._jumps[-1]])

    def left_censored(self, stays: PathStays) -> np.ndarray:
        """Which stays open a sequence whose hazards change, and so may be the tail of a stay."""
        return (stays.starts == self._firsts[stays.sequences]) & ~self.homogeneous[stays.sequences]

    def starts(self, stays: PathStays, n_states: int) -> list[np.ndarray]:
        """Where each state's stays begin; every step for a state that the path never visits."""
        entered, starts = ~self.left_censored(stays), []
        for state in range(n_states):
            own = stays.states == state
            own = own & entered if (own & entered).any() else own
            starts.append(stays.starts[own] if own.any() else np.arange(len(self._group)))
        return starts

    def means(self, chain: NumericChain, starts: list[np.ndarray]) -> np.ndarray:
        """(N,) mean lengths; inf if a stay may never end."""
        pairs = zip(leaving_chances(chain.weights).T, starts, strict=True)
        return np.array([self._mean(hazards, own) for hazards, own in pairs])

    def masses(self, chain: NumericChain, starts: list[np.ndarray], longest: int) -> np.ndarray:
        """(N, longest) probabilities of each length."""
        pairs = zip(leaving_chances(chain.weights).T, starts, strict=True)
        return np.array([self._masses(hazards, own, longest) for hazards, own in pairs])

    def _mixture(self, hazards: np.ndarray, starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The distinct hazards of stays that keep theirs throughout, and their shares."""
        own = hazards[self._group[starts]] if len(hazards) > 1 else hazards
        distinct, counts = np.unique(own, return_counts=True)
        return distinct, counts / len(own)

    def _mean(self, hazards: np.ndarray, starts: np.ndarray) -> float:
        """The mean length of the stays from these steps, given one state's (G,) hazards.

        It is the sum of the survival function, taken by doubling the number of steps summed.
        """
        if not hazards.any():
            return np.inf
        with np.errstate(divide="ignore"):
            if self.homogeneous.all():
                distinct, shares = self._mixture(hazards, starts)
                return float(shares @ (1 / distinct))
            jump = self._jumps[0]
            log_survival = np.log1p(-hazards[self._group[jump]])
        # Of the next 2**k steps: how many the stay holds on average, and whether it holds all.
        held = np.ones(len(jump))
        for _ in range(LAST_DOUBLING):
            if log_survival[starts].max() < LOG_OVER:
                return float(held[starts].mean())
            held += np.exp(log_survival) * held[jump]
            log_survival, jump = log_survival + log_survival[jump], jump[jump]
        return np.inf

    def _masses(self, hazards: np.ndarray, starts: np.ndarray, longest: int) -> np.ndarray:
        """(longest,) probabilities of each length from these steps, given (G,) hazards."""
        if self.homogeneous.all():
            distinct, shares = self._mixture(hazards, starts)
            return shares @ geometric(distinct, longest)
        block = 2**DOUBLINGS
        masses, steps, survival = np.zeros(longest + block), starts, np.ones(len(starts))
        for age in range(0, longest, block):
            ahead = self._jumps[0][steps][None]
            for jump in self._jumps[:DOUBLINGS]:
                ahead = np.vstack([ahead, jump[ahead]])
            leaving = hazards[self._group[ahead]]
            curves = np.cumprod(np.vstack([survival, 1 - leaving]), axis=0)
            masses[age : age + block] = (curves[:-1] * leaving).sum(axis=1)
            # Few stays can be running at one step, so this keeps the cost linear in the steps.
            running = curves[-1] > np.exp(LOG_OVER)
            steps, survival = ahead[-1, running], curves[-1, running]
            if not running.any():
                break
        return masses[:longest] / len(starts)


def geometric(hazards: np.ndarray, longest: int) -> np.ndarray:
    """(..., longest) probabilities of each length under constant hazards."""
    hazards = np.asarray(hazards)[..., None]
    return hazards * (1 - hazards) ** np.arange(longest)


def _next_steps(kinds: np.ndarray, lengths: np.ndarray, homogeneous: np.ndarray) -> np.ndarray:
    """(T,) the step whose transitions come next, also after the last step of a sequence.

    `kinds` is (T,), equal at steps with the same hazards, and `homogeneous` is (S,). A sequence
    goes on as the data did after the longest earlier match of its last steps, so a cycle continues
    in phase. With no match, as under a continuous covariate, it starts again. Matches are found by
    prefix doubling, as for a suffix array (Manber and Myers 1993).
    """
    lasts = np.cumsum(lengths) - 1
    following, firsts = np.arange(1, len(kinds) + 1), lasts + 1 - lengths
    positions = np.arange(len(kinds)) - firsts.repeat(lengths)
    inner = np.delete(np.arange(len(kinds)), lasts)
    following[lasts] = np.where(homogeneous, lasts, firsts)
    width, open_ends = 1, lasts[~homogeneous]
    while open_ends.size and width < 2 * lengths.max():
        # Here two steps are of one kind if the `width` steps up to them are alike.
        latest = np.full(kinds.max() + 1, -1)
        np.maximum.at(latest, kinds[inner], inner)
        open_ends = open_ends[latest[kinds[open_ends]] >= 0]
        following[open_ends] = latest[kinds[open_ends]] + 1
        earlier = np.where(positions >= width, np.roll(kinds, width), -1)
        kinds = np.unique(kinds * (len(latest) + 1) + earlier, return_inverse=True)[1]
        width *= 2
    return following
