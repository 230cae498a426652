"""Gaussian log emissions and moments, and the joint draw of the coefficients of their means.

`data`, (M + C, R), holds a column per reading: its M features, then its C channels. `steps`, (R,),
gives each reading's step. The columns are sorted into K kinds that share their parameters, and
`edges`, (K + 1,), is where each kind begins. In each kind and state, the mean is the features
times `coefficients`, (K, N, M, C), and `whitening`, (K, N, C, C), is from `whiten`.
"""

import math

import numpy as np

from pymc_nshmm.kernels.jit import kernel, loop, vectorised

CHUNK = 512  # readings that are worked on together, so that loops vectorise


@vectorised
def _dot(left: np.ndarray, right: np.ndarray, count: int) -> float:
    total = 0.0
    for k in range(count):
        total += left[k] * right[k]
    return total


@vectorised
def _add_multiple(out: np.ndarray, factor: float, vector: np.ndarray, count: int) -> None:
    for k in range(count):
        out[k] += factor * vector[k]


@loop
def _factorise(matrix: np.ndarray, width: int) -> None:
    """Replace the lower triangle of a flat matrix by its Cholesky factor; NaN if it has none."""
    for a in range(width):
        row = matrix[a * width :]
        for b in range(a + 1):
            value = row[b] - _dot(row, matrix[b * width :], b)
            row[b] = math.sqrt(value) if a == b else value / matrix[b * width + b]


@kernel
def whiten(
    pool: np.ndarray, index: np.ndarray, absent: np.ndarray, whitening: np.ndarray
) -> np.ndarray:
    """Fill `whitening` with the inverse Cholesky factors of the covariances ``pool[index]``.

    Channels that are `absent`, (K, C), are left out. Returns the log normalisers, (K, N).
    """
    channels = index.shape[2]
    constants, root = np.zeros(index.shape[:2]), np.empty(channels**2)
    for kind in range(index.shape[0]):
        for i in range(index.shape[1]):
            for a in range(channels):
                for b in range(a + 1):
                    apart = absent[kind, a] or absent[kind, b]
                    root[a * channels + b] = 1.0 * (a == b) if apart else pool[index[kind, i, a, b]]
            _factorise(root, channels)
            out = whitening[kind, i]
            for a in range(channels):
                present, diagonal = not absent[kind, a], root[a * channels + a]
                for b in range(a + 1):
                    value = 1.0 * (a == b and present)
                    for c in range(b, a):
                        value -= root[a * channels + c] * out[c, b]
                    out[a, b] = value / diagonal
                constants[kind, i] -= math.log(diagonal) + present * 0.5 * math.log(2 * math.pi)
    return constants


@vectorised
def _chunk_squares(
    data: np.ndarray,
    low: int,
    count: int,
    coefficients: np.ndarray,
    whitening: np.ndarray,
    scratch: np.ndarray,
) -> None:
    """Leave the squared whitened residuals of `count` readings from `low` on in ``scratch[-1]``.

    `coefficients`, (M, C), and `whitening`, (C, C), are one state's. `scratch` is (C + 2, CHUNK).
    """
    features, channels = coefficients.shape
    white, squares = scratch[channels], scratch[channels + 1]
    for a in range(channels):
        errors, readings, first = scratch[a], data[features + a, low:], data[0, low:]
        coefficient, weight = coefficients[0, a], whitening[a, a]
        for r in range(count):
            errors[r] = readings[r] - coefficient * first[r]
        for m in range(1, features):
            _add_multiple(errors, -coefficients[m, a], data[m, low:], count)
        if a == 0:
            for r in range(count):
                squares[r] = (weight * errors[r]) ** 2
            continue
        for r in range(count):
            white[r] = weight * errors[r]
        for b in range(a):
            _add_multiple(white, whitening[a, b], scratch[b], count)
        for r in range(count):
            squares[r] += white[r] ** 2


@kernel
def add_gaussian(
    table: np.ndarray,
    steps: np.ndarray,
    edges: np.ndarray,
    data: np.ndarray,
    coefficients: np.ndarray,
    whitening: np.ndarray,
    constants: np.ndarray,
    overwrite: bool,
) -> None:
    """Add each reading's log density to its step's row of `table`, (T, N).

    `constants`, (K, N), are the log normalisers. To `overwrite` the table instead, each step must
    have exactly one reading.
    """
    scratch = np.empty((coefficients.shape[3] + 2, CHUNK))
    squares = scratch[-1]
    for kind in range(edges.size - 1):
        for low in range(edges[kind], edges[kind + 1], CHUNK):
            count, at = min(CHUNK, edges[kind + 1] - low), steps[low:]
            for i in range(table.shape[1]):
                _chunk_squares(data, low, count, coefficients[kind, i], whitening[kind, i], scratch)
                constant = constants[kind, i]
                for r in range(count):
                    before = 0.0 if overwrite else table[at[r], i]
                    table[at[r], i] = before + (constant - 0.5 * squares[r])


