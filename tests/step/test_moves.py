"""Every registered move: against enumeration, and against draws from the prior."""

from copy import deepcopy
from functools import cache
from unittest.mock import Mock

import numba
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from numba.types import NamedTuple
from scipy import stats
from scipy.special import softmax

import pymc_nshmm as ns
from pymc_nshmm.randomness import Randomness
from pymc_nshmm.step.moves import MOVES
from pymc_nshmm.step.moves.whole_path import with_log_likelihood
from tests.cases import MIXES, STATES, STEPS, make_case
from tests.oracle import assert_frequencies
from tests.step.exact import assert_averages, make_step, point_at, run

pytestmark = pytest.mark.usefixtures("interpreted")

Y, CENTRES = np.array([-0.8, 0.1, 0.9, 1.1, -0.3]), np.array([-0.6, 0.0, 0.7])
CHAINS = {
    "plain": (),
    "markov": ("lengths", "markov"),
    "sequences": ("lengths",),
    "by_age": ("by_age",),
    "stationary": ("stationary", "group"),
    "everything": MIXES[-1],
}


def problem(name, spread=0.0):
    """A model whose means have this prior spread, every path, and its posterior probability."""
    seed = 2 if name == "sequences" else 1  # lengths of 3 and 2, or else of 1 and 4
    distribution, arguments, oracle = make_case(CHAINS[name], seed=seed)
    with pm.Model() as model:
        mu = pm.Normal("mu", CENTRES, spread) if spread else pt.constant(CENTRES)
        pm.Normal("y", mu[distribution("z", **arguments)], observed=Y)
    paths, joint = oracle.enumerate(np.zeros((STEPS, STATES)))
    for k, path in enumerate(paths):
        covariance = np.eye(STEPS) + spread**2 * (path[:, None] == path)
        joint[k] += stats.multivariate_normal.logpdf(Y, CENTRES[path], covariance)
    return model, paths.astype(np.int64), softmax(joint)


@pytest.mark.parametrize("move", MOVES)
@pytest.mark.parametrize("name", CHAINS)
def test_a_move_leaves_the_posterior_invariant(name, move):
    """A move that changes little is repeated, so that its errors add up."""
    model, paths, probabilities = problem(name)
    target, rng = make_step(model).target, np.random.default_rng(0)
    kernel, random, whole = MOVES[move](target), Randomness.of(rng), MOVES[move].redraws_path
    before, after = paths[rng.choice(len(paths), 3000, p=probabilities)], []
    for path in before:
        state = target.new_state({"z": path})
        for _ in range(2 if whole else 4):
            state = kernel(state, random).state
        after.append(state.path)
    assert not whole or (after != before).any(axis=1).mean() > 0.02
    assert_frequencies(paths, probabilities, after)


@pytest.mark.parametrize(
    ("name", "moves"),
    [("everything", ["path"]), ("plain", ["path", "site", "segment"]), ("plain", ["site", "swap"])],
    ids=["default", "path+site+segment", "site+swap"],
)
def test_a_mix_with_learnt_means_converges_to_the_posterior(name, moves):
    model, paths, probabilities = problem(name, spread=0.7)
    step = make_step(model, moves=moves, sweeps=1)
    draws = np.array([values["z"] for values in run(step, point_at(step), 4000)])

    def features(z):
        states = (z[:, :, None] == np.arange(STATES)).reshape(len(z), -1)
        return np.column_stack([states, z[:, 1:] == z[:, :-1]])

    expected = probabilities @ features(paths)
    common = (expected > 0.02) & (expected < 0.98)
    assert_averages(features(draws)[:, common], expected[common], batches=50)


@cache
def unequal_priors(observed):
    """A model with parameters of each kind, draws from its prior, and their likelihoods.

    The priors tell the states apart. With `observed`, the means have a few weak readings.
    """
    with pm.Model() as model:
        pi = pm.Dirichlet("pi", [1.0, 2.0, 3.0])
        W = ns.TransitionWeights("W", [[0, 1, 3], [2, 0, 1], [2, 2, 0]])
        eps = pm.Gamma("eps", [2, 3, 4], 1)
        z = ns.SemiMarkovChain("z", pi, W, pm.Poisson.dist(eps), shape=len(Y))
        if observed:
            pm.Normal("y", pm.Normal("mu", CENTRES, 0.7)[z], 1.5, observed=Y)
    names = [variable.name for variable in model.free_RVs]
    columns = pm.draw(model.free_RVs, 2500, random_seed=0)
    draws = [
        dict(zip(names, map(np.array, row), strict=True)) for row in zip(*columns, strict=True)
    ]
    if not observed:
        return model, draws, np.ones(len(draws))
    return model, draws, np.array([stats.norm.pdf(Y, v["mu"][v["z"]], 1.5).prod() for v in draws])


