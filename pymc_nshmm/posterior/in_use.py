"""Which of the `max_states` states of a model with ``n_states="auto"`` the data use."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from pymc_nshmm.inference import NumericChain
from pymc_nshmm.spec.evaluate import Values

# An attribute of the posterior: a JSON list of the positions of the fitted data's states in use.
IN_USE = "pymc_nshmm_states_in_use"
DRAWS_TO_JUDGE = 40
# A state that few paths visit is still in use if it holds this share of all their steps.
LEAST_SHARE = 0.02


class StateUse(NamedTuple):
    """How much some posterior paths use each of N states."""

    visited: np.ndarray  # (N,) the share of the paths that visit it
    occupancy: np.ndarray  # (T, N) the share of them that are in it at each step

    @classmethod
    def of(cls, draws: Iterable[tuple[Values, NumericChain, np.ndarray]]) -> StateUse:
        """From one path for each draw. A fixed seed makes the tools agree."""
        rng, visits, total = np.random.default_rng(0), [], np.zeros((), np.float32)
        for _, chain, table in draws:
            indicators = chain.sample_path(table, rng)[:, None] == np.arange(chain.n_states)
            visits.append(indicators.any(axis=0))
            total = total + indicators
        return cls(np.mean(visits, axis=0), total / len(visits))

    @property
    def in_use(self) -> np.ndarray:
        """(N,) whether most paths visit the state, or it holds `LEAST_SHARE` of the steps."""
        shares = self.occupancy.mean(axis=0)
        return (self.visited > 0.5) | (shares >= min(LEAST_SHARE, shares.max()))
