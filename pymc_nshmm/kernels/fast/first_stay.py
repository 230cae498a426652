"""An ongoing first stay in the forward pass: its mass, for as long as it can matter.

With L steps seen, it ends with the weight S(L) and is right-censored with R(L), the sum of S from
L on. A stay of age a <= L that began in view has P(a) and S(a). The named families have x h(x)
rising and R(x) / (x S(x)) falling, for the hazard h. So at any later step of the sequence, the
first stay's weight is at most the other's times

    max(S(a) / P(a), R(a) / S(a)) * (the sequence's length) ** 2 * min(Q(L) / Q(a), 1).

The second factor of the length allows for shifts and for rounding to whole steps. Q is the
envelope of `tables`: it bounds P(L + k) / P(a + k) for every k, and so that ratio of their sums.
"""

from pymc_nshmm.kernels.fast.convolution import TIME_BLOCK
from pymc_nshmm.kernels.fast.durations import PMF, RESIDUAL, SURVIVAL
from pymc_nshmm.kernels.fast.messages import Messages
from pymc_nshmm.kernels.fast.parameters import NO_CAP, group_at
from pymc_nshmm.kernels.fast.tables import Tables
from pymc_nshmm.kernels.fast.wide import less, over, times
from pymc_nshmm.kernels.jit import loop, stage

TESTS_PER_DOUBLING = 4


@loop
def _is_negligible(
    tables: Tables, m: Messages, start: int, stop: int, step: int, state: int, negligible: float
) -> bool:
    """True only if every future of the first stay, after `step`, is negligible beside another's."""
    g = group_at(tables.stays, tables.group, start)
    if tables.reach[g, state] != NO_CAP:
        return step + 1 - start >= tables.reach[g, state]
    # The test visits every live stay, so it is made less often as the first stay ages.
    blocks, interval = (step + 1 - start) // TIME_BLOCK, 1
    while blocks >= 2 * TESTS_PER_DOUBLING * interval:
        interval *= 2
    if blocks % interval:
        return False
    table, envelope, run = tables.stays[g, state], tables.envelope[g, state], 1.0
    length = float(max(stop - start, m.horizon))
    first = times(times(m.first[step, state], m.emissions[step, state]), length**2)
    for begin in range(step, m.oldest[step, state] - 1, -1):
        run, d = times(run, m.emissions[begin, state]), step - begin
        # Only a stay with the same table, that `weights` does not tell apart, can stand in.
        if d + 1 < tables.weights.shape[1] or group_at(tables.stays, tables.group, begin) != g:
            continue
        allowance = times(times(m.entry[begin, state], run), negligible)
        decay = over(envelope[step - start], envelope[d])  # 0 where the envelope gives no bound
        bound = times(first, decay) if decay != 0 and less(decay, 1.0) else first
        if (
            table[PMF, d] != 0
            and less(times(bound, over(table[SURVIVAL, d], table[PMF, d])), allowance)
            and less(times(bound, over(table[RESIDUAL, d], table[SURVIVAL, d])), allowance)
        ):
            return True
    return False


@stage
def carry_first_stay(
    tables: Tables, m: Messages, sequence: int, low: int, high: int, negligible: float
) -> int:
    """Fill `m.first` for steps `low`..`high`, with zeros in a state where it no longer matters.

    Returns the number of columns that the tables need for it: 0 if it is gone from every state.
    """
    start, stop = tables.bounds[sequence], tables.bounds[sequence + 1]
    g, columns = group_at(tables.stays, tables.group, start), 0
    for i in range(m.entry.shape[1]):
        if low == start:
            mass = m.first[start, i]
        elif m.first[low - 1, i] == 0 or _is_negligible(
            tables, m, start, stop, low - 1, i, negligible
        ):
            mass = 0.0
        else:
            mass = times(m.first[low - 1, i], m.emissions[low - 1, i])
        if mass != 0:
            columns = max(columns, min(high - start, tables.reach[g, i]))
        for step in range(low, high):
            m.first[step, i] = mass
            if mass != 0:
                mass = times(mass, m.emissions[step, i])
    return columns
