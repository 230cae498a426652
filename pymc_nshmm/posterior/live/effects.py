"""The random effects of an id that the fit never saw, as shifts that are linear in them."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pymc as pm

from pymc_nshmm.builder.predictor import Predictor
from pymc_nshmm.posterior.live.densities import distinct
from pymc_nshmm.spec.emissions.emission import Ahead
from pymc_nshmm.spec.evaluate import Values


class _Block(NamedTuple):
    """The q effects that one column of ids has in one predictor."""

    name: str  # as in `Predictor.population_shapes`
    entries: np.ndarray  # (q,) their flat places there; none for a move that cannot happen
    loadings: np.ndarray  # (q, *axes, K) what a unit of each adds to the coefficients
    sd: np.ndarray  # (q, D) in the fitted population


class Effects:
    """The Q random effects that one id has in one emission, or in switching.

    They are held standardised, as (Q, D) arrays, so that their prior is N(0, 1) under every draw.

    Attributes
    ----------
    sd : ndarray
        (Q, D) the fitted population's standard deviations.
    """

    def __init__(
        self,
        predictors: Sequence[Predictor],
        combined: Callable[[Sequence[np.ndarray]], np.ndarray],
        model: pm.Model,
        draws: Sequence[Values],
    ) -> None:
        """`combined` joins the predictors' shifts into one."""
        self._predictors, self._combined = predictors, combined
        lengths = {dim: len(labels) for dim, labels in model.coords.items()}
        lengths["state"] = lengths["next_state"]  # with the end states
        self._axes = [tuple(lengths[axis] for axis in each.axes) for each in predictors]
        self._blocks = [
            _blocks_of(predictor, axes, model, draws)
            for predictor, axes in zip(predictors, self._axes, strict=True)
        ]
        self.sd = np.concatenate([block.sd for blocks in self._blocks for block in blocks])

    def design(self, ahead: Ahead) -> np.ndarray:
        """(R, N, ..., Q) the shift per unit of each effect; zero in rows that have a fitted id."""
        (_, count, covariates), shifts, first = ahead, [], 0
        for predictor, blocks, axes in zip(self._predictors, self._blocks, self._axes, strict=True):
            design = predictor.design
            values = {k: covariates.get(k, np.full(count, np.nan)) for k in design.names}
            rows = design.rows(values, lambda row: f"new row {row} (counted from 0)")
            # Only rows with no reading may lack a covariate.
            features = [np.nan_to_num(x) * (ids < 0)[:, None] for x, ids in rows if ids is not None]
            shift = np.zeros((count, len(self.sd), *axes))
            for x, block in zip(features, blocks, strict=True):
                shift[:, first : first + len(block.sd)] = np.tensordot(x, block.loadings, (1, -1))
                first += len(block.sd)
            shifts.append(shift)
        return np.moveaxis(self._combined(shifts), 1, -1)

    def shift(self, ahead: Ahead, effects: np.ndarray) -> np.ndarray:
        """(R, N, ..., D) from the (S, Q, D) effects of S units, whose rows come in turn.

        R is 1 if there is one unit, and all its rows have the same covariates.
        """
        design, (units, size, draws) = self.design(distinct(ahead)), effects.shape
        by_unit = design.reshape(min(units, len(design)), -1, size) @ (self.sd * effects)
        shift = by_unit.reshape(-1, *design.shape[1:-1], draws)
        return shift if units == 1 else shift.repeat(ahead.steps // len(shift), axis=0)

    def replaced(self, effects: np.ndarray, drawn: Values) -> np.ndarray:
        """(Q, D) effects, with those that `drawn` holds by name, as (D, ...), in their places."""
        effects, first = effects.copy(), 0
        for block in (block for blocks in self._blocks for block in blocks):
            if block.name in drawn:
                flat = drawn[block.name].reshape(effects.shape[1], -1)
                effects[first : first + len(block.sd)] = flat[:, block.entries].T
            first += len(block.sd)
        return effects


def _blocks_of(
    predictor: Predictor, axes: tuple[int, ...], model: pm.Model, draws: Sequence[Values]
) -> list[_Block]:
    """A predictor's random effects, with loadings over the whole of these `axes`."""
    found, populations = [], predictor.populations(model, draws)
    for (name, _), (own, sd) in zip(predictor.population_shapes(model), populations, strict=True):
        (entries,) = np.nonzero(sd.any(axis=1))
        whole = (len(own), *axes, own.shape[-1])
        # End states, which come last, have no coefficients.
        lacking = [(0, n - m if m > 1 else 0) for n, m in zip(whole, own.shape, strict=True)]
        loadings = np.broadcast_to(np.pad(own, lacking), whole)
        found.append(_Block(name, entries, loadings[entries], sd[entries]))
    return found
