"""Fits each formula's design to the data, and gives it to the chain or to its likelihoods."""

from collections.abc import Hashable, Mapping
from dataclasses import replace

import numpy as np

from pymc_nshmm.builder.covariates import Covariates
from pymc_nshmm.builder.defaults import check_varies
from pymc_nshmm.builder.design import Design
from pymc_nshmm.builder.input_summary import summarise
from pymc_nshmm.builder.inputs import Formulas, naming
from pymc_nshmm.builder.recipe import Recipe
from pymc_nshmm.builder.switching import check_present, switching_predictor
from pymc_nshmm.spec.timeline import Timeline


def with_formulas(
    recipe: Recipe, formulas: Formulas, values: Mapping[Hashable, np.ndarray], timeline: Timeline
) -> Recipe:
    """Return the recipe with its predictors, and with a summary of each of its inputs."""
    columns = {column.name: column for column in recipe.inputs}
    if formulas.switching:
        check_present([*formulas.switching.variables, *formulas.switching.ids], values, timeline)
    for name in [*formulas.variables, *formulas.ids]:
        check_varies(columns[name], values[name])

    # Channels with the same terms have the same design, and so can share an array of slopes.
    designs: dict[tuple, Design] = {}
    for argument, formula in formulas.by_argument.items():
        if formula.terms not in designs:
            with naming(argument, formula.text):
                design = Design.fit(formula, columns, values, recipe.clock, timeline.locate)
            designs[formula.terms] = design
    shared, dynamics = formulas.shared, recipe.dynamics
    by_channel = dict.fromkeys(recipe.channel_names, shared) if shared else formulas.by_channel
    of_channels = {name: designs[formula.terms] for name, formula in by_channel.items()}
    # A column gives way to the variables and the dim of switching.
    taken = ("switching", "term") if formulas.switching else ()
    named = [
        replace(x, name=f"{x.name}_reading") if x.name in taken else x for x in recipe.likelihoods
    ]
    likelihoods = tuple(
        replace(x, covariates=Covariates.of(x, of_channels, bool(shared), dynamics)) for x in named
    )
    switching = None
    if formulas.switching:
        design = designs[formulas.switching.terms]
        switching = switching_predictor(design, dynamics.allowed, dynamics.n_ends)
    summaries = {
        name: summarise(
            column,
            values[name],
            timeline,
            list(designs.values()),
            is_group=column is dynamics.group,
            on_clock=name in recipe.clock,
        )
        for name, column in columns.items()
    }
    return replace(recipe, likelihoods=likelihoods, switching=switching, summaries=summaries)
