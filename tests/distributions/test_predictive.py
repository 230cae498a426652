"""Predictive sampling without a stored path is never silently another distribution."""

import warnings

import numpy as np
import pymc as pm
import pytensor
import pytest

import pymc_nshmm as ns
from tests.posterior.conftest import no_graph_compilation  # noqa: F401
from tests.posterior.tiny import trace

Y = 20.0 * np.repeat([1, 0, 1], [3, 6, 2])
SHORT = {"draws": 5, "tune": 5, "chains": 1, "quiet": True, "compute_convergence_checks": False}


def chain(name, **options):
    return ns.SemiMarkovChain(name, [0.5, 0.5], 1 - np.eye(2), pm.Poisson.dist([4, 4]), **options)


@pytest.fixture
def model():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", [0, 20], shape=2)[chain("z", shape=len(Y))], observed=Y)
    return model


def predict(idata, model, **options):
    """The replicates, and the warnings that name the remedy."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        result = pm.sample_posterior_predictive(idata, model, progressbar=False, **options)
    return result.posterior_predictive, [w for w in caught if "sample_states" in str(w.message)]


def test_a_missing_path_warns_until_it_is_drawn(model):
    idata = pm.sample(model=model, var_names=["mu"], **SHORT)
    for options in ({}, {}, {"var_names": ["z"]}, {"sample_vars": ["y"]}):
        (warning,) = predict(idata, model, **options)[1]
        assert "no 'z'" in str(warning.message) and warning.filename == __file__
    replicates, said = predict(ns.sample_states(idata, model=model), model)
    assert not said and abs(replicates["y"] - Y).max() < 8


def test_a_marginalised_model_warns_even_with_paths(model):
    idata = ns.sample_states(trace(mu=[[0.0, 20]]), model=model)
    (warning,) = predict(idata, ns.marginalize(model))[1]
    assert "given to marginalize" in str(warning.message)


def test_deliberate_draws_from_the_prior_say_nothing(model):
    idata = trace(mu=[[0.0, 20]] * 20)
    replicates, said = predict(idata, model, sample_vars=["z", "y"], random_seed=0)
    assert not said and abs(replicates["y"] - Y).max() > 15
    with model, warnings.catch_warnings(action="error", category=UserWarning):
        pm.sample_prior_predictive(2)
        ns.sample_states(idata)
        chain("later", shape=4)
        chain("seen", observed=[0, 0, 1])
    assert not predict(idata, model, var_names=["later", "seen", "y"])[1]


def test_a_log_likelihood_that_would_fail_after_sampling_is_refused_before(model):
    with pytest.raises(ValueError, match="compute_log_likelihood"):
        pm.sample(model=model, var_names=["mu"], idata_kwargs={"log_likelihood": True}, **SHORT)


@pytest.mark.parametrize("mode", ["FAST_COMPILE", pytest.param("NUMBA", marks=pytest.mark.slow)])
def test_any_deterministic_of_the_path_can_be_sized_and_stored(model, mode):
    with model, pytensor.config.change_flags(mode=mode):
        z = model["z"].astype("float64")
        running = pytensor.scan(lambda x, total: total + x, z, z[0] * 0, return_updates=False)
        pm.Deterministic("running", running)
        pm.Deterministic("switches", pm.math.neq(z[1:], z[:-1]).nonzero()[0][0])
        posterior = pm.sample(**SHORT).posterior
    np.testing.assert_array_equal(posterior["running"], posterior["z"].cumsum("z_dim_0"))
