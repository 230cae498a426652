"""One transition of the no-U-turn sampler, with two changes to its leapfrog steps.

A step of length h moves the position by sin h times the momentum, and kicks the momentum by
tan(h / 2) times the gradient on either side. For small h that is the usual leapfrog. On a standard
normal it is an exact rotation, so a posterior that the metric makes nearly normal takes long steps
whatever its dimension.

Where a step changes the energy too much, as in the neck of a funnel, it is taken again as 2, 4,
8... shorter ones. The trajectory goes on only if a step back would be split alike, which keeps it
reversible. A step that needs no splitting costs one gradient.

References
----------
Hoffman and Gelman (2014). The no-U-turn sampler. Journal of Machine Learning Research 15.

Betancourt (2017). A conceptual introduction to Hamiltonian Monte Carlo. arXiv:1701.02434.

Bou-Rabee, Carpenter, Kleppe and Liu (2025). The within-orbit adaptive leapfrog no-U-turn sampler.
arXiv:2506.18746.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from pymc_nshmm.step.hamiltonian.metric import Metric

ENERGY_TOLERANCE = 2.0  # nats; a step that changes the energy by more is split
MOST_HALVINGS = 8
HALVINGS_AT_A_WALL = 5  # if steps this short still leave the support, shorter ones will too
DIVERGENCE = 1000.0  # nats, as in Stan and PyMC
NO_ANGLES = np.empty(0, np.intp)


class Point(NamedTuple):
    """A position, (D,), with its log density and gradient, and whatever else came with them."""

    position: np.ndarray
    log_density: float
    gradient: np.ndarray
    details: Any = None

    def is_finite(self) -> bool:
        return math.isfinite(self.log_density) and bool(np.isfinite(self.gradient).all())


type LogDensity = Callable[[np.ndarray], Point]


class Transition(NamedTuple):
    """The next draw, and how it was reached. The names are those of ArviZ's sample stats."""

    point: Point
    energy: float
    acceptance_rate: float  # the mean over steps, in which one that had to be split counts as 0
    n_steps: int  # gradients
    tree_depth: int
    diverging: bool  # whether even the shortest steps failed
    reached_max_treedepth: bool


class _Phase(NamedTuple):
    """The momentum and the force, which is the gradient, are in the metric's coordinates."""

    point: Point
    momentum: np.ndarray
    force: np.ndarray
    energy: float


class _Span(NamedTuple):
    """Successive phases of a trajectory. `last` is the end at which it grows."""

    first: _Phase
    last: _Phase
    momentum: np.ndarray  # summed over the phases
    log_weight: float
    chosen: _Phase


def transition(
    density: LogDensity,
    start: Point,
    metric: Metric,
    step_size: float,
    rng: np.random.Generator,
    max_depth: int = 10,
    angles: np.ndarray = NO_ANGLES,
) -> Transition:
    """Move from `start`, leaving `density` invariant. `step_size` is less than pi.

    `angles` are the entries of the position that have period 2 pi. A trajectory that circles one
    would never turn back, so a whole circle counts as a U-turn.
    """
    momentum = rng.standard_normal(start.position.size)
    energy = momentum.dot(momentum) / 2 - start.log_density
    origin = _Phase(start, momentum, metric.force(start.gradient), energy)
    trajectory = _Trajectory(density, metric, energy, rng, angles)
    span, chosen = _Span(origin, origin, momentum, 0.0, origin), origin
    step, depth, ended = step_size, 0, False
    while depth < max_depth and not ended:
        if rng.random() < 0.5:
            step, span = -step, _Span(span.last, span.first, *span[2:])
        new = trajectory.grow(span.last, step, depth)
        depth += 1
        if new is None:
            ended = True
            break
        # Favouring the new half moves further than a draw in proportion to the weights would.
        if rng.random() < math.exp(min(new.log_weight - span.log_weight, 0)):
            chosen = new.chosen
        ended = trajectory.turns(span, new)
        span = _join(span, new, chosen)
    return Transition(
        chosen.point,
        chosen.energy,
        trajectory.accepted / trajectory.steps,
        trajectory.gradients,
        depth,
        trajectory.diverging,
        reached_max_treedepth=not ended,
    )


