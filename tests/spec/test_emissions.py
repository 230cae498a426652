import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pytensor.graph.traversal import ancestors
from scipy import stats

from pymc_nshmm.spec import densities
from pymc_nshmm.spec.emissions.symbolic import StepwiseDensity
from pymc_nshmm.spec.evaluate import evaluate

pytestmark = pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")

T, N = 7, 3
rng = np.random.default_rng(0)
y = rng.gamma(2.0, size=T)
Y = rng.normal(size=(T, 2))
symbols = rng.integers(2, size=T)
covs = pt.constant(np.eye(2) * np.arange(1, N + 1)[:, None, None] + 0.3)
VALUES = {"mu": np.array([0.5, 1.5, 2.5]), "B": rng.dirichlet([1, 1], size=N), "x": y[::-1]}


def build(likelihood, n_steps=T):
    with pm.Model() as model:
        mu = pm.HalfNormal("mu", shape=N, default_transform=None)
        B = pm.Dirichlet("B", np.ones((N, 2)), default_transform=None)
        n_steps = n_steps() if callable(n_steps) else n_steps
        z = pm.Categorical("z", np.ones(N) / N, shape=n_steps)
        likelihood(z, mu, B)
    return model, pt.as_tensor(n_steps).astype("int64")


def table_of(model, n_steps, name="y"):
    density = densities.log_density(model[name], model, densities.droppable_missing(model))
    return StepwiseDensity(density, model["z"], n_steps, VALUES, name).table(N).T


def assert_reproduces_logp(model, table):
    (numbers,) = evaluate([table], VALUES)
    own = model.logp(model["y"])
    for path in np.random.default_rng(1).integers(N, size=(6, len(numbers))):
        (expected,) = evaluate([own], VALUES | {"z": path})
        assert np.isfinite(expected)
        np.testing.assert_allclose(numbers[np.arange(len(path)), path].sum(), expected)


def normal_logp(z, mu):
    return pm.logp(pm.Normal.dist(mu[z]), y)


LIKELIHOODS = {
    "student": lambda z, mu, B: pm.StudentT("y", nu=mu[z] + 2, sigma=mu[z], observed=y),
    "categorical": lambda z, mu, B: pm.Categorical("y", B[z], observed=symbols),
    "logits": lambda z, mu, B: pm.Categorical("y", logit_p=B[z] * Y, observed=symbols),
    "multinomial": lambda z, mu, B: pm.Multinomial("y", 1, B[z], observed=np.eye(2)[symbols]),
    "channels": lambda z, mu, B: pm.Normal("y", B[z], mu[z, None], observed=Y),
    "channels first": lambda z, mu, B: pm.Normal("y", mu[z], observed=Y.T),
    "mvnormal": lambda z, mu, B: pm.MvNormal("y", B[z], covs[z], observed=Y),
    "cholesky": lambda z, mu, B: pm.MvNormal("y", B[z], chol=pt.tril(covs)[z], observed=Y),
    "autoregression": lambda z, mu, B: pm.Normal("y", mu[z[1:]] * y[:-1], observed=y[1:]),
    "free start": lambda z, mu, B: pm.Normal("y", mu[z][0].set(0), observed=y),
    "rows": lambda z, mu, B: pm.Gamma("y", mu[z[symbols]], 1, observed=y),
    "von mises": lambda z, mu, B: pm.VonMises("y", mu[z], mu[z], observed=Y[:, 0]),
    "mixture": lambda z, mu, B: pm.NormalMixture("y", B[z], B[z] * 3, observed=y),
    "mixture list": lambda z, mu, B: pm.Mixture(
        "y", B[z], [pm.Normal.dist(mu[z]), pm.Exponential.dist(mu[z])], observed=y
    ),
    "hurdle": lambda z, mu, B: pm.HurdleGamma("y", B[z, 0], mu[z], 1, observed=y * symbols),
    "inflated": lambda z, mu, B: pm.ZeroInflatedPoisson("y", B[z, 0], mu[z], observed=symbols),
    "censored": lambda z, mu, B: pm.Censored(
        "y", pm.Normal.dist(mu[z]), None, 2, observed=np.minimum(y, 2)
    ),
    "truncated": lambda z, mu, B: pm.Truncated("y", pm.Gamma.dist(mu[z], 1), upper=30, observed=y),
    "ordered": lambda z, mu, B: pm.OrderedLogistic("y", mu[z], [0.0, 1.0], observed=symbols),
    "custom logp": lambda z, mu, B: pm.CustomDist(
        "y", mu[z], logp=lambda value, m: -abs(value - m), observed=y
    ),
    "custom dist": lambda z, mu, B: pm.CustomDist(
        "y", mu[z], dist=lambda m, size: pm.Normal.dist(m, size=size).exp(), observed=y
    ),
    "latent": lambda z, mu, B: pm.Normal("y", pm.Normal("x", mu[z]) * mu[z], observed=y),
    "potential": lambda z, mu, B: pm.Potential("y", normal_logp(z, mu)),
    "summed": lambda z, mu, B: pm.Potential(
        "y", 0.5 * normal_logp(z, mu).sum() - mu[z[1:]].mean() + mu.sum() + pt.dot(y, mu[z])
    ),
    "counts": lambda z, mu, B: pm.Potential("y", 1.0 * (pt.eq(z, 0).sum() - pt.eq(z, 1).sum())),
    "scaled count": lambda z, mu, B: pm.Potential("y", pt.eq(z, 0).sum() * 100 * 2 / 7),
    "shape only": lambda z, mu, B: pm.Normal("y", mu[0], shape=z.shape, observed=y),
}


