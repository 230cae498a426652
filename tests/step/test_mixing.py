"""Default fits of models on which NUTS given the path fails. Run with `-m slow -s`."""

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest

import pymc_nshmm as ns
from tests.step.test_real_data import DATA

pytestmark = pytest.mark.slow
needs_recordings = pytest.mark.skipif(not DATA.exists(), reason="needs the recordings")


def clean_fit(model):
    """The posterior of a default run, which must have converged."""
    idata = pm.sample(model=model, chains=2, cores=1, random_seed=1, quiet=True)
    summary = az.summary(idata, round_to="none").query("sd > 1e-12")
    print(f"R-hat {summary['r_hat'].max():.3f}, bulk ESS {summary['ess_bulk'].min():.0f}")
    assert summary["r_hat"].max() < 1.01
    assert summary["ess_bulk"].min() > 400
    assert not idata.sample_stats["diverging"].any()
    assert not idata.sample_stats["reached_max_treedepth"].any()
    return idata.posterior


def elk():
    tracks = pd.read_csv(DATA / "elk.csv")
    return tracks.assign(step_km=tracks["step_km"].replace(0, np.nan))


@needs_recordings
def test_the_elks_angles_do_not_drift():
    emissions = {"step_km": "gamma", "angle": "von_mises"}
    tracks = elk().drop(columns="dist_water")
    posterior = clean_fit(ns.build_model(tracks, 2, sequence="ID", emissions=emissions))
    assert np.abs(posterior["angle_mean"]).max() < 2 * np.pi


@needs_recordings
@pytest.mark.parametrize("per_animal", [False, True])
def test_the_elk_by_hand_with_a_covariate_of_switching(per_animal):
    tracks = elk()
    animal, water = pd.factorize(tracks["ID"])[0], tracks["dist_water"].to_numpy()
    with ns.Model() as model:
        shifts = pm.Normal("slope", shape=2) * ((water - water.mean()) / water.std())[:, None]
        if per_animal:
            shifts += (pm.HalfNormal("tau", shape=2) * pm.Normal("raw", shape=(4, 2)))[animal]
        transitions = pm.Dirichlet("A", 1 + 3 * np.eye(2))
        z = ns.MarkovChain(
            "z", [0.5, 0.5], transitions, log_odds=shifts, lengths=np.bincount(animal)
        )
        mean, sd = pm.LogNormal("mean", [-1, 1]), pm.LogNormal("sd", [-1, 1])
        heading, kappa = pm.VonMises("heading", 0, 0.01, shape=2), pm.Gamma("kappa", 2, 2, shape=2)
        steps, angles = tracks["step_km"].dropna(), tracks["angle"].dropna()
        moved, turned = z[steps.index.to_numpy()], z[angles.index.to_numpy()]
        pm.Gamma("step", mu=mean[moved], sigma=sd[moved], observed=steps.to_numpy())
        pm.VonMises("angle", heading[turned], kappa[turned], observed=angles.to_numpy())
    clean_fit(model)


def test_a_hierarchy_of_slopes_keeps_its_whole_spread():
    """With precise slopes, the sd of their population's mean is about tau over root 8."""
    rng, subject = np.random.default_rng(0), np.repeat(np.arange(8), 150)
    path, x = np.cumsum(rng.random(subject.size) < 0.05) % 2, rng.normal(size=subject.size)
    slopes = rng.normal([-1, 1], 0.4, (8, 2))
    y = rng.normal(2 * path - 1 + slopes[subject, path] * x, 0.7)
    with ns.Model() as model:
        z = ns.MarkovChain("z", [0.5, 0.5], pm.Dirichlet("A", 1 + 8 * np.eye(2)), lengths=[150] * 8)
        b = pm.Normal("b0", 0, 2, shape=2) + pm.HalfNormal("tau") * pm.Normal("raw", shape=(8, 2))
        mean = pm.Normal("a", [-1, 1])[z] + b[subject, z] * x
        pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=y)
    posterior = clean_fit(model)
    expected = np.sqrt((posterior["tau"] ** 2).mean().item() / 8)
    np.testing.assert_allclose(posterior["b0"].std(("chain", "draw")), expected, rtol=0.2)
