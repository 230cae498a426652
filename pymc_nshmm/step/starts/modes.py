"""How modes are compared, in the search and in tuning."""

from typing import NamedTuple

import numpy as np
from pymc.distributions.transforms import CholeskyCovTransform

from pymc_nshmm.spec.dependence import density_parents
from pymc_nshmm.spec.evaluate import Values
from pymc_nshmm.step.moves.whole_path import with_log_likelihood
from pymc_nshmm.step.state import GibbsState
from pymc_nshmm.step.target import Target


class Mode(NamedTuple):
    score: float  # the mean of `mode_score` over some sweeps
    values: Values  # the last of those, with its path
    wander: float = 0.0  # the share of steps whose state changed in the course of them


def has_free_count(target: Target) -> bool:
    """Whether the number of states in use is inferred."""
    return target.conjugacy.hierarchy is not None


def mode_score(target: Target, state: GibbsState) -> float:
    """The log density of the state's parameters and the readings, with the path summed out.

    A density always gains from one more state. So if their number is free, each pays for its
    parameters as in the criterion of Schwarz (1978).
    """
    score = with_log_likelihood(target, state).log_likelihood + sum(target.log_prior(state))
    if not has_free_count(target):
        return score
    return score - _parameters_per_state(target) / 2 * np.log1p(np.bincount(state.path)).sum()


def _parameters_per_state(target: Target) -> float:
    """Of the readings' distributions. A covariance matrix counts by its triangle."""
    example, spec = target.conjugacy.example, target.spec
    total = 0.0
    for variable in set().union(*map(density_parents, spec.dependents)) - {spec.path}:
        if target.symmetry.axes.get(variable.name):
            value = example[variable.name]
            is_matrix = isinstance(spec.model.rvs_to_transforms[variable], CholeskyCovTransform)
            total += value.size * (0.5 + 0.5 / value.shape[-1] if is_matrix else 1)
    return total / target.n_states


def sweeps_to_score(target: Target) -> int:
    """Enough for a mean score within a few nats: one draw's variance is half the parameters."""
    return int(np.clip(target.layout.size / 30, 5, 100))
