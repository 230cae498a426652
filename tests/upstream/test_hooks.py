"""Watching PyMC's and ArviZ's functions, when they are not as we know them."""

import sys
import warnings

import arviz as az
import numpy as np
import pymc as pm
import pytest
import xarray as xr

from pymc_nshmm.calls import watch_pymc
from pymc_nshmm.posterior.meaning import VERSION
from pymc_nshmm.upstream import hooks
from pymc_nshmm.upstream.changes import UpstreamChangedError
from tests.calls.series import sample, written
from tests.upstream.renaming import rename


@pytest.fixture
def rename_watched(monkeypatch):
    """As if PyMC had had the other name on import."""

    def rename_and_watch(function, name):
        rename(monkeypatch, function, name)
        watch_pymc()

    return rename_and_watch


def unrelated():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mean"), observed=[1.0])
    return model


def fit(model):
    with model:
        step = None if "z" in model else pm.Metropolis()
        return pm.sample(5, tune=5, chains=1, step=step, progressbar=False)


@pytest.mark.parametrize("name", ["idata_kwargs", "initvals", "var_names"])
def test_a_renamed_argument_of_sample_stops_our_models_alone(rename_watched, name):
    rename_watched(pm.sample, name)
    with warnings.catch_warnings(action="error", category=UserWarning):
        fit(unrelated())
    with pytest.raises(UpstreamChangedError, match=f"`{name}` in `sample`, which pymc 6"):
        fit(written())


def test_a_renamed_local_of_sample_changes_no_draw(rename_watched):
    """The search for a start, in particular, still runs."""
    expected = sample(written(), 5, tune=0).posterior
    rename_watched(pm.sample, "rngs")
    assert sample(written(), 5, tune=0).posterior.equals(expected)


def test_an_argument_that_is_missed_after_sampling_keeps_the_draws(rename_watched):
    rename_watched(pm.sample, "quiet")
    model = written()
    with model, pytest.warns(UserWarning, match="`quiet` in `sample`"):
        assert fit(model).posterior.sizes["draw"] == 5


def test_the_model_is_found_under_any_name(rename_watched):
    rename_watched(pm.sample, "model")
    idata = pm.sample(5, tune=5, chains=1, progressbar=False, renamed=written())
    assert VERSION in idata.posterior.attrs


@pytest.mark.parametrize("name", ["trace", "sample_vars", "freeze_vars"])
def test_a_renamed_argument_of_predictive_sampling(rename_watched, name):
    ours, other = written(), unrelated()
    our_trace, other_trace = sample(ours, 5), fit(other)
    rename_watched(pm.sample_posterior_predictive, name)
    pm.sample_posterior_predictive(other_trace, other, progressbar=False)
    with pytest.raises(UpstreamChangedError, match=f"`{name}` in `sample_posterior_predictive`"):
        pm.sample_posterior_predictive(our_trace, ours, progressbar=False)


def test_a_trace_is_recognised_with_no_model_and_under_any_name(rename_watched):
    rename_watched(az.rhat, "data")
    constant = xr.Dataset({"a": (("chain", "draw"), np.ones((2, 10)))}, attrs={VERSION: "0"})
    with warnings.catch_warnings(action="error", category=RuntimeWarning):
        az.rhat(constant)


def test_a_function_that_is_gone_gives_a_warning(monkeypatch):
    monkeypatch.delattr(pm, "compute_deterministics")
    with pytest.warns(UserWarning, match=r"function `pymc\.compute_deterministics`, which pymc 6"):
        watch_pymc()


def test_no_spare_tool_id_gives_one_warning(monkeypatch):
    monkeypatch.setattr(sys.monitoring, "get_tool", lambda tool: "a profiler")
    hooks._tool.cache_clear()
    try:
        with pytest.warns(UserWarning, match="a profiler.* will not be refused") as caught:
            watch_pymc()
    finally:
        hooks._tool.cache_clear()
    assert len(caught) == 1
