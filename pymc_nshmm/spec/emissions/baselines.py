"""A Gaussian likelihood in which each unit has a baseline, added to its means in every state."""

from copy import copy
from typing import Any, NamedTuple

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.tensor.basic import Join

from pymc_nshmm.distributions.unit_effects import UnitEffects
from pymc_nshmm.spec.dependence import direct_ancestors, value_parents
from pymc_nshmm.spec.emissions.gaussian import GaussianLikelihood
from pymc_nshmm.spec.emissions.kinds import in_state
from pymc_nshmm.spec.emissions.linear import PROBE
from pymc_nshmm.spec.emissions.rows import Rows
from pymc_nshmm.spec.evaluate import Values, evaluate, substitute
from pymc_nshmm.spec.operations import scalar_op
from pymc_nshmm.spec.selection import Pool, Unrecognised


class Information(NamedTuple):
    """The log-likelihood of U units' C baselines b: ``linear @ b - b @ precision @ b / 2``."""

    linear: np.ndarray  # (U, C)
    precision: np.ndarray  # (U, C, C)


def gaussian_likelihood(rows: Rows) -> GaussianLikelihood | BaselineLikelihood:
    """The form of a Normal or MvNormal likelihood that kernels take."""
    roots = _baseline_roots(rows.parameters[0])
    return BaselineLikelihood(rows, roots) if roots else GaussianLikelihood(rows)


