"""The forward pass with explicit durations.

Sums over stays are taken in floats. One that may have lost something to underflow is redone from
the messages, which are wide numbers.
"""

from typing import NamedTuple

import numpy as np

from pymc_nshmm.kernels.convolution import BLOCK, EPOCH
from pymc_nshmm.kernels.durations import PMF, SURVIVAL
from pymc_nshmm.kernels.entries import enter, enter_by_age
from pymc_nshmm.kernels.jit import inlined, loop, maker, stage
from pymc_nshmm.kernels.lanes import (
    LANES,
    above,
    aligned_zeros,
    first_bits,
    load,
    store,
    whole_lanes,
)
from pymc_nshmm.kernels.log_sums import Logs, new_logs, sum_logs
from pymc_nshmm.kernels.messages import (
    DONE,
    TOO_NARROW,
    Messages,
    Stays,
    first_stay_mass,
    in_reach,
    new_stays,
    rescale,
    sum_listed,
)
from pymc_nshmm.kernels.mixing import floats_at, put
from pymc_nshmm.kernels.parameters import group_at
from pymc_nshmm.kernels.pruning import LIVE, prune_exactly, prune_floats, trusted_above
from pymc_nshmm.kernels.tables import Tables, one_table
from pymc_nshmm.kernels.wide import TINY, plus, times
from pymc_nshmm.kernels.window import (
    FIRST_WIDTH,
    Window,
    advance,
    carry,
    freeze,
    held,
    look_ahead,
    make_room,
    new_window,
    open_window,
    worth_freezing,
)


class Work(NamedTuple):
    window: Window
    logs: Logs
    stays: Stays
    live: np.ndarray  # (N,) of LIVE
    bars: np.ndarray  # by state, the float sums that this block can trust lie above these
    sums: np.ndarray  # room for one block's, or one panel's
    best: np.ndarray  # (G,), room for pruning


@maker
def new_work(tables: Tables) -> Work:
    groups, states = tables.stays.shape[:2]
    return Work(
        new_window(tables),
        new_logs(tables),
        new_stays(tables),
        np.empty(states, LIVE),
        aligned_zeros(whole_lanes(states)),
        aligned_zeros(BLOCK),
        np.zeros(groups),
    )


@loop
def _wide_sum(
    tables: Tables, m: Messages, work: Work, start: int, step: int, state: int, kind: int
) -> float:
    """What ends or is cut off at a step, before its reading, an ongoing first stay aside."""
    if work.live[state].crowd:
        return sum_logs(tables, m, work.logs, start, step, state, kind)
    return sum_listed(tables, m, work.stays, step, state, kind)


@loop
def _settle(
    tables: Tables, m: Messages, work: Work, start: int, step: int, panel: int, kind: int
) -> None:
    """Fill a panel's `end` or `predicted` one state at a time, given its floats in `work.sums`."""
    for i in range(panel * LANES, min((panel + 1) * LANES, m.entry.shape[1])):
        mass, emission = work.sums[i % LANES], m.emissions[step, i] if kind == PMF else 1.0
        if emission != 0 and not mass > work.bars[i]:
            mass = _wide_sum(tables, m, work, start, step, i, kind)
        if tables.ongoing:
            if step > start:
                m.first[step, i] = times(m.first[step - 1, i], m.emissions[step - 1, i])
            mass = plus(mass, first_stay_mass(tables, m, work.stays, start, step, i, kind))
        (m.end if kind == PMF else m.predicted)[step, i] = times(mass, emission)


@inlined
def _open_sequence(tables: Tables, work: Work, start: int, stop: int, shared: bool) -> None:
    for i in range(work.live.size):
        own, span = work.live[i], 0
        for step in range(start, start + 1 if shared else stop):
            span = max(span, tables.reach[group_at(tables.stays, tables.group, step), i])
        own.oldest, own.span = start, min(span, stop - start)
        own.doubt = own.peak = own.factor = 1.0
        # Stays that follow several tables are never summed as floats, so all are too many.
        own.crowd = FIRST_WIDTH if shared else 0


@inlined
def _open_block(
    tables: Tables, m: Messages, work: Work, g: int, low: int, high: int, shared: bool
) -> None:
    for i in range(work.live.size):
        own = work.live[i]
        oldest, span = own.oldest, own.span
        for step in range(low, high):
            m.oldest[np.uint64(step), np.uint64(i)] = max(oldest, step + 1 - span)
        work.bars[i] = trusted_above(own) if shared else np.inf
        kinds = 2 if m.predicted.shape[0] else 1
        if shared and worth_freezing(work.window, i, low - own.oldest):
            freeze(tables, work.window, g, i, low - own.oldest, kinds)
        for kind in range(kinds if shared else 0):
            look_ahead(tables, work.window, g, i, kind, low - own.oldest, work.sums)


