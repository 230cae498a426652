"""Filter feeds as their readings arrive."""

import pickle
import warnings
from collections.abc import Hashable
from copy import copy
from operator import attrgetter
from typing import Any, Self

import cloudpickle
import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from pymc_nshmm.inference import ChainDraws
from pymc_nshmm.posterior.diagnosis import warn_of
from pymc_nshmm.posterior.fit import Fit, MaxDraws
from pymc_nshmm.posterior.live.feed import Feed
from pymc_nshmm.posterior.live.learning import FEWEST_PARTICLES
from pymc_nshmm.posterior.live.outlook import Outlook
from pymc_nshmm.posterior.live.resuming import resumed_units
from pymc_nshmm.posterior.live.rows import Row
from pymc_nshmm.posterior.live.units import Unit
from pymc_nshmm.posterior.readings import all_emissions, draws_for

LEAST_IN_USE = 0.1  # of the probability, below which a reading fits none of the states in use


class LiveFilter:
    """State probabilities for one unit or a fleet of them, updated with each reading.

    The answer is that of ``state_probabilities(kind="filtered")`` with the same draws. An update
    costs time in proportion to the draws and to the ages that a stay may plausibly have, however
    many readings came before. A feed can be pickled, and then goes on exactly as it would have.

    If the model has random effects, a unit with no id or an unseen one learns its own from its
    readings, which the feed then keeps. Its answers have the Monte Carlo error of the draws.

    Parameters
    ----------
    idata : DataTree
    resume : bool
        Whether the feed continues the model's sequences. By default every unit begins afresh.
    sequence : hashable, optional
        The id of the one sequence that it continues, or whose group and constant covariates it
        shares. By default it follows every id that its readings have.
    max_draws : int or "all"
        Posterior draws to use, evenly spaced within every chain. With random effects, they are
        repeated to make this many, and at least 100.
    random_seed : int or Generator
        For the random effects of unseen ids.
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
        fit, rng = Fit(idata, model, max_draws, progressbar), np.random.default_rng(random_seed)
        remedy = "Use pm.set_data and state_probabilities(kind='filtered')."
        draws, repeats = draws_for(fit, all_emissions(fit, "filter a feed", remedy)), 1
        if has_effects := bool(fit.spec.inputs.population_draw(rng)):
            wanted = max_draws if isinstance(max_draws, int) else 0
            repeats = max(-(-FEWEST_PARTICLES // fit.size), wanted // fit.size)
        chains = ChainDraws(chain for chain in map(fit.spec.chain, draws) for _ in range(repeats))
        draws = [values for values in draws for _ in range(repeats)]
        self._start(Feed(fit, draws, chains, int(rng.integers(2**32))))
        self._sequence, self._resumed = sequence, resume
        self._units: dict[Hashable, Unit] = {}
        if resume:
            fit.spec.require_data()
        if sequence is not None and fit.spec.holds_data and (resume or not has_effects):
            fit.sequence_number(sequence)  # raises unless it is one of the model's
        if resume:
            origins = self._origins or {None: 0}
            chosen = origins if sequence is None else {sequence: origins[sequence]}
            self._units = {unit.id: unit for unit in resumed_units(self._feed, chosen)}

    def update(
        self,
        reading: Any,
        *,
        time: Any = None,
        by: Hashable = None,
        future: Any = None,
        group: Any = None,
    ) -> Any:
        """Take a reading or a table of them, and return the probability of each state there.

        If any row is refused, no unit changes.

        Parameters
        ----------
        reading : scalar, array, dict, Series, DataFrame or None
            A dict or row goes by the names of observed variables or, after `build_model`, of
            columns. It may hold the covariates too, and a built model's group, id and stamp. None
            or NaN is a step with no reading. A DataFrame has any number of rows for each unit.
        time : optional
            The stamp, or one for each row, where no column or index gives it. Steps that a stamp
            skips have no reading. With no stamp, a row is its unit's next step.
        by : hashable, optional
            The column or index level of the units' ids. By default, the model's `sequence`.
        future : dict, optional
            One reading's covariates, by the name of their ``pm.Data`` or column. A step with no
            reading keeps the last values of those that are not given.
        group : optional
            The chain's `group` at this step, or one for each row, if it changes over time.

        Returns
        -------
        Series or DataFrame
            Over the states. That of a table has its index, and a column for each state.
        """
        feed = self._feed
        if (table := feed.reader.as_table(reading)) is None:
            rows = [feed.reader.of_reading(reading, by, time, future, group)]
        else:
            rows = feed.reader.of_table(table, by, time, future, group)
        places = self._places(rows)
        # A feed that began with no id takes the first that a lone reading gives.
        adopts = table is None and len(self._units) == 1 and by is None and None in self._units
        before = [self._units[None]._replace(id=k) if adopts else self._unit(k) for k in places]
        units, probabilities = feed.run(before, rows, list(places.values()))
        _warn_if_novel(feed.fit, probabilities)
        if adopts:
            self._units.clear()
        self._units.update(zip(places, units, strict=True))
        probabilities = feed.fit.among_shown(probabilities)
        if table is None:
            return pd.Series(probabilities[0], self._states, name="probability", copy=False)
        return pd.DataFrame(probabilities, table.index, self._states, copy=False)

    @property
    def probabilities(self) -> pd.DataFrame:
        """The probability of each state at each unit's latest step, with a row for each id."""
        units, fit = self._in_order(), self._feed.fit
        rows = np.reshape([unit.probabilities for unit in units], (-1, fit.n_states))
        ids = pd.Index([unit.id for unit in units], name="sequence", tupleize_cols=False)
        return pd.DataFrame(fit.among_shown(rows), ids, self._states)

    def drop(self, sequence: Any) -> None:
        """Forget the unit with this id, or those in a list. A later reading begins it afresh."""
        for key in [unit.id for unit in self._chosen(sequence)]:
            self._units.pop(key, None)

    def forecast(
        self,
        steps: int,
        *,
        sequence: Any = None,
        future: Any = None,
        group: Any = None,
        observations: bool = True,
        samples: int = 2000,
        random_seed: Any = 0,
    ) -> xr.Dataset:
        """Draw the states and readings that follow each unit's latest step.

        Parameters
        ----------
        steps, future, group, observations, samples, random_seed
            As in `forecast`, whose result this is.
        sequence : hashable or list, optional
            The ids of the units, by default all. One id gives no dim "sequence".
        """
        outlook = self._outlook(sequence, samples, random_seed)
        return outlook.forecast(steps, future, group, observations)

    def remaining_time(
        self,
        until: Any = None,
        *,
        sequence: Any = None,
        future: Any = None,
        group: Any = None,
        steps: int | None = None,
        samples: int = 2000,
        random_seed: Any = 0,
    ) -> xr.DataArray:
        """Draw how many steps are left in each unit's current stay, or until it reaches a state.

        Parameters
        ----------
        until, future, group, steps, samples, random_seed
            As in `remaining_time`, whose result this is.
        sequence : hashable or list, optional
            The ids of the units, by default all. One id gives no dim "sequence".
        """
        return self._outlook(sequence, samples, random_seed).waits(until, future, group, steps)

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        twin.__dict__ |= self.__dict__ | {"_units": dict(self._units)}
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        # An update replaces the units that it changes, and the rest belongs to the fit.
        return copy(self)

    def __getstate__(self) -> dict[str, Any]:
        fit, model = self._feed.fit, self._feed.model
        return {
            "model": cloudpickle.dumps(fit.model),  # plain pickle cannot hold a pm.Model
            "posterior": fit.posterior.drop_vars(fit.path_name, errors="ignore").compute(),
            "shown": fit.shown,
            "feed": (model.draws, model.chains, self._feed.seed),
            "own": {name: getattr(self, name) for name in ("_sequence", "_resumed", "_units")},
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        idata, model = xr.DataTree.from_dict({"posterior": state["posterior"]}), state["model"]
        with warnings.catch_warnings(action="ignore"):  # they were given as the feed began
            fit = Fit(idata, pickle.loads(model), "all", progressbar=False, pooled=False)
        fit.shown = state["shown"]
        self._start(Feed(fit, *state["feed"]))
        self.__dict__ |= state["own"]

    def _start(self, feed: Feed) -> None:
        self._feed, self._states, ids = feed, feed.fit.shown_states, feed.fit.timeline.ids
        if not feed.fit.spec.holds_data and feed.reader.id_input is None:
            ids = None  # they only stand in for the fitted ones
        self._origins = {} if ids is None else {key: k for k, key in enumerate(ids.tolist())}

    def _places(self, rows: list[Row]) -> dict[Hashable, list[int]]:
        """The positions of each unit's rows."""
        places: dict[Hashable, list[int]] = {}
        for place, row in enumerate(rows):
            places.setdefault(row.unit, []).append(place)
        own = self._sequence
        if own is not None and places:
            others = [key for key in places if key is not None and key != own]
            if others and (self._resumed or len(places) > 1):
                raise ValueError(
                    f"The reading is of the sequence {others[0]!r}, but the feed continues "
                    f"{own!r}. To follow several, leave `sequence` out of LiveFilter."
                )
            return {own: list(range(len(rows)))}
        if None in places and len(self._units) > 1:
            raise ValueError(
                f"The feed follows {len(self._units):,} sequences, and the reading has no id. Give "
                "its column, and name that with by= if the model has no `sequence`."
            )
        return {next(iter(self._units), None): places[None]} if None in places else places

    def _unit(self, key: Hashable) -> Unit:
        """The unit with this id as it is now, or before its first step."""
        if (unit := self._units.get(key)) is not None:
            return unit
        if self._feed.fit.spec.end_states.any() and self._sequence is None:
            return self._feed.new_unit(key, None)  # a fleet's ids may be those of earlier units
        if len(self._feed.fit.lengths) == 1 and (key is None or not self._origins):
            return self._feed.new_unit(key, 0)
        return self._feed.new_unit(key, self._origins.get(key))

    def _in_order(self) -> list[Unit]:
        """All units, sorted by id as a model's sequences are; as they came, if ids do not sort."""
        try:
            return sorted(self._units.values(), key=attrgetter("id"))
        except TypeError:
            return list(self._units.values())

    def _chosen(self, sequence: Any) -> list[Unit]:
        """The units with this id, or these."""
        keys = list(sequence) if _is_several(sequence) else [sequence]
        if unknown := [key for key in keys if key not in self._units]:
            raise ValueError(
                f"The feed has had no reading of the sequence {unknown[0]!r}. The index of its "
                "`probabilities` has the ids that it follows."
            )
        return [self._units[key] for key in keys]

    def _outlook(self, sequence: Any, samples: int, random_seed: Any) -> Outlook:
        units = self._in_order() if sequence is None else self._chosen(sequence)
        if not units:
            raise ValueError(
                "There is no unit to look ahead from. Give the feed a reading, or start it with "
                "resume=True."
            )
        is_lone = not _is_several(sequence) and (
            sequence is not None or self._sequence is not None or list(self._units) == [None]
        )
        return Outlook(self._feed, units, is_lone, samples, np.random.default_rng(random_seed))


def _is_several(sequence: Any) -> bool:
    """Whether this is a list of ids. A tuple is one id."""
    return pd.api.types.is_list_like(sequence) and not isinstance(sequence, tuple)


def _warn_if_novel(fit: Fit, probabilities: np.ndarray) -> None:
    """Warn if some row of (R, N) probabilities lies in states that the results leave out."""
    if len(fit.shown) < fit.n_states and (probabilities[:, fit.shown].sum(1) < LEAST_IN_USE).any():
        warn_of(
            [
                "A reading fits none of the states in use, so the probabilities among those say "
                "little. To learn its state, fit a model to data that include it."
            ]
        )
