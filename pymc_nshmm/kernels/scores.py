"""What each reading says once other readings have placed its state."""

import numpy as np

from pymc_nshmm.kernels.jit import kernel, loop
from pymc_nshmm.kernels.wide import from_log, over, plus, times, to_log


@loop
def weigh(masses: np.ndarray, emissions: np.ndarray, divide: bool) -> None:
    """Put each step's reading into wide masses, or take it out."""
    for step in range(masses.shape[0]):
        for i in range(masses.shape[1]):
            mass, emission = masses[step, i], emissions[step, i]
            masses[step, i] = over(mass, emission) if divide else times(mass, emission)


@kernel
def score_steps(masses: np.ndarray, log_emissions: np.ndarray) -> np.ndarray:
    """The log density of each reading, its state weighed by a row of wide masses."""
    scores = np.empty(masses.shape[0])
    for step in range(masses.shape[0]):
        top = -np.inf
        for i in range(masses.shape[1]):
            top = max(top, log_emissions[step, i])
        whole = explained = 0.0
        for i in range(masses.shape[1]):
            whole = plus(whole, masses[step, i])
            emission = from_log(log_emissions[step, i] - top)
            explained = plus(explained, times(masses[step, i], emission))
        scores[step] = top + to_log(over(explained, whole))
    return scores
