"""A huge log emission that every path shares must not cost the other steps their digits."""

import numpy as np
import pymc as pm
import pytest

import pymc_nshmm as ns
from tests.cases import chain_of

STEPS, FIRST, CYCLE = 70, np.array([1.0, 0, 0]), np.roll(np.eye(3), 1, axis=1)
LENGTHS = [30, 40]


def cycle(kind):
    """The last state is out of reach for two steps."""
    if kind == "markov":
        return chain_of(ns.MarkovChain.dist(FIRST, 0.7 * np.eye(3) + 0.3 * CYCLE, lengths=LENGTHS))
    durations = pm.Poisson.dist([2.0, 5, 9])
    return chain_of(
        ns.SemiMarkovChain.dist(FIRST, CYCLE, durations, first_stay=kind, lengths=LENGTHS)
    )


@pytest.mark.parametrize("kind", ["markov", "fresh", "ongoing"])
@pytest.mark.parametrize("size", [1e9, 1e18, 1e300])
@pytest.mark.parametrize("row", [[1, 1, 1], [1, 1, 0], [1, 2, 0], [2, 1, 0]], ids=str)
def test_an_outlier_leaves_other_steps_their_digits(kind, size, row):
    chain = cycle(kind)
    huge, plain = np.array([np.random.default_rng(0).normal(size=(STEPS, 3))] * 2)
    huge[31], plain[31] = -size * np.array(row), np.where(np.equal(row, 1), 0, -np.inf)
    for method in (chain.predict, chain.filter, chain.smooth, chain.viterbi):
        np.testing.assert_allclose(method(huge), method(plain), atol=1e-12)
    np.testing.assert_array_equal(*(chain.sample_path(x, 0) for x in (huge, plain)))
    for given in ("past", "others"):
        found, wanted = (chain.step_log_likelihoods(x, given) for x in (huge, plain))
        wanted[31] -= size
        np.testing.assert_allclose(found, wanted, rtol=1e-14, atol=1e-9)
    expected = chain.log_likelihood(plain) - size
    assert chain.log_likelihood(huge) == pytest.approx(expected, rel=1e-14)
