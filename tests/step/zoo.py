"""Small models written as users write them, each with the variables that have an exact update."""

import warnings
from typing import NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.exceptions import ImputationWarning
from pytensor.gradient import zero_grad

import pymc_nshmm as ns

T, N = 12, 3
rng = np.random.default_rng(0)
Y, X, Y2 = rng.normal(size=T), rng.normal(size=(T, 2)), rng.normal(size=(T, 2))
SYMBOLS, COUNTS, GROUP = rng.integers(4, size=T), rng.poisson(3, T), np.arange(T) // 2 % 2
TALLIES = rng.multinomial(COUNTS + 1, [0.2, 0.3, 0.5])
UNIFORM, EVEN = np.full(N, 1 / N), (1 - np.eye(N)) / 2
SCALE = np.array([[2.0, 0.5], [0.5, 1.0]])
ORDERED = pm.distributions.transforms.ordered


class Case(NamedTuple):
    write: object
    claimed: set
    recognised: bool

    def model(self):
        with warnings.catch_warnings(), pm.Model() as model:
            warnings.simplefilter("ignore", ImputationWarning)
            built = self.write()
        return built if isinstance(built, pm.Model) else model


CASES = {}


def add(name, claimed, write, recognised=True):
    CASES[name] = Case(write, {"z", *claimed.split()}, recognised)


def case(claimed, recognised=True):
    return lambda write: add(write.__name__, claimed, write, recognised)


def path(initial=UNIFORM, weights=EVEN, durations=None, **arguments):
    durations = pm.Poisson.dist([2.0, 3.0, 4.0]) if durations is None else durations
    return ns.SemiMarkovChain("z", initial, weights, durations, **{"shape": T} | arguments)


def normal(name="mu", shape=N, **arguments):
    return pm.Normal(name, 0.5, 2, shape=shape, **arguments)


def gamma(name, shape=N):
    return pm.Gamma(name, 3, 2, shape=shape)


def variance(shape=N):
    return pm.InverseGamma("var", 3, 2, shape=shape)


def covariance(shape=(N, 2, 2)):
    return ns.InverseWishart("cov", 5, SCALE, shape=shape)


def dirichlet(name, *shape):
    return pm.Dirichlet(name, np.broadcast_to(1.0 + np.arange(shape[-1]), shape))


def weights(*leading):
    return ns.TransitionWeights("W", np.broadcast_to(3 * EVEN, (*leading, N, N)))


def holes(data, *places):
    data = data.astype(float)
    for place in places:
        data[place] = np.nan
    return data


def reading(name, claimed, write, recognised=True):
    """A likelihood on a chain with fixed parameters."""
    add(name, claimed, lambda: write(path()), recognised)


def mean(name, claimed, write, data=Y, recognised=True):
    reading(name, claimed, lambda z: pm.Normal("y", write(z), 0.7, observed=data), recognised)


def spread(name, claimed, write, recognised=True):
    def likelihood(z):
        pm.Normal("y", normal()[z], observed=Y, **write(z))

    reading(name, claimed, likelihood, recognised)


def vectors(name, claimed, write, data=Y2, recognised=True):
    def likelihood(z):
        pm.MvNormal("y", normal(shape=(N, 2))[z], observed=data, **write(z))

    reading(name, claimed, likelihood, recognised)


def chain(name, claimed, write):
    """A chain under a likelihood with fixed parameters."""
    add(name, claimed, lambda: pm.Normal("y", pt.arange(3.0)[write()], observed=Y))


def stays(name, claimed, write, **arguments):
    chain(name, claimed, lambda: path(durations=write(), **arguments))


def symbols(z, data=SYMBOLS):
    pm.Categorical("y", dirichlet("B", N, 4)[z], observed=data)


def counts(z, data=COUNTS):
    pm.Poisson("y", gamma("rate")[z], observed=data)


def tallies(z, data=TALLIES):
    pm.Multinomial("y", COUNTS + 1, dirichlet("B", N, 3)[z], observed=data)


def chance(z):
    return pm.Beta("p", 2, 3, shape=N)[z]


reading("categorical", "B", symbols)
reading("multinomial", "B", tallies)
reading("poisson", "rate", counts)
reading("bernoulli", "p", lambda z: pm.Bernoulli("y", chance(z), observed=COUNTS % 2))
reading("binomial", "p", lambda z: pm.Binomial("y", COUNTS + 3, chance(z), observed=SYMBOLS))
reading("missing_symbols", "B y_unobserved", lambda z: symbols(z, holes(SYMBOLS, 0, 5)))
reading("missing_counts", "rate y_unobserved", lambda z: counts(z, holes(COUNTS, 3, -1)))
reading("missing_tallies", "B y_unobserved", lambda z: tallies(z, holes(TALLIES, 3)))

