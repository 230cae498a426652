"""What covariates do to a fitted model: to its states, stays, moves and readings."""

import warnings
from collections.abc import Hashable, Iterator
from itertools import batched
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from scipy import sparse

from pymc_nshmm.memory import require_memory
from pymc_nshmm.posterior.coordinates import along, with_labels
from pymc_nshmm.posterior.effects_chain import ChainAt
from pymc_nshmm.posterior.effects_rows import At, CycleChoice, Runs
from pymc_nshmm.posterior.fit import Fit, MaxDraws
from pymc_nshmm.posterior.long_run import LongRun, long_run
from pymc_nshmm.posterior.periods import step_in
from pymc_nshmm.posterior.readings import draws_for
from pymc_nshmm.spec.emissions.emission import Ahead, Emission
from pymc_nshmm.spec.emissions.summaries import state_means
from pymc_nshmm.spec.evaluate import Values

# By default there are as many draws, within these limits, as take about this many steps of stays.
FEWEST_DRAWS, MOST_DRAWS, BUDGET = 100, 500, 4 * 10**7
# Roughly how many steps a stay is followed for, if its cycle is no longer.
STEPS_FOLLOWED = 300
# Draws are taken in batches that hold about this many numbers.
BATCH_SIZE = 2**22

DRAW, CELL = ("chain", "draw"), ("row", "state")


def effects(
    idata: xr.DataTree,
    at: Any = None,
    *,
    cycle: CycleChoice = True,
    unit: Any = None,
    max_draws: MaxDraws = None,
    progressbar: bool = True,
    model: pm.Model | None = None,
) -> xr.Dataset:
    """Draws of occupancy, mean stays, moves and mean readings, at chosen values of covariates.

    Each row describes the long run of a subject whose covariates keep those values. A covariate
    that goes round a cycle, such as the time of day, keeps going round: a row then describes that
    point of the cycle, and without its column, the whole cycle.

    Parameters
    ----------
    idata : DataTree
    at : DataFrame or dict, optional
        A column for each covariate, group or id to set; for a hand-written model, for each
        ``pm.Data``. The others are at their mean or commonest label. Random effects are zero in a
        row with no id. Dates in the index or the time column set "hour" and the like. By default
        there is one row, which sets nothing.
    cycle : bool or dict
        False holds cyclic covariates fixed like any other. ``{name: period}`` gives a period that
        neither the model nor the data show. Of several cycles, the quickest is followed.
    unit : str or Timedelta, optional
        For dated steps, the unit of "mean_stay", such as "h". By default one step.
    max_draws : int or "all", optional
        By default at most 500, and as few as 100 for a long cycle.
    progressbar, model
        As in `state_probabilities`.

    Returns
    -------
    Dataset
        Over (chain, draw, row, state), with the columns of `at` as coordinates along "row":

        - "occupancy": the share of time in the state. If states absorb, it is the chance of ending
          there from the initial probabilities.
        - "mean_stay": the mean length of a stay that begins there; inf if the state absorbs.
        - "transition", also over "next_state": the chance of each state at this step, given the
          state at the step before, whatever the age of its stay. Rows sum to 1.
        - "destination", likewise: where a stay goes if it ends in that move.
        - "<channel>_mean": the channel's mean reading; for an angle its mean direction, and for
          labels the chance of each.

    Examples
    --------
    >>> found = effects(idata, pd.DataFrame({"hour": range(24)}), model=model)  # doctest: +SKIP
    >>> found["occupancy"].quantile([0.05, 0.5, 0.95], ["chain", "draw"])  # doctest: +SKIP
    """
    fit = Fit(idata, model, max_draws, progressbar)
    return effects_of(fit, At(fit, at, cycle), step_in(unit, fit.timeline), max_draws is None)


