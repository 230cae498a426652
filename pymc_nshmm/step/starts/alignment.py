"""Keep a chain in the best mode that was found, with the states numbered as in the other chains.

A chain is moved or renumbered during tuning alone, so the draws that are kept come from exact
moves.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from pymc.step_methods.state import DataClassState, WithSamplingState

from pymc_nshmm.spec.symmetry import best_match
from pymc_nshmm.step.moves.mode_jump import ModeJump, Rivals
from pymc_nshmm.step.starts.labellings import agreement
from pymc_nshmm.step.starts.modes import Mode, mode_score, sweeps_to_score
from pymc_nshmm.step.state import GibbsState
from pymc_nshmm.step.target import Target

COMPARED_DRAWS = 20
NEGLIGIBLE = 5.0  # nats below the best, beyond all error, at which a mode has no weight
ALIGNMENT_STATS = ("labels_drifted", "mode_agreement", "mode_gap", "mode", ModeJump.stat)


class Pivot(NamedTuple):
    """What all chains are compared with."""

    path: np.ndarray  # (T,), whose numbering of the states they follow
    mode: Mode | None = None  # in that numbering; where a chain that is far below it goes
    rivals: Rivals | None = None  # that mode and others of comparable mass, if there are any


@dataclass(kw_only=True)
class AlignmentState(DataClassState):
    pivot: Pivot | None
    agreement: np.ndarray
    scores: list[float]
    gap: float


class Alignment(WithSamplingState):
    """One chain's comparison with a `pivot`. With None, the chain is left to itself.

    Attributes
    ----------
    gap : float
        How many nats the chain was below the best mode when it was moved there; 0 if it never was.
    """

    _state_class = AlignmentState

    def __init__(self, target: Target, pivot: Pivot | None) -> None:
        self.target, self.pivot = target, pivot
        self.agreement = np.zeros((target.n_states, target.n_states))
        self.scores: list[float] = []
        self.gap = 0.0
        self._scored_draws = 2 * sweeps_to_score(target)

    def record(self, state: GibbsState, draw: int, tune: int) -> GibbsState | None:
        """Note a tuning draw, counted from 1. Return another state if the chain should take it.

        That can be at draws ``tune // 3`` and `tune`, judged by the last few, and never later.
        """
        target, due = self.target, tune // 3 if draw <= tune // 3 else tune
        if self.pivot is None or draw > due:
            return None
        path, mode, _ = self.pivot
        if mode is not None and due - draw < min(self._scored_draws, due / 2):
            self.scores.append(mode_score(target, state))
        if due - draw < COMPARED_DRAWS:
            self.agreement += agreement(path, state.path, target.n_states)
        if draw < due:
            return None
        order, scores = target.symmetry.best_order(self.agreement), self.scores
        self.agreement[:], self.scores = 0, []
        if mode is not None and (gap := mode.score - np.mean(scores)) > self._margin(scores):
            self.gap = float(gap)
            return target.with_values(state, mode.values)
        if order == sorted(order):
            return None
        return target.with_values(state, target.symmetry.permute(target.values(state), order))

    def _margin(self, scores: list[float]) -> float:
        """How far the mean of a chain's `scores` may be below that of a mode that it is in."""
        target = self.target
        # The search leaves these entries at their peak, where a draw loses half a nat in each.
        drawn = target.layout.entries(target.conjugacy.variables).size
        spread = max(float(np.std(scores)), (target.layout.size / 2) ** 0.5)
        error = spread * (1 / len(scores) + 1 / sweeps_to_score(target)) ** 0.5
        return NEGLIGIBLE + target.layout.size - drawn + 3 * error

    @property
    def moves(self) -> list[ModeJump]:
        """What each draw adds to its sweeps: a jump between rival modes, if there are any."""
        rivals = self.pivot and self.pivot.rivals
        return [ModeJump(self.target, rivals)] if rivals else []

    def stats(self, state: GibbsState, compare: bool) -> dict[str, float]:
        """A draw's stats. Those that `compare` its path with the pivot are otherwise NaN."""
        stats = dict.fromkeys(ALIGNMENT_STATS, np.nan) | {"mode_gap": self.gap}
        if compare:
            stats["labels_drifted"] = 0.0
        if self.pivot is None:
            return stats
        path, mode, rivals = self.pivot
        if rivals:
            stats["mode"] = float(rivals.locate(state.parameters)[0])
        if compare:
            matches = agreement(path, state.path, self.target.n_states) / len(path)
            shared = float(matches[:, best_match(matches)].trace())
            stats["labels_drifted"] = float(shared - matches.trace() > 0.1)
            if mode is not None:  # else each chain has a pivot of its own
                stats["mode_agreement"] = shared
        return stats