spread("root_then_pick", "mu var", lambda z: {"sigma": pt.sqrt(variance())[z]})
spread("pick_then_root", "mu var", lambda z: {"sigma": pt.sqrt(variance()[z])})
spread("half_power", "mu var", lambda z: {"sigma": variance()[z] ** 0.5})
spread("precision", "mu tau", lambda z: {"tau": gamma("tau")[z]})
spread("inverse_variance", "mu var", lambda z: {"tau": 1 / variance()[z]})
spread("inverse_root", "mu tau", lambda z: {"sigma": 1 / pt.sqrt(gamma("tau"))[z]})
spread("shared_variance", "mu var", lambda z: {"sigma": pt.sqrt(variance(()))})
spread("variance_by_group", "mu var", lambda z: {"sigma": pt.sqrt(variance((2, N)))[GROUP, z]})
spread("inverse_gamma_on_sigma", "mu", lambda z: {"sigma": variance()[z]})
spread("gamma_on_variance", "mu", lambda z: {"sigma": pt.sqrt(gamma("var"))[z]})
spread("half_normal_sigma", "mu", lambda z: {"sigma": pm.HalfNormal("sigma", shape=N)[z]})
spread("signed_sigma", "", lambda z: {"sigma": abs(normal("sigma"))[z]}, False)
spread("floor_on_variance", "", lambda z: {"sigma": pt.sqrt(variance() + 0.1)[z]}, False)

vectors("covariance", "mu cov", lambda z: {"cov": covariance()[z]})
vectors("shared_covariance", "mu cov", lambda z: {"cov": covariance((2, 2))})
vectors("wishart", "mu tau", lambda z: {"tau": pm.Wishart("tau", 4, SCALE)})
vectors("wisharts", "mu tau", lambda z: {"tau": pm.Wishart("tau", 4, SCALE, shape=(N, 2, 2))[z]})
vectors("wishart_on_cov", "mu", lambda z: {"cov": pm.Wishart("cov", 4, SCALE, shape=(N, 2, 2))[z]})
vectors("scaled_covariance", "", lambda z: {"cov": 2 * covariance()[z]}, recognised=False)
vectors(
    "missing_channels",
    "mu cov y_unobserved",
    lambda z: {"cov": covariance()[z]},
    holes(Y2, (0, 1), 4, (7, 0)),
)

mean("missing_steps", "mu y_unobserved", lambda z: normal()[z], holes(Y, 0, 4, 5))
mean("missing_cells", "mu y_unobserved", lambda z: normal(shape=(N, 2))[z], holes(Y2, (0, 1), 4))
mean("channels", "mu", lambda z: normal(shape=(N, 2))[z], Y2)
mean("channels_first", "mu", lambda z: normal(shape=(2, N))[:, z], Y2.T)
mean("channels_share_a_mean", "mu", lambda z: normal()[z, None], Y2)
mean("mean_by_group", "mu", lambda z: normal(shape=(2, N))[GROUP, z])
mean("stacked_means", "a b", lambda z: pt.stack([normal("a", ()), 0, normal("b", ())])[z])
mean("integer_baseline", "mu", lambda z: pt.concatenate([[1], normal(shape=2)])[z])
mean("single_baseline", "mu", lambda z: pt.concatenate([np.ones(1, "f4"), normal(shape=2)])[z])
mean("tied_means", "mu", lambda z: normal(shape=2)[[0, 1, 0]][z])
mean("switched_means", "a b", lambda z: pt.where(pt.eq(z, 1), normal("a", ()), normal("b", ())))
mean("mean_linear_in_state", "a b", lambda z: normal("a", ()) + normal("b", ()) * z)
mean("offset", "mu", lambda z: normal()[z] + X[:, 0] - 3)
mean("lag", "mu phi", lambda z: normal()[z[1:]] + normal("phi")[z[1:]] * Y[:-1], Y[1:])
mean("lag_sliced_late", "mu phi", lambda z: normal()[z][1:] + normal("phi", ()) * Y[:-1], Y[1:])
mean("product_and_sum", "beta", lambda z: (normal("beta", (N, 2))[z] * X).sum(axis=-1))
mean("einsum", "beta", lambda z: pt.einsum("tk,tk->t", X, normal("beta", (N, 2))[z]))
mean("dot_then_pick", "beta", lambda z: (X @ normal("beta", (2, N)))[np.arange(T), z])
mean("shared_slopes", "mu beta", lambda z: normal()[z] + pt.dot(X, normal("beta", 2)))
mean("equal_columns", "a b", lambda z: normal("a")[z] * X[:, 0] - normal("b")[z] / 2 * X[:, 0])
mean("non_centred", "mu", lambda z: normal()[z] + (gamma("s", ()) * normal("u", 2))[GROUP])
mean("bilinear", "", lambda z: normal("a")[z] * normal("b")[z], recognised=False)
mean("product_of_terms", "", lambda z: (normal(shape=(N, 2))[z] * X).prod(-1), recognised=False)
mean("gradient_cut", "", lambda z: zero_grad(normal())[z] * X[:, 0])
mean("repeated_slopes", "mu", lambda z: pt.repeat(normal(shape=2), [2, 1])[z] * X[:, 0])
mean("split_means", "mu", lambda z: pt.split(normal(shape=5), [2, 3], n_splits=2)[1][z])
mean("bilinear_then_picked", "", lambda z: (normal("a") * normal("b"))[z])
mean("squared", "", lambda z: (normal() ** 2)[z])
mean("ordered", "", lambda z: normal(transform=ORDERED, initval=[-1, 0, 1])[z])
mean("truncated_prior", "", lambda z: pm.TruncatedNormal("mu", 0, 1, lower=-1, shape=N)[z])
mean("hierarchy", "mu", lambda z: pm.Normal("mu", normal("top", ()), gamma("s", ()), shape=N)[z])
mean("correlated_prior", "mu", lambda z: pm.MvNormal("mu", [1, 2], SCALE, shape=(N, 2))[z], Y2)
mean("named_mean", "mu", lambda z: pm.Deterministic("level", pm.Deterministic("m", normal())[z]))

