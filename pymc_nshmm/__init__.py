from pymc_nshmm.chain import Chain
from pymc_nshmm.distributions import InverseWishart, MarkovChain, SemiMarkovChain, TransitionWeights
from pymc_nshmm.graph.marginalize import marginalize
