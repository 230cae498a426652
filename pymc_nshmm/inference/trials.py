"""A path's probability where one finite shift applies to all of a step's moves.

Each step is then a Bernoulli trial, to leave or to go on, whose log odds are those of the stay's
age plus the shift. Where a stay goes does not depend on the shift. First stays must be fresh.
"""

import numpy as np

from pymc_nshmm.inference.switching import hazard_logits
from pymc_nshmm.kernels.fast.parameters import Parameters
from pymc_nshmm.kernels.trials.runs import run_log_probabilities


class Trials:
    """A (T,) path cut into K runs of trials, wherever a stay ends or (T,) `labels` change.

    Attributes
    ----------
    steps : (K,) array
        The step that each run's first trial leads into.
    rows : (K,) array
        Each run's row among the G * N of the chain's durations, or of a plain HMM's weights.
    """

    def __init__(self, chain: Parameters, path: np.ndarray, labels: np.ndarray) -> None:
        is_first = np.zeros(len(path) + 1, bool)
        is_first[chain.bounds] = True
        begins = is_first[:-1] | np.append(True, path[1:] != path[:-1])
        changes = (labels[1:] != labels[:-1]) | (chain.group[1:] != chain.group[:-1])
        cuts = np.flatnonzero(is_first | np.concatenate([[True], begins[:-1] | changes, [True]]))
        is_run = ~is_first[cuts[:-1]]
        self.steps, stops = cuts[:-1][is_run], cuts[1:][is_run]
        starts = np.flatnonzero(begins)
        began = starts[np.searchsorted(starts, self.steps) - 1]
        self.rows = path[began].astype(np.int64)
        if len(chain.weights if chain.markov else chain.durations) > 1:
            self.rows += chain.group[self.steps if chain.markov else began] * chain.initial.shape[1]
        self._longest = int((stops - 1 - began).max(initial=1))
        origins, ends = self.rows * self._longest - began - 1, begins[stops - 1]
        self._runs = np.column_stack([origins + self.steps, origins + stops - ends, ends])

    def hazards(self, chain: Parameters) -> tuple[np.ndarray, np.ndarray]:
        """The flat tables of the unshifted log odds and odds of leaving."""
        logits = hazard_logits(chain, self._longest).ravel()
        with np.errstate(over="ignore"):
            return logits, np.exp(logits)

    def log_probabilities(
        self, hazards: tuple[np.ndarray, np.ndarray], shifts: np.ndarray
    ) -> np.ndarray:
        """(K,) those of the runs, under their (K,) `shifts`."""
        return run_log_probabilities(*hazards, self._runs, shifts)


def has_one_shift(chain: Parameters) -> bool:
    """Whether `Trials` describe a chain's paths."""
    shifts = chain.log_odds
    if not shifts.size or shifts.shape[2] > 1 or chain.ongoing or chain.weights.shape[1] > 1:
        return False
    return bool(np.isfinite(shifts[:, 0]).all() and (shifts == shifts[:, :1]).all())


def log_density_of_trials(chain: Parameters, path: np.ndarray) -> float:
    """The log probability of a (T,) path of a valid chain that `has_one_shift`."""
    shifts, firsts = chain.log_odds[:, 0, 0], chain.bounds[:-1]
    trials = Trials(chain, path, shifts)
    timing = trials.log_probabilities(trials.hazards(chain), shifts[trials.steps]).sum()
    moves = np.setdiff1d(np.flatnonzero(path[1:] != path[:-1]) + 1, firsts)
    rows = chain.weights[chain.group[moves] * (len(chain.weights) > 1), 0, path[moves - 1]]
    rows[np.arange(len(moves)), path[moves - 1]] = 0
    shares = rows[np.arange(len(moves)), path[moves]] / np.maximum(rows.sum(axis=1), 1e-300)
    initial = chain.initial[chain.group[firsts] * (len(chain.initial) > 1), path[firsts]]
    with np.errstate(divide="ignore"):
        return float(timing + np.log(shares).sum() + np.log(initial).sum())
