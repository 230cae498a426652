"""Log emissions and sufficient statistics of the recognised likelihoods."""

import math

import numpy as np

from pymc_nshmm.kernels.jit import kernel, loop, vectorised

PIECE = 256  # Gaussian rows that are worked on together, as vectors


@kernel
def add_counted(
    table: np.ndarray,
    starts: np.ndarray,
    columns: np.ndarray,
    counts: np.ndarray,
    constant: np.ndarray,
    parameters: np.ndarray,
    rates: bool,
    overwrite: bool,
) -> None:
    """Add sparse counts times the logs of `parameters`; an exposure multiplies minus its rate."""
    states = table.shape[1]
    natural = np.empty((parameters.shape[0] * parameters.shape[1], states))
    for column in range(natural.shape[0]):
        kind, feature = divmod(column, parameters.shape[1])
        for i in range(states):
            parameter = parameters[kind, feature, i]
            natural[column, i] = -parameter if rates and feature == 1 else math.log(parameter)
    for step in range(table.shape[0]):
        low, high = starts[step], starts[step + 1]
        if overwrite and high - low == 1:
            for i in range(states):
                table[step, i] = constant[step] + counts[low] * natural[columns[low], i]
            continue
        for i in range(states):
            total = constant[step] + (0.0 if overwrite else table[step, i])
            for k in range(low, high):
                total += counts[k] * natural[columns[k], i]
            table[step, i] = total


@kernel
def tally_counted(
    path: np.ndarray,
    starts: np.ndarray,
    columns: np.ndarray,
    counts: np.ndarray,
    index: np.ndarray,
    statistics: int,
    size: int,
) -> np.ndarray:
    """(statistics, size): the counts that each parameter entry explains."""
    width = index.shape[1] * statistics
    by_state = np.zeros((index.shape[0] * width, index.shape[2]))
    for step in range(path.size):
        for k in range(starts[step], starts[step + 1]):
            by_state[columns[k], np.uint64(path[step])] += counts[k]
    totals = np.zeros((statistics, size))
    for column in range(by_state.shape[0]):
        kind, feature = divmod(column, width)
        core, statistic = divmod(feature, statistics)
        for i in range(by_state.shape[1]):
            totals[statistic, index[kind, core, i]] += by_state[column, i]
    return totals


@loop
def _invert_root(
    covariance: np.ndarray, absent: np.ndarray, root: np.ndarray, out: np.ndarray
) -> float:
    """The inverse Cholesky factor over the present channels, and its log normaliser."""
    constant = 0.0
    for a in range(absent.size):
        if absent[a]:
            continue
        for b in range(a + 1):
            value = covariance[a, b]
            for c in range(b):
                value -= root[a, c] * root[b, c]
            root[a, b] = 0.0 if absent[b] else math.sqrt(value) if a == b else value / root[b, b]
        for b in range(a + 1):
            value = 1.0 if a == b else 0.0
            for c in range(b, a):
                value -= root[a, c] * out[c, b]
            out[a, b] = value / root[a, a]
        constant -= math.log(root[a, a]) + 0.5 * math.log(2 * math.pi)
    return constant


@kernel
def whiten(covariances: np.ndarray, absent: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Per kind and state, the matrix that makes residuals standard normal, and the constant."""
    whitening, constants = np.zeros(covariances.shape), np.empty(covariances.shape[:2])
    root = np.zeros(covariances.shape[2:])
    for kind in range(covariances.shape[0]):
        for i in range(covariances.shape[1]):
            constants[kind, i] = _invert_root(
                covariances[kind, i], absent[kind], root, whitening[kind, i]
            )
    return whitening, constants


@vectorised
def _piece_density(
    features: np.ndarray,
    readings: np.ndarray,
    count: int,
    coefficients: np.ndarray,
    whitening: np.ndarray,
    room: np.ndarray,
    squares: np.ndarray,
) -> None:
    """Squared whitened residuals of `count` rows, which are the columns of the first two."""
    channels = readings.shape[0]
    for r in range(count):
        squares[r] = 0.0
    for a in range(channels):
        for r in range(count):
            room[a, r] = readings[a, r]
        for m in range(features.shape[0]):
            coefficient = coefficients[m, a]
            for r in range(count):
                room[a, r] -= coefficient * features[m, r]
        for b in range(a + 1):
            weight = whitening[a, b]
            for r in range(count):
                room[channels, r] = weight * room[b, r] + (room[channels, r] if b else 0.0)
        for r in range(count):
            squares[r] += room[channels, r] ** 2


@kernel
def add_gaussian(
    table: np.ndarray,
    steps: np.ndarray,
    kinds: np.ndarray,
    features: np.ndarray,
    readings: np.ndarray,
    coefficients: np.ndarray,
    whitening: np.ndarray,
    constants: np.ndarray,
    overwrite: bool,
) -> None:
    """The rows must be sorted by kind."""
    if overwrite:
        table[:] = 0.0
    x, y = np.empty((features.shape[1], PIECE)), np.empty((readings.shape[1], PIECE))
    room, squares = np.empty((readings.shape[1] + 1, PIECE)), np.empty(PIECE)
    low = 0
    while low < steps.size:
        kind, count = kinds[low], 1
        while count < min(PIECE, steps.size - low) and kinds[low + count] == kind:
            count += 1
        at, piece_x, piece_y = steps[low:], features[low:], readings[low:]
        for m in range(x.shape[0]):
            for r in range(count):
                x[m, r] = piece_x[r, m]
        for a in range(y.shape[0]):
            for r in range(count):
                y[a, r] = piece_y[r, a]
        for i in range(table.shape[1]):
            _piece_density(x, y, count, coefficients[kind, i], whitening[kind, i], room, squares)
            constant = constants[kind, i]
            for r in range(count):
                table[np.uint64(at[r]), i] += constant - 0.5 * squares[r]
        low += count


@kernel
def residuals(
    path: np.ndarray,
    steps: np.ndarray,
    kinds: np.ndarray,
    features: np.ndarray,
    readings: np.ndarray,
    coefficients: np.ndarray,
) -> np.ndarray:
    errors = np.empty(readings.shape)
    for r in range(steps.size):
        kind, state = np.uint64(kinds[r]), np.uint64(path[np.uint64(steps[r])])
        for a in range(readings.shape[1]):
            error = readings[r, a]
            for m in range(features.shape[1]):
                error -= features[r, m] * coefficients[kind, state, m, a]
            errors[r, a] = error
    return errors


@kernel
def tally_products(
    path: np.ndarray,
    steps: np.ndarray,
    kinds: np.ndarray,
    left: np.ndarray,
    right: np.ndarray,
    n_kinds: int,
    n_states: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Per kind and state, the sum of the rows' outer products, and their number."""
    totals = np.zeros((n_kinds, n_states, left.shape[1], right.shape[1]))
    number = np.zeros((n_kinds, n_states))
    for r in range(steps.size):
        kind, state = np.uint64(kinds[r]), np.uint64(path[np.uint64(steps[r])])
        number[kind, state] += 1
        for a in range(left.shape[1]):
            for b in range(right.shape[1]):
                totals[kind, state, a, b] += left[r, a] * right[r, b]
    return totals, number


@loop
def along_path(table: np.ndarray, path: np.ndarray) -> float:
    total = 0.0
    for step in range(path.size):
        total += table[step, np.uint64(path[step])]
    return total
