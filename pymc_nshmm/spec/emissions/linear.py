"""A Gaussian mean as data times coefficients, whichever way the user wrote the regression."""

from collections.abc import Iterator

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from pymc_nshmm.spec.dependence import is_model_variable, value_parents
from pymc_nshmm.spec.emissions.kinds import Kinds, in_state
from pymc_nshmm.spec.emissions.rows import Rows
from pymc_nshmm.spec.evaluate import Values, compile_values, substitute
from pymc_nshmm.spec.operations import is_affine, scalar_op, value_inputs
from pymc_nshmm.spec.selection import Pool, Unrecognised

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
        read = value_inputs(node)
        random = [k for k, v in enumerate(node.inputs) if v in read and value_parents([v]) - {path}]
        if is_affine(node, random):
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
    weights = mean.type(name="weights of the mean")
    pulls = (
        pt.grad(
            None,
            list(stand_ins.values()),
            known_grads={mean: weights},
            disconnected_inputs="ignore",
        )
        if sources
        else []
    )
    inputs = [weights, *stand_ins.values(), *rows.model.free_RVs]
    forward, backward = (compile_values(graph, inputs, jit=False) for graph in ([mean], pulls))
    n_channels = rows.readings.shape[1]

    def at(state: int, entries: list[int]) -> Values:
        """Values with the path in one state, these entries at PROBE, and all others at 0."""
        probe = np.zeros(size)
        probe[entries] = PROBE
        return in_state(rows, state) | {
            stand_ins[s.root].name: probe[s.span].reshape(s.shape) for s in sources
        }

    def respond(state: int, entries: list[int]) -> np.ndarray:
        shape = (*rows.batch, n_channels) if rows.variable.owner.op.ndim_supp else rows.batch
        return np.broadcast_to(forward(at(state, entries))[0], shape).reshape(-1, n_channels)

    # Random, so that the rows' pulls on an entry cannot cancel.
    noise = 1 + np.random.default_rng(0).random(forward(at(0, []))[0].shape)
    own_channels = rows.variable.owner.op.ndim_supp > 0 and noise.shape[-1:] == (n_channels,)

    def reach(state: int) -> np.ndarray:
        """(entries, C): which channels each entry moves."""
        found = []
        for mask in np.eye(n_channels) if own_channels else [1.0]:
            gradients = backward(at(state, []) | {weights.name: noise * mask})
            found.append(np.concatenate([[], *gradients], axis=None) != 0)
        return np.broadcast_to(np.column_stack(found), (size, n_channels))

    features: list[np.ndarray] = []
    copies: dict[bytes, list[int]] = {}
    placed: dict[tuple[int, int, int], int] = {}

    def place(state: int, response: np.ndarray, entry: int) -> None:
        """Record that `entry` multiplies the (R, C) `response`, sharing features that repeat."""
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
        offset, channels = respond(state, []), reach(state)
        place(state, offset, constants.start + 1)
        waiting = np.flatnonzero(channels.any(axis=1)).tolist()
        while waiting:
            # Entries that move different channels can share a probe.
            taken, together = np.zeros(n_channels, bool), []
            for entry in waiting:
                if not (taken & channels[entry]).any():
                    taken |= channels[entry]
                    together.append(entry)
            response = (respond(state, together) - offset) / PROBE
            for entry in together:
                place(state, response * channels[entry], entry)
                waiting.remove(entry)

    features = features or [np.zeros(len(rows.readings))]
    index = np.full((1, n_states, len(features), rows.readings.shape[1]), constants.start)
    for (state, feature, channel), entry in placed.items():
        index[0, state, feature, channel] = entry
    return np.column_stack(features), Kinds(np.broadcast_to(0, len(rows.readings)), index)
