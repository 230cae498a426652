import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr

from pymc_nshmm.builder import (
    LiveEmissions,
    build_model,
    built_from,
    extend,
    simulate_future,
    with_data,
)
from pymc_nshmm.spec.model_spec import read_model

RNG = np.random.default_rng(1)
FRAME = pd.DataFrame(
    {
        "a": RNG.normal(size=40),
        "b": RNG.normal(size=40),
        "x": RNG.normal(size=40),
        "kind": RNG.choice(["p", "q", "r"], 40),
        "on": RNG.random(40) < 0.5,
    },
    index=pd.bdate_range("2024-01-01", periods=40),
)


def draws_of(model, n):
    names = [v.name for v in model.free_RVs if v.name != "z" and "unobserved" not in v.name]
    idata = pm.sample_prior_predictive(n, model=model, var_names=names, random_seed=0)
    return idata.prior.to_dataset()


def test_extend_adds_unobserved_steps_to_each_sequence():
    model = build_model({"u": FRAME.a[:5], "v": FRAME.a[:11]}, 2, known_states=np.ones(16, int))
    built = built_from(extended := extend(model, 2))
    assert built.future.tolist() == [[5, 6], [18, 19]]
    assert built.timeline.index.equals(FRAME.index[:7].append(FRAME.index[:13]))
    assert np.flatnonzero(built.known < 0).tolist() == [5, 6, 18, 19]
    values = read_model(model).example_values()
    table = read_model(extended).log_emissions(values)
    assert not table[built.future].any()
    np.testing.assert_allclose(
        np.delete(table, built.future.ravel(), axis=0), read_model(model).log_emissions(values)
    )


@pytest.mark.parametrize("covariance", ["full", "diagonal"])
def test_live_rows_equal_the_models_table(covariance):
    frame = FRAME.copy()
    frame.iloc[[10, 33], 0] = np.nan
    frame = frame.drop(frame.index[37])
    model = build_model(frame, 2, lags=2, covariates="x", covariance=covariance)
    draws = draws_of(model, 3)
    spec = read_model(model)
    last = {name: draws[name].values[0, 2] for name in draws.data_vars}
    table = spec.log_emissions(spec.example_values() | last)

    live = LiveEmissions(with_data(model, frame[:30]), draws, after=0)
    feed = [frame.loc[t] if t in frame.index else None for t in FRAME.index[30:]]
    np.testing.assert_allclose([live.push(row)[2] for row in feed], table[30:])
    fresh = LiveEmissions(model, draws)
    np.testing.assert_allclose(fresh.push(frame.iloc[0])[2], table[0])
    with pytest.raises(ValueError, match="each of the channels"):
        live.push({"a": 1.0})


def test_a_parameter_given_as_an_expression_is_worked_out_for_each_draw():
    def ordered(name, dims):
        return pm.Normal("low") + pm.HalfNormal("gap") * np.arange(2)

    priors = {"y_mean": ordered, "y_variance": 1e-6}
    model = build_model(np.arange(9.0), 2, priors=priors)
    draws = xr.Dataset({"low": ("draw", [1.0, 5]), "gap": ("draw", [2.0, 3])})
    simulated = simulate_future(extend(model, 2), draws, np.array([[[0, 1]]] * 2), 0)["y"]
    np.testing.assert_allclose(simulated[:, 0], [[1, 3], [5, 8]], atol=0.01)
    assert LiveEmissions(model, draws).push(4.5).argmax(axis=1).tolist() == [1, 0]


def test_simulated_readings_follow_lags_covariates_and_states():
    frame = FRAME[["a", "x"]]
    fixed = {"a_variance": 1e-12, "a_ar": [[0.5, 0.2], [-0.9, 0]], "a_slope": [[1.0], [2.0]]}
    model = build_model([frame[:15], frame[15:]], 2, lags=2, covariates="x", priors=fixed)
    draws = draws_of(model, 3)
    states = RNG.integers(2, size=(3, 2, 4))
    future = pd.DataFrame({"x": np.arange(8.0)})
    simulated = simulate_future(extend(model, 4, future), draws, states, random_seed=0)["a"]
    for draw, sequence in np.ndindex(3, 2):
        y = list(frame.a[: (15, 40)[sequence]])
        for step, state in enumerate(states[draw, sequence]):
            y.append(
                draws["a_mean"].values[0, draw, state]
                + np.dot(fixed["a_ar"][state], np.array([y[-1], y[-2]]) - frame.a.mean())
                + fixed["a_slope"][state][0] * (4 * sequence + step - frame.x.mean())
            )
        np.testing.assert_allclose(simulated[draw, sequence], y[-4:], atol=1e-4)
    with pytest.raises(ValueError, match="covariate 'x' is missing"):
        simulate_future(extend(model, 4), draws, states)


def test_simulated_channels_and_labels_have_their_distribution():
    covariance, n = np.array([[1, 1.5], [1.5, 4]]), 2000
    fixed = {"y_mean": 0, "y_covariance": covariance, "kind_probabilities": [[1, 0, 0], [0, 0, 1]]}
    model = build_model(FRAME[["a", "b", "kind"]], 2, priors=fixed)
    states = np.broadcast_to([0, 1], (n, 1, 2))
    drawn = simulate_future(extend(model, 2), draws_of(model, 1).isel(draw=[0] * n), states, 0)
    assert (drawn["kind"] == ["p", "r"]).all()
    # Four standard errors of the largest entry.
    tolerance = 4 * 4 * (2 / (2 * n)) ** 0.5
    sample = np.cov(drawn["a"].ravel(), drawn["b"].ravel())
    np.testing.assert_allclose(sample, covariance, atol=tolerance)
    assert abs(np.corrcoef(drawn["a"][:, 0].T)[0, 1]) < 4 / n**0.5
