"""The data that both sides get. It also runs on pyhsmm's Python 3.7."""

from collections import namedtuple

import numpy as np
from scipy import stats

# `emission` is (N, 7) symbol probabilities, or the (N, channels) means of unit Gaussians.
# `rates` is None where stays are geometric.
Workload = namedtuple("Workload", "initial weights rates cap emission lengths path y")

LEAVE = 0.05  # the chance that a geometric stay ends at a step


def durations(w, shift=0):
    """The (N, cap) table of Poisson stays: conditioned on one step or more, or shifted."""
    table = stats.poisson.pmf(np.arange(1, w.cap + 1) - shift, w.rates[:, None])
    return table / table.sum(axis=1, keepdims=True)


def transitions(w):
    """The plain HMM with the same mean stays."""
    leave = np.full(len(w.initial), LEAVE) if w.rates is None else 1 / w.rates
    return np.diag(1 - leave) + leave[:, None] * w.weights


def is_symbolic(w):
    return w.y.dtype.kind == "i"


def _draw_path(w, rng):
    table = None if w.rates is None else durations(w)
    path = np.empty(sum(w.lengths), np.int64)
    for sequence in np.split(path, np.cumsum(w.lengths)[:-1]):
        step, next_state = 0, w.initial
        while step < len(sequence):
            state = rng.choice(len(next_state), p=next_state)
            stay = rng.geometric(LEAVE) if table is None else 1 + rng.choice(w.cap, p=table[state])
            sequence[step : step + stay] = state
            step, next_state = step + stay, w.weights[state]
    return path


def paper(steps):
    """The paper's second experiment."""
    rng = np.random.RandomState(1)  # its stream is the same in every version of numpy
    weights = np.array([[0, 0.2, 0.8], [0.8, 0, 0.2], [0.2, 0.8, 0]])
    symbols = np.where(np.eye(3, 7), 0.6, 0.4 / 6)
    rates = np.array([10.0, 20.0, 35.0])
    w = Workload(np.array([0.8, 0.1, 0.1]), weights, rates, 100, symbols, [steps], None, None)
    path = _draw_path(w, rng)
    by_state = np.array([rng.choice(7, steps, p=row) for row in symbols])
    return w._replace(path=path, y=by_state[path, np.arange(steps)])


def gaussian(means, lengths, rates=None, cap=None):
    rng, n = np.random.RandomState(1), len(means)
    means = np.reshape(means, (n, -1)).astype(float)
    rates = None if rates is None else np.array(rates, float)
    w = Workload(np.ones(n) / n, (1 - np.eye(n)) / (n - 1), rates, cap, means, lengths, None, None)
    path = _draw_path(w, rng)
    return w._replace(path=path, y=rng.normal(means[path]))


def line(n_states):
    return 2 * np.arange(n_states)


def ring(steps):
    points = 3 * np.exp(2j * np.pi * np.arange(10) / 10)
    return gaussian(np.c_[points.real, points.imag], [steps], np.linspace(10, 100, 10), 200)


def heavy_tailed(w):
    noise = np.random.RandomState(2).standard_t(5, w.y.shape)
    return w._replace(y=w.emission[w.path] + noise)


WORKLOADS = {
    "W1": lambda: paper(500),
    "W2": lambda: paper(100_000),
    "W3": lambda: ring(20_000),
    "W4, N=4": lambda: gaussian(line(4), [100_000]),
    "W4, N=32": lambda: gaussian(line(32), [100_000]),
    "W5": lambda: gaussian(line(4), [200] * 1000, [5, 10, 15, 25], 60),
    "U1": lambda: gaussian(line(5), [1_700], [4, 8, 13, 21, 34], 90),
    "U2": lambda: gaussian(line(2), [40 + 37 * k for k in range(23)], [3, 120], 230),
    "U3": lambda: gaussian(line(7), [3_001]),
    "U4": lambda: gaussian(line(17), [777] * 13),
    "T=500": lambda: gaussian(line(3), [500]),
    "T=10,000": lambda: gaussian(line(3), [10_000]),
}
