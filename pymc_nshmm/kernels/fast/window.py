"""Sums over the ages of live stays, in plain floats, for a pass in either direction.

Steps are taken in time blocks, and `inside` is a step's place in its block. Stays that began in
the block are summed step by step, with one state in each lane. Older ones are summed once per
block, with one step in each lane. Where those are many, they are summed once for an epoch of
several blocks. Masses are rounded up to TINY, so that none is denormal, and each is an upper
bound on its true value.
"""

from typing import Any, NamedTuple

import numpy as np

from pymc_nshmm.kernels.fast.convolution import (
    EPOCH,
    EPOCH_MIN_STAYS,
    TIME_BLOCK,
    UNTRIED,
    PolynomialFits,
    correlate,
    new_fits,
    sum_epoch,
)
from pymc_nshmm.kernels.fast.durations import PMF, SURVIVAL
from pymc_nshmm.kernels.fast.padding import aligned_zeros, round_up_to_simd
from pymc_nshmm.kernels.fast.tables import Tables
from pymc_nshmm.kernels.fast.wide import TINY
from pymc_nshmm.kernels.jit import inlined, loop, maker, stage
from pymc_nshmm.upstream.simd import (
    SIMD_WIDTH,
    Vector,
    load,
    maximum,
    reduce_max,
    reduce_sum,
    splat,
    store,
)

FIRST_WIDTH = 128  # columns of the duration tables that a pass tries first

# One record for each SIMD_WIDTH states, so that the inner loop follows one pointer.
STATE_BLOCK = np.dtype(
    [
        # The masses of the stays that began in this time block, by their start.
        ("recent", "f8", (TIME_BLOCK, SIMD_WIDTH)),
        # The older stays' sums under PMF and SURVIVAL, for each step of the time block.
        ("ahead", "f8", (2, TIME_BLOCK, SIMD_WIDTH)),
        # The first columns of those two rows of the duration table.
        ("head", "f8", (2, TIME_BLOCK, SIMD_WIDTH)),
        # What the older stays have yet to be multiplied by.
        ("scale", "f8", (SIMD_WIDTH,)),
    ]
)
STATE_BLOCK_FLOATS = STATE_BLOCK.itemsize // 8

# The stays of one state that were summed when its present epoch began.
EPOCH_SUMS = np.dtype(
    [
        ("younger", "i8"),  # how many stays have joined `older` since, or NO_EPOCH
        ("scale", "f8"),  # what the summed stays have yet to be multiplied by
        ("survival_sum", "f8"),  # their sum under SURVIVAL at the start, which only falls
        ("peak", "f8"),  # the largest of them
        ("ahead", "f8", (2, EPOCH)),  # their sums under PMF and SURVIVAL, for each step
    ]
)
NO_EPOCH = 2**62  # large, so that `min(live, younger)` is then all live stays


class Window(NamedTuple):
    """The masses of the live stays, without their durations, as plain floats."""

    state_blocks: np.ndarray  # (N / SIMD_WIDTH,) of STATE_BLOCK
    older: np.ndarray  # (N, 2 D + padding); from column `youngest` on, stays of age 1, 2, ...
    youngest: np.ndarray  # (1,)
    epochs: np.ndarray  # (N,) of EPOCH_SUMS
    fits: PolynomialFits
    group: np.ndarray  # (1,), whose tables `head` and `fits` hold


@maker
def new_window(tables: Tables) -> Window:
    """An empty window for tables of this size."""
    states = tables.stays.shape[1]
    n_state_blocks = round_up_to_simd(states) // SIMD_WIDTH
    state_blocks = aligned_zeros(n_state_blocks * STATE_BLOCK_FLOATS).view(STATE_BLOCK)
    room = 2 * round_up_to_simd(tables.stays.shape[3]) + 8 * TIME_BLOCK
    older, marks = aligned_zeros(states * room).reshape(states, room), np.full(2, -1)
    fits = new_fits(2 * states, tables.stays.shape[3])
    return Window(state_blocks, older, marks[:1], np.empty(states, EPOCH_SUMS), fits, marks[1:])


