"""The no-U-turn sampler with its tuning, for any log density and gradient."""

import math
from dataclasses import dataclass

import numpy as np
from pymc.step_methods.state import DataClassState, WithSamplingState

from pymc_nshmm.step.hamiltonian.metric import MOST_DENSE, Metric, from_curvature, from_draws
from pymc_nshmm.step.hamiltonian.nuts import NO_ANGLES, LogDensity, Point, Transition, transition

TARGET_ACCEPT = 0.8
FIRST_STEP = 0.5
LONGEST_STEP = 1.3  # three such steps span a little more than half an orbit of a normal
JITTER = 0.1  # each transition's step is within this share of `step_size`, lest orbits resonate
FIRST_ESTIMATE, ESTIMATE_GROWTH = 10, 1.3  # the metric is estimated after 10, 13, 17... draws
SHARE_FOR_METRIC = 0.85  # of tuning; the rest settles the step size alone
EARLY_DRAWS, EARLY_DEPTH = 50, 6  # long trajectories are wasted while the metric is poor


@dataclass(kw_only=True)
class SamplerState(DataClassState):
    tune: int
    tuned: int
    metric: Metric | None
    step_size: float
    history: list[tuple[np.ndarray, np.ndarray, float]]


class Sampler(WithSamplingState):
    """One chain. Its first `tune` draws adapt the metric and step size, and later ones are exact.

    Parameters
    ----------
    tune : int
    target_accept : float
        The mean acceptance rate that the step size is tuned to.
    max_treedepth : int
        A trajectory has at most 2 to this power of steps.
    angles : integer array
        The entries of the position that have period 2 pi.

    Attributes
    ----------
    history : list
        The position, gradient and step size of each tuning draw so far.
    """

    _state_class = SamplerState

    def __init__(
        self,
        tune: int,
        target_accept: float = TARGET_ACCEPT,
        max_treedepth: int = 10,
        angles: np.ndarray = NO_ANGLES,
    ) -> None:
        self.target_accept, self.max_treedepth, self.angles = target_accept, max_treedepth, angles
        self.restart(tune)

    def restart(self, tune: int) -> None:
        """Forget all that was learnt, and tune for this many more draws."""
        self.tune, self.tuned, self.step_size = tune, 0, FIRST_STEP
        self.metric: Metric | None = None
        self.history: list[tuple[np.ndarray, np.ndarray, float]] = []

    def draw(self, density: LogDensity, start: Point, rng: np.random.Generator) -> Transition:
        """Move from `start`, which `density` returned. That may change from draw to draw."""
        tuning, depth = self.tuned < self.tune, self.max_treedepth
        # A trajectory may overflow on its way out of the support, and is then cut short.
        with np.errstate(all="ignore"):
            if self.metric is None and tuning:
                self.metric = from_curvature(lambda x: density(x).gradient, start.position)
            elif self.metric is None:
                self.metric = Metric.diagonal(np.ones(start.position.size))
            if tuning and self.tuned < EARLY_DRAWS:
                depth = min(depth, EARLY_DEPTH)
            step = self.step_size * (1 + JITTER * (2 * rng.random() - 1))
            moved = transition(density, start, self.metric, step, rng, depth, self.angles)
        if self.angles.size:
            position = moved.point.position.copy()
            position[self.angles] = _wrapped(position[self.angles])
            moved = moved._replace(point=moved.point._replace(position=position))
        if tuning:
            self._adapt(moved)
        return moved

    def _adapt(self, moved: Transition) -> None:
        """Learn from a tuning draw. The step size follows Robbins and Monro (1951)."""
        assert self.metric is not None
        self.tuned += 1
        gain = max(3 / (self.tuned + 2) ** 0.6, 0.1)
        change = math.exp(gain * (moved.acceptance_rate - self.target_accept))
        self.step_size = min(self.step_size * change, LONGEST_STEP)
        self.history.append((moved.point.position, moved.point.gradient, self.step_size))

        last_estimate = int(SHARE_FOR_METRIC * self.tune)
        if self.tuned in _estimates(last_estimate):
            self.metric = from_draws(*self.recent_draws(), self.metric)
        if self.tuned == self.tune:
            steps = [step for *_, step in self.history[last_estimate:]]
            self.step_size = math.exp(np.log(steps).mean())
            self.history = []

    def recent_draws(self) -> tuple[np.ndarray, np.ndarray]:
        """The (M, D) positions and gradients of tuning, but for the first third."""
        recent = self.history[len(self.history) // 3 :]
        if recent[0][0].size > MOST_DENSE:
            recent = recent[-MOST_DENSE:]
        positions, gradients, _ = map(np.array, zip(*recent, strict=True))
        centres = np.angle(np.exp(1j * positions[:, self.angles]).sum(axis=0))
        positions[:, self.angles] = _wrapped(positions[:, self.angles] - centres)
        return positions, gradients


def _estimates(last: int) -> list[int]:
    """The tuning draws after which the metric is estimated, from the last back."""
    draws = []
    while last >= FIRST_ESTIMATE:
        draws.append(last)
        last = int(last / ESTIMATE_GROWTH)
    return draws


def _wrapped(angles: np.ndarray) -> np.ndarray:
    return (angles + math.pi) % math.tau - math.pi
