"""Ids that the fit never saw get their effects from their own readings."""

import warnings

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats
from scipy.special import softmax

import pymc_nshmm as ns
from pymc_nshmm.posterior.fit import Fit

STATES = np.repeat([0, 1, 0, 1], [12, 18, 15, 15])
MEANS, NOISE, SD = np.array([0.0, 4.0]), 0.5, 3.0
INITIAL, TRANSITIONS = np.array([0.6, 0.4]), np.array([[0.95, 0.05], [0.1, 0.9]])


def subjects(baselines, states=STATES):
    rng = np.random.default_rng(0)
    frames = [
        pd.DataFrame({"id": name, "y": rng.normal(baseline + MEANS[states], NOISE)})
        for name, baseline in baselines.items()
    ]
    return pd.concat(frames)


@pytest.fixture(scope="module")
def model():
    known = subjects({"a": -1, "b": 0, "c": 1})
    formulas = {"y": "(1 | id)"}
    return ns.build_model(known, 2, sequence="id", covariates=formulas, durations="geometric")


def trace(means):
    """One chain, whose draws differ only in the states' (draws, 2) means."""
    fixed = {
        "initial": (("state",), INITIAL),
        "transitions": (("state", "next_state"), TRANSITIONS),
        "y_variance": (("state",), np.full(2, NOISE**2)),
        "y_id_sd": (("state", "y_id_term"), np.full((2, 1), SD)),
        "y_id_raw": (("id", "state", "y_id_term"), np.zeros((3, 2, 1))),
    }
    posterior = xr.Dataset(fixed).expand_dims(chain=[0], draw=np.arange(len(means)))
    posterior["y_mean"] = ("chain", "draw", "state"), means[None]
    return xr.DataTree.from_dict({"posterior": posterior})


def by_quadrature(y, means):
    """Points of a grid of one subject's two state means, (G, 2), and their posterior masses."""
    axis = np.arange(-14, 18, 0.08)
    grid = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
    total, ahead = stats.norm.logpdf(grid, means, SD).sum(axis=1), INITIAL
    for reading in y:
        log_emissions = -((reading - grid) ** 2) / (2 * NOISE**2)
        highest = log_emissions.max(axis=1, keepdims=True)
        joint = ahead * np.exp(log_emissions - highest)
        total += np.log(joint.sum(axis=1)) + highest[:, 0]
        ahead = joint / joint.sum(axis=1, keepdims=True) @ TRANSITIONS
    return grid, softmax(total)


@pytest.mark.slow
def test_the_effects_follow_their_exact_conditional(model):
    """One subject has a far baseline; one never switches, so that either state may be its own."""
    resting = subjects({"y": 2.5}, np.zeros(8, int))
    data = pd.concat([subjects({"a": -1, "x": 3.5}), resting])
    # The fitted means jump by far more than a subject's own are uncertain.
    means = np.tile([MEANS - 1, MEANS + 1.5], (200, 1))
    fit = Fit(trace(means), ns.with_data(model, data), "all", False)
    effects = np.array([values["y_id_new"][..., 0] for values in fit.values("")])
    own_means = means[:, None] + SD * effects

    for row, name in enumerate("xy"):
        for parity in (0, 1):
            grid, masses = by_quadrature(data["y"][data["id"] == name], means[parity])
            drawn = own_means[parity::2, row]
            for state in (0, 1):
                order = np.argsort(grid[:, state], kind="stable")
                axis, counts = np.unique(grid[:, state], return_counts=True)
                cdf = masses[order].cumsum()[counts.cumsum() - 1]
                uniform = np.interp(drawn[:, state], axis + 0.04, cdf)
                assert stats.kstest(uniform, "uniform").pvalue > 1e-3 / 8


def test_tools_decode_a_new_subject_and_agree_with_each_other(model):
    idata, new = trace(np.tile(MEANS, (20, 1))), ns.with_data(model, subjects({"x": 3.0}))
    assert (ns.most_likely_path(idata, model=new) == STATES).all()
    first, second = (ns.state_probabilities(idata, model=new) for _ in range(2))
    xr.testing.assert_equal(first, second)


@pytest.mark.slow
def test_stored_effects_serve_only_the_data_that_they_were_drawn_for(model):
    idata = trace(np.tile(MEANS, (20, 1)))
    high, low = (ns.with_data(model, subjects({"x": baseline})) for baseline in (3.0, -3.0))
    ns.sample_states(idata, model=high, random_seed=0)
    stored = idata.posterior["y_id_new"].to_numpy()[0]
    for new, is_reused in ((high, True), (low, False)):
        drawn = np.array(
            [values["y_id_new"] for values in Fit(idata, new, "all", False).values("")]
        )
        assert np.array_equal(drawn, stored) == is_reused
    assert drawn.mean() < -0.5
    with warnings.catch_warnings(action="error"):
        ns.state_probabilities(idata, model=model)