@inlined
def older_at(w: Window, state: int) -> int:
    """The position in `w.older` of a state's youngest stay."""
    return state * w.older.shape[1] + w.youngest[0]


@inlined
def table_at(tables: Tables, g: int, state: int, kind: int) -> int:
    """The position in `padded` of a stay of one step."""
    shape = tables.padded.shape
    return ((g * shape[1] + state) * shape[2] + kind) * shape[3] + TIME_BLOCK


@inlined
def _restart(tables: Tables, w: Window) -> int:
    """The column of `w.older` from which the youngest stay works its way down to column 0."""
    return w.older.shape[1] - round_up_to_simd(tables.stays.shape[3]) - 3 * TIME_BLOCK


@loop
def open_window(tables: Tables, w: Window, g: int) -> None:
    """Reset the window for a sequence whose stays follow the tables of group `g`."""
    w.youngest[0] = _restart(tables, w)
    for i in range(w.older.shape[0]):
        state_block, lane = w.state_blocks[i // SIMD_WIDTH], np.uint64(i % SIMD_WIDTH)
        state_block.scale[lane], w.epochs[i].younger = 1.0, NO_EPOCH
        if w.group[0] != g:
            for age in range(TIME_BLOCK):
                state_block.head[PMF, age, lane] = tables.padded[g, i, PMF, TIME_BLOCK + age]
                state_block.head[SURVIVAL, age, lane] = tables.padded[
                    g, i, SURVIVAL, TIME_BLOCK + age
                ]
    if w.group[0] != g:
        w.group[0], w.fits.status[:] = g, UNTRIED


@stage
def start_epoch(tables: Tables, w: Window, g: int, state: int, live: int, kinds: int) -> None:
    """Sum a state's `live` older stays for each of EPOCH steps, under the first `kinds` rows."""
    epoch, rows = w.epochs[state], w.older[state, w.youngest[0] :]
    for kind in range(kinds):
        table = tables.padded[g, state, kind, TIME_BLOCK + 1 :]
        sum_epoch(rows, live, table, w.fits, 2 * state + kind, epoch.ahead[kind])
    peak = total = splat(0.0)
    for r in range(0, live, SIMD_WIDTH):
        peak = maximum(load(rows, r), peak)
        survival = load(tables.padded, table_at(tables, g, state, SURVIVAL) + r)
        total += load(rows, r) * survival
    epoch.younger = 0
    epoch.scale = 1.0
    epoch.survival_sum = reduce_sum(total)
    epoch.peak = reduce_max(peak)


@inlined
def worth_an_epoch(w: Window, state: int, live: int) -> bool:
    """Whether a state has so many live stays that an epoch pays, and none is running."""
    return live > EPOCH_MIN_STAYS and w.epochs[state].younger == NO_EPOCH


@inlined
def sum_older(
    tables: Tables, w: Window, g: int, state: int, kind: int, live: int, sums: np.ndarray
) -> None:
    """Sum a state's `live` older stays under the row `kind`, for each step of the coming block.

    The result goes to its state block's `ahead`. `sums`, (TIME_BLOCK,), is scratch.
    """
    at, epoch = table_at(tables, g, state, kind) + 1, w.epochs[state]
    count = min(round_up_to_simd(live), epoch.younger)
    low, high = correlate(w.older, older_at(w, state), count, tables.padded, at)
    if epoch.younger != NO_EPOCH:
        low += load(epoch.ahead, kind * EPOCH + epoch.younger) * epoch.scale
        high += load(epoch.ahead, kind * EPOCH + epoch.younger + SIMD_WIDTH) * epoch.scale
    store(sums, 0, maximum(low, TINY))
    store(sums, SIMD_WIDTH, maximum(high, TINY))
    state_block, lane = w.state_blocks[state // SIMD_WIDTH], np.uint64(state % SIMD_WIDTH)
    for inside in range(TIME_BLOCK):
        state_block.ahead[kind, inside, lane] = sums[inside]


@inlined
def survival_sum(state_block: Any, inside: int, entry: Vector) -> Vector:
    """A state block's stays summed under SURVIVAL, before `advance` takes the step's reading."""
    head = SURVIVAL * TIME_BLOCK
    total = load(state_block.ahead, (head + inside) * SIMD_WIDTH) * load(state_block.scale, 0)
    for k in range(inside):
        mass = load(state_block.recent, k * SIMD_WIDTH)
        total += mass * load(state_block.head, (head + inside - k) * SIMD_WIDTH)
    return total + entry * load(state_block.head, head * SIMD_WIDTH)


@inlined
def advance(state_block: Any, inside: int, entry: Vector, emission: Vector) -> Vector:
    """Start stays of mass `entry` in a state block, and multiply all its stays by `emission`.

    Returns their sum under PMF before that product: what ends at this step, short of its reading.
    """
    scale, emission = load(state_block.scale, 0), maximum(emission, TINY)
    total = load(state_block.ahead, inside * SIMD_WIDTH) * scale
    store(state_block.scale, 0, maximum(scale * emission, TINY))
    for k in range(inside):
        mass = load(state_block.recent, k * SIMD_WIDTH)
        total += mass * load(state_block.head, (inside - k) * SIMD_WIDTH)
        store(state_block.recent, k * SIMD_WIDTH, maximum(mass * emission, TINY))
    store(state_block.recent, inside * SIMD_WIDTH, maximum(entry * emission, TINY))
    return total + entry * load(state_block.head, 0)


@loop
def age_window(tables: Tables, w: Window) -> None:
    """Age every older stay by a time block, which leaves room in front for that block's stays."""
    youngest, restart = w.youngest[0], _restart(tables, w)
    if youngest < 2 * TIME_BLOCK:
        for i in range(w.older.shape[0]):
            row = i * w.older.shape[1]
            for r in range(0, tables.stays.shape[3], SIMD_WIDTH):
                store(w.older, row + restart + r, load(w.older, row + youngest + r))
        youngest = restart
    w.youngest[0] = youngest - TIME_BLOCK


@inlined
def _scale(older: np.ndarray, start: int, stop: int, scale: float) -> None:
    """Multiply ``older.flat[start:stop]`` by `scale`, in whole vectors, rounding up to TINY."""
    for at in range(start, stop, SIMD_WIDTH):
        store(older, at, maximum(load(older, at) * scale, TINY))


@inlined
def merge_block(w: Window, state: int, live: int, end_epoch: bool) -> None:
    """After `age_window`, put a block's stays in front of a state's `live` older ones.

    Those are multiplied by the block's emissions: at once, or when their epoch ends.
    """
    state_block = w.state_blocks[state // SIMD_WIDTH]
    lane = np.uint64(state % SIMD_WIDTH)
    epoch = w.epochs[state]
    youngest, at = np.uint64(w.youngest[0]), older_at(w, state) + TIME_BLOCK
    for age in range(TIME_BLOCK):
        mass = state_block.recent[TIME_BLOCK - 1 - age, lane]
        w.older[np.uint64(state), youngest + np.uint64(age)] = mass
    _scale(w.older, at, at + min(live, epoch.younger), state_block.scale[lane])
    if epoch.younger != NO_EPOCH:
        epoch.scale = max(epoch.scale * state_block.scale[lane], TINY)
        if end_epoch or epoch.younger + TIME_BLOCK == EPOCH:
            _scale(w.older, at + epoch.younger, at + live, epoch.scale)
            epoch.younger = NO_EPOCH
        else:
            epoch.younger += TIME_BLOCK
