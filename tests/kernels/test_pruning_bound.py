"""Each step of the error bound in docs/formulas.md, with thresholds coarse enough to show."""

import numpy as np
import pytest

from pymc_nshmm.kernels import reference
from pymc_nshmm.kernels.fast import tails
from pymc_nshmm.kernels.fast.tables import build_tables
from tests.kernels.problems import make_problem
from tests.oracle import log

TWO_PEAKS = np.r_[0.5 ** np.arange(40), 0.01 * 0.7 ** np.arange(60)]
FAMILIES = {
    "poisson": {"row": (12, 0)},
    "overdispersed": {"family": tails.NEGATIVE_BINOMIAL, "row": (8, 0.5)},
    "negative binomial": {"family": tails.NEGATIVE_BINOMIAL, "row": (12, 5), "shift": 3},
    "weibull": {"family": tails.WEIBULL, "row": (1.5, 40), "cap": 1000},
    "heavy weibull": {"family": tails.WEIBULL, "row": (0.6, 5)},
    "gamma": {"family": tails.GAMMA, "row": (3, 8)},
    "heavy gamma": {"family": tails.GAMMA, "row": (0.5, 10)},
    "log-normal": {"family": tails.LOG_NORMAL, "row": (2.5, 0.6)},
    "two peaks": {"family": tails.TABLE, "row": TWO_PEAKS},
}
LATE = {
    "gap": {"family": tails.TABLE, "row": [1] * 5 + [0] * 40 + [0.1] * 20},
    "shifted past the table": {"family": tails.GAMMA, "row": (1, 2), "shift": 200},
}
OPTIONS = {"groups": {"groups": 2}, "by age": {"ages": 14}, "ongoing": {"ongoing": True}}


@pytest.mark.parametrize("name", FAMILIES | LATE)
def test_no_future_favours_an_older_stay_by_more_than_the_envelope(name):
    """P(a + k) Q(b) <= P(b + k) Q(a) for b < a, even where a + k is far past a short table."""
    p, chain, _ = make_problem(**(FAMILIES | LATE)[name])
    wide = build_tables(p, 32).envelope[0, 0]
    envelope = np.where(wide < 0, wide, log(np.maximum(wide, 0)))
    pmf = chain.table[0, reference.PMF, :400, 0]
    for a in range(1, len(envelope)):
        # Neighbouring ages suffice, since the ratios multiply.
        assert (pmf[a:] + envelope[a - 1] <= pmf[a - 1 : -1] + envelope[a] + 1e-9).all()


@pytest.fixture(scope="module", params=FAMILIES | OPTIONS)
def problem(request):
    return make_problem(**(FAMILIES | OPTIONS)[request.param], lengths=(250,), states=2)


@pytest.mark.parametrize("negligible", [1e-2, 1e-6])
def test_what_pruning_loses(problem, negligible):
    _, chain, log_emissions = problem
    m = problem.forward(negligible)[1]
    dropped = m.oldest[-1].sum()
    loss = (reference.log_likelihoods(chain, log_emissions) - m.log_likelihoods).item()
    assert dropped > 0
    assert -1e-11 < loss < dropped * np.log1p(negligible)


def test_a_dropped_stay_is_negligible_beside_a_kept_one_in_every_future(problem):
    p, chain, log_emissions = problem
    negligible, m = 1e-6, problem.forward(1e-6)[1]
    entry, checked = reference.forward(chain, log_emissions), 0
    pmf = np.pad(chain.table[:, reference.PMF], [(0, 0), (0, 600), (0, 0)], constant_values=-np.inf)
    for t, i in np.argwhere(np.diff(m.oldest, axis=0) > 0):
        starts = np.arange(m.oldest[t, i], t + 1)
        masses = entry[starts, i] + log_emissions[starts[0] : t + 1, i][::-1].cumsum()[::-1]
        groups, ages = chain.group[starts], t + 1 - starts
        # The mass of each stay if it ends 1, 2, ... steps after t.
        futures = masses[:, None] + pmf[groups[:, None], ages[:, None] + np.arange(300), i]
        kept = starts >= m.oldest[t + 1, i]
        for k in np.flatnonzero(~kept & (futures > -np.inf).any(axis=1)):
            peers = futures[kept & (groups == groups[k]) & (ages >= p.weights.shape[1])]
            # These masses are unpruned, so they differ a little from those that the pass compared.
            assert (futures[k] <= peers + np.log(1.01 * negligible)).all(axis=1).any()
            checked += 1
    assert checked
