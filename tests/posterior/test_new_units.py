"""A new unit's baseline and pace, against quadrature over enumerated paths."""

import numpy as np
import pandas as pd
from scipy.special import softmax

import pymc_nshmm as ns
from pymc_nshmm.posterior.fit import Fit
from pymc_nshmm.posterior.new_units import NewUnits
from tests.fleets import log_likelihood, trace
from tests.step.exact import assert_averages

VALUES = {
    "initial": [0.6, 0.4],
    "weights": np.eye(2, 3, k=1),
    "duration_shape": [1.5, 2.0],
    "duration_scale": [5.0, 4.0],
    "y_mean": [0.0, 3.0],
    "y_variance": [0.09, 0.09],
    "y_unit_sd": [1.5, 0.4],
    "switching_unit_sd": [1.2],
}
# The first is new with a high baseline, or worn with a low one. No Gibbs sweep gets between those.
NEW = {"either": [1.4, 1.7, 1.5, 1.6], "quick": [-0.5, 2.6], "slow": [0.2, 0.1, 0.4, 0.0, 3.1]}


def frame(readings):
    return pd.concat(pd.DataFrame({"unit": unit, "y": y}) for unit, y in readings.items())


def by_quadrature(y, end):
    """The means and mean squares of the standardised baseline, its step, and the pace."""
    grid = np.array(np.meshgrid(*(np.linspace(-4.5, 4.5, n) for n in (121, 25, 15))))
    baselines = 1.5 * grid[0], 1.5 * grid[0] + 0.4 * grid[1]
    density = log_likelihood(y, end, VALUES, baselines, 1.2 * grid[2]) - (grid**2).sum(axis=0) / 2
    return (np.concatenate([grid, grid**2]) * softmax(density)).sum(axis=(1, 2, 3))


def test_effects_of_new_units():
    fitted = {"a": [0.1, 0.3, 2.9], "slow": [1.2, 3.8]}  # a new unit may reuse an id
    formulas = {"covariates": "(1 | unit)", "switching": "(1 | unit)"}
    options = {"sequence": "unit", "ends_in": "failed", "allowed": "left_to_right"}
    model = ns.build_model(frame(fitted), 3, **options, **formulas)
    new = ns.with_data(model, frame(NEW), ends_in={"quick": "failed"})
    fit = Fit(trace(model, VALUES, draws=800), new, "all", False)
    assert NewUnits.find(fit.spec) is not None
    drawn = np.array(
        [np.hstack([v["y_unit_new"], v["switching_unit_new"]]) for v in fit.values("")]
    )
    expected = [by_quadrature(y, 2 if unit == "quick" else None) for unit, y in NEW.items()]
    assert 0.2 < (drawn[:, 0, 0] > 0).mean() < 0.9
    assert_averages(np.concatenate([drawn, drawn**2], axis=2), expected, batches=40)
