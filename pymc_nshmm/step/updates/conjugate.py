"""Find the variables that have an exact update given the path, and update them."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from pytensor.graph.basic import Variable

from pymc_nshmm.inference import POISSON
from pymc_nshmm.kernels.conjugate.duration_moves import update_durations
from pymc_nshmm.randomness import Randomness
from pymc_nshmm.spec.densities import with_data
from pymc_nshmm.spec.dependence import density_parents, value_parents
from pymc_nshmm.spec.evaluate import Values, compile_values
from pymc_nshmm.spec.model_spec import ModelSpec
from pymc_nshmm.spec.selection import Source
from pymc_nshmm.step.chain_site import ChainSite
from pymc_nshmm.step.updates.priors import PRIORS, Prior


class Use(NamedTuple):
    """One place where a variable's entries are picked: the chain, or a recognised likelihood."""

    site: Any
    role: str
    source: Source


def find_uses(variable: Variable, spec: ModelSpec, chain: ChainSite) -> list[Use]:
    """Every use of a variable, or none at all if one of them is not a plain pick."""
    model, uses = spec.model, []
    sites = {spec.path: chain} | spec.likelihood.recognised
    for child in model.basic_RVs + model.potentials:
        if child in spec.missing or variable not in density_parents(child):
            continue
        if child not in sites:
            return []
        for role, pool in sites[child].pools.items():
            for source in pool.direct(variable):
                if source is None or (child is spec.path and role in chain.closed):
                    return []
                uses.append(Use(sites[child], role, source))
    return [] if variable in spec.dependents else uses


def hyperparameters(
    variable: Variable, spec: ModelSpec, example: Values, convert: Callable[..., Any]
) -> Callable[[Values], Any]:
    """`convert` of the parameters of a variable's prior, computed once if they are fixed."""
    parameters = with_data(variable.owner.op.dist_params(variable.owner), spec.model)
    function = compile_values(parameters, spec.model.free_RVs, jit=False)
    if value_parents(parameters):
        return lambda values: convert(*function(values))
    fixed = convert(*function(example))
    return lambda values: fixed


class Conjugate:
    """One variable under one of `PRIORS`."""

    def __init__(
        self, variable: Variable, prior: Prior, uses: list[Use], spec: ModelSpec, example: Values
    ) -> None:
        self.variables, self.name = [variable], variable.name
        self.prior, self.uses, shape = prior, uses, example[variable.name].shape
        self.draw = prior.draws[uses[0].role, uses[0].source.power]
        self.accepted, self.proposed = 0, 0  # Metropolis proposals in the last update
        self._evidence = np.empty((2, example[self.name].size))

        def flatten(*parameters: np.ndarray) -> list[np.ndarray]:
            arrays = prior.hyperparameters(*(np.asarray(array, float) for array in parameters))
            return [np.broadcast_to(array, shape).flatten() for array in arrays]

        self.hyperparameters = hyperparameters(variable, spec, example, flatten)
        if self.draw is None:
            chain = uses[0].site
            entries = chain.index["duration"].ravel() - uses[0].source.start
            places = np.flatnonzero((entries >= 0) & (entries < example[self.name].size))
            places = places[np.argsort(entries[places], kind="stable")]
            self.places = np.column_stack(np.unravel_index(places, chain.p.durations.shape))
            self.starts = np.searchsorted(entries[places], np.arange(example[self.name].size + 1))
            # Only a Poisson rate of some state that can end has a proposal to reject.
            states, owners = self.places[:, 1], entries[places]
            sliced = owners[(chain.p.families[states, 0] != POISSON) | (uses[0].source.power != 1)]
            ending = owners[chain.p.weights[0, 0].any(axis=1)[states]]
            self.proposed = np.setdiff1d(ending, sliced).size

    def update(self, values: Values, path: np.ndarray, random: Randomness, overrelax: bool) -> None:
        prior, value = self.hyperparameters(values), values[self.name]
        if self.draw is None:
            chain, _, source = self.uses[0]
            values[self.name] = value = value.copy()
            share = update_durations(
                chain.fields,
                chain.counts.stays,
                value.ravel(),
                *prior,
                float(source.power),
                self.starts,
                self.places,
                random.stream,
                overrelax,
            )
            rejected = round((1 - share) * value.size)
            self.accepted = max(self.proposed - rejected, 0)
        else:
            evidence = self._evidence
            evidence.fill(0.0)
            for site, role, source in self.uses:
                site.add_sufficient_statistics(evidence, source.start, role, values, path, random)
            values[self.name] = self.draw(prior, evidence, value, random, overrelax)

    def log_density(self, values: Values) -> tuple[float, float]:
        """The prior's log density, and the log Jacobian that makes it free of units."""
        return self.prior.density(self.hyperparameters(values), values[self.name])


def _picks_whole_rows(use: Use, example: np.ndarray) -> bool:
    """Whether probabilities sum to 1 at every draw. Columns may do so at a uniform start alone."""
    rows = np.random.default_rng(0).uniform(1, 2, example.shape) * (example > 0)
    pool = np.zeros(use.site.pools[use.role].size)
    pool[use.source.span] = (rows / np.maximum(rows.sum(axis=-1, keepdims=True), 1)).ravel()
    return bool(np.isin(use.site.row_sums(use.role, pool).round(9), [0, 1]).all())


def find_conjugates(
    uses: dict[Variable, list[Use]], spec: ModelSpec, example: Values
) -> Iterator[Conjugate]:
    for variable, own in uses.items():
        for distribution, prior in PRIORS.items():
            transform = spec.model.rvs_to_transforms[variable]
            if isinstance(variable.owner.op, distribution) and type(transform) is prior.transform:
                draws = {prior.draws.get((use.role, use.source.power), False) for use in own}
                if len(draws) > 1 or False in draws or (None in draws and len(own) > 1):
                    continue
                if ("simplex", 1) not in prior.draws or all(
                    _picks_whole_rows(use, example[variable.name]) for use in own
                ):
                    yield Conjugate(variable, prior, own, spec, example)
