"""A PyMC model read as a chain and a table of log emissions."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.custom import CustomDistRV
from pymc.distributions.distribution import support_point
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.op import RandomVariable

from pymc_nshmm.distributions.chain_rv import ChainRV, chain_inputs
from pymc_nshmm.inference import NumericChain
from pymc_nshmm.spec import densities
from pymc_nshmm.spec.dependence import parents
from pymc_nshmm.spec.emissions.likelihood import Likelihood
from pymc_nshmm.spec.emissions.symbolic import Emissions
from pymc_nshmm.spec.evaluate import Values, compile_values, evaluate, unnamed_copy


def joint_model(model: pm.Model | None) -> pm.Model:
    """The outermost model, or for a result of `marginalize` its original."""
    model = pm.modelcontext(model).root
    return getattr(model, "joint_model", model)


def _free_paths(model: pm.Model) -> list[Variable]:
    return [variable for variable in model.free_RVs if isinstance(variable.owner.op, ChainRV)]


def hidden_path(model: pm.Model) -> Variable | None:
    """The model's one free path or, of several, the one that the data depend on; else None."""
    paths = _free_paths(model)
    if len(paths) > 1:
        paths = [path for path in paths if is_informed(path, model)]
    return paths[0] if len(paths) == 1 else None


def is_informed(path: Variable, model: pm.Model) -> bool:
    """Whether an observed variable or a Potential depends on the path."""
    return path in ancestors([*model.observed_RVs, *model.potentials])


def read_model(model: pm.Model | None = None) -> "ModelSpec":
    """Find a model's path and the variables that depend on it.

    Parameters
    ----------
    model : Model, optional
        By default the one on the context. For a result of `marginalize`, its original is read.

    Returns
    -------
    ModelSpec

    Raises
    ------
    ValueError
        If the model has no free chain or several, or a likelihood that ties steps together.

    Examples
    --------
    >>> spec = read_model(model)
    >>> values = spec.example_values()
    >>> spec.chain(values).smooth(spec.log_emissions(values))
    """
    model = joint_model(model)
    paths = _free_paths(model)
    if not paths:
        raise ValueError(
            "The model has no hidden path. Declare one with SemiMarkovChain or MarkovChain, "
            "without `observed`; give states that are partly known as `known_states`."
        )
    if len(paths) > 1:
        raise ValueError(
            f"The model has several hidden paths ({', '.join(path.name for path in paths)}), and "
            "only one is supported. Lay independent sequences end to end with `lengths` and "
            "`group`, or use one chain whose states are the combinations."
        )
    spec = ModelSpec(model, paths[0])
    spec.check_locality()
    return spec


