"""The one door to the passes in `kernels/`. No wide number crosses it.

`Parameters` and `Counts` are tuples of plain arrays. A `Workspace` is only scratch.

=================  ==========================================================================
`numeric_chain`    `NumericChain`: likelihood, filter, smoother, Viterbi and draws of a path
`paths`            The same draws in place, for the sampler; `Counts` are a path's statistics
`feeds`            The forward pass resumed from a `FilterState`, under many draws
`futures`          States and waits simulated from a `FilterState`
`durations`        The distribution of a stay's length
`switching`        The forward pass under `log_odds`, and hazards under any shift
`known_states`     States or sets of them that were seen
`densities`        Log densities and gradients for PyTensor's Ops
`errors`           What is wrong with a chain or its readings
`threads`          Sequences shared among cores
=================  ==========================================================================
"""

from pymc_nshmm.inference.durations import duration_masses, leaving_chances, mean_durations
from pymc_nshmm.inference.errors import ImpossibleDataError, check_parameters, is_valid
from pymc_nshmm.inference.feeds import ChainDraws
from pymc_nshmm.inference.futures import NO_TARGETS, simulate_forward, simulate_waits
from pymc_nshmm.inference.known_states import NOTHING_KNOWN, as_known_states, possible_states
from pymc_nshmm.inference.numeric_chain import (
    ChainStructure,
    FilterState,
    NumericChain,
    no_log_odds,
)
from pymc_nshmm.inference.paths import (
    Workspace,
    draw_path,
    new_workspace,
    path_log_density,
    redraw_segments,
    redraw_sites,
    require_local_moves,
    require_room_to_sample,
)
from pymc_nshmm.inference.switching import (
    as_log_odds,
    check_log_odds_shape,
    exit_shares,
    hazard_logits,
    shifted_hazards,
)
from pymc_nshmm.kernels.fast.counts import Counts, new_counts, recount, score_counts
from pymc_nshmm.kernels.fast.parameters import (
    MINIMUM,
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
from pymc_nshmm.kernels.jit import source_key
from pymc_nshmm.kernels.switching.simulate import MOST_STEPS

__all__ = [
    "FIRST_WIDTH",
    "GAMMA",
    "LOG_NORMAL",
    "LOG_TABLE",
    "MINIMUM",
    "MOST_STAYS",
    "MOST_STEPS",
    "NEGATIVE_BINOMIAL",
    "NOTHING_KNOWN",
    "NO_CAP",
    "NO_TARGETS",
    "POISSON",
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
    "as_known_states",
    "as_log_odds",
    "check_log_odds_shape",
    "check_parameters",
    "draw_path",
    "duration_masses",
    "exit_shares",
    "hazard_logits",
    "is_valid",
    "lay_out",
    "leaving_chances",
    "longest_sequence",
    "mean_durations",
    "new_counts",
    "new_workspace",
    "no_log_odds",
    "path_log_density",
    "possible_states",
    "recount",
    "redraw_segments",
    "redraw_sites",
    "require_local_moves",
    "require_room_to_sample",
    "restrict",
    "score_counts",
    "shifted_hazards",
    "simulate_forward",
    "simulate_waits",
    "source_key",
]
