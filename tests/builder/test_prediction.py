import numpy as np
import pandas as pd
import pymc as pm
import pytest

import pymc_nshmm as ns
from pymc_nshmm.builder import build_model, with_data
from pymc_nshmm.posterior.live.clock import Clock
from pymc_nshmm.posterior.live.densities import ReadingDensity, Readings
from pymc_nshmm.posterior.live.rows import RowReader
from pymc_nshmm.spec.emissions.emission import Ahead, pushed
from pymc_nshmm.spec.model_spec import read_model
from tests.posterior.tiny import prior_trace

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
    posterior = prior_trace(model, n).posterior
    return [{name: posterior[name].values[0, k] for name in posterior.data_vars} for k in range(n)]


def log_emissions(model, draws, rows, sequences):
    """The (steps, D, N) table of rows that are read in turn, after these sequences."""
    spec, table = read_model(model), 0
    reader = RowReader(spec, spec.emissions, Clock(spec.timeline))
    for k, emission in enumerate(spec.emissions):
        history, density, terms = emission.history(sequences), ReadingDensity(emission, draws), []
        for row in rows:
            inputs = {"x": np.nan_to_num([row["x"]])} if "x" in row else {}
            reading = reader.of_reading(row, None, None, None, None).readings[k][None]
            terms.append(density(Readings(reading, history, Ahead(sequences, 1, inputs)))[0].T)
            history = pushed(history, reading)
        table += np.array(terms)
    return table


def simulated(model, draws, states, **inputs):
    """Each column's readings along (D, K, S, steps) states."""
    columns, sequences, rng = {}, np.arange(states.shape[2]), np.random.default_rng(0)
    for emission in read_model(model).emissions:
        parameters = emission.new_parameters(draws, Ahead(sequences, states.shape[3], inputs))
        readings = emission.simulate(parameters, emission.history(sequences), states, rng)
        columns |= {name: x for name, (x, _) in emission.decode(readings).items()}
    return columns


def test_new_steps_follow_each_sequence_and_have_no_known_state():
    model = build_model({"u": FRAME.a[:5], "v": FRAME.a[:11]}, 2, known_states=np.ones(16, int))
    result = ns.forecast(prior_trace(model), 2, samples=1, model=model)
    np.testing.assert_array_equal(result["time"], [FRAME.index[5:7], FRAME.index[11:13]])
    assert (result["probability"].sel(state=0) > 0).all()


@pytest.mark.parametrize("covariance", ["full", "diagonal"])
def test_live_rows_equal_the_models_table(covariance):
    frame = FRAME.copy()
    frame.iloc[[10, 33], 0] = np.nan
    frame = frame.drop(frame.index[37])
    model = build_model(frame, 2, lags=2, covariates="x", covariance=covariance)
    draws = draws_of(model, 3)
    spec = read_model(model)
    table = spec.log_emissions(spec.example_values() | draws[2])

    past = with_data(model, frame[:30])
    rows = [row for _, row in frame.reindex(FRAME.index).iterrows()]
    fed = log_emissions(past, draws, rows[30:], np.array([0]))
    np.testing.assert_allclose(fed[:, 2], table[30:])
    np.testing.assert_allclose(log_emissions(model, draws, rows[:3], None)[:, 2], table[:3])
    with pytest.raises(ValueError, match="each of the channels"):
        ns.LiveFilter(prior_trace(model), model=model).update({"a": 1.0})


def test_a_parameter_given_as_an_expression_is_worked_out_for_each_draw():
    def ordered(name, dims):
        return pm.Normal("low") + pm.HalfNormal("gap") * np.arange(2)

    priors = {"y_mean": ordered, "y_variance": 1e-6}
    model = build_model(np.arange(9.0), 2, priors=priors)
    draws = [{"low": 1.0, "gap": 2.0}, {"low": 5.0, "gap": 3.0}]
    drawn = simulated(model, draws, np.broadcast_to([0, 1], (2, 1, 1, 2)))["y"]
    np.testing.assert_allclose(drawn[:, 0, 0], [[1, 3], [5, 8]], atol=0.01)
    assert log_emissions(model, draws, [{"y": 4.5}], None)[0].argmax(axis=1).tolist() == [1, 0]


