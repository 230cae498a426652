"""Sums over the ages of live stays, in plain floats, for a pass in either direction.

Steps are taken in blocks. Stays that began in the block are summed step by step, with one state
in each lane. Older ones are summed once per block, with one step in each lane. Where those are
many, they are frozen, and summed once for an epoch of several blocks. Masses are rounded
up to TINY, so that none is denormal, and each bounds its true value.
"""

from typing import Any, NamedTuple

import numpy as np

from pymc_nshmm.kernels.convolution import (
    BLOCK,
    EPOCH,
    LONG,
    UNTRIED,
    Fits,
    new_fits,
    slide,
    sum_epoch,
)
from pymc_nshmm.kernels.durations import PMF, SURVIVAL
from pymc_nshmm.kernels.jit import inlined, loop, maker, stage
from pymc_nshmm.kernels.lanes import (
    LANES,
    Lanes,
    aligned_zeros,
    larger,
    largest,
    load,
    spread,
    store,
    summed,
    whole_lanes,
)
from pymc_nshmm.kernels.tables import Tables
from pymc_nshmm.kernels.wide import TINY

FIRST_WIDTH = 128

# One record for each LANES states, so that the inner loop follows one pointer.
PANEL = np.dtype(
    [
        ("recent", "f8", (BLOCK, LANES)),  # the stays that began in this block
        ("ahead", "f8", (2, BLOCK, LANES)),  # the older ones' sums, under PMF and SURVIVAL
        ("head", "f8", (2, BLOCK, LANES)),  # the first columns of those two rows of the table
        ("scale", "f8", (LANES,)),  # what the older ones have yet to be multiplied by
    ]
)
PANEL_FLOATS = PANEL.itemsize // 8

FROZEN = np.dtype(
    [
        ("younger", "i8"),  # the older stays in front of the frozen ones; THAWED if there are none
        ("scale", "f8"),  # what the frozen ones have yet to be multiplied by
        ("held", "f8"),  # their sum under SURVIVAL when they were frozen, which only falls
        ("peak", "f8"),  # the largest of them
        ("ahead", "f8", (2, EPOCH)),
    ]
)
THAWED = 2**62


class Window(NamedTuple):
    panels: np.ndarray  # of PANEL
    older: np.ndarray  # (N, room), from `youngest` on: the masses of stays of age 1, 2, ...
    youngest: np.ndarray  # (1,)
    frozen: np.ndarray  # (N,) of FROZEN
    fits: Fits
    group: np.ndarray  # (1,), whose tables the window has read


