"""Markov moves of one unit's random effects, given all its steps so far.

Each leaves p(effects | parameters, readings) invariant under every draw, with the last reading's
likelihood raised to a `power`.

=====================  ======================================================================
Effects on             Move
=====================  ======================================================================
Normal readings        An exact draw, given a draw of the path
Other readings         Metropolis-Hastings, given that path
Switching              Metropolis-Hastings, with the path summed out
=====================  ======================================================================

A baseline can make one state look like another, and neither it nor the path then moves while the
other is held. So a whole new path is also proposed, with the normal effects integrated out.
"""

from collections.abc import Callable, Container, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from pymc_nshmm.inference.feeds import Prediction
from pymc_nshmm.posterior.live.densities import Normal, Readings, distinct
from pymc_nshmm.posterior.live.step_model import SWITCHING, ByPart, Step, StepModel, stacked
from pymc_nshmm.spec.emissions.emission import Ahead

# The proposals' steps in turn, where 1 is an independent draw from the normal that fits the
# particles. That undoes resampling's duplicates, and the shorter ones serve where it fits badly.
STEP_SIZES = (1.0, 1.0, 0.4, 1.0, 0.4, 0.1)
# A path that is proposed without the normal readings seldom suits more of them than this.
LONGEST_JUMP = 100


class _NormalPosterior(NamedTuple):
    """The effects u under each draw, for which L'u is normal about `scores`, with variance 1."""

    root: np.ndarray  # (D, Q, Q) L, the Cholesky factor of the precision
    scores: np.ndarray  # (D, Q)

    @property
    def log_gain(self) -> np.ndarray:
        """(D,) the log likelihood with the effects integrated out, less that with no effects."""
        log_roots = np.log(self.root.diagonal(axis1=1, axis2=2))
        return (self.scores**2 / 2 - log_roots).sum(axis=1)

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        """(Q, D) effects."""
        noisy = rng.normal(self.scores)[..., None]
        return solve_triangular(self.root, noisy, "T", lower=True, check_finite=False)[..., 0].T


