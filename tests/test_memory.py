"""What memory cannot hold is refused at once, with its size and the remedy, under a real cap."""

import gc
import json
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pymc as pm
import pytensor
import pytest

import pymc_nshmm as ns
from pymc_nshmm import memory
from pymc_nshmm.kernels.fast.memory import require_room_to_widen
from tests.cases import chain_of
from tests.kernels.problems import make_problem
from tests.posterior.tiny import trace

ROOM = 600e6
FLIP = 1 - np.eye(2)
SHORT = {"draws": 2, "tune": 0, "chains": 1, "quiet": True, "compute_convergence_checks": False}


def written(steps, per_step=False, y=None, **chain):
    """With `per_step`, each step has durations of its own."""
    rates = np.full((steps, 2) if per_step else 2, 5.0)
    chain |= {"group": np.arange(steps)} if per_step else {"shape": steps}
    with pm.Model() as model:
        z = ns.SemiMarkovChain("z", [0.5, 0.5], FLIP, pm.Poisson.dist(rates), **chain)
        y = 9.0 * (np.arange(steps) // 5 % 2) if y is None else y
        pm.Normal("y", pm.Normal("mu", shape=2)[z], observed=y)
    return model


def by_step(steps, method):
    chain = chain_of(written(steps, per_step=True)["z"])
    return getattr(chain, method)(9.0 * np.eye(2)[np.arange(steps) // 5 % 2])


def many_subjects():
    """Tables as wide as the one long sequence would take 1 GB."""
    lengths = np.r_[10_000, np.full(999, 5)]
    durations, group = pm.Poisson.dist(np.full((1000, 2), 5.0)), np.arange(1000).repeat(lengths)
    path = ns.SemiMarkovChain.dist([1, 0], FLIP, durations, lengths=lengths, group=group)
    chain_of(path).smooth(np.zeros((len(group), 2)))


def long_stays_of_many_subjects():
    """The first tables fit, and the pass then finds them too narrow."""
    lengths = np.r_[10_000, np.full(999, 5)]
    durations, group = pm.Poisson.dist(np.full((1000, 2), 9e3)), np.arange(1000).repeat(lengths)
    path = ns.SemiMarkovChain.dist([1, 0], FLIP, durations, lengths=lengths, group=group)
    chain_of(path).log_likelihood(np.zeros((len(group), 2)))


def wide_readings():
    with pm.Model() as model:
        z = ns.MarkovChain("z", [1, 0], FLIP, shape=3)
        logits = pm.Normal("mu", shape=2)[:, None] * np.linspace(0, 1, 100)
        x = pm.Data("x", np.ones(3))
        pm.Categorical("y", logit_p=logits[z] * x[:, None], observed=[0, 1, 2])
    ns.forecast(trace(mu=[[0.0, 1]] * 1000), 1000, future={"x": np.ones(1000)}, model=model)


def plain(method, *arguments):
    return getattr(ns.Chain([1, 0], FLIP, np.full((2, 4), 0.25)), method)(*arguments)


def tool(function, model, draws=2, **options):
    return function(trace(mu=[[0.0, 9]] * draws), model=model, progressbar=False, **options)


def marginal_logp(steps, **chain):
    logp = ns.marginalize(written(steps, per_step=True, **chain)).compile_logp()
    return logp({"mu": np.array([0.0, 9])})


def compiled_draw():
    steps = pytensor.shared(np.int64(4))
    durations = pm.Poisson.dist([5.0, 5])
    path = ns.SemiMarkovChain.dist([1, 0], FLIP, durations, shape=(steps,))
    draw = pm.compile([], path, mode="NUMBA")
    assert draw().shape == (4,)
    steps.set_value(np.int64(10**7))
    draw()


def local_moves():
    model = written(4000, per_step=True, known_states=np.arange(4000) // 5 % 2)
    pm.sample(model=model, semi_markov_gibbs={"moves": ["site"]}, **SHORT)


def one_missing_reading():
    model = written(20_000, y=np.r_[np.nan, np.zeros(19_999)])
    pm.sample(model=model, **SHORT | {"draws": 3000})


TABLES = "stay lengths each, needs .* `max_duration`"
REFUSED = {
    "likelihood": (lambda: plain("log_likelihood", np.zeros((10**7, 2))), "10,000,000 steps"),
    "smoother": (lambda: plain("smooth", np.zeros((7 * 10**6, 2))), "in parts"),
    "path": (lambda: plain("sample_path", np.zeros((10**7, 2))), "in parts"),
    "simulate": (lambda: plain("simulate", 10**11), "needs 1600.0 GB.* in parts"),
    "first tables": (lambda: by_step(50_000, "filter"), "100,000 tables of 256 " + TABLES),
    "wider tables": (long_stays_of_many_subjects, "2,000 tables of 8,192 " + TABLES),
    "viterbi": (lambda: by_step(4000, "viterbi"), "8,000 tables of 4,000 " + TABLES),
    "compiled draw": (compiled_draw, "10,000,000 stay lengths"),
    "prior predictive": (lambda: pm.sample_prior_predictive(1, written(4000, True)), TABLES),
    "sample": (lambda: pm.sample(model=written(50_000, True), **SHORT), TABLES),
    "local moves": (local_moves, TABLES),
    "imputed series": (one_missing_reading, r"'y'.*var_names=\['mu'\]"),
    "marginalize": (lambda: marginal_logp(50_000), TABLES),
    "state_probabilities": (lambda: tool(ns.state_probabilities, written(50_000, True)), TABLES),
    "sample_states": (lambda: tool(ns.sample_states, written(10**5), 10**4), "8.0 GB.* Thin"),
    "compute_log_likelihood": (
        lambda: tool(ns.compute_log_likelihood, written(10**5), 1000, max_draws="all"),
        "800 MB.* `max_draws`",
    ),
    "forecast": (lambda: tool(ns.forecast, written(9), steps=10**10), "`steps`"),
    "futures": (lambda: tool(ns.forecast, written(9), steps=30_000), "observations=False"),
    "many categories": (wide_readings, "3.2 GB.*observations=False"),
    "remaining_time": (lambda: tool(ns.remaining_time, written(9), samples=10**9), "`samples`"),
    "stay lengths": (lambda: tool(ns.stay_distributions, written(9), longest=10**9), "`longest`"),
    "live": (lambda: tool(ns.LiveFilter, written(1000, True), 100), "`max_draws`"),
}
FITTING = {
    "likelihood": lambda: plain("log_likelihood", np.zeros((5 * 10**6, 2))),
    "smoother": lambda: plain("smooth", np.zeros((4 * 10**6, 2))),
    "narrow tables": many_subjects,
    "viterbi": lambda: by_step(1500, "viterbi"),
    "marginalize": lambda: marginal_logp(50_000, max_duration=20),
    "forecast": lambda: tool(ns.forecast, written(9), steps=3000),
    "states only": lambda: tool(ns.forecast, written(9), steps=12_000, observations=False),
}


def under_a_cap(work):
    """The error's message, if any, and the CPU seconds taken."""
    gc.collect()
    process, began = psutil.Process(), time.process_time()
    limits = process.rlimit(psutil.RLIMIT_AS)
    process.rlimit(psutil.RLIMIT_AS, (int(process.memory_info().vms + ROOM), limits[1]))
    try:
        work()
        message = ""
    except MemoryError as error:
        message = str(error) or "no message"
    finally:
        process.rlimit(psutil.RLIMIT_AS, limits)
    return message, time.process_time() - began


@pytest.fixture(scope="module")
def outcomes():
    if not hasattr(psutil, "RLIMIT_AS"):
        pytest.skip("this system cannot cap a process's memory")
    command, root = [sys.executable, "-m", "tests.test_memory"], Path(__file__).parents[1]
    return json.loads(subprocess.run(command, cwd=root, stdout=subprocess.PIPE, check=True).stdout)


@pytest.mark.parametrize("name", REFUSED)
def test_refused_with_size_and_remedy(outcomes, name):
    message, seconds = outcomes["refused"][name]
    assert re.search(r"needs [\d.]+ [GM]B, and \d+ MB are free", message)
    assert re.search(REFUSED[name][1], message)
    assert seconds < 60  # from cold caches, nearly all of it compiling


@pytest.mark.parametrize("name", FITTING)
def test_what_fits_is_not_refused(outcomes, name):
    assert outcomes["fitting"][name][0] == ""


def test_a_container_and_parallel_chains_lower_the_limit(monkeypatch, tmp_path):
    limit = tmp_path / "memory.max"
    monkeypatch.setattr(memory, "CONTAINER_LIMITS", [limit])
    limit.write_text(f"{psutil.Process().memory_info().rss + 4 * 10**8}\n")
    assert memory.available_memory(2) == pytest.approx(2e8, rel=0.1)
    limit.write_text("max\n")
    assert memory.available_memory() > 5e8


def test_kernels_that_released_the_gil_refuse_from_several_threads(monkeypatch, tmp_path):
    limit = tmp_path / "memory.max"
    limit.write_text("0\n")
    monkeypatch.setattr(memory, "CONTAINER_LIMITS", [limit])
    p = make_problem()[0]._replace(cap=10**8, ongoing=True)
    with ThreadPoolExecutor(4) as pool:
        calls = [pool.submit(require_room_to_widen, p, 128) for _ in range(20)]
    for call in calls:
        with pytest.raises(MemoryError, match=TABLES):
            call.result()


def test_small_calls_ask_the_system_nothing(monkeypatch):
    monkeypatch.setattr(memory, "psutil", None)
    assert plain("smooth", np.zeros((10**5, 2))).shape == (10**5, 2)


if __name__ == "__main__":
    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        plain("smooth", np.zeros((9, 2)))  # compiling takes memory too
        fitting = {name: under_a_cap(work) for name, work in FITTING.items()}
        refused = {name: under_a_cap(work) for name, (work, _) in REFUSED.items()}
    print(json.dumps({"fitting": fitting, "refused": refused}))
