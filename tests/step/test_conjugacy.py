"""Which variables the step claims, and whether it sees the density that the model defines."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from pymc.sampling.mcmc import assign_step_methods
from scipy import stats

import pymc_nshmm as ns
from pymc_nshmm.randomness import Randomness
from pymc_nshmm.spec.evaluate import evaluate
from pymc_nshmm.spec.model_spec import read_model
from pymc_nshmm.step.moves.exact_updates import ExactUpdates
from pymc_nshmm.step.updates.conjugacy import Conjugacy
from pymc_nshmm.step.updates.means import MeansUpdate
from tests.step import zoo
from tests.step.zoo import CASES

pytestmark = pytest.mark.usefixtures("interpreted")


def names(variables):
    return {variable.name for variable in variables}


def stepped(model, draws=3):
    """A step, with its last point and statistics, away from the symmetric starting point."""
    step, rng = ns.SemiMarkovGibbs(model=model, search=False, rng=0), np.random.default_rng(0)
    transformed = step.target.transformed
    point = transformed.to_point(model.free_RVs, step.target.conjugacy.example)
    point = {name: np.nan_to_num(value, neginf=0) for name, value in point.items()}  # ordered ties
    inexact = [v for v in model.free_RVs if v not in step.target.conjugacy.claimed]
    for name in (model.rvs_to_values[variable].name for variable in inexact):
        point[name] = point[name] + rng.uniform(0.1, 0.3, point[name].shape)
    if step.hamiltonian:
        step.hamiltonian.sampler.max_treedepth, step.hamiltonian.sampler.step_size = 1, 0.05
    for _ in range(draws):
        point, [statistics] = step.step(point)
    return step, point, statistics


def density(name, model, point, values):
    """PyMC's own, less that of the missing readings, which the step integrates out."""
    y, z = zoo.holes(zoo.Y2, (0, 1), 4, (7, 0)), values["z"]
    if name == "wisharts":  # PyMC's density has the wrong shape for a batch of precisions
        means, covariances, y = values["mu"][z], np.linalg.inv(values["tau"])[z], zoo.Y2
    elif name == "in_a_likelihood_with_missing_channels":
        means, covariances = np.exp(values["mu"])[z, None] * [1, 1], [zoo.SCALE] * zoo.T
        y = zoo.holes(zoo.Y2, (0, 1))
    elif name == "missing_channels":
        means, covariances = values["mu"][z], values["cov"][z]
    else:
        dropped = name != "missing_and_used_again"
        terms = [v for v in model.basic_RVs if not (dropped and v.name == "y_unobserved")]
        return evaluate([model.logp(terms + model.potentials, jacobian=False)], point)[0]
    data = {"y": zoo.Y} if "w_observed" in model.named_vars else {}
    rest = [*data, *(v.name for v in model.free_RVs if "unobserved" not in v.name)]
    terms = [pm.logp(model[name], (values | data)[name]).sum() for name in rest]
    return sum(evaluate(terms, values)) + sum(
        stats.multivariate_normal.logpdf(row[seen], mean[seen], covariance[seen][:, seen])
        for row, seen, mean, covariance in zip(y, ~np.isnan(y), means, covariances, strict=True)
        if seen.any()
    )


@pytest.mark.parametrize("name", CASES)
def test_claims_table_density_and_means(name):
    model = CASES[name].model()
    step, point, statistics = stepped(model)
    target, spec, state = step.target, step.target.spec, step.state
    assert names(target.conjugacy.claimed) == CASES[name].claimed
    assert (not target.likelihood.others) == CASES[name].recognised

    values = target.transformed.from_point(model.free_RVs, point, {})
    assert statistics["log_joint"] == pytest.approx(density(name, model, point, values), abs=1e-7)
    if name != "wisharts":
        assert statistics["lp"] == pytest.approx(evaluate([model.logp()], point)[0], abs=1e-7)
        (generic,) = evaluate([spec.table()], values)
        # A reading that is free of the path may be booked at any step.
        table = state.log_emissions
        np.testing.assert_allclose(table - table[:, :1], generic - generic[:, :1])

    # A Gaussian draw made from noise e lies exactly |e|^2 / 2 below the mode.
    updates = target.conjugacy.updates(target.conjugacy.variables)
    for update in (update for update in updates if isinstance(update, MeansUpdate)):
        modes = []
        for seed in range(4):
            noise = np.random.default_rng(seed).standard_normal(update.size)
            random = Randomness(np.random.default_rng(seed), np.array([0, 0]))
            state = ExactUpdates(target, [update], overrelax=False)(state, random).state
            modes.append(target.log_joint(state) + noise @ noise / 2)
        np.testing.assert_allclose(modes, modes[0], atol=1e-7)

        # Its reflection is another point, of the same density.
        reflected = ExactUpdates(target, [update], overrelax=True)(state, random).state
        assert target.log_joint(reflected) == pytest.approx(target.log_joint(state), abs=1e-7)
        before, after = target.values(state), target.values(reflected)
        assert all((after[v.name] != before[v.name]).all() for v in update.variables)


def assigned(model):
    selected = assign_step_methods(model)[1]
    return {model.values_to_rvs[value].name for value in selected[ns.SemiMarkovGibbs]}


