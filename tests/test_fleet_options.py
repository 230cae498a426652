"""A fleet goes through every tool, under the other options of `build_model`."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pymc as pm
import pytest

import pymc_nshmm as ns
from tests.fleets import simulate

pytestmark = pytest.mark.slow

rng = np.random.default_rng(0)
ALL = simulate(16, rng)
ALL = ALL.assign(load=rng.normal(size=len(ALL)), site=np.where(ALL["unit"] % 2, "north", "south"))
IS_NEW = ALL["unit"] >= 13
ENDS = dict.fromkeys(range(10), "failed")
SAMPLING = {"draws": 20, "tune": 30, "chains": 2, "cores": 1, "random_seed": 0, "quiet": True}
USUAL = {"ends_in": ENDS, "allowed": "left_to_right", "covariates": "(1 | unit)"}
OPTIONS = {
    "pace": {"switching": "(1 | unit)"},
    "any order": {"allowed": None, "switching": "(1 | unit)", "order_by": "heat"},
    "two ends": {"n_states": 5, "ends_in": ENDS | {0: "burst", 1: "burst"}},
    "lags and holes": {"lags": 1},
    "diagonal": {"covariance": "diagonal", "durations": "poisson", "switching": "(1 | unit)"},
    "one channel": {"covariates": {"heat": "(1 | unit)"}, "covariance": "tied"},
    "slopes": {"covariates": "load + (1 | unit)"},
    "limits": {"min_duration": 2, "max_duration": 60, "switching": "(1 | unit)"},
    "labels": {"known_states": "stage", "switching": "(1 | unit)"},
    "one stage": {"n_states": 2},
    "markov": {"durations": "geometric", "switching": "(1 | unit)"},
    "groups": {"group": "site", "covariates": ()},
    "mixture": {"components": 2, "covariates": ()},
    "by gradients": {"emissions": "student_t", "switching": "load + (1 | unit)"},
}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", OPTIONS)
def test_every_tool(name, tmp_path):
    options = {"n_states": 4, **USUAL, **OPTIONS[name]}
    data = ALL.drop(columns=[x for x in ("stage", "load", "site") if x not in str(OPTIONS[name])])
    if "holes" in name:
        data.loc[5::17, "heat"] = np.nan
    train, new = data[~IS_NEW], data[IS_NEW & (data["cycle"] < 22)]
    model = ns.build_model(train, sequence="unit", time="cycle", **options)
    idata = pm.sample(model=model, **SAMPLING)
    assert "failed" not in idata.posterior["state"]
    ends = sorted(set(options["ends_in"].values()))
    future = pd.DataFrame({"load": np.zeros(5)}) if "load" in data else None
    few = {"max_draws": 4, "progressbar": False}

    ns.save(idata, tmp_path / "fleet.nc", model)
    idata, model = ns.load(tmp_path / "fleet.nc")
    for own, rows in (model, train), (ns.with_data(model, new), new):
        with own:
            for tool in ns.state_probabilities, ns.most_likely_path, ns.one_step_scores:
                assert len(tool(idata, **few)) == len(rows)
            assert len(ns.pseudo_residuals(idata, **few)) == len(rows)
            assert ns.stays(idata, **few)["length"].sum() == len(rows)
            assert np.isclose(ns.stays(idata, summary=True, **few)["occupancy"].sum(), 1)
            by_unit = ns.stays(idata, summary=True, by="sequence", **few)
            assert np.isclose(by_unit["time_in_state"].sum(), len(rows))
            waits = (
                {"future": future, "steps": 5} if "switching" in options and "load" in data else {}
            )
            life = ns.remaining_time(idata, ends, samples=20, **waits, **few)
            has_ended = life["sequence"].isin(list(ENDS))
            assert ((life == 0) == has_ended).all() and np.isfinite(life).all()
            ahead = ns.forecast(idata, 5, future=future, samples=20, **few)
            assert (ahead["heat"].isnull() == (ahead["z"] >= len(model.coords["state"]))).all()
    with model:
        ns.compute_log_likelihood(idata, "sequence", **few)
        ns.relabel(idata, progressbar=False)
        assert ns.effects(idata, **few)["heat_mean"].sel(state="failed").isnull().all()
        pm.sample_posterior_predictive(idata.isel(draw=[0]), progressbar=False)
        for plot in ns.plot_states, ns.plot_emissions, ns.plot_durations, ns.plot_transitions:
            plot(idata, **few)
        ns.plot_states(idata, series=train["heat"].to_numpy(), **few)
        ns.plot_forecast(idata, 5, sequence=12, future=future, samples=20, **few)
        ns.plot_residuals(idata, **few)
        ns.check_stays(idata, **few)
        plt.close("all")
