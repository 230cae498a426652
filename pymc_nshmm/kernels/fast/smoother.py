"""State probabilities given all readings, and the expected counts that make the gradient."""

import math

import numpy as np

from pymc_nshmm.kernels.fast.backward_extended import backward_extended, new_extended_workspace
from pymc_nshmm.kernels.fast.backward_scaled import backward_scaled, new_scaled_workspace
from pymc_nshmm.kernels.fast.counts import Counts, new_counts
from pymc_nshmm.kernels.fast.messages import Messages
from pymc_nshmm.kernels.fast.parameters import Parameters
from pymc_nshmm.kernels.fast.pruning import NEGLIGIBLE
from pymc_nshmm.kernels.fast.tables import Tables, one_table
from pymc_nshmm.kernels.jit import kernel

# Times the square root of the steps, the most that rounding changes the total posterior mass by.
MASS_TOLERANCE = 1e-13


@kernel
def smooth(
    p: Parameters,
    tables: Tables,
    m: Messages,
    negligible: float,
    tally: bool,
    occupancy: np.ndarray,
) -> Counts:
    """Fill `occupancy`, (T, N), from a forward pass, as `reference.smooth` does.

    Returns the expected counts, which are complete only if `tally` asks for them. Ends with a
    posterior below `negligible` are left out. If it is below NEGLIGIBLE, the probabilities are
    wide numbers, and all above it keep their digits.
    """
    sequences, scaled = p.bounds.size - 1, new_scaled_workspace(tables)
    use_scaled = np.full(sequences, negligible >= NEGLIGIBLE and p.weights.shape[1] == 1)
    while True:
        counts, must_recount = new_counts(p, tables.stays.shape[3]), False
        for sequence in range(sequences):
            start, stop = p.bounds[sequence], p.bounds[sequence + 1]
            use_scaled[sequence] &= one_table(tables, start, stop)
            if use_scaled[sequence]:
                total_mass = backward_scaled(tables, m, scaled, sequence, tally, counts, occupancy)
                if not abs(total_mass - 1) < MASS_TOLERANCE * math.sqrt(stop - start):
                    use_scaled[sequence], must_recount = False, tally
        if not must_recount:
            break
    if not use_scaled.all():
        extended = new_extended_workspace(tables, occupancy)
        for sequence in range(sequences):
            if not use_scaled[sequence]:
                backward_extended(tables, m, extended, sequence, negligible, counts)
    return counts
