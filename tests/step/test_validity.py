"""An invalid initial point is reported as such, by the variable's name."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

import pymc_nshmm as ns
from pymc_nshmm.inference import ImpossibleDataError
from tests.step import zoo

pytestmark = pytest.mark.usefixtures("interpreted")
SHORT = {"draws": 2, "tune": 2, "chains": 2, "quiet": True, "compute_convergence_checks": False}


def symbols(a):
    pm.Categorical("y", pm.Dirichlet("B", a, shape=(3, 4))[zoo.path()], observed=zoo.SYMBOLS)


def normal(mu=0.0, sigma=1.0, **chain):
    z, ones = zoo.path(**chain), pt.ones(3)
    pm.Normal("y", (mu * ones)[z], (sigma * ones)[z], observed=zoo.Y)


def counts(rate):
    pm.Poisson("y", pt.as_tensor(rate)[zoo.path()], observed=zoo.COUNTS)


def stays():
    normal(durations=pm.Poisson.dist(zoo.gamma("rate")))


def barred():
    normal(mu := zoo.normal())
    pm.Potential("bar", pt.switch(mu[0] < mu[1], 0, -np.inf))


INVALID = {
    "a zero concentration": (lambda: symbols([1, 1, 0, 1]), {}, "'B' has an invalid.*a > 0"),
    "no concentration": (lambda: symbols(np.zeros(4)), {}, "'B' has an invalid.*a > 0"),
    "a concentration that starts at 0": (
        lambda: symbols(pm.Normal("a") ** 2 * np.ones(4)),
        {},
        "'B' has an invalid.*give 'a' a prior or `initvals`",
    ),
    "a zero in initial": (
        lambda: normal(initial=pm.Dirichlet("pi", [1, 0, 1])),
        {},
        "'pi' has an invalid",
    ),
    "a zero in transitions": (
        lambda: ns.MarkovChain("z", zoo.UNIFORM, pm.Dirichlet("A", 1 - np.eye(3)), shape=5),
        {},
        "'A' has an invalid.*TransitionWeights",
    ),
    "a prior's negative sigma": (
        lambda: normal(pm.Normal("mu", 0, -1, shape=3)),
        {},
        "'mu' has an invalid.*sigma > 0",
    ),
    "a prior's negative rate": (
        lambda: counts(pm.Gamma("rate", 2, -1, shape=3)),
        {},
        "'rate' has an invalid",
    ),
    "a prior's NaN": (lambda: normal(pm.Normal("mu", [0, np.nan, 0])), {}, "'mu' starts outside"),
    "a sigma that starts at 0": (
        lambda: normal(sigma=pm.Normal("sigma")),
        {},
        "'y' has an invalid.*sigma > 0.*give 'sigma'",
    ),
    "one state's sigma": (
        lambda: normal(sigma=np.array([1, 0, 1])),
        {},
        "'y' has an invalid.*in state 1.*sigma > 0",
    ),
    "one state's rate": (lambda: counts([1.0, 2, -3]), {}, "'y' has an invalid.*in state 2"),
    "an initval of 0": (
        lambda: normal(sigma=pm.HalfNormal("sigma", initval=0)),
        {},
        "'sigma' starts outside its support, or on the edge",
    ),
    "negative initvals": (stays, {"initvals": {"rate": [1, -1, 1]}}, "'rate' starts outside"),
    "one chain's initvals": (
        lambda: symbols(np.ones(4)),
        {"initvals": [None, {"B": np.eye(3, 4)}]},
        "'B' starts outside",
    ),
    "ties in an order": (
        lambda: normal(zoo.normal(transform=zoo.ORDERED)),
        {},
        "'mu' starts outside.*increasing",
    ),
    "a stay's rate that starts at 0": (
        lambda: normal(durations=pm.Poisson.dist(pm.Normal("rate"))),
        {},
        "'z' has an invalid.*`durations`.*Give 'rate' priors",
    ),
    "a mean of NaN": (
        lambda: normal(pt.sqrt(pm.Normal("a", [1, -1, 1]))),
        {},
        "'y' has a log density of nan at step 0, in state 1.*give 'a'",
    ),
    "a Potential": (barred, {}, "'bar' has a log density of -inf.*give 'mu'"),
}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("by_hand", [False, True])
@pytest.mark.parametrize("name", INVALID)
def test_the_variable_is_named(name, by_hand):
    write, options, message = INVALID[name]
    with pm.Model():
        write()
        with pytest.raises(ValueError, match=message) as caught:
            step = ns.SemiMarkovGibbs(search=False) if by_hand else None
            pm.sample(step=step, cores=2, **SHORT | options)
    assert not isinstance(caught.value, ImpossibleDataError)


def test_initial_values_mend_an_invalid_default():
    with pm.Model():
        symbols((a := pm.Normal("a")) ** 2 * np.ones(4))
        step = [pm.Slice([a]), ns.SemiMarkovGibbs(search=False)]
        idata = pm.sample(initvals={"a": 1.0}, step=step, cores=1, **SHORT)
    assert np.isfinite(idata.sample_stats["lp"]).all()


@pytest.mark.slow
def test_data_that_only_the_initial_values_rule_out():
    with pm.Model():
        top = pm.Exponential("top", 1, shape=3)
        pm.Uniform("y", 0, top[zoo.path()], observed=np.linspace(0.1, 3, zoo.T))
        with pytest.raises(ImpossibleDataError, match=r"step 4.*\['top'\].*`initvals`"):
            pm.sample(cores=1, **SHORT)
        idata = pm.sample(initvals={"top": [4, 5, 6]}, cores=1, **SHORT)
    assert (idata.posterior["top"].max("top_dim_0") > 3).all()
