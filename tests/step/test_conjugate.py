"""Each parameter's update, with the path held, against quadrature of a density written here."""

from itertools import product

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats
from scipy.interpolate import CubicSpline
from scipy.special import softmax

import pymc_nshmm as ns
from pymc_nshmm.randomness import Randomness
from tests.oracle import Oracle, log, table
from tests.step import zoo
from tests.step.exact import assert_averages, make_step, point_at, run

pytestmark = pytest.mark.usefixtures("interpreted")

SWITCH = 1 - np.eye(2)
PATH = np.array([0, 0, 1, 2, 2, 0, 1, 1, 1, 0, 2, 0], np.int64)
OWN = PATH == 0


def midpoints(low, high, number):
    return low + (high - low) * (np.arange(number) + 0.5) / number


def compare(model, path, pick, grid, log_density, draws=3000):
    """The first two moments of ``pick(x)`` against those on an even grid."""
    step = make_step(model, ["x"], sweeps=2)  # a fresh draw, and then its reflection
    found = list(run(step, point_at(step, z=np.asarray(path, np.int64)), draws + 50))[50:]
    assert (found[-1]["z"] == path).all()
    grid, weights = np.reshape(grid, (len(grid), -1)), softmax(log_density)
    centre = weights @ grid
    gaps = np.reshape([pick(values["x"]) for values in found], (draws, -1)) - centre
    expected = np.append(0 * centre, weights @ (grid - centre) ** 2)
    assert_averages(np.column_stack([gaps, gaps**2]), expected, batches=100)


POISSON = pm.Poisson.dist, stats.poisson
SHIFTED = (lambda x: 1 + pm.Poisson.dist(x)), (lambda x: stats.poisson(x, 1))
STAYS = {
    "rate_near_one": (*POISSON, [1, 2, 1, 1, 1, 1, 2, 1, 1, 1, 1], {}),
    "rate_near_the_cap": (*POISSON, [6, 1, 5, 1, 6, 2, 6, 1], {"max_duration": 6}),
    "complete_near_one": (*POISSON, [1, 2, 2, 1, 1, 1], {}),
    "complete_shifted_and_capped": (*SHIFTED, [2, 1, 3, 1], {"max_duration": 7}),
    "complete_and_far_from_both": (*POISSON, [4, 1, 5, 1], {"max_duration": 14}),
    "single_stay": (*POISSON, [7], {}),
    "single_capped_stay": (*POISSON, [5], {"max_duration": 6}),
    "ongoing": (*POISSON, [2, 1, 4], {"first_stay": "ongoing"}),
    "shifted": (*SHIFTED, [1, 2, 3], {}),
    "rate_near_the_minimum": (*POISSON, [4, 1, 6, 1, 4, 2, 5, 1, 2], {"min_duration": [4, 1]}),
    "weibull_scale_above_a_minimum": (
        lambda x: pm.Weibull.dist(1.5, x),
        lambda x: stats.weibull_min(1.5, scale=x),
        [2, 1, 5, 2, 4, 1, 3],
        {"min_duration": [4, 1], "first_stay": "ongoing"},
    ),
    "weibull_scale": (
        lambda x: pm.Weibull.dist(1.5, x),
        lambda x: stats.weibull_min(1.5, scale=x),
        [2, 1, 5, 2, 4],
        {"max_duration": 6},
    ),
    "gamma_rate": (
        lambda x: pm.Gamma.dist(3.0, x),
        lambda x: stats.gamma(3, scale=1 / x),
        [2, 1, 1, 2, 3],
        {},
    ),
    "log_normal_centre": (
        lambda x: pm.LogNormal.dist(x, 0.5),
        lambda x: stats.lognorm(0.5, scale=np.exp(x)),
        [3, 1, 5, 2, 4],
        {},
    ),
}


def test_the_proposal_for_a_rate_allows_for_many_stays_that_are_cut_off():
    path = np.tile(np.repeat([0, 1, 0], [9, 10, 12]), 200)
    with pm.Model() as model:
        stays = pm.Poisson.dist(pm.Gamma("x", 2, 0.1, shape=2))
        ns.SemiMarkovChain("z", [0.5, 0.5], SWITCH, stays, lengths=[31] * 200)
    step = make_step(model, ["x"], sweeps=2)
    point, shares = point_at(step, z=path), []
    for _ in range(200):
        point, [statistics] = step.step(point)
        shares.append(statistics["duration_acceptance"])
    assert np.mean(shares[100:]) > 0.9


