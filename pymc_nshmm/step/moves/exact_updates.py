"""Update every conjugate parameter given the path.

References
----------
Adler (1981). Over-relaxation method for the Monte Carlo evaluation of the partition function for
multiquadratic actions. Physical Review D 23, 2901-2904.
"""

from collections.abc import Sequence

from pymc_nshmm.randomness import Randomness
from pymc_nshmm.step.moves.move import Move, Outcome
from pymc_nshmm.step.state import GibbsState
from pymc_nshmm.step.target import Target
from pymc_nshmm.step.updates.update import Update


class ExactUpdates(Move):
    """Run `updates` in turn. They are one move, so that the log emissions are computed once.

    With `overrelax`, each reflects its value across its conditional distribution where it can,
    and does not draw afresh. Only Poisson rates of durations make proposals that can be rejected.
    Without `emissions`, the next move must be one that computes the log emissions itself.
    """

    stat = "duration_acceptance"

    def __init__(
        self, target: Target, updates: Sequence[Update], overrelax: bool, emissions: bool = True
    ) -> None:
        super().__init__(target)
        self.updates, self.overrelax, self.emissions = updates, overrelax, emissions

    def __call__(self, state: GibbsState, random: Randomness) -> Outcome:
        values, accepted, proposed = self.target.values(state), 0, 0
        for update in self.updates:
            accepted += update.redraw(values, state, random, self.overrelax)
            proposed += update.n_proposals
        state = self.target.with_parameters(state, values, emissions=self.emissions)
        return Outcome(state, accepted, proposed)
