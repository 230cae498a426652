"""What the maker of a model knows about it and its graph does not say.

`build_model` attaches an `Annotations` to the path. Only `ModelSpec` reads it, and for a model
that has none it derives what it can from the coordinates and the ``pm.Data``.
"""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pymc as pm
from pytensor.graph.basic import Variable

from pymc_nshmm.spec.columns import Column
from pymc_nshmm.spec.emissions.emission import Emission
from pymc_nshmm.spec.inputs import ColumnInputs
from pymc_nshmm.spec.switching import Switching
from pymc_nshmm.spec.timeline import Timeline


class Centring(NamedTuple):
    """The mean and sd, one per channel, of the readings that a regression was fitted to."""

    variable: str
    centre: np.ndarray
    spread: np.ndarray


@dataclass(frozen=True, eq=False, kw_only=True)
class Annotations:
    """The attributes of `ModelSpec` of the same names, and the `terms` that they describe."""

    timeline: Timeline
    state_names: pd.Index
    n_ends: int
    ordering: np.ndarray | None
    choices: Mapping[str, str]
    declared_lags: int
    optional_parameters: frozenset[str]
    centrings: tuple[Centring, ...]
    unfitted_rows: Mapping[str, np.ndarray]
    holds_data: bool
    # These describe the readings, so they lapse if the user adds or removes a term.
    channels: Mapping[Hashable, Column]
    inputs: ColumnInputs
    emissions: Callable[[Any], list[Emission]]  # of the ModelSpec
    switching: Callable[[Any], Switching | None]
    terms: frozenset[str]

    def attach(self, path: Variable) -> None:
        """Store these on the path, where they survive copies of the model."""
        path.tag.annotations = self


def terms_of(model: pm.Model) -> frozenset[str]:
    """The names of a model's random variables and Potentials."""
    return frozenset(variable.name for variable in [*model.basic_RVs, *model.potentials])
