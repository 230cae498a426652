"""One-step-ahead pseudo-residuals."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pytensor.graph.basic import Variable
from pytensor.tensor.random.basic import MvNormalRV, VonMisesRV
from pytensor.tensor.random.op import RandomVariable
from scipy import stats
from scipy.special import ndtri

from pymc_nshmm.posterior.fit import Fit, MaxDraws
from pymc_nshmm.posterior.outcomes import Outcome, observed_dependents, whole_name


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
    takes a random place within its own probability. Channels of one step may be correlated.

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
    tails = [_Tails(outcome) for outcome in outcomes]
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
        return fit.over_time(table[:, 0], "residual")
    return fit.over_time(table, "residual", channel=list(channels))


class _Tails:
    """Sums over draws of the forecast's probability below, at and above each reading."""

    def __init__(self, outcome: Outcome) -> None:
        self.outcome = outcome
        self.function: Any = None
        self.readings = np.nan_to_num(outcome.data)
        self.totals = np.zeros((3, *outcome.data.shape))

    def add(self, values: Any, predicted: np.ndarray) -> None:
        outcome, parameters = self.outcome, self.outcome.parameters(values)
        if isinstance(outcome.variable.owner.op, VonMisesRV):
            mean, concentration, angle = np.broadcast_arrays(
                *map(np.array, parameters), self.readings
            )
            upto, start = (stats.vonmises.cdf(x - mean, concentration) for x in (angle, -np.pi))
            below, at = np.clip(upto - start, 0, 1), np.zeros(())
            above = 1 - below
        else:
            leading = (predicted.shape[1], len(self.readings))
            self.function = self.function or outcome.prepare(parameters, leading, self._graphs)
            log_below, log_at = self.function(parameters)
            below, at = np.exp(log_below), np.exp(log_at)
            above = np.maximum(-np.expm1(log_below) - at, 0)
        weights = predicted[outcome.steps].T
        weights = weights.reshape(*weights.shape, *[1] * (self.readings.ndim - 1))
        for total, part in zip(self.totals, (below, at, above), strict=True):
            total += (weights * part).sum(axis=0)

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


def _chosen(fit: Fit, var_names: Any) -> list[Variable]:
    if var_names is None:
        variables = observed_dependents(fit, "form residuals", "Choose others with var_names=.")
    else:
        names = [var_names] if isinstance(var_names, str) else list(var_names)
        observed = [v for v in fit.reading.dependents if v in fit.model.observed_RVs]
        known = {whole_name(variable, fit.model): variable for variable in observed}
        if unknown := [name for name in names if name not in known]:
            raise ValueError(f"`var_names` has {unknown}, but the readings are {list(known)}.")
        variables = [known[name] for name in names]
    if not variables:
        raise ValueError("No observed variable depends on the path, so there are no residuals.")
    return variables
