"""A Metropolis move with the path summed out, along directions in which Gibbs sweeps crawl.

Parameters and path can hold each other in place. The directions are learnt from the tuning
draws and then fixed; a chain that mixes well has none, and pays nothing.
"""

from collections.abc import Callable, Sequence

import numpy as np
from pymc.step_methods.state import WithSamplingState

from pymc_nshmm.spec.evaluate import Values
from pymc_nshmm.step.sampler import Sampler
from pymc_nshmm.step.state import GlideState

BATCH, BATCHES, MOST_DIRECTIONS = 10, 60, 4


class Glide(WithSamplingState):
    """`inside(values)` says whether the named variables are within their supports."""

    _state_class = GlideState

    def __init__(self, names: Sequence[str], inside: Callable[[Values], bool]) -> None:
        self.names, self.inside = names, inside
        self.seen: list[np.ndarray] = []
        self.directions: list[np.ndarray] = []

    def watch(self, values: Values) -> None:
        self.seen.append(np.concatenate([[], *(values[name] for name in self.names)], axis=None))
        del self.seen[: -BATCH * BATCHES]

    def learn(self) -> None:
        batches = len(self.seen) // BATCH
        if batches >= BATCHES // 3 and self.names:
            draws = np.array(self.seen)[-batches * BATCH :]
            centred = draws - draws.mean(axis=0)
            varies = centred.std(axis=0) > 1e-12 * np.abs(draws).max(axis=0)
            means = centred.reshape(batches, BATCH, -1).mean(axis=1)
            standard = means[:, varies] / centred[:, varies].std(axis=0)
            for score in np.linalg.svd(standard, full_matrices=False)[0].T[:MOST_DIRECTIONS]:
                if score[1:] @ score[:-1] > 0.6:  # the autocorrelation from batch to batch
                    # A sum of differences of draws keeps zeros, row sums and symmetry.
                    self.directions.append(score @ means / np.sqrt(batches) * varies)
        self.seen.clear()

    def move(self, sampler: Sampler, likelihood: float) -> tuple[bool, float]:
        """Propose parameters, and a path given them. `likelihood` is the present one."""
        rng, before = sampler.random.rng, sampler.snapshot()
        direction = self.directions[rng.integers(len(self.directions))]
        change = direction * rng.standard_normal() * rng.choice([0.7, 2.0])
        proposal, low = dict(before), 0
        for name in self.names:
            high = low + before[name].size
            proposal[name] = np.asarray(before[name] + change[low:high].reshape(before[name].shape))
            low = high
        if not self.inside(proposal):
            return False, likelihood
        threshold = _log_target(sampler, likelihood) + np.log(rng.random())
        sampler.load(proposal)
        sampler.read()
        proposed = sampler.draw_path()
        if _log_target(sampler, proposed) > threshold:
            return True, proposed
        sampler.load(before)
        sampler.read()
        return False, likelihood


def _log_target(sampler: Sampler, likelihood: float) -> float:
    """Proposals are symmetric in the variables' own units, so there is no Jacobian."""
    return likelihood + sampler.log_prior()[0]
