"""What comes after the last reading."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from pymc_nshmm.builder import extend, simulate_future
from pymc_nshmm.checks import require_count
from pymc_nshmm.inference import simulate_forward
from pymc_nshmm.memory import require_memory
from pymc_nshmm.posterior.coordinates import along, storable_values, with_labels
from pymc_nshmm.posterior.fit import Fit, MaxDraws
from pymc_nshmm.posterior.future import Future
from pymc_nshmm.posterior.inputs import Inputs
from pymc_nshmm.posterior.new_steps import NewSteps
from pymc_nshmm.posterior.outcomes import Outcome, observed_dependents

LEADING = ("chain", "draw", "sequence", "step")


def forecast(
    idata: xr.DataTree,
    steps: int,
    *,
    future: Any = None,
    group: Any = None,
    observations: bool = True,
    samples: int = 2000,
    max_draws: MaxDraws = None,
    random_seed: Any = 0,
    progressbar: bool = True,
    model: pm.Model | None = None,
) -> xr.Dataset:
    """Draw the states and readings that follow each sequence, given the age of its last stay.

    Parameters
    ----------
    idata : DataTree
    steps : int
        How far to look. Step 1 follows the last reading.
    future : DataFrame or dict, optional
        Covariates at the new steps, by the name of their ``pm.Data`` or, after `build_model`,
        their column: `steps` rows for all sequences alike, or `steps` for each in turn. Rows
        that have ids or stamps are matched by those. A covariate that is constant within each
        sequence carries on by itself.
    group : array, optional
        The chain's `group` at the new steps, (steps,) or (S, steps), if it changes over time. A
        chain with a group per step needs `future` instead.
    observations : bool
        If False, forecast only the states.
    samples : int
        The fewest futures to draw. Each posterior draw is used as often as that takes.
    random_seed : int or Generator
    max_draws, progressbar, model
        As in `state_probabilities`.

    Returns
    -------
    Dataset
        The path and each observed variable or column as (chain, draw, sequence, step, ...), and
        the exact "probability" (sequence, step, state). A lone sequence has no such dim. The
        coordinate "time" continues the index if that is regular. A reading whose name is one of
        these gets the suffix "_reading". Names are text, with "_" for the "/" that netCDF forbids.

    Examples
    --------
    >>> forecast(idata, 24, model=model)["y"].median(["chain", "draw"])  # doctest: +SKIP
    """
    require_count(steps, "steps", 1)
    fit, rng = Fit(idata, model, max_draws, progressbar), np.random.default_rng(random_seed)
    repeats = count_repeats(fit, samples)
    _require_room_for_futures(fit, fit.size * repeats, steps, 0 if observations else None)
    ahead = Future(Inputs(fit), NewSteps(fit, steps), future, group)
    readings: _WrittenReadings | _BuiltReadings | None = None
    if observations:
        readings = _WrittenReadings(ahead) if fit.built is None else _BuiltReadings(ahead)
    paths, probabilities = [], np.zeros((*ahead.groups.shape, fit.n_states))
    for draw in fit.draws("Forecasting"):
        chain, table = ahead.chain(draw), ahead.new_steps.padded(draw.log_emissions, 0.0)
        now = draw.chain.filter_state(draw.log_emissions)
        paths.append(simulate_forward(chain.parameters, now, ahead.groups, repeats, rng))
        probabilities += chain.predict(table)[ahead.new_steps.places] / fit.size
        if isinstance(readings, _WrittenReadings):
            readings.add(draw.values, paths[-1])

    states = np.concatenate(paths)
    drawn: Drawn = {fit.path_name: (states, {})}
    if readings is not None:
        for name, each in readings.draw(states, rng).items():
            if (stored := forecast_name(name, fit)) in drawn:
                raise ValueError(f"Two readings would both be called '{stored}'. Rename one.")
            drawn[stored] = each
    result = xr.Dataset(coords={"step": 1 + np.arange(steps)})
    for name, (array, dims) in drawn.items():
        by_chain = storable_values(array).reshape(fit.shape[0], -1, *array.shape[1:])
        result[name] = ((*LEADING, *dims), by_chain)
    result["probability"] = (("sequence", "step", "state"), probabilities)
    labels = {dim: index for _, dims in drawn.values() for dim, index in dims.items()}
    result = by_sequence(fit, with_labels(result, labels | {"state": fit.states}))
    if (stamps := ahead.new_steps.stamps) is None:
        return result
    time = along("step", stamps)
    if fit.timeline.ids is not None:
        time = xr.Variable(("sequence", "step"), time.to_numpy().reshape(-1, steps), time.attrs)
    return result.assign_coords(time=time)


def forecast_name(name: Hashable, fit: Fit) -> str:
    """What a forecast calls a reading; "z" and "step" are common names for columns."""
    taken = (fit.path_name, *LEADING, "state", "time", "probability")
    return f"{name}_reading" if name in taken else str(name).replace("/", "_")


type Drawn = dict[Hashable, tuple[np.ndarray, dict[str, pd.Index]]]


class _WrittenReadings:
    """Collects the parameters of a hand-written model's future readings, to draw them at once."""

    def __init__(self, ahead: Future) -> None:
        self.fit = fit = ahead.fit
        self.data = ahead.data
        variables = observed_dependents(fit, "forecast readings", "Pass observations=False.")
        self.outcomes = [Outcome(variable, fit) for variable in variables]
        sequences = ahead.sequences.repeat(ahead.steps)
        self.functions = [
            outcome.continued(sequences, list(self.data)) for outcome in self.outcomes
        ]
        self.chosen: list[list[list[np.ndarray]]] = [[] for _ in variables]

    def add(self, values: Any, paths: np.ndarray) -> None:
        states = paths.reshape(len(paths), -1)
        rows = np.arange(states.shape[1])
        for function, chosen in zip(self.functions, self.chosen, strict=True):
            arrays = function(values, self.data)
            chosen.append([a[states * (len(a) > 1), rows * (a.shape[1] > 1)] for a in arrays])
        if self.chosen and len(self.chosen[0]) == 1:  # the first draw shows their size
            size = sum(array.nbytes for (arrays,) in self.chosen for array in arrays) / paths.size
            _require_room_for_futures(self.fit, self.fit.size * len(paths), paths.shape[2], size)

    def draw(self, states: np.ndarray, rng: np.random.Generator) -> Drawn:
        drawn: Drawn = {}
        for outcome, chosen in zip(self.outcomes, self.chosen, strict=True):
            parameters = [np.concatenate(arrays) for arrays in zip(*chosen, strict=True)]
            variable = outcome.distribution(parameters, (len(states), states[0].size))
            readings = pm.draw(variable, random_seed=rng, mode="FAST_COMPILE")
            drawn[outcome.name] = (
                readings.reshape(*states.shape, *readings.shape[2:]),
                outcome.dims,
            )
        return drawn


