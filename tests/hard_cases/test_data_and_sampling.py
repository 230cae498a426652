"""Data that fit the model badly or are partly absent, and runs that must repeat."""

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytest
import xarray as xr
from scipy import stats

import pymc_nshmm as ns
from tests.hard_cases.case import Case
from tests.hard_cases.interfaces import assert_sound, check, fit, through

TRUTH = np.repeat([0, 1] * 4, [22, 14, 25, 17, 19, 15, 24, 14])
Y = np.random.default_rng(0).normal(6.0 * TRUTH)
SYMBOLS = np.where(np.arange(len(TRUTH)) % 7 == 0, 2, TRUTH)
SOURCES = pytest.mark.parametrize("source", ["written", "marginal", "built"])


def model_of(source, y, n, concentration=1.0):
    """With every parameter learnt. Integer readings are symbols, of which the last is unseen."""
    symbolic, a = y.dtype.kind == "i", concentration
    if source == "built" and not symbolic:
        return ns.build_model(y, n, priors={"y_mean": pm.Normal.dist(3, 10)})
    if source == "built":
        shapes = {"initial": n, "y_probabilities": 4}
        priors = {name: pm.Dirichlet.dist(np.full(size, a)) for name, size in shapes.items()}
        priors["weights"] = ns.TransitionWeights.dist(a * (1 - np.eye(n)))
        return ns.build_model(pd.Series(pd.Categorical(y, range(4)), name="y"), n, priors=priors)
    with pm.Model() as model:
        readings, initial = pm.Data("readings", y), pm.Dirichlet("initial", np.full(n, a))
        weights = ns.TransitionWeights("weights", a * (1 - np.eye(n)))
        durations = pm.Poisson.dist(pm.Gamma("rate", 4, 0.1, shape=n))
        z = ns.SemiMarkovChain("z", initial, weights, durations, shape=readings.shape)
        if symbolic:
            probabilities = pm.Dirichlet("y_probabilities", np.full((n, 4), a))
            pm.Categorical("y", probabilities[z], observed=readings)
        else:
            sd = pm.math.sqrt(pm.InverseGamma("y_variance", 2, 1, shape=n))
            pm.Normal("y", pm.Normal("y_mean", 3, 10, shape=n)[z], sd[z], observed=readings)
    return ns.marginalize(model) if source == "marginal" else model


def with_data(model, y):
    if "readings" not in model.named_vars:
        return ns.with_data(model, pd.Series(y, name="y"))
    pm.set_data({"readings": y}, model=model)
    return model


def fit_soundly(model, **options):
    idata = ns.sample_states(fit(model, **options), model=model)
    assert_sound(idata, model)
    return idata


@SOURCES
@pytest.mark.slow
def test_five_states_fitted_to_two(source):
    model = model_of(source, Y, 5)
    idata = fit_soundly(model, **{} if source == "marginal" else {"draws": 600, "tune": 50})
    if source != "marginal":  # ten draws of NUTS say nothing of a distribution
        draws = idata.posterior.isel(chain=0, draw=slice(None, None, 3))
        unused = (draws["z"].to_numpy()[..., None] != np.arange(5)).all(axis=1)
        means = draws["y_mean"].to_numpy()[unused]
        assert len(means) > 100 and stats.kstest(means, stats.norm(3, 10).cdf).pvalue > 1e-4
    assert np.isfinite(
        ns.one_step_scores(idata, model=with_data(model, Y[40:9:-1]), max_draws=5)
    ).all()


FLAT = np.r_[Y[:80], np.full(200, 2.5), Y[80:]]


@SOURCES
@pytest.mark.slow
def test_200_identical_readings(source):
    idata = fit_soundly(model_of(source, FLAT, 3), chains=2)
    assert idata.posterior["y_variance"].min() > 1e-4
    rhat = az.rhat(idata, var_names=["y_mean", "y_variance"])
    assert all(np.isfinite(values).all() for values in rhat.data_vars.values())


@pytest.mark.parametrize(
    ("data", "options", "spread"),
    [
        (np.c_[FLAT, np.r_[Y[:80] ** 2, np.ones(200), Y[:79:-1]]], {}, "y_covariance"),
        (FLAT, {"lags": 1}, "y_variance"),
        pytest.param(FLAT, {"emissions": "student_t"}, "y_squared_scale", marks=pytest.mark.slow),
    ],
    ids=["channels", "lags", "student_t"],
)
@pytest.mark.slow
def test_200_identical_readings_in_other_built_models(data, options, spread):
    draws = fit_soundly(ns.build_model(data, 3, **options)).posterior[spread].to_numpy()
    assert (np.linalg.eigvalsh(draws) if draws.ndim == 5 else draws).min() > 1e-4


