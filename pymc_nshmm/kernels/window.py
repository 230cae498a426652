"""Sums over the ages of a state's live stays, as plain floats that vectorise.

A bound shows when underflow may have taken something that matters. That one sum is then redone
from the messages, in wide numbers.
"""

from typing import Any, NamedTuple

import numpy as np

from pymc_nshmm.kernels.durations import SURVIVAL
from pymc_nshmm.kernels.jit import inlined, loop
from pymc_nshmm.kernels.messages import (
    Messages,
    Stays,
    sum_listed,
    with_first_stay,
)
from pymc_nshmm.kernels.parameters import NO_CAP, group_at
from pymc_nshmm.kernels.tables import BLOCK, Tables, one_table
from pymc_nshmm.kernels.vectors import accumulate
from pymc_nshmm.kernels.wide import (
    TRUSTED,
    less,
    times,
)

FIRST_WIDTH = 128


# One record per state, so that the inner loop follows one pointer.
STATE = np.dtype(
    [
        ("scale", "f8"),
        ("doubt", "f8"),  # times TINY, a bound on what underflow took from a sum
        ("oldest", "i8"),  # the earliest start that the last pruning kept
        ("span", "i8"),  # the most stays that can be live
        ("block", "i8"),  # the step at which `ahead` was summed
        ("due", "i8"),  # the step after which to prune again
        ("newest", "f8", (1,)),  # the entry of this step
        ("ahead", "f8", (2, BLOCK)),  # the sums at the block's steps, under PMF and SURVIVAL
        ("head", "f8", (2, 2 * BLOCK)),  # the first columns of those two rows of `padded`
    ]
)


class Window(NamedTuple):
    """Each state's live stays as plain floats, which share one lazy scale."""

    entries: np.ndarray  # (N, longest sequence), each over the scale at its start
    states: np.ndarray  # (N,) of STATE
    ending: np.ndarray  # (N,)
    best: np.ndarray  # (G,), room for pruning


@loop
def start_block(tables: Tables, m: Messages, w: Window, start: int, step: int, state: int) -> None:
    g, own = group_at(tables.stays, tables.group, start), w.states[state]
    entries = w.entries[state, m.oldest[step, state] - start : step - start]
    for kind in range(2 if m.predicted.shape[0] else 1):
        own.ahead[kind, :] = 0.0
        accumulate(own.ahead[kind], entries, tables.padded[g, state, kind], BLOCK + entries.size)
    own.block = step


@inlined
def add_entry(own: Any, entry: float, inside: int, kind: int) -> float:
    """Add the newest stay to the block's sums, and return this step's."""
    mass = own.ahead[kind, np.uint64(inside)] + entry * own.head[kind, BLOCK]
    own.newest[0] = entry
    accumulate(own.ahead[kind], own.newest, own.head[kind], BLOCK - inside)
    return mass


@inlined
def state_mass(
    tables: Tables,
    m: Messages,
    stays: Stays,
    own: Any,
    plain: float,
    start: int,
    step: int,
    state: int,
    kind: int,
) -> float:
    """The wide mass that ends, or is cut off, at a step before its reading, given its float sum."""
    if not plain > TRUSTED * own.doubt:
        return sum_listed(tables, m, stays, start, step, state, kind == SURVIVAL)
    mass = times(plain, own.scale)
    if tables.ongoing:
        return with_first_stay(tables, m, stays, start, step, state, kind, mass)
    return mass


@inlined
def _next_pruning(span: int, width: int, step: int, live: int) -> int:
    """When the live stays have doubled, or sooner if they would run off the table."""
    if span <= FIRST_WIDTH and span <= width:
        return NO_CAP
    return step + min(live + FIRST_WIDTH, width - live if span > width else NO_CAP)


@loop
def refresh(
    tables: Tables, m: Messages, w: Window, start: int, step: int, state: int, negligible: float
) -> bool:
    """Reset a state's scale from the wide messages, and drop stays that can no longer matter.

    False if those that remain are about to outgrow the table.
    """
    own, classes, width = w.states[state], tables.weights.shape[1], tables.stays.shape[3]
    run, doubt, oldest = 1.0, 1.0, step + 1
    for begin in range(step, m.oldest[step, state] - 1, -1):
        run = times(run, m.emissions[begin, state])
        mass = times(m.entry[begin, state], run)
        g, age = group_at(tables.stays, tables.group, begin), step - begin + 1
        w.entries[state, begin - start] = max(mass, 0.0)
        doubt += np.inf if -1 < mass < 0 else max(mass, 0.0)
        if mass != 0 and age < tables.reach[g, state]:
            weighed = times(mass, tables.envelope[g, state, age - 1])
            if not less(weighed, w.best[g]):
                oldest = begin
                bar = times(weighed, negligible)
                if age >= classes and less(w.best[g], bar):
                    w.best[g] = bar
    for begin in range(m.oldest[step, state] if w.best.size > 1 else step, step + 1):
        w.best[group_at(tables.stays, tables.group, begin)] = 0.0
    live = step + 1 - oldest
    own.oldest, own.scale, own.doubt, own.block = oldest, 1.0, doubt, step + 1 - BLOCK
    own.due = _next_pruning(own.span, width, step, live)
    return own.span <= width or 4 * live <= 3 * width


@loop
def start_sequence(tables: Tables, m: Messages, w: Window, start: int, stop: int) -> bool:
    """True if one table serves all its stays, so that they can be summed as floats."""
    g, width = group_at(tables.stays, tables.group, start), tables.stays.shape[3]
    shared = one_table(tables, start, stop)
    for i in range(m.entry.shape[1]):
        initial, own = tables.initial[group_at(tables.initial, tables.group, start), i], w.states[i]
        m.entry[start, i] = 0.0 if tables.ongoing else initial
        if tables.ongoing:
            m.first[start, i] = initial
        own.span = tables.reach[g, i]
        for reach in tables.reach[: 0 if shared else tables.reach.shape[0], i]:
            own.span = max(own.span, reach)
        own.span = min(own.span, stop - start)
        own.scale, own.doubt, own.oldest, own.block = 1.0, 0.0, start, start - BLOCK
        own.due = _next_pruning(own.span, width, start - 1, 0)
        for kind in range(0 if tables.markov else 2):
            for j in range(2 * BLOCK):
                own.head[kind, j] = tables.padded[g, i, kind, j]
    return shared
