"""Redraw missing readings, which every other move has integrated out.

Each `redraw` puts its draw into `values`, and returns its log density given all else, which PyMC's
`lp` includes.
"""

import numpy as np
import pymc as pm
from pymc.distributions.distribution import PartialObservedRV
from pymc.pytensorf import find_rng_nodes, replace_rng_nodes
from pytensor.graph.basic import Variable

from pymc_nshmm.spec.densities import log_density, with_observed_values
from pymc_nshmm.spec.evaluate import Values, compile_values, evaluate, substitute, unnamed_copy
from pymc_nshmm.spec.model_spec import ModelSpec


class MissingChannels:
    """Of a multivariate Normal, given the channels that were read."""

    def __init__(self, variable: Variable, spec: ModelSpec) -> None:
        model, (whole, mask) = spec.model, variable.owner.inputs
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
        parameters = with_observed_values(whole.owner.op.dist_params(whole.owner), model)
        self.parameters = compile_values(parameters, model.free_RVs, jit=False)

    def redraw(self, values: Values, rng: np.random.Generator) -> float:
        mean, covariance = self.parameters(values)
        mean = np.broadcast_to(mean, self.shape)[self.entries]
        covariance = np.broadcast_to(covariance, self.shape + self.shape[-1:])[self.pairs]
        root = np.linalg.cholesky(covariance)
        errors = np.where(self.absent, 0, self.readings - mean)
        white = np.linalg.solve(root, errors[..., None])[..., 0]
        white[self.absent] = noise = rng.standard_normal(np.count_nonzero(self.absent))
        values[self.name] = (mean + np.matvec(root, white))[self.absent]
        scales = root.diagonal(0, 1, 2)[self.absent]
        return -noise.dot(noise) / 2 - np.log(scales * np.sqrt(2 * np.pi)).sum()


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
    if isinstance(node.op, PartialObservedRV) and isinstance(node.inputs[0].owner.op, pm.MvNormal):
        return MissingChannels(variable, spec)
    return MissingReadings(variable, spec)
