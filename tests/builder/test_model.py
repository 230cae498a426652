import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from scipy import stats

from pymc_nshmm.builder import build_model, built_from, with_data
from pymc_nshmm.spec.evaluate import evaluate
from pymc_nshmm.spec.model_spec import read_model

RNG = np.random.default_rng(0)
T = 60
FRAME = pd.DataFrame(
    {
        "a": RNG.normal(5, 2, T),
        "b": RNG.normal(-3, 0.1, T),
        "n": RNG.poisson(4, T),
        "on": RNG.random(T) < 0.5,
        "kind": RNG.choice(["rest", "run", "walk"], T),
    }
)


def prior_draw(model, seed=0):
    variables = [v for v in model.free_RVs if v.name != "z" and "unobserved" not in v.name]
    drawn = pm.draw(variables, random_seed=seed)
    return {v.name: x for v, x in zip(variables, drawn, strict=True)}


def log_emissions(model, values):
    spec = read_model(model)
    return spec.log_emissions(spec.example_values() | values)


def families(model):
    return {v.name: v.owner.op.name for v in model.observed_RVs}


def observed(model, name):
    return model.rvs_to_values[model[name]].data


def prior_arguments(model, name):
    node = model[name].owner
    return [np.squeeze(x) for x in evaluate(node.op.dist_params(node), {})]


def test_the_values_choose_the_emissions():
    model = build_model(FRAME, 2)
    assert families(model) == {
        "y": "multivariate_normal",
        "n": "negative_binomial",
        "on": "bernoulli",
        "kind": "categorical",
    }
    assert model.named_vars_to_dims["z"] == ("time",)
    assert model.coords["kind_category"] == ("rest", "run", "walk")
    assert families(build_model(FRAME[["a", "b"]], 10)) == {"a": "normal", "b": "normal"}
    assert families(build_model(FRAME["n"] - 4, 2)) == {"n": "normal"}
    masked = np.ma.masked_less(FRAME.n.to_numpy(), 2)
    assert families(build_model(masked, 2)) == {"y": "negative_binomial"}
    assert families(build_model({0: FRAME.a, 1: FRAME.b}, 2)) == {"y": "normal"}


def test_the_table_of_every_family_matches_scipy():
    frame = FRAME.assign(g=np.exp(FRAME.b), angle=np.sin(FRAME.a), t=FRAME.a**2, k=FRAME.n + 1)
    chosen = {"g": "gamma", "angle": "von_mises", "t": "student_t", "k": "poisson"}
    model = build_model(frame, 2, emissions=chosen)
    p = prior_draw(model)
    x = {name: frame[name].to_numpy()[:, None] for name in frame}
    pairs = zip(p["y_mean"], p["y_covariance"], strict=True)
    expected = (
        np.column_stack(
            [stats.multivariate_normal(*pair).logpdf(frame[["a", "b"]]) for pair in pairs]
        )
        + stats.nbinom.logpmf(x["n"], p["n_shape"], p["n_shape"] / (p["n_shape"] + p["n_rate"]))
        + stats.bernoulli.logpmf(x["on"].astype(int), p["on_probability"])
        + np.log(p["kind_probabilities"].T[frame.kind.factorize(sort=True)[0]])
        + stats.gamma.logpdf(x["g"], p["g_shape"], scale=p["g_mean"] / p["g_shape"])
        + stats.vonmises.logpdf(x["angle"], p["angle_concentration"], p["angle_mean"])
        + stats.t.logpdf(x["t"], p["t_nu"], p["t_mean"], np.sqrt(p["t_squared_scale"]))
        + stats.poisson.logpmf(x["k"], p["k_rate"])
    )
    np.testing.assert_allclose(log_emissions(model, p), expected, rtol=1e-6)


