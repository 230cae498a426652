"""Read a model's emissions as conjugate stand-ins, with priors scaled like `build_model`'s.

Normal readings keep their regression, and labels their categories. Any other family is seen in two
ways, and the model itself later judges what each finds: as normal scores, which suits a family with
one peak, and as a histogram, which suits mixtures, angles and small counts.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri
from scipy.stats import gmean

from pymc_nshmm.spec.emissions.emission import Emission
from pymc_nshmm.spec.emissions.gaussian import GaussianLikelihood
from pymc_nshmm.spec.model_spec import ModelSpec
from pymc_nshmm.step.starts.labellings import cluster
from pymc_nshmm.step.starts.marginals import Histograms, Regressions, Surrogate

MOST_CHANNELS, MOST_FEATURES = 24, 36  # of one regression; more give way to principal components
MOST_REGRESSIONS, MOST_HISTOGRAMS, MOST_CATEGORIES = 40, 200, 200
FEW_VALUES = 4  # a channel with no more than this is categories, whatever its family


class Regression(NamedTuple):
    """Channels that share a covariance, with NaN where they are missing."""

    features: np.ndarray  # (T, M)
    readings: np.ndarray  # (T, C)


def surrogates(spec: ModelSpec) -> list[Surrogate]:
    """One or two stand-ins for the model's emissions; none if no reading varies."""
    found, n_bins = [], int(np.clip(4 * spec.n_states, 12, 48))
    for as_histograms in (False, True):
        regressions, categories, differs = [], [], False
        for emission in spec.emissions:
            if normal := list(_normal_regressions(emission, spec.likelihood.shape[0])):
                regressions += normal
                continue
            for readings in _blocks(emission):
                if emission.is_label or len(pd.unique(readings.ravel())) <= FEW_VALUES:
                    categories += list(readings.T)
                elif as_histograms:
                    categories.append(_binned(readings, n_bins))
                    differs = True
                else:
                    regressions.append(_normal_scores(readings, emission))
        parts: list[Regressions | Histograms] = [*stacked(regressions), *_histograms(categories)]
        if parts and (differs or not as_histograms):
            found.append(Surrogate(parts))
    return found


def _normal_regressions(emission: Emission, n_steps: int) -> Iterator[Regression]:
    """The emission as the kernels read it, if they do so for most of its readings."""
    normal = [each for each in emission.recognised if isinstance(each, GaussianLikelihood)]
    main = max(normal, key=lambda each: len(each.steps), default=None)
    if main is None or len(normal) < len(emission.variables):
        return
    n_features = main.mean_index.shape[2]
    rows = main.data.T.copy()
    rows[:, n_features:][main.absent[main.kind]] = np.nan
    # A step may have several readings: the first of each make one regression, and so on.
    repeat = pd.Series(main.steps).groupby(main.steps).cumcount().to_numpy()
    for k in range(min(repeat.max() + 1, MOST_REGRESSIONS)):
        table = np.full((n_steps, rows.shape[1]), np.nan)
        table[main.steps[repeat == k]] = rows[repeat == k]
        yield Regression(table[:, :n_features], table[:, n_features:])


def _blocks(emission: Emission) -> list[np.ndarray]:
    """The emission's readings: (T, C) if its channels depend on each other, or else each (T, 1)."""
    columns = [readings[:, None] for _, readings in emission.series()]
    is_joint = any(observed.variable.owner.op.ndim_supp for observed in emission.observed)
    return [np.hstack(columns)] if is_joint and columns else columns


def _normal_scores(readings: np.ndarray, emission: Emission) -> Regression:
    """(T, C) readings made nearly normal, and regressed on the emission's lags."""
    if emission.is_angle:
        readings = np.hstack([np.cos(readings), np.sin(readings)])
    elif not emission.lags:  # ranks would bend an autoregression
        frame = pd.DataFrame(readings)
        readings = ndtri(((frame.rank() - 0.5) / frame.count()).to_numpy())
    lagged, positions = [readings[:, :0]], emission.spec.timeline.positions
    for lag in range(1, emission.lags + 1):
        lagged.append(np.where(positions[:, None] >= lag, np.roll(readings, lag, axis=0), np.nan))
    return Regression(np.hstack(lagged), readings)


