"""Name the variable that is invalid where a chain starts, before the data can be blamed."""

from typing import Any

import numpy as np
import pymc as pm
from pymc.initial_point import convert_str_to_rv_dict, make_initial_point_fn
from pymc.logprob.utils import CheckParameterValue
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import applys_between

from pymc_nshmm.spec.dependence import value_parents
from pymc_nshmm.spec.evaluate import Values, evaluate
from pymc_nshmm.spec.model_spec import ModelSpec
from pymc_nshmm.spec.transformed import Transformed

type Chosen = dict[Variable, Any]


def chosen_values(model: pm.Model, initvals: Any) -> list[Chosen]:
    """The initial values that the user chose, in the model or as `pm.sample`'s `initvals`.

    The list has one element if they are for all chains, and else one for each.
    """
    declared = {v: value for v, value in model.rvs_to_initial_values.items() if value is not None}
    if initvals is None or isinstance(initvals, dict):
        initvals = [initvals]
    return [declared | convert_str_to_rv_dict(model, own or {}) for own in initvals]


def initial_parameters(spec: ModelSpec, given: Chosen) -> Values:
    """PyMC's initial values, but a path of zeros: invalid parameters could not draw one."""
    model, values = spec.model, spec.placeholder_values()
    if not given.keys() - {spec.path}:
        return values
    overrides = given | {spec.path: values[spec.path.name]}
    with np.errstate(all="ignore"):
        point = make_initial_point_fn(model=model, overrides=overrides)(0)
        return Transformed(model).from_point(model.free_RVs, point, {})


def check_path(spec: ModelSpec, values: Values, n_steps: int) -> None:
    """Raise unless the path has a state for each step. The kernels use it as an index."""
    path = values[spec.path.name]
    if path.shape != (n_steps,) or path.min() < 0 or path.max() >= spec.n_states:
        raise ValueError(
            f"The initial value of '{spec.path.name}' must hold one state from 0 to "
            f"{spec.n_states - 1} for each of its {n_steps} steps. Correct `initvals`, or leave "
            "it out."
        )


def check_chain(spec: ModelSpec, values: Values, where: str) -> None:
    """Raise if the chain's parameters are invalid, naming the variables that they come from."""
    try:
        spec.chain(values)
    except ValueError as error:
        names = _parents(spec, list(spec.chain_inputs))
        remedy = f" Give {names} priors that allow only valid values." if names else ""
        raise ValueError(
            f"'{spec.path.name}' has an invalid parameter at {where}: {error}{remedy}"
        ) from None


def check_priors(spec: ModelSpec, values: Values) -> None:
    """Raise unless all that is free of the path has a finite density. Parents come first."""
    model, transformed = spec.model, Transformed(spec.model)
    for variable in spec.independent:
        with np.errstate(all="ignore"):
            density = evaluate([spec.density(variable)], values)[0].sum()
            point = transformed.to_point([variable], values) if variable in model.free_RVs else {}
        if np.isfinite(density) and all(np.isfinite(value).all() for value in point.values()):
            continue
        _check_parameters(spec, variable, values, "")
        if variable in model.free_RVs:
            raise ValueError(
                f"'{variable.name}' starts outside its support, or on the edge of it, where its "
                "log density is not finite. Give it an `initval` or `initvals` strictly inside "
                "(and increasing, if it is ordered), or correct the parameters of its prior."
            )
        raise ValueError(
            f"'{variable.name}' has a log density of {density} at the initial point, whatever the "
            f"path. {_remedy(spec, [spec.density(variable)], 'Correct it or its data')}"
        )


def check_likelihoods(spec: ModelSpec, values: Values) -> None:
    """Raise if some state gives a variable that depends on the path an invalid parameter."""
    # Only an entry that is not finite can hide one, and looking costs a density per state.
    with np.errstate(all="ignore"):
        table = spec.log_emissions(values)
    for state in np.flatnonzero(~np.isfinite(table).all(axis=0)):
        there = values | {spec.path.name: np.full_like(values[spec.path.name], state)}
        for variable in spec.likelihood.others:
            _check_parameters(spec, variable, there, f", in state {state}")
        if not (undefined := np.flatnonzero(~(table[:, state] < np.inf))).size:
            continue
        for variable in spec.dependents:
            graphs = [spec.density(variable)]
            with np.errstate(all="ignore"):
                density = evaluate(graphs, there)[0]
            if not (density < np.inf).all():
                raise ValueError(
                    f"'{variable.name}' has a log density of {density.max()} at step "
                    f"{undefined[0]}, in state {state}, at the initial point. "
                    f"{_remedy(spec, graphs, 'Correct its parameters or that reading')}"
                )


def _check_parameters(spec: ModelSpec, variable: Variable, values: Values, where: str) -> None:
    """Raise if one of the conditions that PyMC puts on the variable's parameters fails."""
    for node in applys_between(spec.model.free_RVs, [spec.density(variable)]):
        if not isinstance(node.op, CheckParameterValue):
            continue
        with np.errstate(all="ignore"):
            if all(np.all(holds) for holds in evaluate(node.inputs[1:], values)):
                continue
        remedy = _remedy(spec, node.inputs[1:], "Correct the parameter")
        if getattr(variable.owner.op, "name", None) == "dirichlet":
            remedy += " To forbid a transition by a concentration of 0, use TransitionWeights."
        raise ValueError(
            f"'{variable.name}' has an invalid parameter at the initial point{where}: "
            f"its distribution needs {node.op.msg}. {remedy}"
        )


def _parents(spec: ModelSpec, graphs: list[Variable]) -> str:
    parents = value_parents(graphs) - {spec.path}
    return ", ".join(repr(v.name) for v in spec.model.free_RVs if v in parents)


def _remedy(spec: ModelSpec, graphs: list[Variable], correction: str) -> str:
    if not (names := _parents(spec, graphs)):
        return f"{correction}."
    return f"{correction}, or give {names} a prior or `initvals` under which it is valid."
