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
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from pymc_nshmm.inference.feeds import Prediction
from pymc_nshmm.posterior.live.densities import Normal, Readings
from pymc_nshmm.posterior.live.step_model import SWITCHING, ByPart, Step, StepModel, stacked
from pymc_nshmm.spec.emissions.emission import Ahead

# Proposals in one move. One that sums the path out costs a forward pass.
GIVEN_THE_PATH, SUMMED_OUT = 6, 2
# A proposal's step, where 1 is an independent draw from the normal that fits the particles.
STEP_SIZES = (1.0, 1.0, 0.5, 0.15)


class History:
    """A unit's T steps, at which the model is evaluated for any values of its effects."""

    def __init__(self, model: StepModel, steps: Sequence[Step]) -> None:
        self._model, self._chains = model, model.chains
        self._groups = np.array([step.group for step in steps])
        self._readings = [model.readings(k, steps, None) for k in range(len(model.densities))]
        # No move leads into the first step, which may lack covariates.
        later = [step.covariates for step in steps[1:]]
        self._moves = Ahead(None, len(later), stacked(later, model.spec.inputs.of_switching))

    def moved(self, effects: ByPart, power: float, rng: np.random.Generator) -> ByPart:
        """The effects after one move of each part."""
        powers, effects = np.append(np.ones(len(self._groups) - 1), power), dict(effects)
        shifted = [part for part in effects if part != SWITCHING]
        if shifted:
            chain = self._chains.over(self._groups, self._log_odds(effects))
            paths = chain.sample_path(self._by_draw(effects, powers), rng).reshape(-1, len(powers))
            for k in shifted:
                effects[k] = self._given_paths(k, effects[k], paths.T, powers, rng)
        if SWITCHING in effects:
            table = self._by_draw(effects, powers)

            def log_likelihood(own: np.ndarray) -> np.ndarray:
                chain = self._chains.over(self._groups, self._log_odds({SWITCHING: own}))
                return chain.sequence_log_likelihoods(table)

            effects[SWITCHING] = metropolis(log_likelihood, effects[SWITCHING], SUMMED_OUT, rng)
        return effects

    def refiltered(self, effects: ByPart) -> tuple[Prediction, np.ndarray]:
        """The feed at the last step before its reading, and that reading's (N, D) log emissions."""
        chains, table, shifts = self._chains, self._table(effects), self._log_odds(effects)
        groups = self._groups.tolist()
        predicted = chains.predict(None, groups[0])
        for t in range(1, len(groups)):
            now = chains.weigh(predicted, table[t - 1]).running
            predicted = chains.predict(now, groups[t], None if shifts is None else shifts[:, t])
        return predicted, table[-1]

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

    def _table(self, effects: ByPart) -> np.ndarray:
        """(T, N, D) for all emissions."""
        table = sum(self._log_emissions(k, effects) for k in range(len(self._readings)))
        return self._model.while_running(np.asarray(table))

    def _by_draw(self, effects: ByPart, powers: np.ndarray) -> np.ndarray:
        """(D * T, N) the tempered table, as `ChainDraws.over` lays out its steps."""
        table = self._table(effects) * powers[:, None, None]
        return table.transpose(2, 0, 1).reshape(-1, table.shape[1])

    def _log_odds(self, effects: ByPart) -> np.ndarray | None:
        """(D, T, N, N) the shifts of the moves; None if the chain has none."""
        if self._model.spec.switching is None:
            return None
        chains = self._chains
        shifts = np.zeros((chains.n_draws, len(self._groups), chains.n_states, chains.n_states))
        if self._moves.steps:
            own = {part: x[None] for part, x in effects.items()}
            shifts[:, 1:] = np.swapaxes(np.asarray(self._model.log_odds(self._moves, own)), 0, 1)
        return shifts

    def _given_paths(
        self,
        k: int,
        effects: np.ndarray,
        paths: np.ndarray,
        powers: np.ndarray,
        rng: np.random.Generator,
    ) -> np.ndarray:
        """Move emission k's (Q, D) effects, given (T, D) paths."""
        if (exact := self._normal_draw(k, paths, powers, rng)) is not None:
            return exact

        def log_likelihood(own: np.ndarray) -> np.ndarray:
            table = self._log_emissions(k, {k: own})
            return powers @ np.take_along_axis(table, paths[:, None], axis=1)[:, 0]

        return metropolis(log_likelihood, effects, GIVEN_THE_PATH, rng)

    def _normal_draw(
        self, k: int, paths: np.ndarray, powers: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray | None:
        """(Q, D) effects from their normal posterior; None unless emission k is normal."""
        effects, states = self._model.effects[k], np.arange(self._chains.n_states)
        sd = effects.sd.T
        information, score = np.zeros((*sd.shape, sd.shape[1])), np.zeros(sd.shape)
        for steps, stretch in self._stretches(k):
            shares = powers[steps, None, None] * (paths[steps, None] == states[:, None])
            for chosen in stretch.alike():
                rows = stretch.take(chosen)
                if (normal := self._model.densities[k].normal(rows)) is None:
                    return None
                design = effects.design(rows.ahead.covariates, len(chosen))
                _add_regression(information, score, normal, design, rows.values, shares[chosen])
        precision = np.eye(sd.shape[1]) + sd[:, :, None] * information * sd[:, None]
        noise = np.matvec(np.linalg.cholesky(precision), rng.standard_normal(sd.shape))
        return np.linalg.solve(precision, (sd * score + noise)[..., None])[..., 0].T


def _add_regression(
    information: np.ndarray,
    score: np.ndarray,
    normal: Normal,
    design: np.ndarray,
    readings: np.ndarray,
    shares: np.ndarray,
) -> None:
    """Add X'ΛX to `information`, (D, Q, Q), and X'Λ(y - mean) to `score`, (D, Q).

    X is the `design` of each row in its state, and Λ the precision. `shares`, (R, N, D), is the
    weight of each row in each state.
    """
    design = design.reshape(*normal.mean.shape[:3], -1)
    whitening = np.moveaxis(normal.whitening, -1, 0)  # (D, N, C, C)
    residuals = np.nan_to_num(readings)[:, None, :, None] - normal.mean
    alike: dict[bytes, list[int]] = {}  # with only intercepts, all rows have one design
    for r, row in enumerate(design):
        alike.setdefault(row.tobytes(), []).append(r)
    for rows in alike.values():
        x = whitening @ design[rows[0]]  # (D, N, C, Q)
        totals = np.einsum("rnd,rncd->dnc", shares[rows], residuals[rows])
        score += np.einsum("dnc,dncq->dq", np.matvec(whitening, totals), x)
        weighed = x * shares[rows].sum(axis=0).T[:, :, None, None]
        flat = (len(x), -1, x.shape[3])
        information += weighed.reshape(flat).mT @ x.reshape(flat)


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
    for _ in range(proposals):
        size = rng.choice(STEP_SIZES, len(current))
        proposed = np.sqrt(1 - size**2) * scores + size * rng.standard_normal(scores.shape)
        ratio = log_ratio(proposed)
        accepted = ratio + rng.exponential(size=len(ratio)) > current
        scores, current = np.where(accepted, proposed, scores), np.where(accepted, ratio, current)
    return centre + root @ scores
