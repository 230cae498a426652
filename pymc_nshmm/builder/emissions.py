"""One likelihood: a column, or the Gaussian columns that share a covariance."""

import warnings
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.exceptions import ImputationWarning

from pymc_nshmm.builder.covariates import Covariates
from pymc_nshmm.builder.families import Call, Family, Prior, Scales, plus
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
    covariates: Covariates | None

    @property
    def joint(self) -> bool:
        """Whether a reading is a vector of channels."""
        return len(self.columns) > 1

    def default_priors(self) -> dict[str, Prior]:
        """Return the parameters; each is named ``f"{self.name}_{key}"`` in the model."""
        family, spread = self.family, np.asarray(self.scales.spread)
        priors = family.priors(self.scales)
        # One slope per channel or category, where there are several.
        axes = family.shift_axes
        if self.lags:
            channels = len(self.columns)
            sigma = np.where(np.eye(channels), 1, channels**-0.5) * spread[..., None] / spread
            sigma = np.tile(sigma, self.lags) if self.joint else 1.0
            lag_axis = "lagged_channel" if self.joint else "lag"
            priors["ar"] = Prior(pm.Normal, {"mu": 0.0, "sigma": sigma}, (*axes, lag_axis))
        if self.covariates:
            sigma = (spread[..., None] if family.real_valued else 1) / self.covariates.spread
            priors["slope"] = Prior(pm.Normal, {"mu": 0.0, "sigma": sigma}, (*axes, "covariate"))
        return priors

    def readings(self, values: Mapping[Hashable, np.ndarray]) -> np.ndarray:
        """Return the (steps, channels) readings, checked against the family's support."""
        family = self.family
        for column in self.columns:
            present = values[column.name][~np.isnan(values[column.name])]
            if len(refused := present[~family.accepts(present)]):
                raise ValueError(
                    f"Column {column.name!r} has the value {refused[0]:g}, but the "
                    f"{family.name!r} family takes {family.support}. Correct the value, or choose "
                    "another family with emissions=."
                )
        return np.column_stack([values[column.name] for column in self.columns])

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
        self, parameters: dict[str, Any], states: Any, features: dict[str, Any]
    ) -> Call:
        """Return the distribution of one reading for each entry of ``states``.

        ``features`` maps "ar" and "slope" to (..., features) arrays, a row for each reading. An
        autoregression that is given no "ar" features averages over its unknown lags: it is
        Gaussian about the state's mean, and as wide as the data.
        """
        shift = None
        for key, x in features.items():
            slopes = parameters[key][states]
            has_channels = slopes.ndim > x.ndim
            term = (slopes * (x[..., None, :] if has_channels else x)).sum(-1)
            shift = term if shift is None else shift + term
        if self.lags and "ar" not in features:
            mean = plus(self.family.level(parameters, states), shift)
            return Call(pm.Normal, mu=mean, sigma=self.scales.spread)
        return self.family.distribution(parameters, states, shift)

    def declare(
        self, z: Any, timeline: Timeline, values: Mapping[Hashable, np.ndarray], priors: Priors
    ) -> None:
        """Add the parameters and the observed variables to the model on the context."""
        model = pm.modelcontext(None)
        model.add_coords(self._coords())
        parameters = {
            key: priors.declare(
                f"{self.name}_{key}",
                tuple(dim.replace("category", self._category) for dim in prior.dims),
                prior.distribution,
                **prior.arguments,
            )
            for key, prior in self.default_priors().items()
        }

        readings = self.readings(values)
        history = history_of(readings, timeline.positions, self.lags)
        lagged = self.lagged(history.reshape(len(history), -1))
        complete, partial, start = self.parts(readings, timeline)
        slope = {}
        if self.covariates:
            slope = {"slope": self.covariates.features(values)}
            self._check_covariates(values, complete | partial | start, timeline)
        full = ({"ar": lagged} if self.lags else {}) | slope

        def observe(name: str, steps: np.ndarray, features: dict[str, np.ndarray]) -> None:
            """Add one observed variable, for the steps in a (T,) mask."""
            if not steps.any():
                return
            time, states = "time", z
            if not steps.all():
                time, states = f"{name}_time", z[np.flatnonzero(steps)]
                model.add_coord(time, timeline.coords()["time"][steps])
            features_there = {key: pt.as_tensor(x[steps]) for key, x in features.items()}
            distribution = self.distribution(parameters, states, features_there)
            observed = readings[steps] if self.joint else readings[steps, 0]
            dims = (time, "channel") if self.joint else (time,)
            with warnings.catch_warnings(action="ignore", category=ImputationWarning):
                distribution.named(name, observed=observed, dims=dims)

        observe(self.name, complete, full)
        # PyMC stores every row of an imputed variable, so only these rows are in one.
        observe(f"{self.name}_partial", partial, full)
        observe(f"{self.name}_start", start, slope)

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
        if self.covariates:
            coords["covariate"] = self.covariates.names
        return coords

    def _check_covariates(
        self, values: Mapping[Hashable, np.ndarray], seen: np.ndarray, timeline: Timeline
    ) -> None:
        """Raise if a covariate is missing at a step that the (T,) mask `seen` marks as read."""
        for column in self.covariates.columns if self.covariates else ():
            if (absent := np.isnan(values[column.name]) & seen).any():
                raise ValueError(
                    f"The covariate {column.name!r} is missing at "
                    f"{timeline.locate(int(absent.argmax()))}, where there is a reading. "
                    "Fill it in, or set the readings there to NaN."
                )


def history_of(readings: np.ndarray, positions: np.ndarray, lags: int) -> np.ndarray:
    """Return each step's (lags, channels) earlier readings, NaN before its sequence began."""
    history = np.full((len(readings), lags, readings.shape[1]), np.nan)
    for lag in range(1, lags + 1):
        steps = np.flatnonzero(positions >= lag)
        history[steps, lag - 1] = readings[steps - lag]
    return history
