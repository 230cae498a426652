"""The public chain on numpy arrays."""

from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from pymc_nshmm.checks import check_shape, floats, integers, require_count
from pymc_nshmm.inference import (
    NOTHING_KNOWN,
    TABLE,
    ChainStructure,
    NumericChain,
    as_log_odds,
    check_parameters,
    lay_out,
)
from pymc_nshmm.memory import require_memory


class Chain:
    """A hidden semi-Markov chain on numpy arrays, with no model around it.

    Methods take ``log_emissions``, the (T, N) table of log p(reading at t | state), and
    ``lengths``, which splits its rows into independent sequences. All take ``log_odds``, (T, N, N)
    or (T, N), which shifts the odds of each step's moves as in `SemiMarkovChain`.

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
        initial, weights = _square("weights", initial, weights)
        table = floats("durations", durations)
        check_shape("durations", table.shape, (len(initial), "D"))
        structure = ChainStructure(((TABLE, 0),) * len(initial), cap=table.shape[1])
        self._one_step = _one_step(structure, initial, weights, table)

    @classmethod
    def markov(cls, initial: ArrayLike, transitions: ArrayLike) -> Self:
        """A plain HMM, from its (N, N) transition matrix."""
        initial, transitions = _square("transitions", initial, transitions)
        chain, structure = cls.__new__(cls), ChainStructure.of_markov_chain(len(initial))
        chain._one_step = _one_step(structure, initial, transitions, np.ones((len(initial), 1)))
        return chain

    @property
    def n_states(self) -> int:
        return self._one_step.n_states

    def sequence_log_likelihoods(
        self,
        log_emissions: ArrayLike,
        lengths: ArrayLike | None = None,
        *,
        log_odds: ArrayLike | None = None,
    ) -> np.ndarray:
        """The log-likelihood of each sequence, (S,)."""
        chain, table = self._with_table(log_emissions, lengths, log_odds)
        return chain.sequence_log_likelihoods(table)

    def log_likelihood(
        self,
        log_emissions: ArrayLike,
        lengths: ArrayLike | None = None,
        *,
        log_odds: ArrayLike | None = None,
    ) -> float:
        """The log density of the readings with the path summed out; -inf if they are impossible."""
        chain, table = self._with_table(log_emissions, lengths, log_odds)
        return chain.log_likelihood(table)

    def predict(
        self,
        log_emissions: ArrayLike,
        lengths: ArrayLike | None = None,
        *,
        log_odds: ArrayLike | None = None,
    ) -> np.ndarray:
        """(T, N) probabilities of each step's state, given the readings before it."""
        chain, table = self._with_table(log_emissions, lengths, log_odds)
        return chain.predict(table)

    def filter(
        self,
        log_emissions: ArrayLike,
        lengths: ArrayLike | None = None,
        *,
        log_odds: ArrayLike | None = None,
    ) -> np.ndarray:
        """(T, N) probabilities of each step's state, given the readings up to and including it."""
        chain, table = self._with_table(log_emissions, lengths, log_odds)
        return chain.filter(table)

    def smooth(
        self,
        log_emissions: ArrayLike,
        lengths: ArrayLike | None = None,
        *,
        log_odds: ArrayLike | None = None,
    ) -> np.ndarray:
        """(T, N) probabilities of each step's state, given all readings."""
        chain, table = self._with_table(log_emissions, lengths, log_odds)
        return chain.smooth(table)

    def step_log_likelihoods(
        self,
        log_emissions: ArrayLike,
        lengths: ArrayLike | None = None,
        given: Literal["past", "others"] = "past",
        *,
        log_odds: ArrayLike | None = None,
    ) -> np.ndarray:
        """The log density of each reading, (T,), given those before it or given all others."""
        chain, table = self._with_table(log_emissions, lengths, log_odds)
        return chain.step_log_likelihoods(table, given)

    def viterbi(
        self,
        log_emissions: ArrayLike,
        lengths: ArrayLike | None = None,
        *,
        log_odds: ArrayLike | None = None,
    ) -> np.ndarray:
        """The most probable path, (T,)."""
        chain, table = self._with_table(log_emissions, lengths, log_odds)
        return chain.viterbi(table)

    def sample_path(
        self,
        log_emissions: ArrayLike,
        rng: Any = None,
        lengths: ArrayLike | None = None,
        *,
        log_odds: ArrayLike | None = None,
    ) -> np.ndarray:
        """A path drawn from the posterior, (T,). `rng` is a numpy Generator or a seed."""
        chain, table = self._with_table(log_emissions, lengths, log_odds)
        return chain.sample_path(table, rng)

    def simulate(
        self,
        steps: int,
        rng: Any = None,
        lengths: ArrayLike | None = None,
        *,
        log_odds: ArrayLike | None = None,
    ) -> np.ndarray:
        """A path drawn from the prior, (steps,). `rng` is a numpy Generator or a seed."""
        require_count(steps, "steps", 1)
        require_memory(16.0 * steps, "A path of that many `steps`", "Simulate it in parts.")
        return self._over(steps, lengths, log_odds).simulate(rng)

    def log_density(
        self,
        path: ArrayLike,
        lengths: ArrayLike | None = None,
        *,
        log_odds: ArrayLike | None = None,
    ) -> float:
        """The log prior probability of a path."""
        states = integers("path", path)
        return self._over(len(states), lengths, log_odds).log_density(states)

    def _with_table(
        self, log_emissions: ArrayLike, lengths: ArrayLike | None, log_odds: ArrayLike | None
    ) -> tuple[NumericChain, np.ndarray]:
        """The chain over the rows of `log_emissions`, and those as checked floats."""
        table = floats("log_emissions", log_emissions)
        check_shape("log_emissions", table.shape, ("T", self.n_states))
        return self._over(len(table), lengths, log_odds), table

    def _over(
        self, steps: int, lengths: ArrayLike | None, log_odds: ArrayLike | None
    ) -> NumericChain:
        """The chain over this many steps, split into sequences of these `lengths`."""
        structure, p, _ = self._one_step
        p = lay_out(
            p.initial,
            p.weights,
            p.durations,
            np.zeros(steps, np.int64),
            integers("lengths", [steps] if lengths is None else lengths),
            NOTHING_KNOWN,
            p.log_odds if log_odds is None else as_log_odds(log_odds, steps, self.n_states),
            p.families,
            p.cap,
            p.ongoing,
            p.markov,
        )
        if log_odds is not None:
            structure = structure._replace(has_log_odds=True)
            check_parameters(p)
        return NumericChain(structure, p, NOTHING_KNOWN)


def _square(name: str, initial: ArrayLike, matrix: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """`initial`, (N,), and the (N, N) argument of this name, as checked floats."""
    vector, square = floats("initial", initial), floats(name, matrix)
    check_shape("initial", vector.shape, ("N",))
    check_shape(name, square.shape, vector.shape * 2)
    return vector, square


def _one_step(
    structure: ChainStructure, initial: np.ndarray, weights: np.ndarray, durations: np.ndarray
) -> NumericChain:
    """A checked chain of one step and one group, which holds the parameters until data come."""
    return NumericChain.from_inputs(
        structure, initial[None], weights[None, None], durations[None], group=[0], lengths=[1]
    )
