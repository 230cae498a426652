"""Stop a call of PyMC's that would give a wrong answer, because it knows nothing of the path."""

from typing import Any

import numpy as np
import pymc as pm
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from pymc_nshmm.builder.built_model import BuiltModel
from pymc_nshmm.builder.recipe import built_from
from pymc_nshmm.builder.saving.priors import require_all_priors
from pymc_nshmm.calls.arguments import model_and_path
from pymc_nshmm.posterior.angles import is_angle
from pymc_nshmm.posterior.diagnosis import findings, warn_of
from pymc_nshmm.posterior.meaning import check_meaning
from pymc_nshmm.spec.data_key import paths_fit_present_data, posterior_group
from pymc_nshmm.spec.dependence import direct_ancestors, parents
from pymc_nshmm.spec.lagged import reads_own_past
from pymc_nshmm.spec.model import Model
from pymc_nshmm.spec.model_spec import ModelSpec, is_informed, joint_model
from pymc_nshmm.spec.replicates import chooses_paths, names_in, stored_names
from pymc_nshmm.upstream.frames import Arguments
from pymc_nshmm.upstream.sample_call import require_predictive_through_model


def check_sample(call: Arguments) -> None:
    """Refuse now what would be refused once sampling is over, when it would cost the draws."""
    found = model_and_path(call)
    if found:
        _check_whole(*found)
    if found and (wanted := (call["idata_kwargs"] or {}).get("log_likelihood")):
        _check_scored(*found, None if wanted is True else wanted)


def check_log_likelihood(call: Arguments) -> None:
    """Refuse to score readings given the path, or with no paths in the trace."""
    if found := model_and_path(call):
        _check_scored(*found, call["var_names"])
        _require_paths(call["idata"], *found, "pm.compute_log_likelihood")


def check_log_prior(call: Arguments) -> None:
    """Refuse a trace that has no paths, or whose angles were unwrapped past pi."""
    if not (found := model_and_path(call)):
        return
    _check_whole(*found)
    model, posterior = found[0], call["idata"]["posterior"]
    _require_paths(call["idata"], *found, "compute_log_prior")
    for variable in model.free_RVs:
        name, asked = variable.name, variable.name in (call["var_names"] or [variable.name])
        if asked and is_angle(variable, model) and (np.abs(posterior.get(name, 0)) > np.pi).any():
            raise ValueError(
                f"The draws of the angle '{name}' run past pi, where PyMC's density is zero. Wrap "
                f"them first: idata.posterior['{name}'] = np.angle(np.exp(1j * draws))."
            )


def check_deterministics(call: Arguments) -> None:
    """Refuse a trace that lacks the paths which the Deterministics need."""
    if (found := model_and_path(call)) and call["group"] in (None, "posterior"):
        (model, path), names = found, call["var_names"]
        asked = [v for v in model.deterministics if names is None or v.name in names]
        used = path in direct_ancestors(asked)
        _require_paths(call["dataset"], model, path, "pm.compute_deterministics", current=used)


def check_prior_predictive(call: Arguments) -> None:
    """Refuse to simulate an autoregression whose lags would be the observed readings."""
    if found := model_and_path(call):
        _check_whole(*found)
        _check_simulates_itself(found[0])
        _check_lags_feed_back(*found)
        _check_written_lags(*found, call["var_names"])


