"""The `Emission` of a hand-written observed variable, whose graph is followed to new steps."""

from collections.abc import Hashable, Mapping, Sequence
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from pymc_nshmm.checks import floats
from pymc_nshmm.memory import require_memory
from pymc_nshmm.spec.emissions.channels import as_normals
from pymc_nshmm.spec.emissions.emission import Ahead, Decoded, Emission
from pymc_nshmm.spec.emissions.observed import Observed
from pymc_nshmm.spec.emissions.rows import whole_name
from pymc_nshmm.spec.evaluate import Values, compile_values

if TYPE_CHECKING:
    from pymc_nshmm.spec.model_spec import ModelSpec


class WrittenEmission(Emission):
    """One observed variable. Its inputs at new steps are new rows of the model's ``pm.Data``."""

    def __init__(self, spec: ModelSpec, variable: Variable) -> None:
        super().__init__(spec, whole_name(variable, spec.model), [variable])
        (self._observed,) = self.observed
        self.shape, self.is_angle = self._observed.data.shape[1:], self._observed.is_angle
        self.keys, self.channels, self.free_variables = [self.name], [self.name], spec.parameters
        if self.shape:
            places = product(*self._observed.dims.values())
            self.channels = [f"{self.name}[{', '.join(map(str, place))}]" for place in places]
        self._continuations: dict[Hashable, _Continuation] = {}

    def encode(self, reading: Mapping[Hashable, Any]) -> np.ndarray:
        """Check the user's value of this variable, and return (C,) floats, NaN where missing."""
        value = self._as_floats(reading[self.name])
        absent, variable = np.isnan(value), self._observed.variable
        if absent.all():
            return np.full(len(self.channels), np.nan)
        op, is_discrete = variable.owner.op, "int" in variable.type.dtype
        all_or_none = op.ndim_supp > 0 and as_normals(variable) is None
        if (
            value.shape != self.shape
            or (is_discrete and (value % 1 > 0).any())
            or (all_or_none and absent.any())
        ):
            needs = f"shape {self.shape}"
            needs += ", whole numbers" if is_discrete else ""
            needs += ", and all channels or none" if all_or_none else ""
            raise ValueError(
                f"A reading of '{self.name}' must have {needs}, but is {reading[self.name]!r}."
            )
        return value.ravel()

    def decode(self, readings: np.ndarray) -> Decoded:
        array = readings.reshape(readings.shape[:-1] + self.shape)
        array = array.astype(self._observed.variable.type.dtype, copy=False)
        return {self.name: (array, self._observed.dims)}

    def new_parameters(self, draws: Sequence[Values], ahead: Ahead) -> Values:
        sequences, steps, covariates = ahead
        if sequences is None:
            return self._shared_by_all_sequences(draws, ahead)
        key = (sequences.tobytes(), steps, *covariates)
        if key not in self._continuations:
            own = sequences.repeat(steps)
            self._continuations[key] = _Continuation(self._observed, self.spec, own, [*covariates])
        first = self._continuations[key](draws[0], covariates)
        require_memory(
            2 * len(draws) * sum(x.nbytes for x in first.values()),
            f"The distribution of '{self.name}' at {len(sequences) * steps:,} new steps",
            "Lower `steps` or `max_draws`, or pass observations=False.",
        )
        each = [first, *(self._continuations[key](values, covariates) for values in draws[1:])]
        return {name: np.array([parameters[name] for parameters in each]) for name in first}

    def random_variable(self, parameters: dict[str, Variable]) -> Variable:
        return self._observed.with_parameters(parameters)

    def _shared_by_all_sequences(self, draws: Sequence[Values], ahead: Ahead) -> Values:
        """The `new_parameters` of a sequence with no id, which every old one must agree on."""
        count, steps = len(self.spec.timeline.lengths), ahead.steps
        covariates = {name: np.concatenate([x] * count) for name, x in ahead.covariates.items()}
        parameters = self.new_parameters(draws, Ahead(np.arange(count), steps, covariates))
        if any((x[:, :, steps:] != x[:, :, :-steps]).any() for x in parameters.values()):
            raise ValueError(
                f"The distribution of '{self.name}' differs between sequences. "
                "Give LiveFilter the `sequence` that the feed belongs to."
            )
        return {name: x[:, :, :steps] for name, x in parameters.items()}

    def _as_floats(self, reading: Any) -> np.ndarray:
        """A reading as an array, with labelled channels in the model's order."""
        if not isinstance(reading, pd.Series):
            return floats("reading", np.nan if reading is None or reading is pd.NA else reading)
        if len(self.shape) == 1:
            (labels,) = self._observed.dims.values()
            if len(reading) == len(labels) and set(reading.index) == set(labels):
                reading = reading.loc[labels]
            elif labels.dtype.kind not in "iu" and reading.index.dtype.kind not in "iu":
                raise ValueError(
                    f"The reading has the labels {reading.index.tolist()}, but the channels of "
                    f"'{self.name}' are {labels.tolist()}. Give each of those; NaN if missing."
                )
        return floats("reading", reading.astype("Float64").to_numpy(float, na_value=np.nan))


