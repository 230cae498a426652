import json
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy.special import logsumexp
from scipy.stats import norm

import pymc_nshmm as ns
from pymc_nshmm.spec.evaluate import evaluate
from pymc_nshmm.spec.model_spec import read_model

pytestmark = pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")

DATA = Path(__file__).parents[3] / "shared" / "data"
rng = np.random.default_rng(0)
A = np.array([[0.9, 0.1], [0.3, 0.7]])


def logp(model, point=None):
    return evaluate([model.logp()], point or {})[0]


def random_point(model, seed=0):
    rng = np.random.default_rng(seed)
    start = model.initial_point(0)
    return {name: value + 0.3 * rng.normal(size=value.shape) for name, value in start.items()}


def earthquakes(fit, frame):
    z = ns.MarkovChain("z", "stationary", fit["transitions"], shape=len(frame))
    pm.Poisson("y", pt.constant(fit["rates"])[z], observed=frame["count"])


def muskox(fit, frame):
    stays = 1 + pm.NegativeBinomial.dist(mu=fit["stay_mu"], alpha=1 / fit["stay_phi"])
    z = ns.SemiMarkovChain("z", "stationary", fit["weights"], stays, shape=1000)
    mean, sd = pt.constant(fit["step_mean"]), pt.constant(fit["step_sd"])
    pm.Gamma("y", mu=mean[z], sigma=sd[z], observed=frame["step"].to_numpy()[:1000])


def elk(fit, frame):
    fit = {name: pt.constant(value) for name, value in fit.items() if value.ndim}
    water = ((frame.dist_water - frame.dist_water.mean()) / frame.dist_water.std()).to_numpy()
    switch = pt.sigmoid(fit["switch_intercept"] + fit["switch_slope"] * water[:, None])[..., None]
    z = ns.MarkovChain(
        "z",
        fit["initial"],
        pt.where(np.eye(2), 1 - switch, switch),
        group=np.arange(len(frame)),
        lengths=frame.groupby("ID", sort=False).size().to_numpy(),
    )
    step = {"mu": fit["step_mean"][z], "sigma": fit["step_sd"][z]}
    pm.HurdleGamma("step", 1 - fit["zero_mass"][z], **step, observed=frame.step_km.to_numpy())
    pm.VonMises(
        "turn", fit["angle_mean"][z], fit["angle_kappa"][z], observed=frame.angle.to_numpy()
    )


@pytest.mark.skipif(not DATA.exists(), reason="needs the published fits")
@pytest.mark.parametrize("build", [earthquakes, muskox, elk])
def test_published_log_likelihoods(build):
    fit = json.loads((DATA / "fits.json").read_text())[build.__name__]
    fit = {name: np.array(value) for name, value in fit.items()}
    with pm.Model() as model:
        build(fit, pd.read_csv(DATA / f"{build.__name__}.csv"))
    assert logp(ns.marginalize(model)) == pytest.approx(fit["log_likelihood"], abs=1e-3)


@pytest.fixture
def rich():
    y = rng.normal(size=4)
    with pm.Model(coords={"state": ["low", "high"], "time": range(4)}) as model:
        mu = pm.Normal(
            "mu", dims="state", transform=pm.distributions.transforms.ordered, initval=[-1, 1]
        )
        sigma = pm.HalfNormal("sigma", pm.Data("scale", 2.0))
        z = ns.MarkovChain("z", [0.4, 0.6], pm.Dirichlet("A", np.ones((2, 2))), dims="time")
        level = pm.Deterministic("level", mu[z], dims="time")
        latent = pm.TruncatedNormal("latent", level, lower=-sigma - 1, dims="time")
        pm.Deterministic("doubled", 2 * latent, dims="time")
        pm.Deterministic("gap", mu[1] - mu[0])
        pm.Normal("w", latent, observed=y, dims="time")
        seen = pm.Normal("y", level, sigma, observed=y, dims="time")
        pm.Normal("after", seen * mu[z], observed=y[::-1])
        pm.Potential("bonus", 0.3 * z.sum())
        pm.Potential("penalty", -sigma)
    return model