class History:
    """A unit's T steps, at which the model is evaluated for any values of its effects."""

    def __init__(self, model: StepModel, steps: Sequence[Step]) -> None:
        self._model, self._chains = model, model.chains
        self._groups = np.array([step.group for step in steps])
        self._readings = [model.readings(k, steps, None) for k in range(len(model.densities))]
        # No move leads into the first step, which may lack covariates.
        later = [step.covariates for step in steps[1:]]
        covariates = stacked(later, model.spec.inputs.of_switching)
        self._moves = distinct(Ahead(None, len(later), covariates))

    def moved(
        self, effects: ByPart, power: float, rng: np.random.Generator
    ) -> tuple[ByPart, Prediction, np.ndarray]:
        """The effects after one move of each part, and the last step under them.

        That is the feed before its reading, and the reading's (N, D) log emissions.
        """
        powers, effects = np.append(np.ones(len(self._groups) - 1), power), dict(effects)
        if any(part != SWITCHING for part in effects):
            effects |= self._of_readings(effects, powers, rng)
        table = self._table(effects)
        if SWITCHING in effects:
            # Each proposal costs a forward pass, so few effects get few.
            tempered, proposals = _by_draw(table, powers), 1 + len(effects[SWITCHING])

            def log_likelihood(own: np.ndarray) -> np.ndarray:
                chain = self._chains.over(self._groups, self._log_odds({SWITCHING: own}))
                return chain.sequence_log_likelihoods(tempered)

            effects[SWITCHING] = metropolis(log_likelihood, effects[SWITCHING], proposals, rng)
        return effects, self._refiltered(table, self._log_odds(effects)), table[-1]

    def _refiltered(self, table: np.ndarray, shifts: np.ndarray | None) -> Prediction:
        """The feed at the last step, before its reading."""
        chains, groups = self._chains, self._groups.tolist()
        predicted = chains.predict(None, groups[0])
        for t in range(1, len(groups)):
            now = chains.weigh(predicted, table[t - 1]).running
            predicted = chains.predict(now, groups[t], None if shifts is None else shifts[:, t])
        return predicted

    def _stretches(self, k: int) -> Iterator[tuple[slice, Readings]]:
        """Yield emission k's rows, as many at a time as memory suits."""
        for start in range(0, len(self._groups), self._model.rows_at_once):
            steps = slice(start, start + self._model.rows_at_once)
            yield steps, self._readings[k].take(steps)

    def _log_emissions(self, k: int, effects: ByPart) -> np.ndarray:
        """(T, N, D) for emission k."""
        model, own = self._model, {part: x[None] for part, x in effects.items()}
        stretches = (rows for _, rows in self._stretches(k))
        return np.concatenate(
            [model.densities[k](x, model.shift(k, x.ahead, own)) for x in stretches]
        )

    def _table(self, effects: ByPart, without: Container[int] = ()) -> np.ndarray:
        """(T, N, D) for all emissions but these."""
        table = np.zeros((len(self._groups), self._chains.n_states, self._chains.n_draws))
        for k in range(len(self._readings)):
            if k not in without:
                table += self._log_emissions(k, effects)
        return self._model.while_running(table)

    def _log_odds(self, effects: ByPart) -> np.ndarray | None:
        """(D, T, N, N) the shifts of the moves; None if the chain has none."""
        if self._model.spec.switching is None:
            return None
        chains = self._chains
        shifts = np.zeros((chains.n_draws, len(self._groups), chains.n_states, chains.n_states))
        if self._moves.steps:
            own = {part: x[None] for part, x in effects.items()}
            later = self._model.log_odds(self._moves, own)
            shifts[:, 1:] = np.swapaxes(np.asarray(later), 0, 1)
        return shifts

    def _of_readings(self, effects: ByPart, powers: np.ndarray, rng: np.random.Generator) -> ByPart:
        """Draw paths, and move the effects on each emission given those."""
        chain = self._chains.over(self._groups, self._log_odds(effects))

        def draw_paths(table: np.ndarray) -> np.ndarray:
            return chain.sample_path(_by_draw(table, powers), rng).reshape(-1, len(powers)).T

        paths, parts = draw_paths(self._table(effects)), [k for k in effects if k != SWITCHING]
        normals = self._normal_posteriors(parts, paths, powers)
        if normals and len(powers) <= LONGEST_JUMP:
            # The proposal ignores the normal readings, so only they are left in the ratio.
            rivals = draw_paths(self._table(effects, without=normals))
            others = self._normal_posteriors(list(normals), rivals, powers)
            unshifted = sum(self._log_emissions(k, {}) for k in normals)
            gain = _along(unshifted, rivals, powers) - _along(unshifted, paths, powers)
            gain += sum(others[k].log_gain - normals[k].log_gain for k in normals)
            jumps = gain + rng.exponential(size=len(gain)) > 0
            paths = np.where(jumps, rivals, paths)
            for k, own in normals.items():
                own.root[jumps], own.scores[jumps] = others[k].root[jumps], others[k].scores[jumps]
        moved = {k: own.draw(rng) for k, own in normals.items()}
        for k in (k for k in parts if k not in normals):

            def log_likelihood(own: np.ndarray, k: int = k) -> np.ndarray:
                return _along(self._log_emissions(k, {k: own}), paths, powers)

            moved[k] = metropolis(log_likelihood, effects[k], len(STEP_SIZES), rng)
        return moved

    def _normal_posteriors(
        self, parts: list[int], paths: np.ndarray, powers: np.ndarray
    ) -> dict[int, _NormalPosterior]:
        """Those of these emissions that are normal."""
        found = {k: self._normal_posterior(k, paths, powers) for k in parts}
        return {k: each for k, each in found.items() if each is not None}

    def _normal_posterior(
        self, k: int, paths: np.ndarray, powers: np.ndarray
    ) -> _NormalPosterior | None:
        """That of emission k's effects, given (T, D) paths; None unless its readings are normal."""
        effects, states = self._model.effects[k], np.arange(self._chains.n_states)
        sd = effects.sd.T
        information, score = np.zeros((*sd.shape, sd.shape[1])), np.zeros(sd.shape)
        for steps, stretch in self._stretches(k):
            shares = powers[steps, None, None] * (paths[steps, None] == states[:, None])
            for chosen in stretch.alike():
                rows = stretch.take(chosen)
                if (normal := self._model.densities[k].normal(rows)) is None:
                    return None
                design = effects.design(distinct(rows.ahead))
                _add_regression(information, score, normal, design, rows.values, shares[chosen])
        precision = np.eye(sd.shape[1]) + sd[:, :, None] * information * sd[:, None]
        root = np.linalg.cholesky(precision)
        scores = solve_triangular(root, (sd * score)[..., None], lower=True, check_finite=False)
        return _NormalPosterior(root, scores[..., 0])


