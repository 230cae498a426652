"""Calibrated models that infer their number of states, under `build_model`'s own hierarchy."""

from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

import pymc_nshmm as ns
from calibration.models import Design
from pymc_nshmm.builder.hierarchy import declare_hierarchy
from pymc_nshmm.builder.priors import Priors
from pymc_nshmm.spec.hierarchy import BETA, GAMMA, find_hierarchy

STATES, LENGTHS = 6, [16, 8]


def inferred(copies: int, sticky: bool) -> dict[str, Any]:
    model = pm.modelcontext(None)
    model.add_coords(dict.fromkeys(["state", "next_state"], range(STATES)))
    # Under the default gamma, most of these short paths would use only one or two states.
    priors = Priors({GAMMA: pm.Gamma.dist(3, 1.5)})
    initial, rows = declare_hierarchy(priors, ("state",), sticky, typical_stay=3)
    if sticky:
        z = ns.MarkovChain("z", initial, rows, lengths=LENGTHS)
    else:
        stays = pm.Poisson.dist(pm.Gamma("rate", 6, 2, dims="state"))
        z = ns.SemiMarkovChain("z", initial, rows, stays, lengths=LENGTHS, first_stay="ongoing")
    mean = pm.Normal("mean", 0, 1.5, dims="state")
    pm.Normal("y", mean[z], 1, observed=pm.Data("y_data", np.zeros(sum(LENGTHS))))
    used, beta = pt.eq(z[:, None], np.arange(STATES)).any(axis=0), model[BETA]
    hierarchy = find_hierarchy(model)
    assert hierarchy is not None
    return {
        "states in use": used.sum(),
        **{variable.name: variable for variable in hierarchy.concentrations},
        "top-level weight, first": beta[z[0]],
        "top-level weight, largest": beta.max(),
        "top-level weight, unused": pt.switch(used, 0, beta).sum(),
        "initial": initial[z[0]],
        "row squares": (rows[z[0]] ** 2).sum(),
        "row by top level": rows[z[-1]] @ beta,
        "mean": mean[z[0]],
        "mean squares": (mean**2).sum(),
    }


INFERRED_DESIGNS = {
    "hdp_hsmm": Design(
        partial(inferred, sticky=False),
        '`n_states="auto"`: the HDP-HSMM with room for six states, ongoing Poisson stays',
        replications=100,
    ),
    "sticky_hdp": Design(
        partial(inferred, sticky=True),
        '`n_states="auto"` with geometric stays: the sticky HDP-HMM',
        replications=100,
    ),
}
