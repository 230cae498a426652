"""Mixtures of normals within a state, and a covariance that the states share."""

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import integrate, stats

import pymc_nshmm as ns
from pymc_nshmm.posterior.components import with_matched_components
from pymc_nshmm.spec.emissions.summaries import state_marginals
from pymc_nshmm.spec.evaluate import evaluate
from pymc_nshmm.spec.model_spec import read_model
from pymc_nshmm.spec.state_axes import state_axes
from pymc_nshmm.step.updates.missing import imputer
from tests.posterior.tiny import prior_trace

T = 40


def frame():
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(T, 3)), columns=list("abc"))
    data.loc[3, "a"] = data.loc[9, ["a", "c"]] = data.loc[20] = np.nan
    return data


def parts(values, components):
    """The (2, K) weights, (2, K, 3) means and (2, K, 3, 3) covariances."""
    spread = values.get("y_covariance")
    if spread is None:
        spread = values["y_variance"][..., None] * np.eye(3)
    return (
        values.get("y_weights", np.ones((2, 1))),
        values["y_mean"].reshape(2, components, 3),
        np.broadcast_to(spread, (2, components, 3, 3)),
    )


def density(row, weights, means, covariances):
    seen = ~np.isnan(row)
    return sum(
        w * stats.multivariate_normal.pdf(row[seen], mean[seen], covariance[seen][:, seen])
        for w, mean, covariance in zip(weights, means, covariances, strict=True)
    )


@pytest.mark.parametrize(
    ("covariance", "components"), [("full", 2), ("diagonal", 3), ("tied", 2), ("tied", 1)]
)
@pytest.mark.slow
def test_several_channels_with_holes(covariance, components):
    data = frame()
    model = ns.build_model(data, 2, covariance=covariance, components=components)
    idata, spec = prior_trace(model, 2).isel(draw=[0]), read_model(model)
    values = {name: x.values[0, 0] for name, x in idata.posterior.items()}
    states = list(zip(*parts(values, components), strict=True))
    rows = data.drop(index=20).to_numpy()
    wanted = np.log([[density(row, *state) for state in states] for row in rows])
    (table,) = evaluate([spec.table()], values)
    np.testing.assert_allclose(table, np.insert(wanted, 20, 0, axis=0))
    assert state_axes(spec).get("y_covariance", (0,)) == (() if covariance == "tied" else (0,))

    chain = spec.chain(values)
    (emission,) = spec.emissions
    marginal = state_marginals(emission, [values], np.ones((T, 2)), {"c": np.array([0.3])})["c"]
    wanted = [density(np.array([np.nan, np.nan, 0.3]), *state) for state in states]
    np.testing.assert_allclose(marginal.values[0, :, 0], wanted)
    if covariance != "full":
        return
    weights, means, covariances = parts(values, components)
    below = stats.norm.cdf(rows[:, 1, None, None], means[..., 1], covariances[..., 1, 1] ** 0.5)
    below = (np.delete(chain.predict(table), 20, axis=0)[..., None] * weights * below).sum((1, 2))
    residuals = ns.pseudo_residuals(idata, model=model).sel(channel="b").dropna("time")
    np.testing.assert_allclose(stats.norm.cdf(residuals), below)
    live = ns.LiveFilter(idata, model=model)
    found = [live.update(row) for _, row in data[:11].iterrows()]
    np.testing.assert_allclose(found, ns.state_probabilities(idata, "filtered", model=model)[:11])


