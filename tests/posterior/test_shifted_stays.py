"""Stays under a shift, against a loop over the ages."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import pymc_nshmm as ns
from pymc_nshmm.posterior.shifted_stays import ShiftedStays
from pymc_nshmm.spec.model_spec import read_model

WEIGHTS = np.array([[0, 0.3, 0.7], [0.5, 0, 0.5], [0, 0, 0]])
SHIFTS = np.random.default_rng(0).normal(-0.5, 1, size=(7, 3, 3))
CYCLE, FIXED, NO_GROUPS = (np.arange(7) + 1) % 7, np.arange(7), np.zeros(7, int)


def numeric(kind, *arguments, **options):
    with pm.Model() as model:
        kind("z", [1, 0, 0], *arguments, shape=7, **options)
    return read_model(model).chain({})


def looped(hazards, rates, following, start):
    """The probability of each length, given hazards by age and rates by step and age."""
    steps = [start]
    for _ in hazards:
        steps.append(following[steps[-1]])
    rate = rates[steps[1:], np.minimum(np.arange(len(hazards)), rates.shape[1] - 1)]
    leaving = rate * hazards / (1 - hazards + rate * hazards)
    return leaving * np.cumprod(np.r_[1, 1 - leaving[:-1]])


@pytest.mark.parametrize("following", [CYCLE, FIXED])
@pytest.mark.parametrize(
    ("durations", "exact", "oldest", "tolerance"),
    [
        (1 + pm.Poisson.dist(9.0), stats.poisson(9, loc=1), 150, 1e-10),
        (pm.Geometric.dist(0.01), stats.geom(0.01), 20_000, 1e-4),
        (pm.Weibull.dist(0.5, 8.0), stats.weibull_min(0.5, scale=8), 200_000, 1e-4),
        (pm.LogNormal.dist(2.0, 1.0), stats.lognorm(1, scale=np.exp(2)), 200_000, 5e-4),
    ],
)
def test_every_family_matches_the_loop(durations, exact, oldest, tolerance, following):
    shifts = SHIFTS / 2
    chain = numeric(ns.SemiMarkovChain, WEIGHTS, durations)
    stays, ages = ShiftedStays(chain, shifts, NO_GROUPS, following), np.arange(1, oldest)
    hazards = -np.expm1(exact.logsf(ages) - exact.logsf(ages - 1))
    rates, starts = (WEIGHTS * np.exp(shifts)).sum(axis=2)[:, :1], np.array([0, 3, 3, 6])
    masses = np.array([looped(hazards, rates, following, start) for start in starts])
    np.testing.assert_allclose(stays.means(0, starts), masses @ ages, rtol=tolerance)
    np.testing.assert_allclose(stays.masses(0, starts, 99), masses.mean(0)[:99], atol=1e-10)
    assert np.isinf(stays.means(2, starts)).all()
    assert not stays.masses(2, starts, 5).any()


def test_tables_with_gaps_groups_and_weights_by_age():
    durations = np.array([[[0, 0.5, 0, 0.5]] * 3, [[0.2, 0.3, 0.5, 0]] * 3])
    weights = np.tile(WEIGHTS, (2, 2, 1, 1))
    weights[:, :, 0, 1:] = [[[0.1, 0.9], [0.4, 0.6]], [[1, 0], [0.7, 0.3]]]
    group = np.array([0, 1, 1, 0, 0, 1, 0])
    chain = numeric(ns.SemiMarkovChain, durations=durations, weights_by_age=weights, group=group)
    stays = ShiftedStays(chain, SHIFTS, group, CYCLE)
    moves = weights[group, :, 0] * np.exp(SHIFTS[:, None, 0])
    np.testing.assert_allclose(stays.exits(0), moves / moves.sum(axis=2, keepdims=True))
    hazards = np.array([[0, 0.5, 0, 1], [0.2, 0.375, 1, 1]])
    masses = np.array([looped(hazards[group[s]], moves.sum(axis=2), CYCLE, s) for s in FIXED])
    np.testing.assert_allclose(stays.means(0, FIXED), masses @ [1, 2, 3, 4])
    np.testing.assert_allclose(stays.masses(0, FIXED, 4), masses.mean(axis=0))


def test_a_plain_hmm_matches_the_loop():
    chain = numeric(ns.MarkovChain, [[0.9, 0.03, 0.07], [0.5, 0, 0.5], [0, 0, 1]])
    stays = ShiftedStays(chain, SHIFTS, NO_GROUPS, CYCLE)
    rates = (WEIGHTS * np.exp(SHIFTS)).sum(axis=2)[:, :1]
    masses = np.array([looped(np.full(2000, 0.1), rates, CYCLE, start) for start in FIXED])
    np.testing.assert_allclose(stays.means(0, FIXED), masses @ np.arange(1, 2001))
    np.testing.assert_allclose(stays.masses(0, FIXED, 300), masses.mean(axis=0)[:300], atol=1e-13)
    assert [stays.means(state, FIXED)[0] for state in (1, 2)] == [1, np.inf]
