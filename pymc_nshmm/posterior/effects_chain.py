"""A chain's groups, weights and durations at chosen values of its inputs."""

import numpy as np

from pymc_nshmm.inference import NumericChain
from pymc_nshmm.posterior.fit import Fit
from pymc_nshmm.posterior.longer_chain import NOT_STEPWISE
from pymc_nshmm.spec.evaluate import Values, compile_values, evaluate
from pymc_nshmm.spec.inputs import Rows


class ChainAt:
    """The chain under each draw, with no shifts, for steps that have these encoded inputs.

    Where weights or durations are made from ``pm.Data``, each step gets a group of its own.

    Attributes
    ----------
    group : ndarray
        (n_steps,) the group of each step.
    """

    def __init__(self, fit: Fit, rows: Rows, n_steps: int, example: Values) -> None:
        self._spec, inputs = fit.spec, fit.spec.inputs
        self._data = {name: rows[name] for name in inputs.of_tables if name in rows}
        chain, model = fit.spec.chain_inputs, fit.model
        given = [*model.free_RVs, *map(model.__getitem__, self._data)]
        tables = [chain.initial, chain.weights, chain.durations]
        self._tables = compile_values(tables, given, jit=False)
        if self._data:
            self.group = np.arange(n_steps)
            self._check_stepwise(example, n_steps)
        elif inputs.group_column is not None:
            self.group = rows[inputs.group_column.name].astype(np.int64)
        elif of_group := {name: rows[name] for name in inputs.of_group if name in rows}:
            self.group = self._derived_groups(fit, of_group)
        else:
            self.group = rows.get("group", np.zeros(n_steps, np.int64))

    def __call__(self, values: Values) -> NumericChain:
        initial, weights, durations = self._tables(values | self._data)
        if self._data and len(initial) != len(self.group):
            initial = initial.mean(axis=0, keepdims=True)
        structure = self._spec.structure._replace(has_log_odds=False)
        return NumericChain.from_inputs(
            structure, initial, weights, durations, self.group, [len(self.group)]
        )

    def _after_the_old(self, rows: Rows) -> Rows:
        old = self._spec.inputs.values
        return {name: np.concatenate([old(name), new]) for name, new in rows.items()}

    def _derived_groups(self, fit: Fit, rows: Rows) -> np.ndarray:
        """The groups that the model computes from these rows of its ``pm.Data``."""
        refusal = ValueError(f"Cannot compute `group` at the rows of `at`. {NOT_STEPWISE}")
        try:
            (group,) = evaluate([self._spec.unsized_group], self._after_the_old(rows))
        except (ValueError, IndexError, AssertionError) as error:
            raise refusal from error
        if len(group) == fit.n_steps or not np.array_equal(group[: fit.n_steps], fit.group):
            raise refusal
        return group[fit.n_steps :]

    def _check_stepwise(self, values: Values, n_steps: int) -> None:
        """Refuse tables whose rows do not each follow from their own row of the data."""
        refusal = ValueError(f"Cannot compute the chain at the rows of `at`. {NOT_STEPWISE}")
        try:
            _, *alone = self._tables(values | self._data)
            _, *joined = self._tables(values | self._after_the_old(self._data))
        except (ValueError, IndexError, AssertionError) as error:
            raise refusal from error
        for new, both in zip(alone, joined, strict=True):
            by_row = len(new) == n_steps < len(both)
            if not (by_row or len(both) == 1) or not np.allclose(both[-n_steps:], new, 1e-9, 0):
                raise refusal
