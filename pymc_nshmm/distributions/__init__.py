"""The two chains, and the priors that they need."""

from pymc_nshmm.distributions.chains import MarkovChain, SemiMarkovChain
from pymc_nshmm.distributions.inverse_wishart import InverseWishart
from pymc_nshmm.distributions.transition_weights import TransitionWeights

__all__ = ["InverseWishart", "MarkovChain", "SemiMarkovChain", "TransitionWeights"]
