"""Redraw missing readings, which every other move has integrated out."""

import numpy as np
import pymc as pm
from pymc.distributions.distribution import PartialObservedRV
from pymc.pytensorf import find_rng_nodes, replace_rng_nodes
from pytensor.graph.basic import Variable

from pymc_nshmm.graph.densities import with_data
from pymc_nshmm.graph.evaluate import Values, compile_values, evaluate, substitute, unnamed_copy
from pymc_nshmm.graph.gaussian import complete_residuals
from pymc_nshmm.graph.reading import Reading


class MissingChannels:
    """Of a multivariate Normal, given the channels that were read."""

    def __init__(self, variable: Variable, reading: Reading) -> None:
        model, (whole, mask) = reading.model, variable.owner.inputs
        absent, present = evaluate([mask, model.rvs_to_values[variable.owner.outputs[0]]], {})
        readings = np.zeros(absent.shape)
        readings[~absent] = present
        self.name, self.shape, self.rows = variable.name, absent.shape, absent.any(axis=-1)
        self.readings, self.absent = readings[self.rows], absent[self.rows]
        parameters = with_data(whole.owner.op.dist_params(whole.owner), model)
        self.parameters = compile_values(parameters, model.free_RVs, jit=False)

    def redraw(self, values: Values, rng: np.random.Generator) -> None:
        mean, covariance = self.parameters(values)
        mean = np.broadcast_to(mean, self.shape)[self.rows]
        covariance = np.broadcast_to(covariance, self.shape + self.shape[-1:])[self.rows]
        errors = complete_residuals(self.readings - mean, self.absent, covariance, rng)
        values[self.name] = (mean + errors)[self.absent]


class MissingReadings:
    """Of any distribution, where they are independent of those that were read."""

    def __init__(self, variable: Variable, reading: Reading) -> None:
        model, self.name = reading.model, variable.name
        inputs = {free: free.type(name=free.name) for free in model.free_RVs}
        draw = substitute(with_data([unnamed_copy(variable)], model), inputs)
        self.inputs = [free.name for free in inputs]
        (draw,) = replace_rng_nodes(draw)
        self.function = pm.compile(list(inputs.values()), draw, on_unused_input="ignore")
        self.generators = find_rng_nodes([draw])

    def redraw(self, values: Values, rng: np.random.Generator) -> None:
        for generator in self.generators:
            generator.set_value(rng, borrow=True)
        values[self.name] = self.function(*(values[name] for name in self.inputs))


def imputer(variable: Variable, reading: Reading) -> MissingChannels | MissingReadings:
    node = variable.owner
    if isinstance(node.op, PartialObservedRV) and isinstance(node.inputs[0].owner.op, pm.MvNormal):
        return MissingChannels(variable, reading)
    return MissingReadings(variable, reading)
