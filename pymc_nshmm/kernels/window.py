"""Sums over the ages of live stays, in plain floats, for a pass in either direction.

Steps are taken in blocks. Stays that began in the block are summed step by step, with one state
in each lane. Older ones are summed once per block, with one step in each lane. Masses are rounded
up to TINY, so that none is denormal, and each bounds its true value.
"""

from typing import Any, NamedTuple

import numpy as np

from pymc_nshmm.kernels.durations import PMF, SURVIVAL
from pymc_nshmm.kernels.jit import inlined, inner, maker
from pymc_nshmm.kernels.lanes import (
    LANES,
    Lanes,
    aligned_zeros,
    broadcast,
    larger,
    load,
    spread,
    store,
    whole_lanes,
)
from pymc_nshmm.kernels.tables import BLOCK, Tables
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


class Window(NamedTuple):
    panels: np.ndarray  # of PANEL
    older: np.ndarray  # (N, room), from `youngest` on: the masses of stays of age 1, 2, ...
    youngest: np.ndarray  # (1,)


@maker
def new_window(tables: Tables) -> Window:
    states = tables.stays.shape[1]
    panels = aligned_zeros(whole_lanes(states) // LANES * PANEL_FLOATS).view(PANEL)
    room = 2 * whole_lanes(tables.stays.shape[3]) + 8 * BLOCK
    return Window(panels, aligned_zeros(states * room).reshape(states, room), np.zeros(1, np.int64))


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


@inner
def open_window(tables: Tables, w: Window, g: int) -> None:
    w.youngest[0] = _restart(tables, w)
    for i in range(w.older.shape[0]):
        panel, lane = w.panels[i // LANES], np.uint64(i % LANES)
        panel.scale[lane] = 1.0
        for age in range(BLOCK):
            panel.head[PMF, age, lane] = tables.padded[g, i, PMF, BLOCK + age]
            panel.head[SURVIVAL, age, lane] = tables.padded[g, i, SURVIVAL, BLOCK + age]


@inlined
def _add_row(
    series: tuple[Lanes, Lanes, Lanes], weights: np.ndarray, row: int, values: np.ndarray, at: int
) -> tuple[Lanes, Lanes, Lanes]:
    """A series is two sums, and the values at `at`."""
    weight, following = broadcast(weights, row), load(values, at + LANES)
    return series[0] + weight * series[2], series[1] + weight * following, following


@inlined
def slide(
    weights: np.ndarray, first: int, count: int, values: np.ndarray, at: int
) -> tuple[Lanes, Lanes]:
    """For each k below BLOCK, the sum over r of weights[first + r] * values[at + r + k].

    `count` is a multiple of LANES.
    """
    a = b = c = d = spread(0.0), spread(0.0), spread(0.0)
    # Rows LANES apart share a load. Four such series at once keep the processor from waiting.
    for phase in range(0, LANES, 4):
        a, b = (a[0], a[1], load(values, at + phase)), (b[0], b[1], load(values, at + phase + 1))
        c = c[0], c[1], load(values, at + phase + 2)
        d = d[0], d[1], load(values, at + phase + 3)
        r = phase
        while r < count:
            a = _add_row(a, weights, first + r, values, at + r)
            b = _add_row(b, weights, first + r + 1, values, at + r + 1)
            c = _add_row(c, weights, first + r + 2, values, at + r + 2)
            d = _add_row(d, weights, first + r + 3, values, at + r + 3)
            r += LANES
    return (a[0] + b[0]) + (c[0] + d[0]), (a[1] + b[1]) + (c[1] + d[1])


@inlined
def look_ahead(
    tables: Tables, w: Window, g: int, state: int, kind: int, live: int, sums: np.ndarray
) -> None:
    """Sum a state's older stays for each step of the coming block. `sums` is room to work in."""
    at = table_at(tables, g, state, kind) + 1
    low, high = slide(w.older, older_at(w, state), whole_lanes(live), tables.padded, at)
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


@inner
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
def carry(w: Window, state: int, live: int) -> None:
    """After `make_room`, put a block's stays in front of the `live` older ones, and scale those."""
    panel, lane = w.panels[state // LANES], np.uint64(state % LANES)
    youngest, at = np.uint64(w.youngest[0]), older_at(w, state) + BLOCK
    for age in range(BLOCK):
        w.older[np.uint64(state), youngest + np.uint64(age)] = panel.recent[BLOCK - 1 - age, lane]
    scale = panel.scale[lane]
    for r in range(0, live, LANES):
        store(w.older, at + r, larger(load(w.older, at + r) * scale, TINY))
