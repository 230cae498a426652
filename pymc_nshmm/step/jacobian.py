"""The log Jacobian of PyMC's transforms, which its `lp` includes."""

from collections.abc import Callable, Collection

import numpy as np
from pymc.distributions.transforms import CholeskyCovTransform, log, simplex
from pytensor.graph.basic import Variable

from pymc_nshmm.spec.densities import with_observed_values
from pymc_nshmm.spec.evaluate import Values, compile_values
from pymc_nshmm.step.updates.conjugacy import Conjugacy


class Jacobian:
    """What PyMC's log Jacobian adds to the one that the conjugate priors compute anyway.

    For the common transforms that is linear in the transformed values, and needs no graph.
    The caller adds the Jacobians of the variables that are `left_out`.
    """

    def __init__(self, conjugacy: Conjugacy, left_out: Collection[Variable] = ()) -> None:
        model, graphs = conjugacy.spec.model, []
        self.constant, self._hierarchy = 0.0, conjugacy.hierarchy
        self.slopes: dict[str, np.ndarray] = {}
        for variable in model.free_RVs:
            transform, value = model.rvs_to_transforms[variable], model.rvs_to_values[variable]
            shape = conjugacy.example[variable.name].shape
            if transform is None or variable in conjugacy.determined or variable in left_out:
                continue
            if variable in conjugacy.variables:
                if isinstance(transform, type(simplex)):
                    self.constant += np.prod(shape[:-1]) * np.log(shape[-1])
                elif isinstance(transform, CholeskyCovTransform):
                    # PyMC weighs the i-th of p log pivots by p + 1 - i, and the priors by p + 1.
                    p, matrices = shape[-1], int(np.prod(shape[:-2]))
                    self.constant += matrices * p * np.log(2)
                    pivots = np.diag(-np.arange(float(p)))[np.tri(p, dtype=bool)]
                    self.slopes[value.name] = np.tile(pivots, matrices)
            elif type(transform) is type(log):
                self.slopes[value.name] = np.ones(shape).ravel()
            else:
                arguments = with_observed_values(variable.owner.inputs, model)
                graphs.append(transform.log_jac_det(value, *arguments).sum())
        self._rest: Callable[[Values], list[np.ndarray]] | None = None
        if graphs:
            transformed = [v for v in model.value_vars if v.name not in model.named_vars]
            self._rest = compile_values([sum(graphs)], [*model.free_RVs, *transformed])

    def __call__(self, point: Values, values: Values) -> float:
        """At PyMC's transformed `point`, whose untransformed form is `values`."""
        total = self.constant
        if self._hierarchy:  # its own Jacobian is minus its density
            total += sum(self._hierarchy.log_density_and_logs(values))
        for name, slopes in self.slopes.items():
            total += slopes.dot(point[name].ravel())
        return total + float(self._rest(values | point)[0]) if self._rest else total