@pytest.mark.parametrize("case", LIKELIHOODS)
@pytest.mark.parametrize("n_steps", [T, lambda: pm.Data("T", np.array(T))], ids=["fixed", "data"])
def test_table_reproduces_the_models_logp(case, n_steps):
    model, n_steps = build(LIKELIHOODS[case], n_steps)
    assert_reproduces_logp(model, table_of(model, n_steps))


@pytest.mark.parametrize(
    "likelihood",
    [
        lambda z, mu, B: pm.Normal("y", mu[z[1:]] + mu[z[:-1]], observed=y[1:]),
        lambda z, mu, B: pm.MvNormal("y", mu[z], np.eye(T) + 1, observed=y),
        lambda z, mu, B: pm.Potential("y", mu[z].sum() ** 2),
        lambda z, mu, B: pm.Potential("y", mu[z].sum() * mu[z].sum()),
        lambda z, mu, B: pm.Potential("y", 1 / mu[z].sum()),
        lambda z, mu, B: pm.Potential("y", 1.0 * (pt.eq(z[0], 0) + pt.eq(z[1], 0))),  # an "or"
    ],
)
def test_ties_name_the_variable(likelihood):
    with pytest.raises(ValueError, match="density of 'y' ties steps"):
        table_of(*build(likelihood))


def test_precision_matrices_give_the_table_of_their_inverses():
    tau = np.linalg.inv(covs.data)
    built = build(lambda z, mu, B: pm.MvNormal("y", B[z], tau=pt.constant(tau)[z], observed=Y))
    tables = [table_of(*built), table_of(*build(LIKELIHOODS["mvnormal"]))]
    np.testing.assert_allclose(*evaluate(tables, VALUES))


def test_work_on_states_is_not_repeated_for_each_step():
    table = table_of(*build(LIKELIHOODS["student"]))
    gammas = [v for v in ancestors([table]) if v.owner and v.owner.op == pt.gammaln]
    assert {v.type.shape for v in gammas} == {(N, 1)}
    table = table_of(*build(LIKELIHOODS["categorical"]))
    made = [v for v in ancestors([table]) if getattr(v.type, "ndim", 0) == 3]
    assert max(array.size for array in evaluate(made, VALUES)) <= N * T


def test_invalid_parameters_rule_out_a_state_at_that_step_only():
    shift = np.where(np.arange(T) == 4, -1.0, 0.0)
    built = build(lambda z, mu, B: pm.Normal("y", 0, mu[z] + shift, observed=y))
    expected = stats.norm.logpdf(y[:, None], 0, VALUES["mu"] + shift[:, None])
    expected[4, 0] = -np.inf
    np.testing.assert_allclose(evaluate([table_of(*built)], VALUES)[0], expected)


@pytest.mark.parametrize("start", [0, 1])
def test_table_follows_new_data_or_raises(start):
    def likelihood(z, mu, B):
        path = z[start:] if start else z
        pm.Normal("y", mu[path], shape=path.shape, observed=pm.Data("readings", y[start:]))

    model, n_steps = build(likelihood, lambda: pm.Data("T", np.array(T)))
    table = table_of(model, n_steps)
    pm.set_data({"T": np.array(4), "readings": y[: 4 - start]}, model=model)
    assert_reproduces_logp(model, table)
    pm.set_data({"T": np.array(5)}, model=model)
    with pytest.raises(ValueError):
        evaluate([table], VALUES)


def test_new_indices_that_tie_steps_raise():
    def likelihood(z, mu, B):
        pm.Normal("y", mu[z] * mu[z[pm.Data("rows", np.arange(T))]], observed=y)

    model, n_steps = build(likelihood)
    table = table_of(model, n_steps)
    assert_reproduces_logp(model, table)
    pm.set_data({"rows": np.arange(T)[::-1]}, model=model)
    with pytest.raises(ValueError, match="no longer"):
        evaluate([table], VALUES)


@pytest.mark.parametrize("case", ["gamma", "hurdle"])
@pytest.mark.parametrize("absent", [symbols, np.ones(T)], ids=["some", "all"])
def test_missing_readings_contribute_nothing(case, absent):
    def likelihood(data):
        if case == "gamma":
            return lambda z, mu, B: pm.Gamma("y", mu[z], 1, observed=data)
        return lambda z, mu, B: pm.HurdleGamma("y", B[z, 0], mu[z], 1, observed=data)

    (expected,) = evaluate([table_of(*build(likelihood(y)))], VALUES)
    table = table_of(*build(likelihood(np.where(absent, np.nan, y))), "y_observed")
    np.testing.assert_allclose(evaluate([table], VALUES)[0], expected * (1 - absent[:, None]))


def test_missing_channels_are_integrated_out():
    data = Y.copy()
    data[1, 0] = data[2, 1] = data[4] = np.nan
    built = build(lambda z, mu, B: pm.MvNormal("y", B[z], covs[z], observed=data))
    expected = np.zeros((T, N))
    for t, k in np.ndindex(T, N):
        if (there := ~np.isnan(data[t])).any():
            normal = stats.multivariate_normal(VALUES["B"][k, there], covs.data[k][there][:, there])
            expected[t, k] = normal.logpdf(data[t, there])
    (table,) = evaluate([table_of(*built, "y_observed")], VALUES)
    np.testing.assert_allclose(table, expected, atol=1e-12)


def test_missing_readings_that_feed_another_density_stay():
    def likelihood(z, mu, B):
        filled = pm.Normal("y", mu[z], observed=np.where(symbols, np.nan, y))
        pm.Normal("w", filled, observed=y)

    assert densities.droppable_missing(build(likelihood)[0]) == []