def test_missing_channels_contribute_nothing():
    frame = FRAME[["a", "b"]].copy()
    frame.loc[5, "a"] = frame.loc[7, "b"] = np.nan
    model = build_model(frame.drop(9), 2)
    p = prior_draw(model)
    table = log_emissions(model, p)
    alone = stats.norm.logpdf(frame.b[5], p["y_mean"][:, 1], np.sqrt(p["y_covariance"][:, 1, 1]))
    np.testing.assert_allclose(table[5], alone)
    assert table.shape == (T, 2) and not table[9].any()


def test_lags_cross_neither_sequences_nor_gaps():
    first, second = np.array([1.0, 2, 4, np.nan, 3, 5]), np.array([9.0, 7])
    model = build_model([first, second], 2, lags=1)
    p = prior_draw(model)
    y = np.concatenate([first, second])
    expected = np.zeros((8, 2))
    for t in 0, 4, 6:
        expected[t] = stats.norm.logpdf(y[t], p["y_mean"], np.nanstd(y))
    for t in 1, 2, 5, 7:
        mean = p["y_mean"] + p["y_ar"][:, 0] * (y[t - 1] - np.nanmean(y))
        expected[t] = stats.norm.logpdf(y[t], mean, np.sqrt(p["y_variance"]))
    np.testing.assert_allclose(log_emissions(model, p), expected)


def test_covariates_are_centred_and_labels_become_indicators():
    model = build_model(FRAME[["n", "a", "kind"]], 2, covariates=["a", "kind"], emissions="poisson")
    assert model.coords["covariate"] == ("a", "kind=run", "kind=walk")
    p = prior_draw(model)
    x = np.column_stack([FRAME.a, FRAME.kind == "run", FRAME.kind == "walk"])
    rate = p["n_rate"] * np.exp((x - x.mean(0)) @ p["n_slope"].T)
    expected = stats.poisson.logpmf(FRAME.n.to_numpy()[:, None], rate)
    np.testing.assert_allclose(log_emissions(model, p), expected)


@pytest.mark.parametrize("columns", [["a", "n"], ["a", "b", "n"]])
def test_units_change_nothing(columns):
    frame = FRAME[columns].astype(float)
    scale = np.array([1e6, 1e-3, 50])[: len(columns)]
    models = [
        build_model(x, 2, lags=2, covariates="n") for x in (frame, frame * scale + 1e3 * scale)
    ]
    # With one seed, priors that follow the units give draws that follow them too.
    before, after = (log_emissions(model, prior_draw(model)) for model in models)
    np.testing.assert_allclose(after + np.log(scale[:-1]).sum(), before, rtol=1e-6)


def test_float32_near_a_million_gives_the_table_of_its_centred_copy():
    y = (1e6 + RNG.normal(size=T)).astype(np.float32)
    models = [build_model(x, 2) for x in (y, y.astype(float) - 1e6)]
    np.testing.assert_allclose(*(log_emissions(m, prior_draw(m)) for m in models), rtol=1e-6)


@pytest.mark.parametrize(
    "y",
    [
        np.r_[RNG.normal(size=200), np.zeros(200)],
        np.r_[RNG.normal(size=200), 1e-13 * RNG.normal(size=2000)],
        np.repeat([0, 1000, 0, 1000], 100) + RNG.normal(size=400),
    ],
    ids=["identical readings", "rounding noise", "states far apart"],
)
def test_the_variance_prior_sits_at_the_noise(y):
    alpha, beta = prior_arguments(build_model(y, 2), "y_variance")
    assert 0.05 < beta / (alpha - 1) < 2


