"""A loaded fit answers exactly as the one that was saved."""

import pickle
import subprocess
import sys
import warnings
from pathlib import Path

import arviz as az
import cloudpickle
import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytest
import xarray as xr

import pymc_nshmm as ns
from pymc_nshmm.builder import built_from
from tests.saving.cases import (
    CASES,
    answers,
    assert_identical,
    fitted,
    jittered_trace,
    new_rows,
    table,
)


def saved(case, folder, **options):
    idata, model = fitted(case)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The priors of")
        ns.save(idata, path := folder / f"{case}.nc", model, **options)
    return path


@pytest.mark.slow
def test_every_family_and_option_in_a_new_process(tmp_path, request):
    for case in CASES:
        saved(case, tmp_path, include_data=False)
    command = [sys.executable, "-m", "tests.saving.test_round_trip", tmp_path]
    run = subprocess.run(command, cwd=request.config.rootpath, stdout=subprocess.PIPE, check=True)
    there = pickle.loads(run.stdout)
    for case in CASES:
        assert_identical(there[case], answers(*fitted(case), new_rows(case)))


def test_the_options_are_all_among_the_cases():
    given = {"data", "n_states", "sequence", "time"}.union(*(x for _, x in CASES.values()))
    code = ns.build_model.__code__
    assert set(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]) == given


def test_new_data_without_the_old(tmp_path):
    loaded, rows = ns.load(saved("labels", tmp_path, include_data=False)), new_rows("labels")
    assert_identical(answers(*loaded, rows), answers(*fitted("labels"), rows))


@pytest.mark.parametrize(
    "case", [x if x == "known" else pytest.param(x, marks=pytest.mark.slow) for x in CASES]
)
def test_the_fitted_data_come_back(case, tmp_path):
    (idata, model), (loaded, again) = fitted(case), ns.load(saved(case, tmp_path))
    xr.testing.assert_equal(loaded, idata)
    assert repr(again) == repr(model)
    expected = ns.state_probabilities(idata, model=model)
    assert ns.state_probabilities(loaded, model=again).identical(expected)


