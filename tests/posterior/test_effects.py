import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

import pymc_nshmm as ns
from pymc_nshmm.posterior.cycles import find_cycle
from pymc_nshmm.posterior.fit import Fit
from pymc_nshmm.spec.model_spec import read_model
from tests.posterior.tiny import prior_trace, trace

WEIGHTS = np.array([[0, 0.3, 0.7], [0.6, 0, 0.4], [0.9, 0.1, 0]])
BY_AGE = np.array([WEIGHTS, (1 - np.eye(3)) / 2, [[0, 1, 0], [0, 0, 1], [0.2, 0.8, 0]]])
TRANSITIONS = 0.3 * WEIGHTS + 0.7 * np.eye(3)
SLOPES = np.random.default_rng(0).normal(size=(3, 3))
SHAPES, SCALES = np.array([0.7, 1.5, 3.0]), np.array([[3.0, 5, 4], [6, 2, 3]])
HOURS = np.arange(48) % 6
LONGEST = 1500


def shift(hour, x):
    return SLOPES * np.sin(2 * np.pi * hour / 6)[..., None, None] + 0.5 * x[..., None, None]


def written(kind):
    """A model with a cycle of six steps, and its a_ij(age), given the stay's first hour."""
    survival = stats.weibull_min.sf(np.arange(LONGEST + 1)[:, None, None], SHAPES, scale=SCALES)
    if kind == "capped":
        survival = np.maximum(survival - survival[5], 0)
    with np.errstate(all="ignore"):
        hazards = np.nan_to_num(1 - survival[1:] / survival[:-1], nan=1)
    with pm.Model() as model:
        hour, x = pm.Data("hour", HOURS * 1.0), pm.Data("x", np.cos(np.arange(48.0) ** 2))
        shared = {"log_odds": shift(hour, x), "shape": 48}
        if kind == "markov":
            z = ns.MarkovChain("z", np.ones(3) / 3, TRANSITIONS, **shared)
        else:
            shared |= {"max_duration": 5} if kind == "capped" else {}
            shared |= {"group": pt.ge(hour, 3).astype(int)} if kind == "groups" else {}
            shared |= {"weights_by_age": BY_AGE} if kind == "by_age" else {"weights": WEIGHTS}
            durations = pm.Weibull.dist(SHAPES, SCALES if kind == "groups" else SCALES[0])
            z = ns.SemiMarkovChain("z", np.ones(3) / 3, durations=durations, **shared)
        pm.Normal("y", pm.Normal("mu", shape=3)[z] + 2 * x, 1, observed=np.zeros(48))

    def law(state, age, first_hour):
        if kind == "markov":
            return np.full(len(state), 0.3), WEIGHTS[state]
        group = (first_hour >= 3) * int(kind == "groups")
        weights = BY_AGE[np.minimum(age, 3) - 1, state] if kind == "by_age" else WEIGHTS[state]
        return hazards[age - 1, group, state], weights

    return model, law


def simulate(law, hours, x, subjects=4000, steps=360):
    """(steps, subjects) paths by the definition of `log_odds`, one step at a time."""
    rng, everyone = np.random.default_rng(1), np.arange(subjects)
    state, age, first = np.zeros(subjects, int), np.ones(subjects, int), np.zeros(subjects)
    paths = []
    for step in range(steps):
        hour = hours[step % len(hours)]
        hazard, weights = law(state, age, first)
        odds = hazard[:, None] * weights * np.exp(shift(np.array(hour), np.array(x)))[state]
        odds[everyone, state] = 1 - hazard
        total = odds.cumsum(axis=1)
        new = (total < rng.random((subjects, 1)) * total[:, -1:]).sum(axis=1)
        age, first = np.where(new == state, age + 1, 1), np.where(new == state, first, hour)
        paths.append(state := new)
    return np.array(paths)


