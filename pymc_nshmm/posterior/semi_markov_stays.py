"""How long the stays of a semi-Markov chain last: each by the group of its first step."""

import numpy as np

from pymc_nshmm.chain import Chain
from pymc_nshmm.kernels.fast.durations import PMF, RESIDUAL
from pymc_nshmm.posterior.fit import Fit
from pymc_nshmm.posterior.runs import Runs
from pymc_nshmm.posterior.tables import logs_of, tables_to


class SemiMarkovStays:
    """The lengths of the stays that begin where those of a posterior path do."""

    def __init__(self, fit: Fit) -> None:
        self._group = fit.group

    def unseen_start(self, runs: Runs) -> np.ndarray:
        """Which stays began before the data did."""
        return runs.unseen_start

    def starts(self, runs: Runs, n_states: int) -> list[np.ndarray]:
        """Where each state's stays begin; every step for a state that the path never visits."""
        starts = [runs.starts[runs.states == state] for state in range(n_states)]
        return [own if own.size else np.arange(len(self._group)) for own in starts]

    def means(self, chain: Chain, starts: list[np.ndarray]) -> np.ndarray:
        """(N,) mean lengths; inf for an absorbing state, or past the range of floats."""
        # Tables hold the mean only for an ongoing first stay.
        tables = tables_to(chain.parameters(len(self._group))._replace(ongoing=True), 1)
        means, shares = tables.stays[:, :, RESIDUAL, 0], self._shares(chain, starts)
        endless = ~chain.weights[0, 0].any(axis=1) | ((means < 0) & (shares > 0)).any(axis=0)
        return np.where(endless, np.inf, (shares * means).sum(axis=0))

    def masses(self, chain: Chain, starts: list[np.ndarray], longest: int) -> np.ndarray:
        """(N, longest) probabilities of each length; zeros for an absorbing state."""
        return np.einsum("gn,gnd->nd", self._shares(chain, starts), group_masses(chain, longest))

    def _shares(self, chain: Chain, starts: list[np.ndarray]) -> np.ndarray:
        """(G, N): how each state's stays are spread over the groups of the durations."""
        groups = len(chain.durations)
        if groups == 1:
            return np.ones((1, chain.n_states))
        return np.column_stack(
            [np.bincount(self._group[own], minlength=groups) / len(own) for own in starts]
        )


def group_masses(chain: Chain, longest: int) -> np.ndarray:
    """(G, N, longest) probabilities of each length in each group; zeros for an absorbing state."""
    assert chain.group is not None
    table = tables_to(chain.parameters(len(chain.group)), longest).stays[:, :, PMF, :longest]
    masses = np.exp(logs_of(table)) * chain.weights[0, 0].any(axis=1)[:, None]
    return np.pad(masses, [(0, 0), (0, 0), (0, longest - masses.shape[2])])
