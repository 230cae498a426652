"""Redraw missing readings, which every other move has integrated out.

Each `redraw` puts its draw into `values`, and returns its log density given all else, which PyMC's
`lp` includes.
"""

from typing import Any

import numpy as np
import pymc as pm
from pymc.distributions.distribution import PartialObservedRV
from pymc.pytensorf import find_rng_nodes, replace_rng_nodes
from pytensor.graph.basic import Variable

from pymc_nshmm.spec.densities import log_density, with_observed_values
from pymc_nshmm.spec.emissions.channels import Normals, as_normals
from pymc_nshmm.spec.evaluate import Values, compile_values, evaluate, substitute, unnamed_copy
from pymc_nshmm.spec.model_spec import ModelSpec


class MissingChannels:
    """Of a multivariate Normal or a mixture of them, given the channels that were read."""

    def __init__(self, variable: Variable, normals: Normals, spec: ModelSpec) -> None:
        model, (_, mask) = spec.model, variable.owner.inputs
        absent, present = evaluate([mask, model.rvs_to_values[variable.owner.outputs[0]]], {})
        readings = np.zeros(absent.shape)
        readings[~absent] = present
        self.name, self.shape = variable.name, absent.shape
        # With the channels that were read put first, one Cholesky factor conditions on them.
        incomplete = absent.any(axis=-1, keepdims=True)
        rows = [index[:, None] for index in np.nonzero(incomplete)[:-1]]
        order = np.argsort(absent[incomplete[..., 0]], kind="stable")
        self.entries = (*rows, order)
        self.pairs = (*(index[..., None] for index in rows), order[..., None], order[:, None])
        self.readings, self.absent = readings[self.entries], absent[self.entries]
        parameters = with_observed_values(normals, model)
        self.parameters = compile_values(parameters, model.free_RVs, jit=False)

    def redraw(self, values: Values, rng: np.random.Generator) -> float:
        weights, mean, covariance = self.parameters(values)
        # For K components and R incomplete rows: (K, R), (K, R, C) and (K, R, C, C).
        shape, size = self.shape, weights.shape[-1]
        weights = np.broadcast_to(weights[..., None, :], (*shape, size))[self.entries][:, 0].T
        mean = np.moveaxis(np.broadcast_to(mean.mT, (*shape, size))[self.entries], -1, 0)
        covariance = np.broadcast_to(np.moveaxis(covariance, -3, -1), (*shape, shape[-1], size))
        root = np.linalg.cholesky(np.moveaxis(covariance[self.pairs], -1, 0))
        constants = np.log(root.diagonal(0, -2, -1) * np.sqrt(2 * np.pi))

        def whitened(readings: np.ndarray, counted: Any) -> tuple[np.ndarray, np.ndarray]:
            """The standardised errors, and each component's log joint with the counted channels."""
            white = np.linalg.solve(root, (readings - mean)[..., None])[..., 0]
            with np.errstate(divide="ignore"):
                return white, np.log(weights) - (white**2 / 2 + constants).sum(-1, where=counted)

        white, with_read = whitened(np.where(self.absent, mean, self.readings), ~self.absent)
        ranks = with_read + rng.gumbel(size=with_read.shape) if size > 1 else with_read
        chosen = ranks.argmax(axis=0), np.arange(len(self.absent))
        white = white[chosen]
        white[self.absent] = rng.standard_normal(np.count_nonzero(self.absent))
        filled = mean[chosen] + np.matvec(root[chosen], white)
        values[self.name], with_all = filled[self.absent], whitened(filled, True)[1]
        return (np.logaddexp.reduce(with_all) - np.logaddexp.reduce(with_read)).sum()


class MissingReadings:
    """Of any distribution, where they are independent of those that were read."""

    def __init__(self, variable: Variable, spec: ModelSpec) -> None:
        model, self.name = spec.model, variable.name
        inputs = {free: free.type(name=free.name) for free in model.free_RVs}
        draw = substitute(with_observed_values([unnamed_copy(variable)], model), inputs)
        self.inputs = [free.name for free in inputs]
        (draw,) = replace_rng_nodes(draw)
        (density,) = substitute([_conditional_density(variable, spec)], inputs | {variable: draw})
        self.function = pm.compile(list(inputs.values()), [draw, density], on_unused_input="ignore")
        self.generators = find_rng_nodes([draw])

    def redraw(self, values: Values, rng: np.random.Generator) -> float:
        for generator in self.generators:
            generator.set_value(rng, borrow=True)
        values[self.name], density = self.function(*(values[name] for name in self.inputs))
        return float(density)


def _conditional_density(variable: Variable, spec: ModelSpec) -> Variable:
    """The log density of the missing readings given their parameters, as PyMC counts it."""
    node = variable.owner
    if isinstance(node.op, PartialObservedRV) and node.op.ndim_supp:
        # PyMC books the density of every row of vectors, read or not, to the observed part.
        rows = log_density(node.outputs[0], spec.model, ())
        (absent,) = evaluate([node.inputs[1]], {})
        return rows[absent.any(tuple(range(-node.op.ndim_supp, 0))).ravel()].sum()
    return log_density(variable, spec.model, ()).sum()


def imputer(variable: Variable, spec: ModelSpec) -> MissingChannels | MissingReadings:
    """The redraw that suits one of the model's variables of missing readings."""
    node = variable.owner
    if isinstance(node.op, PartialObservedRV) and (normals := as_normals(node.inputs[0])):
        return MissingChannels(variable, normals, spec)
    return MissingReadings(variable, spec)
