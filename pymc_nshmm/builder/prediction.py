"""Steps beyond a built model's data: the model over them, and their readings under each draw."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pytensor.graph.traversal import ancestors

from pymc_nshmm.builder.emissions import Likelihood
from pymc_nshmm.builder.recipe import Built, require_built
from pymc_nshmm.builder.table import require_column
from pymc_nshmm.checks import require_count
from pymc_nshmm.spec.evaluate import compile_values


def extend(model: pm.Model, steps: int, future: pd.DataFrame | None = None) -> pm.Model:
    """Return the model with ``steps`` unobserved steps after the end of every sequence.

    Its coordinates continue the user's index, and ``built_from(extended).future`` holds the
    (S, steps) places of the new steps on "time".

    Parameters
    ----------
    model : pm.Model
        A model from `build_model` or `with_data`.
    steps : int
        Steps to add to each sequence.
    future : DataFrame, optional
        The covariate and group columns at the new steps: ``steps`` rows for all sequences alike,
        or ``steps`` rows for each in turn, in the order of the "sequence" coordinate.

    Examples
    --------
    >>> state_probabilities(idata, model=extend(model, 24))  # doctest: +SKIP
    """
    require_count(steps, "steps", 1)
    built = require_built(model)
    timeline, places = built.timeline.extended(steps)

    def padded(values: np.ndarray, fill: float) -> np.ndarray:
        return np.insert(values, np.repeat(np.cumsum(built.timeline.lengths), steps), fill)

    values = {name: padded(column, np.nan) for name, column in built.values.items()}
    inputs, ids = built.recipe.inputs, built.recipe.sequence
    # What the timeline knows need not be given: the id, and a numeric time.
    for column in inputs:
        if column.name == ids:
            values[column.name] = timeline.carried(values[column.name])
        elif column.name == timeline.index.name:
            values[column.name][places.ravel()] = column.encode(
                timeline.index[places.ravel()].to_series()
            )
    inputs = [column for column in inputs if np.isnan(values[column.name][places]).any()]
    if future is not None:
        if len(future) not in (steps, places.size):
            raise ValueError(
                f"future has {len(future)} rows. Give {steps}, or {steps} for each sequence."
            )
        for column in built.recipe.inputs:
            if column in inputs or column.name in future:
                require_column(future, column.name, "future")
                values[column.name][places] = column.encode(future[column.name]).reshape(-1, steps)
    elif built.recipe.dynamics.group in inputs and built.recipe.dynamics.group:
        raise ValueError(
            f"The model needs {built.recipe.dynamics.group.name!r} at the new steps. "
            "Pass future=, a DataFrame with that column."
        )
    known = None if built.known is None else padded(built.known, -1)
    return replace(built, timeline=timeline, values=values, known=known, future=places).model()


def simulate_future(
    extended: pm.Model, draws: xr.Dataset, states: np.ndarray, random_seed: Any = None
) -> dict[Hashable, np.ndarray]:
    """Draw the readings at the steps that `extend` added; each feeds the lags of the next.

    Parameters
    ----------
    extended : pm.Model
        A model from `extend`.
    draws : xarray.Dataset
        D posterior draws. Chain and draw, if both are dims, are flattened in that order.
    states : ndarray
        (D, S, steps) future states.
    random_seed : int or Generator, optional

    Returns
    -------
    dict
        For each column, its (D, S, steps) readings; labels are as the user wrote them.

    Examples
    --------
    >>> simulate_future(extend(model, 24), draws, states)["speed"]  # doctest: +SKIP
    """
    built = require_built(extended)
    if built.future is None:
        raise ValueError("The model has no future steps. Pass extend(model, steps).")
    rng, n_states = np.random.default_rng(random_seed), len(built.recipe.dynamics.states)
    covariates = _covariates(
        built, {name: x[built.future.ravel()] for name, x in built.values.items()}
    )
    simulated = {}
    for likelihood in built.recipe.likelihoods:
        stack = _Stack(likelihood, extended, draws, {"mode": "FAST_COMPILE"})
        if states.shape != (stack.size // n_states, *built.future.shape):
            raise ValueError(
                f"states has shape {states.shape}, not (draws, sequences, steps) = "
                f"{(stack.size // n_states, *built.future.shape)}."
            )
        n_draws, n_sequences, steps = states.shape
        entries = (states + n_states * np.arange(n_draws)[:, None, None]).reshape(-1, steps)
        history = np.tile(_last_readings(built, likelihood, steps), (n_draws, 1, 1))
        readings = np.empty((len(entries), steps, len(likelihood.columns)))
        for step in range(steps):
            features = {k: np.tile(x[step::steps], (n_draws, 1)) for k, x in covariates.items()}
            lagged = likelihood.lagged(history)
            has_lags = ~np.isnan(lagged).any(axis=1) & (likelihood.lags > 0)
            for rows, given in ((has_lags, {"ar": lagged} | features), (~has_lags, features)):
                if rows.any():
                    there = {key: x[rows] for key, x in given.items()}
                    readings[rows, step] = stack.draw(entries[rows, step], there, rng)
            history = _pushed(history, readings[:, step])
        for channel, column in enumerate(likelihood.columns):
            drawn = readings[..., channel].reshape(n_draws, n_sequences, steps)
            simulated[column.name] = column.decode(drawn)
    return simulated


class LiveEmissions:
    """Log-emissions of one reading at a time, under many draws, at constant cost per reading.

    Parameters
    ----------
    model : pm.Model
        A model from `build_model` or `with_data`.
    draws : xarray.Dataset
        D posterior draws. Chain and draw, if both are dims, are flattened in that order.
    after : int, optional
        Position of the model's sequence that the feed continues, whose last readings become the
        first lags. By default the feed is a new sequence.
    compile_kwargs : dict, optional
        Passed to ``pm.compile``.

    Examples
    --------
    >>> live = LiveEmissions(model, idata.posterior.to_dataset())  # doctest: +SKIP
    >>> live.push({"speed": 1.3, "posture": "upright"})  # doctest: +SKIP
    """

    def __init__(
        self,
        model: pm.Model,
        draws: xr.Dataset,
        after: int | None = None,
        compile_kwargs: dict[str, Any] | None = None,
    ) -> None:
        self._built = require_built(model)
        likelihoods = self._built.recipe.likelihoods
        self._stacks = [_Stack(each, model, draws, compile_kwargs or {}) for each in likelihoods]
        self._histories = [
            np.full((each.lags, len(each.columns)), np.nan)
            if after is None
            else _last_readings(self._built, each, 0)[after]
            for each in likelihoods
        ]

    def push(self, reading: Any) -> np.ndarray:
        """Return the (D, N) log-emissions of the next step.

        ``reading`` is a dict or Series by column name, the channels' values in order, or None for
        a step with no reading. Missing channels contribute nothing.
        """
        values = self._encode(reading)
        readings = [stack.likelihood.readings(values)[0] for stack in self._stacks]
        total = np.zeros(self._stacks[0].size)
        for stack, history, seen in zip(self._stacks, self._histories, readings, strict=True):
            if np.isnan(seen).all():
                continue
            features, lagged = _covariates(self._built, values), stack.likelihood.lagged(history)
            if lagged.size and not np.isnan(lagged).any():
                features = {"ar": lagged[None]} | features
            total += stack.logp(seen, features)
        self._histories = list(map(_pushed, self._histories, readings))
        return total.reshape(-1, len(self._built.recipe.dynamics.states))

    def _encode(self, reading: Any) -> dict[Hashable, np.ndarray]:
        recipe = self._built.recipe
        names = recipe.channel_names
        if reading is None:
            reading = dict.fromkeys(names)
        elif not isinstance(reading, Mapping | pd.Series):
            given = list(reading) if pd.api.types.is_list_like(reading) else [reading]
            reading = dict(zip(names, given, strict=True)) if len(given) == len(names) else {}
        if any(name not in reading for name in names):
            raise ValueError(f"reading must give each of the channels {names}; None if missing.")
        return {
            column.name: column.encode(pd.Series([reading.get(column.name)], dtype=object))
            for column in [*recipe.channels, *recipe.inputs]
        }


class _Stack:
    """A likelihood under D draws, seen as one likelihood of D * N states."""

    def __init__(
        self, likelihood: Likelihood, model: pm.Model, draws: xr.Dataset, compile_kwargs: dict
    ) -> None:
        self.likelihood, self._compile_kwargs = likelihood, compile_kwargs
        if isinstance(draws, xr.DataTree):
            draws = draws.to_dataset()
        leading = [dim for dim in ("chain", "draw") if dim in draws.dims] or [
            dim for dim in draws.dims if dim not in model.coords
        ][:1]
        n_draws = int(np.prod([draws.sizes[dim] for dim in leading]))
        self.size = n_draws * len(model.coords["state"])
        self._parameters = {}
        for key in likelihood.default_priors():
            name = f"{likelihood.name}_{key}"
            dims = model.named_vars_to_dims[name]
            shape = tuple(len(model.coords[dim]) for dim in dims)
            if model[name] in model.data_vars:
                value = np.broadcast_to(model[name].get_value(), (n_draws, *shape))
            elif model[name] in model.deterministics:
                value = _derive(model[name], model, draws, leading)
            elif name in draws and tuple(draws[name].sizes.get(dim) for dim in dims) == shape:
                value = draws[name].transpose(*leading, *dims).to_numpy()
            else:
                raise ValueError(
                    f"The draws have no {name!r} of shape {shape}, so they are not this model's."
                )
            self._parameters[key] = value.reshape(self.size, *shape[1:])
        self._compiled: dict[Any, Callable] = {}

    def logp(self, reading: np.ndarray, features: dict[str, np.ndarray]) -> np.ndarray:
        """Return the log density of one reading's present channels in each of the states."""
        present = np.flatnonzero(~np.isnan(reading))
        key = ("logp", *features, *present)
        if key not in self._compiled:
            inputs, (distribution, arguments) = self._symbolic(features)
            value = pt.vector("reading")
            if distribution is pm.MvNormal:
                mean, covariance = arguments["mu"], arguments["cov"]
                arguments = {"mu": mean[:, present], "cov": covariance[:, present][..., present]}
                # Given a bare vector, PyMC's MvNormal uses only the first of a batch of means.
                logp = pm.logp(distribution.dist(**arguments), value[present][None])
            elif self.likelihood.joint:
                logp = pm.logp(distribution.dist(**arguments), value)[:, present].sum(-1)
            else:
                variable = distribution.dist(**arguments)
                logp = pm.logp(variable, value[0].astype(variable.dtype))
            self._compiled[key] = self._compile([value, *inputs], logp)
        tiled = [np.repeat(x, self.size, axis=0) for x in features.values()]
        states = np.arange(self.size)
        return self._compiled[key](reading, states, *tiled, *self._parameters.values())

    def draw(
        self, states: np.ndarray, features: dict[str, np.ndarray], rng: np.random.Generator
    ) -> np.ndarray:
        """Return (len(states), channels) random readings."""
        key = ("draw", *features)
        if key not in self._compiled:
            inputs, (distribution, arguments) = self._symbolic(features)
            variable = distribution.dist(**arguments)
            self._compiled[key] = self._compile(inputs, variable, int(rng.integers(2**31)))
        drawn = self._compiled[key](states, *features.values(), *self._parameters.values())
        return drawn.reshape(len(states), -1)

    def _symbolic(self, features: dict[str, np.ndarray]) -> tuple[list, Any]:
        states = pt.vector("states", dtype="int64")
        given = {key: pt.matrix(key) for key in features}
        parameters = {k: pt.tensor(k, shape=(None,) * x.ndim) for k, x in self._parameters.items()}
        emission = self.likelihood.emission(parameters, states, given)
        return [states, *given.values(), *parameters.values()], emission

    def _compile(self, inputs: list, output: Any, seed: int | None = None) -> Callable:
        return pm.compile(
            inputs, output, random_seed=seed, on_unused_input="ignore", **self._compile_kwargs
        )


