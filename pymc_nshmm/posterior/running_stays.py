"""The forward recursion one step at a time, under many draws at once."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from pymc_nshmm.inference import ImpossibleDataError, NumericChain
from pymc_nshmm.inference.durations import tables_to
from pymc_nshmm.kernels.fast.durations import PMF, RESIDUAL, SURVIVAL
from pymc_nshmm.kernels.fast.present import Present
from pymc_nshmm.kernels.fast.pruning import NEGLIGIBLE
from pymc_nshmm.kernels.fast.window import FIRST_WIDTH
from pymc_nshmm.memory import require_memory

# An ongoing first stay is dropped once it is this many nats behind the later stays of its state.
FORGOTTEN = 1000.0


class RunningStays:
    """Under D draws, the log mass of each stay that may be running, short of its duration."""

    def __init__(self, chains: Iterable[NumericChain], steps: int) -> None:
        # The layout of the data is not needed here, and one copy per draw would be large.
        unused = np.zeros(1, np.int64)
        self.parameters = [chain.parameters._replace(group=unused) for chain in chains]
        p = self.parameters[0]
        self.n_groups = max(len(p.initial), len(p.weights), len(p.durations))
        self.masses = np.empty((len(self.parameters), len(p.families), 0))  # the youngest first
        self.groups = np.empty(0, np.int64)
        self.first: np.ndarray | None = None  # (D, N), of an ongoing first stay
        self.first_group = self.seen = self.width = 0
        self._reach(1)

    def resume(self, nows: list[Present], sequence: int) -> None:
        listed = [
            [field[now.bounds[sequence] : now.bounds[sequence + 1]] for field in now[1:]]
            for now in nows
        ]
        draw = np.repeat(np.arange(len(nows)), [len(fields[0]) for fields in listed])
        state, age, group, unseen, mass = map(np.concatenate, zip(*listed, strict=True))
        self.seen = int(age.max())
        self._reach(self.seen)
        mass = mass - self.tables[draw, group, state, np.where(unseen, RESIDUAL, SURVIVAL), age - 1]
        self.groups = np.zeros(age[~unseen].max(initial=0), np.int64)
        self.groups[age[~unseen] - 1] = group[~unseen]
        self.masses = np.full((*self.masses.shape[:2], len(self.groups)), -np.inf)
        self.masses[draw[~unseen], state[~unseen], age[~unseen] - 1] = mass[~unseen]
        if unseen.any():
            self.first, self.first_group = np.full(self.masses.shape[:2], -np.inf), group[unseen][0]
            self.first[draw[unseen], state[unseen]] = mass[unseen]

    def advance(self, log_emissions: np.ndarray, group: int) -> np.ndarray:
        """Take a step's (D, N) log emissions; return its (D, N) probabilities."""
        if not (log_emissions < np.inf).all():
            raise ValueError("The reading has no density. Give finite values, or NaN if missing.")
        self._reach(1 + (len(self.groups) if self.first is None else self.seen))
        own, first, first_group = group % self.tables.shape[1], self.first, self.first_group
        entry = self._entry(group) if self.seen else self.initial[:, group % self.initial.shape[1]]
        if not self.seen and self.parameters[0].ongoing:
            entry, first, first_group = np.full_like(entry, -np.inf), entry, own
        masses = np.concatenate([entry[..., None], self.masses], axis=2) + log_emissions[..., None]
        groups = np.append(own, self.groups)
        held = _log_sum(masses + self._by_age(self.tables[:, :, :, SURVIVAL], groups), 2)
        total = held
        if first is not None:
            first = first + log_emissions
            in_first = first + self.tables[:, first_group, :, RESIDUAL, self.seen]
            total = np.logaddexp(held, in_first)
        scale = _log_sum(total, 1)[:, None]
        if not (scale > -np.inf).all():
            raise ImpossibleDataError(
                "The reading is impossible in every state that the chain can be in by now. "
                "Check it, or pass None to count this step as missing."
            )
        alive = first is not None and (in_first > held - FORGOTTEN).any()
        self.first = first - scale if alive else None
        self.masses, self.groups = masses - scale[..., None], groups
        self.first_group, self.seen = first_group, self.seen + 1
        self._prune()
        return np.exp(total - scale)

    def _entry(self, group: int) -> np.ndarray:
        classes = self.log_weights.shape[2]
        ending = self.masses + self._by_age(self.tables[:, :, :, PMF], self.groups)
        by_class = np.full((*ending.shape[:2], classes), -np.inf)
        young = ending[..., : classes - 1]
        by_class[..., : young.shape[2]] = young
        by_class[..., -1] = _log_sum(ending[..., classes - 1 :], 2)
        if self.first is not None:
            # It may be of any age from the steps seen on.
            table = self.tables[:, self.first_group]
            for age in range(self.seen, max(self.seen, classes) + 1):
                mass = self.first + table[:, :, PMF if age < classes else SURVIVAL, age - 1]
                place = min(age, classes) - 1
                by_class[..., place] = np.logaddexp(by_class[..., place], mass)
        weights = self.log_weights[:, group % self.log_weights.shape[1]]
        return _log_sum(by_class.transpose(0, 2, 1)[..., None] + weights, (1, 2))

    def _prune(self) -> None:
        """Drop the stays that are over, or can never regain on a younger one of their group."""
        weighed = self.masses + self._by_age(self.envelope, self.groups)
        live = (self.masses > -np.inf) & (
            self._by_age(self.tables[:, :, :, SURVIVAL], self.groups) > -np.inf
        )
        old = np.arange(len(self.groups)) >= self.log_weights.shape[2] - 1
        for group in np.unique(self.groups):
            ages = np.flatnonzero(old & (self.groups == group))
            rivals = np.where(live[..., ages], weighed[..., ages], -np.inf)
            live[..., ages] &= rivals >= np.maximum.accumulate(rivals, 2) + np.log(NEGLIGIBLE)
        kept = np.flatnonzero(live.any(axis=(0, 1))).max(initial=-1) + 1
        self.masses, self.groups = (
            np.where(live, self.masses, -np.inf)[..., :kept],
            self.groups[:kept],
        )

    def _by_age(self, table: np.ndarray, groups: np.ndarray) -> np.ndarray:
        """From (D, G, N, width), the (D, N, ages) entries of the running stays."""
        if table.shape[1] == 1:
            return table[:, 0, :, : len(groups)]
        return table[:, groups, :, np.arange(len(groups))].transpose(1, 2, 0)

    def _reach(self, age: int) -> None:
        if age < self.width:
            return
        width, (groups, states, _) = max(2 * age, FIRST_WIDTH), self.parameters[0].durations.shape
        # Each draw's tables and their logarithms, of which only the latter are padded past a cap.
        columns = 13 * min(width, self.parameters[0].cap) + 4 * width
        require_memory(
            8 * len(self.parameters) * groups * states * columns,
            f"Following {len(self.parameters):,} draws of the durations of {groups:,} groups",
            "Lower `max_draws`, or give `durations` fewer groups.",
        )
        self.width, each = width, [tables_to(p, width) for p in self.parameters]

        def stacked(field: str, width: int = 0) -> np.ndarray:
            logs = logs_of(np.array([getattr(tables, field) for tables in each]))
            padding = [(0, 0)] * (logs.ndim - 1) + [(0, max(width - logs.shape[-1], 0))]
            return np.pad(logs, padding, constant_values=-np.inf)

        self.initial, self.log_weights = stacked("initial"), stacked("weights")
        self.tables, self.envelope = stacked("stays", self.width), stacked("envelope", self.width)


def logs_of(wide: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore"):
        return np.where(wide < 0, wide, np.log(np.clip(wide, 0, 1e150)))


def _log_sum(logs: np.ndarray, axis: Any) -> np.ndarray:
    """scipy's logsumexp, which on arrays this small spends most of its time on checks."""
    top = logs.max(axis, keepdims=True, initial=np.finfo(float).min)
    with np.errstate(divide="ignore"):
        return np.log(np.exp(logs - top).sum(axis)) + top.squeeze(axis)
