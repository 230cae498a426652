import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pymc as pm
import pytest
from numba.core import event
from scipy import stats
from threadpoolctl import threadpool_info

import pymc_nshmm as ns
from pymc_nshmm.builder import build_model
from pymc_nshmm.many import sample_many
from pymc_nshmm.upstream.linker import reusing_mode

OPTIONS = dict(
    draws=200,
    tune=100,
    chains=1,
    progressbar=False,
    compute_convergence_checks=False,
    random_seed=1,
)


def true_path(size):
    return np.arange(size) // (3 + size // 10) % 2


def readings(mean, size):
    """One channel about `mean`, and one whose hidden states lie 12 apart around it."""
    centres = mean + np.column_stack([np.zeros(size), 12 * true_path(size) - 6])
    return np.random.default_rng(size).normal(centres)


DATA = {
    name: readings(mean, size)
    for name, mean, size in [("a", -5, 40), ("b", 0.5, 55), ("c", 30, 300), ("d", 7, 90)]
}


def make_build(before=lambda y: None):
    """A closure, which reaches a worker by value as a function from a notebook does."""

    def build(y):
        before(y)
        with pm.Model() as model:
            pm.Normal("y", pm.Normal("mu", y.mean(), 100), 1, observed=y[:, 0])  # for NUTS
            z = ns.MarkovChain("z", [0.5, 0.5], pm.Dirichlet("A", np.ones((2, 2))), shape=len(y))
            pm.Normal("x", pm.Normal("level", y.mean(), 100, shape=2)[z], 1, observed=y[:, 1])
        return model

    return build


def fit_here(datasets, **options):
    with ThreadPoolExecutor(2) as executor:
        return sample_many(make_build(), datasets, executor, **OPTIONS | options)


@pytest.fixture(scope="module")
def expected():
    return fit_here(DATA)


def assert_same_draws(fits, expected):
    assert list(fits) == list(expected)
    for name in expected:
        assert fits[name].posterior.to_dataset().equals(expected[name].posterior.to_dataset())


def assert_posterior(fit, y):
    """The states are so far apart that the path is certain, and the rest is then known."""
    posterior, z = fit.posterior.isel(chain=0), true_path(len(y))
    assert (posterior["z"] == z).all()
    exact = [(posterior["mu"], y[:, 0].mean(), len(y) ** -0.5)]
    for state in range(2):
        own, following = y[z == state, 1], z[1:][z[:-1] == state]
        staying = stats.beta(1 + (following == state).sum(), 1 + (following != state).sum())
        exact.append((posterior["level"][:, state], own.mean(), len(own) ** -0.5))
        exact.append((posterior["A"][:, state, state], staying.mean(), staying.std()))
    for draws, mean, sd in exact:
        # Four standard errors, at 40 effective draws.
        assert abs(draws.mean() - mean) < 4 * sd / 40**0.5
        assert abs(draws.std() / sd - 1) < 4 / 80**0.5


@pytest.mark.slow
def test_each_fit_has_the_posterior_of_its_own_data(expected):
    for name, y in DATA.items():
        assert_posterior(expected[name], y)


def test_new_data_of_another_length_compile_nothing(expected):
    # A length that no earlier run has left in the cache.
    y = readings(100, np.random.default_rng().integers(400, 4000))
    with event.install_recorder("numba:compile") as recorder:
        fits = fit_here([y])
    assert not recorder.buffer
    assert (fits[0].posterior["z"] == true_path(len(y))).mean() > 0.999
    np.testing.assert_allclose(fits[0].posterior["level"].mean("draw")[0], [94, 106], atol=0.5)
    assert abs(fits[0].posterior["mu"].mean() - y[:, 0].mean()) < 0.1


@pytest.mark.slow
def test_reused_code_runs_in_place_operations_in_a_safe_order():
    for size in 20, 30:
        rows, y = np.random.default_rng(size).integers(3, size=(2, size))
        with pm.Model() as model:
            pm.Categorical("y", pm.Dirichlet("p", np.ones((3, 3)))[rows], observed=y)
        logp = model.compile_logp(model.observed_RVs, mode=reusing_mode())
        assert logp(model.initial_point()) == pytest.approx(-size * np.log(3))


