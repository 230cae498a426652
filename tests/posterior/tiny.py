"""Tiny models with a trace made by hand, and their answers by enumeration."""

from dataclasses import dataclass, replace

import arviz as az
import numpy as np
import pymc as pm
from scipy import stats

from tests.cases import MIXES, STATES, STEPS, make_case
from tests.oracle import Oracle

FEW_MIXES = [mix for mix in MIXES if len(mix) != 2] + [
    ("ongoing", "by_age"),
    ("ongoing", "uncapped"),
    ("group", "markov"),
    ("absorbing", "markov"),
]
MEANS = np.array([[-1.0, 0.0, 1.0], [-0.7, 0.3, 1.5]])


def trace(**draws):
    """One chain."""
    return az.from_dict({"posterior": {k: np.asarray(v)[None] for k, v in draws.items()}})


def table_of(y, means):
    return np.nan_to_num(stats.norm.logpdf(np.asarray(y)[:, None], means))


@dataclass
class Tiny:
    model: pm.Model
    idata: object
    oracle: Oracle
    y: np.ndarray

    @property
    def tables(self):
        return [table_of(self.y, means) for means in MEANS]

    @property
    def ends(self):
        return np.cumsum(self.oracle.lengths or [STEPS])

    def posterior(self):
        paths = self.oracle.posterior(self.tables[0])[0]
        return paths, np.mean([self.oracle.posterior(t)[1] for t in self.tables], axis=0)

    def onward(self, sequence, groups):
        """The paths of one sequence continued by a step per group, and their probabilities."""
        own = slice([0, *self.ends][sequence], self.ends[sequence])
        group = None if self.oracle.group is None else np.r_[self.oracle.group[own], groups]
        oracle = replace(self.oracle, lengths=None, group=group, known=self.oracle.known[own])
        blank = np.zeros((len(groups), STATES))
        results = [oracle.posterior(np.vstack([t[own], blank])) for t in self.tables]
        return results[0][0], np.mean([weights for _, weights in results], axis=0)


def tiny(mix=(), seed=0):
    kind, arguments, oracle = make_case(mix, seed)
    y = np.random.default_rng(seed).normal(size=STEPS)
    with pm.Model() as model:
        mu = pm.Normal("mu", shape=STATES)
        pm.Normal("y", mu[kind("z", **arguments)], observed=y)
    return Tiny(model, trace(mu=MEANS), oracle, y)


def prior_trace(model, draws=3):
    """Prior draws of the parameters, standing in for a posterior."""
    names = [v.name for v in model.free_RVs if v.name != "z" and "unobserved" not in v.name]
    values = pm.draw([model[name] for name in names], draws, random_seed=0, mode="FAST_COMPILE")
    return az.from_dict(
        {"posterior": {name: x[None] for name, x in zip(names, values, strict=True)}},
        coords={name: list(labels) for name, labels in model.coords.items()},
        dims={name: list(model.named_vars_to_dims[name]) for name in names},
    )
