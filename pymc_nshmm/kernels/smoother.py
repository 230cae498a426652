"""State probabilities given all readings, and the expected counts that make the gradient."""

import math

import numpy as np

from pymc_nshmm.kernels.backward import backward, new_back
from pymc_nshmm.kernels.counts import Counts, new_counts
from pymc_nshmm.kernels.hand_down import hand_down_sequence, new_backward
from pymc_nshmm.kernels.jit import kernel
from pymc_nshmm.kernels.messages import Messages
from pymc_nshmm.kernels.parameters import Parameters
from pymc_nshmm.kernels.pruning import NEGLIGIBLE
from pymc_nshmm.kernels.tables import Tables, one_table

DRIFT = 1e-13  # times the root of the steps, the most that rounding changes the total mass by


@kernel
def smooth(
    p: Parameters,
    tables: Tables,
    m: Messages,
    negligible: float,
    tally: bool,
    occupancy: np.ndarray,
) -> Counts:
    """Fill `occupancy`, and return counts that are complete if `tally` asks for them.

    Ends with a posterior below `negligible` are left out. If it is below NEGLIGIBLE, the
    probabilities are wide numbers, and all above it keep their digits.
    """
    sequences, back = p.bounds.size - 1, new_back(tables)
    floats = np.full(sequences, negligible >= NEGLIGIBLE and p.weights.shape[1] == 1)
    while True:
        counts, spoilt = new_counts(p, tables.stays.shape[3]), False
        for sequence in range(sequences):
            start, stop = p.bounds[sequence], p.bounds[sequence + 1]
            floats[sequence] &= one_table(tables, start, stop)
            if floats[sequence]:
                placed = backward(tables, m, back, sequence, tally, counts, occupancy)
                if not abs(placed - 1) < DRIFT * math.sqrt(stop - start):
                    floats[sequence], spoilt = False, tally
        if not spoilt:
            break
    if not floats.all():
        wide = new_backward(tables, occupancy)
        for sequence in range(sequences):
            if not floats[sequence]:
                hand_down_sequence(tables, m, wide, sequence, negligible, counts)
    return counts
