"""A calibrated model whose stays have minima, which cut much from each duration law."""

from typing import Any

import numpy as np
import pymc as pm

import pymc_nshmm as ns
from calibration.models import Design

LENGTHS = [3, 9, 14, 18]  # the first is shorter than most minima


def minimum(copies: int) -> dict[str, Any]:
    copy, lengths = np.repeat(np.arange(copies), sum(LENGTHS)), np.tile(LENGTHS, copies)
    rate = pm.Gamma("rate", 4, 1, shape=copies)
    shape, scale = pm.Gamma("shape", 8, 4, shape=copies), pm.Gamma("scale", 4, 1, shape=copies)
    mean = pm.Gamma("mean", 3, 1, shape=copies)
    stays = [
        pm.Poisson.dist(rate),
        pm.Weibull.dist(shape, scale),
        pm.NegativeBinomial.dist(mu=mean, alpha=3.0),
    ]
    pi = pm.Dirichlet("pi", np.ones((copies, 3)))
    W = ns.TransitionWeights("W", np.broadcast_to(1 - np.eye(3), (copies, 3, 3)))
    z = ns.SemiMarkovChain(
        "z", pi, W, stays, min_duration=[4, 5, 2], first_stay="ongoing", lengths=lengths, group=copy
    )
    mu = pm.Normal("mu", [-1.5, 0, 1.5], 0.3, shape=(copies, 3))
    readings = pm.Data("y_data", np.zeros(len(copy)), shape=len(copy))
    pm.Normal("y", mu[copy, z], observed=readings)
    return {
        "pi": pi[:, 0],
        "W": W[:, 1, 0],
        "Poisson rate": rate,
        "Weibull shape": shape,
        "Weibull scale": scale,
        "negative binomial mean": mean,
        "mu": mu[:, 1],
    }


DESIGNS = {
    "minimum": Design(
        minimum, "`min_duration` on Poisson, Weibull and negative binomial stays; `first_stay`", 20
    )
}