chain("weights_and_initial", "pi W", lambda: path(dirichlet("pi", N), weights()))
chain("grouped", "pi W", lambda: path(dirichlet("pi", 2, N), weights(2), group=GROUP))
chain("by_age", "W", lambda: path(weights=None, weights_by_age=weights(3)))
chain("stationary", "", lambda: path("stationary", weights(), pm.Poisson.dist(gamma("eps"))))
chain("markov", "A", lambda: ns.MarkovChain("z", UNIFORM, dirichlet("A", N, N), shape=T))
chain(
    "stationary_hmm", "", lambda: ns.MarkovChain("z", "stationary", dirichlet("A", N, N), shape=T)
)
chain(
    "ongoing_by_age",
    "pi",
    lambda: path(dirichlet("pi", N), None, weights_by_age=weights(3), first_stay="ongoing"),
)
chain(
    "absorbing",
    "W eps",
    lambda: path(
        weights=ns.TransitionWeights("W", [[0, 1, 2], [1, 0, 1], [0, 0, 0]]),
        durations=pm.Poisson.dist(gamma("eps")),
    ),
)

stays("table", "D", lambda: dirichlet("D", N, 6))
stays("shared_table", "D", lambda: [dirichlet("D", 6)] * N)
stays("capped_table", "", lambda: dirichlet("D", N, 6), max_duration=4)
stays("ongoing_table", "", lambda: dirichlet("D", N, 6), first_stay="ongoing")
stays("ongoing_rate", "eps", lambda: pm.Poisson.dist(gamma("eps")), first_stay="ongoing")
stays("shared_rate", "eps", lambda: 1 + pm.Poisson.dist(gamma("eps", ())), lengths=[5, 7])
stays("scaled_rate", "", lambda: pm.Poisson.dist(2 * gamma("eps")))
stays("gamma_stays", "a b", lambda: pm.Gamma.dist(gamma("a"), gamma("b")))
stays("weibull_stays", "a b", lambda: pm.Weibull.dist(gamma("a", ()), gamma("b")))
stays("log_normal_stays", "s", lambda: pm.LogNormal.dist(normal(), gamma("s")))
stays("folded_rate", "", lambda: pm.Poisson.dist(abs(pm.Normal("eps", -3, shape=N))))
stays("root_of_square", "", lambda: pm.Poisson.dist(pt.sqrt(pm.Normal("eps", -3, shape=N) ** 2)))
stays("known_rate", "eps", lambda: pm.Poisson.dist(pt.concatenate([[4], gamma("eps", 2)])))


