"""An ongoing first stay is dropped only where it cannot matter, and its tail sums are exact."""

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import pymc_nshmm as ns
from pymc_nshmm.kernels.fast import tails
from pymc_nshmm.kernels.fast.window import FIRST_WIDTH
from tests.cases import chain_of
from tests.kernels.problems import make_problem

FLIP = 1 - np.eye(2)


def ongoing(durations, steps):
    path = ns.SemiMarkovChain.dist([1, 0], FLIP, durations, first_stay="ongoing", shape=steps)
    return chain_of(path)


def test_tables_stay_narrow_once_it_is_gone():
    problem = make_problem(tails.WEIBULL, (2, 10), ongoing=True, lengths=(2000,), noise=4)
    tables, m = problem.forward()
    assert tables.stays.shape[3] == FIRST_WIDTH and not m.first[FIRST_WIDTH:].any()
    assert problem.forward(negligible=0.0)[1].first[:1900].all()


@pytest.mark.parametrize(
    "durations",
    [
        pm.Weibull.dist([0.3, 2], 5),
        pm.LogNormal.dist(1, [3, 0.5]),
        pm.Poisson.dist([900, 5]),
        pm.Poisson.dist([30, 5]),
        pm.Gamma.dist([4, 2], 0.1),
        pm.Weibull.dist(1.5, [200, 5]),
    ],
    ids=["weibull", "lognormal", "poisson", "short poisson", "gamma", "rising weibull"],
)
@pytest.mark.parametrize("setback", [10, 30, 45, 70])
def test_a_first_stay_that_falls_behind_and_then_outlasts_the_rest(durations, setback):
    table = np.zeros((600, 2))
    table[20, 0], table[21:, 1] = -setback, -50
    chain = ongoing(durations, len(table))
    unpruned = chain._forward(table, negligible=0.0)[1].log_likelihoods
    assert chain.log_likelihood(table) == pytest.approx(unpruned.item(), abs=1e-11)


SHAPES = [0.4, 0.7, 1, 1.6, 3, 12, 100]
LAWS = [
    *((pm.Weibull.dist(k, s), stats.weibull_min(k, scale=s)) for k in SHAPES for s in (2, 45, 900)),
    *((pm.Gamma.dist(k, 1 / s), stats.gamma(k, scale=s)) for k in SHAPES for s in (0.3, 45)),
    *((pm.LogNormal.dist(m, s), stats.lognorm(s, 0, np.exp(m))) for m in (0, 5) for s in (0.02, 1)),
]


@pytest.mark.parametrize("shift", [0, 7])
@pytest.mark.slow
def test_a_stay_that_covers_the_series_has_its_survival_sum(shift):
    for durations, law in LAWS:
        with np.errstate(all="ignore"):
            logs = law.logsf(np.arange(-shift, law.isf(1e-30) + 99))
        for steps in (1 + int(law.isf(q)) for q in (0.7, 1e-3)):
            expected = special.logsumexp(logs[steps - 1 :]) - special.logsumexp(logs)
            chain, table = ongoing(shift + durations, steps), np.tile([0, -np.inf], (steps, 1))
            assert chain.log_density(np.zeros(steps)) == pytest.approx(expected, abs=1e-11)
            assert chain.log_likelihood(table) == pytest.approx(expected, abs=1e-9)
