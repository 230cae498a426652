import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest

from pymc_nshmm.spec.by_state import by_state
from pymc_nshmm.spec.evaluate import evaluate
from pymc_nshmm.spec.locality import element_steps
from pymc_nshmm.spec.path_graph import PathGraph

T, N = 6, 3
rng = np.random.default_rng(0)
mu = pt.constant(rng.normal(size=N))
B = pt.constant(rng.dirichlet(np.ones(4), size=N))
M = pt.constant(rng.normal(size=(T, N)))
X = pt.constant(rng.normal(size=(T, 4)))
cube = pt.constant(rng.normal(size=(N, 4, N)))
covs = pt.constant(np.eye(4) * np.arange(1, N + 1)[:, None, None] + 0.3)
rows = np.array([4, 0, 0, 2])
group = np.array([0, 1, 1, 2, 0, 2])

LOCAL = {
    "path": lambda z: z,
    "index": lambda z: mu[z],
    "lagged path": lambda z: mu[z[1:]],
    "lagged result": lambda z: mu[z][1:],
    "reversed": lambda z: mu[z][::-1],
    "rows": lambda z: mu[z[rows]],
    "mask": lambda z: B[z][X.data > 0],
    "one step": lambda z: mu[z[2]],
    "group": lambda z: M[group, z],
    "per step": lambda z: M[pt.arange(z.shape[0]), z],
    "last axis": lambda z: M[:, z],
    "separated indices": lambda z: cube[group, :, z],
    "twice": lambda z: (M * mu[z][:, None])[np.arange(T), z],
    "rolled": lambda z: pt.roll(mu[z], 1),
    "joined": lambda z: pt.concatenate([[0.0], mu[z][1:]]),
    "stacked": lambda z: pt.stack([mu[z], X[:, 0], z * 1.0], axis=-1),
    "set": lambda z: pt.zeros(T + 2)[rows[1:2] + 1].set(mu[z][3:4]),
    "increment": lambda z: X[:, 1].inc(mu[z]),
    "one hot": lambda z: pt.extra_ops.to_one_hot(z, N) @ mu,
    "comparison": lambda z: pt.eq(z[:, None], np.arange(N)) @ B,
    "reshaped": lambda z: (B[z] * X).reshape((-1, 2)),
    "repeated": lambda z: pt.repeat(mu[z], 2),
    "regression": lambda z: (B[z] * X).sum(-1),
    "dot": lambda z: pt.dot(B[z], X.T),
    "einsum": lambda z: pt.einsum("tij,tj->ti", covs[z], X),
    "softmax": lambda z: pt.special.softmax(B[z] * X, axis=-1),
    "logsumexp": lambda z: pt.logsumexp(B[z], axis=1),
    "cumsum across": lambda z: B[z].cumsum(axis=1),
    "cholesky": lambda z: pt.linalg.cholesky(covs[z]),
    "shape": lambda z: mu[z] / B[z].shape[0] + pt.ones_like(z).cumsum(),
    "categorical": lambda z: pm.logp(pm.Categorical.dist(B[z]), group),
    "mvnormal": lambda z: pm.logp(pm.MvNormal.dist(B[z], covs[z]), X),
}
TIED = {
    "roll": (lambda z: mu[z] + pt.roll(mu[z], 1), "Add"),
    "neighbours": (lambda z: M[z[1:], z[:-1]], "AdvancedSubtensor"),
    "cumsum": (lambda z: mu[z].cumsum(), "Cumsum"),
    "mean": (lambda z: mu[z] - mu[z].mean(), "Sum"),
    "first step": (lambda z: mu[z] * z[0], "Mul"),
    "softmax": (lambda z: pt.special.softmax(mu[z], axis=0), "Softmax"),
    "dot": (lambda z: X.T @ B[z], "Matmul"),
    "counts": (lambda z: pt.zeros(N)[z].inc(1), "AdvancedIncSubtensor"),
    "collisions": (lambda z: pt.zeros(N)[group].inc(mu[z]), "AdvancedIncSubtensor"),
    "itself": (lambda z: z[z], "AdvancedSubtensor"),
    "selection": (lambda z: X[pt.eq(z, 1)], "AdvancedSubtensor"),
    "size of a selection": (lambda z: X * z[z > 0].shape[0], "shape"),
    "slice": (lambda z: X[z[0] :], "shape"),
    "random index": (lambda z: mu[z][pm.Categorical.dist([0.5, 0.5], name="lag")], "Subtensor"),
    "list": (lambda z: pt.choose(z, [mu[z], -mu[z], mu[z] ** 2]), ""),
    "unknown": (lambda z: pt.fill_diagonal(B[z], 0), "FillDiagonal"),
}


def make_path(static):
    return pt.vector("z", shape=(T if static else None,), dtype="int8")


@pytest.mark.parametrize("static", [True, False])
@pytest.mark.parametrize("case", LOCAL)
def test_each_element_follows_the_state_at_its_step(case, static):
    z = make_path(static)
    variable = LOCAL[case](z)
    paths = np.random.default_rng(1).integers(N, size=(8, T))
    steps = element_steps(variable, z, {"z": paths[0]})
    graph = PathGraph([variable], z, pt.constant(T, dtype="int64"), case)
    (table,) = evaluate(by_state(graph, graph.outputs, N), {})
    table = np.broadcast_to(table, (N, *steps.shape))
    for path in paths:
        (expected,) = evaluate([variable], {"z": path})
        np.testing.assert_allclose(np.choose(path[steps], table), expected)


@pytest.mark.parametrize("static", [True, False])
@pytest.mark.parametrize("case", TIED)
def test_ties_are_refused_by_name(case, static):
    z = make_path(static)
    build, op = TIED[case]
    with pytest.raises(ValueError, match=f"ties steps of the path 'z'.*{op}"):
        element_steps(build(z), z, {"z": np.zeros(T), "lag": np.array(0)})


def test_free_elements_and_data_indices():
    z = make_path(True)
    index = pytensor.shared(rows)
    variable = pt.concatenate([[1.0], mu[z[index]]])
    assert element_steps(variable, z, {}).tolist() == [-1, 4, 0, 0, 2]
    index.set_value(np.array([-1]))
    assert element_steps(variable, z, {}).tolist() == [-1, 5]


def test_other_random_variables_count_as_given():
    with pm.Model():
        z = pm.Categorical("z", np.ones(N) / N, shape=T)
        x = pm.Normal("x", mu[z])
    assert element_steps(x.cumsum() + mu[z], z, {"x": np.zeros(T)}).tolist() == list(range(T))
