"""pymc-nshmm, through its public calls."""

import pickle
from functools import cache, partial
from time import perf_counter

import numpy as np
import pandas as pd
import psutil
import pymc as pm
import pytensor.tensor as pt

import pymc_nshmm as ns
from benchmarks import workloads
from benchmarks.sides.answers import time_passes
from benchmarks.sides.any_pymc import (
    QUIET,
    gradient_call,
    observe_scalars,
    peak_bytes,
    plain_model,
    timed_sample,
)
from benchmarks.workloads import WORKLOADS, durations, is_symbolic, transitions

IMPORTED_BYTES = psutil.Process().memory_info().rss


def _log_emissions(w):
    if is_symbolic(w):
        return np.log(w.emission).T.take(w.y, axis=0)
    # The square, expanded, is one matrix product: numpy broadcasts slowly along a short axis.
    channels = w.y.shape[1]
    powers = np.empty((2 * channels + 1, len(w.y)))
    powers[:channels], powers[-1] = w.y.T, 1
    np.square(powers[:channels], out=powers[channels:-1])
    constant = -0.5 * ((w.emission**2).sum(axis=1) + channels * np.log(2 * np.pi))
    return powers.T @ np.vstack([w.emission.T, np.full(w.emission.T.shape, -0.5), constant])


def _markov(w, matrix):
    return ns.MarkovChain("z", w.initial, matrix, lengths=w.lengths)


def _semi_markov(w, initial, weights, rates):
    stays = pm.Poisson.dist(rates)
    return ns.SemiMarkovChain("z", initial, weights, stays, max_duration=w.cap, lengths=w.lengths)


def _model(w, student=False):
    if w.rates is None:
        return plain_model(w, partial(_markov, w))
    n = len(w.initial)
    with pm.Model() as model:
        initial = pm.Dirichlet("initial", np.ones(n))
        weights = ns.TransitionWeights("weights", 1 - np.eye(n))
        path = _semi_markov(w, initial, weights, pm.Gamma("rates", 2, 0.1, shape=n))
        if is_symbolic(w):
            pm.Categorical("y", pm.Dirichlet("emission", np.ones((n, 7)))[path], observed=w.y)
        elif w.y.shape[1] == 1:
            observe_scalars(w, path, student)
        else:
            mean = pm.Normal("emission", 0, 10, shape=(n, 2))
            covariance = ns.InverseWishart("variance", 4, np.eye(2), shape=(n, 2, 2))
            pm.MvNormal("y", mean[path], covariance[path], observed=w.y)
    return model


def _warm_up(w, student=False):
    """Load the kernels, on the start of the same data."""
    timed_sample(_model(w._replace(y=w.y[:500], lengths=[500]), student), 2, 1)


def _plain_gradient(w):
    return gradient_call(
        w, lambda logits: _markov(w, pt.special.softmax(logits, axis=-1)), ns.marginalize
    )


def _chain_calls(w, chain):
    lengths = np.array(w.lengths)
    methods = {
        "likelihood": chain.log_likelihood,
        "smoother": chain.smooth,
        "Viterbi": chain.viterbi,
        "path draw": partial(chain.sample_path, rng=np.random.default_rng(0)),
    }
    return {
        name: lambda method=method: method(_log_emissions(w), lengths=lengths)
        for name, method in methods.items()
    }


def _plain_passes(w):
    calls = _chain_calls(w, ns.Chain.markov(w.initial, transitions(w)))
    return calls | {"gradient": _plain_gradient(w)}


def _duration_passes(w):
    calls = _chain_calls(w, ns.Chain(w.initial, w.weights, durations(w)))

    def chain(free):
        """Weight logits, with the log rates on the diagonal."""
        weights = pt.exp(free) * (w.weights > 0)
        weights /= weights.sum(axis=1, keepdims=True)
        return _semi_markov(w, w.initial, weights, pt.exp(pt.diagonal(free)))

    gradient = gradient_call(w, chain, ns.marginalize, np.log(w.weights + np.diag(w.rates)))
    return {"likelihood": calls["likelihood"], "smoother": calls["smoother"], "gradient": gradient}


def passes(names, explicit=False):
    calls = _duration_passes if explicit else _plain_passes
    return {name: time_passes(calls(WORKLOADS[name]())) for name in names}


def gradient(name):
    return time_passes({"gradient": _plain_gradient(WORKLOADS[name]())})["gradient"]


def _sweeps(model, draws, sweeps=None, **options):
    step = cache(lambda: ns.SemiMarkovGibbs(sweeps=sweeps))
    run = timed_sample(model, draws, max(2, draws // 5), step, **options)
    return run | {"sweeps": step().sweeps, "sweep": run["draw"] / step().sweeps}


def sweeps(name, draws):
    """Runs with the default sweeps per draw and with one, and the likelihood that pyhsmm has."""
    w = WORKLOADS[name]()
    _warm_up(w)
    runs = [_sweeps(_model(w), draws)]
    if runs[0]["sweeps"] > 1:
        runs.append(_sweeps(_model(w), draws, 1))
    shifted = ns.Chain(w.initial, w.weights, durations(w, shift=1))
    return {"runs": runs, "likelihood": shifted.log_likelihood(_log_emissions(w), w.lengths)}


def posterior(name, draws, student=False):
    w = WORKLOADS[name]()
    w = workloads.heavy_tailed(w) if student else w
    _warm_up(w)
    return timed_sample(_model(w, student), draws, draws // 2)


def paper_posterior():
    pm.sample(model=_model(WORKLOADS["W1"]()), chains=2, cores=1, **QUIET)


def imports():
    """Only import, which writes the bytecode."""


def _parameters(model):
    return [variable.name for variable in model.free_RVs if variable.name != "z"]


def long_series(steps, draws):
    model = _model(workloads.ring(steps))
    run = _sweeps(model, draws, var_names=_parameters(model))
    return run | {"bytes": peak_bytes() - IMPORTED_BYTES}


def default_call(steps, store_path):
    model, start = _model(workloads.paper(steps)), perf_counter()
    pm.sample(model=model, cores=1, var_names=None if store_path else _parameters(model), **QUIET)
    return {"whole": perf_counter() - start, "bytes": peak_bytes() - IMPORTED_BYTES}


def genome(file, families, draws):
    """With no file, a stand-in of the same length whose G and C content changes slowly."""
    if file:
        bases = pd.read_csv(file)["base"]
    else:
        rng = np.random.default_rng(0)
        rich = np.repeat([1, 0, 1, 0, 1, 0], [21_000, 10_000, 2_000, 6_000, 2_000, 7_502])
        strong = rng.random(len(rich)) < np.where(rich, 0.56, 0.43)
        bases = pd.Series(np.array(list("ATGC"))[2 * strong + rng.integers(2, size=len(rich))])
    return [_sweeps(ns.build_model(bases, 2, durations=family), draws) for family in families]


def sequences(draws, processes):
    w = WORKLOADS["W5"]()
    _warm_up(w)
    return _sweeps(_model(w), draws, chains=processes, cores=processes)


def many(count):
    w = workloads.gaussian(1.5 * workloads.line(3), [500] * count, [20, 28, 35], 100)
    datasets, start = list(w.y.reshape(count, -1)), perf_counter()
    fits = ns.sample_many(
        lambda y: ns.build_model(y, 3),
        datasets,
        cores=2,
        chains=2,
        tune=150,
        draws=150,
        random_seed=0,
        progressbar=False,
    )
    if fits.failures:
        raise RuntimeError(f"Some fits failed: {fits.failures}")
    return {"whole": perf_counter() - start, "bytes": len(pickle.dumps(fits[0]))}
