"""Ranges that break scaled probabilities."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import pymc_nshmm as ns
from tests.hard_cases.case import FLIP, Case
from tests.hard_cases.interfaces import assert_sound, check, fit, through
from tests.posterior.tiny import trace


def noisy(levels, lengths, sd=1.0):
    return np.random.default_rng(0).normal(np.repeat(levels, lengths, axis=0), sd)


FAR_APART = Case(noisy([0], 8, 0.001), durations=np.full((2, 5), 0.2), means=[0, 1000], probes=(4,))


@through()
def test_a_run_longer_than_the_cap_1000_sd_from_the_other_state(interface):
    assert FAR_APART.log_likelihood == pytest.approx(-500_000, abs=20)
    assert (check(FAR_APART, interface).sum(axis=1) == 1).all()


def left_to_right(**chain):
    """A reading x favours the last state over the first by 20 (x - 10) nats."""
    y = np.r_[0, 0, 0, 110, np.full(300, 9.5)]
    return Case(y, [1, 0, 0], means=[0, 20, 20], probes=(3,), **chain)


LEFT_TO_RIGHT = {
    "plain": left_to_right(weights=[[0.9, 0.1, 0], [0, 0.9, 0.1], [0, 0, 1]]),
    "stays": left_to_right(
        weights=np.eye(3, k=1), durations=[np.diff(stats.geom.cdf(range(401), 0.1))] * 3
    ),
}


@through()
@pytest.mark.parametrize("kind", LEFT_TO_RIGHT)
def test_a_left_to_right_chain_recovers_a_state_2000_nats_behind(kind, interface):
    case = LEFT_TO_RIGHT[kind]
    np.testing.assert_allclose(case.log_emissions[3:5] @ [-1, 0, 1], [2000, -10])
    assert not check(case, interface)[:, :300].any()


LEVELS = np.random.default_rng(1).normal(size=(2, 40))
NARROW = Case(
    noisy(LEVELS[[0, 1, 0]], [7, 3, 4], 0.1),
    rates=[3, 2],
    max_duration=5,
    means=LEVELS,
    sd=0.1,
    probes=(5,),
)


@through()
def test_forty_narrow_channels(interface):
    assert np.ptp(NARROW.log_emissions, axis=1).min() > 2000
    check(NARROW, interface)


def with_zeros(y):
    """State 3 cannot be reached, and it alone emits symbol 3."""
    return Case(
        y,
        initial=[0.6, 0, 0.4, 0],
        weights=[[0, 1, 0, 0], [0.5, 0, 0.5, 0], [0.3, 0.7, 0, 0], [1, 0, 0, 0]],
        durations=[[0, 0.5, 0.5], [0.7, 0, 0.3], [0.2, 0.8, 0], [1, 0, 0]],
        symbols=[[0.7, 0.3, 0, 0], [0.2, 0.3, 0.5, 0], [0, 0.4, 0.6, 0], [0, 0, 0.5, 0.5]],
        probes=(0, 4, 6),
    )


ZEROS, IMPOSSIBLE = with_zeros([1, 1, 2, 0, 1, 1, 2, 2, 0]), with_zeros([1, 1, 2, 0, 1, 1, 3, 2, 0])


@through()
def test_zeros_in_every_table(interface):
    assert (check(ZEROS, interface) != 3).all()


@through("default_fit")  # its priors let every state emit every symbol
def test_a_symbol_that_no_reachable_state_can_emit(interface):
    assert IMPOSSIBLE.log_likelihood == -np.inf
    if interface.endswith(("chain_log_likelihood", "marginalize")):
        check(IMPOSSIBLE, interface)
    else:
        with pytest.raises(ValueError, match="step 6"):
            check(IMPOSSIBLE, interface)


@pytest.mark.slow
@pytest.mark.parametrize("source", ["written", "built"])
def test_ten_million_steps(source):
    """`Chain` takes them in tests/kernels."""
    truth = np.tile(np.repeat([0, 1], [30, 20]), 200_000)
    y = np.random.default_rng(0).normal(20.0 * truth)
    case = Case(y, rates=[30, 20], max_duration=80, means=[0, 20])
    # No reading is in doubt, so the likelihood is that of the one path.
    stays = stats.poisson([30, 20])
    expected = stats.norm.logpdf(y, 20.0 * truth).sum() + 2e5 * stays.logpmf([30, 20]).sum()
    model = getattr(case, source)
    idata, marginal = case.trace(model, 1), ns.marginalize(model)
    point = {v.name: np.zeros(v.type.shape) for v in marginal.free_RVs}
    assert marginal.compile_logp()(point) == pytest.approx(expected, abs=30)
    assert np.isfinite(marginal.compile_dlogp()(point)).all()
    assert ns.one_step_scores(idata, model=model).sum() == pytest.approx(expected, abs=5)
    assert (assert_sound(ns.sample_states(idata, model=model), model) == truth).all()

    model = case.write(free=False) if source == "written" else ns.build_model(y, 2)
    paths = fit(model, draws=2, tune=0).posterior["z"]
    assert (paths == truth).all()


FAR = (1e6 + noisy([0, 3, 0, 3], [9, 6, 11, 5])).astype(np.float32)
NEAR_A_MILLION = Case(FAR, rates=[10, 5], means=[1e6, 1e6 + 3], probes=(8, 9))
CENTRED = Case(FAR.astype(float) - 1e6, rates=[10, 5], means=[0, 3])


@through()
def test_float32_readings_near_a_million(interface):
    np.testing.assert_array_equal(check(NEAR_A_MILLION, interface), check(CENTRED, interface))


def test_float32_readings_near_a_million_fit_like_their_centred_copy():
    models = [ns.build_model(case.y, 2) for case in (NEAR_A_MILLION, CENTRED)]
    paths = [assert_sound(fit(model), model) for model in models]
    np.testing.assert_array_equal(*paths)


EXTREME_STAYS = Case(
    noisy([0, 12, 0], [1990, 1, 20]), rates=[2000, 0.05], means=[0, 12], probes=(1990,)
)


@through()
def test_poisson_stays_of_mean_2000_and_of_mean_a_twentieth(interface):
    assert (check(EXTREME_STAYS, interface)[:, 1990] == 1).all()


def test_the_tables_of_those_stays():
    with pm.Model() as model:
        durations = pm.Poisson.dist(pm.Gamma("rate", 2, 1, shape=2))
        pm.Normal(
            "y", ns.SemiMarkovChain("z", [1, 0], FLIP, durations, shape=3), observed=[0, 0, 0]
        )
    idata = trace(rate=[[2000, 0.05]])
    masses = ns.stay_distributions(idata, 2500, model=model)["probability"]
    expected = np.exp(EXTREME_STAYS.oracle.log_durations[0, :, :2500])
    np.testing.assert_allclose(masses, expected, rtol=1e-9, atol=1e-300)
    means = ns.stays(idata, summary=True, model=model)["mean_stay"]
    np.testing.assert_allclose(means, [2000, 0.05 / -np.expm1(-0.05)])
