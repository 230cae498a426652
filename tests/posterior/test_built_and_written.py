"""One model, built and written by hand, gives the same answers."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import pymc_nshmm as ns
from tests.posterior.tiny import prior_trace

pytestmark = pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")

INITIAL, TRANSITIONS, SEEN = [0.6, 0.4], np.array([[0.8, 0.2], [0.3, 0.7]]), 20
RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(RNG.normal(size=(32, 3)) + RNG.normal(size=(32, 1)), columns=list("abc"))
for row, columns in {2: "a", 5: "bc", 9: "abc", 21: "c", 24: "ab", 25: "abc", 28: "b"}.items():
    FRAME.loc[row, list(columns)] = np.nan
FRAME["x"] = RNG.normal(size=32)
FRAME["x"] -= FRAME["x"][:SEEN].mean()


def written(frame):
    readings = frame[list("abc")]
    with pm.Model(coords={"channel": readings.columns, "time": frame.index}) as model:
        z = ns.MarkovChain("z", INITIAL, TRANSITIONS, dims="time")
        mean, slope = pm.Normal("y_mean", shape=(2, 3)), pm.Normal("y_slope", shape=(2, 3, 1))
        covariance = ns.InverseWishart("y_covariance", 5, np.eye(3), shape=(2, 3, 3))
        mu = mean[z] + slope[z, :, 0] * pm.Data("x", frame["x"].to_numpy())[:, None]
        pm.MvNormal("y", mu, covariance[z], observed=readings.to_numpy(), dims=("time", "channel"))
    return model


@pytest.fixture(scope="module")
def models():
    """Several draws, and the built and the written model of the first steps."""
    options = {"covariates": "x", "covariance": "full", "durations": "geometric"}
    priors = {"initial": INITIAL, "transitions": TRANSITIONS}
    built = ns.build_model(FRAME[:SEEN], 2, priors=priors, **options)
    return prior_trace(built, 4), built, written(FRAME[:SEEN])


def test_live_probabilities_agree_on_partly_missing_vectors(models):
    idata, built, by_hand = models
    expected = ns.state_probabilities(idata, "filtered", model=written(FRAME))[SEEN:]
    feeds = [ns.LiveFilter(idata, resume=True, model=model) for model in (built, by_hand)]
    for (_, row), probabilities in zip(FRAME[SEEN:].iterrows(), expected, strict=True):
        np.testing.assert_allclose(feeds[0].update(row), probabilities, atol=1e-10)
        fed = feeds[1].update(row[list("abc")], future={"x": row["x"]})
        np.testing.assert_allclose(fed, probabilities, atol=1e-10)


def test_residuals_agree_on_partly_missing_vectors(models):
    idata, *both = models
    built, by_hand = (ns.pseudo_residuals(idata, model=model) for model in both)
    np.testing.assert_array_equal(built.isnull(), FRAME[list("abc")][:SEEN].isna())
    np.testing.assert_allclose(built, by_hand, atol=1e-9)
    # The name of the block covers its partly missing rows too.
    assert ns.pseudo_residuals(idata, var_names="y", model=both[0]).equals(built)


def test_forecasts_agree(models):
    idata, *both = models
    options = {"future": {"x": [2.0, -1]}, "samples": 4000}
    built, by_hand = (
        ns.forecast(idata, 2, random_seed=seed, model=model, **options)
        for seed, model in enumerate(both)
    )
    np.testing.assert_allclose(built["probability"], by_hand["probability"], atol=1e-12)
    first = np.stack([built[name].values[0] for name in "abc"], axis=-1)
    for weights in [*np.eye(3), np.array([1, -1, 1])]:
        test = stats.ks_2samp(first @ weights, by_hand["y"].values[0] @ weights)
        assert (test.pvalue > 1e-4).all()
