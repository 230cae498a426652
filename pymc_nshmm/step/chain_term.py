"""The path's own term in the joint density, p(path | initial, weights, durations)."""

from typing import Any

import numpy as np

from pymc_nshmm.inference import LOG_TABLE, MINIMUM, TABLE, Parameters, new_counts, recount
from pymc_nshmm.kernels.conjugate.duration_moves import completed_stays
from pymc_nshmm.kernels.conjugate.emissions import add_at
from pymc_nshmm.randomness import Randomness
from pymc_nshmm.spec.dependence import value_parents
from pymc_nshmm.spec.evaluate import Values
from pymc_nshmm.spec.model_spec import ModelSpec
from pymc_nshmm.spec.selection import Pool
from pymc_nshmm.step.state import GibbsState, PathCounts


class ChainTerm:
    """How the chain's numeric parameters are picked from the model's variables.

    They play three roles: "initial", "weights", and either "table" (probabilities of each stay
    length) or "duration" (parameters of a family). Some chains have a fourth, "log_odds".

    Attributes
    ----------
    pools, index : dict, by role
        ``pools[role](values)[index[role]]`` is that role's array of `Parameters`.
    example : Parameters
        At example values. Its shapes, sequences and families are those of every draw.
    known_states : array
        As in `NumericChain`.
    learnt : set of str
        The roles that depend on some free variable.
    learnt_fields : list of str
        The same, by their names in `Parameters` and `ChainInputs`.
    not_conjugate : set of str
        The roles in which no variable has an exact update.
    """

    def __init__(self, spec: ModelSpec, example: Values) -> None:
        chain = spec.chain(example)
        self.known_states = chain.known_states
        families = chain.parameters.families[:, 0]
        roles = ["initial", "weights", "table" if (families == TABLE).all() else "duration"]
        fields = dict(zip(roles, ["initial", "weights", "durations"], strict=True))
        if spec.structure.has_log_odds:
            fields["log_odds"] = "log_odds"
        self.pools: dict[str, Pool] = {}
        self.index: dict[str, np.ndarray] = {}
        for role, name in fields.items():
            tensor = getattr(spec.chain_inputs, name)
            self.pools[role] = pool = Pool(spec.model.free_RVs, example)
            # A family's parameter may be a power of a variable, as a scale is of a rate.
            power = 1 if role == "duration" and (families > LOG_TABLE).all() else None
            self.index[role] = pool.positions(tensor, spec.path, example, power).copy()
        self._flat_index = {role: index.ravel() for role, index in self.index.items()}
        self.learnt = {
            role
            for role, pool in self.pools.items()
            if value_parents([source.root for source in pool.sources])
        }
        self.learnt_fields = [name for role, name in fields.items() if role in self.learnt]
        self._learnt_fields = [
            (Parameters._fields.index(name), role)
            for role, name in fields.items()
            if role in self.learnt
        ]
        initial, weights, durations = (self.pick(role, example) for role in roles)
        self.example = chain.parameters._replace(
            initial=initial, weights=weights, durations=durations
        )
        self.not_conjugate = _roles_without_exact_update(self.example)

    def pick(self, role: str, values: Values) -> np.ndarray:
        """A new array of the chain's parameters in one role."""
        return self.pools[role](values)[self.index[role]]

    def parameters(self, values: Values) -> Parameters:
        """The chain at these values of the free variables. It is not checked."""
        fields: list[Any] = list(self.example)
        for position, role in self._learnt_fields:
            fields[position] = self.pick(role, values)
        return Parameters._make(fields)

    def row_sums(self, role: str, pool: np.ndarray) -> np.ndarray:
        """The sum of each vector of probabilities in this role, if its pool held these values."""
        return pool[self.index[role]].sum(axis=-1)

    def add_sufficient_statistics(
        self, totals: np.ndarray, start: int, role: str, state: GibbsState, random: Randomness
    ) -> None:
        """Add to ``totals[0]``, (E,), the path's counts of the E pool entries from `start` on."""
        tables = state.counts.tables
        if role == "initial":
            counts = tables.initial
        elif role == "weights":
            counts = tables.weights
        else:
            counts = completed_stays(state.chain, tables.stays, random.stream)
        add_at(totals, 0, start, self._flat_index[role], counts.ravel())


def sums_over_unseen_ages(chain: Parameters) -> bool:
    """Whether the weights depend on the age of a first stay that began before the data.

    The path's counts are then expectations, which change with the weights and durations.
    """
    return chain.ongoing and chain.weights.shape[1] > 1


def _roles_without_exact_update(chain: Parameters) -> set[str]:
    """The roles whose term in the path's density has no form that a conjugate update takes."""
    roles = set()
    if sums_over_unseen_ages(chain) or chain.log_odds.size:
        roles |= {"weights", "table", "duration", "log_odds"}
    # One shift on all of a state's moves leaves where a stay goes as it is.
    if chain.log_odds.shape[2] == 1 and not (chain.markov or sums_over_unseen_ages(chain)):
        roles.discard("weights")
    # The density is then no product of powers of the entries, as a Dirichlet draw needs.
    truncated = chain.cap < chain.durations.shape[2] or (chain.families[:, MINIMUM] > 1).any()
    if chain.ongoing or truncated:
        roles.add("table")
    if (chain.families[:, 0] <= LOG_TABLE).any():
        roles.add("duration")
    return roles


def count_path(chain: Parameters, path: np.ndarray, width: int = 1) -> PathCounts:
    """Count a (T,) path. `width` is a guess of how many stay lengths the tables must hold."""
    tables = new_counts(chain, width)
    # Numba takes plain tuples in half the time of named ones.
    n_stays, longest_stay, needed = recount(tuple(chain), path, tuple(tables))
    if needed <= width <= 3 * needed:
        return PathCounts(tables, n_stays, longest_stay)
    return count_path(chain, path, needed + needed // 2)
