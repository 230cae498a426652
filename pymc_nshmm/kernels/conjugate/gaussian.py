"""Gaussian log emissions and moments, and the joint draw of the coefficients of their means.

`data`, (M + C, R), holds a column per reading: its M features, then its C channels. `steps`, (R,),
gives each reading's step. The columns are sorted into K kinds that share their parameters, and
`edges`, (K + 1,), is where each kind begins. In each kind and state, the mean is the features
times `coefficients`, (K, N, M, C), and `whitening`, (K, N, C, C), is from `whiten`.
"""

import math

import numpy as np

from pymc_nshmm.kernels.jit import kernel, loop, vectorised
from pymc_nshmm.upstream.simd import (
    SIMD_WIDTH,
    load,
    load_partial,
    load_splat,
    reduce_sum,
    splat,
    store,
    store_partial,
)

type Places = tuple[int, int, int, int, int]

CHUNK = 512  # readings that are worked on together, so that loops vectorise
NARROW_CHUNK = 96  # the same, so that many features and channels stay in the nearest cache


@loop
def _dot(left: np.ndarray, first: int, right: np.ndarray, other: int, count: int) -> float:
    """The dot product of `count` floats from two flat positions on."""
    total, whole = splat(0.0), count - count % SIMD_WIDTH
    for k in range(0, whole, SIMD_WIDTH):
        total += load(left, first + k) * load(right, other + k)
    if whole < count:
        rest = load_partial(left, first + whole, count - whole, 0.0)
        total += rest * load_partial(right, other + whole, count - whole, 0.0)
    return reduce_sum(total)


@loop
def _subtract_rows(
    out: np.ndarray, at: int, count: int, factors: np.ndarray, rows: np.ndarray, places: Places
) -> None:
    """Subtract a combination of rows from `count` floats of `out`, from the flat position `at`.

    `places` says how many rows there are; the flat position of the first of their `factors`, and
    the stride to the next; and the same two for the `rows`. Four vectors stay in registers.
    """
    n_rows, first_factor, factor_stride, first_row, row_stride = places
    w, done = SIMD_WIDTH, 0
    while done + 4 * w <= count:
        to = at + done
        a, b, c, d = load(out, to), load(out, to + w), load(out, to + 2 * w), load(out, to + 3 * w)
        for k in range(n_rows):
            factor = load_splat(factors, first_factor + k * factor_stride)
            row = first_row + k * row_stride + done
            a, b = a - factor * load(rows, row), b - factor * load(rows, row + w)
            c, d = c - factor * load(rows, row + 2 * w), d - factor * load(rows, row + 3 * w)
        store(out, to, a)
        store(out, to + w, b)
        store(out, to + 2 * w, c)
        store(out, to + 3 * w, d)
        done += 4 * w
    while done < count:
        a = load_partial(out, at + done, count - done, 0.0)
        for k in range(n_rows):
            entries = load_partial(rows, first_row + k * row_stride + done, count - done, 0.0)
            a = a - load_splat(factors, first_factor + k * factor_stride) * entries
        store_partial(out, at + done, count - done, a)
        done += w


@loop
def _factorise(matrix: np.ndarray, width: int) -> None:
    """Replace the upper triangle of a flat matrix by U, where it is U'U; NaN if there is none."""
    for a in range(width):
        at = a * width + a
        if a > 0:
            _subtract_rows(matrix, at, width - a, matrix, matrix, (a, a, width, a, width))
        row = matrix[at:]
        row[0] = math.sqrt(row[0])
        scale = 1 / row[0]
        for b in range(1, width - a):
            row[b] *= scale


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
                    root[b * channels + a] = 1.0 * (a == b) if apart else pool[index[kind, i, a, b]]
            _factorise(root, channels)
            out = whitening[kind, i]
            for a in range(channels):
                present, diagonal = not absent[kind, a], root[a * channels + a]
                for b in range(a + 1):
                    value = 1.0 * (a == b and present)
                    for c in range(b, a):
                        value -= root[c * channels + a] * out[c, b]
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

    `coefficients`, (M, C), and `whitening`, (C, C), are one state's. `scratch` has C + 2 rows.
    """
    (features, channels), chunk = coefficients.shape, scratch.shape[1]
    white, squares = scratch[channels], scratch[channels + 1]
    for a in range(channels):
        errors, readings, first = scratch[a], data[features + a, low:], data[0, low:]
        coefficient, weight = coefficients[0, a], whitening[a, a]
        for r in range(count):
            errors[r] = readings[r] - coefficient * first[r]
        if features > 1:
            places = features - 1, channels + a, channels, data.shape[1] + low, data.shape[1]
            _subtract_rows(scratch, a * chunk, count, coefficients, data, places)
        if a == 0:
            for r in range(count):
                squares[r] = (weight * errors[r]) ** 2
            continue
        for r in range(count):
            white[r] = -weight * errors[r]
        places = a, a * channels, 1, 0, chunk
        _subtract_rows(scratch, channels * chunk, count, whitening, scratch, places)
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
    chunk = CHUNK if data.shape[0] <= 4 else NARROW_CHUNK
    scratch = np.empty((coefficients.shape[3] + 2, chunk))
    squares = scratch[-1]
    for kind in range(edges.size - 1):
        for low in range(edges[kind], edges[kind + 1], chunk):
            count, at = min(chunk, edges[kind + 1] - low), steps[low:]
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
                        places = features, a - features, size - features, 0, CHUNK
                        own = coefficients[kind, i]
                        _subtract_rows(scratch, a * CHUNK, count, own, scratch, places)
                    for b in range(a + 1):
                        moments[kind, i, a, b] += _dot(
                            scratch, a * CHUNK, scratch, b * CHUNK, count
                        )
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
                    weights, row = precision[a], rows[e]
                    for b in range(channels):
                        gradient[e] += weights[b] * sums[m, features + b]
                    for n in range(features):
                        others, product = own[n], sums[m, n]
                        for b in range(channels):
                            if others[b] >= 0:
                                hessian[np.uint64(row + others[b])] += product * weights[b]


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
            x[a] /= root[a * width + a]
            _subtract_rows(x, a + 1, width - a - 1, x, root, (1, a, 0, a * width + a + 1, 0))
        for a in range(width - 1, -1, -1):
            at = a * width + a
            definite &= root[at] > 0
            x[a] += noise[low + a] - _dot(root, at + 1, x, a + 1, width - a - 1)
            x[a] /= root[at]
        low, cell = low + width, cell + width**2
    return definite
