"""One likelihood: a column, or the Gaussian columns that share a covariance."""

import warnings
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from pymc.exceptions import ImputationWarning

from pymc_nshmm.builder.covariates import Covariates
from pymc_nshmm.builder.families import Call, Family, Prior, Scales, plus
from pymc_nshmm.builder.predictor import select, total_shift
from pymc_nshmm.builder.priors import Priors
from pymc_nshmm.spec.columns import Column
from pymc_nshmm.spec.timeline import Timeline, storable


@dataclass(frozen=True, eq=False)
class Likelihood:
    """A family over some columns, with all that was measured on the fitted data."""

    name: str
    family: Family
    columns: tuple[Column, ...]
    scales: Scales
    lags: int
    covariates: Covariates | None = None

    @property
    def joint(self) -> bool:
        """Whether a reading is a vector of channels."""
        return len(self.columns) > 1

    def default_priors(self) -> dict[str, Prior]:
        """The parameters of the family and the lags; each is named ``f"{self.name}_{key}"``."""
        family, spread = self.family, np.asarray(self.scales.spread)
        priors = family.priors(self.scales)
        if self.lags:
            channels = len(self.columns)
            sigma = np.where(np.eye(channels), 1, channels**-0.5) * spread[..., None] / spread
            sigma = np.tile(sigma, self.lags) if self.joint else 1.0
            lag_axis = "lagged_channel" if self.joint else "lag"
            priors["ar"] = Prior(
                pm.Normal, {"mu": 0.0, "sigma": sigma}, (*family.shift_axes, lag_axis)
            )
        return priors

    def readings(self, values: Mapping[Hashable, np.ndarray]) -> np.ndarray:
        """Return the (steps, channels) readings, checked against the family's support."""
        for column in self.columns:
            self.family.check(column.name, values[column.name])
        return np.column_stack([values[column.name] for column in self.columns])

    def new_values(self, values: Mapping[Hashable, np.ndarray]) -> dict[Hashable, np.ndarray]:
        """This likelihood's columns of data that were not fitted, as the fit can read them."""
        names = (column.name for column in self.columns)
        return {name: self.family.without_unseen_masses(name, values[name]) for name in names}

    def lagged(self, earlier: Any) -> Any:
        """Centre (..., lags * channels) earlier readings, latest first, as features."""
        return earlier - np.tile(self.scales.centre, self.lags)

    def parts(self, readings: np.ndarray, timeline: Timeline) -> tuple[np.ndarray, ...]:
        """Sort the steps that have a reading into three (T,) masks, one per observed variable.

        They are those with every channel, those with only some, and those with unknown lags.
        """
        seen, complete = ~np.isnan(readings).all(axis=1), ~np.isnan(readings).any(axis=1)
        has_lags = ~np.isnan(history_of(readings, timeline.positions, self.lags)).any(axis=(1, 2))
        return complete & has_lags, seen & ~complete & has_lags, seen & ~has_lags

    def distribution(
        self, parameters: dict[str, Any], states: Any, lagged: Any, shift: Any
    ) -> Call:
        """Return the distribution of one reading for each entry of ``states``.

        ``lagged`` is (..., lags * channels), a row for each reading, and ``shift`` is what the
        covariates add to each; either may be None. An autoregression that is given no lags averages
        over them: it is Gaussian about the state's mean, and as wide as the data.
        """
        if lagged is not None:
            slopes = parameters["ar"][states]
            has_channels = slopes.ndim > lagged.ndim
            shift = plus(
                (slopes * (lagged[..., None, :] if has_channels else lagged)).sum(-1), shift
            )
        elif self.lags:
            mean = plus(self.family.level(parameters, states), shift)
            return Call(pm.Normal, mu=mean, sigma=self.scales.spread)
        return self.family.distribution(parameters, states, shift)

    def declare(
        self,
        z: Any,
        timeline: Timeline,
        values: Mapping[Hashable, np.ndarray],
        priors: Priors,
        new_ids: Mapping[Hashable, pd.Index],
    ) -> None:
        """Add the parameters and the observed variables to the model on the context."""
        model = pm.modelcontext(None)
        model.add_coords(self._coords())
        if (n_running := len(model.coords["state"])) < len(model.coords["next_state"]):
            z = pt.minimum(z, n_running - 1)  # no reading is in an end state, but tables have all
        parameters = {
            key: priors.declare(
                f"{self.name}_{key}",
                self.own_dims(prior.dims),
                prior.distribution,
                **prior.arguments,
            )
            for key, prior in self.default_priors().items()
        }

        readings = self.readings(values)
        history = history_of(readings, timeline.positions, self.lags)
        lagged = self.lagged(history.reshape(len(history), -1))
        complete, partial, start = self.parts(readings, timeline)
        self._check_covariates(values, complete | partial | start, timeline)
        predictors = self.covariates.predictors if self.covariates else ()
        regressions = [
            (each.declare(priors, new_ids), each.design.rows(values, timeline.locate))
            for each in predictors
        ]

        def observe(name: str, steps: np.ndarray, has_lags: bool) -> None:
            """Add one observed variable, for the steps in a (T,) mask."""
            if not steps.any():
                return
            time, states = "time", z
            if not steps.all():
                time, states = f"{name}_time", z[np.flatnonzero(steps)]
                model.add_coord(time, timeline.coords()["time"][steps])
            shifts = [total_shift(b, select(rows, steps), states) for b, rows in regressions]
            distribution = self.distribution(
                parameters,
                states,
                pt.as_tensor(lagged[steps]) if has_lags else None,
                self.covariates.combined(shifts) if self.covariates else None,
            )
            observed = readings[steps] if self.joint else readings[steps, 0]
            dims = (time, "channel") if self.joint else (time,)
            with warnings.catch_warnings(action="ignore", category=ImputationWarning):
                distribution.named(name, observed=observed, dims=dims)

        observe(self.name, complete, self.lags > 0)
        # PyMC stores every row of an imputed variable, so only these rows are in one.
        observe(f"{self.name}_partial", partial, self.lags > 0)
        observe(f"{self.name}_start", start, False)

    def own_dims(self, dims: tuple[str, ...]) -> tuple[str, ...]:
        """A family's dims as the model names them, since each column has its own categories."""
        return tuple(dim.replace("category", self._category) for dim in dims)

    @property
    def _category(self) -> str:
        return f"{self.name}_category"

    def _coords(self) -> dict[str, Any]:
        """The coordinates of the parameters' axes, besides the states."""
        coords: dict[str, Any] = dict(self.family.coords)
        lags = range(1, self.lags + 1)
        if self.joint:
            channels = [str(column.name) for column in self.columns]
            coords |= {"channel": channels, "other_channel": channels}
            if self.lags:
                coords["lagged_channel"] = [f"{c}[t-{lag}]" for lag in lags for c in channels]
        elif self.lags:
            coords["lag"] = lags
        if self.family.labels:
            coords[self._category] = storable(self.columns[0].categories)
        return coords

    def _check_covariates(
        self, values: Mapping[Hashable, np.ndarray], seen: np.ndarray, timeline: Timeline
    ) -> None:
        """Raise if a covariate is missing at a step that the (T,) mask `seen` marks as read."""
        for name in self.covariates.names if self.covariates else ():
            if (absent := np.isnan(values[name]) & seen).any():
                raise ValueError(
                    f"The covariate {name!r} is missing at "
                    f"{timeline.locate(int(absent.argmax()))}, where there is a reading (row "
                    f"{timeline.rows[absent.argmax()]} of data, counted from 0). "
                    "Fill it in, or set the readings there to NaN."
                )


def history_of(readings: np.ndarray, positions: np.ndarray, lags: int) -> np.ndarray:
    """Return each step's (lags, channels) earlier readings, NaN before its sequence began."""
    history = np.full((len(readings), lags, readings.shape[1]), np.nan)
    for lag in range(1, lags + 1):
        steps = np.flatnonzero(positions >= lag)
        history[steps, lag - 1] = readings[steps - lag]
    return history
