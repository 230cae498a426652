"""The Markov moves that a sweep is made of. `move` has their interface.

Every file here is imported, so a new one need only `register` its move.
"""

from importlib import import_module
from pkgutil import iter_modules

from pymc_nshmm.step.moves.move import MOVES, Move, Outcome, register

for _module in iter_modules(__path__):
    import_module(f"{__name__}.{_module.name}")

__all__ = ["MOVES", "Move", "Outcome", "register"]
