"""hmmlearn's plain HMM, with its faster implementation."""

from time import perf_counter

import numpy as np
from hmmlearn.hmm import CategoricalHMM, GaussianHMM

from benchmarks.sides.answers import time_passes
from benchmarks.workloads import WORKLOADS, is_symbolic, transitions


def _passes(w):
    if is_symbolic(w):
        model = CategoricalHMM(len(w.initial), implementation="scaling")
        model.emissionprob_ = w.emission
    else:
        model = GaussianHMM(len(w.initial), "diag", implementation="scaling")
        model.means_, model.covars_ = w.emission, np.ones_like(w.emission)
    model.startprob_, model.transmat_ = w.initial, transitions(w)
    y = w.y.reshape(len(w.y), -1)
    return {
        "likelihood": lambda: model.score(y, w.lengths),
        "smoother": lambda: model.predict_proba(y, w.lengths),
        "Viterbi": lambda: model.predict(y, w.lengths),
    }


def passes(names):
    return {name: time_passes(_passes(WORKLOADS[name]())) for name in names}


def decode(file, states):
    """The best of ten starts, timed the second time."""
    y, lengths = np.load(file).values()
    for starts in (1, 10):
        start = perf_counter()
        options = {"covariance_type": "full", "n_iter": 100, "implementation": "scaling"}
        fits = [
            GaussianHMM(states, random_state=k, **options).fit(y, lengths) for k in range(starts)
        ]
        max(fits, key=lambda fit: fit.monitor_.history[-1]).predict(y, lengths)
    return {"seconds": perf_counter() - start}
