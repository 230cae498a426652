"""Chains that agree: moves in tuning, jumps between rival modes, and what the run says of both."""

import logging

import numpy as np
import pymc as pm
import pytest
import xarray as xr
from arviz_stats.base import array_stats
from scipy import stats

import pymc_nshmm as ns
from benchmarks.sides.modes import overlapping
from pymc_nshmm.posterior.diagnosis import RIVALS, findings, visited_modes
from pymc_nshmm.randomness import Randomness
from pymc_nshmm.spec.model_spec import read_model
from pymc_nshmm.step.moves.mode_jump import ModeJump, Rivals
from pymc_nshmm.step.starts import starts
from tests.step.test_starts import UNCHECKED, accuracy, said, simulate, with_path, worst_rhat

TRANSITIONS = np.array([[0.95, 0.05], [0.05, 0.95]])


def two_states(y):
    with pm.Model() as model:
        z = ns.MarkovChain("z", [0.5, 0.5], TRANSITIONS, shape=len(y))
        pm.Normal("y", pm.Normal("mean", 0, 10, shape=2)[z], observed=y)
    return model


def three_levels(last):
    """Two states must pair the middle level with one of the outer ones."""
    return np.repeat([-5.0, 0.0, last], 20) + np.tile([-0.5, 0.5], 30)


def mass_of_the_low_pairing(y):
    """The probability that the lower mean is above -3.75, by quadrature."""
    grid = np.stack(np.meshgrid(*[np.linspace(-7, 7, 141)] * 2), axis=-1)
    filtered = np.exp(-(grid**2).sum(axis=-1, keepdims=True) / 200)
    for reading in y:
        filtered = (np.broadcast_to(filtered, grid.shape) @ TRANSITIONS) * stats.norm.pdf(
            reading, grid
        )
    density = filtered.sum(axis=-1)
    return density[grid.min(axis=-1) > -3.75].sum() / density.sum()


def assert_share(indicator, expected):
    error = np.sqrt(expected * (1 - expected) / array_stats.ess(indicator, method="mean"))
    assert error < 0.03 and indicator.mean() == pytest.approx(expected, abs=4 * error)


def test_jumps_weigh_modes_exactly_even_if_their_shapes_are_misjudged():
    y, rng = three_levels(5.015), np.random.default_rng(0)
    step = ns.SemiMarkovGibbs(model=two_states(y), sweeps=1)
    target, random = step.target, Randomness.of(rng)
    draws = [rng.normal([-5, 2.4], 0.15, (50, 2)), rng.normal([-2.5, 5], 0.3, (50, 2))]
    moves = [*step.schedule, ModeJump(target, Rivals.fitted(np.arange(2), draws))]
    state = target.new_state({"mean": np.array([-5, 2.5]), "z": np.repeat([0, 1], [20, 40])})
    is_low = np.empty((1, 4000))
    for draw in range(is_low.size):
        for move in moves:
            state = move(state, random).state
        is_low[0, draw] = state.parameters.min() > -3.75
    assert_share(is_low, mass_of_the_low_pairing(y))


def test_a_run_visits_rival_modes_by_their_mass_and_says_so(caplog):
    y = three_levels(5.015)
    idata = pm.sample(model=two_states(y), **UNCHECKED | {"tune": 100, "draws": 500})
    is_low = idata.posterior["mean"].min("mean_dim_0").to_numpy() > -3.75
    assert_share(is_low.astype(float), mass_of_the_low_pairing(y))
    assert abs(np.corrcoef(is_low.ravel(), np.ravel(idata.sample_stats["mode"]))[0, 1]) > 0.99
    assert "Rival modes hold comparable mass" in said(caplog)
    assert "different modes" not in said(caplog) and worst_rhat(idata) < 1.05


@pytest.mark.parametrize(
    ("stays", "are_weighed"), [([60, 60], False), ([2, 120], False), ([10, 10], True)]
)
def test_modes_are_weighed_only_by_many_crossings(stays, are_weighed):
    sample_stats = xr.Dataset({"mode": (("chain", "draw"), np.arange(120) // np.c_[stays] % 2)})
    idata = xr.DataTree.from_dict({"sample_stats": sample_stats})
    notes = findings(idata, sample_stats, read_model(two_states(three_levels(5.0))))
    assert ("rightly" in visited_modes(idata, sample_stats)) == are_weighed
    assert any(RIVALS in note for note in notes) != are_weighed


def test_rival_modes_that_chains_cannot_cross_are_reported(caplog, monkeypatch):
    monkeypatch.setattr(starts, "find_rivals", lambda *_: None)
    options = UNCHECKED | {"tune": 100, "draws": 200, "chains": 4}
    idata = pm.sample(model=two_states(three_levels(5.0)), **options)
    assert np.ptp(idata.sample_stats["log_marginal"].mean("draw").to_numpy()) < 1
    assert "different modes, which may hold comparable mass" in said(caplog)


def test_a_chain_far_below_moves_to_the_best_mode_and_the_trace_records_it(caplog):
    caplog.set_level(logging.INFO, "pymc.nshmm")
    model, start = two_states(three_levels(6.0)), {"mean": [3.0, -5.0]}
    idata = pm.sample(model=model, initvals=start, **UNCHECKED)
    np.testing.assert_allclose(idata.posterior["mean"].mean("draw"), [[6, -2.5]] * 2, atol=0.2)
    np.testing.assert_allclose(idata.sample_stats["mode_gap"], (6**2 - 5**2) * 20 / 4, atol=4)
    assert "the chains [0, 1] were 5" in caplog.text and not said(caplog)

    # Initial values for each chain are a choice of mode.
    idata = pm.sample(model=model, initvals=[start, {"mean": [6.0, -2.5]}], **UNCHECKED)
    assert not idata.sample_stats["mode_gap"].any() and "do not pool" in said(caplog)


@pytest.mark.slow
def test_states_that_are_interleaved_mixtures(caplog):
    rng, truth = np.random.default_rng(0), np.arange(800) // 20 % 2
    y = rng.normal(np.array([[-4, 2], [-1, 5]])[truth, rng.integers(2, size=800)], 0.6)
    model = ns.build_model(y, 2, components=2)
    idata = pm.sample(model=model, var_names=with_path(model), **UNCHECKED | {"tune": 150})
    assert accuracy(idata, truth).min() >= 0.997 and "modes" not in said(caplog)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "draw"),
    [
        ("poisson", lambda rng, z: rng.poisson(2.0 ** (z + 1))),
        ("gamma", lambda rng, z: rng.gamma(4, 2.0**z)),
        ("von_mises", lambda rng, z: rng.vonmises(z, 5)),
        ("categorical", lambda rng, z: (z + (rng.random(len(z)) < 0.3)) % 6),
    ],
)
def test_six_states_of_other_families(family, draw, caplog):
    rng = np.random.default_rng(0)
    truth = simulate(rng.uniform(15, 40, 6), 1500, rng).astype(int)
    model = ns.build_model(draw(rng, truth), 6, emissions=family)
    idata = pm.sample(model=model, var_names=with_path(model), **UNCHECKED | {"tune": 100})
    assert accuracy(idata, truth).min() > 0.9 and "modes" not in said(caplog)


@pytest.mark.slow
def test_default_runs_on_overlapping_states_converge_in_the_true_mode():
    good = 0
    for seed in range(50):
        run = overlapping(n_states := 3 + 7 * seed % 18, seed)
        print(n_states, run)
        good += run["rhat"] < 1.05 and run["right"] > run["possible"] - 0.03
    assert good >= 49
