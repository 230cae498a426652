"""The move of non-conjugate parameters: its density, its exactness, and who samples what."""

import copy
from itertools import product

import cloudpickle
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pymc.sampling.mcmc import assign_step_methods
from pytensor.compile.ops import wrap_py
from pytensor.link.numba.dispatch.basic import numba_funcify_ensure_cache
from scipy import stats
from scipy.special import logsumexp

import pymc_nshmm as ns
from pymc_nshmm.randomness import Randomness
from pymc_nshmm.spec.evaluate import compile_values, evaluate
from pymc_nshmm.step.moves.sweeps import MOST_SWEEPS, sweeps_to_mix
from pymc_nshmm.step.starts.alignment import Pivot
from pymc_nshmm.upstream.precompile import as_chains_receive
from tests.step.exact import assert_averages, make_step, point_at

pytestmark = pytest.mark.usefixtures("interpreted")

Y, X = np.array([-0.8, 0.1, 0.9, 1.1]), np.array([0.5, -1.0, 2.0, -0.3])
QUIET = {"random_seed": 0, "quiet": True, "compute_convergence_checks": False, "cores": 1}
BRIEF = QUIET | {"draws": 3, "tune": 0, "chains": 1, "semi_markov_gibbs": {"search": False}}


def everything():
    """`log_odds`, a hierarchy, an angle, moving bounds, a sparse prior and a discrete parameter."""
    with pm.Model() as model:
        slope, rate = pm.Normal("slope", shape=2), pm.Gamma("rate", 2, 1, shape=2)
        pi, known = pm.Dirichlet("pi", [0.3, 1.0]), [-1, -1, 1, -1]
        stays, shifts = pm.Poisson.dist(rate), X[:, None] * slope
        z = ns.SemiMarkovChain("z", pi, 1 - np.eye(2), stays, log_odds=shifts, known_states=known)
        tau = pm.HalfNormal("tau")
        mu = pm.Normal("b0") + tau * pm.Normal("raw", shape=2) + pm.Bernoulli("k", 0.3)
        pm.Normal("y", mu[z], 1 + pm.Uniform("extra", 0, tau), observed=Y)
        pm.VonMises("turn", pm.VonMises("heading", 3, 1, shape=2)[z], 0.5, observed=2 * Y)
        pm.Poisson("count", pm.Gamma("events", 0.4, 1, shape=2)[z], observed=[0, 0, 1, 0])
    return model


def names(variables):
    return {variable.name for variable in variables}


def test_the_density_is_pymcs_summed_over_paths():
    model, rng = everything(), np.random.default_rng(0)
    step = make_step(model)
    density, target = step.hamiltonian.density, step.target
    assert names(model.free_RVs) - names(density.variables) == {"z", "k", "pi", "events"}
    assert names(step.others) == {"k"}
    values = target.conjugacy.example | {"k": np.array(1), "events": np.array([0.2, 0.9])}
    given, point = density.given(values), point_at(step, **values)
    logp, gaps = compile_values([model.logp()], model.value_vars, jit=False), []
    for x in rng.normal(size=(3, density.layout.size)):
        point |= density.layout.unflatten(x)
        paths = product(range(2), repeat=len(Y))
        joint = [logp(point | {"z": np.array(path)})[0] for path in paths]
        gaps.append(logsumexp(joint) - given(x).log_density)
    np.testing.assert_allclose(gaps, gaps[0], atol=1e-9)
    slopes = [given(x + h).log_density - given(x - h).log_density for h in 1e-5 * np.eye(x.size)]
    np.testing.assert_allclose(given(x).gradient, np.array(slopes) / 2e-5, atol=1e-6)


