"""One joint update of a weak-limit HDP: its concentrations, top-level weights and rows.

The weight of a move to an unused state is often below exp(-1,000,000), and is stored as
`LEAST_WEIGHT`. No parameter is ever conditioned on such a value: the top level is updated with the
rows integrated out and the unused states summed, and those are then drawn afresh. So it only adds
1e-50 to the chance of a move whose mean, over those draws, is of ordinary size.
"""

from collections.abc import Sequence

import numpy as np

from pymc_nshmm.kernels.conjugate.variates import SMALLEST, dirichlet_density, gamma_density
from pymc_nshmm.kernels.hierarchy.top_level import LOGITS, move_top_level
from pymc_nshmm.randomness import Randomness
from pymc_nshmm.spec.evaluate import Values, evaluate
from pymc_nshmm.spec.hierarchy import Hierarchy
from pymc_nshmm.spec.model_spec import ModelSpec
from pymc_nshmm.step.state import GibbsState
from pymc_nshmm.step.updates.update import Update, Use, hyperparameters

LEAST_WEIGHT = 1e-50  # far smaller ones would send every step of a pass down its slow branch


def draw_dirichlets(
    concentrations: np.ndarray, least: float, rng: np.random.Generator
) -> np.ndarray:
    """Dirichlet vectors along the last axis, drawn in logs; at least `least`, or 0 if forbidden."""
    # Gamma(a) is Gamma(a + 1) times a uniform number to the power 1 / a.
    logs = np.log(rng.standard_gamma(concentrations + 1))
    with np.errstate(divide="ignore", over="ignore"):
        logs -= rng.standard_exponential(logs.shape) / concentrations
    draws = np.exp(logs - logs.max(axis=-1, keepdims=True))
    return np.maximum(draws / draws.sum(axis=-1, keepdims=True), least * (concentrations > 0))