def effects_of(fit: Fit, at: At, step: float, may_thin: bool) -> xr.Dataset:
    """`effects` of a fit whose steps last `step` units. With `may_thin`, it chooses its draws."""
    inputs = fit.spec.inputs
    names = [name for name in at.encoded if name not in inputs.names or name in chain_inputs(fit)]
    cycle = at.chain_cycle(names)
    runs = at.runs(names, cycle)
    if may_thin:
        work = runs.weights.shape[1] * max(runs.period, STEPS_FOLLOWED) * fit.n_states
        fit.thin(int(np.clip(BUDGET // work, FEWEST_DRAWS, MOST_DRAWS)))
    require_memory(
        48.0 * (fit.size * len(at.index) + runs.period**2) * fit.n_states**2,
        f"Effects at {len(at.index):,} rows in each of {fit.size:,} draws",
        "Give `at` fewer rows, or lower `max_draws`.",
    )
    draws = draws_for(fit, fit.spec.emissions)
    chain_at = ChainAt(fit, runs.inputs, runs.weights.shape[1], draws[0])
    shifts = _log_odds(fit, draws, runs)
    answers = [
        _by_row(long_run(chain_at(values), shift, chain_at.group, runs.period), runs.weights)
        for values, shift in zip(fit.values("Effects"), shifts, strict=True)
    ]
    arrays = {name: np.array([each[name] for each in answers]) for name in answers[0]}
    arrays["mean_stay"] *= step
    variables = {name: ((*CELL, "next_state")[: x.ndim - 1], x) for name, x in arrays.items()}
    labels = {"row": _row_labels(at.index), "state": fit.states, "next_state": fit.states}
    for channel, means in _channel_means(fit, at, draws):
        dims = (*CELL, f"{channel}_category")[: means.ndim - 1]
        variables[f"{channel}_mean"] = dims, means
        if means.ndim == 4 and channel in fit.spec.channels:
            labels[dims[-1]] = fit.spec.channels[channel].categories

    result = xr.Dataset(
        {
            k: (DRAW + dims, x.reshape(fit.shape + x.shape[1:]))
            for k, (dims, x) in variables.items()
        },
        {dim: fit.posterior[dim].to_numpy() for dim in DRAW},
        {"cycle": str(cycle.name)} if cycle else {},
    )
    for name, rows in at.given.items():
        if rows.ndim == 1 and name not in {*result.dims, *result}:
            result.coords[name] = along("row", pd.Index(rows, tupleize_cols=False))
    return fit.only_shown(with_labels(result, labels))


def chain_inputs(fit: Fit) -> list[Hashable]:
    """The names of the inputs that the path depends on."""
    inputs = fit.spec.inputs
    return [*inputs.of_switching, *inputs.of_tables, *inputs.of_group]


def _row_labels(index: pd.Index) -> pd.Index:
    return index if index.is_unique and index.nlevels == 1 else pd.RangeIndex(len(index))


def _log_odds(fit: Fit, draws: list[Values], runs: Runs) -> Iterator[np.ndarray | None]:
    """Yield each draw's (steps, N, N) shifts, or None if the chain has none."""
    switching, n_steps = fit.spec.switching, runs.weights.shape[1]
    if switching is None:
        yield from [None] * len(draws)
        return
    given = {k: x for k, x in runs.inputs.items() if k in fit.spec.inputs.of_switching}
    for batch in batched(draws, 1 + BATCH_SIZE // (n_steps * fit.n_states**2), strict=False):
        yield from switching.log_odds(batch, Ahead(None, n_steps, given))


def _by_row(run: LongRun, weights: sparse.csr_array) -> dict[str, np.ndarray]:
    """One draw's answers for the user's rows: ratios of averages over the steps of each."""
    moves, staying = _average(run.moves, weights), weights @ run.staying
    both = moves + staying[..., None] * np.eye(staying.shape[1])
    # Stays count as often as they begin; equally, in a state that is never entered.
    entries = run.moves.sum(axis=1) + 1e-200
    with np.errstate(invalid="ignore"):
        return {
            "occupancy": weights @ run.occupancy,
            "mean_stay": weights @ (entries * run.mean_stay) / (weights @ entries),
            "transition": both / both.sum(axis=2, keepdims=True),
            "destination": np.nan_to_num(moves / moves.sum(axis=2, keepdims=True)),
        }


def _average(by_step: np.ndarray, weights: sparse.csr_array) -> np.ndarray:
    """Turn (steps, ...) into (R, ...)."""
    return (weights @ by_step.reshape(len(by_step), -1)).reshape(-1, *by_step.shape[1:])


def _channel_means(fit: Fit, at: At, draws: list[Values]) -> Iterator[tuple[Hashable, np.ndarray]]:
    """Yield each channel's (D, R, N) means; (D, R, N, K) for labels."""
    names = [name for name in fit.spec.inputs.of_readings if name in at.encoded]
    runs = at.runs(names, at.cycle_among(name for name in names if name not in at.given))
    size = 1 + BATCH_SIZE // (runs.weights.shape[1] * fit.n_states)
    for emission in fit.spec.emissions:
        try:
            batches = batched(draws, 1 + size // len(emission.channels), strict=False)
            parts = [_means(emission, batch, runs) for batch in batches]
        except ValueError as error:
            warnings.warn(f"The means of '{emission.name}' are left out. {error}", stacklevel=4)
            continue
        for channel in parts[0]:
            yield channel, np.concatenate([part[channel] for part in parts])


def _means(emission: Emission, draws: Any, runs: Runs) -> dict[Hashable, np.ndarray]:
    """One emission's means at the steps of the runs, averaged for each of the user's rows."""
    n_steps, averages = runs.weights.shape[1], {}
    parameters = emission.new_parameters(draws, Ahead(None, n_steps, runs.inputs))
    for channel, means in state_means(emission, parameters).items():
        by_step = np.moveaxis(means, 2, 0)
        by_step = np.broadcast_to(by_step, (n_steps, *by_step.shape[1:]))
        if emission.is_angle:
            by_row = np.angle(_average(np.exp(1j * by_step), runs.weights))
        else:
            by_row = _average(by_step, runs.weights)
        averages[channel] = by_row.swapaxes(0, 1)
    return averages
