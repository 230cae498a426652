"""The tuned passes against the reference, on series that reach each of their shortcuts."""

import numpy as np
import pytest

from pymc_nshmm.kernels import reference
from pymc_nshmm.kernels.fast import tails
from pymc_nshmm.kernels.fast.convolution import EPOCH_MIN_STAYS
from pymc_nshmm.kernels.fast.draws import uniform
from pymc_nshmm.kernels.fast.messages import DONE, new_messages
from pymc_nshmm.kernels.fast.pruning import NEGLIGIBLE
from pymc_nshmm.kernels.fast.sample_path import filter_and_sample
from pymc_nshmm.kernels.fast.scores import normalise
from pymc_nshmm.kernels.fast.smoother import smooth
from pymc_nshmm.kernels.fast.tables import build_tables, whole_width
from pymc_nshmm.kernels.fast.viterbi import viterbi
from pymc_nshmm.kernels.fast.window import FIRST_WIDTH
from tests.kernels.problems import make_problem

SEVERAL = (1, 16, 33, 150)
CASES = {
    "pruned": {},
    "capped, two state blocks": {"states": 9, "cap": 15},
    "widened": {"family": tails.GAMMA, "row": (20, 10), "lengths": (450,), "states": 2},
    "shifted past the table": {"family": tails.GAMMA, "row": (1, 2), "shift": 200, "noise": 0.2},
    "minima": {"minimum": (1, 9, 20), "ongoing": True, "lengths": SEVERAL, "noise": 100},
    "wide numbers": {"cap": 40, "noise": 400, "lengths": SEVERAL},
    "polynomials": {"family": tails.WEIBULL, "row": (1.4, 500), "cap": 1000, "states": 2}
    | {"lengths": (900,), "noise": 0.05},
    "table with a gap": {"family": tails.TABLE, "row": [1] * 5 + [0] * 40 + [0.1] * 20},
    "ongoing": {"ongoing": True, "lengths": SEVERAL},
    "ongoing, dropped": {"family": tails.WEIBULL, "row": (0.8, 8), "ongoing": True, "noise": 4},
    "ongoing, past the first table": {"family": tails.GAMMA, "row": (20, 10), "ongoing": True}
    | {"lengths": (450,), "states": 2, "noise": 0.1},
    "ongoing, dropped by age and group": {"groups": 2, "ages": 5, "ongoing": True, "noise": 4},
    "absorbing": {"absorbing": True, "lengths": SEVERAL, "noise": 0.3},
    "groups": {"groups": 3, "lengths": SEVERAL},
    "by age": {"ages": 14, "lengths": SEVERAL},
    "everything": {"groups": 2, "ages": 14, "ongoing": True, "absorbing": True, "cap": 30}
    | {"states": 4, "lengths": SEVERAL},
    "markov": {"markov": True, "states": 9, "groups": 2, "lengths": SEVERAL},
    "markov, wide numbers": {"markov": True, "cyclic": True, "noise": 400},
}


@pytest.fixture(scope="module", params=CASES)
def problem(request):
    return make_problem(**CASES[request.param])


def test_forward(problem):
    _, chain, log_emissions = problem
    m = problem.forward(predict=True)[1]
    likelihoods = reference.log_likelihoods(chain, log_emissions)
    for found in (m, problem.forward()[1]):
        np.testing.assert_allclose(found.log_likelihoods, likelihoods, rtol=1e-12, atol=1e-9)
    expected = reference.predict_and_filter(chain, log_emissions)
    for weighed, wanted in zip([False, True], expected, strict=True):
        found = m.predicted.copy()
        normalise(found, m.emissions, weighed)
        np.testing.assert_allclose(found, wanted, atol=1e-9)


def test_both_smoothers_and_their_counts(problem):
    p, chain, log_emissions = problem
    expected, (tables, m) = reference.smooth(chain, log_emissions), problem.forward()
    # A threshold below NEGLIGIBLE selects `backward_extended`, and only `tally` rules out epochs.
    for negligible, tally in [(NEGLIGIBLE, False), (NEGLIGIBLE, True), (NEGLIGIBLE / 2, True)]:
        occupancy = np.empty(log_emissions.shape)
        counts = smooth(p, tables, m, negligible, tally, occupancy)
        np.testing.assert_allclose(np.maximum(occupancy, 0), expected.occupancy, atol=1e-9)
        if tally:
            np.testing.assert_allclose(counts.initial, expected.initial, atol=1e-9)
            np.testing.assert_allclose(counts.weights, expected.weights, atol=1e-8)
        if tally and not p.markov:
            stays = np.zeros(expected.table.shape)
            stays[:, :, : counts.stays.shape[3]] = counts.stays.transpose(0, 2, 3, 1)
            np.testing.assert_allclose(stays, expected.table, atol=1e-8)


def test_viterbi(problem):
    p, chain, log_emissions = problem
    path = np.empty(len(log_emissions), np.int64)
    viterbi(build_tables(p, whole_width(p)), log_emissions, path)
    np.testing.assert_array_equal(path, reference.viterbi(chain, log_emissions))


def draw(problem, seed):
    p, _, log_emissions = problem
    m, path = new_messages(p, False), np.empty(len(log_emissions), np.int64)
    status, _ = filter_and_sample(
        p[:], log_emissions, m[:], 0, len(p.bounds) - 1, FIRST_WIDTH, seed, path
    )
    assert status == DONE
    return path


def test_draws(problem):
    p, chain, log_emissions = problem
    if p.markov:
        # It first draws whether the state repeats, so the same uniforms give another path.
        expected, draws = reference.smooth(chain, log_emissions).occupancy, 2000
        paths = np.array([draw(problem, seed) for seed in range(draws)])
        shares = (paths[..., None] == np.arange(expected.shape[1])).mean(axis=0)
        error = np.sqrt(np.maximum(expected * (1 - expected), 1 / draws) / draws)
        assert (abs(shares - expected) < 5 * error).all()
    else:
        with np.errstate(over="ignore"):
            uniforms = [uniform.py_func(7, k) for k in range(2 * len(log_emissions))]
        expected = reference.sample_path(chain, log_emissions, np.reshape(uniforms, (-1, 2)))
        np.testing.assert_array_equal(draw(problem, 7), expected)


def live_stays(name):
    m = make_problem(**CASES[name]).forward()[1]
    return np.arange(1, len(m.oldest) + 1)[:, None] - m.oldest


def test_the_cases_reach_the_shortcuts_that_they_name():
    assert live_stays("pruned").max() < 100
    assert make_problem(**CASES["widened"]).forward()[0].stays.shape[3] > FIRST_WIDTH
    assert live_stays("polynomials").max() > EPOCH_MIN_STAYS + 256
    for name in ("wide numbers", "markov, wide numbers"):
        assert (make_problem(**CASES[name]).forward()[1].entry < 0).any()
