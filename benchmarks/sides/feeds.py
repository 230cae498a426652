"""Live feeds. All but `fleet` use only what the last release has too."""

import pickle
from time import perf_counter

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm

import pymc_nshmm as ns
from benchmarks import workloads
from benchmarks.timing import steady_interval

FITTED, FED = 2000, 400
# A fleet is timed once its units have seen so many steps that they hold their usual stays.
SETTLING, TIMED = 60, 10


def _readings(states, channels):
    line = np.tile(workloads.line(states), (channels, 1))
    means = np.random.default_rng(0).permuted(line, axis=1).T
    w = workloads.gaussian(means, [3 * FITTED], np.linspace(15, 40, states), 100)
    return pd.DataFrame(w.y).add_prefix("x")


def fit(states, channels, file):
    model = ns.build_model(_readings(states, channels)[:FITTED], states)
    options = {"chains": 1, "random_seed": 0, "progressbar": False, "quiet": True}
    posterior = pm.sample(100, tune=200, model=model, **options).posterior
    np.savez(file, **{v.name: posterior[v.name] for v in model.free_RVs if v.name != "z"})


def _feed(frame, states, file, **options):
    model = ns.build_model(frame[:FITTED], states)
    draws = dict(np.load(file))
    idata = az.from_dict(
        {"posterior": draws},
        coords={dim: list(labels) for dim, labels in model.coords.items()},
        dims={name: list(model.named_vars_to_dims[name]) for name in draws},
    )
    return ns.LiveFilter(idata, model=model, progressbar=False, **options)


def one_unit(states, channels, file):
    frame = _readings(states, channels)
    live, answers, stamps = _feed(frame, states, file, resume=True), [], []
    for row in frame[FITTED : FITTED + FED].to_dict("records"):
        answers.append(live.update(row))
        stamps.append(perf_counter())
    return {"seconds": steady_interval(stamps), "result": np.array(answers)}


def fleet(states, channels, file, units):
    """Each unit follows another stretch of the readings, and each row has its id and stamp."""
    frame = _readings(states, channels)
    live, ids, seconds = _feed(frame, states, file), np.arange(units), []
    for step in range(SETTLING + TIMED):
        rows = frame.iloc[FITTED + 3 * ids + step].assign(unit=ids)
        start = perf_counter()
        live.update(rows, by="unit", time=step)
        seconds.append(perf_counter() - start)
    figures = {"per_unit": np.median(seconds[SETTLING:]) / units, "bytes": len(pickle.dumps(live))}
    return one_unit(states, channels, file) | figures
