"""The gradient of the log-likelihood, from posterior expectations by Fisher's identity.

Given the path, each step is a multinomial logistic regression. So the gradient in the log odds of
a move is how often it is made, less how often it is expected.
"""

import numpy as np

from pymc_nshmm.kernels.fast.durations import PMF, SURVIVAL, table_width
from pymc_nshmm.kernels.fast.parameters import Parameters, group_at
from pymc_nshmm.kernels.fast.wide import to_float as wide_to_float
from pymc_nshmm.kernels.jit import kernel, stage
from pymc_nshmm.kernels.switching.arithmetic import Flag, plus, times, to_float
from pymc_nshmm.kernels.switching.backward import Smoothed
from pymc_nshmm.kernels.switching.first_stays import add_first_stay_gradient
from pymc_nshmm.kernels.switching.hazards import NO_COUNT, fresh, fresh_gradient
from pymc_nshmm.kernels.switching.lattice import IN_VIEW, ONGOING, Lattice
from pymc_nshmm.kernels.switching.moves import shift_of

type Gradients = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]


@stage
def _add_moves(
    p: Parameters, m: Lattice, out: Smoothed, weights: np.ndarray, log_odds: np.ndarray, wide: Flag
) -> None:
    """Add each move's gradient to `log_odds`, and to `weights`, which is that in their logs."""
    states, classes = out.after.shape[:2]
    for sequence in range(p.bounds.size - 1):
        for t in range(p.bounds[sequence] + 1, p.bounds[sequence + 1]):
            g = group_at(weights, p.group, t)
            for c in range(classes):
                for i in range(states):
                    leaving = m.leaving[t, IN_VIEW, c, i]
                    if m.leaving.shape[1] > ONGOING:
                        leaving = plus(leaving, m.leaving[t, ONGOING, c, i], wide)
                    for j in range(states):
                        share = m.moves.shares[t, c, i, j]
                        made = times(leaving, times(share, out.future[t, j], wide), wide)
                        excess = (
                            to_float(made, wide) - to_float(share, wide) * out.expected[i, c, t]
                        )
                        weights[g, c, i, j] += excess
                        if abs(shift_of(p.log_odds, t, i, j)) < np.inf:
                            log_odds[t, i, j if log_odds.shape[2] > 1 else 0] += excess


@kernel
def _add_durations(p: Parameters, m: Lattice, out: Smoothed, gradient: np.ndarray) -> None:
    """Add to `gradient`, (G, N, P). A hazard's logit is log P(d) - log S(d + 1)."""
    counts, used = out.logit_counts, 1
    for g in range(counts.shape[0]):
        for i in range(counts.shape[1]):
            for d in range(used, counts.shape[2]):
                used = d + 1 if abs(counts[g, i, d]) > NO_COUNT else used
    stays = np.zeros((counts.shape[0], counts.shape[1], 3, table_width(fresh(p), used + 1)))
    for g in range(counts.shape[0]):
        for i in range(counts.shape[1]):
            for d in range(used):
                stays[g, i, PMF, d], stays[g, i, SURVIVAL, d + 1] = (
                    counts[g, i, d],
                    -counts[g, i, d],
                )
    flat, in_view = gradient.reshape(-1), fresh_gradient(p, stays).reshape(-1)
    for k in range(flat.size):
        flat[k] += in_view[k]
    if out.age_counts.size:
        add_first_stay_gradient(p, m.first, out.age_counts, out.first_logit_counts, gradient)


@kernel
def no_gradients(p: Parameters) -> Gradients:
    """Zeros shaped like `initial`, `weights`, `durations` and `log_odds`."""
    return (
        np.zeros(p.initial.shape),
        np.zeros(p.weights.shape),
        np.zeros(p.durations.shape),
        np.zeros(p.log_odds.shape),
    )


@kernel
def gradients(p: Parameters, m: Lattice, out: Smoothed) -> Gradients:
    """The gradients in `initial`, `weights`, `durations` and `log_odds`; 0 at a zero or inf."""
    initial, weights, durations, log_odds = no_gradients(p)
    if m.wide:
        _add_moves(p, m, out, weights, log_odds, True)
    else:
        _add_moves(p, m, out, weights, log_odds, None)
    for i in range(initial.shape[1]):
        for start in p.bounds[:-1]:
            g = group_at(initial, p.group, start)
            if p.initial[g, i] > 0:
                initial[g, i] += wide_to_float(out.occupancy[i, start]) / p.initial[g, i]
        for g in range(weights.shape[0] if p.markov else 0):
            weights[g, 0, i, i] = -out.logit_counts[g, i, 0]
    flat, probabilities = weights.reshape(-1), p.weights.reshape(-1)
    for k in range(flat.size):
        flat[k] = flat[k] / probabilities[k] if probabilities[k] > 0 else 0.0
    if not p.markov:
        _add_durations(p, m, out, durations)
    return initial, weights, durations, log_odds