def _binned(readings: np.ndarray, n_bins: int) -> np.ndarray:
    """(T,) bins of (T, C) readings, NaN where missing: by quantile, or for vectors by k-means."""
    if readings.shape[1] == 1:
        return np.ceil(pd.Series(readings[:, 0]).rank(pct=True).to_numpy() * n_bins)
    is_read = ~np.isnan(readings).all(axis=1)
    bins, points = np.full(len(readings), np.nan), _standardised(readings[is_read], MOST_CHANNELS)
    bins[is_read] = cluster(points, n_bins, np.random.default_rng(0))
    return bins


def _histograms(channels: list[np.ndarray]) -> list[Histograms]:
    """One part for all (T,) channels of categories that vary. The rarest categories are pooled."""
    codes: list[np.ndarray] = []
    widths: list[int] = []
    for channel in channels[:MOST_HISTOGRAMS]:
        ranks = pd.Series(channel).value_counts().index.get_indexer(channel)
        if ranks.max() > 0:
            codes.append(np.where(ranks < 0, -1, np.minimum(ranks, MOST_CATEGORIES) + sum(widths)))
            widths.append(min(ranks.max(), MOST_CATEGORIES) + 1)
    if not codes:
        return []
    return [Histograms(np.column_stack(codes) % (sum(widths) + 1), np.array(widths))]


def _standardised(columns: np.ndarray, most: int) -> np.ndarray:
    """Those of (R, C) columns that vary, with mean 0, sd 1 and holes interpolated.

    If there are more than `most`, it is that many principal components.
    """
    frame = pd.DataFrame(columns)
    frame = frame.loc[:, frame.max() > frame.min()].interpolate(limit_direction="both")
    columns = ((frame - frame.mean()) / frame.std()).to_numpy(float)
    if columns.shape[1] > most:
        return columns @ np.linalg.eigh(columns.T @ columns)[1][:, -most:]
    return columns


def stacked(regressions: list[Regression]) -> list[Regressions]:
    """One part for the regressions of each shape, each with its prior."""
    by_shape = defaultdict(list)
    for features, readings in regressions[:MOST_REGRESSIONS]:
        is_read = ~np.isnan(features).any(axis=1) & ~np.isnan(readings).all(axis=1)
        readings = _standardised(readings[is_read], MOST_CHANNELS)
        if not readings.shape[1]:
            continue
        features = _standardised(features[is_read], MOST_FEATURES)
        # Each state's slopes are shrunk to those of all the data.
        ridge = features.T @ features + np.eye(features.shape[1])
        residuals = readings - features @ np.linalg.solve(ridge, features.T @ readings)
        rows = np.column_stack([np.ones(len(features)), features, residuals])
        data = np.zeros((len(is_read), rows.shape[1]))
        data[is_read] = rows
        prior = _prior(readings, residuals, features.shape[1])
        by_shape[data.shape[1], readings.shape[1]].append((data, prior))
    return [
        Regressions(np.array([x for x, _ in pairs]), np.array([x for _, x in pairs]), n_channels)
        for (_, n_channels), pairs in by_shape.items()
    ]


def _prior(readings: np.ndarray, residuals: np.ndarray, n_slopes: int) -> np.ndarray:
    """`Regressions.prior` for standardised (R, C) readings, and their residuals as one state.

    Intercepts have an sd of 2 and slopes one of 1 / sqrt(C), in a state of typical noise. The small
    changes between neighbours, which seldom lie in different states, give a low estimate of that
    noise, and the residuals a high one.
    """
    changes = np.abs(np.diff(readings, axis=0))
    noise = [np.quantile(x[x > 1e-6], 0.25) if (x > 1e-6).any() else 1.0 for x in changes.T]
    variances = np.clip(np.array(noise) / (2**0.5 * ndtri(0.625)), 1e-3, 1) ** 2
    low, high = gmean(variances), gmean(residuals.var(axis=0).clip(1e-6))
    slopes = np.full(n_slopes, (low * high) ** 0.5 * readings.shape[1])
    return np.diag([low / 4, *slopes, *variances])
