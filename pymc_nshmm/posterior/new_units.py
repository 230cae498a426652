"""Baselines and paces of units that the fit never saw, by Gibbs sampling.

The target is that of `new_subjects`: for each posterior draw θ, p(effects | θ, new readings). One
Markov chain over the units' effects and paths follows the draws of θ, with a few sweeps at each.
It is exact where θ stands still, and otherwise as close as those sweeps are to mixing.

A baseline can make one state look like another, and Gibbs sweeps never leave such a mode. So each
unit's modes are found first, and a Metropolis move jumps between them with the path summed out.

There are U new units, with D baselines each, which are in units of their populations' sds.
"""

import itertools
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from pytensor.graph.basic import Variable

from pymc_nshmm.inference import NumericChain
from pymc_nshmm.inference.trials import Trials
from pymc_nshmm.spec.dependence import value_parents
from pymc_nshmm.spec.emissions.baselines import BaselineLikelihood, Information
from pymc_nshmm.spec.evaluate import Values
from pymc_nshmm.spec.model_spec import ModelSpec
from pymc_nshmm.spec.selection import Source
from pymc_nshmm.step.chain_term import ChainTerm
from pymc_nshmm.step.updates.baselines import draw_standardised, likelihoods_of, total_information
from pymc_nshmm.step.updates.paces import draw_paces, pace_likelihoods, pace_places

CLIMBS, BURN_IN, SWEEPS = 6, 10, 2  # sweeps: to a mode, before the first draw, and for each draw
RIVAL = 12.0  # nats; a mode further below the best holds no mass
MOST_MODES = 4
APART = 4.0  # conditional sds between two modes


class Baselines(NamedTuple):
    """One variable of new baselines, (U, C, 1), which are the last U rows of `root`."""

    name: str
    root: Variable
    likelihoods: list[BaselineLikelihood]

    def given(self, values: Values, path: np.ndarray) -> tuple[Information, np.ndarray]:
        """What the readings say of the new units' baselines, and the population's (C,) sds."""
        n_units, at_one_sd = len(values[self.name]), {self.name: np.ones_like(values[self.name])}
        sds = self.likelihoods[0].effects(self.root, values | at_one_sd)[-1].copy()
        linear, precision = total_information(self.likelihoods, self.root, values, path)
        return Information(linear[-n_units:], precision[-n_units:]), sds


class Paces(NamedTuple):
    """The variable of new paces, (U, 1), which times their sd is `source` of the log odds."""

    name: str
    source: Source
    places: np.ndarray  # (T,) from `pace_places`


class Modes(NamedTuple):
    """Up to K rival explanations of each unit's readings, the likeliest first."""

    best: np.ndarray  # (U, D) the baselines at the first
    paths: np.ndarray  # (K, T) a path in each, given which the baselines are Gaussian
    counts: np.ndarray  # (U,) how many each unit has


