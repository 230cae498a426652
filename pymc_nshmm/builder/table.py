"""Whatever container the user holds, as one table of rows."""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from pymc_nshmm.spec.columns import plain, tidy

# An array with more columns than this, and than rows, may be transposed.
SHORTEST_SEQUENCE = 10
# Vectors shorter than the first may be rows if they outnumber their length; those shorter than
# the second, if they outnumber it by far.
SHORT_ROW, LONG_ROW = 20, 100


def as_table(
    data: Any,
    sequence: Hashable | None,
    time: Hashable | None,
    names: Sequence[Hashable] = (),
) -> tuple[pd.DataFrame, pd.Series | None]:
    """Return the rows in the order given, indexed by time, and each row's sequence id.

    Data with no column names take ``names``, if they have that many columns.
    """
    data = to_pandas(data)
    if _is_nested(data):
        _check_not_rows(data, names)
        _check_not_named_columns(data, names)
        data = dict(enumerate(data))
    if isinstance(data, Mapping):
        _check_not_columns(data, names)
        if sequence is not None:
            raise ValueError(
                f"sequence={sequence!r} names a column of one DataFrame, but data is a collection "
                "of sequences. Leave sequence= out, or pass one DataFrame."
            )
        table, ids = _join(data, time, names)
    else:
        table, ids = _as_frame(data, "data", names), None
        if sequence is not None:
            if np.isscalar(sequence) and sequence in table.index.names and sequence not in table:
                table = table.reset_index(sequence)
            require_column(table, sequence, "sequence")
            ids = table[sequence]
            table = table.drop(columns=[sequence])
        table = _index_by(table, time)
    return table, ids


def to_pandas(data: Any) -> Any:
    """Convert what xarray, polars or pyarrow holds. A Dataset would pass for a dict."""
    return data.to_pandas() if hasattr(type(data), "to_pandas") else data


def row_labels(data: Any) -> pd.Index | None:
    """Return the index that the rows came with, or None if they came with none."""
    data = to_pandas(data) if hasattr(type(data), "indexes") else data
    parts = data.values() if isinstance(data, Mapping) else data if _is_nested(data) else [data]
    # Polars and pyarrow also have to_pandas, but no index.
    parts = [to_pandas(x) if hasattr(type(x), "indexes") else x for x in parts]
    if not all(isinstance(x, pd.Series | pd.DataFrame) for x in parts):
        return None
    return parts[0].index.append([x.index for x in parts[1:]])


def is_empty(values: pd.Series) -> bool:
    """Whether a column has no values, as after a separator at the end of each line."""
    return bool(tidy(values).isna().all())


def require_column(table: pd.DataFrame, column: Hashable, argument: str) -> None:
    """Raise unless the column that an argument names exists."""
    if not isinstance(column, Hashable):
        raise ValueError(
            f"{argument} takes the name of a column, not a {type(column).__name__}. Add it to "
            "data with assign, and pass its name."
        )
    if column not in table.columns:
        raise ValueError(
            f"{argument} needs the column {column!r}, which data lacks. "
            f"Its columns are {list(table.columns)}."
        )


def _is_nested(data: Any) -> bool:
    """Whether the data are a list of sequences or rows, and not of single values."""
    if not isinstance(data, list | tuple) or not data:
        return False
    return np.iterable(data[0]) and not isinstance(data[0], str | bytes)


def _shared_length(parts: Any) -> int | None:
    """Return the length of several vectors, if they have the same."""
    if len(parts) < 2 or any(np.ndim(x) != 1 for x in parts):
        return None
    lengths = {len(x) for x in parts}
    return lengths.pop() if len(lengths) == 1 else None


def _check_not_rows(parts: Sequence, names: Sequence[Hashable]) -> None:
    """Raise if a list of short vectors may be the steps of one sequence."""
    if len(parts) < 2 or isinstance(parts[0], pd.Series) or any(np.ndim(x) != 1 for x in parts):
        return
    # A few rows may be ragged, as the last line of a file that was cut short is.
    length, count = Counter(map(len, parts)).most_common(1)[0]
    if names:
        doubtful = length == len(names)
    else:
        doubtful = length < LONG_ROW and count > length * (1 if length < SHORT_ROW else 20)
    if doubtful and count >= 0.8 * len(parts):
        ragged = "" if count == len(parts) else f" Pad or drop the other {len(parts) - count}."
        raise ValueError(
            f"data is a list with {count} vectors of length {length}, which may be steps or "
            "sequences. Pass dict(enumerate(data)) for sequences, or np.array(data) for steps."
            + ragged
        )


def _check_not_named_columns(parts: Sequence, names: Sequence[Hashable]) -> None:
    """Raise if a list of named Series may be the columns of one sequence."""
    own = [x.name for x in parts if isinstance(x, pd.Series) and isinstance(x.name, str)]
    if len(parts) < 2 or len(set(own)) < len(parts):
        return
    together = all(x.index.isin(parts[0].index).any() for x in parts)
    if set(names) <= set(own) if names else together:
        raise ValueError(
            f"data is a list of Series named {own[:5]}, which may be columns or sequences. Pass "
            "pd.concat(data, axis=1) for columns, or dict(enumerate(data)) for sequences."
        )


