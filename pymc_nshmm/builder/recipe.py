"""What a built model remembers, so that it can be built again on other data."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm

from pymc_nshmm.builder.built_model import BuiltModel
from pymc_nshmm.builder.dynamics import Dynamics
from pymc_nshmm.builder.emissions import Likelihood
from pymc_nshmm.builder.ends import with_highest_ends
from pymc_nshmm.builder.meaning import centrings, choices, optional_parameters
from pymc_nshmm.builder.prediction import BuiltEmission, BuiltSwitching
from pymc_nshmm.builder.predictor import Predictor, total_shift
from pymc_nshmm.builder.priors import Priors
from pymc_nshmm.builder.running import for_all_states
from pymc_nshmm.builder.switching import at_every_step
from pymc_nshmm.builder.table import require_column
from pymc_nshmm.spec.annotations import Annotations, terms_of
from pymc_nshmm.spec.clock import has_clock, read_clock
from pymc_nshmm.spec.columns import Column
from pymc_nshmm.spec.emissions.emission import Emission
from pymc_nshmm.spec.inputs import ColumnInputs, Covariate
from pymc_nshmm.spec.model_spec import ModelSpec
from pymc_nshmm.spec.timeline import Timeline


@dataclass(frozen=True, eq=False)
class Recipe:
    """Every choice and scale that ``build_model`` fixed. New data change none of them.

    Attributes
    ----------
    inputs : tuple of Column
        The columns that the model is given: those that its formulas name, and the group.
    clock : tuple of str
        Those of them that are read from the dates, which were in `time_zone`.
    summaries : mapping
        What the fitted data showed of each.
    """

    dynamics: Dynamics
    likelihoods: tuple[Likelihood, ...]
    channel_names: tuple[Hashable, ...]
    inputs: tuple[Column, ...]
    priors: Mapping[str, Any]
    sequence: Hashable | None
    time: Hashable | None
    order_by: Hashable | None = None
    switching: Predictor | None = None
    clock: tuple[str, ...] = ()
    time_zone: Any = None
    summaries: Mapping[Hashable, Covariate] = field(default_factory=dict)

    @property
    def channels(self) -> list[Column]:
        """The columns that the model explains."""
        return [column for likelihood in self.likelihoods for column in likelihood.columns]

    @property
    def reading_predictors(self) -> list[Predictor]:
        """Those that shift the readings."""
        return [p for x in self.likelihoods if x.covariates for p in x.covariates.predictors]

    @property
    def predictors(self) -> list[Predictor]:
        """Those of the readings, and that of switching."""
        return self.reading_predictors + ([self.switching] if self.switching else [])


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
        (T,) known states, -1 where unknown; or a (T, N) mask of the possible states.
    sequence_column, known_column : hashable or None
        The columns of these data that held the ids and the known states.
    left_out : mapping
        The reason for each column of these data that has no role.
    extended : mapping
        The columns of ids in which these data have some that the fit never saw, after its own.
    holds_data : bool
        False for a fit that was saved without its data. The steps are then blank stand-ins.
    """

    recipe: Recipe
    timeline: Timeline
    values: Mapping[Hashable, np.ndarray]
    known: np.ndarray | None
    sequence_column: Hashable | None = None
    known_column: Hashable | None = None
    left_out: Mapping[Hashable, str] = field(default_factory=dict)
    extended: Mapping[Hashable, Column] = field(default_factory=dict)
    holds_data: bool = True

    @property
    def new_ids(self) -> dict[Hashable, pd.Index]:
        """By column, the ids that the fit never saw."""
        fitted = {name: pd.Index(self.recipe.summaries[name].levels) for name in self.extended}
        return {k: pd.Index(self.extended[k].categories)[len(ids) :] for k, ids in fitted.items()}

    @property
    def ordering_values(self) -> np.ndarray | None:
        """(T,) the ``order_by`` column in its own units, NaN where missing."""
        columns = [*self.recipe.channels, *self.recipe.inputs]
        column = next((c for c in columns if c.name == self.recipe.order_by), None)
        if column is None:
            return None
        numbers = column.numbers(self.values[column.name])
        return with_highest_ends(numbers, self.timeline, self.recipe.dynamics.states)

    def model(self) -> pm.Model:
        """Return a new model that carries this record."""
        priors = Priors(self.recipe.priors)
        with BuiltModel(coords=self.timeline.coords(), model=None) as model:
            log_odds, switching = self._declare_log_odds(priors), self.recipe.switching
            # A fleet's durations keep their Gamma priors, under which they have exact updates.
            random_effects = bool(
                switching and switching.design.formula.ids and not switching.common
            )
            z = self.recipe.dynamics.declare(
                self.timeline, self.values, self.known, priors, log_odds, random_effects
            )
            for likelihood in self.recipe.likelihoods:
                likelihood.declare(z, self.timeline, self.values, priors, self.new_ids)
        priors.check_all_used()
        z.tag.built = self  # for the builder alone, which may build the model again
        self._annotations(model).attach(z)
        return model

    def _declare_log_odds(self, priors: Priors) -> Any:
        """Add the parameters of switching, and return the (T, N, N) shifts; None without any."""
        recipe, timeline = self.recipe, self.timeline
        if recipe.switching is None:
            return None
        design = recipe.switching.design
        values = at_every_step(design.names, self.values, timeline, recipe.summaries)
        recipe.dynamics.add_coords()
        coefficients = recipe.switching.declare(priors, self.new_ids)
        shifts = total_shift(coefficients, design.rows(values, timeline.locate))
        shifts = for_all_states(shifts, 1, len(recipe.dynamics.states))
        return shifts[..., 0] if shifts.type.broadcastable[2] else shifts  # common effects alone

    def _switching(self, spec: ModelSpec) -> BuiltSwitching | None:
        return BuiltSwitching(spec, self.recipe.switching) if self.recipe.switching else None

    def _emissions(self, spec: ModelSpec) -> list[Emission]:
        return [BuiltEmission(spec, each, self) for each in self.recipe.likelihoods]

    def _annotations(self, model: pm.Model) -> Annotations:
        """All that a `ModelSpec` learns from the builder."""
        recipe, group = self.recipe, self.recipe.dynamics.group
        of_readings = [name for each in recipe.reading_predictors for name in each.design.names]
        shapes = [x for each in recipe.predictors for x in each.population_shapes(model)]
        unfitted = [
            x for p in recipe.predictors for x in p.unfitted_rows(self.values, self.extended)
        ]
        summaries = dict(recipe.summaries)
        for name, column in self.extended.items():
            summaries[name] = summaries[name]._replace(levels=column.categories)
        inputs = ColumnInputs(
            of_readings=tuple(dict.fromkeys(of_readings)),
            of_switching=tuple(recipe.switching.design.names) if recipe.switching else (),
            of_clock=recipe.clock,
            of_group=(group.name,) if group else (),
            group_column=group,
            sequence_column=self.sequence_column,
            time_column=self.timeline.index.name,
            columns={column.name: column for column in recipe.inputs} | dict(self.extended),
            encoded=self.values,
            channel_names=recipe.channel_names,
            covariates=summaries,
            time_zone=recipe.time_zone,
            population_shapes=dict(shapes),
            other_columns=(self.known_column, *self.left_out),
        )
        channels = {column.name: column for column in recipe.channels}
        return Annotations(
            timeline=self.timeline,
            state_names=recipe.dynamics.states,
            n_ends=recipe.dynamics.n_ends,
            ordering=self.ordering_values,
            choices=choices(recipe, self.timeline),
            declared_lags=max(likelihood.lags for likelihood in recipe.likelihoods),
            optional_parameters=optional_parameters(recipe),
            centrings=centrings(recipe),
            channels={name: channels[name] for name in recipe.channel_names},
            inputs=inputs,
            emissions=self._emissions,
            switching=self._switching,
            unfitted_rows=dict(unfitted),
            holds_data=self.holds_data,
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
    channels: Sequence[Column],
    inputs: Sequence[Column],
    table: pd.DataFrame,
    timeline: Timeline,
    clock: Sequence[str],
    time_zone: Any = None,
) -> dict[Hashable, np.ndarray]:
    """Return each column as one float per step. Those named in `clock` come from the dates."""
    if clock and not has_clock(timeline.index):
        raise ValueError(
            f"The model reads {clock[0]!r} from dates, and these data have none. Give them a "
            "DatetimeIndex, or name a column of dates with time=."
        )
    inputs = [column for column in inputs if column.name not in clock]
    for column in [*channels, *inputs]:
        require_column(table, column.name, "The model")
    values = {c.name: timeline.arrange(c.encode(table[c.name])) for c in [*channels, *inputs]}
    values |= {c.name: timeline.carried(values[c.name]) for c in inputs}
    return values | {name: read_clock(name, timeline.index, time_zone) for name in clock}
