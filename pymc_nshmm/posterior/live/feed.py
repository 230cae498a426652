"""Units taken on through their rows, many at once."""

from collections.abc import Hashable, Iterator, Sequence
from itertools import batched
from typing import Any, NamedTuple
from zlib import crc32

import numpy as np

from pymc_nshmm.inference import ChainDraws
from pymc_nshmm.memory import require_memory
from pymc_nshmm.posterior.fit import Fit
from pymc_nshmm.posterior.live.clock import Clock
from pymc_nshmm.posterior.live.learning import Subject, learn, new_subject
from pymc_nshmm.posterior.live.rows import Row, RowReader
from pymc_nshmm.posterior.live.step_model import ByPart, Step, StepModel, stacked
from pymc_nshmm.posterior.live.units import Inputs, Unit
from pymc_nshmm.spec.emissions.emission import Ahead, pushed
from pymc_nshmm.spec.evaluate import Values


class Pending(NamedTuple):
    """A unit's next step, with all its inputs."""

    unit: Unit
    row: Row
    step: Step
    subject: Subject | None


class Feed:
    """A fit, prepared to take units a step on. It holds no unit, and changes none."""

    def __init__(self, fit: Fit, draws: list[Values], chains: ChainDraws, seed: int) -> None:
        self.fit, self.seed, spec = fit, seed, fit.spec
        self.emissions, self.clock = spec.emissions, Clock(fit.timeline)
        self.model = StepModel(spec, self.emissions, draws, chains)
        self.reader = RowReader(spec, self.emissions, self.clock)
        self.inputs = Inputs(fit, self.clock, chains.n_groups, self.reader.id_input)
        self._equal_weights = np.full(len(draws), 1 / len(draws))
        # As in `with_data`: fleets reuse their ids, so a new unit never takes fitted effects.
        is_fleet = spec.end_states.any() and self.reader.id_input in self.inputs.ids
        self._relearnt = self.reader.id_input if is_fleet else None
        self._has_clock = bool(spec.inputs.of_clock)
        self._has_lags = any(emission.lags for emission in self.emissions)
        self._no_history = tuple(emission.history(None)[0] for emission in self.emissions)

    def new_unit(self, key: Hashable, origin: int | None) -> Unit:
        """A sequence before its first step."""
        covariates, group = ({}, None) if origin is None else self.inputs.of_origin(origin, False)
        if (name := self.reader.id_input) is not None and key is not None:
            covariates[name] = self.reader.encode(name, [key])[0]
        return Unit(key, origin, self._no_history, covariates, group)

    def new_subject(self, unit: Unit) -> Subject:
        """A unit's random effects before any reading. Their seed depends on its id."""
        return new_subject(self.model, (self.seed, crc32(str(unit.id).encode())))

    def run(
        self, units: Sequence[Unit], rows: list[Row], places: Sequence[list[int]]
    ) -> tuple[list[Unit], np.ndarray]:
        """The units after their rows, which lie at these `places`; and (R, N) probabilities."""
        units, probabilities = list(units), np.empty((len(rows), self.fit.n_states))
        queues = [self._with_gaps(unit, rows, own) for unit, own in zip(units, places, strict=True)]
        for batch in batched(range(len(units)), self.model.rows_at_once, strict=False):
            waiting = list(batch)
            for turn in range(max(len(queues[u]) for u in batch)):
                waiting = [u for u in waiting if len(queues[u]) > turn]
                coming = [queues[u][turn] for u in waiting]
                later = self._advance([units[u] for u in waiting], [row for row, _ in coming])
                for u, unit, (_, place) in zip(waiting, later, coming, strict=True):
                    units[u] = unit
                    if place is not None:
                        probabilities[place] = unit.probabilities
            if batch[0] == 0 and len(batch) < len(units):
                each = np.mean([sum(x.nbytes for x in units[u].running) for u in batch])
                job = f"Updating {len(units):,} units"
                require_memory(each * len(units), job, "Lower `max_draws`, or use several feeds.")
        return units, probabilities

    def weights(self, subject: Subject | None) -> np.ndarray:
        """(D,) those of a unit's draws."""
        return self._equal_weights if subject is None else subject.weights

    def follows_data(self, unit: Unit) -> bool:
        """Whether a unit has come just as far as the fitted sequence that is its origin."""
        return unit.origin is not None and unit.n_steps == self.fit.lengths[unit.origin]

    def _with_gaps(
        self, unit: Unit, rows: list[Row], places: list[int]
    ) -> list[tuple[Row, int | None]]:
        """A unit's rows in order of time with their places, and a blank for each skipped step."""
        if rows[places[0]].stamp is None:
            return [(rows[place], place) for place in places]
        queue: list[tuple[Row, int | None]] = []
        latest, since = unit.stamp, unit.since
        for place in sorted(places, key=lambda place: rows[place].stamp):
            row = rows[place]
            try:
                skipped, latest = self.clock.gap(latest, since, row.stamp)
            except ValueError as error:
                raise _naming(unit, error) from None
            queue += [(self.reader.blank, None)] * skipped
            queue.append((row if latest is row.stamp else row._replace(stamp=latest), place))
            since = 0
        return queue

    def _advance(self, units: list[Unit], rows: list[Row]) -> list[Unit]:
        """Each unit after one more step."""
        try:
            pending, later = list(self._pending(units, rows)), list(units)
            alike: dict[Hashable, list[int]] = {}
            for u, (unit, _, step, subject) in enumerate(pending):
                origin = None if self.inputs.sequences(unit) is None else unit.origin
                key = (origin, subject is None, unit.running is None, *step.covariates)
                alike.setdefault(key, []).append(u)
            for chosen in alike.values():
                for u, unit in zip(chosen, self._filter([pending[u] for u in chosen]), strict=True):
                    later[u] = unit
        except ValueError as error:
            if len(units) == 1:
                raise _naming(units[0], error) from None
            for unit, row in zip(units, rows, strict=True):  # to name the one at fault
                self._advance([unit], [row])
            raise
        return later

    def _pending(self, units: list[Unit], rows: list[Row]) -> Iterator[Pending]:
        """Yield each unit's next step."""
        inputs, clock = self.inputs, {}
        if self._has_clock:
            pairs = zip(units, rows, strict=True)
            clock = inputs.from_stamps([self._stamp(unit, row) for unit, row in pairs])
        for u, (unit, row) in enumerate(zip(units, rows, strict=True)):
            covariates = inputs.carried(unit, 1, row.missed)
            for name, x in clock.items():
                covariates[name] = x[u]
            covariates |= row.covariates
            groups = None
            if inputs.says_the_group(row.given, row.group):
                given = {name: [x] for name, x in row.given.items()}
                stated, groups = inputs.stated([unit], 1, given, row.group, self.follows_data(unit))
                covariates |= {name: x[0] for name, x in stated.items()}
            group = inputs.group(unit, row.covariates) if groups is None else int(groups[0, 0])
            subject = unit.subject
            if inputs.ids:
                unit, subject = self._with_new_ids(unit, row, covariates)
            yield Pending(unit, row, Step(row.readings, unit.histories, covariates, group), subject)

    def _stamp(self, unit: Unit, row: Row) -> Any:
        """That of a unit's next step, if it is known."""
        if row.stamp is not None or unit.stamp is None:
            return row.stamp
        return self.clock.after(unit.stamp, unit.since + 1)

    def _with_new_ids(
        self, unit: Unit, row: Row, covariates: dict[Any, Any]
    ) -> tuple[Unit, Subject | None]:
        """Note a step's ids that the fit never saw, and give a unit that begins so a subject."""
        labels = dict(unit.new_ids)
        # A model from `with_data` has codes for its new ids, whose effects would stand still.
        covariates |= {k: np.nan for k, label in labels.items() if row.given.get(k) == label}
        if self._relearnt is not None and (unit.subject is not None or not unit.n_steps):
            covariates[self._relearnt] = np.nan
        absent = [name for name in self.inputs.ids if np.isnan(covariates.setdefault(name, np.nan))]
        for name in filter(row.given.__contains__, absent):
            if (first := labels.setdefault(name, row.given[name])) != row.given[name]:
                raise ValueError(
                    f"The feed has had the new {name!r} {first!r}, and now has {row.given[name]!r}"
                    ". Give each its own LiveFilter, or use with_data and state_probabilities."
                )
        subject = unit.subject
        if absent and subject is None:
            if unit.n_steps:
                raise ValueError(
                    f"The sequence began with a fitted {absent[0]!r}, and now has none or a new "
                    "one. Give a fitted one, or let the new one begin a sequence of its own."
                )
            subject = self.new_subject(unit)
        return unit._replace(new_ids=tuple(labels.items())), subject

    def _filter(self, pending: list[Pending]) -> Iterator[Unit]:
        """Yield the units after steps that have the same covariates, origin and kind of id."""
        model, first, steps = self.model, pending[0].unit, [each.step for each in pending]
        sequences = self.inputs.sequences(first)
        effects = effects_of([each.subject for each in pending])
        tables, shifts = model.log_emissions(steps, sequences, effects), None
        if first.running is not None and model.spec.switching is not None:
            covariates = stacked(
                [step.covariates for step in steps], model.spec.inputs.of_switching
            )
            shifts = model.log_odds(Ahead(sequences, len(steps), covariates), effects)
        for u, (unit, row, step, subject) in enumerate(pending):
            own = None if shifts is None else shifts[u]
            predicted = model.chains.predict(unit.running, step.group, own)
            if subject is None:
                learnt, filtered = None, model.chains.weigh(predicted, tables[u])
            else:
                learnt, filtered = learn(model, subject, step, predicted, tables[u])
            histories = unit.histories
            if self._has_lags:
                histories = tuple(map(pushed, histories, step.readings, strict=True))
            stamp, since = (unit.stamp, unit.since + 1) if row.stamp is None else (row.stamp, 0)
            yield Unit(
                *(unit.id, unit.origin, histories, step.covariates, step.group, stamp, since),
                n_steps=unit.n_steps + 1,
                running=filtered.running,
                probabilities=filtered.probabilities @ self.weights(learnt),
                subject=learnt,
                new_ids=unit.new_ids,
            )


def effects_of(subjects: Sequence[Subject | None]) -> ByPart:
    """For each part, (S, Q, D) effects; nothing for units that have none to learn."""
    known = [subject.effects for subject in subjects if subject is not None]
    return {part: np.array([each[part] for each in known]) for part in known[0]} if known else {}


def _naming(unit: Unit, error: ValueError) -> ValueError:
    """The error, with the unit that it concerns."""
    if unit.id is not None:
        error.args = (f"In the sequence {unit.id!r}: {error}",)
    return error
