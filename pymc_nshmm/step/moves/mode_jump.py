"""A Metropolis move between rival modes, so that a chain visits each in proportion to its mass.

The search approximates each mode's parameters by a normal distribution. A jump takes a point to
the one that stands alike in another mode, and draws a whole path there. The approximations decide
only how often jumps are accepted: the move is exact whatever they are.

References
----------
Andricioaei, Straub and Voter (2001). Smart darting Monte Carlo. Journal of Chemical Physics 114,
6994-7000.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from pymc_nshmm.randomness import Randomness
from pymc_nshmm.step.moves.move import Move, Outcome
from pymc_nshmm.step.moves.whole_path import redraw_path, with_log_likelihood
from pymc_nshmm.step.state import GibbsState
from pymc_nshmm.step.target import Target
from pymc_nshmm.step.transforms import ForwardTransforms


class Rivals(NamedTuple):
    """K modes of E parameter entries, which have R degrees of freedom.

    Coordinates are ``(entries - origin) @ reader``, and a change in them is one of
    ``change @ writer`` in the entries. That keeps zeros, row sums and symmetry.
    """

    entries: np.ndarray  # (E,) places in `GibbsState.parameters`
    origin: np.ndarray  # (E,)
    reader: np.ndarray  # (E, R)
    writer: np.ndarray  # (R, E)
    centres: np.ndarray  # (K, R)
    roots: np.ndarray  # (K, R, R) symmetric square roots of the covariances
    inverse_roots: np.ndarray
    log_volumes: np.ndarray  # (K,) the log determinants of `roots`

    @classmethod
    def fitted(cls, entries: np.ndarray, draws: Sequence[np.ndarray]) -> Self:
        """From the same number of draws of `GibbsState.parameters` in each mode, (D, P) each."""
        points = np.array(draws)[:, :, entries]
        origin, means = points[0, 0], points.mean(axis=1, keepdims=True)
        within = np.concatenate(points - means)
        varies = within.std(axis=0) > 1e-12 * np.abs(points).max(axis=(0, 1))
        scales = np.where(varies, within.std(axis=0), np.inf)
        _, spreads, axes = np.linalg.svd(within / scales / len(within) ** 0.5, full_matrices=False)
        spreads, axes = spreads[spreads > 1e-6, None], axes[spreads > 1e-6]
        reader, writer = (axes / spreads / scales).T, axes * spreads * np.where(varies, scales, 0)
        residuals = (points - means) @ reader
        variances, bases = np.linalg.eigh(residuals.mT @ residuals / points.shape[1])
        roots, inverse_roots = (bases * variances[:, None] ** p @ bases.mT for p in (0.5, -0.5))
        centres, log_volumes = (means[:, 0] - origin) @ reader, np.log(variances).sum(axis=1) / 2
        return cls(entries, origin, reader, writer, centres, roots, inverse_roots, log_volumes)

    def locate(self, parameters: np.ndarray) -> tuple[int, np.ndarray]:
        """The nearest mode to (P,) parameters, and their (R,) standardised place in it."""
        point = (parameters[self.entries] - self.origin) @ self.reader
        places = np.matvec(self.inverse_roots, point - self.centres)
        nearest = int((places**2).sum(axis=1).argmin())
        return nearest, places[nearest]


class ModeJump(Move):
    """Propose the same standardised place in one of the other `rivals`, chosen at random.

    The jump back undoes it only if it lands nearest to that mode, so any other is rejected. The
    path's proposal is its exact conditional, and cancels from the acceptance ratio.
    """

    stat = "jump_acceptance"

    def __init__(self, target: Target, rivals: Rivals) -> None:
        super().__init__(target)
        self.rivals = rivals
        self.transforms = ForwardTransforms(target.conjugacy.variables, target.spec.model)

    def __call__(self, state: GibbsState, random: Randomness) -> Outcome:
        target, rivals, count = self.target, self.rivals, len(self.rivals.centres)
        here, place = rivals.locate(state.parameters)
        there = (here + random.rng.integers(1, count)) % count
        change = rivals.centres[there] - rivals.centres[here]
        change += (rivals.roots[there] - rivals.roots[here]) @ place
        parameters = state.parameters.copy()
        parameters[rivals.entries] += change @ rivals.writer
        values = target.values(state._replace(parameters=parameters))
        if rivals.locate(parameters)[0] == there and self.transforms.in_support(values):
            state = with_log_likelihood(target, state)
            proposal = redraw_path(target, target.with_parameters(state, values), random)
            gain = self._log_density(proposal) - self._log_density(state)
            jacobian = rivals.log_volumes[there] - rivals.log_volumes[here]
            if np.log(random.rng.random()) < gain + jacobian:
                return Outcome(proposal, accepted=1, proposed=1)
        return Outcome(state, accepted=0, proposed=1)

    def _log_density(self, state: GibbsState) -> float:
        """In the variables' own units, in which the jump is affine."""
        return state.log_likelihood + self.target.log_prior(state).density
