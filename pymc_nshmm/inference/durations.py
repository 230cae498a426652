"""The distribution of a stay's length, also past the length of the data."""

import numpy as np

from pymc_nshmm.kernels.fast.durations import PMF, RESIDUAL
from pymc_nshmm.kernels.fast.memory import require_room
from pymc_nshmm.kernels.fast.parameters import Parameters
from pymc_nshmm.kernels.fast.tables import Tables, build_tables


def tables_to(p: Parameters, width: int) -> Tables:
    """The kernels' tables out to this age or the cap, however short the sequences are."""
    p = p._replace(bounds=np.array([0, width]))
    require_room(p, width, 0)
    return build_tables(p, width)


def duration_masses(p: Parameters, longest: int) -> np.ndarray:
    """(G, N, longest) probabilities of each stay length from 1; zeros for an absorbing state."""
    wide = tables_to(p, longest).stays[:, :, PMF, :longest]
    masses = np.exp(wide, out=wide.copy(), where=wide < 0)  # a tiny wide number is its own log
    masses[:, absorbing_states(p)] = 0.0
    return np.pad(masses, [(0, 0), (0, 0), (0, longest - masses.shape[2])])


def mean_durations(p: Parameters) -> np.ndarray:
    """(G, N) mean stay lengths; inf for an absorbing state, or past 1e150."""
    # Tables hold the mean only for an ongoing first stay. A huge wide number is negative.
    wide = tables_to(p._replace(ongoing=True), 1).stays[:, :, RESIDUAL, 0]
    return np.where((wide < 0) | absorbing_states(p), np.inf, wide)


def leaving_chances(transitions: np.ndarray) -> np.ndarray:
    """From (G, 1, N, N) transitions, the (G, N) hazards: chances of leaving at a step."""
    return np.minimum((transitions[:, 0] * (1 - np.eye(transitions.shape[-1]))).sum(axis=2), 1)


def absorbing_states(p: Parameters) -> np.ndarray:
    """(N,) whether each state's stay never ends."""
    return ~p.weights[0, 0].any(axis=1)
