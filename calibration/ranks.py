"""Simulation-based calibration: where each truth ranks among the draws of its posterior."""

import numpy as np
import pymc as pm
from scipy.stats import chi2

from calibration.study import Study
from pymc_nshmm.graph.evaluate import Values

KEPT, THINNING, TUNE = 19, 6, 60


def rank(study: Study, truth: Values, seed: int) -> np.ndarray:
    """(copies, quantities) ranks from 0 to KEPT, with ties broken at random."""
    study.observe(truth)
    idata = pm.sample(
        KEPT * THINNING,
        tune=TUNE,
        chains=1,
        model=study.model,
        random_seed=seed,
        quiet=True,
        compute_convergence_checks=False,
    )
    kept = {name: draws.values[0, ::THINNING] for name, draws in idata.posterior.items()}
    draws = [
        study.quantities({name: np.array(kept[name][k]) for name in kept}) for k in range(KEPT)
    ]
    true = study.quantities(truth)
    ties = (draws == true).sum(axis=0)
    return (draws < true).sum(axis=0) + np.random.default_rng(seed).integers(ties + 1)


def uniformity(ranks: np.ndarray) -> np.ndarray:
    """Each column's p-value in Neyman's smooth test, against a shift, a spread or a skew."""
    basis = np.linalg.qr(np.vander(np.arange(KEPT + 1.0), 4, increasing=True))[0][:, 1:]
    scores = basis[ranks].sum(axis=0) * np.sqrt((KEPT + 1) / len(ranks))
    return chi2.sf((scores**2).sum(axis=-1), 3)
