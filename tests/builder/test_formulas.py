"""What a formula's terms become, for the fitted rows and for new ones."""

import pickle

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from formulae import design_matrices
from scipy import stats

import pymc_nshmm as ns
from pymc_nshmm.builder import build_model, built_from, with_data
from pymc_nshmm.posterior.meaning import attributes
from pymc_nshmm.spec.emissions.emission import Ahead
from pymc_nshmm.spec.model_spec import read_model
from pymc_nshmm.spec.symmetry import Symmetry
from tests.builder.test_prediction import draws_of
from tests.posterior.tiny import prior_trace

RNG, T = np.random.default_rng(0), 120
FRAME = pd.DataFrame(
    {
        "y": RNG.normal(size=T),
        "x": RNG.gamma(2, 3, T),
        "w": RNG.normal(50, 3, T),
        "f": RNG.choice(["a", "b", "c"], T),
        "h": np.arange(T) % 24,
        "ID": np.repeat(["p", "q", "r"], 40),
    },
    index=pd.date_range("2024-03-30", periods=T, freq="h", tz="Europe/Paris"),
)
X, W, H = (FRAME[name].to_numpy(float) for name in "xwh")
IS_B, IS_C = (FRAME["f"].to_numpy() == level for level in "bc")


def model_of(formula, columns, frame=FRAME):
    return build_model(frame[["y", "ID", *columns]], 2, sequence="ID", covariates={"y": formula})


def features_of(model):
    built = built_from(model)
    (predictor,) = built.recipe.predictors
    return [x for x, _ in predictor.design.rows(built.values, str)]


def centred(*columns):
    x = np.column_stack(columns).astype(float)
    return x - x.mean(axis=0)


@pytest.mark.parametrize(
    ("formula", "columns", "expected"),
    [
        ("~ x + f", "xf", {"x": X, "f=b": IS_B, "f=c": IS_C}),
        ("x * w", "xw", {"x": X, "w": W, "x:w": (X - X.mean()) * (W - W.mean())}),
        ("x:w", "xw", {"x:w": X * W}),
        ("x + x:f", "xf", {"x": X, "x:f=b": X * IS_B, "x:f=c": X * IS_C}),
        ("C(f, ref='c')", "f", {"f=a": ~IS_B & ~IS_C, "f=b": IS_B}),
        ("C(f, Treatment('c'))", "f", {"f=a": ~IS_B & ~IS_C, "f=b": IS_B}),
        ("np.log(x) + I(x^2)", "x", {"log(x)": np.log(X), "I(x ** 2)": X**2}),
        ("exp(-x**2 / 1e2)", "x", {"exp(-x ** 2 / 100.0)": np.exp(-(X**2) / 100)}),
        ("{(x > 5) + (f == 'b')}", "xf", {"I((x > 5) + (f == 'b'))": 1.0 * (X > 5) + IS_B}),
        ("scale(w)", "w", {"scale(w)": W / W.std()}),
        ("poly(x, 2, raw=True)", "x", {f"poly(x, 2, raw=True)[{k}]": X**k for k in (1, 2)}),
        (
            "cosinor(h, period=24)",
            "h",
            {f"{f.__name__}(2 * pi * h / 24)": f(np.pi * H / 12) for f in (np.cos, np.sin)},
        ),
    ],
)
def test_fixed_effects(formula, columns, expected):
    model = model_of(formula, columns)
    assert model.coords["y_term"] == tuple(expected)
    np.testing.assert_allclose(features_of(model)[0], centred(*expected.values()), atol=1e-9)


@pytest.mark.parametrize("formula", ["x * w * f", "f / x", "C(h) + f:x", "poly(x, 3) * f"])
def test_the_features_span_what_bambis_do(formula):
    ours = features_of(model_of(formula, [c for c in "xwfh" if c in formula]))[0]
    theirs = centred(np.asarray(design_matrices(formula, FRAME).common)[:, 1:])
    theirs /= theirs.std(axis=0)
    assert ours.shape == theirs.shape
    np.testing.assert_allclose(ours @ np.linalg.lstsq(ours, theirs)[0], theirs, atol=1e-7)


def spline_of(formula, columns):
    (predictor,) = built_from(model_of(formula, columns)).recipe.predictors
    return predictor.design.parts[-1].basis


