"""The step method: a Gibbs sampler over a hidden path and its parameters.

=================  ==========================================================================
`state`            `GibbsState`: where one chain is, as plain arrays that are never changed
`target`           `Target`: the posterior. It makes new states, and gives their densities
`moves/`           `Move`: a function from a state and random numbers to the next state
`updates/`         Which parameters have an exact draw given the path, and those draws
`hamiltonian/`     NUTS for the rest, on their density with the path summed out
`starts/`          The search for a first state, and one numbering of states for all chains
`gibbs`            `SemiMarkovGibbs`, which runs a list of moves for PyMC
`assignment`       Which variables it claims from PyMC
`transforms`       Between our values and PyMC's transformed point; `jacobian` has the rest
`chain_term`       The path's density, as a function of the model's variables
`storage`          Whether sampling will fit in memory
=================  ==========================================================================
"""

from pymc_nshmm.step.gibbs import SemiMarkovGibbs

__all__ = ["SemiMarkovGibbs"]