@pytest.mark.parametrize(
    "held",
    [
        FRAME.convert_dtypes(),
        FRAME.astype(object),
        FRAME.astype({"kind": "category"}),
        FRAME.astype({"a": str}),
    ],
    ids=["nullable", "object", "categorical", "text"],
)
def test_other_dtypes_give_the_clean_model(held):
    clean, model = build_model(FRAME, 2), build_model(held, 2)
    assert families(model) == families(clean)
    for name in families(clean):
        np.testing.assert_allclose(observed(model, name), observed(clean, name), rtol=1e-14)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (pd.Series(["1,5", "2,5"], name="x"), {}, "'x' holds text.*'1,5'.*decimal="),
        (pd.Series(["1.5", "n/a", "2.5"], name="x"), {}, "'x' holds text.*'n/a' at 1"),
        (pd.Series(["1", "2"], name="x"), {}, "'x' holds whole numbers as text"),
        (pd.Series(["up", "Up ", "down"], name="x"), {}, "'x' has the labels 'Up ' and 'up'"),
        (pd.Series([1.0, np.inf], name="x"), {}, "'x' is infinite at 1"),
        (FRAME.assign(x=1.0), {}, "'x' is constant"),
        (FRAME.assign(x=np.nan), {"covariates": "x"}, "'x' has no values"),
        (FRAME.assign(x=pd.date_range("2020", periods=T)), {}, "time='x'"),
        (FRAME.assign(x=pd.date_range("2020", periods=T).astype(str)), {}, "time='x'"),
        (np.zeros((2, 3, 4)), {}, "several sequences as a list"),
        ([[1.0, 2.0], []], {}, r"data\[1\] is empty"),
        ([FRAME, FRAME[["a"]]], {}, r"data\[1\] has the columns"),
        (FRAME, {"n_states": 0}, "`n_states` must be"),
        (FRAME, {"sequence": "id"}, "sequence needs the column 'id'"),
        (FRAME, {"emissions": {"a": "poisson"}}, "'a' has the value.*whole numbers"),
        (FRAME, {"emissions": {"a": "gauss"}}, "unknown family"),
        (FRAME.n - FRAME.n.min(), {"lags": 1}, "lags applies to"),
        (FRAME.assign(b=FRAME.b.shift()), {"covariates": "b"}, "'b' is missing at 0"),
        (FRAME.drop(7), {"group": "on"}, "'on' is missing at 7"),
        (FRAME, {"durations": "zipf"}, "durations must be"),
        (FRAME, {"durations": "geometric", "max_duration": 5}, "max_duration cannot"),
        (FRAME, {"allowed": np.ones((3, 3))}, "allowed must be"),
        (FRAME, {"known_states": "kind"}, "3 labels"),
        (FRAME, {"known_states": np.full(T, 2)}, "label 2"),
        (FRAME, {"state_names": ["x", "x"]}, "2 different names"),
        (FRAME.a, {"priors": {"mean": 0}}, "parameters are.*a_mean"),
        (FRAME.a, {"priors": {"a_mean": pm.Normal.dist([1, 2, 3])}}, r"priors\['a_mean'\]"),
    ],
)
def test_errors_name_the_cause(data, options, message):
    with pytest.raises(ValueError, match=message):
        build_model(data, **{"n_states": 2} | options)


def test_column_names_never_collide_with_the_models():
    frame = pd.DataFrame(RNG.normal(size=(9, 5)), columns=["z", "state", "m/s", "hr", "hr_mean"])
    names = list(families(build_model(frame, 2)))
    assert names == ["z_reading", "state_reading", "m_s", "hr", "hr_mean_reading"]


@pytest.mark.parametrize(
    "durations", ["weibull", "poisson", "negative_binomial", "lognormal", "geometric"]
)
def test_paths_obey_known_labels_and_allowed_moves(durations):
    labels = pd.Series([None] * T).mask(FRAME.index == 20, "b")
    model = build_model(
        FRAME[["a"]].assign(label=labels).drop(3),
        3,
        durations=durations,
        state_names=list("abc"),
        allowed={"a": "b", "b": ["c"]},
        known_states="label",
    )
    spec = read_model(model)
    assert built_from(model).known.tolist() == [-1] * 20 + [1] + [-1] * 39
    values = spec.example_values()

    def possible(*lengths):
        path = np.repeat([0, 1, 2, 0], lengths)
        return np.isfinite(evaluate([pm.logp(model["z"], path)], values)[0])

    assert possible(10, 20, 30, 0)
    assert not possible(25, 5, 30, 0)
    assert not possible(10, 20, 20, 10)


