"""State probabilities and the predictive density of each reading, from (T, N) wide masses."""

import numpy as np

from pymc_nshmm.kernels.fast.pruning import NEGLIGIBLE
from pymc_nshmm.kernels.fast.wide import TRUSTED, from_log, over, plus, times, to_float, to_log
from pymc_nshmm.kernels.jit import kernel


@kernel
def negligible_without(log_reading: float) -> float:
    """What stays negligible when a reading this unlikely is divided out, as a wide number."""
    return from_log(np.log(NEGLIGIBLE / 2) + log_reading)


@kernel
def take_out_readings(masses: np.ndarray, emissions: np.ndarray) -> None:
    """Divide `masses` by `emissions` in place, so that no step's own reading informs its state."""
    for step in range(masses.shape[0]):
        for i in range(masses.shape[1]):
            masses[step, i] = over(masses[step, i], emissions[step, i])


@kernel
def normalise(masses: np.ndarray, emissions: np.ndarray, weighed: bool) -> None:
    """Turn each row of wide masses, times its emissions if `weighed`, into probabilities."""
    states = masses.shape[1]
    for step in range(masses.shape[0]):
        whole = 0.0
        for i in range(states):
            emission = emissions[step, i] if weighed else 1.0
            moderate = emission <= 1e10 and not -1 < emission < 0
            whole += max(masses[step, i], 0.0) * max(emission, 0.0) if moderate else np.nan
        if whole > 1e10 * TRUSTED:
            unit = 1 / whole
            for i in range(states):
                emission = max(emissions[step, i], 0.0) if weighed else 1.0
                masses[step, i] = max(masses[step, i], 0.0) * emission * unit
            continue
        whole = 0.0
        for i in range(states):
            masses[step, i] = times(masses[step, i], emissions[step, i] if weighed else 1.0)
            whole = plus(whole, masses[step, i])
        for i in range(states):
            masses[step, i] = to_float(over(masses[step, i], whole))


@kernel
def score_steps(masses: np.ndarray, log_emissions: np.ndarray) -> np.ndarray:
    """(T,): the log of each step's likelihoods, averaged over states in proportion to `masses`."""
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
