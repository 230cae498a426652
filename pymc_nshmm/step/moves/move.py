"""The one interface of every move, and the register of those that users can select."""

from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

from pymc_nshmm.randomness import Randomness
from pymc_nshmm.step.state import GibbsState
from pymc_nshmm.step.target import Target


class Outcome(NamedTuple):
    """The state after a move, and how many of its proposals were accepted."""

    state: GibbsState
    accepted: float = 0
    proposed: float = 0


class Move(ABC):
    """A Markov kernel that leaves the posterior invariant.

    The constructor precomputes what is fixed. A call is a function of its arguments alone: it
    keeps nothing for the next, and does not write to the state that it is given.

    Attributes
    ----------
    name : str
        Its name in ``SemiMarkovGibbs(moves=...)``, if it is registered.
    stat : str or None
        The sample stat that holds its accepted over its proposed, both summed over a draw.
    redraws_path : bool
        Whether it alone can reach every path. `moves` must hold at least one such.
    needs_whole_tables : bool
        Whether it tabulates stays as long as the series, for which memory is checked first.
    """

    name: ClassVar[str]
    stat: ClassVar[str | None] = None
    redraws_path: ClassVar[bool] = False
    needs_whole_tables: ClassVar[bool] = False

    def __init__(self, target: Target) -> None:
        self.target = target

    @abstractmethod
    def __call__(self, state: GibbsState, random: Randomness) -> Outcome:
        """Move once, taking every random number from `random`."""


MOVES: dict[str, type[Move]] = {}


def register[Kind: type[Move]](move: Kind) -> Kind:
    """Let users select a move by its `name`. It will be built as ``move(target)``."""
    if move.name in MOVES:
        raise ValueError(f"There is a move called {move.name!r} already. Choose another `name`.")
    MOVES[move.name] = move
    return move
