"""How long stays last where the chance of leaving follows the present step.

That is so in a plain HMM with groups, and in either chain with `log_odds`. A stay may outlast the
data, so this module also says which step's transitions come after the last.
"""

from itertools import islice

import numpy as np

from pymc_nshmm.inference import NumericChain, leaving_chances
from pymc_nshmm.posterior.fit import Fit
from pymc_nshmm.posterior.path_stays import PathStays
from pymc_nshmm.posterior.shifted_stays import ShiftedStays, used_log_odds

# An unvisited state of a semi-Markov chain starts at this many steps, as all would be too slow.
FEW_STARTS = 32


class ChangingStays:
    """The lengths of the stays that begin where those of a posterior path do.

    Attributes
    ----------
    homogeneous : ndarray
        (S,) whether a sequence has the same chances of leaving at all its steps.
    """

    def __init__(self, fit: Fit) -> None:
        self._group, self._firsts = fit.group, np.cumsum(fit.lengths) - fit.lengths
        self._markov, shifted = fit.spec.structure.markov, fit.spec.structure.has_log_odds
        # A first step has no shift of its own, so the second stands in for it.
        openings = self._firsts + (shifted & (fit.lengths > 1))
        kinds = _kinds_of_step(fit)
        kinds[self._firsts] = kinds[openings]
        lowest, highest = (f.reduceat(kinds, self._firsts) for f in (np.minimum, np.maximum))
        self.homogeneous = lowest == highest
        self._following = _next_steps(kinds, fit.lengths, self.homogeneous, openings)
        self._geometric = self.homogeneous.all() and not shifted

    def left_censored(self, stays: PathStays) -> np.ndarray:
        """Which stays may be the tail of a stay, whose length then says little about the whole."""
        if not self._markov:
            return stays.left_censored
        return (stays.starts == self._firsts[stays.sequences]) & ~self.homogeneous[stays.sequences]

    def starts(self, stays: PathStays, n_states: int) -> list[np.ndarray]:
        """Where each state's stays begin; anywhere for a state that the path never visits."""
        entered, starts, steps = ~self.left_censored(stays), [], len(self._group)
        stride = 1 if self._markov else -(-steps // FEW_STARTS)
        for state in range(n_states):
            own = stays.states == state
            own = own & entered if (own & entered).any() else own
            starts.append(stays.starts[own] if own.any() else np.arange(0, steps, stride))
        return starts

    def means(self, chain: NumericChain, starts: list[np.ndarray]) -> np.ndarray:
        """(N,) mean lengths; inf if a stay may never end."""
        if self._geometric:
            with np.errstate(divide="ignore"):
                return np.array([shares @ (1 / h) for h, shares in self._mixtures(chain, starts)])
        stays = self._stays(chain)
        return np.array([stays.means(state, own).mean() for state, own in enumerate(starts)])

    def masses(self, chain: NumericChain, starts: list[np.ndarray], longest: int) -> np.ndarray:
        """(N, longest) probabilities of each length."""
        if self._geometric:
            mixtures = self._mixtures(chain, starts)
            return np.array([shares @ geometric(h, longest) for h, shares in mixtures])
        stays = self._stays(chain)
        return np.array([stays.masses(state, own, longest) for state, own in enumerate(starts)])

    def _stays(self, chain: NumericChain) -> ShiftedStays:
        return ShiftedStays(chain, used_log_odds(chain), self._group, self._following)

    def _mixtures(
        self, chain: NumericChain, starts: list[np.ndarray]
    ) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each state, the distinct hazards of stays that keep theirs, and their shares."""
        mixtures = []
        for hazards, steps in zip(leaving_chances(chain.weights).T, starts, strict=True):
            own = hazards[self._group[steps]] if len(hazards) > 1 else hazards
            distinct, counts = np.unique(own, return_counts=True)
            mixtures.append((distinct, counts / len(own)))
        return mixtures


def geometric(hazards: np.ndarray, longest: int) -> np.ndarray:
    """(..., longest) probabilities of each length under constant hazards."""
    hazards = np.asarray(hazards)[..., None]
    return hazards * (1 - hazards) ** np.arange(longest)


def _kinds_of_step(fit: Fit) -> np.ndarray:
    """(T,) a number for each step, shared by those whose hazards agree in several draws."""
    shifted, total = fit.spec.structure.has_log_odds, np.zeros(1)
    for chain in map(fit.spec.chain, islice(fit.values("Transitions"), 5)):
        if shifted:
            stays = ShiftedStays(chain, used_log_odds(chain), fit.group, np.arange(fit.n_steps))
            total = total + np.hstack([stays.rates(state) for state in range(fit.n_states)])
        else:
            total = total + leaving_chances(chain.weights)
    rounded = np.log(np.maximum(total, np.finfo(float).tiny)).round(8)
    kinds = np.unique(rounded, axis=0, return_inverse=True)[1]
    return kinds if shifted else kinds[fit.group % len(kinds)]


def _next_steps(
    kinds: np.ndarray, lengths: np.ndarray, homogeneous: np.ndarray, openings: np.ndarray
) -> np.ndarray:
    """(T,) the step whose transitions come next, also after the last step of a sequence.

    `kinds` is (T,), equal at steps with the same hazards, and `homogeneous` is (S,). A sequence
    goes on as the data did after the longest earlier match of its last steps, so a cycle continues
    in phase. With no match, as under a continuous covariate, it starts again at its step among the
    (S,) `openings`. Matches are found by prefix doubling, as for a suffix array (Manber and Myers
    1993).
    """
    lasts = np.cumsum(lengths) - 1
    following, firsts = np.arange(1, len(kinds) + 1), lasts + 1 - lengths
    positions = np.arange(len(kinds)) - firsts.repeat(lengths)
    inner = np.delete(np.arange(len(kinds)), lasts)
    following[lasts] = np.where(homogeneous, lasts, openings)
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
