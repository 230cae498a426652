"""Checks that each name in ``state_names`` belongs to one state, and not to whichever takes it."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cache
from itertools import chain, combinations, islice

import numpy as np
import pandas as pd
import pymc as pm

from pymc_nshmm.builder.known import known_alone
from pymc_nshmm.builder.near_symmetry import NearSymmetry
from pymc_nshmm.builder.recipe import Built
from pymc_nshmm.spec.columns import Column
from pymc_nshmm.spec.symmetry import swap_order

# Every swap is tried, and this many other renumberings: all of them for up to four states.
MOST_ORDERS = 24


def check_order_by(order_by: Hashable, columns: list[Column]) -> None:
    """Raise unless the column is a reading or a covariate whose means can be put in order."""
    column = next((c for c in columns if np.isscalar(order_by) and c.name == order_by), None)
    usable = [c.name for c in columns if c.numeric and not c.angle]
    if column is None:
        cause = "is not the name of a reading or a covariate"
    elif column.angle:
        cause = "holds angles, which have no lowest and highest"
    elif not column.numeric:
        cause = "holds labels, which have no mean"
    else:
        return
    raise ValueError(
        f"order_by={order_by!r} {cause}. Choose a column of numbers or booleans from {usable}, "
        "or tell the states apart with known_states or priors."
    )


def check_told_apart(model: pm.Model, built: Built, named: pd.Index) -> None:
    """Raise if some renumbering moves a named state and leaves the posterior much as it is."""
    recipe, states = built.recipe, built.recipe.dynamics.states
    pinned = known_alone(built.known, len(states))
    # The default priors are the same for all states, so only the user's need a test.
    has_own_priors = bool(recipe.priors) or callable(recipe.dynamics.durations)
    near = cache(lambda: NearSymmetry(model, recipe))
    minima = np.array(recipe.dynamics.min_duration or [1] * len(states))
    confused = confusable_states(
        states.isin(named),
        lambda order: (
            np.array_equal(minima[list(order)], minima)
            and (not has_own_priors or near().holds(order))
        ),
        recipe.dynamics.allowed,
        pinned,
    )
    if confused:
        raise ValueError(
            f"Nothing tells the states {states[confused].tolist()} apart, so their "
            "names would fall on them by chance. Pass order_by= a column, with state_names from "
            "its lowest mean to its highest; label a step of each in known_states; give them "
            "priors that differ by more than their own spread, or different moves in allowed; or "
            "leave state_names out."
        )


def confusable_states(
    named: np.ndarray,
    holds: Callable[[Sequence[int]], bool],
    allowed: np.ndarray | None = None,
    pinned: np.ndarray | None = None,
) -> list[int]:
    """The states moved by the first symmetry of a model that moves a named one; [] if none does.

    Parameters
    ----------
    named : (N,) booleans
        Which states have a name that matters.
    holds : callable
        Whether the model is the same when new state k is old state ``order[k]``.
    allowed : (N, N) booleans, optional
        The possible moves, which a symmetry must keep.
    pinned : (N,) booleans, optional
        The states that are known at some step, which it must leave in place.
    """
    n_states, numbers = len(named), np.arange(len(named))
    allowed = np.ones((n_states, n_states), bool) if allowed is None else allowed
    pinned = np.zeros(n_states, bool) if pinned is None else pinned
    swaps = (swap_order(n_states, *pair) for pair in combinations(numbers[~pinned], 2))
    others = islice(_automorphisms(allowed, pinned, []), MOST_ORDERS)
    for order in dict.fromkeys(map(tuple, chain(swaps, others))):
        moved, keeps_moves = (
            numbers != order,
            np.array_equal(allowed[np.ix_(order, order)], allowed),
        )
        if keeps_moves and named[moved].any() and holds(order):
            return numbers[moved].tolist()
    return []


def _automorphisms(allowed: np.ndarray, pinned: np.ndarray, start: list[int]) -> Iterator[list]:
    """Yield the renumberings that begin so, keep the allowed moves and fix the pinned states."""
    state = len(start)
    if state == len(allowed):
        yield start
        return
    degrees = np.column_stack([allowed.sum(axis=0), allowed.sum(axis=1)])
    for image in [state] if pinned[state] else np.flatnonzero(~pinned).tolist():
        order = [*start, image]
        if (
            image not in start
            and np.array_equal(degrees[image], degrees[state])
            and np.array_equal(allowed[np.ix_(order, order)], allowed[: state + 1, : state + 1])
        ):
            yield from _automorphisms(allowed, pinned, order)
