"""Data in, ``pm.Model`` out.

Every model built here has the path ``z`` with dims ("time",), and these coordinates:

"state"
    The names of the states. Matrices over states also use "next_state".
"time"
    For one sequence, the user's index with gaps filled: zoned dates are in UTC with no zone, and
    periods are their first instant, so that netCDF holds them. For several, 0 to T - 1.
"sequence"
    The S ids, sorted, in the order that the sequences are laid end to end. The chain's ``lengths``
    say where each ends. Absent for a lone sequence with no id.
"sequence_time"
    With several sequences only: the user's index at each of the T steps, stored like "time".

``built_from(model).timeline`` has the same in pandas' own types, zone included.

A likelihood ``y`` covers only the steps that have a reading. Where that is not every step, its
dim is "y_time", a subset of "time". Readings whose lags are unknown are in ``y_start``, and those
with only some channels of a full covariance in ``y_partial``.
"""

from pymc_nshmm.builder.model import build_model, with_data
from pymc_nshmm.builder.recipe import built_from

__all__ = ["build_model", "built_from", "with_data"]
