"""A chain at numeric parameter values, and every pass over its steps."""

from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from pymc_nshmm.checks import check_choice, check_shape, floats, integers
from pymc_nshmm.inference.errors import ImpossibleDataError, check_parameters, raise_unless_done
from pymc_nshmm.inference.known_states import NOTHING_KNOWN, as_known_states
from pymc_nshmm.inference.paths import draw_path, path_log_density
from pymc_nshmm.inference.switching import for_passes, lattice_of
from pymc_nshmm.inference.threads import over_sequences
from pymc_nshmm.kernels.fast.densities import prior_path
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
from pymc_nshmm.kernels.switching import densities as switching_densities
from pymc_nshmm.kernels.switching import feed
from pymc_nshmm.kernels.switching.backward import backward
from pymc_nshmm.kernels.switching.traceback import trace_back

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
    has_log_odds: bool = False
    geometric: tuple[int, ...] = ()  # the states whose family has a constant hazard at any values
    minima: tuple[int, ...] = ()  # each state's shortest stay; empty if that is 1 for all

    @classmethod
    def of_markov_chain(cls, n_states: int) -> Self:
        """A plain HMM, seen as a chain whose stays last one step and may repeat."""
        return cls(((TABLE, 0),) * n_states, cap=1, markov=True)

    @property
    def min_durations(self) -> np.ndarray:
        """(N,) the fewest steps that a whole stay in each state can last."""
        return np.array(self.minima or (1,) * len(self.families), np.int64)

    def arguments(self) -> tuple[np.ndarray, int, bool, bool]:
        """The last four arguments of `lay_out`."""
        minima = self.min_durations.tolist()
        families = [
            (*family, i in self.geometric, minima[i]) for i, family in enumerate(self.families)
        ]
        return np.array(families, np.int64), self.cap, self.ongoing, self.markov


