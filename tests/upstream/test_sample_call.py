"""What a step method learns of the `pm.sample` that runs it."""

import pickle
from types import SimpleNamespace
from typing import ClassVar

import numpy as np
import pymc as pm
import pytest
from pymc.sampling import mcmc
from pymc.step_methods.compound import BlockedStep, Competence, CompoundStep

from pymc_nshmm.upstream import sample_call
from pymc_nshmm.upstream.changes import UpstreamChangedError
from pymc_nshmm.upstream.compound import end_draws_with, samplers_in_cycle
from pymc_nshmm.upstream.sample_call import running_sample_call
from tests.upstream.renaming import rename


class Witness(BlockedStep):
    """Reports its chain's number, and adds one to its variable."""

    name = "witness"
    default_blocked = True
    stats_dtypes_shapes: ClassVar = {"number": (int, []), "lp": (float, [])}

    def __init__(self, vars, model=None, closes=False, **_):
        self._vars = [model.rvs_to_values.get(v, v) for v in vars]
        self.var_names = [v.name for v in vars]
        self.call, self.closes, self.rng = None, closes, np.random.default_rng(0)

    @property
    def vars(self):
        self.call = running_sample_call() or self.call
        return self._vars

    def setup_chain(self, rng, tune, draws):
        self.number = self.call.chain_of(rng) if self.call else 0
        self.cycle = samplers_in_cycle()
        if self.closes:
            end_draws_with(self, lambda point: point)

    def step(self, point):
        point = point | {self.var_names[0]: np.array(max(point.values()) + 1)}
        return point, [{"number": self.number, "lp": float(self.closes)}]


@pytest.fixture
def model():
    with pm.Model() as model:
        pm.Normal("a"), pm.Normal("b")
    return model


def sample(model, step=None, **options):
    step = step or Witness(model.free_RVs, model=model)
    defaults = {"tune": 1, "chains": 3, "cores": 1, "quiet": True}
    return step, pm.sample(4, step=step, model=model, **defaults | options)


def test_outside_a_call_there_is_none():
    def sample():
        return running_sample_call()

    assert sample() is None
    assert sample_call.running_posterior_predictive() is None
    assert sample_call.model_being_assigned() is None
    assert sample_call.variables_with_a_step() == set()


def test_the_record_holds_the_arguments(model):
    options = {"initvals": {"a": 1.0}, "var_names": ["a"], "compute_convergence_checks": False}
    call = sample(model, **options)[0].call
    assert (call.draws, call.tune, call.chains, call.cores) == (4, 1, 3, 1)
    assert {name: getattr(call, name) for name in options} == options
    assert call.stores_in_memory and not call.computes_log_prior
    assert pickle.loads(pickle.dumps(call)).initvals == {"a": 1.0}


def test_calls_with_equal_arguments_are_told_apart(model):
    seen = []
    for _ in range(2):
        sample(
            model, chains=1, random_seed=1, callback=lambda **_: seen.append(running_sample_call())
        )
    assert [seen[0].is_same_call(each) for each in seen] == [True] * 5 + [False] * 5
    assert not seen[0].is_same_call(None)


def used_generator():
    rng = np.random.default_rng(0).spawn(2)[1]
    rng.spawn(5)
    return rng


@pytest.mark.parametrize("seed", [None, 3, [1, 2, 3], used_generator()])
@pytest.mark.parametrize("cores", [1, 2])
@pytest.mark.slow
def test_each_chain_knows_its_number(model, seed, cores):
    steps = [Witness([variable], model=model) for variable in model.free_RVs]
    _, idata = sample(model, steps, random_seed=seed, cores=cores)
    assert (idata.sample_stats["number"] == idata.sample_stats["chain"]).all()
    assert steps[0].call.chain_of(np.random.default_rng(0)) == 0


def test_chains_that_are_seeded_otherwise_are_reported(model, monkeypatch):
    unrelated = SimpleNamespace(spawn=lambda n: [np.random.default_rng(k) for k in range(n)])
    monkeypatch.setattr(mcmc, "get_random_generator", lambda seed: unrelated)
    with pytest.warns(UserWarning, match="spawned from `random_seed`, which pymc 6"):
        sample(model)


def test_a_private_name_may_change(model, monkeypatch):
    rename(monkeypatch, pm.sample, "rngs")
    assert sample(model)[1].sample_stats["number"][:, 0].values.tolist() == [0, 1, 2]


@pytest.mark.parametrize("name", ["initvals", "var_names", "random_seed", "trace", "kwargs"])
def test_a_renamed_argument_is_named(model, monkeypatch, name):
    rename(monkeypatch, pm.sample, name)
    message = f"`{name}` in `sample`, which pymc {pm.__version__} does not have. Upgrade"
    with pytest.raises(UpstreamChangedError, match=message):
        sample(model)


@pytest.mark.parametrize("renamed", [False, True])
def test_competence_sees_the_model_and_the_steps_given(model, monkeypatch, renamed):
    seen = []

    class Asked(Witness):
        @staticmethod
        def competence(var, has_grad):
            seen.append((sample_call.model_being_assigned(), sample_call.variables_with_a_step()))
            return Competence.IDEAL

    if renamed:
        rename(monkeypatch, mcmc.assign_step_methods, "model")
    monkeypatch.setattr(mcmc, "STEP_METHODS", [Asked])
    step = Witness([model["a"]], model=model)
    sample(model, step)
    mcmc.assign_step_methods(model, [step])
    assert seen == [(model, {model.rvs_to_values[model["a"]]})] * 2


def test_the_cycle_is_entered_after_the_closing_step(model):
    first = Witness([model["a"]], model=model, closes=True)
    second = Witness([model["b"]], model=model)
    _, idata = sample(model, [CompoundStep([first]), second])
    assert first.cycle == [first, second]
    assert (idata.posterior["a"] == idata.posterior["b"] + 1).all()
    assert (idata.sample_stats["lp"] == 1).all()
    assert sample(model)[0].cycle == []


def test_a_compound_step_without_setup_chain_is_reported(monkeypatch):
    monkeypatch.delattr(CompoundStep, "setup_chain")
    with pytest.raises(UpstreamChangedError, match=r"CompoundStep\.setup_chain"):
        samplers_in_cycle()
