"""Update one variable that has one of `PRIORS`, given the path."""

import numpy as np
from pytensor.graph.basic import Variable

from pymc_nshmm.inference import POISSON
from pymc_nshmm.kernels.conjugate.duration_moves import update_durations
from pymc_nshmm.randomness import Randomness
from pymc_nshmm.spec.evaluate import Values
from pymc_nshmm.spec.model_spec import ModelSpec
from pymc_nshmm.step.chain_term import ChainTerm
from pymc_nshmm.step.state import GibbsState
from pymc_nshmm.step.updates.priors import Prior
from pymc_nshmm.step.updates.update import Update, Use, hyperparameters


class _OneVariable(Update):
    """A variable of E entries. `hyperparameters(values)` gives its prior's, each (E,)."""

    def __init__(self, variable: Variable, prior: Prior, spec: ModelSpec, example: Values) -> None:
        self.variables, self.name, self.prior = [variable], variable.name, prior
        shape = example[variable.name].shape

        def flatten(*parameters: np.ndarray) -> list[np.ndarray]:
            arrays = prior.hyperparameters(*(np.asarray(array, float) for array in parameters))
            return [np.broadcast_to(array, shape).flatten() for array in arrays]

        self.hyperparameters = hyperparameters(variable, spec, example, flatten)

    def log_density(self, values: Values) -> tuple[float, float]:
        return self.prior.density(self.hyperparameters(values), values[self.name])


class ConjugateUpdate(_OneVariable):
    """Sum the sufficient statistics of all the variable's uses, and draw from its posterior."""

    def __init__(
        self, variable: Variable, prior: Prior, uses: list[Use], spec: ModelSpec, example: Values
    ) -> None:
        super().__init__(variable, prior, spec, example)
        self.uses, self.draw = uses, prior.draws[uses[0].role, uses[0].source.power]

    def redraw(self, values: Values, state: GibbsState, random: Randomness, overrelax: bool) -> int:
        prior, value = self.hyperparameters(values), values[self.name]
        totals = np.zeros((2, value.size))
        for term, role, source in self.uses:
            if isinstance(term, ChainTerm):
                term.add_sufficient_statistics(totals, source.start, role, state, random)
            else:
                term.add_sufficient_statistics(
                    totals, source.start, role, values, state.path, random
                )
        values[self.name] = self.draw(prior, totals, value, random, overrelax)
        return 0


class DurationUpdate(_OneVariable):
    """Parameters of a family of stay lengths, under a Gamma prior.

    A Poisson rate takes the Gamma draw of Djurić and Chun (2002) as a Metropolis-Hastings
    proposal, and any other a slice step (Neal 2003). See `update_durations`.

    Attributes
    ----------
    places, starts : (K, 3) and (E + 1,) arrays
        Entry e is the chain's `durations` at each of ``places[starts[e] : starts[e + 1]]``.
    """

    def __init__(
        self, variable: Variable, prior: Prior, use: Use, spec: ModelSpec, example: Values
    ) -> None:
        super().__init__(variable, prior, spec, example)
        self.term, self.power = use.term, float(use.source.power)
        chain, size = self.term.example, example[self.name].size
        entry_at = self.term.index["duration"].ravel() - use.source.start
        places = np.flatnonzero((entry_at >= 0) & (entry_at < size))
        places = places[np.argsort(entry_at[places], kind="stable")]
        entries = entry_at[places]
        self.places = np.column_stack(np.unravel_index(places, chain.durations.shape))
        self.starts = np.searchsorted(entries, np.arange(size + 1))
        # Only a Poisson rate of some state that can end has a proposal to reject.
        states = self.places[:, 1]
        is_rate = (chain.families[states, 0] == POISSON) & (self.power == 1)
        can_end = chain.weights[0, 0].any(axis=1)[states]
        self.n_proposals = np.setdiff1d(entries[can_end], entries[~is_rate]).size

    def redraw(self, values: Values, state: GibbsState, random: Randomness, overrelax: bool) -> int:
        # The kernel writes to both of these, so they are copies.
        durations = self.term.pick("duration", values)
        values[self.name] = value = values[self.name].copy()
        initial, weights, _, *structure = state.chain
        share_moved = update_durations(
            (initial, weights, durations, *structure),
            state.counts.tables.stays,
            value.ravel(),
            *self.hyperparameters(values),
            self.power,
            self.starts,
            self.places,
            random.stream,
            overrelax,
        )
        rejected = round((1 - share_moved) * value.size)
        return max(self.n_proposals - rejected, 0)
