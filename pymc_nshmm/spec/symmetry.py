"""Which renumberings of the states leave a model's density unchanged."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
from scipy.optimize import linear_sum_assignment

from pymc_nshmm.distributions.chain_rv import ChainInputs
from pymc_nshmm.inference import possible_states
from pymc_nshmm.spec.evaluate import Values, compile_values
from pymc_nshmm.spec.model_spec import ModelSpec
from pymc_nshmm.spec.state_axes import permute_states, state_axes
from pymc_nshmm.spec.transformed import Transformed


def _same(a: np.ndarray, b: np.ndarray) -> bool:
    return bool(np.allclose(a, b, rtol=1e-10, atol=1e-10))


def _shifts(inputs: ChainInputs) -> np.ndarray:
    """The (T, N, N) values of `log_odds`, with zeros where the chain ignores them."""
    log_odds, lengths = np.asarray(inputs.log_odds), np.asarray(inputs.lengths)
    shifts = np.where(np.eye(log_odds.shape[1], dtype=bool), 0, log_odds)
    if shifts.size:
        shifts[np.cumsum(lengths) - lengths] = 0
    return shifts


class Symmetry:
    """Tests a renumbering on the chain, the likelihood and the priors, at a random point.

    A renumbering is an `order`, a permutation of the N states in which new state k is old state
    ``order[k]``. The symmetries are what lets labels switch between chains.
    """

    def __init__(self, spec: ModelSpec) -> None:
        self.spec, self.axes = spec, state_axes(spec)
        self.transformed = Transformed(spec.model)
        self.variables = [v for v in spec.model.free_RVs if v.name in self.axes]
        self._tested: dict[tuple[int, ...], bool] = {}

    def permute(self, values: Values, order: Sequence[int]) -> Values:
        """One draw with its states renumbered."""
        return permute_states(values, self.axes, self.spec.path.name, order)

    @cached_property
    def _pieces(self) -> Callable[[Values], list[np.ndarray]]:
        """Computes the chain's inputs, then the log density of all that is free of the path."""
        spec = self.spec
        outputs = [*spec.chain_inputs, spec.log_density(spec.independent)]
        return compile_values(outputs, spec.model.free_RVs, jit=False)

    @cached_property
    def _point(self) -> tuple[Values, list[np.ndarray], np.ndarray]:
        """Values at which no two states agree by chance; `_pieces` and the table there."""
        spec, rng = self.spec, np.random.default_rng(0)
        values = spec.example_values()
        for variable in spec.model.free_RVs:
            if variable.dtype.startswith("float"):
                point = self.transformed.to_point([variable], values)
                for name, value in point.items():
                    value = np.where(np.isfinite(value), value, 0)  # ties have no ordered form
                    size = 0.1 + 1e-6 * np.abs(value)
                    point[name] = value + size * rng.uniform(-1, 1, value.shape)
                values = self.transformed.from_point([variable], point, values)
        return values, self._pieces(values), spec.log_emissions(values)

    def _test(self, order: list[int]) -> bool:
        """Whether renumbering the values only renumbers the chain and the (T, N) log emissions."""
        values, (*inputs, prior), table = self._point
        moved, families = self.permute(values, order), self.spec.structure.families
        if not np.isfinite(prior) or not self.transformed.can_hold(self.variables, moved):
            return False
        *new_inputs, new_prior = self._pieces(moved)
        old, new = ChainInputs(*inputs), ChainInputs(*new_inputs)
        possible = possible_states(old.known_states, len(order))
        minima = self.spec.structure.min_durations
        n = self.spec.n_running  # the end states only hold copies of another's parameters
        return (
            np.array_equal(possible, possible[:, order])
            and tuple(families[state] for state in order) == families
            and np.array_equal(minima[order], minima)
            and _same(new_prior, prior)
            and _same(new.initial, old.initial[:, order])
            and _same(new.weights, old.weights[:, :, order][:, :, :, order])
            and _same(new.durations[:, :n], old.durations[:, order[:n]])
            and _same(_shifts(new)[:, :n], _shifts(old)[:, order[:n]][:, :, order])
            and _same(self.spec.log_emissions(moved)[:, :n], table[:, order[:n]])
        )

    @cached_property
    def complete(self) -> bool:
        """Whether every renumbering holds: one swap and one rotation generate them all."""
        states = list(range(self.spec.n_states))
        return self._test(states[1::-1] + states[2:]) and self._test(states[1:] + states[:1])

    def holds(self, order: Sequence[int]) -> bool:
        """Whether the density is the same when new state k is old state ``order[k]``."""
        key = tuple(int(state) for state in order)
        if key not in self._tested:
            self._tested[key] = key == tuple(sorted(key)) or self.complete or self._test(list(key))
        return self._tested[key]

    def best_order(self, agreement: np.ndarray) -> list[int]:
        """The symmetry that best matches wanted labels with present ones.

        `agreement` is (N, N): how well each wanted label (row) fits each present one (column).
        """
        # States that nothing matches, as unused ones, keep their numbers.
        agreement = agreement + 1e-9 * np.eye(len(agreement))
        order = best_match(agreement)
        if self.holds(order):
            return order
        # Only some states are interchangeable: match within each such set.
        order = list(range(len(agreement)))
        for members in self._interchangeable:
            match = best_match(agreement[np.ix_(members, members)])
            for state, other in zip(members, match, strict=True):
                order[state] = members[other]
        return order

    @cached_property
    def _interchangeable(self) -> list[list[int]]:
        """The states in sets, within which any two can be swapped."""
        sets: list[list[int]] = []
        for state in range(self.spec.n_states):
            for members in sets:
                if self.holds(swap_order(self.spec.n_states, members[0], state)):
                    members.append(state)
                    break
            else:
                sets.append([state])
        return sets


def best_match(agreement: np.ndarray) -> list[int]:
    """The column for each row that gives the largest total."""
    return linear_sum_assignment(agreement, maximize=True)[1].tolist()


def swap_order(n_states: int, first: int, second: int) -> list[int]:
    """The order that swaps two states and leaves the rest."""
    order = list(range(n_states))
    order[first], order[second] = second, first
    return order


def state_means(probabilities: np.ndarray, column: np.ndarray) -> np.ndarray:
    """(N,) means of a (T,) column given (T, N) probabilities; in an unused state, that of all."""
    present = ~np.isnan(column)
    weights = probabilities[present].astype(float) + 1e-12
    return column[present] @ weights / weights.sum(axis=0)