class _BuiltReadings:
    """Draws the future readings of a model from `build_model`, each feeding the next one's lags."""

    def __init__(self, ahead: Future) -> None:
        self.fit, frame = ahead.fit, pd.DataFrame(ahead.columns())
        assert self.fit.built is not None
        recipe = self.fit.built.recipe
        if (group := recipe.dynamics.group) is not None:
            frame[group.name] = group.decode(ahead.groups.ravel())
        known = [*frame, ahead.new_steps.time_name]
        if absent := [column.name for column in recipe.inputs if column.name not in known]:
            raise ValueError(
                f"The readings depend on the covariates {absent}. Pass their values at the new "
                "steps as future=, or forecast with observations=False."
            )
        self.extended = extend(self.fit.model, ahead.steps, frame if len(frame) else None)

    def draw(self, states: np.ndarray, rng: np.random.Generator) -> Drawn:
        each = np.arange(self.fit.shape[1]).repeat(len(states) // self.fit.size)
        draws = self.fit.posterior[self.fit.loaded].isel(draw=each)
        columns = simulate_future(self.extended, draws, states, rng)
        return {name: (readings, {}) for name, readings in columns.items()}


def count_repeats(fit: Fit, samples: int) -> int:
    """How often each posterior draw is used."""
    require_count(samples, "samples", 1)
    return -(-int(samples) // fit.size)


def _require_room_for_futures(fit: Fit, futures: int, steps: int, parameters: float | None) -> None:
    """`parameters` is the bytes that a step's readings are drawn from; None if none are drawn."""
    new_steps, each, remedy = float(steps) * len(fit.lengths), 16.0, ""
    if parameters is not None:
        each += max(2 * parameters, 16) + 8 * fit.readings_per_step
        remedy = ", or pass observations=False"
    require_memory(
        new_steps * (futures * each + 64 * fit.n_states),
        f"Drawing {futures:,} futures of {new_steps:,.0f} steps",
        f"Lower `steps`, or `samples` and `max_draws`{remedy}.",
    )


def by_sequence[Result: (xr.Dataset, xr.DataArray)](fit: Fit, result: Result) -> Result:
    """Label the dims "chain", "draw" and "sequence", and drop the last for a lone sequence."""
    draws = np.arange(result.sizes["draw"])
    result = result.assign_coords(chain=fit.posterior["chain"].to_numpy(), draw=draws)
    if fit.timeline.ids is None:
        return result.squeeze("sequence")
    return with_labels(result, {"sequence": fit.timeline.ids})
