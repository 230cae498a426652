"""The log density, draws, cdf and mean of any PyMC distribution, at arrays of parameters."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.moments import mean
from pymc.distributions.shape_utils import change_dist_size
from pymc.exceptions import UndefinedMomentException
from pytensor.graph.basic import Variable
from pytensor.tensor.random.basic import CategoricalRV
from pytensor.tensor.random.op import RandomVariable
from scipy.special import logsumexp

from pymc_nshmm.distributions.inflated import InflatedRV
from pymc_nshmm.spec.emissions.channels import as_normals, each_channel
from pymc_nshmm.spec.emissions.circular import CIRCULAR
from pymc_nshmm.spec.emissions.gaussian import normal_log_density
from pymc_nshmm.spec.evaluate import Values, compile_values

# Less probability than this is rounding error.
NO_MASS = 1e-12
# A mean for which PyMC has no formula is that of this many draws.
SIMULATIONS = 1000


class Distribution:
    """An array of independent readings of one family. Each graph is prepared once.

    Parameters
    ----------
    make : callable
        Turns a dict of symbolic parameters into an unnamed random variable.
    parameters : dict of str to array
        Their values. Every method takes others of the same shapes.
    shape : tuple of int
        That of the readings, to which the parameters broadcast.
    """

    def __init__(
        self,
        make: Callable[[dict[str, Variable]], Variable],
        parameters: Values,
        shape: tuple[int, ...],
    ) -> None:
        inputs = {k: pt.tensor(k, shape=x.shape, dtype=x.dtype) for k, x in parameters.items()}
        variable = make(inputs)
        batch = shape[: len(shape) - variable.owner.op.ndim_supp]
        self._variable, self._inputs = change_dist_size(variable, batch), list(inputs.values())
        self._shape, self._is_discrete = shape, "int" in variable.type.dtype
        self._log_density: Callable[[Values], list[np.ndarray]] | None = None

    def log_density(self, parameters: Values, reading: np.ndarray) -> np.ndarray:
        """The log density of each draw at a reading that broadcasts; NaN is integrated out.

        Only multivariate normals and their mixtures may lack some channels and have others.
        """
        op = self._variable.owner.op
        if self._normals is not None:
            weights, *moments = self._normals(parameters)
            terms = normal_log_density(reading[..., None, :], *moments)
            return terms[..., 0] if terms.shape[-1] == 1 else logsumexp(terms, -1, weights)
        # Given a bare vector, some of PyMC's densities return only the first of a batch.
        reading = np.array(reading, ndmin=self._variable.type.ndim)
        absent = np.isnan(reading)
        if self._log_density is None:
            value = pt.tensor("reading", shape=reading.shape, dtype=self._variable.type.dtype)
            inputs = [*self._inputs, value]
            self._log_density = compile_values([pm.logp(self._variable, value)], inputs, jit=False)
        (density,) = self._log_density(parameters | {"reading": np.where(absent, 0, reading)})
        return np.where(absent.any(axis=tuple(range(-op.ndim_supp, 0))), 0.0, density)

    def sampler(self, rng: np.random.Generator) -> Callable[..., np.ndarray]:
        """Return a function that draws the readings, given the parameters as keywords."""
        options: dict[str, Any] = {"mode": "FAST_COMPILE", "on_unused_input": "ignore"}
        return pm.compile(self._inputs, self._variable, int(rng.integers(2**30)), **options)

    def cdf(self, readings: np.ndarray) -> Callable[[Values], tuple[np.ndarray, ...]]:
        """Return a function of the parameters: the probability below, at and above each reading.

        Each channel of multivariate normals is taken alone. Raises NotImplementedError if PyMC
        has no ``logcdf`` for the family.
        """
        function = compile_values(self._log_below_and_at(readings), self._inputs, jit=False)

        def probabilities(parameters: Values) -> tuple[np.ndarray, ...]:
            log_below, log_at = function(parameters)
            below, at = np.exp(log_below), np.exp(log_at)
            return below, at, np.maximum(-np.expm1(log_below) - at, 0)

        return probabilities

    def on_edges(self, parameters: Values, readings: np.ndarray) -> list[np.ndarray]:
        """Whether each reading is the lowest of a continuous support, and whether the highest.

        An edge that has a probability of its own, as from censoring, does not count.
        """
        if self._is_discrete or self._variable.owner.op.ndim_supp:
            return [np.zeros((1, *readings.shape), bool)] * 2
        lowest, highest = (
            np.isneginf(self.log_density(parameters, np.nextafter(readings, side)))
            for side in (-np.inf, np.inf)
        )
        if not (lowest | highest).any():
            return [lowest, highest]
        below, at, above = self.cdf(readings)(parameters)
        return [lowest & (at < NO_MASS) & (below == 0), highest & (at + above < NO_MASS)]

    def atoms(self, parameters: Values, readings: np.ndarray) -> np.ndarray:
        """Whether each reading is a point that has a probability, in any of the distributions."""
        if self._is_discrete or isinstance(self._variable.owner.op, RandomVariable):
            return np.full(readings.shape, self._is_discrete)
        try:
            at = self.cdf(readings)(parameters)[1]
        except NotImplementedError:
            return np.zeros(readings.shape, bool)
        # Just below a reading, a narrow density has gained more than NO_MASS.
        continuous = np.exp(self.log_density(parameters, readings)) * np.spacing(abs(readings))
        return (at > NO_MASS + 4 * continuous).reshape(-1, *readings.shape).any(axis=0)

    def mean(self, parameters: Values) -> np.ndarray:
        """Each reading's mean: for an angle its direction, for labels (..., K) probabilities."""
        if self._mean is None:
            draw = self.sampler(np.random.default_rng(0))
            return sum(draw(**parameters) for _ in range(SIMULATIONS)) / np.array(SIMULATIONS)
        means = self._mean(parameters)[0]
        return np.broadcast_to(means, self._shape + means.shape[len(self._shape) :])

    @cached_property
    def _mean(self) -> Callable[[Values], list[np.ndarray]] | None:
        try:
            return compile_values([_mean_of(self._variable)], self._inputs, jit=False)
        except NotImplementedError:
            return None

    @cached_property
    def _normals(self) -> Callable[[Values], list[np.ndarray]] | None:
        normals = as_normals(self._variable)
        return None if normals is None else compile_values(normals, self._inputs, jit=False)

    def _log_below_and_at(self, readings: np.ndarray) -> list[Variable]:
        """The graphs of log P(Y < reading) and log P(Y = reading)."""
        variable = each_channel(self._variable)
        op, readings = variable.owner.op, readings.astype(variable.type.dtype)
        if self._is_discrete:
            return [pm.logcdf(variable, readings - 1), pm.logp(variable, readings)]
        up_to = pm.logcdf(variable, readings)
        if isinstance(op, RandomVariable):
            return [up_to, pt.constant(-np.inf)]
        # A composite distribution may have an atom, from censoring or a hurdle.
        below = pm.logcdf(variable, np.nextafter(readings, -np.inf))
        return [below, pt.log(pt.maximum(pt.exp(up_to) - pt.exp(below), 0))]


def _mean_of(variable: Variable) -> Variable:
    """The graph of `Distribution.mean`; NaN if the distribution has none."""
    node = variable.owner
    if isinstance(node.op, InflatedRV):
        base, mass, point = node.op.dist_params(node)
        return mass * point + (1 - mass) * _mean_of(base)
    if isinstance(node.op, CategoricalRV):
        return node.op.dist_params(node)[0]
    if type(node.op) in CIRCULAR:
        direction = node.op.dist_params(node)[0]
        return pt.arctan2(pt.sin(direction), pt.cos(direction))
    try:
        return mean(variable)
    except UndefinedMomentException:
        return pt.constant(np.nan)
