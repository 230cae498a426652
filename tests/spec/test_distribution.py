import numpy as np
import pymc as pm
import pytest
from scipy import stats

from pymc_nshmm.spec.emissions.distribution import Distribution

RNG = np.random.default_rng(0)
MEANS, ROOTS = RNG.normal(size=(4, 2, 3)), RNG.normal(size=(4, 1, 3, 3))
COVARIANCES = ROOTS @ ROOTS.swapaxes(-1, -2) + np.eye(3)
FAMILIES = {
    "normal": (lambda p: pm.MvNormal.dist(**p), stats.multivariate_normal),
    "student": (
        lambda p: pm.MvStudentT.dist(4, mu=p["mu"], scale=p["cov"]),
        lambda mean, scale: stats.multivariate_t(mean, scale, 4),
    ),
}


@pytest.mark.parametrize(
    ("family", "reading"),
    [("normal", [0.3, -1, 2]), ("normal", [0.3, np.nan, 2]), ("student", [0.3, -1, 2])],
)
def test_a_vector_is_scored_under_every_draw_and_state(family, reading):
    (make, exact), parameters = FAMILIES[family], {"mu": MEANS, "cov": COVARIANCES}
    reading = np.array(reading)
    found = Distribution(make, parameters, MEANS.shape).log_density(parameters, reading)
    seen = ~np.isnan(reading)
    for draw, state in np.ndindex(4, 2):
        marginal = exact(MEANS[draw, state, seen], COVARIANCES[draw, 0][seen][:, seen])
        assert found[draw, state] == pytest.approx(marginal.logpdf(reading[seen]))


def test_a_matrix_that_is_no_covariance_rules_out_its_state():
    parameters = {"mu": np.zeros((2, 2)), "cov": np.array([np.eye(2), -np.eye(2)])}
    distribution = Distribution(FAMILIES["normal"][0], parameters, (2, 2))
    assert np.isneginf(distribution.log_density(parameters, np.zeros(2))).tolist() == [False, True]
