"""Default fits of real models that are not conjugate. Run with `-m slow -s`."""

import json

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from scipy.special import logit

import pymc_nshmm as ns
from benchmarks.real_models import MODELS, elk
from benchmarks.sides.non_conjugate import diagnostics
from tests.step.test_real_data import DATA, pytestmark  # noqa: F401


def fit(model):
    return pm.sample(model=model, chains=4, random_seed=0, progressbar=False)


@pytest.mark.parametrize("name", MODELS)
def test_a_default_run_converges(name):
    model = MODELS[name](DATA)
    found = diagnostics(fit(model), model)
    print(f"\n{name}: {found}")
    assert found["rhat"] < 1.01
    assert found["ess"] > 400
    assert found["divergences"] == 0


def test_the_published_estimates_for_the_elk_lie_in_our_intervals():
    published = json.loads((DATA / "fits.json").read_text())["elk"]
    model = elk(DATA, durations="geometric", order_by="step_km")
    idata = fit(model)
    distance = pd.read_csv(DATA / "elk.csv")["dist_water"]
    at = pd.DataFrame({"dist_water": distance.mean() + distance.std() * np.arange(2)})
    transition = ns.effects(idata, at, model=model)["transition"]
    odds = [transition.isel(state=i, next_state=1 - i, drop=True) for i in (0, 1)]
    logits = logit(xr.concat(odds, "state").assign_coords(state=[0, 1]))
    posterior = idata.posterior
    turn = posterior["angle_mean"] - np.array(published["angle_mean"])
    ours = {
        "switch_intercept": logits.isel(row=0),
        "switch_slope": logits.isel(row=1) - logits.isel(row=0),
        "step_mean": posterior["step_km_mean"],
        "step_sd": posterior["step_km_mean"] / np.sqrt(posterior["step_km_shape"]),
        "angle_kappa": posterior["angle_concentration"],
        "angle_mean": np.array(published["angle_mean"]) + (turn + np.pi) % (2 * np.pi) - np.pi,
        "initial": posterior["initial"],
    }
    for name, draws in ours.items():
        low, high = draws.quantile([0.025, 0.975], ("chain", "draw")).to_numpy()
        print(f"\n{name}: {published[name]} in {low.round(3)} to {high.round(3)}")
        assert (low < published[name]).all() and (published[name] < high).all()


def test_hours_with_few_stays_borrow_from_the_others():
    activity = np.sqrt(pd.read_csv(DATA / "actigraphy.csv", index_col=0, parse_dates=True).activity)
    with ns.build_model(activity.to_frame().assign(hour=activity.index.hour), 2, group="hour"):
        idata = pm.sample(200, tune=100, chains=2, random_seed=0, progressbar=False)
        summary, decoded = ns.stays(idata, summary=True), ns.stays(idata)
    print(f"\n{summary}")
    assert (
        summary["mean_stay"].between(summary["mean_stay_lower"], summary["mean_stay_upper"]).all()
    )
    seen = decoded.groupby("state")["length"].mean()
    np.testing.assert_allclose(summary["mean_stay"], seen, rtol=0.3)
    assert (summary["mean_stay_upper"] < 2 * seen).all()
