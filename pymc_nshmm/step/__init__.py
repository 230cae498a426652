"""The step method: path moves, conjugate updates and starting points."""

from pymc_nshmm.step.gibbs import SemiMarkovGibbs

__all__ = ["SemiMarkovGibbs"]
