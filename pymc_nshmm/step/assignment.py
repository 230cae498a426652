"""Which variables the step method claims when `pm.sample` asks."""

from functools import lru_cache

import pymc as pm
from pytensor.graph.basic import Variable

from pymc_nshmm.distributions.chain_rv import ChainRV
from pymc_nshmm.spec.model_spec import read_model
from pymc_nshmm.step.call import Call
from pymc_nshmm.step.plan import Plan
from pymc_nshmm.step.starts.validity import check_chain, check_priors, initial_parameters
from pymc_nshmm.upstream.frames import arguments_of


@lru_cache(maxsize=1)
def _plan_for(model: pm.Model, *contents: Variable) -> Plan:
    """PyMC asks about each variable in turn, and then builds the step."""
    spec, call = read_model(model), Call.running(model.root)
    # Both the plan and PyMC's initial point draw a path, and would fail without naming the cause.
    for given in call.distinct_initvals if call else ():
        values = initial_parameters(spec, given)
        check_priors(spec, values)
        check_chain(spec, values, "the initial point")
    check_chain(spec, spec.placeholder_values(), "the centre of its priors")
    return Plan(spec)


def _current_plan(model: pm.Model) -> Plan:
    if not _plan_for(model, *model.basic_RVs, *model.potentials).likelihood.is_current():
        _plan_for.cache_clear()
    return _plan_for(model, *model.basic_RVs, *model.potentials)


def take_plan(model: pm.Model) -> Plan:
    """A plan that no other step shares."""
    plan = _current_plan(model)
    _plan_for.cache_clear()
    return plan


def claims(variable: Variable) -> bool:
    if isinstance(variable.owner.op, ChainRV):
        return True
    call = arguments_of("assign_step_methods")
    model = call.get("model") or pm.Model.get_context(error_if_none=False)
    paths = [v for v in model.free_RVs if isinstance(v.owner.op, ChainRV)] if model else []
    if len(paths) != 1 or model.rvs_to_values[paths[0]] in call.get("assigned_vars", ()):
        return False
    return variable in _current_plan(model).variables
