"""The random effects of an id that the fit never saw, as shifts that are linear in them."""

from collections.abc import Callable, Sequence

import numpy as np
import pymc as pm

from pymc_nshmm.builder.predictor import Predictor
from pymc_nshmm.spec.evaluate import Values
from pymc_nshmm.spec.inputs import Rows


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
        # For each predictor and each of its blocks of ids, (q, *axes, K): an effect's coefficients.
        self._loadings: list[list[np.ndarray]] = []
        lengths = {dim: len(labels) for dim, labels in model.coords.items()}
        lengths["state"] = lengths["next_state"]  # with the end states
        self._axes = [tuple(lengths[axis] for axis in each.axes) for each in predictors]
        sds = []
        for predictor, axes in zip(predictors, self._axes, strict=True):
            shapes = dict(predictor.population_shapes(model))
            ones = {name: np.ones(shape) for name, shape in shapes.items()}
            coefficients = predictor.by_draw(model, [draw | ones for draw in draws])
            blocks = zip(predictor.design.blocks, coefficients, strict=True)
            self._loadings.append([])
            for shape, sd in zip(shapes.values(), (x[-1] for b, x in blocks if b.by), strict=True):
                loading, own = _loading(shape, sd, axes)
                self._loadings[-1].append(loading)
                sds.append(own)
        self.sd = np.concatenate(sds)

    def design(self, covariates: Rows, count: int) -> np.ndarray:
        """(R, N, ..., Q) the shift per unit of each effect; zero in rows that have a fitted id."""
        shifts, first = [], 0
        parts = zip(self._predictors, self._loadings, self._axes, strict=True)
        for predictor, loadings, axes in parts:
            design = predictor.design
            values = {k: covariates.get(k, np.full(count, np.nan)) for k in design.names}
            rows = design.rows(values, lambda row: f"new row {row} (counted from 0)")
            # Only rows with no reading may lack a covariate.
            features = [np.nan_to_num(x) * (ids < 0)[:, None] for x, ids in rows if ids is not None]
            shift = np.zeros((count, len(self.sd), *axes))
            for x, loading in zip(features, loadings, strict=True):
                shift[:, first : first + len(loading)] = np.tensordot(x, loading, (1, -1))
                first += len(loading)
            shifts.append(shift)
        return np.moveaxis(self._combined(shifts), 1, -1)

    def shift(self, design: np.ndarray, effects: np.ndarray) -> np.ndarray:
        """(R, N, ..., D) from the (S, Q, D) effects of S units, whose rows come in turn."""
        by_unit = design.reshape(len(effects), -1, len(self.sd)) @ (self.sd * effects)
        return by_unit.reshape(*design.shape[:-1], -1)


def _loading(
    shape: tuple[int, ...], sd: np.ndarray, axes: tuple[int, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """Which of (*axes, K) coefficients each effect moves, and its (q, D) sd.

    The effects have this `shape`, and `sd` is (D, ...) that of the coefficients; both broadcast.
    Effects on moves that cannot happen are left out.
    """
    whole, size = (*axes, shape[-1]), int(np.prod(shape))
    owners = np.broadcast_to(np.arange(size).reshape(shape), sd.shape[1:])
    # End states, which come last, have no coefficients.
    lacking = [(0, n - m if m > 1 else 0) for n, m in zip(whole, owners.shape, strict=True)]
    owners, sd = np.pad(owners, lacking), np.pad(sd, [(0, 0), *lacking])
    sd = np.broadcast_to(sd, (len(sd), *whole))
    masks = [(owners == q) & sd.any(axis=0) for q in range(size)]
    masks = [mask for mask in masks if mask.any()]
    sds = [sd[:, mask][:, 0] for mask in masks]
    return np.reshape(masks, (-1, *whole)).astype(float), np.reshape(sds, (-1, len(sd)))