def check_posterior_predictive(call: Arguments) -> None:
    """Refuse replicates that would follow paths from the prior or for other data, unasked."""
    if not (found := model_and_path(call)):
        return
    (model, path), trace = found, call["trace"]
    joint, posterior = joint_model(model), posterior_group(trace)
    ModelSpec(joint, path).require_data()
    _check_simulates_itself(model)
    _check_lags_feed_back(model, path)
    if posterior is not None and "chain" in posterior.dims:
        # Predicting through another hand-written model is ordinary PyMC, so that is let pass.
        spec = ModelSpec(joint, path)
        if spec.choices_are_complete:
            check_meaning(trace, posterior, spec)
        warn_of(findings(trace, posterior, spec))
    if path.name in names_in(call["sample_vars"]):
        _check_written_lags(model, path, call["var_names"] or call["sample_vars"])
    if chooses_paths(call, path) or not is_informed(path, joint):
        return

    stored = stored_names(trace)
    if path.name in stored and paths_fit_present_data(trace, joint, path) is not False:
        return
    asked = names_in(call["var_names"]) or names_in(call["sample_vars"])
    outputs = [joint[name] for name in asked if name in joint] or joint.observed_RVs
    if isinstance(model, Model):
        # It draws new paths, but PyMC copies these from the trace without asking it.
        copied = [v for v in outputs if v.name in stored - set(names_in(call["sample_vars"]))]
        if path.name not in stored or path not in direct_ancestors(copied):
            return
    elif path not in ancestors(outputs):
        return
    cause = (
        f"The trace's '{path.name}' was drawn for other data than the model holds now"
        if path.name in stored
        else f"The trace has no '{path.name}', so PyMC would draw it without regard to the readings"
    )
    raise ValueError(
        f"{cause}. Call pymc_nshmm.sample_states(idata) first, which draws it given the model's "
        f"data. To simulate new series, name '{path.name}' in `sample_vars`"
        + ("; to keep the old paths, in `freeze_vars`." if path.name in stored else ".")
    )


def _check_whole(model: pm.Model, path: Variable) -> None:
    """Raise if the model was loaded from a file that lacks its data or some of its priors."""
    ModelSpec(joint_model(model), path).require_data()
    if built := built_from(joint_model(model)):
        require_all_priors(built.recipe.priors)


def _check_scored(model: pm.Model, path: Variable, names: Any) -> None:
    """Raise if one of the named observed variables, by default any, depends on the path."""
    joint = joint_model(model)
    scored = [v for v in joint.observed_RVs if names is None or v.name in names]
    if dependents := [v.name for v in scored if path in parents(v, joint)]:
        raise ValueError(
            f"PyMC's log-likelihood of {dependents} does not sum out the path '{path.name}', which "
            "was fitted to those same readings, so az.loo and az.compare would be wrong. Call "
            "pymc_nshmm.compute_log_likelihood(idata) after sampling instead."
        )


def _require_paths(
    trace: Any, model: pm.Model, path: Variable, function: str, current: bool = False
) -> None:
    """Raise if the trace has no paths or, with `current`, none for the model's present data."""
    if path in model.free_RVs and (
        path.name not in stored_names(trace)
        or (current and paths_fit_present_data(trace, model, path) is False)
    ):
        raise ValueError(
            f"{function} needs draws of '{path.name}' for the model's data, which the trace lacks. "
            "Call pymc_nshmm.sample_states(idata) first."
        )


def _check_simulates_itself(model: pm.Model) -> None:
    """A `Model` draws its own paths and lags, if PyMC lets it."""
    if isinstance(model, Model):
        require_predictive_through_model()


def _check_lags_feed_back(model: pm.Model, path: Variable) -> None:
    """Raise if a model with `lags` has lost the class that simulates them."""
    joint = joint_model(model)
    if ModelSpec(joint, path).declared_lags and not isinstance(joint, BuiltModel):
        raise ValueError(
            "This model has `lags`, but was rebuilt, as by pm.do, into a plain pm.Model, whose "
            "simulated readings would not feed the next. Fix parameters with "
            "build_model(..., priors={name: value}) instead."
        )


def _check_written_lags(model: pm.Model, path: Variable, names: Any) -> None:
    """Raise if a variable to be simulated has lags that the user wrote as data."""
    joint = joint_model(model)
    if ModelSpec(joint, path).declared_lags is not None:
        return
    drawn = [v for v in joint.observed_RVs if names is None or v.name in names_in(names)]
    for variable in drawn:
        if path in parents(variable, joint) and reads_own_past(variable, joint):
            raise ValueError(
                f"The distribution of '{variable.name}' holds its own earlier readings as data, so "
                "a simulated series would follow the observed one. Use build_model(..., lags=), "
                f"in which each reading feeds the next, or leave '{variable.name}' out."
            )
