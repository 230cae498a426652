"""Read the `durations` argument into a family per state and one array of parameters."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.scalar import Add
from pytensor.tensor import TensorConstant, TensorVariable
from pytensor.tensor.elemwise import DimShuffle

from pymc_nshmm.checks import check_shape, floats
from pymc_nshmm.distributions.typical import draws_in, is_draw, is_fixed, shape_of, typical_value
from pymc_nshmm.inference import (
    GAMMA,
    LOG_NORMAL,
    LOG_TABLE,
    NEGATIVE_BINOMIAL,
    NO_CAP,
    POISSON,
    TABLE,
    WEIBULL,
)

# From the parameters of PyMC's op to the family, the shift and the parameters of the kernels.
FAMILIES: dict[Any, Callable[..., tuple[int, int, list[Any]]]] = {
    pm.Poisson: lambda mu: (POISSON, 0, [mu]),
    pm.NegativeBinomial: lambda n, p: (NEGATIVE_BINOMIAL, 0, [n * (1 - p) / p, n]),
    pm.Geometric: lambda p: (NEGATIVE_BINOMIAL, 1, [(1 - p) / p, 1.0]),
    pm.Weibull: lambda shape, scale: (WEIBULL, 0, [shape, scale]),
    pm.Exponential: lambda scale: (WEIBULL, 0, [1.0, scale]),
    pm.Gamma: lambda shape, scale: (GAMMA, 0, [shape, scale]),
    pm.LogNormal: lambda mu, sigma: (LOG_NORMAL, 0, [mu, sigma]),
}


class Durations(NamedTuple):
    families: tuple[tuple[int, int], ...]
    cap: int
    parameters: TensorVariable  # (G, N, P)
    geometric: tuple[int, ...]  # the states whose hazard is constant at any values
    minima: tuple[int, ...]  # each state's shortest stay; empty if that is 1 for all


class Entry(NamedTuple):
    """The durations of one state, or of several that share a family."""

    family: int
    shift: int
    parameters: TensorVariable  # (..., P)
    geometric: bool = False


def as_floats(name: str, value: Any) -> TensorVariable:
    """A float64 tensor, from numbers, a tensor, or nested lists of either."""
    if isinstance(value, list | tuple) and _is_symbolic(value):
        value = pt.stack([as_floats(name, item) for item in value])
    tensor = value if isinstance(value, TensorVariable) else pt.constant(floats(name, value))
    return pt.cast(tensor, "float64")


def _is_symbolic(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_is_symbolic, value))
    return isinstance(value, TensorVariable)


def _is_dist(value: Any) -> bool:
    """Whether it holds a `.dist()`: a draw that, unlike a model's variables, has no name."""
    if not isinstance(value, TensorVariable):
        return False
    draws = draws_in(value)
    inner = {part for draw in draws if draw.name for part in draws_in(draw)}
    return any(draw not in inner for draw in draws)


def _split_shift(value: TensorVariable) -> tuple[TensorVariable, int]:
    """The `.dist()` and the whole number in an expression such as ``1 + pm.Poisson.dist(mu)``."""
    if is_draw(value):
        return value, 0
    if isinstance(value.owner.op, DimShuffle) and value.owner.op.is_left_expand_dims:
        return _split_shift(value.owner.inputs[0])
    if isinstance(getattr(value.owner.op, "scalar_op", None), Add):
        random = [term for term in value.owner.inputs if not is_fixed(term)]
        shifts = np.unique(sum(typical_value(t) for t in value.owner.inputs if t not in random))
        if len(random) == 1 and len(shifts) == 1 and shifts[0] >= 0 and shifts[0] % 1 == 0:
            dist, shift = _split_shift(random[0])
            return dist, shift + int(shifts[0])
    raise ValueError(
        "`durations` must be a `.dist()`, perhaps plus one fixed whole number, as in "
        "1 + pm.Poisson.dist(mu). For other shifts per state give a list of them; for anything "
        "else give an (N, D) table of probabilities."
    )


