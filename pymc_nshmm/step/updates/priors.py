"""The conjugate priors: how each absorbs its evidence, its density, and its transform.

Hyperparameters and evidence arrive flat, with one entry per entry of the variable. A draw
returns a new array. With `overrelax` it may reflect the present value (Adler 1981).
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
from pymc.distributions.transforms import CholeskyCovTransform, log, logodds, simplex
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


def _draw_dirichlet(
    prior: Arrays, evidence: Arrays, value: np.ndarray, random: Randomness, overrelax: bool
) -> np.ndarray:
    value = value.copy()
    move_dirichlets(random.stream, prior[0], evidence[0], value.shape[-1], value.ravel(), overrelax)
    return value


def _draw_beta(
    prior: Arrays, evidence: Arrays, value: np.ndarray, random: Randomness, overrelax: bool
) -> np.ndarray:
    pairs = [np.column_stack(prior).ravel()], [evidence.T.ravel()]
    both = _draw_dirichlet(*pairs, np.stack([value, 1 - value], axis=-1), random, overrelax)
    return np.asarray(np.minimum(both[..., 0], 1 - 2**-53))


def _draw_rate(
    prior: Arrays, evidence: Arrays, value: np.ndarray, random: Randomness, overrelax: bool
) -> np.ndarray:
    """The evidence is events and exposure."""
    value = value.copy()
    shapes, rates = prior[0] + evidence[0], prior[1] + evidence[1]
    move_gammas(random.stream, shapes, rates, value.ravel(), overrelax)
    return value


def _draw_precision(
    prior: Arrays, evidence: Arrays, value: np.ndarray, random: Randomness, overrelax: bool
) -> np.ndarray:
    """The evidence is the number of residuals and their scatter."""
    return _draw_rate(prior, evidence / 2, value, random, overrelax)


def _draw_variance(
    prior: Arrays, evidence: Arrays, value: np.ndarray, random: Randomness, overrelax: bool
) -> np.ndarray:
    return np.asarray(
        1 / _draw_precision(prior, evidence, np.asarray(1 / value), random, overrelax)
    )


def _bartlett(prior: Arrays, evidence: Arrays, p: int, random: Randomness) -> tuple[Any, Any]:
    """The Cholesky factors of the posterior's inverse scale and of a standard Wishart draw."""
    freedom = (prior[0] + evidence[0])[:: p * p, None] - np.arange(p)
    factor = random.rng.standard_normal((len(freedom), p, p)) * np.tri(p, k=-1)
    factor[:, range(p), range(p)] = np.sqrt(random.rng.chisquare(freedom))
    return np.linalg.cholesky((prior[1] + evidence[1]).reshape(-1, p, p)), factor


def _draw_covariance(
    prior: Arrays, evidence: Arrays, value: np.ndarray, random: Randomness, overrelax: bool
) -> np.ndarray:
    scale, factor = _bartlett(prior, evidence, value.shape[-1], random)
    root = np.linalg.solve(factor, scale.mT)
    return (root.mT @ root).reshape(value.shape)


def _draw_precisions(
    prior: Arrays, evidence: Arrays, value: np.ndarray, random: Randomness, overrelax: bool
) -> np.ndarray:
    scale, factor = _bartlett(prior, evidence, value.shape[-1], random)
    root = np.linalg.solve(scale.mT, factor)
    return (root @ root.mT).reshape(value.shape)


def _dirichlet_density(prior: Arrays, value: np.ndarray) -> tuple[float, float]:
    return dirichlet_density(prior[0], value.ravel(), value.shape[-1])


def _beta_density(prior: Arrays, value: np.ndarray) -> tuple[float, float]:
    (a, b), hit, miss = prior, np.log(value.ravel()), np.log1p(-value.ravel())
    return (a - 1) @ hit + (b - 1) @ miss - betaln(a, b).sum(), (hit + miss).sum()


def _gamma_density(prior: Arrays, value: np.ndarray, sign: int = 1) -> tuple[float, float]:
    density, logs = gamma_density(*prior, value.ravel() if sign > 0 else 1 / value.ravel())
    return density - sign * logs, sign * logs


def _wishart_density(prior: Arrays, value: np.ndarray, sign: int = 1) -> tuple[float, float]:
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
    transform: type
    hyperparameters: Callable[..., list[np.ndarray]]  # from those of PyMC's op
    density: Callable[[Arrays, np.ndarray], tuple[float, float]]  # and the log Jacobian
    draws: dict[tuple[str, float], Any]  # by the role that the variable, to this power, plays


_FOR_GAMMA: dict[tuple[str, float], Any] = {
    ("rate", 1): _draw_rate,
    ("variance", -1): _draw_precision,
    ("duration", 1): None,  # see `kernels/conjugate/duration_moves.py`
    ("duration", -1): None,
}
_FOR_DIRICHLET: dict[tuple[str, float], Any] = dict.fromkeys(
    [("simplex", 1), ("initial", 1), ("weights", 1), ("table", 1)], _draw_dirichlet
)

PRIORS: dict[Any, Prior] = {
    pm.Dirichlet: Prior(type(simplex), lambda a: [a], _dirichlet_density, _FOR_DIRICHLET),
    TransitionWeights: Prior(WeightsTransform, lambda a: [a], _dirichlet_density, _FOR_DIRICHLET),
    pm.Beta: Prior(
        type(logodds), lambda a, b: [a, b], _beta_density, {("probability", 1): _draw_beta}
    ),
    pm.Gamma: Prior(type(log), lambda shape, scale: [shape, 1 / scale], _gamma_density, _FOR_GAMMA),
    pm.Exponential: Prior(
        type(log), lambda scale: [np.ones(()), 1 / scale], _gamma_density, _FOR_GAMMA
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
