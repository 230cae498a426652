import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

import pymc_nshmm as ns
from pymc_nshmm.spec.evaluate import evaluate
from pymc_nshmm.spec.model_spec import read_model
from pymc_nshmm.spec.state_axes import permute_states, state_axes

# Every axis but time has length 3, so lengths tell nothing.
T = 6
rng = np.random.default_rng(0)
Y, X = rng.normal(size=(2, T, 3))
group = np.arange(T) % 3
ones = pt.constant(np.ones(3))


def paper():
    pi = pm.Dirichlet("pi", ones)
    W = ns.TransitionWeights("W", 1 - np.eye(3))
    eps = pm.Gamma("eps", 2, 0.1, shape=3)
    B = pm.Dirichlet("B", ones, shape=(3, 3))
    z = ns.SemiMarkovChain("z", pi, W, pm.Poisson.dist(eps), max_duration=9, shape=T)
    pm.Categorical("y", B[z], observed=group)
    return {"pi": (0,), "W": (0, 1), "eps": (0,), "B": (0,)}


def hierarchical():
    logits = pm.Normal("logits", shape=(3, 3, 3))
    z = ns.MarkovChain("z", ones / 3, pt.special.softmax(logits, axis=-1), group=group)
    centre, spread = pm.Normal("centre", shape=3), pm.HalfNormal("spread", shape=3)
    mu = pm.Normal("mu", centre, spread[:, None], shape=(3, 3))
    pm.Normal("y", mu[group, z][1:], observed=Y[1:, 0])
    return {"logits": (1, 2), "centre": (0,), "spread": (), "mu": (1,)}


def multivariate():
    A = pm.Dirichlet("A", pm.Gamma("a", 9, 1, shape=3), shape=(3, 3))
    z = ns.MarkovChain("z", "stationary", A, shape=T)
    slopes = pm.Normal("slopes", shape=(3, 3, 3))
    flat = pm.Normal("flat", shape=(3, 3, 1))
    cov = ns.InverseWishart("cov", 6, np.eye(3), shape=(3, 3, 3))
    mean = pt.einsum("tij,tj->ti", slopes.transpose(2, 0, 1)[z], X) + flat.reshape((3, 3)).T[z]
    pm.MvNormal("y", mean, cov[z], observed=Y)
    return {"a": (0,), "A": (0, 1), "slopes": (2,), "flat": (1,), "cov": (0,)}


def one_hot():
    W = ns.TransitionWeights("W", 1 - np.eye(3))
    stay, shape = pm.Gamma("stay", 9, 1, shape=3), pm.Gamma("shape", 9, 1, shape=3)
    z = ns.SemiMarkovChain("z", ones / 3, W, 1 + pm.NegativeBinomial.dist(stay, shape), shape=T)
    beta, mu = pm.Normal("beta", shape=(3, 3)), pm.Normal("mu", shape=(3, 3))
    mean = (X @ beta)[np.arange(T), z][:, None] + pt.eq(z[:, None], np.arange(3)) @ mu
    pm.Normal("y", mean, pm.HalfNormal("noise", shape=3), observed=Y)
    return {"W": (0, 1), "stay": (0,), "shape": (0,), "beta": (1,), "mu": (0,), "noise": ()}


def merged_by_tensordot():
    beta = pm.Normal("beta", shape=(3, 3, 3))
    transitions = pt.special.softmax(pt.tensordot(X, beta, axes=[[1], [1]]), axis=-1)
    z = ns.MarkovChain("z", ones / 3, transitions, group=np.arange(T))
    slopes = pm.Normal("slopes", shape=(3, 3, 3))
    pm.Normal("y", pt.tensordot(X, slopes, 1)[np.arange(T), :, z], observed=Y)
    return {"beta": (0, 2), "slopes": (2,)}


BUILDS = [paper, hierarchical, multivariate, one_hot, merged_by_tensordot]


@pytest.mark.parametrize("build", BUILDS)
def test_axes_are_found_and_permuting_them_is_a_symmetry(build):
    with pm.Model() as model:
        expected = build()
    spec = read_model(model)
    axes = state_axes(spec)
    assert axes == expected

    names = [variable.name for variable in model.free_RVs]
    draw = pm.draw(model.free_RVs, random_seed=1, mode="FAST_COMPILE")
    values = dict(zip(names, draw, strict=True))
    density = spec.log_density(model.basic_RVs)
    (before,) = evaluate([density], values)
    permuted = permute_states(values, axes, "z", [2, 0, 1])
    assert np.isfinite(before)
    np.testing.assert_allclose(evaluate([density], permuted)[0], before)
    assert not np.isclose(evaluate([density], permuted | {"z": values["z"]})[0], before)


def test_new_state_k_is_old_state_order_k():
    values = {"mu": np.array([10, 11, 12]), "z": np.array([0, 1, 2], "int8")}
    permuted = permute_states(values, {"mu": (0,), "absent": (0,)}, "z", [2, 0, 1])
    assert permuted["mu"].tolist() == [12, 10, 11]
    assert (permuted["z"].tolist(), permuted["z"].dtype) == ([1, 2, 0], np.int8)
    with pytest.raises(ValueError, match="each state"):
        permute_states(values, {}, "z", [0, 0, 1])
