"""Which of the search's modes are truly apart and may hold comparable mass, and their shapes."""

from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from pymc_nshmm.randomness import Randomness
from pymc_nshmm.step.moves.exact_updates import ExactUpdates
from pymc_nshmm.step.moves.mode_jump import Rivals
from pymc_nshmm.step.moves.whole_path import redraw_path
from pymc_nshmm.step.starts.modes import Mode, has_free_count
from pymc_nshmm.step.state import GibbsState
from pymc_nshmm.step.target import Target

MOST_ENTRIES = 200  # with more, no affordable number of draws gives a jump that is accepted
DRAWS_PER_ENTRY, FIRST_DRAWS = 10, 100
COMPARABLE = 10.0  # nats; scores are noisy, and leave out how wide a mode is
APART = 5.0  # sds in some parameter


def find_rivals(
    target: Target, modes: Sequence[Mode], most_sweeps: int, random: Randomness
) -> Rivals | None:
    """The rivals among `modes`, which are numbered alike with the best first; None if it has none.

    Only a model whose parameters are all conjugate can draw from a mode before tuning, and it
    may take `most_sweeps` in each.
    """
    conjugacy, name = target.conjugacy, target.spec.path.name
    entries = target.layout.entries(conjugacy.variables)
    is_conjugate = set(target.spec.model.free_RVs) <= set(conjugacy.claimed)
    more = DRAWS_PER_ENTRY * entries.size
    is_affordable = 0 < entries.size <= MOST_ENTRIES and more <= most_sweeps
    if not (is_conjugate and is_affordable) or has_free_count(target):
        return None
    unlike: list[Mode] = []
    for mode in modes:
        gaps = ((np.mean(mode.values[name] != other.values[name]), other) for other in unlike)
        if mode.score > modes[0].score - COMPARABLE and all(
            gap > 0.02 + 1.5 * max(mode.wander, other.wander) for gap, other in gaps
        ):
            unlike.append(mode)
    if len(unlike) < 2:
        return None

    # Gibbs sweeps may pass between them, which a few show.
    runs: list[tuple[Iterator[np.ndarray], np.ndarray]] = []
    for mode in unlike:
        run = _sweeps(target, target.new_state(mode.values), random)
        first = np.array([*islice(run, FIRST_DRAWS)])
        if all(_are_apart(first[:, entries], other[:, entries]) for _, other in runs):
            runs.append((run, first))
    if len(runs) < 2:
        return None
    draws = [np.vstack([first, *islice(run, more)]) for run, first in runs]
    if not all(_are_apart(draws[0][:, entries], each[:, entries]) for each in draws[1:]):
        return None
    return Rivals.fitted(entries, draws)


def _sweeps(target: Target, state: GibbsState, random: Randomness) -> Iterator[np.ndarray]:
    """The (P,) parameters after each of endless Gibbs sweeps."""
    update = ExactUpdates(target, target.conjugacy.updates(target.conjugacy.variables), False)
    while True:
        state = redraw_path(target, update(state, random).state, random)
        yield state.parameters


def _are_apart(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether two (D, E) sets of draws are far apart in some entry."""
    sd = np.sqrt((first.var(axis=0) + second.var(axis=0)) / 2)
    gaps = np.abs(first.mean(axis=0) - second.mean(axis=0))
    return bool((gaps > APART * sd + 1e-9 * np.abs(first[0])).any())
