"""The posterior of a new unit's random effects as its readings arrive, by resample-move.

Each of the D draws of the fitted parameters carries one value of the unit's effects: a particle.
A reading multiplies each particle's weight by its predictive density. When the effective number of
particles falls, the effects are resampled and then moved by `moves`, given all the unit's readings
(Gilks and Berzuini 2001; Chopin 2002). A reading that says too much at once is brought in by
powers of its likelihood, with a move after each (Del Moral, Doucet and Jasra 2006).

Only the effects are resampled, and the weights then start afresh. So the fitted parameters keep
their posterior, and the target is the cut posterior of `new_subjects`.

References
----------
Chopin (2002). A sequential particle filter method for static models. Biometrika 89, 539-552.

Del Moral, Doucet and Jasra (2006). Sequential Monte Carlo samplers. JRSS B 68, 411-436.

Gilks and Berzuini (2001). Following a moving target: Monte Carlo inference for dynamic Bayesian
models. JRSS B 63, 127-146.
"""

from typing import NamedTuple

import numpy as np

from pymc_nshmm.inference.feeds import ChainDraws, Filtered, Prediction
from pymc_nshmm.posterior.live.moves import History
from pymc_nshmm.posterior.live.step_model import ByPart, Step, StepModel

FEWEST_PARTICLES = 100
# Shares of the particles. With fewer effective than the first they are moved, and a reading that
# would leave fewer than the second is brought in by parts.
ENOUGH, TOO_FEW = 1 / 3, 0.15
MOST_STAGES = 30


class Subject(NamedTuple):
    """What a unit has shown of its own random effects."""

    effects: ByPart  # each (Q, D), standardised
    weights: np.ndarray  # (D,), which sum to 1
    steps: tuple[Step, ...]  # all so far
    seed: tuple[int, ...]


def new_subject(model: StepModel, seed: tuple[int, ...]) -> Subject:
    """A unit with no readings, whose effects are draws from the population."""
    rng, draws = np.random.default_rng([*seed, 0]), model.chains.n_draws
    effects = {part: rng.standard_normal(each.sd.shape) for part, each in model.effects.items()}
    return Subject(effects, np.full(draws, 1 / draws), (), seed)


def learn(
    model: StepModel, subject: Subject, step: Step, predicted: Prediction, table: np.ndarray
) -> tuple[Subject, Filtered]:
    """The subject and its filter after a step, given the (N, D) log emissions of its reading."""
    chains, effects, steps = model.chains, subject.effects, (*subject.steps, step)
    filtered = chains.weigh(predicted, table)
    weights = _reweighed(subject.weights, filtered.log_densities)
    if _effective_share(weights) >= ENOUGH:
        return Subject(effects, weights, steps, subject.seed), filtered

    # Seeded by the step, so that neither a refused row nor other units change the result.
    rng = np.random.default_rng([*subject.seed, len(steps)])
    history, power, weights = History(model, steps), 0.0, subject.weights
    for stage in range(MOST_STAGES, 0, -1):
        share = TOO_FEW if stage > 1 else 0.0
        power, weights = _next_power(chains, predicted, table, weights, power, share)
        if power == 1 and _effective_share(weights) >= ENOUGH:
            break
        chosen = resample(weights, rng)
        effects = {part: x[:, chosen] for part, x in effects.items()}
        effects, predicted, table = history.moved(effects, power, rng)
        weights = np.full(len(chosen), 1 / len(chosen))
        if power == 1:
            break
    return Subject(effects, weights, steps, subject.seed), chains.weigh(predicted, table)


def resample(weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """(D,) a systematic resample in which each particle that survives keeps its own place."""
    count, edges = len(weights), weights.cumsum()
    picks = np.searchsorted(edges, (np.arange(count) + rng.random()) * edges[-1] / count)
    copies, chosen = np.bincount(picks, minlength=count), np.arange(count)
    chosen[copies == 0] = chosen.repeat(np.maximum(copies - 1, 0))
    return chosen


def _next_power(
    chains: ChainDraws,
    predicted: Prediction,
    table: np.ndarray,
    weights: np.ndarray,
    power: float,
    share: float,
) -> tuple[float, np.ndarray]:
    """The highest power of the likelihood, up to 1, that leaves this `share`; and its weights."""
    before = chains.weigh(predicted, power * table).log_densities if power else 0.0

    def weights_at(higher: float) -> np.ndarray:
        return _reweighed(weights, chains.weigh(predicted, higher * table).log_densities - before)

    if _effective_share(whole := weights_at(1.0)) >= share:
        return 1.0, whole
    low, high = 1e-12 * (1 - power), 1 - power
    for _ in range(10):  # bisection on the log of the increment
        middle = (low * high) ** 0.5
        is_enough = _effective_share(weights_at(power + middle)) >= share
        low, high = (middle, high) if is_enough else (low, middle)
    return power + low, weights_at(power + low)


def _reweighed(weights: np.ndarray, log_factors: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore"):
        logs = np.log(weights) + log_factors
    weights = np.exp(logs - logs.max())
    return weights / weights.sum()


def _effective_share(weights: np.ndarray) -> float:
    """Kish's effective number of particles, over their number."""
    return 1 / (len(weights) * float(weights @ weights))