def test_simulated_readings_follow_lags_covariates_and_states():
    frame = FRAME[["a", "x"]]
    fixed = {"a_variance": 1e-12, "a_ar": [[0.5, 0.2], [-0.9, 0]], "a_slope": [[1.0], [2.0]]}
    model = build_model([frame[:15], frame[15:]], 2, lags=2, covariates="x", priors=fixed)
    draws = draws_of(model, 3)
    states = RNG.integers(2, size=(3, 2, 4))
    drawn = simulated(model, draws, states[:, None], x=np.arange(8.0))["a"][:, 0]
    for draw, sequence in np.ndindex(3, 2):
        y = list(frame.a[: (15, 40)[sequence]])
        for step, state in enumerate(states[draw, sequence]):
            y.append(
                draws[draw]["a_mean"][state]
                + np.dot(fixed["a_ar"][state], np.array([y[-1], y[-2]]) - frame.a.mean())
                + fixed["a_slope"][state][0] * (4 * sequence + step - frame.x.mean())
            )
        np.testing.assert_allclose(drawn[draw, sequence], y[-4:], atol=1e-4)
    with pytest.raises(ValueError, match="covariate 'x' is missing"):
        simulated(model, draws, states[:, None])


def test_a_sequence_with_unknown_lags_starts_afresh_beside_one_that_goes_on():
    series = [FRAME.a[:20], pd.concat([FRAME.a[20:39], FRAME.a[39:] * np.nan])]
    fixed = {"a_mean": [7.0], "a_variance": 1e-12, "a_ar": [[0.5]]}
    model, n = build_model(series, 1, lags=1, priors=fixed), 2000
    drawn = simulated(model, [{}], np.zeros((1, n, 2, 2), int))["a"][0]
    centre, spread = FRAME.a[:39].mean(), FRAME.a[:39].std(ddof=0)
    np.testing.assert_allclose(drawn[:, 0, 0], 7 + 0.5 * (FRAME.a.iloc[19] - centre), atol=1e-4)
    np.testing.assert_allclose(drawn[..., 1], 7 + 0.5 * (drawn[..., 0] - centre), atol=1e-4)
    assert drawn[:, 1, 0].mean() == pytest.approx(7, abs=4 * spread / n**0.5)
    assert drawn[:, 1, 0].std() == pytest.approx(spread, rel=4 / (2 * n) ** 0.5)


def test_a_column_with_no_readings_yet_can_be_forecast():
    whole = build_model(FRAME[["a", "on"]], 2, lags=1)
    model = with_data(whole, FRAME.assign(a=np.nan))
    result = ns.forecast(prior_trace(whole), 2, samples=1, model=model)
    assert result["a"].notnull().all()


def test_simulated_channels_and_labels_have_their_distribution():
    covariance, n = np.array([[1, 1.5], [1.5, 4]]), 2000
    fixed = {"y_mean": 0, "y_covariance": covariance, "kind_probabilities": [[1, 0, 0], [0, 0, 1]]}
    model = build_model(FRAME[["a", "b", "kind"]], 2, priors=fixed)
    states = np.broadcast_to([0, 1], (1, n, 1, 2))
    drawn = simulated(model, draws_of(model, 2)[:1], states)
    assert (drawn["kind"] == ["p", "r"]).all()
    # Four standard errors of the largest entry.
    tolerance = 4 * 4 * (2 / (2 * n)) ** 0.5
    sample = np.cov(drawn["a"].ravel(), drawn["b"].ravel())
    np.testing.assert_allclose(sample, covariance, atol=tolerance)
    assert abs(np.corrcoef(drawn["a"][0, :, 0].T)[0, 1]) < 4 / n**0.5
