"""A new unit's random effects in a feed, against quadrature and closed forms."""

import pickle

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import pymc_nshmm as ns
from pymc_nshmm.posterior.live.learning import resample
from pymc_nshmm.posterior.live.moves import History, metropolis
from pymc_nshmm.posterior.live.step_model import SWITCHING, Step
from tests.posterior.tiny import prior_trace

TRANSITIONS, PARTICLES = np.array([[0.9, 0.1], [0.2, 0.8]]), 400
# The weights keep a third of the particles, and resampling leaves them correlated.
ERROR = 4 / np.sqrt(PARTICLES / 4)
GRID = np.stack(np.meshgrid(*[np.linspace(-5, 5, 161)] * 2), axis=-1).reshape(-1, 2)


def feed_of(columns, priors, particles=PARTICLES, **options):
    """A feed whose parameters are all fixed, so that only a new unit's effects are unknown."""
    data = pd.DataFrame(columns).assign(ID=np.repeat(["a", "b"], 20))
    priors = {"transitions": TRANSITIONS, "initial": [0.5, 0.5]} | priors
    model = ns.build_model(data, 2, sequence="ID", durations="geometric", priors=priors, **options)
    return ns.LiveFilter(prior_trace(model, 2), max_draws=particles, model=model)


def assert_follows_the_grid(live, part, y, likelihood, moves=TRANSITIONS):
    """`likelihood(reading)` is (grid, N), and `moves` may be (grid, N, N)."""
    joint = stats.norm.pdf(GRID).prod(axis=1)[:, None] * [0.5, 0.5]
    for t, reading in enumerate(y):
        joint = joint * likelihood(reading)
        joint /= joint.sum()
        now = live.update({"y": reading, "ID": "new"})
        np.testing.assert_allclose(now, joint.sum(axis=0), atol=ERROR / 2)
        if t >= 100 and t % 20 == 0:  # earlier, rare rival modes make these moments noisy
            subject, posterior = live._units["new"].subject, joint.sum(axis=1)
            mean = posterior @ GRID
            scores = (subject.effects[part].T - mean) / np.sqrt(posterior @ (GRID - mean) ** 2)
            np.testing.assert_allclose(subject.weights @ scores, 0, atol=ERROR)
            np.testing.assert_allclose((subject.weights @ scores**2) ** 0.5, 1, atol=ERROR / 2)
        joint = np.vecmat(joint, moves)
    assert 1 / (subject.weights**2).sum() >= PARTICLES / 3
    assert len(np.unique(subject.effects[part][0])) > PARTICLES / 2


def path_of(steps, transitions=TRANSITIONS):
    return ns.Chain.markov([0.5, 0.5], transitions).simulate(steps, np.random.default_rng(1))


def test_a_baseline_is_learnt():
    rng, means = np.random.default_rng(0), np.array([0.0, 2])
    priors = {"y_mean": means, "y_variance": [0.25, 0.25], "y_ID_sd": np.ones((2, 1))}
    live = feed_of({"y": rng.normal(size=40)}, priors, covariates="(1 | ID)")
    y = rng.normal((means + np.array([1.5, 1.2]))[path_of(220)], 0.5)
    assert_follows_the_grid(live, 0, y, lambda x: stats.norm.pdf(x, means + GRID, 0.5))


@pytest.mark.slow
def test_a_rate_is_learnt():
    rng, rates = np.random.default_rng(0), np.array([3.0, 20])
    priors = {"y_rate": rates, "y_ID_sd": np.full((2, 1), 0.5)}
    options = {"covariates": "(1 | ID)", "emissions": "poisson"}
    live = feed_of({"y": rng.poisson(8, size=40)}, priors, **options)
    y = rng.poisson((rates * [2, 0.8])[path_of(150)])
    assert_follows_the_grid(live, 0, y, lambda x: stats.poisson.pmf(x, rates * np.exp(GRID / 2)))


