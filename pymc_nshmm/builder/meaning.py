"""What `build_model` fixed that gives its parameters their meaning."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from pymc_nshmm.builder.families import OPTIONAL_PARAMETERS
from pymc_nshmm.builder.predictor import Predictor
from pymc_nshmm.builder.splines import Spline
from pymc_nshmm.spec.annotations import Centring
from pymc_nshmm.spec.spacing import step_span
from pymc_nshmm.spec.timeline import Timeline

if TYPE_CHECKING:
    from pymc_nshmm.builder.recipe import Recipe


def choices(recipe: Recipe, timeline: Timeline) -> dict[str, str]:
    """Describe each such choice. Two models that agree on all of them can share a trace."""
    dynamics = recipe.dynamics
    found = {"the list of states": _listed(dynamics.states)}
    found["max_duration"] = str(dynamics.max_duration)
    found["min_duration"] = str(dynamics.min_duration and list(dynamics.min_duration))
    found["the list of groups"] = _listed(dynamics.group.categories if dynamics.group else [])
    if (step := _step(timeline)) is not None:
        found["the step"] = step
    if recipe.order_by is not None:
        found["order_by"] = str(recipe.order_by)
    found["the list of covariates"] = _listed([])
    for predictor in recipe.reading_predictors:
        first = predictor.design.blocks[0]
        if predictor.term_dim == "covariate" and not first.pooled:
            found["the list of covariates"] = _listed(first.features.names)
            found["the covariates' centre"] = _rounded(first.features.centre, first.features.spread)
    found["the design of switching"] = _design(recipe.switching) if recipe.switching else "None"
    for likelihood in recipe.likelihoods:
        name, scales = likelihood.name, likelihood.scales
        found[f"the family of {name!r}"] = likelihood.family.name
        found[f"the number of lags of {name!r}"] = str(likelihood.lags)
        predictors = likelihood.covariates.predictors if likelihood.covariates else ()
        found[f"the design of {name!r}"] = " and ".join(map(_design, predictors)) or "None"
        if likelihood.lags:
            found[f"the centre of the lags of {name!r}"] = _rounded(scales.centre, scales.spread)
        if (categories := likelihood.columns[0].categories) is not None:
            found[f"the list of categories of {name!r}"] = _listed(categories)
    for predictor in recipe.predictors:
        if scaling := _scaling(predictor):
            found[f"the amount of data that scales the effects of {predictor.name!r}"] = scaling
    return found


def optional_parameters(recipe: Recipe) -> frozenset[str]:
    """The names of the parameters that come and go with the families, lags and covariates."""
    owners = ["duration", "y", *(likelihood.name for likelihood in recipe.likelihoods)]
    keys = ("ar", "slope", *OPTIONAL_PARAMETERS)
    return frozenset(["switching_slope", *(f"{owner}_{key}" for owner in owners for key in keys)])


def centrings(recipe: Recipe) -> tuple[Centring, ...]:
    """The fitted readings' mean and sd, for each likelihood that has lags or covariates."""
    return tuple(
        Centring(likelihood.name, likelihood.scales.centre, likelihood.scales.spread)
        for likelihood in recipe.likelihoods
        if likelihood.lags or likelihood.covariates
    )


def _design(predictor: Predictor) -> str:
    """Each block's features with their centres, and its ids; then each spline's knots."""
    found = []
    for block in predictor.design.blocks:
        features = block.features
        labels = list(dict.fromkeys(features.sd_names))
        text = f"{labels} centred at {_rounded(features.centre, features.spread)}"
        found.append(f"{text} for the ids {_listed(block.by.categories)}" if block.by else text)
    for part in predictor.design.parts:
        if isinstance(part.basis, Spline):
            knots = part.basis.knots
            found.append(f"knots at {_rounded(knots, np.full(len(knots), np.ptp(knots)))}")
    return "; ".join(found)


def _scaling(predictor: Predictor) -> str:
    """A checksum of the information by which each block of pooled coefficients is sampled."""
    grams = [b.gram if b.by else np.diag(b.gram) for b in predictor.design.blocks if b.pooled]
    totals = [
        predictor.precision.sum() * gram.ravel() @ np.arange(1, gram.size + 1) for gram in grams
    ]
    return ", ".join(f"{total:.6g}" for total in totals)


def _step(timeline: Timeline) -> str | None:
    """The length of a step, unless the index only numbers the rows."""
    index, step = timeline.index, timeline.step
    if step is None or (index.dtype.kind == "i" and step == 1):
        return None
    if index.dtype.kind in "if":
        return f"{step:.3g}"
    span = step_span(index, step)
    return str(span) if span.days < 28 else f"{round(span.days / 30.44)} month(s)"


def _listed(labels: pd.Index | list) -> str:
    # 1, 1.0 and True are one label.
    return str([x if isinstance(x, str) else _plain(x) for x in pd.Index(labels).tolist()])


def _plain(label: object) -> str:
    return f"{float(label):.15g}" if isinstance(label, int | float) else str(label)


def _rounded(centre: np.ndarray, spread: np.ndarray) -> str:
    """Rounded far below the spread, where sums differ from one machine to another."""
    digits = 7 - np.floor(np.log10(np.atleast_1d(spread))).astype(int)
    pairs = zip(np.atleast_1d(centre).tolist(), digits.tolist(), strict=True)
    return ", ".join(str(round(value, places) + 0.0) for value, places in pairs)