@inlined
def _run_block(
    tables: Tables,
    m: Messages,
    laid: np.ndarray,
    ending: np.ndarray,
    work: Work,
    start: int,
    low: int,
    high: int,
    panels: int,
    usual: bool,
) -> None:
    """`usual` says that nothing is predicted, and that `weights` does not depend on age."""
    by_age, before, now = not usual and tables.weights.shape[1] > 1, 0, panels * LANES
    for step in range(low, high):
        if by_age and step > start:
            enter_by_age(tables, m, work.stays, start, step)
        for k in range(panels):
            panel, emission = work.window.panels[k], floats_at(m.emissions, step, k)
            if by_age or step == start:
                entry = floats_at(m.entry, step, k)
            else:
                entry = enter(tables, m, laid, ending, before, step, k)
            if not usual and m.predicted.shape[0]:
                store(work.sums, 0, held(panel, step - low, entry))
                _settle(tables, m, work, start, step, k, np.int64(SURVIVAL))
            mass = advance(panel, step - low, entry, emission)
            end = mass * emission
            sound = above(mass, load(work.bars, k * LANES)) & above(end, TINY)
            if sound == first_bits(m.entry.shape[1] - k * LANES) and not tables.ongoing:
                put(m.end, step, k, end)
            else:
                store(work.sums, 0, mass)
                _settle(tables, m, work, start, step, k, np.int64(PMF))
                end = floats_at(m.end, step, k)
            store(ending, now + k * LANES, end)
        before, now = now, before


@inlined
def _weigh_survivors(
    tables: Tables,
    m: Messages,
    work: Work,
    sequence: int,
    low: int,
    step: int,
    shared: bool,
    negligible: float,
) -> float:
    """Close the block from `low` to `step`, and return the mass of all states after it."""
    start, last = tables.bounds[sequence], step + 1 == tables.bounds[sequence + 1]
    g, w, late = group_at(tables.stays, tables.group, start), work.window, low + BLOCK - 1 - step
    make_room(tables, w)
    total = 0.0
    for i in range(work.live.size):
        own, mass, emission = work.live[i], 0.0, m.emissions[step, i]
        if shared:
            panel, lane = w.panels[i // LANES], np.uint64(i % LANES)
            for inside in range(BLOCK - late, BLOCK):
                panel.recent[inside, lane] = 0.0
            carry(w, i, low - own.oldest, last)
            own.oldest = max(own.oldest, step + 1 - own.span)
            own.doubt = own.doubt * panel.scale[lane] / own.factor + own.peak
            mass = prune_floats(tables, w, own, g, i, step, late, negligible)
        if not mass > trusted_above(own):
            mass = times(_wide_sum(tables, m, work, start, step, i, np.int64(SURVIVAL)), emission)
        if tables.ongoing:
            first = first_stay_mass(tables, m, work.stays, start, step, i, np.int64(SURVIVAL))
            mass = plus(mass, times(first, emission))
        if last:
            m.end[step, i] = mass
        total = plus(total, mass)
    return total


@inlined
def _follow_scale(
    tables: Tables, m: Messages, work: Work, step: int, factor: float, negligible: float
) -> bool:
    """Scale the window as the messages were. False if live stays near the end of the table."""
    width = tables.stays.shape[3]
    for i in range(work.live.size):
        own = work.live[i]
        panel, lane = work.window.panels[i // LANES], np.uint64(i % LANES)
        own.oldest = max(own.oldest, step + 1 - own.span)
        own.factor, own.doubt, own.peak = factor, own.doubt * factor, own.peak * factor
        live, bounded = step + 1 - own.oldest, own.span <= width
        vague = not (factor > 0 and own.doubt < 1e20 * own.peak < 1e100)
        if vague or live > own.crowd or not (bounded or live + BLOCK <= width):
            prune_exactly(tables, m, work.window, own, work.best, step, i, negligible)
            if not bounded and 4 * (step + 1 - own.oldest) > 3 * width:
                return False
        panel.scale[lane] = own.factor
    return True


@stage
def _first_impossible(tables: Tables, m: Messages, work: Work, start: int, step: int) -> int:
    """The first step, from `step` on, after which no state has any mass."""
    while True:
        for i in range(work.live.size):
            if m.emissions[step, i] != 0 and in_reach(tables, m, work.stays, start, step, i):
                break
        else:
            return step
        step += 1


@stage
def forward_stays(
    tables: Tables,
    m: Messages,
    laid: np.ndarray,
    ending: np.ndarray,
    work: Work,
    sequence: int,
    negligible: float,
) -> int:
    """`ending` is room for the ends of two steps."""
    start, stop = max(tables.bounds[sequence], 0), tables.bounds[sequence + 1]
    g, shared = group_at(tables.stays, tables.group, start), one_table(tables, start, stop)
    usual = tables.weights.shape[1] == 1 and not m.predicted.shape[0]
    _open_sequence(tables, work, start, stop, shared)
    open_window(tables, work.window, g)
    for low in range(start, stop, BLOCK):
        high = min(low + BLOCK, stop)
        _open_block(tables, m, work, g, low, high, shared)
        if laid.shape[1] == 1 and usual:
            _run_block(tables, m, laid, ending, work, start, low, high, 1, True)
        else:
            _run_block(tables, m, laid, ending, work, start, low, high, laid.shape[1], usual)
        step = high - 1
        total = _weigh_survivors(tables, m, work, sequence, low, step, shared, negligible)
        if total == 0:
            return _first_impossible(tables, m, work, start, max(low - EPOCH, start))
        factor = rescale(tables, m, sequence, step, total)
        for i in range(m.entry.shape[1]):
            ending[i] = max(m.end[step, i], 0.0)
        if high < stop and not _follow_scale(tables, m, work, step, factor, negligible):
            return TOO_NARROW
    return DONE
