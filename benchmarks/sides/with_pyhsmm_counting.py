"""pyhsmm's weak-limit HDP-HSMM, until its chain has the true count. Python 3.7.

It is told the stays' family, and that none exceeds 60 steps. Its priors are weak, as ours are.
"""

import warnings
from time import process_time

import numpy as np
from pyhsmm import distributions, models

from benchmarks.unknown_states import MAX_STATES, SETTLED, has_settled, simulate

warnings.simplefilter("ignore")  # log(0) on the diagonal of the weights


def _run(case, seconds):
    readings, counts, stamps = simulate(*case)[0], [], []
    (n_states, seed), channels = case[:2], readings.shape[1]
    np.random.seed(seed)  # noqa: NPY002 - pyhsmm has only the global stream
    start = process_time()
    prior = {
        "mu_0": np.zeros(channels),
        "sigma_0": np.eye(channels),
        "kappa_0": 0.25,
        "nu_0": channels + 2,
    }
    model = models.WeakLimitHDPHSMM(
        alpha=6.0,
        gamma=6.0,
        init_state_concentration=6.0,
        obs_distns=[distributions.Gaussian(**prior) for _ in range(MAX_STATES)],
        dur_distns=[
            distributions.PoissonDuration(alpha_0=2, beta_0=0.1) for _ in range(MAX_STATES)
        ],
    )
    model.add_data(readings, trunc=60)
    while not stamps or not (has_settled(counts, n_states) or stamps[-1] > seconds):
        model.resample_model()
        counts.append(len(np.unique(model.stateseqs[0])))
        stamps.append(process_time() - start)
    found = has_settled(counts, n_states)
    return {"seconds": stamps[-SETTLED if found else -1], "found": found, "count": counts[-1]}


def time_to_count(cases, seconds):
    return [_run(case, seconds) for case in cases]
