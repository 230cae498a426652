"""Drawing the path within a random set of states leaves its exact posterior invariant."""

from itertools import product

import numpy as np
import pytest
from scipy.special import softmax

import pymc_nshmm as ns
from pymc_nshmm.randomness import Randomness
from pymc_nshmm.step.moves.active_states import ALWAYS_ACTIVE, ActiveStatesPath
from tests.step.exact import assert_averages, make_step, point_at

STATES, STEPS, DRAWS = 4, 4, 3000


@pytest.mark.usefixtures("interpreted")
@pytest.mark.parametrize("durations", ["poisson", "geometric"])
def test_against_enumeration(durations):
    rng, readings = np.random.default_rng(0), np.array([0.1, -0.4, 1.3, 0.8])
    step = make_step(ns.build_model(readings, "auto", max_states=STATES, durations=durations))
    target, move = step.target, step.schedule[1]
    assert isinstance(move, ActiveStatesPath)
    rows = rng.uniform(0.5, 2, (STATES, STATES))
    values = target.conjugacy.example | {
        # The move is valid for any chances, so these need not go with the rows.
        "hdp_beta": ALWAYS_ACTIVE * np.array([2.0, 0.6, 0.3, 0.15]),
        "y_mean": np.array([0.0, 1.0, 0.4, -0.3]),
        "y_variance": np.ones(STATES),
    }
    if durations == "poisson":
        np.fill_diagonal(rows, 0)
        values["duration_rate"] = np.array([1.5, 3.0, 2.0, 4.0])
    values["weights" if durations == "poisson" else "transitions"] = rows / rows.sum(1)[:, None]
    start = target.new_state(values)
    paths = np.array(list(product(range(STATES), repeat=STEPS)), start.path.dtype)
    states = [target.with_path(start, path) for path in paths]
    exact = softmax([target.log_path_and_readings(state) for state in states])

    def features(paths):
        at = paths[:, :, None] == np.arange(STATES)
        visited = at.any(axis=1)
        return np.column_stack([at.reshape(len(at), -1), visited, visited.sum(axis=1)])

    random, chosen = Randomness.of(rng), rng.choice(len(paths), DRAWS, p=exact)
    moved = np.array([move(move(states[k], random).state, random).state.path for k in chosen])
    assert (moved != paths[chosen]).any(axis=1).mean() > 0.5
    assert_averages(features(moved), exact @ features(paths))


@pytest.mark.usefixtures("interpreted")
def test_a_path_that_is_known_throughout_is_left_to_the_plain_move():
    labels = np.array([0, 0, 1, 1])
    model = ns.build_model(labels + 0.1, "auto", max_states=STATES, known_states=labels)
    step = make_step(model)
    assert not any(isinstance(move, ActiveStatesPath) for move in step.schedule)
    assert step.step(point_at(step, z=labels))[1][0]["n_states"] == 2
