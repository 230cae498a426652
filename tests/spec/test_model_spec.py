import cloudpickle
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

import pymc_nshmm as ns
from pymc_nshmm.spec.evaluate import evaluate
from pymc_nshmm.spec.model_spec import read_model

pytestmark = pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")

y = np.array([0.3, np.nan, 1.2, 2.5, -0.4])
A = np.array([[0.9, 0.1], [0.3, 0.7]])


def chain(name="z", **kwargs):
    return ns.MarkovChain(name, [0.5, 0.5], A, shape=len(y), **kwargs)


@pytest.fixture
def model():
    with pm.Model() as model:
        mu = pm.Normal("mu", [0, 1], initval=[7, 7])
        sigma = pm.HalfNormal("sigma")
        z = chain()
        pm.Normal("y", mu[z], sigma, observed=y)
        latent = pm.Normal("latent", mu[z])
        pm.Normal("w", latent, observed=np.ones(len(y)))
        pm.Potential("bonus", 0.5 * z.sum())
        pm.Potential("unrelated", -sigma)
    return model


def test_variables_are_sorted_by_what_they_involve(model, no_compiling):
    spec = read_model(model)
    assert (spec.path, spec.n_states) == (model["z"], 2)
    assert {v.name for v in spec.dependents} == {"y_observed", "latent", "bonus"}
    assert spec.missing == [model["y_unobserved"]]
    values = spec.example_values()
    assert values.keys() == {v.name for v in model.free_RVs}
    assert values["mu"].tolist() == [0, 1]


def test_tables_and_densities(model):
    spec = cloudpickle.loads(cloudpickle.dumps(read_model(model)))
    model = spec.model
    values = {"mu": np.array([0.2, 1.5]), "sigma": np.array(0.7), "latent": np.arange(5.0)}
    readings = np.nan_to_num(stats.norm.logpdf(y[:, None], values["mu"], 0.7))
    rest = stats.norm.logpdf(values["latent"][:, None], values["mu"]) + np.array([0, 0.5])
    np.testing.assert_allclose(spec.log_emissions(values), readings + rest)
    part, nothing, density = evaluate(
        [
            spec.table([model["y_observed"]]),
            spec.table([]),
            spec.log_density([model["sigma"], model["w"], model["unrelated"]]),
        ],
        values,
    )
    np.testing.assert_allclose(part, readings)
    np.testing.assert_array_equal(nothing, np.zeros((5, 2)))
    expected = stats.halfnorm.logpdf(0.7) + stats.norm.logpdf(1, values["latent"]).sum() - 0.7
    np.testing.assert_allclose(density, expected)
    np.testing.assert_allclose(
        spec.chain(values).log_likelihood(readings),
        ns.Chain.markov([0.5, 0.5], A).log_likelihood(readings),
    )


def tie_by_parameters():
    z = chain()
    pm.Normal("y", z[1:], 1.0 + z[:-1], observed=np.ones(4))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: pm.Normal("x"), "no hidden path"),
        (lambda: chain(observed=np.zeros(5, int)), "no hidden path"),
        (lambda: (chain("a"), chain("b")), r"several hidden paths \(a, b\)"),
        (tie_by_parameters, "'y' ties steps"),
        (
            lambda: pm.CustomDist(
                "y", chain(), logp=lambda value, z: value - z.cumsum(), observed=np.ones(5)
            ),
            "'y' ties steps",
        ),
        (lambda: pm.MvNormal("y", chain(), np.eye(5) + 1, observed=np.ones(5)), "'y' ties steps"),
        (lambda: pm.Potential("p", pt.abs(pt.diff(chain())).sum()), "'p' ties steps"),
    ],
)
def test_refusals(build, message):
    with pm.Model() as model:
        build()
    with pytest.raises(ValueError, match=message):
        read_model(model)


def test_a_lone_reading_counts_wholly_at_its_own_step():
    with pm.Model() as model:
        z = ns.MarkovChain("z", [0.5, 0.5], np.full((2, 2), 0.5), shape=4)
        pm.Laplace("y", pt.arange(2.0)[z[2:3]], 1, observed=[0.25])
    spec = read_model(model)
    expected = np.zeros((4, 2))
    expected[2] = -np.log(2) - np.array([0.25, 0.75])
    np.testing.assert_allclose(evaluate([spec.table()], {})[0], expected)
