"""Where each chain starts, and how all come to number their states alike."""

import numpy as np
from pytensor.graph.basic import Variable

from pymc_nshmm.graph.evaluate import Values
from pymc_nshmm.graph.selection import value_parents
from pymc_nshmm.randomness import Randomness
from pymc_nshmm.step.labellings import agreement
from pymc_nshmm.step.sampler import Sampler
from pymc_nshmm.step.search import Search

COMPARED_DRAWS = 20


class Starts:
    """Every chain searches for itself. They share only a pivot: one more search's labels.

    States are renumbered during tuning alone, and only by a symmetry of the model, so the draws
    that are kept come from exact moves.
    """

    def __init__(self, sampler: Sampler, first_point: Values | None, search: bool) -> None:
        self.sampler, plan, reading = sampler, sampler.plan, sampler.reading
        self.default = sampler.symmetry.transformed.to_point(reading.model.free_RVs, plan.example)
        self.given = self._given(first_point or {}, reading.model.free_RVs)
        self.given |= {
            v for v, value in reading.model.rvs_to_initial_values.items() if value is not None
        }
        # A latent variable per step has no value yet that could tell the states apart.
        latent = any(variable in reading.model.free_RVs for variable in reading.dependents)
        self.search = Search(sampler) if search and not latent and reading.n_states > 1 else None
        self.pivot: np.ndarray | None = None
        self.aligns = False
        sampler.random = Randomness.of(np.random.default_rng(0))
        if self.search and not self.given:
            path = self.search.run(plan.example, ())[reading.path.name]
            # Number the states by their first reading, so that the labels mean the same next time.
            level = self.search.features[:, :1].sum(axis=1)
            means = np.bincount(path, level, reading.n_states) / (
                np.bincount(path, None, reading.n_states) + 1e-9
            )
            order = sampler.symmetry.best_order(np.eye(reading.n_states)[np.argsort(means)])
            self.pivot = np.argsort(order)[path]

    def _given(self, point: Values, variables: list[Variable]) -> set[Variable]:
        """The variables that `initvals` moved from where PyMC would have put them."""
        model = self.sampler.reading.model
        given: set[Variable] = set()
        for variable in variables:
            name = model.rvs_to_values[variable].name
            if name in point and not np.allclose(point[name], self.default[name], rtol=1e-9):
                # A support point follows its parents' initial values.
                follows = value_parents(variable.owner.inputs) & given
                if not (follows and np.allclose(point[name], self._default_given(variable, point))):
                    given.add(variable)
        return given

    def _default_given(self, variable: Variable, point: Values) -> np.ndarray:
        reading, transformed = self.sampler.reading, self.sampler.symmetry.transformed
        values = transformed.from_point(reading.model.free_RVs, point, {})
        values[variable.name] = reading.support_point(variable, values)
        return next(iter(transformed.to_point([variable], values).values()))

    def check_path(self, values: Values) -> None:
        path, n_states = values[self.sampler.reading.path.name], self.sampler.reading.n_states
        if path.shape != self.sampler.table.shape[:1] or path.min() < 0 or path.max() >= n_states:
            raise ValueError(
                f"The initial value of '{self.sampler.reading.path.name}' must hold one state from "
                f"0 to {n_states - 1} for each of its {len(self.sampler.table)} steps. Correct "
                "`initvals`, or leave it out."
            )

    def begin(self, point: Values, values: Values) -> Values:
        """The values from which a chain makes its first sweep."""
        sampler, reading = self.sampler, self.sampler.reading
        # Another sampler may already have moved its own variables.
        given = self.given | self._given(point, reading.model.free_RVs) & set(
            sampler.plan.variables
        )
        given -= set(reading.missing)
        self.aligns = self.pivot is not None and not given
        self.agreement = np.zeros((reading.n_states, reading.n_states))
        sampler.load(values)
        sampler.chain.check()
        if self.search and reading.path not in given:
            sampler.load(self.search.run(values if given else sampler.plan.example, given))
            self.align(1, 1)
            return sampler.snapshot()
        sampler.read()
        if not np.isfinite(sampler.log_path_and_readings()):
            if reading.path in given:
                # Keep as much of the user's path as the model allows.
                sampler.table -= 30 * (sampler.path[:, None] != np.arange(reading.n_states))
            sampler.draw_path()
        return sampler.snapshot()

    def align(self, draw: int, tune: int) -> bool:
        """A third of the way through tuning and at its end, match the pivot. True if that moved."""
        remaining = (tune // 3 if draw <= tune // 3 else tune) - draw
        if not self.aligns or self.pivot is None or remaining >= COMPARED_DRAWS:
            return False
        sampler = self.sampler
        self.agreement += agreement(self.pivot, sampler.path, len(self.agreement))
        if remaining:
            return False
        order = sampler.symmetry.best_order(self.agreement)
        self.agreement[:] = 0
        if order == sorted(order):
            return False
        sampler.load(sampler.symmetry.permute(sampler.values, order))
        sampler.read()
        return True

    def has_drifted(self) -> bool:
        """Whether renumbering would make the path match the pivot at a tenth more of its steps."""
        if not self.aligns or self.pivot is None:
            return False
        matches = agreement(self.pivot, self.sampler.path, len(self.agreement))
        order = self.sampler.symmetry.best_order(matches)
        return bool(matches[:, order].trace() - matches.trace() > 0.1 * len(self.pivot))
