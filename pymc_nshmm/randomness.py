"""One chain's source of random numbers, in the two forms that numpy and the kernels take."""

from typing import NamedTuple, Self

import numpy as np


class Randomness(NamedTuple):
    rng: np.random.Generator
    stream: np.ndarray  # see `kernels.conjugate.variates`

    @classmethod
    def of(cls, rng: np.random.Generator) -> Self:
        return cls(rng, np.array([rng.integers(2**63), 0]))
