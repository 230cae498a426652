"""Move variables that have no conjugate update towards a path, while searching for a start."""

from collections.abc import Sequence

import numpy as np
import pytensor.tensor as pt
from pymc.pytensorf import rewrite_pregrad
from pytensor.graph.basic import Variable
from scipy.optimize import minimize

from pymc_nshmm.spec.densities import with_observed_values
from pymc_nshmm.spec.evaluate import Values, compile_values, substitute
from pymc_nshmm.spec.model_spec import ModelSpec
from pymc_nshmm.spec.transformed import Transformed


class Optimiser:
    """A few L-BFGS steps on `variables`, in the density of their priors and of `children`."""

    def __init__(
        self, variables: Sequence[Variable], children: Sequence[Variable], spec: ModelSpec
    ) -> None:
        model = spec.model
        self.variables, self.transformed = variables, Transformed(model)
        self.free = [model.rvs_to_values[v].type(name=f"free {v.name}") for v in variables]
        density, natural = spec.log_density([*variables, *children]), {}
        for variable, free in zip(variables, self.free, strict=True):
            natural[variable] = free
            if (transform := model.rvs_to_transforms[variable]) is not None:
                arguments = with_observed_values(variable.owner.inputs, model)
                natural[variable] = transform.backward(free, *arguments)
                density += transform.log_jac_det(free, *arguments).sum()
        (density,) = substitute([density], natural, keep=model.free_RVs)
        inputs = {v: v.type(name=v.name) for v in model.free_RVs}
        loss = rewrite_pregrad(-substitute([density], inputs)[0])
        gradients = pt.grad(loss, self.free, disconnected_inputs="ignore")
        self.function = compile_values([loss, *gradients], [*self.free, *inputs.values()])

    def improve(self, values: Values) -> None:
        """Put better values of `variables` into `values`, with the path and all else held."""
        point = self.transformed.to_point(self.variables, values)
        shapes = [value.shape for value in point.values()]
        edges = np.cumsum([value.size for value in point.values()])[:-1]
        start = np.concatenate(list(point.values()), axis=None)

        def split(flat: np.ndarray) -> list[np.ndarray]:
            return [part.reshape(s) for part, s in zip(np.split(flat, edges), shapes, strict=True)]

        def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
            free = {v.name: part for v, part in zip(self.free, split(flat), strict=True)}
            value, *parts = self.function(values | free)
            gradient = np.concatenate(parts, axis=None)
            # A wall that the line search can back away from.
            finite = np.isfinite(value) and np.isfinite(gradient).all()
            return (float(value), gradient) if finite else (1e30, np.zeros_like(flat))

        if start.size == 0 or not np.isfinite(start).all():
            return
        # Measure each variable's curvature, so that its units do not matter.
        gradient, scales = loss(start)[1], []
        for entries in np.split(np.arange(start.size), edges):
            nudge = np.zeros_like(start)
            nudge[entries] = 1e-6 * (1 + np.abs(start[entries]))
            curvature = np.abs(loss(start + nudge)[1] - gradient)[entries] / nudge[entries]
            scales.append(
                np.full(entries.size, (curvature.sum() / max(entries.size, 1) or 1.0) ** -0.5)
            )
        scale = np.concatenate(scales)

        def scaled(step: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = loss(start + scale * step)
            return value, scale * gradient

        options = {"maxiter": 12, "maxfun": 30, "ftol": 1e-6}
        step = minimize(
            scaled, np.zeros_like(start), jac=True, method="L-BFGS-B", options=options
        ).x
        point = dict(zip(point, split(start + scale * step), strict=True))
        values.update(self.transformed.from_point(self.variables, point, values))
