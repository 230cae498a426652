"""``ends_in``: which sequences ended, and in which state.

An *end state* is absorbing, and has no readings and no parameters. The others are *running*, and
come first. A sequence that ended gets one more step, which is known to be in its end state, and
every other step is known to be in a running one.
"""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from pymc_nshmm.builder.columns import sorted_labels
from pymc_nshmm.builder.states import name_states
from pymc_nshmm.inference import possible_states
from pymc_nshmm.spec.timeline import Timeline

# What a column of outcomes may call a sequence that has not ended.
_NOT_ENDS = {"running", "censored", "alive", "ok", "active", "ongoing", "working", "in service"}
_GIVE_NAMES = (
    "Give the name of the state that each ended in, such as 'failed', and leave out an id that is "
    "still running."
)


def with_ends(timeline: Timeline, ends_in: Any) -> Timeline:
    """The timeline with a step after the last row of each sequence that ended."""
    if ends_in is None:
        return timeline
    if isinstance(ends_in, Mapping | pd.Series):
        return timeline.ending_in(_by_sequence(ends_in, timeline.ids))
    if not pd.api.types.is_scalar(ends_in) or _is_no_name(ends_in):
        raise ValueError(
            "ends_in must be the name of the state in which every sequence ends, or a dict from "
            "the id of each sequence that ended to that name, such as dict.fromkeys(ids, 'failed')."
        )
    return timeline.ending_in((ends_in,) * len(timeline.lengths))


def _by_sequence(ends_in: Any, ids: pd.Index | None) -> tuple[Hashable | None, ...]:
    """Each sequence's end state, or None if it is still running."""
    if ids is None:
        raise ValueError(
            "ends_in goes by sequence id, but data has no ids. Name their column with sequence=, "
            "or give ends_in one name."
        )
    given: dict[Hashable, Any] = {}
    for key, name in ends_in.items():
        if key not in ids:
            raise ValueError(
                f"ends_in has the id {key!r}, which is none of the sequences, such as "
                f"{ids[:5].tolist()}. Correct it or leave it out."
            )
        if pd.api.types.is_scalar(name) and (pd.isna(name) or name == ""):
            name = None
        elif not pd.api.types.is_scalar(name) or isinstance(name, bool | np.bool_) or name == 0:
            raise ValueError(f"ends_in gives {name!r} for the id {key!r}. {_GIVE_NAMES}")
        elif str(name).strip().lower() in _NOT_ENDS:
            raise ValueError(
                f"ends_in gives {name!r} for the id {key!r}, which would become a state that it "
                "ended in. If they are still running, leave these ids out."
            )
        if given.setdefault(key, name) != name:
            raise ValueError(f"ends_in has two entries for the id {key!r}. Keep one.")
    return tuple(given.get(key) for key in ids)


def _is_no_name(name: Any) -> bool:
    return isinstance(name, bool | np.bool_) or pd.isna(name) or name == ""


def states_with_ends(
    n_states: int, state_names: Sequence | None, known: pd.Series | None, timeline: Timeline
) -> tuple[pd.Index, int]:
    """As `name_states`, with the end states last; and the number of those."""
    if not timeline.ends:
        return name_states(n_states, state_names, known), 0
    ends = sorted_labels(pd.Series(list(timeline.ends), dtype=object).dropna()).tolist()
    if not ends:
        raise ValueError(
            "ends_in names no state, since no sequence has ended. A fit needs at least one that "
            "has. To decode units that are all running, use with_data."
        )
    n_running = n_states - len(ends)
    if n_running < 1:
        raise ValueError(
            f"n_states counts the states of ends_in, {ends}, so {n_states} leaves none for the "
            "readings. Raise it."
        )
    if ends == [1] and n_states > 2 and (state_names is None or 1 not in list(state_names)):
        raise ValueError(f"ends_in gives 1, which is not the last state. {_GIVE_NAMES}")
    if state_names is None:
        labels = None if known is None or known.isin(ends).all() else known[~known.isin(ends)]
        state_names = _default_names(name_states(n_running, None, labels), ends)
    elif len(state_names) == n_running and not set(ends) & set(state_names):
        state_names = [*state_names, *ends]
    states = name_states(n_states, state_names, known)
    if set(states[n_running:]) != set(ends):
        raise ValueError(
            f"ends_in names {ends}, which must be the last of the {n_states} states, but these "
            f"are {states.tolist()}. Correct the name, or list it last in state_names."
        )
    return states, len(ends)


def _default_names(running: pd.Index, ends: list[Hashable]) -> list[Hashable]:
    """Names of one type: numbers if the end states are numbers, and else text."""
    if not any(isinstance(name, str) for name in ends):
        return [*running, *range(len(running), len(running) + len(ends))]
    return [*(x if isinstance(x, str) else f"state_{x}" for x in running), *ends]


def known_with_ends(
    known: np.ndarray | None, timeline: Timeline, states: pd.Index, n_ends: int
) -> np.ndarray | None:
    """The (T, N) mask of possible states, given the `known` ones and the ends; or else `known`."""
    names = states[len(states) - n_ends :].tolist()
    ends = [name for name in timeline.ends if name is not None]
    if strangers := [name for name in ends if name not in names]:
        raise ValueError(
            f"ends_in names {strangers[0]!r}, but the model's end states are {names}. They are "
            "those that build_model was given in its own ends_in."
        )
    if not n_ends:
        return known
    possible = np.tile(~states.isin(names), (len(timeline.rows), 1))
    if known is not None:
        possible &= possible_states(known, len(states))
    possible[timeline.end_steps] = np.eye(len(states), dtype=bool)[states.get_indexer(ends)]
    if not (is_possible := possible.any(axis=1)).all():
        raise ValueError(
            f"known_states has an end state at {timeline.locate(int(is_possible.argmin()))}, but "
            f"{names} can only come after a sequence's last row. Drop that row, or its label."
        )
    return possible


def with_highest_ends(column: np.ndarray, timeline: Timeline, states: pd.Index) -> np.ndarray:
    """A (T,) column of ``order_by``, with values at the ends that keep the end states last."""
    numbers = states.get_indexer([name for name in timeline.ends if name is not None])
    column = column.copy()
    column[timeline.end_steps] = np.nanmax(column, initial=0) + 1e-6 * (1 + numbers)
    return column
