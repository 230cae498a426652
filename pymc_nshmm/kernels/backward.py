"""The backward pass in plain floats, for one duration table and one weight per pair of states.

It is the forward pass in reverse time. Underflow shows as posterior mass that fails to reach the
first step, and the caller then redoes the sequence in wide numbers.
"""

from typing import NamedTuple

import numpy as np

from pymc_nshmm.kernels.convolution import BLOCK, slide
from pymc_nshmm.kernels.counts import Counts
from pymc_nshmm.kernels.durations import PMF, RESIDUAL, SURVIVAL
from pymc_nshmm.kernels.jit import inlined, maker, stage
from pymc_nshmm.kernels.lanes import (
    LANES,
    Lanes,
    above,
    aligned_zeros,
    broadcast,
    larger,
    load,
    load_some,
    spread,
    store,
    store_some,
    where_above,
    whole_lanes,
)
from pymc_nshmm.kernels.messages import Messages
from pymc_nshmm.kernels.mixing import floats_at, lay_out_weights, mix, put
from pymc_nshmm.kernels.parameters import group_at
from pymc_nshmm.kernels.pruning import NEGLIGIBLE
from pymc_nshmm.kernels.tables import Tables
from pymc_nshmm.kernels.wide import TINY, from_float, times, to_float
from pymc_nshmm.kernels.window import (
    THAWED,
    Window,
    advance,
    carry,
    freeze,
    look_ahead,
    make_room,
    new_window,
    older_at,
    open_window,
    worth_freezing,
)

# Occupancy is what has ended less what has started, so less than this is rounding.
ROUNDING = 1e-14


class Back(NamedTuple):
    """Rows of states are padded to whole lanes. A block's rows run backwards in time."""

    window: Window  # its stays are named by their ends, and weighed by the future after them
    laid: np.ndarray  # the weights, transposed
    futures: np.ndarray  # (BLOCK + 1, N), of a stay that starts at the step after a row's
    ends: np.ndarray  # (BLOCK, N), the forward pass's
    starts: np.ndarray  # (BLOCK, N), the forward pass's entries times the rest of the block
    spanning: np.ndarray  # (N,), the posterior that a stay goes on past this step
    cut_off: np.ndarray  # (N,), the readings from here to the last step
    afters: np.ndarray  # (BLOCK, N), the future of a stay that ends at a row's step
    live: np.ndarray  # (N,), ends in the window
    near: np.ndarray  # (BLOCK, N), by age: the posterior of stays inside a block, over their PMF
    far: np.ndarray  # (N, room), the same for the other stays
    sums: np.ndarray


@maker
def new_back(tables: Tables) -> Back:
    states = tables.stays.shape[1]
    size, room = whole_lanes(states), whole_lanes(tables.stays.shape[3]) + 2 * BLOCK
    rows = aligned_zeros((5 * BLOCK + 3) * size).reshape(5 * BLOCK + 3, size)
    return Back(
        new_window(tables),
        lay_out_weights(tables.weights, np.bool_(True), 0.0),
        rows[4 * BLOCK + 2 :],
        rows[:BLOCK],
        rows[BLOCK : 2 * BLOCK],
        rows[3 * BLOCK],
        rows[3 * BLOCK + 1],
        rows[3 * BLOCK + 2 : 4 * BLOCK + 2],
        np.zeros(states, np.int64),
        rows[2 * BLOCK : 3 * BLOCK],
        aligned_zeros(states * room).reshape(states, room),
        aligned_zeros(BLOCK),
    )


@inlined
def _tally_exits(
    tables: Tables, b: Back, high: int, first: int, rows: int, exits: np.ndarray
) -> None:
    """Count the switches after a block's rows, from `first` on."""
    states, size = exits.shape[2], b.ends.shape[1]
    while first < rows:
        g, last = group_at(exits, tables.group, high - first), first + 1
        while last < rows and group_at(exits, tables.group, high - last) == g:
            last += 1
        for i in range(states):
            for j in range(0, states, LANES):
                total, at = spread(0.0), (g * states + i) * states + j
                for row in range(first, last):
                    total += broadcast(b.ends, row * size + i) * load(b.futures, row * size + j)
                total = total * load_some(tables.weights, at, states - j, 0.0)
                store_some(exits, at, states - j, total + load_some(exits, at, states - j, 0.0))
        first = last


