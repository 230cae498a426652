"""pymc-extras' marginalised `DiscreteMarkovChain`."""

import pymc as pm
import pytensor.tensor as pt
from pymc_extras.distributions import DiscreteMarkovChain
from pymc_extras.marginal import marginalize

from benchmarks.sides.answers import time_passes
from benchmarks.sides.any_pymc import gradient_call, plain_model, timed_sample
from benchmarks.workloads import WORKLOADS


def _chain(w, transitions):
    first = pm.Categorical.dist(w.initial)
    return DiscreteMarkovChain("z", P=transitions, init_dist=first, shape=(len(w.y),))


def gradient(name):
    w = WORKLOADS[name]()
    call = gradient_call(
        w,
        lambda logits: _chain(w, pt.special.softmax(logits, axis=-1)),
        lambda model: marginalize(model, ["z"]),
    )
    return time_passes({"gradient": call})["gradient"]


def posterior(name, draws):
    w = WORKLOADS[name]()
    model = marginalize(plain_model(w, lambda transitions: _chain(w, transitions)), ["z"])
    return timed_sample(model, draws, draws // 2, initvals={"emission": w.emission[:, 0]})
