import arviz as az
import numpy as np
import pymc as pm
import pytest
from scipy.special import logsumexp

import pymc_nshmm as ns
from tests.posterior.tiny import FEW_MIXES, MEANS, tiny, trace


@pytest.mark.parametrize("mix", [mix for mix in FEW_MIXES if "known" not in mix], ids="+".join)
def test_scores_match_enumeration(mix):
    case, steps = tiny(mix), np.arange(5)
    paths, priors = case.oracle.enumerate(np.zeros((5, 3)))

    def evidence(kept):
        return np.array([logsumexp(priors + t[steps, paths] @ kept) for t in case.tables])

    def scores(kind):
        return ns.compute_log_likelihood(case.idata, kind).log_likelihood["y"].values[0].T

    past = [evidence(steps <= t) - evidence(steps < t) for t in steps]
    with case.model:
        np.testing.assert_allclose(scores("past"), past)
        others = [evidence(steps >= 0) - evidence(steps != t) for t in steps]
        np.testing.assert_allclose(scores("others"), others)
        np.testing.assert_allclose(ns.one_step_scores(case.idata), np.log(np.exp(past).mean(1)))
        if "lengths" in mix:
            np.testing.assert_allclose(
                scores("sequence"), [evidence(steps < 3), evidence(steps > 2)]
            )
        else:
            with pytest.raises(ValueError, match="several sequences"):
                scores("sequence")


def test_loo_reads_thinned_scores_without_the_missing_steps():
    rng = np.random.default_rng(0)
    y = np.where(np.arange(30) == 4, np.nan, rng.normal(size=30))
    idata = az.from_dict({"posterior": {"mu": MEANS[0] + 0.1 * rng.normal(size=(2, 300, 3))}})
    with pm.Model(), pytest.warns(pm.exceptions.ImputationWarning):
        z = ns.MarkovChain("z", np.ones(3) / 3, 0.1 + 0.7 * np.eye(3), shape=30)
        pm.Normal("y", pm.Normal("mu", shape=3)[z], observed=y)
        scores = ns.compute_log_likelihood(idata, max_draws=200).log_likelihood["y"]
    assert scores.shape == (2, 100, 29) and 4 not in scores["time"]
    assert az.loo(idata).elpd == pytest.approx(float(scores.mean(["chain", "draw"]).sum()), abs=0.5)


def test_latent_readings_are_refused():
    with pm.Model():
        z = ns.MarkovChain("z", [0.5, 0.5], np.ones((2, 2)) / 2, shape=2)
        pm.Normal("y", pm.Normal("x", z * 1.0, shape=2), observed=[0, 1])
        with pytest.raises(ValueError, match=r"latent variables \['x'\]"):
            ns.compute_log_likelihood(trace(x=[[0.0, 1]]))
