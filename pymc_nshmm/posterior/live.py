"""Filter a feed one reading at a time."""

from collections.abc import Mapping
from copy import copy
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from pymc_nshmm.builder import LiveEmissions
from pymc_nshmm.inference import ChainDraws
from pymc_nshmm.posterior.fit import Fit, MaxDraws
from pymc_nshmm.posterior.future import Future
from pymc_nshmm.posterior.inputs import Inputs
from pymc_nshmm.posterior.new_steps import NewSteps, is_dated, read_stamps
from pymc_nshmm.posterior.written_feed import WrittenEmissions


class LiveFilter:
    """State probabilities for a feed, updated with each reading.

    The answer is that of ``state_probabilities(kind="filtered")`` with the same draws. An update
    costs time in proportion to the draws and to the oldest age that a stay may plausibly have,
    however many readings came before.

    Parameters
    ----------
    idata : DataTree
    resume : bool
        Whether the feed continues the model's data. By default it is a new sequence.
    sequence : hashable, optional
        The id of the sequence that it continues, or whose group and constant covariates it shares.
    max_draws : int or "all"
        Posterior draws to use, evenly spaced within every chain.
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
        progressbar: bool = True,
        model: pm.Model | None = None,
    ) -> None:
        self._fit = fit = Fit(idata, model, max_draws, progressbar)
        named = sequence is not None or (resume and len(fit.lengths) > 1)
        self._sequence = fit.sequence_number(sequence) if named else 0
        self._anonymous = sequence is None and len(fit.lengths) > 1
        self._inputs, self._resumed = Inputs(fit), resume
        self._step = NewSteps(fit, 1, [self._sequence], keyed=False)
        # The latest stamp, if one is known, and the steps that were fed after it.
        last = fit.timeline.index[np.cumsum(fit.lengths)[self._sequence] - 1]
        self._stamp, self._since = last if resume else None, 0
        if fit.built is None:
            self._emissions: Any = WrittenEmissions(fit, self._sequence, self._anonymous)
        else:
            after, options = self._sequence if resume else None, {"mode": "FAST_COMPILE"}
            self._emissions = LiveEmissions(fit.model, fit.posterior, after, options)
        self._chains = ChainDraws(map(fit.spec.chain, fit.values("Starting")))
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
            A dict goes by the names of observed variables or, after `build_model`, of columns,
            covariates and the group included. None or NaN is a step with no reading: pass one for
            every step of a gap. After `build_model`, a row whose stamp skips steps is refused.
        future : dict, optional
            The covariates at this step, by the name of their ``pm.Data`` or column.
        group : optional
            The chain's `group` at this step, if it changes over time.
        """
        fit, stamp = self._fit, self._next_stamp(reading)
        if not (future is None or isinstance(future, Mapping | pd.Series)):
            raise ValueError("`future` must be a dict from names to their values at this step.")
        given = {} if future is None else dict(future)
        if fit.built is not None and isinstance(reading, Mapping | pd.Series):
            given = self._with_inputs_of(reading, given)
        rows = {name: [value] for name, value in given.items()}
        replay = not self._resumed or self._since > 0
        ahead = Future(self._inputs, self._step, rows, group, replay)
        number = self._group_number(ahead)
        # A refused reading must not become a lag of the next.
        emissions = copy(self._emissions)
        if fit.built is None:
            log_emissions = emissions.push(reading, ahead.data)
        else:
            log_emissions = emissions.push(self._whole_row(reading, ahead))
        self._now = self._chains.advance(self._now, log_emissions, number)
        self._emissions = emissions
        self._stamp, self._since = (self._stamp, self._since + 1) if stamp is None else (stamp, 0)
        return pd.Series(self._chains.probabilities(self._now), fit.states, name="probability")

    def _group_number(self, ahead: Future) -> int:
        if ahead.renews_chain:
            raise ValueError(
                f"LiveFilter cannot follow a chain that is made from {self._inputs.chain_data}. "
                "Use pm.set_data and state_probabilities(kind='filtered'), or put the covariate "
                "in bins and make those the chain's groups."
            )
        if self._chains.n_groups == 1:
            return 0
        if ahead.given_groups is None and self._anonymous:
            raise ValueError("The chain has groups. Pass group=, or give LiveFilter a `sequence`.")
        return int(ahead.groups[0, 0])

    def _with_inputs_of(self, reading: Any, given: dict[Any, Any]) -> dict[Any, Any]:
        """Add the covariates and the group that a built model's reading holds."""
        assert self._fit.built is not None
        built, ids = self._fit.built, self._fit.timeline.ids
        names = [column.name for column in built.recipe.inputs]
        held = {name: reading[name] for name in names if name in reading}
        if clash := [name for name in held if name in given and held[name] != given[name]]:
            raise ValueError(f"The reading and `future` differ in {clash}. Give each only once.")
        known = [*names, *built.recipe.channel_names, *built.left_out, built.known_column]
        known += [built.sequence_column, built.timeline.index.name]
        unknown = [name for name in dict(reading) if name not in known]
        if unknown and (absent := [name for name in names if name not in held | given]):
            raise ValueError(
                f"The reading has {unknown}, which the model does not use, and lacks {absent}. "
                "Correct the names, or drop them."
            )
        own = ids[self._sequence] if self._resumed and ids is not None else None
        if own is not None and (other := reading.get(built.sequence_column, own)) != own:
            raise ValueError(
                f"The reading is of the sequence {other!r}, but the feed continues {own!r}. "
                "Give each sequence a LiveFilter of its own."
            )
        return given | held

    def _whole_row(self, reading: Any, ahead: Future) -> Any:
        """A built model's reading by column, with the covariates from wherever they were given."""
        assert self._fit.built is not None
        names = self._fit.built.recipe.channel_names
        if reading is not None and not isinstance(reading, Mapping | pd.Series):
            values = list(reading) if pd.api.types.is_list_like(reading) else [reading]
            reading = dict(zip(names, values, strict=True)) if len(values) == len(names) else {}
        row = dict.fromkeys(names) if reading is None else dict(reading)
        return row | {name: x[0] for name, x in ahead.columns(not self._anonymous).items()}

    def _next_stamp(self, reading: Any) -> Any:
        """The stamp of a built model's reading, if it has one, checked to be of the next step."""
        built = self._fit.built
        if built is None or built.timeline.step is None:
            return None
        timeline, name = built.timeline, built.timeline.index.name
        if isinstance(reading, Mapping | pd.Series) and name is not None and name in reading:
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
