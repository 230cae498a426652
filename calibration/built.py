"""Calibrated models from `build_model`, with its default priors and PyMC's default tuning."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pymc as pm

import pymc_nshmm as ns
from calibration.study import DESCRIBED, describe
from pymc_nshmm.builder.recipe import require_built
from pymc_nshmm.spec.evaluate import Values
from pymc_nshmm.spec.model_spec import read_model

CHANNELS, IMPUTED = ["a", "b"], "y_partial_unobserved"


class BuiltDesign(NamedTuple):
    """Two Gaussian channels with one lag, read in bursts with nothing between them."""

    covers: str
    bursts: int
    period: int
    options: dict[str, Any]
    replications: int
    least_glided: float  # a run in which fewer replications glide has not tested the glide
    attempts: int = 1  # the most chains to run for one whose tuning learns a glide
    copies: int = 1

    def read(self) -> np.ndarray:
        """(steps, channels): which readings exist. A burst's last lacks one channel."""
        burst = np.array([[1, 1], [1, 1], [1, 1], [1, 0]], bool)
        period = np.pad(burst, [(0, self.period - len(burst)), (0, 0)])
        return np.tile(period, (self.bursts, 1))[: len(burst) - self.period]


BUILT_DESIGNS = {
    "built": BuiltDesign(
        "`build_model` with `lags=1`: ongoing Weibull stays, a covariance, missing steps and "
        "channels",
        bursts=8,
        period=12,
        options={},
        replications=100,
        least_glided=0.0,
    ),
    "gliding": BuiltDesign(
        "The same with Poisson stays under `max_duration`, most of them unseen",
        bursts=8,
        period=150,
        options={"durations": "poisson", "max_duration": 12},
        replications=100,
        least_glided=0.5,
        attempts=3,
    ),
}


class BuiltStudy:
    """The priors are scaled once, to noise. `with_data` keeps them for each simulated series."""

    tune, thinning, copies = None, 20, 1

    def __init__(self, design: BuiltDesign) -> None:
        self.read, self.attempts = design.read(), design.attempts
        noise = np.random.default_rng(0).normal(size=self.read.shape)
        self.prior = ns.build_model(self._frame(noise), 2, lags=1, **design.options)
        (likelihood,) = require_built(self.prior).recipe.likelihoods
        self.scales = likelihood.scales
        self.names = [*self._parameters(self.simulate(1, 0)[0]), *DESCRIBED]

    def _frame(self, readings: np.ndarray) -> pd.DataFrame:
        return pd.DataFrame(np.where(self.read, readings, np.nan), columns=CHANNELS)

    def simulate(self, number: int, seed: int) -> list[Values]:
        """Draws of the parameters and the path from the prior, and of readings given them."""
        variables = [v for v in self.prior.free_RVs if v.name != IMPUTED]
        draws = pm.draw(variables, max(number, 2), random_seed=seed, mode="FAST_COMPILE")
        rng, truths = np.random.default_rng([seed, 1]), []
        for k in range(number):
            truth = {v.name: np.array(draw[k]) for v, draw in zip(variables, draws, strict=True)}
            readings = self._readings(truth, rng)
            imputed = readings[~self.read & self.read.any(axis=1, keepdims=True)]
            truths.append(truth | {"readings": readings, IMPUTED: imputed})
        return truths

    def _readings(self, truth: Values, rng: np.random.Generator) -> np.ndarray:
        """The documented autoregression, written apart from the model's graph."""
        readings = np.zeros(self.read.shape)
        for step in np.flatnonzero(self.read.any(axis=1)):
            state = truth["z"][step]
            mean = truth["y_mean"][state]
            if step and self.read[step - 1].all():
                mean = mean + truth["y_ar"][state] @ (readings[step - 1] - self.scales.centre)
                readings[step] = rng.multivariate_normal(mean, truth["y_covariance"][state])
            else:
                readings[step] = rng.normal(mean, self.scales.spread)
        return readings

    def observe(self, truth: Values) -> None:
        self.model = ns.with_data(self.prior, self._frame(truth["readings"]))
        self.spec = read_model(self.model)

    def _parameters(self, values: Values) -> dict[str, float]:
        first, last = values["z"][[0, -1]]
        stays = {name: value for name, value in values.items() if name.startswith("duration_")}
        return {
            "initial": values["initial"][first],
            **{f"{name} first": value[first] for name, value in stays.items()},
            **{f"{name} least": value.min() for name, value in stays.items()},
            **{f"{name} most": value.max() for name, value in stays.items()},
            "mean": values["y_mean"][first, 0],
            "mean squares": (values["y_mean"] ** 2).sum(),
            "own lag": values["y_ar"][last, 1, 1],
            "lag squares": (values["y_ar"] ** 2).sum(),
            "variance": values["y_covariance"][first, 1, 1],
            "covariance": values["y_covariance"][last, 0, 1],
            "imputed reading": values[IMPUTED][-1],
        }

    def quantities(self, values: Values) -> np.ndarray:
        """(1, len(names)), on the data last observed."""
        return np.column_stack(
            [*self._parameters(values).values(), *describe(self.spec, values, 1)]
        )
