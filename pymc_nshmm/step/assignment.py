"""Which variables the step method claims when `pm.sample` asks, and which it then owns."""

from collections.abc import Collection, Sequence
from functools import lru_cache

import pymc as pm
from pytensor.graph.basic import Variable

from pymc_nshmm.distributions.chain_rv import ChainRV
from pymc_nshmm.spec.model_spec import free_paths, read_model
from pymc_nshmm.step.hamiltonian.block import without_exact_update
from pymc_nshmm.step.hamiltonian.density import Density
from pymc_nshmm.step.starts.validity import (
    check_chain,
    check_priors,
    chosen_values,
    initial_parameters,
)
from pymc_nshmm.step.target import Target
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


def by_gradient(target: Target) -> list[Variable]:
    """The variables that only the Hamiltonian move can update."""
    block = target.density.variables if target.density else []
    return [variable for variable in block if variable not in target.conjugacy.claimed]


def owned_variables(
    target: Target, wanted: Sequence[Variable | str] | None, ceded: Collection[Variable]
) -> list[Variable]:
    """A step's variables: those `wanted` or, by default, all that it can update but the `ceded`."""
    spec, conjugacy, model = target.spec, target.conjugacy, target.spec.model
    chosen = [
        model[v] if isinstance(v, str) else model.values_to_rvs.get(v, v)
        for v in wanted or conjugacy.claimed + [v for v in by_gradient(target) if v not in ceded]
    ]
    possible = conjugacy.claimed + (by_gradient(target) if spec.path in chosen else [])
    if unclaimed := [str(v) for v in chosen if v not in possible]:
        raise ValueError(
            f"`vars` holds {', '.join(unclaimed)}, for which SemiMarkovGibbs has no exact update. "
            "It can move such a variable only if that has a gradient and `vars` holds the path. "
            "Leave them out, and PyMC's own samplers take them."
        )
    conjugacy.check_together(chosen)
    # No other sampler can take imputed readings, or a variable with one possible value.
    chosen += spec.missing + conjugacy.determined
    return [variable for variable in model.free_RVs if variable in chosen]


def owned_density(target: Target, owned: Collection[Variable]) -> Density | None:
    """The density of the variables that a step's Hamiltonian move updates, if it needs one."""
    if target.density is None or set(by_gradient(target)).isdisjoint(owned):
        return None
    moved = [variable for variable in target.density.variables if variable in owned]
    return target.density if moved == target.density.variables else Density(target.conjugacy, moved)


def use_nuts_options(call: SampleCall, target: Target, owned: Collection[Variable]) -> None:
    """Take the call's options for the Hamiltonian move, unless PyMC will build its own NUTS."""
    values = target.spec.model.rvs_to_values
    left = {values[variable] for variable in by_gradient(target) if variable not in owned}
    if left <= variables_with_a_step() and not needs_pymc_nuts(call):
        call.mark_nuts_options_used()
