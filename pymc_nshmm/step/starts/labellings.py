"""Rough labellings of a series, for the search to start from."""

import warnings
from collections.abc import Iterator

import numpy as np
from scipy.cluster.vq import kmeans2, vq
from scipy.ndimage import uniform_filter1d

from pymc_nshmm.spec.symmetry import swap_order

MOST_CLUSTERED = 3000

# No one kind wins on real data. Each is the width of the windows to cluster (0 for random stays),
# whether their spread counts too, and the mean stay to assume at first. The best come first.
KINDS = [
    (9, False, 20), (1, False, 10), (11, True, 30), (27, False, 60), (0, False, 20), (1, False, 3),
    (5, True, 10), (21, True, 100), (3, False, 10), (81, False, 300), (0, False, 60),
    (15, False, 40), (31, True, 60), (0, False, 8), (3, True, 5), (243, False, 1000),
]  # fmt: skip


def agreement(wanted: np.ndarray, present: np.ndarray, n_states: int) -> np.ndarray:
    """How many steps have each wanted label (rows) and each present one (columns)."""
    pairs = wanted.astype(np.int64) * n_states + present
    return np.bincount(pairs, minlength=n_states**2).reshape(n_states, n_states)


def cluster(points: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """(T,) labels of (T, F) points by k-means, fitted to a sample of them."""
    sample = points[rng.integers(len(points), size=min(len(points), MOST_CLUSTERED))]
    sample = sample + 1e-3 * rng.standard_normal(sample.shape, np.float32)  # breaks ties
    if len(sample) < count or points.shape[1] == 0:
        return rng.integers(count, size=len(points))
    with warnings.catch_warnings(action="ignore"):  # an empty cluster is still a fair start
        centres = kmeans2(sample, count, iter=6, minit="++", rng=rng, check_finite=False)[0]
    return vq(points, centres, check_finite=False)[0]


def _windows(points: np.ndarray, width: int, spread: bool) -> np.ndarray:
    """Local means; with `spread`, also how large and how rough the readings are."""
    means = uniform_filter1d(points, width, axis=0)
    if not spread:
        return means
    sizes = np.abs(np.hstack([points, np.diff(points, axis=0, prepend=points[:1])]))
    both = np.hstack([means, np.log(np.abs(uniform_filter1d(sizes, width, axis=0)) + 0.05)])
    return both / (both.std(axis=0) + 1e-6)


def first_labellings(
    features: np.ndarray, n_states: int, rng: np.random.Generator
) -> Iterator[tuple[np.ndarray, float]]:
    """For each of `KINDS`, (T,) labels from the (T, F) `features`, and a mean stay to assume."""
    longest = max(len(features) / n_states / 2, 2)
    for width, spread, mean_stay in KINDS:
        if width:
            labels = cluster(_windows(features, min(width, int(longest)), spread), n_states, rng)
        else:
            switches = rng.random(len(features)) < 1 / min(mean_stay, longest)
            jumps = switches * rng.integers(1, n_states, len(features))
            labels = (rng.integers(n_states) + jumps.cumsum()) % n_states
        yield labels, min(mean_stay, longest)


def name_clusters(
    labels: np.ndarray, table: np.ndarray, weights: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Renumber (T,) cluster labels to suit what tells the model's states apart.

    That is the (T, N) `table` of log emissions at the initial values, and the (N, N) `weights` of
    where a stay goes. The numbering is found by greedy swaps, from two starts.
    """
    n = len(weights)
    with np.errstate(invalid="ignore"):
        regret = np.nan_to_num(table - table.max(axis=1, keepdims=True)).clip(-20)
    fit = np.array([np.bincount(labels, regret[:, state], n) for state in range(n)])
    switches = agreement(labels[:-1], labels[1:], n) * (1 - np.eye(n))

    def merit(order: np.ndarray) -> float:
        flow = switches[np.ix_(order, order)] * np.log(weights + 1e-3)
        return fit[range(n), order].sum() + flow.sum()

    def climb(order: np.ndarray) -> np.ndarray:
        best = max((order[swap_order(n, i, j)] for i in range(n) for j in range(i)), key=merit)
        return climb(best) if merit(best) > merit(order) + 1e-9 else order

    return np.argsort(max(climb(np.arange(n)), climb(rng.permutation(n)), key=merit))[labels]


def _halves(
    steps: np.ndarray, features: np.ndarray, way: str, rng: np.random.Generator
) -> np.ndarray:
    """Split a state's `steps` in two, and return a mask of one half.

    `way` is "windows", to cluster steps by local means. Or whole stays are kept together, and
    split by their "means", their means and "spreads", or their "lengths".
    """
    points, stay = features[steps], np.cumsum(np.diff(steps, prepend=steps[0]) > 1)
    if way == "windows":
        return cluster(_windows(points, 5, False), 2, rng) == 1
    lengths = np.bincount(stay)
    if way == "lengths":
        return lengths[stay] > lengths.mean()
    points = _windows(points, 3, spread=way == "spreads")
    means = np.add.reduceat(points, np.cumsum(lengths) - lengths) / lengths[:, None]
    return cluster(means[stay].astype(np.float32), 2, rng) == 1


def rearrangements(
    path: np.ndarray, table: np.ndarray, features: np.ndarray, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """Labellings with one state's steps given to another, and its label to half of a third.

    `path` is (T,), `table` its (T, N) log emissions and `features` (T, F). The cheapest merges
    and the most promising splits come first.
    """
    n, table = table.shape[1], np.nan_to_num(table).clip(-1e9)
    fit = np.array([np.bincount(path, column, n) for column in table.T]).T
    loss = np.diag(fit)[:, None] - fit + np.diag(np.full(n, np.inf))
    del table  # a generator would hold it while every labelling is fitted
    splits = []
    for state in range(n):
        steps = np.flatnonzero(path == state)
        if len(steps) <= 3:
            continue
        for way in ("windows", "means", "spreads", "lengths"):
            half = _halves(steps, features, way, rng)
            if 0 < half.sum() < len(half):
                # The gain in log-likelihood if each half had its own means and spreads.
                parts = [steps, steps[half], steps[~half]]
                whole, *own = (
                    len(p) * np.log(features[p].var(axis=0) + 1e-3).sum() / 2 for p in parts
                )
                switches = np.count_nonzero(np.diff(half) & (np.diff(steps) == 1))
                splits.append((whole - sum(own) - 3 * switches, state, steps[half]))
    splits.sort(key=lambda split: -split[0])
    unused = np.flatnonzero(np.bincount(path, minlength=n) == 0)
    spares = [state for state in np.argsort(loss.min(axis=1)) if state not in unused[1:]]
    pairs = np.ndindex(len(spares), len(splits))
    for i, j in sorted(pairs, key=lambda ij: (ij[0] + 1) ** 1.5 * (ij[1] + 1)):
        spare, (_, state, steps) = spares[i], splits[j]
        if state != spare:
            labels = np.where(path == spare, loss[spare].argmin(), path)
            labels[steps] = spare
            yield labels
