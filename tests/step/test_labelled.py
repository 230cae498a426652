"""Where every state is known, no path is drawn."""

from unittest.mock import Mock

import numpy as np
import pymc as pm
import pytest

import pymc_nshmm as ns
from pymc_nshmm.randomness import Randomness
from pymc_nshmm.step.moves import whole_path
from tests.step.exact import make_step

pytestmark = pytest.mark.usefixtures("interpreted")

PATH = np.repeat([0, 1, 0, 1], [4, 7, 3, 6])


def target_of(known, **options):
    with pm.Model() as model:
        stays = pm.Poisson.dist(pm.Gamma("rate", 4, 1, shape=2))
        z = ns.SemiMarkovChain(
            "z", [0.4, 0.6], 1 - np.eye(2), stays, known_states=known, shape=20, **options
        )
        pm.Normal("y", pm.Normal("mu", [0, 2])[z], observed=np.sin(np.arange(20)) + 2 * PATH)
    return make_step(model).target


@pytest.mark.parametrize("known", [PATH, np.eye(2, dtype=bool)[PATH]], ids=["labels", "mask"])
@pytest.mark.parametrize(
    "options",
    [{}, {"first_stay": "ongoing"}, {"log_odds": np.cos(np.arange(40)).reshape(20, 2)}],
    ids=["fresh", "ongoing", "shifted"],
)
def test_the_likelihood_needs_no_pass(known, options, monkeypatch):
    target, random = target_of(known, **options), Randomness.of(np.random.default_rng(0))
    state = target.new_state(target.conjugacy.example | {"z": PATH})
    by_pass = whole_path.with_log_likelihood(target, state).log_likelihood
    monkeypatch.setattr(whole_path, "draw_path", Mock(side_effect=AssertionError))
    moved = whole_path.redraw_path(target, state, random)
    assert moved.log_likelihood == pytest.approx(by_pass, abs=1e-8)
    np.testing.assert_array_equal(moved.path, PATH)


def test_one_unknown_step_is_drawn():
    assert target_of(np.where(np.arange(20) == 4, -1, PATH)).only_path is None
