"""An observed variable's distribution in every state, to draw from or to judge a reading by."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import PartialObservedRV
from pymc.distributions.shape_utils import change_dist_size
from pymc.distributions.truncated import TruncatedRV
from pymc.logprob.abstract import MeasurableOp
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.basic import VonMisesRV
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.subtensor import AdvancedSubtensor

from pymc_nshmm.posterior.fit import Fit
from pymc_nshmm.spec.by_state import by_state
from pymc_nshmm.spec.densities import with_data
from pymc_nshmm.spec.evaluate import Values, compile_values, evaluate
from pymc_nshmm.spec.locality import element_steps
from pymc_nshmm.spec.path_graph import PathGraph


def observed_dependents(fit: Fit, job: str, remedy: str) -> list[Variable]:
    """The variables that depend on the path, all of which this job needs to be observed."""
    for variable in fit.spec.dependents:
        if variable not in fit.model.observed_RVs:
            raise ValueError(
                f"Cannot {job}: '{variable.name}' depends on the path but is a Potential or a "
                f"latent variable, not a distribution of readings. {remedy}"
            )
    return fit.spec.dependents


def whole_name(variable: Variable, model: pm.Model) -> str:
    """The name that the user gave an observed variable, which imputation splits in two."""
    name = variable.name.removesuffix("_observed")
    return name if f"{name}_unobserved" in model.named_vars else variable.name


def readings(fit: Fit) -> dict[Hashable, np.ndarray]:
    """Each channel's (T,) readings: labels as codes, NaN where missing."""
    if fit.built is not None:
        return {name: fit.built.values[name] for name in fit.built.recipe.channel_names}
    channels: dict[Hashable, np.ndarray] = {}
    for outcome in outcomes_of(fit):
        outcome.add_channels(outcome.data, channels)
    return channels


def outcomes_of(fit: Fit) -> list["Outcome"]:
    """The observed variables that depend on the path, as far as they can be read."""
    observed = [v for v in fit.spec.dependents if v in fit.model.observed_RVs]
    return [Outcome(variable, fit) for variable in observed if is_readable(variable)]