def _join(old: _Span, new: _Span, chosen: _Phase) -> _Span:
    high, low = max(old.log_weight, new.log_weight), min(old.log_weight, new.log_weight)
    log_weight = high + math.log1p(math.exp(low - high))
    return _Span(old.first, new.last, old.momentum + new.momentum, log_weight, chosen)


class _Trajectory:
    """Builds the spans of one transition, and counts what that takes."""

    def __init__(
        self,
        density: LogDensity,
        metric: Metric,
        energy: float,
        rng: np.random.Generator,
        angles: np.ndarray,
    ) -> None:
        self.density, self.metric, self.energy = density, metric, energy
        self.rng, self.angles = rng, angles
        self.steps = self.gradients = 0
        self.accepted, self.diverging = 0.0, False

    def grow(self, edge: _Phase, step: float, depth: int) -> _Span | None:
        """The 2 ** `depth` phases after `edge`; None if a step fails or some part turns back."""
        if depth == 0:
            if (end := self._step(edge, step)) is None:
                return None
            return _Span(end, end, end.momentum, self.energy - end.energy, end)
        if (old := self.grow(edge, step, depth - 1)) is None:
            return None
        if (new := self.grow(old.last, step, depth - 1)) is None or self.turns(old, new):
            return None
        span = _join(old, new, old.chosen)
        if self.rng.random() < math.exp(new.log_weight - span.log_weight):
            return _Span(*span[:4], new.chosen)
        return span

    def turns(self, old: _Span, new: _Span) -> bool:
        """Whether two adjacent spans of equal length together make a U-turn."""
        if _opposes(old.momentum + new.momentum, old.first, new.last):
            return True
        if old.first is old.last:
            return False
        if self.angles.size:
            travel = new.last.point.position - old.first.point.position
            if np.abs(travel[self.angles]).max() > math.tau:
                return True
        # A whole orbit would pass the first test, so each half is tried with a phase of the other.
        return _opposes(old.momentum + new.first.momentum, old.first, new.first) or _opposes(
            new.momentum + old.last.momentum, old.last, new.last
        )

    def _step(self, start: _Phase, step: float) -> _Phase | None:
        """One step, in as few parts as keep the energy; None if it diverges or is irreversible."""
        self.steps += 1
        for halvings in range(MOST_HALVINGS + 1):
            end = self._leapfrog(start, step, halvings)
            if _ends_halving(start, end, halvings):
                break
        if end is None or not abs(end.energy - start.energy) < DIVERGENCE:
            self.diverging = True
            return None
        if halvings == 0:
            self.accepted += math.exp(min(self.energy - end.energy, 0))
        for fewer in range(halvings):
            if _ends_halving(end, self._leapfrog(end, -step, fewer), fewer):
                return None
        return end

    def _leapfrog(self, start: _Phase, step: float, halvings: int) -> _Phase | None:
        """Integrate for a time `step` in 2 ** `halvings` parts; None on leaving the support."""
        parts = 1 << halvings
        drift, kick = math.sin(step / parts), math.tan(step / parts / 2)
        point, momentum, force, _ = start
        for _ in range(parts):
            momentum = momentum + kick * force
            point = self.density(point.position + self.metric.displacement(drift * momentum))
            self.gradients += 1
            force = self.metric.force(point.gradient)
            momentum += kick * force
            energy = momentum.dot(momentum) / 2 - point.log_density
            if not math.isfinite(energy):
                return None
        return _Phase(point, momentum, force, energy)


def _ends_halving(start: _Phase, end: _Phase | None, halvings: int) -> bool:
    """Whether a step that led to `end` after so many halvings is not to be split further."""
    if end is None:
        return halvings >= HALVINGS_AT_A_WALL
    return abs(end.energy - start.energy) < ENERGY_TOLERANCE


def _opposes(total: np.ndarray, first: _Phase, last: _Phase) -> bool:
    return total.dot(first.momentum) <= 0 or total.dot(last.momentum) <= 0
