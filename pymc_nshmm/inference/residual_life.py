"""A stay's odds of going on at each age, before any shift."""

import numpy as np

from pymc_nshmm.inference.durations import tables_to
from pymc_nshmm.inference.switching import wide_logs
from pymc_nshmm.kernels.fast.durations import PMF, RESIDUAL, SURVIVAL
from pymc_nshmm.kernels.fast.parameters import Parameters


def staying_odds(p: Parameters, oldest: int) -> tuple[np.ndarray, np.ndarray]:
    """Two (G, N, oldest) tables for a semi-Markov stay that has lasted d = 1, 2, ... steps.

    The first is (1 - h(d)) / h(d), its odds of lasting another step. The second is the mean number
    of its further steps. Both are 0 at ages that no stay outlasts.
    """
    # Tables hold the sums of survival only for an ongoing first stay.
    wide = tables_to(p._replace(ongoing=True), oldest + 1).stays[..., : oldest + 1]
    wide = np.pad(wide, [(0, 0)] * 3 + [(0, oldest + 1 - wide.shape[3])])
    logs = wide_logs(wide)
    with np.errstate(over="ignore", invalid="ignore"):
        odds = np.exp(logs[:, :, SURVIVAL, 1:] - logs[:, :, PMF, :-1])
        further = np.exp(logs[:, :, RESIDUAL, 1:] - logs[:, :, SURVIVAL, :-1])
    goes_on = wide[:, :, SURVIVAL, 1:] != 0
    return np.where(goes_on, odds, 0.0), np.where(goes_on, further, 0.0)