def assert_ratio(found, above, below):
    """Compare with a ratio of totals over (steps, subjects), within 4.5 standard errors."""
    above, below = above.sum(axis=0), below.sum(axis=0)
    if below.sum() > 100:
        ratio = above.sum() / below.sum()
        error = np.sqrt(((above - ratio * below) ** 2).sum() + 1) / below.sum()
        assert float(found) == pytest.approx(ratio, abs=4.5 * error)


def assert_matches(row, paths, steps):
    """Compare one row of one draw with what the paths did at these steps."""
    now, before = paths[steps], paths[steps - 1]
    left = np.ones_like(paths)
    for step in range(len(paths) - 2, -1, -1):
        left[step] += (paths[step] == paths[step + 1]) * left[step + 1]
    for i in range(3):
        assert_ratio(row["occupancy"][i], now == i, now >= 0)
        entered = (now == i) & (before != i)
        assert_ratio(row["mean_stay"][i], left[steps] * entered, entered)
        for j in range(3):
            moved = (before == i) & (now == j)
            assert_ratio(row["transition"][i, j], moved, before == i)
            assert_ratio(row["destination"][i, j], moved & (i != j), (before == i) & (now != i))


@pytest.mark.parametrize("kind", ["markov", "weibull", "capped", "groups", "by_age"])
def test_effects_match_long_simulations(kind):
    model, law = written(kind)
    options = {"idata": trace(mu=[[0.0, 1, 2]]), "model": model}
    at = pd.DataFrame({"hour": [0, 1, 4, 10, 2.5], "x": [0.8] * 4 + [-0.5]})
    found = ns.effects(at=at, **options).squeeze()
    np.testing.assert_allclose(found["y_mean"], np.arange(3) + 2 * at[["x"]].to_numpy())
    paths, settled = simulate(law, np.arange(6), 0.8), np.arange(120, 240, 6)
    for row in range(4):
        assert_matches(found.isel(row=row), paths, settled + int(at["hour"][row]))
    assert_matches(ns.effects(at={"x": 0.8}, **options).squeeze(), paths, np.arange(120, 240))
    assert_matches(found.isel(row=4), simulate(law, np.arange(6) + 0.5, -0.5), settled + 2)
    frozen = ns.effects(at=at[2:3], cycle=False, **options).squeeze()
    assert_matches(frozen, simulate(law, [4], 0.8), np.arange(120, 240))
    assert abs(frozen["occupancy"] - found["occupancy"][2]).max() > 0.03


def test_heavy_tails_and_absorbing_states_have_their_closed_forms():
    def answers(weights, shapes):
        with pm.Model() as model:
            z = ns.SemiMarkovChain("z", [1, 0, 0], weights, pm.Weibull.dist(shapes, 5.0), shape=9)
            pm.Normal("y", pm.Normal("mu", shape=3)[z], 1, observed=np.zeros(9))
        return ns.effects(trace(mu=[[0.0, 1, 2]]), model=model).squeeze()

    shapes = np.array([0.3, 1, 2])
    means = stats.weibull_min.sf(np.arange(10**6)[:, None], shapes, scale=5).sum(axis=0)
    time = np.linalg.matrix_power(WEIGHTS, 1000)[0] * means
    found = answers(WEIGHTS, shapes)
    np.testing.assert_allclose(found["mean_stay"], means, rtol=1e-6)
    np.testing.assert_allclose(found["occupancy"], time / time.sum(), rtol=1e-6)
    found = answers(WEIGHTS * [[1], [0], [0]], shapes)
    np.testing.assert_allclose(found["occupancy"], WEIGHTS[0], atol=1e-6)
    np.testing.assert_allclose(found["mean_stay"], [means[0], np.inf, np.inf], rtol=1e-6)
    np.testing.assert_allclose(found["transition"][1:], np.eye(3)[1:])


