import numpy as np
import pymc as pm
import pytest
import xarray as xr

import pymc_nshmm as ns
from tests.posterior.tiny import trace

PATH = np.repeat([0, 1, 2, 0], 3)
ORDERS = np.array([[0, 1, 2], [1, 2, 0], [0, 2, 1], [2, 1, 0]])
MU, WEIGHTS = np.array([0.0, 5, 10]), np.array([[0, 0.2, 0.8], [0.6, 0, 0.4], [0.3, 0.7, 0]])


def model_with(prior_means):
    with pm.Model() as model:
        weights, mu = (
            ns.TransitionWeights("W", 1 - np.eye(3)),
            pm.Normal("mu", prior_means, shape=3),
        )
        z = ns.SemiMarkovChain("z", np.ones(3) / 3, weights, pm.Poisson.dist([3] * 3), shape=12)
        pm.Deterministic("gap", mu[1] - mu[0])
        pm.Deterministic("in_first", pm.math.eq(z, 0))
        pm.Normal("y", pm.Deterministic("level", mu[z]), observed=MU[PATH])
    return model


def switched(orders, drop=()):
    paths = np.argsort(orders, axis=1)[:, PATH]
    draws = {
        "mu": MU[orders],
        "W": [WEIGHTS[order][:, order] for order in orders],
        "z": paths,
        "gap": MU[orders[:, 1]] - MU[orders[:, 0]],
        "in_first": paths == 0,
        "level": [MU[PATH]] * len(orders),
    }
    return trace(**{name: value for name, value in draws.items() if name not in drop})


@pytest.mark.parametrize("drop", [(), ("z", "in_first")])
def test_every_variable_is_mended_in_a_copy(drop):
    idata, model = switched(ORDERS, drop), model_with(0)
    mended = ns.relabel(idata, model=ns.marginalize(model) if drop else model)
    for result, orders in [(mended, ORDERS[[0] * 4]), (idata, ORDERS)]:
        xr.testing.assert_equal(result.posterior, switched(orders, drop).posterior)


def test_states_that_priors_tell_apart_stay():
    mended = ns.relabel(switched(ORDERS), model=model_with([1, 0, 0]))
    np.testing.assert_array_equal(mended.posterior["mu"][0, :, 0], MU[ORDERS[:, 0]])
    np.testing.assert_array_equal(mended.posterior["mu"][0, 2], MU)


def test_a_deterministic_that_cannot_be_recomputed():
    with pytest.raises(ValueError, match="'in_first' changes with the numbering"):
        ns.relabel(switched(ORDERS, ["z"]), model=model_with(0))
