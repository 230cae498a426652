"""What a model takes as given at each step, and so needs at new steps: covariates and groups."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import pymc as pm
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.shape import Shape, Shape_i

from pymc_nshmm.checks import floats
from pymc_nshmm.spec.columns import Column

type Rows = dict[Any, np.ndarray]  # by name, arrays with one row per step


@dataclass(frozen=True, eq=False, kw_only=True)
class ModelInputs(ABC):
    """The named arrays that a model is given.

    Attributes
    ----------
    of_tables, of_group, of_readings : tuple
        The names of those that enter the chain's weights or durations, its `group`, and the
        distributions of the readings. One input may be in several.
    group_column : Column or None
        The labels of the groups, if they have any besides their numbers.
    sequence_column, time_column : hashable or None
        The names under which a table of new rows may hold their sequence ids and stamps.
    other_columns : tuple
        Those that it may hold besides, which are neither inputs nor readings.
    """

    of_tables: tuple[Any, ...] = ()
    of_group: tuple[Any, ...] = ()
    of_readings: tuple[Any, ...] = ()
    group_column: Column | None = None
    sequence_column: Hashable = None
    time_column: Hashable = None
    other_columns: tuple[Hashable, ...] = ()

    @property
    def names(self) -> list[Any]:
        """Every input, once."""
        return list(dict.fromkeys([*self.of_readings, *self.of_group, *self.of_tables]))

    @abstractmethod
    def values(self, name: Any) -> np.ndarray:
        """An input's numbers in the model, with labels as codes."""

    @abstractmethod
    def is_constant(self, name: Any, lengths: np.ndarray) -> bool:
        """Whether an input is constant within sequences of these lengths, and so carries on."""

    @abstractmethod
    def checked(self, new: Rows) -> Rows:
        """Return the user's rows for new steps as the model takes them, or raise ValueError."""

    def for_readings(self, new: Rows) -> Rows:
        """Of `checked` rows, those that the readings depend on, with labels as codes."""
        return {name: rows for name, rows in new.items() if name in self.of_readings}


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
    ) -> Self:
        """Look for the ``pm.Data`` that these three parts of the model are computed from."""
        return cls(
            model=model,
            of_tables=_data_in(tables, model),
            of_group=_data_in([group], model),
            of_readings=_data_in(readings, model),
        )

    def values(self, name: Any) -> np.ndarray:
        return self.model[name].get_value(borrow=True)

    def is_constant(self, name: Any, lengths: np.ndarray) -> bool:
        return is_constant_by_sequence(self.values(name), lengths)

    def checked(self, new: Rows) -> Rows:
        return {name: self._checked(name, rows) for name, rows in new.items()}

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
    """

    columns: Mapping[Hashable, Column]
    encoded: Mapping[Hashable, np.ndarray]
    channel_names: tuple[Hashable, ...]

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

    def for_readings(self, new: Rows) -> Rows:
        used = super().for_readings(new)
        return {name: self.columns[name].encode(pd.Series(rows)) for name, rows in used.items()}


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
