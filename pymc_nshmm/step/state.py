"""All that the following draws of a chain depend on, as PyMC's `sampling_state` holds it."""

from dataclasses import dataclass, field

import numpy as np
from pymc.step_methods.compound import StepMethodState
from pymc.step_methods.state import DataClassState

from pymc_nshmm.spec.evaluate import Values


@dataclass(kw_only=True)
class SamplerState(DataClassState):
    stream: np.ndarray
    width: int
    values: Values  # reading them back from the transformed point would change the last digits


@dataclass(kw_only=True)
class StartsState(DataClassState):
    pivot: np.ndarray | None
    aligns: bool
    agreement: np.ndarray


@dataclass(kw_only=True)
class GlideState(DataClassState):
    seen: list[np.ndarray]
    directions: list[np.ndarray]


@dataclass(kw_only=True)
class GibbsState(StepMethodState):
    moves: list[str] = field(metadata={"frozen": True})
    tune: bool
    sampler: SamplerState
    starts: StartsState
    glide: GlideState
    _chain: int
    _draw: int
    _tuning_draws: int
    _written: list[bytes]
