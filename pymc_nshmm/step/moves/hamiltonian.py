"""Move parameters by the no-U-turn sampler with the path summed out, and then draw the path.

The first half leaves the parameters' marginal posterior invariant and the second draws from the
path's conditional, so together they leave the joint posterior invariant (Liu 1994).

References
----------
Liu (1994). The collapsed Gibbs sampler in Bayesian computations with applications to a gene
regulation problem. Journal of the American Statistical Association 89, 958-966.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from pymc.exceptions import SamplingError
from pymc.step_methods.state import DataClassState, WithSamplingState

from pymc_nshmm.randomness import Randomness
from pymc_nshmm.step.hamiltonian.density import Density
from pymc_nshmm.step.hamiltonian.nuts import Point, Transition
from pymc_nshmm.step.hamiltonian.sampler import Sampler, SamplerState
from pymc_nshmm.step.moves.move import Move, Outcome
from pymc_nshmm.step.moves.whole_path import redraw_path
from pymc_nshmm.step.state import GibbsState
from pymc_nshmm.step.target import Target

# Spelled as in PyMC's NUTS, so that its warnings and ArviZ's plots find them.
STATS: dict[str, Any] = {
    "diverging": (bool, []),
    "reached_max_treedepth": (bool, []),
    "tree_size": (float, []),
    "depth": (np.int64, []),
    "mean_tree_accept": (float, []),
    "step_size": (float, []),
    "energy": (float, []),
}


@dataclass(kw_only=True)
class HamiltonianState(DataClassState):
    sampler: SamplerState
    latest: tuple[np.ndarray, Point] | None


class Hamiltonian(Move, WithSamplingState):
    """Transitions of `sampler` on the variables of `density`. It reads no log emissions.

    Attributes
    ----------
    repeats : int
        How many it makes before it draws the path.
    latest : (parameters, Point) or None
        The last state's point, so that a transition need not begin by finding it again.
    transitions : list of Transition
        Those made since the last `report`.
    """

    redraws_path = True
    _state_class = HamiltonianState

    def __init__(self, target: Target, density: Density, sampler: Sampler) -> None:
        super().__init__(target)
        self.density, self.sampler, self.repeats = density, sampler, 1
        self.latest: tuple[np.ndarray, Point] | None = None
        claimed, free = target.conjugacy.claimed, target.spec.model.free_RVs
        self._inexact = target.layout.entries(v for v in free if v not in claimed)
        self.transitions: list[Transition] = []

    def __call__(self, state: GibbsState, random: Randomness) -> Outcome:
        target, values = self.target, self.target.values(state)
        density = self.density.given(values)
        point = self._remembered(state) or density(self._position(state))
        if not point.is_finite():
            raise self._stuck(point)
        for _ in range(self.repeats):
            self.transitions.append(self.sampler.draw(density, point, random.rng))
            point = self.transitions[-1].point
        details = point.details
        state = target.with_computed(
            state, values | self.density.values(point), details.log_emissions, details.chain
        )
        self.latest = state.parameters, point
        return Outcome(redraw_path(target, state, random))

    def point_at(self, state: GibbsState) -> Point:
        """The density's point at a state, which a later move may have changed."""
        point = self._remembered(state)
        if point is None:
            point = self.density.given(self.target.values(state))(self._position(state))
            self.latest = state.parameters, point
        return point

    def report(self) -> dict[str, Any]:
        """The `STATS` of the transitions since the last report."""
        made, self.transitions = self.transitions, []
        return {
            "diverging": any(each.diverging for each in made),
            "reached_max_treedepth": any(each.reached_max_treedepth for each in made),
            "tree_size": sum(each.n_steps for each in made),
            "depth": max(each.tree_depth for each in made),
            "mean_tree_accept": sum(each.acceptance_rate for each in made) / len(made),
            "step_size": self.sampler.step_size,
            "energy": made[-1].energy,
        }

    def _remembered(self, state: GibbsState) -> Point | None:
        if self.latest is None or self.latest[0].tobytes() != state.parameters.tobytes():
            return None
        return self.latest[1]

    def _position(self, state: GibbsState) -> np.ndarray:
        known = None
        # Most transforms run slowly, and exact updates leave their variables and bounds alone.
        if self.latest and (self.latest[0] == state.parameters)[self._inexact].all():
            known = self.latest[1]
        return self.density.position(self.target.values(state), known)

    def _stuck(self, point: Point) -> SamplingError:
        density = self.density
        is_bad = ~np.isfinite(point.gradient + point.position)
        blamed = [v for v in density.variables if is_bad[density.entries([v])].any()]
        return SamplingError(
            "The log density or its gradient is not finite at the chain's present values of "
            f"{', '.join(repr(v.name) for v in blamed or density.variables)}. Give `initvals` "
            "away from any edge or kink, or a sampler that needs no gradient, such as pm.Slice."
        )
