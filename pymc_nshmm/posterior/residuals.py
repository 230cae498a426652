"""One-step-ahead pseudo-residuals."""

from collections.abc import Hashable
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pytensor.graph.basic import Variable
from pytensor.tensor.random.basic import MvNormalRV
from pytensor.tensor.random.op import RandomVariable
from scipy.special import ndtri

from pymc_nshmm.posterior.angles import wrapped
from pymc_nshmm.posterior.fit import Fit, MaxDraws
from pymc_nshmm.posterior.outcomes import Outcome, observed_dependents, whole_name
from pymc_nshmm.posterior.von_mises import arc_masses, resultant_lengths

# Less probability than this is rounding error.
NO_MASS = 1e-12


def pseudo_residuals(
    idata: xr.DataTree,
    *,
    var_names: Any = None,
    max_draws: MaxDraws = None,
    random_seed: Any = 0,
    progressbar: bool = True,
    model: pm.Model | None = None,
) -> xr.DataArray:
    """Each reading's place in its forecast from the steps before, as a standard normal score.

    Under the model, each channel's residuals are independent and standard normal. A count or label
    takes a random place within its own probability. So does a reading on the edge of a
    continuous support, within the half of the gap to the nearest other reading. An angle is
    measured from the direction opposite to its forecast's mean. Channels of one step may be
    correlated.

    Parameters
    ----------
    idata : DataTree
    var_names : str or list of str, optional
        Observed variables; by default all that depend on the path.
    random_seed : int or Generator
    max_draws, progressbar, model
        As in `state_probabilities`.

    Returns
    -------
    DataArray
        (time,), or (time, channel) with several channels. NaN where a reading is missing, and
        infinite where its tail probability is too small for a float.

    Examples
    --------
    >>> pseudo_residuals(idata, model=model).std()  # doctest: +SKIP
    """
    fit, rng = Fit(idata, model, max_draws, progressbar), np.random.default_rng(random_seed)
    outcomes = [Outcome(variable, fit) for variable in _chosen(fit, var_names)]
    tails = [(_AngleTails if outcome.is_angle else _Tails)(outcome, rng) for outcome in outcomes]
    if angles := [each for each in tails if isinstance(each, _AngleTails)]:
        for values, chain, table in fit.draws("Mean directions"):
            predicted = chain.predict(table)
            for angle in angles:
                angle.add_direction(values, predicted)
    for values, chain, table in fit.draws("Residuals"):
        predicted = chain.predict(table)
        for each in tails:
            each.add(values, predicted)

    channels: dict[Hashable, np.ndarray] = {}
    for outcome, each in zip(outcomes, tails, strict=True):
        below, at, above = each.totals / fit.size
        share = rng.random(at.shape)
        lower, upper = below + share * at, above + (1 - share) * at
        scores = np.where(lower < upper, ndtri(lower), -ndtri(upper))
        outcome.add_channels(np.where(np.isnan(outcome.data), np.nan, scores), channels)
    table = np.column_stack(list(channels.values()))
    if len(channels) == 1:
        return fit.over_time(table[:, 0], "residual").assign_attrs(channel=str(*channels))
    return fit.over_time(table, "residual", channel=list(channels))


