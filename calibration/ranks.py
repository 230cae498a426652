"""Simulation-based calibration: where each truth ranks among the draws of its posterior."""

import numpy as np
import pymc as pm
from scipy.stats import chi2

from calibration.built import BuiltStudy
from calibration.study import Study
from pymc_nshmm.spec.evaluate import Values

KEPT = 19


def rank(study: Study | BuiltStudy, truth: Values, seed: int) -> tuple[np.ndarray, bool]:
    """(copies, quantities) ranks from 0 to KEPT, with ties broken at random; and if glides ran."""
    study.observe(truth)
    # Whether tuning learns a glide depends on the truth only through the data, so trying again
    # until it does leaves the ranks uniform.
    for attempt in range(study.attempts):
        idata = pm.sample(
            KEPT * study.thinning,
            tune=study.tune,
            chains=1,
            model=study.model,
            var_names=[variable.name for variable in study.model.free_RVs],
            random_seed=seed + attempt,
            quiet=True,
            compute_convergence_checks=False,
        )
        if idata.sample_stats["glide_acceptance"].notnull().any():
            break
    kept = {name: draws.values[0, :: study.thinning] for name, draws in idata.posterior.items()}
    draws = [
        study.quantities({name: np.array(kept[name][k]) for name in kept}) for k in range(KEPT)
    ]
    true = study.quantities(truth)
    ties = (draws == true).sum(axis=0)
    ranks = (draws < true).sum(axis=0) + np.random.default_rng(seed).integers(ties + 1)
    return ranks, bool((idata.sample_stats["glide_acceptance"] > 0).any())


def uniformity(ranks: np.ndarray) -> np.ndarray:
    """Each column's p-value in Neyman's smooth test, against a shift, a spread or a skew."""
    basis = np.linalg.qr(np.vander(np.arange(KEPT + 1.0), 4, increasing=True))[0][:, 1:]
    scores = basis[ranks].sum(axis=0) * np.sqrt((KEPT + 1) / len(ranks))
    return chi2.sf((scores**2).sum(axis=-1), 3)
