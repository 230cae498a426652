"""The `Emission` of a built likelihood, which knows its columns, lags and covariates."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from pymc_nshmm.builder.emissions import Likelihood
from pymc_nshmm.spec.emissions.emission import Ahead, Decoded, Emission
from pymc_nshmm.spec.emissions.rows import whole_name
from pymc_nshmm.spec.evaluate import Values, compile_values
from pymc_nshmm.spec.model_spec import ModelSpec

if TYPE_CHECKING:
    from pymc_nshmm.builder.recipe import Built


class BuiltEmission(Emission):
    """One column, or the Gaussian columns that share a covariance."""

    def __init__(self, spec: ModelSpec, likelihood: Likelihood, built: Built) -> None:
        name, model = likelihood.name, spec.model
        names = (name, f"{name}_partial", f"{name}_start")
        variables = [v for v in model.observed_RVs if whole_name(v, model) in names]
        super().__init__(spec, name, variables)
        self._likelihood, self._built = likelihood, built
        self.keys = self.channels = [column.name for column in likelihood.columns]
        self.shape = (len(self.keys),) if likelihood.joint else ()
        self.lags, self.is_angle = likelihood.lags, likelihood.columns[0].angle
        self._graphs = {key: model[f"{name}_{key}"] for key in likelihood.default_priors()}
        used = set(ancestors(self._graphs.values(), blockers=model.free_RVs))
        self.free_variables = [variable for variable in model.free_RVs if variable in used]
        self._draws: Sequence[Values] | None = None

    def series(self) -> Iterator[tuple[Hashable, np.ndarray]]:
        return ((name, self._built.values[name]) for name in self.keys)

    def encode(self, reading: Mapping[Hashable, Any]) -> np.ndarray:
        values = {}
        for column in self._likelihood.columns:
            value = reading[column.name]
            # Objects are searched for text and blanks, which would be most of a live update.
            dtype = None if isinstance(value, Real) else object
            values[column.name] = column.encode(pd.Series([value], dtype=dtype))
        return self._likelihood.readings(values)[0]

    def decode(self, readings: np.ndarray) -> Decoded:
        columns = enumerate(self._likelihood.columns)
        return {column.name: (column.decode(readings[..., k]), {}) for k, column in columns}

    def new_parameters(self, draws: Sequence[Values], ahead: Ahead) -> Values:
        if draws is not self._draws:  # a feed passes the same at every step
            self._draws, self._by_draw = draws, self._evaluate(draws)
        covariates = self._likelihood.covariates
        if covariates is None:
            return self._by_draw
        new = {column.name: self._new(column.name, ahead) for column in covariates.columns}
        features = covariates.features(new)
        shape = (len(draws), 1, *features.shape)
        return self._by_draw | {"covariates": np.broadcast_to(features, shape)}

    def random_variable(self, parameters: dict[str, Variable]) -> Variable:
        features = {}
        if "history" in parameters:
            features["ar"] = self._likelihood.lagged(parameters["history"])
        if "covariates" in parameters:
            features["slope"] = parameters["covariates"]
        # The parameters are already those of each reading's state, so all of them are taken.
        return self._likelihood.distribution(parameters, slice(None), features).unnamed()

    def _evaluate(self, draws: Sequence[Values]) -> Values:
        """Each parameter as (D, N, 1, ...), whether it is sampled, fixed or an expression."""
        function = compile_values(list(self._graphs.values()), self.spec.model.free_RVs, jit=False)
        by_parameter = zip(*map(function, draws), strict=True)
        priors = self._likelihood.default_priors()
        return {
            key: np.expand_dims(x, 2 if priors[key].by_state else (1, 2))
            for key, x in zip(self._graphs, by_parameter, strict=True)
        }

    def _new(self, name: Hashable, ahead: Ahead) -> np.ndarray:
        """A covariate at the new steps: as given, or carried on if constant in each sequence."""
        values, lengths = ahead.covariates.get(name), self._built.timeline.lengths
        if values is None and ahead.sequences is not None:
            is_id = name == self._built.recipe.sequence
            if is_id or self.spec.inputs.is_constant(name, lengths):
                own = np.fmax.reduceat(self._built.values[name], np.cumsum(lengths) - lengths)
                values = own[ahead.sequences].repeat(ahead.steps)
        if values is None or np.isnan(values).any():
            raise ValueError(
                f"The covariate {name!r} is missing at a new step. Give the covariates in future= "
                "or with each live reading. A forecast needs none with observations=False."
            )
        return values
