"""Each family's table, draws, residuals, mean and marginal, against scipy."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import special, stats

import pymc_nshmm as ns
from pymc_nshmm.builder.own_family import own_family
from pymc_nshmm.distributions.wrapped_cauchy import WrappedCauchy
from pymc_nshmm.spec.emissions.emission import Ahead
from pymc_nshmm.spec.emissions.summaries import state_marginals, state_means
from pymc_nshmm.spec.evaluate import evaluate
from pymc_nshmm.spec.model_spec import read_model
from tests.posterior.tiny import trace

T = 120
X = np.linspace(-1, 1, T)
SLOPE = np.array([0.4, -0.3])


class Case(NamedTuple):
    """`base(shift, **parameters)` is scipy's distribution, to which `atoms` add their masses."""

    emissions: str | Callable
    parameters: dict
    base: Callable
    atoms: tuple = ()


def _gamma(shift, mean, shape):
    return stats.gamma(shape, scale=mean * np.exp(shift) / shape)


def _lognormal(shift, mu, sigma):
    return stats.lognorm(sigma, scale=np.exp(mu + shift))


def _beta(shift, mean, precision):
    mean = special.expit(special.logit(mean) + shift)
    return stats.beta(mean * precision, (1 - mean) * precision)


def _negative_binomial(shift, rate, shape):
    return stats.nbinom(shape, shape / (shape + rate * np.exp(shift)))


def laplace(mu, shift, b=(1.0, 0.5)):
    return pm.Laplace.dist(mu + shift, b)


BETA = {"mean": [0.3, 0.8], "precision": [5, 9]}
COUNTS = {"rate": [2, 6], "shape": [3, 9]}
ZEROS, ONES = (0, "zero_mass", [0.3, 0.1]), (1, "one_mass", [0.05, 0.2])
CASES = {
    "gamma": Case("gamma", {"mean": [1, 4], "shape": [0.7, 3]}, _gamma, (ZEROS,)),
    "lognormal": Case("lognormal", {"mu": [0, 1], "sigma": [1, 0.4]}, _lognormal, (ZEROS,)),
    "beta": Case("beta", BETA, _beta),
    "beta with both ends": Case("beta", BETA, _beta, (ONES, ZEROS)),
    "poisson": Case(
        "zero_inflated_poisson",
        {"rate": [2, 6]},
        lambda shift, rate: stats.poisson(rate * np.exp(shift)),
        (ZEROS,),
    ),
    "counts": Case("negative_binomial", COUNTS, _negative_binomial),
    "inflated counts": Case(
        "zero_inflated_negative_binomial", COUNTS, _negative_binomial, (ZEROS,)
    ),
    "own": Case(laplace, {"mu": [0, 3]}, lambda shift, mu: stats.laplace(mu + shift, [1, 0.5])),
}


def exact(case, y, shift):
    """The density, P(Y < y), P(Y = y) and the mean: (..., 2), for (..., 1) readings."""
    base = case.base(shift, **{key: np.array(x) for key, x in case.parameters.items()})
    discrete = hasattr(base, "pmf")
    density = base.pmf(y) if discrete else base.pdf(y)
    at = density if discrete else 0 * y
    below, mean = base.cdf(y) - at, base.mean()
    for point, _, mass in case.atoms:
        mass = np.array(mass)
        below, at = (1 - mass) * below + mass * (y > point), (1 - mass) * at + mass * (y == point)
        density, mean = np.where(y == point, at, (1 - mass) * density), mean + mass * (point - mean)
    return density, below, at, mean


def built(case, shifted):
    """A model with the case's parameters and independent states, its readings and their shifts."""
    rng = np.random.default_rng(0)
    shift = X[:, None] * SLOPE * shifted
    parameters = {key: np.array(x) for key, x in case.parameters.items()}
    y = case.base(shift, **parameters).rvs(random_state=rng).astype(float)
    for point, key, mass in case.atoms:
        y[rng.random(y.shape) < mass], parameters[key] = point, mass
    y = y[np.arange(T), rng.integers(2, size=T)]
    y[7] = np.nan
    priors = {f"y_{key}": x for key, x in parameters.items()} | {"initial": [0.5, 0.5]}
    data, options = pd.DataFrame({"y": y}), {}
    if shifted:
        data["x"], priors["y_slope"], options["covariates"] = X, SLOPE[:, None], "x"
    model = ns.build_model(
        data, 2, emissions=case.emissions, durations="geometric", priors=priors, **options
    )
    return model, y[:, None], shift


FAIR = {"transitions": np.full((2, 2), 0.5)}


