"""Which of a state's stays are still live, and how far their float sums can be trusted."""

from typing import Any

import numpy as np

from pymc_nshmm.kernels.durations import SURVIVAL
from pymc_nshmm.kernels.jit import inlined, stage
from pymc_nshmm.kernels.lanes import LANES, above, larger, largest, load, spread, store, summed
from pymc_nshmm.kernels.messages import Messages
from pymc_nshmm.kernels.parameters import group_at
from pymc_nshmm.kernels.tables import ENVELOPE, Tables
from pymc_nshmm.kernels.wide import TINY, TRUSTED, less, times
from pymc_nshmm.kernels.window import FIRST_WIDTH, THAWED, Window, older_at, table_at

# A stay is dropped once it is provably below this share of a younger one, now and for ever.
NEGLIGIBLE = 1e-18

LIVE = np.dtype(
    [
        ("oldest", "i8"),  # the earliest start that is kept
        ("span", "i8"),  # the most stays that can be live
        ("crowd", "i8"),  # so many live stays call for `prune_exactly`
        ("doubt", "f8"),  # times TINY, a bound on the error of a mass in the window
        ("peak", "f8"),  # the largest mass in the window, plus 1 for any that may enter
        ("factor", "f8"),  # a change of scale that those two include, and the window does not
    ]
)


@inlined
def trusted_above(own: Any) -> float:
    """A float sum above this is exact to rounding, although its terms were rounded to TINY."""
    return TRUSTED * (own.doubt + own.peak)


@inlined
def prune_floats(
    tables: Tables, w: Window, own: Any, g: int, state: int, step: int, late: int, negligible: float
) -> float:
    """Drop what floats show to be negligible after a step, and return the mass that survives.

    The window is `late` steps older than that, if the last block was not full. While some stays
    are frozen, none is dropped, and the mass is a bound from above.
    """
    at, live = older_at(w, state), step + 1 - own.oldest + late
    survival = table_at(tables, g, state, SURVIVAL) - late
    envelope = table_at(tables, g, state, ENVELOPE) - late
    peak = best = held = spread(0.0)
    frozen = w.frozen[state]
    for r in range(0, min(live, frozen.younger), LANES):
        mass = load(w.older, at + r)
        peak = larger(mass, peak)
        best = larger(mass * load(tables.padded, envelope + r), best)
        held += mass * load(tables.padded, survival + r)
    own.peak, bar = largest(peak) + 1, largest(best)
    if frozen.younger != THAWED:
        own.peak += frozen.peak * max(frozen.scale, 1.0)
        return summed(held) + frozen.held * frozen.scale
    if bar > trusted_above(own) and negligible > 0 and late == 0:
        r = (live - 1) & -LANES
        while not above(
            load(w.older, at + r) * load(tables.padded, envelope + r), bar * negligible
        ):
            own.oldest, r = step + 1 - r, r - LANES
    return summed(held)


@stage
def prune_exactly(
    tables: Tables,
    m: Messages,
    w: Window,
    own: Any,
    best: np.ndarray,
    step: int,
    state: int,
    negligible: float,
) -> None:
    """Prune in wide numbers, and refill the window from them. `best` is a zero for each group."""
    run, peak, oldest, at = 1.0, 0.0, step + 1, w.youngest[0]
    for begin in range(step, own.oldest - 1, -1):
        run = times(run, m.emissions[begin, state])
        mass = times(m.entry[begin, state], run)
        g, age = group_at(tables.stays, tables.group, begin), step - begin + 1
        w.older[state, at + age - 1] = np.inf if -1 < mass < 0 else max(mass, TINY)
        if mass != 0 and age < tables.reach[g, state]:
            weighed = times(mass, tables.envelope[g, state, age - 1])
            if not less(weighed, best[g]):
                oldest = begin
                bar = times(weighed, negligible)
                if age >= tables.weights.shape[1] and less(best[g], bar):
                    best[g] = bar
    for begin in range(own.oldest if best.size > 1 else step, step + 1):
        best[group_at(tables.stays, tables.group, begin)] = 0.0
    live = step + 1 - oldest
    for age in range(live):
        peak = max(peak, w.older[state, at + age])
    store(w.older, older_at(w, state) + live, 0.0)
    own.oldest, own.crowd = oldest, 2 * live + FIRST_WIDTH if own.crowd else 0
    own.doubt, own.peak, own.factor, w.frozen[state].younger = 1.0, peak + 1, 1.0, THAWED