@pytest.mark.parametrize(("formula", "name"), [("s(x)", "x"), ("cc(h, 24, df=6)", "h")])
def test_independent_coefficients_are_the_penalty_on_curvature(formula, name):
    spline = spline_of(formula, name)
    grid = np.linspace(*spline.knots[[0, -1]], 20_001)
    curvature = np.diff(spline(grid), 2, axis=0)
    penalty = curvature.T @ curvature
    np.testing.assert_allclose(penalty / penalty[0, 0], np.eye(len(penalty)), atol=2e-3)
    # They are uncorrelated with each other and the line, and sd is the size of their sum.
    columns = np.hstack(features_of(model_of(formula, name)))
    np.testing.assert_allclose(np.corrcoef(columns.T), np.eye(columns.shape[1]), atol=1e-8)
    assert spline(FRAME[name].to_numpy(float)).var(axis=0).sum() == pytest.approx(1)


@pytest.mark.parametrize(
    "formula",
    [
        "s(hour)",
        "cc(time_of_day)",
        "s(h, period=24)",
        "s(h, bs='cc')",
        "s(h, bs='cc', knots=c(0, 24))",
    ],
)
def test_spellings_of_a_daily_cycle(formula):
    spline = spline_of(formula, "h" if "(h," in formula else "")
    np.testing.assert_allclose(spline.knots, np.linspace(0, 24, 11))
    np.testing.assert_allclose(spline(np.array([0.0, 25.0])), spline(np.array([24.0, 1.0])))


def test_the_clock_is_local_and_runs_through_gaps():
    model = model_of("s(hour)", "", FRAME.drop(FRAME.index[5:8]))
    np.testing.assert_array_equal(built_from(model).values["hour"], FRAME.index.hour)
    assert 2 not in FRAME.index.hour[24:30]  # summer time began
    in_utc = with_data(model, FRAME.tz_convert("UTC"))
    np.testing.assert_array_equal(built_from(in_utc).values["hour"], FRAME.index.hour)
    inputs = read_model(model).inputs
    assert inputs.describe("hour")[2:] == (0, 23, None, 24, False, 1)
    later = pd.DatetimeIndex(["2024-07-01 10:30"], tz="UTC")
    assert inputs.from_stamps(later)["hour"].tolist() == [12.5]
    own = model_of("hour", ["hour"], FRAME.assign(hour=X))
    np.testing.assert_array_equal(built_from(own).values["hour"], X)
    with pytest.raises(ValueError, match="reads 'hour' from dates"):
        with_data(model, FRAME.reset_index(drop=True))


def test_new_data_reuse_the_fitted_design():
    model = model_of("s(x, by=f) + poly(w, 2) + scale(log(w)):f + s(hour) + (x | ID)", "xwf")
    rows = (FRAME["ID"] == "q") & (np.arange(T) < 44)
    for fitted, new in zip(
        features_of(model), features_of(with_data(model, FRAME[rows])), strict=True
    ):
        np.testing.assert_allclose(new, fitted[rows], atol=1e-12)
    recipe = pickle.loads(pickle.dumps(built_from(model).recipe.predictors))
    assert recipe[0].design.formula == built_from(model).recipe.predictors[0].design.formula


