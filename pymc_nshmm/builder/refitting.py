"""A model from `with_data`, made ready to be sampled: its new ids join the fitted ones."""

from dataclasses import replace

import numpy as np
import pymc as pm

from pymc_nshmm.builder.design import Block
from pymc_nshmm.builder.predictor import Predictor
from pymc_nshmm.builder.recipe import Built, require_built
from pymc_nshmm.spec.evaluate import Values, evaluate


def for_sampling(built: Built) -> Built:
    """The same priors and data, with every id fitted and the sampler's coordinates renewed."""
    recipe, extended = built.recipe, built.extended

    def renewed(predictor: Predictor) -> Predictor:
        design = predictor.design
        rows = design.rows(built.values, built.timeline.locate)
        blocks = tuple(
            Block.of(block.features, x, block.by and extended.get(block.by.name, block.by), codes)
            for block, (x, codes) in zip(design.blocks, rows, strict=True)
        )
        design = replace(design, blocks=blocks, n_rows=len(built.timeline.rows))
        return replace(predictor, design=design)

    likelihoods = tuple(
        replace(x, covariates=replace(c, predictors=tuple(map(renewed, c.predictors))))
        if (c := x.covariates)
        else x
        for x in recipe.likelihoods
    )
    summaries = dict(recipe.summaries)
    for name, column in extended.items():
        summaries[name] = summaries[name]._replace(levels=column.categories)
    recipe = replace(
        recipe,
        likelihoods=likelihoods,
        switching=recipe.switching and renewed(recipe.switching),
        inputs=tuple(extended.get(column.name, column) for column in recipe.inputs),
        summaries=summaries,
    )
    return replace(built, recipe=recipe, extended={})


def carried_over(values: Values, source: pm.Model, target: pm.Model) -> Values:
    """A draw of `source` as one of the `target` that `for_sampling` made of it.

    Pooled coefficients keep their values. They are sampled as multiples of a scale that depends on
    the data, so those multiples change.
    """
    carried = {name: x for name, x in values.items() if name in target.named_vars}
    for predictor in require_built(source).recipe.predictors:
        stored = predictor.stored(source)
        for name, effects in zip(stored, evaluate(list(stored.values()), values), strict=True):
            if (raw := f"{name}_raw") in carried:
                (scale,) = evaluate([target[name]], carried | {raw: np.ones_like(effects)})
                carried[raw] = effects / np.where(scale == 0, np.inf, scale)
            elif name in carried:
                carried[name] = effects
    return carried
