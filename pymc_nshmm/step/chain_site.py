"""The chain's parameters as picks from the model's variables, and the path as their evidence."""

import numpy as np

from pymc_nshmm.checks import check_parameters
from pymc_nshmm.graph.evaluate import Values
from pymc_nshmm.graph.reading import Reading
from pymc_nshmm.graph.selection import Pool
from pymc_nshmm.kernels.counts import Counts, count_path
from pymc_nshmm.kernels.duration_moves import completed_stays
from pymc_nshmm.kernels.parameters import Parameters
from pymc_nshmm.kernels.tails import LOG_TABLE, TABLE
from pymc_nshmm.randomness import Randomness


class ChainSite:
    """Holds the kernels' `Parameters`, updated in place, and the counts of the current path."""

    counts: Counts

    def __init__(self, reading: Reading, example: Values) -> None:
        chain = reading.chain(example)
        self.p: Parameters = chain.parameters(len(example[reading.path.name]))
        self.known_states = chain.known_states
        families = self.p.families[:, 0]
        tabled = (families == TABLE).all()
        self.pools, self.index = {}, {}
        for role, tensor in zip(
            ["initial", "weights", "table" if tabled else "duration"],
            reading.chain_inputs[:3],
            strict=True,
        ):
            self.pools[role] = pool = Pool(reading.model.free_RVs, example)
            power = 1 if role == "duration" and (families > LOG_TABLE).all() else None
            self.index[role] = pool.positions(tensor, reading.path, example, power).copy()
        # Where the density is not a product of the entries' powers, no Dirichlet draw is exact.
        self.closed = set()
        if self.p.ongoing and self.p.weights.shape[1] > 1:
            self.closed |= {"weights", "table", "duration"}
        if self.p.ongoing or self.p.cap < self.p.durations.shape[2]:
            self.closed.add("table")
        if (families <= LOG_TABLE).any():
            self.closed.add("duration")

    def read(self, values: Values) -> None:
        for array, (role, pool) in zip(self.p[:3], self.pools.items(), strict=True):
            pool(values).take(self.index[role], out=array, mode="clip")

    def check(self) -> None:
        check_parameters(self.p)

    def count(self, path: np.ndarray) -> None:
        self.counts = count_path(self.p, path)

    def row_sums(self, role: str, pool: np.ndarray) -> np.ndarray:
        return pool[self.index[role]].sum(axis=-1)

    def evidence(
        self, role: str, values: Values, path: np.ndarray, random: Randomness
    ) -> np.ndarray:
        if role == "table":
            counts = completed_stays(self.p, self.counts.stays, random.stream)
        else:
            counts = self.counts.initial if role == "initial" else self.counts.weights
        return np.bincount(self.index[role].ravel(), counts.ravel(), self.pools[role].size)[None]
