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
    censored: np.ndarray  # the stay may be longer than it looks


def runs_of(path: np.ndarray, fit: Fit) -> Runs:
    ends = np.cumsum(fit.lengths)
    opens = np.append(True, path[1:] != path[:-1])
    opens[ends[:-1]] = True
    starts = np.flatnonzero(opens)
    lengths, sequences = np.diff(starts, append=len(path)), np.searchsorted(ends, starts, "right")
    censored = starts + lengths == ends[sequences]
    if fit.reading.path.owner.op.rules.ongoing:
        censored |= starts == (ends - fit.lengths)[sequences]
    return Runs(starts, lengths, path[starts].astype(np.int64), sequences, censored)
