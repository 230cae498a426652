"""The backward pass in plain floats, for one duration table and one weight per pair of states.

It is the forward pass in reverse time, on the forward pass's scale (Rabiner 1989). Underflow
shows as posterior mass that fails to reach the first step, and the caller then redoes the
sequence with `backward_extended`. A time block is the `rows` steps before step `high`.
"""

from typing import NamedTuple

import numpy as np

from pymc_nshmm.kernels.fast.convolution import TIME_BLOCK, correlate
from pymc_nshmm.kernels.fast.counts import Counts
from pymc_nshmm.kernels.fast.durations import PMF, RESIDUAL, SURVIVAL
from pymc_nshmm.kernels.fast.matvec import load_floats, load_row, matvec, pack_weights, store_row
from pymc_nshmm.kernels.fast.messages import Messages
from pymc_nshmm.kernels.fast.padding import aligned_zeros, round_up_to_simd
from pymc_nshmm.kernels.fast.parameters import group_at
from pymc_nshmm.kernels.fast.pruning import NEGLIGIBLE
from pymc_nshmm.kernels.fast.tables import Tables
from pymc_nshmm.kernels.fast.wide import TINY, from_float, times, to_float
from pymc_nshmm.kernels.fast.window import (
    NO_EPOCH,
    Window,
    advance,
    age_window,
    merge_block,
    new_window,
    older_at,
    open_window,
    start_epoch,
    sum_older,
    worth_an_epoch,
)
from pymc_nshmm.kernels.jit import inlined, maker, stage
from pymc_nshmm.upstream.simd import (
    SIMD_WIDTH,
    Vector,
    greater_mask,
    load,
    load_partial,
    load_splat,
    maximum,
    splat,
    store,
    store_partial,
    where_greater,
)

# Occupancy is what has ended less what has started, so less than this is rounding.
ROUNDING = 1e-14


class ScaledWorkspace(NamedTuple):
    """What the pass reuses from sequence to sequence.

    B is TIME_BLOCK, and row r stands for the block's r-th step from its end. Rows of N states are
    padded to whole vectors. A `future` is the likelihood of the readings still to come, on the
    forward pass's scale, so that forward mass times future is a posterior probability.
    """

    window: Window  # its stays are indexed by their ends, and weighted by the future after them
    packed_weights: np.ndarray  # the weights, transposed
    futures: np.ndarray  # (B + 1, N), of a stay that starts at the step after a row's
    ends: np.ndarray  # (B, N), the forward pass's `end`
    starts: np.ndarray  # (B, N), its `entry` times the emissions from there to the block's end
    spanning: np.ndarray  # (N,), the posterior that a stay goes on past this step
    right_censored: np.ndarray  # (N,), the product of the emissions from here to the last step
    afters: np.ndarray  # (B, N), the future of a stay that ends at a row's step
    live: np.ndarray  # (N,), the number of ends in the window
    near: np.ndarray  # (B, N), by age: the posterior of stays inside a block, over their PMF
    far: np.ndarray  # (N, D + padding), the same for the stays that cross blocks
    sums: np.ndarray  # (B,), scratch


@maker
def new_scaled_workspace(tables: Tables) -> ScaledWorkspace:
    """A zeroed workspace, with its rows of states cut from one aligned allocation."""
    states = tables.stays.shape[1]
    size, room = round_up_to_simd(states), round_up_to_simd(tables.stays.shape[3]) + 2 * TIME_BLOCK
    rows = aligned_zeros((5 * TIME_BLOCK + 3) * size).reshape(5 * TIME_BLOCK + 3, size)
    return ScaledWorkspace(
        new_window(tables),
        pack_weights(tables.weights, np.bool_(True), 0.0),
        rows[4 * TIME_BLOCK + 2 :],
        rows[:TIME_BLOCK],
        rows[TIME_BLOCK : 2 * TIME_BLOCK],
        rows[3 * TIME_BLOCK],
        rows[3 * TIME_BLOCK + 1],
        rows[3 * TIME_BLOCK + 2 : 4 * TIME_BLOCK + 2],
        np.zeros(states, np.int64),
        rows[2 * TIME_BLOCK : 3 * TIME_BLOCK],
        aligned_zeros(states * room).reshape(states, room),
        aligned_zeros(TIME_BLOCK),
    )


