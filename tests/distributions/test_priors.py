"""`TransitionWeights` and `InverseWishart`."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

import pymc_nshmm as ns
from pymc_nshmm.spec.evaluate import evaluate

A = np.array([[0, 2, 1, 3], [0.5, 0, 0, 4], [0, 0, 0, 1], [0, 0, 0, 0]])
W = np.array([[0, 0.2, 0.3, 0.5], [0.1, 0, 0, 0.9], [0, 0, 0, 1], [0, 0, 0, 0]])


def value(graph, **given):
    return evaluate([graph], given)[0]


def test_weights_density():
    expected = stats.dirichlet([2, 1, 3]).logpdf(W[0, 1:]) + stats.beta(0.5, 4).logpdf(0.1)
    assert value(pm.logp(ns.TransitionWeights.dist(A), W)) == pytest.approx(expected)
    assert value(pm.logp(ns.TransitionWeights.dist(A), np.roll(W, 1, axis=1))) == -np.inf


@pytest.mark.parametrize("scale", [1, 0.002])
def test_weights_draws(scale):
    draws = value(ns.TransitionWeights.dist(A * scale, size=4000, rng=pt.random.shared_rng(seed=0)))
    assert not draws[:, A == 0].any()
    np.testing.assert_allclose(draws.sum(axis=-1), np.tile([1, 1, 1, 0], (4000, 1)))
    means = A[:2] / A[:2].sum(axis=1, keepdims=True)
    np.testing.assert_allclose(draws[:, :2].mean(axis=0), means, atol=5.5 * 0.5 / np.sqrt(4000))


def test_weights_transform_and_its_jacobian():
    with pm.Model() as model:
        transform = model.rvs_to_transforms[ns.TransitionWeights("W", A)]
    x, free = pt.vector("x"), value(transform.forward(W))
    np.testing.assert_allclose(value(transform.backward(x), x=free), W)
    moved = [value(transform.backward(x), x=free + step) for step in 1e-7 * np.eye(3)]
    jacobian = (np.array(moved) - W)[:, [0, 0, 1], [1, 2, 0]] / 1e-7
    expected = np.linalg.slogdet(jacobian)[1]
    assert value(transform.log_jac_det(x), x=free) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    "a", [np.ones(3), np.ones((2, 3)), -np.ones((2, 2)), np.full((2, 2), np.nan)]
)
def test_bad_concentrations(a):
    with pytest.raises(ValueError, match="`a`"):
        ns.TransitionWeights.dist(a)


def test_inverse_wishart():
    scale = np.array([[2, 0.6], [0.6, 1]])
    reference, at = stats.invwishart(5.5, scale), np.array([[1, -0.2], [-0.2, 0.5]])
    density = pm.logp(ns.InverseWishart.dist(5.5, scale), at)
    assert value(density) == pytest.approx(reference.logpdf(at))
    draws = value(ns.InverseWishart.dist(5.5, scale, size=2000, rng=pt.random.shared_rng(seed=0)))
    expected = reference.rvs(2000, random_state=0)
    for i, j in [(0, 0), (0, 1), (1, 1)]:
        assert stats.ks_2samp(draws[:, i, j], expected[:, i, j]).pvalue > 1e-7
    with pytest.raises(ValueError, match="`nu` must exceed"):
        ns.InverseWishart.dist(0.5, scale)
