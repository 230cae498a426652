"""The one door to the passes in `kernels/fast/`. No wide number crosses it.

`Parameters` and `Counts` are tuples of plain arrays. A `Workspace` is only scratch.

=================  ==========================================================================
`numeric_chain`    `NumericChain`: likelihood, filter, smoother, Viterbi and draws of a path
`paths`            The same draws in place, for the sampler; `Counts` are a path's statistics
`feeds`            The forward pass resumed from a `FilterState`, under many draws
`futures`          States and waits simulated from a `FilterState`
`durations`        The distribution of a stay's length
`densities`        Log densities and gradients for PyTensor's Ops
`errors`           What is wrong with a chain or its readings
`threads`          Sequences shared among cores
=================  ==========================================================================
"""

from pymc_nshmm.inference.durations import duration_masses, leaving_chances, mean_durations
from pymc_nshmm.inference.errors import ImpossibleDataError, check_parameters, is_valid
from pymc_nshmm.inference.feeds import ChainDraws
from pymc_nshmm.inference.futures import NO_TARGETS, simulate_forward, simulate_waits
from pymc_nshmm.inference.numeric_chain import (
    NOTHING_KNOWN,
    ChainStructure,
    FilterState,
    NumericChain,
)
from pymc_nshmm.inference.paths import (
    Workspace,
    draw_path,
    new_workspace,
    redraw_segments,
    redraw_sites,
    require_room_to_sample,
)
from pymc_nshmm.kernels.fast.counts import Counts, new_counts, recount, score_counts
from pymc_nshmm.kernels.fast.parameters import (
    NO_CAP,
    Parameters,
    lay_out,
    longest_sequence,
    restrict,
)
from pymc_nshmm.kernels.fast.simulate_forward import MOST_STAYS
from pymc_nshmm.kernels.fast.tails import (
    GAMMA,
    LOG_NORMAL,
    LOG_TABLE,
    NEGATIVE_BINOMIAL,
    POISSON,
    TABLE,
    WEIBULL,
)
from pymc_nshmm.kernels.fast.window import FIRST_WIDTH
from pymc_nshmm.kernels.jit import SOURCE_KEY

__all__ = [
    "FIRST_WIDTH",
    "GAMMA",
    "LOG_NORMAL",
    "LOG_TABLE",
    "MOST_STAYS",
    "NEGATIVE_BINOMIAL",
    "NOTHING_KNOWN",
    "NO_CAP",
    "NO_TARGETS",
    "POISSON",
    "SOURCE_KEY",
    "TABLE",
    "WEIBULL",
    "ChainDraws",
    "ChainStructure",
    "Counts",
    "FilterState",
    "ImpossibleDataError",
    "NumericChain",
    "Parameters",
    "Workspace",
    "check_parameters",
    "draw_path",
    "duration_masses",
    "is_valid",
    "lay_out",
    "leaving_chances",
    "longest_sequence",
    "mean_durations",
    "new_counts",
    "new_workspace",
    "recount",
    "redraw_segments",
    "redraw_sites",
    "require_room_to_sample",
    "restrict",
    "score_counts",
    "simulate_forward",
    "simulate_waits",
]