@inlined
def _tally_exits(
    tables: Tables, work: ScaledWorkspace, high: int, first: int, rows: int, exits: np.ndarray
) -> None:
    """Add the expected switches after a block's rows from `first` on to `exits`, (G, 1, N, N)."""
    states, size = exits.shape[2], work.ends.shape[1]
    while first < rows:
        g, last = group_at(exits, tables.group, high - first), first + 1
        while last < rows and group_at(exits, tables.group, high - last) == g:
            last += 1
        for i in range(states):
            for j in range(0, states, SIMD_WIDTH):
                total, at = splat(0.0), (g * states + i) * states + j
                for row in range(first, last):
                    future = load(work.futures, row * size + j)
                    total += load_splat(work.ends, row * size + i) * future
                total = total * load_partial(tables.weights, at, states - j, 0.0)
                total = total + load_partial(exits, at, states - j, 0.0)
                store_partial(exits, at, states - j, total)
        first = last


@inlined
def _tally_older(
    tables: Tables,
    work: ScaledWorkspace,
    g: int,
    state: int,
    rows: int,
    passed: int,
    counts: np.ndarray,
) -> None:
    """Count the stays that start in a block and end after it; `passed` steps follow the block.

    Right-censored stays go to `counts`, (G, N, 3, D), and complete ones to `work.far`.
    """
    w, live = work.window, round_up_to_simd(work.live[state])
    for row in range(TIME_BLOCK):
        work.sums[TIME_BLOCK - 1 - row] = work.starts[row, state] if row < rows else 0.0
    for column in range(passed, min(passed + rows, counts.shape[3])):
        mass = work.sums[TIME_BLOCK - 1 - (column - passed)] * work.right_censored[state]
        survival = tables.padded[g, state, SURVIVAL, TIME_BLOCK + column]
        counts[g, state, SURVIVAL, column] += mass * survival
    if live:
        at, far_at = older_at(w, state), state * work.far.shape[1]
        for r in range(0, TIME_BLOCK, SIMD_WIDTH):
            store(w.older, at - TIME_BLOCK + r, 0.0)
            store(w.older, at + live + r, 0.0)
            store(w.older, at + live + TIME_BLOCK + r, 0.0)
        for column in range(0, live + TIME_BLOCK, TIME_BLOCK):
            low, high = correlate(work.sums, 0, TIME_BLOCK, w.older, at - TIME_BLOCK + column)
            into = far_at + column
            store(work.far, into, load(work.far, into) + low)
            store(work.far, into + SIMD_WIDTH, load(work.far, into + SIMD_WIDTH) + high)


