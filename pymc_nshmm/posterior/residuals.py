"""One-step-ahead pseudo-residuals."""

from collections.abc import Callable, Hashable
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from scipy.special import ndtri

from pymc_nshmm.posterior.fit import Fit, MaxDraws
from pymc_nshmm.posterior.readings import all_emissions
from pymc_nshmm.spec.emissions.circular import CIRCULAR, wrapped
from pymc_nshmm.spec.emissions.emission import Emission
from pymc_nshmm.spec.emissions.observed import Observed
from pymc_nshmm.spec.evaluate import Values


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

    References
    ----------
    Zucchini, MacDonald and Langrock (2016), Hidden Markov Models for Time Series, 2nd edition,
    section 6.2. Dunn and Smyth (1996), Randomized quantile residuals, Journal of Computational and
    Graphical Statistics 5(3).

    Examples
    --------
    >>> pseudo_residuals(idata, model=model).std()  # doctest: +SKIP
    """
    fit, rng = Fit(idata, model, max_draws, progressbar), np.random.default_rng(random_seed)
    chosen = _chosen(fit, var_names)
    tails = [(_AngleTails if each.is_angle else _Tails)(each, rng) for _, each in chosen]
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
    for (emission, observed), each in zip(chosen, tails, strict=True):
        below, at, above = each.totals / fit.size
        share = rng.random(at.shape)
        lower, upper = below + share * at, above + (1 - share) * at
        scores = np.where(lower < upper, ndtri(lower), -ndtri(upper))
        scores[np.isnan(observed.data)] = np.nan
        for name, series in observed.series(scores, emission.channels):
            # The variables of one emission are at different steps.
            channels[name] = np.where(np.isnan(series), channels.get(name, np.nan), series)
    table = np.column_stack(list(channels.values()))
    if len(channels) == 1:
        return fit.over_time(table[:, 0], "residual").assign_attrs(channel=str(*channels))
    return fit.over_time(table, "residual", channel=list(channels))


class _Tails:
    """Sums over draws of the forecast's probability below, at and above each reading."""

    def __init__(self, observed: Observed, rng: np.random.Generator) -> None:
        self.observed, self.rng = observed, rng
        self.readings = np.nan_to_num(observed.data)
        self.totals = np.zeros((3, *observed.data.shape))
        self._cdf: Callable[[Values], tuple[np.ndarray, ...]] | None = None

    def add(self, values: Values, predicted: np.ndarray) -> None:
        """Add one draw, whose (T, N) probabilities of the states are given the steps before."""
        weights = self._weights(predicted)
        parts = self._parts(self.observed.parameters(values))
        for total, part in zip(self.totals, parts, strict=True):
            total += (weights * part).sum(axis=0)

    def _weights(self, predicted: np.ndarray) -> np.ndarray:
        """(N, rows, 1, ...) probabilities of the states at each reading's step."""
        weights = predicted[self.observed.steps].T
        return weights.reshape(*weights.shape, *[1] * (self.readings.ndim - 1))

    def _parts(self, parameters: Values) -> tuple[np.ndarray, ...]:
        """In each state, the probability below, at and above each reading."""
        if self._cdf is None:
            distribution = self.observed.distribution(parameters)
            try:
                self._step_inside(*distribution.on_edges(parameters, self.readings))
                self._cdf = distribution.cdf(self.readings)
            except NotImplementedError:
                raise ValueError(
                    f"Residuals need a cumulative distribution, and PyMC has none for "
                    f"'{self.observed.name}'. Choose other variables with var_names=, or give it a "
                    "`logcdf` in a CustomDist."
                ) from None
        return self._cdf(parameters)

    def _step_inside(self, at_bottom: np.ndarray, at_top: np.ndarray) -> None:
        """Move readings off the edge of the support, where only rounding can have put them."""
        data = self.observed.data
        for sign, at_edge in ((1, at_bottom), (-1, at_top)):
            moved = at_edge.all(axis=0) & ~np.isnan(data)
            for channel in np.ndindex(data.shape[1:]) if moved.any() else ():
                rows, inward = np.flatnonzero(moved[:, *channel]), sign * data[:, *channel]
                distinct = np.unique(inward[~np.isnan(inward)])
                nearest = np.minimum(np.searchsorted(distinct, inward[rows]) + 1, len(distinct) - 1)
                shares = self.rng.random(len(rows)) / 2
                self.readings[rows, *channel] += sign * shares * (distinct[nearest] - inward[rows])


class _AngleTails(_Tails):
    """`_Tails` of angles. Each circle is cut opposite to its forecast's mean.

    The cut is the same for all draws and depends only on earlier readings, so the residuals are
    standard normal, and turning all angles alike does not change them.
    """

    def __init__(self, observed: Observed, rng: np.random.Generator) -> None:
        super().__init__(observed, rng)
        self.family = CIRCULAR[type(observed.variable.owner.op)]
        self.resultants = np.zeros(observed.data.shape, complex)

    def add_direction(self, values: Values, predicted: np.ndarray) -> None:
        """Add one draw's forecast of each reading's mean unit vector."""
        mean, concentration = self.observed.parameters(values).values()
        vectors = self.family.resultant_length(concentration) * np.exp(1j * mean)
        self.resultants += (self._weights(predicted) * vectors).sum(axis=0)

    @cached_property
    def _arcs(self) -> tuple[np.ndarray, np.ndarray]:
        """The cuts and the readings. One on its cut moves within its own share of the circle."""
        cuts = np.angle(-self.resultants)
        on_cut = np.abs(wrapped(self.readings - cuts)) < 1e-6
        shifts = self.rng.uniform(-np.pi, np.pi, cuts.shape) / max(len(cuts), 100)
        return cuts, np.where(on_cut, cuts + shifts, self.readings)

    def _parts(self, parameters: Values) -> tuple[np.ndarray, ...]:
        below, above = self.family.arc_masses(*self._arcs, *parameters.values())
        # No angle is impossible, so one whose tail underflows gets the largest finite score.
        smallest = np.finfo(float).tiny
        return np.maximum(below, smallest), np.zeros(()), np.maximum(above, smallest)


def _chosen(fit: Fit, var_names: Any) -> list[tuple[Emission, Observed]]:
    """The observed variables that `var_names` names, by their own name or their emission's."""
    if var_names is None:
        emissions = all_emissions(fit, "form residuals", "Choose others with var_names=.")
    else:
        emissions = fit.spec.emissions
    chosen = [(emission, observed) for emission in emissions for observed in emission.observed]
    if var_names is not None:
        names = [var_names] if isinstance(var_names, str) else list(var_names)
        known = list(dict.fromkeys(each.name for pair in chosen for each in pair))
        if unknown := [name for name in names if name not in known]:
            raise ValueError(f"`var_names` has {unknown}, but the readings are {known}.")
        chosen = [(e, o) for name in names for e, o in chosen if name in (e.name, o.name)]
    if not chosen:
        raise ValueError("No observed variable depends on the path, so there are no residuals.")
    return chosen
