"""What the user says about the states: their names, the moves allowed, the labels known."""

from collections.abc import Mapping, Sequence, Set
from itertools import count, islice
from typing import Any

import numpy as np
import pandas as pd

from pymc_nshmm.builder.columns import label_column
from pymc_nshmm.checks import check_choice


def name_states(n_states: int, state_names: Sequence | None, known: pd.Series | None) -> pd.Index:
    """Return the names given, else the known labels where they are text, else 0 to N - 1."""
    if state_names is not None:
        given = [state_names] if isinstance(state_names, str) else list(state_names)
        names = pd.Index(given, tupleize_cols=False)
        if len(names) != n_states or names.has_duplicates or isinstance(state_names, Set):
            raise ValueError(
                f"state_names must be a list of {n_states} different names, not {state_names!r}."
            )
        return names
    labels = [] if known is None else pd.Index(label_column(known).categories).tolist()
    labels = [label for label in labels if isinstance(label, str)]
    if not labels:
        return pd.RangeIndex(n_states)
    if len(labels) > n_states:
        raise ValueError(
            f"known_states has {len(labels)} labels, {labels}, but n_states is {n_states}. "
            "Raise n_states, or mark unknown steps as missing."
        )
    spare = (f"state_{i}" for i in count(len(labels)) if f"state_{i}" not in labels)
    return pd.Index([*labels, *islice(spare, n_states - len(labels))])


def state_numbers(labels: pd.Series, states: pd.Index, argument: str) -> np.ndarray:
    """Return the number of each label's state, as a float; NaN if it is missing or -1."""
    lookup: dict[Any, float] = {-1: np.nan}
    if states.dtype.kind not in "iuf":
        lookup |= {number: number for number in range(len(states))}
    lookup |= {name: number for number, name in enumerate(states)}
    for label in labels.dropna().unique().tolist():
        if label not in lookup:
            raise ValueError(
                f"{argument} has the label {label!r}, which is none of the states "
                f"{states.tolist()}. Correct it, or list it in state_names."
            )
    # Given the dict itself, pandas would not match True with 1.
    numbers = labels.astype(object).map(lookup.get, na_action="ignore")
    return numbers.to_numpy(dtype=np.float64, na_value=np.nan)


def allowed_moves(allowed: Any, states: pd.Index, n_ends: int = 0) -> np.ndarray:
    """Return the (N, N) mask of moves between different states. The last `n_ends` have none."""
    n_states, n_running = len(states), len(states) - n_ends
    if allowed is None:
        moves = ~np.eye(n_states, dtype=bool)
    elif isinstance(allowed, str):
        check_choice("allowed", allowed, ["left_to_right"])
        moves = np.eye(n_states, k=1, dtype=bool)
        moves[n_running - 1, n_running:] = True
    else:
        moves = _given_moves(allowed, states)
        if (leaves := moves[n_running:].any(axis=1)).any():
            raise ValueError(
                f"allowed has a move out of {states[n_running:][leaves].tolist()}, but ends_in "
                "makes that absorbing. Take the move out."
            )
        if not (entered := moves[:, n_running:].any(axis=0)).all():
            raise ValueError(
                f"allowed has no move into {states[n_running:][~entered].tolist()}, which ends_in "
                "says that sequences ended in. Add one."
            )
    moves[n_running:] = False
    return moves


def _given_moves(allowed: Any, states: pd.Index) -> np.ndarray:
    """The (N, N) mask of a dict, a frame or an array, without its diagonal."""
    others = ~np.eye(len(states), dtype=bool)
    if isinstance(allowed, pd.DataFrame):
        allowed = {source: row.index[row.astype(bool)] for source, row in allowed.iterrows()}
    if isinstance(allowed, Mapping | pd.Series):
        mask = np.zeros_like(others)
        for source, targets in allowed.items():
            labels = [source, *(targets if pd.api.types.is_list_like(targets) else [targets])]
            numbers = state_numbers(pd.Series(labels, dtype=object), states, "allowed")
            if np.isnan(numbers).any():
                raise ValueError(f"allowed must name states, not {labels}. Use [] for no move.")
            mask[int(numbers[0]), numbers[1:].astype(int)] = True
        return mask & others
    mask = np.asarray(allowed)
    if mask.shape != others.shape or not np.isin(mask, [0, 1]).all():
        raise ValueError(
            f"allowed must be a {others.shape} array of booleans, true where the row's state may "
            "move to the column's, or a dict from each state to the states that may follow it."
        )
    return mask.astype(bool) & others
