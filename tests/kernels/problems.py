"""Chains on long series, each in the kernels' form and in the reference's."""

from typing import NamedTuple

import numpy as np
from scipy import stats

from pymc_nshmm.kernels import reference
from pymc_nshmm.kernels.fast import tails
from pymc_nshmm.kernels.fast.forward import forward
from pymc_nshmm.kernels.fast.messages import DONE, new_messages
from pymc_nshmm.kernels.fast.parameters import NO_CAP, Parameters
from pymc_nshmm.kernels.fast.pruning import NEGLIGIBLE
from pymc_nshmm.kernels.fast.window import FIRST_WIDTH
from tests.oracle import log, table

# From a family's row of parameters to scipy's distribution.
SCIPY = {
    tails.POISSON: lambda mean, _: stats.poisson(mean),
    tails.NEGATIVE_BINOMIAL: lambda mean, size: stats.nbinom(size, size / (size + mean)),
    tails.WEIBULL: lambda shape, scale: stats.weibull_min(shape, scale=scale),
    tails.GAMMA: lambda shape, scale: stats.gamma(shape, scale=scale),
    tails.LOG_NORMAL: lambda mu, sigma: stats.lognorm(sigma, scale=np.exp(mu)),
}


class Problem(NamedTuple):
    p: Parameters
    chain: reference.LogChain
    log_emissions: np.ndarray

    def forward(self, negligible=NEGLIGIBLE, predict=False):
        """The tuned pass's tables and messages."""
        p, m = self.p, new_messages(self.p, predict)
        sequences = len(p.bounds) - 1
        status, tables = forward(p, self.log_emissions, m, 0, sequences, FIRST_WIDTH, negligible)
        assert status == DONE
        return tables, m


def make_problem(
    family=tails.POISSON,
    row=(12, 0),
    *,
    shift=0,
    minimum=1,
    states=3,
    lengths=(300,),
    groups=1,
    ages=1,
    cap=NO_CAP,
    ongoing=False,
    absorbing=False,
    markov=False,
    cyclic=False,
    noise=1.0,
):
    """Each state and group has the parameters `row`, perturbed; `noise` scales the readings."""
    rng, steps = np.random.default_rng(0), sum(lengths)
    initial = rng.dirichlet(np.ones(states), groups)
    weights = rng.gamma(2, size=(groups, ages, states, states))
    weights *= 1 + np.eye(states) * (30 if markov else -1)
    if cyclic:
        weights *= np.eye(states) + np.roll(np.eye(states), 1, axis=1)
    weights /= weights.sum(axis=-1, keepdims=True)
    if absorbing:
        weights[:, :, -1] = 0
    durations = np.multiply(row, rng.uniform(0.8, 1.2, (groups, states, len(row))))
    if markov:
        family, cap, durations, log_durations = tails.TABLE, 1, np.ones((1, states, 1)), None
    elif family == tails.TABLE:
        durations /= durations.sum(axis=-1, keepdims=True)
        cap, log_durations = len(row), log(durations)
    else:
        width = min(cap, 4000)  # past which the uncapped stays of these tests have no mass
        log_durations = np.array(
            [[table(SCIPY[family](*own), width, shift) for own in rows] for rows in durations]
        )
    minima = np.broadcast_to(minimum, states)
    if minima.max() > 1:
        log_durations[:, np.arange(1, log_durations.shape[2] + 1) < minima[:, None]] = -np.inf
    group, bounds = rng.integers(groups, size=steps), np.cumsum([0, *lengths])
    families = np.array([[family, shift, 0, least] for least in minima])
    log_emissions = noise * rng.normal(size=(steps, states))
    log_emissions[-25, 0] = -np.inf
    return Problem(
        Parameters(
            initial,
            weights,
            durations,
            group,
            bounds,
            families,
            cap,
            ongoing,
            markov,
            np.empty((0, states, 1)),
        ),
        reference.log_chain(initial, weights, log_durations, list(lengths), group, ongoing),
        log_emissions,
    )
