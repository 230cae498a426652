"""What a user meets in a plain `pm.sample()`: modes, labels, initial values and warnings."""

import logging
import warnings

import arviz as az
import numpy as np
import pymc as pm
import pytest
from pymc.distributions.transforms import ordered
from scipy import stats
from scipy.optimize import linear_sum_assignment

import pymc_nshmm as ns
from pymc_nshmm.step import storage
from pymc_nshmm.step.starts.labellings import agreement
from pymc_nshmm.step.starts.search import Search

QUICK = {"draws": 100, "tune": 60, "chains": 2, "cores": 1, "progressbar": False, "random_seed": 1}
UNCHECKED = QUICK | {"compute_convergence_checks": False}


def simulate(rates, steps, rng, weights=None):
    n = len(rates)
    masses = stats.poisson.pmf(np.arange(1, 101), np.array(rates)[:, None])
    weights = (1 - np.eye(n)) / (n - 1) if weights is None else weights
    return ns.Chain(np.ones(n) / n, weights, masses / masses.sum(1)[:, None]).simulate(steps, rng)


def experiment(seed):
    """The paper's second."""
    rng = np.random.default_rng(seed)
    path = simulate([10, 20, 35], 500, rng, [[0, 0.2, 0.8], [0.8, 0, 0.2], [0.2, 0.8, 0]])
    return path, np.where(rng.random(500) < 0.6, path, (path + rng.integers(1, 7, 500)) % 7)


def papers_model(y, n=3, cap=100, concentration=1.0, **chain):
    with pm.Model() as model:
        initial = pm.Dirichlet("pi", np.ones(n))
        weights = ns.TransitionWeights("W", 1 - np.eye(n))
        durations = pm.Poisson.dist(pm.Gamma("eps", alpha=2, beta=0.1, shape=n))
        symbols = pm.Dirichlet("B", np.full((n, 7), concentration))
        z = ns.SemiMarkovChain(
            "z", initial, weights, durations, max_duration=cap, shape=len(y), **chain
        )
        pm.Categorical("y", symbols[z], observed=y)
    return model


def accuracy(idata, truth):
    """Of each chain's most frequent states, under one matching of labels for all."""
    paths, n = (
        idata.posterior["z"].to_numpy(),
        max(idata.posterior["z"].max().item(), truth.max()) + 1,
    )
    modes = stats.mode(paths, axis=1).mode
    matches = np.array([agreement(truth, mode, n) for mode in modes])
    rows, columns = linear_sum_assignment(matches.sum(axis=0), maximize=True)
    return matches[:, rows, columns].sum(axis=1) / len(truth)


def with_path(model):
    """The `var_names` that store a built model's path too."""
    return [variable.name for variable in model.free_RVs]


def worst_rhat(idata):
    parameters = idata.posterior.to_dataset().drop_vars("z", errors="ignore")
    with np.errstate(all="ignore"):  # an entry that cannot vary has none
        return np.nanmax(np.concatenate(list(az.rhat(parameters).data_vars.values()), axis=None))


def said(caplog):
    return " ".join(r.getMessage() for r in caplog.records if r.levelno >= logging.WARNING)


def test_a_default_run_finds_the_mode_in_one_labelling_and_says_nothing(caplog):
    truth, y = experiment(0)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        idata = pm.sample(model=papers_model(y), chains=4, progressbar=False, random_seed=0)
    assert not [w for w in caught if issubclass(w.category, RuntimeWarning | UserWarning)]
    assert not said(caplog) and "rhat" not in caplog.text
    assert worst_rhat(idata) < 1.01 and accuracy(idata, truth).min() > 0.9
    stays = (np.diff(idata.posterior["z"]) != 0).sum(axis=-1) + 1
    np.testing.assert_array_equal(idata.sample_stats["n_stays"], stays)
    assert 0.9 < idata.sample_stats["duration_acceptance"].mean() < 1


@pytest.mark.parametrize("context", ["fork", "spawn"])
@pytest.mark.slow
def test_the_same_draws_on_one_core_or_two(context):
    model = papers_model(experiment(1)[1], n=2)
    one = pm.sample(model=model, **UNCHECKED)
    two = pm.sample(model=model, mp_ctx=context, **UNCHECKED | {"cores": 2})
    assert one.posterior.to_dataset().equals(two.posterior.to_dataset())
    assert (one.posterior["eps"][0] != one.posterior["eps"][1]).all()