def duration_posterior(name):
    """A model, its path, and the log density of the parameter's log on a grid."""
    ours, theirs, stays, arguments = STAYS[name]
    path = np.repeat(np.arange(len(stays)) % 2, stays)
    with pm.Model() as model:
        durations = [ours(pm.Gamma("x", 2, 0.5)), pm.Poisson.dist(1.0)]
        ns.SemiMarkovChain("z", [0.5, 0.5], SWITCH, durations, shape=len(path), **arguments)
    logs = midpoints(-6, 1.3 if name == "log_normal_centre" else 4.2, 120)
    width, ongoing = arguments.get("max_duration", 300), "first_stay" in arguments
    other, density = (
        table(stats.poisson(1), width),
        logs + stats.gamma.logpdf(np.exp(logs), 2, 0, 2),
    )
    for k, x in enumerate(np.exp(logs)):
        masses = np.array([table(theirs(x), width), other])
        masses[0, : arguments.get("min_duration", [1])[0] - 1] = -np.inf
        if np.isinf(masses[0]).all():  # scipy's tail underflows at a hopelessly small scale
            density[k] = -np.inf
            continue
        masses[0] -= np.logaddexp.reduce(masses[0])
        density[k] += Oracle([0.5, 0.5], SWITCH, masses, ongoing).log_prior(path)
    return model, path.astype(np.int64), logs, density


@pytest.mark.parametrize("name", STAYS)
def test_duration_parameters(name):
    model, path, logs, density = duration_posterior(name)
    compare(model, path, np.log, logs, density)


@pytest.mark.parametrize("overrelax", [False, True])
@pytest.mark.parametrize("name", [name for name in STAYS if "near" in name or "complete" in name])
def test_one_update_keeps_a_rates_posterior(name, overrelax):
    """From independent exact draws. A wrong chain that sticks would widen its own error bars."""
    model, path, logs, density = duration_posterior(name)
    fine, draws = np.linspace(logs[0], logs[-1], 100_000), 20_000
    masses = softmax(CubicSpline(logs, density)(fine))
    before, after = np.random.default_rng(0).choice(fine, draws, p=masses), np.empty(draws)
    step, random = make_step(model, ["x"]), Randomness.of(np.random.default_rng(0))
    values = step.target.conjugacy.example | {"z": path}
    [update], state = step.updates, step.target.new_state(values)
    for k in range(draws):
        values["x"] = np.array(np.exp(before[k]))
        update.redraw(values, state, random, overrelax)
        after[k] = np.log(values["x"])
    assert np.mean(abs(after - before) > 1e-9) > 0.5
    levels = np.interp(after, fine, masses.cumsum())
    edges = np.array([0.02, 0.1, 0.3, 0.5, 0.7, 0.9, 0.98])
    assert_averages(levels[:, None] < edges, edges)


EDGE = midpoints(0, 1, 40)
SIMPLEX = np.array([(a, (1 - a) * b, (1 - a) * (1 - b)) for a, b in product(EDGE, EDGE)])
SIMPLEX_PRIOR = stats.dirichlet.logpdf(SIMPLEX.T, [1, 2, 3]) + np.log(1 - SIMPLEX[:, 0])


@pytest.mark.parametrize("role", ["initial", "weights", "table"])
def test_probabilities_of_the_chain(role):
    lengths, masses = [2, 3, 1, 4, 2], np.full((3, 3), 1 / 3)

    def arguments(x, stack):
        given = {"initial": zoo.UNIFORM, "weights": zoo.EVEN, "table": masses}
        if role == "weights":  # of a plain HMM, where all three entries are free
            return zoo.UNIFORM, stack([x, *masses[1:]]), None
        return (given | {role: x if role == "initial" else stack([x, *masses[1:]])}).values()

    with pm.Model() as model:
        initial, weights, durations = arguments(zoo.dirichlet("x", 3), pt.stack)
        if durations is None:
            ns.MarkovChain("z", initial, weights, lengths=lengths)
        else:
            ns.SemiMarkovChain("z", initial, weights, durations, lengths=lengths)
    density = SIMPLEX_PRIOR.copy()
    for k, x in enumerate(SIMPLEX):
        initial, weights, durations = arguments(x, np.array)
        durations = None if durations is None else log(durations)
        density[k] += Oracle(initial, weights, durations, lengths=lengths).log_prior(PATH)
    compare(model, PATH, lambda x: x, SIMPLEX, density)


def test_transition_weights():
    with pm.Model() as model:
        zoo.path(weights=ns.TransitionWeights("x", [[0, 2, 1], [1, 0, 1], [1, 1, 0]]))
    masses, density = log(np.full((3, 3), 1 / 3)), stats.beta.logpdf(EDGE, 2, 1)
    for k, x in enumerate(EDGE):
        density[k] += Oracle(zoo.UNIFORM, [[0, x, 1 - x], *zoo.EVEN[1:]], masses).log_prior(PATH)
    compare(model, PATH, lambda x: x[0, 1], EDGE, density)


