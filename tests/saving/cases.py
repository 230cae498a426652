"""A model for every family and option of `build_model`, and what the tools say of new data."""

from functools import cache

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
from pymc.initial_point import make_initial_point_fn

import pymc_nshmm as ns
from pymc_nshmm.builder.families import FAMILIES
from pymc_nshmm.posterior.in_use import IN_USE
from pymc_nshmm.posterior.meaning import attributes
from pymc_nshmm.spec.hierarchy import find_hierarchy
from pymc_nshmm.spec.model_spec import read_model
from pymc_nshmm.spec.transformed import Transformed

STEPS = 30


def table(seed, ids=("a", "b", "c")):
    """Hourly rows of some subjects, with a gap and a few missing readings."""
    rng, size = np.random.default_rng(seed), STEPS * len(ids)
    z = np.arange(size) // 7 % 2
    stamps = pd.date_range("2025-03-29 12:00", periods=STEPS, freq="h", tz="Europe/Paris")
    rows = pd.DataFrame(
        {
            "id": np.repeat(ids, STEPS),
            "when": stamps.append([stamps] * (len(ids) - 1)) + pd.Timedelta(days=seed),
            "y": rng.normal(4 * z),
            "v": rng.normal(-3 * z),
            "x": rng.uniform(1, 3, size),
            "kind": pd.Categorical(rng.choice(["rain", "sun"], size), ["sun", "rain", "snow"]),
            "label": np.where(rng.random(size) < 0.3, np.array(["low", "high"])[z], None),
        }
    )
    for name, family in FAMILIES.items():
        choices = np.r_[rng.uniform(0.05, 0.95, 20), 0, 0, 0, 1, 1, 1, 2, 3]
        choices = np.arange(3.0) if family.labels else choices[family.accepts(choices)]
        rows[name] = rng.choice(choices, size)
    rows.loc[[3, 11], "v"] = np.nan
    return rows.drop(index=20)


def ordered(name, dims):
    transform = pm.distributions.transforms.ordered
    return pm.Normal(name, 2, 5, dims=dims, transform=transform, initval=[0, 4])


def hierarchical(name, dims):
    offsets = pm.Normal(f"{name}_offset", dims=dims)
    return pm.math.exp(pm.Normal(f"{name}_centre", 2) + 0.3 * offsets)


NAMES = {"state_names": ["low", "high"]}
# The columns besides the ids and stamps, and the options.
CASES = {
    "families": (list(FAMILIES), {"emissions": {name: name for name in FAMILIES}}),
    "families, shifted": (
        [*FAMILIES, "x"],
        {"emissions": {name: name for name in FAMILIES}, "covariates": "x"},
    ),
    "labels": (["y", "kind"], {"durations": "geometric", "order_by": "y", **NAMES}),
    "full, lags": (["y", "v"], {"covariance": "full", "lags": 2, "durations": "poisson"}),
    "diagonal": (["y", "v"], {"covariance": "diagonal", "durations": "lognormal", "freq": "h"}),
    "tied": (["y", "v"], {"covariance": "tied", "durations": "negative_binomial"}),
    "mixture": (["y"], {"components": 2, "covariance": "tied", "max_duration": 12}),
    "joint mixture": (["y", "v"], {"components": 3, "covariance": "diagonal"}),
    "limits": (["y"], {"min_duration": ["2h", 3], "max_duration": "15h"}),
    "auto": (["y"], {"n_states": "auto", "max_states": 4}),
    "one state": (["y"], {"n_states": 1}),
    "absorbing": (["y"], {"n_states": 3, "allowed": {0: [1], 1: [0, 2], 2: []}}),
    "groups": (["y", "kind"], {"group": "id", "first_stay": "fresh"}),
    "known": (["y", "label"], {"known_states": "label", **NAMES}),
    "formulas": (
        ["y", "v", "x", "kind"],
        {
            "covariates": {
                "y": "s(x, k=4) + C(kind, ref='rain') + I(kind == 'sun'):scale(log(x))",
                "v": "poly(x, 2) + cosinor(hour, 24) + C(I(x > 2))",
            },
            "switching": "cc(hour, k=5) + x * kind",
        },
    ),
    "random effects": (["y", "x"], {"covariates": "x + (1 + x | id)", "switching": "(1 | id)"}),
    "fleet": (
        ["y"],
        {
            "n_states": 3,
            "allowed": "left_to_right",
            "ends_in": {"a": "failed", "c": "failed"},
            "covariates": "(1 | id)",
            "switching": "(1 | id)",
        },
    ),
    "priors": (
        ["y"],
        {
            "priors": {
                "y_mean": pm.TruncatedNormal.dist([0, 4], 1, lower=-3),
                "y_variance": pd.Series({"high": 1.5, "low": 0.8}),
                "duration_scale": pm.Gamma.dist(mu=7, sigma=3),
                "duration_shape": 2,
                "initial": "stationary",
            },
            **NAMES,
        },
    ),
    "functions as priors": (["y"], {"priors": {"y_mean": ordered, "duration_scale": hierarchical}}),
}


