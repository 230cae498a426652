"""The memory that a pass needs, and its refusal if that is not free.

The check runs from Python and from compiled code alike, where no Python surrounds a kernel.
"""

import ctypes
from collections.abc import Callable

import numpy as np
from llvmlite.binding import add_symbol
from numba import types
from numba.extending import overload, register_jitable

from pymc_nshmm.kernels.fast.durations import table_width
from pymc_nshmm.kernels.fast.parameters import NO_CAP, Parameters
from pymc_nshmm.kernels.fast.tables import padded_width, whole_width
from pymc_nshmm.kernels.fast.window import FIRST_WIDTH
from pymc_nshmm.kernels.jit import kernel
from pymc_nshmm.memory import SMALL, available_memory, refusal

# Code that calls a named symbol can be cached on disk, unlike code that holds its address.
_CALLBACK = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_int64)(available_memory)
add_symbol("pymc_nshmm_available_memory", ctypes.cast(_CALLBACK, ctypes.c_void_p).value)
_symbol = types.ExternalFunction("pymc_nshmm_available_memory", types.float64(types.int64))


@overload(available_memory, strict=False)
def _available_to_kernels(processes: int) -> Callable[[int], float]:
    return lambda processes: _symbol(processes)


class ChainTooLargeError(MemoryError):
    """Takes numbers alone, because formatting text would add seconds to numba's compile."""

    def __str__(self) -> str:
        steps, states, groups, width, tables, needed, available = self.args
        job = f"A chain of {steps:,} steps and {states} states"
        remedy = "Resample the series or take it in parts; in pm.sample, lower `cores`."
        if tables > needed / 2:
            job += f", with {groups * states:,} tables of {width:,} stay lengths each,"
            remedy = "Set a lower `max_duration`, or give `durations` fewer groups."
        return refusal(job, needed, available, remedy)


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
    # Shapes alone bound the width, so a small call from Python enters no kernel.
    widest = p.cap if p.cap < NO_CAP else max(wanted, steps)
    if needed + _table_bytes(p, widest, rows) > SMALL:
        width = table_width(p, min(wanted, whole_width(p)))
        tables = _table_bytes(p, width, rows)
        needed += tables
        available = available_memory(processes) if needed > SMALL else np.inf
        if needed > available:
            raise ChainTooLargeError(steps, states, groups, width, tables, needed, available)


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