@pytest.mark.parametrize("name", ["paper", "fox_gaussian", "in_a_potential", "missing_counts"])
def test_assignment_needs_no_context_and_follows_copies(name):
    model = CASES[name].model()
    claimed = names(model.free_RVs)
    with model:
        assert assigned(model) == claimed
    assert assigned(model) == claimed
    assert assigned(model.copy()) == claimed
    with CASES["table"].model():
        assert assigned(model) == claimed


def test_a_claim_is_withdrawn_when_the_model_grows():
    def is_conjugate(model):
        assert "eps" in assigned(model)  # which leaves its analysis in the cache
        return model["eps"] in ns.SemiMarkovGibbs(model=model).target.conjugacy.claimed

    model = CASES["paper"].model()
    assert is_conjugate(model)
    with model.copy() as copy:
        pm.Potential("short", -copy["eps"].sum())
    assert not is_conjugate(copy)
    assert is_conjugate(model)
    with model:
        pm.Normal("hint", model["eps"][0], observed=3.0)
    assert not is_conjugate(model)
    with pytest.raises(ValueError, match="eps, for which SemiMarkovGibbs has no exact"):
        ns.SemiMarkovGibbs([model["eps"]], model=model)


@pytest.mark.parametrize("name", ["fox_gaussian", "fox_multinomial", "two_states", "one_state"])
def test_conjugate_models_sample_without_nuts(name):
    idata = pm.sample(20, tune=20, chains=1, model=CASES[name].model(), random_seed=0, quiet=True)
    assert "tree_depth" not in idata.sample_stats
    assert np.isfinite(idata.sample_stats["log_joint"]).all()


@pytest.mark.parametrize("lags", [0, 1])
@pytest.mark.parametrize("covariance", ["diagonal", "full"])
def test_built_models_are_conjugate_by_default(lags, covariance):
    frame = pd.DataFrame({"a": zoo.Y, "b": zoo.X[:, 0], "c": list("xyzzxxyzyyxz")})
    model = ns.build_model(frame, 2, lags=lags, covariance=covariance)
    step, point, statistics = stepped(model)
    assert not step.others
    expected = np.array(evaluate([model.logp(jacobian=False), model.logp()], point))
    assert [statistics["log_joint"], statistics["lp"]] == pytest.approx(expected)


def test_a_step_follows_set_data():
    model = CASES["data_and_dims"].model()
    step, *_ = stepped(model)
    new = {"x": zoo.X[:7, 1], "readings": zoo.Y2[:7, 0], "centre": -4.0}
    pm.set_data(new, model=model, coords={"time": range(7)})
    step.setup_chain(np.random.default_rng(0), 0, 1)
    point, [statistics] = step.step(model.initial_point())
    assert point["z"].shape == (7,)
    expected = evaluate([model.logp(jacobian=False)], point)[0]
    assert statistics["log_joint"] == pytest.approx(expected)


def test_tiny_concentrations_stay_finite():
    with pm.Model() as model:
        W = ns.TransitionWeights("W", 0.01 * (1 - np.eye(3)))
        z = zoo.path(pm.Dirichlet("pi", np.full(3, 0.01)), W)
        pm.Categorical("y", pm.Dirichlet("B", np.full((3, 9), 0.01))[z], observed=zoo.SYMBOLS)
    idata = pm.sample(500, tune=10, chains=1, model=model, random_seed=0, quiet=True)
    assert np.isfinite(idata.sample_stats["log_joint"]).all()
    for name in ["pi", "W", "B"]:
        np.testing.assert_allclose(idata.posterior[name].values.sum(axis=-1), 1)


def test_columns_of_a_dirichlet_are_not_probabilities():
    with pm.Model() as model:
        B = pm.Dirichlet("B", np.ones((3, 3)))
        z = zoo.path()
        pm.Categorical("y", B.T[z], observed=zoo.SYMBOLS % 3)
    assert names(Conjugacy(read_model(model)).claimed) == {"z"}
    with pm.Model() as model:
        z = ns.MarkovChain("z", zoo.UNIFORM, pm.Dirichlet("A", np.ones((3, 3))).T, shape=zoo.T)
    assert names(Conjugacy(read_model(model)).claimed) == {"z"}


@pytest.mark.parametrize(
    "parameters",
    [
        lambda mu, z: (mu[z] + mu[pt.roll(z, 1)], 1.0),
        lambda mu, z: (mu[z].cumsum(), 1.0),
        lambda mu, z: (mu[z], pt.exp(mu)[z[::-1]]),
    ],
)
def test_tied_steps_are_refused(parameters):
    with pm.Model():
        pm.Normal("y", *parameters(zoo.normal(), zoo.path()), observed=zoo.Y)
        with pytest.raises(ValueError, match=r"'y'.*step"):
            pm.sample(1, tune=0, chains=1, quiet=True)


def test_a_second_chain_is_refused():
    with pm.Model():
        other = ns.MarkovChain("other", zoo.UNIFORM, zoo.EVEN, shape=zoo.T)
        pm.Normal("y", zoo.normal(shape=(3, 3))[zoo.path(), other], observed=zoo.Y)
        with pytest.raises(ValueError, match="several hidden paths"):
            pm.sample(1, tune=0, chains=1, quiet=True)