def build(case):
    columns, options = CASES[case]
    options = {"n_states": 2, "sequence": "id", "time": "when"} | options
    return ns.build_model(table(0)[["id", "when", *columns]], **options)


def new_rows(case):
    """Of fitted subjects, and of a new one where the model can learn it."""
    ids = ("b", "d") if case == "fleet" else ("b", "c")
    return table(1, ids)[["id", "when", *CASES[case][0]]]


def jittered_trace(model, draws=3):
    """Points about the initial one stand in for a posterior, and need no sampler."""
    spec, transformed = read_model(model), Transformed(model)
    free = [v for v in model.free_RVs if v not in [spec.path, *spec.missing]]
    zeros = {"z": spec.placeholder_values()["z"]}
    point_at = make_initial_point_fn(model=model, overrides=zeros, jitter_rvs=set(free))
    values = [transformed.from_point(free, point_at(seed), {}) for seed in range(draws)]
    idata = az.from_dict(
        {"posterior": {v.name: np.array([[each[v.name] for each in values]]) for v in free}},
        coords={name: list(labels) for name, labels in model.coords.items()},
        dims={v.name: list(model.named_vars_to_dims.get(v.name, ())) for v in free},
    )
    if derived := [v.name for v in model.deterministics if v.name == "duration_scale"]:
        posterior = idata["posterior"].to_dataset()
        offsets, centre = (posterior[f"duration_scale_{x}"] for x in ("offset", "centre"))
        idata["posterior"] = posterior.assign({derived[0]: np.exp(centre + 0.3 * offsets)})
    idata["posterior"].attrs |= attributes(spec, idata["posterior"].to_dataset())
    if find_hierarchy(model):
        idata["posterior"].attrs[IN_USE] = "[0, 1, 3]"
    return idata if spec.ordering is None else ns.relabel(idata, model=model)


@cache
def fitted(case):
    model = build(case)
    return jittered_trace(model), model


def answers(idata, model, rows):
    """By name, every tool's result on new rows, and a live feed's from the model as it is."""
    later = ns.with_data(model, rows)
    last = rows.groupby("id").tail(1)
    future = last.assign(when=last["when"] + pd.Timedelta(hours=1))
    future = future if read_model(later).inputs.names else None
    options = {"model": later, "progressbar": False}
    live = ns.LiveFilter(
        idata,
        sequence="b" if read_model(model).inputs.of_group else None,
        model=model,
        progressbar=False,
    )
    results = {
        "probabilities": ns.state_probabilities(idata, **options),
        "scores": ns.one_step_scores(idata, **options),
        "forecast": ns.forecast(idata, 1, future=future, samples=6, **options),
        "live": pd.DataFrame([live.update(row) for _, row in rows[:4].iterrows()]),
        "description": repr(later),
    }
    if rows.shape[1] > 10 or read_model(later).unfitted:  # then each tool takes seconds
        return results
    scored = ns.compute_log_likelihood(idata.copy(), **options)
    results |= {
        "path": ns.most_likely_path(idata, **options),
        "residuals": ns.pseudo_residuals(idata, **options),
        "stays": ns.stays(idata, **options),
        "transitions": ns.transition_probabilities(idata, **options),
        "likelihood": scored.log_likelihood.to_dataset(),
    }
    if future is None:
        return results | {"remaining": ns.remaining_time(idata, samples=6, **options)}
    return results | {"effects": ns.effects(idata, **options)}


def assert_identical(found, expected):
    assert found.keys() == expected.keys()
    for name, result in expected.items():
        if isinstance(result, pd.DataFrame):
            pd.testing.assert_frame_equal(found[name], result, check_exact=True, obj=name)
        else:
            assert (
                found[name] == result if isinstance(result, str) else found[name].identical(result)
            ), name
