"""Find the updates of a model's baselines and paces."""

from collections.abc import Collection, Iterator

from pytensor.graph.basic import Variable

from pymc_nshmm.distributions.unit_effects import UnitEffects
from pymc_nshmm.spec.evaluate import Values
from pymc_nshmm.spec.model_spec import ModelSpec
from pymc_nshmm.step.chain_term import ChainTerm
from pymc_nshmm.step.updates.baselines import BaselinesUpdate, likelihoods_of
from pymc_nshmm.step.updates.paces import PacesUpdate
from pymc_nshmm.step.updates.population import PopulationUpdate


def unit_updates(
    spec: ModelSpec, term: ChainTerm, means: Collection[Variable], example: Values
) -> Iterator[PopulationUpdate]:
    """Yield one for each `UnitEffects` that has one. `means` have a Gaussian update already."""
    for variable in spec.model.free_RVs:
        if not isinstance(variable.owner.op, UnitEffects):
            continue
        if likelihoods_of(variable, variable, spec):
            yield BaselinesUpdate(variable, means, spec, example)
        elif PacesUpdate.applies(variable, term, spec):
            yield PacesUpdate(variable, term, spec, example)
