"""The memory that a pass needs, and its refusal if that is not free.

The check runs from Python and from compiled code alike: a kernel widens its own tables, and no
Python surrounds a kernel inside a graph that PyTensor compiled with numba.
"""

import numpy as np
from numba import objmode
from numba.extending import register_jitable

from pymc_nshmm.kernels.fast.durations import table_width
from pymc_nshmm.kernels.fast.parameters import MINIMUM, NO_CAP, Parameters
from pymc_nshmm.kernels.fast.tables import padded_width, whole_width
from pymc_nshmm.kernels.fast.window import FIRST_WIDTH
from pymc_nshmm.kernels.jit import calls_python, kernel
from pymc_nshmm.memory import SMALL, available_memory, refusal


def _require_memory(
    steps: int,
    states: int,
    n_tables: int,
    width: int,
    table_bytes: float,
    needed: float,
    processes: int,
) -> None:
    """Raise MemoryError unless each of `processes` can take `needed` bytes, tables included."""
    available = available_memory(processes)
    if needed > available:
        job = f"A chain of {steps:,} steps and {states} states"
        remedy = "Resample the series or take it in parts; in pm.sample, lower `cores`."
        if table_bytes > needed / 2:
            job += f", with {n_tables:,} tables of {width:,} stay lengths each,"
            remedy = (
                "Set a lower `max_duration`, or give `durations` fewer groups. Tables also reach "
                "any `min_duration`."
            )
        raise MemoryError(refusal(job, needed, available, remedy))


@calls_python
def _require_memory_in_python(sizes: tuple) -> None:
    """`_require_memory(*sizes)`, for compiled code."""
    with objmode():
        _require_memory(*sizes)


@register_jitable
def message_arrays(p: Parameters) -> float:
    """How many (T, N) arrays of floats a forward pass keeps."""
    return 2.0 if p.markov else 4.5 if p.ongoing else 3.5


@register_jitable
def _table_bytes(p: Parameters, width: int, rows: int) -> float:
    """The size of `Tables` of this width, with `rows` more rows for each group and state."""
    floats = (4 + rows) * width + 3 * padded_width(width)
    return 8.0 * p.durations.shape[0] * p.durations.shape[1] * floats


@register_jitable
def require_room(
    p: Parameters, wanted: int, arrays: float, rows: int = 0, processes: int = 1
) -> None:
    """Raise MemoryError unless `build_tables(p, wanted)` fits beside so many (T, N) floats.

    A kernel may add `rows` of its own to the 7 that the tables hold for each group and state.
    """
    steps, groups, states = p.group.size, p.durations.shape[0], p.durations.shape[1]
    needed = 8.0 * steps * states * arrays
    # Shapes and minima bound the width, so a small call from Python enters no kernel.
    widest = p.cap if p.cap < NO_CAP else max(wanted, steps, p.families[:, MINIMUM].max())
    if needed + _table_bytes(p, widest, rows) > SMALL:
        width = table_width(p, min(wanted, whole_width(p)))
        tables = _table_bytes(p, width, rows)
        needed += tables
        if needed > SMALL:
            n_tables = groups * states
            _require_memory_in_python((steps, states, n_tables, width, tables, needed, processes))


@kernel
def require_room_to_widen(p: Parameters, wanted: int) -> None:
    """Raise MemoryError unless tables of `wanted` columns fit."""
    require_room(p, wanted, 0.0)


@register_jitable
def require_room_to_simulate(p: Parameters, known_states: np.ndarray) -> None:
    """Raise MemoryError unless `prior_path` fits.

    Known states need a forward pass; without them, the tables cover every stay.
    """
    if known_states.size > 0:
        width, arrays = FIRST_WIDTH, message_arrays(p) + 1
    else:
        width, arrays = p.group.size, 0.0
    require_room(p, width, arrays)
