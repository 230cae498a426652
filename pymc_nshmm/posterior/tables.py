"""The kernels' duration tables, for tools that read them past the data."""

import numpy as np

from pymc_nshmm.kernels.fast.memory import require_room
from pymc_nshmm.kernels.fast.parameters import Parameters
from pymc_nshmm.kernels.fast.tables import Tables, build_tables
from pymc_nshmm.kernels.fast.wide import HUGE


def tables_to(p: Parameters, width: int) -> Tables:
    """Duration tables that reach this age or the cap, however short the sequences are."""
    p = p._replace(bounds=np.array([0, width]))
    require_room(p, width, 0)
    return build_tables(p, width)


def logs_of(wide: np.ndarray) -> np.ndarray:
    """The logarithms of an array of wide numbers, none above `HUGE`."""
    with np.errstate(divide="ignore"):
        return np.where(wide < 0, wide, np.log(np.clip(wide, 0, HUGE)))
