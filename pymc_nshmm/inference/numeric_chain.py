"""A chain at numeric parameter values, and every pass over its steps."""

from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from pymc_nshmm.checks import check_choice, check_shape, floats, integers
from pymc_nshmm.inference.errors import ImpossibleDataError, check_parameters, raise_unless_done
from pymc_nshmm.inference.paths import draw_path
from pymc_nshmm.inference.threads import over_sequences
from pymc_nshmm.kernels.fast.densities import path_density, prior_path
from pymc_nshmm.kernels.fast.filter_state import HORIZON, FilterState, read_filter_state
from pymc_nshmm.kernels.fast.forward import forward
from pymc_nshmm.kernels.fast.memory import message_arrays, require_room, require_room_to_simulate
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

NOTHING_KNOWN = np.empty(0, np.int64)
# Nats. A best path whose log density is further from 0 was chosen with too few digits.
LARGEST_SCORE = 1e9
# Nats below a step's best state. Further down, a log has too few digits left to be divided out.
DEEPEST_READING = 1e5


class ChainStructure(NamedTuple):
    """The part of a chain that no draw changes."""

    families: tuple[tuple[int, int], ...]  # each state's duration family, and its shift
    cap: int = NO_CAP  # the longest stay
    ongoing: bool = False  # whether each sequence begins inside a stay
    markov: bool = False

    @classmethod
    def of_markov_chain(cls, n_states: int) -> Self:
        """A plain HMM, seen as a chain whose stays last one step and may repeat."""
        return cls(((TABLE, 0),) * n_states, cap=1, markov=True)

    def arguments(self) -> tuple[np.ndarray, int, bool, bool]:
        """The last four arguments of `lay_out`."""
        return np.array(self.families, np.int64), self.cap, self.ongoing, self.markov


def path_seed(rng: Any) -> int:
    """A seed for the kernels' own generator, from a numpy Generator or seed."""
    return int(np.random.default_rng(rng).random() * 2**53)


