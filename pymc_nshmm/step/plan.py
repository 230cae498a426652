"""What the step method can do for a model."""

from pytensor.graph.basic import Variable

from pymc_nshmm.distributions.transition_weights import WeightsTransform
from pymc_nshmm.spec.dependence import value_parents
from pymc_nshmm.spec.model_spec import ModelSpec
from pymc_nshmm.step.chain_site import ChainSite
from pymc_nshmm.step.updates.conjugate import Conjugate, find_conjugates, find_uses
from pymc_nshmm.step.updates.means import Means, is_normal_mean

type Update = Conjugate | Means


class Plan:
    """A model's reading, and an exact update for each variable that has one."""

    def __init__(self, spec: ModelSpec) -> None:
        self.spec = spec
        self.example = example = spec.example_values()
        self.likelihood = spec.likelihood
        self.chain = ChainSite(spec, example)
        self.uses = {
            variable: uses
            for variable in spec.model.free_RVs
            if variable.dtype == "float64" and (uses := find_uses(variable, spec, self.chain))
        }
        self.conjugates = list(find_conjugates(self.uses, spec, example))
        self.means = [v for v, uses in self.uses.items() if is_normal_mean(v, uses, spec.model)]
        self.conjugate_variables = self.means + [rule.variables[0] for rule in self.conjugates]
        # Such as the weights of two states. NUTS cannot take a vector of length zero.
        self.determined = [
            variable
            for variable, transform in spec.model.rvs_to_transforms.items()
            if isinstance(transform, WeightsTransform) and not len(transform.free)
        ]
        self.chain_parents = value_parents(spec.chain_inputs)

    @property
    def variables(self) -> list[Variable]:
        return [
            self.spec.path,
            *self.conjugate_variables,
            *self.spec.missing,
            *self.determined,
        ]

    def updates(self, variables: list[Variable]) -> list[Update]:
        means = {variable: self.uses[variable] for variable in self.means if variable in variables}
        others: list[Update] = [rule for rule in self.conjugates if rule.variables[0] in variables]
        return [Means(means, self.spec, self.example), *others] if means else others