@pytest.mark.slow
def test_a_pace_is_learnt():
    rng, means = np.random.default_rng(0), np.array([0.0, 3])
    priors = {"y_mean": means, "y_variance": [1.0, 1.0]}
    priors["switching_ID_sd"] = 1.5 * (1 - np.eye(2))[..., None]
    live = feed_of({"y": rng.normal(size=40)}, priors, switching="(1 | ID)")
    moves = TRANSITIONS * np.exp(1.5 * GRID[:, :, None] * (1 - np.eye(2)))
    moves /= moves.sum(axis=2, keepdims=True)
    y = rng.normal(means[path_of(220, [[0.4, 0.6], [0.1, 0.9]])])
    assert_follows_the_grid(live, SWITCHING, y, lambda x: stats.norm.pdf(x, means), moves)


@pytest.mark.slow
def test_many_baselines_with_holes_match_the_closed_form():
    # The states are too far apart to be in doubt, so the effects have a normal posterior.
    rng, channels, sd = np.random.default_rng(0), 8, 2.0
    covariance, means = 0.5 * np.eye(channels) + 0.5, np.outer([0, 100.0], np.ones(channels))
    priors = {"y_mean": means, "y_covariance": np.array([covariance] * 2)}
    priors["y_ID_sd"] = np.full((2, channels, 1), sd)
    columns = {f"c{k}": rng.normal(size=40) for k in range(channels)}
    live = feed_of(columns, priors, covariates="(1 | ID)", covariance="full")
    path = path_of(60)
    y = (means + sd * rng.normal(size=means.shape))[path]
    y += rng.multivariate_normal(np.zeros(channels), covariance, len(path))
    y[rng.random(y.shape) < 0.05] = np.nan
    live.update(pd.DataFrame(y, columns=list(columns)).assign(ID="new"))
    subject = live._units["new"].subject
    for state, effects in enumerate(subject.effects[0].reshape(2, channels, -1)):
        precision, score = np.eye(channels), np.zeros(channels)
        for row in y[path == state] - means[state]:
            seen = ~np.isnan(row)
            inverse = np.linalg.inv(covariance[seen][:, seen])
            precision[np.ix_(seen, seen)] += sd**2 * inverse
            score[seen] += sd * inverse @ row[seen]
        scores = (effects.T - np.linalg.solve(precision, score)) @ np.linalg.cholesky(precision)
        np.testing.assert_allclose(subject.weights @ scores, 0, atol=ERROR)
        np.testing.assert_allclose((subject.weights @ scores**2) ** 0.5, 1, atol=ERROR / 2)


def test_learning_depends_on_neither_batches_nor_restarts_nor_refusals():
    rng = np.random.default_rng(0)
    priors = {"y_mean": [0.0, 2], "y_variance": [0.25, 0.25], "y_ID_sd": np.ones((2, 1))}
    live = feed_of({"y": rng.normal(size=40)}, priors, covariates="(1 | ID)")
    rows = pd.DataFrame({"y": rng.normal(1, 1, 18), "ID": np.tile(["a", "p", "q"], 6)})
    whole = pickle.loads(pickle.dumps(live)).update(rows)
    first = live.update(rows[:7])
    with pytest.raises(ValueError, match="infinite"):
        live.update(rows[7:].replace(rows["y"][17], np.inf))
    live = pickle.loads(pickle.dumps(live))
    rest = [live.update(row) for row in rows[7:].to_dict("records")]
    np.testing.assert_allclose(np.vstack([first, rest]), whole, atol=1e-9)
    assert live._units["a"].subject is None


@pytest.mark.parametrize("power", [1.0, 0.3])
def test_a_move_keeps_a_posterior_with_rival_modes(power):
    rng, means, y = np.random.default_rng(0), np.array([0.0, 2]), [0.6, 0.3, 0.5, 0.9]
    sd = np.array([0.1, 2.0])  # so unlike that the marginal likelihood's determinant matters
    priors = {"y_mean": means, "y_variance": [0.25, 0.25], "y_ID_sd": sd[:, None]}
    live = feed_of({"y": rng.normal(size=40)}, priors, 4000, covariates="(1 | ID)")
    joint = stats.norm.pdf(GRID).prod(axis=1)[:, None] * [0.5, 0.5]
    for reading in y[:-1]:
        joint = (joint * stats.norm.pdf(reading, means + sd * GRID, 0.5)) @ TRANSITIONS
    posterior = (joint * stats.norm.pdf(y[-1], means + sd * GRID, 0.5) ** power).sum(axis=1)
    half_a_cell = (GRID[1, 0] - GRID[0, 0]) / 2
    start, exact = (
        (
            rng.choice(GRID, n, p=posterior / posterior.sum())
            + rng.uniform(-1, 1, (n, 2)) * half_a_cell
        ).T
        for n in (4000, 100_000)
    )
    steps = [Step((np.array([x]),), (np.empty((0, 1)),), {"ID": np.nan}, 0) for x in y]
    history, effects = History(live._feed.model, steps), {0: start}
    for _ in range(5):
        effects = history.moved(effects, power, rng)[0]
    for moved, before, wanted in zip(effects[0], start, exact, strict=True):
        assert stats.ks_2samp(moved, wanted).pvalue > 1e-3
        assert abs(np.corrcoef(moved, before)[0, 1]) < 0.2