def test_marginal_is_the_sum_over_paths(rich):
    marginal = ns.marginalize(rich)
    point, joint = random_point(marginal), [rich.logp()]
    each = [evaluate(joint, point | {"z": path})[0] for path in product(range(2), repeat=4)]
    assert logp(marginal, point) == pytest.approx(logsumexp(each))


def test_the_rest_of_the_model_is_kept(rich):
    before = dict(rich.named_vars)
    marginal = ns.marginalize(rich)
    assert dict(rich.named_vars) == before
    assert set(marginal.named_vars) == set(before) - {"z", "level", "bonus"} | {"z_marginal"}
    assert [v.name for v in marginal.value_vars] == [
        v.name for v in rich.value_vars if v.name != "z"
    ]
    assert marginal.coords == rich.coords
    assert marginal.named_vars_to_dims["doubled"] == ("time",)
    np.testing.assert_allclose(marginal.initial_point()["mu_ordered__"], [-1, np.log(2)])
    assert read_model(marginal).model is rich
    assert pm.draw(marginal["y"], mode="FAST_COMPILE").shape == (4,)


@pytest.mark.parametrize(("n_states", "n_steps"), [(1, 3), (2, 1), (1, 1)])
def test_one_state_or_one_step(n_states, n_steps):
    y, mu = np.arange(n_steps) + 0.5, np.arange(n_states) * 1.0
    uniform = np.full((n_states, n_states), 1 / n_states)
    with pm.Model() as model:
        z = ns.MarkovChain("z", uniform[0], uniform, shape=n_steps)
        pm.Normal("y", pm.Flat("mu", shape=n_states)[z], observed=y)
    expected = np.log(norm.pdf(y[:, None], mu).mean(axis=1)).sum()
    assert logp(ns.marginalize(model), {"mu": mu}) == pytest.approx(expected)


def test_missing_readings_are_dropped():
    with pm.Model() as model:
        z = ns.MarkovChain("z", [0.4, 0.6], A, shape=3)
        pm.Normal("y", pm.Normal("mu", shape=2)[z], observed=np.array([1.0, np.nan, 2.0]))
    assert set(ns.marginalize(model).named_vars) == {"mu", "y_observed", "z_marginal"}


def test_bounds_that_need_the_path_are_refused():
    with pm.Model() as model:
        pm.Uniform("x", 0, 1.0 + ns.MarkovChain("z", [0.4, 0.6], A, shape=3))
    with pytest.raises(ValueError, match="bounds of 'x' depend on the path"):
        ns.marginalize(model)


def autoregression(y):
    with pm.Model(coords={"time": range(len(y))}) as model:
        data = pm.Data("data", y, dims="time")
        z = ns.MarkovChain("z", [0.4, 0.6], A, dims="time")
        pm.Normal("y", pm.Normal("slope", shape=2)[z[1:]] * data[:-1], observed=data[1:])
    return model


def test_set_data_changes_values_and_length():
    marginal, point = ns.marginalize(autoregression(rng.normal(size=5))), {"slope": [0.2, -0.7]}
    spec = read_model(marginal)
    table = spec.table()
    new = rng.normal(size=9)
    pm.set_data({"data": new}, coords={"time": range(9)}, model=marginal)
    assert logp(marginal, point) == pytest.approx(logp(ns.marginalize(autoregression(new)), point))
    assert evaluate([table], point)[0].shape == (9, 2)
    assert len(spec.model.coords["time"]) == 9


def narrow_channels(z):
    mu = pm.Normal("mu", np.arange(3)[:, None], shape=(3, 40))
    y = np.repeat([0, 1, 2, 1], 3)[:, None] + 0.1 * rng.normal(size=(12, 40))
    pm.Normal("y", mu[z], pm.LogNormal("sigma", -2, shape=3)[z, None], observed=y)


def silent_symbol(z):
    B = pm.Dirichlet("B", np.ones((3, 3))) * np.array([[1, 1, 1], [1, 1, 0], [1, 0, 1]])
    pm.Categorical("y", (B / B.sum(-1, keepdims=True))[z], observed=np.tile([0, 1, 2], 4))


