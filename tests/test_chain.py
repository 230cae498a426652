"""`Chain` checks everything before a kernel, which checks nothing, can see it."""

import multiprocessing

import numba
import numpy as np
import pandas as pd
import pytest

import pymc_nshmm as ns
from pymc_nshmm.inference.threads import over_sequences

GOOD = {"initial": [0.5, 0.5], "weights": [[0, 1], [1, 0]], "durations": [[0.2, 0.8], [0.6, 0.4]]}
TABLE = np.random.default_rng(0).normal(size=(6, 2))
METHODS = ["log_likelihood", "filter", "predict", "smooth", "viterbi", "step_log_likelihoods"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"initial": [0.5, 0.6]}, "`initial` must .* sum to 1"),
        ({"initial": [1.5, -0.5]}, "`initial` must be non-negative"),
        ({"initial": [np.nan, 1]}, "`initial` must"),
        ({"initial": [[0.5, 0.5]]}, "`initial` has shape"),
        ({"initial": []}, "`initial` has shape"),
        ({"initial": ["a", "b"]}, "`initial` must be a rectangular array"),
        ({"weights": [[0.5, 0.5], [1, 0]]}, "TransitionWeights.*MarkovChain"),
        ({"weights": [[0, 0.9], [1, 0]]}, "`weights` must .* state 0"),
        ({"weights": [[0, 1], [np.inf, 0]]}, "`weights` must .* state 1"),
        ({"weights": 1 - np.eye(3)}, "`weights` has shape"),
        ({"durations": [[0.2, 0.7], [1, 0]]}, "`durations` must .* state 0"),
        ({"durations": [[1, 0], [np.nan, 1]]}, "`durations` must .* state 1"),
        ({"durations": [0.5, 0.5]}, "`durations` has shape"),
        ({"durations": np.empty((2, 0))}, "`durations` has shape"),
    ],
)
def test_bad_parameters(change, message):
    with pytest.raises(ValueError, match=message):
        ns.Chain(**GOOD | change)


@pytest.mark.parametrize("method", [*METHODS, "sample_path"])
@pytest.mark.parametrize(
    ("table", "lengths", "message"),
    [
        (np.where(np.arange(6)[:, None] == 4, np.nan, TABLE), None, "nan at step 4"),
        (np.where(np.arange(6)[:, None] == 2, np.inf, TABLE), None, "inf at step 2"),
        (np.ma.masked_greater(TABLE, 1), None, "nan at step"),
        (TABLE.T, None, "`log_emissions` has shape"),
        (TABLE[:0], None, "`log_emissions` has shape"),
        *((TABLE, bad, "`lengths`") for bad in ([3, 4], [7, -1], [6, 0], [], [2.5, 3.5], [[6]])),
        (TABLE, [2**62] * 4 + [6], "`lengths`"),
    ],
)
def test_bad_data(method, table, lengths, message):
    with pytest.raises(ValueError, match=message):
        getattr(ns.Chain(**GOOD), method)(table, lengths=lengths)


@pytest.mark.parametrize("method", METHODS)
def test_arrays_as_users_hold_them(method):
    clean = TABLE.astype(np.float32).astype(float)
    frozen = clean.copy()
    frozen.flags.writeable = False
    strided = np.repeat(clean, 2, axis=0)[::2]
    call = getattr(ns.Chain(**GOOD), method)
    expected = call(clean, [2, 4])
    for table in (frozen, strided, np.asfortranarray(clean), pd.DataFrame(clean), clean.tolist()):
        np.testing.assert_array_equal(call(table, pd.Series([2.0, 4.0])), expected)
    np.testing.assert_array_equal(call(TABLE.astype(np.float32), (2, 4)), expected)


def test_a_path_out_of_range_has_no_density():
    assert ns.Chain(**GOOD).log_density([0, 2]) == ns.Chain(**GOOD).log_density([-1]) == -np.inf


def test_threads_draw_the_same_path(monkeypatch):
    monkeypatch.setattr(multiprocessing, "parent_process", lambda: None)
    chain, table = ns.Chain(**GOOD), np.random.default_rng(0).normal(size=(30_000, 2))
    lengths, results = [300] * 100, []
    for threads in (1, 3):
        monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", threads)
        assert len(over_sequences(max, chain._over(30_000, lengths, None).parameters)) == threads
        results.append((chain.sample_path(table, 5, lengths), chain.smooth(table, lengths)))
    np.testing.assert_equal(*results)
