"""A path cut into its stays."""

from typing import NamedTuple

import numpy as np

from pymc_nshmm.posterior.fit import Fit


class Runs(NamedTuple):
    """The stays of one path."""

    starts: np.ndarray
    lengths: np.ndarray
    states: np.ndarray
    sequences: np.ndarray
    unseen_start: np.ndarray  # the stay began before the data did
    unseen_end: np.ndarray  # it is the last of its sequence

    @property
    def censored(self) -> np.ndarray:
        """Whether each stay may be longer than it looks."""
        return self.unseen_start | self.unseen_end


def runs_of(path: np.ndarray, fit: Fit) -> Runs:
    ends = np.cumsum(fit.lengths)
    opens = np.append(True, path[1:] != path[:-1])
    opens[ends[:-1]] = True
    starts = np.flatnonzero(opens)
    lengths, sequences = np.diff(starts, append=len(path)), np.searchsorted(ends, starts, "right")
    first, last = starts == (ends - fit.lengths)[sequences], starts + lengths == ends[sequences]
    ongoing = first & fit.spec.structure.ongoing
    return Runs(starts, lengths, path[starts].astype(np.int64), sequences, ongoing, last)
