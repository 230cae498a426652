"""What PyMC expects of any step method: a state that round-trips, and honest statistics."""

import pickle

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from pymc.step_methods.state import equal_dataclass_values

import pymc_nshmm as ns
from pymc_nshmm.spec.evaluate import evaluate
from tests.step import zoo
from tests.step.exact import make_step, point_at
from tests.step.zoo import CASES

pytestmark = [
    pytest.mark.usefixtures("interpreted"),
    pytest.mark.filterwarnings(
        "ignore::pymc.exceptions.ImputationWarning", "ignore:invalid value encountered in cast"
    ),
]


def follow(step, point, draws):
    history = []
    for _ in range(draws):
        point, [statistics] = step.step(point)
        history.append((point, statistics))
    return history


def crawling():
    """Few readings of many stays, so that the rate and the path hold each other in place."""
    with pm.Model() as model:
        stays = pm.Poisson.dist(pm.Gamma("rate", 4, 1))
        z = ns.SemiMarkovChain("z", [0.5, 0.5], 1 - np.eye(2), stays, shape=600)
        pm.Normal("y", zoo.normal(shape=2)[z[::50]], observed=zoo.Y)
    return model


@pytest.mark.parametrize(
    ("name", "tune", "saved_at", "moves"),
    [
        ("paper", 0, 0, ["path"]),
        ("paper", 10, 5, ["site", "segment", "swap"]),
        ("fox_gaussian", 0, 3, ["path"]),
        ("missing_channels", 0, 3, ["path"]),
        ("missing_counts", 0, 3, ["path"]),
        ("crawling", 400, 390, ["path"]),
        ("crawling", 400, 410, ["path"]),
    ],
)
def test_a_saved_state_gives_the_same_following_draws(name, tune, saved_at, moves):
    model = crawling() if name == "crawling" else CASES[name].model()
    step = make_step(model, moves=moves)
    step.setup_chain(np.random.default_rng(1), tune, 100)
    point = follow(step, point_at(step), saved_at)[-1][0] if saved_at else point_at(step)
    state = pickle.loads(pickle.dumps(step.sampling_state))
    expected = follow(step, point, 30)
    assert np.isfinite(expected[-1][1]["glide_acceptance"]) == (name == "crawling")
    assert not equal_dataclass_values(step.sampling_state, state)
    for resumed in [step, make_step(model, moves=moves)]:
        resumed.sampling_state = state
        assert equal_dataclass_values(resumed.sampling_state, state)
        np.testing.assert_equal(follow(resumed, point, 30), expected)


def test_the_state_of_another_step_is_refused():
    model = CASES["paper"].model()
    for other in [make_step(model, ["z"]), make_step(model, moves="site")]:
        with pytest.raises(ValueError, match="frozen"):
            other.sampling_state = make_step(model).sampling_state


def written(observe):
    with pm.Model() as model:
        observe(zoo.path())
    return model


def built_with_holes():
    frame = pd.DataFrame(zoo.holes(np.c_[zoo.Y2, zoo.Y], (3, 0), (6, 1), (6, 2), 9))
    return ns.build_model(frame, 2, lags=1, covariance="full", durations="lognormal")


def missing_tallies(z):
    p = pm.Dirichlet("p", np.ones((3, 3)))
    y = np.ma.masked_array(np.ones((zoo.T, 3), int), (np.arange(zoo.T) % 5 == 2).repeat(3))
    pm.Multinomial("y", 3, p[z], observed=y)


def moving_bounds(z):
    top = pm.Uniform("top", 4, 6)
    level = pm.Uniform("level", 0, top + z)
    pm.Normal("y", level + pm.ZeroSumNormal("offset", shape=3)[z], observed=zoo.Y)


def missing_hurdles(z):
    y = zoo.holes(np.maximum(zoo.Y, 0), 2, 6)
    pm.HurdleGamma("y", pm.Beta("psi", 2, 2), 2, zoo.gamma("beta")[z], observed=y)


@pytest.mark.parametrize(
    "write",
    [
        built_with_holes,
        lambda: written(missing_tallies),
        lambda: written(moving_bounds),
        lambda: written(missing_hurdles),
        lambda: written(
            lambda z: pm.Gamma("y", 2, zoo.gamma("beta")[z], observed=zoo.holes(zoo.Y**2, 2, 6))
        ),
    ],
)
def test_lp_counts_imputed_readings_and_every_transform(write):
    model = write()
    step = make_step(model)
    for point, statistics in follow(step, point_at(step), 3):
        assert statistics["lp"] == pytest.approx(evaluate([model.logp()], point)[0])


def test_log_marginal_follows_a_swap():
    with pm.Model() as model:
        z = zoo.path(durations=pm.Poisson.dist(zoo.gamma("rate")))
        pm.Normal("y", pt.constant([-0.1, 0, 0.1])[z], observed=zoo.Y)
    step, marginal = make_step(model, moves=["path", "swap"], sweeps=1), ns.marginalize(model)
    history, logp = follow(step, point_at(step), 20), marginal.compile_logp()
    assert any(statistics["swap_acceptance"] == 1 for _, statistics in history)
    for point, statistics in history:
        expected = logp({"rate_log__": point["rate_log__"]})
        assert statistics["log_marginal"] == pytest.approx(expected)


def shares(model, variables=None, draws=30, **options):
    step = make_step(model, variables, **options)
    frame = pd.DataFrame(statistics for _, statistics in follow(step, point_at(step), draws))
    return frame.filter(like="_acceptance").mean().dropna().to_dict()


def with_stays(stays, weights=zoo.EVEN):
    with pm.Model() as model:
        zoo.path(weights=weights, durations=stays(zoo.gamma("x")))
    return model


ABSORBED = [[0, 0.5, 0.5], [0.5, 0, 0.5], [0, 0, 0]]


def test_acceptance_is_nan_where_nothing_is_proposed():
    weibull = with_stays(lambda x: pm.Weibull.dist(2, x))
    assert shares(weibull) == {}
    assert shares(with_stays(lambda x: pm.Poisson.dist(1 / x))) == {}
    assert shares(weibull, moves=["path", "swap"]) == {}  # its states are alike
    assert shares(weibull, ["x"], moves=["site", "segment"]) == {}
    assert shares(weibull, moves="site").keys() == {"site_acceptance"}

    def absorbed(x):
        return [pm.Weibull.dist(2, x[0]), pm.Weibull.dist(2, x[1]), pm.Poisson.dist(x[2])]

    assert shares(with_stays(absorbed, ABSORBED)) == {}


def test_slice_steps_do_not_count_as_accepted_proposals():
    def mixed(x):
        return [pm.Poisson.dist(x[0]), pm.Weibull.dist(2, x[1]), pm.Weibull.dist(2, x[2])]

    step = make_step(with_stays(mixed), sweeps=1)
    history = follow(step, point_at(step), 200)
    assert {statistics["duration_acceptance"] for _, statistics in history} == {0, 1}