class BaselineLikelihood:
    """A `GaussianLikelihood` of the readings less their units' baselines.

    As features of one regression, the baselines of U units would cost U² for each reading.

    Attributes
    ----------
    roots : list of Variable
        Each holds (U, ...) baselines: a `UnitEffects`, or one followed by those of new units.
    pools, mean_index
        As in `GaussianLikelihood`, with the roots in the role "baseline".
    """

    def __init__(self, rows: Rows, roots: list[Variable]) -> None:
        self.roots, pool = roots, Pool(rows.model.free_RVs, rows.example)
        self._sources = {root: pool.add(root) for root in roots}
        # The Gaussian sorts its rows. Given their numbers as readings, it shows in what order.
        rest = copy(rows)
        rest.parameters = [self._without_baselines(rows), *rows.parameters[1:]]
        rest.readings = np.indices(rows.readings.shape, float)[0]
        self._gaussian = gaussian = GaussianLikelihood(rest)
        order = gaussian.readings[:, 0].astype(np.intp)
        self._readings = rows.readings[order].T.copy()
        # (C, R) one more than the entry of the root that each reading has, or 0 for none.
        self._entries = {root: self._find_entries(rows, root)[order].T.copy() for root in roots}
        self._new_run = {
            root: np.diff(entries, prepend=-1).any(axis=0)
            for root, entries in self._entries.items()
        }
        self.pools = gaussian.pools | {"baseline": pool}
        self.mean_index = gaussian.mean_index
        self._subtracted = b""

    def _without_baselines(self, rows: Rows) -> Variable:
        """The mean with every baseline at zero; if possible, without their terms."""
        mean = rows.parameters[0]
        kept = [x for x in _terms(mean) if not _is_computed_from(x, self.roots)]
        zeros = {root: pt.constant(np.zeros(self._sources[root].shape)) for root in self.roots}
        (rest,) = substitute([sum(kept[1:], start=kept[0])], zeros, keep=rows.model.free_RVs)
        return rest

    def _find_entries(self, rows: Rows, root: Variable) -> np.ndarray:
        """(R, C) by probing the mean with baselines so large that they swamp its other terms."""
        shape = self._sources[root].shape

        def response(numbers: np.ndarray, state: int) -> np.ndarray:
            probe = {root: pt.constant(PROBE * numbers.reshape(shape))}
            mean = substitute(rows.parameters[:1], probe, keep=rows.model.free_RVs)
            scaled = evaluate(mean, in_state(rows, state))[0] / PROBE
            return np.broadcast_to(scaled, rows.data.shape).reshape(rows.readings.shape)

        size = np.prod(shape)
        entries = response(np.arange(1.0, size + 1), 0).round().clip(0, size).astype(np.intp)
        numbers = np.random.default_rng(0).random(size)
        again = response(numbers, rows.path.owner.op.n_states - 1)
        if not np.allclose(again, np.append(0, numbers)[entries]):
            raise Unrecognised
        return entries

    def baselines(self, root: Variable, values: Values) -> np.ndarray:
        """The (U, C) values of one of the `roots`."""
        source = self._sources[root]
        return self.pools["baseline"](values)[source.span].reshape(source.shape[0], -1)

    def _less_baselines(self, values: Values) -> GaussianLikelihood:
        """The Gaussian, with these baselines taken from its readings."""
        if (key := self.pools["baseline"](values).tobytes()) != self._subtracted:
            readings = self._readings
            for root, entries in self._entries.items():
                own = np.append(0.0, self.baselines(root, values)).take(entries)
                readings = np.subtract(readings, own, out=self._gaussian.readings.T)
            self._subtracted = key
        return self._gaussian

    def add_to(self, table: np.ndarray, values: Values, overwrite: bool) -> None:
        self._less_baselines(values).add_to(table, values, overwrite)

    def add_sufficient_statistics(
        self, totals: np.ndarray, start: int, role: str, values: Values, *others: Any
    ) -> None:
        self._less_baselines(values).add_sufficient_statistics(totals, start, role, values, *others)

    def factors(self, values: Values, path: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self._less_baselines(values).factors(values, path)

    def information(self, root: Variable, values: Values, path: np.ndarray) -> Information:
        """What the readings say of one root's baselines, given the path and all else."""
        gaussian, present = self._less_baselines(values), self.baselines(root, values)
        # Sum over each run of rows that share their unit, state and parameters.
        states = path[gaussian.steps]
        changes = np.diff(gaussian.kind * self.mean_index.shape[1] + states, prepend=-1) != 0
        starts = np.flatnonzero(self._new_run[root] | changes)
        cells, counts = (gaussian.kind[starts], states[starts]), np.diff(starts, append=len(states))
        sums = np.add.reduceat(gaussian.data, starts, axis=1).T
        features, readings = np.split(sums, [self.mean_index.shape[2]], axis=1)
        residuals = readings - np.vecmat(features, gaussian._coefficients(values)[cells])
        whitening = gaussian._whiten(values)[0]
        precisions = (whitening.mT @ whitening)[cells]

        (n_units, width), entries = present.shape, self._entries[root][:, starts].T
        slopes = np.matvec(precisions, residuals)
        gradient = np.bincount(entries.ravel(), slopes.ravel(), 1 + present.size)[1:]
        pairs = entries[:, :, None] * width + (entries[:, None, :] - 1) % width
        curvatures = precisions * ((entries > 0) * counts[:, None])[:, None, :]
        precision = np.bincount(pairs.ravel(), curvatures.ravel(), (1 + present.size) * width)
        precision = precision[width:].reshape(n_units, width, width)
        return Information(gradient.reshape(-1, width) + np.matvec(precision, present), precision)


def _baseline_roots(mean: Variable) -> list[Variable]:
    """Each `UnitEffects` in a mean, or its concatenation with the baselines of new units."""
    roots = {v: v for v in value_parents([mean]) if isinstance(v.owner.op, UnitEffects)}
    for variable in direct_ancestors([mean]) if roots else ():
        if variable.owner and isinstance(variable.owner.op, Join):
            roots |= {part: variable for part in variable.owner.inputs if part in roots}
    return [roots[variable] for variable in sorted(roots, key=str)]


def _terms(total: Variable) -> list[Variable]:
    """The terms of a sum, without any broadcasting of the whole."""
    op = total.owner and scalar_op(total.owner)
    if isinstance(op, ps.Second):
        return _terms(total.owner.inputs[1])
    if isinstance(op, ps.Add):
        return [term for part in total.owner.inputs for term in _terms(part)]
    return [total]


def _is_computed_from(term: Variable, roots: list[Variable]) -> bool:
    """Whether the baselines, and no other random variable, enter a term."""
    parents = value_parents([term])
    return bool(parents) and parents <= value_parents(roots)
