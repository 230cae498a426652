"""A Metropolis move with the path summed out, along directions in which Gibbs sweeps mix slowly.

Parameters and path can hold each other in place. The directions are learnt from the tuning
draws and then fixed; a chain that mixes well has none, and pays nothing. The manual and the
sample stats call this move a glide.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from pymc.step_methods.state import DataClassState, WithSamplingState
from pytensor.graph.basic import Variable

from pymc_nshmm.randomness import Randomness
from pymc_nshmm.step.moves.move import Move, Outcome
from pymc_nshmm.step.moves.whole_path import redraw_path
from pymc_nshmm.step.state import GibbsState
from pymc_nshmm.step.target import Target
from pymc_nshmm.step.transforms import ForwardTransforms
from pymc_nshmm.step.updates.population import PopulationUpdate
from pymc_nshmm.step.updates.update import Update

BATCH_SIZE, FEWEST_BATCHES, MOST_BATCHES = 10, 20, 60
MOST_DIRECTIONS = 4
MOST_ENTRIES = 1000  # with more, the noise in a learnt direction has nearly every glide rejected
SLOW_AUTOCORRELATION = 0.6  # from one batch's mean to the next
STEP_SIZES = (0.7, 2.0)  # in standard deviations of the batches' means


@dataclass(kw_only=True)
class TuningState(DataClassState):
    tuning_draws: list[np.ndarray]
    directions: list[np.ndarray]


class CollapsedMetropolis(Move, WithSamplingState):
    """Propose the E entries of `variables` by a random walk, and a whole path given them.

    The path's proposal is its exact conditional, so it cancels from the acceptance ratio. That
    needs the state's `log_likelihood`, so this move follows `WholePath`.

    Attributes
    ----------
    tuning_draws, directions : list of (E,) arrays
        Only `record` and `learn` change them, between the draws of tuning.
    """

    stat = "glide_acceptance"
    _state_class = TuningState

    def __init__(self, target: Target, variables: Sequence[Variable]) -> None:
        super().__init__(target)
        self.entries = target.layout.entries(variables)
        self.transforms = ForwardTransforms(variables, target.spec.model)
        self.tuning_draws: list[np.ndarray] = []
        self.directions: list[np.ndarray] = []

    def __call__(self, state: GibbsState, random: Randomness) -> Outcome:
        if not self.directions:
            return Outcome(state)
        target, rng = self.target, random.rng
        direction = self.directions[rng.integers(len(self.directions))]
        parameters = state.parameters.copy()
        parameters[self.entries] += direction * rng.standard_normal() * rng.choice(STEP_SIZES)
        values = target.values(state._replace(parameters=parameters))
        if self.transforms.in_support(values):
            threshold = self._log_density(state) + np.log(rng.random())
            proposal = redraw_path(target, target.with_parameters(state, values), random)
            if self._log_density(proposal) > threshold:
                return Outcome(proposal, accepted=1, proposed=1)
        return Outcome(state, accepted=0, proposed=1)

    def _log_density(self, state: GibbsState) -> float:
        """Proposals are symmetric in the variables' own units, so there is no Jacobian."""
        return state.log_likelihood + self.target.log_prior(state).density

    def record(self, state: GibbsState) -> None:
        """Keep a tuning draw, and forget those that are too old to be used."""
        self.tuning_draws.append(state.parameters[self.entries])
        del self.tuning_draws[: -BATCH_SIZE * MOST_BATCHES]

    def learn(self) -> None:
        """Fix the directions, from the draws that were recorded."""
        self.directions = slow_directions(np.array(self.tuning_draws))
        self.tuning_draws = []


def glided_variables(target: Target, updates: Sequence[Update]) -> list[Variable]:
    """The variables of these exact updates, or none if the model does not suit a glide."""
    # An HDP's path move finds the log-likelihood within some states, where a glide needs all.
    # Among the effects of many units, the directions are noise, and most glides are rejected.
    if target.conjugacy.hierarchy or any(isinstance(u, PopulationUpdate) for u in updates):
        return []
    return [variable for update in updates for variable in update.variables]


def slow_directions(draws: np.ndarray) -> list[np.ndarray]:
    """The (E,) directions along which a chain's successive `draws`, (D, E), move slowly.

    The draws are cut into batches. A direction is a leading principal component of the batches'
    standardised means whose scores are autocorrelated. Its length is their standard deviation.
    """
    batches = len(draws) // BATCH_SIZE
    if batches < FEWEST_BATCHES or not 0 < draws.shape[1] <= MOST_ENTRIES:
        return []
    draws = draws[-batches * BATCH_SIZE :]
    centred = draws - draws.mean(axis=0)
    varies = centred.std(axis=0) > 1e-12 * np.abs(draws).max(axis=0)
    means = centred.reshape(batches, BATCH_SIZE, -1).mean(axis=1)
    standardised = means[:, varies] / centred[:, varies].std(axis=0)
    scores = np.linalg.svd(standardised, full_matrices=False)[0].T[:MOST_DIRECTIONS]
    # A sum of differences of draws keeps zeros, row sums and symmetry.
    return [
        np.where(varies, score @ means / np.sqrt(batches), 0.0)
        for score in scores
        if score[1:] @ score[:-1] > SLOW_AUTOCORRELATION
    ]
