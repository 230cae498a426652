"""The chains as PyMC distributions."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

import pymc_nshmm as ns
from pymc_nshmm.distributions.chain_rv import chain_inputs, log_marginal
from pymc_nshmm.spec.evaluate import evaluate
from tests.cases import MIXES, chain_of, make_case, readings
from tests.oracle import Oracle, assert_frequencies, table

FLIP = [[0, 1], [1, 0]]
GOOD = {"initial": [0.5, 0.5], "weights": FLIP, "durations": pm.Poisson.dist([2, 3]), "shape": 6}


def test_logp_and_draws_through_pymc():
    distribution, arguments, oracle = make_case(("lengths", "group", "uncapped"))
    path = distribution.dist(**arguments)
    paths, priors = oracle.enumerate(np.zeros((5, 3)))
    assert path.dtype == "int64"
    assert pm.logp(path, paths[17]).eval() == pytest.approx(priors[17])
    np.testing.assert_allclose(evaluate([pm.logp(path, paths)], {})[0], priors)
    assert_frequencies(paths, np.exp(priors), pm.draw(path, 4000, random_seed=0))


@pytest.mark.slow
def test_predictive_sampling_dims_and_graph():
    with pm.Model(coords={"time": range(30), "state": ["a", "b"]}) as model:
        rates = pm.Gamma("rates", 20, 4, dims="state")
        weights = ns.TransitionWeights("W", 1 - np.eye(2))
        z = ns.SemiMarkovChain("z", [1, 0], weights, pm.Poisson.dist(rates), dims="time")
        pm.Normal("y", 10.0 * z, 0.1, observed=np.zeros(30), dims="time")
        prior = pm.sample_prior_predictive(20, random_seed=0)
        again = pm.sample_posterior_predictive(prior.prior.to_dataset(), progressbar=False)
    assert prior.prior["z"].dims == ("chain", "draw", "time")
    assert (prior.prior["z"][..., 0] == 0).all() and prior.prior["z"].any()
    np.testing.assert_array_equal(again.posterior_predictive["y"] > 5, prior.prior["z"])
    source = pm.model_to_graphviz(model).source
    assert "SemiMarkovChain" in source and "rates -> z" in source and "W -> z" in source


def test_an_observed_path():
    seen = [0, 0, 1, 1, 1, 0]
    with pm.Model() as model:
        ns.SemiMarkovChain("z", **GOOD | {"shape": None}, observed=seen)
        with pytest.raises(ValueError, match="`observed` must hold states from 0 to 1"):
            ns.SemiMarkovChain("wrapped", **GOOD, observed=[0, 0, 256, 1, 1, 0])
    masses = [table(stats.poisson(rate), 60) for rate in (2, 3)]
    expected = Oracle([0.5, 0.5], FLIP, masses).log_prior(seen)
    assert evaluate([model.logp()], {})[0] == pytest.approx(expected)


def test_other_families_under_a_cap():
    durations = [1 + pm.Binomial.dist(4, 0.25), pm.HalfNormal.dist(2.0)]
    chain = chain_of(ns.SemiMarkovChain.dist(**GOOD | {"durations": durations}, max_duration=4))
    masses = [table(stats.binom(4, 0.25), 4, shift=1), table(stats.halfnorm(scale=2), 4)]
    paths, priors = Oracle([0.5, 0.5], FLIP, masses).enumerate(np.zeros((6, 2)))
    np.testing.assert_allclose([chain.log_density(path) for path in paths], priors)


def test_a_forced_switch_is_at_its_step():
    weights = np.array([np.eye(3)[[2, 0, 0]], np.eye(3)[[1, 0, 0]]])
    durations, group = np.ones((3, 1)), np.arange(6) == 3
    path = ns.SemiMarkovChain.dist([1, 0, 0], weights, durations, group=group)
    assert chain_of(path).simulate(0).tolist() == [0, 2, 0, 1, 0, 2]


def test_the_equilibrium_follows_the_data():
    with pm.Model() as model:
        weights = pm.Data("W", [[0, 1, 0], [1, 0, 0], [0.5, 0.5, 0]])
        path = ns.SemiMarkovChain("z", "stationary", weights, np.ones((3, 1)), shape=1)
    np.testing.assert_allclose(chain_of(path).initial, [[0.5, 0.5, 0]])
    pm.set_data({"W": (1 - np.eye(3)) / 2}, model=model)
    np.testing.assert_allclose(chain_of(path).initial, 1 / 3)


def test_hundreds_of_states():
    path = ns.MarkovChain.dist(np.eye(200)[199], np.eye(200), shape=2)
    assert chain_of(path).simulate(0).tolist() == [199, 199]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"initial": [1 / 3] * 3}, "`initial` has shape"),
        ({"initial": [0.7, 0.7]}, "`initial` must .* sum to 1"),
        ({"initial": "steady"}, "`initial` must be probabilities or"),
        ({"initial": np.eye(2)}, "only `group=` can choose"),
        ({"initial": "stationary", "first_stay": "fresh"}, "contradicts"),
        ({"initial": "stationary", "weights": [[0, 1], [0, 0]]}, "absorbing state"),
        ({"weights": pm.Dirichlet.dist(np.ones((2, 2)))}, "TransitionWeights.*MarkovChain"),
        ({"weights": [[0, 2], [1, 0]]}, "`weights` must .* sum to 1"),
        ({"weights": np.ones((2, 3))}, "`weights` has shape"),
        ({"weights_by_age": [FLIP]}, "exactly one of"),
        ({"durations": pm.Poisson.dist([1, 2, 3])}, "`durations` has shape"),
        ({"durations": [pm.Poisson.dist(1)]}, "`durations` has shape"),
        ({"durations": pm.Poisson.dist([-1, 2])}, "`durations` of state 0"),
        ({"durations": 2 * pm.Poisson.dist([1, 2])}, "`durations` must be a `.dist"),
        ({"durations": pm.Binomial.dist(5, [0.2, 0.3])}, "Give `max_duration`"),
        ({"durations": [5.0, 7.0]}, "`durations` has shape"),
        ({"max_duration": 0}, "`max_duration` must"),
        ({"first_stay": "old"}, "`first_stay` must"),
        ({"shape": None}, "length is unknown"),
        ({"shape": 0}, "at least one step"),
        ({"shape": (2, 6)}, "pass `lengths=`"),
        ({"lengths": [2, 3]}, "`lengths` gives 5"),
        ({"group": [0, 1, 2, 0, 0, 0], "initial": np.eye(2)}, "`group` must hold integers"),
        ({"group": [0, -1, 0, 0, 0, 0], "initial": np.eye(2)}, "`group` must hold integers"),
        ({"known_states": [0, 2, -1, 0, 0, 0]}, "`known_states` must"),
        ({"known_states": [0, np.nan, 0, 0, 0, 0]}, "`known_states` must hold whole numbers"),
    ],
)
def test_bad_arguments(change, message):
    with pytest.raises(ValueError, match=message):
        ns.SemiMarkovChain.dist(**GOOD | change)


@pytest.mark.parametrize(
    ("name", "value"), [("lengths", [9, 9]), ("group", [0, 0, 0, 0, 0, 7]), ("known", [0, 1])]
)
def test_data_changed_later_are_checked(name, value):
    with pm.Model() as model:
        data = {
            "lengths": pm.Data("lengths", [2, 4]),
            "group": pm.Data("group", np.zeros(6, int)),
            "known_states": pm.Data("known", np.full(6, -1)),
        }
        path = ns.SemiMarkovChain("z", **GOOD | {"initial": np.eye(2)}, **data)
    pm.set_data({name: value}, model=model)
    with pytest.raises(ValueError, match=name):
        evaluate([pm.logp(path, np.zeros(6, "int64"))], {})


def assert_gradient(density, x, at):
    value = at + 0.0
    steps = 1e-6 * np.eye(len(at))
    up, down = ([evaluate([density], {"x": value + s})[0] for s in d] for d in (steps, -steps))
    gradient = evaluate([pt.grad(density, x)], {"x": value})[0]
    np.testing.assert_allclose(gradient, np.subtract(up, down) / 2e-6, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("mix", [*MIXES[:10], ("stationary", "by_age"), MIXES[-1]], ids="+".join)
def test_gradients_with_every_argument(mix):
    distribution, arguments, oracle = make_case(mix)
    x, rng = pt.vector("x", shape=(4,)), np.random.default_rng(0)

    def tilted(rows):
        rows = rows * pt.exp(pt.tensordot(rng.normal(size=(*np.shape(rows), 4)), x - 1, 1))
        return rows / pt.maximum(rows.sum(axis=-1, keepdims=True), 1e-100)

    for name, value in arguments.items():
        if isinstance(value, np.ndarray) and value.dtype == float:
            arguments[name] = tilted(value)
    if "uncapped" in mix:
        arguments["durations"] = pm.Poisson.dist(x[:3] * [1, 2, 3])
    path = distribution.dist(**arguments)
    marginal = log_marginal(path.owner.op.structure, chain_inputs(path), readings() * x[3])
    paths, joint = oracle.enumerate(readings())
    switching = paths[np.argmax(joint + 9 * (paths[:, 0] != paths[:, 1]))]
    assert_gradient(marginal + pm.logp(path, switching), x, np.ones(4))


@pytest.mark.parametrize("cap", [None, 9])
@pytest.mark.parametrize("initial", [np.ones(6) / 6, "stationary"], ids=["fresh", "stationary"])
def test_gradients_of_every_family(cap, initial):
    x = pt.vector("x", shape=(11,))
    durations = [
        pm.Geometric.dist(x[0] / 4),
        1 + pm.NegativeBinomial.dist(mu=3 * x[1], alpha=x[2]),
        pm.Weibull.dist(2 * x[3], 3 * x[4]),
        pm.Gamma.dist(2 * x[5], x[6]),
        pm.LogNormal.dist(x[7] - 1, x[8]),
        pm.Binomial.dist(12, x[9] * x[10] / 3) if cap else pm.Poisson.dist(x[9] * x[10]),
    ]
    path = ns.SemiMarkovChain.dist(
        initial, (1 - np.eye(6)) / 5, durations, max_duration=cap, shape=40
    )
    log_emissions = np.random.default_rng(0).normal(size=(40, 6))
    assert_gradient(
        log_marginal(path.owner.op.structure, chain_inputs(path), log_emissions), x, np.ones(11)
    )


def test_a_concentration_that_starts_at_zero_is_named():
    with pm.Model():
        transitions = pm.Dirichlet("A", pm.Normal("k") ** 2 * np.ones((2, 2)))
        with pytest.raises(ValueError, match=r"`transitions` is NaN.*'A', 'k'.*concentrations"):
            ns.MarkovChain("z", [0.5, 0.5], transitions, shape=5)
