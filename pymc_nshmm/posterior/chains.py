"""Compare a trace's chains by a few draws of each: how high they are, and how they number states.

Only the draws and the model are used, so this holds for any sampler and any saved trace.
"""

from collections.abc import Iterable
from functools import cached_property
from math import ceil
from typing import NamedTuple

import numpy as np
import pytensor.tensor as pt

from pymc_nshmm.inference import NumericChain
from pymc_nshmm.posterior.diagnosis import are_stuck
from pymc_nshmm.spec.densities import with_observed_values
from pymc_nshmm.spec.dependence import parents
from pymc_nshmm.spec.evaluate import Values, compile_values
from pymc_nshmm.spec.hierarchy import find_hierarchy
from pymc_nshmm.spec.model_spec import ModelSpec
from pymc_nshmm.spec.symmetry import Symmetry, best_match, state_means

DRAWS_PER_CHAIN = 8


class Alignment(NamedTuple):
    """How to number the states alike in all chains."""

    orders: dict[int, list[int]]  # by the position of each chain that needs renumbering
    violation: str  # why the states cannot follow `order_by`; empty if they can


class ChainComparison:
    """Each chain's log density and state probabilities on the model's data, from a few draws.

    Attributes
    ----------
    probabilities : ndarray
        (chains, T, N) mean state probabilities.
    """

    def __init__(
        self,
        spec: ModelSpec,
        draws: Iterable[tuple[Values, NumericChain, np.ndarray]],
        shape: tuple[int, int],
    ) -> None:
        self.spec, self._shape = spec, shape
        self._points: list[Values] = []
        likelihoods, smoothed = [], ceil(shape[1] / 2)
        self.probabilities = np.zeros((shape[0], *spec.likelihood.shape), np.float32)
        for (chain, draw), (values, hidden, table) in zip(np.ndindex(shape), draws, strict=True):
            likelihoods.append(hidden.log_likelihood(table))
            self._points.append(values)
            # The smoother is the dearer pass, and labels are plain from fewer draws.
            if draw % 2 == 0 and likelihoods[-1] > -np.inf:
                self.probabilities[chain] += hidden.smooth(table) / smoothed
        self._likelihoods = np.array(likelihoods)

    @cached_property
    def log_densities(self) -> np.ndarray:
        """(chains, draws) log posterior densities, with the path summed out and the Jacobians."""
        priors = _log_priors(self.spec, self._points)
        # A draw on the edge of its support, such as a probability of 0, has no finite density.
        densities = self._likelihoods + (priors if np.isfinite(priors).all() else 0)
        return densities.reshape(self._shape)

    @cached_property
    def _symmetry(self) -> Symmetry:
        return Symmetry(self.spec)

    def alignment(self, column: np.ndarray | None, kept: np.ndarray | None = None) -> Alignment:
        """Choose a renumbering for each chain, among the model's symmetries.

        Each chain's state probabilities are matched with those of the first of the (chains,)
        `kept` ones, by default those that are not stuck. If there is a (T,) `column`, the states
        then run from its lowest mean in the kept chains to its highest.
        """
        kept = ~are_stuck(self.log_densities) if kept is None else kept
        unchanged = list(range(self.spec.n_states))
        reference, orders = self.probabilities[kept.argmax()], []
        for probabilities in self.probabilities:
            agreement = (reference.T @ probabilities).astype(float)
            switched = _numbered_differently(agreement)
            orders.append(self._symmetry.best_order(agreement) if switched else unchanged)
        if column is not None:
            total = sum(self.probabilities[k][:, orders[k]] for k in np.flatnonzero(kept))
            if not ascends(np.asarray(total), column):
                ascending = ascending_order(np.asarray(total), column, self._symmetry)
                orders = [[order[state] for state in ascending] for order in orders]
        changed = {chain: order for chain, order in enumerate(orders) if order != unchanged}
        return Alignment(changed, "" if column is None else self._violation(column, kept, orders))

    def _violation(self, column: np.ndarray, kept: np.ndarray, orders: list[list[int]]) -> str:
        """Say so if, once renumbered, the states of a kept chain do not follow `order_by`."""
        for chain in np.flatnonzero(kept).tolist():
            probabilities = self.probabilities[chain][:, orders[chain]]
            if not ascends(probabilities, column):
                means = state_means(probabilities, column)[: self.spec.n_running]
                return (
                    "The states' means of `order_by` are "
                    f"{np.round(means, 3).tolist()}, which do not "
                    "rise, because priors, known states or allowed moves tie the names to the "
                    "states in another way. Make those agree with `state_names` and sample again, "
                    "or leave `order_by` out."
                )
        return ""


def ascends(probabilities: np.ndarray, column: np.ndarray) -> bool:
    """Whether a (T,) column's mean rises over the states in use, or falls by too little to tell."""
    means = state_means(probabilities, column)[in_use(probabilities)]
    return bool((np.diff(means) > -0.05 * np.nanstd(column)).all())


def in_use(probabilities: np.ndarray) -> np.ndarray:
    """(N,) whether each state holds a few steps, given (T, N) probabilities."""
    per_step = probabilities[0].sum()  # more than 1 if several chains were added up
    return probabilities.sum(axis=0) >= 3 * per_step


def _numbered_differently(agreement: np.ndarray) -> bool:
    """Whether renumbering would make two decodings agree on a tenth more of the steps.

    Entry (i, j) of `agreement` counts the steps in state i of one and state j of the other.
    """
    gain = agreement[:, best_match(agreement)].trace() - agreement.trace()
    return bool(gain > 0.1 * agreement.sum())


def ascending_order(probabilities: np.ndarray, column: np.ndarray, symmetry: Symmetry) -> list[int]:
    """The symmetry that best sorts the states by a (T,) column, given (T, N) probabilities."""
    ranks = state_means(probabilities, column).argsort().argsort()
    return symmetry.best_order(np.outer(np.arange(len(ranks)), ranks))


def _log_priors(spec: ModelSpec, points: list[Values]) -> np.ndarray:
    """(draws,) log densities, with Jacobians, of all that the path does not enter.

    Terms whose variables the draws lack are left out.
    """
    model, names = spec.model, points[0].keys()
    terms, hierarchy = [], find_hierarchy(model)
    for variable in spec.independent:
        if hierarchy and variable in hierarchy.variables:
            continue  # their density swings by thousands of nats, with the weights of unused states
        needed = (parents(variable, model) | {variable}).intersection(model.free_RVs)
        if not all(each.name in names for each in needed):
            continue
        terms.append(spec.density(variable).sum())
        if (transform := model.rvs_to_transforms.get(variable)) is not None:
            value = transform.forward(variable, *variable.owner.inputs)
            terms.append(transform.log_jac_det(value, *variable.owner.inputs).sum())
    total = with_observed_values([sum(terms, start=pt.constant(0.0))], model)
    density = compile_values(total, model.free_RVs, jit=False)
    return np.array([density(values)[0] for values in points])
