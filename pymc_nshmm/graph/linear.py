"""A Gaussian mean as data times coefficients, whichever way the user wrote the regression."""

from collections.abc import Iterator

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.tensor.einsum import Einsum
from pytensor.tensor.math import Dot, Sum

from pymc_nshmm.graph.evaluate import compile_values, is_model_variable, substitute
from pymc_nshmm.graph.rows import Kinds, Rows
from pymc_nshmm.graph.selection import Pool, Unrecognised, moved_inputs, scalar_op, value_parents

# Past these sizes a dense design costs more than evaluating the graph.
MOST_COEFFICIENTS, MOST_FEATURES = 20_000, 256

# Large enough to swamp any offset, and a power of two, so that a response is exact.
PROBE = 2.0**200


def affine_roots(variable: Variable, path: Variable) -> Iterator[Variable]:
    """The random tensors in which an expression is affine, with data and the path as factors."""
    parents = value_parents([variable])
    if parents <= {path}:
        return
    if not is_model_variable(variable) and variable.dtype == "float64":
        node = variable.owner
        op = scalar_op(node) or getattr(node.op, "core_op", node.op)
        random = [k for k, part in enumerate(node.inputs) if value_parents([part]) - {path}]
        if isinstance(op, ps.Second):
            random = [1]
        if (
            set(random) <= set(moved_inputs(node))
            or isinstance(op, ps.Add | ps.Sub | ps.Neg | Sum)
            or (isinstance(op, ps.Mul | Dot | Einsum) and len(random) == 1)
            or (isinstance(op, ps.TrueDiv) and random == [0])
            or (isinstance(op, ps.Switch) and 0 not in random)
        ):
            for k in random:
                yield from affine_roots(node.inputs[k], path)
            return
    if path in parents or variable.dtype != "float64":
        raise Unrecognised
    yield variable


def regression(rows: Rows, pool: Pool) -> tuple[np.ndarray, Kinds]:
    """Features (R, M), and where in `pool` each coefficient (1, N, M, C) stands.

    The mean is proved affine from its graph, then probed for what multiplies each entry.
    """
    mean, path = rows.parameters[0], rows.path
    while mean.owner and isinstance(scalar_op(mean.owner), ps.Second):
        mean = mean.owner.inputs[1]
    sources = list(dict.fromkeys(pool.add(root) for root in affine_roots(mean, path)))
    size, constants = pool.size, pool.add(pt.constant(np.array([0.0, 1.0])))
    if size > MOST_COEFFICIENTS:
        raise Unrecognised
    stand_ins = {source.root: source.root.type(name=f"root {source.start}") for source in sources}
    mean = substitute([mean], stand_ins, keep=rows.model.free_RVs)[0]
    function = compile_values([mean], [*stand_ins.values(), *rows.model.free_RVs], jit=False)

    def respond(state: int, low: int, high: int) -> np.ndarray:
        entries = np.zeros(size)
        # Unequal weights keep the responses of a range from cancelling.
        entries[low:high] = PROBE * np.sqrt(np.arange(1, high - low + 1) ** 1.01)
        probes = {stand_ins[s.root].name: entries[s.span].reshape(s.shape) for s in sources}
        response = function(rows.in_state(state) | probes)[0]
        return np.broadcast_to(
            response, (*rows.batch, *rows.readings.shape[1:][: rows.op.ndim_supp])
        ).reshape(rows.readings.shape)

    features: list[np.ndarray] = []
    copies: dict[bytes, list[int]] = {}
    placed: dict[tuple[int, int, int], int] = {}

    def place(state: int, response: np.ndarray, entry: int) -> None:
        for channel in np.flatnonzero(response.any(axis=0)):
            column = response[:, channel] + 0.0
            known = copies.setdefault(column.tobytes(), [])
            feature = next((m for m in known if (state, m, channel) not in placed), len(features))
            if feature == len(features):
                known.append(feature)
                features.append(column)
            if len(features) > MOST_FEATURES or not np.isfinite(column).all():
                raise Unrecognised
            placed[state, feature, int(channel)] = entry

    n_states = path.owner.op.n_states
    for state in range(n_states):
        offset, ranges = respond(state, 0, 0), [(0, size)] * (size > 0)
        place(state, offset, constants.start + 1)
        while ranges:
            low, high = ranges.pop()
            response = respond(state, low, high) - offset
            if high - low == 1:
                place(state, response / PROBE, low)
            elif response.any():
                ranges += [(low, (low + high) // 2), ((low + high) // 2, high)]

    features = features or [np.zeros(len(rows.readings))]
    index = np.full((1, n_states, len(features), rows.readings.shape[1]), constants.start)
    for (state, feature, channel), entry in placed.items():
        index[0, state, feature, channel] = entry
    return np.column_stack(features), Kinds(np.broadcast_to(0, len(rows.readings)), index)