@pytest.mark.parametrize("observed", [False, True], ids=["prior", "posterior"])
@pytest.mark.parametrize("move", MOVES)
def test_a_move_keeps_parameters_and_path_jointly(move, observed):
    """Weighted by their likelihoods, draws from the prior stand for the posterior."""
    model, draws, likelihoods = unequal_priors(observed)
    target, changes = make_step(model).target, []
    kernel, random = MOVES[move](target), Randomness.of(np.random.default_rng(0))

    def features(state):
        values, z = target.values(state), state.path
        along_path = [values[name][z] for name in ["eps", "mu"] if name in values]
        parts = {"parameters": state.parameters, "z": z, "repeats": z[1:] == z[:-1]}
        return parts | {"along the path": along_path, "log joint": target.log_joint(state)}

    def flat(state):
        return np.concatenate(list(features(state).values()), axis=None)

    for values in draws:
        state = target.new_state(values)
        changes.append(flat(kernel(state, random).state) - flat(state))
    if observed:  # without readings, a move of their parameters has nothing to do
        assert np.any(changes, axis=1).mean() > 0.03
    names = [f"{key}[{k}]" for key, x in features(state).items() for k in range(np.size(x))]
    assert_averages(changes * (likelihoods / likelihoods.mean())[:, None], 0, names=names)


def arrays(state):
    return deepcopy([state.parameters, state.path, state.log_emissions, *state.chain[:3]])


@pytest.mark.parametrize("move", MOVES)
def test_a_move_is_a_function_from_a_state_to_a_consistent_one(move):
    model, draws, _ = unequal_priors(observed=True)
    target = make_step(model).target
    kernel = MOVES[move](target)
    for seed, values in enumerate(draws[:50]):
        state = with_log_likelihood(target, target.new_state(values))
        before = arrays(state)
        after, again = (
            kernel(state, Randomness.of(np.random.default_rng(seed))).state for _ in range(2)
        )
        np.testing.assert_equal(arrays(state), before)
        np.testing.assert_equal(arrays(again), arrays(after))
        rebuilt = with_log_likelihood(target, target.new_state(target.values(after)))
        np.testing.assert_equal(arrays(after), arrays(rebuilt))
        assert target.log_joint(after) == pytest.approx(target.log_joint(rebuilt))
        if not np.isnan(after.log_likelihood):
            assert after.log_likelihood == pytest.approx(rebuilt.log_likelihood)


@pytest.mark.parametrize("move", MOVES)
def test_a_registered_move_can_be_selected_and_reports_its_stat(move):
    step = make_step(unequal_priors(observed=True)[0], moves=["path", move], sweeps=10)
    _, [statistics] = step.step(point_at(step))
    assert statistics.keys() == step.stats_dtypes_shapes.keys()
    assert MOVES[move].stat is None or 0 <= statistics[MOVES[move].stat] <= 1


def test_counts_follow_the_parameters_where_a_first_stay_has_an_unseen_age():
    """They are expectations there, and a swap that came first would read stale ones."""
    with pm.Model() as model:
        weights = ns.TransitionWeights("W", np.broadcast_to(1 - np.eye(3), (3, 3, 3)))
        stays = pm.Poisson.dist(pm.Gamma("eps", 2, 1, shape=3))
        by_age = {"weights_by_age": weights, "durations": stays, "first_stay": "ongoing"}
        ns.SemiMarkovChain("z", np.ones(3) / 3, shape=4, **by_age)
    target = make_step(model).target
    values = target.conjugacy.example | {"z": np.array([0, 1, 1, 2], model["z"].dtype)}
    changed = values | {"eps": np.array([0.3, 2.0, 5.0])}
    moved = target.with_parameters(target.new_state(values), changed)
    assert target.log_joint(moved) == pytest.approx(target.log_joint(target.new_state(changed)))


def test_compiled_code_can_take_a_state():
    model, draws, _ = unequal_priors(observed=True)
    assert isinstance(numba.typeof(make_step(model).target.new_state(draws[0])), NamedTuple)


def test_the_log_emissions_are_computed_once_a_sweep(monkeypatch):
    with pm.Model() as model:
        z = ns.MarkovChain("z", [0.5, 0.5], np.full((2, 2), 0.5), shape=len(Y))
        pm.Normal("y", pm.Normal("mu", shape=2)[z], pm.HalfNormal("sigma"), observed=Y)
    step = make_step(model, ["z", "mu"], sweeps=2)
    point = step.start(point_at(step))
    spy = Mock(wraps=step.target._log_emissions)
    monkeypatch.setattr(step.target, "_log_emissions", spy)
    step.step(point | {"sigma_log__": np.array(0.3)})
    assert spy.call_count == 2


def test_a_variable_bounded_by_the_path_keeps_its_value():
    with pm.Model() as model:
        z = ns.MarkovChain("z", [0.5, 0.5], np.full((2, 2), 0.5), shape=4)
        pm.Uniform("level", 0, pt.constant([1.0, 2.0])[z])
    step = make_step(model)
    point = point_at(step, level=np.full(4, 0.3))
    for _ in range(5):
        point, _ = step.step(point)
        values = step.target.transformed.from_point(model.free_RVs, point, {})
        np.testing.assert_allclose(values["level"], 0.3)
