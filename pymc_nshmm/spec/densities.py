"""Log densities of a model's variables, as functions of its untransformed free variables."""

from collections.abc import Collection, Sequence

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import PartialObservedRV
from pymc.logprob.basic import conditional_logp
from pytensor.graph.basic import Variable

from pymc_nshmm.distributions.log_densities import logp
from pymc_nshmm.spec.dependence import parents
from pymc_nshmm.spec.emissions.channels import as_normals
from pymc_nshmm.spec.evaluate import evaluate, substitute


def with_observed_values(outputs: Sequence[Variable], model: pm.Model) -> list[Variable]:
    """Put its data in the place of each observed variable."""
    data = {variable: model.rvs_to_values[variable] for variable in model.observed_RVs}
    return substitute(outputs, data, keep=model.free_RVs)


def droppable_missing(model: pm.Model) -> list[Variable]:
    """The imputed readings that enter no other density and whose marginal is known."""
    in_use = set().union(*(parents(v, model) for v in model.basic_RVs + model.potentials))
    observed = {variable.name for variable in model.observed_RVs}
    return [
        variable
        for variable in model.free_RVs
        if variable.name.endswith("_unobserved")
        and variable.name.removesuffix("_unobserved") + "_observed" in observed
        and variable not in in_use
        and _has_marginal(variable)
    ]


def log_density(variable: Variable, model: pm.Model, dropped: Collection[Variable]) -> Variable:
    """The elementwise log density of a random variable or Potential, with no Jacobian.

    The missing readings in `dropped` are integrated out of their observed counterparts.
    """
    observed = set(model.observed_RVs)
    if variable not in model.rvs_to_values:
        return pt.as_tensor(
            with_observed_values([variable], model)[0], allow_xtensor_conversion=True
        )

    # Imputation makes the observed and the missing readings two outputs of one node.
    node = variable.owner
    siblings = [output for output in node.outputs if output in model.rvs_to_values]
    dummies = {v: v.type() for v in [*parents(variable, model), *siblings]}
    cut = substitute(siblings, {v: dummy for v, dummy in dummies.items() if v not in siblings})
    if isinstance(node.op, PartialObservedRV) and node.outputs[1] in dropped:
        if variable in dropped:
            return pt.constant(0.0)
        density = _observed_part(
            cut[0].owner.inputs[0], node.inputs[1], model.rvs_to_values[variable]
        )
    elif len(siblings) == 1:
        density = logp(cut[0], dummies[variable])
    else:
        pairs = {new: dummies[old] for old, new in zip(siblings, cut, strict=True)}
        density = conditional_logp(pairs, warn_rvs=False)[dummies[variable]]
    given = {dummy: model.rvs_to_values[v] if v in observed else v for v, dummy in dummies.items()}
    return pt.as_tensor(substitute([density], given)[0], allow_xtensor_conversion=True)


def _has_marginal(unobserved: Variable) -> bool:
    """Whether missing readings can be integrated out: whole ones, or channels of normals."""
    op = unobserved.owner.op
    if not isinstance(op, PartialObservedRV) or op.ndim_supp == 0:
        return True
    whole, mask = unobserved.owner.inputs
    (absent,) = evaluate([mask], {})
    support = tuple(range(-op.ndim_supp, 0))
    by_rows = np.array_equal(absent.any(support), absent.all(support))
    return by_rows or as_normals(whole) is not None


def _observed_part(whole: Variable, mask: Variable, readings: Variable) -> Variable:
    """The marginal log density of the readings that are there.

    `whole` is the variable before imputation split it, `mask` is true where an entry of it is
    missing, and `readings` is the flat vector of the others.
    """
    absent, present = evaluate([mask, readings], {})
    filled = np.zeros(absent.shape, whole.type.dtype)
    filled[~absent] = present
    op = whole.owner.op
    if (normals := as_normals(whole)) is not None:
        # Make each missing channel an independent standard normal at 0, and remove its density.
        holes = absent[..., None, :]
        both = ~(holes[..., :, None] | holes[..., None, :])
        covariance = pt.where(both, normals.covariance, np.eye(absent.shape[-1]))
        normal = pm.MvNormal.dist(pt.where(holes, 0.0, normals.mean), covariance)
        terms = pt.log(normals.weights) + pm.logp(normal, filled[..., None, :])
        return pt.logsumexp(terms, axis=-1) + 0.5 * np.log(2 * np.pi) * absent.sum(-1)
    absent_rows = absent.any(tuple(range(-op.ndim_supp, 0)))
    if not absent_rows.all():
        filled[absent_rows] = filled[~absent_rows][0]  # any value in the support will do
    return pm.logp(whole, filled)[~absent_rows]
