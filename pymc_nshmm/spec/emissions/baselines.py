"""A Gaussian likelihood in which each unit has a baseline, which may change from state to state."""

import math
from copy import copy
from typing import NamedTuple

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.tensor.basic import Join

from pymc_nshmm.distributions.unit_effects import UnitEffects
from pymc_nshmm.kernels.conjugate.gaussian import add_gaussian
from pymc_nshmm.randomness import Randomness
from pymc_nshmm.spec.dependence import direct_ancestors, value_parents
from pymc_nshmm.spec.emissions.gaussian import GaussianLikelihood
from pymc_nshmm.spec.emissions.kinds import in_state
from pymc_nshmm.spec.emissions.linear import PROBE
from pymc_nshmm.spec.emissions.rows import Rows
from pymc_nshmm.spec.evaluate import Values, compile_values, substitute
from pymc_nshmm.spec.operations import scalar_op
from pymc_nshmm.spec.selection import Pool, Unrecognised


class Information(NamedTuple):
    """The log-likelihood of U units' D effects b: ``linear @ b - b @ precision @ b / 2``."""

    linear: np.ndarray  # (U, D)
    precision: np.ndarray  # (U, D, D)


class Placing(NamedTuple):
    """How (U, ..., K) effects shift the readings: by ``effects[entry] @ loadings[state]``."""

    entries: np.ndarray  # (G, C) for each block and channel, from 1 to U * c; 0 for none
    loadings: np.ndarray  # (N, K)


def gaussian_likelihood(rows: Rows) -> GaussianLikelihood | BaselineLikelihood:
    """The form of a Normal or MvNormal likelihood that kernels take."""
    roots = _baseline_roots(rows.parameters[0])
    return BaselineLikelihood(rows, roots) if roots else GaussianLikelihood(rows)


