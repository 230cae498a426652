"""Held-out scores of one model at several numbers of states."""

import inspect
import warnings
from collections.abc import Iterable
from numbers import Real
from typing import Any, Literal

import numpy as np
import pandas as pd
import pymc as pm

from pymc_nshmm.builder import build_model
from pymc_nshmm.builder.held_out import default_split, held_out_steps, without_steps
from pymc_nshmm.builder.recipe import Built, require_built
from pymc_nshmm.checks import check_choice, require_count
from pymc_nshmm.posterior.scores import one_step_scores
from pymc_nshmm.upstream.frames import LIBRARIES

FEWEST_SCORES = 8
# `pm.sample` takes these through its `**kwargs`.
STEP_OPTIONS = ("target_accept", "nuts")


def compare_states(
    data: Any,
    n_states: Iterable[int],
    *,
    held_out: float = 0.25,
    split: Literal["ends", "sequences"] | None = None,
    max_draws: int = 400,
    **options: Any,
) -> pd.DataFrame:
    """Fit each number of states to part of the data, and score how well it predicts the rest.

    The score is the sum, over the held-out steps, of each one's log predictive density given the
    steps before it. On real data more states nearly always score better, so look for the number
    after which the gains are small, and not only for the best.

    Parameters
    ----------
    data
        As in `build_model`. All of it sets the scales of the priors, the categories and the knots.
    n_states : list of int
        The numbers to compare. Each is fitted once.
    held_out : float
        The share of the steps, or of the sequences, that the fits do not see.
    split : {"ends", "sequences"}, optional
        Hold out the end of every sequence, or whole sequences. By default whole ones if there are
        ten or more and the model has no random effects or groups, or if a state is absorbing.
    max_draws : int
        The most posterior draws that a score averages over.
    **options
        Arguments of `build_model`, such as `lags` and `min_duration`, and of ``pm.sample``, such
        as `draws`, `chains`, `random_seed` and `progressbar`. With ``covariance="auto"``, every fit
        has the form that suits the largest number.

    Returns
    -------
    DataFrame
        A row for each number of states: its "score" in nats, higher for better, with its standard
        error "se"; and its "difference" from the best, with "difference_se". Judge by the last
        two, since all fits are scored on the same steps. The errors allow for serial dependence
        and for differences between sequences. ``attrs["steps"]`` counts the steps scored.

    See Also
    --------
    plot_comparison

    References
    ----------
    Geyer, C. J. (1992). Practical Markov chain Monte Carlo. Statistical Science 7, 473-483.

    Examples
    --------
    >>> table = compare_states(frame, [2, 3, 4], lags=1, random_seed=1)  # doctest: +SKIP
    """
    numbers = _numbers(n_states)
    if not (isinstance(held_out, Real) and 0 < held_out < 1):
        raise ValueError(f"`held_out` must be a share between 0 and 1, not {held_out!r}.")
    if split is not None:
        check_choice("split", split, ["ends", "sequences"])
    require_count(max_draws, "max_draws", 1)
    building, sampling = _share_out(options)
    largest = require_built(build_model(data, numbers[-1], **building))
    if building.get("covariance", "auto") == "auto":
        # Chosen for each number, it could turn diagonal midway, which would pass for a worse count.
        building["covariance"] = _covariance_of(largest)
    # All are built first, so that a number that the options rule out fails before any fit.
    models = {number: build_model(data, number, **building) for number in numbers}
    unseen = held_out_steps(largest, held_out, split or default_split(largest))
    _require_readings(largest.values, largest.recipe.channel_names, unseen)

    shows_progress = bool(sampling.get("progressbar", True)) and not sampling.get("quiet", False)
    scores = []
    for number, model in models.items():
        with warnings.catch_warnings(record=True) as caught:
            idata = pm.sample(model=without_steps(require_built(model), unseen).model(), **sampling)
            own = one_step_scores(
                idata, max_draws=max_draws, progressbar=shows_progress, model=model
            )
        for warning in caught:
            message = f"With n_states={number}: {warning.message}"
            warnings.warn(message, warning.category, skip_file_prefixes=LIBRARIES, stacklevel=2)
        scores.append(own.to_numpy())
    lengths = largest.timeline.lengths
    has_score = ~largest.timeline.end_steps  # an end is scored with the row before it
    sequences = np.repeat(np.arange(len(lengths)), lengths)[has_score]
    scored = unseen[has_score] & ~np.isnan(scores).all(axis=0)
    return score_table(numbers, np.nan_to_num(np.array(scores)[:, scored]), sequences[scored])


