"""The formula in `switching`, as the chain's log odds at fitted steps and at new ones."""

import json

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytest
from scipy.special import expit, logit

import pymc_nshmm as ns
from pymc_nshmm.builder import build_model, with_data
from pymc_nshmm.spec.emissions.emission import Ahead
from pymc_nshmm.spec.model_spec import read_model
from pymc_nshmm.spec.symmetry import Symmetry
from tests.builder.test_prediction import draws_of
from tests.step.test_real_data import DATA

RNG, T = np.random.default_rng(0), 60
FRAME = pd.DataFrame(
    {"y": RNG.normal(size=T), "x": RNG.gamma(2, 300, T), "ID": np.repeat([7, 8, 9], 20)},
    index=pd.date_range("2024-01-01", periods=T, freq="h"),
)
X = FRAME["x"].to_numpy()
needs_data = pytest.mark.skipif(not DATA.exists(), reason="needs the recordings")


def log_odds(model, values):
    return read_model(model).chain(values).log_odds


def test_only_allowed_moves_have_coefficients():
    allowed = np.array([[0, 1, 1], [0, 0, 1], [1, 0, 0]], bool)
    priors = {"switching_ID_sd": pm.LogNormal.dist()}
    model = build_model(
        FRAME, 3, sequence="ID", switching="x + (1 | ID)", allowed=allowed, priors=priors
    )
    assert model.named_vars_to_dims["switching_slope"] == ("state", "next_state", "term")
    values = draws_of(model, 2)[0]
    effects = model["switching_ID"].eval({model[k]: values[k] for k in values if "_ID_" in k})
    expected = values["switching_slope"][..., 0] * (X - X.mean())[:, None, None]
    expected += effects[np.arange(T) // 20, ..., 0]
    np.testing.assert_allclose(log_odds(model, values), expected)
    np.testing.assert_array_equal(expected[0] != 0, allowed)
    sizes = [x.size for name, x in model.initial_point().items() if name.startswith("switching")]
    assert sizes == [4, 4, 12]


def test_new_rows_get_what_fitted_ones_did():
    model = build_model(FRAME, 3, sequence="ID", switching="s(x) + s(hour) + (log(x) | ID)")
    spec, draws = read_model(model), draws_of(model, 2)
    assert Symmetry(spec).complete
    fitted = np.array([log_odds(model, values) for values in draws])
    rows = {"x": X[20:25]} | spec.inputs.from_stamps(FRAME.index[20:25])
    np.testing.assert_allclose(
        spec.switching.log_odds(draws, Ahead(np.array([1]), 5, rows)), fitted[:, 20:25]
    )
    np.testing.assert_allclose(log_odds(with_data(model, FRAME[20:25]), draws[0]), fitted[0, 20:25])
    with pytest.raises(ValueError, match="'x' is missing at a new step"):
        spec.switching.log_odds(draws, Ahead(None, 5, {"hour": rows["hour"]}))


def test_an_inserted_step_takes_the_row_before_and_a_cycle_runs_on():
    frame = FRAME[["y", "x"]].assign(h=FRAME.index.hour)
    model = build_model(frame, 2, switching="x + cc(h, 24)")
    values, filled = draws_of(model, 2)[0], frame.copy()
    filled.loc[frame.index[22:27], "x"] = X[21]
    with_gap = with_data(model, frame.drop(frame.index[22:27]))
    np.testing.assert_allclose(
        log_odds(with_gap, values), log_odds(with_data(model, filled), values)
    )


def test_a_reading_may_have_a_name_that_switching_takes():
    frame = FRAME.rename(columns={"y": "switching"})
    model = build_model(frame, 2, sequence="ID", switching="x", covariates="x")
    assert {"switching_slope", "switching_reading_slope"} <= set(model.named_vars)


def test_refusals():
    frame = FRAME.assign(x=np.where(np.arange(T) == 25, np.nan, X))
    message = r"'x' of switching is missing at 2024-01-02 01:00:00 of sequence 8 \(row 25 "
    with pytest.raises(ValueError, match=message):
        build_model(frame, 2, sequence="ID", switching="x")
    with pytest.raises(ValueError, match=message):
        with_data(build_model(FRAME, 2, sequence="ID", switching="x"), frame)
    with pytest.raises(ValueError, match="no such move"):
        build_model(FRAME, 1, sequence="ID", switching="x")
    with pytest.raises(ValueError, match="Name a column of dates"):
        build_model(FRAME[["y"]].reset_index(drop=True), 2, switching="s(hour)")


def test_a_written_model_gives_its_log_odds_at_new_rows():
    def written(feature):
        with pm.Model() as model:
            shifts = feature(pm.Data("x", X))[:, None] * pm.Normal("b", shape=2)
            z = ns.MarkovChain(
                "z", initial=[0.5, 0.5], transitions=np.full((2, 2), 0.5), log_odds=shifts
            )
            pm.Normal("y", z, observed=FRAME["y"].to_numpy())
        ahead = Ahead(None, 1, {"x": np.array([3.0])})
        return read_model(model).switching.log_odds([{"b": np.array([1.0, -2])}], ahead)

    np.testing.assert_allclose(written(lambda x: x / 3), [[[[0, 1], [-2, 0]]]])
    with pytest.raises(ValueError, match="that step's own rows"):
        written(lambda x: x - x.mean())


def elk():
    frame = pd.read_csv(DATA / "elk.csv")
    families = {"step_km": "gamma", "angle": "von_mises"}
    options = {"switching": "dist_water", "durations": "geometric", "order_by": "step_km"}
    model = build_model(frame, 2, sequence="ID", emissions=families, **options)
    published = json.loads((DATA / "fits.json").read_text())["elk"]
    return model, {k: np.array(x) for k, x in published.items()}, frame["dist_water"].std()


@needs_data
def test_the_elk_have_their_published_likelihood():
    model, fit, sd = elk()
    leaving, moves = expit(fit["switch_intercept"])[:, None], 1 - np.eye(2)
    values = {
        "initial": fit["initial"],
        "transitions": np.where(moves, leaving, 1 - leaving),
        "switching_slope": (moves * fit["switch_slope"][:, None] / sd)[..., None],
        "step_km_mean": fit["step_mean"],
        "step_km_shape": (fit["step_mean"] / fit["step_sd"]) ** 2,
        "step_km_zero_mass": fit["zero_mass"],
        "angle_mean": fit["angle_mean"],
        "angle_concentration": fit["angle_kappa"],
    }
    spec = read_model(model)
    found = spec.chain(values).log_likelihood(spec.log_emissions(values))
    assert found == pytest.approx(fit["log_likelihood"], abs=1e-3)


@needs_data
@pytest.mark.slow
@pytensor.config.change_flags(mode="NUMBA")
def test_the_elk_have_their_published_estimates():
    model, fit, sd = elk()
    idata = pm.sample(chains=2, cores=1, model=model, random_seed=0, progressbar=False)
    moves = idata.posterior
    draws = {
        "switch_intercept": logit(moves["transitions"].values[:, :, [0, 1], [1, 0]]),
        "switch_slope": moves["switching_slope"].values[:, :, [0, 1], [1, 0], 0] * sd,
    }
    for name, x in draws.items():
        low, high = np.quantile(x, [0.025, 0.975], axis=(0, 1))
        assert ((low < fit[name]) & (fit[name] < high)).all(), name
    assert np.nanmin(az.ess(idata)["switching_slope"]) > 400
    assert not idata.sample_stats["diverging"].any()
