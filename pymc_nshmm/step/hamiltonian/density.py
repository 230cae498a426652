"""The log density of some parameters with the path summed out, and its gradient."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.transforms import CircularTransform
from pymc.pytensorf import rewrite_pregrad
from pytensor.gradient import NullTypeGradError
from pytensor.graph.basic import Variable
from pytensor.graph.replace import clone_replace

from pymc_nshmm.distributions.chain_rv import log_marginal
from pymc_nshmm.spec.densities import with_observed_values
from pymc_nshmm.spec.dependence import density_parents, value_parents
from pymc_nshmm.spec.evaluate import Values, substitute
from pymc_nshmm.spec.guarded_gradient import guard_gradient
from pymc_nshmm.spec.transformed import Transformed
from pymc_nshmm.step.hamiltonian.nuts import LogDensity, Point
from pymc_nshmm.step.hamiltonian.sampler import Sampler
from pymc_nshmm.step.state import Layout
from pymc_nshmm.step.transforms import FORWARD
from pymc_nshmm.step.updates.conjugacy import Conjugacy
from pymc_nshmm.upstream.inlining import inlining_mode
from pymc_nshmm.upstream.precompile import as_chains_receive, precompile


class Details(NamedTuple):
    """What a density computes on its way, and a `GibbsState` and the sample stats need."""

    values: np.ndarray  # the variables, untransformed and end to end
    log_emissions: np.ndarray  # (T, N)
    other_priors: np.ndarray  # () the log density of all but the path, readings and conjugates
    jacobian: np.ndarray  # () of the transforms of the variables that are not conjugate
    chain: Sequence[np.ndarray]  # each of `ChainTerm.learnt_fields`


class Density:
    """log p(`variables`, readings | the other parameters), up to a constant, with Jacobians.

    It is a function of a *position*, (D,): the variables' transformed values, end to end.
    The graph is compiled when it is first needed.

    Attributes
    ----------
    variables : list of Variable
        In the model's order.
    layout : Layout
        Of a position, by the names in PyMC's point.
    """

    def __init__(self, conjugacy: Conjugacy, variables: Sequence[Variable]) -> None:
        self.conjugacy, spec = conjugacy, conjugacy.spec
        self.model = model = spec.model
        self.variables = [v for v in model.free_RVs if v in variables]
        self._held = [v for v in model.free_RVs if v not in [*variables, spec.path, *spec.missing]]
        self._transformed = Transformed(model)
        with np.errstate(all="ignore"):
            self._example = self._transformed.to_point(self.variables, conjugacy.example)
        self.layout = Layout([model.rvs_to_values[v] for v in self.variables], self._example)
        self._untransformed = Layout(self.variables, conjugacy.example)
        self._function: Callable[..., list[np.ndarray]] | None = None
        # Kernels compute the log emissions that no position changes, once for each trajectory.
        self._fixed = {
            dependent: likelihood
            for dependent, likelihood in conjugacy.likelihood.recognised.items()
            if density_parents(dependent).isdisjoint(variables)
        }

    def entries(self, variables: Sequence[Variable]) -> np.ndarray:
        """Where these variables lie in a position."""
        return self.layout.entries(self.model.rvs_to_values[v] for v in variables)

    def sampler(self, tune: int, **options: Any) -> Sampler:
        """A sampler for one chain, which knows where to look for angles and hierarchies."""
        inexact = [v for v in self.variables if v not in self.conjugacy.variables]
        normal = [v for v in inexact if isinstance(v.owner.op, pm.Normal | pm.ZeroSumNormal)]
        effects, scales = ([self.entries([v]) for v in each] for each in (normal, inexact))
        angles = [
            v for v in inexact if isinstance(self.model.rvs_to_transforms[v], CircularTransform)
        ]
        return Sampler(tune, angles=self.entries(angles), effects=effects, scales=scales, **options)

    def position(self, values: Values, known: Point | None = None) -> np.ndarray:
        """The position of `values`.

        A variable that has not changed keeps its place in `known`, so its bounds must not have.
        """
        point = self.layout.unflatten(known.position) if known else {}
        old = self.values(known) if known else {}
        for variable in self.variables:
            name, transform = variable.name, self.model.rvs_to_transforms[variable]
            key = self.model.rvs_to_values[variable].name
            if known and old[name].tobytes() == values[name].tobytes():
                continue
            if type(transform) in FORWARD:
                point[key] = FORWARD[type(transform)](transform, values[name])
            else:
                point |= self._transformed.to_point([variable], values)
        return self.layout.flatten(point)

    def values(self, point: Point) -> Values:
        """The variables at a point that this density returned, untransformed."""
        return self._untransformed.unflatten(point.details.values)

    def given(self, values: Values, offsets: np.ndarray | None = None) -> LogDensity:
        """The density with all other parameters as in `values`.

        `offsets`, (T, N), are added to the log emissions, and overwritten.
        """
        function = self.compile()
        arguments = [np.array(values[v.name], v.dtype, order="C") for v in self._held]
        table = np.zeros(self.conjugacy.likelihood.shape) if offsets is None else offsets
        for likelihood in self._fixed.values():
            likelihood.add_to(table, values, False)

        def density(position: np.ndarray) -> Point:
            log_density, gradient, flat, emissions, priors, jacobian, *chain = function(
                position, table, *arguments
            )
            details = Details(flat, emissions, priors, jacobian, chain)
            return Point(position, float(log_density), gradient, details)

        return density

    def compile(self, for_processes: bool = False) -> Callable[..., list[np.ndarray]]:
        """A function of a position, the fixed log emissions, and the parameters that are held."""
        if self._function is None:
            with self.model:  # for its `check_bounds`
                self._function = pm.compile(
                    *self._graph, mode=inlining_mode(), on_unused_input="ignore", trust_input=True
                )
            if for_processes:
                self._function = as_chains_receive(self._function)
            precompile(self._function)
            del self._graph  # or each chain's process would be sent it
        return self._function

    def has_gradient(self) -> bool:
        try:
            return bool(self._graph)
        except NotImplementedError, NullTypeGradError:
            return False

    @cached_property
    def _graph(self) -> tuple[list[Variable], list[Variable]]:
        """The inputs and outputs to compile: the log density, its gradient, and the `Details`."""
        conjugacy, spec, model = self.conjugacy, self.conjugacy.spec, self.model
        position = pt.dvector("position", shape=(self.layout.size,))
        fixed = pt.dmatrix("fixed", shape=conjugacy.likelihood.shape)

        new = {v: v.type(name=v.name) for v in self._held}
        inputs, jacobians, start = [position, fixed, *new.values()], {}, 0
        for variable in self.variables:
            shape = self._example[model.rvs_to_values[variable].name].shape
            value = position[start : (start := start + int(np.prod(shape)))].reshape(shape)
            if (transform := model.rvs_to_transforms[variable]) is not None:
                arguments = with_observed_values(variable.owner.inputs, model)
                graphs = [
                    transform.backward(value, *arguments),
                    transform.log_jac_det(value, *arguments).sum(),
                ]
                value, jacobians[variable] = substitute(graphs, new)
            new[variable] = value

        others = [v for v in spec.independent if v not in conjugacy.variables]
        conjugate = [
            v
            for v in conjugacy.variables
            if v in self.variables or not density_parents(v).isdisjoint(self.variables)
        ]
        table = spec.table([v for v in spec.dependents if v not in self._fixed])
        table = guard_gradient(table, model.free_RVs) + fixed
        likelihood = log_marginal(spec.structure, spec.chain_inputs, table)
        if value_parents([likelihood]).isdisjoint(self.variables):
            likelihood = pt.constant(0.0, dtype="float64")  # only hyperparameters move
        other_priors = spec.log_density(others)
        total = likelihood + other_priors + spec.log_density(conjugate) + sum(jacobians.values())
        jacobian = sum(x for v, x in jacobians.items() if v not in conjugacy.variables)
        graphs = [
            total,
            pt.concatenate([variable.ravel() for variable in self.variables]),
            table,
            other_priors,
            pt.as_tensor(jacobian).astype("float64"),
            *(getattr(spec.chain_inputs, name) for name in conjugacy.chain_term.learnt_fields),
        ]
        # A variable may still lend its shape.
        unused = [spec.path, *spec.missing]
        new |= {v: pt.constant(conjugacy.example[v.name], dtype=v.dtype) for v in unused}
        total, *details = rewrite_pregrad(clone_replace(substitute(graphs, new)))
        return inputs, [total, pt.grad(total, position, disconnected_inputs="ignore"), *details]
