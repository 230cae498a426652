"""How long an unshifted semi-Markov chain's stays last: each by the group of its first step."""

import numpy as np

from pymc_nshmm.inference import NumericChain, duration_masses, mean_durations
from pymc_nshmm.posterior.fit import Fit
from pymc_nshmm.posterior.path_stays import PathStays


class SemiMarkovStays:
    """The lengths of the stays that begin where those of a posterior path do."""

    def __init__(self, fit: Fit) -> None:
        self._group = fit.group

    def left_censored(self, stays: PathStays) -> np.ndarray:
        """Which stays began before the data did."""
        return stays.left_censored

    def starts(self, stays: PathStays, n_states: int) -> list[np.ndarray]:
        """Where each state's stays begin; every step for a state that the path never visits."""
        starts = [stays.starts[stays.states == state] for state in range(n_states)]
        return [own if own.size else np.arange(len(self._group)) for own in starts]

    def means(self, chain: NumericChain, starts: list[np.ndarray]) -> np.ndarray:
        """(N,) mean lengths; inf for an absorbing state, or past the range of floats."""
        means, shares = mean_durations(chain.parameters), self._shares(chain, starts)
        return (shares * np.where(shares > 0, means, 0.0)).sum(axis=0)

    def masses(self, chain: NumericChain, starts: list[np.ndarray], longest: int) -> np.ndarray:
        """(N, longest) probabilities of each length; zeros for an absorbing state."""
        masses = duration_masses(chain.parameters, longest)
        return np.einsum("gn,gnd->nd", self._shares(chain, starts), masses)

    def _shares(self, chain: NumericChain, starts: list[np.ndarray]) -> np.ndarray:
        """(G, N): how each state's stays are spread over the groups of the durations."""
        groups = len(chain.durations)
        if groups == 1:
            return np.ones((1, chain.n_states))
        return np.column_stack(
            [np.bincount(self._group[own], minlength=groups) / len(own) for own in starts]
        )
