"""A chain with fixed parameters: checked arrays in, kernels called."""

from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from pymc_nshmm.checks import (
    check_choice,
    check_parameters,
    check_shape,
    floats,
    integers,
    require_count,
)
from pymc_nshmm.inference import ImpossibleDataError, draw_path, over_sequences, raise_unless_done
from pymc_nshmm.kernels.fast.densities import path_density, prior_path
from pymc_nshmm.kernels.fast.forward import forward
from pymc_nshmm.kernels.fast.memory import (
    message_arrays,
    require_room,
    require_room_to_simulate,
)
from pymc_nshmm.kernels.fast.messages import Messages, new_messages
from pymc_nshmm.kernels.fast.parameters import NO_CAP, Parameters, lay_out, restrict
from pymc_nshmm.kernels.fast.pruning import NEGLIGIBLE
from pymc_nshmm.kernels.fast.scores import (
    negligible_without,
    normalise,
    score_steps,
    take_out_readings,
)
from pymc_nshmm.kernels.fast.smoother import smooth
from pymc_nshmm.kernels.fast.tables import Tables, build_tables, whole_width
from pymc_nshmm.kernels.fast.tails import TABLE
from pymc_nshmm.kernels.fast.viterbi import flat_logs, viterbi
from pymc_nshmm.kernels.fast.window import FIRST_WIDTH
from pymc_nshmm.memory import require_memory

NOTHING_KNOWN = np.empty(0, np.int64)


class ChainStructure(NamedTuple):
    """The part of a chain that no draw changes."""

    families: tuple[tuple[int, int], ...]  # each state's duration family, and its shift
    cap: int = NO_CAP
    ongoing: bool = False
    markov: bool = False

    @classmethod
    def of_markov_chain(cls, n_states: int) -> Self:
        return cls(((TABLE, 0),) * n_states, cap=1, markov=True)

    def arguments(self) -> tuple[np.ndarray, int, bool, bool]:
        """The last four arguments of `lay_out`."""
        return np.array(self.families, np.int64), self.cap, self.ongoing, self.markov


def path_seed(rng: Any) -> int:
    return int(np.random.default_rng(rng).random() * 2**53)


