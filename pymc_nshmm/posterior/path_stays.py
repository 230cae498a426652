"""A path cut into its stays."""

from typing import NamedTuple

import numpy as np

from pymc_nshmm.posterior.fit import Fit


class PathStays(NamedTuple):
    """The stays of one path. Each array has one entry per stay, in the order of time."""

    starts: np.ndarray  # its first step
    lengths: np.ndarray
    states: np.ndarray
    sequences: np.ndarray  # the position of its sequence
    left_censored: np.ndarray  # it began before the data did
    right_censored: np.ndarray  # it is the last of its sequence

    @property
    def censored(self) -> np.ndarray:
        """Whether each stay may be longer than it looks."""
        return self.left_censored | self.right_censored


def stays_of(path: np.ndarray, fit: Fit) -> PathStays:
    """Cut a (T,) path wherever the state changes or a sequence ends."""
    ends = np.cumsum(fit.lengths)
    opens = np.append(True, path[1:] != path[:-1])
    opens[ends[:-1]] = True
    starts = np.flatnonzero(opens)
    lengths, sequences = np.diff(starts, append=len(path)), np.searchsorted(ends, starts, "right")
    return PathStays(
        starts,
        lengths,
        path[starts].astype(np.int64),
        sequences,
        left_censored=(starts == (ends - fit.lengths)[sequences]) & fit.spec.structure.ongoing,
        right_censored=starts + lengths == ends[sequences],
    )
