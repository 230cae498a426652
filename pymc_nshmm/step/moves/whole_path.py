"""Draw the whole path given the parameters, by forward filtering and backward sampling.

References
----------
Chib (1996). Calculating posterior distributions and modal estimates in Markov mixture models.
Journal of Econometrics 75, 79-97.
"""

import math

import numpy as np

from pymc_nshmm.inference import FIRST_WIDTH, draw_path
from pymc_nshmm.kernels.conjugate.variates import next_seed
from pymc_nshmm.randomness import Randomness
from pymc_nshmm.step.moves.move import Move, Outcome, register
from pymc_nshmm.step.state import GibbsState
from pymc_nshmm.step.target import Target

# One draw in this many tries narrower duration tables, lest one wide table make all later ones so.
NARROWING_INTERVAL = 32


@register
class WholePath(Move):
    """An independent draw of the path, which also finds the state's `log_likelihood`."""

    name = "path"
    redraws_path = True

    def __call__(self, state: GibbsState, random: Randomness) -> Outcome:
        return Outcome(redraw_path(self.target, state, random))


def redraw_path(target: Target, state: GibbsState, random: Randomness) -> GibbsState:
    """The state with a path from p(path | parameters, readings), and its `log_likelihood`."""
    if target.only_path is not None and np.array_equal(state.path, target.only_path):
        log_likelihood = target.log_path_and_readings(state)
        if log_likelihood > -np.inf:  # else the pass below says what is impossible
            return state._replace(log_likelihood=log_likelihood)
    seed, width = next_seed(random.stream), state.scratch.width.item()
    if seed % NARROWING_INTERVAL == 0:
        width = max(FIRST_WIDTH, width // 2)
    path, log_likelihood, state.scratch.width[0] = _filter_and_sample(target, state, seed, width)
    return target.with_path(state, path, log_likelihood)


def with_log_likelihood(target: Target, state: GibbsState) -> GibbsState:
    """The state with its `log_likelihood` filled in. No random number is used."""
    if not math.isnan(state.log_likelihood):
        return state
    _, log_likelihood, _ = _filter_and_sample(target, state, 0, state.scratch.width.item())
    return state._replace(log_likelihood=log_likelihood)


def _filter_and_sample(
    target: Target, state: GibbsState, seed: int, width: int
) -> tuple[np.ndarray, float, int]:
    """A new (T,) path, the log-likelihood, and the width of duration tables that sufficed."""
    path, workspace = np.empty_like(state.path), state.scratch.workspace
    log_likelihood, width = draw_path(
        state.chain, state.log_emissions, target.known_states, workspace, seed, path, width
    )
    return path, log_likelihood, width