def test_the_move_keeps_parameters_and_path_jointly():
    """Draws from the prior, each kept with the chance of its readings, are from the posterior."""
    with pm.Model() as model:
        slope, sigma = pm.Normal("slope", 0, 1.5), pm.LogNormal("sigma", 0, 0.7)
        shifts = (slope * X[:3])[:, None] * np.ones(2)
        z = ns.MarkovChain("z", [0.5, 0.5], np.full((2, 2), 0.5), log_odds=shifts)
        pm.Normal("y", pt.constant([0.0, 1.0])[z], sigma, observed=Y[1:])
    rng, n = np.random.default_rng(0), 150_000
    slopes, sigmas = rng.normal(0, 1.5, n), rng.lognormal(0, 0.7, n)
    switches = rng.logistic(size=(n, 3)) < slopes[:, None] * X[:3] * [0, 1, 1]
    paths = switches.cumsum(axis=1) % 2
    likelihoods = stats.norm.pdf(Y[1:], paths, sigmas[:, None]).prod(axis=1)
    kept = np.flatnonzero(rng.random(n) * likelihoods.max() < likelihoods)[:600]
    assert len(kept) == 600

    step, changes = make_step(model), []
    move, target, random = step.hamiltonian, step.target, Randomness.of(rng)
    move.sampler.max_treedepth, move.sampler.step_size = 2, 0.6

    def features(state):
        values, z = target.values(state), state.path
        slope, spread = values["slope"], np.log(values["sigma"])
        together = [slope * (z[1] != z[2]), spread * np.abs(Y[1:] - z).sum()]
        return np.array([*z, slope, slope**2, spread, spread**2, *together])

    for k in kept:
        values = {"slope": slopes[k], "sigma": sigmas[k], "z": paths[k].astype(z.dtype)}
        state = target.new_state({name: np.asarray(x) for name, x in values.items()})
        after = move(state, random).state
        changes.append(features(after) - features(state))
    assert_averages(changes, 0)
    assert np.any(changes, axis=1).mean() > 0.8
    assert np.any(np.array(changes)[:, :3], axis=1).mean() > 0.15
    rebuilt = target.new_state(target.values(after))
    np.testing.assert_allclose(after.log_emissions, rebuilt.log_emissions)
    np.testing.assert_allclose(after.chain.log_odds, rebuilt.chain.log_odds)


def test_stats_and_point_describe_the_draw_whatever_else_moves():
    model = everything()
    step = make_step(model, moves=["path", "swap"], sweeps=2)
    step.hamiltonian.sampler.max_treedepth = 1
    point, densities = point_at(step), [model.logp(), model.logp(jacobian=False)]
    for k in range(6):
        point, [statistics] = step.step(point | {"k": np.array(k % 2)})
        assert statistics.keys() == step.stats_dtypes_shapes.keys()
        expected = np.array(evaluate(densities, point))
        assert [statistics["lp"], statistics["log_joint"]] == pytest.approx(expected)


def small(mean=lambda mu: mu):
    with pm.Model() as model:
        z = ns.MarkovChain("z", [0.5, 0.5], np.full((2, 2), 0.5), shape=len(Y))
        mu = mean(pm.Normal("mu", [-1, 1]))
        pm.Normal("y", mu[z], pm.HalfNormal("sigma"), observed=Y)
    return model


@pytest.mark.parametrize("draws", [8, 16], ids=["while tuning", "afterwards"])
def test_the_sampling_state_repeats_the_draws(draws):
    model = small()
    step, other = make_step(model), make_step(model)
    step.setup_chain(np.random.default_rng(0), 14, 10)
    point = point_at(step)
    for _ in range(draws):
        point, _ = step.step(point)
    other.sampling_state, same = step.sampling_state, copy.deepcopy(point)
    for _ in range(8):
        (point, statistics), (same, again) = step.step(point), other.step(same)
        np.testing.assert_equal([same, again], [point, statistics])


def test_renumbering_starts_the_tuning_again(monkeypatch):
    step = make_step(small())
    step.setup_chain(np.random.default_rng(0), 12, 1)
    point = step.start(point_at(step))
    target = step.target

    def swap_when_due(state, draw, due):
        swapped = target.symmetry.permute(target.values(state), [1, 0])
        return target.with_values(state, swapped) if draw == due else None

    monkeypatch.setattr(step.alignment, "record", swap_when_due)
    for _ in range(8):
        point, _ = step.step(point)
    sampler = step.hamiltonian.sampler
    assert (sampler.metric, sampler.tune, sampler.tuned) == (None, 4, 0)
    np.testing.assert_equal(point["mu"], step.target.values(step.state)["mu"])


def test_no_renumbering_comes_too_late_to_learn_the_metric_again(monkeypatch):
    step = make_step(small())
    step.setup_chain(np.random.default_rng(0), 12, 1)
    point = step.start(point_at(step))
    step.alignment.pivot = Pivot(step.state.path)
    monkeypatch.setattr(step.target.symmetry, "best_order", lambda matches: [1, 0])
    for _ in range(12):
        point, _ = step.step(point)
    sampler = step.hamiltonian.sampler
    assert sampler.metric is not None and sampler.tuned == 4


def test_options_for_nuts_reach_the_move_or_else_pymcs_own():
    with small():
        step = ns.SemiMarkovGibbs(search=False)
        options = {"target_accept": 0.95, "nuts": {"max_treedepth": 1}}
        idata = pm.sample(3, tune=0, chains=1, step=step, **options, **QUIET)
        assert step.hamiltonian.sampler.target_accept == 0.95
        assert (idata.sample_stats["tree_depth"] == 1).all()
        assert idata.sample_stats["diverging"].dims == ("chain", "draw")
        assert "max_energy_error" not in pm.sample(target_accept=0.9, **BRIEF).sample_stats
        assert "max_energy_error" in pm.sample(nuts={"step_scale": 0.1}, **BRIEF).sample_stats