@inlined
def _tally_older(
    tables: Tables, b: Back, g: int, state: int, rows: int, passed: int, counts: np.ndarray
) -> None:
    """Count the stays that start in a block and end after it. `passed` steps follow the block."""
    w, live = b.window, whole_lanes(b.live[state])
    for row in range(BLOCK):
        b.sums[BLOCK - 1 - row] = b.starts[row, state] if row < rows else 0.0
    for column in range(passed, min(passed + rows, counts.shape[3])):
        mass = b.sums[BLOCK - 1 - (column - passed)] * b.cut_off[state]
        counts[g, state, SURVIVAL, column] += (
            mass * tables.padded[g, state, SURVIVAL, BLOCK + column]
        )
    if live:
        at, tally = older_at(w, state), state * b.far.shape[1]
        for r in range(0, BLOCK, LANES):
            store(w.older, at - BLOCK + r, 0.0)
            store(w.older, at + live + r, 0.0)
            store(w.older, at + live + BLOCK + r, 0.0)
        for column in range(0, live + BLOCK, BLOCK):
            low, high = slide(b.sums, 0, BLOCK, w.older, at - BLOCK + column)
            store(b.far, tally + column, load(b.far, tally + column) + low)
            store(b.far, tally + column + LANES, load(b.far, tally + column + LANES) + high)


