"""Default calls, as a user makes them. Each is timed after a short one has filled the caches."""

from time import perf_counter

import numpy as np
import pandas as pd
import pymc as pm

import pymc_nshmm as ns
from benchmarks.sides.any_pymc import QUIET
from benchmarks.sides.non_conjugate import diagnostics

SHORT = {"draws": 10, "tune": 10}


def decode(file, states):
    data = np.load(file)
    frame = pd.DataFrame(data["y"]).add_prefix("x")
    frame["id"] = np.repeat(np.arange(len(data["lengths"])), data["lengths"])
    for options in (SHORT, {}):
        start = perf_counter()
        model = ns.build_model(frame, states, sequence="id", emissions="normal")
        idata = pm.sample(model=model, chains=4, cores=1, **QUIET | options)
        ns.most_likely_path(idata, model=model, progressbar=False)
        seconds = perf_counter() - start
    return {"seconds": seconds} | diagnostics(idata, model)


def train_and_decode(file, rows, draws):
    data = np.load(file)
    frame, path = pd.DataFrame(data["y"]).add_prefix("x"), data["path"]
    for options in (SHORT, {"draws": draws}):
        start = perf_counter()
        model = ns.build_model(frame[:rows], path.max() + 1, known_states=path[:rows])
        idata = pm.sample(model=model, chains=4, cores=1, **QUIET | options)
        new = ns.with_data(model, frame[rows:])
        decoded = ns.most_likely_path(idata, model=new, progressbar=False)
        seconds = perf_counter() - start
    return {"seconds": seconds, "right": np.mean(decoded.to_numpy() == path[rows:])}
