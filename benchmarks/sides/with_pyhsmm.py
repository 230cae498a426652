"""pyhsmm's Gibbs sampler, started at the true path. Python 3.7."""

import warnings
from time import perf_counter

import numpy as np
from pyhsmm import distributions, models
from pyhsmm.internals.hsmm_states import HSMMStatesPython

from benchmarks.timing import steady_interval
from benchmarks.workloads import WORKLOADS, is_symbolic

warnings.simplefilter("ignore")  # log(0) on the diagonal of the weights

# pyhsmm 0.1.7 takes the second stay, not the last, to be the one that the end of the data cut off.
# That biases its durations, so the two posteriors would differ.
HSMMStatesPython.trunc_slice = property(lambda states: [-1])


def _emission(w, row):
    if is_symbolic(w):
        return distributions.Categorical(weights=row, K=7, alpha_0=7.0)
    if len(row) == 1:
        return distributions.ScalarGaussianNonconjNIX(
            mu=row[0], sigmasq=1.0, mu_0=0.0, tausq_0=100.0, sigmasq_0=1.0, nu_0=4.0
        )
    identity = np.eye(len(row))
    return distributions.Gaussian(
        mu=row, sigma=identity, mu_0=0 * row, sigma_0=identity, kappa_0=0.01, nu_0=4.0
    )


def _model(w):
    np.random.seed(0)  # noqa: NPY002 - pyhsmm has only the global stream
    n = len(w.initial)
    model = models.HSMM(
        alpha=float(n),
        init_state_concentration=float(n),
        trans_matrix=(w.weights + np.eye(n)) / 2,  # it drops the diagonal
        pi_0=w.initial,
        obs_distns=[_emission(w, row) for row in w.emission],
        dur_distns=[distributions.PoissonDuration(r, alpha_0=2.0, beta_0=0.1) for r in w.rates],
    )
    y = w.y if is_symbolic(w) or w.y.shape[1] > 1 else w.y[:, 0]
    for steps in np.split(np.arange(len(y)), np.cumsum(w.lengths)[:-1]):
        model.add_data(y[steps], trunc=w.cap, stateseq=w.path[steps].astype(np.int32))
    return model


def sweeps(name, seconds):
    model = _model(WORKLOADS[name]())
    likelihood = model.log_likelihood()
    stamps = [perf_counter()]
    while len(stamps) < 3 or stamps[-1] - stamps[0] < seconds:
        model.resample_model()
        stamps.append(perf_counter())
    return {"sweep": steady_interval(stamps), "likelihood": likelihood}


def _parameters(model, w):
    values = {
        "initial": model.init_state_distn.pi_0.copy(),
        "weights": model.trans_distn.trans_matrix.copy(),
        "rates": [stay.lmbda for stay in model.dur_distns],
    }
    if is_symbolic(w):
        values["emission"] = [state.weights.copy() for state in model.obs_distns]
    else:
        values["emission"] = [np.ravel(state.mu) for state in model.obs_distns]
        values["variance"] = [float(state.sigmasq) for state in model.obs_distns]
    return values


def posterior(name, draws):
    w = WORKLOADS[name]()
    start, model, kept, stamps = perf_counter(), _model(w), [], []
    for _ in range(draws + draws // 2):
        model.resample_model()
        kept.append(_parameters(model, w))
        stamps.append(perf_counter())
    return {
        "draws": {key: [values[key] for values in kept[-draws:]] for key in kept[0]},
        "drawing": stamps[-1] - stamps[-draws - 1],
        "whole": stamps[-1] - start,
    }