@inlined
def _open_block(tables: Tables, b: Back, g: int, passed: int, tally: bool) -> None:
    for i in range(b.live.size):
        if not tally and worth_freezing(b.window, i, b.live[i]):
            freeze(tables, b.window, g, i, b.live[i], 1)
        look_ahead(tables, b.window, g, i, PMF, b.live[i], b.sums)
        panel, lane = b.window.panels[i // LANES], np.uint64(i % LANES)
        panel.scale[lane] = 1.0
        for column in range(passed, min(passed + BLOCK, tables.reach[g, i], tables.stays.shape[3])):
            survival = tables.padded[g, i, SURVIVAL, BLOCK + column]
            panel.ahead[PMF, np.uint64(column - passed), lane] += b.cut_off[i] * survival


@inlined
def _close_block(tables: Tables, m: Messages, b: Back, g: int, low: int) -> None:
    """Keep the ends that a stay from before `low` may reach, and that are not negligible."""
    w = b.window
    make_room(tables, w)
    for i in range(b.live.size):
        panel, lane = w.panels[i // LANES], np.uint64(i % LANES)
        carry(w, i, b.live[i], False)
        b.cut_off[i] *= panel.scale[lane]
        b.cut_off[i] *= b.cut_off[i] > NEGLIGIBLE
        # No forward mass exceeds 1, so the window bounds the posterior of each end.
        live, at = min(b.live[i] + BLOCK, whole_lanes(tables.stays.shape[3])), older_at(w, i)
        while (
            live
            and w.frozen[i].younger == THAWED
            and (
                m.oldest[low + live - LANES, i] >= low
                or not above(load(w.older, at + live - LANES), NEGLIGIBLE)
            )
        ):
            live -= LANES
        b.live[i] = live


@inlined
def _collect_stays(
    tables: Tables, b: Back, g: int, state: int, steps: int, counts: np.ndarray
) -> None:
    """Move a sequence's tallies of one state into the counts."""
    for d in range(BLOCK):
        b.far[state, d] += b.near[d, state]
        b.near[d, state] = 0.0
    for d in range(min(steps, counts.shape[3])):
        counts[g, state, PMF, d] += b.far[state, d] * tables.padded[g, state, PMF, BLOCK + d]
    for d in range(min(steps + 2 * BLOCK, b.far.shape[1])):
        b.far[state, d] = 0.0


@stage
def _end_first_stay(
    tables: Tables, m: Messages, b: Back, sequence: int, high: int, rows: int, counts: Counts
) -> float:
    """Count the ongoing first stays that end in a block, and return their posterior."""
    start, stop = tables.bounds[sequence], tables.bounds[sequence + 1]
    g, placed = group_at(tables.stays, tables.group, start), 0.0
    for step in range(high - rows, min(high, start + tables.stays.shape[3])):
        kind = RESIDUAL if step + 1 == stop else SURVIVAL
        for i in range(b.live.size):
            mass = times(m.first[step, i], tables.stays[g, i, kind, step - start])
            after = 1.0 if step + 1 == stop else from_float(b.afters[high - 1 - step, i])
            share = to_float(times(times(mass, m.emissions[step, i]), after))
            counts.stays[g, i, kind, step - start] += share
            counts.stays[g, i, RESIDUAL, 0] -= share
            counts.initial[group_at(counts.initial, tables.group, start), i] += share
            placed += share
    return placed


@inlined
def _future_after(tables: Tables, b: Back, step: int, row: int, k: int, panels: int) -> Lanes:
    g = group_at(b.laid, tables.group, step + 1)
    return mix(b.futures, row * panels * LANES, b.laid, g, k)


@inlined
def _run_steps(
    tables: Tables,
    m: Messages,
    b: Back,
    high: int,
    rows: int,
    stop: int,
    occupancy: np.ndarray,
    panels: int,
) -> None:
    """One block of a plain HMM."""
    for row in range(rows):
        step = high - 1 - row
        for k in range(panels):
            entry, emission = floats_at(m.entry, step, k), floats_at(m.emissions, step, k)
            end, at = entry * emission, (row * panels + k) * LANES
            after = (
                _future_after(tables, b, step, row, k, panels) if step + 1 < stop else spread(1.0)
            )
            emission = where_above(end, TINY, emission, 0.0)
            put(occupancy, step, k, after * (entry * emission))
            store(b.futures, at + panels * LANES, larger(after * emission, TINY))
            store(b.ends, at, end)


@inlined
def _run_stays(
    tables: Tables,
    m: Messages,
    b: Back,
    high: int,
    rows: int,
    stop: int,
    occupancy: np.ndarray,
    tally: bool,
    panels: int,
) -> None:
    """One block with explicit durations. The last stay is not in the window, but in `cut_off`."""
    for row in range(rows):
        step = high - 1 - row
        for k in range(panels):
            entry, emission = floats_at(m.entry, step, k), floats_at(m.emissions, step, k)
            end, panel = floats_at(m.end, step, k), b.window.panels[k]
            at = (row * panels + k) * LANES
            after = (
                _future_after(tables, b, step, row, k, panels) if step + 1 < stop else spread(0.0)
            )
            after = where_above(end, 0.0, after, 0.0)
            future = advance(panel, row, after, emission) * where_above(entry, 0.0, emission, 0.0)
            store(b.futures, at + panels * LANES, future)
            held = load(b.spanning, k * LANES) + end * after
            put(occupancy, step, k, where_above(emission, 0.0, held, 0.0))
            held = held - entry * future
            store(b.spanning, k * LANES, where_above(held, ROUNDING, held, 0.0))
            store(b.afters, at, after)
            if tally:
                store(b.ends, at, end)
                store(b.starts, at, entry * load(panel.scale, 0))
                for age in range(row + 1):
                    mass = load(panel.recent, (row - age) * LANES)
                    column = (age * panels + k) * LANES
                    store(b.near, column, load(b.near, column) + entry * mass)


@stage
def backward(
    tables: Tables,
    m: Messages,
    b: Back,
    sequence: int,
    tally: bool,
    counts: Counts,
    occupancy: np.ndarray,
) -> float:
    """Fill a sequence's state probabilities, and return the mass that reached its first step."""
    start, stop = max(tables.bounds[sequence], 0), tables.bounds[sequence + 1]
    g, panels, placed = group_at(tables.stays, tables.group, start), b.laid.shape[1], 0.0
    if not tables.markov:
        open_window(tables, b.window, g)
        for i in range(b.live.size):
            b.live[i], b.cut_off[i] = 0, m.end[stop - 1, i] > 0
            b.spanning[i] = max(m.end[stop - 1, i], 0.0)
    for high in range(stop, start, -BLOCK):
        rows = min(BLOCK, high - start)
        if tables.markov:
            if panels == 1:
                _run_steps(tables, m, b, high, rows, stop, occupancy, 1)
            else:
                _run_steps(tables, m, b, high, rows, stop, occupancy, panels)
        else:
            _open_block(tables, b, g, stop - high, tally)
            if panels == 1:
                _run_stays(tables, m, b, high, rows, stop, occupancy, tally, 1)
            else:
                _run_stays(tables, m, b, high, rows, stop, occupancy, tally, panels)
            if tables.ongoing:
                placed += _end_first_stay(tables, m, b, sequence, high, rows, counts)
            for i in range(b.live.size if tally else 0):
                _tally_older(tables, b, g, i, rows, stop - high, counts.stays)
            if high - rows > start:
                _close_block(tables, m, b, g, high - rows)
        if tally:
            _tally_exits(tables, b, high, np.int64(high == stop), rows, counts.weights)
        for k in range(panels):
            store(b.futures, k * LANES, load(b.futures, (rows * panels + k) * LANES))

    for i in range(b.live.size):
        began = max(m.entry[start, i], 0.0) * b.futures[0, i]
        counts.initial[group_at(counts.initial, tables.group, start), i] += began
        placed += began
        if tally and not tables.markov:
            _collect_stays(tables, b, g, i, stop - start, counts.stays)
    return placed
