"""Forecasts and waits from the latest step of each of a feed's units."""

from collections.abc import Hashable, Iterator
from copy import copy
from itertools import batched
from math import prod
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from pymc_nshmm.checks import require_count
from pymc_nshmm.inference import FilterState, simulate_forward, simulate_waits
from pymc_nshmm.memory import require_memory
from pymc_nshmm.posterior.forecast import (
    LEADING,
    as_forecast,
    by_sequence,
    require_room_for_futures,
)
from pymc_nshmm.posterior.future import SHIFTS_AT_ONCE, group_rows
from pymc_nshmm.posterior.implied import cycle_length
from pymc_nshmm.posterior.live.feed import Feed, effects_of
from pymc_nshmm.posterior.live.learning import resample
from pymc_nshmm.posterior.live.units import Unit
from pymc_nshmm.posterior.new_steps import NewSteps
from pymc_nshmm.posterior.remaining import count_coming_steps, steps_left, target_states
from pymc_nshmm.spec.emissions.emission import Ahead
from pymc_nshmm.spec.timeline import Timeline

UNITS_AT_ONCE = 64


class Coming(NamedTuple):
    """Some S units that are alike, with their inputs at L coming steps."""

    places: list[int]  # among all the units
    units: list[Unit]
    ahead: Ahead  # of S * L steps
    groups: np.ndarray | None  # (S, K), if an argument gives them; they repeat
    log_odds: np.ndarray | None  # (S, L, D, N, N or 1)
    draws: np.ndarray  # (S, D), resampled by each unit's weights


