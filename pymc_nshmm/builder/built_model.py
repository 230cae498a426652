"""The class of the models that `build_model` returns."""

from pytensor.graph.basic import Variable

from pymc_nshmm.builder.description import describe
from pymc_nshmm.builder.feedback import fed_back
from pymc_nshmm.spec.evaluate import substitute
from pymc_nshmm.spec.model import Model


class BuiltModel(Model):
    """A `Model` that prints what became of each column, and simulates its own lags."""

    def __repr__(self) -> str:
        return describe(self["z"].tag.built) if "z" in self else super().__repr__()

    def _simulated(self, outputs: list[Variable]) -> list[Variable]:
        """The outputs' graphs, with each autoregression fed by its own simulated readings."""
        built = self["z"].tag.built
        series: dict[Variable, Variable] = {}
        for likelihood in built.recipe.likelihoods:
            if likelihood.lags:
                series |= fed_back(self, likelihood, built.timeline, built.values)
        return substitute(outputs, series)
