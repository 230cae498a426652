"""A reading's density given all others, where some states are ruled out."""

import numpy as np
import pytest

import pymc_nshmm as ns
from tests.oracle import Oracle, log

STEPS = 40


def assert_exact(chain, oracle, log_emissions):
    without = [np.where(row[:, None], 0, log_emissions) for row in np.eye(STEPS, dtype=bool)]
    expected = oracle.recursion(log_emissions) - np.array([*map(oracle.recursion, without)])
    found = chain.step_log_likelihoods(log_emissions, given="others")
    np.testing.assert_allclose(found, expected, atol=1e-8)


@pytest.mark.parametrize("ruled_out", [[7], [7, 20], [7, 20, 21]])
@pytest.mark.parametrize("evidence", [1, 15, 40, 60, 3000])
def test_evidence_does_not_revive_a_state_that_is_ruled_out(evidence, ruled_out):
    log_emissions = np.random.default_rng(0).normal(size=(STEPS, 2)) - [evidence, 0]
    log_emissions[ruled_out, 1] = -np.inf
    arguments = [0.5, 0.5], np.eye(2)
    assert_exact(ns.Chain.markov(*arguments), Oracle(*arguments), log_emissions)


@pytest.mark.parametrize("zero", [-np.inf, -1e300, -1e30, -1e12])
def test_a_huge_negative_number_scores_as_minus_infinity_does(zero):
    rng = np.random.default_rng(0)
    log_emissions, durations = rng.normal(size=(STEPS, 2)), rng.dirichlet(np.ones(9), 2)
    log_emissions[[7, 20], [0, 1]] = zero
    arguments = [0.5, 0.5], 1 - np.eye(2)
    assert_exact(ns.Chain(*arguments, durations), Oracle(*arguments, log(durations)), log_emissions)