def test_draws_depend_on_the_seed_and_the_name_only(expected):
    fits = fit_here({"other": DATA["c"], "c": DATA["c"]})
    assert fits["c"].posterior["mu"].equals(expected["c"].posterior["mu"])
    assert not fits["other"].posterior["mu"].equals(expected["c"].posterior["mu"])
    reseeded = fit_here({"c": DATA["c"]}, random_seed=2)
    assert not reseeded["c"].posterior["mu"].equals(expected["c"].posterior["mu"])


@pytest.mark.parametrize("own_pool", [False, True])
@pytest.mark.slow
def test_a_failure_or_a_crash_loses_no_other_result(expected, own_pool):
    def before(y):
        if len(y) == 1:
            os._exit(1)
        if len(y) == 2:
            raise ValueError("too short")

    datasets = {"crash": np.ones(1), "bad": np.ones(2), "unpicklable": (x for x in []), **DATA}
    with ProcessPoolExecutor(2) as pool, pytest.warns(UserWarning, match="'bad': .*too short"):
        where = {"executor": pool} if own_pool else {"cores": 2}
        fits = sample_many(make_build(before), datasets, **where, **OPTIONS)
    assert list(fits.failures) == ["crash", "bad", "unpicklable"]
    assert_same_draws(fits, expected)
    with pytest.raises(KeyError, match="too short"):
        fits["bad"]


@pytest.mark.slow
def test_a_dask_worker_may_stop_part_way(expected, tmp_path):
    distributed = pytest.importorskip("distributed")
    marker = tmp_path / "held"

    def hold_once(y):
        if len(y) == 300 and not marker.exists():
            (tmp_path / "pid").write_text(str(os.getpid()))
            (tmp_path / "pid").rename(marker)
            time.sleep(120)

    with (
        distributed.LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
        ) as cluster,
        distributed.Client(cluster) as client,
        ThreadPoolExecutor(1) as caller,
    ):
        run = caller.submit(
            sample_many, make_build(hold_once), DATA, client.get_executor(), **OPTIONS
        )
        while not marker.exists() and not run.done():
            time.sleep(0.05)
        pid = int(marker.read_text())
        (worker,) = [child for child in multiprocessing.active_children() if child.pid == pid]
        worker.kill()
        fits = run.result(timeout=100)
    assert not fits.failures, next(iter(fits.failures.values()))
    assert_same_draws(fits, expected)


def test_a_result_that_the_executor_loses_is_fitted_again(expected):
    class LosesOne(ThreadPoolExecutor):
        def submit(self, *job):
            self.submit = super().submit
            return self.submit(int, "lost")

    with LosesOne(1) as executor:
        assert_same_draws(sample_many(make_build(), DATA, executor, **OPTIONS), expected)


@pytest.mark.slow
def test_chain_models_compile_once_and_give_the_same_draws_anywhere():
    rng = np.random.default_rng(0)
    datasets = [rng.normal(np.repeat([0, 6, 0, 6], n), 1) for n in (20, 33, 50)]

    def run(datasets, **where):
        return sample_many(lambda y: build_model(y, 2), datasets, **where, **OPTIONS)

    local = run(datasets, cores=2)
    with ThreadPoolExecutor(1) as executor:
        run(datasets[:1], executor=executor)
        with event.install_recorder("numba:compile") as recorder:
            here = run([*datasets, rng.normal(size=rng.integers(200, 900))], executor=executor)
    assert not recorder.buffer
    for name in range(3):
        assert local[name].posterior.equals(here[name].posterior)


def test_summaries_are_made_on_a_worker_with_one_blas_thread(capsys):
    def summarize(idata, model):
        return idata.posterior.sizes["draw"], {pool["num_threads"] for pool in threadpool_info()}

    fits = fit_here([DATA["a"], DATA["b"]], summarize=summarize, progressbar=True)
    assert fits == {0: (200, {1}), 1: (200, {1})}
    assert "2/2" in capsys.readouterr().out


def test_warnings_come_back_with_the_name():
    with pytest.warns(UserWarning, match="'a': Only 20 samples"):
        fits = fit_here({"a": DATA["a"]}, draws=20)
    assert list(fits.warnings) == ["a"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"build": None}, "build must be a function"),
        ({"datasets": 3}, "mapping or a list"),
        ({"executor": "dask"}, "get_executor"),
        ({"cores": 0}, "at least 1"),
        ({"step": None}, "cannot pass"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        sample_many(**{"build": make_build(), "datasets": DATA} | arguments)