@pytest.mark.parametrize(("covariance", "components"), [("full", 2), ("tied", 2), ("tied", 1)])
def test_a_missing_channel_is_imputed_given_the_others(covariance, components):
    data = frame().fillna({"c": 0.4}).drop(index=20).reset_index(drop=True)
    model = ns.build_model(data, 2, covariance=covariance, components=components)
    values = {name: x.values[0, 0] for name, x in prior_trace(model, 2).posterior.items()}
    values |= {"z": np.arange(len(data)) // 5 % 2, "y_mean": values["y_mean"] / 4}
    missing, rng = (
        imputer(model["y_partial_unobserved"], read_model(model)),
        np.random.default_rng(0),
    )
    states = list(zip(*parts(values, components), strict=True))
    rows = data.to_numpy()[[3, 9]]  # in states 0 and 1, and lacking their first channel

    def conditional(k, x):
        return density(np.r_[x, rows[k, 1:]], *states[k]) / density(rows[k], *states[k])

    drawn = []
    for _ in range(1000):
        log_density = missing.redraw(values, rng)
        drawn.append(values["y_partial_unobserved"])
    assert np.exp(log_density) == pytest.approx(
        conditional(0, drawn[-1][0]) * conditional(1, drawn[-1][1])
    )
    for k, draws in enumerate(np.transpose(drawn)):
        grid = np.linspace(draws.min() - draws.std(), draws.max() + draws.std(), 150)
        cdf = integrate.cumulative_trapezoid([conditional(k, x) for x in grid], grid, initial=0)
        assert stats.kstest(np.interp(draws, grid, cdf), "uniform").pvalue > 1e-3


@pytest.mark.parametrize("columns", [["b"], ["a", "b", "c"]])
def test_a_tied_covariance_has_exact_updates(columns):
    model = ns.build_model(frame()[columns], 2, covariance="tied")
    assert not read_model(model).likelihood.others


def test_the_posterior_of_a_tied_covariance():
    z = np.repeat([0, 1] * 2, 10)
    y = np.random.default_rng(0).normal(size=(T, 2)) + 3 * z[:, None]
    priors = {"y_mean": [[0, 0], [3, 3]], "y_covariance": ns.InverseWishart.dist(4, np.eye(2))}
    model = ns.build_model(y, 2, covariance="tied", known_states=z, priors=priors)
    idata = pm.sample(500, tune=10, chains=1, model=model, random_seed=0, progressbar=False)
    errors = y - 3 * z[:, None]
    exact = stats.invwishart(4 + T, np.eye(2) + errors.T @ errors)
    error = idata.posterior["y_covariance"].values[0].mean(axis=0) - exact.mean()
    assert (np.abs(error) < 4 * np.sqrt(exact.var() / 500)).all()


def shuffled_draws():
    """Components that differ only in their second channel, and their numbers shuffled."""
    rng = np.random.default_rng(0)
    spec = read_model(ns.build_model(frame()[["b", "c"]], 2, covariance="diagonal", components=2))
    draws = {k: np.tile(x, (2, 50) + (1,) * x.ndim) for k, x in spec.placeholder_values().items()}
    order = (rng.integers(2, size=(2, 50, 2, 1)) + np.arange(2)) % 2
    draws["y_mean"] = rng.normal(0, 0.1, (2, 50, 2, 2, 2)) + order[..., None] * [0, 3]
    draws["y_weights"] = np.array([0.3, 0.7])[order]
    return spec, az.from_dict({"posterior": draws})["posterior"].to_dataset()


def test_components_are_matched_across_draws():
    spec, posterior = shuffled_draws()
    matched = with_matched_components(posterior, spec)
    assert matched["y_mean"].std(("chain", "draw")).max() < 0.13
    is_upper = matched["y_mean"].values[..., 1] > 1.5
    np.testing.assert_array_equal(matched["y_weights"], np.where(is_upper, 0.7, 0.3))


def test_relabel_matches_components_within_the_renumbered_states():
    rng = np.random.default_rng(0)
    means = np.array([[0.0, 2], [10, 12]])
    y = rng.normal(means[np.repeat([0, 1], 20), rng.integers(2, size=T)], 0.3)
    model = ns.build_model(y, 2, components=2, durations="geometric")
    values = read_model(model).placeholder_values()
    draws = {k: np.tile(x, (1, 4) + (1,) * x.ndim) for k, x in values.items() if k != "z"}
    mixed_up = [means, means[::-1, ::-1], means[::-1], means[:, ::-1]]
    draws["y_mean"] = rng.normal([mixed_up], 0.01)
    found = ns.relabel(az.from_dict({"posterior": draws}), model=model).posterior["y_mean"]
    np.testing.assert_allclose(found[0], [means] * 4, atol=0.05)


def test_components_that_the_priors_tell_apart_are_left():
    _, posterior = shuffled_draws()
    priors = {"y_weights": pm.Dirichlet.dist([2.0, 5.0])}
    model = ns.build_model(
        frame()[["b", "c"]], 2, covariance="diagonal", components=2, priors=priors
    )
    assert with_matched_components(posterior, read_model(model)).equals(posterior)


@pytest.mark.slow
def test_interleaved_components_are_found():
    rng = np.random.default_rng(0)
    z = np.repeat([0, 1] * 20, 20)
    means = np.array([[-4, 2], [-1, 5]])
    model = ns.build_model(rng.normal(means[z, rng.integers(2, size=800)], 0.6), 2, components=2)
    idata = pm.sample(500, tune=500, cores=1, chains=4, model=model, random_seed=0)
    assert az.rhat(idata, var_names="y_mean")["y_mean"].max() < 1.02
    found = idata.posterior["y_mean"].mean(("chain", "draw")).values
    np.testing.assert_allclose(found[found[:, 0].argsort()], means, atol=0.2)
