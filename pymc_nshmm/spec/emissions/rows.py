"""An observed variable as rows of readings, each at one step and of one kind."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.scalar as ps
from pymc.distributions.distribution import PartialObservedRV
from pymc.distributions.transforms import CholeskyCovTransform, log, logodds, simplex
from pytensor.graph.basic import Variable
from pytensor.tensor.special import Softmax

from pymc_nshmm.spec.densities import with_data
from pymc_nshmm.spec.dependence import value_parents
from pymc_nshmm.spec.evaluate import Values, evaluate
from pymc_nshmm.spec.locality import element_steps
from pymc_nshmm.spec.selection import Pool, Unrecognised, scalar_op


class Rows:
    """The readings of one observed variable, and the parameters of their distribution.

    Attributes
    ----------
    readings, absent : (R, C) arrays, where C is 1 for a scalar distribution
    steps : (R,) array
    """

    def __init__(
        self, variable: Variable, model: pm.Model, path: Variable, example: Values
    ) -> None:
        self.name, self.model, self.path, self.example = variable.name, model, path, example
        (data,) = evaluate([model.rvs_to_values[variable]], {})
        node, absent = variable.owner, np.zeros(data.shape, bool)
        if isinstance(node.op, PartialObservedRV):
            (absent,), present = evaluate([node.inputs[1]], {}), data
            node, data = node.inputs[0].owner, np.zeros(absent.shape)
            data[~absent] = present
        self.op = node.op
        self.parameters = with_data(node.op.dist_params(node), model)
        self.batch = data.shape[: data.ndim - node.op.ndim_supp]
        if data.size == 0 or not np.isfinite(data).all():
            raise Unrecognised
        self.readings = np.array(data, float, order="C").reshape(int(np.prod(self.batch)), -1)
        self.absent = absent.reshape(self.readings.shape)
        self.steps = np.full(len(self.readings), -1)
        for parameter, ndim in zip(self.parameters, node.op.ndims_params, strict=True):
            labels = element_steps(
                parameter.sum(tuple(range(-ndim, 0))) if ndim else parameter, path, example
            )
            self.steps = np.maximum(self.steps, self.by_row(labels, 0)[:, 0])
        self.steps = np.maximum(self.steps, 0)  # a row free of the path adds the same to any state

    def by_row(self, array: np.ndarray, ndim: int) -> np.ndarray:
        """(R, core size), from a parameter with `ndim` core axes."""
        core = array.shape[array.ndim - ndim :]
        try:
            return np.broadcast_to(array, self.batch + core).reshape(len(self.readings), -1)
        except ValueError:
            raise Unrecognised from None

    def in_state(self, state: int) -> Values:
        return self.example | {self.path.name: np.full_like(self.example[self.path.name], state)}

    def select(self, pool: Pool, position: int, power: float | None = None) -> "Kinds":
        """Where in `pool` each row finds a parameter, in each state."""
        ndim, found = self.op.ndims_params[position], []
        for state in range(self.path.owner.op.n_states):
            positions = pool.positions(
                self.parameters[position], self.path, self.in_state(state), power
            )
            found.append(Kinds.of(self.by_row(positions, ndim)))
        kind, tables = Kinds.join(found)
        return Kinds(kind, np.stack(tables, axis=1))

    def fixed(self, position: int) -> np.ndarray:
        """(R,) values of a scalar parameter that is data."""
        if value_parents([self.parameters[position]]):
            raise Unrecognised
        return self.by_row(evaluate([self.parameters[position]], self.example)[0], 0)[:, 0]

    def require_support(self, pool: Pool, probabilities: bool) -> None:
        """Insist that every entry is positive, or a probability, whatever the draw."""
        transforms: list[Any] = [logodds, simplex] + [log] * (not probabilities)
        ops = (ps.Sigmoid, Softmax) + (ps.Exp, ps.Softplus) * (not probabilities)
        inside: bool | np.bool_
        for root, *_ in pool.sources:
            if not value_parents([root]):
                (value,) = evaluate([root], self.example)
                if pool.matrices:
                    inside = value.ndim >= 2 and (np.linalg.eigvalsh(value) > 0).all()
                else:
                    inside = ((value >= 0) & (value <= 1) if probabilities else value > 0).all()
            elif root in self.model.free_RVs:
                transform = self.model.rvs_to_transforms[root]
                is_covariance = isinstance(transform, CholeskyCovTransform)
                inside = is_covariance if pool.matrices else transform in transforms
            else:
                inside = not pool.matrices and isinstance(
                    scalar_op(root.owner) or root.owner.op, ops
                )
            if not inside:
                raise Unrecognised


class Kinds:
    """A table with one entry per row, stored once per distinct entry: ``table[kind]``."""

    def __init__(self, kind: np.ndarray, table: np.ndarray) -> None:
        self.kind, self.table = kind, table

    @classmethod
    def of(cls, rows: np.ndarray) -> "Kinds":
        if (rows == rows[0]).all():
            return cls(np.broadcast_to(0, len(rows)), rows[:1].copy())
        kind, first = _factorise(rows.T)
        return cls(kind, rows[first])

    @staticmethod
    def join(parts: Sequence["Kinds"]) -> tuple[np.ndarray, list[np.ndarray]]:
        """The kinds that tell apart all of theirs, and each one's table over those."""
        kind, first = _factorise(
            [part.kind for part in parts if len(part.table) > 1] or [parts[0].kind]
        )
        return kind, [part.table[part.kind[first]] for part in parts]


def _factorise(columns: Any) -> tuple[np.ndarray, np.ndarray]:
    """Number the distinct rows, and find an example of each."""
    kind = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        kind = pd.factorize(kind * (int(column.max()) + 1) + column)[0]
    example = np.empty(kind.max() + 1, np.int64)
    example[kind] = np.arange(len(kind))
    return kind, example
