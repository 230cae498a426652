"""The no-U-turn sampler with its tuning, for any log density and gradient."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from pymc.step_methods.state import DataClassState, WithSamplingState

from pymc_nshmm.checks import require_count
from pymc_nshmm.step.hamiltonian.centring import Centring, find_centring
from pymc_nshmm.step.hamiltonian.metric import MOST_DENSE, Metric, from_curvature, from_draws
from pymc_nshmm.step.hamiltonian.nuts import NO_ANGLES, LogDensity, Point, Transition, transition

TARGET_ACCEPT = 0.8
FIRST_STEP = 0.5
# A quarter of an orbit, pi / 2, makes an independent draw from a normal. A trajectory of three
# steps moves by two on average, so between these sizes it need not go on to its U-turn.
NORMAL_STEP, LONGEST_STEP, NORMAL_DEPTH = 0.65, 1.0, 2
JITTER = 0.1  # each transition's step is within this share of `step_size`, lest orbits resonate
FIRST_ESTIMATE, ESTIMATE_GROWTH = 10, 1.3  # the metric is estimated after 10, 13, 17... draws
SHARE_FOR_METRIC = 0.85  # of tuning; the rest settles the step size alone
EARLY_DRAWS, EARLY_DEPTH = 50, 6  # long trajectories are wasted while the metric is poor


@dataclass(kw_only=True)
class SamplerState(DataClassState):
    tune: int
    metric: Metric | None
    centring: Centring | None
    step_size: float
    tuned: int
    history: list[Point]
    late_steps: list[float]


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
    effects, scales : sequences of integer arrays
        The entries of each variable that may be standardised effects, or their log scales.
    """

    _state_class = SamplerState

    def __init__(
        self,
        tune: int,
        target_accept: float = TARGET_ACCEPT,
        max_treedepth: int = 10,
        angles: np.ndarray = NO_ANGLES,
        effects: Sequence[np.ndarray] = (),
        scales: Sequence[np.ndarray] = (),
    ) -> None:
        if not 0 < target_accept < 1:
            raise ValueError(f"`target_accept` must lie between 0 and 1, not {target_accept!r}.")
        require_count(max_treedepth, "max_treedepth", 1)
        self.target_accept, self.max_treedepth = target_accept, max_treedepth
        self.angles, self.effects, self.scales = angles, effects, scales
        self.restart(tune)

    def restart(self, tune: int) -> None:
        """Forget all that was learnt, and tune for this many more draws."""
        self.tune, self.tuned, self.step_size = tune, 0, FIRST_STEP
        self.metric: Metric | None = None
        self.centring: Centring | None = None
        self.history: list[Point] = []  # of tuning
        self.late_steps: list[float] = []  # the step sizes since the metric's last estimate

    def draw(self, density: LogDensity, start: Point, rng: np.random.Generator) -> Transition:
        """Move from `start`, which `density` returned. That may change from draw to draw."""
        tuning = self.tuned < self.tune
        # A trajectory may overflow on its way out of the support, and is then cut short.
        with np.errstate(all="ignore"):
            if self.metric is None and tuning:
                self.metric = from_curvature(lambda x: density(x).gradient, start.position)
                self.centring = find_centring(density, start.position, self.effects, self.scales)
            if self.centring:
                moved = self._move(self.centring.centred(density), self.centring.centre(start), rng)
                moved = moved._replace(point=moved.point.details)
            else:
                moved = self._move(density, start, rng)
        if self.angles.size:
            position = moved.point.position.copy()
            position[self.angles] = _wrapped(position[self.angles])
            moved = moved._replace(point=moved.point._replace(position=position))
        if tuning:
            self._adapt(moved)
        return moved

    def _move(self, density: LogDensity, start: Point, rng: np.random.Generator) -> Transition:
        metric = self.metric or Metric.diagonal(np.ones(start.position.size))
        depth = self.max_treedepth
        if self.step_size > NORMAL_STEP:  # only a posterior that is near normal allows such steps
            depth = min(depth, NORMAL_DEPTH)
        elif self.tuned < min(self.tune, EARLY_DRAWS):
            depth = min(depth, EARLY_DEPTH)
        step = self.step_size * (1 + JITTER * (2 * rng.random() - 1))
        moved = transition(density, start, metric, step, rng, depth, self.angles)
        return moved if depth == self.max_treedepth else moved._replace(reached_max_treedepth=False)

    def _adapt(self, moved: Transition) -> None:
        """Learn from a tuning draw. The step size follows Robbins and Monro (1951)."""
        self.tuned += 1
        gain = max(3 / (self.tuned + 2) ** 0.6, 0.1)
        change = math.exp(gain * (moved.acceptance_rate - self.target_accept))
        self.step_size = min(self.step_size * change, LONGEST_STEP)
        self.history.append(moved.point._replace(details=None))
        self.late_steps.append(self.step_size)
        if self.tuned in _estimates(int(SHARE_FOR_METRIC * self.tune)):
            self._estimate_metric()
            self.late_steps = []
        if self.tuned == self.tune:
            self.step_size = math.exp(np.log(self.late_steps).mean())
            self.history, self.late_steps = [], []

    def _estimate_metric(self) -> None:
        """From the draws so far, but for the first third."""
        assert self.metric is not None
        points = self.history[len(self.history) // 3 :]
        if points[0].position.size > MOST_DENSE:
            points = points[-MOST_DENSE:]
        if self.centring:
            self.centring = self.centring.fitted(points)
            points = list(map(self.centring.centre, points))
        positions = np.array([point.position for point in points])
        centres = np.angle(np.exp(1j * positions[:, self.angles]).sum(axis=0))
        positions[:, self.angles] = _wrapped(positions[:, self.angles] - centres)
        gradients = np.array([point.gradient for point in points])
        self.metric = from_draws(positions, gradients, self.metric)


def _estimates(last: int) -> list[int]:
    """The tuning draws after which the metric is estimated, from the last back."""
    draws = []
    while last >= FIRST_ESTIMATE:
        draws.append(last)
        last = int(last / ESTIMATE_GROWTH)
    return draws


def _wrapped(angles: np.ndarray) -> np.ndarray:
    return (angles + math.pi) % math.tau - math.pi
