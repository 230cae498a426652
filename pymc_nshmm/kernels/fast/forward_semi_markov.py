"""The forward pass with explicit durations (Yu 2010), a time block at a time.

For each block, `_open_block` sums the older stays for all its steps, `_run_block` takes those
steps, `_close_block` prunes, and the masses are rescaled. Sums over stays are taken in floats. One
that may have lost something to underflow is redone from the messages, which are wide numbers.

`shared` says that all of a sequence's stays follow one duration table. Otherwise every sum is
taken in wide numbers.
"""

from typing import NamedTuple

import numpy as np

from pymc_nshmm.kernels.fast.convolution import EPOCH, TIME_BLOCK
from pymc_nshmm.kernels.fast.durations import PMF, SURVIVAL
from pymc_nshmm.kernels.fast.entries import enter, enter_by_age
from pymc_nshmm.kernels.fast.first_stay import carry_first_stay
from pymc_nshmm.kernels.fast.log_sums import (
    FEWEST_STEPS,
    LogWorkspace,
    fill_coming_ends,
    new_log_workspace,
    prune_logs,
    sum_logs,
)
from pymc_nshmm.kernels.fast.matvec import load_floats, load_row, store_row
from pymc_nshmm.kernels.fast.messages import (
    DONE,
    TOO_NARROW,
    Messages,
    StayList,
    first_stay_mass,
    in_reach,
    new_stay_list,
    rescale,
    sum_listed,
)
from pymc_nshmm.kernels.fast.padding import aligned_zeros, prefix_mask, round_up_to_simd
from pymc_nshmm.kernels.fast.parameters import group_at
from pymc_nshmm.kernels.fast.pruning import LIVE_STAYS, prune_floats, prune_wide, trust_threshold
from pymc_nshmm.kernels.fast.tables import Tables, one_table
from pymc_nshmm.kernels.fast.wide import TINY, plus, times
from pymc_nshmm.kernels.fast.window import (
    FIRST_WIDTH,
    NO_EPOCH,
    Window,
    advance,
    age_window,
    merge_block,
    new_window,
    open_window,
    start_epoch,
    sum_older,
    survival_sum,
    worth_an_epoch,
)
from pymc_nshmm.kernels.jit import inlined, loop, maker, stage
from pymc_nshmm.upstream.simd import SIMD_WIDTH, greater_mask, load, maximum, store, where_greater


class ForwardWorkspace(NamedTuple):
    """What the forward pass reuses from sequence to sequence."""

    window: Window
    logs: LogWorkspace
    stays: StayList
    live: np.ndarray  # (N,) of LIVE_STAYS
    trust_thresholds: np.ndarray  # (N,), each state's `trust_threshold` during this time block
    filled_until: np.ndarray  # (N,) floats: before this step, `fill_coming_ends` has set `m.end`
    sums: np.ndarray  # (TIME_BLOCK,), scratch for the sums of a time block or a state block
    best: np.ndarray  # (G,), scratch for `prune_wide`


@maker
def new_forward_workspace(tables: Tables) -> ForwardWorkspace:
    """A workspace for tables of this size."""
    groups, states = tables.stays.shape[:2]
    return ForwardWorkspace(
        new_window(tables),
        new_log_workspace(tables),
        new_stay_list(tables),
        np.empty(states, LIVE_STAYS),
        aligned_zeros(round_up_to_simd(states)),
        aligned_zeros(round_up_to_simd(states)),
        aligned_zeros(TIME_BLOCK),
        np.zeros(groups),
    )


@loop
def _wide_sum(
    tables: Tables,
    m: Messages,
    work: ForwardWorkspace,
    start: int,
    step: int,
    state: int,
    kind: int,
) -> float:
    """A state's stays summed under the row `kind`, in wide numbers, before a step's reading.

    An ongoing first stay is left out.
    """
    if work.live[state].prune_trigger > 0:  # the sequence has one table
        return sum_logs(tables, m, work.logs, start, step, state, kind)
    return sum_listed(tables, m, work.stays, step, state, kind)


