"""Importing the package and fitting a model change nothing else in the process, and are quiet."""

import json
import subprocess
import sys

import pytest

SCRIPT = """
import json, logging, os, random, sys, warnings
import arviz as az, matplotlib, matplotlib.pyplot as plt, numpy as np, pymc as pm, pytensor

def plain_fit():
    with pm.Model():
        pm.Normal("y", pm.Normal("mean"), observed=[1.0, 2.0])
        idata = pm.sample(
            100, tune=100, cores=1, random_seed=1, nuts_sampler="pymc", progressbar=False
        )
    az.summary(idata)
    return idata.posterior["mean"].values.tolist()

def settings():
    loggers = [logging.root, *map(logging.getLogger, logging.root.manager.loggerDict)]
    return {
        "warning filters": warnings.filters,
        "warning display": warnings.showwarning,
        "logging": {
            each.name: (each.level, each.handlers, each.filters, each.propagate, each.disabled)
            for each in loggers
            if each.level or each.handlers or each.filters or not each.propagate or each.disabled
        },
        "numpy": (np.geterr(), np.get_printoptions()),
        "global generators": (np.random.get_state()[1].tolist(), random.getstate()),
        "pytensor": {name: getattr(pytensor.config, name) for name in PYTENSOR_OPTIONS},
        "matplotlib": dict(matplotlib.rcParams),
        "arviz": dict(az.rcParams),
        "environment": dict(os.environ),
        "interpreter": (sys.getrecursionlimit(), sys.gettrace(), sys.getprofile(), sys.excepthook),
        "monitoring": [sys.monitoring.get_events(k) for k in range(6) if sys.monitoring.get_tool(k)
                       and sys.monitoring.get_events(k)],
    }

def snapshot():
    return {name: repr(value) for name, value in settings().items()}

PYTENSOR_OPTIONS = [name for name in pytensor.config._config_var_dict if name != "blas__ldflags"]
# The libraries set up some things of their own on first use.
draws = plain_fit()
plt.close(plt.figure())
report = {"before": snapshot(), "draws before": draws}

print("START", file=sys.stderr, flush=True)
import pymc_nshmm as ns
report["import"] = snapshot()

rng = np.random.default_rng(0)
pulse = rng.normal(np.repeat([58, 70] * 8, rng.poisson([32, 64] * 8)), 6)
with ns.build_model(pulse, n_states=2):
    idata = pm.sample(chains=4, cores=1, random_seed=1, progressbar=False)
    az.summary(idata), ns.stays(idata), ns.most_likely_path(idata)
    ns.plot_forecast(idata, steps=100)
    plt.gcf().canvas.draw()
print("END", file=sys.stderr, flush=True)
report |= {"fit": snapshot(), "draws after": plain_fit()}
print(json.dumps(report))
"""
# What PyMC says of every fit.
PYMC_LOG = ("Sequential sampling (", "SemiMarkovGibbs: [", "Sampling 4 chains for ")


@pytest.fixture(scope="module")
def run():
    result = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result


@pytest.mark.parametrize("after", ["import", "fit"])
def test_settings_are_unchanged(run, after):
    report = json.loads(run.stdout)
    assert report[after] == report["before"]


def test_a_plain_model_gives_the_same_draws(run):
    report = json.loads(run.stdout)
    assert report["draws after"] == report["draws before"]


def test_a_default_run_prints_only_the_log_of_pymc_and_progress_bars(run):
    lines = run.stderr.partition("START\n")[2].partition("END\n")[0].splitlines()
    assert not [line for line in lines if not (line.startswith(PYMC_LOG) or " 100% " in line)]