class NewUnits:
    """Draws `spec.unfitted`. `find` makes one, if they are all baselines and paces."""

    def __init__(self, spec: ModelSpec, term: ChainTerm, effects: list[Baselines | Paces]) -> None:
        self.spec, self.term = spec, term
        self.baselines = [each for each in effects if isinstance(each, Baselines)]
        self.paces = [each for each in effects if isinstance(each, Paces)]

    @classmethod
    def find(cls, spec: ModelSpec) -> Self | None:
        """None unless every effect has an exact update, and belongs to a whole sequence's unit."""
        if not spec.end_states.any():
            return None
        term = ChainTerm(spec, spec.placeholder_values())
        effects = [_baselines(v, spec) or _paces(v, term) for v in spec.unfitted]
        found = [each for each in effects if each is not None]
        rows, lengths = np.array(list(spec.unfitted_rows.values())), spec.timeline.lengths
        of_sequences = rows[0, np.cumsum(lengths) - lengths].repeat(lengths)
        is_whole = (rows == of_sequences).all()
        return cls(spec, term, found) if is_whole and len(found) == len(effects) else None

    def draw(self, draws: Iterable[Values], rng: np.random.Generator) -> Iterator[Values]:
        """Yield the effects for each draw of the fitted parameters, all in one numbering."""
        draws = iter(draws)
        first = next(draws)
        modes = self._find_modes(first | self._zeros, rng)
        values = self._with_baselines(first | self._zeros, modes.best)
        for _ in range(BURN_IN):
            values = self._sweep(values, rng)
        for fitted in itertools.chain([first], draws):
            values = self._jump(fitted | {name: values[name] for name in self._zeros}, modes, rng)
            for _ in range(SWEEPS):
                values = self._sweep(values, rng)
            yield {name: values[name] for name in self._zeros}

    @cached_property
    def _zeros(self) -> Values:
        shapes = self.spec.placeholder_values()
        return {v.name: np.zeros(shapes[v.name].shape) for v in self.spec.unfitted}

    @cached_property
    def _unit(self) -> np.ndarray:
        """(S,) each sequence's unit; -1 for one that was fitted."""
        rows = next(iter(self.spec.unfitted_rows.values()))
        return rows[self.term.example.bounds[:-1]]

    @property
    def _n_units(self) -> int:
        return len(next(iter(self._zeros.values())))

    def _chain(self, values: Values) -> NumericChain:
        parameters = self.term.parameters(values)
        return NumericChain(self.spec.structure, parameters, self.term.known_states)

    def _sweep(self, values: Values, rng: np.random.Generator) -> Values:
        """Draw the paths, and then the effects given them."""
        chain, values = self._chain(values), dict(values)
        path = chain.sample_path(self.spec.log_emissions(values), rng)
        for each in self.baselines:
            information, sds = each.given(values, path)
            drawn = draw_standardised(information, sds, rng.standard_normal(information[0].shape))
            values[each.name] = drawn.reshape(values[each.name].shape)
        for name, source, places in self.paces:
            at_one_sd = values | {name: np.ones_like(values[name])}
            sd = self.term.pools["log_odds"](at_one_sd)[source.start]
            trials = Trials(chain.parameters, path, places)
            log_likelihoods = pace_likelihoods(chain.parameters, trials, places, source.span)
            paces = draw_paces(log_likelihoods, sd * values[name].ravel(), sd, rng)
            values[name] = paces.reshape(values[name].shape) / sd
        return values

    def _flat(self, values: Values) -> np.ndarray:
        """(U, D) the baselines side by side."""
        parts = [values[each.name].reshape(self._n_units, -1) for each in self.baselines]
        return np.hstack([np.empty((self._n_units, 0)), *parts])

    def _with_baselines(self, values: Values, flat: np.ndarray) -> Values:
        values, start = dict(values), 0
        for name, *_ in self.baselines:
            stop = start + values[name][0].size
            values[name], start = flat[:, start:stop].reshape(values[name].shape), stop
        return values

    def _log_joint(self, values: Values) -> np.ndarray:
        """(U,) the log density of each unit's baselines and readings, with the path summed out."""
        each = self._chain(values).sequence_log_likelihoods(self.spec.log_emissions(values))
        readings = np.bincount(self._unit + 1, each, 1 + self._n_units)[1:]
        return readings - (self._flat(values) ** 2).sum(axis=1) / 2

    def _jump(self, values: Values, modes: Modes, rng: np.random.Generator) -> Values:
        """Propose to move each unit's baselines from one of its modes to another.

        They keep their standard scores, since what one path pins down another may leave open.
        """
        (units,) = np.nonzero(modes.counts > 1)
        if not units.size:
            return values
        each = [self._given(values, path) for path in modes.paths]
        means, precisions = map(np.array, zip(*each, strict=True))
        counts = modes.counts[units]
        source = rng.integers(counts)
        other = (source + 1 + rng.integers(counts - 1)) % counts
        old, new = (np.linalg.cholesky(precisions[k, units]).mT for k in (source, other))
        present, proposed = self._flat(values), self._flat(values)
        scores = np.matvec(old, present[units] - means[source, units])
        proposed[units] = means[other, units] + np.linalg.solve(new, scores[..., None])[..., 0]
        gain = self._log_joint(self._with_baselines(values, proposed)) - self._log_joint(values)
        gain[units] += np.log(old.diagonal(0, 1, 2) / new.diagonal(0, 1, 2)).sum(axis=1)
        accepted = gain > -rng.standard_exponential(len(gain))
        return self._with_baselines(values, np.where(accepted[:, None], proposed, present))

    def _find_modes(self, values: Values, rng: np.random.Generator) -> Modes:
        """By stochastic EM, from no baselines and from those that put a unit in any one state."""
        chain, steps = self._chain(values), np.arange(self.spec.likelihood.shape[0])
        starts = [self._flat(values)]
        if not self.baselines:
            return Modes(starts[0], np.empty((0, len(steps)), int), np.ones(self._n_units, int))
        starts += [self._given(values, 0 * steps + i)[0] for i in range(self.spec.n_running)]
        summits = []
        for mean in starts:
            for _ in range(CLIMBS):
                table = self.spec.log_emissions(self._with_baselines(values, mean))
                path = chain.sample_path(table, rng)
                mean, precision = self._given(values, path)
            height = self._log_joint(self._with_baselines(values, mean))
            mass = height - np.linalg.slogdet(precision)[1] / 2
            summits.append((mean, precision.diagonal(0, 1, 2).copy(), mass, path))
        means, precisions, masses, paths = map(np.array, zip(*summits, strict=True))
        order, units = np.argsort(-masses, axis=0), np.arange(self._n_units)
        means, precisions, masses = (x[order, units] for x in (means, precisions, masses))
        is_rival = masses > masses[0] - RIVAL
        for k in range(1, len(means)):
            gaps = ((means[:k] - means[k]) ** 2 * precisions[:k]).sum(axis=2)
            is_rival[k] &= ~(is_rival[:k] & (gaps < APART**2)).any(axis=0)
        counts = is_rival.sum(axis=0).clip(1, MOST_MODES)
        order = order[np.argsort(~is_rival, axis=0, kind="stable"), units][: counts.max()]
        of_steps = self._unit.repeat(self.spec.timeline.lengths)
        return Modes(means[0], paths[order[:, of_steps], steps], counts)

    def _given(self, values: Values, path: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The baselines' (U, D) means and (U, D, D) precisions given a path.

        They do not depend on the present baselines, which a Metropolis move needs.
        """
        values, means, start = values | self._zeros, [], 0
        size = self._flat(values).shape[1]
        precision = np.tile(np.eye(size), (self._n_units, 1, 1))
        for each in self.baselines:
            information, sds = each.given(values, path)
            means.append(draw_standardised(information, sds, np.zeros(information.linear.shape)))
            own = slice(start, start := start + len(sds))
            precision[:, own, own] += information.precision * np.outer(sds, sds)
        return np.hstack(means), precision


def _baselines(variable: Variable, spec: ModelSpec) -> Baselines | None:
    recognised = spec.likelihood.recognised.values()
    for root in (r for x in recognised if isinstance(x, BaselineLikelihood) for r in x.roots):
        if variable in value_parents([root]) and (found := likelihoods_of(root, variable, spec)):
            return Baselines(variable.name, root, found)
    return None


def _paces(variable: Variable, term: ChainTerm) -> Paces | None:
    if (places := pace_places(term)) is None:
        return None
    # Effects that are only picked have a source of their own, beside that of the fitted units.
    *fitted, source = term.pools["log_odds"].sources
    is_own = fitted and variable in value_parents([source.root])
    return Paces(variable.name, source, places) if is_own else None
