"""What becomes of each column and container."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from pymc_nshmm import forecast
from pymc_nshmm.builder import build_model, built_from, with_data
from pymc_nshmm.builder.description import describe
from tests.posterior.tiny import prior_trace

RNG = np.random.default_rng(0)
Z = np.repeat([0, 1] * 4, [15, 60, 25, 30, 20, 45, 30, 75])
T = len(Z)
ROWS = np.arange(T)
A, B = RNG.normal(3 * Z), RNG.normal(-2 * Z)
FRAME = pd.DataFrame({"a": A})
HOURS = pd.date_range("2024-01-01", periods=T, freq="h")
SECONDS = np.random.default_rng(1).integers(1, 10, T).cumsum()

BOOKKEEPING = {
    "Unnamed: 0": RNG.permutation(T),
    "n": ROWS + 1,
    "kept": np.delete(np.arange(T + 20), np.arange(20) * 13),
    "s": ROWS / 50,
    "rounded": np.round(ROWS / 30, 2),
    "jittered": ROWS + RNG.normal(0, 0.02, T),
    "left": ROWS[::-1],
    "restarting": ROWS % 100,
    "tod": ROWS % 24,
    "elapsed_s": RNG.exponential(size=T).cumsum(),
    "logged": 1.7e12 + RNG.integers(500, 1500, T).cumsum(),
    "subject": np.repeat([17, 4, 9], 100),
    "pair": np.repeat([1, 2], 150),
    "animal": np.repeat(["elk-1", "elk-2"], 150),
    "interleaved": np.tile(["p", "q", "r"], 100),
    "time_s": np.r_[SECONDS[:150], SECONDS[:150]],
    "tick": (SECONDS + 85_800) % 86_400,
    "swapped": SECONDS[np.r_[:9, 10, 9, 11:T]],
    "uptime_s": SECONDS,
    "record_no": np.sort(RNG.choice(1000, T, replace=False)),
    "TIMESTAMPS": SECONDS,
    "dn": HOURS.day_name().to_numpy(str),
    "id": np.repeat(["A", "B", "A", "B"], 75),
    "hour": ROWS // 6 % 24,
    "h": ROWS // 6 % 24 / 2,
    "patient": np.repeat([0, 1], [200, 100]),
    "who": np.repeat(["ann", "bob", "cy"], [150, 100, 50]),
}
RISING = {
    "wear_index": RNG.gamma(2, 1 + Z).cumsum(),
    "steady wear": RNG.normal(1 + Z, 0.02).cumsum(),
    "failures": RNG.poisson(0.5, T).cumsum(),
}
READINGS = {
    "drift": ROWS / 60 + RNG.normal(0, 0.1, T),
    "status": np.repeat(["ok", "warn", "fail"], [150, 100, 50]),
    "behaviour_id": np.where(Z, "rest", "feed"),
    "seconds": RNG.gamma(5, size=T),
    "posture": np.where(Z, "up", "down"),
    "flag": Z,
    "failed": (ROWS > 290).astype(int),
}


@pytest.mark.parametrize("name", BOOKKEEPING)
def test_bookkeeping_is_no_reading_unless_emissions_names_it(name):
    frame = FRAME.assign(**{name: BOOKKEEPING[name]})
    with pytest.raises(ValueError, match=f"'{name}' .* would decide the states. Drop it"):
        build_model(frame, 2)
    family = "normal" if BOOKKEEPING[name].dtype.kind in "if" else "categorical"
    assert name in built_from(build_model(frame, 2, emissions={name: family})).values


def test_noisy_trends_and_lasting_labels_are_readings():
    assert built_from(build_model(pd.DataFrame(READINGS), 2)).recipe.channel_names == (*READINGS,)


@pytest.mark.parametrize("name", RISING)
def test_a_running_total_needs_a_model_of_its_trend(name):
    frame = FRAME.assign(**{name: RISING[name]})
    with pytest.raises(ValueError, match=r"runs one way.*diff.*lags=1"):
        build_model(frame, 2)
    assert all(each.lags for each in built_from(build_model(frame, 2, lags=1)).recipe.likelihoods)
    build_model(frame, 2, allowed={0: 1})
    build_model(frame.assign(**{name: frame[name].diff()}), 2)


@pytest.mark.parametrize("name", ["time_s", "uptime_s", "record_no", "TIMESTAMPS", "id", "animal"])
def test_a_named_clock_or_id_is_no_reading_in_any_model(name):
    with pytest.raises(ValueError, match="would decide the states"):
        build_model(FRAME.assign(**{name: BOOKKEEPING[name]}), 2, lags=1, allowed={0: 1})


def test_a_chain_with_an_end_expects_readings_in_blocks():
    frame = FRAME.assign(leaf=np.repeat(["bud", "green", "brown"], [150, 100, 50]))
    assert "leaf" in built_from(build_model(frame, 3, allowed={0: 1, 1: 2})).values


@pytest.mark.parametrize("dtype", [bool, int, float])
def test_flags_are_judged_alike_in_every_dtype(dtype):
    frame = FRAME.assign(x=(ROWS >= 200).astype(dtype))
    if dtype is float:
        frame.loc[7, "x"] = np.nan
    assert built_from(build_model(frame, 2)).recipe.likelihoods[1].family.name == "bernoulli"
    with pytest.raises(ValueError, match="'x' is constant within each sequence"):
        build_model([frame[:200], frame[200:]], 2)


def test_a_trait_of_the_sequence_is_no_reading():
    frame = FRAME.assign(id=ROWS // 50, weight=np.repeat([1.5, 2.5] * 3, 50))
    with pytest.raises(ValueError, match="'weight' is constant within each sequence"):
        build_model(frame, 2, sequence="id")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"pulse": A, "temp": B}, "columns or sequences"),
        ({"pulse": list(A), "temp": list(B)}, "columns or sequences"),
        (dict(pd.DataFrame({"pulse": A, "temp": B})), "columns or sequences"),
        (np.c_[A, B].tolist(), "steps or sequences"),
        (list(zip(A, B, strict=True)), "steps or sequences"),
        (list(np.c_[A, B]), "steps or sequences"),
        (list(RNG.normal(size=(380, 12))), "steps or sequences"),
        ([*np.c_[A, B].tolist(), [1.0]], "steps or sequences"),
        ([pd.Series(A, name="pulse"), pd.Series(B, name="temp")], "columns or sequences"),
        ({"p": pd.Series(A, name="p"), "q": pd.Series(B[1:], name="q")}, "columns or sequences"),
        (np.array([A, B]), "transpose"),
    ],
)
def test_a_container_with_two_meanings_is_refused(data, message):
    with pytest.raises(ValueError, match=message):
        build_model(data, 2)


@pytest.mark.parametrize(
    "data",
    [
        [A, B],
        [list(A), list(B)],
        {1: A, 2: B},
        {"p": FRAME.a, "q": FRAME.a},
        {"p": FRAME, "q": FRAME},
        {"p": np.r_[A, B[:9]], "q": B[9:]},
    ],
)
def test_sequences_that_can_be_nothing_else_are_accepted(data):
    lengths = built_from(build_model(data, 2)).timeline.lengths
    assert (len(lengths), lengths.sum()) == (2, 2 * T)


def test_many_long_lists_are_sequences():
    model = build_model(RNG.normal(size=(200, 100)).tolist(), 2)
    assert built_from(model).timeline.lengths.tolist() == [100] * 200


def test_named_series_can_be_passed_either_way():
    data = [pd.Series(A, name="pulse"), pd.Series(B, name="temp")]
    assert built_from(build_model(pd.concat(data, axis=1), 2)).timeline.lengths.tolist() == [T]
    assert built_from(build_model(dict(enumerate(data)), 2)).timeline.lengths.tolist() == [T, T]


@pytest.mark.parametrize(
    ("name", "values", "argument"),
    [
        ("when", pd.date_range("2020", periods=T, freq="min"), "time"),
        ("when", pd.date_range("2020", periods=T, freq="min").astype(str), "time"),
        ("when", HOURS[::-1], "time"),
        ("when", pd.date_range("2020", periods=T + 5, freq="h").delete(range(9, 14)), "time"),
        ("id", ROWS // 150, "sequence"),
        ("Subject", np.tile(["p", "q"], 150), "sequence"),
        ("bird_id", np.repeat(["p", "q"], 150), "sequence"),
    ],
)
def test_new_data_may_not_ignore_their_time_or_id(name, values, argument):
    with pytest.raises(ValueError, match=f"Pass {argument}='{name}'"):
        with_data(build_model(FRAME.set_axis(HOURS), 2), FRAME.assign(**{name: values}))


def test_other_columns_of_new_data_are_ignored():
    extra = {"when": HOURS, "saved": HOURS[0], "id": ROWS, "subject": 3, "label": ROWS // 150}
    model = with_data(build_model(FRAME.set_axis(HOURS), 2), FRAME.assign(**extra, **READINGS))
    assert list(built_from(model).left_out) == [*extra, *READINGS]


def test_new_data_are_held_to_the_same():
    model = build_model(pd.DataFrame({"a": A, "b": B}), 2)
    for data in {"a": A, "b": B}, np.c_[A, B].tolist():
        with pytest.raises(ValueError, match=r"(pd\.DataFrame|np\.array)\(data\)"):
            with_data(model, data)


@pytest.mark.parametrize("empty", [np.nan, None, " ", pd.NaT])
def test_an_empty_column_is_left_out_unless_it_is_named(empty):
    frame = FRAME.assign(extra=empty)
    assert built_from(build_model(frame, 2, emissions="normal")).left_out == {"extra": "empty"}
    with pytest.raises(ValueError, match="'extra' has no values"):
        build_model(frame, 2, emissions={"extra": "categorical"})


@pytest.mark.parametrize("stamp", ["date32", "timestamp[s]", "timestamp[us, tz=CET]"])
def test_pyarrow_columns_give_the_plain_model(stamp):
    pytest.importorskip("pyarrow")
    days = pd.Series(pd.date_range("2024", periods=T, tz="CET" if "tz" in stamp else None))
    frame = FRAME.assign(n=RNG.poisson(3, T), on=A > 1, kind=READINGS["posture"], id=ROWS // 150)
    held = frame.convert_dtypes(dtype_backend="pyarrow").assign(t=days.astype(f"{stamp}[pyarrow]"))
    options = {"sequence": "id", "time": "t"}
    plain = build_model(frame.assign(t=days).drop(5), 2, **options)
    for model in build_model(held.drop(5), 2, **options), with_data(plain, held.drop(5)):
        assert built_from(model).timeline.index.tolist() == days.tolist()
        np.testing.assert_equal(built_from(model).values, built_from(plain).values)


@pytest.mark.parametrize("values", [RNG.normal(size=T), RNG.normal(20, 9, T).round(), ROWS])
def test_a_measurement_is_no_group(values):
    with pytest.raises(ValueError, match=r"group='x' has \d+ different values.*pd.cut"):
        build_model(FRAME.assign(x=values), 2, group="x")


@pytest.mark.parametrize("values", [ROWS % 24, ROWS % 48 / 2, Z + 0.5])
def test_numbers_that_recur_are_groups(values):
    model = build_model(FRAME.assign(x=values), 2, group="x")
    assert model.coords["group"] == tuple(np.unique(values))


def test_many_groups_must_come_in_an_order():
    rng, rows = np.random.default_rng(0), np.arange(6000)
    frame = pd.DataFrame({"a": rng.normal(size=6000)})
    for x in rng.uniform(0, 150, 6000).round(), (50 * np.sin(rows / 90)).round():
        with pytest.raises(ValueError, match=r"pd\.cut"):
            build_model(frame.assign(x=x), 2, group="x")
    for x in rows % 168, rows // 4 % 366, rng.permutation(200).repeat(30):
        assert len(build_model(frame.assign(x=x), 2, group="x").coords["group"]) == len(set(x))


def new_covariates(model, steps, future=None):
    """The covariates that a forecast uses, read off its answers to a slope of 1 on each."""
    (predictor,) = built_from(model).recipe.predictors
    covariates, idata, found = predictor.design.blocks[0].features, prior_trace(model), []
    for slope in np.eye(len(covariates.centre)):
        for name, value in {"a_mean": 0.0, "a_variance": 1e-24, "a_slope": slope}.items():
            idata.posterior[name].values[:] = value
        ahead = forecast(idata, steps, future=future, samples=1, model=model)
        found.append(ahead["a"].values[0, 0].ravel())
    return np.column_stack(found) + covariates.centre


def test_the_id_may_also_be_the_group_and_a_covariate():
    frame = FRAME.assign(id=np.repeat([30, 10, 20], 100)).drop(7)
    model = build_model(frame, 2, sequence="id", group="id", covariates="id")
    assert model.coords["group"] == model.coords["sequence"] == (10, 20, 30)
    assert model.coords["covariate"] == ("id=20", "id=30")
    np.testing.assert_allclose(new_covariates(model, 2), np.eye(3)[:, 1:].repeat(2, 0), atol=1e-9)
    for new in frame[:9], {30: frame[["a"]][:9]}:
        assert built_from(with_data(model, new)).values["id"].tolist() == [2] * 10


def test_the_time_or_the_group_may_also_be_a_covariate():
    frame = FRAME.assign(t=2 * ROWS, dose=np.where(Z, 50, 5))
    model = build_model(frame, 2, time="t", group="dose", covariates=["t", "dose"])
    np.testing.assert_allclose(new_covariates(model, 1, {"dose": [5]}), [[2 * T, 5]], atol=1e-9)


DATED, LABELS = FRAME.set_axis(HOURS), pd.Series(Z, HOURS)
LONG = FRAME.assign(id=ROWS // 150, t=HOURS[:150].append(HOURS[:150]))
SHUFFLED = LONG.sample(frac=1, random_state=0)
PARTS = [pd.Series(z, HOURS[:150])[::-1] for z in (Z[:150], Z[150:])]
BY_ID = {"sequence": "id", "time": "t"}
ALIGNED = {
    "newest first": (DATED, LABELS[::-1], {}),
    "data newest first": (DATED[::-1], LABELS, {}),
    "text dates": (DATED, LABELS.set_axis(HOURS.astype(str))[::-1], {}),
    "another zone": (DATED.tz_localize("UTC"), LABELS.tz_localize("UTC").tz_convert("CET"), {}),
    "time column": (FRAME.assign(t=HOURS), LABELS[::-1], {"time": "t"}),
    "row labels": (SHUFFLED, pd.Series(Z), BY_ID),
    "row labels beside numeric times": (
        FRAME.assign(t=ROWS + 9),
        pd.Series(Z)[::-1],
        {"time": "t"},
    ),
    "numeric times": (FRAME.assign(t=ROWS + 900), pd.Series(Z, ROWS + 900)[::-1], {"time": "t"}),
    "no index of its own": (DATED, pd.Series(Z), {}),
    "an array of data": (A, LABELS, {}),
    "at a step with no row": (DATED.drop(HOURS[20]), LABELS, {}),
    "beyond the data": (DATED, pd.concat([LABELS, LABELS.shift(T, "h")]), {}),
    "list": ([DATED[:150], DATED[:150]], PARTS, {}),
    "dict": (SHUFFLED, {1: PARTS[1], 0: PARTS[0]}, BY_ID),
    "two levels": (SHUFFLED, pd.concat(dict(enumerate(PARTS))), BY_ID),
    "booleans": (A, Z == 1, {}),
    "dataset": (xr.Dataset(DATED.assign(b=B)), LABELS[::-1], {}),
    "xarray": (xr.DataArray(DATED.a), xr.DataArray(LABELS[::-1]), {}),
}


@pytest.mark.parametrize(("data", "known", "options"), ALIGNED.values(), ids=ALIGNED)
def test_known_states_are_aligned_by_index(data, known, options):
    model = build_model(data, 2, known_states=known, **options)
    for each in model, with_data(model, data, known_states=known):
        np.testing.assert_array_equal(built_from(each).known, Z)


def test_an_index_that_fits_both_rows_and_times_is_refused():
    frame, labels = FRAME.assign(t=ROWS + 50), pd.Series(Z, ROWS + 50)[:250]

    def known(labels):
        return built_from(build_model(frame, 2, time="t", known_states=labels)).known.tolist()

    with pytest.raises(ValueError, match=r"fits both.*rename_axis\('t'\).*reindex"):
        known(labels)
    assert known(labels.rename_axis("t")) == [*Z[:250], *[-1] * 50]
    assert known(labels.reindex(frame.index)) == [*[-1] * 50, *Z[:250]]
    labelled = frame.assign(label=Z)
    assert known(labelled["label"]) == Z.tolist()
    model = build_model(frame, 2, time="t")
    part = built_from(with_data(model, labelled, known_states=labelled["label"][50:])).known
    assert part.tolist() == [*[-1] * 50, *Z[50:]]


def test_a_few_labels_leave_the_rest_unknown():
    known = built_from(build_model(DATED, 2, known_states=LABELS.iloc[[20, 3]])).known
    np.testing.assert_array_equal(known, np.where(np.isin(ROWS, [3, 20]), Z, -1))


@pytest.mark.parametrize(
    ("data", "known", "options", "message"),
    [
        (DATED, LABELS.shift(freq="10min"), {}, "no step of data"),
        (DATED, LABELS.shift(freq="400D"), {}, "no step of data"),
        (DATED, LABELS.tz_localize("CET"), {}, "has an index of"),
        (A, LABELS[::-1], {}, "index that data lacks"),
        (LONG, pd.concat(PARTS), BY_ID, "stamps repeat"),
        ([A[:100], A[100:]], [Z[:200], Z[200:]], {}, r"known_states\[0\] has shape"),
    ],
)
def test_labels_that_cannot_be_placed_are_refused(data, known, options, message):
    with pytest.raises(ValueError, match=message):
        build_model(data, 2, known_states=known, **options)


def test_new_data_use_labels_only_when_asked():
    frame = FRAME.assign(label=Z)
    model = build_model(frame, 2, known_states="label")
    assert built_from(with_data(model, frame)).known is None
    np.testing.assert_array_equal(
        built_from(with_data(model, frame, known_states="label")).known, Z
    )


def test_the_description_accounts_for_every_column():
    frame = LONG.assign(kind=READINGS["posture"], x=B, night=Z == 0, extra=np.nan)
    frame["diary"] = pd.Series(["rest", "run"], [0, 20])
    frame.loc[3, "a"] = np.nan
    options = {"covariates": "x", "group": "id", "known_states": "diary", **BY_ID}
    assert describe(built_from(build_model(frame.drop([8, 9]), 2, **options))).splitlines() == [
        "2 states: rest, run",
        "2 sequences, 300 steps, 2 inserted at gaps; a step is 1h",
        "Stays: weibull; the first is ongoing",
        "Columns:",
        "  id     sequence id; group (0, 1)",
        "  t      time",
        "  a      reading, normal, 1 missing",
        "  kind   reading, categorical (down, up)",
        "  night  reading, bernoulli",
        "  x      covariate",
        "  diary  known states, at 2 steps",
        "  extra  left out: empty",
    ]
