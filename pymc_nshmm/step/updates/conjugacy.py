"""Find the variables that have an exact update given the path."""

from collections.abc import Collection

import numpy as np
from pytensor.graph.basic import Variable

from pymc_nshmm.distributions.transition_weights import WeightsTransform
from pymc_nshmm.spec.dependence import density_parents
from pymc_nshmm.spec.hierarchy import find_hierarchy
from pymc_nshmm.spec.model_spec import ModelSpec
from pymc_nshmm.step.chain_term import ChainTerm
from pymc_nshmm.step.updates.conjugate import ConjugateUpdate, DurationUpdate
from pymc_nshmm.step.updates.hierarchy import HierarchyUpdate
from pymc_nshmm.step.updates.means import MeansUpdate, is_normal_mean
from pymc_nshmm.step.updates.priors import find_prior
from pymc_nshmm.step.updates.units import unit_updates
from pymc_nshmm.step.updates.update import Update, Use


class Conjugacy:
    """Which of a model's variables the step method can sample. Finding out compiles nothing.

    Attributes
    ----------
    example : Values
        A point in the support of every free variable.
    variables : list of Variable
        The parameters that have an exact update.
    hierarchy : HierarchyUpdate or None
        The update of the hierarchical Dirichlet process, if the model has one.
    determined : list of Variable
        Those with no freedom, such as the weights of two states, which NUTS cannot take.
    claimed : list of Variable
        Both of those, the path, and the missing readings.
    """

    def __init__(self, spec: ModelSpec) -> None:
        self.spec, self.example = spec, spec.example_values()
        self.likelihood = spec.likelihood
        self.chain_term = ChainTerm(spec, self.example)
        self._means: dict[Variable, list[Use]] = {}
        self._single: dict[Variable, Update] = {}
        self.hierarchy = self._hierarchy_update()
        joint = self.hierarchy.variables if self.hierarchy else []
        for variable in spec.model.free_RVs:
            if variable in joint or not (uses := self._uses(variable)):
                continue
            if is_normal_mean(variable, uses, spec.model):
                self._means[variable] = uses
            elif (update := self._find_update(variable, uses)) is not None:
                self._single[variable] = update
        self._units = list(unit_updates(spec, self.chain_term, self._means, self.example))
        of_units = [variable for update in self._units for variable in update.variables]
        self.variables = [*self._means, *self._single, *joint, *of_units]
        self.determined = [
            variable
            for variable, transform in spec.model.rvs_to_transforms.items()
            if isinstance(transform, WeightsTransform) and len(transform.free) == 0
        ]
        self.claimed = [spec.path, *self.variables, *spec.missing, *self.determined]

    def updates(self, variables: Collection[Variable]) -> list[Update]:
        """The updates of those of `variables` that have one. All means are drawn together."""
        updates = [update for variable, update in self._single.items() if variable in variables]
        if means := {v: uses for v, uses in self._means.items() if v in variables}:
            updates.insert(0, MeansUpdate(means, self.spec, self.example))
        if self.hierarchy and any(variable in variables for variable in self.hierarchy.variables):
            updates.append(self.hierarchy)
        of_units = [update.among(variables) for update in self._units]
        return updates + [update for update in of_units if update.variables]

    def check_together(self, variables: Collection[Variable]) -> None:
        """Raise if a step with these variables would leave part of an HDP to another sampler."""
        joint = self.hierarchy.variables if self.hierarchy else []
        left = [variable.name for variable in joint if variable not in variables]
        if left and (len(left) < len(joint) or self.spec.path in variables):
            raise ValueError(
                f"With n_states='auto', only SemiMarkovGibbs can sample {left}, since unused "
                "states have weights too small for any other sampler. Leave them to it."
            )

    def _hierarchy_update(self) -> HierarchyUpdate | None:
        """The update of the model's HDP, if it has one. No other sampler could stand in for it."""
        model = self.spec.model
        if (hierarchy := find_hierarchy(model)) is None:
            return None
        uses = [self._uses(variable) for variable in (hierarchy.initial, hierarchy.rows)]
        own, terms = set(hierarchy.variables), model.basic_RVs + model.potentials
        children = {term for term in terms if not own.isdisjoint(density_parents(term))}
        is_whole = own >= {hierarchy.beta, hierarchy.initial, hierarchy.rows}
        if not is_whole or children - own != {self.spec.path} or list(map(len, uses)) != [1, 1]:
            raise ValueError(
                "With n_states='auto', the weights and their top level need an exact update: they "
                "must stay free, in float64, and enter no density but the path's. Undo what was "
                "changed in the built model, or give n_states a number."
            )
        return HierarchyUpdate(hierarchy, [use for (use,) in uses], self.spec, self.example)

    def _uses(self, variable: Variable) -> list[Use]:
        """Every use of a variable, or none at all if one does more than pick its entries."""
        spec, model = self.spec, self.spec.model
        if variable.dtype != "float64" or variable in spec.dependents:
            return []
        terms, uses = {spec.path: self.chain_term} | self.likelihood.recognised, []
        for child in model.basic_RVs + model.potentials:
            if child in spec.missing or variable not in density_parents(child):
                continue
            if child not in terms:
                return []
            for role, pool in terms[child].pools.items():
                is_barred = child is spec.path and role in self.chain_term.not_conjugate
                for source in pool.direct(variable):
                    if source is None or is_barred:
                        return []
                    uses.append(Use(terms[child], role, source))
        return uses

    def _find_update(self, variable: Variable, uses: list[Use]) -> Update | None:
        """The update that the variable's prior has for all these uses, if there is one."""
        spec, example = self.spec, self.example
        prior = find_prior(variable, spec.model)
        if prior is None:
            return None
        roles = [(use.role, use.source.power) for use in uses]
        if prior.for_durations and roles in ([("duration", 1)], [("duration", -1)]):
            return DurationUpdate(variable, prior, uses[0], spec, example)
        if not all(role in prior.draws for role in roles):
            return None
        if len({prior.draws[role] for role in roles}) > 1:
            return None  # their sufficient statistics mean different things, and cannot be added
        is_simplex = ("simplex", 1) in prior.draws
        if is_simplex and not all(_picks_whole_rows(use, example[variable.name]) for use in uses):
            return None
        return ConjugateUpdate(variable, prior, uses, spec, example)


def _picks_whole_rows(use: Use, example: np.ndarray) -> bool:
    """Whether probabilities sum to 1 at every draw. Columns may do so at a uniform start alone."""
    rows = np.random.default_rng(0).uniform(1, 2, example.shape) * (example > 0)
    pool = np.zeros(use.term.pools[use.role].size)
    pool[use.source.span] = (rows / np.maximum(rows.sum(axis=-1, keepdims=True), 1)).ravel()
    return bool(np.isin(use.term.row_sums(use.role, pool).round(9), [0, 1]).all())
