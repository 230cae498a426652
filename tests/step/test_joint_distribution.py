"""Sweeps that start at the truth must keep the joint distribution of parameters, path and data."""

import numpy as np
import pytest
from scipy.stats import rankdata

from calibration import minimum, models
from calibration.ranks import KEPT, uniformity
from calibration.study import Study
from tests.step.exact import assert_averages, make_step, point_at, run

DESIGNS = models.DESIGNS | minimum.DESIGNS
REPLICATIONS, DRAWS = 160, 4


def with_switches(study, values):
    """The study's quantities, and the mean weight of the switches that the path makes."""
    z = values["z"]
    p = study.spec.chain(values).parameters
    taken = p.weights.mean(axis=1)[p.group % len(p.weights), np.roll(z, 1), z]
    taken[p.bounds[:-1]] = 0
    taken = taken.reshape(study.copies, -1)
    mean = taken.sum(axis=1) / np.maximum(np.count_nonzero(taken, axis=1), 1)
    return np.column_stack([study.quantities(values), mean])


@pytest.mark.usefixtures("interpreted")
@pytest.mark.parametrize("name", DESIGNS)
def test_sweeps_keep_the_joint_distribution(name):
    """With no tuning, since a metric that was learnt from the truth would not keep it."""
    study, pairs = Study(DESIGNS[name]), []
    truths = study.simulate(REPLICATIONS // study.copies, seed=0)
    moves = ["path"] if study.spec.structure.has_log_odds else ["segment", "path", "site"]
    step = make_step(study.model, moves=moves, sweeps=3)
    for seed, truth in enumerate(truths):
        study.observe(truth)
        step.setup_chain(np.random.default_rng(seed), 0, 0)
        if step.hamiltonian:
            step.hamiltonian.sampler.max_treedepth, step.hamiltonian.sampler.step_size = 2, 0.1
        draws = run(step, point_at(step, **truth), DRAWS)
        pairs.append([with_switches(study, values) for values in [truth, *draws]])

    quantities = np.concatenate(pairs, axis=1).round(9)
    names = [*study.names, "weight of switches"]
    flat = quantities.reshape(-1, len(names))
    levels = (rankdata(flat, axis=0) / len(flat) - 0.5).reshape(quantities.shape)
    assert (levels[0] != levels[-1]).mean() > 0.3
    for moment in [levels, levels**2]:
        assert_averages(moment[1:].mean(axis=0) - moment[0], 0, names=names)


def test_the_test_of_ranks_is_itself_calibrated():
    rng = np.random.default_rng(0)
    assert_averages(uniformity(rng.integers(KEPT + 1, size=(500, 4000))) < 0.05, 0.05)
    for shift, spread in [(0.3, 1.0), (0.0, 0.75)]:
        draws = rng.normal(shift, spread, (KEPT, 500, 50))
        ranks = (draws < rng.normal(size=(500, 50))).sum(axis=0)
        assert np.median(uniformity(ranks)) < 1e-4
