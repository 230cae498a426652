"""The conjugate priors: each one's posterior draw, its density, and its transform.

For a variable of E entries, a draw takes these, and returns a new array in the shape of `value`:

prior : list of (E,) arrays
    The hyperparameters, repeated for each entry.
sufficient_statistics : (2, E) array
    Summed over the variable's uses. Each draw says what the two rows hold.
value : array
    The variable's present value, which is not changed.
random : Randomness
overrelax : bool
    If True the draw may reflect `value` across its conditional distribution (Adler 1981).

A density takes `prior` and `value`. It returns the log density, and the log Jacobian that makes
it free of units.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
from pymc.distributions.transforms import CholeskyCovTransform, log, logodds, simplex
from pytensor.graph.basic import Variable
from scipy.special import betaln, multigammaln

from pymc_nshmm.distributions import InverseWishart, TransitionWeights
from pymc_nshmm.distributions.transition_weights import WeightsTransform
from pymc_nshmm.kernels.conjugate.variates import (
    dirichlet_density,
    gamma_density,
    move_dirichlets,
    move_gammas,
)
from pymc_nshmm.randomness import Randomness

type Arrays = Any  # a sequence of flat arrays
type Draw = Callable[[Arrays, np.ndarray, np.ndarray, Randomness, bool], np.ndarray]


def _draw_dirichlet(
    prior: Arrays,
    sufficient_statistics: np.ndarray,
    value: np.ndarray,
    random: Randomness,
    overrelax: bool,
) -> np.ndarray:
    """The first row of statistics holds counts. Each vector along the last axis is drawn."""
    value = value.copy()
    counts = sufficient_statistics[0]
    move_dirichlets(random.stream, prior[0], counts, value.shape[-1], value.ravel(), overrelax)
    return value


def _draw_beta(
    prior: Arrays,
    sufficient_statistics: np.ndarray,
    value: np.ndarray,
    random: Randomness,
    overrelax: bool,
) -> np.ndarray:
    """The statistics are successes and failures. It is drawn as a Dirichlet of two."""
    concentrations, counts = np.column_stack(prior).ravel(), sufficient_statistics.T.reshape(1, -1)
    both = np.stack([value, 1 - value], axis=-1)
    both = _draw_dirichlet([concentrations], counts, both, random, overrelax)
    return np.asarray(np.minimum(both[..., 0], 1 - 2**-53))


def _draw_rate(
    prior: Arrays,
    sufficient_statistics: np.ndarray,
    value: np.ndarray,
    random: Randomness,
    overrelax: bool,
) -> np.ndarray:
    """The statistics are events and exposure."""
    value = value.copy()
    shapes, rates = prior[0] + sufficient_statistics[0], prior[1] + sufficient_statistics[1]
    move_gammas(random.stream, shapes, rates, value.ravel(), overrelax)
    return value


def _draw_precision(
    prior: Arrays,
    sufficient_statistics: np.ndarray,
    value: np.ndarray,
    random: Randomness,
    overrelax: bool,
) -> np.ndarray:
    """The statistics are the number of residuals and their sum of squares."""
    return _draw_rate(prior, sufficient_statistics / 2, value, random, overrelax)


def _draw_variance(
    prior: Arrays,
    sufficient_statistics: np.ndarray,
    value: np.ndarray,
    random: Randomness,
    overrelax: bool,
) -> np.ndarray:
    """As the reciprocal of a precision."""
    return np.asarray(
        1 / _draw_precision(prior, sufficient_statistics, np.asarray(1 / value), random, overrelax)
    )


def _bartlett(
    prior: Arrays, sufficient_statistics: np.ndarray, p: int, random: Randomness
) -> tuple[Any, Any]:
    """The Cholesky factors, (M, p, p), of M posterior inverse scales and standard Wishart draws.

    The statistics are the number of residuals and their scatter matrix. The draw is by the
    decomposition of Bartlett (1933).
    """
    freedom = (prior[0] + sufficient_statistics[0])[:: p * p, None] - np.arange(p)
    factor = random.rng.standard_normal((len(freedom), p, p)) * np.tri(p, k=-1)
    factor[:, range(p), range(p)] = np.sqrt(random.rng.chisquare(freedom))
    return np.linalg.cholesky((prior[1] + sufficient_statistics[1]).reshape(-1, p, p)), factor


def _draw_covariance(
    prior: Arrays,
    sufficient_statistics: np.ndarray,
    value: np.ndarray,
    random: Randomness,
    overrelax: bool,
) -> np.ndarray:
    """Inverse Wishart matrices, always drawn afresh."""
    scale, factor = _bartlett(prior, sufficient_statistics, value.shape[-1], random)
    root = np.linalg.solve(factor, scale.mT)
    return (root.mT @ root).reshape(value.shape)


def _draw_precisions(
    prior: Arrays,
    sufficient_statistics: np.ndarray,
    value: np.ndarray,
    random: Randomness,
    overrelax: bool,
) -> np.ndarray:
    """Wishart matrices, always drawn afresh."""
    scale, factor = _bartlett(prior, sufficient_statistics, value.shape[-1], random)
    root = np.linalg.solve(scale.mT, factor)
    return (root @ root.mT).reshape(value.shape)


def _dirichlet_density(prior: Arrays, value: np.ndarray) -> tuple[float, float]:
    return dirichlet_density(prior[0], value.ravel(), value.shape[-1])


def _beta_density(prior: Arrays, value: np.ndarray) -> tuple[float, float]:
    (a, b), hit, miss = prior, np.log(value.ravel()), np.log1p(-value.ravel())
    return (a - 1) @ hit + (b - 1) @ miss - betaln(a, b).sum(), (hit + miss).sum()


def _gamma_density(prior: Arrays, value: np.ndarray, sign: int = 1) -> tuple[float, float]:
    """Gamma, or inverse Gamma if `sign` is -1."""
    density, logs = gamma_density(*prior, value.ravel() if sign > 0 else 1 / value.ravel())
    return density - sign * logs, sign * logs


def _wishart_density(prior: Arrays, value: np.ndarray, sign: int = 1) -> tuple[float, float]:
    """Wishart, or inverse Wishart if `sign` is -1."""
    p = value.shape[-1]
    nu, scale, value = prior[0][:: p * p], prior[1].reshape(-1, p, p), value.reshape(-1, p, p)
    volume = np.linalg.slogdet(value)[1]
    trace = (scale * (value if sign > 0 else np.linalg.inv(value))).sum()
    terms = nu * (np.linalg.slogdet(scale)[1] + sign * volume - p * np.log(2)) / 2
    jacobian = (p + 1) / 2 * volume.sum()
    return (terms - multigammaln(nu / 2, p)).sum() - trace / 2 - jacobian, jacobian


def _per_matrix(nu: np.ndarray) -> np.ndarray:
    return nu[..., None, None]


class Prior(NamedTuple):
    """One row of `PRIORS`."""

    transform: type  # PyMC's default; it needs a row in `step.transforms.FORWARD`
    hyperparameters: Callable[..., list[np.ndarray]]  # from the parameters of PyMC's op
    density: Callable[[Arrays, np.ndarray], tuple[float, float]]
    draws: dict[tuple[str, float], Draw]  # by the role that the variable, to this power, plays
    for_durations: bool = False  # whether it is a Gamma's shape and rate, as `DurationUpdate` needs


_FOR_GAMMA: dict[tuple[str, float], Draw] = {
    ("rate", 1): _draw_rate,
    ("variance", -1): _draw_precision,
}
_FOR_DIRICHLET: dict[tuple[str, float], Draw] = dict.fromkeys(
    [("simplex", 1), ("initial", 1), ("weights", 1), ("table", 1)], _draw_dirichlet
)

PRIORS: dict[Any, Prior] = {
    pm.Dirichlet: Prior(type(simplex), lambda a: [a], _dirichlet_density, _FOR_DIRICHLET),
    TransitionWeights: Prior(WeightsTransform, lambda a: [a], _dirichlet_density, _FOR_DIRICHLET),
    pm.Beta: Prior(
        type(logodds), lambda a, b: [a, b], _beta_density, {("probability", 1): _draw_beta}
    ),
    pm.Gamma: Prior(
        type(log),
        lambda shape, scale: [shape, 1 / scale],
        _gamma_density,
        _FOR_GAMMA,
        for_durations=True,
    ),
    pm.Exponential: Prior(
        type(log),
        lambda scale: [np.ones(()), 1 / scale],
        _gamma_density,
        _FOR_GAMMA,
        for_durations=True,
    ),
    pm.InverseGamma: Prior(
        type(log),
        lambda shape, scale: [shape, scale],
        lambda prior, value: _gamma_density(prior, value, -1),
        {("variance", 1): _draw_variance},
    ),
    InverseWishart: Prior(
        CholeskyCovTransform,
        lambda nu, scale: [_per_matrix(nu), scale],
        lambda prior, value: _wishart_density(prior, value, -1),
        {("covariance", 1): _draw_covariance},
    ),
    pm.Wishart: Prior(
        CholeskyCovTransform,
        lambda nu, root: [_per_matrix(nu), np.linalg.inv(root @ root.mT)],
        _wishart_density,
        {("covariance", -1): _draw_precisions},
    ),
}


def find_prior(variable: Variable, model: pm.Model) -> Prior | None:
    """The row of `PRIORS` for a variable's distribution, if it has kept its default transform."""
    transform = model.rvs_to_transforms[variable]
    for distribution, prior in PRIORS.items():
        if isinstance(variable.owner.op, distribution) and type(transform) is prior.transform:
            return prior
    return None