class _Tails:
    """Sums over draws of the forecast's probability below, at and above each reading."""

    def __init__(self, outcome: Outcome, rng: np.random.Generator) -> None:
        self.outcome, self.rng = outcome, rng
        self.function: Any = None
        self.readings = np.nan_to_num(outcome.data)
        self.totals = np.zeros((3, *outcome.data.shape))

    def add(self, values: Any, predicted: np.ndarray) -> None:
        weights = self._weights(predicted)
        parts = self._parts(self.outcome.parameters(values))
        for total, part in zip(self.totals, parts, strict=True):
            total += (weights * part).sum(axis=0)

    def _weights(self, predicted: np.ndarray) -> np.ndarray:
        """(N, rows, 1, ...) probabilities of the states at each reading's step."""
        weights = predicted[self.outcome.steps].T
        return weights.reshape(*weights.shape, *[1] * (self.readings.ndim - 1))

    def _parts(self, parameters: list[np.ndarray]) -> tuple[np.ndarray, ...]:
        """In each state, the probability below, at and above each reading."""
        if self.function is None:
            leading = (self.outcome.fit.n_states, len(self.readings))
            if "int" not in self.outcome.variable.type.dtype:
                edges = self.outcome.prepare(parameters, leading, self._edge_graphs)
                self._step_inside(*edges(parameters))
            self.function = self.outcome.prepare(parameters, leading, self._graphs)
        log_below, log_at = self.function(parameters)
        below, at = np.exp(log_below), np.exp(log_at)
        return below, at, np.maximum(-np.expm1(log_below) - at, 0)

    def _step_inside(self, at_bottom: np.ndarray, at_top: np.ndarray) -> None:
        """Move readings off the edge of the support, where only rounding can have put them."""
        data = self.outcome.data
        for sign, at_edge in ((1, at_bottom), (-1, at_top)):
            moved = at_edge.all(axis=0) & ~np.isnan(data)
            for channel in np.ndindex(data.shape[1:]) if moved.any() else ():
                rows, inward = np.flatnonzero(moved[:, *channel]), sign * data[:, *channel]
                distinct = np.unique(inward[~np.isnan(inward)])
                nearest = np.minimum(np.searchsorted(distinct, inward[rows]) + 1, len(distinct) - 1)
                shares = self.rng.random(len(rows)) / 2
                self.readings[rows, *channel] += sign * shares * (distinct[nearest] - inward[rows])

    def _edge_graphs(self, variable: Variable) -> list[Variable]:
        """Whether each reading is the lowest possible one, or the highest, and is no atom."""
        if variable.owner.op.ndim_supp:
            return [pt.zeros((1, *self.readings.shape), bool)] * 2
        log_below, log_at = self._graphs(variable)
        before, after = (
            pt.isneginf(pm.logp(variable, np.nextafter(self.readings, side)))
            for side in (-np.inf, np.inf)
        )
        no_atom = log_at < np.log(NO_MASS)
        return [before & no_atom & pt.isneginf(log_below), after & no_atom & (log_below > -NO_MASS)]

    def _graphs(self, variable: Variable) -> list[Variable]:
        op, readings = variable.owner.op, self.readings.astype(variable.type.dtype)
        if isinstance(op, MvNormalRV):
            mean, covariance = op.dist_params(variable.owner)
            variable = pm.Normal.dist(mean, pt.sqrt(pt.diagonal(covariance, 0, -2, -1)))
        try:
            if "int" in variable.type.dtype:
                return [pm.logcdf(variable, readings - 1), pm.logp(variable, readings)]
            # Just below the reading, which tells an atom from censoring or a hurdle.
            below, upto = (
                pm.logcdf(variable, x) for x in (np.nextafter(readings, -np.inf), readings)
            )
            if isinstance(op, RandomVariable):
                return [upto, pt.constant(-np.inf)]
            return [below, pt.log(pt.maximum(pt.exp(upto) - pt.exp(below), 0))]
        except NotImplementedError:
            raise ValueError(
                f"Residuals need a cumulative distribution, and PyMC has none for "
                f"'{self.outcome.name}'. Choose other variables with var_names=, or give it a "
                "`logcdf` in a CustomDist."
            ) from None


class _AngleTails(_Tails):
    """`_Tails` of von Mises readings. Each circle is cut opposite to its forecast's mean.

    The cut is the same for all draws and depends only on earlier readings, so the residuals are
    standard normal, and turning all angles alike does not change them.
    """

    def __init__(self, outcome: Outcome, rng: np.random.Generator) -> None:
        super().__init__(outcome, rng)
        self.resultants = np.zeros(outcome.data.shape, complex)

    def add_direction(self, values: Any, predicted: np.ndarray) -> None:
        mean, concentration = self.outcome.parameters(values)
        vectors = resultant_lengths(concentration) * np.exp(1j * mean)
        self.resultants += (self._weights(predicted) * vectors).sum(axis=0)

    @cached_property
    def _arcs(self) -> tuple[np.ndarray, np.ndarray]:
        """The cuts and the readings. One on its cut moves within its own share of the circle."""
        cuts = np.angle(-self.resultants)
        on_cut = np.abs(wrapped(self.readings - cuts)) < 1e-6
        shifts = self.rng.uniform(-np.pi, np.pi, cuts.shape) / max(len(cuts), 100)
        return cuts, np.where(on_cut, cuts + shifts, self.readings)

    def _parts(self, parameters: list[np.ndarray]) -> tuple[np.ndarray, ...]:
        below, above = arc_masses(*self._arcs, *parameters)
        # No angle is impossible, so one whose tail underflows gets the largest finite score.
        smallest = np.finfo(float).tiny
        return np.maximum(below, smallest), np.zeros(()), np.maximum(above, smallest)


def _chosen(fit: Fit, var_names: Any) -> list[Variable]:
    if var_names is None:
        variables = observed_dependents(fit, "form residuals", "Choose others with var_names=.")
    else:
        names = [var_names] if isinstance(var_names, str) else list(var_names)
        observed = [v for v in fit.spec.dependents if v in fit.model.observed_RVs]
        known = {whole_name(variable, fit.model): variable for variable in observed}
        if unknown := [name for name in names if name not in known]:
            raise ValueError(f"`var_names` has {unknown}, but the readings are {list(known)}.")
        variables = [known[name] for name in names]
    if not variables:
        raise ValueError("No observed variable depends on the path, so there are no residuals.")
    return variables