class Outcome:
    """An observed variable laid out in rows, each of which belongs to one step.

    Attributes
    ----------
    name : str
    data : ndarray
        (rows, ...) floats, NaN where missing.
    steps : ndarray
        (rows,) the step of each row.
    dims : dict
        The axes of `data` after the first, with their coordinates.
    variable : Variable
        The random variable, for its type and its family.
    """

    def __init__(self, variable: Variable, fit: Fit) -> None:
        model, spec = fit.model, fit.spec
        self.fit, self.name = fit, whole_name(variable, model)
        placeholders = spec.placeholder_values()
        (data,) = evaluate([model.rvs_to_values[variable]], {})
        split = isinstance(variable.owner.op, PartialObservedRV)
        self.variable = variable.owner.inputs[0] if split else variable
        leaves, self._cores = zip(*self._leaves(self.variable, 0), strict=True)
        if self.name != variable.name:
            absent = f"{self.name}_unobserved"
            numbered = {variable.name: 1 + np.arange(data.size).reshape(data.shape)}
            numbered[absent] = np.zeros_like(placeholders[absent])
            (places,) = evaluate([model[self.name]], placeholders | numbered)
            data = np.append(np.nan, data)[places.astype(int)]
            leaves = leaves if split else tuple(map(_before_masking, leaves))

        batch = data.ndim - self.variable.owner.op.ndim_supp
        padded = [
            pt.atleast_Nd(leaf, n=batch + core)
            for leaf, core in zip(with_data(leaves, model), self._cores, strict=True)
        ]
        totals = [leaf.sum(tuple(range(batch, leaf.type.ndim))) for leaf in padded]
        labels = element_steps(pt.add(0.0, *totals), spec.path, placeholders)
        labels = np.broadcast_to(labels, data.shape[:batch])
        varies = [a for a in range(batch) if (labels != labels.max(a, keepdims=True)).any()]
        self._time_axes = varies or [a for a in range(batch) if data.shape[a] == 1][:1]
        self._time_shape = [data.shape[a] for a in self._time_axes]
        steps = self._as_rows(labels[None])[0]
        steps = steps.reshape(len(steps), -1).max(axis=1)
        self._kept = slice(None) if steps.min() >= 0 else steps >= 0
        self.steps = steps[self._kept]
        self.data = self._as_rows(data[None].astype(float))[0, self._kept]
        names = model.named_vars_to_dims.get(self.name) or [None] * data.ndim
        self.dims = {
            names[a] or f"{self.name}_dim_{a}": fit.labels([names[a]], data.shape[a])
            for a in range(data.ndim)
            if a not in self._time_axes
        }

        graph = PathGraph(padded, spec.path, spec.n_steps, f"'{self.name}'")
        self._compacts = [
            graph.expand(compact, leaf, range(batch, leaf.type.ndim))
            for compact, leaf in zip(
                by_state(graph, graph.outputs, fit.n_states), graph.outputs, strict=True
            )
        ]
        self._function = compile_values(self._compacts, model.free_RVs, jit=False)

    def parameters(self, values: Values) -> list[np.ndarray]:
        """The distribution's parameters, each (N, rows, ...) with length 1 where it is shared."""
        arrays = map(self._as_rows, self._function(values))
        return [a if a.shape[1] == 1 else a[:, self._kept] for a in arrays]

    def continued(
        self, sequences: np.ndarray, names: Sequence[str]
    ) -> Callable[[Values, Values], list[np.ndarray]]:
        """Prepare `parameters` for new rows, which continue these sequences.

        The result takes a draw's values and the named ``pm.Data`` at the new rows. Parameters that
        use none of those must be constant within each sequence.
        """
        model, rows = self.fit.model, len(sequences)
        data = [model[name] for name in names]
        fresh = [k for k, c in enumerate(self._compacts) if set(ancestors([c])).intersection(data)]
        function = compile_values(
            [self._compacts[k] for k in fresh], [*model.free_RVs, *data], jit=False
        )
        # At any other length, an array that was left at the old steps cannot pass unnoticed.
        padding = np.resize(np.arange(rows), rows + 1 + (rows + 1 == len(self.steps)))
        own = np.searchsorted(np.cumsum(self.fit.lengths), self.steps, side="right")
        sources = np.full(len(self.fit.lengths), -1)
        sources[own] = np.arange(len(own))
        like = sources[own] if (sources[sequences] >= 0).all() else np.full(len(own), -1)
        refusal = ValueError(
            f"The distribution of '{self.name}' changes over time for a reason besides the state, "
            "such as a covariate or an earlier reading. Hold every such array in pm.Data and pass "
            "its new values as future={name: values}; or use build_model(..., lags=) for an "
            "autoregression; or forecast with observations=False."
        )

        unchecked = bool(fresh)

        def check_stepwise(values: Values, new: Values, alone: dict[int, np.ndarray]) -> None:
            """Refuse parameters that also read other rows, as a lag or a centred covariate does."""
            joined = {k: np.concatenate([model[k].get_value(), rows]) for k, rows in new.items()}
            for k, array in zip(fresh, map(self._as_rows, function(values | joined)), strict=True):
                if not np.allclose(array[:, -len(padding) :], alone[k], rtol=1e-9, atol=1e-12):
                    raise ValueError(
                        f"The distribution of '{self.name}' at a step depends on other steps' rows "
                        f"of {list(names)}. Centre, scale, lag or sum them with NumPy before "
                        "pm.Data, and pass the new values in that form."
                    )

        def parameters(values: Values, future: Values) -> list[np.ndarray]:
            nonlocal unchecked
            arrays, new = self.parameters(values), {name: future[name][padding] for name in names}
            try:
                renewed = dict(zip(fresh, map(self._as_rows, function(values | new)), strict=True))
            except (ValueError, IndexError) as error:
                raise refusal from error
            for k, array in enumerate(arrays):
                if k in renewed and renewed[k].shape[1] == len(padding):
                    arrays[k] = renewed[k][:, :rows]
                elif k in renewed or not (array.shape[1] == 1 or (array == array[:, like]).all()):
                    raise refusal
                elif array.shape[1] > 1:
                    arrays[k] = array[:, sources[sequences]]
            if unchecked:
                check_stepwise(values, new, renewed)
                unchecked = False
            return arrays

        return parameters

    def distribution(self, parameters: Sequence[Any], leading: tuple[int, int]) -> Variable:
        """The variable's family with other parameters, and two leading axes in place of rows."""
        variable, shape = _rebuild(self.variable, iter(parameters)), leading + self.data.shape[1:]
        return change_dist_size(variable, shape[: len(shape) - variable.owner.op.ndim_supp])

    def prepare(
        self,
        parameters: Sequence[np.ndarray],
        leading: tuple[int, int],
        build: Callable[[Variable], list[Variable]],
    ) -> Callable[..., list[np.ndarray]]:
        """Prepare graphs of `distribution` for parameters of these shapes, and named inputs."""
        inputs = [
            pt.tensor(f"parameter {k}", shape=array.shape, dtype=array.dtype)
            for k, array in enumerate(parameters)
        ]
        outputs = build(self.distribution(inputs, leading))
        named = [v for v in ancestors(outputs) if v.owner is None and v.name == "reading"]
        function = compile_values(outputs, [*inputs, *named], jit=False)
        names = [variable.name for variable in inputs]
        return lambda arrays, **given: function(dict(zip(names, arrays, strict=True)) | given)

    def add_channels(self, array: np.ndarray, channels: dict[Hashable, np.ndarray]) -> None:
        """Write an array shaped like `data` into named (T,) series, NaN at steps with no row."""
        repeat = pd.Series(self.steps).groupby(self.steps).cumcount().to_numpy()
        for name, column in zip(self.channel_names, array.reshape(len(array), -1).T, strict=True):
            for k in range(repeat.max() + 1):
                label = name if repeat.max() == 0 else f"{name} ({k + 1})"
                series = channels.setdefault(label, np.full(self.fit.n_steps, np.nan))
                series[self.steps[repeat == k]] = column[repeat == k]

    @property
    def is_angle(self) -> bool:
        """Whether the readings lie on a circle."""
        return isinstance(self.variable.owner.op, VonMisesRV)

    @property
    def channel_names(self) -> list[Hashable]:
        """A name for each entry of a row."""
        built = self.fit.built
        for likelihood in built.recipe.likelihoods if built else ():
            if self.name in [likelihood.name + end for end in ("", "_partial", "_start")]:
                return [column.name for column in likelihood.columns]
        if not self.dims:
            return [self.name]
        places = pd.MultiIndex.from_product(list(self.dims.values()))
        return [f"{self.name}[{', '.join(map(str, place))}]" for place in places]

    def _as_rows(self, array: np.ndarray) -> np.ndarray:
        """Turn (N, *the variable's axes) into (N, rows, *its other axes)."""
        count = len(self._time_axes)
        array = np.moveaxis(array, [1 + a for a in self._time_axes], range(1, 1 + count))
        rest = array.shape[1 + count :]
        if count > 1 and max(array.shape[1 : 1 + count]) > 1:
            array = np.broadcast_to(array, (len(array), *self._time_shape, *rest))
        return array.reshape(len(array), -1, *rest)

    def _leaves(self, variable: Variable, extra: int) -> Iterator[tuple[Variable, int]]:
        """Each parameter with its number of core axes, through mixtures and censoring."""
        if not is_readable(variable):
            raise ValueError(
                f"The parameters of '{self.name}' cannot be read from its distribution. Write it "
                "as a standard, truncated, censored or mixture distribution, or as a CustomDist "
                "with `random`, `logp` and `logcdf`."
            )
        for parameter, core in _parameters(variable):
            if _is_component(parameter):
                yield from self._leaves(parameter, extra + core - parameter.owner.op.ndim_supp)
            else:
                yield parameter, extra + core


