"""Check that both sides computed the same thing. A failure raises `AssertionError`."""

import numpy as np
from arviz_stats.base import array_stats


def same_numbers(what, ours, theirs):
    np.testing.assert_allclose(ours, theirs, rtol=1e-7, atol=1e-6, err_msg=what)


def same_pass(what, operation, ours, theirs, mode):
    """`mode` is the most probable path, from which two path draws must stray about as often."""
    if operation == "path draw":
        strays = [np.not_equal(path, mode) for path in (ours, theirs)]
        # Steps stray in runs, which are roughly independent.
        runs = [np.diff(np.flatnonzero(np.diff(np.r_[0, s, 0])))[::2] for s in strays]
        error = np.sqrt(sum((lengths**2).sum() for lengths in runs))
        assert abs(runs[0].sum() - runs[1].sum()) <= 5 * error, f"{what}: the path draws differ"
    elif operation == "Viterbi":
        # Symbols give exact ties, which each library breaks in its own way.
        assert np.not_equal(ours, theirs).mean() < 0.03, f"{what}: the best paths differ"
    else:
        same_numbers(f"{what}, {operation}", ours, theirs)


def _effective_draws(columns):
    return array_stats.ess(columns.T[:, None, :], method="bulk")


def slowest_effective_draws(run):
    columns = np.hstack([np.reshape(v, (len(v), -1)) for v in run["draws"].values()])
    return float(_effective_draws(columns[:, columns.std(axis=0) > 0]).min())


def same_posterior(what, *runs):
    """Emission means agree to five Monte Carlo errors, once the states are put in order."""
    means, variance = [], 0
    for run in runs:
        draws = np.atleast_3d(run["draws"]["emission"])
        order = np.argsort(draws.mean(axis=0) @ np.arange(1, draws.shape[2] + 1))
        columns = draws[:, order].reshape(len(draws), -1)
        means.append(columns.mean(axis=0))
        variance += columns.var(axis=0) / _effective_draws(columns)
    gap = np.max(np.abs(means[0] - means[1]) / np.sqrt(variance))
    assert gap < 5, f"{what}: the posteriors are {gap:.1f} Monte Carlo errors apart"