class _Continuation:
    """An observed variable's parameters at R new steps, under one draw.

    A parameter that is made from the named ``pm.Data`` is computed again from their new rows.
    Any other must be constant within each sequence, and carries on.

    Parameters
    ----------
    observed : Observed
    spec : ModelSpec
    sequences : ndarray
        (R,) the position of the sequence that each new step continues.
    names : list of str
        The ``pm.Data`` that get new rows.
    """

    def __init__(
        self, observed: Observed, spec: ModelSpec, sequences: np.ndarray, names: list[str]
    ) -> None:
        self._observed, self._model, self._n_new = observed, spec.model, len(sequences)
        data, graphs = [spec.model[name] for name in names], observed.graphs
        self._renewed = [k for k, graph in graphs.items() if set(ancestors([graph])) & set(data)]
        self._carried = [k for k in graphs if k not in self._renewed]
        renewed, free = [graphs[k] for k in self._renewed], spec.model.free_RVs
        lengths, used = spec.timeline.lengths, set(ancestors(renewed))
        # Other data of those parameters need new rows too, which they have if they carry on.
        self._steady = {}
        for name in set(spec.inputs.of_readings) - set(names):
            if spec.model[name] in used and spec.inputs.is_constant(name, lengths):
                self._steady[name] = spec.inputs.values(name)[np.cumsum(lengths)[sequences] - 1]
                data.append(spec.model[name])
        self._renew = compile_values(renewed, [*free, *data], jit=False)
        self._old = compile_values([graphs[k] for k in self._carried], free, jit=False)
        # The new rows are repeated to a length that is neither 1 nor the old one. An array that
        # was left at the fitted steps then cannot pass unnoticed.
        length = self._n_new + 1 if self._n_new + 1 != len(observed.steps) else self._n_new + 2
        self._padding = np.resize(np.arange(self._n_new), length)
        old_sequences = np.searchsorted(np.cumsum(lengths), observed.steps, side="right")
        last = np.full(len(lengths), -1)
        last[old_sequences] = np.arange(len(old_sequences))
        # The old reading whose parameters each new step takes, and which each old one must match.
        self._source, self._alike = last[sequences], last[old_sequences]
        if (self._source < 0).any():  # a sequence has no reading, so all must agree
            self._alike = np.full(len(old_sequences), -1)
        self._is_checked = False

    def __call__(self, values: Values, given: Values) -> Values:
        """Return each parameter as (N, R, ...), with length 1 where it is shared."""
        parameters = dict(zip(self._carried, map(self._carry_on, self._old(values)), strict=True))
        if not self._renewed:
            return parameters
        padded = {name: rows[self._padding] for name, rows in (self._steady | given).items()}
        try:
            renewed = list(map(self._observed.time_first, self._renew(values | padded)))
        except (ValueError, IndexError) as error:
            raise self._refusal() from error
        if any(x.shape[1] != len(self._padding) for x in renewed):
            raise self._refusal()
        if not self._is_checked:
            self._check_stepwise(values, padded, renewed)
            self._is_checked = True
        unpadded = [x[:, : self._n_new] for x in renewed]
        return parameters | dict(zip(self._renewed, unpadded, strict=True))

    def _carry_on(self, parameter: np.ndarray) -> np.ndarray:
        """Take a parameter from the fitted steps to the new, if it is constant in each sequence."""
        old = self._observed.on_the_path(self._observed.time_first(parameter))
        if old.shape[1] == 1:
            return old
        if not (old == old[:, self._alike]).all():
            raise self._refusal()
        return old[:, self._source]

    def _check_stepwise(self, values: Values, new: Values, alone: list[np.ndarray]) -> None:
        """Refuse parameters that also read other rows, as a lag or a centred covariate does."""
        joined = {k: np.concatenate([self._model[k].get_value(), rows]) for k, rows in new.items()}
        for after_old, expected in zip(self._renew(values | joined), alone, strict=True):
            found = self._observed.time_first(after_old)[:, -len(self._padding) :]
            if not np.allclose(found, expected, rtol=1e-9, atol=1e-12):
                raise ValueError(
                    f"The distribution of '{self._observed.name}' at a step depends on other "
                    f"steps' rows of {list(new)}. Centre, scale, lag or sum them with NumPy before "
                    "pm.Data, and pass the new values in that form."
                )

    def _refusal(self) -> ValueError:
        return ValueError(
            f"The distribution of '{self._observed.name}' changes over time for a reason besides "
            "the state, such as a covariate or an earlier reading. Hold every such array in "
            "pm.Data and pass its new values as future={name: values}; or use "
            "build_model(..., lags=) for an autoregression; or forecast with observations=False."
        )