@pytest.mark.parametrize(("option", "value"), [("target_accept", 95), ("max_treedepth", 0)])
def test_impossible_options_for_nuts_are_refused(option, value):
    with pytest.raises(ValueError, match=f"`{option}` must"):
        pm.sample(model=small(), nuts={option: value}, **BRIEF)


def test_a_variable_that_another_step_has_is_left_to_it():
    with small() as model:
        step = ns.SemiMarkovGibbs(search=False)
        steps = [pm.NUTS([model["sigma"]], max_treedepth=2), step]
        idata = pm.sample(3, tune=0, chains=1, step=steps, **QUIET)
    assert names(step.owned) == {"z", "mu"}
    assert idata.sample_stats["diverging"].dims == ("chain", "draw")


def test_a_parameter_with_no_gradient_goes_to_another_sampler():
    cube = wrap_py(itypes=[pt.dvector], otypes=[pt.dvector])(lambda x: x**3)
    model = small(lambda mu: cube(pt.as_tensor(mu).astype("float64")))
    selected = assign_step_methods(model)[1]
    assert names(selected[ns.SemiMarkovGibbs]) == {"z", "sigma_log__"}
    idata = pm.sample(model=model, nuts={"max_treedepth": 2}, **BRIEF)
    assert all(np.ptp(idata.posterior[name].values) > 0 for name in ["mu", "sigma"])


def test_a_latent_variable_per_step_stays_with_its_parameters():
    with pm.Model() as model:
        z = ns.MarkovChain("z", [0.5, 0.5], np.full((2, 2), 0.5), shape=len(Y))
        pm.Normal("y", pm.Normal("x", 1.0 * z, pm.HalfNormal("sigma")), observed=Y)
    assert names(assign_step_methods(model)[1][pm.NUTS]) == {"x", "sigma_log__"}


def test_many_conjugate_parameters_stay_out_unless_they_share_a_mean():
    with pm.Model() as model:
        z = ns.MarkovChain("z", [0.5, 0.5], pm.Dirichlet("A", np.ones((2, 2))), shape=len(Y))
        slopes = pm.Normal("b0", shape=2) + pm.HalfNormal("tau") * pm.Normal("raw", shape=2)
        pm.Normal("y", slopes[z] * X, observed=Y)
        pm.Categorical("symbol", pm.Dirichlet("B", np.ones((2, 40)))[z], observed=[0, 1, 2, 3])
    assert names(make_step(model).hamiltonian.density.variables) == {"b0", "tau", "raw"}


@pytest.mark.parametrize("move", ["site", "segment"])
def test_local_moves_are_refused_under_log_odds(move):
    with pytest.raises(ValueError, match="log_odds"):
        make_step(everything(), moves=[move])


def test_sweeps_rise_with_the_autocorrelation_of_tuning():
    noise = np.random.default_rng(0).normal(size=(400, 5))
    assert sweeps_to_mix(np.c_[noise, np.ones(400)]) <= 2
    assert 3 <= sweeps_to_mix(np.repeat(noise, 4, axis=0)[:400]) < MOST_SWEEPS
    assert sweeps_to_mix(noise.cumsum(axis=0)) == MOST_SWEEPS


@pytest.mark.parametrize(("width", "sweeps"), [(32, MOST_SWEEPS), (300_000, 2), (10**7, 1)])
def test_tuning_chooses_fewer_sweeps_where_they_are_dear(width, sweeps):
    step = make_step(small())
    step.setup_chain(np.random.default_rng(0), 300, 1)
    step.start(point_at(step))
    step._late_draws = list(np.random.default_rng(0).normal(size=(200, 3)).cumsum(axis=0))
    step._draw, step.state.scratch.width[0] = 300, width
    step._tune(step.state)
    assert step.sweeps == sweeps


def test_log_odds_make_the_chain_non_conjugate_but_for_its_first_state():
    conjugate = names(make_step(everything()).target.conjugacy.variables)
    assert conjugate == {"pi", "events"}


def test_chains_in_other_processes_find_the_code_in_the_cache():
    x = pt.dmatrix("x")
    steps = pt.constant(np.ones((2, 3))[:, :0])
    function = as_chains_receive(pm.compile([x], pt.concatenate([x, steps], axis=1)))
    sent = cloudpickle.loads(cloudpickle.dumps(function, protocol=-1))
    here, there = (numba_funcify_ensure_cache(f.maker.fgraph)[1] for f in (function, sent))
    assert here == there is not None
