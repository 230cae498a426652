"""The Hamiltonian sampler on densities that are written out, with no model."""

import arviz as az
import numpy as np
import pytest
from scipy import stats

from pymc_nshmm.step.hamiltonian import nuts
from pymc_nshmm.step.hamiltonian.centring import Centring, find_centring
from pymc_nshmm.step.hamiltonian.metric import MOST_DENSE, Metric, from_curvature, from_draws
from pymc_nshmm.step.hamiltonian.nuts import Point
from pymc_nshmm.step.hamiltonian.sampler import Sampler
from tests.step.exact import assert_averages

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

TILTED = Metric.stretched(np.array([1.5, 0.7]), np.array([[0.6], [0.8]]), np.array([1.6]))


def normal(x):
    return Point(x, -x @ x / 2, -x)


def funnel(x):
    """The first entry is Normal(0, 1.5), and is the log sd of the second."""
    z = x[1] * np.exp(-x[0])
    gradient = np.array([-x[0] / 1.5**2 + z * z - 1, -z * np.exp(-x[0])])
    return Point(x, -((x[0] / 1.5) ** 2) / 2 - z * z / 2 - x[0], gradient)


def walled(x):
    return normal(x) if x[0] > 0 else Point(x, -np.inf, np.zeros(2))


def circular(x):
    """A von Mises angle about pi, and a normal."""
    return Point(x, -np.cos(x[0]) / 2 - x[1] ** 2 / 2, np.array([np.sin(x[0]) / 2, -x[1]]))


ANGLE = stats.vonmises(0.5)
# Each density, a map from two standard normals to its draws, and one back to two uniforms.
TARGETS = {
    "normal": (normal, lambda z: z, stats.norm.cdf),
    "centred": (normal, lambda z: z, stats.norm.cdf),
    "funnel": (
        funnel,
        lambda z: np.array([1.5 * z[0], z[1] * np.exp(1.5 * z[0])]),
        lambda x: stats.norm.cdf([x[0] / 1.5, x[1] * np.exp(-x[0])]),
    ),
    "wall": (
        walled,
        lambda z: np.array([np.abs(z[0]), z[1]]),
        lambda x: np.array([stats.halfnorm.cdf(x[0]), stats.norm.cdf(x[1])]),
    ),
    "angle": (
        circular,
        lambda z: np.array([np.pi + ANGLE.rvs(z[0].size, random_state=1), z[1]]),
        lambda x: np.array([ANGLE.cdf(x[0] % (2 * np.pi) - np.pi), stats.norm.cdf(x[1])]),
    ),
}


@pytest.mark.parametrize("name", TARGETS)
def test_a_transition_keeps_exact_draws_exact(name):
    """The metric is wrong and the steps are too long, so that many are split or refused."""
    (density, from_normals, to_uniforms), rng = TARGETS[name], np.random.default_rng(0)
    sampler = Sampler(0, max_treedepth=4, angles=np.arange(1 if name == "angle" else 0))
    sampler.metric, sampler.step_size = TILTED, 0.6
    if name == "centred":
        sampler.centring = Centring(np.array([1]), np.array([0]), np.ones((1, 1)), np.array([4.0]))
    before = from_normals(rng.standard_normal((2, 3000)))
    after = np.array([sampler.draw(density, density(x), rng).point.position for x in before.T]).T
    assert (after[1] != before[1]).mean() > 0.5
    first, second = to_uniforms(after) - 0.5
    assert_averages(
        np.c_[first, second, first * second, first**2, second**2], [0, 0, 0, 1 / 12, 1 / 12]
    )


def test_every_step_that_is_taken_can_be_taken_back():
    rng, split, refused = np.random.default_rng(0), 0, 0
    for x in TARGETS["funnel"][1](rng.standard_normal((2, 400))).T:
        point, momentum = funnel(x), rng.standard_normal(2)
        energy = momentum @ momentum / 2 - point.log_density
        start = nuts._Phase(point, momentum, TILTED.force(point.gradient), energy)
        trajectory = nuts._Trajectory(funnel, TILTED, energy, rng, nuts.NO_ANGLES)
        end = trajectory._step(start, 0.8)
        refused += end is None
        if end is not None:
            split += trajectory.gradients > 1
            back = trajectory._step(end, -0.8)
            assert back is not None
            np.testing.assert_allclose(back.point.position, x, atol=1e-6)
    assert split > 40
    assert refused > 5


def test_a_wall_is_reported_as_a_divergence_and_costs_few_gradients():
    rng, metric = np.random.default_rng(0), Metric.diagonal(np.ones(2))
    moves = [nuts.transition(walled, walled(np.full(2, 0.5)), metric, 0.5, rng) for _ in range(50)]
    assert np.mean([move.diverging for move in moves]) > 0.5
    assert np.mean([move.n_steps for move in moves]) < 50


