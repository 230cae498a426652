"""The log density, draws and cdf of any PyMC distribution, at arrays of parameters."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size
from pytensor.graph.basic import Variable
from pytensor.tensor.random.basic import MvNormalRV
from pytensor.tensor.random.op import RandomVariable

from pymc_nshmm.spec.emissions.gaussian import normal_log_density
from pymc_nshmm.spec.evaluate import Values, compile_values

# Less probability than this is rounding error.
NO_MASS = 1e-12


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
        self._is_discrete = "int" in variable.type.dtype
        self._log_density: Callable[[Values], list[np.ndarray]] | None = None

    def log_density(self, parameters: Values, reading: np.ndarray) -> np.ndarray:
        """The log density of each draw at a reading that broadcasts; NaN is integrated out.

        Only a multivariate normal may lack some channels of a draw and have others.
        """
        op = self._variable.owner.op
        if isinstance(op, MvNormalRV):
            return normal_log_density(reading, *self._mean_and_covariance(parameters))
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

        Each channel of a multivariate normal is taken alone. Raises NotImplementedError if PyMC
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

    @cached_property
    def _mean_and_covariance(self) -> Callable[[Values], list[np.ndarray]]:
        node = self._variable.owner
        return compile_values(node.op.dist_params(node), self._inputs, jit=False)

    def _log_below_and_at(self, readings: np.ndarray) -> list[Variable]:
        """The graphs of log P(Y < reading) and log P(Y = reading)."""
        variable, op = self._variable, self._variable.owner.op
        readings = readings.astype(variable.type.dtype)
        if isinstance(op, MvNormalRV):
            mean, covariance = op.dist_params(variable.owner)
            variable = pm.Normal.dist(mean, pt.sqrt(pt.diagonal(covariance, 0, -2, -1)))
        if self._is_discrete:
            return [pm.logcdf(variable, readings - 1), pm.logp(variable, readings)]
        up_to = pm.logcdf(variable, readings)
        if isinstance(op, RandomVariable):
            return [up_to, pt.constant(-np.inf)]
        # A composite distribution may have an atom, from censoring or a hurdle.
        below = pm.logcdf(variable, np.nextafter(readings, -np.inf))
        return [below, pt.log(pt.maximum(pt.exp(up_to) - pt.exp(below), 0))]