def _along(table: Any, paths: np.ndarray, powers: np.ndarray) -> np.ndarray:
    """(D,) the tempered sum of (T, N, D) log emissions along (T, D) paths."""
    return powers @ np.take_along_axis(table, paths[:, None], axis=1)[:, 0]


def _by_draw(table: np.ndarray, powers: np.ndarray) -> np.ndarray:
    """(D * T, N) the tempered (T, N, D) log emissions, as `ChainDraws.over` lays out its steps."""
    return (table * powers[:, None, None]).transpose(2, 0, 1).reshape(-1, table.shape[1])


def _add_regression(
    information: np.ndarray,
    score: np.ndarray,
    normal: Normal,
    design: np.ndarray,
    readings: np.ndarray,
    shares: np.ndarray,
) -> None:
    """Add X'ΛX to `information`, (D, Q, Q), and X'Λ(y - mean) to `score`, (D, Q).

    X is the (R or 1, N, ..., Q) `design` of each row in its state, and Λ the precision. `shares`,
    (R, N, D), is the weight of each row in each state.
    """
    (states, channels, draws), readings = normal.mean.shape[1:], np.nan_to_num(readings)
    whitening = np.moveaxis(normal.whitening, -1, 0).copy()  # (D, N, C, C)
    mean = np.broadcast_to(normal.mean, (len(readings), states, channels, draws))
    alike: dict[bytes, list[int]] = {}
    for r, row in enumerate(design):
        alike.setdefault(row.tobytes(), []).append(r)
    for first, *others in alike.values():
        rows: Any = [first, *others] if len(design) > 1 else slice(None)
        totals = np.tensordot(shares[rows], readings[rows], (0, 0)).swapaxes(0, 1)
        totals -= np.einsum("rnd,rncd->dnc", shares[rows], mean[rows])
        x = whitening @ design[first].reshape(states, channels, -1)  # (D, N, C, Q)
        flat = x.reshape(draws, states * channels, -1)
        score += np.vecmat(np.matvec(whitening, totals).reshape(draws, -1), flat)
        x *= np.sqrt(shares[rows].sum(axis=0)).T[:, :, None, None]
        information += flat.mT @ flat


def metropolis(
    log_likelihood: Callable[[np.ndarray], np.ndarray],
    effects: np.ndarray,
    proposals: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Move (Q, D) standard normal effects, whose `log_likelihood` is (D,).

    The proposal is autoregressive, and reversible for the normal that fits the particles
    (Cotter, Roberts, Stuart and White 2013).
    """
    centre, covariance = effects.mean(axis=1, keepdims=True), np.atleast_2d(np.cov(effects))
    # Widened, since few distinct particles may not span every direction.
    root = np.linalg.cholesky(covariance + np.diag(0.25 * covariance.diagonal() + 1e-6))

    def log_ratio(scores: np.ndarray) -> np.ndarray:
        """The posterior over that normal, at points in its standard coordinates."""
        own = centre + root @ scores
        return log_likelihood(own) + (scores**2 - own**2).sum(axis=0) / 2

    scores = np.linalg.solve(root, effects - centre)
    current = log_ratio(scores)
    for size in STEP_SIZES[:proposals]:
        proposed = np.sqrt(1 - size**2) * scores + size * rng.standard_normal(scores.shape)
        ratio = log_ratio(proposed)
        accepted = ratio + rng.exponential(size=len(ratio)) > current
        scores, current = np.where(accepted, proposed, scores), np.where(accepted, ratio, current)
    return centre + root @ scores
