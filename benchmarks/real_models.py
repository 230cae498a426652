"""Models of real recordings whose parameters are not conjugate. Each takes the data's folder.

docs/benchmarks.md credits the recordings, which are not part of the project.
"""

from functools import partial

import numpy as np
import pandas as pd
import pymc as pm

import pymc_nshmm as ns


def elk(folder, switching="dist_water", **options):
    tracks = pd.read_csv(folder / "elk.csv")
    emissions = {"step_km": "gamma", "angle": "von_mises"}
    return ns.build_model(
        tracks, 2, sequence="ID", emissions=emissions, switching=switching, **options
    )


def muskox(folder):
    """The first 1,000 hours, as in the published fit."""
    track = pd.read_csv(folder / "muskox.csv", usecols=["tday", "step"], nrows=1000)
    cycle = "np.sin(2 * np.pi * tday / 24) + np.cos(2 * np.pi * tday / 24)"
    return ns.build_model(track, 3, emissions="gamma", switching=cycle)


def _activity(folder):
    return pd.read_csv(folder / "actigraphy.csv", index_col="time", parse_dates=True)["activity"]


def actigraphy(folder):
    return ns.build_model(_activity(folder), 2, emissions="gamma", switching="cc(time_of_day)")


def _turns(folder):
    """Each bee's turn beside its previous one."""
    dance = pd.read_csv(folder / "bee_dance.csv", usecols=["bee", "turn"])
    return dance.assign(previous=dance.groupby("bee")["turn"].shift()).dropna()


def switching_regression(folder):
    """By hand. Each bee has its own slopes, drawn from a population."""
    dance = _turns(folder)
    bee, bees = pd.factorize(dance["bee"])
    with ns.Model() as model:
        path = ns.SemiMarkovChain(
            "z",
            pm.Dirichlet("initial", np.ones(3)),
            ns.TransitionWeights("weights", 1 - np.eye(3)),
            pm.Poisson.dist(pm.Gamma("rate", 3, 0.1, shape=3)),
            lengths=np.bincount(bee),
        )
        intercept = pm.Normal("intercept", 0, 1, shape=3)
        raw = pm.Normal("raw", shape=(len(bees), 3))
        slope = pm.Normal("b0", 0, 1, shape=3) + pm.HalfNormal("tau", 0.3) * raw
        mean = intercept[path] + slope[bee, path] * dance["previous"].to_numpy()
        sigma = pm.HalfNormal("sigma", 1, shape=3)
        pm.Normal("turn", mean, sigma[path], observed=dance["turn"].to_numpy())
    return model


def glm_hmm(folder):
    """Whether a bee turns left, by a logistic regression on its previous turn."""
    dance = _turns(folder)
    choices = dance.assign(left=dance["turn"] > 0).drop(columns="turn")
    return ns.build_model(
        choices, 3, sequence="bee", covariates={"left": "previous"}, durations="geometric"
    )


def heavy_tailed_bee(folder):
    return ns.build_model(_turns(folder).query("bee == 5")["turn"], 3, emissions="student_t")


MODELS = {
    "Elk, distance to water": elk,
    "Elk, distance to water, geometric stays": partial(elk, durations="geometric"),
    "Elk, distance to water, effects per animal": partial(elk, switching="dist_water + (1 | ID)"),
    "Muskox, daily cycle": muskox,
    "Actigraphy, cyclic spline": actigraphy,
    "Bees, hierarchical switching regression": switching_regression,
    "Bees, GLM-HMM": glm_hmm,
    "Bee, Student-t": heavy_tailed_bee,
}
