"""Missing readings are redrawn from their conditional distribution."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

from tests.step import zoo
from tests.step.exact import assert_averages, make_step, point_at

pytestmark = pytest.mark.filterwarnings(
    "ignore::pymc.exceptions.ImputationWarning", "ignore:invalid value encountered in cast"
)
LEVELS = np.array([1.0, 4.0, 9.0])


def imputed(model):
    """Draws of the missing readings as PyMC is given them, and the levels of the path."""
    step = make_step(model, sweeps=1)
    point, key = point_at(step), model.rvs_to_values[model["y_unobserved"]].name
    points = [point := step.step(point)[0] for _ in range(1500)]
    return np.array([p[key] for p in points]), LEVELS[[p["z"] for p in points]]


@pytest.mark.usefixtures("interpreted")
def test_channels_given_the_others():
    with pm.Model() as model:
        centre = pt.constant(LEVELS)[zoo.path(), None]
        pm.MvNormal("y", centre, zoo.SCALE, observed=zoo.holes(zoo.Y2, (2, 0), 6))
    draws, levels = imputed(model)
    errors = draws - levels[:, [2, 6, 6]]
    errors[:, 0] -= 0.5 * (zoo.Y2[2, 1] - levels[:, 2])
    assert_averages(errors, 0)
    covariance = [[1.75, 0, 0], [0, 2, 0.5], [0, 0.5, 1]]
    assert_averages(errors[:, :, None] * errors[:, None], covariance)


def test_counts_through_the_default_backend():
    with pm.Model() as model:
        pm.Poisson("y", pt.constant(LEVELS)[zoo.path()], observed=zoo.holes(zoo.COUNTS, 2, 6))
    draws, levels = imputed(model)
    errors = (draws - levels[:, [2, 6]]) / np.sqrt(levels[:, [2, 6]])
    assert_averages(np.column_stack([errors, errors**2 - 1, errors.prod(axis=1)]), 0)


@pytest.mark.usefixtures("interpreted")
def test_transformed_readings():
    with pm.Model() as model:
        centre = pt.constant(LEVELS)[zoo.path()]
        pm.LogNormal("y", centre, observed=zoo.holes(np.exp(zoo.Y), 2, 6))
    logs, levels = imputed(model)
    errors = logs - levels[:, [2, 6]]
    assert_averages(np.column_stack([errors, errors**2 - 1]), 0)