LINE, UNIT = midpoints(0, 40, 4000), midpoints(0, 1, 500)
GAMMA = (lambda: zoo.gamma("x")), LINE, stats.gamma.logpdf(LINE, 3, scale=0.5)
BETA = (lambda: pm.Beta("x", 2, 3, shape=3)), UNIT, stats.beta.logpdf(UNIT, 2, 3)
DIRICHLET = (lambda: zoo.dirichlet("x", 3, 3)), SIMPLEX, SIMPLEX_PRIOR
READINGS = {
    "categorical": (
        *DIRICHLET,
        lambda x: pm.Categorical("y", x, observed=zoo.SYMBOLS % 3),
        lambda x: np.log(x[:, 0, zoo.SYMBOLS % 3]),
    ),
    "multinomial": (
        *DIRICHLET,
        lambda x: pm.Multinomial("y", zoo.COUNTS + 1, x, observed=zoo.TALLIES),
        lambda x: (zoo.TALLIES * np.log(x)).sum(axis=-1),
    ),
    "bernoulli": (
        *BETA,
        lambda x: pm.Bernoulli("y", x, observed=zoo.COUNTS % 2),
        lambda x: stats.bernoulli.logpmf(zoo.COUNTS % 2, x),
    ),
    "binomial": (
        *BETA,
        lambda x: pm.Binomial("y", zoo.COUNTS + 3, x, observed=zoo.SYMBOLS),
        lambda x: stats.binom.logpmf(zoo.SYMBOLS, zoo.COUNTS + 3, x),
    ),
    "poisson": (
        *GAMMA,
        lambda x: pm.Poisson("y", x, observed=zoo.COUNTS),
        lambda x: stats.poisson.logpmf(zoo.COUNTS, x),
    ),
    "exponential_prior": (
        lambda: pm.Exponential("x", 2, shape=3),
        LINE,
        -2 * LINE,
        lambda x: pm.Poisson("y", x, observed=zoo.COUNTS),
        lambda x: stats.poisson.logpmf(zoo.COUNTS, x),
    ),
    "precision": (
        *GAMMA,
        lambda x: pm.Normal("y", 0.5, tau=x, observed=zoo.Y),
        lambda x: stats.norm.logpdf(zoo.Y, 0.5, x**-0.5),
    ),
    "variance": (
        lambda: pm.InverseGamma("x", 6, 2, shape=3),
        LINE,
        stats.invgamma.logpdf(LINE, 6, scale=2),
        lambda x: pm.Normal("y", 0.5, pt.sqrt(x), observed=zoo.Y),
        lambda x: stats.norm.logpdf(zoo.Y, 0.5, x**0.5),
    ),
    "slope": (
        lambda: zoo.normal("x"),
        LINE - 20,
        stats.norm.logpdf(LINE - 20, 0.5, 2),
        lambda x: pm.Normal("y", 1 + x * zoo.X[:, 0], 0.7, observed=zoo.Y),
        lambda x: stats.norm.logpdf(zoo.Y, 1 + x * zoo.X[:, 0], 0.7),
    ),
}


@pytest.mark.parametrize("name", READINGS)
def test_parameters_of_the_readings(name):
    prior, grid, density, observe, log_likelihood = READINGS[name]
    with pm.Model() as model:
        observe(prior()[zoo.path()])
    density = density + log_likelihood(grid[:, None])[:, OWN].sum(axis=1)
    compare(model, PATH, lambda x: x[0], grid, density)


@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
@pytest.mark.parametrize("name", ["covariance", "precision", "missing_channels"])
def test_matrices(name):
    y = zoo.holes(3 * zoo.Y2, *[(0, 1), (1, 1), (5, 0)] * (name == "missing_channels"))
    with pm.Model() as model:
        z = zoo.path()
        if name == "precision":
            tau = pm.Wishart("x", 5, np.linalg.inv(zoo.SCALE), shape=(3, 2, 2))
            pm.MvNormal("y", np.zeros(2), tau=tau[z], observed=y)
        else:
            cov = ns.InverseWishart("x", 5, zoo.SCALE, shape=(3, 2, 2))
            pm.MvNormal("y", np.zeros(2), cov[z], observed=y)

    # The grid is even in the logs of the variances and in the correlation's inverse tanh.
    logs = midpoints(-4, 6, 40)
    grid = np.array(list(product(logs, logs, midpoints(-4, 4, 40))))
    a, b, r = np.exp(grid[:, 0]), np.exp(grid[:, 1]), np.tanh(grid[:, 2])
    c, volume = r * np.sqrt(a * b), a * b * (1 - r**2)

    def trace(s):
        return (b * s[0, 0] + a * s[1, 1] - 2 * c * s[0, 1]) / volume

    density = -4 * np.log(volume) - trace(zoo.SCALE) / 2 + np.log(np.sqrt(a * b) * volume)
    for row in y[OWN]:
        if np.isnan(row).any():
            density += stats.norm.logpdf(np.nansum(row), 0, np.sqrt(b if np.isnan(row[0]) else a))
        else:
            density -= (np.log(volume) + trace(np.outer(row, row))) / 2

    def pick(x):
        (a, c), (_, b) = np.linalg.inv(x[0]) if name == "precision" else x[0]
        return np.log(a), np.log(b), np.arctanh(c / np.sqrt(a * b))

    compare(model, PATH, pick, grid, density, draws=2000)
