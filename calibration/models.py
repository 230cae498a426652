"""The calibrated models. Their series are short, so that priors, caps and edges all matter."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt

import pymc_nshmm as ns

SCALE = np.array([[2.0, 0.8], [0.8, 1.0]])


class Design(NamedTuple):
    """A model, and what to rank besides its log-likelihood and its path.

    `write` declares the model and returns the parameters to rank. Where states are
    interchangeable it picks them by the path, as in ``rate[z[0]]``, which no renumbering changes.
    With several `copies`, one model holds that many independent replications: each has its own
    sequences and parameters, and they share only the fixed cost of a call to `pm.sample`.
    """

    write: Callable[[int], dict[str, Any]]
    covers: str
    copies: int = 1
    replications: int = 500
    least_glided: float = 0.0


def _data(name: str, shape: int | tuple[int, ...], dtype: type = float) -> Any:
    return pm.Data(f"{name}_data", np.zeros(shape, dtype), shape=np.zeros(shape).shape)


def paper(copies: int) -> dict[str, Any]:
    pi = pm.Dirichlet("pi", np.ones(3))
    W = ns.TransitionWeights("W", 1 - np.eye(3))
    eps = pm.Gamma("eps", 2, 0.5, shape=3)
    B = pm.Dirichlet("B", np.ones((3, 7)))
    z = ns.SemiMarkovChain("z", pi, W, pm.Poisson.dist(eps), max_duration=8, shape=50)
    pm.Categorical("y", B[z], observed=_data("y", 50, int))
    return {
        "pi": pi[z[0]],
        "W": (W[z[0]] ** 2).sum(),
        "W by eps": W[z[0]] @ eps,
        "eps first": eps[z[0]],
        "eps last": eps[z[-1]],
        "eps least": eps.min(),
        "eps most": eps.max(),
        "B": B[z[0], 0],
        "B squares": (B**2).sum(),
    }


def _copies(copies: int, lengths: list[int]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The copies' numbers, the copy at each step, and the lengths of all sequences."""
    return np.arange(copies), np.repeat(np.arange(copies), sum(lengths)), np.tile(lengths, copies)


def counts(copies: int) -> dict[str, Any]:
    k, copy, lengths = _copies(copies, [10, 1, 13])
    steps = len(copy)
    half = np.arange(steps) // 3 % 2
    group = 2 * copy + half
    pi = pm.Dirichlet("pi", np.ones((2 * copies, 2)))
    A = pm.Dirichlet("A", np.broadcast_to(1 + 2 * np.eye(2), (2 * copies, 2, 2)))
    z = ns.MarkovChain("z", pi, A, lengths=lengths, group=group)
    B = pm.Dirichlet("B", np.full((copies, 2, 3), 2.0))
    rate = pm.Gamma("rate", 3, 1.5, shape=(copies, 2))
    p = pm.Beta("p", 2, 1, shape=(copies, 2))
    q = pm.Beta("q", 3, 4, shape=(2 * copies, 2))
    pm.Multinomial("tallies", 2, B[copy, z], observed=_data("tallies", (steps, 3), int))
    pm.Poisson("events", rate[copy, z], observed=_data("events", steps, int))
    pm.Bernoulli("flags", p[copy, z], observed=_data("flags", steps, int))
    pm.Binomial("hits", 1 + half, q[group, z], observed=_data("hits", steps, int))
    at = z.reshape((copies, -1)).T
    return {
        "pi": pi[2 * k + 1, at[10]],
        "A stays": A[2 * k, at[0], at[0]],
        "A taken": A[2 * k + 1, at[2], at[3]],
        "B": B[k, at[0], 0],
        "rate": rate[k, at[0]],
        "rate most": rate.max(axis=1),
        "p": p[k, at[-1]],
        "q": q[2 * k + 1, at[3]],
    }


