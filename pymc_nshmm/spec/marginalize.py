"""A model with its path summed out."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import SymbolicRandomVariable, _support_point, support_point
from pymc.logprob.abstract import _logprob
from pymc.logprob.transforms import Transform
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import toposort

from pymc_nshmm.distributions.chain_rv import log_marginal
from pymc_nshmm.distributions.chains import typical_chain
from pymc_nshmm.distributions.typical import is_fixed
from pymc_nshmm.spec.dependence import direct_ancestors
from pymc_nshmm.spec.evaluate import substitute, unnamed_copy
from pymc_nshmm.spec.guarded_gradient import guard_gradient
from pymc_nshmm.spec.hierarchy import find_hierarchy
from pymc_nshmm.spec.model import Model
from pymc_nshmm.spec.model_spec import ModelSpec, read_model
from pymc_nshmm.upstream.attributes import share_coords


def marginalize(model: pm.Model | None = None) -> pm.Model:
    """Sum the path out of a model, so that gradient methods can fit it.

    Parameters
    ----------
    model : Model, optional
        A model with one `SemiMarkovChain` or `MarkovChain`; by default the one on the context.

    Returns
    -------
    Model
        Without the path, the missing readings that nothing else uses, and the Deterministics
        that need either. Other variables keep their names, dims, transforms and initial values.
        The densities that involve the path become one Potential, ``"<path>_marginal"``.

    Notes
    -----
    The two models share their data and coords: ``pm.set_data`` on one changes both.
    Predictive sampling draws the path again, as in a `Model`.

    Examples
    --------
    >>> with marginalize(model):
    ...     idata = pm.sample()
    ...     probabilities = state_probabilities(idata)
    """
    spec = read_model(model)
    joint, path = spec.model, spec.path
    if find_hierarchy(joint):
        raise ValueError(
            "A model with n_states='auto' cannot be marginalized: unused states have weights too "
            "small for gradient methods. Call pm.sample on the model itself, or give n_states."
        )
    _check_chain(spec)
    table = guard_gradient(spec.table(), joint.free_RVs)
    likelihood = log_marginal(spec.structure, spec.chain_inputs, table)

    removed = {path, *spec.missing}
    variables = [v for v in joint.basic_RVs if v not in removed]
    potentials = [v for v in joint.potentials if v not in spec.dependents]
    deterministics = [v for v in joint.deterministics if removed.isdisjoint(direct_ancestors([v]))]
    originals = [*variables, *potentials, *deterministics, likelihood]
    new = dict(zip(originals, substitute(originals, _absorb_dependents(spec)), strict=True))

    marginal = Model(name=joint.name, check_bounds=joint.check_bounds, model=None)
    marginal.joint_model = joint
    share_coords(marginal, joint)
    marginal.data_vars.extend(joint.data_vars)
    marginal.potentials.extend(new[v] for v in potentials)
    marginal.deterministics.extend(new[v] for v in deterministics)
    for old in variables:
        transform = joint.rvs_to_transforms[old]
        if transform is not None and old in spec.dependents:
            transform = _absorbed_transform(old, spec)
        value = joint.rvs_to_values[old]
        marginal.create_value_var(
            new[old], transform=transform, default_transform=None, value_var=value
        )
        if old in joint.free_RVs:
            marginal.free_RVs.append(new[old])
            marginal.set_initval(new[old], joint.rvs_to_initial_values[old])
        else:
            marginal.observed_RVs.append(new[old])
    for name, old in joint.named_vars.items():
        if old in new or old in joint.data_vars:
            marginal.add_named_variable(new.get(old, old), joint.named_vars_to_dims.get(name))
    pm.Potential(f"{joint.name_of(path.name)}_marginal", new[likelihood], model=marginal)
    return marginal


def _check_chain(spec: ModelSpec) -> None:
    """Name a fault that would otherwise show only as a density of zero everywhere."""
    inputs, n_states = spec.chain_inputs, spec.n_states
    if not is_fixed(inputs.initial):  # a stationary one follows durations that may be placeholders
        inputs = inputs._replace(initial=pt.constant(np.full((1, n_states), 1 / n_states)))
    chain = typical_chain(spec.structure, inputs)
    if chain.known_states.size:
        chain.sequence_log_likelihoods(np.zeros((len(chain.known_states), n_states)))


class AbsorbedRV(SymbolicRandomVariable):
    """A variable whose density is part of the marginal likelihood, and so counts for nothing.

    Its draws are those of its one input, which draws a path from the prior.
    """

    _print_name = ("Marginalized", "\\operatorname{Marginalized}")


class AbsorbedObservedRV(AbsorbedRV):
    """An observed `AbsorbedRV`."""


@_logprob.register(AbsorbedRV)
def _absorbed_logprob(
    op: AbsorbedRV, values: Sequence[Variable], *_: Variable, **__: Any
) -> Variable:
    # Zeros would pass for a pointwise log-likelihood; only a Jacobian needs the shape.
    return pt.zeros((0,) if isinstance(op, AbsorbedObservedRV) else values[0].shape)


@_support_point.register(AbsorbedRV)
def _absorbed_support_point(op: AbsorbedRV, rv: Variable, original: Variable) -> Variable:
    return support_point(original)


class AbsorbedTransform(Transform):
    """The transform of an `AbsorbedRV`, which takes its bounds from the variable inside."""

    def __init__(self, transform: Transform) -> None:
        self.transform, self.name = transform, transform.name

    def forward(self, value: Variable, original: Variable) -> Variable:
        return self.transform.forward(value, *original.owner.inputs)

    def backward(self, value: Variable, original: Variable) -> Variable:
        return self.transform.backward(value, *original.owner.inputs)

    def log_jac_det(self, value: Variable, original: Variable) -> Variable:
        return self.transform.log_jac_det(value, *original.owner.inputs)


def _absorb_dependents(spec: ModelSpec) -> dict[Variable, Variable]:
    """Map the path to an anonymous draw, and each random variable after it to a new one."""
    model = spec.model
    new = {spec.path: unnamed_copy(spec.path)}
    for node in toposort(model.basic_RVs):
        named = [v for v in node.outputs if v in model.rvs_to_values and v is not spec.path]
        for old, copy in zip(named, substitute(named, new), strict=True):
            if old in spec.dependents:
                inner = unnamed_copy(copy)
                kind = AbsorbedRV if old in model.free_RVs else AbsorbedObservedRV
                dummy = inner.type()
                absorb = kind(inputs=[dummy], outputs=[dummy.copy()], ndim_supp=node.op.ndim_supp)
                copy = absorb(inner)
                copy.name = old.name
            new[old] = copy
    return new


def _absorbed_transform(variable: Variable, spec: ModelSpec) -> Transform:
    """The transform for the `AbsorbedRV` that replaces a variable. It must not need the path."""
    transform = AbsorbedTransform(spec.model.rvs_to_transforms[variable])
    untransformed = transform.backward(spec.model.rvs_to_values[variable], variable)
    if spec.path in direct_ancestors([untransformed]):
        raise ValueError(
            f"The bounds of '{variable.name}' depend on the path '{spec.path.name}', so its "
            "transform needs the path. Give it `default_transform=None`, or fixed bounds."
        )
    return transform
