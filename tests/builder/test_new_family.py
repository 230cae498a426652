"""A family, or a conjugate likelihood, is one entry in one table."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from matplotlib import pyplot
from scipy import stats

import pymc_nshmm as ns
from pymc_nshmm.builder.families import FAMILIES, Call, Family, Prior, plus
from pymc_nshmm.spec.emissions.counted import COUNTED, Counted
from pymc_nshmm.spec.model_spec import read_model
from tests.posterior.tiny import prior_trace

Z = np.repeat([0, 1] * 3, 10)


LAPLACE = Family(
    "laplace",
    lambda s: {
        "mean": Prior(pm.Normal, {"mu": s.centre, "sigma": s.spread}),
        "b": Prior(pm.Beta, {"alpha": 2.0, "beta": 2.0}),
    },
    lambda p, z, shift: Call(pm.Laplace, mu=plus(p["mean"][z], shift), b=p["b"][z]),
    real_valued=True,
)
SHARE = pm.Beta.dist(2, 2)
# The options of build_model, and what to make of readings between 0 and 1.
NEW = {
    "laplace": ({"emissions": "laplace", "lags": 1}, lambda y: y),
    "beta": ({"emissions": "beta"}, lambda y: (1.4 * y - 0.2).clip(0, 1)),
    "wrapped_cauchy": ({"emissions": "wrapped_cauchy"}, lambda y: y),
    "zero_inflated_poisson": ({"emissions": "zero_inflated_poisson"}, lambda y: np.floor(8 * y)),
    "mixture": ({"components": 2, "lags": 1}, lambda y: y),
    "tied": ({"covariance": "tied", "lags": 1}, lambda y: y),
    "own": (
        {"emissions": lambda shift, mu=SHARE, s=SHARE: pm.Logistic.dist(mu + shift, s), "lags": 1},
        lambda y: y,
    ),
}


def frame():
    rng = np.random.default_rng(0)
    y = rng.beta(3 + 12 * Z, 15 - 12 * Z)
    return pd.DataFrame({"y": np.where(np.arange(60) % 25 == 7, np.nan, y), "x": rng.random(60)})


@pytest.mark.parametrize("name", NEW)
def test_every_tool_works_with_a_new_family(name, monkeypatch):
    monkeypatch.setitem(FAMILIES, "laplace", LAPLACE)
    data, (options, convert) = frame(), NEW[name]
    data["y"] = convert(data["y"])
    whole = ns.build_model(data, 2, covariates="x", **options)
    idata, model = prior_trace(whole), ns.with_data(whole, data[:50])

    live = ns.LiveFilter(idata, resume=True, model=model)
    expected = ns.state_probabilities(idata, "filtered", model=whole)[50:]
    np.testing.assert_allclose([live.update(row) for _, row in data[50:].iterrows()], expected)
    ahead = ns.forecast(idata, 10, future=data[50:], samples=30, model=model)["y"].values
    assert np.isfinite(ahead).all()
    assert len(np.unique(ahead)) >= {"zero_inflated_poisson": 5, "beta": 20}.get(name, ahead.size)
    residuals = ns.pseudo_residuals(idata, model=whole)
    np.testing.assert_array_equal(np.isfinite(residuals), data["y"].notna())
    ns.plot_states(idata, model=model)
    fan, _ = ns.plot_forecast(idata, 10, future=data[50:], samples=30, model=model)
    assert (fan.get_ylim() == (-np.pi, np.pi)) == (name == "wrapped_cauchy")
    pyplot.close("all")


@pytest.mark.slow
def test_a_new_family_can_be_fitted():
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