def test_priors_by_name():
    priors = {
        "a_mean": pm.Normal.dist([0, 10], 3),
        "a_variance": [1.0, 4.0],
        "duration_scale": lambda name, dims: pm.HalfNormal(name, pm.Exponential("s", 1), dims=dims),
        "initial": pm.Dirichlet.dist([5, 1]),
    }
    for model in (built := build_model(FRAME.a, 2, priors=priors)), with_data(built, [1.0]):
        assert [x.tolist() for x in prior_arguments(model, "a_mean")] == [[0, 10], 3]
        assert model["a_variance"].get_value().tolist() == [1, 4]
        assert {"s", "duration_scale", "initial"} < {v.name for v in model.free_RVs}


@pytest.mark.parametrize(
    ("n_states", "options"),
    [
        (1, {}),
        (3, {"group": "on"}),
        (3, {"group": "on", "durations": "geometric"}),
        (2, {"first_stay": "fresh", "max_duration": 80}),
        (2, {"priors": {"initial": "stationary"}}),
        (2, {"durations": lambda: 1 + pm.Poisson.dist(pm.Gamma("rate", 2, 0.1, dims="state"))}),
    ],
)
def test_chain_options_give_a_proper_chain(n_states, options):
    spec = read_model(build_model(FRAME[["a", "on"]], n_states, **options))
    values = spec.example_values()
    smoothed = spec.chain(values).smooth(spec.log_emissions(values))
    np.testing.assert_allclose(smoothed.sum(axis=1), np.ones(T))


@pytest.mark.parametrize("several", [False, True])
def test_zoned_coordinates_survive_netcdf(tmp_path, several):
    index = pd.date_range("2021-10-30 12:00", periods=T, freq="h", tz="Europe/Oslo")
    frame = FRAME[["a", "kind"]].set_index(index).drop(index[4])
    data = {"p": frame, "q": frame} if several else frame
    model = build_model(data, 2, state_names=["lo", "hi"], order_by="a")
    idata = pm.sample_prior_predictive(2, model=model)
    idata.to_netcdf(tmp_path / "prior.nc")
    with xr.open_datatree(tmp_path / "prior.nc") as loaded:
        time = loaded.prior.indexes["time"]
        assert loaded.prior["state"].values.tolist() == ["lo", "hi"]
    if several:
        assert time.tolist() == list(range(2 * T)) and model.coords["sequence"] == ("p", "q")
        time = pd.DatetimeIndex(model.coords["sequence_time"][T:])
    assert (time.tz_localize("UTC") == index).all()
    assert built_from(model).timeline.index[:T].equals(index)


def test_new_data_keep_priors_categories_and_centring():
    model = build_model(FRAME, 2, lags=1, covariates="n")
    part = with_data(model, FRAME.iloc[:3, ::-1].assign(extra=1))
    p = prior_draw(model)
    np.testing.assert_allclose(log_emissions(part, p), log_emissions(model, p)[:3])
    for name, value in prior_draw(part).items():
        np.testing.assert_array_equal(value, p[name])


def test_new_data_keep_the_step_and_take_arrays_by_position():
    index = pd.date_range("2020", periods=T, freq="h")
    frame = FRAME[["a", "b"]].set_index(index)
    model = build_model(frame, 2)
    assert len(with_data(model, frame[:9:2], freq="h").coords["time"]) == 9
    np.testing.assert_array_equal(observed(with_data(model, frame.values[:2]), "y"), frame[:2])


def test_an_altered_model_is_not_rebuilt_without_its_changes():
    with build_model(FRAME.a, 2) as model:
        pm.Potential("order", model["a_mean"][0])
    with pytest.raises(ValueError, match="no variables added"):
        with_data(model, FRAME.a)