def score_table(numbers: list[int], scores: np.ndarray, sequences: np.ndarray) -> pd.DataFrame:
    """The table of `compare_states`, from (fits, steps) scores and each step's sequence."""
    differences = scores - scores[scores.sum(axis=1).argmax()]
    columns = {
        "score": scores.sum(axis=1),
        "se": [error_of_sum(row, sequences) for row in scores],
        "difference": differences.sum(axis=1),
        "difference_se": [error_of_sum(row, sequences) for row in differences],
    }
    table = pd.DataFrame(columns, pd.Index(numbers, name="n_states"))
    table.attrs["steps"] = len(sequences)
    return table


def error_of_sum(terms: np.ndarray, sequences: np.ndarray) -> float:
    """The standard error of the sum of (n,) terms that depend on each other within a sequence.

    The terms are summed in short batches, in which a slow dependence stands out from their noise.
    The batches' autocovariances are then added for as long as they are positive, after Geyer
    (1992). Where sequences differ in level that is at every lag, which gives the error from the
    spread between sequences.
    """
    n = len(terms)
    positions = np.arange(n) - np.searchsorted(sequences, sequences)
    starts = np.flatnonzero(positions % int(np.ceil(np.sqrt(n) / 2)) == 0)
    sums, own = np.add.reduceat(terms - terms.mean(), starts), sequences[starts]
    sizes = np.diff(starts, append=n).astype(float)
    variance, pairs = sums @ sums, sizes @ sizes
    for lag in range(1, len(sums)):
        together = own[lag:] == own[:-lag]
        covariance = (sums[lag:] * sums[:-lag])[together].sum()
        if covariance <= 0:
            break
        variance += 2 * covariance
        pairs += 2 * (sizes[lag:] * sizes[:-lag])[together].sum()
    # Centring took from the variance about the share of all pairs of terms that it covers.
    return float(np.sqrt(variance / max(1 - pairs / n**2, 0.25)))


def _numbers(n_states: Any) -> list[int]:
    """The distinct numbers of states, in order."""
    if not pd.api.types.is_list_like(n_states) or not (numbers := list(n_states)):
        raise ValueError(
            f"`n_states` must list the numbers to compare, such as [2, 3, 4], not {n_states!r}."
        )
    for number in numbers:
        require_count(number, "n_states", 1)
    return sorted(set(map(int, numbers)))


def _share_out(options: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The options of `build_model`, and those of ``pm.sample``."""
    of_building = set(inspect.signature(build_model).parameters)
    of_sampling = {*inspect.signature(pm.sample).parameters, *STEP_OPTIONS}
    of_sampling -= {"model", "step", "kwargs", "var_names", "return_inferencedata"}
    if unknown := sorted(options.keys() - of_building - of_sampling):
        raise TypeError(
            f"compare_states cannot use {unknown}. It takes the arguments of build_model, and "
            "those of pm.sample that suit any model, such as draws, tune, chains and random_seed."
        )
    building = {name: value for name, value in options.items() if name in of_building}
    return building, {name: value for name, value in options.items() if name not in of_building}


def _covariance_of(built: Built) -> str:
    """What ``covariance="auto"`` chose for this model."""
    is_full = any("covariance" in each.default_priors() for each in built.recipe.likelihoods)
    return "full" if is_full else "diagonal"


def _require_readings(values: Any, channels: Iterable[Any], unseen: np.ndarray) -> None:
    """Raise unless both parts of the data have enough steps with a reading."""
    is_read = ~np.isnan([values[name] for name in channels]).all(axis=0)
    fitted, scored = is_read[~unseen].sum(), is_read[unseen].sum()
    if min(fitted, scored) < FEWEST_SCORES:
        raise ValueError(
            f"`held_out` leaves {fitted} steps with readings to fit and {scored} to score, but "
            f"each part needs at least {FEWEST_SCORES}. Change it, or give more data."
        )
