"""The one description of a model that every move, tool and plot reads."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.custom import CustomDistRV
from pymc.distributions.distribution import support_point
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.shape import SpecifyShape

from pymc_nshmm.chain import ChainStructure
from pymc_nshmm.distributions.chain_rv import ChainInputs, ChainRV, chain_inputs
from pymc_nshmm.distributions.unit_effects import UnitEffects
from pymc_nshmm.inference import NumericChain
from pymc_nshmm.spec import densities
from pymc_nshmm.spec.annotations import Annotations, Centring, terms_of
from pymc_nshmm.spec.columns import Column
from pymc_nshmm.spec.dependence import parents
from pymc_nshmm.spec.emissions.emission import Emission
from pymc_nshmm.spec.emissions.likelihood import Likelihood
from pymc_nshmm.spec.emissions.symbolic import StepwiseDensity
from pymc_nshmm.spec.emissions.written import WrittenEmission
from pymc_nshmm.spec.evaluate import Values, compile_values, evaluate, unnamed_copy
from pymc_nshmm.spec.inputs import DataInputs, ModelInputs
from pymc_nshmm.spec.roles import data_summaries
from pymc_nshmm.spec.state_axes import state_axes
from pymc_nshmm.spec.switching import Switching, WrittenSwitching
from pymc_nshmm.spec.timeline import Timeline


def joint_model(model: pm.Model | None) -> pm.Model:
    """The outermost model, or for a result of `marginalize` its original."""
    model = pm.modelcontext(model).root
    return getattr(model, "joint_model", model)


def free_paths(model: pm.Model) -> list[Variable]:
    return [variable for variable in model.free_RVs if isinstance(variable.owner.op, ChainRV)]


def hidden_path(model: pm.Model) -> Variable | None:
    """The model's one free path or, of several, the one that the data depend on; else None."""
    paths = free_paths(model)
    if len(paths) > 1:
        paths = [path for path in paths if is_informed(path, model)]
    return paths[0] if len(paths) == 1 else None


def is_informed(path: Variable, model: pm.Model) -> bool:
    """Whether an observed variable or a Potential depends on the path."""
    return path in ancestors([*model.observed_RVs, *model.potentials])


def read_model(model: pm.Model | None = None) -> ModelSpec:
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
    paths = free_paths(model)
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