def no_log_odds(n_states: int) -> np.ndarray:
    """What stands for `log_odds` in a chain that has none."""
    return np.empty((0, n_states, 1))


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
    known_states: np.ndarray  # (T,) with -1 where unknown, a (T, N) mask, or empty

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
        log_odds: ArrayLike | None = None,
    ) -> Self:
        """Check and copy the values of a path variable's inputs, shaped as in `ChainInputs`."""
        n_states = len(structure.families)
        known = as_known_states(known_states, n_states)
        shifts = no_log_odds(n_states) if log_odds is None else floats("log_odds", log_odds)
        if structure.has_log_odds and not shifts.size:
            raise ValueError("The chain has `log_odds`, so it needs their values at these steps.")
        p = lay_out(
            floats("initial", initial).copy(),
            floats("weights", weights).copy(),
            floats("durations", durations).copy(),
            integers("group", group),
            integers("lengths", lengths),
            known,
            shifts.copy(),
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

    @property
    def log_odds(self) -> np.ndarray:
        """(T, N, N or 1), or empty."""
        return self.parameters.log_odds

    def sequence_log_likelihoods(self, log_emissions: ArrayLike) -> np.ndarray:
        """(S,) the log density of each sequence's readings, with the path summed out."""
        return self._log_likelihoods(self._table(log_emissions))

    def log_likelihood(self, log_emissions: ArrayLike) -> float:
        """The sum of `sequence_log_likelihoods`; -inf if the readings are impossible."""
        try:
            return float(self.sequence_log_likelihoods(log_emissions).sum())
        except ImpossibleDataError:
            return -np.inf

    def predict(self, log_emissions: ArrayLike) -> np.ndarray:
        """(T, N) probabilities of each step's state, given the readings before it."""
        predicted, emissions = self._predicted(self._table(log_emissions))
        with_own_reading = False
        normalise(predicted, emissions, with_own_reading)
        return predicted

    def filter(self, log_emissions: ArrayLike) -> np.ndarray:
        """(T, N) probabilities of each step's state, given the readings up to and including it."""
        predicted, emissions = self._predicted(self._table(log_emissions))
        with_own_reading = True
        normalise(predicted, emissions, with_own_reading)
        return predicted

    def filter_state(self, log_emissions: ArrayLike) -> FilterState:
        """The posterior of the stay that is running at each sequence's last step."""
        p, table = self.parameters, self._table(log_emissions)
        if self.log_odds.size:
            lattice = lattice_of(p, table, self.known_states, feed.MARGIN, resumable=True)
            return feed.read_filter_state(p, lattice)
        return read_filter_state(*self._forward(table, horizon=HORIZON))

    def smooth(self, log_emissions: ArrayLike) -> np.ndarray:
        """(T, N) probabilities of each step's state, given all readings."""
        occupancy = self._smooth(self._table(log_emissions))[0]
        return np.clip(occupancy, 0, 1, out=occupancy)  # a tiny wide number is negative

    def step_log_likelihoods(
        self, log_emissions: ArrayLike, given: Literal["past", "others"] = "past"
    ) -> np.ndarray:
        """(T,) the log density of each reading, given those before it or given all others."""
        check_choice("given", given, ["past", "others"])
        table = self._table(log_emissions)
        if given == "past":
            return score_steps(self._predicted(table)[0], table)
        return self._scores_given_others(table)

    def viterbi(self, log_emissions: ArrayLike) -> np.ndarray:
        """(T,) the most probable path."""
        p, table = self.parameters, self._table(log_emissions)
        path = np.empty(len(table), np.int64)
        if self.log_odds.size:
            trace_back(p, lattice_of(p, table, self.known_states, best=True), 0, path, True)
            return path
        require_room(p, len(table), arrays=1, rows=4)  # rows for the tables' logs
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
        draw = switching_densities.prior_path if self.log_odds.size else prior_path
        draw(self.parameters, self.known_states, path_seed(rng), path)
        return path

    def log_density(self, path: ArrayLike) -> float:
        """The log prior probability of a path, (T,)."""
        return path_log_density(self.parameters, integers("path", path), self.known_states)

    def _table(self, log_emissions: ArrayLike) -> np.ndarray:
        """`log_emissions` as checked floats, with -inf in the states that are ruled out."""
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

    def _log_likelihoods(self, table: np.ndarray) -> np.ndarray:
        """(S,) the log-likelihood of each sequence."""
        p = for_passes(self.parameters)
        if p.log_odds.size:
            return lattice_of(p, table, self.known_states).log_likelihoods
        return self._forward(table)[1].log_likelihoods

    def _predicted(self, table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(T, N) wide masses of the states before each reading, and its wide likelihoods."""
        p = for_passes(self.parameters)
        if p.log_odds.size:
            lattice = lattice_of(p, table, self.known_states)
            return lattice.predicted, lattice.emissions.T.copy()
        m = self._forward(table, predict=True)[1]
        return m.predicted, m.emissions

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

    def _smooth(
        self, table: np.ndarray, left_out: float | None = None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The (T, N) smoothed probabilities and likelihoods, wide, and (S,) log-likelihoods.

        They stay accurate when a reading whose log density is `left_out` or more is divided out.
        """
        p = for_passes(self.parameters)
        if p.log_odds.size:
            lattice = lattice_of(p, table, self.known_states, margin=-(left_out or 0.0))
            occupancy = backward(p, lattice).occupancy
            return occupancy.T.copy(), lattice.emissions.T.copy(), lattice.log_likelihoods
        negligible = NEGLIGIBLE if left_out is None else negligible_without(left_out)
        require_room(p, FIRST_WIDTH, message_arrays(p) + 1, rows=3)  # rows for the counts
        tables, m = self._forward(table, negligible=negligible)
        occupancy, with_counts = np.empty(table.shape), False
        smooth(p, tables, m, negligible, with_counts, occupancy)
        return occupancy, m.emissions, m.log_likelihoods

    def _scores_given_others(self, table: np.ndarray) -> np.ndarray:
        """(T,) leave-one-out log densities, by dividing each reading back out of the smoother.

        A likelihood of zero cannot be divided out. So a floor stands in for it, and is lowered
        until the paths that it lets in weigh nothing.
        """
        self._log_likelihoods(table)  # raises if the data are impossible
        relative = table - table.max(axis=1, keepdims=True)
        lowest = relative[relative > -DEEPEST_READING].min()
        if relative.min() == lowest:
            return self._floored_scores(table, relative)[0]
        exact = self._log_likelihoods(relative)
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
        occupancy, emissions, log_likelihoods = self._smooth(floored, floored.min())
        take_out_readings(occupancy, emissions)
        return score_steps(occupancy, table), log_likelihoods
