"""Random likelihoods: the table reproduces the model's own logp on every path, or is refused."""

from itertools import product

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pymc_nshmm as ns
from pymc_nshmm.spec.evaluate import compile_values, evaluate
from pymc_nshmm.spec.model_spec import read_model

T, N = 4, 2
MU = np.array([[0.3, -0.8, 1.1, 0.4], [1.4, 0.6, -0.5, -1.2]])


def ramp(x):
    return pt.sin(pt.arange(x.size)).reshape(x.shape)


# Each maps (x, other, z) to a matrix. All are (4, 4), so a mistaken axis passes every shape check.
MOVES = [
    lambda x, y, z: x + y,
    lambda x, y, z: x * pt.tanh(y),
    lambda x, y, z: x * ramp(x),
    lambda x, y, z: x.T,
    lambda x, y, z: x[::-1],
    lambda x, y, z: x[:, [2, 0, 0, 3]],
    lambda x, y, z: x[[1, 1, 3, 0]],
    lambda x, y, z: x[np.arange(4)[:, None], z[:, None] + np.array([0, 1, 2, 0])],
    lambda x, y, z: x[z],
    lambda x, y, z: pt.roll(x, 1, axis=0),
    lambda x, y, z: x.cumsum(axis=1),
    lambda x, y, z: x - x.mean(axis=1, keepdims=True),
    lambda x, y, z: x - x.max(axis=0),
    lambda x, y, z: pt.special.softmax(x, axis=1),
    lambda x, y, z: pt.broadcast_to(pt.logsumexp(x, axis=1)[:, None], x.shape),
    lambda x, y, z: pt.sort(x, axis=1),
    lambda x, y, z: x @ ramp(x),
    lambda x, y, z: x @ y,
    lambda x, y, z: pt.diag(pt.diagonal(x)),
    lambda x, y, z: x.reshape((2, 2, 4)).transpose(1, 0, 2).reshape((4, 4)),
    lambda x, y, z: pt.concatenate([x[:1], y[1:]]),
    lambda x, y, z: pt.concatenate([x[:, :2], y[:, 2:]], axis=1),
    lambda x, y, z: x[2].set(y[0]),
    lambda x, y, z: x[0].set(0.5),
    lambda x, y, z: x[[0, 0, 3]].inc(y[[0, 0, 3]]),
    lambda x, y, z: x[[1, 1]].inc(y[:2]),
    lambda x, y, z: x[np.arange(4), z].set(2.0),
    lambda x, y, z: pt.where(pt.eq(z, 0)[:, None], x, y),
    lambda x, y, z: pt.where(ramp(x) > 0, x, pt.ones_like(y)),
]
DENSITIES = [
    lambda x, data: pm.Normal("y", x, observed=data),
    lambda x, data: pm.Normal("y", 0, x[1:] + 1, observed=data[1:]),  # invalid at some steps
    lambda x, data: pm.Categorical("y", logit_p=x, observed=data.argmax(1)),
    lambda x, data: pm.MvNormal("y", x, np.eye(4) + 1, observed=data),
    lambda x, data: pm.Potential("y", (x * data).sum() - x[0, 1]),
]


def check_random_graph(moves, density, fixed_length):
    with pm.Model() as model:
        data = np.cos(np.arange(16.0)).reshape(4, 4)
        steps = T if fixed_length else pm.Data("data", data).shape[0]
        z = ns.MarkovChain("z", [0.5, 0.5], np.full((N, N), 0.5), shape=steps)
        pool = [pm.Normal("mu", shape=MU.shape)[z]]
        for move, other in moves:
            pool.append(MOVES[move](pool[-1], pool[other % len(pool)], z))
        DENSITIES[density](pool[-1], data)
    try:
        spec = read_model(model)
    except ValueError as error:
        assert "ties steps" in str(error)
        return False
    (table,) = evaluate([spec.table()], {"mu": MU})
    own = compile_values([model.logp(model["y"])], model.value_vars, jit=False)
    for path in product(range(N), repeat=T):
        (expected,) = own({"mu": MU, "z": np.array(path)})
        np.testing.assert_allclose(table[np.arange(T), path].sum(), expected, atol=1e-9)
    return True


@pytest.mark.slow
def test_tables_reproduce_the_logp_or_are_refused():
    accepted = []

    @settings(max_examples=150, derandomize=True, deadline=None, database=None)
    @given(
        st.lists(st.tuples(st.integers(0, len(MOVES) - 1), st.integers(0, 4)), max_size=4),
        st.integers(0, len(DENSITIES) - 1),
        st.booleans(),
    )
    def run(moves, density, fixed_length):
        accepted.append(check_random_graph(moves, density, fixed_length))

    run()
    assert 0.3 < np.mean(accepted) < 0.95  # both outcomes are well represented