@pytest.mark.parametrize("shifted", [False, True])
@pytest.mark.parametrize("name", CASES)
def test_table_residuals_and_summaries(name, shifted):
    case = CASES[name]
    model, y, shift = built(case, shifted)
    spec, present = read_model(model), ~np.isnan(y[:, 0])
    density, below, at, mean = exact(case, y, shift)
    (table,) = evaluate([spec.table()], FAIR)
    np.testing.assert_allclose(table, np.nan_to_num(np.log(density)), atol=1e-10)

    (emission,) = spec.emissions
    parameters = emission.new_parameters([FAIR], Ahead(None, T, {"x": X} if shifted else {}))
    found = state_means(emission, parameters)["y"][0].T
    np.testing.assert_allclose(np.broadcast_to(found, mean.shape), mean)

    points = np.sort(y[:6, 0])
    marginal = state_marginals(emission, [FAIR], np.full((T, 2), 0.5), {"y": points})["y"]
    wanted, _, mass, _ = exact(case, marginal.points[:, None, None], shift[present])
    np.testing.assert_allclose(marginal.values[0].T, wanted.mean(axis=1), rtol=0.01)
    np.testing.assert_array_equal(marginal.is_mass, mass[:, 0, 0] > 0)
    assert {point for point, *_ in case.atoms} <= set(marginal.points)

    if shifted:
        idata = trace(transitions=[FAIR["transitions"]])
        place = special.ndtr(ns.pseudo_residuals(idata, model=model).values) - below.mean(axis=1)
        at = at.mean(axis=1)
        np.testing.assert_allclose(place[present & (at == 0)], 0, atol=1e-9)
        if (at > 0).any():
            assert stats.kstest(place[at > 0] / at[at > 0], "uniform").pvalue > 1e-3


@pytest.mark.parametrize("name", ["beta with both ends", "inflated counts", "own"])
def test_draws_follow_the_density(name):
    model, *_ = built(CASES[name], shifted=False)
    (emission,) = read_model(model).emissions
    rng, states = np.random.default_rng(1), np.arange(2).repeat(2000).reshape(1, 1, 1, -1)
    parameters = emission.new_parameters([FAIR], Ahead(None, 4000, {}))
    drawn = emission.simulate(parameters, emission.history(None), states, rng).reshape(2, -1).T
    _, below, at, _ = exact(CASES[name], drawn, 0.0)
    assert stats.kstest((below + at * rng.random(at.shape)).ravel(), "uniform").pvalue > 1e-3


ANGLES = {
    "von_mises": ([0.3, 40], lambda x, kappa: stats.vonmises.pdf(x, kappa)),
    "wrapped_cauchy": ([0.2, 0.9], lambda x, rho: stats.wrapcauchy.pdf(x % (2 * np.pi), rho)),
}


@pytest.mark.parametrize("family", ANGLES)
def test_angles(family):
    concentration, density = ANGLES[family]
    y, mean = np.random.default_rng(0).uniform(-np.pi, np.pi, T), np.array([3.1, -1])
    priors = {"y_mean": mean, "y_concentration": concentration, "y_slope": SLOPE[:, None]}
    data = pd.DataFrame({"y": y, "x": X})
    spec = read_model(ns.build_model(data, 2, emissions=family, covariates="x", priors=priors))
    direction = mean + X[:, None] * SLOPE
    wanted = np.log(density(y[:, None] - direction, concentration))
    np.testing.assert_allclose(evaluate([spec.table()], {})[0], wanted)
    (emission,) = spec.emissions
    found = state_means(emission, emission.new_parameters([{}], Ahead(None, T, {"x": X})))
    np.testing.assert_allclose(found["y"][0].T, np.angle(np.exp(1j * direction)))


def test_wrapped_cauchy_draws_and_residuals():
    y = pm.draw(WrappedCauchy.dist(3.0, 0.6, size=2000), random_seed=0, mode="FAST_COMPILE")
    exact = stats.wrapcauchy(0.6).cdf((y - 3) % (2 * np.pi))
    assert np.abs(y).max() <= np.pi and stats.kstest(exact, "uniform").pvalue > 1e-3
    priors = {"y_mean": 3.0, "y_concentration": 0.6, "initial": [0.5, 0.5]}
    model = ns.build_model(y, 2, emissions="wrapped_cauchy", durations="geometric", priors=priors)
    residuals = ns.pseudo_residuals(trace(transitions=[FAIR["transitions"]]), model=model)
    np.testing.assert_allclose(special.ndtr(residuals), (exact + 0.5) % 1, atol=1e-6)


