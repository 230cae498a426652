"""Gibbs moves of one step, or one stay, of the path at a time.

References
----------
Djurić and Chun (2002). An MCMC sampling approach to estimation of nonstationary hidden Markov
models. IEEE Transactions on Signal Processing 50, 1113-1123.
"""

from pymc_nshmm.inference import redraw_segments, redraw_sites, require_local_moves
from pymc_nshmm.kernels.conjugate.variates import next_seed
from pymc_nshmm.randomness import Randomness
from pymc_nshmm.step.moves.move import Move, Outcome, register
from pymc_nshmm.step.state import GibbsState
from pymc_nshmm.step.target import Target


class LocalMove(Move):
    """One that looks up the probabilities of stays in tables as long as the series."""

    redraws_path = True
    needs_whole_tables = True

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        require_local_moves(target.chain_term.example)


@register
class SingleSite(LocalMove):
    """Redraw each step's state given all others. The stat is the share of steps that changed."""

    name = "site"
    stat = "site_acceptance"

    def __call__(self, state: GibbsState, random: Randomness) -> Outcome:
        path = state.path.copy()
        share = redraw_sites(state.chain, state.log_emissions, next_seed(random.stream), path)
        return Outcome(self.target.with_path(state, path), accepted=share, proposed=1)


@register
class Segment(LocalMove):
    """Redraw each stay's state with its boundaries held. The stat is the share that changed."""

    name = "segment"
    stat = "segment_acceptance"

    def __call__(self, state: GibbsState, random: Randomness) -> Outcome:
        path = state.path.copy()
        share = redraw_segments(state.chain, state.log_emissions, next_seed(random.stream), path)
        return Outcome(self.target.with_path(state, path), accepted=share, proposed=1)
