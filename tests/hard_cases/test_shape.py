"""Problems at the edge of what a chain can be."""

import logging
from dataclasses import replace

import numpy as np
import pymc as pm
import pytest
from scipy.special import softmax

import pymc_nshmm as ns
from tests.hard_cases.case import FLIP, Case
from tests.hard_cases.interfaces import ask, assert_sound, check, close, fit, through

Y = np.array([0.3, -0.8, 2.4, 1.1, 3.0, 0.2, 1.7, -0.4])
TWO_STATES = Case(Y, [0.3, 0.7], rates=[2, 3], means=[0, 2], probes=(0, 3))
ONE_STATE = Case(Y, [1], [[0]], rates=[2], means=[1], probes=(0,))


@through()
@pytest.mark.parametrize("case", [TWO_STATES, ONE_STATE], ids=["two", "one"])
def test_two_states_or_one(case, interface):
    check(case, interface)


@pytest.mark.parametrize("marginal", [False, True])
@pytest.mark.parametrize("n", [1, 2])
def test_priors_with_nothing_free_sample_normally(n, marginal):
    with pm.Model() as model:
        initial, weights = pm.Dirichlet("pi", np.ones(n)), ns.TransitionWeights("W", 1 - np.eye(n))
        durations = pm.Poisson.dist(pm.Gamma("eps", 6, 2, shape=n))
        z = ns.SemiMarkovChain("z", initial, weights, durations, shape=len(Y))
        pm.Normal("y", pm.Normal("mu", 1, 2, shape=n)[z], observed=Y)
    idata = fit(ns.marginalize(model) if marginal else model)
    assert (idata.posterior["W"] == 1 - np.eye(n)).all()
    assert all((idata.posterior[name].std("draw") > 0).all() for name in ("eps", "mu"))
    assert_sound(ns.sample_states(idata, model=model), model)


ALONE = replace(TWO_STATES, y=Y[3:4], probes=())
AMONG = replace(TWO_STATES, lengths=[1, 2, 1, 3, 1], probes=(0, 3))


@through("default_fit")
def test_a_sequence_of_one_step_alone(interface):
    close(ALONE.probabilities("others"), softmax(np.log(ALONE.initial) + ALONE.log_emissions, 1))
    check(ALONE, interface)


def test_one_reading_gives_default_priors_no_scale():
    with pytest.raises(ValueError, match=r"'y'.* (constant|vary|same)"):
        check(ALONE, "default_fit")


@through()
def test_sequences_of_one_step_among_longer_ones(interface):
    expected = softmax(np.log(AMONG.initial) + AMONG.log_emissions[[0, 3, 7]], 1)
    close(AMONG.probabilities("others"), expected)
    check(AMONG, interface)


ONLY_SINGLES = replace(TWO_STATES, lengths=[1] * 8)


@through()
def test_nothing_but_sequences_of_one_step(interface):
    check(ONLY_SINGLES, interface)


ORDERS = [
    replace(TWO_STATES, lengths=[3, 5], probes=(2, 3)),
    replace(TWO_STATES, y=np.roll(Y, 5), lengths=[5, 3], probes=(4, 5)),
]


@through()
def test_several_sequences_in_any_order(interface):
    separate = sum(replace(TWO_STATES, y=y).log_likelihood for y in (Y[:3], Y[3:]))
    for case in ORDERS:
        close(case.log_likelihood, separate)
        check(case, interface)


LONG = np.random.default_rng(0).normal(np.repeat([0, 6, 0, 6, 0], [7, 5, 25, 4, 6]))
OVER_THE_CAP = Case(LONG, rates=[8, 4], max_duration=10, means=[0, 6], probes=(22,))


@through()
def test_a_stay_longer_than_the_cap(interface, caplog):
    assert (check(OVER_THE_CAP, interface)[:, 12:37].sum(axis=1) >= 2).all()
    if interface.endswith(("-sample", "default_fit")):
        (warning,) = [
            r for r in caplog.records if r.levelno >= logging.WARNING and "cap" in r.getMessage()
        ]
        assert "press on the cap of 10" in warning.getMessage()