class WeakLimit:
    """The HDP of `spec.hierarchy` in numbers, over L states and R Dirichlet rows.

    Its `concentrations` are always (3,): gamma, alpha and kappa, which is unused unless `sticky`.

    Attributes
    ----------
    owners : (R,) array
        The state that each row leaves, or -1 for a row of first states.
    sticky : bool
        Whether a row's own entry gains kappa, or else is zero.
    """

    def __init__(self, owners: np.ndarray, n_states: int, sticky: bool) -> None:
        self.owners, self.n_states, self.sticky = owners, n_states, sticky
        self._is_own = owners[:, None] == np.arange(n_states)

    def row_priors(self, concentrations: np.ndarray, beta: np.ndarray) -> np.ndarray:
        """(R, L) the concentrations of the rows."""
        _, alpha, kappa = concentrations
        return np.where(self._is_own, alpha * beta + kappa if self.sticky else 0.0, alpha * beta)

    def redraw(
        self,
        concentrations: np.ndarray,
        beta: np.ndarray,
        counts: np.ndarray,
        priors: np.ndarray,
        random: Randomness,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """New concentrations, top-level weights and rows, given the (R, L) `counts` of a path.

        `priors` is (3, 2): the Gamma shape and rate of each concentration, or zeros to fix it.
        """
        used, left = counts.any(axis=0), counts.any(axis=1)
        n_used = np.count_nonzero(used)
        # Each state in use has a column of its own, and the others share the last.
        column = np.where(used, used.cumsum() - 1, n_used)
        shares = np.bincount(column) / self.n_states
        merged = np.zeros((np.count_nonzero(left), len(shares)))
        merged[:, :n_used] = counts[left][:, used]
        owners = np.append(column, -1)[self.owners[left]]

        point = np.log(np.append(concentrations, np.maximum(np.bincount(column, beta), SMALLEST)))
        move_top_level((merged, owners, self.sticky, shares, priors), point, random.stream)
        concentrations, masses = (
            np.exp(point[:LOGITS]),
            np.exp(point[LOGITS:] - point[LOGITS:].max()),
        )
        beta = masses[column] / masses.sum()
        if n_used < self.n_states:
            each = np.full(self.n_states - n_used, concentrations[0] / self.n_states)
            beta[~used] *= draw_dirichlets(each, SMALLEST, random.rng)
        beta = np.maximum(beta, SMALLEST)
        rows = draw_dirichlets(
            self.row_priors(concentrations, beta) + counts, LEAST_WEIGHT, random.rng
        )
        return concentrations, beta, rows

    def log_density(
        self, concentrations: np.ndarray, beta: np.ndarray, rows: np.ndarray
    ) -> tuple[float, float]:
        """That of `beta` and `rows` given the concentrations, and their summed logs."""
        top = np.full(self.n_states, concentrations[0] / self.n_states)
        priors = np.append(top, self.row_priors(concentrations, beta))
        return dirichlet_density(priors, np.append(beta, rows), self.n_states)


class HierarchyUpdate(Update):
    """`WeakLimit.redraw` for a model's variables. `uses` are those of its `initial` and `rows`."""

    def __init__(
        self, hierarchy: Hierarchy, uses: Sequence[Use], spec: ModelSpec, example: Values
    ) -> None:
        self.hierarchy, self.variables, self.uses = hierarchy, hierarchy.variables, uses
        self._rows_shape, n_states = example[hierarchy.rows.name].shape, spec.n_states
        owners = np.broadcast_to(np.arange(n_states), self._rows_shape[:-1])
        self.weak_limit = WeakLimit(np.append(-1, owners), n_states, hierarchy.is_sticky)
        self._fixed, self._free = np.ones(3), {}
        for place, variable in enumerate(hierarchy.concentrations):
            if variable in self.variables:
                prior = hyperparameters(variable, spec, example, lambda a, scale: (a, 1 / scale))
                self._free[place] = variable.name, prior
            else:
                (self._fixed[place],) = evaluate([variable], {})

    def _concentrations(self, values: Values) -> tuple[np.ndarray, np.ndarray]:
        """Their (3,) values and (3, 2) priors."""
        concentrations, priors = self._fixed.copy(), np.zeros((3, 2))
        for place, (name, prior) in self._free.items():
            concentrations[place], priors[place] = values[name], prior(values)
        return concentrations, priors

    def redraw(self, values: Values, state: GibbsState, random: Randomness, overrelax: bool) -> int:
        hierarchy, n_states = self.hierarchy, self.weak_limit.n_states
        counts = []
        for variable, (term, role, source) in zip(
            (hierarchy.initial, hierarchy.rows), self.uses, strict=True
        ):
            totals = np.zeros((2, values[variable.name].size))
            term.add_sufficient_statistics(totals, source.start, role, state, random)
            counts.append(totals[0].reshape(-1, n_states))
        concentrations, priors = self._concentrations(values)
        concentrations, beta, rows = self.weak_limit.redraw(
            concentrations, values[hierarchy.beta.name], np.vstack(counts), priors, random
        )
        values |= {name: np.array(concentrations[k]) for k, (name, _) in self._free.items()}
        values[hierarchy.beta.name], values[hierarchy.initial.name] = beta, rows[0]
        values[hierarchy.rows.name] = rows[1:].reshape(self._rows_shape)
        return 0

    def log_density(self, values: Values) -> tuple[float, float]:
        """The Jacobian is that of the variables' prior quantiles, so the two sum to zero.

        On a log scale the density of the unused states' weights swings by thousands of nats from
        draw to draw, which would hide any difference between the modes of two chains.
        """
        density, _ = self.log_density_and_logs(values)
        return density, -density

    def log_density_and_logs(self, values: Values) -> tuple[float, float]:
        """The prior's log density, and the log Jacobian of taking every entry's log."""
        hierarchy, free = self.hierarchy, list(self._free)
        concentrations, priors = self._concentrations(values)
        rows = np.append(values[hierarchy.initial.name], values[hierarchy.rows.name])
        density, logs = self.weak_limit.log_density(
            concentrations, values[hierarchy.beta.name], rows
        )
        of_logs, own_logs = gamma_density(priors[free, 0], priors[free, 1], concentrations[free])
        return density + of_logs - own_logs, logs + own_logs