@case("pi W eps B")
def paper():
    eps = pm.Poisson.dist(gamma("eps"))
    symbols(path(dirichlet("pi", N), weights(), eps, max_duration=8))


@case("pi A mu cov")
def fox_gaussian():
    z = ns.MarkovChain("z", dirichlet("pi", N), dirichlet("A", N, N), lengths=[5, 7])
    pm.MvNormal("y", normal(shape=(N, 2))[z], covariance()[z], observed=Y2)


@case("pi A B")
def fox_multinomial():
    tallies(ns.MarkovChain("z", dirichlet("pi", N), dirichlet("A", N, N), shape=T))


@case("mu A cov")
def vector_autoregression():
    z = path()[1:]
    level = normal(shape=(N, 2))[z] + (normal("A", (N, 2, 2))[z] @ Y2[:-1, :, None])[..., 0]
    pm.MvNormal("y", level, covariance()[z], observed=Y2[1:])


@case("pi W eps B")
def two_states():
    W = ns.TransitionWeights("W", 1 - np.eye(2))
    z = path(dirichlet("pi", 2), W, pm.Poisson.dist(gamma("eps", 2)))
    pm.Categorical("y", dirichlet("B", 2, 4)[z], observed=SYMBOLS)


@case("W eps mu")
def one_state():
    z = path([1.0], ns.TransitionWeights("W", [[0]]), pm.Poisson.dist(gamma("eps", 1)))
    pm.Normal("y", normal(shape=1)[z], observed=Y)


@case("mu var rate")
def several_observed():
    z, mu, sigma = path(), normal(), pt.sqrt(variance())
    pm.Normal("first", mu[z], sigma[z], observed=Y)
    pm.Normal("second", 2 * mu[z], sigma[0], observed=X[:, 0])
    counts(z)


@case("mu beta")
def data_and_dims():
    pm.modelcontext(None).add_coords({"time": range(T), "state": list("abc")})
    z, x = path(shape=None, dims="time"), pm.Data("x", X[:, 0], dims="time")
    mu = pm.Normal("mu", pm.Data("centre", 1.0), dims="state")
    level = mu[z] + normal("beta")[z] * x
    pm.Normal("y", level, observed=pm.Data("readings", Y, dims="time"), dims="time")


@case("B")
def learnt_concentration():
    B = pm.Dirichlet("B", gamma("alpha", ()) * np.ones((N, 4)))
    pm.Categorical("y", B[path()], observed=SYMBOLS)


@case("var")
def in_a_potential():
    z, mu = path(), normal()
    pm.Normal("y", mu[z], pt.sqrt(variance())[z], observed=Y)
    pm.Potential("apart", -(pm.Deterministic("gap", mu[0] - mu[1]) ** 2))


@case("mu")
def in_another_prior():
    z, sigma = path(), pt.sqrt(variance())
    pm.Normal("y", pm.Normal("mu", 0, sigma)[z], sigma[z], observed=Y)


@case("")
def in_another_likelihood():
    rate = gamma("rate")
    pm.Poisson("y", rate[path()], observed=COUNTS)
    pm.Exponential("wait", rate[0], observed=[0.3, 1.2])


@case("w_unobserved")
def in_a_likelihood_with_missing_channels():
    z, mu = path(), normal()
    pm.Normal("y", mu[z], observed=Y)
    pm.MvNormal("w", pt.exp(mu)[z, None], SCALE, observed=holes(Y2, (0, 1)))


@case("")
def in_chain_and_likelihood():
    rate = gamma("rate")
    pm.Poisson("y", rate[path(durations=pm.Poisson.dist(rate))], observed=COUNTS)


@case("")
def mean_and_variance():
    z, level = path(), variance()
    pm.Normal("y", level[z], pt.sqrt(level)[z], observed=Y)


@case("")
def linear_and_not():
    z, mu = path(), normal()
    pm.Normal("y", mu[z] + pt.exp(mu)[z], observed=Y)


@case("rate y_unobserved", recognised=False)
def missing_and_transformed():
    z = path()
    pm.Gamma("y", 2, gamma("beta")[z], observed=holes(np.exp(Y), 2, 3))
    pm.Poisson("n", gamma("rate")[z], observed=COUNTS)


@case("", recognised=False)
def missing_and_used_again():
    y = pm.Normal("y", normal()[path()], observed=holes(Y, 2))
    pm.Normal("w", y, observed=X[:, 0])


@case("", recognised=False)
def latent_per_step():
    pm.Poisson("y", pt.exp(pm.Normal("level", normal()[path()])), observed=COUNTS)
