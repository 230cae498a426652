"""A tiny fleet's likelihood by enumeration, which shares no code with the product."""

from itertools import pairwise, product

import numpy as np
import pandas as pd
import xarray as xr
from scipy import stats
from scipy.special import logsumexp


def odds_of_leaving(shape, scale, age):
    """Of a Weibull stay, rounded up, that has lasted `age` steps."""
    return np.expm1((age / scale) ** shape - ((age - 1) / scale) ** shape)


def log_path(path, initial, weights, shapes, scales, pace=0.0):
    """The log probability of a path, which may end with one step in an end state."""
    with np.errstate(divide="ignore"):
        total, age = np.log(initial[path[0]]), 1
        for now, then in pairwise(path):
            odds = odds_of_leaving(shapes[..., now], scales[..., now], age) * np.exp(pace)
            total = total + np.log((1 if now == then else odds * weights[now][then]) / (1 + odds))
            age = age + 1 if now == then else 1
    return total


def log_likelihood(y, end, values, baselines=(0.0, 0.0), pace=0.0):
    """Of one unit's readings, NaN in a gap, and its `end` state or None. Effects broadcast."""
    chain = [
        np.asarray(values[k]) for k in ("initial", "weights", "duration_shape", "duration_scale")
    ]
    means, sds, terms = values["y_mean"], np.sqrt(values["y_variance"]), []
    for path in product(range(len(means)), repeat=len(y)):
        total = log_path(path if end is None else (*path, end), *chain, pace)
        for reading, state in zip(y, path, strict=True):
            if not np.isnan(reading):
                total = total + stats.norm.logpdf(
                    reading, means[state] + baselines[state], sds[state]
                )
        terms.append(total)
    return logsumexp(terms, axis=0)


def trace(model, values, draws=1):
    """One chain that stands still at these values, and at zero for any variable they lack."""
    arrays = {}
    for variable in model.free_RVs:
        if variable.name != "z":
            dims = model.named_vars_to_dims[variable.name]
            shape = (1, draws, *(len(model.coords[dim]) for dim in dims))
            value = np.asarray(values.get(variable.name, 0.0), float)
            arrays[variable.name] = ("chain", "draw", *dims), np.broadcast_to(value, shape).copy()
    return xr.DataTree.from_dict(
        {"posterior": xr.Dataset(arrays, {"chain": [0], "draw": range(draws)})}
    )


def simulate(n_units, rng):
    """Units that go through three stages at their own pace, with baselines in two channels."""
    frames = []
    for unit in range(n_units):
        stays = np.ceil(np.exp(rng.normal(0, 0.25)) * rng.weibull(5, 3) * [20, 12, 8]).astype(int)
        stage = np.repeat(range(3), stays)
        readings = rng.normal(stage[:, None] * [2.0, -1.5] + rng.normal(0, 1.5, 2), 0.6)
        own = pd.DataFrame(readings, columns=["heat", "flow"])
        frames.append(own.assign(unit=unit, cycle=range(len(stage)), stage=stage))
    return pd.concat(frames, ignore_index=True)
