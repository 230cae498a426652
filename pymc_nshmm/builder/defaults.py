"""Chooses each column's likelihood, and measures the scales of its priors."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from pymc_nshmm.builder.bookkeeping import check_is_reading
from pymc_nshmm.builder.columns import kind_of, label_column
from pymc_nshmm.builder.covariates import Covariates
from pymc_nshmm.builder.emissions import Likelihood, history_of
from pymc_nshmm.builder.families import FAMILIES, Family, Scales
from pymc_nshmm.builder.normal_families import normal_family
from pymc_nshmm.builder.own_family import own_family
from pymc_nshmm.builder.whole_numbers import family_of_whole_numbers
from pymc_nshmm.checks import check_choice
from pymc_nshmm.spec.columns import Column
from pymc_nshmm.spec.timeline import Timeline

# A full covariance is chosen if each state has this many complete rows per channel on average.
ROWS_PER_CHANNEL = 5

_FAMILY_OF_KIND = {"boolean": FAMILIES["bernoulli"], "label": FAMILIES["categorical"]}
_FAMILY_OF_PARAMETER = {
    **dict.fromkeys(["mean", "variance", "ar"], "normal"),
    **dict.fromkeys(["rate", "shape"], "negative_binomial"),
    "probabilities": "categorical",
}

# Names of variables and dims that a column's likelihood must not take.
_RESERVED = {
    *("z", "initial", "weights", "transitions", "duration", "chain", "draw", "time", "sequence"),
    *("state", "next_state", "group", "channel", "other_channel", "lag", "lagged_channel"),
    *("covariate", "sequence_time"),
}
_SUFFIXES = {
    *("mean", "variance", "covariance", "squared_scale", "scale", "nu", "shape", "concentration"),
    *("rate", "probability", "probabilities", "category", "ar", "slope", "mu", "sigma"),
    *("time", "start", "partial"),
}


def choose_families(
    channels: pd.DataFrame,
    emissions: Any,
    timeline: Timeline,
    priors: Mapping,
    lags: int,
    ends: bool,
) -> dict[Column, Family]:
    """Return how each column is read, and its family. ``ends``: a state is absorbing."""
    named = emissions if isinstance(emissions, Mapping) else {}
    if not isinstance(emissions, Mapping):
        emissions = {} if emissions is None else dict.fromkeys(channels.columns, emissions)
    for name in emissions:
        if name not in channels.columns:
            raise ValueError(
                f"emissions names {name!r}, but the columns of readings, which no other argument "
                f"names, are {list(channels.columns)}. Correct it or leave it out."
            )
    chosen = {name: _chosen_family(choice) for name, choice in emissions.items()}

    families, clear_of_zero = {}, []
    for name, values in channels.items():
        family = chosen.get(name) or _FAMILY_OF_KIND.get(kind_of(values))
        column = _column(values, family, name in chosen)
        encoded = timeline.arrange(column.encode(values))
        check_varies(column, encoded)
        # A lone column was passed on purpose.
        if name not in named and channels.shape[1] > 1:
            check_is_reading(column, encoded, timeline, lags > 0, ends)
        if family is None:
            family = FAMILIES[_family_of_numbers(name, encoded, timeline, priors)]
            column = _column(values, family, False)
            if family.name == "negative_binomial" and np.nanmin(encoded) > 0:
                clear_of_zero.append(column)
        else:
            family = _with_masses(family, name, encoded)
        families[column] = family
    if lags and not any(family.real_valued for family in families.values()):
        # To ask for lags is to say that they are measured, which only a pile at zero belies.
        families |= dict.fromkeys(clear_of_zero, FAMILIES["normal"])
    return families


def _chosen_family(choice: Any) -> Family:
    """The family that an entry of `emissions` names or defines."""
    if callable(choice):
        return own_family(choice)
    if not isinstance(choice, str) or choice not in FAMILIES:
        raise ValueError(
            f"emissions has the unknown family {choice!r}. Choose from {list(FAMILIES)}, or give a "
            "function of the parameters that returns a .dist()."
        )
    return FAMILIES[choice]


def _with_masses(family: Family, name: Hashable, values: np.ndarray) -> Family:
    """The family with a mass on each end of its support that the (T,) values reach."""
    for end in list(family.with_mass):
        if (values == end).any():
            family = FAMILIES[family.with_mass[end]]
    if not family.labels:
        family.check(name, values)
    return family


def _family_of_numbers(
    name: Hashable, values: np.ndarray, timeline: Timeline, priors: Mapping
) -> str:
    """The default family of a (T,) numeric column: normal, unless all are whole numbers."""
    if np.nansum(values % 1):
        return "normal"
    # A prior on a family's parameter says which family is meant.
    for key, family in _FAMILY_OF_PARAMETER.items():
        if f"{name}_{key}" in priors:
            return family
    return family_of_whole_numbers(values, timeline.positions)


def _column(values: pd.Series, family: Family | None, chosen: bool) -> Column:
    """How to code a column of this family. Spelling is not checked if it was `chosen`."""
    if family is not None and family.labels:
        return label_column(values, check=not chosen, as_numbers=True)
    return Column(values.name, angle=family is not None and family.angle)


def check_varies(column: Column, values: np.ndarray) -> None:
    """Raise if a column cannot inform a fit."""
    present = values[~np.isnan(values)]
    if not len(present):
        raise ValueError(f"Column {column.name!r} has no values. Drop it.")
    if present.min() == present.max():
        raise ValueError(
            f"Column {column.name!r} is constant (always {column.decode(present[:1])[0]}), so it "
            "gives no scale and cannot tell states apart. Drop it. To decode such data under a "
            "fitted model, use with_data."
        )


def choose_likelihoods(
    families: dict[Column, Family],
    values: Mapping[Hashable, np.ndarray],
    timeline: Timeline,
    n_states: int,
    covariance: str,
    components: int,
    lags: int,
    covariates: Covariates | None,
) -> tuple[Likelihood, ...]:
    """Group the columns into likelihoods."""
    check_choice("covariance", covariance, ["auto", "full", "diagonal", "tied"])
    found = {column.name: family.name for column, family in families.items()}
    if lags and not any(family.real_valued for family in families.values()):
        takers = " and ".join(repr(each.name) for each in FAMILIES.values() if each.real_valued)
        raise ValueError(
            f"lags applies to {takers} columns, but the families are {found}. Choose one "
            "with emissions=, or pass earlier values as covariates."
        )
    gaussian = tuple(column for column, family in families.items() if family.name == "normal")
    if not gaussian and (components > 1 or covariance == "tied"):
        raise ValueError(
            f"{'components' if components > 1 else "covariance='tied'"} applies to 'normal' "
            f"columns, but the families are {found}. Leave it out, or choose 'normal' with "
            "emissions=."
        )
    if covariance == "auto" and len(gaussian) > 1:
        readings = np.column_stack([values[column.name] for column in gaussian])
        covariance = "full" if _supports_covariance(readings, n_states * components) else "diagonal"
    groups: dict[tuple[Column, ...], Family] = {}
    # The channels of a mixture share its component, even if they share no covariance.
    if len(gaussian) > 1 and (covariance != "diagonal" or components > 1):
        groups[gaussian] = normal_family(True, covariance, components)
        families = {c: family for c, family in families.items() if c not in gaussian}
    else:
        families = families | dict.fromkeys(gaussian, normal_family(False, covariance, components))
    groups |= {(column,): family for column, family in families.items()}

    scales = {columns: _measure(columns, values, timeline) for columns in groups}
    keys = {key for columns, family in groups.items() for key in family.priors(scales[columns])}
    wanted = [str(group[0].name) if len(group) == 1 else "y" for group in groups]
    reserved = _RESERVED.union(*(family.coords for family in groups.values()))
    names = _variable_names(wanted, _SUFFIXES | keys, reserved)
    return tuple(
        Likelihood(
            name, family, columns, scales[columns], lags if family.real_valued else 0, covariates
        )
        for name, (columns, family) in zip(names, groups.items(), strict=True)
    )


def _supports_covariance(readings: np.ndarray, n_states: int) -> bool:
    """Whether (T, channels) readings have enough complete rows for a covariance per state."""
    complete = readings[~np.isnan(readings).any(axis=1)]
    return len(complete) >= ROWS_PER_CHANNEL * n_states * readings.shape[1]


def _variable_names(wanted: list[str], suffixes: set[str], reserved: set[str]) -> list[str]:
    """Keep each column's name unless netCDF, PyMC or another variable rules it out."""
    wanted = [name.replace("/", "_").replace("::", "_").strip("_ ") or "y" for name in wanted]
    derived = {f"{name}_{suffix}" for name in [*wanted, "duration"] for suffix in suffixes}
    names: list[str] = []
    for name in wanted:
        while name in reserved or name in derived or name in names:
            name += "_reading"
        names.append(name)
    return names