class NumericChain(NamedTuple):
    """A chain with valid parameters, laid over T steps in S sequences.

    Methods take `log_emissions`, the (T, N) table of log p(reading at t | state), and raise
    `ImpossibleDataError` if no path explains it. `kernels/reference.py` has each in plain form.
    """

    structure: ChainStructure
    parameters: Parameters
    known_states: np.ndarray  # (T,) with -1 where unknown, or empty

    @classmethod
    def from_inputs(
        cls,
        structure: ChainStructure,
        initial: ArrayLike,
        weights: ArrayLike,
        durations: ArrayLike,
        group: ArrayLike,
        lengths: ArrayLike,
        known_states: ArrayLike = NOTHING_KNOWN,
    ) -> Self:
        """Check and copy the values of a path variable's inputs, shaped as in `ChainInputs`."""
        known = integers("known_states", known_states)
        p = lay_out(
            floats("initial", initial).copy(),
            floats("weights", weights).copy(),
            floats("durations", durations).copy(),
            integers("group", group),
            integers("lengths", lengths),
            known,
            *structure.arguments(),
        )
        check_parameters(p)
        return cls(structure, p, known)

    @property
    def n_states(self) -> int:
        return len(self.structure.families)

    @property
    def initial(self) -> np.ndarray:
        return self.parameters.initial

    @property
    def weights(self) -> np.ndarray:
        return self.parameters.weights

    @property
    def durations(self) -> np.ndarray:
        return self.parameters.durations

    @property
    def group(self) -> np.ndarray:
        return self.parameters.group

    def sequence_log_likelihoods(self, log_emissions: ArrayLike) -> np.ndarray:
        """(S,) the log density of each sequence's readings, with the path summed out."""
        return self._forward(self._table(log_emissions))[1].log_likelihoods

    def log_likelihood(self, log_emissions: ArrayLike) -> float:
        """The sum of `sequence_log_likelihoods`; -inf if the readings are impossible."""
        try:
            return float(self.sequence_log_likelihoods(log_emissions).sum())
        except ImpossibleDataError:
            return -np.inf

    def predict(self, log_emissions: ArrayLike) -> np.ndarray:
        """(T, N) probabilities of each step's state, given the readings before it."""
        m = self._forward(self._table(log_emissions), predict=True)[1]
        with_own_reading = False
        normalise(m.predicted, m.emissions, with_own_reading)
        return m.predicted

    def filter(self, log_emissions: ArrayLike) -> np.ndarray:
        """(T, N) probabilities of each step's state, given the readings up to and including it."""
        m = self._forward(self._table(log_emissions), predict=True)[1]
        with_own_reading = True
        normalise(m.predicted, m.emissions, with_own_reading)
        return m.predicted

    def filter_state(self, log_emissions: ArrayLike) -> FilterState:
        """The posterior of the stay that is running at each sequence's last step."""
        return read_filter_state(*self._forward(self._table(log_emissions), horizon=HORIZON))

    def smooth(self, log_emissions: ArrayLike) -> np.ndarray:
        """(T, N) probabilities of each step's state, given all readings."""
        occupancy = self._smooth(self._table(log_emissions), NEGLIGIBLE)[0]
        return np.minimum(occupancy, 1, out=occupancy)

    def step_log_likelihoods(
        self, log_emissions: ArrayLike, given: Literal["past", "others"] = "past"
    ) -> np.ndarray:
        """(T,) the log density of each reading, given those before it or given all others."""
        check_choice("given", given, ["past", "others"])
        table = self._table(log_emissions)
        if given == "past":
            return score_steps(self._forward(table, predict=True)[1].predicted, table)
        return self._scores_given_others(table)

    def viterbi(self, log_emissions: ArrayLike) -> np.ndarray:
        """(T,) the most probable path."""
        p, table = self.parameters, self._table(log_emissions)
        require_room(p, len(table), arrays=1, rows=4)  # rows for the tables' logs
        path = np.empty(len(table), np.int64)
        tables = build_tables(p, whole_width(p))
        score = viterbi(tables, table, path) if table.max() < np.inf else np.nan
        if not abs(score) < LARGEST_SCORE:
            # Raises at a step at fault, or scales away an outlier that took the scores' digits.
            emissions = self._forward(table)[1].emissions
            viterbi(tables, flat_logs(emissions.ravel(), True).reshape(table.shape), path)
        return path

    def sample_path(self, log_emissions: ArrayLike, rng: Any = None) -> np.ndarray:
        """(T,) a path drawn from the posterior. `rng` is a numpy Generator or a seed."""
        p, table = self.parameters, self._table(log_emissions)
        require_room(p, FIRST_WIDTH, message_arrays(p))
        path = np.empty(len(table), np.int64)
        draw_path(p, table, self.known_states, new_messages(p, False), path_seed(rng), path)
        return path

    def simulate(self, rng: Any = None) -> np.ndarray:
        """(T,) a path drawn from the prior, given the known states."""
        require_room_to_simulate(self.parameters, self.known_states)
        path = np.empty(len(self.group), np.int64)
        prior_path(self.parameters, self.known_states, path_seed(rng), path)
        return path

    def log_density(self, path: ArrayLike) -> float:
        """The log prior probability of a path, (T,)."""
        return path_density(self.parameters, self.known_states, integers("path", path), False)[0]

    def _table(self, log_emissions: ArrayLike) -> np.ndarray:
        """`log_emissions` as checked floats, with -inf in all but a step's known state."""
        table, steps = floats("log_emissions", log_emissions), len(self.group)
        if table.shape != (steps, self.n_states):
            check_shape("log_emissions", table.shape, ("T", self.n_states))
            raise ValueError(
                f"`log_emissions` has {len(table)} steps, but the model's path has {steps}. "
                "Give the path the length of the data, through `shape=` or `dims=`."
            )
        if self.known_states.size:
            table = table.copy()
            restrict(table, self.known_states)
        return table

    def _forward(
        self,
        table: np.ndarray,
        predict: bool = False,
        negligible: float = NEGLIGIBLE,
        horizon: int = 0,
    ) -> tuple[Tables, Messages]:
        """The messages of all sequences, and the widest tables that any of them needed."""
        p = self.parameters
        require_room(p, FIRST_WIDTH, message_arrays(p) + (1 if predict and not p.markov else 0))
        m = new_messages(p, predict, horizon)
        results = over_sequences(
            lambda first, last: forward(p, table, m, first, last, FIRST_WIDTH, negligible), p
        )
        widest = results[0][1]
        for status, tables in results:
            raise_unless_done(status, table, self.known_states)
            widest = tables if tables.stays.size > widest.stays.size else widest
        return widest, m

    def _smooth(self, table: np.ndarray, negligible: float) -> tuple[np.ndarray, Messages]:
        """The (T, N) smoothed probabilities, and the forward messages behind them."""
        p = self.parameters
        require_room(p, FIRST_WIDTH, message_arrays(p) + 1, rows=3)  # rows for the counts
        tables, m = self._forward(table, negligible=negligible)
        occupancy, with_counts = np.empty(table.shape), False
        smooth(p, tables, m, negligible, with_counts, occupancy)
        return occupancy, m

    def _scores_given_others(self, table: np.ndarray) -> np.ndarray:
        """(T,) leave-one-out log densities, by dividing each reading back out of the smoother.

        A likelihood of zero cannot be divided out. So a floor stands in for it, and is lowered
        until the paths that it lets in weigh nothing.
        """
        self._forward(table)  # raises if the data are impossible
        relative = table - table.max(axis=1, keepdims=True)
        lowest = relative[relative > -DEEPEST_READING].min()
        if relative.min() == lowest:
            return self._floored_scores(table, relative)[0]
        exact = self._forward(relative)[1].log_likelihoods
        depth, earlier = 200.0, None
        while True:
            floor = lowest - depth
            scores, floored = self._floored_scores(table, np.maximum(relative, floor))
            # No path weighs more than its worst reading, so these are e**-50 of the likelihood.
            weightless = floor < exact.min() - 50
            # What moved a score by under a nat between two floors is hundreds of nats lower now.
            settled = earlier is not None and np.allclose(scores, earlier, rtol=0, atol=1)
            if weightless or settled:
                return scores
            # Scores are no guide while the floor lets in more than the true paths weigh.
            earlier = scores if (floored < exact + 1).all() else None
            depth *= 4

    def _floored_scores(
        self, table: np.ndarray, floored: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each step's score and each sequence's log-likelihood, if `floored` places the states."""
        # What one reading alone made negligible must be kept.
        occupancy, m = self._smooth(floored, negligible_without(floored.min()))
        take_out_readings(occupancy, m.emissions)
        return score_steps(occupancy, table), m.log_likelihoods
