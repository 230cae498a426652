"""Where each state leads."""

from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from pymc_nshmm.checks import require_count
from pymc_nshmm.inference import NumericChain, duration_masses
from pymc_nshmm.posterior.coordinates import with_labels
from pymc_nshmm.posterior.fit import Fit, MaxDraws, interval
from pymc_nshmm.posterior.groups import Groups
from pymc_nshmm.posterior.path_stays import PathStays, stays_of
from pymc_nshmm.posterior.shifted_stays import ShiftedStays, used_log_odds
from pymc_nshmm.spec.inputs import is_constant_by_sequence


def transition_probabilities(
    idata: xr.DataTree,
    *,
    group: Any = None,
    age: int | None = None,
    prob: float = 0.9,
    max_draws: MaxDraws = None,
    random_seed: Any = 0,
    progressbar: bool = True,
    model: pm.Model | None = None,
) -> xr.Dataset:
    """Where a stay goes when it ends or, for a `MarkovChain`, where a step leads.

    With `log_odds`, each row is the average of the shifted ones over the steps at which its state
    is left or, for a `MarkovChain`, occupied. `effects` gives them at chosen covariates.

    Parameters
    ----------
    idata : DataTree
    group : optional
        One of the chain's groups. By default each row is their average over the steps at which
        its state is left or, for a `MarkovChain`, occupied.
    age : int, optional
        The length of the stay that ends, for a chain with `weights_by_age`. By default each row
        is the average over the lengths of its state's stays.
    prob : float
        The probability within the equal-tailed interval.
    random_seed : int or Generator
        For the paths that show where stays end.
    max_draws, progressbar, model
        As in `state_probabilities`.

    Returns
    -------
    Dataset
        (state, next_state): the mean "probability", and its "lower" and "upper" bounds.

    Examples
    --------
    >>> transition_probabilities(idata, model=model)["probability"].to_pandas()  # doctest: +SKIP
    """
    if age is not None:
        require_count(age, "age", 1)
    bounds, rng = interval(prob), np.random.default_rng(random_seed)
    fit = Fit(idata, model, max_draws, progressbar)
    number = None if group is None else Groups(fit).number(group)
    matrices = []
    for values in fit.values("Transitions"):
        chain = fit.spec.chain(values)
        if chain.structure.has_log_odds:
            table = fit.spec.log_emissions(values)
            matrices.append(_shifted_matrix(fit, chain, table, number, age, rng))
            continue
        groups, ages = chain.weights.shape[:2]
        # (G, A, 1): the matrices that were asked for. Each state weighs them by its own moves.
        asked = np.ones((groups, ages, 1))
        if number is not None and groups > 1:
            asked[np.arange(groups) != number] = 0
        if age is not None:
            asked[:, np.arange(ages) != min(age, ages) - 1] = 0
        counts = asked
        if asked.sum() > 1:
            table = fit.spec.log_emissions(values)
            if chain.structure.markov:
                moves = _moves(fit, chain, table)
            else:
                moves = _exits(fit, chain, stays_of(chain.sample_path(table, rng), fit), number)
            steps = np.bincount(fit.group, minlength=groups) if groups > 1 else np.ones(1)
            counts = _among(asked, moves, steps)
        shares = np.broadcast_to(counts / counts.sum(axis=(0, 1)), chain.weights.shape[:3])
        matrices.append(np.einsum("gai,gaij->ij", shares, chain.weights))
    shown = fit.among_shown(np.array(matrices)[:, fit.shown])
    lower, upper = np.quantile(shown, bounds, axis=0)
    arrays = {"probability": shown.mean(axis=0), "lower": lower, "upper": upper}
    dims = ("state", "next_state")
    result = xr.Dataset({name: (dims, array) for name, array in arrays.items()})
    return with_labels(result, dict.fromkeys(dims, fit.shown_states))