def _tabulate(dist: TensorVariable, shift: int, cap: int) -> TensorVariable:
    """Log masses up to the cap, for a family that the kernels do not know."""
    if cap == NO_CAP:
        raise ValueError(
            f"`durations` is a {dist.owner.op.name} distribution, whose tail cannot be summed "
            "exactly. Give `max_duration`, or use one that needs no cap: "
            f"{', '.join(family.__name__ for family in FAMILIES)}."
        )
    edges = (np.arange(cap + 1) - shift).reshape(-1, *(1,) * dist.ndim)
    if "int" in dist.dtype:
        masses = pm.logp(dist, edges[1:])
    else:
        below = pm.logcdf(dist, edges.astype(float))
        above = pm.logccdf(dist, edges.astype(float))
        lower_half = below[1:] < np.log(0.5)  # difference whichever tail does not cancel
        larger = pt.switch(lower_half, below[1:], above[:-1])
        gap = pt.switch(lower_half, below[:-1], above[1:]) - larger
        masses = pt.switch(gap < 0, larger + pt.log1mexp(pt.switch(gap < 0, gap, -1.0)), -np.inf)
    return pt.moveaxis(masses, 0, -1)


def _read_entry(value: Any, cap: int) -> Entry:
    """The family, shift and (..., P) parameters of one `.dist()` or table of probabilities."""
    if not _is_dist(value):
        if is_draw(value) and "int" in value.dtype:
            raise ValueError(
                f"`durations` is the model variable {value.name}. Give its distribution instead, "
                "as in pm.Poisson.dist(mu)."
            )
        return Entry(TABLE, 0, as_floats("durations", value))
    dist, shift = _split_shift(value)
    op = dist.owner.op
    if op.ndim_supp > 0:
        raise ValueError(
            "`durations` is a multivariate `.dist()`. To learn a table of probabilities, make it a "
            'model variable, as in pm.Dirichlet("table", np.ones((N, D))).'
        )
    for distribution, convert in FAMILIES.items():
        if isinstance(op, distribution):
            family, offset, columns = convert(
                *(pt.cast(parameter, "float64") for parameter in op.dist_params(dist.owner))
            )
            size, shape = op.size_param(dist.owner), shape_of(pt.broadcast_arrays(*columns)[0])
            if isinstance(size, TensorVariable):
                shape = tuple(typical_value(size))
            columns = [_spread(pt.cast(column, "float64"), shape) for column in columns]
            stacked = pt.stack(columns, axis=-1) if len(columns) > 1 else columns[0][..., None]
            geometric = distribution in (pm.Geometric, pm.Exponential)
            return Entry(family, shift + offset, stacked, geometric and not shift and cap == NO_CAP)
    return Entry(LOG_TABLE, 0, pt.cast(_tabulate(dist, shift, cap), "float64"))


def _spread(tensor: TensorVariable, shape: tuple[Any, ...]) -> TensorVariable:
    return tensor if shape_of(tensor) == shape else pt.broadcast_to(tensor, shape)


def _padded(entry: Entry, width: int) -> TensorVariable:
    """An entry's parameters as (..., width). Further columns of a table have no mass."""
    *leading, present = shape_of(entry.parameters)
    if present == width:
        return entry.parameters
    filler = np.full((*leading, width - present), -np.inf if entry.family == LOG_TABLE else 0)
    return pt.concatenate([entry.parameters, filler.astype(float)], axis=-1)


def _per_state(entries: list[Entry], n_states: int, width: int, grouped: bool) -> TensorVariable:
    """(..., N, width): the parameters of one entry per state, broadcast over groups."""
    check_shape("durations", (len(entries),), (n_states,))
    rows = [_padded(entry, width) for entry in entries]
    for row in rows:
        check_shape(
            "durations", shape_of(row), ("G", width) if grouped and row.ndim > 1 else ("D",)
        )
    shape = np.broadcast_shapes(*map(shape_of, rows))
    return pt.stack([_spread(row, shape) for row in rows], axis=-2)


