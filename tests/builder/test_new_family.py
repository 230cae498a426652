"""A family, or a conjugate likelihood, is one entry in one table."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from matplotlib import pyplot
from scipy import stats

import pymc_nshmm as ns
from pymc_nshmm.builder.families import FAMILIES, Call, Family, Prior, plus, times
from pymc_nshmm.spec.emissions.counted import COUNTED, Counted
from pymc_nshmm.spec.model_spec import read_model
from tests.posterior.tiny import prior_trace

Z = np.repeat([0, 1] * 3, 10)


def _beta(p, z, shift):
    mean = pm.math.invlogit(plus(pm.math.logit(p["mean"])[z], shift))
    return Call(pm.Beta, mu=mean, nu=p["precision"][z])


def _cauchy_logp(value, mean, rho):
    return pt.log((1 - rho**2) / (2 * np.pi * (1 + rho**2 - 2 * rho * pt.cos(value - mean))))


def _cauchy_logcdf(value, mean, rho):
    def integral(x):
        return x + 2 * pt.arctan2(rho * pt.sin(x - mean), 1 - rho * pt.cos(x - mean))

    return pt.log((integral(value) - integral(-np.pi)) / (2 * np.pi))


def _cauchy_random(mean, rho, rng=None, size=None):
    return np.angle(np.exp(1j * (mean - np.log(rho) * rng.standard_cauchy(size))))


CAUCHY = {"logp": _cauchy_logp, "logcdf": _cauchy_logcdf, "random": _cauchy_random}
SHARE, SPREAD = Prior(pm.Beta, {"alpha": 2.0, "beta": 2.0}), Prior(pm.Gamma, {"mu": 9, "sigma": 4})
NEW = {
    "beta": Family(
        "beta",
        lambda s: {"mean": SHARE, "precision": SPREAD},
        _beta,
        accepts=lambda values: (values > 0) & (values < 1),
        support="numbers between 0 and 1",
    ),
    "wrapped_cauchy": Family(
        "wrapped_cauchy",
        lambda s: {"mean": Prior(pm.VonMises, {"mu": 0.0, "kappa": 0.001}), "rho": SHARE},
        lambda p, z, shift: Call(pm.CustomDist, plus(p["mean"][z], shift), p["rho"][z], **CAUCHY),
        angle=True,
    ),
    "laplace": Family(
        "laplace",
        lambda s: {"mean": Prior(pm.Normal, {"mu": s.centre, "sigma": s.spread}), "b": SHARE},
        lambda p, z, shift: Call(pm.Laplace, mu=plus(p["mean"][z], shift), b=p["b"][z]),
        real_valued=True,
    ),
    "zero_inflated_poisson": Family(
        "zero_inflated_poisson",
        lambda s: {"rate": SPREAD, "psi": SHARE},
        lambda p, z, shift: Call(pm.ZeroInflatedPoisson, p["psi"][z], times(p["rate"][z], shift)),
        accepts=lambda values: (values >= 0) & (values % 1 == 0),
        support="whole numbers from 0",
    ),
}
OF_COUNTS = {"zero_inflated_poisson"}  # the others get readings between 0 and 1


def frame():
    rng = np.random.default_rng(0)
    y = rng.beta(3 + 12 * Z, 15 - 12 * Z)
    return pd.DataFrame({"y": np.where(np.arange(60) % 25 == 7, np.nan, y), "x": rng.random(60)})


@pytest.mark.parametrize("name", NEW)
def test_every_tool_works_with_a_new_family(name, monkeypatch):
    monkeypatch.setitem(FAMILIES, name, NEW[name])
    data, lags = frame(), int(NEW[name].real_valued)
    if name in OF_COUNTS:
        data["y"] = np.floor(8 * data["y"])
    whole = ns.build_model(data, 2, emissions=name, covariates="x", lags=lags)
    idata, model = prior_trace(whole), ns.with_data(whole, data[:50])

    live = ns.LiveFilter(idata, resume=True, model=model)
    expected = ns.state_probabilities(idata, "filtered", model=whole)[50:]
    np.testing.assert_allclose([live.update(row) for _, row in data[50:].iterrows()], expected)
    ahead = ns.forecast(idata, 10, future=data[50:], samples=30, model=model)["y"].values
    assert np.isfinite(ahead).all()
    assert len(np.unique(ahead)) >= (5 if name in OF_COUNTS else ahead.size)
    residuals = ns.pseudo_residuals(idata, model=whole)
    np.testing.assert_array_equal(np.isfinite(residuals), data["y"].notna())
    ns.plot_states(idata, model=model)
    fan, _ = ns.plot_forecast(idata, 10, future=data[50:], samples=30, model=model)
    assert (fan.get_ylim() == (-np.pi, np.pi)) == NEW[name].angle
    pyplot.close("all")


def test_a_new_family_can_be_fitted(monkeypatch):
    monkeypatch.setitem(FAMILIES, "wrapped_cauchy", NEW["wrapped_cauchy"])
    model = ns.build_model(3 * frame()["y"], 2, emissions="wrapped_cauchy")
    idata = pm.sample(100, tune=100, chains=1, model=model, random_seed=0, progressbar=False)
    agreement = (ns.most_likely_path(idata, model=model) == Z).mean()
    assert max(agreement, 1 - agreement) > 0.9


def test_a_likelihood_that_is_linear_in_counts_is_one_entry(monkeypatch):
    def geometric(rows):
        failures = rows.readings[:, 0] - 1
        return Counted("probability", 0, np.column_stack([np.ones_like(failures), failures]), 0.0)

    monkeypatch.setitem(COUNTED, pm.Geometric, geometric)
    y = np.random.default_rng(0).geometric(0.2 + 0.6 * Z)
    with pm.Model() as model:
        z = ns.MarkovChain("z", [0.5, 0.5], np.full((2, 2), 0.5), known_states=Z)
        pm.Geometric("y", pm.Beta("p", 1, 1, shape=2)[z], observed=y)
        idata = pm.sample(1000, tune=0, chains=1, random_seed=0, progressbar=False)
    assert not read_model(model).likelihood.others
    exact = stats.beta(1 + 30, 1 + (y[Z == 0] - 1).sum())
    draws = idata.posterior["p"].values[0, :, 0]
    assert draws.mean() == pytest.approx(exact.mean(), abs=4 * exact.std() / 1000**0.5)