def test_metropolis_keeps_its_target():
    rng, centre, sd = np.random.default_rng(0), np.array([[1.0], [-2]]), 0.5
    variance = 1 / (1 + sd**-2)
    start = rng.normal(centre * variance / sd**2, variance**0.5, (2, 20_000))
    moved = metropolis(lambda u: -(((u - centre) / sd) ** 2).sum(axis=0) / 2, start, 6, rng)
    scores = (moved - centre * variance / sd**2) / variance**0.5
    assert min(stats.kstest(row, "norm").pvalue for row in scores) > 1e-3
    assert abs(np.corrcoef(start[0], moved[0])[0, 1]) < 0.1


def test_resampling_is_unbiased_and_keeps_survivors_in_place():
    rng, weights = np.random.default_rng(0), np.array([0.5, 0.0, 0.3, 0.15, 0.05])
    picks = np.array([resample(weights, rng) for _ in range(2000)])
    np.testing.assert_allclose(np.bincount(picks.ravel()) / picks.size, weights, atol=0.01)
    assert all((own[own] == own).all() for own in picks)


@pytest.mark.slow
@pytest.mark.parametrize("resumed_from", [0, 8])
def test_a_new_engine_has_the_life_that_the_function_gives(resumed_from):
    rng = np.random.default_rng(0)

    def engine(unit, stays):
        wear = np.repeat([0.0, 2, 4], stays)[:, None]
        y = rng.normal(wear + rng.normal(size=2), 0.7)
        return pd.DataFrame(y, columns=["u", "v"]).assign(unit=unit, cycle=np.arange(len(y)))

    data = pd.concat([engine(k, rng.poisson(rng.gamma(10, 1.5), 3) + 1) for k in range(30)])
    options = {"sequence": "unit", "time": "cycle", "ends_in": "failed", "allowed": "left_to_right"}
    options["priors"] = {"initial": [1.0, 0, 0]}
    model = ns.build_model(data, 4, covariates="(1 | unit)", switching="(1 | unit)", **options)
    idata = pm.sample(200, tune=150, chains=1, random_seed=0, quiet=True, model=model)
    # The first has the number of a fitted engine, and is another.
    new = pd.concat([engine(1, [9, 10, 2]), engine(101, [25, 6, 0])], ignore_index=True)
    early = new["cycle"] < resumed_from
    start = ns.with_data(model, new[early]) if resumed_from else model
    live = ns.LiveFilter(idata, resume=resumed_from > 0, max_draws=200, model=start)
    live.update(new[~early])
    assert all(unit.subject is not None for unit in live._units.values())
    ours = live.remaining_time("failed")
    theirs = ns.remaining_time(idata, "failed", model=ns.with_data(model, new))
    draws = ["chain", "draw"]
    # Each has about 100 effective values of the effects.
    assert (abs(ours.mean(draws) - theirs.mean(draws)) < 0.4 * theirs.std(draws)).all()
    np.testing.assert_allclose(ours.std(draws), theirs.std(draws), rtol=0.3)
    ahead = live.forecast(15)
    expected = ns.forecast(idata, 15, model=ns.with_data(model, new))
    np.testing.assert_allclose(ahead["probability"], expected["probability"], atol=0.15)
    np.testing.assert_allclose(ahead["u"].mean(draws), expected["u"].mean(draws), atol=0.4)
    np.testing.assert_array_equal(ahead["u"].isnull(), ahead["z"] == 3)
