"""The chain's ``log_odds`` at new rows of covariates."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
from pytensor.graph.basic import Variable

from pymc_nshmm.spec.emissions.emission import Ahead
from pymc_nshmm.spec.evaluate import Values


class Switching(ABC):
    """How covariates shift the odds of each move.

    Attributes
    ----------
    free_variables : list of Variable
        Those of which `log_odds` needs draws.
    """

    free_variables: list[Variable]

    @abstractmethod
    def log_odds(self, draws: Sequence[Values], ahead: Ahead) -> np.ndarray:
        """The (D, S * steps, N, N) shifts of the moves into the new steps, under D draws."""
