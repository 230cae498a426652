import cloudpickle
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pytensor.conditional.op import ifelse

from pymc_nshmm.spec.evaluate import compile_values, evaluate

VALUES = {"mu": np.array([1.0, 2.0]), "sigma": np.array(3.0)}


@pytest.fixture
def model():
    with pm.Model() as model:
        pm.Data("x", np.array([10.0, 20.0]))
        pm.Normal("mu", 0, pm.HalfNormal("sigma"), shape=2)
    return model


def test_named_variables_are_cut(model, no_compiling):
    softmax = pt.special.softmax(model["mu"], axis=0)
    product, weights = evaluate([model["mu"] * model["x"], softmax], {"mu": [1, 2]})
    np.testing.assert_array_equal(product, [10, 40])
    np.testing.assert_allclose(weights, np.array([1, np.e]) / (1 + np.e))


def test_a_missing_value_is_never_drawn(model):
    with pytest.raises(ValueError, match="'mu'"):
        evaluate([model["mu"] + 1], {"sigma": 1.0})


def test_several_draws_are_refused(model):
    with pytest.raises(ValueError, match="single draw"):
        evaluate([model["mu"] + 1], {"mu": np.zeros((4, 2))})


def test_invalid_parameters_have_no_density(model):
    density = pm.logp(pm.Normal.dist(0, model["sigma"]), 0.0)
    assert evaluate([density], {"sigma": -1.0}) == [-np.inf]


def test_views_and_data_need_no_compiling_and_follow_set_data(model, no_compiling):
    outputs = [model["mu"][None].astype("float32"), model["x"].sum(), model["sigma"]]
    function = compile_values(outputs, model.free_RVs)
    view, total, sigma = function(VALUES)
    assert (view.tolist(), view.dtype, total, sigma) == ([[1, 2]], np.float32, 30, 3)
    assert function(VALUES)[1] is total
    pm.set_data({"x": np.ones(5)}, model=model)
    assert function(VALUES)[1] == 5


@pytest.mark.parametrize("jit", [False, True])
def test_prepared_functions_pickle(model, jit):
    function = compile_values([model["mu"] * model["x"] + model["sigma"]], model.free_RVs, jit=jit)
    for candidate in (function, cloudpickle.loads(cloudpickle.dumps(function))):
        np.testing.assert_array_equal(candidate(VALUES)[0], [13, 43])


def test_numba_compiles_once_and_in_advance(model):
    function = compile_values([model["mu"] * model["x"] + model["sigma"]], model.free_RVs)
    dispatcher = function.function.vm.jit_fn
    assert len(dispatcher.signatures) == 1
    function({"mu": np.arange(4.0)[::2], "sigma": np.broadcast_to(1.0, ())})
    assert len(dispatcher.signatures) == 1


def test_float_functions_of_integers():
    for _ in range(2):
        assert evaluate([pt.reciprocal(pt.constant(2))], {})[0] == 0.5


X = np.array([[-1.0, 0.5, np.nan], [2.0, 0.0, 3.0]])
UNCOMPILED = {
    "fill": (lambda x: pt.fill(x, np.arange(3)), np.broadcast_to(np.arange(3), (2, 3))),
    "clip": (lambda x: pt.clip(x, 0, 1), np.clip(X, 0, 1)),
    "copy": (lambda x: x.copy(), X),
    "inner graph": (lambda x: pt.einsum("ij,ij->i", x, x), (X * X).sum(1)),
    "branch": (lambda x: ifelse(x[0, 0] > 0, x, -x), -X),
    "no warning": (lambda x: pt.log(x[1]).sum(), -np.inf),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("case", UNCOMPILED)
def test_operations_run_without_compiling(case, no_compiling):
    x, (build, expected) = pt.matrix("x"), UNCOMPILED[case]
    function = compile_values([build(x)], [x], jit=False)
    for (found,) in (evaluate([build(x)], {"x": X}), function({"x": X})):
        np.testing.assert_array_equal(found, expected, strict=True)


def test_results_outlive_the_next_call(model):
    function = compile_values([model["mu"] * model["x"].cumsum()], model.free_RVs, jit=False)
    (first,) = function(VALUES)
    pm.set_data({"x": np.ones(2)}, model=model)
    assert (function(VALUES)[0].tolist(), first.tolist()) == ([1, 4], [10, 60])


def test_a_known_shape_needs_no_value(model):
    assert evaluate([model["mu"].shape[0]], {}) == [2]


def test_unit_axes_from_a_computed_shape_still_broadcast():
    x = pt.tensor("x", shape=(1, 3))
    function = compile_values([x.reshape((x.shape[0], -1)) * np.ones((2, 3))], [x], jit=False)
    assert function({"x": np.ones((1, 3))})[0].shape == (2, 3)


def test_a_sum_or_product_of_several_is_taken_in_the_type_of_its_result():
    flag, small = pt.constant(np.array([True])), pt.constant(np.int8([100]))
    total, product = evaluate([pt.add(flag, flag, 0.5), pt.mul(small, small, 2.0)], {})
    assert (total, product) == (2.5, 20_000)
