"""The priors under which groups share strength."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest

import pymc_nshmm as ns
from pymc_nshmm.spec.evaluate import evaluate
from pymc_nshmm.spec.model_spec import read_model
from pymc_nshmm.spec.symmetry import Symmetry
from tests.posterior.tiny import prior_trace

FRAME = pd.DataFrame({"y": np.random.default_rng(0).normal(size=60), "g": np.arange(60) // 5 % 3})


@pytest.mark.parametrize("durations", ["weibull", "poisson", "lognormal", "geometric"])
def test_groups_keep_their_variables_and_need_no_parents_in_a_trace(durations):
    model = ns.build_model(FRAME, 3, group="g", durations=durations)
    parents = [
        v.name for v in model.free_RVs if v.name.endswith(("_pooled", "_spread", "_concentration"))
    ]
    pooled = [name.removesuffix("_pooled") for name in parents if name.endswith("_pooled")]
    assert pooled
    for name in pooled:
        assert model[name] in model.free_RVs
        assert model.named_vars_to_dims[name][:2] == ("group", "state")
    assert Symmetry(read_model(model)).complete
    idata = prior_trace(model)
    expected = ns.state_probabilities(idata, model=model)
    idata["posterior"] = idata.posterior.to_dataset().drop_vars(parents)
    np.testing.assert_array_equal(ns.state_probabilities(idata, model=model), expected)


def test_a_groups_transitions_are_centred_on_the_pooled_ones():
    model = ns.build_model(FRAME, 3, group="g", durations="geometric", allowed={0: [1, 2], 1: [2]})
    centre = np.array([[0.99, 0.002, 0.008], [0, 0.8, 0.2], [0, 0, 1]])
    values = {"transitions_pooled": centre, "transitions_concentration": np.full(3, 1e4)}
    (a,) = evaluate([model["transitions"].owner.inputs[-1]], values)
    np.testing.assert_allclose((a / a.sum(-1, keepdims=True))[0], centre, rtol=1e-3)


def test_a_users_prior_has_no_parents():
    model = ns.build_model(FRAME, 2, group="g", priors={"duration_scale": pm.Gamma.dist(3, 1)})
    assert "duration_scale_pooled" not in model.named_vars
    assert "duration_shape_pooled" in model.named_vars
