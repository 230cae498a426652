"""Random effects of ids that the fit never saw, given their own readings.

For each posterior draw of the fitted parameters θ, the standardised effects u are drawn from
p(u | θ, new readings), with the path summed out. The new readings do not feed back into θ, which
is the cut posterior of Plummer (2015).

That conditional can have several modes, as when a subject's baseline makes one state look like
another. So each subject's modes are found first. For each θ, u is drawn from the Laplace
approximation at the best, or by importance resampling where modes are rivals (Rubin 1987). A few
no-U-turn transitions then correct that draw, so it is close to exact and not exact. A fleet's
baselines and paces have the quicker sampler of `new_units`.

A *subject* is one id of one grouping column. There are B of them, with D effects in all.

References
----------
Plummer (2015). Cuts in Bayesian graphical models. Statistics and Computing 25, 37-43.

Rubin (1987). The SIR algorithm. Journal of the American Statistical Association 82, 543-546.
"""

import itertools
from collections.abc import Iterable, Iterator
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd
import pymc as pm
from scipy.optimize import minimize
from scipy.sparse import coo_array, vstack

from pymc_nshmm.posterior.new_units import NewUnits
from pymc_nshmm.spec.evaluate import Values
from pymc_nshmm.spec.model_spec import ModelSpec, read_model
from pymc_nshmm.step.hamiltonian.density import Density
from pymc_nshmm.step.hamiltonian.metric import Metric
from pymc_nshmm.step.hamiltonian.nuts import LogDensity, transition
from pymc_nshmm.step.updates.conjugacy import Conjugacy

STARTS = 16  # draws from the population, from which to climb to each subject's modes
MOST_MODES = 3
RIVAL = 12.0  # nats; a mode further below the best holds no mass
CANDIDATES = 48  # for importance resampling
TRANSITIONS, STEP_SIZE, DEPTH = 3, 0.6, 4
FLAT = 0.1  # a slope, in nats per standard deviation, at which a climb ends


class Modes(NamedTuple):
    """K rival values of the effects. Each subject's likeliest comes first."""

    positions: np.ndarray  # (K, D)
    scales: np.ndarray  # (K, D) the standard deviations of a Laplace approximation
    log_masses: np.ndarray  # (K, B), and -inf for a repeat of a better mode


class NewSubjects:
    """Draws `spec.unfitted`, whose first axes are over ids."""

    def __init__(self, spec: ModelSpec) -> None:
        self._sampler = NewUnits.find(spec) or _ByGradients(spec)

    def draw(self, draws: Iterable[Values], rng: np.random.Generator) -> Iterator[Values]:
        """Yield the effects for each draw of the fitted parameters, all in one numbering."""
        return self._sampler.draw(draws, rng)


