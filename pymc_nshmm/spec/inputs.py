"""What a model takes as given at each step, and so needs at new steps: covariates and groups."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import pymc as pm
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.shape import Shape, Shape_i

from pymc_nshmm.checks import floats
from pymc_nshmm.spec.clock import read_clock
from pymc_nshmm.spec.columns import Column

type Rows = dict[Any, np.ndarray]  # by name, arrays with one row per step


class Covariate(NamedTuple):
    """What the fitted data showed of one input, in the user's own values.

    Attributes
    ----------
    name : hashable
    typical : object
        The mean of numbers, or the commonest label; None for an id.
    low, high : float or None
        The range of numbers. A cycle runs from `low` to ``low + period``.
    levels : pandas.Index or None
        The labels, or the numbers that are used as labels.
    period : float or None
        That of a cyclic input.
    is_id : bool
        Whether it only says whose random effects apply.
    tick : float
        What each step adds to a cyclic input that advances evenly; else 0.
    """

    name: Hashable
    typical: Any
    low: Any = None
    high: Any = None
    levels: pd.Index | None = None
    period: float | None = None
    is_id: bool = False
    tick: float = 0.0

    def carried_forward(self, last: np.ndarray, steps: np.ndarray | int) -> np.ndarray:
        """Its encoded values at steps that have no row, so many `steps` after the `last` row."""
        if not self.tick or self.period is None:
            return last
        return self.low + (last + steps * self.tick - self.low) % self.period


@dataclass(frozen=True, eq=False, kw_only=True)
class ModelInputs(ABC):
    """The named arrays that a model is given.

    Attributes
    ----------
    of_tables, of_group, of_switching, of_readings : tuple
        The names of those that enter the chain's weights or durations, its `group`, its
        `log_odds`, and the distributions of the readings. One input may be in several.
    of_clock : tuple
        The names of those that are read from the stamps, such as "hour".
    group_column : Column or None
        The labels of the groups, if they have any besides their numbers.
    sequence_column, time_column : hashable or None
        The names under which a table of new rows may hold their sequence ids and stamps.
    other_columns : tuple
        Those that it may hold besides, which are neither inputs nor readings.
    """

    of_tables: tuple[Any, ...] = ()
    of_group: tuple[Any, ...] = ()
    of_switching: tuple[Any, ...] = ()
    of_readings: tuple[Any, ...] = ()
    of_clock: tuple[str, ...] = ()
    group_column: Column | None = None
    sequence_column: Hashable = None
    time_column: Hashable = None
    other_columns: tuple[Hashable, ...] = ()

    @property
    def names(self) -> list[Any]:
        """Every input, once."""
        uses = [*self.of_readings, *self.of_group, *self.of_tables, *self.of_switching]
        return list(dict.fromkeys(uses))

    @abstractmethod
    def describe(self, name: Any) -> Covariate:
        """An input's typical value, and its range or levels."""

    @abstractmethod
    def values(self, name: Any) -> np.ndarray:
        """An input's numbers in the model, with labels as codes."""

    @abstractmethod
    def is_constant(self, name: Any, lengths: np.ndarray) -> bool:
        """Whether an input is constant within sequences of these lengths, and so carries on."""

    @abstractmethod
    def checked(self, new: Rows) -> Rows:
        """Return the user's rows for new steps as the model takes them, or raise ValueError."""

    @abstractmethod
    def encode(self, new: Rows, new_ids: bool = False) -> Rows:
        """The inputs among the user's rows, as numbers: labels as codes, and NaN for no id.

        With `new_ids`, an id that the model lacks counts as no id, and is not refused.
        """

    def for_readings(self, new: Rows) -> Rows:
        """Of `checked` rows, those that the readings depend on, with labels as codes."""
        return self.encode({name: rows for name, rows in new.items() if name in self.of_readings})

    def from_stamps(self, stamps: pd.Index) -> Rows:
        """The inputs `of_clock` at these stamps."""
        return {}

    def population_draw(self, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """Standardised random effects of one new id. Added to a draw, they serve rows with none."""
        return {}


@dataclass(frozen=True, eq=False, kw_only=True)
class DataInputs(ModelInputs):
    """Inputs that are the ``pm.Data`` of a model, and so follow ``pm.set_data``."""

    model: pm.Model

    @classmethod
    def find(
        cls,
        model: pm.Model,
        tables: Iterable[Variable],
        group: Variable,
        readings: Iterable[Variable],
        log_odds: Variable,
    ) -> Self:
        """Look for the ``pm.Data`` that these parts of the model are computed from."""
        return cls(
            model=model,
            of_tables=_data_in(tables, model),
            of_group=_data_in([group], model),
            of_switching=_data_in([log_odds], model),
            of_readings=_data_in(readings, model),
        )

    def values(self, name: Any) -> np.ndarray:
        return self.model[name].get_value(borrow=True)

    def is_constant(self, name: Any, lengths: np.ndarray) -> bool:
        return is_constant_by_sequence(self.values(name), lengths)

    def describe(self, name: Any) -> Covariate:
        rows = np.atleast_1d(self.values(name))
        if rows.dtype.kind == "f":
            typical = np.nanmean(rows, axis=0)
        else:
            distinct, counts = np.unique(rows, axis=0, return_counts=True)
            typical = distinct[counts.argmax()]
        return Covariate(name, typical, np.nanmin(rows, axis=0), np.nanmax(rows, axis=0))

    def checked(self, new: Rows) -> Rows:
        return {name: self._checked(name, rows) for name, rows in new.items()}

    def encode(self, new: Rows, new_ids: bool = False) -> Rows:
        return self.checked({k: np.asarray(rows) for k, rows in new.items() if k in self.names})

    def _checked(self, name: Any, rows: np.ndarray) -> np.ndarray:
        """New rows of one ``pm.Data``, cast to its dtype."""
        if name not in self.names:
            raise ValueError(
                f"`future` names {name!r}, but the pm.Data that the chain and the readings' "
                f"distributions depend on are {sorted(self.names)}. Declare each covariate with "
                "pm.Data, and leave out the rest."
            )
        old, argument = self.values(name), f"future[{name!r}]"
        if old.ndim == 0:
            raise ValueError(f"'{name}' is a scalar. Give it a value per step in the model.")
        numbers = floats(argument, rows)
        cast = np.nan_to_num(numbers).astype(old.dtype)
        whole = old.dtype.kind != "f"
        if (
            rows.shape[1:] != old.shape[1:]
            or not np.isfinite(numbers).all()
            or (whole and (cast != numbers).any())
        ):
            of_type = f", of type {old.dtype}" if whole else ""
            raise ValueError(
                f"{argument} must be finite{of_type} and have a row of shape {old.shape[1:]} per "
                "step."
            )
        return cast


@dataclass(frozen=True, eq=False, kw_only=True)
class ColumnInputs(ModelInputs):
    """Inputs that are columns of a table, as `build_model`'s covariates and group are.

    Attributes
    ----------
    columns : mapping
        How each input is coded.
    encoded : mapping
        For each column of the table, (T,) floats: labels as codes, NaN where missing.
    channel_names : tuple
        The table's columns of readings.
    covariates : mapping
        What the fitted data showed of each input.
    time_zone : tzinfo or None
        That of the fitted data.
    population_shapes : mapping
        The shape of each entry of a `population_draw`.
    """

    columns: Mapping[Hashable, Column]
    encoded: Mapping[Hashable, np.ndarray]
    channel_names: tuple[Hashable, ...]
    covariates: Mapping[Hashable, Covariate]
    time_zone: Any = None
    population_shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)

    def describe(self, name: Any) -> Covariate:
        return self.covariates[name]

    def values(self, name: Any) -> np.ndarray:
        return self.encoded[name]

    def is_constant(self, name: Any, lengths: np.ndarray) -> bool:
        codes, starts = self.encoded[name], np.cumsum(lengths) - lengths
        lowest, highest = np.fmin.reduceat(codes, starts), np.fmax.reduceat(codes, starts)
        # Sequences of one step do not show whether a column changes.
        return bool((lowest == highest).all() and lengths.max() > 1)

    def checked(self, new: Rows) -> Rows:
        allowed = self.names
        # Held-out rows of the data come with their readings, which are what is forecast.
        if set(new) & set(self.names) and set(self.channel_names) <= set(new):
            allowed += [*self.channel_names, *self.other_columns]
        if unused := [name for name in new if name not in allowed]:
            raise ValueError(
                f"`future` has the columns {unused}, which would change nothing: the model's "
                f"covariates and group are {self.names}. Correct their names, or drop them."
            )
        return new

    def encode(self, new: Rows, new_ids: bool = False) -> Rows:
        encoded = {}
        for name in filter(new.__contains__, self.names):
            column, rows = self.columns[name], pd.Series(new[name])
            if new_ids and self.covariates[name].is_id:
                rows = rows.where(rows.isin(column.categories))
            encoded[name] = column.encode(rows)
        return encoded

    def from_stamps(self, stamps: pd.Index) -> Rows:
        return {name: read_clock(name, stamps, self.time_zone) for name in self.of_clock}

    def population_draw(self, rng: np.random.Generator) -> dict[str, np.ndarray]:
        return {name: rng.standard_normal(shape) for name, shape in self.population_shapes.items()}


def is_constant_by_sequence(values: np.ndarray, lengths: np.ndarray) -> bool:
    """Whether an array has a row per step, which changes only between sequences."""
    if values.shape[:1] != (lengths.sum(),):
        return False
    return bool((values == values[np.cumsum(lengths) - 1].repeat(lengths, axis=0)).all())


def _data_in(graphs: Iterable[Variable], model: pm.Model) -> tuple[str, ...]:
    """The names of the ``pm.Data`` whose values, and not only their shapes, enter the graphs."""
    outputs, random = list(graphs), model.basic_RVs
    shapes = [
        variable
        for variable in ancestors(outputs, random)
        if variable.owner is not None and isinstance(variable.owner.op, Shape | Shape_i)
    ]
    used = set(ancestors(outputs, [*random, *shapes]))
    return tuple(variable.name for variable in model.data_vars if variable in used)
