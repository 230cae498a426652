"""A refit starts from the old draws, keeps their labels, and searches for nothing."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest

import pymc_nshmm as ns
from pymc_nshmm.builder import built_from
from pymc_nshmm.builder.refitting import carried_over, for_sampling
from pymc_nshmm.spec.model_spec import read_model
from pymc_nshmm.step.starts.search import Search
from tests.saving.cases import build, fitted, table

SAMPLING = {"cores": 1, "progressbar": False, "compute_convergence_checks": False}
MEANS = np.array([5.0, -5, 0])  # not the order in which a search would number them


def series(steps):
    return np.random.default_rng(0).normal(MEANS[np.arange(steps) // 15 % 3])


@pytest.fixture
def no_search(monkeypatch):
    def forbid():
        monkeypatch.setattr(Search, "run", lambda self: pytest.fail("It searched."))

    return forbid


def test_labels_are_kept_without_a_search(tmp_path, no_search):
    model = ns.build_model(series(90), 3, durations="geometric")
    start = {"y_mean": MEANS, "z": np.arange(90) // 15 % 3}
    old = pm.sample(20, tune=20, chains=1, initvals=start, random_seed=0, model=model, **SAMPLING)
    ns.save(old, tmp_path / "fit.nc", model, include_data=False)
    old, model = ns.load(tmp_path / "fit.nc")
    no_search()
    options = {"draws": 100, "tune": 30, "chains": 2, "random_seed": 0} | SAMPLING
    idata, longer = ns.refit(old, y := series(900), model=model, **options)
    means = idata.posterior["y_mean"]
    truth = [y[np.arange(900) // 15 % 3 == state].mean() for state in range(3)]
    np.testing.assert_allclose(means.mean("draw"), [truth] * 2, atol=5 * 300**-0.5 / 100**0.5)
    np.testing.assert_allclose(means.std(("chain", "draw")), 300**-0.5, rtol=0.3)
    assert ns.most_likely_path(idata, model=longer).sizes["time"] == 900


@pytest.mark.parametrize("case", ["random effects", "fleet"])
def test_a_start_with_new_ids_has_the_old_draws_likelihood(case):
    source = ns.with_data(build(case), table(2, ["d", "b", "A1"]), same_units=True)
    target = for_sampling(built_from(source)).model()
    assert target.coords["id"] == ("a", "b", "c", "A1", "d")
    assert not read_model(target).unfitted
    rng, spec = np.random.default_rng(0), read_model(source)
    values = spec.placeholder_values()
    for name in [x for x in values if x.endswith(("_raw", "_new", "_id"))]:
        is_by_move = "next_state" in source.named_vars_to_dims[name]
        free = 1 - np.eye(2)[..., None] if is_by_move else 1
        values[name] = rng.normal(size=values[name].shape) * free

    def log_likelihood(spec, values):
        return spec.chain(values).log_likelihood(spec.log_emissions(values))

    found = log_likelihood(read_model(target), carried_over(values, source, target))
    assert found == pytest.approx(log_likelihood(spec, values), abs=1e-9)


def test_old_draws_of_pooled_effects_are_refused_on_another_scale():
    idata, model = fitted("random effects")
    rescaled = for_sampling(built_from(ns.with_data(model, table(0)[:70]))).model()
    with pytest.raises(ValueError, match="scales the effects"):
        ns.state_probabilities(idata, model=rescaled)


def test_known_states_are_used_again(monkeypatch):
    monkeypatch.setattr(pm, "sample", lambda initvals, **options: initvals)
    idata, model = fitted("known")
    starts, longer = ns.refit(idata, table(1), chains=5, model=model)
    known = built_from(longer).known
    assert (known >= 0).sum() == table(1)["label"].count()
    assert len(starts) == 5
    assert all((start["z"] == known)[known >= 0].all() for start in starts)
    with pytest.raises(ValueError, match="initvals"):
        ns.refit(idata, table(1), model=model, initvals={})
    with pytest.raises(ValueError, match="describe `data`"):
        ns.refit(idata, model=model, time="when")


@pytest.mark.slow
def test_new_ids_join_the_fit(tmp_path, no_search):
    rng, z = np.random.default_rng(0), np.arange(120) // 12 % 2
    offsets = dict(zip("abcdefgh", rng.normal(size=8), strict=True))
    rows = pd.concat(
        pd.DataFrame({"id": k, "y": rng.normal(8 * z + x, 0.5)}) for k, x in offsets.items()
    )
    options = {"draws": 150, "tune": 150, "random_seed": 0} | SAMPLING
    model = ns.build_model(rows[:600], 2, sequence="id", covariates="(1 | id)")
    old = pm.sample(model=model, chains=2, **options)
    no_search()
    idata, longer = ns.refit(old, rows, model=model, **options)
    posterior = idata.posterior.mean("draw")
    levels = (posterior["y_mean"] + posterior["y_id"].squeeze(drop=True)).transpose(
        ..., "id", "state"
    )
    old_means = old.posterior["y_mean"].mean(("chain", "draw")).to_numpy()
    truth = np.add.outer(list(offsets.values()), 8 * old_means.argsort())
    np.testing.assert_allclose(levels, [truth] * 2, atol=4 * 0.5 / 60**0.5)
    ns.save(idata, tmp_path / "fit.nc", longer)
    assert ns.load(tmp_path / "fit.nc")[1].coords["id"] == tuple(offsets)


@pytest.mark.slow
def test_a_written_model_after_set_data(no_search):
    with ns.Model() as model:
        y = pm.Data("readings", series(90))
        z = ns.MarkovChain("z", "stationary", pm.Dirichlet("A", np.ones((3, 3))), shape=y.shape[0])
        pm.Normal("y", pm.Normal("mu", 0, 10, shape=3)[z], observed=y)
        options = {"draws": 30, "tune": 30, "random_seed": 0} | SAMPLING
        old = pm.sample(chains=2, initvals={"mu": MEANS}, **options)
        pm.set_data({"readings": series(450)})
        no_search()
        idata, same = ns.refit(old, **options)
    assert same is model
    np.testing.assert_allclose(idata.posterior["mu"].mean("draw"), [MEANS] * 2, atol=0.4)


@pytest.mark.slow
def test_inferred_states_keep_their_numbers(no_search):
    options = {"draws": 40, "tune": 60, "chains": 1, "random_seed": 0} | SAMPLING
    model = ns.build_model(series(150), "auto", max_states=8, durations="geometric")
    old = pm.sample(model=model, **options)
    no_search()
    idata, longer = ns.refit(old, series(300), model=model, **options)
    before = ns.most_likely_path(old, model=model).to_numpy()
    assert (ns.most_likely_path(idata, model=longer)[:150] == before).mean() > 0.97
