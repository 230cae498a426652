"""Draw the path over only some states, so that an HDP's unused ones cost next to nothing.

The active states are those of the present path, and each other one with a chance c that rises with
its top-level weight. Given that set, a path has its posterior probability divided by the c of each
state that it uses. So a draw from the posterior within the set is a Metropolis-Hastings proposal,
and is accepted for certain unless it empties a state. The slice samplers of Walker (2007) and Van
Gael et al. (2008) truncate in the same spirit.

References
----------
Walker (2007). Sampling the Dirichlet mixture model with slices. Communications in Statistics:
Simulation and Computation 36, 45-54.

Van Gael, Saatci, Teh and Ghahramani (2008). Beam sampling for the infinite hidden Markov model.
Proceedings of the 25th International Conference on Machine Learning, 1088-1095.
"""

import numpy as np

from pymc_nshmm.inference import Parameters, new_workspace
from pymc_nshmm.randomness import Randomness
from pymc_nshmm.spec.hierarchy import BETA
from pymc_nshmm.step.moves.move import MOVES, Move, Outcome
from pymc_nshmm.step.moves.whole_path import WholePath, redraw_path
from pymc_nshmm.step.state import GibbsState
from pymc_nshmm.step.target import Target

ALWAYS_ACTIVE = 0.02  # a state with this top-level weight or more


class ActiveStatesPath(WholePath):
    """Takes the place of `WholePath` in a model that infers its number of states.

    The `log_likelihood` that it leaves sums over the paths within the active states alone. That
    serves the sample stats, but no acceptance ratio.
    """

    def __call__(self, state: GibbsState, random: Randomness) -> Outcome:
        target, rng = self.target, random.rng
        chances = np.minimum(target.values(state)[BETA] / ALWAYS_ACTIVE, 1)
        before = state.counts.visited
        active = np.flatnonzero(before | (rng.random(len(chances)) < chances))
        if len(active) == 1:  # there is no other path, and a row of zeros would mean absorption
            return Outcome(state._replace(log_likelihood=target.log_path_and_readings(state)))
        chain, table = among_states(state.chain, active), state.log_emissions.take(active, 1)
        scratch = state.scratch._replace(workspace=new_workspace(chain))
        part = state._replace(chain=chain, log_emissions=table, scratch=scratch)
        drawn = redraw_path(target, part, random)
        path = active.astype(state.path.dtype)[drawn.path]
        proposal = target.with_path(state, path, drawn.log_likelihood)
        after = proposal.counts.visited
        if rng.random() * chances[after & ~before].prod() < chances[before & ~after].prod():
            return Outcome(proposal)
        return Outcome(state._replace(log_likelihood=drawn.log_likelihood))


def among_states(chain: Parameters, states: np.ndarray) -> Parameters:
    """The chain's terms for the paths that keep to these states. Its rows sum to less than 1."""
    return chain._replace(
        initial=chain.initial.take(states, 1),
        weights=chain.weights.take(states, 2).take(states, 3),
        durations=chain.durations.take(states, 1),
        families=chain.families.take(states, 0),
    )


def named_move(name: str, target: Target) -> Move:
    """The registered move of this name, in the form that suits the model."""
    if name == WholePath.name and target.conjugacy.hierarchy and target.only_path is None:
        return ActiveStatesPath(target)
    return MOVES[name](target)
