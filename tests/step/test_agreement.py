"""Plain `pm.sample` against NUTS on the marginal model, and against published estimates."""

import json
from pathlib import Path

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest

import pymc_nshmm as ns
from calibration.models import DESIGNS
from calibration.study import Study
from tests.step.exact import LIMIT

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning"),
]
DATA = Path(__file__).parents[3] / "shared" / "data"
QUIET = {"chains": 1, "random_seed": 0, "quiet": True, "compute_convergence_checks": False}


@pytest.mark.parametrize("name", DESIGNS)
def test_gibbs_agrees_with_marginalised_nuts(name):
    study = Study(DESIGNS[name]._replace(copies=2 if DESIGNS[name].copies > 1 else 1))
    study.observe(study.simulate(1, seed=0)[0])
    rng, summaries = np.random.default_rng(0), []
    for model in [study.model, ns.marginalize(study.model)]:
        posterior = pm.sample(1500, tune=400, model=model, nuts_sampler="pymc", **QUIET).posterior
        arrays, draws = {key: array.values[0] for key, array in posterior.items()}, []
        for k in range(1500):
            values = {key: np.array(array[k]) for key, array in arrays.items()}
            if "z" not in values:
                table = study.spec.log_emissions(values)
                values["z"] = study.spec.chain(values).sample_path(table, rng)
            draws.append(study.quantities(values).ravel())
        errors = [az.mcse(column[None], method="mean") for column in np.transpose(draws)]
        summaries.append((np.mean(draws, axis=0), np.nan_to_num(errors) + 1e-9))
    (gibbs, gibbs_error), (nuts, nuts_error) = summaries
    scores = np.abs(gibbs - nuts) / np.hypot(gibbs_error, nuts_error)
    print(f"{name}: the largest of {scores.size} gaps is {scores.max():.1f} standard errors")
    assert scores.max() < LIMIT, study.names[scores.argmax() % len(study.names)]


def earthquakes(frame):
    z = ns.MarkovChain("z", "stationary", pm.Dirichlet("A", 1 + 4 * np.eye(3)), shape=len(frame))
    pm.Poisson("y", pm.Gamma("rates", 2, 0.1, shape=3)[z], observed=frame["count"])
    return ["rates"]


def muskox(frame):
    stay_mu, phi = pm.Gamma("stay_mu", 2, 0.5, shape=3), pm.Exponential("phi", 5, shape=3)
    stays = 1 + pm.NegativeBinomial.dist(mu=stay_mu, alpha=1 / phi)
    W = ns.TransitionWeights("W", 1 - np.eye(3))
    z = ns.SemiMarkovChain("z", "stationary", W, stays, shape=1000)
    mean, sd = (pm.LogNormal(name, 4, 2, shape=3) for name in ["step_mean", "step_sd"])
    pm.Gamma("y", mu=mean[z], sigma=sd[z], observed=frame["step"].to_numpy()[:1000])
    return ["step_mean", "step_sd", "stay_mu"]


def elk(frame):
    water = ((frame.dist_water - frame.dist_water.mean()) / frame.dist_water.std()).to_numpy()
    intercept, slope = (
        pm.Normal(f"switch_{part}", 0, 2, shape=2) for part in ["intercept", "slope"]
    )
    switch = pt.sigmoid(intercept + slope * water[:, None])[..., None]
    z = ns.MarkovChain(
        "z",
        pm.Dirichlet("initial", np.ones(2)),
        pt.where(np.eye(2), 1 - switch, switch),
        group=np.arange(len(frame)),
        lengths=frame.groupby("ID", sort=False).size().to_numpy(),
    )
    mean, sd = (pm.LogNormal(name, 0, 2, shape=2) for name in ["step_mean", "step_sd"])
    moving = pm.Beta("moving", 20, 1, shape=2)
    pm.HurdleGamma("step", moving[z], mu=mean[z], sigma=sd[z], observed=frame.step_km.to_numpy())
    angle = pm.VonMises("angle_mean", 0, 0.01, shape=2)
    kappa = pm.Exponential("angle_kappa", 1, shape=2)
    pm.VonMises("turn", angle[z], kappa[z], observed=frame.angle.to_numpy())
    return ["step_mean", "step_sd", "angle_kappa", "switch_intercept", "switch_slope"]


@pytest.mark.skipif(not DATA.exists(), reason="needs the published fits")
@pytest.mark.parametrize("write", [earthquakes, muskox, elk])
def test_posteriors_cover_published_estimates(write):
    fit = json.loads((DATA / "fits.json").read_text())[write.__name__]
    with pm.Model():
        names = write(pd.read_csv(DATA / f"{write.__name__}.csv"))
        posterior = pm.sample(600, tune=300, **QUIET).posterior
    order, missed = posterior[names[0]].values[0].argsort(axis=1), []
    for name in names:
        draws = np.take_along_axis(posterior[name].values[0], order, axis=1)
        low, high = np.quantile(draws, [0.025, 0.975], axis=0)
        print(name, np.column_stack([low, fit[name], high]).round(2).tolist())
        missed += [name] * int(((fit[name] < low) | (fit[name] > high)).sum())
    assert not missed
