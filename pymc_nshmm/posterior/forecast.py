"""What comes after the last reading."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from pymc_nshmm.checks import require_count
from pymc_nshmm.inference import simulate_forward
from pymc_nshmm.memory import require_memory
from pymc_nshmm.posterior.coordinates import along, storable_values, with_labels
from pymc_nshmm.posterior.fit import Fit, MaxDraws
from pymc_nshmm.posterior.future import Future
from pymc_nshmm.posterior.groups import Groups
from pymc_nshmm.posterior.new_steps import NewSteps
from pymc_nshmm.posterior.readings import all_emissions, draws_for
from pymc_nshmm.spec.emissions.emission import Decoded, Emission
from pymc_nshmm.spec.evaluate import Values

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
        sequence carries on by itself, and so do a built model's ids and time of day.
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
    per_step = fit.readings_per_step if observations else 0
    require_room_for_futures(fit, fit.size * repeats, steps, per_step)
    ahead = Future(Groups(fit), NewSteps(fit, steps), future, group)
    emissions = _at_new_steps(ahead) if observations else {}
    paths, probabilities = [], np.zeros((*ahead.groups.shape, fit.n_states))
    shifts = ahead.log_odds(ahead.covariates(fit.spec.inputs.of_switching))
    for log_odds, draw in zip(shifts, fit.draws("Forecasting"), strict=True):
        chain, table = ahead.chain(draw, log_odds), ahead.new_steps.padded(draw.log_emissions, 0.0)
        now = draw.chain.filter_state(draw.log_emissions)
        paths.append(simulate_forward(chain.parameters, now, ahead.groups, repeats, rng, log_odds))
        probabilities += chain.predict(table)[ahead.new_steps.places] / fit.size

    states = np.array(paths)  # (draws, repeats, sequences, steps)
    readings = {
        emission: emission.simulate(parameters, emission.history(ahead.sequences), states, rng)
        for emission, parameters in emissions.items()
    }
    return as_forecast(ahead.new_steps, states, readings, probabilities)


def as_forecast(
    new_steps: NewSteps,
    states: np.ndarray,
    readings: dict[Emission, np.ndarray],
    probabilities: np.ndarray,
) -> xr.Dataset:
    """Label (draws, repeats, S, steps) states, their readings, and (S, steps, N) probabilities."""
    fit, steps = new_steps.fit, new_steps.steps
    drawn: Decoded = {fit.path_name: (states, {})}
    for emission, simulated in readings.items():
        for name, (array, dims) in emission.decode(simulated).items():
            if (stored := forecast_name(name, fit)) in drawn:
                raise ValueError(f"Two readings would both be called '{stored}'. Rename one.")
            drawn[stored] = (_while_running(storable_values(array), states, fit), dims)
    result = xr.Dataset(coords={"step": 1 + np.arange(steps)})
    for name, (array, dims) in drawn.items():
        by_chain = array.reshape(fit.shape[0], -1, *array.shape[2:])
        result[name] = ((*LEADING, *dims), by_chain)
    result["probability"] = (("sequence", "step", "state"), fit.among_shown(probabilities))
    labels = {dim: index for _, dims in drawn.values() for dim, index in dims.items()}
    result = by_sequence(fit, with_labels(result, labels | {"state": fit.shown_states}))
    if (stamps := new_steps.stamps) is None:
        return result
    time = along("step", stamps)
    if fit.timeline.ids is not None:
        time = xr.Variable(("sequence", "step"), time.to_numpy().reshape(-1, steps), time.attrs)
    return result.assign_coords(time=time)


def _while_running(readings: np.ndarray, states: np.ndarray, fit: Fit) -> np.ndarray:
    """The readings, with none in an end state: NaN for numbers, and "" for text."""
    if not fit.spec.end_states.any():
        return readings
    is_text = readings.dtype.kind in "OU"
    return np.where(fit.spec.end_states[states], "" if is_text else np.nan, readings)


def forecast_name(name: Hashable, fit: Fit) -> str:
    """What a forecast calls a reading; "z" and "step" are common names for columns."""
    taken = (fit.path_name, *LEADING, "state", "time", "probability")
    return f"{name}_reading" if name in taken else str(name).replace("/", "_")


def _at_new_steps(ahead: Future) -> dict[Emission, Values]:
    """Each emission, with its parameters at the new steps under every draw."""
    fit = ahead.fit
    emissions = all_emissions(fit, "forecast readings", "Pass observations=False.")
    new = ahead.covariates(fit.spec.inputs.of_readings)
    draws = draws_for(fit, emissions)
    return {emission: emission.new_parameters(draws, new) for emission in emissions}


def count_repeats(fit: Fit, samples: int) -> int:
    """How often each posterior draw is used."""
    require_count(samples, "samples", 1)
    return -(-int(samples) // fit.size)


def require_room_for_futures(fit: Fit, futures: int, steps: int, readings: float) -> None:
    """Raise MemoryError unless the paths fit in memory, with so many `readings` at each step."""
    new_steps, each, remedy = float(steps) * len(fit.lengths), 16.0, ""
    if readings:
        each += 16 + 8 * readings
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
