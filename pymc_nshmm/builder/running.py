"""From parameters of the n running states to the arguments of a chain that has end states too."""

from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from pytensor.scalar import Add
from pytensor.tensor.random.op import RandomVariable

from pymc_nshmm.distributions import TransitionWeights
from pymc_nshmm.distributions.durations import as_floats
from pymc_nshmm.distributions.typical import is_draw, shape_of


class RunningWeights(TransitionWeights):
    """`TransitionWeights` of shape (..., n, N): the rows of the running states."""

    rv_type, rv_op = TransitionWeights.rv_type, TransitionWeights.rv_op

    @classmethod
    def dist(cls, a: Any, **kwargs: Any) -> Any:
        return super(TransitionWeights, cls).dist([as_floats("a", a)], **kwargs)


def for_all_states(array: Any, axis: int, n_states: int) -> Any:
    """An array or tensor with N entries along an axis. The end states get copies of the last."""
    length = array.shape[axis] if isinstance(array, np.ndarray) else shape_of(array)[axis]
    if length == n_states:
        return array
    return array[(slice(None),) * (axis % array.ndim) + (np.arange(n_states).clip(max=length - 1),)]


def with_end_entries(array: Any, entries: np.ndarray) -> Any:
    """A tensor with the end states' (K,) `entries` or (K, N) rows appended, in each group."""
    if not entries.size:
        return array
    groups = shape_of(array := pt.as_tensor(array))[: -entries.ndim]
    return pt.concatenate([array, np.broadcast_to(entries, groups + entries.shape)], -entries.ndim)


def durations_of_all(durations: Any, n_running: int, n_states: int) -> Any:
    """A chain's `durations` for all N states, if they were given for the running ones alone."""
    if n_running == n_states:
        return durations
    if isinstance(durations, list | tuple):
        return [*durations, *durations[-1:] * (n_states - len(durations))]

    def padded(x: Any, axis: int = -1) -> Any:
        fits = x.ndim >= -axis and shape_of(x)[axis] == n_running
        return for_all_states(x, axis, n_states) if fits else x

    durations = (
        as_floats("durations", durations) if isinstance(durations, np.ndarray) else durations
    )
    node = durations.owner
    if is_draw(durations) and durations.name is None:
        parameters = [padded(x) for x in node.op.dist_params(node)]
        if isinstance(node.op, RandomVariable):
            return node.op.make_node(node.op.rng_param(node), None, *parameters).default_output()
        return node.op.rv_op(*parameters)
    if node and isinstance(getattr(node.op, "scalar_op", None), Add):  # a shifted distribution
        return pt.add(*(durations_of_all(term, n_running, n_states) for term in node.inputs))
    return padded(durations, axis=-2)  # a table


def without_end_states(numbers: Any, model: pm.Model, dims: tuple[str, ...]) -> Any:
    """Fixed values of a parameter, less any that the user gave for the end states."""
    running, every = model.coords["state"], model.coords["next_state"]
    axis = dims.index("state") + np.ndim(numbers) - len(dims) if "state" in dims else -1
    if len(running) == len(every) or axis < 0 or np.shape(numbers)[axis] != len(every):
        return numbers
    if isinstance(numbers, pd.Series | pd.DataFrame) and every[-1] in numbers.axes[axis]:
        return numbers.drop(list(every[len(running) :]), axis=axis)
    return np.take(np.asarray(numbers), range(len(running)), axis)
