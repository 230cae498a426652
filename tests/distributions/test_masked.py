"""Parameters with structural zeros, and the coordinates in which they are sampled."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from scipy import stats

from pymc_nshmm.distributions.masked import Whitened, register_masked

MASK = np.array([[False, False], [True, True], [True, True]])
CASES = {
    "normal": (lambda: pm.Normal.dist(1, 2, shape=(3, 2)), stats.norm(1, 2), None),
    "gamma": (lambda: pm.Gamma.dist(2, 4, shape=(3, 2)), stats.gamma(2, scale=0.25), None),
    "whitened": (
        lambda: pm.Normal.dist(1, 2, shape=(3, 2)),
        stats.norm(1, 2),
        Whitened(np.array([[2.0, 0], [-1, 0.3]])),
    ),
}


@pytest.mark.parametrize("case", CASES)
@pytensor.config.change_flags(mode="FAST_COMPILE")
def test_the_density_is_that_of_the_free_entries(case):
    dist, reference, unbounded = CASES[case]
    with pm.Model(coords={"a": range(3), "b": range(2)}) as model:
        variable = register_masked("x", dist(), ("a", "b"), MASK, unbounded)
    (value,), transform = model.value_vars, model.rvs_to_transforms[variable]
    point = {value: np.array([0.3, -0.8, 1.2, 0.1])}
    back = transform.backward(value, *variable.owner.inputs)
    x = back.eval(point)
    assert (x[~MASK] == 0).all()
    np.testing.assert_allclose(transform.forward(x, *variable.owner.inputs).eval(), point[value])
    jacobian = np.array([pt.grad(back[i, j], value).eval(point) for i, j in np.argwhere(MASK)])
    expected = reference.logpdf(x[MASK]).sum() + np.linalg.slogdet(jacobian)[1]
    assert model.logp().eval(point) == pytest.approx(expected)
    assert np.isfinite(model.dlogp().eval(point)).all()
    draws = pm.draw(variable, 2, random_seed=0)
    np.testing.assert_array_equal(draws[0] != draws[1], MASK)