@inlined
def _open_block(tables: Tables, work: ScaledWorkspace, g: int, passed: int, tally: bool) -> None:
    """Sum, for each step of the coming block, the futures of stays that end after the block.

    Those include the right-censored stay, which lasts for all `passed` later steps.
    """
    for i in range(work.live.size):
        if not tally and worth_an_epoch(work.window, i, work.live[i]):
            start_epoch(tables, work.window, g, i, work.live[i], 1)
        sum_older(tables, work.window, g, i, PMF, work.live[i], work.sums)
        state_block, lane = work.window.state_blocks[i // SIMD_WIDTH], np.uint64(i % SIMD_WIDTH)
        state_block.scale[lane] = 1.0
        longest = min(passed + TIME_BLOCK, tables.reach[g, i], tables.stays.shape[3])
        for column in range(passed, longest):
            survival = tables.padded[g, i, SURVIVAL, TIME_BLOCK + column]
            row = np.uint64(column - passed)
            state_block.ahead[PMF, row, lane] += work.right_censored[i] * survival


@inlined
def _close_block(tables: Tables, m: Messages, work: ScaledWorkspace, g: int, low: int) -> None:
    """Move a block's ends into the window, and drop those that no longer matter.

    An end is dropped if no stay from before `low` reaches it, or its posterior is negligible.
    """
    w = work.window
    age_window(tables, w)
    for i in range(work.live.size):
        state_block, lane = w.state_blocks[i // SIMD_WIDTH], np.uint64(i % SIMD_WIDTH)
        merge_block(w, i, work.live[i], False)
        work.right_censored[i] *= state_block.scale[lane]
        if work.right_censored[i] <= NEGLIGIBLE:
            work.right_censored[i] = 0.0
        # No forward mass exceeds 1, so the window bounds the posterior of each end.
        live = min(work.live[i] + TIME_BLOCK, round_up_to_simd(tables.stays.shape[3]))
        at = older_at(w, i)
        while (
            live
            and w.epochs[i].younger == NO_EPOCH
            and (
                m.oldest[low + live - SIMD_WIDTH, i] >= low
                or not greater_mask(load(w.older, at + live - SIMD_WIDTH), NEGLIGIBLE)
            )
        ):
            live -= SIMD_WIDTH
        work.live[i] = live


@inlined
def _collect_stays(
    tables: Tables, work: ScaledWorkspace, g: int, state: int, steps: int, counts: np.ndarray
) -> None:
    """Move a sequence's `near` and `far` sums of one state into `counts`, (G, N, 3, D)."""
    for d in range(TIME_BLOCK):
        work.far[state, d] += work.near[d, state]
        work.near[d, state] = 0.0
    for d in range(min(steps, counts.shape[3])):
        mass = tables.padded[g, state, PMF, TIME_BLOCK + d]
        counts[g, state, PMF, d] += work.far[state, d] * mass
    for d in range(min(steps + 2 * TIME_BLOCK, work.far.shape[1])):
        work.far[state, d] = 0.0


@stage
def _end_first_stay(
    tables: Tables,
    m: Messages,
    work: ScaledWorkspace,
    sequence: int,
    high: int,
    rows: int,
    counts: Counts,
) -> float:
    """Count the ongoing first stays that end in a block, and return their posterior."""
    start, stop = tables.bounds[sequence], tables.bounds[sequence + 1]
    g, total_mass = group_at(tables.stays, tables.group, start), 0.0
    for step in range(high - rows, min(high, start + tables.stays.shape[3])):
        kind = RESIDUAL if step + 1 == stop else SURVIVAL
        for i in range(work.live.size):
            mass = times(m.first[step, i], tables.stays[g, i, kind, step - start])
            after = 1.0 if step + 1 == stop else from_float(work.afters[high - 1 - step, i])
            share = to_float(times(times(mass, m.emissions[step, i]), after))
            counts.stays[g, i, kind, step - start] += share
            counts.stays[g, i, RESIDUAL, 0] -= share
            counts.initial[group_at(counts.initial, tables.group, start), i] += share
            total_mass += share
    return total_mass


@inlined
def _future_after(
    tables: Tables, work: ScaledWorkspace, step: int, row: int, k: int, n_state_blocks: int
) -> Vector:
    """The future of a stay that ends at `step`, for state block `k`: weights times futures."""
    g = group_at(work.packed_weights, tables.group, step + 1)
    return matvec(work.futures, row * n_state_blocks * SIMD_WIDTH, work.packed_weights, g, k)


@inlined
def _run_markov(
    tables: Tables,
    m: Messages,
    work: ScaledWorkspace,
    high: int,
    rows: int,
    stop: int,
    occupancy: np.ndarray,
    n_state_blocks: int,
) -> None:
    """Fill one time block of `occupancy`, (T, N), for a plain HMM."""
    for row in range(rows):
        step = high - 1 - row
        for k in range(n_state_blocks):
            entry, emission = load_floats(m.entry, step, k), load_floats(m.emissions, step, k)
            end, at = entry * emission, (row * n_state_blocks + k) * SIMD_WIDTH
            if step + 1 < stop:
                after = _future_after(tables, work, step, row, k, n_state_blocks)
            else:
                after = splat(1.0)
            emission = where_greater(end, TINY, emission, 0.0)
            store_row(occupancy, step, k, after * (entry * emission))
            store(work.futures, at + n_state_blocks * SIMD_WIDTH, maximum(after * emission, TINY))
            store(work.ends, at, end)


@inlined
def _run_semi_markov(
    tables: Tables,
    m: Messages,
    work: ScaledWorkspace,
    high: int,
    rows: int,
    stop: int,
    occupancy: np.ndarray,
    tally: bool,
    n_state_blocks: int,
) -> None:
    """Fill one time block of `occupancy`, (T, N), for a chain with explicit durations.

    Going back, a state's occupancy gains the stays that end and loses those that start. The
    sequence's last stay is not in the window, but in `work.right_censored`.
    """
    for row in range(rows):
        step = high - 1 - row
        for k in range(n_state_blocks):
            entry, emission = load_floats(m.entry, step, k), load_floats(m.emissions, step, k)
            end, state_block = load_floats(m.end, step, k), work.window.state_blocks[k]
            at = (row * n_state_blocks + k) * SIMD_WIDTH
            if step + 1 < stop:
                after = _future_after(tables, work, step, row, k, n_state_blocks)
            else:
                after = splat(0.0)
            after = where_greater(end, 0.0, after, 0.0)
            future = advance(state_block, row, after, emission)
            future = future * where_greater(entry, 0.0, emission, 0.0)
            store(work.futures, at + n_state_blocks * SIMD_WIDTH, future)
            occupied = load(work.spanning, k * SIMD_WIDTH) + end * after
            # Only a true zero rules a state out: an ongoing first stay may span a wide emission.
            wide = load_row(m.emissions, step, k, 0.0)
            is_possible = maximum(wide, wide * -1.0)
            store_row(occupancy, step, k, where_greater(is_possible, 0.0, occupied, 0.0))
            occupied = occupied - entry * future
            store(work.spanning, k * SIMD_WIDTH, where_greater(occupied, ROUNDING, occupied, 0.0))
            store(work.afters, at, after)
            if tally:
                store(work.ends, at, end)
                store(work.starts, at, entry * load(state_block.scale, 0))
                for age in range(row + 1):
                    mass = load(state_block.recent, (row - age) * SIMD_WIDTH)
                    column = (age * n_state_blocks + k) * SIMD_WIDTH
                    store(work.near, column, load(work.near, column) + entry * mass)


@stage
def backward_scaled(
    tables: Tables,
    m: Messages,
    work: ScaledWorkspace,
    sequence: int,
    tally: bool,
    counts: Counts,
    occupancy: np.ndarray,
) -> float:
    """Fill a sequence's rows of `occupancy`, (T, N), and with `tally` add to `counts`.

    Returns the posterior mass that reached the first step, which is 1 unless floats lost some.
    """
    start, stop = max(tables.bounds[sequence], 0), tables.bounds[sequence + 1]
    g = group_at(tables.stays, tables.group, start)
    n_state_blocks = work.packed_weights.shape[1]
    total_mass = 0.0
    if not tables.markov:
        open_window(tables, work.window, g)
        for i in range(work.live.size):
            work.live[i] = 0
            work.right_censored[i] = 1.0 if m.end[stop - 1, i] > 0 else 0.0
            work.spanning[i] = max(m.end[stop - 1, i], 0.0)
    for high in range(stop, start, -TIME_BLOCK):
        rows = min(TIME_BLOCK, high - start)
        if tables.markov:
            if n_state_blocks == 1:
                _run_markov(tables, m, work, high, rows, stop, occupancy, 1)
            else:
                _run_markov(tables, m, work, high, rows, stop, occupancy, n_state_blocks)
        else:
            _open_block(tables, work, g, stop - high, tally)
            if n_state_blocks == 1:
                _run_semi_markov(tables, m, work, high, rows, stop, occupancy, tally, 1)
            else:
                _run_semi_markov(
                    tables, m, work, high, rows, stop, occupancy, tally, n_state_blocks
                )
            if tables.ongoing:
                total_mass += _end_first_stay(tables, m, work, sequence, high, rows, counts)
            if tally:
                for i in range(work.live.size):
                    _tally_older(tables, work, g, i, rows, stop - high, counts.stays)
            if high - rows > start:
                _close_block(tables, m, work, g, high - rows)
        if tally:
            first_row = 1 if high == stop else 0  # no switch follows the last step
            _tally_exits(tables, work, high, first_row, rows, counts.weights)
        for k in range(n_state_blocks):
            future = load(work.futures, (rows * n_state_blocks + k) * SIMD_WIDTH)
            store(work.futures, k * SIMD_WIDTH, future)

    for i in range(work.live.size):
        began = max(m.entry[start, i], 0.0) * work.futures[0, i]
        counts.initial[group_at(counts.initial, tables.group, start), i] += began
        total_mass += began
        if tally and not tables.markov:
            _collect_stays(tables, work, g, i, stop - start, counts.stays)
    return total_mass
