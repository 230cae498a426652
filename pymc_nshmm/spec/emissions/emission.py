"""What every tool knows of the readings, whether the model was built or written by hand."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
from pytensor.graph.basic import Variable
from pytensor.tensor.random.basic import CategoricalRV

from pymc_nshmm.spec.emissions.distribution import Distribution
from pymc_nshmm.spec.emissions.observed import Observed
from pymc_nshmm.spec.emissions.rows import whole_variable
from pymc_nshmm.spec.evaluate import Values

if TYPE_CHECKING:
    from pymc_nshmm.spec.emissions.likelihood import Recognised
    from pymc_nshmm.spec.model_spec import ModelSpec

# Without lags, future readings are drawn about this many at a time, which bounds the memory.
READINGS_AT_ONCE = 2**17

type Decoded = dict[Hashable, tuple[np.ndarray, dict[str, pd.Index]]]


class Ahead(NamedTuple):
    """Some new steps.

    Attributes
    ----------
    sequences : ndarray or None
        (S,) positions of the sequences that they belong to; None for one that has no id.
    steps : int
        How many there are in each.
    covariates : dict
        Those that were given, as numbers, with a row for each new step, sequence by sequence.
    """

    sequences: np.ndarray | None
    steps: int
    covariates: dict[Any, np.ndarray]


class Emission(ABC):
    """The distribution, given the state, of one observed variable or one block of columns.

    At the fitted steps everything is read from the model's graph: the readings and their cdf are in
    `observed`, and the sufficient statistics in `recognised`. At new steps a subclass says what the
    parameters are, and `simulate` and a live feed do the rest. `WrittenEmission` reads them from
    the graph, and the builder's `BuiltEmission` from a `Family`. Shapes below are over D posterior
    draws, N states, S sequences and the C channels of one reading.

    Attributes
    ----------
    name : str
    variables : list of Variable
        The observed variables that hold the readings.
    keys : list
        The names under which the user gives and gets readings: the variable's, or the columns'.
    shape : tuple of int
        That of one reading.
    channels : list
        A name for each of its C entries.
    free_variables : list of Variable
        Those of which `new_parameters` needs draws.
    is_angle : bool
        Whether the readings are radians.
    lags : int
        How many earlier readings the distribution depends on.
    """

    keys: list[Hashable]
    shape: tuple[int, ...]
    channels: list[Hashable]
    free_variables: list[Variable]
    is_angle: bool
    lags = 0

    def __init__(self, spec: ModelSpec, name: str, variables: list[Variable]) -> None:
        self.spec, self.name, self.variables = spec, name, variables
        self._distributions: dict[Hashable, Distribution] = {}

    @abstractmethod
    def decode(self, readings: np.ndarray) -> Decoded:
        """Turn (..., C) readings into an array for each key, with the dims that it adds."""

    @abstractmethod
    def new_parameters(self, draws: Sequence[Values], ahead: Ahead) -> Values:
        """Return all that the distribution at new steps depends on, but for earlier readings.

        Each array is (D, N, S * steps, ...), with length 1 where states or steps share a value.
        """

    @abstractmethod
    def random_variable(self, parameters: dict[str, Variable]) -> Variable:
        """Return the distribution, given `new_parameters` at chosen draws, states and steps.

        Their three leading axes broadcast against each other, and index independent readings.

        Where the earlier readings are known they are added as "history", (..., lags * C).
        """

    @cached_property
    def observed(self) -> list[Observed]:
        """The readings and the distribution of each of the `variables`, over the fitted steps."""
        return [Observed(variable, self.spec) for variable in self.variables]

    @property
    def is_discrete(self) -> bool:
        """Whether the readings are whole numbers, or labels."""
        return any("int" in variable.type.dtype for variable in self.variables)

    @property
    def is_label(self) -> bool:
        """Whether they are the codes of categories, which have no size."""
        return any(isinstance(whole_variable(v).owner.op, CategoricalRV) for v in self.variables)

    @property
    def recognised(self) -> list[Recognised]:
        """The likelihoods of those `variables` that have sufficient statistics."""
        found = self.spec.likelihood.recognised
        return [found[variable] for variable in self.variables if variable in found]

    def series(self) -> Iterator[tuple[Hashable, np.ndarray]]:
        """Yield each channel's name and (T,) readings: labels as codes, NaN where missing."""
        for observed in self.observed:
            yield from observed.series(observed.data, self.channels)

    def history(self, sequences: np.ndarray | None) -> np.ndarray:
        """The (S, lags, C) last readings of these sequences, latest first, NaN where unknown.

        None stands for one new sequence.
        """
        if sequences is None:
            return np.full((1, self.lags, len(self.channels)), np.nan)
        history = np.full((len(sequences), self.lags, len(self.channels)), np.nan)
        lengths = self.spec.timeline.lengths
        for lag in range(1, self.lags + 1):
            reached = lengths[sequences] >= lag
            steps = np.cumsum(lengths)[sequences[reached]] - lag
            history[reached, lag - 1] = np.column_stack([x[steps] for _, x in self.series()])
        return history

    def simulate(
        self, parameters: Values, history: np.ndarray, states: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Draw readings along future paths. Each becomes a lag of those that follow it.

        Parameters
        ----------
        parameters : dict of str to array
            The `new_parameters` of the future steps.
        history : ndarray
            (S, lags, C) the readings before them.
        states : ndarray
            (D, K, S, steps) K futures for each draw.
        rng : Generator

        Returns
        -------
        ndarray
            (D, K, S, steps, C) floats.
        """
        futures, (n_sequences, steps) = states.shape[:2], states.shape[2:]
        places = np.arange(n_sequences * steps).reshape(n_sequences, steps)
        history = np.broadcast_to(history, (*futures, *history.shape))
        readings = np.empty((*states.shape, len(self.channels)))
        samplers: dict[Distribution, Callable[..., np.ndarray]] = {}
        stride = 1 if self.lags else max(READINGS_AT_ONCE // states[..., 0].size, 1)
        for start in range(0, steps, stride):
            now = slice(start, start + stride)
            # Sequences whose lags are unknown have another distribution, so are drawn apart.
            unknown = np.isnan(history[0, 0]).any(axis=(1, 2))
            for chosen in filter(np.any, (~unknown, unknown)):
                there = states[:, :, chosen, now]
                cells = there.reshape(*futures, -1), places[chosen, now].ravel()
                distribution, given = self.at(parameters, *cells, history[:, :, chosen])
                if distribution not in samplers:
                    samplers[distribution] = distribution.sampler(rng)
                drawn = samplers[distribution](**given)
                readings[:, :, chosen, now] = drawn.reshape(*there.shape, -1)
            history = pushed(history, readings[:, :, :, start])
        return readings

    def at(
        self, parameters: Values, states: np.ndarray, places: np.ndarray, history: np.ndarray
    ) -> tuple[Distribution, Values]:
        """The distribution and its parameters, for K paths of states at R places among new steps.

        `states` is (D, K, R), `places` is (R,), and `history` broadcasts to (D, K, R, lags, C).
        """
        draws = np.arange(len(states))[:, None, None]
        given = {
            name: x[draws, states if x.shape[1] > 1 else 0, places if x.shape[2] > 1 else 0]
            for name, x in parameters.items()
        }
        if self.lags and not np.isnan(history).any():
            given["history"] = history.reshape(*history.shape[:3], -1)
        key = (states.shape, *((name, x.shape) for name, x in given.items()))
        if key not in self._distributions:
            shape = states.shape + self.shape
            self._distributions[key] = Distribution(self.random_variable, given, shape)
        return self._distributions[key], given


def pushed(history: np.ndarray, latest: np.ndarray) -> np.ndarray:
    """Put a (..., C) reading at the front of a (..., lags, C) history, and drop the oldest."""
    return np.concatenate([latest[..., None, :], history], axis=-2)[..., :-1, :]
