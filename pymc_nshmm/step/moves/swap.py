"""A Metropolis move between numberings of the states, for priors that barely tell them apart."""

from collections.abc import Sequence

import numpy as np

from pymc_nshmm.inference import is_valid
from pymc_nshmm.randomness import Randomness
from pymc_nshmm.spec.symmetry import swap_order
from pymc_nshmm.step.moves.move import Move, Outcome, register
from pymc_nshmm.step.state import GibbsState
from pymc_nshmm.step.target import Target


@register
class Swap(Move):
    """Propose that two states, chosen at random, trade all their parameters and stays."""

    name = "swap"
    stat = "swap_acceptance"

    def __call__(self, state: GibbsState, random: Randomness) -> Outcome:
        n_states = self.target.n_states
        order = swap_order(n_states, *random.rng.integers(n_states, size=2))
        return propose_order(self.target, state, order, np.log(random.rng.random()))


def propose_order(
    target: Target, state: GibbsState, order: Sequence[int], threshold: float
) -> Outcome:
    """Make hidden state k the old ``order[k]`` if the log density gains more than `threshold`.

    Nothing is proposed if the model treats the two numberings alike.
    """
    symmetry = target.symmetry
    if symmetry.holds(order):
        return Outcome(state)
    values = symmetry.permute(target.values(state), order)
    if target.transformed.can_hold(symmetry.variables, values):
        proposal = target.with_values(state, values)
        if (
            is_valid(proposal.chain)
            and target.log_joint(proposal) - target.log_joint(state) > threshold
        ):
            return Outcome(proposal, accepted=1, proposed=1)
    return Outcome(state, accepted=0, proposed=1)
