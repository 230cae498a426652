"""Time single passes, and keep enough of each result to compare it across processes."""

import numpy as np

from benchmarks.timing import best_call
from benchmarks.workloads import is_symbolic, transitions


def time_passes(calls):
    timings = {name: best_call(call) for name, call in calls.items()}
    for name, timing in timings.items():
        result = timing["result"]
        if name == "gradient":
            timing["result"] = np.concatenate([np.ravel(part) for part in result])
        elif name == "smoother":
            timing["result"] = np.reshape(result, (-1, result.shape[-1]))[::97]
        else:
            timing["result"] = np.ravel(result)
    return timings


def free_parameters(w):
    """Where gradients are taken: transition logits, then emission means or logits."""
    return np.log(transitions(w)), np.log(w.emission) if is_symbolic(w) else w.emission
