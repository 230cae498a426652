"""An observed variable over the fitted steps: its readings, and its distribution in every state."""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from pymc_nshmm.spec.by_state import by_state
from pymc_nshmm.spec.emissions.circular import CIRCULAR
from pymc_nshmm.spec.emissions.distribution import Distribution
from pymc_nshmm.spec.emissions.parameters import with_parameters
from pymc_nshmm.spec.emissions.rows import Rows
from pymc_nshmm.spec.evaluate import Values, compile_values
from pymc_nshmm.spec.path_graph import PathGraph

if TYPE_CHECKING:
    from pymc_nshmm.spec.model_spec import ModelSpec


class Observed:
    """The `Rows` of an observed variable, with the axes that run over time merged and put first.

    Attributes
    ----------
    name : str
        As the user wrote it.
    data : ndarray
        (R, *shape) floats, NaN where missing. Readings that are free of the path are left out.
    steps : ndarray
        (R,) the step of each. A step may have none, or several.
    dims : dict
        The name and coordinate of each axis of `shape`.
    """

    def __init__(self, variable: Variable, spec: ModelSpec) -> None:
        example = spec.placeholder_values()
        self._spec, self._n_steps = spec, len(example[spec.path.name])
        self._rows = rows = Rows(variable, spec.model, spec.path, example, as_written=True)
        self.name, self.variable = rows.name, rows.variable
        self._time_axes = _time_axes(rows.step_of)
        steps = self.time_first(rows.step_of[None])[0]
        steps = steps.max(axis=tuple(range(1, steps.ndim)), initial=-1)
        self._kept = slice(None) if (steps >= 0).all() else steps >= 0
        self.steps, self.data = steps[self._kept], self.time_first(rows.data[None])[0, self._kept]
        names = spec.model.named_vars_to_dims.get(self.name, ())
        if len(names) != rows.data.ndim:
            names = [None] * rows.data.ndim
        self.dims = {
            name or f"{self.name}_dim_{axis}": spec.labels([name], length)
            for axis, (name, length) in enumerate(zip(names, rows.data.shape, strict=True))
            if axis not in self._time_axes
        }

    @property
    def is_angle(self) -> bool:
        """Whether the `parameters` are a mean direction and a concentration."""
        return type(self.variable.owner.op) in CIRCULAR

    def parameters(self, values: Values) -> Values:
        """The distribution's parameters, each (N, R, ...) with length 1 where it is shared."""
        arrays = map(self.time_first, self._function(values))
        return dict(zip(self.graphs, map(self.on_the_path, arrays), strict=True))

    def distribution(self, parameters: Values) -> Distribution:
        """The (N, R, *shape) distribution of the readings in each state, given `parameters`."""
        shape = (self._spec.n_states, *self.data.shape)
        return Distribution(self.with_parameters, parameters, shape)

    def with_parameters(self, parameters: dict[str, Variable]) -> Variable:
        """The variable's family with other parameters."""
        return with_parameters(self.variable, (parameters[name] for name in self.graphs))

    def series(
        self, array: np.ndarray, channels: Sequence[Hashable]
    ) -> Iterator[tuple[Hashable, np.ndarray]]:
        """Yield each channel of an array shaped like `data` by name, as (T,) with NaN elsewhere.

        If steps have several readings, the first of each make one series, and so on.
        """
        repeat = pd.Series(self.steps).groupby(self.steps).cumcount().to_numpy()
        repeats = repeat.max(initial=-1) + 1
        for name, column in zip(channels, array.reshape(len(array), len(channels)).T, strict=True):
            for k in range(repeats):
                series = np.full(self._n_steps, np.nan)
                series[self.steps[repeat == k]] = column[repeat == k]
                yield name if repeats == 1 else f"{name} ({k + 1})", series

    @cached_property
    def graphs(self) -> dict[str, Variable]:
        """Each parameter in every state: (N, *the variable's axes), of length 1 where shared."""
        rows, spec = self._rows, self._spec
        if not rows.parameters:
            raise ValueError(
                f"The parameters of '{self.name}' cannot be read from its distribution. Write it "
                "as a standard, truncated, censored or mixture distribution, or as a CustomDist "
                "with `random`, `logp` and `logcdf`."
            )
        batch_ndim = len(rows.batch)
        padded = [
            pt.atleast_Nd(parameter, n=batch_ndim + core_ndim)
            for parameter, core_ndim in zip(rows.parameters, rows.core_ndims, strict=True)
        ]
        graph = PathGraph(padded, spec.path, spec.n_steps, f"'{self.name}'")
        compacts = by_state(graph, graph.outputs, spec.n_states)
        return {
            f"parameter_{k}": graph.expand(compact, tensor, range(batch_ndim, tensor.type.ndim))
            for k, (compact, tensor) in enumerate(zip(compacts, graph.outputs, strict=True))
        }

    def time_first(self, array: np.ndarray) -> np.ndarray:
        """Turn (N, *the variable's axes) into (N, its axes over time as one, *its other axes)."""
        count = len(self._time_axes)
        array = np.moveaxis(array, [1 + axis for axis in self._time_axes], range(1, 1 + count))
        over_time, rest = array.shape[1 : 1 + count], array.shape[1 + count :]
        if count > 1 and max(over_time) > 1:
            over_time = tuple(self._rows.batch[axis] for axis in self._time_axes)
            array = np.broadcast_to(array, (len(array), *over_time, *rest))
        return array.reshape(len(array), math.prod(over_time), *rest)

    def on_the_path(self, array: np.ndarray) -> np.ndarray:
        """Drop from a result of `time_first` the readings that are free of the path."""
        return array if array.shape[1] == 1 else array[:, self._kept]

    @cached_property
    def _function(self) -> Callable[[Values], list[np.ndarray]]:
        return compile_values(list(self.graphs.values()), self._spec.model.free_RVs, jit=False)


def _time_axes(steps: np.ndarray) -> list[int]:
    """The axes along which the step changes or, with one step, the first of length 1."""
    axes = range(steps.ndim)
    varying = [a for a in axes if (steps != steps.max(a, keepdims=True, initial=-1)).any()]
    return varying or [a for a in axes if steps.shape[a] == 1][:1]
