"""Declares each parameter, with its default prior or the one that the user gave by name."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from pymc.distributions.shape_utils import change_dist_size
from pymc.distributions.transforms import Transform
from pytensor.tensor import TensorVariable

from pymc_nshmm.builder.running import without_end_states
from pymc_nshmm.distributions.masked import register_masked


@dataclass
class Priors:
    """The user's priors for one model under construction, and the names met so far."""

    given: Mapping[str, Any]
    declared: list[str] = field(default_factory=list)

    def declare(
        self,
        name: str,
        dims: tuple[str, ...],
        default: Any,
        *,
        mask: np.ndarray | None = None,
        unbounded: Transform | None = None,
        **arguments: Any,
    ) -> TensorVariable:
        """Add the parameter to the model on the context.

        `mask` and `unbounded` are as in `register_masked`, and apply to the user's ``.dist()`` too.
        """
        self.declared.append(name)
        model = pm.modelcontext(None)
        shape = tuple(len(model.coords[dim]) for dim in dims)
        register = partial(register_masked, name, dims=dims, mask=mask, unbounded=unbounded)
        if name not in self.given:
            if mask is None and unbounded is None:
                return default(name, **arguments, dims=dims, shape=shape)
            return register(default.dist(**arguments, shape=shape))
        try:
            return _declare_given(model, name, self.given[name], dims, shape, register)
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"priors[{name!r}] must be a .dist(), fixed numbers or a function of (name, dims), "
                f"for dims {dims} of shape {shape}: {error}"
            ) from error

    def check_all_used(self) -> None:
        """Raise if a prior names no parameter."""
        if unknown := [name for name in self.given if name not in self.declared]:
            raise ValueError(
                f"priors names {unknown}, which the model lacks. "
                f"Its parameters are {self.declared}."
            )


def _declare_given(
    model: pm.Model,
    name: str,
    prior: Any,
    dims: tuple[str, ...],
    shape: tuple[int, ...],
    register: Callable,
) -> TensorVariable:
    """Add a parameter whose prior is a ``.dist()``, a function of (name, dims), or numbers."""
    if isinstance(prior, TensorVariable):
        core = getattr(prior.owner and prior.owner.op, "ndim_supp", None)
        if core is None:
            raise TypeError("it is an expression, so build it inside a function")
        if np.broadcast_shapes(_shape_of(prior), shape) != shape:
            raise ValueError(f"it has shape {_shape_of(prior)}")
        # Resizing copies the variable, so one .dist() can serve many models.
        resized = change_dist_size(prior, shape[: len(shape) - core])
        variable = register(resized)
    elif callable(prior):
        variable = prior(name, dims)
        if name not in model.named_vars:
            variable = pm.Deterministic(name, variable, dims=dims)
    else:
        prior = _aligned(without_end_states(prior, model, dims), model, dims)
        return pm.Data(name, np.broadcast_to(np.asarray(prior, float), shape).copy(), dims=dims)
    if _shape_of(variable) != shape:
        raise ValueError(f"it has shape {_shape_of(variable)}")
    return variable


def _aligned(numbers: Any, model: pm.Model, dims: tuple[str, ...]) -> Any:
    """Put labelled numbers in the order of the last dims' coordinates."""
    if not isinstance(numbers, pd.Series | pd.DataFrame):
        return numbers
    for axis, dim in enumerate(dims[-numbers.ndim :]):
        labels, wanted = numbers.axes[axis], list(model.coords[dim])
        if set(labels) == set(wanted):
            numbers = numbers.reindex(wanted, axis=axis)
        elif not labels.equals(pd.RangeIndex(len(labels))):
            raise ValueError(f"its labels {labels.tolist()} are not those of {dim!r}, {wanted}")
    return numbers


def _shape_of(variable: TensorVariable) -> tuple[int, ...]:
    return tuple(variable.shape.eval(mode="FAST_COMPILE").tolist())
