"""The moves of one stored draw, in order, and their sample stats."""

from collections.abc import Sequence

from pymc_nshmm.step.moves.collapsed_metropolis import CollapsedMetropolis
from pymc_nshmm.step.moves.exact_updates import ExactUpdates
from pymc_nshmm.step.moves.move import MOVES, Move
from pymc_nshmm.step.moves.whole_path import WholePath
from pymc_nshmm.step.target import Target
from pymc_nshmm.step.updates.update import Update


def check_names(names: Sequence[str]) -> None:
    """Raise ValueError unless all are registered moves, and one of them samples the path."""
    samplers = sorted(name for name, move in MOVES.items() if move.redraws_path)
    if not set(names) <= set(MOVES) or set(names).isdisjoint(samplers):
        raise ValueError(
            f"`moves` must be some of {sorted(MOVES)}, with at least one of {samplers}, "
            f"but is {names!r}."
        )


def default_sweeps(target: Target) -> int:
    """More on a short series, where storing a draw costs more than a sweep."""
    size = target.n_steps * target.n_states
    if size <= 5_000:
        return 3
    return 2 if size <= 30_000 else 1


def acceptance_stats() -> list[str]:
    """The sample stat of every move that has one, whether or not it is selected."""
    moves: list[type[Move]] = [ExactUpdates, CollapsedMetropolis, *MOVES.values()]
    return [move.stat for move in moves if move.stat is not None]


def schedule(
    target: Target,
    updates: Sequence[Update],
    selected: Sequence[Move],
    collapsed: CollapsedMetropolis,
    sweeps: int,
) -> list[Move]:
    """The moves of one draw. Each sweep makes the exact `updates`, then the `selected` moves."""
    moves: list[Move] = []
    for sweep in range(sweeps):
        if updates:
            # One fresh sweep a draw keeps the tails mixing, which reflections alone would not.
            moves.append(ExactUpdates(target, updates, overrelax=sweep > 0))
        for move in selected:
            moves.append(move)
            if isinstance(move, WholePath):
                moves.append(collapsed)
    return moves