class Outlook:
    """The futures of some units."""

    def __init__(
        self, feed: Feed, units: list[Unit], is_lone: bool, samples: int, rng: np.random.Generator
    ) -> None:
        require_count(samples, "samples", 1)
        self._feed, self._units, self._rng, self._chains = feed, units, rng, feed.model.chains
        self._repeats = -(-int(samples) // self._chains.n_draws)
        # The fit as if its data were each unit's latest step, to place rows and label results.
        self._fit = fit = copy(feed.fit)
        fit.lengths, fit.n_steps = np.ones(len(units), np.int64), len(units)
        ids = None if is_lone else pd.Index([unit.id for unit in units], tupleize_cols=False)
        stamps, step = self._latest_stamps()
        fit.timeline = Timeline(stamps, fit.lengths, ids, np.arange(len(units)), step)

    def forecast(self, steps: int, future: Any, group: Any, observations: bool) -> xr.Dataset:
        """As the function of that name."""
        require_count(steps, "steps", 1)
        fit, feed, chains, count = self._fit, self._feed, self._chains, len(self._units)
        futures = (chains.n_draws, self._repeats)
        per_step = sum(len(emission.channels) for emission in feed.emissions)
        require_room_for_futures(fit, prod(futures), steps, per_step if observations else 0)
        states = np.empty((*futures, count, steps), np.int64)
        probabilities = np.empty((count, steps, fit.n_states))
        emissions = feed.emissions if observations else []
        readings = {e: np.empty((*states.shape, len(e.channels))) for e in emissions}
        new_steps = NewSteps(fit, steps)
        # A unit with weights has draws of its own, so its readings are simulated apart.
        for coming in self._coming(new_steps, steps, future, group, apart=observations):
            groups = self._groups(coming)
            now, numbers, shifts = self._as_sequences(coming, groups)
            paths = simulate_forward(
                chains.parameters, now, numbers, self._repeats, self._rng, shifts
            ).reshape(self._repeats, -1, chains.n_draws, steps)
            states[:, :, coming.places] = own = paths.transpose(2, 0, 1, 3)
            for k, emission in enumerate(emissions):
                readings[emission][:, :, coming.places] = self._readings(k, coming, own)
            for s, place in enumerate(coming.places):
                probabilities[place] = list(self._predicted(coming, s, groups[s]))
        return as_forecast(new_steps, states, readings, probabilities)

    def waits(self, until: Any, future: Any, group: Any, steps: int | None) -> xr.DataArray:
        """As `remaining_time`."""
        fit, chains, count = self._fit, self._chains, len(self._units)
        spec, futures = fit.spec, chains.n_draws * self._repeats
        targets = target_states(fit, until)
        new_steps = NewSteps(fit, count_coming_steps(fit, future, group, steps))
        job = f"Drawing {futures:,} waits for each of {count:,} sequences"
        require_memory(24 * futures * count, job, "Lower `samples`.")
        stated = new_steps.columns(future)
        implied = [name for name in spec.inputs.of_switching if name not in stated]
        cycle = cycle_length(self._feed.fit, implied, new_steps.steps)
        # With no shifts, a running stay has its durations already, and any exit ends it.
        settled = until is None and not (spec.structure.markov or spec.structure.has_log_odds)
        times = np.empty((chains.n_draws, self._repeats, count))
        for coming in self._coming(new_steps, cycle, future, group, apart=False):
            groups = np.zeros((len(coming.units), 1), int) if settled else self._groups(coming)
            now, numbers, shifts = self._as_sequences(coming, groups)
            own = simulate_waits(
                chains.parameters, now, numbers, targets, self._repeats, self._rng, shifts
            )
            by_unit = own.reshape(self._repeats, -1, chains.n_draws)
            times[:, :, coming.places] = by_unit.transpose(2, 0, 1)
        left = steps_left(times, until, spec.structure).reshape(fit.shape[0], -1, count)
        return by_sequence(fit, xr.DataArray(left, dims=LEADING[:3], name="remaining_time"))

    def _latest_stamps(self) -> tuple[pd.Index, Any]:
        """(S,) each unit's stamp, and the step; or else positions, if some unit has no stamp."""
        clock, units = self._feed.clock, self._units
        if any(unit.stamp is None for unit in units):
            return pd.Index([unit.n_steps - 1 for unit in units]), 1
        stamps = [clock.after(unit.stamp, unit.since) for unit in units]
        if (zone := getattr(stamps[0], "tz", None)) is not None:
            stamps = [stamp.tz_convert(zone) for stamp in stamps]
        return pd.Index(stamps, name=clock.timeline.index.name), clock.step

    def _coming(
        self, new_steps: NewSteps, length: int, future: Any, group: Any, apart: bool
    ) -> Iterator[Coming]:
        """Yield the units a few at a time. The user's rows repeat to make `length` steps."""
        feed, steps, inputs = self._feed, new_steps.steps, self._feed.inputs
        given = new_steps.columns(future)
        time, names = self._fit.spec.inputs.time_column, self._fit.spec.inputs.names
        if time in names and length == steps and self._units[0].stamp is not None:
            given.setdefault(time, np.asarray(new_steps.stamps))
        labels = None if group is None else group_rows(inputs.groups, new_steps, group)
        for places in self._alike(length, apart):
            units = [self._units[place] for place in places]
            rows = np.add.outer(steps * np.array(places), np.arange(steps))
            own = {name: x[rows.ravel()] for name, x in given.items()}
            follows_data = all(map(feed.follows_data, units))
            stated, groups = inputs.stated(
                units, steps, own, None if labels is None else labels[rows], follows_data
            )
            repeated = np.add.outer(steps * np.arange(len(units)), np.arange(length) % steps)
            covariates = self._implied(units, length, stated)
            covariates |= {name: x[repeated.ravel()] for name, x in stated.items()}
            for name in inputs.ids:  # a unit that learns its effects keeps them, whatever its label
                is_learnt = np.isnan([unit.covariates[name] for unit in units]).repeat(length)
                covariates[name] = np.where(is_learnt, np.nan, covariates[name])
            ahead = Ahead(inputs.sequences(units[0]), len(units) * length, covariates)
            shifts = feed.model.log_odds(ahead, effects_of([unit.subject for unit in units]))
            if shifts is not None:
                shifts = shifts.reshape(len(units), length, *shifts.shape[1:])
            draws = np.array([resample(feed.weights(unit.subject), self._rng) for unit in units])
            yield Coming(places, units, ahead, groups, shifts, draws)

    def _alike(self, length: int, apart: bool) -> Iterator[list[int]]:
        """Yield the places of units that one call can serve."""
        kinds: dict[Hashable, list[int]] = {}
        for place, unit in enumerate(self._units):
            origin = None if self._feed.inputs.sequences(unit) is None else unit.origin
            is_new = unit.subject is not None
            key = (origin, is_new, apart and is_new and place + 1, frozenset(unit.covariates))
            kinds.setdefault(key, []).append(place)
        size = UNITS_AT_ONCE
        if self._fit.spec.switching is not None:
            shifts = length * self._chains.n_draws * self._chains.n_states**2
            size = int(np.clip(SHIFTS_AT_ONCE // shifts, 1, size))
        for places in kinds.values():
            yield from map(list, batched(places, size, strict=False))

    def _implied(self, units: list[Unit], length: int, stated: Any) -> dict[Any, np.ndarray]:
        """The covariates that nobody need give, at `length` steps after each unit."""
        inputs, clock, since = self._feed.inputs, self._feed.clock, 1 + np.arange(length)
        carried = [inputs.carried(unit, since, missed=False) for unit in units]
        rows = {
            name: np.concatenate([np.broadcast_to(each[name], length) for each in carried])
            for name in carried[0]
        }
        if any(name not in stated for name in self._fit.spec.inputs.of_clock):
            stamps = [clock.coming(unit.stamp, unit.since + since) for unit in units]
            rows |= inputs.from_stamps([stamp for each in stamps for stamp in each])
        return rows

    def _groups(self, coming: Coming) -> np.ndarray:
        """(S, K or L) the groups at the coming steps: as given, or carried on."""
        if coming.groups is not None:
            return coming.groups
        own = np.array([[self._feed.inputs.group(unit, {})] for unit in coming.units])
        return own.repeat(coming.ahead.steps // len(own), axis=1)

    def _as_sequences(
        self, coming: Coming, groups: np.ndarray
    ) -> tuple[FilterState, np.ndarray, np.ndarray | None]:
        """The state, groups and shifts, with each unit's draws as sequences of one chain."""
        chains, draws, shifts = self._chains, coming.draws, coming.log_odds
        now = chains.filter_state([unit.running for unit in coming.units], draws)
        numbers = np.concatenate(chains.n_groups * draws[:, :, None] + groups[:, None])
        if shifts is not None:
            shifts = np.concatenate(shifts[np.arange(len(draws))[:, None], :, draws])
        return now, numbers, shifts

    def _readings(self, k: int, coming: Coming, states: np.ndarray) -> np.ndarray:
        """(D, repeats, S, steps, C) emission k's readings along these paths."""
        model, names = self._feed.model, self._fit.spec.inputs.of_readings
        own = {name: x for name, x in coming.ahead.covariates.items() if name in names}
        ahead, density = coming.ahead._replace(covariates=own), model.densities[k]
        shift = model.shift(k, ahead, effects_of([unit.subject for unit in coming.units]))
        given = {name: x[coming.draws[0]] for name, x in density.parameters(ahead, shift).items()}
        history = np.array([unit.histories[k] for unit in coming.units])
        return density.emission.simulate(given, history, states, self._rng)

    def _predicted(self, coming: Coming, s: int, groups: np.ndarray) -> Iterator[np.ndarray]:
        """Yield the (N,) probabilities of one unit's states at each coming step."""
        chains, unit = self._chains, coming.units[s]
        now, nothing = unit.running, np.zeros((chains.n_states, chains.n_draws))
        for step, group in enumerate(groups.tolist()):
            shifts = None if coming.log_odds is None else coming.log_odds[s, step]
            now, probabilities, _ = chains.weigh(chains.predict(now, group, shifts), nothing)
            yield probabilities @ self._feed.weights(unit.subject)
