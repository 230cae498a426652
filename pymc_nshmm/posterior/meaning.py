"""Record in a trace what its parameters mean, and refuse a model in which they mean otherwise."""

import json
import warnings
from importlib.metadata import version
from typing import Any

import pymc as pm
import pytensor
import xarray as xr
from pytensor.graph.basic import Constant
from pytensor.graph.traversal import ancestors

from pymc_nshmm.builder.meaning import centred_on, choices, record_of
from pymc_nshmm.builder.recipe import Built
from pymc_nshmm.distributions.chain_rv import chain_inputs
from pymc_nshmm.spec.data_key import DATA_KEY, data_key, digest
from pymc_nshmm.spec.evaluate import evaluate
from pymc_nshmm.spec.model_spec import ModelSpec
from pymc_nshmm.spec.roles import Role, data_summaries, roles
from pymc_nshmm.upstream.frames import LIBRARIES

VERSION, MEANING = "pymc_nshmm_version", "pymc_nshmm_meaning"
DISORDERED = "pymc_nshmm_disordered"  # why the states do not follow `order_by`, if they do not
STRANGER = "The trace does not belong to this model:"
REMEDY = (
    "Pass the model that was sampled. For other data use with_data(model, data) after "
    "build_model, and else pm.set_data."
)
# Another release may write the same distribution with other operations.
GRAPH_VERSION = f"pymc {pm.__version__}, pytensor {pytensor.__version__}"


def attributes(spec: ModelSpec, posterior: xr.Dataset) -> dict[str, str]:
    """The attributes by which a posterior knows its model, its data and this package's version."""
    meaning = {"choices": _choices(spec), "roles": roles(spec)}
    return {
        VERSION: version("pymc-nshmm"),
        MEANING: json.dumps(meaning | {"graph": GRAPH_VERSION} | _labels_and_readings(spec)),
        DATA_KEY: data_key(spec.model, spec.path, posterior.data_vars),
    }


def check_meaning(idata: Any, posterior: xr.Dataset, spec: ModelSpec) -> None:
    """Raise if the model would read the trace's parameters in another way than its own did."""
    built = record_of(spec.path)
    if MEANING not in posterior.attrs:
        if built is not None:
            _check_unrecorded(idata, posterior, built, spec)
        return
    meaning = json.loads(posterior.attrs[MEANING])
    if DISORDERED in posterior.attrs and spec.ordering is not None:
        raise ValueError(posterior.attrs[DISORDERED])
    if built is None:
        _check_labels(meaning, spec)
    for what, now in _choices(spec).items():
        if (then := meaning["choices"].get(what, now)) != now:
            raise ValueError(f"{STRANGER} {what} was {then}, and here is {now}. {REMEDY}")
    compared = slice(None) if meaning["graph"] == GRAPH_VERSION else slice(1)
    for name, present in roles(spec).items():
        recorded = [Role(*role) for role in meaning["roles"].get(name, present)]
        # One role in common is enough, since the new data may lack a channel.
        if not any(old[compared] == new[compared] for old in recorded for new in present):
            raise ValueError(
                f"{STRANGER} '{name}' entered {_described(recorded[0])}, and here enters "
                f"{_described(present[0])}. {REMEDY} If the two do mean the same, delete "
                f"idata.posterior.attrs[{MEANING!r}]."
            )


def warn_of_strangers(posterior: xr.Dataset, model: pm.Model) -> None:
    if strangers := _strangers(posterior, model):
        warnings.warn(
            f"The trace has the variables {strangers}, which this model lacks, so it may "
            "belong to another model. They are ignored; drop them if you added them yourself.",
            skip_file_prefixes=LIBRARIES,
            stacklevel=2,
        )


def _choices(spec: ModelSpec) -> dict[str, str]:
    if (built := record_of(spec.path)) is not None:
        return choices(built)
    summaries = data_summaries(spec)
    what = "a summary of the data within the graph (compute it once, in NumPy)"
    return {what: summaries} if summaries else {}


def _labels_and_readings(spec: ModelSpec) -> dict[str, str]:
    """Hashes of constant known states, and of the readings that ``pm.set_data`` can change."""
    known, model = chain_inputs(spec.path).known_states, spec.model
    observed = [model.rvs_to_values[v] for v in spec.dependents if v in model.observed_RVs]
    changeable = [v for v in ancestors(observed) if v in model.data_vars]
    if not (changeable and isinstance(known, Constant) and (known.data >= 0).any()):
        return {}
    return {"labels": digest([known.data]), "readings": digest(evaluate(changeable, {}))}


def _check_labels(meaning: dict[str, Any], spec: ModelSpec) -> None:
    now = _labels_and_readings(spec)
    if now and now["labels"] == meaning.get("labels") and now["readings"] != meaning["readings"]:
        raise ValueError(
            "The model has new readings, but still the `known_states` of the fitted ones. Hold "
            "those in a pm.Data too, and set them to -1 where the new states are unknown."
        )


def _described(role: Role) -> str:
    return f"{role.place} through {role.operations}" if role.operations else role.place


def _strangers(posterior: xr.Dataset, model: pm.Model) -> list[str]:
    return [
        name
        for name in map(str, posterior.data_vars)
        if name not in model.named_vars
        and f"{name.removesuffix('_unobserved')}_unobserved" not in posterior
        and not name.endswith("__")
    ]


def _check_unrecorded(idata: Any, posterior: xr.Dataset, built: Built, spec: ModelSpec) -> None:
    """Check what can be, of a trace from version 0.1.0 or from outside ``pm.sample``."""
    owners = ["duration", *(likelihood.name for likelihood in built.recipe.likelihoods)]
    keys = ("ar", "slope", "shape", "nu", "variance", "covariance")
    lost = {f"{owner}_{key}" for owner in {*owners, "y"} for key in keys}
    if strangers := sorted(lost.intersection(_strangers(posterior, spec.model))):
        raise ValueError(
            f"{STRANGER} it has the parameters {strangers}, which this model lacks. Give "
            "build_model the emissions, lags, covariates and durations that were sampled."
        )
    observed = getattr(idata, "observed_data", None)
    if observed is not None and not centred_on(built, observed):
        raise ValueError(
            f"{STRANGER} its lags or covariates were centred on other data than here. {REMEDY}"
        )