def _shifted_matrix(
    fit: Fit,
    chain: NumericChain,
    log_emissions: np.ndarray,
    number: int | None,
    age: int | None,
    rng: np.random.Generator,
) -> np.ndarray:
    """(N, N) each state's shifted row, averaged over its moves in the group and at the age asked.

    A state with none there takes the shifts of all its moves, and else those of all steps.
    """
    steps, ages, markov = np.arange(fit.n_steps), chain.weights.shape[1], chain.structure.markov
    # (T, A, N) how often a state is left, or in a plain HMM may be, in the move into each step.
    moves = np.zeros((fit.n_steps, ages, fit.n_states))
    if markov:
        moves[1:, 0] = chain.smooth(log_emissions)[:-1]
        moves[chain.parameters.bounds[:-1]] = 0
    else:
        stays = stays_of(chain.sample_path(log_emissions, rng), fit)
        seen = ~(stays.right_censored if ages == 1 else stays.censored)
        lengths = stays.lengths[seen]
        moves[stays.starts[seen] + lengths, np.minimum(lengths, ages) - 1, stays.states[seen]] = 1
    group = fit.group if number is None else np.full(fit.n_steps, number)
    at_age = np.full(ages, True) if age is None else np.arange(ages) == min(age, ages) - 1
    shifted, rows = ShiftedStays(chain, used_log_odds(chain), group, steps), []
    for state in range(fit.n_states):
        own, exits = moves[:, :, state], shifted.exits(state)
        if markov:
            staying = 1 / (1 + shifted.rates(state))
            exits *= 1 - staying[:, :, None]
            exits[:, :, state] = staying
        candidates = [own * (fit.group == group)[:, None], own, own.sum(axis=1, keepdims=True)]
        counts = next(filter(np.any, (x * at_age for x in [*candidates, np.ones(own.shape)])))
        rows.append(np.tensordot(counts / counts.sum(), exits))
    return np.array(rows)


def _moves(fit: Fit, chain: NumericChain, log_emissions: np.ndarray) -> np.ndarray:
    """(G, 1, N) expected numbers of a plain HMM's moves from each state under each matrix."""
    before = chain.smooth(log_emissions)
    before[np.cumsum(fit.lengths) - 1] = 0
    counts = [np.bincount(fit.group[1:], state, len(chain.weights)) for state in before[:-1].T]
    return np.column_stack(counts)[:, None]


def _exits(fit: Fit, chain: NumericChain, stays: PathStays, number: int | None) -> np.ndarray:
    """(G, A, N) numbers of the stays of each state that end under each matrix."""
    (groups, ages, n_states, _), ends = chain.weights.shape, stays.starts + stays.lengths
    counts = np.zeros((groups, ages, n_states))
    if groups > 1 and (ages == 1 or not is_constant_by_sequence(fit.group, fit.lengths)):
        # The age of a stay whose start was not seen is unknown.
        seen = ~(stays.right_censored if ages == 1 else stays.censored)
        places = (
            fit.group[ends[seen]],
            np.minimum(stays.lengths[seen], ages) - 1,
            stays.states[seen],
        )
        np.add.at(counts, places, 1)
        return counts
    # The durations give the ages exactly, whereas the data censor long stays.
    young = duration_masses(chain.parameters, ages - 1)
    masses = np.concatenate([young, np.maximum(1 - young.sum(axis=2, keepdims=True), 0)], axis=2)
    # A state that the path never visits is taken to start wherever any stay does.
    unvisited = np.setdiff1d(np.arange(n_states), stays.states)
    states = np.r_[stays.states, unvisited.repeat(len(stays.starts))]
    own = np.tile(fit.group[stays.starts], 1 + len(unvisited))
    own = own if number is None else np.full_like(own, number)
    # A table that all groups share has one row.
    of_weights = own if groups > 1 else np.zeros_like(own)
    of_durations = own if len(masses) > 1 else np.zeros_like(own)
    np.add.at(counts.transpose(0, 2, 1), (of_weights, states), masses[of_durations, states])
    return counts


def _among(asked: np.ndarray, moves: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """(G, A, N) each state's `moves` under the matrices that the (G, A, 1) mask `asked` chooses.

    A state with none there takes its moves pooled over groups or ages, else the (G,) numbers of
    `steps` in each group, else equal weights.
    """
    counts = asked * moves
    one_group = asked.any(axis=1).sum() == 1
    for stand_in in (moves.sum(axis=0 if one_group else 1, keepdims=True), steps[:, None, None], 1):
        counts = np.where(counts.any(axis=(0, 1)), counts, asked * stand_in)
    return counts