def test_labels_have_their_probabilities_as_means():
    p = np.array([[0.2, 0.3, 0.5], [0.6, 0.3, 0.1]])
    model = ns.build_model(pd.Series(list("abcab") * 9, name="y"), 2, priors={"y_probabilities": p})
    (emission,) = read_model(model).emissions
    assert emission.is_label and emission.is_discrete
    found = state_means(emission, emission.new_parameters([{}], Ahead(None, 3, {})))
    np.testing.assert_allclose(found["y"][0, :, 0], p)
    marginal = state_marginals(emission, [{}], np.tile([0.25, 0.75], (45, 1)), {"y": np.arange(3)})
    np.testing.assert_allclose(marginal["y"].values[0], p)
    np.testing.assert_allclose(marginal["y"].share, [0.25, 0.75])


def test_the_long_run_mean_of_an_autoregression():
    priors = {"y_mean": [1.0, 2.0], "y_ar": [[0.5, 0.25], [0.9, 0.3]]}
    y = np.random.default_rng(0).normal(10, 1, T)
    spec = read_model(ns.build_model(y, 2, lags=2, priors=priors))
    (emission,) = spec.emissions
    parameters = emission.new_parameters([spec.placeholder_values()], Ahead(None, 1, {}))
    wanted = [y.mean() + (1 - y.mean()) / 0.25, np.nan]
    np.testing.assert_allclose(state_means(emission, parameters)["y"][0, :, 0], wanted)


def test_summaries_of_a_hand_written_censored_variable():
    y, mu = np.maximum(np.random.default_rng(0).normal(size=T), 0), np.array([0.0, 1.0])
    with pm.Model() as model:
        z = ns.MarkovChain("z", [0.5, 0.5], FAIR["transitions"], shape=T)
        pm.Censored("y", pm.Normal.dist(pm.Normal("mu", shape=2)[z]), 0, None, observed=y)
    (emission,) = read_model(model).emissions
    found = state_marginals(emission, [{"mu": mu}], np.ones((T, 2)), {"y": np.array([0.5])})["y"]
    assert found.is_mass.tolist() == [True, False]
    wanted = [stats.norm.cdf(0, mu), stats.norm.pdf(0.5, mu)]
    np.testing.assert_allclose(found.values[0].T, wanted)
    means = state_means(emission, emission.new_parameters([{"mu": mu}], Ahead(None, 1, {})))
    wanted = mu * stats.norm.cdf(mu) + stats.norm.pdf(mu)
    np.testing.assert_allclose(means["y"][0, :, 0], wanted, atol=4 / 1000**0.5)


def test_a_new_zero_is_missing_unless_a_mass_was_fitted():
    y = np.random.default_rng(0).gamma(2, 1, T)
    new = np.r_[y[:9], 0]
    with pytest.warns(UserWarning, match=r"missing.*emissions=\{'y': 'zero_inflated_gamma'"):
        spec = read_model(ns.with_data(ns.build_model(y, 2, emissions="gamma"), new))
    assert (evaluate([spec.table()], spec.placeholder_values())[0][-1] == 0).all()
    model = ns.with_data(ns.build_model(y, 2, emissions="zero_inflated_gamma"), new)
    spec = read_model(model)
    assert evaluate([spec.table()], spec.placeholder_values())[0][-1] == pytest.approx(np.log(0.5))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"emissions": "beta"}, "takes numbers between 0 and 1"),
        ({"emissions": lambda mu: pm.Normal.dist(mu)}, r"priors=\{'y_mu'"),
        ({"emissions": lambda mu=1.0: pm.Poisson.dist(mu)}, "takes whole numbers"),
        ({"emissions": lambda mu=1.0: mu}, "must return the .dist"),
        ({"emissions": lambda *p: pm.Normal.dist(*p)}, "must name each parameter"),
        ({"emissions": pm.Normal}, "must name each parameter"),
        ({"emissions": lambda mu=1.0: pm.Normal.dist(mu), "covariates": "x"}, "named shift"),
        ({"emissions": "lognormal", "lags": 1}, "lags applies to"),
        ({"emissions": "gamma", "components": 2}, "components applies to 'normal'"),
        ({"emissions": "gamma", "covariance": "tied"}, "'tied' applies to 'normal'"),
    ],
)
def test_refusals(options, message):
    data = pd.DataFrame({"y": np.random.default_rng(0).gamma(2, 1, T), "x": X})
    with pytest.raises(ValueError, match=message):
        ns.build_model(data if "covariates" in options else data["y"], 2, **options)


@pytest.mark.parametrize(
    ("function", "is_location"),
    [
        (laplace, True),
        (lambda nu, mu, shift: pm.StudentT.dist(nu, mu + shift), True),
        (lambda mu, shift: pm.Normal.dist(mu + 2 * shift), False),
        (lambda mu, shift: pm.LogNormal.dist(mu + shift), False),
        (lambda mu, shift: pm.Censored.dist(pm.Normal.dist(mu + shift), None, 100), False),
    ],
)
def test_only_a_location_family_takes_lags(function, is_location):
    assert own_family(function).real_valued == is_location