@dataclass(frozen=True, eq=False)
class ModelSpec:
    """A model as a chain, its emissions and their labels, whether it was built or written by hand.

    Graphs are built and compiled on first use, and follow ``pm.set_data``.

    Attributes
    ----------
    model : Model
        The model that holds the path.
    path : Variable
        The path's random variable.
    ignored : frozenset of Variable
        Variables that are not to inform the path, though they depend on it.
    """

    model: pm.Model
    path: Variable
    ignored: frozenset[Variable] = frozenset()
    _densities: dict[Variable, Variable] = field(default_factory=dict, init=False, repr=False)
    _tables: dict[Variable, Variable] = field(default_factory=dict, init=False, repr=False)
    _latest: dict[str, Likelihood] = field(default_factory=dict, init=False, repr=False)

    # The variables

    @property
    def missing(self) -> list[Variable]:
        """Imputed readings that depend on the path and enter no other density.

        They are integrated out of every table and density here.
        """
        return list(self._missing)

    @property
    def dependents(self) -> list[Variable]:
        """The other random variables and Potentials whose density involves the path."""
        return [v for v in self._children if v not in self._missing and v not in self.ignored]

    @property
    def independent(self) -> list[Variable]:
        """All the rest, such as the priors."""
        terms = self.model.basic_RVs + self.model.potentials
        return [v for v in terms if v is not self.path and v not in self._children]

    @property
    def parameters(self) -> list[Variable]:
        """The free variables that the path's posterior depends on, for a fitted unit or a new."""
        involved = [self.path, *self.dependents]
        needed = set(involved).union(*(parents(v, self.model) for v in involved))
        of_units = [v for v in needed if isinstance(v.owner.op, UnitEffects)]
        needed = needed.union(*(parents(v, self.model) for v in of_units))
        return [v for v in self.model.free_RVs if v in needed and v is not self.path]

    @cached_property
    def _children(self) -> list[Variable]:
        terms = self.model.basic_RVs + self.model.potentials
        return [v for v in terms if self.path in parents(v, self.model)]

    @cached_property
    def _missing(self) -> list[Variable]:
        return [v for v in densities.droppable_missing(self.model) if v in self._children]

    # The chain

    @property
    def structure(self) -> ChainStructure:
        """What is fixed about the chain: its duration families, its cap and its first stay."""
        return self.path.owner.op.structure

    @property
    def n_states(self) -> int:
        return self.path.owner.op.n_states

    @cached_property
    def n_steps(self) -> Variable:
        """The symbolic length of the path."""
        (static,) = self.path.type.shape
        if static is None:
            return chain_inputs(self.path).group.shape[0]
        return pt.constant(static, dtype="int64")

    @cached_property
    def chain_inputs(self) -> ChainInputs:
        """The chain's inputs, with observed parents replaced by their data."""
        return ChainInputs(*densities.with_observed_values(chain_inputs(self.path), self.model))

    @property
    def unsized_group(self) -> Variable:
        """The chain's `group` without the assertion of its length, to compute it on longer data."""
        group = self.chain_inputs.group
        is_sized = group.owner is not None and isinstance(group.owner.op, SpecifyShape)
        return group.owner.inputs[0] if is_sized else group

    # What `build_model` knows and the graph does not say, or else what the model shows of it

    @property
    def _annotations(self) -> Annotations | None:
        """For labels, which still hold if the user has added variables to a built model."""
        return getattr(self.path.tag, "annotations", None)

    @cached_property
    def _unaltered(self) -> Annotations | None:
        """For the readings' distributions, which hold only if no term was added or removed."""
        given = self._annotations
        return given if given and given.terms == terms_of(self.model) else None

    @property
    def timeline(self) -> Timeline:
        """The user's stamps and sequence ids: by default the path's coordinate and "sequence"."""
        if self._annotations:
            return self._annotations.timeline
        group, lengths = evaluate([self.chain_inputs.group, self.chain_inputs.lengths], {})
        dims = self.model.named_vars_to_dims.get(self.path.name, ())
        ids = self.labels(["sequence"], len(lengths)) if len(lengths) > 1 else None
        return Timeline(self.labels(dims, len(group)), lengths, ids, np.arange(len(group)), None)

    @cached_property
    def state_names(self) -> pd.Index:
        """(N,) the names of the states: by default the coordinate of a state axis, or numbers."""
        if self._annotations:
            return self._annotations.state_names.rename("state")
        dims, candidates = self.model.named_vars_to_dims, ["state"]
        if dims and "state" not in self.model.coords:
            axes = state_axes(self)
            candidates = [dims[name][axis] for name in axes if name in dims for axis in axes[name]]
        return self.labels(candidates, self.n_states).rename("state")

    @property
    def n_running(self) -> int:
        """The states that have readings and parameters. Those of ``ends_in`` follow them."""
        return self.n_states - (self._annotations.n_ends if self._annotations else 0)

    @property
    def end_states(self) -> np.ndarray:
        """(N,) a mask of the states of ``ends_in``."""
        return np.arange(self.n_states) >= self.n_running

    @property
    def ordering(self) -> np.ndarray | None:
        """The (T,) column of `build_model`'s ``order_by``, whose mean rises with the state."""
        return self._annotations.ordering if self._annotations else None

    @cached_property
    def inputs(self) -> ModelInputs:
        """The covariates and groups, which new steps need too: by default the ``pm.Data``."""
        if self._unaltered:
            return self._unaltered.inputs
        of_chain = [self.chain_inputs.weights, self.chain_inputs.durations]
        readings = [x for variable in self.dependents for x in variable.owner.inputs]
        return DataInputs.find(
            self.model, of_chain, self.unsized_group, readings, self.chain_inputs.log_odds
        )

    @property
    def emissions(self) -> list[Emission]:
        """The readings' distributions, with the present data: by default one for each variable."""
        if self._unaltered:
            return self._unaltered.emissions(self)
        observed = self.model.observed_RVs
        return [WrittenEmission(self, v) for v in self.dependents if v in observed]

    @cached_property
    def switching(self) -> Switching | None:
        """The chain's `log_odds` at new rows of covariates; None if it has none."""
        if self._unaltered:
            return self._unaltered.switching(self)
        return WrittenSwitching(self) if self.structure.has_log_odds else None

    @property
    def unfitted(self) -> list[Variable]:
        """The standardised effects of ids that the fit never saw, which no trace of it holds."""
        return [v for v in self.model.free_RVs if v.name in self.unfitted_rows]

    @property
    def unfitted_rows(self) -> Mapping[str, np.ndarray]:
        """For each of `unfitted`, (T,) the row of each step's id in it; -1 for a fitted id."""
        return self._annotations.unfitted_rows if self._annotations else {}

    @property
    def channels(self) -> Mapping[Hashable, Column]:
        """How each column of readings was coded, in the data's order; empty with no data frame."""
        return self._unaltered.channels if self._unaltered else {}

    @property
    def declared_lags(self) -> int | None:
        """The longest lag of the readings; None if only the graph can tell."""
        return self._annotations.declared_lags if self._annotations else None

    @property
    def choices(self) -> Mapping[str, str]:
        """In words, what fixes the parameters' meaning besides their roles. Traces record this."""
        if self._annotations:
            return self._annotations.choices
        summaries = data_summaries(self)
        what = "a summary of the data within the graph (compute it once, in NumPy)"
        return {what: summaries} if summaries else {}

    @property
    def choices_are_complete(self) -> bool:
        """Whether `choices` fixes the whole meaning, and each name is known to fit one state."""
        return self._annotations is not None

    @property
    def optional_parameters(self) -> frozenset[str]:
        """Names of the parameters that the same model has, or would have under other `choices`."""
        return self._annotations.optional_parameters if self._annotations else frozenset()

    @property
    def centrings(self) -> tuple[Centring, ...]:
        """The means of the fitted readings, for each variable with centred lags or covariates."""
        return self._annotations.centrings if self._annotations else ()

    @property
    def holds_data(self) -> bool:
        """False for a fit that was saved without its data, whose steps are blank stand-ins."""
        return self._annotations.holds_data if self._annotations else True

    def require_data(self) -> None:
        """Raise unless the model `holds_data`."""
        if not self.holds_data:
            raise ValueError(
                "This fit was saved without its data, so its model holds none. Pass "
                "model=with_data(model, data)."
            )

    def labels(self, dims: Sequence[str | None], length: int) -> pd.Index:
        """The first of these coordinates that the model has at this length, or else numbers."""
        for dim in dims:
            labels = self.model.coords.get(dim)
            if labels is not None and len(labels) == length:
                return pd.Index(list(labels), tupleize_cols=False)
        return pd.RangeIndex(length)

    # Values and densities

    def example_values(self) -> Values:
        """Return a point in the support of every free variable, ignoring initial values."""
        self.chain(self.placeholder_values())  # names a bad input, which drawing a path cannot
        path = partial(evaluate, [self._support_points[self.path]])
        return _evaluate_in_turn(self._placeholders | {self.path.name: path})

    def placeholder_values(self) -> Values:
        """Return values of the right shapes, with a path of zeros that needs no kernel."""
        return _evaluate_in_turn(self._placeholders)

    @cached_property
    def _placeholders(self) -> dict[str, Callable[[Values], list[np.ndarray]]]:
        """A function for each placeholder, prepared once since every reader of shapes asks."""
        zeros = pt.zeros((self.n_steps,), self.path.type.dtype)
        points = self._support_points | {self.path: zeros}
        free = self.model.free_RVs
        return {v.name: compile_values([point], free, jit=False) for v, point in points.items()}

    def check_locality(self) -> None:
        """Raise ValueError if the density of some dependent ties steps together."""
        values = self.placeholder_values()
        for variable in self.dependents:
            op = variable.owner.op
            is_random = variable in self.model.rvs_to_values
            if is_random and isinstance(op, RandomVariable) and not isinstance(op, CustomDistRV):
                # Each draw involves only its own parameters, so no density need be built: any
                # non-linear function of their sum ties the same steps together.
                parameters = zip(op.dist_params(variable.owner), op.ndims_params, strict=True)
                totals = [x.sum(tuple(range(-ndim, 0))) if ndim else x for x, ndim in parameters]
                (term,) = densities.with_observed_values([pt.exp(pt.add(0.0, *totals))], self.model)
            else:
                term = self.density(variable)
            StepwiseDensity(term, self.path, self.n_steps, values, variable.name)  # or raises

    def table(self, variables: Sequence[Variable] | None = None) -> Variable:
        """Build the symbolic (T, N) log emissions of some `dependents`, by default all."""
        variables = self.dependents if variables is None else variables
        if new := [variable for variable in variables if variable not in self._tables]:
            values = self.placeholder_values()
            for v in new:
                emissions = StepwiseDensity(
                    self.density(v), self.path, self.n_steps, values, v.name
                )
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
        return NumericChain.from_inputs(self.structure, *self._chain_function(values))

    def log_emissions(self, values: Values) -> np.ndarray:
        """Return the (T, N) log emissions at these values of the free variables."""
        self.require_data()
        return self.likelihood.log_emissions(values)

    @property
    def likelihood(self) -> Likelihood:
        """The numeric form of the table, read again whenever the data have changed."""
        if not self._latest or not self._latest["likelihood"].is_current():
            self._latest["likelihood"] = Likelihood(
                self.model, self.path, self.dependents, self.placeholder_values(), self.table
            )
        return self._latest["likelihood"]

    def support_point(self, variable: Variable, values: Values) -> np.ndarray:
        """Return where PyMC starts a variable whose parents have these values."""
        return evaluate([self._support_points[variable]], values)[0]

    @cached_property
    def _chain_function(self) -> Callable[[Values], list[np.ndarray]]:
        return compile_values(self.chain_inputs, self.model.free_RVs, jit=False)

    @cached_property
    def _support_points(self) -> dict[Variable, Variable]:
        """For each free variable, the graph of its starting value given its parents."""
        points = {}
        for variable in self.model.free_RVs:
            # An unnamed copy is drawn from where its shape or value is needed.
            copy = unnamed_copy(variable)
            try:
                point = support_point(copy)
            except NotImplementedError:
                point = copy
            (points[variable],) = densities.with_observed_values([point], self.model)
        return points

    def density(self, variable: Variable) -> Variable:
        """Build the elementwise log density of a random variable or Potential."""
        if variable not in self._densities:
            self._densities[variable] = densities.log_density(variable, self.model, self.missing)
        return self._densities[variable]


def _evaluate_in_turn(functions: Mapping[str, Callable[[Values], list[np.ndarray]]]) -> Values:
    """Call each variable's function on the values of those before it."""
    values: Values = {}
    for name, function in functions.items():
        values[name] = np.array(function(values)[0])
    return values
