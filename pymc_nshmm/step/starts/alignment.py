"""Keep a chain's numbering of the states like that of a pivot, a path that all chains share.

States are renumbered during tuning alone, and only by a symmetry of the model, so the draws that
are kept come from exact moves.
"""

from dataclasses import dataclass

import numpy as np
from pymc.step_methods.state import DataClassState, WithSamplingState

from pymc_nshmm.spec.symmetry import best_match
from pymc_nshmm.step.starts.labellings import agreement
from pymc_nshmm.step.target import Target

COMPARED_DRAWS = 20


@dataclass(kw_only=True)
class AlignmentState(DataClassState):
    pivot: np.ndarray | None
    agreement: np.ndarray


class Alignment(WithSamplingState):
    """One chain's comparison with a (T,) `pivot`. With None, the chain keeps its own numbering."""

    _state_class = AlignmentState

    def __init__(self, target: Target, pivot: np.ndarray | None) -> None:
        self.symmetry, self.n_states, self.pivot = target.symmetry, target.n_states, pivot
        self.agreement = np.zeros((self.n_states, self.n_states))

    def record(self, path: np.ndarray, draw: int, tune: int) -> list[int] | None:
        """Note the path of a tuning draw, counted from 1. Return a new order, if one is due.

        That can be at draws ``tune // 3`` and `tune`, judged by the last few, and never later.
        """
        due = tune // 3 if draw <= tune // 3 else tune
        if self.pivot is None or not 0 <= due - draw < COMPARED_DRAWS:
            return None
        self.agreement += agreement(self.pivot, path, self.n_states)
        if draw < due:
            return None
        order = self.symmetry.best_order(self.agreement)
        self.agreement[:] = 0
        return None if order == sorted(order) else order

    def has_drifted(self, path: np.ndarray) -> bool:
        """Whether renumbering would make the path match the pivot at a tenth more of its steps."""
        if self.pivot is None:
            return False
        matches = agreement(self.pivot, path, self.n_states)
        return bool(matches[:, best_match(matches)].trace() - matches.trace() > 0.1 * matches.sum())