class BaselineLikelihood:
    """A `GaussianLikelihood` of the readings less their units' effects.

    As features of one regression, the effects of U units would cost U² for each reading. Here the
    rows are cut into G *blocks*, each of one kind and one unit.

    Attributes
    ----------
    roots : dict of Variable to Placing
        Each key is a `UnitEffects`, or one followed by the effects of new units.
    pools, mean_index
        As in `GaussianLikelihood`, with the roots in the role "baseline".
    """

    def __init__(self, rows: Rows, roots: list[Variable]) -> None:
        pool = Pool(rows.model.free_RVs, rows.example)
        self._sources = {root: pool.add(root) for root in roots}
        # The Gaussian sorts its rows. Given their numbers as readings, it shows in what order.
        rest = copy(rows)
        rest.parameters = [self._without_effects(rows), *rows.parameters[1:]]
        rest.readings = np.indices(rows.readings.shape, float)[0]
        self._gaussian = gaussian = GaussianLikelihood(rest)
        order = gaussian.readings[:, 0].astype(np.intp)
        self.pools, self.mean_index = gaussian.pools | {"baseline": pool}, gaussian.mean_index

        found = {root: self._probe(rows, root) for root in roots}
        keys = np.column_stack([gaussian.kind, *(each.entries[order] for each in found.values())])
        is_first = np.diff(keys, axis=0, prepend=-1).any(axis=1)
        self._block, firsts = is_first.cumsum() - 1, np.flatnonzero(is_first)
        self.roots = {k: x._replace(entries=x.entries[order[firsts]]) for k, x in found.items()}
        self._kinds = gaussian.kind[firsts]
        self._layout = gaussian.steps.astype(np.uint64), np.append(firsts, len(order))
        # In a block, the effects are the coefficients of one more feature, which is 1.
        features = gaussian.data[: self.mean_index.shape[2]]
        self._data = np.vstack([features, np.ones(len(order)), rows.readings[order].T]).copy()
        self._subtracted = b""

    def _without_effects(self, rows: Rows) -> Variable:
        """The mean with every effect at zero; if possible, without their terms."""
        own = value_parents(self._sources)
        terms = _terms(rows.parameters[0])
        kept = [x for x in terms if not set() < value_parents([x]) - {rows.path} <= own]
        zeros = {root: pt.constant(np.zeros(x.shape)) for root, x in self._sources.items()}
        (rest,) = substitute([sum(kept[1:], start=kept[0])], zeros, keep=rows.model.free_RVs)
        return rest

    def _probe(self, rows: Rows, root: Variable) -> Placing:
        """With (R, C) entries, from effects so large that they swamp the mean's other terms."""
        shape, free = self._sources[root].shape, rows.model.free_RVs
        size, terms, stand_in = math.prod(shape[:-1]), np.eye(shape[-1]), root.type(name="probe of")
        graph = substitute(rows.parameters[:1], {root: stand_in}, keep=free)
        mean = compile_values(graph, [stand_in, *free], jit=False)

        def response(effects: np.ndarray, state: int) -> np.ndarray:
            (means,) = mean(in_state(rows, state) | {stand_in.name: PROBE * effects.reshape(shape)})
            return np.broadcast_to(means / PROBE, rows.data.shape).reshape(rows.readings.shape)

        entries = response(np.outer(1 + np.arange(size), terms[0]), 0).round().clip(0, size)
        states = range(rows.path.owner.op.n_states)
        each = [
            [response(np.tile(x, size), i).take(entries.argmax()) for x in terms] for i in states
        ]
        placing = Placing(entries.astype(np.intp), np.round(each, 15))
        trial = np.random.default_rng(0).random((size, len(terms)))
        expected = np.append(0, trial @ placing.loadings[-1])[placing.entries]
        if not np.allclose(response(trial, states[-1]), expected):
            raise Unrecognised
        return placing

    def effects(self, root: Variable, values: Values) -> np.ndarray:
        """The (U, D) values of one of the `roots`."""
        source = self._sources[root]
        return self.pools["baseline"](values)[source.span].reshape(source.shape[0], -1)

    def _shifts(self, values: Values) -> np.ndarray:
        """(G, N, C) what the effects add to the means of each block."""
        total = np.zeros(())
        for root, (entries, loadings) in self.roots.items():
            by_state = self.effects(root, values).reshape(-1, loadings.shape[1]) @ loadings.T
            total = total + np.vstack([np.zeros(len(loadings)), by_state])[entries].mT
        return total

    def add_to(self, table: np.ndarray, values: Values, overwrite: bool) -> None:
        if overwrite:
            table[:] = 0.0
        gaussian, shifts = self._gaussian, self._shifts(values)[:, :, None]
        coefficients = np.concatenate([gaussian._coefficients(values)[self._kinds], shifts], axis=2)
        whitening, constants = (x[self._kinds] for x in gaussian._whiten(values))
        add_gaussian(
            table, *self._layout, self._data, coefficients.copy(), whitening, constants, False
        )

    def _less_effects(self, values: Values, path: np.ndarray) -> GaussianLikelihood:
        """The Gaussian, with the effects along this path taken from its readings."""
        gaussian, key = self._gaussian, self.pools["baseline"](values).tobytes() + path.tobytes()
        if key != self._subtracted:
            shifts = self._shifts(values)
            cells = self._block * shifts.shape[1] + path[gaussian.steps]
            own = shifts.reshape(-1, shifts.shape[2]).T.take(cells, axis=1)
            np.subtract(self._data[-len(own) :], own, out=gaussian.readings.T)
            self._subtracted = key
        return gaussian

    def add_sufficient_statistics(
        self,
        totals: np.ndarray,
        start: int,
        role: str,
        values: Values,
        path: np.ndarray,
        random: Randomness,
    ) -> None:
        gaussian = self._less_effects(values, path)
        gaussian.add_sufficient_statistics(totals, start, role, values, path, random)

    def factors(self, values: Values, path: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self._less_effects(values, path).factors(values, path)

    def information(self, root: Variable, values: Values, path: np.ndarray) -> Information:
        """What the readings say of one root's effects, given the path and all else."""
        gaussian, present = self._gaussian, self.effects(root, values)
        (entries, loadings), n_units = self.roots[root], len(present)
        n_states, n_terms = loadings.shape
        # Sum over each run of rows that share their block and state.
        states = path[gaussian.steps]
        starts = np.flatnonzero(np.diff(self._block * n_states + states, prepend=-1))
        blocks, states = self._block[starts], states[starts].astype(np.intp)
        sums = np.add.reduceat(self._data, starts, axis=1).T
        features, counts, readings = np.split(sums, self.mean_index.shape[2] + np.arange(2), axis=1)
        cells = self._kinds[blocks], states
        residuals = readings - np.vecmat(features, gaussian._coefficients(values)[cells])
        residuals -= counts * self._shifts(values)[blocks, states]
        whitening = gaussian._whiten(values)[0]
        precisions = (whitening.mT @ whitening)[cells]

        # The gradient and curvature in each state's shifts, of which a unit has `width`.
        entries, width = entries[blocks], present.shape[1] // n_terms
        size, places = 1 + n_units * width, entries * n_states + states[:, None]
        slopes = np.matvec(precisions, residuals).ravel()
        gradient = np.bincount(places.ravel(), slopes, size * n_states)[n_states:]
        pairs = entries[:, :, None] * width + (entries[:, None, :] - 1) % width
        curvature = np.bincount(
            (pairs * n_states + states[:, None, None]).ravel(),
            (precisions * ((entries > 0) * counts)[:, None, :]).ravel(),
            size * width * n_states,
        )[width * n_states :]

        gradient = (gradient.reshape(-1, n_states) @ loadings).reshape(present.shape)
        products = (loadings[:, :, None] * loadings[:, None, :]).reshape(n_states, -1)
        precision = (curvature.reshape(-1, n_states) @ products).reshape(
            n_units, width, width, n_terms, n_terms
        )
        precision = precision.swapaxes(2, 3).reshape(*present.shape, -1)
        return Information(gradient + np.matvec(precision, present), precision)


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