@loop
def _finish_wide(
    tables: Tables,
    m: Messages,
    work: ForwardWorkspace,
    start: int,
    step: int,
    high: int,
    state_block: int,
    kind: int,
) -> None:
    """Fill a state block of `m.end` (for PMF) or `m.predicted` (for SURVIVAL) at a step.

    The float sums in `work.sums` are redone where they cannot be trusted, and an ongoing first
    stay is added. The time block runs up to `high`.
    """
    for i in range(state_block * SIMD_WIDTH, min((state_block + 1) * SIMD_WIDTH, m.entry.shape[1])):
        mass, emission = work.sums[i % SIMD_WIDTH], m.emissions[step, i] if kind == PMF else 1.0
        lost = emission != 0 and not mass > work.trust_thresholds[i]
        if lost and kind == PMF and work.live[i].ends_late and work.filled_until[i] <= step:
            work.filled_until[i] = fill_coming_ends(tables, m, work.logs, start, step, high, i)
        if kind == PMF and step < work.filled_until[i]:
            mass = m.end[step, i]
        elif lost:
            mass = times(_wide_sum(tables, m, work, start, step, i, kind), emission)
        else:
            mass = times(mass, emission)
        if tables.ongoing and m.first[step, i] != 0:
            first = first_stay_mass(tables, m, work.stays, start, step, i, kind)
            mass = plus(mass, times(first, emission))
        (m.end if kind == PMF else m.predicted)[step, i] = mass


@inlined
def _open_sequence(
    tables: Tables, work: ForwardWorkspace, start: int, stop: int, shared: bool
) -> None:
    """Reset each state's record of its live stays."""
    for i in range(work.live.size):
        kept, span = work.live[i], 0
        for step in range(start, stop):
            span = max(span, tables.reach[group_at(tables.stays, tables.group, step), i])
            if shared:
                break
        kept.oldest, kept.span = start, min(span, stop - start)
        kept.error_bound = kept.peak = kept.factor = 1.0
        # Stays that follow several tables are never summed as floats, so always prune them wide.
        kept.prune_trigger = FIRST_WIDTH if shared else 0
        table = tables.stays[group_at(tables.stays, tables.group, start), i]
        kept.ends_late, work.filled_until[i] = shared, start
        for d in range(min(FEWEST_STEPS, table.shape[1])):
            kept.ends_late &= table[PMF, d] == 0


@inlined
def _open_block(
    tables: Tables, m: Messages, work: ForwardWorkspace, g: int, low: int, high: int, shared: bool
) -> None:
    """Record `m.oldest` for steps `low`..`high`, and sum the older stays for each of them."""
    for i in range(work.live.size):
        kept = work.live[i]
        oldest, span = kept.oldest, kept.span
        for step in range(low, high):
            m.oldest[np.uint64(step), np.uint64(i)] = max(oldest, step + 1 - span)
        if not shared:
            work.trust_thresholds[i] = np.inf
            continue
        work.trust_thresholds[i] = trust_threshold(kept)
        kinds = 2 if m.predicted.shape[0] else 1  # PMF, and SURVIVAL too for `predicted`
        if worth_an_epoch(work.window, i, low - kept.oldest):
            start_epoch(tables, work.window, g, i, low - kept.oldest, kinds)
        for kind in range(kinds):
            sum_older(tables, work.window, g, i, kind, low - kept.oldest, work.sums)