@kernel
def tally_moments(
    path: np.ndarray,
    steps: np.ndarray,
    edges: np.ndarray,
    data: np.ndarray,
    coefficients: np.ndarray,
) -> np.ndarray:
    """(K, N, M + C, M + C + 1): the summed products of features and residuals, then their number.

    `path`, (T,), assigns readings to states. Sorting a chunk by state first turns every sum into
    a dot product.
    """
    states, features, size = coefficients.shape[1], coefficients.shape[2], data.shape[0]
    moments, scratch = np.zeros((edges.size - 1, states, size, size + 1)), np.empty((size, CHUNK))
    members, counts = np.empty((states, CHUNK + 8), np.uint64), np.zeros(states, np.uint64)
    for kind in range(edges.size - 1):
        for low in range(edges[kind], edges[kind + 1], CHUNK):
            at = steps[low:]
            for r in range(min(CHUNK, edges[kind + 1] - low)):
                state = np.uint64(path[at[r]])
                members[state, counts[state]] = low + r
                counts[state] += np.uint64(1)
            for i in range(states):
                count, counts[i] = np.int64(counts[i]), 0
                if count == 0:
                    continue
                for a in range(size):
                    for r in range(count):
                        scratch[a, r] = data[a, members[i, r]]
                    if a >= features:
                        for m in range(features):
                            coefficient = coefficients[kind, i, m, a - features]
                            _add_multiple(scratch[a], -coefficient, scratch[m], count)
                    for b in range(a + 1):
                        moments[kind, i, a, b] += _dot(scratch[a], scratch[b], count)
                        moments[kind, i, b, a] = moments[kind, i, a, b]
                    moments[kind, i, a, size] += count
    return moments


@kernel
def add_scatter(totals: np.ndarray, start: int, index: np.ndarray, moments: np.ndarray) -> None:
    """Add the residuals' number and scatter to the two rows of `totals`, at ``index - start``.

    `index`, (K, N, C, C), gives the covariances' entries. `moments` is from `tally_moments`.
    """
    features = moments.shape[2] - index.shape[2]
    for kind, i, a, b in np.ndindex(index.shape):
        column = index[kind, i, a, b] - start
        if 0 <= column < totals.shape[1]:
            totals[0, column] += moments[kind, i, 0, -1]
            totals[1, column] += moments[kind, i, features + a, features + b]


@kernel
def add_factors(
    gradient: np.ndarray,
    hessian: np.ndarray,
    rows: np.ndarray,
    entries: np.ndarray,
    moments: np.ndarray,
    whitening: np.ndarray,
) -> None:
    """Add the gradient and negative Hessian of Gaussian factors in coefficients `entries`.

    `entries` is (K, N, M, C), and negative for a coefficient that is held. The Hessian's entry
    (e, f) stands at ``rows[e] + f``.
    """
    features, channels = entries.shape[2:]
    precision = np.empty((channels, channels))
    for kind in range(entries.shape[0]):
        for i in range(entries.shape[1]):
            own, sums, root = entries[kind, i], moments[kind, i], whitening[kind, i]
            for a in range(channels):
                for b in range(channels):
                    precision[a, b] = 0.0
                    for c in range(channels):
                        precision[a, b] += root[c, a] * root[c, b]
            for m in range(features):
                for a in range(channels):
                    e = own[m, a]
                    if e < 0:
                        continue
                    for b in range(channels):
                        gradient[e] += precision[a, b] * sums[m, features + b]
                        for n in range(features):
                            if 0 <= own[n, b] <= e:
                                hessian[rows[e] + own[n, b]] += sums[m, n] * precision[a, b]


@kernel
def solve_blocks(
    gradient: np.ndarray, hessian: np.ndarray, widths: np.ndarray, noise: np.ndarray
) -> bool:
    """Replace `gradient`, (E,), by the step to the mode, plus a draw with the inverse Hessian.

    `noise`, (E,), is standard normal. `hessian` holds square blocks of these `widths`, end to end,
    and is overwritten. Returns False if one is not positive definite.
    """
    low, cell, definite = 0, 0, True
    for width in widths:
        root, x = hessian[cell:], gradient[low:]
        _factorise(root, width)
        for a in range(width):
            x[a] = (x[a] - _dot(root[a * width :], x, a)) / root[a * width + a]
        _add_multiple(x, 1.0, noise[low:], width)
        for a in range(width - 1, -1, -1):
            definite &= root[a * width + a] > 0
            x[a] /= root[a * width + a]
            _add_multiple(x, -x[a], root[a * width :], a)
        low, cell = low + width, cell + width**2
    return definite
