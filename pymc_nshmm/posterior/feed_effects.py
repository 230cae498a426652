"""The random effects of a feed whose id the fit never saw, by sequential importance sampling.

Each posterior draw is paired with several draws of the effects from the fitted population. The
weight of a pair is the likelihood of the feed's readings so far (Kong, Liu and Wong 1994).
"""

import warnings
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import logsumexp, softmax

from pymc_nshmm.inference import FilterState
from pymc_nshmm.spec.evaluate import Values
from pymc_nshmm.spec.inputs import ModelInputs

# The fewest pairs, and the effective number of them below which the answer is in doubt.
PARTICLES, FEWEST_EFFECTIVE = 1000, 3


def with_population_effects(
    draws: list[Values], inputs: ModelInputs, rng: np.random.Generator
) -> list[Values]:
    """Each draw several times in a row, with new random effects each time."""
    repeats = -(-PARTICLES // len(draws))
    return [draw | inputs.population_draw(rng) for draw in draws for _ in range(repeats)]


class NewSubject(NamedTuple):
    """What a feed has shown of its own random effects."""

    log_weights: np.ndarray  # (D,)
    labels: dict[Any, Any]  # the unseen id, by the column that held it
    warned: bool = False

    def labelled(self, labels: dict[Any, Any]) -> Self:
        """Note a reading's unseen ids. A second one in a column would need effects of its own."""
        for name, label in labels.items():
            if (first := self.labels.get(name, label)) != label:
                raise ValueError(
                    f"The feed has had the new {name!r} {first!r}, and now has {label!r}. Give "
                    "each its own LiveFilter, or use with_data and state_probabilities."
                )
        return self._replace(labels=self.labels | labels)

    def weighed(self, predicted: FilterState, log_emissions: np.ndarray) -> Self:
        """Count a reading with (D, N) log emissions, given the state `predicted` without it."""
        prior = _by_draw(predicted, log_emissions.shape[1])
        log_weights = self.log_weights + logsumexp(log_emissions, b=prior, axis=1)
        few = bool(1 / (softmax(log_weights) ** 2).sum() < FEWEST_EFFECTIVE)
        if few and not self.warned:
            warnings.warn(
                f"The feed's readings now leave fewer than {FEWEST_EFFECTIVE} of its "
                f"{len(log_weights):,} candidate random effects plausible, so the probabilities "
                "understate the doubt about those. To draw them afresh, pass the readings so far "
                "to with_data, and start a LiveFilter on that model with resume=True.",
                stacklevel=3,
            )
        return self._replace(log_weights=log_weights, warned=few or self.warned)

    def probabilities(self, now: FilterState, n_states: int) -> np.ndarray:
        """(N,) the probability of each state, with the random effects averaged out."""
        return softmax(self.log_weights) @ _by_draw(now, n_states)


def _by_draw(now: FilterState, n_states: int) -> np.ndarray:
    """(D, N) the probability of each state under each draw."""
    n_draws = len(now.bounds) - 1
    cells = np.arange(n_draws).repeat(np.diff(now.bounds)) * n_states + now.states
    return np.bincount(cells, np.exp(now.log_masses), n_draws * n_states).reshape(n_draws, -1)
