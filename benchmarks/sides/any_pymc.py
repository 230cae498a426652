"""Models and clocks that need only PyMC, so that we and pymc-extras share them."""

import resource
import sys
from time import perf_counter

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from benchmarks.sides.answers import free_parameters
from benchmarks.timing import steady_interval
from benchmarks.workloads import is_symbolic

QUIET = {"random_seed": 0, "progressbar": False, "quiet": True}


def peak_bytes():
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def observe_scalars(w, path, student=False):
    mean = pm.Normal("emission", 0, 10, shape=len(w.initial))[path]
    scale = pt.sqrt(pm.InverseGamma("variance", 2, 2, shape=len(w.initial)))[path]
    if student:
        pm.StudentT("y", nu=pm.Gamma("nu", 2, 0.1), mu=mean, sigma=scale, observed=w.y[:, 0])
    else:
        pm.Normal("y", mean, scale, observed=w.y[:, 0])


def plain_model(w, chain):
    """A Bayesian HMM whose path is `chain(transitions)`."""
    with pm.Model() as model:
        observe_scalars(w, chain(pm.Dirichlet("transitions", np.ones_like(w.weights))))
    return model


def gradient_call(w, chain, marginalize, dynamics=None):
    """The compiled logp and gradient that NUTS calls. Flat priors leave only the likelihood."""
    logits, emission = free_parameters(w)
    dynamics = logits if dynamics is None else dynamics
    with pm.Model() as model:
        path = chain(pm.Flat("dynamics", shape=dynamics.shape))
        if is_symbolic(w):
            symbols = pt.special.softmax(pm.Flat("emission", shape=emission.shape), axis=-1)
            pm.Categorical("y", symbols[path], observed=w.y)
        else:
            y = w.y.squeeze()
            pm.Normal("y", pm.Flat("emission", shape=emission.squeeze().shape)[path], 1, observed=y)
    marginal = marginalize(model)
    variables = [marginal["dynamics"], marginal["emission"]]
    function = marginal.logp_dlogp_function(variables, ravel_inputs=True)
    function.set_extra_values({})
    point = np.r_[dynamics.ravel(), emission.ravel()]
    return lambda: function(point)


def timed_sample(model, draws, tune, step=lambda: None, **options):
    """One chain through `pm.sample`, with a time stamp at every draw."""
    stamps, start = [], perf_counter()
    options = {"chains": 1, "cores": 1, "compute_convergence_checks": False} | QUIET | options
    with model:
        idata = pm.sample(
            draws,
            tune=tune,
            step=step(),
            callback=lambda trace, draw: stamps.append(perf_counter()),
            **options,
        )
    whole, kept = perf_counter() - start, stamps[-draws - 1 :]
    return {
        "draws": {name: v.values[0] for name, v in idata.posterior.items() if name != "z"},
        "draw": steady_interval(kept),
        "drawing": kept[-1] - kept[0],
        "fixed": whole - (stamps[-1] - stamps[0]),
        "whole": whole,
    }


def one_normal():
    with pm.Model():
        pm.Normal("x")
        pm.sample(chains=2, cores=1, nuts_sampler="pymc", **QUIET)
