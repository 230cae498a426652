"""Default runs on data with many modes, judged chain by chain."""

from time import perf_counter

import numpy as np
import pandas as pd
import pymc as pm
from scipy import stats
from scipy.optimize import linear_sum_assignment

import pymc_nshmm as ns
from benchmarks.sides.any_pymc import QUIET
from benchmarks.sides.non_conjugate import diagnostics


def share_right(truth, probabilities):
    """Of the likeliest states under (T, N) probabilities, once they are matched with the truth."""
    matches = pd.crosstab(truth, np.argmax(probabilities, axis=1)).to_numpy()
    return matches[linear_sum_assignment(matches, maximize=True)].sum() / len(truth)


def _fit(model, truth, **options):
    start = perf_counter()
    idata = pm.sample(model=model, chains=4, cores=1, **QUIET | options)
    seconds = perf_counter() - start
    densities = idata.sample_stats["log_marginal"].mean("draw").to_numpy()
    decoded = (
        ns.state_probabilities(idata.sel(chain=[k]), model=model, max_draws=25, progressbar=False)
        for k in range(4)
    )
    return idata, {
        "seconds": seconds,
        "right": min(share_right(truth, np.asarray(each)) for each in decoded),
        "density": densities.max(),
        "spread": np.ptp(densities),
    }


def overlapping(n_states, seed):
    """Unit normals in 3 channels, with means drawn at an sd of 2, and 400 steps a state."""
    rng = np.random.default_rng([n_states, seed])
    masses = stats.poisson.pmf(np.arange(1, 101), rng.uniform(10, 30, (n_states, 1)))
    weights = (1 - np.eye(n_states)) / (n_states - 1)
    chain = ns.Chain(np.ones(n_states) / n_states, weights, masses / masses.sum(axis=1)[:, None])
    truth, means = chain.simulate(400 * n_states, rng), rng.normal(0, 2, (n_states, 3))
    y = rng.normal(means[truth])
    model = ns.build_model(y, n_states)
    idata, run = _fit(model, truth, random_seed=seed, compute_convergence_checks=False)
    possible = share_right(truth, chain.smooth(stats.norm.logpdf(y[:, None], means).sum(axis=2)))
    return run | diagnostics(idata, model) | {"possible": possible}


def motion(folder, options, sizes):
    frame = pd.read_csv(f"{folder}/mocap6.csv")
    truth = frame.pop("action").to_numpy()
    model = ns.build_model(frame, 12, sequence="sequence", lags=1, **options)
    return _fit(model, truth, **sizes)[1]