def with_holes():
    """The second sequence lacks a channel and the third both; so do the first and last steps."""
    y = np.random.default_rng(0).normal(np.repeat([[0, 2], [2, 0]] * 4, 2, axis=0))
    y[6:10, 1] = y[10:12] = y[[0, 3, 15]] = np.nan
    return Case(y, rates=[2, 3], means=[[0, 2], [2, 0]], lengths=[6, 4, 2, 4], probes=(0, 3, 7, 11))


HOLES = {
    "channels": with_holes(),
    "symbols": Case(
        [np.nan, 0, 0, np.nan, np.nan, 1, 2, 1, np.nan],
        rates=[2, 3],
        symbols=[[0.8, 0.1, 0.1], [0.1, 0.6, 0.3]],
        probes=(0, 4, 5),
    ),
}


@through()
@pytest.mark.parametrize("kind", HOLES)
def test_missing_channels_and_steps(kind, interface):
    check(HOLES[kind], interface)


@SOURCES
def test_a_symbol_that_training_never_saw(source):
    model = model_of(source, SYMBOLS[:40], 2)
    idata = fit(model, draws=4)
    assert np.isfinite(ns.one_step_scores(idata, model=with_data(model, [0, 3, 1]))).all()
    for tool in (ns.one_step_scores, ns.state_probabilities, ns.sample_states, ns.pseudo_residuals):
        with pytest.raises(ValueError, match=r"(symbol|label) 4\b"):
            tool(idata, model=with_data(model, [0, 4, 1]))


def test_a_text_label_that_training_never_saw():
    labels, new = (
        pd.Series(["rest", "run"] * 5, name="kind"),
        pd.Series(["run", "swim"], name="kind"),
    )
    model = ns.build_model(labels, 2)
    with pytest.raises(ValueError, match="'kind' has the label 'swim'"):
        ns.with_data(model, new)
    model = ns.build_model(labels.astype(pd.CategoricalDtype(["swim", "rest", "run"])), 2)
    scores = ns.one_step_scores(fit(model), model=ns.with_data(model, new))
    assert -np.inf < scores[1] < scores[0]


@SOURCES
@pytest.mark.slow
def test_dirichlet_concentrations_of_a_hundredth(source):
    model = model_of(source, SYMBOLS, 4, concentration=0.01)
    idata = fit_soundly(model, **{} if source == "marginal" else {"draws": 300})
    assert np.isfinite(idata.sample_stats["lp" if source == "marginal" else "log_joint"]).all()
    assert np.isfinite(ns.one_step_scores(idata, model=with_data(model, [0, 3, 1, 3, 2]))).all()


def test_draws_and_slopes_where_such_a_prior_reaches_an_exact_zero():
    model = model_of("written", SYMBOLS[:20], 4, concentration=0.01)
    prior = pm.sample_prior_predictive(200, model, random_seed=0)
    assert all(np.isfinite(draws).all() for draws in prior.prior.data_vars.values())

    marginal = ns.marginalize(model)
    point = marginal.initial_point()
    for name in ("initial", "weights", "y_probabilities"):
        point[marginal.rvs_to_values[marginal[name]].name].flat[0] = -2000
    likelihood = marginal.potentiallogp
    outputs = [likelihood, *pytensor.grad(likelihood, marginal.value_vars)]
    assert all(np.isfinite(x).all() for x in marginal.compile_fn(outputs)(point))


@pytest.mark.slow
@pytest.mark.parametrize("source", ["built", "written", "marginal"])
def test_the_same_seed_on_one_core_or_two(source):
    model = model_of(source, Y[:40], 2)
    one, two = (fit(model, chains=2, cores=cores, draws=6).posterior for cores in (1, 2))
    if source == "marginal":
        # Pickling changes the strides of a broadcast constant, and NumPy's order of summing too.
        xr.testing.assert_allclose(one.to_dataset(), two.to_dataset(), rtol=1e-6)
    else:
        assert one.to_dataset().equals(two.to_dataset())
    assert (one["y_mean"][0] != one["y_mean"][1]).all()


@pytest.mark.slow
def test_the_same_seed_beside_nuts_and_missing_readings():
    y = np.c_[Y[:40], np.where(np.arange(40) % 9, Y[:40] ** 2, np.nan)]
    model, nuts = ns.build_model(y, 2, durations="lognormal"), {"max_treedepth": 2}
    one, two = (fit(model, chains=2, cores=cores, draws=6, nuts=nuts).posterior for cores in (1, 2))
    assert one.to_dataset().equals(two.to_dataset())
    assert (one["y_mean"][0] != one["y_mean"][1]).all()