class ModelSpec:
    """What `read_model` found. Graphs are built and compiled on first use, and follow the data.

    Attributes
    ----------
    model : Model
        The model that holds the path.
    path : Variable
        The path's random variable.
    n_states : int
    missing : list of Variable
        Imputed readings that depend on the path and enter no other density. They are
        integrated out of every table and density here.
    dependents : list of Variable
        The other random variables and Potentials whose density involves the path.
    independent : list of Variable
        All the rest, such as the priors.
    """

    def __init__(self, model: pm.Model, path: Variable) -> None:
        self.model, self.path = model, path
        self.n_states: int = path.owner.op.n_states
        involved = [
            variable
            for variable in model.basic_RVs + model.potentials
            if path in parents(variable, model)
        ]
        self.missing = [v for v in densities.droppable_missing(model) if v in involved]
        self.dependents = [v for v in involved if v not in self.missing]
        self.independent = [
            v for v in model.basic_RVs + model.potentials if v is not path and v not in involved
        ]
        self._likelihood: Likelihood | None = None
        self._densities: dict[Variable, Variable] = {}
        self._tables: dict[Variable, Variable] = {}

    @property
    def parameters(self) -> list[Variable]:
        """The free variables that the path's posterior depends on."""
        involved = [self.path, *self.dependents]
        needed = set(involved).union(*(parents(v, self.model) for v in involved))
        return [v for v in self.model.free_RVs if v in needed and v is not self.path]

    @property
    def ordering(self) -> np.ndarray | None:
        """The (T,) column of `build_model`'s ``order_by``, whose mean rises with the state."""
        built = getattr(self.path.tag, "built", None)
        return None if built is None else built.ordering_values

    @cached_property
    def n_steps(self) -> Variable:
        """The symbolic length of the path."""
        (static,) = self.path.type.shape
        if static is None:
            return chain_inputs(self.path).group.shape[0]
        return pt.constant(static, dtype="int64")

    @cached_property
    def chain_inputs(self) -> list[Variable]:
        """The chain's inputs, with observed parents replaced by their data."""
        return densities.with_data(chain_inputs(self.path), self.model)

    def example_values(self) -> Values:
        """Return a point in the support of every free variable, ignoring initial values."""
        self.chain(self.placeholder_values())  # names a bad input, which drawing a path cannot
        return _evaluate_in_turn(self._support_points)

    def placeholder_values(self) -> Values:
        """Return values of the right shapes, with a path of zeros that needs no kernel."""
        zeros = pt.zeros((self.n_steps,), self.path.type.dtype)
        return _evaluate_in_turn(self._support_points | {self.path: zeros})

    def check_locality(self) -> None:
        """Raise ValueError if the density of some dependent ties steps together."""
        values = self.placeholder_values()
        for variable in self.dependents:
            op = variable.owner.op
            is_random = variable in self.model.rvs_to_values
            if is_random and isinstance(op, RandomVariable) and not isinstance(op, CustomDistRV):
                # Each draw involves only its own parameters, so no density need be built.
                parameters = zip(op.dist_params(variable.owner), op.ndims_params, strict=True)
                totals = [x.sum(tuple(range(-ndim, 0))) if ndim else x for x, ndim in parameters]
                (term,) = densities.with_data([pt.exp(pt.add(0.0, *totals))], self.model)
            else:
                term = self.density(variable)
            Emissions(term, self.path, self.n_steps, values, variable.name)

    def table(self, variables: Sequence[Variable] | None = None) -> Variable:
        """Build the symbolic (T, N) log emissions of some `dependents`, by default all."""
        variables = self.dependents if variables is None else variables
        if new := [variable for variable in variables if variable not in self._tables]:
            values = self.placeholder_values()
            for v in new:
                emissions = Emissions(self.density(v), self.path, self.n_steps, values, v.name)
                self._tables[v] = emissions.table(self.n_states)
        if not variables:
            return pt.zeros((self.n_steps, self.n_states))
        first, *others = (self._tables[variable] for variable in variables)
        return sum(others, start=first).T

    def log_density(self, variables: Sequence[Variable]) -> Variable:
        """Build the summed log density of random variables and Potentials, with no Jacobian."""
        return sum((self.density(v).sum() for v in variables), start=pt.constant(np.float64(0)))

    def chain(self, values: Values) -> NumericChain:
        """Return the numeric chain at these values of the free variables."""
        return NumericChain.from_inputs(self.path.owner.op.structure, *self._chain_function(values))

    def log_emissions(self, values: Values) -> np.ndarray:
        """Return the (T, N) log emissions at these values of the free variables."""
        return self.likelihood.log_emissions(values)

    @property
    def likelihood(self) -> Likelihood:
        """The numeric form of the table, read again whenever the data have changed."""
        if self._likelihood is None or not self._likelihood.is_current():
            self._likelihood = Likelihood(
                self.model, self.path, self.dependents, self.placeholder_values(), self.table
            )
        return self._likelihood

    def support_point(self, variable: Variable, values: Values) -> np.ndarray:
        """Return where PyMC starts a variable whose parents have these values."""
        return evaluate([self._support_points[variable]], values)[0]

    @cached_property
    def _chain_function(self) -> Callable[[Values], list[np.ndarray]]:
        return compile_values(self.chain_inputs, self.model.free_RVs, jit=False)

    @cached_property
    def _support_points(self) -> dict[Variable, Variable]:
        points = {}
        for variable in self.model.free_RVs:
            # An unnamed copy is drawn from where its shape or value is needed.
            copy = unnamed_copy(variable)
            try:
                point = support_point(copy)
            except NotImplementedError:
                point = copy
            (points[variable],) = densities.with_data([point], self.model)
        return points

    def density(self, variable: Variable) -> Variable:
        """Build the elementwise log density of a random variable or Potential."""
        if variable not in self._densities:
            self._densities[variable] = densities.log_density(variable, self.model, self.missing)
        return self._densities[variable]


def _evaluate_in_turn(points: dict[Variable, Variable]) -> Values:
    values: Values = {}
    for variable, point in points.items():
        values[variable.name] = np.array(evaluate([point], values)[0])
    return values
