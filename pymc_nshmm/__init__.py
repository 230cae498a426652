from pymc_nshmm.build import build_model, with_data
from pymc_nshmm.chain import Chain
from pymc_nshmm.distributions import InverseWishart, MarkovChain, SemiMarkovChain, TransitionWeights
from pymc_nshmm.graph.marginalize import marginalize
from pymc_nshmm.many import sample_many
from pymc_nshmm.posterior.states import most_likely_path, sample_states, state_probabilities
from pymc_nshmm.step import SemiMarkovGibbs
