"""Minimum stays in the passes: against enumeration, and at hundreds of steps the reference."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import logsumexp, softmax

from pymc_nshmm import inference
from pymc_nshmm.inference import ChainStructure, NumericChain
from pymc_nshmm.inference.switching import lattice_of
from pymc_nshmm.kernels import reference
from pymc_nshmm.kernels.fast import densities, tails
from tests.kernels.problems import make_problem
from tests.kernels.test_switching import Shifted, assert_gradients, marginal
from tests.oracle import assert_frequencies

MINIMA = (2, 1, 3)
KINDS = {
    "Poisson": {},
    "shifted, capped": {"shift": 1, "row": (1, 0), "cap": 4, "ongoing": True},
    "negative binomial": {"family": tails.NEGATIVE_BINOMIAL, "row": (2, 3), "ongoing": True},
    "gamma, by age": {"family": tails.GAMMA, "row": (2, 1), "ages": 4, "ongoing": True},
    "log-normal, capped": {"family": tails.LOG_NORMAL, "row": (1, 0.5), "cap": 4, "groups": 2},
    "Weibull, absorbing": {"family": tails.WEIBULL, "row": (1.3, 3), "absorbing": True},
    "table": {"family": tails.TABLE, "row": (1, 2, 2, 1), "ongoing": True},
}


@pytest.mark.parametrize("kind", KINDS)
def test_every_pass_matches_enumeration(kind):
    case = Shifted([5], minima=MINIMA, **KINDS[kind])
    chain, rng, copies = case.unshifted, np.random.default_rng(0), 6000
    oracle = replace(case.oracle, log_odds=None)
    paths, joint = oracle.enumerate(case.table)
    priors = joint - case.table[np.arange(5), paths].sum(axis=1)
    assert logsumexp(priors) == pytest.approx(0, abs=1e-12)
    assert chain.log_likelihood(case.table) == pytest.approx(logsumexp(joint), abs=1e-12)
    smoothed = np.einsum("p,ptn->tn", softmax(joint), np.eye(3)[paths])
    np.testing.assert_allclose(chain.smooth(case.table), smoothed, atol=1e-12)
    np.testing.assert_allclose([chain.log_density(path) for path in paths], priors, atol=1e-11)
    np.testing.assert_array_equal(chain.viterbi(case.table), paths[joint.argmax()])

    *parameters, group, _ = case.inputs
    many = NumericChain.from_inputs(
        chain.structure, *parameters, np.tile(group, copies), [5] * copies
    )
    drawn = many.sample_path(np.tile(case.table, (copies, 1)), rng)
    assert_frequencies(paths, softmax(joint), drawn.reshape(copies, 5))
    assert_frequencies(paths, np.exp(priors), many.simulate(rng).reshape(copies, 5))


@pytest.mark.parametrize("kind", KINDS)
def test_gradients_match_finite_differences(kind):
    def unshifted(p, table, differentiate):
        plain = p._replace(log_odds=inference.no_log_odds(3))
        score, gradients, occupancy = densities.marginal_density(
            plain, inference.NOTHING_KNOWN, table, differentiate
        )
        return score, (*gradients, np.zeros(p.log_odds.shape)), occupancy

    case = Shifted([30, 12], minima=MINIMA, **KINDS[kind])
    assert_gradients(unshifted, case)
    assert_gradients(marginal, case)


def readings_of(stays, states, nats):
    """(T, N) log emissions that favour each state in turn, for these numbers of steps."""
    path = np.repeat(np.arange(len(stays)) % states, stays)
    return nats * np.eye(states)[path] + np.random.default_rng(0).normal(size=(len(path), states))


@pytest.mark.parametrize(
    ("minimum", "nats"),
    [(150, 0.2), (150, 8), (40, 300), pytest.param(560, 1, marks=pytest.mark.slow)],
)
def test_long_minima_match_the_reference(minimum, nats):
    """Some stays in the readings are too short, so the posterior passes through tiny messages."""
    stays = (minimum * np.array([0.3, 1.1, 0.6, 0.9 if minimum > 500 else 2.5])).astype(int)
    row, lengths = (3, 1.3 * minimum), (stays.sum(),)
    problem = make_problem(tails.WEIBULL, row, minimum=minimum, lengths=lengths, ongoing=True)
    table = readings_of(stays, 3, nats)
    structure = ChainStructure(((tails.WEIBULL, 0),) * 3, ongoing=True, minima=(minimum,) * 3)
    chain = NumericChain(structure, problem.p, inference.NOTHING_KNOWN)
    wanted = reference.log_likelihoods(problem.chain, table)
    np.testing.assert_allclose(chain.sequence_log_likelihoods(table), wanted, rtol=1e-12, atol=1e-9)
    filtered = reference.predict_and_filter(problem.chain, table)[1]
    np.testing.assert_allclose(chain.filter(table), filtered, atol=1e-9)


def test_stays_that_may_end_are_pruned_though_floats_cannot_hold_them():
    problem = make_problem(tails.WEIBULL, (2, 400), minimum=200, lengths=(3000,))
    m = problem._replace(log_emissions=readings_of([300] * 10, 3, 5)).forward()[1]
    assert (m.end < 0).mean() > 0.5
    assert np.median(np.arange(1, 3001)[:, None] - m.oldest) < 300


@pytest.mark.parametrize("shifted", [False, True])
@pytest.mark.parametrize(
    ("family", "row"),
    [(tails.WEIBULL, (20, 5)), (tails.POISSON, (1e-12, 0)), (tails.LOG_NORMAL, (0, 1e-3))],
)
def test_a_minimum_far_in_the_tail_fixes_the_length(family, row, shifted):
    structure = ChainStructure(((family, 0),) * 2, ongoing=True, minima=(200, 200))
    chain = NumericChain.from_inputs(
        structure._replace(has_log_odds=shifted),
        *([[0.5, 0.5]], [[1 - np.eye(2)]], [[row, row]], np.zeros(450), [450]),
        log_odds=np.zeros((450, 2, 1)) if shifted else None,
    )
    np.testing.assert_allclose(inference.mean_durations(chain.parameters), 200)
    assert chain.log_likelihood(np.zeros((450, 2))) == pytest.approx(0, abs=1e-8)
    path = np.repeat([0, 1, 0, 1], [30, 200, 200, 20])
    assert chain.log_density(path) == pytest.approx(np.log(0.5 / 200), abs=1e-8)


@pytest.mark.parametrize(
    "family", [(tails.WEIBULL, (0.6, 100)), (tails.GAMMA, (9, 10)), (tails.POISSON, (140, 0))]
)
def test_zero_log_odds_give_the_unshifted_chain(family):
    case = Shifted([700], *family, states=2, ongoing=True, minima=(150, 60), width=200)
    case.log_odds[:] = 0
    table = readings_of([40, 100, 170, 30, 360], 2, 1)
    chain, plain = case.chain, case.unshifted
    assert chain.log_likelihood(table) == pytest.approx(plain.log_likelihood(table), abs=1e-8)
    np.testing.assert_allclose(chain.smooth(table), plain.smooth(table), atol=1e-8)
    np.testing.assert_array_equal(chain.viterbi(table), plain.viterbi(table))


def test_readings_that_go_against_the_minimum_need_no_second_pass_under_log_odds():
    case = Shifted([600], tails.WEIBULL, (2, 100), minima=(60, 60, 60))
    table = readings_of([100, 20, 130, 25, 90, 15, 220], 3, 2)
    assert lattice_of(case.chain.parameters, table, inference.NOTHING_KNOWN).depth < 45


def test_an_ongoing_stay_is_smoothed_through_an_outlier_that_floats_cannot_hold():
    """No other state can be visited for one step, so the stay takes the outlier."""
    case = Shifted([100], tails.GAMMA, (2, 60), states=2, ongoing=True, minima=(40, 40))
    table = np.tile([0.0, -30], (100, 1))
    table[50] = -400, 0
    np.testing.assert_allclose(case.unshifted.smooth(table)[:, 0], 1)
