"""Where each step of a model lies among the user's stamps and sequences."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from pymc_nshmm.spec.spacing import count_steps, infer_step, stamps_after


@dataclass(frozen=True, eq=False)
class Timeline:
    """Where each step of a model lies in the user's data.

    Attributes
    ----------
    index : pandas.Index
        (T,) the user's own stamps, time zone included. They may repeat between sequences.
    lengths : ndarray
        (S,) steps in each sequence.
    ids : pandas.Index or None
        (S,) sorted ids of the sequences; None for a lone sequence that has no id.
    rows : ndarray
        (T,) position of each step's row in the data as given; -1 for an inserted step.
    step : object
        What one step adds to a stamp; None if the data did not show it.
    snaps : bool
        Whether the user gave the step, so that stamps go to the nearest one.
    ends : tuple
        The name of the state that each sequence ended in, or None; empty without ``ends_in``.
        One that ended has an inserted last step, in that state.
    """

    index: pd.Index
    lengths: np.ndarray
    ids: pd.Index | None
    rows: np.ndarray
    step: Any
    snaps: bool = False
    ends: tuple[Any, ...] = ()

    @property
    def ended(self) -> np.ndarray:
        """(S,) whether each sequence's last step is in an end state."""
        return np.array([end is not None for end in self.ends or [None] * len(self.lengths)])

    @property
    def end_steps(self) -> np.ndarray:
        """(T,) a mask of those steps."""
        mask = np.zeros(len(self.rows), bool)
        mask[np.cumsum(self.lengths) - 1] = self.ended
        return mask

    def ending_in(self, ends: tuple[Any, ...]) -> Timeline:
        """This timeline, which has none yet, with these `ends` and their steps."""
        ended, spans = replace(self, ends=ends).ended, np.ones(len(self.rows), dtype=np.int64)
        spans[np.cumsum(self.lengths) - 1] += ended
        index, rows = insert_steps(self.index, self.rows, spans, self._known_step())
        return replace(self, index=index, rows=rows, lengths=self.lengths + ended, ends=ends)

    @property
    def positions(self) -> np.ndarray:
        """(T,) steps since the start of each step's sequence."""
        starts = np.cumsum(self.lengths) - self.lengths
        return np.arange(len(self.rows)) - np.repeat(starts, self.lengths)

    def coords(self) -> dict[str, np.ndarray]:
        """Return the model's coordinates, in types that netCDF can hold."""
        stamps = storable(self.index)
        coords = {"time": stamps}
        if self.ids is not None:
            coords["sequence"] = storable(self.ids)
        if len(self.lengths) > 1:
            coords |= {"time": np.arange(len(stamps)), "sequence_time": stamps}
        return coords

    def locate(self, step: int) -> str:
        """Name a step in a message, in the user's terms."""
        if self.ids is None:
            return f"{self.index[step]}"
        sequence = np.searchsorted(np.cumsum(self.lengths), step, side="right")
        return f"{self.index[step]} of sequence {self.ids[sequence]}"

    def arrange(self, values: np.ndarray) -> np.ndarray:
        """Turn one float per row into one per step, NaN at inserted steps."""
        return np.where(self.rows >= 0, values[self.rows], np.nan)

    def is_constant_by_sequence(self, values: np.ndarray) -> bool:
        """Whether one float per step, NaN aside, changes only between sequences."""
        starts = np.cumsum(self.lengths) - self.lengths
        return not (np.fmin.reduceat(values, starts) < np.fmax.reduceat(values, starts)).any()

    def carried(self, values: np.ndarray) -> np.ndarray:
        """Give the steps that have no row their sequence's value, if each sequence has just one."""
        if not self.is_constant_by_sequence(values):
            return values
        each = np.fmax.reduceat(values, np.cumsum(self.lengths) - self.lengths)
        return np.where(self.rows < 0, np.repeat(each, self.lengths), values)

    def steps_between(self, earlier: Any, later: Any) -> int:
        """Count the steps from one stamp to a later one, as the model's data were counted."""
        if not later > earlier:
            raise ValueError(f"The stamp {later} is not after {earlier}. Pass readings in order.")
        return int(count_steps(pd.Index([earlier, later]), self._known_step())[0])

    def extended(self, steps: int) -> tuple[Timeline, np.ndarray]:
        """Add steps to the end of every sequence; also return their (S, steps) places."""
        spans = np.ones(len(self.rows), dtype=np.int64)
        spans[np.cumsum(self.lengths) - 1] += steps
        index, rows = insert_steps(self.index, self.rows, spans, self._known_step())
        lengths = self.lengths + steps
        places = np.cumsum(lengths)[:, None] - steps + np.arange(steps)
        return replace(self, index=index, rows=rows, lengths=lengths, ends=()), places

    def with_step(self) -> Timeline | None:
        """This timeline with its step, inferred if need be; None if the stamps are irregular."""
        if self.step is not None:
            return self
        if self.index.dtype.kind not in "iuf" and not is_dated(self.index):
            return None
        ends = np.cumsum(self.lengths)
        sequences = [self.index[end - n : end] for end, n in zip(ends, self.lengths, strict=True)]
        if not all(stamps.is_monotonic_increasing and stamps.is_unique for stamps in sequences):
            return None
        step = infer_step(sequences)
        try:
            for stamps in sequences:
                count_steps(stamps, step)
        except ValueError:
            return None
        return None if step is None else replace(self, step=step)

    def _known_step(self) -> Any:
        if self.step is None:
            raise ValueError(
                "No sequence has two rows, so the length of a step is unknown. "
                "Pass freq= to build_model."
            )
        return self.step


def storable(labels: pd.Index) -> np.ndarray:
    """Return labels as netCDF can hold them: numbers, text, or dates in UTC with no zone."""
    if isinstance(labels, pd.PeriodIndex):
        labels = labels.to_timestamp()
    if isinstance(labels, pd.DatetimeIndex) and labels.tz is not None:
        labels = labels.tz_convert(None)
    if labels.dtype.kind in "iufmM":
        return labels.to_numpy()
    return np.array([str(label) for label in labels])


def is_dated(index: pd.Index) -> bool:
    """Whether an index holds dates, periods or spans of time."""
    return index.dtype.kind in "mM" or isinstance(index, pd.PeriodIndex)


def insert_steps(
    index: pd.Index, rows: np.ndarray, spans: np.ndarray, step: Any
) -> tuple[pd.Index, np.ndarray]:
    """Follow each row by ``span - 1`` steps that have no row.

    The arrays have one entry per row. The result is the stamp and the row, or -1, of each step.
    """
    source = np.repeat(np.arange(len(rows)), spans)
    since = np.arange(len(source)) - np.repeat(np.cumsum(spans) - spans, spans)
    inserted = since > 0
    if not inserted.any():
        return index, rows
    stamps = index.append(stamps_after(index[source[inserted]], step, since[inserted]))
    order = np.where(inserted, len(rows) + np.cumsum(inserted) - 1, source)
    return stamps[order], np.where(inserted, -1, rows[source])