def is_length(value: Any) -> bool:
    """Whether this is a whole number of steps, from 1 up."""
    is_number = isinstance(value, int | float | np.integer | np.floating)
    is_span = isinstance(value, np.timedelta64)  # which numpy counts among its integers
    return is_number and not is_span and value >= 1 and float(value).is_integer()


def read_minima(min_duration: Any, n_states: int) -> tuple[int, ...]:
    """Each state's shortest stay, from None, one number or one per state."""
    if min_duration is None:
        return (1,) * n_states
    is_fixed_tensor = isinstance(min_duration, TensorConstant)
    given = np.array(min_duration.data if is_fixed_tensor else min_duration, dtype=object)
    lengths = given.tolist() if given.ndim else [given.item()] * n_states
    if len(lengths) != n_states or not all(
        is_length(length) and not isinstance(length, bool) for length in lengths
    ):
        raise ValueError(
            f"`min_duration` must be a fixed whole number of steps, at least 1, or a list with one "
            f"for each of the {n_states} states, not {min_duration!r}."
        )
    return tuple(map(int, lengths))


def read_durations(
    value: Any, n_states: int, min_duration: Any, max_duration: Any, grouped: bool
) -> Durations:
    """Check `durations` and its limits, and put them in the form that the passes take.

    `value` is a `.dist()`, a list with one per state, or an (N, D) table. If the chain is
    `grouped`, each may have a leading axis of groups.
    """
    minima = read_minima(min_duration, n_states)
    if max_duration is not None and not is_length(max_duration):
        raise ValueError(
            f"`max_duration` must be a positive integer or None, not {max_duration!r}."
        )
    cap = NO_CAP if max_duration is None else int(max_duration)
    listed = isinstance(value, list | tuple) and any(map(_is_dist, value))
    entries = [_read_entry(item, cap) for item in (value if listed else [value])]
    if not listed and entries[0].family == TABLE:
        shape = shape_of(entries[0].parameters)
        groups = ("G",) if grouped and len(shape) > 2 else ()
        check_shape("durations", shape, (*groups, n_states, "D"))
    widths = [shape_of(entry.parameters)[-1] for entry in entries]
    if all(entry.family == TABLE for entry in entries):
        cap = min(cap, max(widths))
    elif any(entry.family == TABLE for entry in entries):
        if cap == NO_CAP:
            raise ValueError("`durations` mixes tables with distributions. Give `max_duration`.")
        widths.append(cap)

    if listed:
        parameters = _per_state(entries, n_states, max(widths), grouped)
    else:
        parameters, entries = entries[0].parameters, entries * n_states
        *leading, width = shape_of(parameters)
        if leading in ([], [1]):
            parameters, leading = pt.broadcast_to(parameters, (n_states, width)), [n_states]
        groups = ("G",) if grouped and len(leading) > 1 else ()
        check_shape("durations", tuple(leading), (*groups, n_states))
    families = tuple((entry.family, entry.shift) for entry in entries)
    if max(shift for _, shift in families) > cap:
        raise ValueError("`max_duration` is below the shift of `durations`. Raise it.")
    if max(minima) > cap:
        limit = "`max_duration`" if cap == max_duration else "the last column of `durations`"
        raise ValueError(
            f"`min_duration` is {max(minima)} steps, but {limit} allows no stay longer than {cap}. "
            "Lower the minimum, or allow longer stays."
        )
    geometric = tuple(i for i, entry in enumerate(entries) if entry.geometric and minima[i] == 1)
    parameters = pt.atleast_Nd(parameters, n=3)
    return Durations(families, cap, parameters, geometric, minima if max(minima) > 1 else ())