def test_random_effects_enter_the_likelihood_as_the_trace_reports_them():
    model = model_of("x + (x | ID)", "x")
    values = draws_of(model, 2)[0]
    effects = model["y_ID"].eval({model[k]: values[k] for k in ("y_ID_raw", "y_ID_sd")})
    assert model.named_vars_to_dims["y_ID"] == ("ID", "state", "y_ID_term")
    own, x = effects[np.arange(T) // 40], (X - X.mean())[:, None]
    mean = values["y_mean"] + own[..., 0] + (values["y_slope"][:, 0] + own[..., 1]) * x
    expected = stats.norm(mean, values["y_variance"] ** 0.5).logpdf(FRAME[["y"]])
    np.testing.assert_allclose(read_model(model).log_emissions(values), expected)
    assert Symmetry(read_model(model)).complete


def test_effects_have_the_sd_that_is_reported():
    frame = FRAME[["y"]].assign(ID=np.arange(T) // 10)
    model = build_model(frame, 2, covariates="(1 | ID)", priors={"y_ID_sd": [[0.1], [3.0]]})
    effects = pm.draw(model["y_ID"], 200, random_seed=0)
    np.testing.assert_allclose(effects.std(axis=(0, 1, 3)), [0.1, 3], rtol=4 / (2 * 2400) ** 0.5)


def test_new_ids_have_their_own_variables():
    model = model_of("(1 | ID)", "")
    new = with_data(model, FRAME.replace({"p": "new"}))
    spec, values = read_model(new), draws_of(new, 2)[0]
    assert new.coords["ID"] == ("p", "q", "r")
    assert new.coords["new_ID"] == ("new",)
    assert [variable.name for variable in spec.unfitted] == ["y_ID_new"]
    assert spec.unfitted_rows["y_ID_new"].tolist() == [0] * 40 + [-1] * 80
    mean = values["y_mean"] + (values["y_ID_sd"] * values["y_ID_new"][0])[:, 0]
    table = spec.log_emissions(values)
    density = stats.norm(mean, values["y_variance"] ** 0.5).logpdf(FRAME[["y"]][:40])
    np.testing.assert_allclose(table[:40], density)
    np.testing.assert_allclose(table[40:], read_model(model).log_emissions(values)[40:])
    assert read_model(with_data(model, FRAME[40:])).unfitted == []


def test_rows_with_no_id_take_zero_or_a_draw_from_the_population():
    model = model_of("(1 | ID)", "")
    spec, draws = read_model(model), draws_of(model, 2)
    (emission,) = spec.emissions
    ahead = Ahead(None, 2, spec.inputs.encode({"ID": np.array(["q", "?"])}, new_ids=True))
    shifts = emission.new_parameters(draws, ahead)["covariates"]
    assert (shifts[..., 0] != 0).all()
    assert (shifts[..., 1] == 0).all()
    drawn = spec.inputs.population_draw(np.random.default_rng(0))
    shifts = emission.new_parameters([draws[0] | drawn], ahead)["covariates"]
    np.testing.assert_allclose(shifts[0, :, 1:], drawn["y_ID_drawn"] * draws[0]["y_ID_sd"])


def test_channels_that_share_a_covariance_may_differ_in_their_formulas():
    frame = FRAME[["y", "w", "x", "h"]].assign(v=np.sin(X * W)).rename(columns={"y": "u"})
    model = build_model(frame, 2, covariates={"u": "x", "w": ["h"]})
    values = draws_of(model, 2)[0]
    shifts = [centred(X) * values["u_slope"].T, centred(H) * values["w_slope"].T, np.zeros((T, 2))]
    residuals = frame[["u", "w", "v"]].to_numpy()[:, None] - np.stack(shifts, -1) - values["y_mean"]
    expected = [
        stats.multivariate_normal(cov=values["y_covariance"][k]).logpdf(residuals[:, k])
        for k in (0, 1)
    ]
    np.testing.assert_allclose(read_model(model).log_emissions(values).T, expected)
    ahead = Ahead(None, T, {"x": X, "h": H})
    new = read_model(model).emissions[0].new_parameters([values], ahead)["covariates"]
    np.testing.assert_allclose(new[0], np.stack(shifts, -1).swapaxes(0, 1))


def test_a_trace_is_refused_by_another_design():
    model = model_of("s(x)", "x")
    idata = prior_trace(model)
    idata.posterior.attrs.update(attributes(read_model(model), idata.posterior.to_dataset()))
    ns.state_probabilities(idata, model=with_data(model, FRAME[:50]))
    with pytest.raises(ValueError, match="the design of 'y' was"):
        ns.state_probabilities(idata, model=model_of("s(x)", "x", FRAME[:100]))


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("x w", "'w' is out of place"),
        ("x +", "ends too soon"),
        ("`x", "backquote is not closed"),
        ("y ~ x", "no response"),
        ("x + 1 | ID", "needs parentheses"),
        ("0 + x", "intercept cannot be dropped"),
        ("x * 2", r"inside I\(\)"),
        ("q", "needs the column 'q'"),
        ("y", "it is a reading"),
        ("print(x)", "not a function that formulas know"),
        ("log(x - 3)", "is nan at 2024-03-30 .* of sequence p"),
        ("I(x > 1000)", "is constant"),
        ("s(f)", "needs numbers"),
        ("s(x, w)", "several variables"),
        ("s(x):s(w)", "two splines"),
        ("s(x, k=n)", "f-string"),
        ("s(h, k=30)", "30 knots for 24 different values"),
        ("bs(x, degree=1)", "cannot take degree=1"),
        ("cc(x)", "needs a positive period"),
        ("(1 | ID / f)", "grouped by one column"),
        ("(1 | hour)", "not as an id"),
    ],
)
def test_bad_formulas(formula, message):
    with pytest.raises(ValueError, match=rf"(?s)(?=.*covariates).*{message}"):
        model_of(formula, [c for c in "xwfh" if c in formula.replace("hour", "")])


def test_a_covariate_named_sequence_is_a_number_in_a_lone_sequence():
    model = build_model(FRAME[["y"]].assign(sequence=X), 2, covariates=["sequence"])
    np.testing.assert_allclose(features_of(model)[0], centred(X))
