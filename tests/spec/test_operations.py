"""One entry in the table teaches every analysis an Op, and without one it is safe."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op

import pymc_nshmm as ns
from pymc_nshmm.spec.evaluate import evaluate
from pymc_nshmm.spec.model_spec import read_model
from pymc_nshmm.spec.operations import (
    RULES,
    Arithmetic,
    Layout,
    Rule,
    axis_map,
    is_affine,
    rule_of,
)
from pymc_nshmm.spec.selection import Pool
from pymc_nshmm.spec.state_axes import state_axes

Y = np.array([0.3, -1.0, 2.0, 0.5])
VALUES = {"mu": np.array([-1.0, 0.0, 2.0]), "z": np.array([2, 0, 0, 1])}


class Relay(Op):
    """Returns its input, which the package cannot know."""

    __props__ = ()

    def make_node(self, x):
        return Apply(self, [x], [x.type()])

    def perform(self, node, inputs, outputs):
        outputs[0][0] = inputs[0].copy()


def model_with(mean):
    with pm.Model() as model:
        z = ns.MarkovChain("z", np.ones(3) / 3, np.ones((3, 3)) / 3, shape=len(Y))
        pm.Normal("y", pm.Deterministic("mean", mean(pm.Normal("mu", shape=3), z)), observed=Y)
    return model


def picks_from_mu(model):
    pool = Pool(model.free_RVs, VALUES)
    pool.positions(model["mean"], model["z"], VALUES)
    return pool.sources[0].root is model["mu"]


def test_an_unknown_op_is_safe():
    with pytest.raises(ValueError, match=r"ties steps.*Relay"):
        read_model(model_with(lambda mu, z: Relay()(mu[z])))
    model = model_with(lambda mu, z: Relay()(mu)[z])
    assert state_axes(read_model(model)) == {"mu": ()}
    assert not picks_from_mu(model)
    assert not is_affine(Relay()(model["mu"]).owner, [0])


def test_one_entry_teaches_an_op(monkeypatch):
    monkeypatch.setitem(RULES, Relay, Rule(Layout.SAME, Arithmetic.COPY))
    model = model_with(lambda mu, z: Relay()(Relay()(mu)[z]))
    spec = read_model(model)
    (table,) = evaluate([spec.table()], VALUES)
    np.testing.assert_allclose(table, -((Y[:, None] - VALUES["mu"]) ** 2 + np.log(2 * np.pi)) / 2)
    assert state_axes(spec) == {"mu": (0,)}
    assert picks_from_mu(model)
    assert is_affine(Relay()(model["mu"]).owner, [0])


A, B = (pt.tensor(name, shape=(3, 3, 3)) for name in "AB")
EXAMPLES = {
    "add": A + B,
    "subtract": A - B,
    "multiply": A * B,
    "divide": A / B,
    "switch": pt.switch(A, B, A.type()),
    "logaddexp": pt.logaddexp(A, B),
    "transpose": A.transpose(2, 0, 1),
    "broadcast": pt.alloc(A, 2, 3, 3, 3),
    "sum": A.sum((0, -1)),
    "product": A.prod(1),
    "logsumexp": pt.logsumexp(A, axis=1),
    "softmax": pt.special.softmax(A, axis=0),
    "cumsum": A.cumsum(1),
    "sort": pt.sort(A, axis=-1),
    "diagonal": pt.diagonal(A, 1, 0, 2),
    "matmul": A @ B,
    "solve": pt.linalg.solve(A, B),
}


def numeric(node):
    """Random values of a node's inputs, and its output as a function of a change to some."""
    rng = np.random.default_rng(0)
    free = [k for k, variable in enumerate(node.inputs) if variable.ndim == 3]
    base = {k: 1 + rng.random((3, 3, 3)) for k in free}

    def output(changes):
        inputs = list(node.inputs)
        for k in free:
            inputs[k] = pt.constant(base[k] + changes.get(k, 0))
        return evaluate(node.op.make_node(*inputs).outputs, {})[0]

    return free, output


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_entry_reaches_only_where_the_axis_map_says(name):
    node = EXAMPLES[name].owner
    axes, (free, output) = axis_map(node), numeric(node)
    for k in free:
        for entry in np.ndindex(3, 3, 3):
            change = np.zeros((3, 3, 3))
            change[entry] = 5
            reached = np.nonzero(~np.isclose(output({k: change}), output({})))
            for axis_name, index in zip(axes.inputs[k], entry, strict=True):
                if axis_name not in axes.core:
                    assert (reached[axes.outputs[0].index(axis_name)] == index).all()


@pytest.mark.parametrize("name", EXAMPLES)
def test_what_is_called_affine_is(name):
    node = EXAMPLES[name].owner
    assert rule_of(node.op).layout is not Layout.UNKNOWN
    free, output = numeric(node)
    for positions in [*([k] for k in free), free]:
        if is_affine(node, positions):
            low, middle, high = (output(dict.fromkeys(positions, step)) for step in (0, 1, 2))
            np.testing.assert_allclose(low + high, 2 * middle, atol=1e-12)