def gaussian(copies: int) -> dict[str, Any]:
    k, copy, lengths = _copies(copies, [7, 6, 5])
    steps, each = len(copy), (copies, 3)
    x = np.cos(np.arange(steps))
    W = ns.TransitionWeights("W", np.broadcast_to(1 - np.eye(3), (copies, 2, 3, 3)))
    D = pm.Dirichlet("D", np.ones((*each, 4)))
    z = ns.SemiMarkovChain(
        "z", np.ones(3) / 3, None, D, weights_by_age=W, lengths=lengths, group=copy
    )
    mu = pm.MvNormal("mu", [1, -1], SCALE / 4, shape=(*each, 2))
    cov = ns.InverseWishart("cov", 7, 4 * SCALE, shape=(*each, 2, 2))
    tau = pm.Wishart("tau", 6, SCALE / 6, shape=(copies, 2, 2))
    level, slope = pm.Normal("level", 1, 0.5, shape=each), pm.Normal("slope", 0, 0.5, shape=each)
    var = pm.InverseGamma("var", 5, 4, shape=each)
    precision = pm.Gamma("precision", 4, 4, shape=each)
    here, third = (copy, z), (copy[::3], z[::3])
    pm.MvNormal("u", mu[here], cov[here], observed=_data("u", (steps, 2)))
    covariance = pt.linalg.inv(tau)[copy[::3]]
    pm.MvNormal("v", mu[third], covariance, observed=_data("v", (steps // 3, 2)))
    pm.Normal("y", level[here] + slope[here] * x, pt.sqrt(var)[here], observed=_data("y", steps))
    pm.Normal("w", slope[here], tau=precision[here], observed=_data("w", steps))
    at = z.reshape((copies, -1)).T
    return {
        "W young": (W[k, 0, at[0]] * level).sum(axis=1),
        "W old": (W[k, 1, at[0]] * level).sum(axis=1),
        "D first": D[k, at[0], 0],
        "D mean": D[k, at[-1]] @ np.arange(4),
        "mu": mu[k, at[0], 1],
        "cov": cov[k, at[0], 0, 0],
        "cov across": cov[k, at[-1], 0, 1],
        "tau": tau[:, 1, 1],
        "tau across": tau[:, 0, 1],
        "level": level[k, at[0]],
        "slope": slope[k, at[-1]],
        "var": var[k, at[0]],
        "precision": precision[k, at[-1]],
    }


def durations(copies: int) -> dict[str, Any]:
    _, copy, lengths = _copies(copies, [16, 10, 12, 7])
    rate = pm.Gamma("rate", 2, 1, shape=copies)
    shape, scale = (
        pm.Gamma("shape", 6, 4, shape=(2, copies)),
        pm.Gamma("scale", 4, 1.5, shape=copies),
    )
    beta, sigma = pm.Gamma("beta", 4, 6, shape=copies), pm.Gamma("sigma", 4, 6, shape=copies)
    stays = [
        1 + pm.Poisson.dist(rate),
        pm.Weibull.dist(shape[0], scale),
        pm.Gamma.dist(shape[1], beta),
        pm.LogNormal.dist(1.0, sigma),
        pm.Poisson.dist(1.0),
    ]
    entered = np.array([2, 2, 2, 2, 0.5])
    allowed = (1 - np.eye(5)) * entered * (np.arange(5) < 4)[:, None]
    W = ns.TransitionWeights("W", np.broadcast_to(allowed, (copies, 5, 5)))
    pi = pm.Dirichlet("pi", np.broadcast_to(entered, (copies, 5)))
    known = pm.Data("known", np.full(len(copy), -1))
    z = ns.SemiMarkovChain("z", pi, W, stays, lengths=lengths, group=copy, known_states=known)
    mu = pm.Normal("mu", 2.0 * np.arange(5), 0.3, shape=(copies, 5))
    pm.Normal("y", mu[copy, z], observed=_data("y", len(copy)))
    return {
        "pi": pi[:, 1],
        "W": W[:, 0, 1],
        "W absorbed": W[:, 2, 4],
        "Poisson rate": rate,
        "Weibull shape": shape[0],
        "Weibull scale": scale,
        "gamma shape": shape[1],
        "gamma rate": beta,
        "log-normal sigma": sigma,
        "mu": mu[:, 2],
    }


def ongoing(copies: int) -> dict[str, Any]:
    _, copy, lengths = _copies(copies, [2, 4, 6, 8, 10])
    rate, scale = pm.Gamma("rate", 2, 0.7, shape=copies), pm.Gamma("scale", 4, 1.2, shape=copies)
    hazard = pm.Gamma("hazard", 5, 10, shape=copies)
    stays = [pm.Poisson.dist(rate), pm.Weibull.dist(2.0, scale), pm.Exponential.dist(hazard)]
    pi = pm.Dirichlet("pi", np.ones((copies, 3)))
    W = ns.TransitionWeights("W", np.broadcast_to(1 - np.eye(3), (copies, 3, 3)))
    z = ns.SemiMarkovChain("z", pi, W, stays, first_stay="ongoing", lengths=lengths, group=copy)
    events = pm.Gamma("events", [10, 40, 100], 10, shape=(copies, 3))
    pm.Poisson("y", events[copy, z], observed=_data("y", len(copy), int))
    return {
        "pi": pi[:, 0],
        "W": W[:, 1, 0],
        "Poisson rate": rate,
        "Weibull scale": scale,
        "exponential rate": hazard,
        "events": events[:, 1],
    }


def mixed(copies: int) -> dict[str, Any]:
    _, copy, lengths = _copies(copies, [25])
    mean, p = pm.Gamma("mean", 4, 1.5, shape=copies), pm.Beta("p", 4, 6, shape=copies)
    stays = [1 + pm.NegativeBinomial.dist(mu=mean, alpha=3.0), pm.Geometric.dist(p)]
    z = ns.SemiMarkovChain("z", "stationary", 1 - np.eye(2), stays, lengths=lengths, group=copy)
    mu = pm.Normal("mu", [-1.0, 1.0], 0.3, shape=(copies, 2))
    sigma = pm.LogNormal("sigma", -0.2, 0.3, shape=copies)
    pm.Normal("y", mu[copy, z], sigma[copy], observed=_data("y", len(copy)))
    return {"negative binomial mean": mean, "geometric p": p, "mu": mu[:, 0], "sigma": sigma}


def shifted(copies: int) -> dict[str, Any]:
    _, copy, lengths = _copies(copies, [18, 12])
    x = 1.5 * np.sin(np.arange(len(copy)) / 2)
    slope = pm.Normal("slope", 0, 0.7, shape=(copies, 2))
    rate, scale = pm.Gamma("rate", 4, 1.5, shape=copies), pm.Gamma("scale", 6, 1.5, shape=copies)
    stays = [pm.Poisson.dist(rate), pm.Weibull.dist(1.5, scale)]
    pi, shifts = pm.Dirichlet("pi", np.full((copies, 2), 2.0)), slope[copy] * x[:, None]
    z = ns.SemiMarkovChain(
        "z", pi, 1 - np.eye(2), stays, log_odds=shifts, lengths=lengths, group=copy
    )
    heading = pm.VonMises("heading", [3.0, 0.0], 6, shape=(copies, 2))
    pm.VonMises("y", heading[copy, z], 2.0, observed=_data("y", len(copy)))
    return {
        "slope first": slope[:, 0],
        "slope second": slope[:, 1],
        "Poisson rate": rate,
        "Weibull scale": scale,
        "pi": pi[:, 0],
        "heading": pt.sin(heading[:, 0]),
    }


def hierarchy(copies: int) -> dict[str, Any]:
    _, copy, lengths = _copies(copies, [10, 10, 10])
    subject, x = np.arange(len(copy)) // 10 % 3, 2 * np.cos(np.arange(len(copy)))
    A = pm.Dirichlet("A", np.broadcast_to(2 + 4 * np.eye(2), (copies, 2, 2)))
    z = ns.MarkovChain("z", [0.5, 0.5], A, lengths=lengths, group=copy)
    b0, tau = pm.Normal("b0", 0, 0.5, shape=(copies, 2)), pm.HalfNormal("tau", 0.5, shape=copies)
    raw = pm.Normal("raw", shape=(copies, 3, 2))
    b = b0[:, None] + tau[:, None, None] * raw
    mean = pt.constant([-1.0, 1.0])[z] + b[copy, subject, z] * x
    pm.Normal("y", mean, 0.7, observed=_data("y", len(copy)))
    return {
        "b0": b0[:, 0],
        "tau": tau,
        "raw": raw[:, 0, 0],
        "b": b[:, 1, 1],
        "b spread": b[:, :, 0].var(axis=1),
        "A": A[:, 0, 0],
    }


DESIGNS = {
    "paper": Design(paper, "Dirichlet-categorical; Poisson stays; `max_duration`"),
    "counts": Design(
        counts, "`MarkovChain`; multinomial, Poisson, Bernoulli, binomial; `lengths`, `group`", 10
    ),
    "gaussian": Design(
        gaussian,
        "Means, regression, variance, precision, inverse Wishart, Wishart; "
        "a table of stays; `weights_by_age`",
        20,
    ),
    "durations": Design(
        durations,
        "Shifted Poisson, Weibull, gamma and log-normal stays; an absorbing state; `known_states`",
        10,
    ),
    "ongoing": Design(ongoing, "Uncapped Poisson, Weibull and exponential stays; `first_stay`", 20),
    "mixed": Design(
        mixed,
        'NUTS; negative binomial and geometric stays; `initial="stationary"`',
        20,
    ),
    "shifted": Design(shifted, "NUTS; `log_odds` on Poisson and Weibull stays; angles", 20),
    "hierarchy": Design(hierarchy, "NUTS; slopes `b0 + tau * raw`, partly centred in tuning", 20),
}
