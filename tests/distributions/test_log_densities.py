"""The rearranged log densities, and the look-up of repeated counts, change no value or gradient."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

from pymc_nshmm.distributions.log_densities import logp
from pymc_nshmm.spec.emissions.distinct import at_distinct_readings
from pymc_nshmm.spec.evaluate import evaluate

COUNTS = np.array([0, 1, 40, 0, 1, 1, 40, 0])
ROWS = np.random.default_rng(0).normal(size=(5, 2))
X = pt.vector("x", shape=(2,))
AT = {"x": np.array([0.7, 2.5])}


def _normals(means):
    return pm.MvNormal.dist(means, cov=X[1] * np.eye(2) + X[0])


CASES = {
    "von Mises": (lambda: pm.VonMises.dist(X[0], X[1]), np.array([-np.pi, 0.2, 3.0])),
    "negative binomial": (lambda: pm.NegativeBinomial.dist(mu=X[0], alpha=X[1]), COUNTS),
    "normal": (lambda: _normals(X), ROWS),
    "mixture": (lambda: pm.Mixture.dist(X / X.sum(), _normals(X * [[1], [-1]])), ROWS),
}


def assert_alike(ours, theirs):
    found, wanted = (evaluate([x, pt.grad(x.sum(), X)], AT) for x in (ours, theirs))
    for a, b in zip(found, wanted, strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-9)


@pytest.mark.parametrize("name", CASES)
def test_as_in_pymc(name):
    make, value = CASES[name]
    assert_alike(logp(make(), value), pm.logp(make(), value))


def test_the_edges_of_the_negative_binomial():
    def density(mu, alpha, counts):
        return evaluate([logp(pm.NegativeBinomial.dist(mu=mu, alpha=alpha), counts)], {})[0]

    np.testing.assert_allclose(density(3.3, 1e14, COUNTS), stats.poisson.logpmf(COUNTS, 3.3))
    np.testing.assert_array_equal(density(0.0, 2.0, [0, 1]), [0, -np.inf])
    assert density(1.0, 2.0, -1) == density(-1.0, 2.0, 0) == density(1.0, -2.0, 0) == -np.inf


def test_repeated_counts_are_looked_up():
    table = pt.gammaln(X[:, None] + COUNTS[None])
    table += pt.cumsum(X[0] * np.ones((1, 8)), axis=1)
    looked_up = at_distinct_readings(table)
    assert looked_up is not table
    assert_alike(looked_up, table)