def _measure(
    columns: tuple[Column, ...], values: Mapping[Hashable, np.ndarray], timeline: Timeline
) -> Scales:
    """The scales of a likelihood's columns: scalars for one, and vectors for several."""
    measured = np.array([_measure_column(values[c.name], timeline.positions) for c in columns])
    centre, spread, noise, level, *logs = measured.T if len(columns) > 1 else measured[0]
    categories = columns[0].categories
    n_categories = 0 if categories is None else len(categories)
    return Scales(centre, spread, noise, level, logs[0], logs[1], n_categories)


def _measure_column(values: np.ndarray, positions: np.ndarray) -> tuple[float, ...]:
    """A (T,) column's entries of `Scales`, but for the number of categories."""
    spread = np.nanstd(values)
    # The sd within a state, which the overall sd exceeds by far where states lie well apart. Small
    # changes between neighbours show it; changes of zero would let a variance collapse.
    changes = np.abs(values - history_of(values[:, None], positions, 1).ravel())
    changes = changes[changes > 1e-6 * spread]
    noise = np.quantile(changes, 0.25) / (2**0.5 * ndtri(0.625)) if len(changes) else spread
    noise = np.clip(noise, 1e-3 * spread, spread)
    positive = values[values > 0] if (values > 0).any() else np.ones(1)
    logs = np.log(positive)
    log_spread = logs.std() if np.ptp(logs) else 1.0
    return np.nanmean(values), spread, noise, positive.mean(), logs.mean(), log_spread
