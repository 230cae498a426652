"""Where one chain is, as arrays that compiled code could take as they are."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from pytensor.graph.basic import Variable

from pymc_nshmm.inference import Counts, Parameters, Workspace
from pymc_nshmm.spec.evaluate import Values


class PathCounts(NamedTuple):
    """The sufficient statistics of a path for the chain's parameters."""

    tables: Counts  # how often it uses each first state, weight and stay length
    n_stays: int
    longest_stay: int  # of those that can end; 0 in a plain HMM

    @property
    def visited(self) -> np.ndarray:
        """(N,) whether the path enters each state."""
        return self.tables.weights.any(axis=(0, 1, 2)) | self.tables.initial.any(axis=0)

    @property
    def width(self) -> int:
        """How many stay lengths the tables hold."""
        return self.tables.stays.shape[3]


class Scratch(NamedTuple):
    """What the forward pass overwrites. All the states of one chain share it."""

    workspace: Workspace
    width: np.ndarray  # (1,) integer: how many stay lengths the next pass tabulates at first


class GibbsState(NamedTuple):
    """A point of the posterior over T steps and N states, and what follows from it.

    Never write to its arrays, but for `scratch`. `Target.with_parameters` and `Target.with_path`
    return a new state whose fields agree with each other, and leave the old one valid. So a
    proposal is rejected by returning the state that it came from.
    """

    parameters: np.ndarray  # (P,) every free variable but the path, untransformed; see `Layout`
    path: np.ndarray  # (T,) integers, with the sequences end to end at `chain.bounds`
    log_emissions: np.ndarray  # (T, N), and -inf where `known_states` rules a state out
    chain: Parameters  # the initial probabilities, weights and durations, as numbers
    counts: PathCounts
    log_likelihood: float  # with the path summed out; NaN if no pass has run at these parameters
    scratch: Scratch


class Layout:
    """Where each of some variables lies in one flat vector of floats."""

    def __init__(self, variables: Sequence[Variable], example: Values) -> None:
        self.size = 0
        self._places: dict[str, tuple[slice, tuple[int, ...]]] = {}
        for variable in variables:
            value = example[variable.name]
            self._places[variable.name] = slice(self.size, self.size + value.size), value.shape
            self.size += value.size
        # The latest vector, and its values by name: on a short series, splitting it again would
        # be a noticeable share of a sweep.
        self._latest: tuple[np.ndarray | None, Values] = None, {}
        self._other_dtypes = {v.name: v.dtype for v in variables if v.dtype != "float64"}

    def flatten(self, values: Values) -> np.ndarray:
        """A new (P,) vector of the variables' values, which the caller must not edit afterwards.

        Other entries of `values` are ignored.
        """
        if not self._places:
            return np.empty(0)
        arrays = {name: np.asarray(values[name], float) for name in self._places}
        vector = np.concatenate([array.ravel() for array in arrays.values()])
        self._latest = vector, arrays
        return vector

    def unflatten(self, vector: np.ndarray) -> Values:
        """Each variable by name, in its own shape and dtype."""
        if vector is not self._latest[0]:
            views = {name: vector[at].reshape(shape) for name, (at, shape) in self._places.items()}
            self._latest = vector, views
        values = self._latest[1].copy()
        for name, dtype in self._other_dtypes.items():
            values[name] = values[name].astype(dtype)
        return values

    def entries(self, variables: Iterable[Variable]) -> np.ndarray:
        """The positions in the vector of these variables' entries, in their order."""
        spans = [self._places[variable.name][0] for variable in variables]
        return np.array([k for span in spans for k in range(span.start, span.stop)], np.intp)
