"""The table of log emissions at numeric values: kernels where a family is recognised."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from pymc_nshmm.spec.emissions.baselines import BaselineLikelihood, gaussian_likelihood
from pymc_nshmm.spec.emissions.counted import COUNTED, CountedLikelihood
from pymc_nshmm.spec.emissions.gaussian import GaussianLikelihood
from pymc_nshmm.spec.emissions.rows import Rows, whole_variable
from pymc_nshmm.spec.evaluate import Values, compile_values, evaluate
from pymc_nshmm.spec.selection import Unrecognised

type Recognised = CountedLikelihood | GaussianLikelihood | BaselineLikelihood

# Besides these, the distributions in `COUNTED` are recognised.
RECOGNISED: dict[Any, Callable[[Rows], Recognised]] = {
    pm.Normal: gaussian_likelihood,
    pm.MvNormal: gaussian_likelihood,
}


def _recognise(variable: Variable, model: pm.Model, path: Variable, example: Values) -> Recognised:
    """Return the variable's likelihood in the form that kernels take, or raise Unrecognised."""
    if variable not in model.observed_RVs:
        raise Unrecognised
    op = whole_variable(variable).owner.op
    kinds = dict.fromkeys(COUNTED, CountedLikelihood) | RECOGNISED
    make = next((make for family, make in kinds.items() if isinstance(op, family)), None)
    (present,) = evaluate([model.rvs_to_values[variable]], {})
    if make is None or not present.size or not np.isfinite(present).all():
        raise Unrecognised
    rows = Rows(variable, model, path, example)
    if not rows.parameters:
        raise Unrecognised
    return make(rows)


class Likelihood:
    """The dependents of a path, with the data that the model holds now.

    Attributes
    ----------
    recognised : dict
        For each observed variable that has one, its form with sufficient statistics.
    others : list of Variable
        The rest, whose table comes from the graph that ``table_of(others)`` builds.
    jit : bool
        Whether that graph is compiled when it is first used, or is run by NumPy.
    """

    jit = True

    def __init__(
        self,
        model: pm.Model,
        path: Variable,
        dependents: Sequence[Variable],
        example: Values,
        table_of: Callable[[Sequence[Variable]], Variable],
    ) -> None:
        self.free, self._table_of = model.free_RVs, table_of
        self.shape = (len(example[path.name]), path.owner.op.n_states)
        self.recognised: dict[Variable, Recognised] = {}
        self.others = []
        for variable in dependents:
            try:
                if set(variable.owner.outputs) & set(dependents) - {variable}:
                    raise Unrecognised  # its missing part is sampled, not integrated out
                self.recognised[variable] = _recognise(variable, model, path, example)
            except Unrecognised:
                self.others.append(variable)
        graph = ancestors([*model.basic_RVs, *model.potentials, *model.rvs_to_values.values()])
        self._data = [
            (data, _stored(data))
            for data in graph
            if isinstance(data, SharedVariable) and hasattr(data, "ndim")
        ]

    def is_current(self) -> bool:
        """Whether no `pm.set_data` has happened since."""
        return all(_stored(data) is seen for data, seen in self._data)

    @cached_property
    def _compiled(self) -> Callable[[Values], list[np.ndarray]]:
        return compile_values([self._table_of(self.others)], self.free, jit=self.jit)

    def log_emissions(self, values: Values, out: np.ndarray | None = None) -> np.ndarray:
        """Return the (T, N) table at these values of the free variables, in `out` if given."""
        table = np.empty(self.shape) if out is None else out
        overwrite = bool(self.recognised) and not self.others
        if not overwrite:
            table[:] = self._compiled(values)[0] if self.others else 0.0
        for part in self.recognised.values():
            part.add_to(table, values, overwrite)
            overwrite = False
        return table


def _stored(data: SharedVariable) -> np.ndarray:
    """The very array that a ``pm.Data`` holds, which ``pm.set_data`` replaces."""
    return data.get_value(borrow=True, return_internal_type=True)