@pytest.mark.slow
def test_initial_values_choose_the_labels_and_far_modes_are_reported(caplog):
    truth, y = experiment(0)
    symbols = np.full((3, 7), 0.4 / 6) + np.eye(3, 7) * (0.6 - 0.4 / 6)
    orders = [[2, 0, 1], [0, 2, 1]]
    starts = [{"B": symbols[order]} for order in orders]
    idata = pm.sample(model=papers_model(y), initvals=starts, **UNCHECKED)
    assert idata.posterior["B"].mean("draw").argmax("B_dim_1").to_numpy().tolist() == orders
    assert not said(caplog)

    starts = [{"z": np.arange(500) % 3}, {"z": truth}]
    step = {"moves": ["segment"]}
    pm.sample(
        model=papers_model(y), initvals=starts, semi_markov_gibbs=step, **UNCHECKED | {"cores": 2}
    )
    assert "different modes" in said(caplog) and "chain=[1]" in said(caplog)


def test_known_states_fix_the_labels():
    truth, y = experiment(0)
    relabelled = np.array([1, 2, 0])[truth]
    known = np.where(np.arange(500) % 50 == 25, relabelled, -1)
    paths = pm.sample(model=papers_model(y, known_states=known), **UNCHECKED).posterior["z"]
    assert (paths[..., known >= 0] == known[known >= 0]).all()
    assert (paths == relabelled).mean(["draw", "z_dim_0"]).min() > 0.88


def test_a_stay_longer_than_the_cap(caplog):
    y = np.repeat([0, 1, 0, 1, 0, 1], [18, 9, 45, 8, 19, 10])
    paths = pm.sample(model=papers_model(y, n=2, cap=20), **UNCHECKED).posterior["z"].to_numpy()
    assert "press on the cap of 20" in said(caplog)
    assert np.lib.stride_tricks.sliding_window_view(paths, 21, axis=-1).std(axis=-1).min() > 0


def test_spare_states_and_tiny_concentrations():
    truth = simulate([15, 25], 400, np.random.default_rng(0))
    idata = pm.sample(model=papers_model(truth, n=5, concentration=0.01), **UNCHECKED)
    assert all(np.isfinite(draws).all() for draws in idata.posterior.data_vars.values())
    assert np.isfinite(idata.sample_stats["log_joint"]).all()


def test_states_that_trade_labels_are_reported(caplog):
    pm.sample(model=papers_model(np.repeat([0, 1], 4), n=2), **UNCHECKED | {"draws": 600})
    assert "traded labels" in said(caplog)


@pytest.mark.slow
def test_two_states_beside_nuts():
    rng = np.random.default_rng(0)
    truth = simulate([15, 25], 300, rng)
    model = ns.build_model(rng.normal(5.0 * truth), 2, durations="lognormal")
    idata = pm.sample(model=model, var_names=with_path(model), **UNCHECKED)
    assert "diverging" in idata.sample_stats and accuracy(idata, truth).min() > 0.98


def three_levels(mean, **chain):
    rng = np.random.default_rng(0)
    truth = simulate([10, 15, 20], 200, rng)
    weights, durations = ns.TransitionWeights("W", 1 - np.eye(3)), pm.Poisson.dist([15] * 3)
    z = ns.SemiMarkovChain("z", np.ones(3) / 3, weights, durations, shape=200)
    sigma = pm.math.sqrt(pm.InverseGamma("variance", 2, 2, **chain))
    pm.Normal("y", mean[z], sigma, observed=rng.normal(50 + 10.0 * truth, 2))
    return truth


@pytest.mark.parametrize(
    ("mean", "variance"),
    [
        (lambda: pm.Normal("mean", 60, 20, shape=3), {"initval": 4.0}),
        (lambda: pm.Normal("mean", 60, 20, shape=3, initval=[55, 60, 65]), {}),
        (lambda: pm.math.stack([pm.Normal(name, 60, 20) for name in "abc"]), {}),
        (lambda: pm.Normal("mean", 60, 20, shape=3, transform=ordered, initval=[-1, 0, 1]), {}),
    ],
    ids=["unrelated initval", "rough initval", "a variable per state", "ordered"],
)
@pytest.mark.slow
def test_one_mode_and_one_labelling_however_the_means_are_written(mean, variance, caplog):
    with pm.Model():
        truth = three_levels(mean(), **variance)
        idata = pm.sample(**UNCHECKED | {"chains": 4})
    assert accuracy(idata, truth).min() > 0.98 and not said(caplog)


