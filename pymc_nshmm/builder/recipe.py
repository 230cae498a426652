"""What a built model remembers, so that it can be built again on other data."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm

from pymc_nshmm.builder.built_model import BuiltModel
from pymc_nshmm.builder.covariates import Covariates, summarise
from pymc_nshmm.builder.dynamics import Dynamics
from pymc_nshmm.builder.emissions import Likelihood
from pymc_nshmm.builder.meaning import centrings, choices, optional_parameters
from pymc_nshmm.builder.prediction import BuiltEmission
from pymc_nshmm.builder.priors import Priors
from pymc_nshmm.builder.table import require_column
from pymc_nshmm.spec.annotations import Annotations, terms_of
from pymc_nshmm.spec.columns import Column
from pymc_nshmm.spec.emissions.emission import Emission
from pymc_nshmm.spec.inputs import ColumnInputs
from pymc_nshmm.spec.model_spec import ModelSpec
from pymc_nshmm.spec.timeline import Timeline


@dataclass(frozen=True, eq=False)
class Recipe:
    """Every choice and scale that ``build_model`` fixed. New data change none of them."""

    dynamics: Dynamics
    likelihoods: tuple[Likelihood, ...]
    channel_names: tuple[Hashable, ...]
    covariates: Covariates | None
    priors: Mapping[str, Any]
    sequence: Hashable | None
    time: Hashable | None
    order_by: Hashable | None = None

    @property
    def channels(self) -> list[Column]:
        """The columns that the model explains."""
        return [column for likelihood in self.likelihoods for column in likelihood.columns]

    @property
    def covariate_columns(self) -> tuple[Column, ...]:
        """The columns that shift the readings."""
        return self.covariates.columns if self.covariates else ()

    @property
    def inputs(self) -> list[Column]:
        """The columns that the model is given: covariates, and the group."""
        group = [self.dynamics.group] if self.dynamics.group else []
        return [*self.covariate_columns, *group]


@dataclass(frozen=True, eq=False)
class Built:
    """A recipe and the data that it was applied to.

    Attributes
    ----------
    recipe : Recipe
    timeline : Timeline
    values : mapping
        For each column, (T,) floats: labels as codes, NaN where missing.
    known : ndarray or None
        (T,) known states, -1 where unknown.
    sequence_column, known_column : hashable or None
        The columns of these data that held the ids and the known states.
    left_out : mapping
        The reason for each column of these data that has no role.
    """

    recipe: Recipe
    timeline: Timeline
    values: Mapping[Hashable, np.ndarray]
    known: np.ndarray | None
    sequence_column: Hashable | None = None
    known_column: Hashable | None = None
    left_out: Mapping[Hashable, str] = field(default_factory=dict)

    @property
    def ordering_values(self) -> np.ndarray | None:
        """(T,) the ``order_by`` column in its own units, NaN where missing."""
        columns = [*self.recipe.channels, *self.recipe.inputs]
        column = next((c for c in columns if c.name == self.recipe.order_by), None)
        return None if column is None else column.numbers(self.values[column.name])

    def model(self) -> pm.Model:
        """Return a new model that carries this record."""
        priors = Priors(self.recipe.priors)
        with BuiltModel(coords=self.timeline.coords(), model=None) as model:
            z = self.recipe.dynamics.declare(self.timeline, self.values, self.known, priors)
            for likelihood in self.recipe.likelihoods:
                likelihood.declare(z, self.timeline, self.values, priors)
        priors.check_all_used()
        z.tag.built = self  # for the builder alone, which may build the model again
        self._annotations(model).attach(z)
        return model

    def _emissions(self, spec: ModelSpec) -> list[Emission]:
        return [BuiltEmission(spec, each, self) for each in self.recipe.likelihoods]

    def _annotations(self, model: pm.Model) -> Annotations:
        """All that a `ModelSpec` learns from the builder."""
        recipe, group = self.recipe, self.recipe.dynamics.group
        inputs = ColumnInputs(
            of_readings=tuple(column.name for column in recipe.covariate_columns),
            of_group=(group.name,) if group else (),
            group_column=group,
            sequence_column=self.sequence_column,
            time_column=self.timeline.index.name,
            columns={column.name: column for column in recipe.inputs},
            encoded=self.values,
            channel_names=recipe.channel_names,
            covariates={c.name: summarise(c, self.values[c.name]) for c in recipe.inputs},
            other_columns=(self.known_column, *self.left_out),
        )
        channels = {column.name: column for column in recipe.channels}
        return Annotations(
            timeline=self.timeline,
            state_names=recipe.dynamics.states,
            ordering=self.ordering_values,
            choices=choices(recipe, self.timeline),
            declared_lags=max(likelihood.lags for likelihood in recipe.likelihoods),
            optional_parameters=optional_parameters(recipe),
            centrings=centrings(recipe),
            channels={name: channels[name] for name in recipe.channel_names},
            inputs=inputs,
            emissions=self._emissions,
            terms=terms_of(model),
        )


def built_from(model: pm.Model | None = None) -> Built | None:
    """Return the record of a model from `build_model`, or None for any other or an altered one.

    Examples
    --------
    >>> built_from(model).timeline.index  # doctest: +SKIP
    """
    model = pm.modelcontext(model)
    tag = getattr(model.named_vars.get("z"), "tag", None)
    if tag is None or not hasattr(tag, "built") or tag.annotations.terms != terms_of(model):
        return None
    return tag.built


def require_built(model: pm.Model | None) -> Built:
    """Return the model's record, or say why it has none."""
    if (built := built_from(model)) is None:
        raise ValueError(
            "model must be one that build_model returned, not marginalized and with no variables "
            "added or removed. Use pm.set_data to change the data of any other."
        )
    return built


def encode(
    channels: list[Column], inputs: list[Column], table: pd.DataFrame, timeline: Timeline
) -> dict[Hashable, np.ndarray]:
    """Return each column as one float per step."""
    for column in [*channels, *inputs]:
        require_column(table, column.name, "The model")
    values = {c.name: timeline.arrange(c.encode(table[c.name])) for c in [*channels, *inputs]}
    return values | {c.name: timeline.carried(values[c.name]) for c in inputs}