class Chain:
    """A hidden semi-Markov chain on numpy arrays, with no model around it.

    Methods take ``log_emissions``, the (T, N) table of log p(reading at t | state), and
    ``lengths``, which splits its rows into independent sequences.

    Parameters
    ----------
    initial : (N,) array
        Probabilities of the first state.
    weights : (N, N) array
        Where a stay goes when it ends. The diagonal is zero; a row of zeros is absorbing.
    durations : (N, D) array
        Probabilities of each stay length, column 0 for one step.

    Examples
    --------
    >>> chain = ns.Chain([1, 0], [[0, 1], [1, 0]], [[0, 1], [1, 0]])
    >>> chain.viterbi(np.zeros((4, 2)))
    array([0, 0, 1, 0])
    """

    def __init__(self, initial: ArrayLike, weights: ArrayLike, durations: ArrayLike) -> None:
        initial, weights = self._square("weights", initial, weights)
        table = floats("durations", durations)
        check_shape("durations", table.shape, (len(initial), "D"))
        structure = ChainStructure(((TABLE, 0),) * len(initial), cap=table.shape[1])
        self._set(structure, initial[None], weights[None, None], table[None])

    @classmethod
    def markov(cls, initial: ArrayLike, transitions: ArrayLike) -> Self:
        """A plain HMM, from its (N, N) transition matrix."""
        initial, transitions = cls._square("transitions", initial, transitions)
        structure, table = (
            ChainStructure.of_markov_chain(len(initial)),
            np.ones((1, len(initial), 1)),
        )
        return cls.from_parameters(structure, initial[None], transitions[None, None], table)

    @classmethod
    def from_parameters(cls, structure: ChainStructure, *inputs: Any) -> Self:
        """A chain from the values of a path variable's inputs, in the order of `ChainInputs`."""
        chain = cls.__new__(cls)
        chain._set(structure, *inputs)
        return chain

    @staticmethod
    def _square(name: str, initial: ArrayLike, matrix: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        vector, square = floats("initial", initial), floats(name, matrix)
        check_shape("initial", vector.shape, ("N",))
        check_shape(name, square.shape, vector.shape * 2)
        return vector, square

    def _set(
        self,
        structure: ChainStructure,
        initial: ArrayLike,
        weights: ArrayLike,
        durations: ArrayLike,
        group: ArrayLike | None = None,
        lengths: ArrayLike | None = None,
        known_states: ArrayLike = NOTHING_KNOWN,
    ) -> None:
        self.structure, self._rule_arguments = structure, structure.arguments()
        self.initial = floats("initial", initial).copy()
        self.weights = floats("weights", weights).copy()
        self.durations = floats("durations", durations).copy()
        self.group = None if group is None else integers("group", group)
        self.lengths = None if lengths is None else integers("lengths", lengths)
        self.known_states = integers("known_states", known_states)
        check_parameters(self.parameters(1 if self.group is None else len(self.group)))

    @property
    def n_states(self) -> int:
        return len(self.structure.families)

    def parameters(self, steps: int, lengths: ArrayLike | None = None) -> Parameters:
        """What the kernels take, for this many steps."""
        if self.group is not None and len(self.group) != steps:
            raise ValueError(
                f"`log_emissions` has {steps} steps, but the model's path has {len(self.group)}. "
                "Give the path the length of the data, through `shape=` or `dims=`."
            )
        if lengths is None:
            lengths = [steps] if self.lengths is None else self.lengths
        return lay_out(
            self.initial,
            self.weights,
            self.durations,
            np.zeros(steps, np.int64) if self.group is None else self.group,
            integers("lengths", lengths),
            self.known_states,
            *self._rule_arguments,
        )

    def _read(self, log_emissions: ArrayLike, lengths: Any) -> tuple[Parameters, np.ndarray]:
        table = floats("log_emissions", log_emissions)
        check_shape("log_emissions", table.shape, ("T", self.n_states))
        p = self.parameters(len(table), lengths)
        if self.known_states.size:
            table = table.copy()
            restrict(table, self.known_states)
        return p, table

    def _forward(
        self, p: Parameters, table: np.ndarray, predict: bool, negligible: float = NEGLIGIBLE
    ) -> tuple[Tables, Messages]:
        require_room(p, FIRST_WIDTH, message_arrays(p) + (predict and not p.markov))
        m = new_messages(p, predict)
        results = over_sequences(
            lambda first, last: forward(p, table, m, first, last, FIRST_WIDTH, negligible), p
        )
        widest = results[0][1]
        for status, tables in results:
            raise_unless_done(status, table, self.known_states)
            widest = tables if tables.stays.size > widest.stays.size else widest
        return widest, m

    def messages(
        self, log_emissions: ArrayLike, lengths: ArrayLike | None = None, predict: bool = False
    ) -> tuple[Tables, Messages]:
        """The forward pass in the kernels' own form, for tools that carry on from it."""
        return self._forward(*self._read(log_emissions, lengths), predict)

    def sequence_log_likelihoods(
        self, log_emissions: ArrayLike, lengths: ArrayLike | None = None
    ) -> np.ndarray:
        """The log-likelihood of each sequence, (S,)."""
        return self.messages(log_emissions, lengths)[1].log_likelihoods

    def log_likelihood(self, log_emissions: ArrayLike, lengths: ArrayLike | None = None) -> float:
        """The log density of the readings with the path summed out; -inf if they are impossible."""
        try:
            return float(self.sequence_log_likelihoods(log_emissions, lengths).sum())
        except ImpossibleDataError:
            return -np.inf

    def predict(self, log_emissions: ArrayLike, lengths: ArrayLike | None = None) -> np.ndarray:
        """(T, N) probabilities of each step's state, given the readings before it."""
        m = self.messages(log_emissions, lengths, predict=True)[1]
        normalise(m.predicted, m.emissions, False)
        return m.predicted

    def filter(self, log_emissions: ArrayLike, lengths: ArrayLike | None = None) -> np.ndarray:
        """(T, N) probabilities of each step's state, given the readings up to and including it."""
        m = self.messages(log_emissions, lengths, predict=True)[1]
        normalise(m.predicted, m.emissions, True)
        return m.predicted

    def smooth(self, log_emissions: ArrayLike, lengths: ArrayLike | None = None) -> np.ndarray:
        """(T, N) probabilities of each step's state, given all readings."""
        occupancy = self._smooth(*self._read(log_emissions, lengths), NEGLIGIBLE)[0]
        return np.minimum(occupancy, 1, out=occupancy)

    def _smooth(
        self, p: Parameters, table: np.ndarray, negligible: float
    ) -> tuple[np.ndarray, Messages]:
        require_room(p, FIRST_WIDTH, message_arrays(p) + 1, rows=3)
        tables, m = self._forward(p, table, False, negligible)
        occupancy = np.empty(table.shape)
        smooth(p, tables, m, negligible, False, occupancy)
        return occupancy, m

    def step_log_likelihoods(
        self,
        log_emissions: ArrayLike,
        lengths: ArrayLike | None = None,
        given: Literal["past", "others"] = "past",
    ) -> np.ndarray:
        """The log density of each reading, (T,), given those before it or given all others."""
        check_choice("given", given, ["past", "others"])
        p, table = self._read(log_emissions, lengths)
        if given == "past":
            return score_steps(self._forward(p, table, True)[1].predicted, table)
        return self._scores_given_others(p, table)

    def _scores_given_others(self, p: Parameters, table: np.ndarray) -> np.ndarray:
        """Divide each reading back out of the smoother, where it may therefore not be zero.

        A floor stands in for zero, and is lowered until the paths that it lets in weigh nothing.
        """
        self._forward(p, table, False)  # raises if the data are impossible
        relative = table - table.max(axis=1, keepdims=True)
        # Further down, a log has too few digits left to be divided out.
        lowest, depth = relative[relative > -1e5].min(), 200.0
        if relative.min() == lowest:
            return self._floored_scores(p, table, relative)[0]
        exact, earlier = self._forward(p, relative, False)[1].log_likelihoods, None
        while True:
            floor = lowest - depth
            scores, floored = self._floored_scores(p, table, np.maximum(relative, floor))
            # No path weighs more than its worst reading. And paths that were worth at most a nat
            # under the last floor are worth hundreds less under this one.
            if floor < exact.min() - 50 or (
                earlier is not None and np.allclose(scores, earlier, rtol=0, atol=1)
            ):
                return scores
            earlier, depth = scores if (floored < exact + 1).all() else None, 4 * depth

    def _floored_scores(
        self, p: Parameters, table: np.ndarray, floored: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each step's score and each sequence's log-likelihood, if `floored` places the states."""
        # What one reading alone made negligible must be kept.
        occupancy, m = self._smooth(p, floored, negligible_without(floored.min()))
        take_out_readings(occupancy, m.emissions)
        return score_steps(occupancy, table), m.log_likelihoods

    def viterbi(self, log_emissions: ArrayLike, lengths: ArrayLike | None = None) -> np.ndarray:
        """The most probable path, (T,)."""
        p, table = self._read(log_emissions, lengths)
        require_room(p, len(table), 1, rows=4)
        path = np.empty(len(table), np.int64)
        tables = build_tables(p, whole_width(p))
        if not (table.max() < np.inf and abs(viterbi(tables, table, path)) < 1e9):
            # Raises at a step at fault, or scales away an outlier that took the scores' digits.
            emissions = self._forward(p, table, False)[1].emissions
            viterbi(tables, flat_logs(emissions.ravel(), True).reshape(table.shape), path)
        return path

    def sample_path(
        self, log_emissions: ArrayLike, rng: Any = None, lengths: ArrayLike | None = None
    ) -> np.ndarray:
        """A path drawn from the posterior, (T,). `rng` is a numpy Generator or a seed."""
        p, table = self._read(log_emissions, lengths)
        require_room(p, FIRST_WIDTH, message_arrays(p))
        path = np.empty(len(table), np.int64)
        draw_path(p, table, self.known_states, new_messages(p, False), path_seed(rng), path)
        return path

    def simulate(self, steps: int, rng: Any = None, lengths: ArrayLike | None = None) -> np.ndarray:
        """A path drawn from the prior, (steps,). `rng` is a numpy Generator or a seed."""
        require_count(steps, "steps", 1)
        require_memory(16.0 * steps, "A path of that many `steps`", "Simulate it in parts.")
        p, path = self.parameters(steps, lengths), np.empty(steps, np.int64)
        require_room_to_simulate(p, self.known_states)
        prior_path(p, self.known_states, path_seed(rng), path)
        return path

    def log_density(self, path: ArrayLike, lengths: ArrayLike | None = None) -> float:
        """The log prior probability of a path."""
        states = integers("path", path)
        p = self.parameters(len(states), lengths)
        return path_density(p, self.known_states, states, False)[0]