@inlined
def _run_block(
    tables: Tables,
    m: Messages,
    packed_weights: np.ndarray,
    ending: np.ndarray,
    work: ForwardWorkspace,
    start: int,
    low: int,
    high: int,
    n_state_blocks: int,
    fast_path: bool,
    first_stay: bool,
) -> None:
    """Fill `m.entry`, `m.end` and, if it was asked for, `m.predicted` for steps `low`..`high`.

    `fast_path` says that nothing is predicted, and that `weights` does not depend on age.
    `first_stay` says that an ongoing first stay still has mass.
    """
    by_age = not fast_path and tables.weights.shape[1] > 1
    before = 0
    now = n_state_blocks * SIMD_WIDTH
    for step in range(low, high):
        if by_age and step > start:
            enter_by_age(tables, m, work.stays, start, step)
        for k in range(n_state_blocks):
            state_block, emission = work.window.state_blocks[k], load_floats(m.emissions, step, k)
            if by_age or step == start:
                entry = load_floats(m.entry, step, k)
            else:
                entry = enter(tables, m, packed_weights, ending, before, step, k)
            if not fast_path and m.predicted.shape[0]:
                store(work.sums, 0, survival_sum(state_block, step - low, entry))
                _finish_wide(tables, m, work, start, step, high, k, np.int64(SURVIVAL))
            mass = advance(state_block, step - low, entry, emission)
            end = mass * emission
            threshold = load(work.trust_thresholds, k * SIMD_WIDTH)
            trusted = greater_mask(mass, threshold) & greater_mask(end, TINY)
            every_state = prefix_mask(m.entry.shape[1] - k * SIMD_WIDTH)
            until = load(work.filled_until, k * SIMD_WIDTH)
            if trusted == every_state and not first_stay:
                store_row(m.end, step, k, end)
            elif trusted | greater_mask(until, float(step)) == every_state and not first_stay:
                end = where_greater(until, float(step), load_row(m.end, step, k, 0.0), end)
                store_row(m.end, step, k, end)
                end = maximum(end, 0.0)
            else:
                store(work.sums, 0, mass)
                _finish_wide(tables, m, work, start, step, high, k, np.int64(PMF))
                end = load_floats(m.end, step, k)
            store(ending, now + k * SIMD_WIDTH, end)
        before, now = now, before


