"""Default fits of a long series, with and without a minimum stay."""

from time import process_time

import numpy as np
import pymc as pm
from scipy.optimize import linear_sum_assignment

import pymc_nshmm as ns

STEPS, STATES = 20_000, 4


def fits(minimum, gap, draws):
    """CPU seconds and shares of steps right, without and with the minimum.

    Stays last one to two times `minimum`, and the states' means are `gap` deviations apart.
    """
    rng = np.random.default_rng(0)
    count = STEPS // minimum
    states = rng.integers(1, STATES, count).cumsum() % STATES
    path = states.repeat(rng.integers(minimum, 2 * minimum, count))[:STEPS]
    readings = rng.normal(gap * path)

    def fit(steps, least, draws):
        start = process_time()
        model = ns.build_model(readings[:steps], STATES, min_duration=least)
        options = {"chains": 2, "cores": 1, "quiet": True, "compute_convergence_checks": False}
        idata = pm.sample(draws, tune=draws, model=model, random_seed=0, **options)
        found = ns.most_likely_path(idata, model=model, progressbar=False).to_numpy()
        seconds, counts = process_time() - start, np.zeros((STATES, STATES))
        np.add.at(counts, (found, path[:steps]), 1)
        right = counts[linear_sum_assignment(counts, maximize=True)].sum() / steps
        return {"seconds": seconds, "right": right}

    fit(STEPS // 10, minimum, 10)  # compiles
    return [fit(STEPS, least, draws) for least in (None, minimum)]
