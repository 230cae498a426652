"""Each channel's mean and marginal distribution in each state."""

from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from pymc_nshmm.spec.emissions.channels import as_normals, each_channel
from pymc_nshmm.spec.emissions.distribution import Distribution
from pymc_nshmm.spec.emissions.emission import Emission
from pymc_nshmm.spec.emissions.observed import Observed
from pymc_nshmm.spec.evaluate import Values

# A marginal averages over as many steps as keep one draw's densities within this number.
DENSITIES_PER_DRAW, FEWEST_STEPS, MOST_STEPS = 1_000_000, 50, 500


def state_means(emission: Emission, parameters: Values) -> dict[Hashable, np.ndarray]:
    """Each channel's (D, N, R) mean, given the emission's `new_parameters` at R steps.

    Angles have their mean direction, and K labels their (D, N, R, K) probabilities. With lags it
    is the limit in a long stay, and NaN if there is none. R is 1 if the steps are all alike.
    """
    n_draws, _, n_rows = np.max([x.shape[:3] for x in parameters.values()], axis=0).tolist()
    shape, channels = (n_draws, emission.spec.n_states, n_rows), len(emission.channels)
    states = np.broadcast_to(np.arange(shape[1])[:, None], shape)

    def mean_after(history: np.ndarray) -> np.ndarray:
        history = history.reshape(1, 1, 1, emission.lags, channels)
        distribution, given = emission.at(parameters, states, np.arange(n_rows), history)
        means = distribution.mean(given)
        return means.reshape(*shape, channels, *means.shape[3 + len(emission.shape) :])

    width = emission.lags * channels
    means = mean_after(np.zeros(width))
    if emission.lags:
        slopes = [(mean_after(unit) - means)[:, :, :1] for unit in np.eye(width)]
        means = _long_run_mean(means, np.stack(slopes, axis=-1))
    if emission.spec.end_states.any():
        means = means.astype(float)
        means[:, emission.spec.end_states] = np.nan
    return {name: means[:, :, :, k] for k, name in enumerate(emission.channels)}


def _long_run_mean(intercept: np.ndarray, slopes: np.ndarray) -> np.ndarray:
    """The mean of an autoregression with (..., C) intercepts and (..., C, lags * C) slopes."""
    *batch, channels, width = slopes.shape
    older = np.broadcast_to(np.eye(width - channels, width), (*batch, width - channels, width))
    companion = np.concatenate([slopes, older], axis=-2)
    stationary = np.abs(np.linalg.eigvals(companion)).max(axis=-1)[..., None] < 1
    total = slopes.reshape(*batch, channels, -1, channels).sum(axis=-2) * stationary[..., None]
    means = np.matvec(np.linalg.inv(np.eye(channels) - total), intercept)
    return np.where(stationary, means, np.nan)


class Marginal(NamedTuple):
    """One channel's distribution in each of N states, under D draws, at G points.

    Attributes
    ----------
    readings : ndarray
        The channel's present readings, labels as codes.
    share : ndarray
        (N,) each state's share of them.
    points : ndarray
        (G,) rising.
    is_mass : ndarray
        (G,) whether `values` is a probability there, and not a density.
    values : ndarray
        (D, N, G)
    """

    readings: np.ndarray
    share: np.ndarray
    points: np.ndarray
    is_mass: np.ndarray
    values: np.ndarray


def state_marginals(
    emission: Emission,
    draws: Sequence[Values],
    weights: np.ndarray,
    points: Mapping[Hashable, np.ndarray],
) -> dict[Hashable, Marginal]:
    """The `Marginal` of each channel that has `points`, to which any atom is added.

    Where covariates or lags move a state's distribution it is averaged over the fitted steps, with
    the (T, N) probabilities of the states as `weights`.
    """
    wanted = {k: name for k, name in enumerate(emission.channels) if name in points}
    parts = [observed for observed in emission.observed if len(observed.steps)]
    if not (wanted and parts):
        return {}
    data = np.vstack([observed.data.reshape(len(observed.steps), -1) for observed in parts])
    readings = [column[~np.isnan(column)] for column in data.T]
    # Atoms lie at the ends of a support, so the extreme readings are candidates too.
    grids = [
        np.union1d(points.get(name, 0.0), [x.min(), x.max()] if len(x) else [])
        for name, x in zip(emission.channels, readings, strict=True)
    ]
    grid = np.column_stack([np.resize(x, max(map(len, grids))) for x in grids])

    totals, counts, is_mass = 0.0, 0.0, False
    for observed in parts:
        own = weights[observed.steps] + 1e-12  # an unused state gets all steps alike
        count = own.T @ ~np.isnan(observed.data).reshape(len(own), -1)
        values, atoms = _averaged(observed, draws, own, grid)
        totals, counts = totals + values * count[:, None], counts + count
        is_mass = is_mass | atoms

    marginals = {}
    for k, name in wanted.items():
        masses, count = np.asarray(is_mass)[: len(grids[k]), k], np.asarray(counts)[:, k]
        kept = np.flatnonzero(masses | np.isin(grids[k], points[name]))
        values = np.asarray(totals)[:, :, kept, k] / count[:, None]
        marginals[name] = Marginal(
            readings[k], count / count.sum(), grids[k][kept], masses[kept], values
        )
    return marginals


def _averaged(
    observed: Observed, draws: Sequence[Values], weights: np.ndarray, grid: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The (D, N, G, C) densities on a (G, C) grid, averaged over rows with (R, N) weights.

    The second result, (G, C), says which are probabilities.
    """
    if observed.variable.owner.op.ndim_supp and as_normals(observed.variable) is None:
        raise ValueError(
            f"The channels of '{observed.name}' have no known marginal distributions. Compare "
            "the data with pm.sample_posterior_predictive instead."
        )
    n_rows, n_states = weights.shape
    size = 1
    if any(x.shape[1] > 1 for x in observed.parameters(draws[0]).values()):
        size = int(np.clip(DENSITIES_PER_DRAW // (n_states * grid.size), FEWEST_STEPS, MOST_STEPS))
    # Systematic resampling: the rows at evenly spaced quantiles of each state's weights.
    cumulative = weights.cumsum(axis=0) / weights.sum(axis=0)
    rows = np.array([np.searchsorted(x, (np.arange(size) + 0.5) / size) for x in cumulative.T])
    cells = np.arange(n_states)[:, None, None], rows[:, :, None]

    def at_rows(values: Values) -> Values:
        found = observed.parameters(values).items()
        return {k: np.broadcast_to(x, (n_states, n_rows, *x.shape[2:]))[cells] for k, x in found}

    points = grid.reshape(len(grid), *observed.data.shape[1:])
    distribution = Distribution(
        lambda parameters: each_channel(observed.with_parameters(parameters)),
        at_rows(draws[0]),
        (n_states, size, *points.shape),
    )
    densities = [np.exp(distribution.log_density(at_rows(x), points)).mean(axis=1) for x in draws]
    atoms = distribution.atoms(at_rows(draws[0]), points).reshape(grid.shape)
    return np.reshape(densities, (len(draws), n_states, *grid.shape)), atoms