def is_readable(variable: Variable) -> bool:
    """Whether a random variable can be made again from its parameters."""
    op = variable.owner.op
    if isinstance(op, PartialObservedRV):
        return is_readable(variable.owner.inputs[0])
    has_signature = op.ndims_params is not None and hasattr(op, "rv_op")
    return has_signature or isinstance(op, RandomVariable | TruncatedRV)


def _parameters(variable: Variable) -> list[tuple[Variable, int]]:
    op = variable.owner.op
    if isinstance(op, TruncatedRV):
        *inputs, lower, upper = variable.owner.inputs
        return [(op.base_rv_op.make_node(*inputs).default_output(), 0), (lower, 0), (upper, 0)]
    return list(zip(op.dist_params(variable.owner), op.ndims_params, strict=True))


def _is_component(parameter: Variable) -> bool:
    node = parameter.owner
    return parameter.name is None and node is not None and isinstance(node.op, MeasurableOp)


def _rebuild(variable: Variable, leaves: Iterator[Any]) -> Variable:
    op = variable.owner.op
    parameters = [
        _rebuild(parameter, leaves) if _is_component(parameter) else pt.as_tensor(next(leaves))
        for parameter, _ in _parameters(variable)
    ]
    if isinstance(op, TruncatedRV):
        return op.rebuild_rv(*parameters, op.max_n_steps)
    if isinstance(op, RandomVariable):
        return op(*parameters, rng=pt.random.shared_rng(seed=None), return_next_rng=True)[1]
    return op.rebuild_rv(*parameters)


def _before_masking(parameter: Variable) -> Variable:
    """Imputation picks the observed entries out of each parameter that varies: undo that."""
    node = parameter.owner
    picked = node is not None and isinstance(node.op, AdvancedSubtensor)
    return node.inputs[0] if picked else parameter
