"""The forward pass of a plain HMM (Rabiner 1989), in which what enters a state ends at once."""

import numpy as np

from pymc_nshmm.kernels.fast.entries import enter
from pymc_nshmm.kernels.fast.matvec import load_floats
from pymc_nshmm.kernels.fast.messages import DONE, Messages, ending_mass, rescale
from pymc_nshmm.kernels.fast.tables import Tables
from pymc_nshmm.kernels.fast.wide import plus
from pymc_nshmm.kernels.jit import inlined, stage
from pymc_nshmm.upstream.simd import SIMD_WIDTH, greater_mask, store

RESCALE_BELOW = 1e-40  # masses all below this call for a change of scale


@inlined
def _run(
    tables: Tables,
    m: Messages,
    packed_weights: np.ndarray,
    ending: np.ndarray,
    step: int,
    stop: int,
    n_state_blocks: int,
) -> int:
    """Take steps from `step` on, and return the first that needs rescaling, or the last."""
    before, now = 0, n_state_blocks * SIMD_WIDTH
    while True:
        any_large = 0
        for state_block in range(n_state_blocks):
            entry = enter(tables, m, packed_weights, ending, before, step, state_block)
            end = entry * load_floats(m.emissions, step, state_block)
            store(ending, now + state_block * SIMD_WIDTH, end)
            any_large |= greater_mask(end, RESCALE_BELOW)
        if not any_large or step + 1 == stop:
            return step
        step, before, now = step + 1, now, before


@stage
def forward_markov(
    tables: Tables, m: Messages, packed_weights: np.ndarray, ending: np.ndarray, sequence: int
) -> int:
    """Fill a sequence's `m.entry` and log-likelihood; return DONE or the first impossible step.

    `packed_weights` is from `pack_weights`. `ending` is scratch for two padded rows of states.
    """
    # `max` tells the compiler that no step is a negative index, which would cost a test each.
    step, stop = max(tables.bounds[sequence], 0), tables.bounds[sequence + 1]
    while True:
        mass = 0.0
        for i in range(m.entry.shape[1]):
            mass = plus(mass, ending_mass(tables, m, step, i))
        if mass == 0:
            return step
        rescale(tables, m, sequence, step, mass)
        if step + 1 == stop:
            return DONE
        for i in range(m.entry.shape[1]):
            ending[i] = max(ending_mass(tables, m, step, i), 0.0)
        if packed_weights.shape[1] == 1:
            step = _run(tables, m, packed_weights, ending, step + 1, stop, 1)
        else:
            step = _run(tables, m, packed_weights, ending, step + 1, stop, packed_weights.shape[1])
