"""Where each row of a recognised likelihood finds its parameters, stored once per kind of row."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pytensor.scalar as ps
from pymc.distributions.transforms import CholeskyCovTransform, log, logodds, simplex
from pytensor.tensor.special import Softmax

from pymc_nshmm.spec.dependence import value_parents
from pymc_nshmm.spec.emissions.rows import Rows
from pymc_nshmm.spec.evaluate import Values, evaluate
from pymc_nshmm.spec.operations import scalar_op
from pymc_nshmm.spec.selection import Pool, Unrecognised


class Kinds:
    """A table with one entry per row, stored once per distinct entry: ``table[kind]``."""

    def __init__(self, kind: np.ndarray, table: np.ndarray) -> None:
        self.kind, self.table = kind, table

    @classmethod
    def of(cls, rows: np.ndarray) -> Kinds:
        """Store an (R, width) table of whole numbers."""
        if (rows == rows[0]).all():
            return cls(np.broadcast_to(0, len(rows)), rows[:1].copy())
        kind, first = _factorise(rows.T)
        return cls(kind, rows[first])

    @staticmethod
    def join(parts: Sequence[Kinds]) -> tuple[np.ndarray, list[np.ndarray]]:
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


def in_state(rows: Rows, state: int) -> Values:
    """The example values, with a path that stays in one state."""
    name = rows.path.name
    return rows.example | {name: np.full_like(rows.example[name], state)}


def select(rows: Rows, pool: Pool, position: int, power: float | None = None) -> Kinds:
    """Find where in `pool` each row has its parameter at `position`, raised to `power`.

    The table is (kinds, N, size of one row's parameter).
    """
    parameter, found = rows.parameters[position], []
    for state in range(rows.path.owner.op.n_states):
        places = pool.positions(parameter, rows.path, in_state(rows, state), power)
        found.append(Kinds.of(_by_row(rows, places, rows.core_ndims[position])))
    kind, tables = Kinds.join(found)
    return Kinds(kind, np.stack(tables, axis=1))


def fixed(rows: Rows, position: int) -> np.ndarray:
    """The (R,) values of a scalar parameter that must be data, such as a number of trials."""
    parameter = rows.parameters[position]
    if value_parents([parameter]):
        raise Unrecognised
    return _by_row(rows, evaluate([parameter], rows.example)[0], 0)[:, 0]


def _by_row(rows: Rows, array: np.ndarray, core_ndim: int) -> np.ndarray:
    """Broadcast a parameter's value to (R, size of one row's parameter)."""
    core = array.shape[array.ndim - core_ndim :]
    return np.broadcast_to(array, rows.batch + core).reshape(len(rows.steps), -1)


def require_support(rows: Rows, pool: Pool, probabilities: bool) -> None:
    """Insist that every entry is positive, or a probability, whatever the draw."""
    transforms: list[Any] = [logodds, simplex] + [log] * (not probabilities)
    ops = (ps.Sigmoid, Softmax) + (ps.Exp, ps.Softplus) * (not probabilities)
    inside: bool | np.bool_
    for root, *_ in pool.sources:
        if not value_parents([root]):
            (value,) = evaluate([root], rows.example)
            if pool.matrices:
                inside = value.ndim >= 2 and (np.linalg.eigvalsh(value) > 0).all()
            else:
                inside = ((value >= 0) & (value <= 1) if probabilities else value > 0).all()
        elif root in rows.model.free_RVs:
            transform = rows.model.rvs_to_transforms[root]
            is_covariance = isinstance(transform, CholeskyCovTransform)
            inside = is_covariance if pool.matrices else type(transform) in map(type, transforms)
        else:
            inside = not pool.matrices and isinstance(scalar_op(root.owner) or root.owner.op, ops)
        if not inside:
            raise Unrecognised
