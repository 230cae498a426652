"""Checks that each name in ``state_names`` belongs to one state, and not to whichever takes it."""

from collections.abc import Hashable, Iterator
from itertools import chain, combinations, islice

import numpy as np
import pandas as pd
import pymc as pm

from pymc_nshmm.builder.likeness import Likeness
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
    allowed, numbers = recipe.dynamics.allowed, np.arange(len(states))
    pinned = np.isin(numbers, [] if built.known is None else built.known)
    swaps = (swap_order(len(states), *pair) for pair in combinations(numbers[~pinned], 2))
    orders = [
        order
        for order in dict.fromkeys(
            map(tuple, chain(swaps, islice(_automorphisms(allowed, pinned, []), MOST_ORDERS)))
        )
        if np.array_equal(allowed[np.ix_(order, order)], allowed)
        and states[numbers != order].isin(named).any()
    ]
    # The default priors are the same for all states, so only the user's need a test.
    if orders and (recipe.priors or callable(recipe.dynamics.durations)):
        orders = list(islice(filter(Likeness(model, recipe).is_close, orders), 1))
    if orders:
        raise ValueError(
            f"Nothing tells the states {states[numbers != orders[0]].tolist()} apart, so their "
            "names would fall on them by chance. Pass order_by= a column, with state_names from "
            "its lowest mean to its highest; label a step of each in known_states; give them "
            "priors that differ by more than their own spread, or different moves in allowed; or "
            "leave state_names out."
        )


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