def _check_not_columns(parts: Mapping, names: Sequence[Hashable]) -> None:
    """Raise if a dict of vectors may be the columns of one sequence."""
    if not all(isinstance(key, str) for key in parts) or any(
        np.ndim(x) != 1 for x in parts.values()
    ):
        return
    if names:
        doubtful = len(parts) > 1 and all(name in parts for name in names)
    else:
        # Series that share a name are one channel. Those that share stamps may be read together.
        own = {getattr(x, "name", None) for x in parts.values()}
        series = [x for x in parts.values() if isinstance(x, pd.Series)]
        together = len(own) == len(series) > 1 and all(
            isinstance(x.index, pd.DatetimeIndex) and x.index.isin(series[0].index).any()
            for x in series
        )
        keyed = len(parts) > 1 and [x.name for x in series] == list(parts)
        alike = together or keyed or _shared_length(list(parts.values())) is not None
        doubtful = alike and (len(own) > 1 or own == {None})
    if doubtful:
        raise ValueError(
            f"data is a dict whose entries {list(parts)[:5]} may be columns or sequences. Pass "
            "pd.DataFrame(data) for columns. For sequences pass dict(enumerate(data.values())), "
            "or keep the ids with {key: pd.DataFrame({'y': x}) for key, x in data.items()}."
        )


def _join(
    parts: Mapping, time: Hashable | None, names: Sequence[Hashable]
) -> tuple[pd.DataFrame, pd.Series]:
    """Stack sequences that have the same columns; also return each row's key as its id."""
    if not parts:
        raise ValueError("data holds no sequences. Pass at least one.")
    series = all(isinstance(x, pd.Series) for x in parts.values())
    if series and len({x.name for x in parts.values()}) > 1:
        # Different names, as on the columns of a wide table, name the sequences and not a channel.
        parts = {key: x.rename(None) for key, x in parts.items()}
    frames = {
        key: _index_by(_as_frame(x, f"data[{key!r}]", names), time) for key, x in parts.items()
    }
    first = next(iter(frames.values()))
    for key, frame in frames.items():
        unshared = set(frame.columns) ^ set(first.columns)
        if not all(is_empty((frame if name in frame else first)[name]) for name in unshared):
            raise ValueError(
                f"data[{key!r}] has the columns {list(frame.columns)}, but the first sequence has "
                f"{list(first.columns)}. Give all the same columns, NaN where one was not recorded."
            )
    ids = pd.Series(list(frames), name="sequence").repeat([len(f) for f in frames.values()])
    return pd.concat(frames.values()), ids


def _as_frame(data: Any, argument: str, names: Sequence[Hashable]) -> pd.DataFrame:
    """One sequence as a DataFrame. Unnamed columns take `names` if they fit, or y, y0, y1..."""
    data = to_pandas(data)
    if isinstance(data, pd.Series) and data.name is not None:
        data = data.to_frame()
    elif not isinstance(data, pd.DataFrame):
        dimensions = np.ndim(data)
        if dimensions not in (1, 2):
            raise ValueError(
                f"{argument} must be (steps,) or (steps, channels), not a {type(data).__name__} "
                f"with {dimensions} dimensions. Pass several sequences as a list, and columns as "
                "a DataFrame."
            )
        shape = np.shape(data)
        if dimensions == 2 and shape[1] > max(shape[0], SHORTEST_SEQUENCE, len(names)):
            raise ValueError(
                f"{argument} has shape {shape}: more channels than steps. Pass its transpose if "
                "rows are channels, a list of its rows if they are sequences, or a DataFrame if "
                "the shape is right."
            )
        masked_integers = np.ma.isMaskedArray(data) and data.dtype.kind in "iu"
        data = pd.DataFrame(data).astype("Int64") if masked_integers else pd.DataFrame(data)
        if data.shape[1] == len(names):
            data.columns = list(names)
        elif data.columns.dtype.kind == "i":
            data.columns = ["y"] if data.shape[1] == 1 else [f"y{c}" for c in data.columns]
    if data.empty:
        raise ValueError(f"{argument} is empty. It needs at least one row and one column.")
    labels = pd.Index([str(column) for column in data.columns])
    if labels.has_duplicates:
        raise ValueError(
            f"{argument} has two columns named {labels[labels.duplicated()][0]!r}. Rename one."
        )
    if any(isinstance(dtype, pd.ArrowDtype) for dtype in data.dtypes):
        data = data.copy()
        for name in data.columns:
            data[name] = plain(data[name]).array
    return data


def _index_by(table: pd.DataFrame, time: Hashable | None) -> pd.DataFrame:
    """The table with the column `time`, if there is one, as its one-level index."""
    if time is not None and not (np.isscalar(time) and time == table.index.name):
        require_column(table, time, "time")
        table = table.set_index(time)
    if isinstance(table.index, pd.MultiIndex):
        raise ValueError(
            f"data has an index with the levels {list(table.index.names)}. Name the level of ids "
            "with sequence=, and leave one level for time."
        )
    return table.set_axis(plain(table.index))
