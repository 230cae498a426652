"""The moves of one stored draw, in order, and their sample stats."""

from collections.abc import Sequence

import numpy as np
from scipy.stats import rankdata

from pymc_nshmm.step.moves.collapsed_metropolis import CollapsedMetropolis
from pymc_nshmm.step.moves.exact_updates import ExactUpdates
from pymc_nshmm.step.moves.hamiltonian import Hamiltonian
from pymc_nshmm.step.moves.move import MOVES, Move
from pymc_nshmm.step.moves.whole_path import WholePath
from pymc_nshmm.step.target import Target
from pymc_nshmm.step.updates.update import Update

FEWEST_TO_JUDGE, LAGS = 100, 6
# The autocorrelation times, in draws, that are aimed at. A short run understates that of a location
# with a long tail, so its aim is the lower.
TIME_OF_LOCATIONS, TIME_OF_SPREADS = 1.3, 2.2
SLACK_WHEN_CONJUGATE = 2  # they have no long tails, and four chains need not be independent draws
MOST_SWEEPS = 8
MOST_WORK = 6_000_000  # in a draw: sweeps times steps times states times tabulated stay lengths


def check_names(names: Sequence[str]) -> None:
    """Raise ValueError unless all are registered moves, and one of them samples the path."""
    samplers = sorted(name for name, move in MOVES.items() if move.redraws_path)
    if not set(names) <= set(MOVES) or set(names).isdisjoint(samplers):
        raise ValueError(
            f"`moves` must be some of {sorted(MOVES)}, with at least one of {samplers}, "
            f"but is {names!r}."
        )


def default_sweeps(target: Target) -> int:
    """The most for conjugate parameters: more where storing a draw costs more than a sweep."""
    # Twenty parameters add about as much to a sweep as a state does.
    size = target.n_steps * max(target.n_states, target.layout.size // 20)
    if size <= 5_000:
        return 3
    return 2 if size <= 30_000 else 1


def first_sweeps(target: Target, tune: int, by_gradient: bool) -> int:
    """The sweeps of each tuning draw: one, if tuning is long enough to judge by."""
    return 1 if by_gradient or tune - tune // 3 >= FEWEST_TO_JUDGE else default_sweeps(target)


def learnt_sweeps(target: Target, draws: np.ndarray, width: int, by_gradient: bool) -> int:
    """The sweeps of each kept draw, judged by (M, P) tuning draws of one sweep each.

    `width` is how many stay lengths a pass tabulates.
    """
    if len(draws) < FEWEST_TO_JUDGE:
        return first_sweeps(target, 0, by_gradient)
    if by_gradient:
        return min(sweeps_to_mix(draws), affordable_sweeps(target, width))
    return min(sweeps_to_mix(draws, SLACK_WHEN_CONJUGATE), default_sweeps(target))


def sweeps_to_mix(draws: np.ndarray, slack: float = 1) -> int:
    """How many sweeps make a nearly independent draw, judged by (M, P) successive ones.

    It goes by the longest autocorrelation time among the ranks of the parameters and of their
    distances from the median, which are what R-hat compares (Vehtari et al. 2021). The aim
    for that time is multiplied by `slack`.
    """
    ranks = rankdata(draws[:, np.ptp(draws, axis=0) > 0], axis=0) - (len(draws) + 1) / 2
    series = np.hstack([ranks, np.abs(ranks) - np.abs(ranks).mean(axis=0)])
    covariances = [(series[lag:] * series[:-lag]).sum(axis=0) for lag in range(1, LAGS + 1)]
    times = 1 + 2 * np.sum(covariances, axis=0) / ((series**2).sum(axis=0) + 1e-9)
    aims = slack * np.repeat([TIME_OF_LOCATIONS, TIME_OF_SPREADS], ranks.shape[1])
    return int(np.clip(np.ceil((times / aims).max(initial=1)), 1, MOST_SWEEPS))


def affordable_sweeps(target: Target, width: int) -> int:
    """The most that tuning may choose, if a pass tabulates `width` stay lengths.

    It counts work and not seconds, so that a seed gives the same draws on any machine.
    """
    return max(1, MOST_WORK // (target.n_steps * target.n_states * width))


def acceptance_stats() -> list[str]:
    """The sample stat of every move that has one, whether or not it is selected."""
    moves: list[type[Move]] = [ExactUpdates, CollapsedMetropolis, *MOVES.values()]
    return [move.stat for move in moves if move.stat is not None]


def schedule(
    target: Target,
    updates: Sequence[Update],
    selected: Sequence[Move],
    collapsed: CollapsedMetropolis,
    hamiltonian: Hamiltonian | None,
    sweeps: int,
) -> list[Move]:
    """The moves of one draw. Each sweep makes the exact `updates`, then the `selected` moves.

    The `hamiltonian` move comes between them. It ends by drawing the whole path, so it takes the
    place of the move that does only that.
    """
    if hamiltonian is not None:
        selected = [hamiltonian, *(move for move in selected if not isinstance(move, WholePath))]
        # No path need be drawn between transitions unless another move reads it.
        is_alone = not updates and len(selected) == 1
        hamiltonian.repeats, sweeps = (sweeps, 1) if is_alone else (1, sweeps)
    moves: list[Move] = []
    for sweep in range(sweeps):
        if updates:
            # One fresh sweep a draw keeps the tails mixing, which reflections alone would not.
            moves.append(ExactUpdates(target, updates, sweep > 0, emissions=hamiltonian is None))
        for move in selected:
            moves.append(move)
            if isinstance(move, WholePath | Hamiltonian):
                moves.append(collapsed)
    return moves