def skewed_normal(size, correlated=True):
    """A normal whose scales differ by millions, and its precision."""
    rng = np.random.default_rng(size)
    root = (np.eye(size) + correlated * 2 * rng.normal(size=(size, size))) * np.logspace(
        -3, 3, size
    )
    precision = root.T @ root
    return lambda x: Point(x, -x @ precision @ x / 2, -precision @ x), precision


def condition(metric, precision):
    root = metric.force(np.eye(len(precision)))
    return np.linalg.cond(root.T @ precision @ root)


def test_both_estimates_of_the_metric_recover_a_normal():
    density, precision = skewed_normal(6)
    laplace = from_curvature(lambda x: density(x).gradient, np.zeros(6))
    assert condition(laplace, precision) < 1.01
    # Draws from another distribution will do, since their gradients say what it lacks.
    draws = np.random.default_rng(0).uniform(size=(2000, 6)) * np.logspace(3, -3, 6)
    learnt = from_draws(draws, -draws @ precision, Metric.diagonal(laplace.scales))
    assert condition(learnt, precision) < 1.5


def chain(density, size, tune=300, draws=1000, **options):
    sampler, rng, moves = Sampler(tune, **options), np.random.default_rng(0), []
    point = density(np.full(size, 1e-3))
    for _ in range(tune + draws):
        moves.append(sampler.draw(density, point, rng))
        point = moves[-1].point
    return moves[tune:], np.array([move.point.position for move in moves[tune:]])


@pytest.mark.parametrize("size", [30, MOST_DENSE + 20])
def test_a_tuned_sampler_draws_a_normal_in_three_gradients(size):
    density, _ = skewed_normal(size, correlated=size <= MOST_DENSE)
    moves, draws = chain(density, size, tune=100)
    assert np.mean([move.n_steps for move in moves]) < 3.5
    assert not any(move.diverging or move.reached_max_treedepth for move in moves)
    assert min(az.ess(x[None]) for x in draws.T[:10]) > 700


def test_a_weak_angle_does_not_drift():
    moves, draws = chain(circular, 2, angles=np.array([0]))
    assert np.abs(draws[:, 0]).max() <= np.pi
    assert max(move.tree_depth for move in moves) <= 5
    assert az.ess(np.cos(draws[None, :, 0])) > 300


READINGS = np.array([[-1.0, 0.3], [0.2, -0.2], [0.9, 0.1], [1.4, -0.4], [-0.5, 0.5], [0.1, 0.0]])
LOG_TAU, RAW = np.arange(2), np.arange(2, 14)


def hierarchy(x):
    """Six groups with two effects each, read with an sd of 0.05. Each `tau` is half normal."""
    tau, raw = np.exp(x[LOG_TAU]), x[RAW].reshape(6, 2)
    pull = (READINGS - tau * raw) / 0.05**2
    log_density = x[LOG_TAU].sum() - (tau @ tau + (raw**2).sum() + (pull**2).sum() * 0.05**2) / 2
    gradient = np.append(1 - tau**2 + (pull * tau * raw).sum(axis=0), pull * tau - raw)
    return Point(x, log_density, gradient)


def test_each_effect_is_matched_with_its_own_scale():
    found = find_centring(hierarchy, np.linspace(-1, 1, 14), [RAW], [LOG_TAU, RAW])
    # The last reading is zero, so that effect's gradient says nothing.
    np.testing.assert_equal([*found.scales, *found.effects], np.arange(13))
    np.testing.assert_allclose(found.powers, np.tile(np.eye(2), 6)[:, :11])
    assert find_centring(skewed_normal(14)[0], np.ones(14), [RAW], [LOG_TAU]) is None


def test_the_centred_density_has_the_gradient_of_its_value():
    centring = Centring(RAW, LOG_TAU, np.tile(np.eye(2), 6), np.linspace(0, 30, 12))
    density, x = centring.centred(hierarchy), np.linspace(-1, 1, 14)
    slopes = [density(x + h).log_density - density(x - h).log_density for h in 1e-6 * np.eye(14)]
    np.testing.assert_allclose(density(x).gradient, np.array(slopes) / 2e-6, rtol=1e-5)
    np.testing.assert_allclose(centring.centre(density(x).details).position, x)


def test_centring_takes_the_ridge_out_of_a_hierarchy_with_precise_readings():
    def efficiency(**options):
        moves, draws = chain(hierarchy, 14, tune=200, draws=400, **options)
        assert not any(move.diverging for move in moves)
        return az.ess(draws[None, :, 0]) / sum(move.n_steps for move in moves)

    assert efficiency(effects=[RAW], scales=[LOG_TAU]) > 3 * efficiency()