STAMPS = {
    "business days": pd.date_range("2020-01-01", periods=1200, freq="B"),
    "months": pd.period_range("1900-01", periods=1200, freq="M", name="month"),
    "spans": pd.timedelta_range(0, periods=1200, freq="250ms"),
    "seconds": pd.Index(np.arange(1200) / 10, name="t"),
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", STAMPS)
def test_the_step_and_odd_labels_outlive_the_data(kind, tmp_path):
    states, path = [("a", 1), ("b", 2)], tmp_path / "fit.nc"
    y = pd.Series(np.sin(np.arange(1200)), STAMPS[kind], name=("km/h", 3)).drop(STAMPS[kind][5])
    known = [{states[0]}, {states[1]}, *[set(states)] * 1197]
    model = ns.build_model(y, 2, durations="geometric", state_names=states, known_states=known)
    idata = jittered_trace(model, 1)
    ns.save(idata, path, model)
    np.testing.assert_array_equal(built_from(ns.load(path)[1]).known, built_from(model).known)
    ns.save(idata, path, model, include_data=False)
    loaded, blank = ns.load(path)
    found = ns.forecast(loaded, 2, samples=2, model=ns.with_data(blank, y[:9]))
    assert found.identical(ns.forecast(idata, 2, samples=2, model=ns.with_data(model, y[:9])))
    with pytest.raises(ValueError, match="the model's step is"):
        ns.with_data(blank, y[6::10])


def test_stored_paths_stay_those_of_the_data(tmp_path, monkeypatch):
    """Even in a release whose graphs have another fingerprint."""
    idata, model = fitted("known")
    idata = ns.sample_states(idata.copy(), model=model)
    ns.save(idata, tmp_path / "fit.nc", model)
    monkeypatch.setattr("pymc_nshmm.spec.data_key.digest", lambda arrays: "another")
    loaded, again = ns.load(tmp_path / "fit.nc")
    paths = ns.sample_states(loaded, model=again, random_seed=1).posterior["z"]
    np.testing.assert_array_equal(paths, idata.posterior["z"])


def test_the_data_are_really_left_out(tmp_path):
    idata, model = fitted("known")
    rows = table(0)
    idata = ns.compute_log_likelihood(ns.sample_states(idata.copy(), model=model), model=model)
    idata["observed_data"] = xr.Dataset({"y": ("row", rows["y"].to_numpy())})
    idata["posterior"]["copied"] = idata.posterior["y_mean"] * 0 + rows["y"][0]
    ns.save(idata, path := tmp_path / "fit.nc", model, include_data=False)

    opened = az.from_netcdf(path)
    assert set(opened.children) == {"posterior", "pymc_nshmm"}
    assert set(opened.posterior.dims) == {"chain", "draw", "state", "next_state"}
    content, stamp = path.read_bytes(), rows["when"].dt.tz_convert(None).to_numpy()[0]
    for number in [*rows["y"].to_numpy(), stamp.view(np.int64)]:
        assert number.tobytes() not in content
        assert repr(number.item()).encode() not in content

    loaded, blank = ns.load(path)
    assert built_from(blank).known is None
    assert "without its data" in repr(blank)
    for tool in (ns.state_probabilities, ns.remaining_time, pm.sample_posterior_predictive):
        with pytest.raises(ValueError, match="saved without its data"):
            tool(loaded, model=blank)
    with pytest.raises(ValueError, match="saved without its data"):
        pm.sample(model=blank)


def test_chains_are_numbered_alike_before_the_data_go(tmp_path):
    model = ns.build_model(table(0)["y"].to_numpy(), 2, durations="geometric")
    values = {"initial": [0.5, 0.5], "transitions": 0.1 + 0.8 * np.eye(2), "y_variance": [1.0, 1]}
    posterior = {name: np.array([[x], [x]]) for name, x in values.items()}
    idata = az.from_dict({"posterior": posterior | {"y_mean": np.array([[[0.0, 4]], [[4, 0]]])}})
    ns.save(idata, tmp_path / "fit.nc", model, include_data=False)
    assert (ns.load(tmp_path / "fit.nc")[0].posterior["y_mean"] == [0, 4]).all()


def test_priors_that_are_functions_are_left_out_and_can_be_given_again(tmp_path):
    (idata, model), path = fitted("functions as priors"), tmp_path / "fit.nc"
    with pytest.warns(UserWarning, match=r"priors of \['y_mean', 'duration_scale'\] were left out"):
        ns.save(idata, path, model)
    loaded, lacking = ns.load(path)
    with warnings.catch_warnings(action="error", category=UserWarning):
        scores = ns.one_step_scores(loaded, model=lacking)
    assert scores.identical(ns.one_step_scores(idata, model=model))
    for sample in (
        pm.sample,
        pm.sample_prior_predictive,
        lambda model: ns.refit(loaded, model=model),
    ):
        with pytest.raises(ValueError, match=r"load\(path, priors="):
            sample(model=lacking)
    whole = ns.load(path, priors=CASES["functions as priors"][1]["priors"])[1]
    assert whole.str_repr() == model.str_repr()
    with pytest.raises(ValueError, match="those that the file lacks"):
        ns.load(path, priors={"y_variance": 1})


def test_fixed_numbers_are_saved_as_the_model_now_holds_them(tmp_path):
    model = ns.build_model(table(0)["y"], 2, priors={"y_variance": 1.0})
    pm.set_data({"y_variance": [2.0, 3.0]}, model=model)
    ns.save(jittered_trace(model), tmp_path / "fit.nc", model)
    assert ns.load(tmp_path / "fit.nc")[1]["y_variance"].get_value().tolist() == [2, 3]


def test_a_built_model_pickles():
    idata, model = fitted("functions as priors")
    copy = pickle.loads(pickle.dumps(model))
    assert ns.one_step_scores(idata, model=copy).identical(ns.one_step_scores(idata, model=model))
    # As when PyMC sends a step to the process of a chain.
    copy, path = pickle.loads(cloudpickle.dumps((model, model["z"])))
    assert copy["z"] is path


if __name__ == "__main__":
    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        files = {case: Path(sys.argv[1]) / f"{case}.nc" for case in CASES}
        found = {case: answers(*ns.load(file), new_rows(case)) for case, file in files.items()}
    pickle.dump(found, sys.stdout.buffer)
