"""Which of a model's variables move together along Hamiltonian trajectories."""

import numpy as np
import pymc as pm
from pymc.distributions.transforms import CholeskyCovTransform
from pytensor.graph.basic import Variable

from pymc_nshmm.spec.dependence import density_parents, value_parents
from pymc_nshmm.step.hamiltonian.density import Density
from pymc_nshmm.step.updates.conjugacy import Conjugacy
from pymc_nshmm.step.updates.conjugate import ConjugateUpdate

FEW = 60  # entries of conjugate variables that cost a trajectory next to nothing
SPARSE = 0.5  # under a smaller concentration or shape, a log has too long a tail for one step size


def without_exact_update(conjugacy: Conjugacy) -> list[Variable]:
    """The continuous parameters that are not conjugate, some of which may have no gradient.

    There are none in a model with a latent variable per step. It stays with PyMC's samplers, and
    so must its parameters, lest two samplers split what belongs together.
    """
    spec = conjugacy.spec
    if any(variable in spec.model.free_RVs for variable in spec.dependents):
        return []
    return [v for v in spec.model.free_RVs if v.dtype == "float64" and v not in conjugacy.claimed]


def block_density(conjugacy: Conjugacy) -> Density | None:
    """The density of all that have a gradient and no exact update, and their `companions`."""
    variables = without_exact_update(conjugacy)
    if not variables:
        return None
    density = Density(conjugacy, variables + companions(conjugacy, variables))
    if density.has_gradient():
        return density
    variables = [v for v in variables if Density(conjugacy, [v]).has_gradient()]
    return Density(conjugacy, variables) if variables else None


def companions(conjugacy: Conjugacy, variables: list[Variable]) -> list[Variable]:
    """The conjugate variables that move with `variables`, which are not conjugate.

    Terms of one mean always do, as `b0` in ``b0 + tau * raw``: either would pin the other. The
    rest do if they are few, since they too gain from a path that is summed out.
    """
    spec, example = conjugacy.spec, conjugacy.example
    tied: set[Variable] = set()
    for likelihood in conjugacy.likelihood.recognised.values():
        if "mean" in likelihood.pools:
            terms = value_parents(source.root for source in likelihood.pools["mean"].sources)
            if not terms.isdisjoint(variables):
                tied |= terms

    # A covariance matrix is far cheaper in the kernels than in a graph, and so is its likelihood.
    barred = {v for v in conjugacy.variables if _is_matrix(v, conjugacy)}
    for dependent in spec.dependents:
        if not barred.isdisjoint(parents := density_parents(dependent)):
            barred |= parents
    barred |= {*conjugacy.determined, *(v for v in conjugacy.variables if _is_sparse(v, conjugacy))}
    rest = [v for v in conjugacy.variables if v not in barred and v not in tied]
    if sum(example[v.name].size for v in rest) > FEW:
        rest = []
    return [v for v in conjugacy.variables if v in tied or v in rest]


def _is_matrix(variable: Variable, conjugacy: Conjugacy) -> bool:
    return isinstance(conjugacy.spec.model.rvs_to_transforms[variable], CholeskyCovTransform)


def _is_sparse(variable: Variable, conjugacy: Conjugacy) -> bool:
    """Whether a Dirichlet, Beta or Gamma prior puts much of its mass next to an edge."""
    (update,) = conjugacy.updates([variable])
    if not isinstance(update, ConjugateUpdate):
        return update is conjugacy.hierarchy
    first, *others = update.hyperparameters(conjugacy.example)
    shapes = np.append(first, others) if isinstance(variable.owner.op, pm.Beta) else first
    return bool(((shapes > 0) & (shapes < SPARSE)).any())
