"""The chain's parameters as picks from the model's variables, and the path as their evidence."""

import numpy as np

from pymc_nshmm.inference import (
    LOG_TABLE,
    TABLE,
    Counts,
    Parameters,
    check_parameters,
    new_counts,
    recount,
    score_counts,
)
from pymc_nshmm.kernels.conjugate.duration_moves import completed_stays
from pymc_nshmm.kernels.conjugate.emissions import add_at
from pymc_nshmm.randomness import Randomness
from pymc_nshmm.spec.evaluate import Values
from pymc_nshmm.spec.model_spec import ModelSpec
from pymc_nshmm.spec.selection import Pool


class ChainSite:
    """Holds the kernels' `Parameters`, updated in place, and the counts of the current path."""

    n_stays: int
    longest_stay: int

    def __init__(self, spec: ModelSpec, example: Values) -> None:
        chain = spec.chain(example)
        self.p: Parameters = chain.parameters
        self.fields = tuple(self.p)  # numba takes a plain tuple in half the time
        self._make_room(1)
        self.known_states = chain.known_states
        families = self.p.families[:, 0]
        tabled = (families == TABLE).all()
        self.pools, self.index = {}, {}
        for role, tensor in zip(
            ["initial", "weights", "table" if tabled else "duration"],
            spec.chain_inputs[:3],
            strict=True,
        ):
            self.pools[role] = pool = Pool(spec.model.free_RVs, example)
            power = 1 if role == "duration" and (families > LOG_TABLE).all() else None
            self.index[role] = pool.positions(tensor, spec.path, example, power).copy()
        self._picks = list(zip(self.p[:3], self.pools.values(), self.index.values(), strict=True))
        # Where the density is not a product of the entries' powers, no Dirichlet draw is exact.
        self.closed = set()
        if self.p.ongoing and self.p.weights.shape[1] > 1:
            self.closed |= {"weights", "table", "duration"}
        if self.p.ongoing or self.p.cap < self.p.durations.shape[2]:
            self.closed.add("table")
        if (families <= LOG_TABLE).any():
            self.closed.add("duration")

    def _make_room(self, width: int) -> None:
        self.counts: Counts = new_counts(self.p, width)

    def read(self, values: Values) -> None:
        for array, pool, index in self._picks:
            pool(values).take(index, None, array, "clip")

    def check(self) -> None:
        check_parameters(self.p)

    def count(self, path: np.ndarray) -> None:
        self.n_stays, self.longest_stay, width = recount(self.fields, path, self.counts[:])
        if not width <= self.counts.stays.shape[3] <= 3 * width:
            self._make_room(width + width // 2)
            self.count(path)

    def log_density(self) -> float:
        """Of the path that was last counted."""
        return score_counts(self.fields, self.counts[:])

    def row_sums(self, role: str, pool: np.ndarray) -> np.ndarray:
        return pool[self.index[role]].sum(axis=-1)

    def add_sufficient_statistics(
        self,
        totals: np.ndarray,
        start: int,
        role: str,
        values: Values,
        path: np.ndarray,
        random: Randomness,
    ) -> None:
        """Add the counts of the pool's entries from `start` on to the first row of `totals`."""
        if role == "table":
            counts = completed_stays(self.p, self.counts.stays, random.stream)
        else:
            counts = self.counts.initial if role == "initial" else self.counts.weights
        add_at(totals, 0, start, self.index[role].ravel(), counts.ravel())
