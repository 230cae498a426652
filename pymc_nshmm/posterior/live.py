"""Filter a feed one reading at a time."""

from collections.abc import Mapping, Set
from copy import copy
from typing import Any, Self

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from pymc_nshmm.inference import ChainDraws
from pymc_nshmm.posterior.feed_effects import NewSubject, with_population_effects
from pymc_nshmm.posterior.fit import Fit, MaxDraws
from pymc_nshmm.posterior.future import Future
from pymc_nshmm.posterior.groups import Groups
from pymc_nshmm.posterior.new_steps import NewSteps, read_stamps
from pymc_nshmm.posterior.readings import all_emissions, draws_for
from pymc_nshmm.spec.emissions.emission import Ahead, Emission, pushed
from pymc_nshmm.spec.evaluate import Values
from pymc_nshmm.spec.inputs import Rows
from pymc_nshmm.spec.spacing import stamps_after
from pymc_nshmm.spec.timeline import is_dated


class LiveFilter:
    """State probabilities for a feed, updated with each reading.

    The answer is that of ``state_probabilities(kind="filtered")`` with the same draws. An update
    costs time in proportion to the draws and to the oldest age that a stay may plausibly have,
    however many readings came before.

    If the model has random effects, a feed with no id or an unseen one gets its own from the fitted
    population, weighted by its readings so far. That follows at least 1,000 draws.

    Parameters
    ----------
    idata : DataTree
    resume : bool
        Whether the feed continues the model's data. By default it is a new sequence.
    sequence : hashable, optional
        The id of the sequence that it continues, or whose group and constant covariates it shares.
    max_draws : int or "all"
        Posterior draws to use, evenly spaced within every chain.
    random_seed : int or Generator
        For the random effects of an unseen id.
    progressbar, model
        As in `state_probabilities`.

    Examples
    --------
    >>> live = LiveFilter(idata, resume=True, model=model)  # doctest: +SKIP
    >>> live.update(0.7).idxmax()  # doctest: +SKIP
    """

    def __init__(
        self,
        idata: xr.DataTree,
        *,
        resume: bool = False,
        sequence: Any = None,
        max_draws: MaxDraws = 100,
        random_seed: Any = 0,
        progressbar: bool = True,
        model: pm.Model | None = None,
    ) -> None:
        self._fit = fit = Fit(idata, model, max_draws, progressbar)
        inputs, rng = fit.spec.inputs, np.random.default_rng(random_seed)
        ids = [] if fit.timeline.ids is None else fit.timeline.ids.tolist()
        is_new = not resume and sequence not in ids and bool(inputs.population_draw(rng))
        sequence = None if is_new else sequence
        named = sequence is not None or (resume and len(fit.lengths) > 1)
        self._sequence = fit.sequence_number(sequence) if named else 0
        self._anonymous = sequence is None and len(fit.lengths) > 1
        self._groups, self._resumed = Groups(fit), resume
        self._step = NewSteps(fit, 1, [self._sequence], keyed=False)
        # The latest stamp, if one is known, and the steps that were fed after it.
        last = fit.timeline.index[np.cumsum(fit.lengths)[self._sequence] - 1]
        self._stamp, self._since = last if resume else None, 0
        remedy = "Use pm.set_data and state_probabilities(kind='filtered')."
        self._emissions = all_emissions(fit, "filter a feed", remedy)
        self._keys = list(fit.spec.channels) or [k for each in self._emissions for k in each.keys]
        self._draws = draws_for(fit, self._emissions)
        self._sequences = None if self._anonymous else self._step.sequences
        continued = self._sequences if resume else None
        self._histories = {emission: emission.history(continued) for emission in self._emissions}
        self._parameters: dict[tuple[Emission, bool], Values] = {}
        self._subject: NewSubject | None = None
        if is_new:
            self._draws = with_population_effects(self._draws, inputs, rng)
            self._subject = NewSubject(np.zeros(len(self._draws)), {})
        chains, repeats = map(fit.spec.chain, fit.values("Starting")), len(self._draws) // fit.size
        self._chains = ChainDraws(chain for chain in chains for _ in range(repeats))
        self._names = list(dict.fromkeys([*inputs.of_readings, *inputs.of_switching]))
        self._described = {name: inputs.describe(name) for name in self._names}
        # The encoded covariates of the latest step.
        self._latest: Rows = {
            name: self._step.carried_on(inputs.values(name))
            for name in self._names
            if resume and inputs.values(name).shape[:1] == (fit.n_steps,)
        }
        self._now = self._chains.new_sequence()
        if resume:
            ends = [
                draw.chain.filter_state(draw.log_emissions) for draw in fit.draws("Catching up")
            ]
            self._now = self._chains.after_sequence(ends, self._sequence)

    def update(self, reading: Any, *, future: Any = None, group: Any = None) -> pd.Series:
        """Take the next step's reading, and return the probability of each state there.

        Parameters
        ----------
        reading : scalar, array, dict or None
            A dict goes by the names of observed variables or, after `build_model`, of columns. It
            may hold the covariates too, and a built model's group. None or NaN is a step with no
            reading: pass one for every step of a gap. After `build_model`, a row whose stamp skips
            steps is refused, and the time of day follows from the first stamp.
        future : dict, optional
            The covariates at this step, by the name of their ``pm.Data`` or column. A step
            with no reading keeps the last values of those that are not given.
        group : optional
            The chain's `group` at this step, if it changes over time.
        """
        fit, stamp = self._fit, self._next_stamp(reading)
        if not (future is None or isinstance(future, Mapping | pd.Series)):
            raise ValueError("`future` must be a dict from names to their values at this step.")
        given = {} if future is None else dict(future)
        row = self._by_key(reading)
        given |= self._inputs_in(row, given)
        readings = {emission: emission.encode(row) for emission in self._emissions}
        missed = all(np.isnan(each).all() for each in readings.values())
        rows = {k: [x] for k, x in given.items() if not (missed and np.all(pd.isna(x)))}
        replay = not self._resumed or self._since > 0
        ahead = Future(self._groups, self._step, rows, group, replay)
        number = self._group_number(ahead)
        covariates = self._covariates(ahead.data, stamp, missed)
        table, shifts = self._log_emissions(readings, covariates), self._log_odds(covariates)
        now, subject = self._chains.advance(self._now, table, number, shifts), self._subject
        if subject is not None and (absent := self._absent_ids(covariates)):
            subject = subject.labelled({k: given[k] for k in absent if pd.notna(given.get(k))})
            predicted = self._chains.advance(self._now, np.zeros_like(table), number, shifts)
            subject = subject.weighed(predicted, table)
        # Only now, so that a refused reading leaves the feed as it was.
        self._now, self._subject, self._latest = now, subject, covariates
        self._histories = {e: pushed(self._histories[e], readings[e][None]) for e in readings}
        self._stamp, self._since = (self._stamp, self._since + 1) if stamp is None else (stamp, 0)
        if subject is None:
            return pd.Series(self._chains.probabilities(now), fit.states, name="probability")
        return pd.Series(subject.probabilities(now, fit.n_states), fit.states, name="probability")

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        # An update replaces what it changes, and the rest belongs to the fit.
        return copy(self)

    def _covariates(self, given: Rows, stamp: Any, missed: bool) -> Rows:
        """The next step's encoded covariates: those `given`, and those that are implied."""
        timeline, inputs, rows = self._fit.timeline, self._fit.spec.inputs, {}
        for name, last in self._latest.items():
            if (covariate := self._described[name]).tick or missed:
                rows[name] = covariate.carried_forward(last, 1)
        if inputs.of_clock and stamp is not None:
            rows |= inputs.from_stamps(pd.Index([stamp]))
        elif inputs.of_clock and self._stamp is not None:
            since = np.array([self._since + 1])
            rows |= inputs.from_stamps(stamps_after(pd.Index([self._stamp]), timeline.step, since))
        rows |= inputs.encode(given, new_ids=self._subject is not None)
        if unknown := [name for name in inputs.of_clock if name not in rows]:
            raise ValueError(
                f"The model needs {unknown}, and the feed has had no stamp. Give the reading as a "
                "row of the data with its stamp, or pass resume=True to continue the model's data."
            )
        return {name: rows[name] for name in self._names if name in rows}

    def _absent_ids(self, covariates: Rows) -> list[Any]:
        """The columns of ids in which the next step has none that the fit saw."""
        ids = [name for name in self._names if self._described[name].is_id]
        return [name for name in ids if np.isnan(covariates.get(name, np.nan)).any()]

    def _log_odds(self, covariates: Rows) -> np.ndarray | None:
        """The (draws, N, N) shifts of the move into the next step; None if none leads there."""
        spec = self._fit.spec
        if spec.switching is None or not self._now.states.size:
            return None
        own = {name: x for name, x in covariates.items() if name in spec.inputs.of_switching}
        return spec.switching.log_odds(self._draws, Ahead(self._sequences, 1, own))[:, 0]

    def _log_emissions(self, readings: dict[Emission, np.ndarray], covariates: Rows) -> np.ndarray:
        """The (draws, N) log density of the next step, given each emission's (C,) reading."""
        own = {k: x for k, x in covariates.items() if k in self._fit.spec.inputs.of_readings}
        ahead = Ahead(self._sequences, 1, own)
        total = np.zeros((len(self._draws), self._fit.n_states))
        for emission, reading in readings.items():
            if np.isnan(reading).all():
                continue
            # With no covariates the parameters are the same at every step.
            key = (emission, bool(ahead.covariates))
            if ahead.covariates or key not in self._parameters:
                self._parameters[key] = emission.new_parameters(self._draws, ahead)
            total += emission.log_density(self._parameters[key], self._histories[emission], reading)
        return total

    def _group_number(self, ahead: Future) -> int:
        """The chain's group at the next step; 0 if it has only one."""
        if ahead.renews_chain:
            names = list(self._fit.spec.inputs.of_tables)
            raise ValueError(
                f"LiveFilter cannot follow a chain that is made from {names}. "
                "Use pm.set_data and state_probabilities(kind='filtered'), or put the covariate "
                "in bins and make those the chain's groups."
            )
        if self._chains.n_groups == 1:
            return 0
        if ahead.given_groups is None and self._anonymous:
            raise ValueError("The chain has groups. Pass group=, or give LiveFilter a `sequence`.")
        return int(ahead.groups[0, 0])

    def _by_key(self, reading: Any) -> dict[Any, Any]:
        """Turn any form of a reading into a dict, by observed variable or by column."""
        keys = self._keys
        is_one_array = len(keys) == 1 and self._emissions[0].shape != ()
        if reading is None:
            row = dict.fromkeys(keys)
        elif isinstance(reading, Mapping):
            row = dict(reading)
        elif isinstance(reading, pd.Series) and (not is_one_array or keys[0] in reading):
            row = dict(reading.items())
        elif is_one_array or not pd.api.types.is_list_like(reading):
            row = dict.fromkeys(keys[:1], reading)
        elif self._fit.spec.channels and not isinstance(reading, Set):
            values = list(reading)
            row = dict(zip(keys, values, strict=True)) if len(values) == len(keys) else {}
        else:  # only a table's columns have an order that the user knows
            raise ValueError(f"`reading` must be a dict of {keys}; None if missing.")
        if any(key not in row for key in keys):
            raise ValueError(f"`reading` must give each of the channels {keys}; None if missing.")
        return row

    def _inputs_in(self, row: dict[Any, Any], given: dict[Any, Any]) -> dict[Any, Any]:
        """The covariates and the group that a reading holds, checked against those `given`."""
        inputs, ids = self._fit.spec.inputs, self._fit.timeline.ids
        held = {name: row[name] for name in inputs.names if name in row}
        if clash := [name for name in held if name in given and np.any(held[name] != given[name])]:
            raise ValueError(f"The reading and `future` differ in {clash}. Give each only once.")
        known = [*held, *self._keys, *inputs.other_columns]
        known += [inputs.sequence_column, inputs.time_column]
        unknown = [name for name in row if name not in known]
        if unknown and not self._fit.spec.channels:
            raise ValueError(
                f"The reading has {unknown}, but the model takes only {self._keys + inputs.names}. "
                "Correct the names or drop them, and pass the chain's group as group=."
            )
        # A row of a table may have more columns than the model uses, if it lacks none.
        covered = [*held, *given, *inputs.of_clock, inputs.sequence_column]
        if unknown and (absent := [name for name in inputs.names if name not in covered]):
            raise ValueError(
                f"The reading has {unknown}, which the model does not use, and lacks {absent}. "
                "Correct the names, or drop them."
            )
        own = ids[self._sequence] if self._resumed and ids is not None else None
        if own is not None and (other := row.get(inputs.sequence_column, own)) != own:
            raise ValueError(
                f"The reading is of the sequence {other!r}, but the feed continues {own!r}. "
                "Give each sequence a LiveFilter of its own."
            )
        return held

    def _next_stamp(self, reading: Any) -> Any:
        """The reading's stamp, if it has one and steps have a known length, checked to be next."""
        timeline, name = self._fit.timeline, self._fit.timeline.index.name
        if timeline.step is None:
            return None
        if isinstance(reading, Mapping | pd.Series) and name is not None and name in reading:
            if pd.isna(reading[name]):
                raise ValueError(f"The reading's {name!r} is missing. Give it, or leave it out.")
            stamp = read_stamps(pd.Index([reading[name]]), timeline.index)[0]
        elif isinstance(reading, pd.Series) and is_dated(timeline.index):
            stamp = reading.name if isinstance(reading.name, type(timeline.index[0])) else None
        else:
            return None
        if stamp is not None and self._stamp is not None:
            passed = timeline.steps_between(self._stamp, stamp)
            if passed != self._since + 1:
                raise ValueError(
                    f"The reading at {stamp} is {passed} steps after {self._stamp}, but the feed's "
                    f"next step is {self._since + 1} after it. Update once for every step, with "
                    "None where there is no reading."
                )
        return stamp
