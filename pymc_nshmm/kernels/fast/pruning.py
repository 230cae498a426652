"""Which of a state's stays are still live, and how far their float sums can be trusted.

The rule: a stay is dropped once its mass times `Tables.envelope` at its age is below `negligible`
times that product for a younger stay of the same state and duration table. The envelope holds all
that the rule knows of durations and weights. docs/formulas.md derives the bound on the error.

`prune_wide` applies the rule to any chain. `prune_floats` is its shortcut after every time block,
where floats suffice, and `log_sums.prune_logs` where the logs are at hand. `kept` is one state's
LIVE_STAYS record.
"""

from typing import Any

import numpy as np

from pymc_nshmm.kernels.fast.durations import SURVIVAL
from pymc_nshmm.kernels.fast.messages import Messages
from pymc_nshmm.kernels.fast.parameters import group_at
from pymc_nshmm.kernels.fast.tables import ENVELOPE, Tables
from pymc_nshmm.kernels.fast.wide import TINY, TRUSTED, less, times
from pymc_nshmm.kernels.fast.window import FIRST_WIDTH, NO_EPOCH, Window, older_at, table_at
from pymc_nshmm.kernels.jit import inlined, stage
from pymc_nshmm.upstream.simd import (
    SIMD_WIDTH,
    greater_mask,
    load,
    maximum,
    reduce_max,
    reduce_sum,
    splat,
    store,
)

# A stay is dropped once every future of it is below this share of a younger stay's.
NEGLIGIBLE = 1e-18

# Which stays of one state are kept, and how precise their masses in the window are.
LIVE_STAYS = np.dtype(
    [
        ("oldest", "i8"),  # the earliest start that is kept
        ("span", "i8"),  # the most stays that can be live
        ("prune_trigger", "i8"),  # more live stays than this call for `prune_wide`
        ("ends_late", "i8"),  # whether they share a table that begins with FEWEST_STEPS zeros
        ("error_bound", "f8"),  # times TINY, a bound on the error of a mass in the window
        ("peak", "f8"),  # the largest mass in the window, plus 1 for any that may enter
        ("factor", "f8"),  # a change of scale that those two include, and the window does not
    ]
)


@inlined
def trust_threshold(kept: Any) -> float:
    """A float sum above this is exact to rounding, although its terms were rounded to TINY."""
    return TRUSTED * (kept.error_bound + kept.peak)


@inlined
def prune_floats(
    tables: Tables,
    w: Window,
    kept: Any,
    g: int,
    state: int,
    step: int,
    missing_steps: int,
    negligible: float,
) -> float:
    """Drop the oldest stays, a vector at a time, that floats show to be negligible after a step.

    Returns the state's mass under SURVIVAL. If the time block was `missing_steps` short of full,
    the window is that much older than the step. During an epoch no stay is dropped, and the mass
    is an upper bound.
    """
    at, live = older_at(w, state), step + 1 - kept.oldest + missing_steps
    survival = table_at(tables, g, state, SURVIVAL) - missing_steps
    envelope = table_at(tables, g, state, ENVELOPE) - missing_steps
    peak = best = survival_sum = splat(0.0)
    epoch = w.epochs[state]
    for r in range(0, min(live, epoch.younger), SIMD_WIDTH):
        mass = load(w.older, at + r)
        peak = maximum(mass, peak)
        best = maximum(mass * load(tables.padded, envelope + r), best)
        survival_sum += mass * load(tables.padded, survival + r)
    kept.peak, threshold = reduce_max(peak) + 1, reduce_max(best)
    if epoch.younger != NO_EPOCH:
        kept.peak += epoch.peak * max(epoch.scale, 1.0)
        return reduce_sum(survival_sum) + epoch.survival_sum * epoch.scale
    if threshold > trust_threshold(kept) and negligible > 0 and missing_steps == 0:
        r = (live - 1) & -SIMD_WIDTH
        while not greater_mask(
            load(w.older, at + r) * load(tables.padded, envelope + r), threshold * negligible
        ):
            kept.oldest, r = step + 1 - r, r - SIMD_WIDTH
    return reduce_sum(survival_sum)


@stage
def prune_wide(
    tables: Tables,
    m: Messages,
    w: Window,
    kept: Any,
    best: np.ndarray,
    step: int,
    state: int,
    negligible: float,
) -> None:
    """Prune a state's stays after a step in wide numbers, and refill its window from them.

    Stays are compared only within their group. `best`, (G,), is scratch that is zero between calls.
    """
    run, peak, oldest, at = 1.0, 0.0, step + 1, w.youngest[0]
    for begin in range(step, kept.oldest - 1, -1):
        run = times(run, m.emissions[begin, state])
        mass = times(m.entry[begin, state], run)
        g, age = group_at(tables.stays, tables.group, begin), step - begin + 1
        huge = -1 < mass < 0
        w.older[state, at + age - 1] = np.inf if huge else max(mass, TINY)
        if mass != 0 and age < tables.reach[g, state]:
            weighed = times(mass, tables.envelope[g, state, age - 1])
            if not less(weighed, best[g]):
                oldest = begin
                threshold = times(weighed, negligible)
                if less(best[g], threshold):
                    best[g] = threshold
    if best.size == 1:
        best[0] = 0.0
    else:
        for begin in range(kept.oldest, step + 1):
            best[tables.group[begin]] = 0.0
    live = step + 1 - oldest
    for age in range(live):
        peak = max(peak, w.older[state, at + age])
    store(w.older, older_at(w, state) + live, 0.0)
    kept.oldest = oldest
    if kept.prune_trigger > 0:
        kept.prune_trigger = 2 * live + FIRST_WIDTH
    kept.error_bound, kept.peak, kept.factor, w.epochs[state].younger = 1.0, peak + 1, 1.0, NO_EPOCH
