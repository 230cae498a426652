"""Series and stays long enough for blocks, epochs, pruning and polynomials to come into play."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats
from scipy.special import logsumexp

import pymc_nshmm as ns
from pymc_nshmm.kernels.fast.densities import marginal_density
from pymc_nshmm.kernels.fast.durations import PMF
from pymc_nshmm.kernels.fast.pruning import NEGLIGIBLE
from pymc_nshmm.kernels.fast.smoother import smooth
from pymc_nshmm.kernels.fast.tables import build_tables
from tests.cases import chain_of
from tests.oracle import Oracle, table

FLIP = np.array([[0.0, 1], [1, 0]])
HALVES = np.array([0.5, 0.5])
CAP = 1700


def two_peaks():
    peaks = table(stats.gamma(9, scale=40), CAP), table(stats.gamma(200, scale=6), CAP)
    return np.logaddexp(*peaks) - np.log(2)


def spiked():
    """Smooth but for one column, which a polynomial must not pass over."""
    masses = table(stats.gamma(2, scale=500), CAP)
    masses[1099] += 4
    return masses - logsumexp(masses)


LONG_STAYS = {
    "weibull": (lambda: pm.Weibull.dist(1.4, 800.0), stats.weibull_min(1.4, scale=800)),
    "heavy weibull": (lambda: pm.Weibull.dist(0.5, 400.0), stats.weibull_min(0.5, scale=400)),
    "steep weibull": (lambda: pm.Weibull.dist(12.0, 1100.0), stats.weibull_min(12, scale=1100)),
    "gamma": (lambda: pm.Gamma.dist(3.0, 1 / 256), stats.gamma(3, scale=256)),
    "log-normal": (lambda: pm.LogNormal.dist(6.0, 1.5), stats.lognorm(1.5, scale=np.e**6)),
    "poisson": (lambda: pm.Poisson.dist(1000.0), stats.poisson(1000)),
    "two peaks": (lambda: np.exp([two_peaks()] * 2), two_peaks()),
    "spiked": (lambda: np.exp([spiked()] * 2), spiked()),
}


def long_stays(family, steps):
    durations, reference = LONG_STAYS[family]
    masses = reference if isinstance(reference, np.ndarray) else table(reference, CAP)
    path = ns.SemiMarkovChain.dist(HALVES, FLIP, durations(), max_duration=CAP, shape=steps)
    return chain_of(path), Oracle(HALVES, FLIP, [masses, masses])


@pytest.mark.parametrize("family", LONG_STAYS)
@pytest.mark.parametrize("strength", [0.1, 5])
def test_stays_of_a_thousand_steps_match_the_oracle(family, strength):
    path = np.repeat([0, 1, 0], [1100, 900, 203])
    log_emissions = (
        -0.5 * (np.random.default_rng(0).normal(path * strength)[:, None] - [0, strength]) ** 2
    )
    chain, oracle = long_stays(family, len(path))
    likelihood, filtered, smoothed = oracle.marginals(log_emissions)
    assert chain.log_likelihood(log_emissions) == pytest.approx(likelihood, abs=1e-8)
    np.testing.assert_allclose(chain.filter(log_emissions), filtered, atol=1e-9)
    np.testing.assert_allclose(chain.smooth(log_emissions), smoothed, atol=1e-9)


@pytest.mark.parametrize("family", ["weibull", "heavy weibull", "gamma", "log-normal"])
def test_an_interpolated_table_keeps_its_digits(family):
    chain, oracle = long_stays(family, CAP)
    masses = build_tables(chain.parameters, CAP).stays[0, 0, PMF]
    np.testing.assert_allclose(masses, np.exp(oracle.log_durations[0, 0]), rtol=2e-10)


def test_an_impossible_step_is_named_while_stays_are_frozen():
    chain, _ = long_stays("weibull", 1300)
    for step in (900, 931, 1299):
        log_emissions = np.zeros((1300, 2))
        log_emissions[step] = -np.inf
        with pytest.raises(ValueError, match=f"step {step}:"):
            chain.filter(log_emissions)


def test_drawn_paths_have_the_smoother_as_their_mean():
    rng = np.random.default_rng(0)
    chain, _ = long_stays("two peaks", 2000)
    log_emissions, draws = 0.03 * rng.normal(size=(2000, 2)), 2000
    share = np.mean([chain.sample_path(log_emissions, rng) for _ in range(draws)], axis=0)
    expected = chain.smooth(log_emissions)[:, 1]
    assert (abs(share - expected) < 4.5 * np.sqrt(expected * (1 - expected) / draws)).all()


def random_chain(states, options, lengths, rng):
    groups = 3 if "group" in options else 1
    weights = rng.gamma(2, size=(groups, states, states)) * (1 - np.eye(states))
    weights += 9 * states * np.eye(states) * ("markov" in options)
    weights /= weights.sum(axis=-1, keepdims=True)
    if "absorbing" in options:
        weights[:, -1] = 0
    arguments = {"initial": rng.dirichlet(np.ones(states)), "lengths": lengths}
    if groups > 1:
        arguments["group"] = rng.integers(groups, size=sum(lengths))
    weights = weights if groups > 1 else weights[0]
    if "markov" in options:
        return chain_of(ns.MarkovChain.dist(transitions=weights, **arguments))
    arguments["durations"] = pm.NegativeBinomial.dist(rng.uniform(2, 60, states), 4.0)
    arguments["first_stay"] = "ongoing" if "ongoing" in options else "fresh"
    arguments["max_duration"] = 45 if "capped" in options else None
    return chain_of(ns.SemiMarkovChain.dist(weights=weights, **arguments))


OPTIONS = [
    "",
    "capped",
    "ongoing",
    "ongoing capped",
    "absorbing",
    "group",
    "markov",
    "markov group",
]


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize("states", [2, 5, 9, 19])
def test_both_backward_passes_give_the_same_counts(states, options):
    rng, lengths = np.random.default_rng(states), [1, 16, 17, 333, 32, 15]
    chain = random_chain(states, options.split(), lengths, rng)
    log_emissions = rng.normal(size=(sum(lengths), states))
    log_emissions[350, 1] = -np.inf
    if states == 5:
        log_emissions[100:170, 1:] -= 400  # past the cap, so that floats fail in one sequence
    p, (tables, messages) = chain.parameters, chain._forward(log_emissions)
    floats, wide = np.empty((2, *log_emissions.shape))
    counts = smooth(p, tables, messages, NEGLIGIBLE, True, floats)
    expected = smooth(p, tables, messages, NEGLIGIBLE / 2, True, wide)
    np.testing.assert_allclose(floats, np.maximum(wide, 0), atol=1e-11)
    assert floats[350, 1] == 0
    for found, wanted in zip(counts[: 2 if p.markov else 3], expected, strict=False):
        np.testing.assert_allclose(found, wanted, atol=1e-10)
    # Only the wide pass counts without being asked to.
    redone = smooth(p, tables, messages, NEGLIGIBLE, False, floats).weights.any()
    assert redone == (states == 5 and "capped" in options)


def test_the_gradient_of_long_stays_matches_differences_of_the_oracle():
    path = np.repeat([0, 1, 0], [700, 900, 203])
    log_emissions = -0.5 * (np.random.default_rng(0).normal(path * 0.3)[:, None] - [0, 0.3]) ** 2
    chain, oracle = long_stays("weibull", len(path))
    p = chain.parameters
    gradient = marginal_density(p, chain.known_states, log_emissions, True)[1][2][0, 0]

    def likelihood(shape, scale):
        oracle.log_durations[0, 0] = table(stats.weibull_min(shape, scale=scale), CAP)
        return oracle.recursion(log_emissions)

    by_shape = (likelihood(1.401, 800) - likelihood(1.399, 800)) / 0.002
    by_scale = (likelihood(1.4, 800.5) - likelihood(1.4, 799.5)) / 1
    np.testing.assert_allclose(gradient, [by_shape, by_scale], rtol=1e-4)


def test_a_state_that_cannot_be_reached_yet_has_no_probability():
    durations = np.exp([table(stats.poisson(8), 60, shift=20)] * 3)
    chain = ns.Chain([1, 0, 0], np.roll(np.eye(3), 1, axis=1), durations)
    smoothed = chain.smooth(np.random.default_rng(0).normal(size=(400, 3)))
    assert not smoothed[:20, 1].any()
    assert not smoothed[:40, 2].any()
    assert smoothed.max(axis=0).min() > 0.5
