"""Tiny chains with any mix of arguments, each as the product's arguments and as an oracle."""

from itertools import combinations

import numpy as np
import pymc as pm
from scipy import stats

import pymc_nshmm as ns
from pymc_nshmm.distributions.chain_rv import chain_inputs
from pymc_nshmm.distributions.typical import typical_value
from pymc_nshmm.inference import NumericChain
from tests.oracle import Oracle, log, table

STEPS, STATES = 5, 3
OPTIONS = ("lengths", "ongoing", "stationary", "group", "by_age", "known", "absorbing")
OPTIONS += ("uncapped", "markov")
CLASHES = [{"stationary", "absorbing"}, *({"markov", o} for o in ["ongoing", "by_age", "uncapped"])]
MIXES = [
    mix
    for size in (0, 1, 2)
    for mix in combinations(OPTIONS, size)
    if not any(clash <= set(mix) for clash in CLASHES)
] + [("lengths", "ongoing", "group", "by_age", "known", "absorbing", "uncapped")]


def equilibrium(weights, log_durations):
    """Run the chain on (state, age) until it settles."""
    if log_durations is None:
        return np.linalg.matrix_power(weights[0], 1000)[0]
    masses = np.exp(log_durations[:, :60])
    hazard = masses / masses[:, ::-1].cumsum(axis=1)[:, ::-1]
    by_age = weights[np.minimum(np.arange(masses.shape[1]), len(weights) - 1)]
    mass = np.full(masses.shape, 1 / masses.size)
    for _ in range(2000):
        entry = np.einsum("ia,aij->j", mass * hazard, by_age)
        mass = np.column_stack([entry, (mass * (1 - hazard))[:, :-1]])
    return mass.sum(axis=1)


def make_case(mix, seed=0):
    """The chain's class, its arguments, and the oracle."""
    rng = np.random.default_rng(seed)
    groups, ages = 2 if "group" in mix else 1, 3 if "by_age" in mix else 1
    markov = "markov" in mix
    initial = rng.dirichlet(np.full(STATES, 3), groups)
    weights = rng.gamma(2, size=(groups, ages, STATES, STATES))
    weights *= 1 if markov else 1 - np.eye(STATES)
    weights /= weights.sum(axis=-1, keepdims=True)
    if "absorbing" in mix:
        weights[:, :, 2] = np.eye(STATES)[2] if markov else 0
    own = slice(None) if "group" in mix else 0
    arguments = {"initial": initial[own], "shape": STEPS}
    log_durations = None
    if markov:
        arguments["transitions"] = weights[own, 0]
    else:
        arguments |= {"weights_by_age": weights[own]} if ages > 1 else {"weights": weights[own, 0]}
        if "uncapped" in mix:
            rates = rng.uniform(0.5, 3, (groups, STATES))
            arguments["durations"] = pm.Poisson.dist(rates[own])
            log_durations = np.array([[table(stats.poisson(r), 60) for r in row] for row in rates])
        else:
            masses = rng.dirichlet(np.full(4, 2), (groups, STATES))
            arguments["durations"], log_durations = masses[own], log(masses)
    if "stationary" in mix:
        arguments["initial"] = "stationary"
        initial = np.array(
            [equilibrium(weights[g], None if markov else log_durations[g]) for g in range(groups)]
        )
    ongoing = "ongoing" in mix or "stationary" in mix
    oracle = Oracle(initial, weights, log_durations, ongoing)
    if "ongoing" in mix:
        arguments["first_stay"] = "ongoing"
    if "lengths" in mix:
        arguments["lengths"] = oracle.lengths = [1, 4] if seed % 2 else [3, 2]
    if "group" in mix:
        arguments["group"] = oracle.group = np.array([1, 0, 1, 0, 0])
    if "known" in mix:
        arguments["known_states"] = oracle.known = [-1, 1, -1, -1, 0]
    return ns.MarkovChain if markov else ns.SemiMarkovChain, arguments, oracle


def chain_of(path):
    """The `NumericChain` behind a path variable with fixed parameters."""
    return NumericChain.from_inputs(
        path.owner.op.structure, *map(typical_value, chain_inputs(path))
    )


def readings(seed=0):
    return np.random.default_rng(seed).normal(size=(STEPS, STATES))