def zero_rate(z):
    rate = pm.Gamma("rate", 2, 1, shape=3) * np.array([1, 0, 1])
    pm.Poisson("y", rate[z], observed=np.tile([0, 0, 2], 4))


def invalid_at_one_step(z):
    variance = pm.LogNormal("variance", np.array([3, 0, 3]))[z] - 5.0 * (np.arange(12) == 4)
    pm.Normal("y", pm.Normal("mu"), pt.sqrt(variance), observed=rng.normal(size=12))


def impossible_mixture(z):
    rates = pm.Gamma("rates", 2, 1, shape=(3, 2)) * np.array([1, 0, 1])[:, None]
    weights = pm.Dirichlet("weights", np.ones(2))
    pm.Mixture("y", weights, pm.Poisson.dist(rates[z]), observed=np.tile([0, 0, 2], 4))


def missing_channels(z):
    y = rng.normal(size=(12, 2))
    y[1, 0] = y[5] = np.nan
    cov = pm.LogNormal("scale", shape=3)[:, None, None] * (np.eye(2) + 1)
    pm.MvNormal("y", pm.Normal("mu", shape=(3, 2))[z], cov[z], observed=y)


@pytest.mark.parametrize(
    "likelihood",
    [
        narrow_channels,
        silent_symbol,
        zero_rate,
        invalid_at_one_step,
        impossible_mixture,
        missing_channels,
    ],
)
def test_gradient_matches_finite_differences(likelihood):
    with pm.Model() as model:
        W = ns.TransitionWeights("W", [[0, 1, 1], [1, 0, 0], [1, 1, 0]])
        stays = pm.Poisson.dist(pm.Gamma("eps", 6, 2, shape=3))
        likelihood(ns.SemiMarkovChain("z", [0.5, 0, 0.5], W, stays, shape=12))
    marginal = ns.marginalize(model)
    point, density = random_point(marginal), [marginal.logp()]
    for random, variable in zip(marginal.free_RVs, marginal.value_vars, strict=True):
        (gradient,) = evaluate([marginal.dlogp([random])], point)
        value = point[variable.name]
        step = 1e-6 * np.random.default_rng(1).normal(size=value.shape)
        up, down = (evaluate(density, point | {variable.name: value + s})[0] for s in (step, -step))
        assert np.isfinite(up)
        assert gradient @ step.ravel() == pytest.approx((up - down) / 2, rel=1e-4)


@pytest.fixture(scope="module")
def separated():
    path = np.repeat([0, 1, 0, 1], 25)
    with pm.Model() as model:
        mu = pm.Normal("mu", [-1, 1], 3)
        z = ns.MarkovChain("z", [0.5, 0.5], A, shape=100)
        y = np.array([-4, 4])[path] + np.random.default_rng(2).normal(size=100)
        pm.Normal("y", mu[z], observed=y)
    # The path is all but certain, so the posterior is conjugate.
    precision = 50 + 1 / 9
    mean = (np.bincount(path, y) + np.array([-1, 1]) / 9) / precision
    return ns.marginalize(model), mean, precision**-0.5


@pytest.mark.parametrize("sampler", ["pymc", pytest.param("nutpie", marks=pytest.mark.slow)])
def test_nuts(separated, sampler):
    marginal, mean, sd = separated
    options = {"chains": 1, "cores": 1, "random_seed": 1, "progressbar": False}
    idata = pm.sample(400, tune=200, model=marginal, nuts_sampler=sampler, **options)
    assert "y" in idata.observed_data
    # Four standard errors at an effective size of 200.
    np.testing.assert_allclose(idata.posterior["mu"][0].mean("draw"), mean, atol=4 * sd / 200**0.5)


@pytest.mark.slow
def test_optimisers(separated):
    marginal, mean, sd = separated
    np.testing.assert_allclose(
        pm.find_MAP(model=marginal, progressbar=False)["mu"], mean, atol=1e-3
    )
    fitted = pm.fit(20_000, model=marginal, random_seed=1, progressbar=False)
    np.testing.assert_allclose(fitted.mean.eval(), mean, atol=sd)