class _ByGradients:
    """`NewSubjects` for any model."""

    def __init__(self, spec: ModelSpec) -> None:
        self.spec, self.density = spec, _density_of(spec.model)
        shapes = self.density.conjugacy.example
        # Variables that are grouped by one column, such as those of two channels, share subjects.
        first_subject: dict[bytes, int] = {}
        steps: list[coo_array] = []
        subjects = {}
        for variable in self.density.variables:
            rows, effects = spec.unfitted_rows[variable.name], shapes[variable.name]
            if rows.tobytes() not in first_subject:
                first_subject[rows.tobytes()] = sum(block.shape[0] for block in steps)
                (own,) = np.nonzero(rows >= 0)
                shape = len(effects), len(rows)
                steps.append(coo_array((np.ones(len(own)), (rows[own], own)), shape))
            ids = np.indices(effects.shape, float)[0]
            subjects[variable.name] = first_subject[rows.tobytes()] + ids
        # (D,) whose each effect is. A position leaves out those of moves that cannot happen.
        self.subject = self.density.position(subjects).astype(np.intp)
        self.steps = vstack(steps).tocsr()  # (B, T) which steps are each subject's
        self._found: Modes | None = None

    def draw(self, draws: Iterable[Values], rng: np.random.Generator) -> Iterator[Values]:
        """Yield the effects for each draw of the fitted parameters, all in one numbering."""
        draws = iter(draws)
        first, size = next(draws), self.subject.size
        # A lone mode is reached from anywhere, so also under another numbering of the states.
        if self._found is None or len(self._found.positions) > 1:
            starts = np.vstack([np.zeros(size), rng.standard_normal((STARTS, size))])
            self._found = self._climb(
                first, self.density.given(first), starts, np.ones_like(starts)
            )
        found = self._found
        for values in itertools.chain([first], draws):
            density = self.density.given(values)
            modes = self._climb(values, density, found.positions, found.scales)
            is_rival = modes.log_masses > modes.log_masses[0] - RIVAL
            if is_rival[1:].any():
                start = self._resample(values, density, modes, is_rival, rng)
                scales = np.where(is_rival[:, self.subject], modes.scales, 1).min(axis=0)
            else:
                start, scales = rng.normal(modes.positions[0], modes.scales[0]), modes.scales[0]
            point, metric = density(start), Metric.diagonal(scales)
            with np.errstate(all="ignore"):
                for _ in range(TRANSITIONS):
                    point = transition(density, point, metric, STEP_SIZE, rng, DEPTH).point
            yield self.density.values(point)

    def _climb(
        self, values: Values, density: LogDensity, starts: np.ndarray, scales: np.ndarray
    ) -> Modes:
        """The distinct modes that are reached from (K, D) starts with roughly these scales."""
        positions = np.array([_summit(density, *each) for each in zip(starts, scales, strict=True)])
        scales = np.array([self._scales(density, position) for position in positions])
        if len(positions) == 1:
            return Modes(positions, scales, np.zeros((1, self.steps.shape[0])))
        log_masses = self._log_joint(values, density, positions) + self._by_subject(np.log(scales))
        modes = self._ranked(Modes(positions, scales, log_masses))
        for k in range(1, len(positions)):
            gaps = ((modes.positions[:k] - modes.positions[k]) / modes.scales[:k]) ** 2
            modes.log_masses[k, self._by_subject(gaps).min(axis=0) < 1] = -np.inf
        modes = self._ranked(modes)
        count = min(np.isfinite(modes.log_masses).sum(axis=0).max(), MOST_MODES)
        return Modes(*(field[:count] for field in modes))

    def _resample(
        self,
        values: Values,
        density: LogDensity,
        modes: Modes,
        is_rival: np.ndarray,
        rng: np.random.Generator,
    ) -> np.ndarray:
        """(D,) effects, by importance resampling from the modes that a (K, B) mask marks.

        Now and then a candidate takes an effect from the population instead, since the posterior
        has a ridge along each effect of a state that the subject may never have visited.
        """
        size, n_subjects = self.subject.size, is_rival.shape[1]
        from_population = 0.5 / np.bincount(self.subject)[self.subject]
        # Rivals come first, and take turns.
        turns = np.arange(CANDIDATES)[:, None] % is_rival.sum(axis=0)
        place = turns[:, self.subject], np.arange(size)
        candidates = np.where(
            rng.random((CANDIDATES, size)) < from_population,
            rng.standard_normal((CANDIDATES, size)),
            rng.normal(modes.positions[place], modes.scales[place]),
        )
        proposed = np.full((CANDIDATES, n_subjects), -np.inf)
        wide = np.log(from_population) - candidates**2 / 2
        for rival, centre, scale in zip(is_rival, modes.positions, modes.scales, strict=True):
            narrow = (
                np.log((1 - from_population) / scale) - ((candidates - centre) / scale) ** 2 / 2
            )
            own = self._by_subject(np.logaddexp(narrow, wide))
            proposed = np.logaddexp(proposed, np.where(rival, own, -np.inf))
        log_weights = self._log_joint(values, density, candidates) - proposed
        chosen = (log_weights + rng.gumbel(size=log_weights.shape)).argmax(axis=0)
        return candidates[chosen[self.subject], np.arange(size)]

    def _log_joint(self, values: Values, density: LogDensity, positions: np.ndarray) -> np.ndarray:
        """(K, B) the log density of each subject's effects and readings, at (K, D) positions."""
        joint = self._by_subject(-(positions**2) / 2)
        for row, position in zip(joint, positions, strict=True):
            point = density(position)
            chain = self.spec.chain(values | self.density.values(point))
            row += self.steps @ chain.step_log_likelihoods(point.details.log_emissions)
        return joint

    def _scales(self, density: LogDensity, mode: np.ndarray) -> np.ndarray:
        """(D,) conditional standard deviations, by differences of the gradient at a (D,) mode.

        Subjects hardly interact, so one difference serves an effect of each.
        """
        gradient, curvatures, step = density(mode).gradient, np.empty(mode.size), 1e-5
        for nudged in self._one_of_each:
            curvatures[nudged] = (gradient - density(mode + step * nudged).gradient)[nudged] / step
        return np.maximum(curvatures, 1) ** -0.5  # 1 is the population's

    @cached_property
    def _one_of_each(self) -> np.ndarray:
        """(Q, D) masks of every subject's first effect, second effect and so on."""
        rank = pd.Series(self.subject).groupby(self.subject).cumcount().to_numpy()
        return rank == np.arange(rank.max() + 1)[:, None]

    def _by_subject(self, terms: np.ndarray) -> np.ndarray:
        """(K, B) each subject's sums of (K, D) terms."""
        return np.array([np.bincount(self.subject, row) for row in terms])

    def _ranked(self, modes: Modes) -> Modes:
        """With each subject's modes in falling order of mass."""
        order = np.argsort(-modes.log_masses, axis=0, kind="stable")
        positions, scales = (np.take_along_axis(x, order[:, self.subject], 0) for x in modes[:2])
        return Modes(positions, scales, np.take_along_axis(modes.log_masses, order, 0))


@lru_cache(maxsize=1)
def _density_of(model: pm.Model) -> Density:
    """That of the new ids' effects. It takes seconds to compile, so the next tool reuses it."""
    spec = read_model(model)
    return Density(Conjugacy(spec), spec.unfitted)


def _summit(density: LogDensity, start: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """The (D,) mode that L-BFGS reaches from `start`, moving in units of `scales`."""

    def objective(move: np.ndarray) -> tuple[float, np.ndarray]:
        point = density(start + scales * move)
        return -point.log_density, -scales * point.gradient

    options = {"gtol": FLAT, "ftol": 0}
    best = minimize(objective, np.zeros(start.size), jac=True, method="L-BFGS-B", options=options)
    return start + scales * best.x
