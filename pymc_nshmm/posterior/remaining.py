"""How long the current stay has left, or how long until a state is reached."""

import warnings
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from numpy.typing import ArrayLike

from pymc_nshmm.checks import require_count
from pymc_nshmm.inference import MOST_STAYS, MOST_STEPS, NO_TARGETS, ChainStructure, simulate_waits
from pymc_nshmm.memory import require_memory
from pymc_nshmm.posterior.fit import Fit, MaxDraws
from pymc_nshmm.posterior.forecast import LEADING, by_sequence, count_repeats
from pymc_nshmm.posterior.future import Future
from pymc_nshmm.posterior.groups import Groups
from pymc_nshmm.posterior.new_steps import NewSteps, items_of


def remaining_time(
    idata: xr.DataTree,
    until: Any = None,
    *,
    future: Any = None,
    group: Any = None,
    steps: int | None = None,
    samples: int = 2000,
    max_draws: MaxDraws = None,
    random_seed: Any = 0,
    progressbar: bool = True,
    model: pm.Model | None = None,
) -> xr.DataArray:
    """Draw how many steps are left in each sequence's current stay, or until it reaches a state.

    Parameters
    ----------
    idata : DataTree
    until : state or list of states, optional
        By name or number. The result is then the first step in one of them, counted from the last
        reading: 0 if the chain is there already. Without it, the result is the number of further
        steps in the current stay: 0 if the next step is in another state.
    future : DataFrame or dict, optional
        As in `forecast`, for K coming steps, if the chain depends on covariates. The rows repeat
        for ever, so give a whole cycle, or more steps than any wait. A built model's time of
        day keeps its own cycle, and need not be given.
    group : array, optional
        The chain's `group` at the coming steps, (K,) or (S, K), if it changes over time and
        matters. The values repeat for ever, so one day's hours are enough.
    steps : int, optional
        K, where the rows of `future` could be for all sequences alike or for each in turn.
    samples, random_seed
        As in `forecast`.
    max_draws, progressbar, model
        As in `state_probabilities`.

    Returns
    -------
    DataArray
        (chain, draw, sequence) floats; inf where the event never comes. A lone sequence has no
        such dim. A wait that outlasts 100,000 stays, or a million steps under `log_odds`, is also
        inf, with a warning.

    Examples
    --------
    >>> life = remaining_time(idata, until="failed", model=model)  # doctest: +SKIP
    >>> life.quantile([0.05, 0.95], ["chain", "draw"], method="inverted_cdf")  # doctest: +SKIP
    """
    fit, rng = Fit(idata, model, max_draws, progressbar), np.random.default_rng(random_seed)
    repeats, targets = count_repeats(fit, samples), target_states(fit, until)
    new_steps = NewSteps(fit, count_coming_steps(fit, future, group, steps))
    ahead = Future(Groups(fit), new_steps, future, group)
    # With no shifts, a running stay has its durations already, and any exit ends it.
    settled = until is None and not (fit.spec.structure.markov or fit.spec.structure.has_log_odds)
    groups = np.zeros((len(fit.lengths), 1), np.int64) if settled else ahead.groups
    job = f"Drawing {fit.size * repeats:,} waits for each of {len(fit.lengths):,} sequences"
    require_memory(24 * fit.size * repeats * len(fit.lengths), job, "Lower `samples`.")
    times, shifts = [], ahead.log_odds(ahead.whole_cycle())
    for log_odds, draw in zip(shifts, fit.draws("Remaining time"), strict=True):
        chain = draw.chain if settled else ahead.chain(draw)
        now = draw.chain.filter_state(draw.log_emissions)
        times.append(simulate_waits(chain.parameters, now, groups, targets, repeats, rng, log_odds))
    left = steps_left(times, until, fit.spec.structure).reshape(fit.shape[0], -1, len(fit.lengths))
    return by_sequence(fit, xr.DataArray(left, dims=LEADING[:3], name="remaining_time"))


def target_states(fit: Fit, until: Any) -> np.ndarray:
    """The (N,) mask of the states that `until` names; `NO_TARGETS` if it is None."""
    if until is None:
        return NO_TARGETS
    targets = np.isin(np.arange(fit.n_states), fit.state_numbers(until, "until"))
    if not targets.any():
        raise ValueError("`until` is empty. Give at least one state, or leave it out.")
    return targets


def steps_left(times: ArrayLike, until: Any, structure: ChainStructure) -> np.ndarray:
    """The results of `simulate_waits`, in their shape, as `remaining_time` reports them."""
    left = np.asarray(times, float) - (until is None)
    if (endless := np.isnan(left)).any():
        limit = f"{MOST_STEPS:,} steps" if structure.has_log_odds else f"{MOST_STAYS:,} stays"
        warnings.warn(
            f"{endless.mean():.2%} of the futures were still waiting after {limit}, "
            "and are reported as inf. Quantiles below that share are unaffected.",
            stacklevel=3,
        )
    left[endless] = np.inf
    return left


def count_coming_steps(fit: Fit, future: Any, group: Any, steps: int | None) -> int:
    """How many coming steps `future` and `group` cover."""
    columns, count = dict(items_of(future)), len(fit.lengths)
    if steps is not None:
        require_count(steps, "steps", 1)
        if not columns and group is None:
            raise ValueError("`steps` only counts the rows of `future`. Waits have no horizon.")
        return steps
    if np.ndim(group):
        steps = np.shape(group)[-1]
    elif columns:
        first = next(iter(columns.values()))
        steps = len(np.atleast_1d(first))
        if NewSteps(fit, 1).ids_of(first, columns) is not None:
            steps = -(-steps // count)
        elif count > 1 and steps % count == 0:
            raise ValueError(
                f"`future` has {steps} rows for {count} sequences. Pass steps={steps} if they are "
                f"for all alike, or steps={steps // count} if they are for each in turn."
            )
    if steps == 0:
        raise ValueError("`future` or `group` is empty. Give at least one coming step.")
    return steps or 1
