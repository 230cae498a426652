"""The manual's recipe on NASA's turbofans, which are not in the project. Run with `-m slow -s`."""

import time
from pathlib import Path

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest

import pymc_nshmm as ns

DATA = Path(__file__).parents[3] / "shared/data"
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not DATA.exists(), reason="needs the recordings"),
]


def test_remaining_life():
    train, test, truth = (
        pd.read_csv(DATA / f"turbofan_{x}.csv") for x in ("train", "test", "truth")
    )
    start = time.process_time()
    model = ns.build_model(
        train,
        6,
        sequence="unit",
        time="cycle",
        ends_in="failed",
        allowed="left_to_right",
        covariates="(1 | unit)",
        switching="(1 | unit)",
    )
    idata = pm.sample(model=model, cores=1, random_seed=0, progressbar=False)
    fitted = time.process_time()
    life = ns.remaining_time(idata, "failed", model=ns.with_data(model, test), progressbar=False)
    # The truth counts the cycles that an engine completes. It fails in the next.
    cycles = life.sel(sequence=truth["unit"].to_numpy()) - 1
    low, median, high = cycles.quantile([0.05, 0.5, 0.95], ["chain", "draw"]).to_numpy()
    rmse = np.sqrt(((median - truth["remaining"]) ** 2).mean())
    coverage = truth["remaining"].between(low, high).mean()
    r_hat = az.rhat(idata, var_names=["duration_shape", "duration_scale", "y_mean"])
    print(
        f"RMSE {rmse:.1f}; 90% intervals cover {coverage:.2f}, and are {(high - low).mean():.0f} "
        f"cycles wide; R-hat {max(float(x.max()) for x in r_hat.data_vars.values()):.2f}; CPU "
        f"seconds to fit {fitted - start:.0f}, to predict {time.process_time() - fitted:.0f}"
    )
    assert rmse < 26
    assert 0.85 <= coverage <= 0.97