@inlined
def _close_block(
    tables: Tables,
    m: Messages,
    work: ForwardWorkspace,
    sequence: int,
    low: int,
    step: int,
    shared: bool,
    negligible: float,
) -> float:
    """Move the stays that began from `low` to `step` into the window, and prune it.

    Returns the wide mass of all states after `step`; during an epoch, an upper bound on it.
    """
    start, last = tables.bounds[sequence], step + 1 == tables.bounds[sequence + 1]
    g = group_at(tables.stays, tables.group, start)
    w = work.window
    missing_steps = low + TIME_BLOCK - 1 - step
    age_window(tables, w)
    whole = 0.0
    for i in range(work.live.size):
        kept, mass, emission = work.live[i], 0.0, m.emissions[step, i]
        if shared:
            state_block, lane = w.state_blocks[i // SIMD_WIDTH], np.uint64(i % SIMD_WIDTH)
            for inside in range(TIME_BLOCK - missing_steps, TIME_BLOCK):
                state_block.recent[inside, lane] = 0.0
            merge_block(w, i, low - kept.oldest, last)
            kept.oldest = max(kept.oldest, step + 1 - kept.span)
            # Old errors follow the block's readings, and rounding up to TINY adds new ones.
            kept.error_bound = kept.error_bound * state_block.scale[lane] / kept.factor + kept.peak
            mass = prune_floats(tables, w, kept, g, i, step, missing_steps, negligible)
        if not mass > trust_threshold(kept):
            mass = times(_wide_sum(tables, m, work, start, step, i, np.int64(SURVIVAL)), emission)
        if work.logs.step[i] >= low and w.epochs[i].younger == NO_EPOCH and not last:
            live = prune_logs(m, work.logs, start, step, i, step + 1 - kept.oldest, negligible)
            kept.oldest = step + 1 - live
        if tables.ongoing and m.first[step, i] != 0:
            first = first_stay_mass(tables, m, work.stays, start, step, i, np.int64(SURVIVAL))
            mass = plus(mass, times(first, emission))
        if last:
            m.end[step, i] = mass
        whole = plus(whole, mass)
    return whole


@inlined
def _rescale_window(
    tables: Tables, m: Messages, work: ForwardWorkspace, step: int, factor: float, negligible: float
) -> bool:
    """Multiply the window by `factor`, as the messages were, and refill it if it is imprecise.

    Returns False if live stays near the end of the table, which must then be widened.
    """
    width = tables.stays.shape[3]
    for i in range(work.live.size):
        kept = work.live[i]
        state_block, lane = work.window.state_blocks[i // SIMD_WIDTH], np.uint64(i % SIMD_WIDTH)
        kept.oldest = max(kept.oldest, step + 1 - kept.span)
        kept.factor = factor
        kept.error_bound = kept.error_bound * factor
        kept.peak = kept.peak * factor
        live, bounded = step + 1 - kept.oldest, kept.span <= width
        imprecise = not (factor > 0 and kept.error_bound < 1e20 * kept.peak < 1e100)
        outgrowing = not bounded and live + TIME_BLOCK > width
        if imprecise or live > kept.prune_trigger or outgrowing:
            prune_wide(tables, m, work.window, kept, work.best, step, i, negligible)
            if not bounded and 4 * (step + 1 - kept.oldest) > 3 * width:
                return False
        state_block.scale[lane] = kept.factor
    return True


@stage
def _first_impossible(
    tables: Tables, m: Messages, work: ForwardWorkspace, start: int, step: int
) -> int:
    """The first step, from `step` on, after which no state has any mass."""
    while True:
        for i in range(work.live.size):
            if m.emissions[step, i] != 0 and in_reach(tables, m, work.stays, start, step, i):
                break
        else:
            return step
        step += 1


@stage
def forward_semi_markov(
    tables: Tables,
    m: Messages,
    packed_weights: np.ndarray,
    ending: np.ndarray,
    work: ForwardWorkspace,
    sequence: int,
    negligible: float,
) -> int:
    """Fill a sequence's messages; return DONE, TOO_NARROW or the first impossible step.

    `packed_weights` is from `pack_weights`. `ending` is scratch for two padded rows of states.
    """
    start, stop = max(tables.bounds[sequence], 0), tables.bounds[sequence + 1]
    g, shared = group_at(tables.stays, tables.group, start), one_table(tables, start, stop)
    fast_path = tables.weights.shape[1] == 1 and not m.predicted.shape[0]
    n_state_blocks = packed_weights.shape[1]
    _open_sequence(tables, work, start, stop, shared)
    open_window(tables, work.window, g)
    for low in range(start, stop, TIME_BLOCK):
        high = min(low + TIME_BLOCK, stop)
        columns = (
            carry_first_stay(tables, m, sequence, low, high, negligible) if tables.ongoing else 0
        )
        if columns > tables.stays.shape[3]:
            return TOO_NARROW
        first_stay = columns > 0
        _open_block(tables, m, work, g, low, high, shared)
        if n_state_blocks == 1 and fast_path:
            _run_block(
                tables, m, packed_weights, ending, work, start, low, high, 1, True, first_stay
            )
        else:
            _run_block(
                tables,
                m,
                packed_weights,
                ending,
                work,
                start,
                low,
                high,
                n_state_blocks,
                fast_path,
                first_stay,
            )
        step = high - 1
        mass = _close_block(tables, m, work, sequence, low, step, shared, negligible)
        if mass == 0:
            return _first_impossible(tables, m, work, start, max(low - EPOCH, start))
        factor = rescale(tables, m, sequence, step, mass)
        for i in range(m.entry.shape[1]):
            ending[i] = max(m.end[step, i], 0.0)
        if high < stop and not _rescale_window(tables, m, work, step, factor, negligible):
            return TOO_NARROW
    return DONE
