"""Draws of a path in place, for a sampler that keeps its arrays from sweep to sweep.

`log_emissions` is (T, N), with known states already applied by `restrict`, and `path` is (T,).
"""

import numpy as np

from pymc_nshmm.inference.errors import raise_unless_done
from pymc_nshmm.inference.known_states import NOTHING_KNOWN
from pymc_nshmm.inference.switching import for_passes, lattice_of
from pymc_nshmm.inference.threads import over_sequences
from pymc_nshmm.kernels.fast.densities import path_density
from pymc_nshmm.kernels.fast.local_moves import segment_move, site_move
from pymc_nshmm.kernels.fast.memory import message_arrays, require_room
from pymc_nshmm.kernels.fast.messages import Messages, new_messages
from pymc_nshmm.kernels.fast.parameters import Parameters
from pymc_nshmm.kernels.fast.sample_path import filter_and_sample
from pymc_nshmm.kernels.fast.tables import build_tables, whole_width
from pymc_nshmm.kernels.fast.window import FIRST_WIDTH
from pymc_nshmm.kernels.switching import densities as switching_densities
from pymc_nshmm.kernels.switching.traceback import trace_back

type Workspace = Messages
"""Scratch for `draw_path`. Its contents mean nothing to the caller."""


def new_workspace(p: Parameters) -> Workspace:
    """Scratch for any chain with as many steps and states, or for a plain HMM in its place."""
    return new_messages(p, False)


def require_room_to_sample(p: Parameters, local_moves: bool, processes: int) -> None:
    """Raise MemoryError unless each of these processes can hold log emissions and a workspace.

    A move holds two tables of log emissions, the old and the new. Site and segment moves also need
    duration tables that cover the longest sequence.
    """
    width = p.group.size if local_moves else FIRST_WIDTH
    require_room(p, width, message_arrays(p) + 2, processes=processes)


def draw_path(
    p: Parameters,
    log_emissions: np.ndarray,
    known_states: np.ndarray,
    workspace: Workspace,
    seed: int,
    path: np.ndarray,
    width: int = FIRST_WIDTH,
) -> tuple[float, int]:
    """Fill `path` from the posterior, by forward filtering and backward sampling (Chib 1996).

    Returns the log-likelihood with the path summed out, and the number of stay lengths that had
    to be tabulated, which is a good `width` to try first next time. `known_states` only words
    the error if the data are impossible.
    """
    p = for_passes(p)
    if p.log_odds.size:
        lattice = lattice_of(p, log_emissions, known_states)
        trace_back(p, lattice, seed, path, None)
        return float(lattice.log_likelihoods.sum()), width

    def draw(first: int, last: int) -> tuple[int, int]:
        return filter_and_sample(p[:], log_emissions, workspace[:], first, last, width, seed, path)

    for status, needed in over_sequences(draw, p):
        raise_unless_done(status, log_emissions, known_states)
        width = max(width, needed)
    parts = workspace.log_likelihoods
    # On a short series, numpy's sum would be a noticeable share of the sweep.
    return parts.item() if parts.size == 1 else float(parts.sum()), width


def path_log_density(
    p: Parameters, path: np.ndarray, known_states: np.ndarray = NOTHING_KNOWN
) -> float:
    """The log prior probability of `path`; -inf if the parameters are invalid."""
    density = switching_densities.path_density if p.log_odds.size else path_density
    return density(p, known_states, path, False)[0]


def require_local_moves(p: Parameters) -> None:
    """Raise ValueError unless `redraw_sites` and `redraw_segments` serve this chain."""
    if p.log_odds.size:
        raise ValueError(
            'The "site" and "segment" moves look up each stay\'s probability by its length, but '
            'under `log_odds` it depends on every step of the stay. Use the "path" move.'
        )


def redraw_sites(p: Parameters, log_emissions: np.ndarray, seed: int, path: np.ndarray) -> float:
    """Redraw each step's state given the others. Returns the share of steps that changed."""
    require_local_moves(p)
    return site_move(build_tables(p, whole_width(p)), log_emissions, seed, path)


def redraw_segments(p: Parameters, log_emissions: np.ndarray, seed: int, path: np.ndarray) -> float:
    """Redraw each stay's state, with its boundaries held. Returns the share that changed."""
    require_local_moves(p)
    return segment_move(build_tables(p, whole_width(p)), log_emissions, seed, path)
