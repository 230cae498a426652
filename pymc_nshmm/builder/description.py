"""What `build_model` made of the data, in words."""

from collections import defaultdict
from collections.abc import Hashable
from typing import TYPE_CHECKING

import numpy as np

from pymc_nshmm.builder.emissions import Likelihood
from pymc_nshmm.inference import possible_states
from pymc_nshmm.spec.columns import Column
from pymc_nshmm.spec.spacing import name_step

if TYPE_CHECKING:
    from pymc_nshmm.builder.recipe import Built


def describe(built: Built) -> str:
    """Return the states, the steps, the stays, and what became of every column."""
    dynamics = built.recipe.dynamics
    states = _counted(len(dynamics.states), "state") + f": {_listed(dynamics.states.tolist())}"
    if dynamics.infers_states:
        states = f"States: inferred, at most {len(dynamics.states)}"
    if built.recipe.order_by is not None:
        states += f", from the lowest mean of {built.recipe.order_by} to the highest"
    roles = {str(name): "; ".join(each) for name, each in _roles(built).items()}
    width = max(map(len, roles))
    columns = [f"  {name:<{width}}  {role}" for name, role in roles.items()]
    return "\n".join(
        [states, _steps(built), _stays(built), *_formulas(built), "Columns:", *columns]
    )


def _steps(built: Built) -> str:
    """The line that counts sequences, steps and gaps."""
    timeline = built.timeline
    step = "unknown" if timeline.step is None else name_step(timeline.index, timeline.step)
    if timeline.index.name is None and timeline.index.dtype.kind == "i" and timeline.step == 1:
        step = "one row"
    if not built.holds_data:
        return f"Saved without its data; a step is {step}"
    return (
        f"{_counted(len(timeline.lengths), 'sequence')}, {_counted(len(timeline.rows), 'step')}, "
        f"{(timeline.rows < 0).sum() - timeline.ended.sum():,} inserted at gaps; a step is {step}"
    ) + (f"; {timeline.ended.sum():,} ended" if built.recipe.dynamics.n_ends else "")


def _stays(built: Built) -> str:
    """The line on durations, the first stay and absorbing states."""
    dynamics = built.recipe.dynamics
    if len(dynamics.states) == 1:
        return "Stays: one, which never ends"
    family = "from the function given" if callable(dynamics.durations) else dynamics.durations
    parts = [f"Stays: {family}"]
    if dynamics.min_duration is not None:
        minima = dynamics.min_duration[: len(dynamics.states) - dynamics.n_ends]
        parts.append(
            f"at least {_listed([*minima] if len(set(minima)) > 1 else [minima[0]])} steps"
        )
    if dynamics.max_duration is not None:
        parts.append(f"at most {dynamics.max_duration} steps")
    if dynamics.durations == "geometric":
        parts.append("a plain HMM")
    else:
        parts.append(f"the first is {dynamics.first_stay}")
    if absorbing := dynamics.states[~dynamics.allowed.any(axis=1)].tolist():
        parts.append(f"absorbing: {_listed(absorbing)}")
    return "; ".join(parts)


def _formulas(built: Built) -> list[str]:
    """A line for each formula that is more than a list of columns for all channels."""
    lines = []
    for predictor in built.recipe.predictors:
        formula = predictor.design.formula
        is_list = formula.text == " + ".join(map(str, formula.variables))
        if predictor is built.recipe.switching:
            lines.append(f"Switching: {formula.text}")
        elif not (is_list and predictor.term_dim == "covariate"):
            lines.append(f"Covariates of {predictor.name}: {formula.text}")
    return lines


def _input(column: Column, built: Built) -> str:
    """The phrase for a column that a formula names."""
    summary = built.recipe.summaries[column.name]
    if summary.is_id:
        new = built.new_ids.get(column.name)
        unfitted = "" if new is None else f", and not fitted ({_listed(new.tolist())})"
        return f"id of random effects{_labels(column)}{unfitted}"
    text = "covariate" + ("" if column.numeric else _labels(column))
    if column.name in built.recipe.clock:
        text += ", read from the dates"
    return text + (f", with period {summary.period:g}" if summary.period else "")


def _roles(built: Built) -> dict[Hashable, list[str]]:
    """For each column of the data, a phrase for each use that the model makes of it."""
    recipe, roles = built.recipe, defaultdict(list)
    if built.timeline.ids is not None and built.sequence_column is not None:
        roles[built.sequence_column].append("sequence id")
    if built.timeline.index.name is not None:
        roles[built.timeline.index.name].append("time")
    likelihoods = {c.name: (c, each) for each in recipe.likelihoods for c in each.columns}
    for name in recipe.channel_names:
        roles[name].append(_reading(*likelihoods[name], built))
    named = {name for predictor in recipe.predictors for name in predictor.design.names}
    for column in recipe.inputs:
        if column.name in named:
            roles[column.name].append(_input(column, built))
    if group := recipe.dynamics.group:
        roles[group.name].append(f"group{_labels(group)}")
    if built.known is not None:
        name = "known_states=" if built.known_column is None else built.known_column
        possible = possible_states(built.known, len(built.recipe.dynamics.states))
        roles[name].append(f"known states, at {_counted(int((~possible.all(1)).sum()), 'step')}")
    for name, reason in built.left_out.items():
        roles[name].append(f"left out: {reason}")
    return roles


def _reading(column: Column, likelihood: Likelihood, built: Built) -> str:
    """The phrase for a column of readings: its family, variable, lags and missing values."""
    text = f"reading, {likelihood.family.name}{_labels(column)}"
    if likelihood.name != str(column.name):
        text += f", in the variable {likelihood.name}"
    if likelihood.lags:
        text += f", {_counted(likelihood.lags, 'lag')}"
    missing = np.isnan(built.values[column.name][built.timeline.rows >= 0]).sum()
    if missing and built.holds_data:
        text += f", {missing:,} missing"
    return text


def _labels(column: Column) -> str:
    return "" if column.categories is None else f" ({_listed(column.categories.tolist())})"


def _listed(labels: list) -> str:
    more = f", and {len(labels) - 6:,} more" if len(labels) > 8 else ""
    return ", ".join(map(str, labels[:6] if more else labels)) + more


def _counted(number: int, noun: str) -> str:
    return f"{number:,} {noun if number == 1 else noun + 's'}"