@maker
def new_window(tables: Tables) -> Window:
    states = tables.stays.shape[1]
    panels = aligned_zeros(whole_lanes(states) // LANES * PANEL_FLOATS).view(PANEL)
    room = 2 * whole_lanes(tables.stays.shape[3]) + 8 * BLOCK
    older, marks = aligned_zeros(states * room).reshape(states, room), np.full(2, -1)
    fits = new_fits(2 * states, tables.stays.shape[3])
    return Window(panels, older, marks[:1], np.empty(states, FROZEN), fits, marks[1:])


@inlined
def older_at(w: Window, state: int) -> int:
    return state * w.older.shape[1] + w.youngest[0]


@inlined
def table_at(tables: Tables, g: int, state: int, kind: int) -> int:
    """The position in `padded` of a stay of one step."""
    shape = tables.padded.shape
    return ((g * shape[1] + state) * shape[2] + kind) * shape[3] + BLOCK


@inlined
def _restart(tables: Tables, w: Window) -> int:
    return w.older.shape[1] - whole_lanes(tables.stays.shape[3]) - 3 * BLOCK


@loop
def open_window(tables: Tables, w: Window, g: int) -> None:
    w.youngest[0] = _restart(tables, w)
    for i in range(w.older.shape[0]):
        panel, lane = w.panels[i // LANES], np.uint64(i % LANES)
        panel.scale[lane], w.frozen[i].younger = 1.0, THAWED
        for age in range(0 if w.group[0] == g else BLOCK):
            panel.head[PMF, age, lane] = tables.padded[g, i, PMF, BLOCK + age]
            panel.head[SURVIVAL, age, lane] = tables.padded[g, i, SURVIVAL, BLOCK + age]
    if w.group[0] != g:
        w.group[0], w.fits.verdicts[:] = g, UNTRIED


@stage
def freeze(tables: Tables, w: Window, g: int, state: int, live: int, kinds: int) -> None:
    """Sum a state's `live` older stays for an epoch, under the first `kinds` rows of the table."""
    own, rows = w.frozen[state], w.older[state, w.youngest[0] :]
    for kind in range(kinds):
        table = tables.padded[g, state, kind, BLOCK + 1 :]
        sum_epoch(rows, live, table, w.fits, 2 * state + kind, own.ahead[kind])
    peak = held = spread(0.0)
    for r in range(0, live, LANES):
        peak = larger(load(rows, r), peak)
        held += load(rows, r) * load(tables.padded, table_at(tables, g, state, SURVIVAL) + r)
    own.younger, own.scale, own.held, own.peak = 0, 1.0, summed(held), largest(peak)


@inlined
def worth_freezing(w: Window, state: int, live: int) -> bool:
    return live > LONG and w.frozen[state].younger == THAWED


@inlined
def look_ahead(
    tables: Tables, w: Window, g: int, state: int, kind: int, live: int, sums: np.ndarray
) -> None:
    """Sum a state's older stays for each step of the coming block. `sums` is room to work in."""
    at, own = table_at(tables, g, state, kind) + 1, w.frozen[state]
    count = min(whole_lanes(live), own.younger)
    low, high = slide(w.older, older_at(w, state), count, tables.padded, at)
    if own.younger != THAWED:
        low += load(own.ahead, kind * EPOCH + own.younger) * own.scale
        high += load(own.ahead, kind * EPOCH + own.younger + LANES) * own.scale
    store(sums, 0, larger(low, TINY))
    store(sums, LANES, larger(high, TINY))
    panel, lane = w.panels[state // LANES], np.uint64(state % LANES)
    for inside in range(BLOCK):
        panel.ahead[kind, inside, lane] = sums[inside]


@inlined
def held(panel: Any, inside: int, entry: Lanes) -> Lanes:
    """The mass of all stays at a step of the block, before `advance` takes its reading."""
    head = SURVIVAL * BLOCK
    total = load(panel.ahead, (head + inside) * LANES) * load(panel.scale, 0)
    for k in range(inside):
        total += load(panel.recent, k * LANES) * load(panel.head, (head + inside - k) * LANES)
    return total + entry * load(panel.head, head * LANES)


@inlined
def advance(panel: Any, inside: int, entry: Lanes, emission: Lanes) -> Lanes:
    """Start stays at a step of the block, and take its reading. Return what ends, before that."""
    scale, emission = load(panel.scale, 0), larger(emission, TINY)
    total = load(panel.ahead, inside * LANES) * scale
    store(panel.scale, 0, larger(scale * emission, TINY))
    for k in range(inside):
        mass = load(panel.recent, k * LANES)
        total += mass * load(panel.head, (inside - k) * LANES)
        store(panel.recent, k * LANES, larger(mass * emission, TINY))
    store(panel.recent, inside * LANES, larger(entry * emission, TINY))
    return total + entry * load(panel.head, 0)


@loop
def make_room(tables: Tables, w: Window) -> None:
    """Age every older stay by a block."""
    youngest, restart = w.youngest[0], _restart(tables, w)
    if youngest < 2 * BLOCK:
        for i in range(w.older.shape[0]):
            row = i * w.older.shape[1]
            for r in range(0, tables.stays.shape[3], LANES):
                store(w.older, row + restart + r, load(w.older, row + youngest + r))
        youngest = restart
    w.youngest[0] = youngest - BLOCK


@inlined
def _scale(older: np.ndarray, start: int, stop: int, scale: float) -> None:
    for at in range(start, stop, LANES):
        store(older, at, larger(load(older, at) * scale, TINY))


@inlined
def carry(w: Window, state: int, live: int, thaw: bool) -> None:
    """After `make_room`, put a block's stays in front of the `live` older ones, and scale those."""
    panel, lane, own = w.panels[state // LANES], np.uint64(state % LANES), w.frozen[state]
    youngest, at = np.uint64(w.youngest[0]), older_at(w, state) + BLOCK
    for age in range(BLOCK):
        w.older[np.uint64(state), youngest + np.uint64(age)] = panel.recent[BLOCK - 1 - age, lane]
    _scale(w.older, at, at + min(live, own.younger), panel.scale[lane])
    if own.younger != THAWED:
        own.scale = max(own.scale * panel.scale[lane], TINY)
        if thaw or own.younger + BLOCK == EPOCH:
            _scale(w.older, at + own.younger, at + live, own.scale)
            own.younger = THAWED
        else:
            own.younger += BLOCK
