"""The chain's ``log_odds`` at new rows of covariates."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from pymc_nshmm.spec.emissions.emission import Ahead
from pymc_nshmm.spec.evaluate import Values, compile_values

if TYPE_CHECKING:
    from pymc_nshmm.spec.model_spec import ModelSpec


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


class WrittenSwitching(Switching):
    """The model's own graph, computed from new rows of the ``pm.Data`` that have one per step."""

    def __init__(self, spec: ModelSpec) -> None:
        self._spec, self._graph, model = spec, spec.chain_inputs.log_odds, spec.model
        used = set(ancestors([self._graph], blockers=model.free_RVs))
        self.free_variables = [variable for variable in model.free_RVs if variable in used]
        self._lengths = spec.timeline.lengths
        inputs = {name: spec.inputs.values(name) for name in spec.inputs.of_switching}
        self._names = [name for name, x in inputs.items() if x.shape[:1] == (self._lengths.sum(),)]
        cut = [*model.free_RVs, *map(model.__getitem__, self._names)]
        self._function = compile_values([self._graph], cut, jit=False)
        self._old = compile_values([self._graph], model.free_RVs, jit=False)
        # The entries that the chain reads: off the diagonal, and in no sequence's first row.
        self._moves = ~np.eye(spec.n_states, dtype=bool)
        self._entered = np.flatnonzero(spec.timeline.positions > 0)
        self._is_checked = False

    def log_odds(self, draws: Sequence[Values], ahead: Ahead) -> np.ndarray:
        inputs, lengths = self._spec.inputs, self._lengths
        if all(k not in ahead.covariates and inputs.is_constant(k, lengths) for k in self._names):
            return np.array([self._carried_on(values, ahead) for values in draws])
        rows = {name: self._new(name, ahead) for name in self._names}
        if not self._is_checked:
            self._check_stepwise(draws[0])
        # The graph may blank its first row, as the chain ignores it, so a spare one goes first.
        rows = {name: np.concatenate([x[:1], x]) for name, x in rows.items()}
        return np.array([self._square(self._function(values | rows)[0][1:]) for values in draws])

    def _square(self, shifts: np.ndarray) -> np.ndarray:
        """(rows, N, N or 1) shifts as (rows, N, N), with zeros on the diagonal."""
        return np.where(self._moves, shifts, 0.0)

    def _carried_on(self, values: Values, ahead: Ahead) -> np.ndarray:
        """Each sequence's shifts at its new steps, if they were the same at all its old ones."""
        old, ends = self._square(self._old(values)[0]), np.cumsum(self._lengths) - 1
        # A sequence with no id can only take what all the others share.
        last = (
            ends
            if ahead.sequences is not None
            else np.full_like(ends, self._entered.max(initial=0))
        )
        if not np.allclose(old[self._entered], old[last.repeat(self._lengths)[self._entered]]):
            raise ValueError(
                "The chain's log_odds differ between steps or sequences, so they are needed at "
                "the new steps. Hold their covariates in pm.Data and give those in future= or with "
                "each live reading; or, if each sequence has its own, say which is meant."
            )
        chosen = last[:1] if ahead.sequences is None else last[ahead.sequences]
        return old[chosen].repeat(ahead.steps, axis=0)

    def _new(self, name: str, ahead: Ahead) -> np.ndarray:
        """An input at the new steps: as given, or carried on if constant in each sequence."""
        inputs = self._spec.inputs
        if name in ahead.covariates:
            return ahead.covariates[name]
        if ahead.sequences is None or not inputs.is_constant(name, self._lengths):
            raise ValueError(
                f"The chain's log_odds depend on {name!r}, which is missing at a new step. Give "
                "it in future= or with each live reading."
            )
        last = inputs.values(name)[np.cumsum(self._lengths)[ahead.sequences] - 1]
        return last.repeat(ahead.steps, axis=0)

    def _check_stepwise(self, values: Values) -> None:
        """Raise unless some old rows, shuffled and repeated, give their old shifts."""
        old = self._square(self._old(values)[0])
        count = 30 + (len(old) == 30)
        picked = np.random.default_rng(0).choice(self._entered if len(self._entered) else 1, count)
        rows = {name: self._spec.inputs.values(name)[picked] for name in self._names}
        refusal = ValueError(
            "Cannot compute log_odds at new steps. Each step's row must come from that step's own "
            "rows of pm.Data: hold every array over the steps in pm.Data, and centre, scale or "
            "shift it with NumPy beforehand."
        )
        try:
            again = self._square(self._function(values | rows)[0])
        except (ValueError, IndexError, AssertionError) as error:
            raise refusal from error
        if len(again) != count or not np.allclose(again[1:], old[picked[1:]], equal_nan=True):
            raise refusal
        self._is_checked = True
