"""Every recursion against enumeration, with each chain argument alone and in pairs."""

import numpy as np
import pytest
from scipy.special import logsumexp

from pymc_nshmm.kernels.fast.local_moves import segment_move, site_move
from pymc_nshmm.kernels.fast.tables import build_tables, whole_width
from tests.cases import MIXES, STATES, STEPS, chain_of, make_case, readings
from tests.oracle import assert_frequencies, log


@pytest.fixture(scope="module", params=enumerate(MIXES), ids=lambda p: "+".join(p[1]) or "plain")
def case(request):
    seed, mix = request.param
    distribution, arguments, oracle = make_case(mix, seed)
    table = readings(seed)
    table[2, 0] = -np.inf
    paths, priors = oracle.enumerate(np.zeros_like(table))
    return chain_of(distribution.dist(**arguments)), oracle, table, paths, priors


def joint(case, steps=range(STEPS)):
    _, _, table, paths, priors = case
    return priors + sum(table[t, paths[:, t]] for t in steps)


def posterior(log_joint):
    return np.exp(log_joint - logsumexp(log_joint))


def test_density_of_every_path(case):
    chain, _, _, paths, priors = case
    np.testing.assert_allclose([chain.log_density(path) for path in paths], priors, atol=1e-9)


def test_likelihood_smoother_and_viterbi(case):
    chain, oracle, table, paths, _ = case
    assert chain.log_likelihood(table) == pytest.approx(logsumexp(joint(case)), abs=1e-9)
    np.testing.assert_allclose(chain.smooth(table), oracle.smooth(table), atol=1e-9)
    np.testing.assert_array_equal(chain.viterbi(table), paths[joint(case).argmax()])


def test_filter_and_scores_of_steps(case):
    chain, oracle, table, paths, _ = case
    if oracle.known:
        assert chain.step_log_likelihoods(table).sum() == pytest.approx(logsumexp(joint(case)))
        return
    prefixes = [joint(case, range(t)) for t in range(STEPS + 1)]
    for method, offset in [(chain.predict, 0), (chain.filter, 1)]:
        expected = [
            np.bincount(paths[:, t], posterior(prefixes[t + offset]), STATES) for t in range(STEPS)
        ]
        np.testing.assert_allclose(method(table), expected, atol=1e-9)
    ahead = np.diff([logsumexp(prefix) for prefix in prefixes])
    np.testing.assert_allclose(chain.step_log_likelihoods(table), ahead, atol=1e-9)
    without = [logsumexp(joint(case, set(range(STEPS)) - {t})) for t in range(STEPS)]
    np.testing.assert_allclose(
        chain.step_log_likelihoods(table, given="others"), logsumexp(joint(case)) - without
    )


def test_posterior_and_prior_draws(case):
    chain, _, table, paths, priors = case
    rng = np.random.default_rng(0)
    draws = [chain.sample_path(table, rng) for _ in range(4000)]
    assert_frequencies(paths, posterior(joint(case)), draws)
    assert_frequencies(paths, posterior(priors), [chain.simulate(rng) for _ in range(4000)])


@pytest.mark.parametrize("move", [site_move, segment_move])
def test_local_moves_leave_the_posterior_invariant(case, move):
    chain, oracle, table, paths, _ = case
    for step, state in enumerate(oracle.known):
        table = table.copy()
        table[step] += log(np.arange(STATES) == state) if state >= 0 else 0
    rng, probabilities = np.random.default_rng(0), posterior(joint(case))
    before = paths[rng.choice(len(paths), 10_000, p=probabilities)].astype(np.int64)
    p = chain.parameters
    tables, after = build_tables(p, whole_width(p)), before.copy()
    for path, seed in zip(after, rng.integers(2**53, size=len(after)), strict=True):
        move(tables, table, seed, path)
    assert (after != before).any() or oracle.known
    assert_frequencies(paths, probabilities, after)
