"""Record in a trace what its parameters mean, and refuse a model in which they mean otherwise."""

import json
import warnings
from importlib.metadata import version
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from pytensor.graph.basic import Constant
from pytensor.graph.traversal import ancestors

from pymc_nshmm.distributions.chain_rv import chain_inputs
from pymc_nshmm.spec.annotations import Centring
from pymc_nshmm.spec.data_key import DATA_KEY, data_key, digest
from pymc_nshmm.spec.evaluate import evaluate
from pymc_nshmm.spec.model_spec import ModelSpec
from pymc_nshmm.spec.roles import Role, roles
from pymc_nshmm.upstream.frames import LIBRARIES

VERSION, MEANING = "pymc_nshmm_version", "pymc_nshmm_meaning"
DISORDERED = "pymc_nshmm_disordered"  # why the states do not follow `order_by`, if they do not
EXTRA = "pymc_nshmm_extra"  # JSON: variables of the sampled model that the saved one lacks
MISMATCH = "The trace does not belong to this model:"
REMEDY = (
    "Pass the model that was sampled. For other data use with_data(model, data) after "
    "build_model, and else pm.set_data."
)
# Another release may write the same distribution with other operations.
GRAPH_VERSION = ", ".join(f"{x} {version(x)}" for x in ("pymc", "pytensor", "pymc-nshmm"))


def attributes(spec: ModelSpec, posterior: xr.Dataset) -> dict[str, str]:
    """The attributes by which a posterior knows its model, its data and this package's version."""
    meaning = {"choices": spec.choices, "roles": roles(spec)}
    return {
        VERSION: version("pymc-nshmm"),
        MEANING: json.dumps(meaning | {"graph": GRAPH_VERSION} | _labels_and_readings(spec)),
        DATA_KEY: data_key(spec.model, spec.path, posterior.data_vars),
    }


def check_meaning(idata: Any, posterior: xr.Dataset, spec: ModelSpec) -> None:
    """Raise if the model would read the trace's parameters in another way than its own did."""
    if MEANING not in posterior.attrs:
        _check_unrecorded(idata, posterior, spec)
        return
    meaning = json.loads(posterior.attrs[MEANING])
    if DISORDERED in posterior.attrs and spec.ordering is not None:
        raise ValueError(posterior.attrs[DISORDERED])
    _check_labels(meaning, spec)
    for what, now in spec.choices.items():
        if (then := meaning["choices"].get(what, now)) != now:
            raise ValueError(f"{MISMATCH} {what} was {then}, and here is {now}. {REMEDY}")
    same_release = meaning["graph"] == GRAPH_VERSION
    for name, present in roles(spec).items():
        recorded = [Role(*role) for role in meaning["roles"].get(name, present)]
        # One role in common is enough, since the new data may lack a channel.
        if same_release:
            shared = bool(set(recorded) & set(present))
        else:
            shared = bool({role.place for role in recorded} & {role.place for role in present})
        if not shared:
            raise ValueError(
                f"{MISMATCH} '{name}' entered {_described(recorded[0])}, and here enters "
                f"{_described(present[0])}. {REMEDY} If the two do mean the same, delete "
                f"idata.posterior.attrs[{MEANING!r}]."
            )


def warn_of_extra_variables(posterior: xr.Dataset, model: pm.Model) -> None:
    """Warn if the posterior has variables that the model lacks."""
    if extra := _extra_variables(posterior, model):
        warnings.warn(
            f"The trace has the variables {extra}, which this model lacks, so it may "
            "belong to another model. They are ignored; drop them if you added them yourself.",
            skip_file_prefixes=LIBRARIES,
            stacklevel=2,
        )


def _labels_and_readings(spec: ModelSpec) -> dict[str, str]:
    """Hashes of constant known states, and of the readings that ``pm.set_data`` can change."""
    known, model = chain_inputs(spec.path).known_states, spec.model
    observed = [model.rvs_to_values[v] for v in spec.dependents if v in model.observed_RVs]
    changeable = [v for v in ancestors(observed) if v in model.data_vars]
    if not (changeable and isinstance(known, Constant) and (known.data >= 0).any()):
        return {}
    return {"labels": digest([known.data]), "readings": digest(evaluate(changeable, {}))}


def _check_labels(meaning: dict[str, Any], spec: ModelSpec) -> None:
    """Raise if the readings have changed since the fit, and the known states have not."""
    now = _labels_and_readings(spec)
    if now and now["labels"] == meaning.get("labels") and now["readings"] != meaning["readings"]:
        raise ValueError(
            "The model has new readings, but still the `known_states` of the fitted ones. Hold "
            "those in a pm.Data too, and set them to -1 where the new states are unknown."
        )


def _described(role: Role) -> str:
    return f"{role.place} through {role.operations}" if role.operations else role.place


def _extra_variables(posterior: xr.Dataset, model: pm.Model) -> list[str]:
    """The posterior's names that the model lacks, but for imputed, transformed and new ids'."""
    expected = [*model.named_vars, *json.loads(posterior.attrs.get(EXTRA, "[]"))]
    return [
        name
        for name in map(str, posterior.data_vars)
        if name not in expected
        and f"{name.removesuffix('_unobserved')}_unobserved" not in posterior
        and not name.endswith("__")
        and not (name.endswith("_new") and name.removesuffix("_new") in model.named_vars)
    ]


def _check_unrecorded(idata: Any, posterior: xr.Dataset, spec: ModelSpec) -> None:
    """Check what can be, of a trace from version 0.1.0 or from outside ``pm.sample``."""
    if lacking := sorted(
        spec.optional_parameters.intersection(_extra_variables(posterior, spec.model))
    ):
        raise ValueError(
            f"{MISMATCH} it has the parameters {lacking}, which this model lacks. Give "
            "build_model the emissions, lags, covariates and durations that were sampled."
        )
    observed = getattr(idata, "observed_data", None)
    if observed is not None and not all(_is_mean_of(each, observed) for each in spec.centrings):
        raise ValueError(
            f"{MISMATCH} its lags or covariates were centred on other data than here. {REMEDY}"
        )


def _is_mean_of(centring: Centring, observed: xr.Dataset) -> bool:
    """Whether a centre may be the mean of a trace's observed data."""
    name = centring.variable
    parts = [observed[key] for key in (name, f"{name}_start") if key in observed]
    if not parts:
        return True
    rows = np.concatenate(parts)
    # Readings of partly missing rows are stored flat, and move the mean by about this.
    keys = (f"{name}_{part}_observed" for part in ("partial", "start"))
    share = sum(observed[key].size for key in keys if key in observed) / len(rows)
    tolerance = (1e-6 + 3 * share) * centring.spread
    return bool(np.all(abs(rows.mean(axis=0) - centring.centre) < tolerance))
