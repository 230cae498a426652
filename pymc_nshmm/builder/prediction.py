"""A built model at new steps: its `Emission`s and its `Switching`, which know their formulas."""

from collections.abc import Hashable, Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pymc as pm
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from pymc_nshmm.builder.emissions import Likelihood
from pymc_nshmm.builder.predictor import Predictor, total_shift
from pymc_nshmm.builder.running import for_all_states
from pymc_nshmm.spec.emissions.emission import Ahead, Decoded, Emission
from pymc_nshmm.spec.emissions.rows import whole_name
from pymc_nshmm.spec.evaluate import Values, compile_values
from pymc_nshmm.spec.model_spec import ModelSpec
from pymc_nshmm.spec.switching import Switching

if TYPE_CHECKING:
    from pymc_nshmm.builder.recipe import Built


class BuiltSwitching(Switching):
    """The shifts that the formula in ``switching`` gives."""

    def __init__(self, spec: ModelSpec, predictor: Predictor) -> None:
        self._shifts, self._n_states = _NewShifts(spec, predictor), spec.n_states
        self.free_variables = _free_variables(self._shifts.graphs, spec.model)

    def log_odds(self, draws: Sequence[Values], ahead: Ahead) -> np.ndarray:
        return for_all_states(self._shifts(draws, ahead).swapaxes(0, 1), 2, self._n_states)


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
        predictors = likelihood.covariates.predictors if likelihood.covariates else ()
        self._shifts = [_NewShifts(spec, predictor) for predictor in predictors]
        coefficients = [graph for each in self._shifts for graph in each.graphs]
        self.free_variables = _free_variables([*self._graphs.values(), *coefficients], model)
        self._draws: Sequence[Values] | None = None

    def series(self) -> Iterator[tuple[Hashable, np.ndarray]]:
        return ((name, self._built.values[name]) for name in self.keys)

    def decode(self, readings: np.ndarray) -> Decoded:
        columns = enumerate(self._likelihood.columns)
        return {column.name: (column.decode(readings[..., k]), {}) for k, column in columns}

    def new_parameters(self, draws: Sequence[Values], ahead: Ahead) -> Values:
        if draws is not self._draws:  # a feed passes the same at every step
            self._draws, self._by_draw = draws, self._evaluate(draws)
        covariates = self._likelihood.covariates
        if covariates is None:
            return self._by_draw
        shift = covariates.combined([each(draws, ahead) for each in self._shifts])
        return self._by_draw | {"covariates": self._for_all_states(np.moveaxis(shift, 0, 2))}

    def random_variable(self, parameters: dict[str, Variable]) -> Variable:
        history, shift = parameters.get("history"), parameters.get("covariates")
        lagged = None if history is None else self._likelihood.lagged(history)
        # The parameters are already those of each reading's state, so all of them are taken.
        return self._likelihood.distribution(parameters, slice(None), lagged, shift).unnamed()

    def _evaluate(self, draws: Sequence[Values]) -> Values:
        """Each parameter as (D, N, 1, ...), whether it is sampled, fixed or an expression."""
        function = compile_values(list(self._graphs.values()), self.spec.model.free_RVs, jit=False)
        by_parameter = zip(*map(function, draws), strict=True)
        priors = self._likelihood.default_priors()
        return {
            key: self._for_all_states(np.expand_dims(x, 2 if priors[key].by_state else (1, 2)))
            for key, x in zip(self._graphs, by_parameter, strict=True)
        }

    def _for_all_states(self, x: np.ndarray) -> np.ndarray:
        return for_all_states(x, 1, self.spec.n_states) if x.shape[1] > 1 else x


class _NewShifts:
    """A predictor's value at new steps. Its coefficients are kept while the draws are the same."""

    def __init__(self, spec: ModelSpec, predictor: Predictor) -> None:
        self._spec, self._predictor = spec, predictor
        # A new id's effects need the sds, of which centred effects are no function.
        sds = (spec.model.named_vars.get(f"{name}_sd") for name in predictor.stored(spec.model))
        self.graphs = [*predictor.coefficients(spec.model), *(x for x in sds if x is not None)]
        self._draws: Sequence[Values] | None = None

    def __call__(self, draws: Sequence[Values], ahead: Ahead) -> np.ndarray:
        """The (S * steps, D, *axes) shifts."""
        design = self._predictor.design
        if draws is not self._draws:
            self._draws, self._by_draw = draws, self._predictor.by_draw(self._spec.model, draws)
        values = {name: self._new(name, ahead) for name in design.names}
        rows = design.rows(values, lambda row: f"new row {row} (counted from 0)")
        return total_shift(self._by_draw, rows)

    def _new(self, name: Hashable, ahead: Ahead) -> np.ndarray:
        """An input at the new steps: as given, or carried on if constant in each sequence."""
        inputs, values = self._spec.inputs, ahead.covariates.get(name)
        is_id = inputs.describe(name).is_id
        if values is None and ahead.sequences is not None:
            lengths = self._spec.timeline.lengths
            if name == inputs.sequence_column or inputs.is_constant(name, lengths):
                own = np.fmax.reduceat(inputs.values(name), np.cumsum(lengths) - lengths)
                values = own[ahead.sequences].repeat(ahead.steps)
        elif values is None and is_id:
            values = np.full(ahead.steps, np.nan)
        if values is None or (np.isnan(values).any() and not is_id):
            row = 0 if values is None else np.isnan(values).argmax()
            unless = " A forecast needs none with observations=False."
            raise ValueError(
                f"The covariate {name!r} is missing at a new step (row {row}, counted from 0). "
                "Give the covariates in future= or with each live reading."
                + ("" if name in inputs.of_switching else unless)
            )
        return values


def _free_variables(graphs: Sequence[Variable], model: pm.Model) -> list[Variable]:
    """The free variables that these graphs are computed from."""
    used = set(ancestors(graphs, blockers=model.free_RVs))
    return [variable for variable in model.free_RVs if variable in used]