ABSORBING = Case(
    np.array([0.1, 3.2, 0.4, 6.5, 5.8, 6.1, 6.3, -0.2, 3.1, 6.0]),
    [0.5, 0.4, 0.1],
    [[0, 0.8, 0.2], [0.7, 0, 0.3], [0, 0, 0]],
    durations=np.full((3, 3), 1 / 3),
    means=[0, 3, 6],
    probes=(4, 7),
)
ABSORBED = replace(ABSORBING, y=np.array([0.1, 3.2, 0.4, 9, 9, 9, 9, 9, 2, 9]))


@through()
@pytest.mark.parametrize("case", [ABSORBING, ABSORBED], ids=["tempted", "absorbed"])
def test_no_path_leaves_an_absorbing_state(case, interface):
    assert (np.diff((check(case, interface) == 2).astype(int)) >= 0).all()


@pytest.mark.parametrize("source", ["written", "built"])
def test_no_future_leaves_it_either(source):
    model = getattr(ABSORBED, source)
    assert (ask(ns.forecast, ABSORBED, model, 20, samples=50)["z"] == 2).all()
    assert np.isinf(ask(ns.remaining_time, ABSORBED, model, samples=50)).all()
    assert np.isinf(ask(ns.remaining_time, ABSORBED, model, 0, samples=50)).all()


DIAGONAL = replace(TWO_STATES, weights=[[0.2, 0.8], [1, 0]], rates=None, durations=np.eye(2))
NAMES_BOTH = "TransitionWeights.*MarkovChain"


@through("default_fit")  # `allowed` ignores its diagonal
def test_weights_with_a_diagonal(interface):
    with pytest.raises(ValueError, match=NAMES_BOTH):
        check(DIAGONAL, interface)


def test_a_prior_that_gives_weights_a_diagonal():
    with pytest.raises(ValueError, match=NAMES_BOTH):
        ns.build_model(Y, 2, priors={"weights": pm.Dirichlet.dist(np.ones(2))})
    for prior in (pm.Dirichlet, ns.TransitionWeights):
        with pm.Model(), pytest.raises(ValueError, match=NAMES_BOTH):
            ns.SemiMarkovChain("z", [1, 0], prior("W", np.ones((2, 2))), np.eye(2), shape=3)


@pytest.mark.parametrize("tool", [pm.sample, ns.state_probabilities, ns.marginalize])
def test_a_diagonal_that_comes_by_set_data(tool):
    with pm.Model() as model:
        z = ns.SemiMarkovChain("z", [0.5, 0.5], pm.Data("W", FLIP), np.eye(2), shape=len(Y))
        pm.Normal("y", pm.Normal("mu_tilt", shape=2)[z], observed=Y)
        pm.set_data({"W": DIAGONAL.weights})
        arguments = [DIAGONAL.trace(model, 1)] if tool is ns.state_probabilities else []
        with pytest.raises(ValueError, match=NAMES_BOTH):
            tool(*arguments)


def forced(weights, **stays):
    """The readings favour state 1 a step early and a step late, but only group 1 leads there."""
    y, group = np.array([0.0, 1, 3, 0, 3]), np.array([0, 0, 0, 1, 0])
    return Case(
        y, [1, 0, 0], np.eye(3)[weights], means=[0, 3, 1], group=group, probes=(2, 3), **stays
    )


FORCED = {
    "stays": forced(np.array([[2, 0, 0], [1, 0, 1]]), durations=np.ones((3, 1))),
    "plain": forced(np.array([[0, 2, 2], [1, 1, 1]])),
}


@through()
@pytest.mark.parametrize("kind", FORCED)
def test_a_forced_switch_is_at_its_step(kind, interface):
    assert ((check(FORCED[kind], interface) == 1) == FORCED[kind].group).all()


KNOWN = replace(TWO_STATES, known_states=np.array([1, -1, 0, -1, -1, -1, -1, 1]), probes=(1, 2))
CONTRADICTORY = replace(KNOWN, max_duration=2, known_states=np.array([-1, -1, 1, 1, 1, -1, -1, 0]))


@through()
def test_known_states(interface):
    assert (check(KNOWN, interface)[:, [0, 2, 7]] == [1, 0, 1]).all()


@through()
def test_contradictory_known_states(interface):
    if interface == "chain_log_likelihood":
        assert check(CONTRADICTORY, interface).size == 0 and CONTRADICTORY.log_likelihood == -np.inf
    else:
        with pytest.raises(ValueError, match="`known_states` puts step 4"):
            check(CONTRADICTORY, interface)
