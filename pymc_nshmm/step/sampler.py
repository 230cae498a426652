"""One chain's state, and the exact moves on it."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
from pymc.step_methods.state import WithSamplingState

from pymc_nshmm.inference import (
    FIRST_WIDTH,
    Workspace,
    draw_path,
    is_valid,
    new_workspace,
    redraw_segments,
    redraw_sites,
    restrict,
)
from pymc_nshmm.kernels.conjugate.emissions import along_path
from pymc_nshmm.kernels.conjugate.variates import next_seed
from pymc_nshmm.randomness import Randomness
from pymc_nshmm.spec.evaluate import Values, compile_values
from pymc_nshmm.spec.symmetry import Symmetry, swap_order
from pymc_nshmm.step.plan import Plan, Update
from pymc_nshmm.step.state import SamplerState

MOVES = ("path", "site", "segment", "swap")


class Sampler(WithSamplingState):
    """`values` holds every free variable, untransformed. `table` and the chain follow it."""

    path: np.ndarray

    def __init__(self, plan: Plan) -> None:
        self.plan, self.chain, self.spec = plan, plan.chain, plan.spec
        self.symmetry = Symmetry(self.spec)
        self.updates = plan.updates(plan.conjugate_variables)
        self.table = np.empty(plan.likelihood.shape)
        self.random, self.width = Randomness.of(np.random.default_rng(0)), FIRST_WIDTH
        self.values: Values = {}
        others = [v for v in self.spec.independent if v not in plan.conjugate_variables]
        self._other_density: Callable[[Values], list[np.ndarray]] | None = None
        if others:
            density = self.spec.log_density(others)
            self._other_density = compile_values([density], self.spec.model.free_RVs)

    @property
    def sampling_state(self) -> SamplerState:
        """All but the generator, which is the step's."""
        values = {name: value.copy() for name, value in self.values.items()}
        return SamplerState(stream=self.random.stream.copy(), width=self.width, values=values)

    @sampling_state.setter
    def sampling_state(self, state: SamplerState) -> None:
        self.random, self.width = Randomness(self.random.rng, state.stream.copy()), state.width
        self.values = {name: value.copy() for name, value in state.values.items()}
        if self.values:
            self.load(self.values)

    @cached_property
    def messages(self) -> Workspace:
        return new_workspace(self.chain.p)

    def load(self, values: Values) -> None:
        """Take new values of everything. The table is stale until the next `read`."""
        self.values = dict(values)
        self.path = self.values[self.spec.path.name] = values[self.spec.path.name].copy()
        self.chain.read(self.values)
        self.chain.count(self.path)

    def snapshot(self) -> Values:
        return self.values | {self.spec.path.name: self.path.copy()}

    def read(self) -> None:
        self.chain.read(self.values)
        self.plan.likelihood.log_emissions(self.values, self.table)
        if self.chain.known_states.size:
            restrict(self.table, self.chain.known_states)

    def update(self, updates: Sequence[Update], overrelax: bool = False) -> None:
        for update in updates:
            update.update(self.values, self.path, self.random, overrelax)

    def draw_path(self) -> float:
        """Redraw the whole path, and return the log-likelihood with the path summed out."""
        chain, seed = self.chain, next_seed(self.random.stream)
        if seed % 32 == 0:  # one wide table should not make every later one wide
            self.width = max(FIRST_WIDTH, self.width // 2)
        likelihood, self.width = draw_path(
            chain.p, self.table, chain.known_states, self.messages, seed, self.path, self.width
        )
        chain.count(self.path)
        return likelihood

    def log_likelihood(self) -> float:
        """With the path summed out. It changes neither the path nor the random stream."""
        chain, unused = self.chain, np.empty_like(self.path)
        return draw_path(
            chain.p, self.table, chain.known_states, self.messages, 0, unused, self.width
        )[0]

    def mend_path(self) -> None:
        """If the path is impossible, take the nearest that is not. That spoils the table."""
        if not np.isfinite(self.log_path_and_readings()):
            self.table -= 30 * (self.path[:, None] != np.arange(self.spec.n_states))
            self.draw_path()

    def move_locally(self, move: str) -> float:
        """Return the share of steps, or of stays, that changed state."""
        kernel = redraw_sites if move == "site" else redraw_segments
        changed = kernel(self.chain.p, self.table, next_seed(self.random.stream), self.path)
        self.chain.count(self.path)
        return changed

    def swap(
        self, order: Sequence[int] | None = None, threshold: float | None = None
    ) -> bool | None:
        """Propose that two states trade all their parameters and stays.

        Return whether they did, or None if the model treats them alike, so that nothing is tried.
        """
        rng, n_states = self.random.rng, self.spec.n_states
        order = order or swap_order(n_states, *rng.integers(n_states, size=2))
        threshold = np.log(rng.random()) if threshold is None else threshold
        if self.symmetry.holds(order):
            return None
        before, density = self.snapshot(), self.log_joint()
        proposal = self.symmetry.permute(before, order)
        if not self.symmetry.transformed.can_hold(self.symmetry.variables, proposal):
            return False
        self.load(proposal)
        self.read()
        accepted = is_valid(self.chain.p) and self.log_joint() - density > threshold
        if not accepted:
            self.load(before)
            self.read()
        return accepted

    def log_prior(self) -> tuple[float, float]:
        """All but the path and its dependents; and a log Jacobian that makes it free of units."""
        density = float(self._other_density(self.values)[0]) if self._other_density else 0.0
        jacobian = 0.0
        for update in self.updates:
            own, own_jacobian = update.log_density(self.values)
            density, jacobian = density + own, jacobian + own_jacobian
        return density, jacobian

    def log_path_and_readings(self) -> float:
        return self.chain.log_density() + along_path(self.table, self.path)

    def log_joint(self) -> float:
        return self.log_path_and_readings() + self.log_prior()[0]