def test_a_step_built_by_hand_serves_several_calls(caplog):
    with pm.Model():
        three_levels(pm.Normal("mean", 60, 20, shape=3))
        step = ns.SemiMarkovGibbs()
        for start in ([70, 60, 50], [60, 50, 70]):
            idata = pm.sample(step=step, initvals={"mean": start}, **UNCHECKED)
            np.testing.assert_allclose(idata.posterior["mean"].mean("draw"), [start] * 2, atol=1)
    # A loop of the user's own owes nothing to the last call's `initvals`.
    np.testing.assert_allclose(first_draw(step, 0)["mean"], [50, 60, 70], atol=1.5)
    assert not said(caplog)


@pytest.mark.slow
def test_a_step_built_by_hand_takes_each_chains_initvals_to_a_new_process():
    starts = [[70, 60, 50], [60, 50, 70]]
    options = UNCHECKED | {"cores": 2, "mp_ctx": "spawn", "initvals": [{"mean": x} for x in starts]}
    with pm.Model():
        three_levels(pm.Normal("mean", 60, 20, shape=3))
        idata = pm.sample(step=ns.SemiMarkovGibbs(), **options)
    np.testing.assert_allclose(idata.posterior["mean"].mean("draw"), starts, atol=1)


def first_draw(step, seed, **changes):
    """Of a chain in a loop of the user's own."""
    step.setup_chain(np.random.default_rng(seed), 0, 1)
    return step.step(step.model.initial_point(random_seed=0) | changes)[0]


@pytest.fixture
def searches(monkeypatch):
    """The searches that have run in this process."""
    runs, run = [], Search.run
    monkeypatch.setattr(Search, "run", lambda search: runs.append(search) or run(search))
    return runs


def test_chains_search_and_number_their_states_alike_outside_pm_sample(searches):
    with pm.Model():
        truth = three_levels(pm.Normal("mean", 60, 20, shape=3))
        step, other = ns.SemiMarkovGibbs(sweeps=1), ns.SemiMarkovGibbs(sweeps=1)
        unsearched = ns.SemiMarkovGibbs(sweeps=1, search=False)
    assert step.vars and not searches
    for seed in range(4):
        assert (first_draw(step, seed)["z"] == truth).mean() > 0.97
    assert len(searches) == 1
    np.testing.assert_equal(first_draw(other, 3), first_draw(step, 3))
    searches.clear()
    assert (first_draw(unsearched, 0)["z"] == truth).mean() < 0.9 and not searches


def test_an_initval_in_the_model_numbers_the_states_outside_pm_sample():
    with pm.Model():
        three_levels(pm.Normal("mean", 60, 20, shape=3, initval=[70, 50, 60]))
        point = first_draw(ns.SemiMarkovGibbs(), 0)
    np.testing.assert_allclose(point["mean"], [70, 50, 60], atol=1.5)


def test_a_first_point_may_allow_data_that_the_default_rules_out():
    with pm.Model():
        z = ns.MarkovChain("z", [0.5, 0.5], np.full((2, 2), 0.5), shape=6)
        top = pm.Exponential("top", 1, shape=2)
        pm.Uniform("y", 0, top[z], observed=np.linspace(0.1, 3, 6))
        point = first_draw(ns.SemiMarkovGibbs(), 0, top_log__=np.log([4.0, 5.0]))
    assert np.exp(point["top_log__"]).max() > 3


@pytest.mark.parametrize("by_hand", [False, True])
@pytest.mark.slow
def test_the_search_runs_once_before_the_chains_part(by_hand, searches):
    with pm.Model():
        three_levels(pm.Normal("mean", 60, 20, shape=3))
        for cores in (1, 2):
            searches.clear()
            step = ns.SemiMarkovGibbs() if by_hand else None
            pm.sample(step=step, **UNCHECKED | {"draws": 2, "tune": 0, "cores": cores})
            assert len(searches) == 1


