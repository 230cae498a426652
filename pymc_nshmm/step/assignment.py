"""Which variables the step method claims when `pm.sample` asks."""

from functools import lru_cache

import pymc as pm
from pytensor.graph.basic import Variable

from pymc_nshmm.distributions.chain_rv import ChainRV
from pymc_nshmm.spec.model_spec import free_paths, read_model
from pymc_nshmm.step.hamiltonian.block import without_exact_update
from pymc_nshmm.step.starts.validity import (
    check_chain,
    check_priors,
    chosen_values,
    initial_parameters,
)
from pymc_nshmm.step.updates.conjugacy import Conjugacy
from pymc_nshmm.upstream.sample_call import (
    SampleCall,
    model_being_assigned,
    running_sample_call,
    variables_with_a_step,
)


@lru_cache(maxsize=1)
def _analyse(model: pm.Model, *contents: Variable) -> Conjugacy:
    """Cached, because PyMC asks about each variable in turn, and then builds the step."""
    spec = read_model(model)
    # Both `Conjugacy` and PyMC's initial point draw a path, and would fail without naming why.
    if call := running_sample_call():
        for given in chosen_values(model.root, call.initvals):
            values = initial_parameters(spec, given)
            check_priors(spec, values)
            check_chain(spec, values, "the initial point")
    check_chain(spec, spec.placeholder_values(), "the centre of its priors")
    return Conjugacy(spec)


def _current_conjugacy(model: pm.Model) -> Conjugacy:
    """For the variables and the data that the model holds now."""
    key = model, *model.basic_RVs, *model.potentials
    if not _analyse(*key).likelihood.is_current():
        _analyse.cache_clear()
    return _analyse(*key)


def conjugacy_for_step(model: pm.Model) -> Conjugacy:
    """The analysis for a new step. The cache is emptied, so that it keeps no model alive."""
    conjugacy = _current_conjugacy(model)
    _analyse.cache_clear()
    return conjugacy


def needs_pymc_nuts(call: SampleCall | None) -> bool:
    """Whether the call has options that only PyMC's own NUTS knows."""
    return call is not None and not call.nuts.keys() <= {"target_accept", "max_treedepth"}


def claims(variable: Variable, has_gradient: bool) -> bool:
    """Whether it is a path, or one that the step can update in a model whose path has none yet."""
    if isinstance(variable.owner.op, ChainRV):
        return True
    model = model_being_assigned()
    if model is None or len(paths := free_paths(model)) != 1:
        return False
    if model.rvs_to_values[paths[0]] in variables_with_a_step():
        return False
    conjugacy = _current_conjugacy(model)
    if has_gradient and variable in without_exact_update(conjugacy):
        return not needs_pymc_nuts(running_sample_call())
    return variable in conjugacy.claimed