def test_tables_made_from_data_follow_the_rows():
    def model_of(feature):
        with pm.Model() as model:
            leave = pm.math.sigmoid(pm.Normal("b") * feature(pm.Data("x", np.linspace(-1, 2, 9))))
            rows = [pt.stack([1 - leave, leave], 1), pt.stack([leave * 0 + 0.5] * 2, 1)]
            z = ns.MarkovChain("z", [0.5, 0.5], pt.stack(rows, 1), group=np.arange(9))
            pm.Poisson("y", 1.0 + z, observed=np.ones(9))
        return model

    found = ns.effects(trace(b=[2.0]), {"x": [0, 1]}, model=model_of(lambda x: x)).squeeze()
    leave = 1 / (1 + np.exp([0, -2]))
    np.testing.assert_allclose(found["mean_stay"][:, 0], 1 / leave)
    np.testing.assert_allclose(found["occupancy"][:, 1], leave / (leave + 0.5))
    with pytest.raises(ValueError, match="own rows"):
        ns.effects(trace(b=[2.0]), {"x": [0, 2]}, model=model_of(lambda x: x - x.mean()))


@pytest.mark.parametrize(
    ("hours", "steps"),
    [
        (np.arange(400) // 4 % 24, 96),
        (np.arange(400) * 5 % 24, 24),
        ((np.arange(700) / 12 % 24).round(2), 288),
        (np.delete(np.arange(400) % 24 + 1, [30, 31, 200]), 24),
        (np.random.default_rng(0).uniform(0, 24, 400), None),
        (np.arange(400.0), None),
    ],
)
def test_cycles_are_read_from_the_data(hours, steps):

    with pm.Model() as model:
        z = ns.MarkovChain("z", [1.0], [[1.0]], shape=len(hours))
        pm.Normal("y", pm.Normal("mu", shape=1)[z] * pm.Data("hour", hours), observed=hours)
    cycle = find_cycle(Fit(trace(mu=[[0.0]]), model, None, False), "hour")
    assert (cycle and cycle.steps) == steps
    if cycle:
        assert cycle.period == pytest.approx(24, abs=0.01)
        np.testing.assert_allclose(cycle.values(np.zeros(1))[0, :24], hours[:24], atol=0.01)
        offsets, places, weights = cycle.locate(hours[:30])
        values = cycle.values(np.arange(cycle.offsets))[offsets, places]
        np.testing.assert_allclose((values * weights).sum(axis=1), hours[:30], atol=0.01)


def frame(steps=96):
    rng, stamps = np.random.default_rng(0), pd.date_range("2024-01-01", periods=steps, freq="h")
    columns = {"y": rng.gamma(2, size=steps), "x": rng.normal(3, 1, steps)}
    return pd.DataFrame(columns | {"id": np.repeat(["a", "b", "c"], steps // 3)}, stamps)


def test_groups_and_covariates_of_readings():
    data = frame().assign(pose=np.random.default_rng(0).choice(["up", "down", "flat"], 96))
    model = ns.build_model(data, 2, group="id", covariates="x", durations="geometric")
    idata = prior_trace(model)
    at = pd.DataFrame({"id": ["c", "a"], "x": data["x"].mean() + np.arange(2)}, ["p", "q"])
    found, drawn = ns.effects(idata, at, unit="30min", model=model), idata.posterior
    matrices = drawn["transitions"].sel(group=["c", "a"]).to_numpy()
    np.testing.assert_allclose(found["transition"], matrices)
    np.testing.assert_allclose(found["mean_stay"][..., 0], 2 / matrices[..., 0, 1])
    slopes = drawn["y_slope"].squeeze("covariate")
    np.testing.assert_allclose(found["y_mean"].sel(row="q"), drawn["y_mean"] + slopes)
    np.testing.assert_allclose(found["pose_mean"].sum("pose_category"), 1)
    assert found["id"].values.tolist() == ["c", "a"]
    for wrong, message in [
        ({"X": [1]}, "would change nothing"),
        ({"x": [1, np.nan]}, "no value of 'x' in row 1"),
        ({"id": ["z"]}, "'z'"),
        (np.ones(3), "must be a DataFrame"),
    ]:
        with pytest.raises(ValueError, match=message):
            ns.effects(idata, wrong, model=model)


def test_formulas_give_the_fitted_shifts_and_ids_their_own_effects():
    formula = "x + sin(2 * pi * hour / 24) + (1 | id)"
    model = ns.build_model(frame(), 2, sequence="id", switching=formula, durations="geometric")
    idata, data = prior_trace(model).isel(draw=[0]), frame().assign(hour=lambda x: x.index.hour)
    found = ns.effects(idata, data, model=model).squeeze()
    assert found.attrs["cycle"] == "hour"
    values = {name: x.to_numpy()[0, 0] for name, x in idata.posterior.items()}
    odds = values["transitions"] * np.exp(read_model(model).chain(values).log_odds)
    inner = np.arange(96) % 32 > 0
    expected = odds / odds.sum(axis=2, keepdims=True)
    np.testing.assert_allclose(found["transition"][inner], expected[inner], rtol=1e-7)
    moves = ns.effects(idata, {"id": ["a", None], "hour": 3}, model=model)["transition"].squeeze()
    logits = np.log(moves[:, 0, 1] / moves[:, 0, 0])
    (own,) = pm.draw([pm.do(model, values)["switching_id"]], mode="FAST_COMPILE")
    assert logits[0] - logits[1] == pytest.approx(own[0, 0, 1, 0])


def test_plain_groups_design_matrices_and_stated_periods():
    angle, matrices = np.arange(48) * np.pi / 3, np.array([TRANSITIONS, np.ones((3, 3)) / 3])

    def options(log_odds):
        with pm.Model() as model:
            group, shifts = np.arange(48) // 40, log_odds()
            z = ns.MarkovChain("z", np.ones(3) / 3, matrices, group=group, log_odds=shifts)
            pm.Normal("y", pm.Normal("mu", shape=3)[z], 1, observed=np.zeros(48))
        return {"idata": trace(mu=[[0.0, 1, 2]]), "model": model}

    waves = options(lambda: pm.Data("X", np.c_[np.sin(angle), np.cos(angle)]) @ SLOPES[:2])
    with pytest.warns(UserWarning, match="sine waves"):
        found = ns.effects(at={"X": np.zeros((2, 2)), "group": [1, 0]}, **waves)
    np.testing.assert_allclose(found["transition"].squeeze(), matrices[::-1])
    counted = options(lambda: shift(pm.Data("t", np.arange(48.0)), np.array(0.8)))
    found = ns.effects(at={"t": 4}, cycle={"t": 6}, **counted)
    expected = ns.effects(counted["idata"], {"hour": 4, "x": 0.8}, model=written("markov")[0])
    np.testing.assert_allclose(found["occupancy"], expected["occupancy"])


def dated():
    """Two subjects whose switching follows the clock, and stamps at 3 and 15 o'clock."""
    stamps = pd.date_range("2024-03-01", periods=48, freq="h", tz="Europe/Paris", name="when")
    y = np.random.default_rng(0).normal(size=48)
    data = pd.DataFrame({"y": y, "ID": np.repeat([7, 8], 24)}, stamps)
    switching = "cosinor(hour, 24) + (1 | ID)"
    model = ns.build_model(data, 2, sequence="ID", switching=switching, durations="geometric")
    return model, prior_trace(model, 2), data.iloc[[3, 15]]


def test_dates_set_the_clock():
    model, idata, rows = dated()

    def occupancy(at):
        return ns.effects(idata, at, model=model)["occupancy"].values

    wanted = occupancy({"hour": [3, 15], "ID": 7})
    assert not np.allclose(wanted[:, :, 0], wanted[:, :, 1])
    overruled = rows[::-1].assign(hour=[3, 15])
    two_levels = rows.set_index("y", append=True)
    for at in (rows, rows.reset_index(), rows.tz_convert("UTC"), two_levels, overruled):
        np.testing.assert_allclose(occupancy(at), wanted)
    with pytest.raises(ValueError, match="must hold dates"):
        occupancy({"when": ["noon"]})


def test_an_unknown_id_is_refused_with_the_remedy():
    model, idata, _ = dated()
    with pytest.raises(ValueError, match=r"has 9, .*with_data"):
        ns.effects(idata, {"ID": [7, 9]}, model=model)