def test_weights_with_nothing_free_never_go_to_nuts():
    with pm.Model():
        weights = ns.TransitionWeights("W", 1 - np.eye(2))
        z = ns.SemiMarkovChain("z", "stationary", weights, pm.Poisson.dist([3, 4]), shape=4)
        pm.Normal("y", 9.0 * z, observed=[0, 0, 9, 9])
        assert (pm.sample(**UNCHECKED).posterior["z"] == [0, 0, 1, 1]).all()


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"y": [0, 1, 7, 2]}, {}, "step 2"),
        ({"y": [0, -1, 1, 2]}, {}, "step 1"),
        (
            {"y": [0, 1, 1, 1], "cap": 2, "known_states": [1, 1, 1, -1]},
            {},
            "known_states.* step.* 2",
        ),
        ({}, {"initvals": {"z": [0, 1, 3, 0]}}, "`initvals`"),
        ({}, {"semi_markov_gibbs": {"moves": ["jump"]}}, "`moves`"),
        ({}, {"semi_markov_gibbs": {"sweeps": 0}}, "`sweeps`"),
    ],
)
def test_errors(change, options, message):
    with pytest.raises(ValueError, match=message):
        pm.sample(model=papers_model(**{"y": [0, 1, 1, 2]} | change), **UNCHECKED | options)


def test_storing_a_long_path_is_announced_or_refused(caplog, monkeypatch):
    model = papers_model(experiment(0)[1])
    monkeypatch.setattr(storage, "LONG_PATH", 500)
    pm.sample(model=model, **QUICK | {"draws": 1, "tune": 0})
    assert "var_names=['pi', 'W', 'eps', 'B']" in said(caplog)
    with pytest.raises(MemoryError, match=r"needs 16000\.\d GB.*var_names"):
        pm.sample(model=model, **QUICK | {"draws": 10**9})
    caplog.clear()
    pm.sample(model=model, var_names=["eps"], **QUICK | {"draws": 1, "tune": 0})
    assert "var_names" not in said(caplog)


def test_an_interrupt_returns_the_draws_so_far():
    def interrupt(trace, draw):
        if draw.draw_idx == 99:
            raise KeyboardInterrupt

    idata = pm.sample(
        model=papers_model(experiment(0)[1]), callback=interrupt, **UNCHECKED | {"chains": 1}
    )
    assert idata.posterior.sizes["draw"] == 40


@pytest.mark.slow
def test_units_and_flat_stretches():
    rng = np.random.default_rng(0)
    truth = simulate([15, 25], 600, rng)
    y = rng.normal(4.0 * truth).astype(np.float32)
    far = y + np.float32(1e6)
    runs = [y, y.astype(float) * 1e6 - 3e7, far, far.astype(float) - 1e6]
    models = [ns.build_model(each, 2) for each in runs]
    paths = [ns.most_likely_path(pm.sample(model=m, **UNCHECKED), model=m) for m in models]
    np.testing.assert_array_equal(paths[0], paths[1])
    np.testing.assert_array_equal(paths[2], paths[3])
    assert (paths[0] == truth).mean() > 0.98

    y[200:400] = 1.5
    idata = pm.sample(model=ns.build_model(y, 3), **UNCHECKED)
    assert idata.posterior["y_variance"].min() > 1e-4 and worst_rhat(idata) < 1.2


@pytest.mark.slow
@pytest.mark.parametrize("n_states", ["paper", 3, 6, 10])
def test_default_runs_converge_in_the_true_mode(n_states):
    good = 0
    for seed in range(100, 120):
        if n_states == "paper":
            truth, y = experiment(seed)
            model = ns.build_model(np.array(list("abcdefg"))[y], 3)
        else:
            rng = np.random.default_rng(seed)
            truth = simulate(rng.uniform(8, 40, n_states), 300 * n_states, rng)
            model = ns.build_model(rng.normal(2.0 * truth), n_states)
        defaults = {"chains": 4, "progressbar": False, "compute_convergence_checks": False}
        idata = pm.sample(model=model, random_seed=seed, var_names=with_path(model), **defaults)
        good += worst_rhat(idata) < 1.05 and accuracy(idata, truth).min() > 0.88
    print(f"{n_states}: {good} of 20")
    assert good >= 19
