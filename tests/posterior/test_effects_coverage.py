"""The bands of `effects` cover the truth as often as they claim, on subjects with a daily cycle."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import pymc_nshmm as ns

STUDIES, SUBJECTS, DAYS, OLDEST = 20, 6, 4, 120
HOURS = np.arange(24)
FORMULA = "sin(2 * pi * hour / 24) + cos(2 * pi * hour / 24) + (1 | id)"
# (age, state) the unshifted log odds of leaving, and (hour, state) their shifts.
LOG_SURVIVAL = stats.weibull_min.logsf(np.arange(OLDEST + 1)[:, None], [1.6, 1.2], scale=[6, 5])
LOGITS = np.log(np.expm1(-np.diff(LOG_SURVIVAL, axis=0)))
SHIFTS = np.cos(2 * np.pi * (HOURS[:, None] - [8, 22]) / 24) * [1.0, 0.8]


def leaving(hour, effect=0.0):
    """(age, state) the chance of leaving in the move into this hour."""
    return 1 / (1 + np.exp(-(LOGITS + SHIFTS[hour % 24] + effect)))


def truth():
    """(hour, state) occupancy and mean stay of a subject with no random effect, by plain loops."""
    occupancy, means = np.zeros((2, 24, 2))
    present = np.zeros((OLDEST, 2))
    present[0] = 0.5
    for step in range(24 * 30):
        left = present * leaving(step)
        present = np.vstack([left.sum(axis=0)[::-1], (present - left)[:-1]])
        occupancy[step % 24] = present.sum(axis=0)
    for hour in HOURS:
        staying = [1 - leaving(hour + age)[age - 1] for age in range(1, OLDEST)]
        means[hour] = 1 + np.cumprod(staying, axis=0).sum(axis=0)
    return {"occupancy": occupancy, "mean_stay": means}


def study(rng):
    stamps, subjects = pd.date_range("2024-01-01", periods=24 * DAYS, freq="h"), []
    for name in range(SUBJECTS):
        effect, state, age, path = rng.normal(0, 0.3, 2), 0, 1, []
        for step in range(-48, len(stamps)):
            leaves = rng.random() < leaving(step, effect)[age - 1, state]
            state, age = (1 - state, 1) if leaves else (state, age + 1)
            path.append(state)
        subjects.append(pd.DataFrame({"id": name, "y": rng.normal(path[48:], 0.35)}, stamps))
    return pd.concat(subjects)


def coverage(seed):
    """The share of hours and states at which one study's 90% bands hold each true quantity."""
    data = study(np.random.default_rng(seed))
    with ns.build_model(data, 2, sequence="id", switching=FORMULA, order_by="y"):
        idata = pm.sample(200, tune=150, chains=1, random_seed=seed, progressbar=False)
        found = ns.effects(idata, pd.DataFrame({"hour": HOURS}), progressbar=False)
    bands = found[["occupancy", "mean_stay"]].quantile([0.05, 0.95], ["chain", "draw"])
    return [float(((bands[k][0] < x) & (x < bands[k][1])).mean()) for k, x in truth().items()]


@pytest.mark.slow
def test_bands_cover_the_truth():
    covered = np.array([coverage(seed) for seed in range(STUDIES)])
    # Points of one study err together, so the error comes from the spread between studies.
    np.testing.assert_array_less(abs(covered.mean(axis=0) - 0.9), 3 * stats.sem(covered))