def _derive(parameter: Any, model: pm.Model, draws: xr.Dataset, leading: list) -> np.ndarray:
    """Each draw's value of a parameter that `priors` gave as an expression."""
    names = [v.name for v in ancestors([parameter], model.free_RVs) if v in model.free_RVs]
    if absent := [name for name in names if name not in draws]:
        raise ValueError(f"The draws have no {absent}, so they are not this model's.")
    arrays = {name: draws[name].transpose(*leading, ...).to_numpy() for name in names}
    function = compile_values([parameter], model.free_RVs, jit=False)
    places = np.ndindex(*(draws.sizes[dim] for dim in leading))
    return np.array([function({k: x[place] for k, x in arrays.items()})[0] for place in places])


def _covariates(built: Built, values: Mapping[Hashable, np.ndarray]) -> dict[str, np.ndarray]:
    if built.recipe.covariates is None:
        return {}
    for column in built.recipe.covariates.columns:
        if np.isnan(values[column.name]).any():
            raise ValueError(
                f"The covariate {column.name!r} is missing at a new step. "
                "Give it in future= for a forecast, or with each live reading."
            )
    return {"slope": built.recipe.covariates.features(values)}


def _last_readings(built: Built, likelihood: Likelihood, added: int) -> np.ndarray:
    """Return the (S, lags, channels) last readings before ``added`` steps, latest first."""
    lengths = built.timeline.lengths
    back = added + 1 + np.arange(likelihood.lags)
    steps = np.maximum(np.cumsum(lengths)[:, None] - back, 0)
    inside = (back <= lengths[:, None])[..., None]
    return np.where(inside, likelihood.readings(built.values)[steps], np.nan)


def _pushed(history: np.ndarray, latest: np.ndarray) -> np.ndarray:
    return np.concatenate([latest[..., None, :], history], axis=-2)[..., :-1, :]
