"""The default family follows the values."""

import re

import numpy as np
import pandas as pd
import pytest

from pymc_nshmm.builder import build_model, built_from, with_data
from pymc_nshmm.builder.whole_numbers import family_of_whole_numbers

Z = np.repeat([0, 1] * 4, [15, 60, 25, 30, 20, 45, 30, 75])


def by_state(*values):
    return np.array(values)[Z]


def codes(labels, first, second):
    shares = np.cumsum([first, second], axis=1) / np.sum([first, second], axis=1, keepdims=True)
    return lambda rng: np.array(labels)[(rng.random((len(Z), 1)) > shares[Z]).sum(axis=1)]


def rounded(means, sds):
    return lambda rng: rng.normal(by_state(*means), by_state(*sds)).round().astype(int)


COUNTS = {
    "rare": lambda rng: rng.poisson(by_state(0.1, 1)),
    "low": lambda rng: rng.poisson(by_state(0.5, 3)),
    "silent state": lambda rng: rng.poisson(by_state(0, 8)),
    "hundreds": lambda rng: rng.poisson(by_state(100, 130)),
    "thousands": lambda rng: rng.poisson(by_state(1000, 1100)),
    "overdispersed": lambda rng: rng.negative_binomial(2, by_state(0.4, 0.1)),
    "zero-heavy": lambda rng: rng.poisson(by_state(2, 7)) * (rng.random(len(Z)) < 0.4),
    "from one": lambda rng: rng.geometric(by_state(0.6, 0.2)),
}
MEASURED = {
    "pressure": rounded((1008, 1018), (2, 2)),
    "pulse": rounded((60, 80), (3, 3)),
    "one steady state": rounded((60, 90), (3, 15)),
    "one level": rounded((60, 60), (15, 2)),
    "ages": rounded((35, 45), (3, 3)),
    "narrow": rounded((20, 21), (0.4, 0.4)),
    "narrow and apart": rounded((20, 22), (0.6, 0.6)),
    "saturation": lambda rng: np.minimum(100, rounded((96, 98), (1, 1))(rng)),
    "signed": rounded((-3, 3), (2, 2)),
    "to the nearest five": lambda rng: 5 * rounded((24, 28), (1.5, 1.5))(rng),
}
CODES = {
    "die": codes(range(1, 7), [1] * 6, [1] * 5 + [5]),
    "odd and even": codes(range(5), [12, 1, 6, 1, 1], [1, 12, 1, 5, 1]),
    "tens": codes([10, 20, 30], [6, 1, 3], [1, 8, 1]),
    "status": codes([200, 404, 500], [18, 1, 1], [2, 3, 5]),
    "signs": codes([-1, 0, 1], [1, 8, 1], [4, 1, 4]),
    "twelve": codes(range(1, 13), [1, 6] * 6, [6, 1] * 6),
}
CASES = {
    name: (draw, family)
    for family, draws in {
        "negative_binomial": COUNTS,
        "normal": MEASURED,
        "categorical": CODES,
        "bernoulli": {"flags": codes([0, 1], [9, 1], [1, 9])},
    }.items()
    for name, draw in draws.items()
}


def likelihood(data, **options):
    return built_from(build_model(data, 2, **options)).recipe.likelihoods[0]


@pytest.mark.parametrize(("draw", "family"), CASES.values(), ids=CASES)
def test_whole_numbers_get_a_family_that_can_describe_them(draw, family):
    columns = [draw(np.random.default_rng(seed)).astype(float) for seed in range(10)]
    assert {family_of_whole_numbers(x, np.arange(len(x))) for x in columns} == {family}


@pytest.mark.parametrize("repeats", [1, 10])
def test_codes_with_rare_ends_are_codes(repeats):
    z = np.tile(Z, repeats)
    for seed in range(40):
        rng = np.random.default_rng(seed)
        size = rng.choice([6, 8, 10, 12])
        first, second = rng.dirichlet(np.full(size, 0.5), 2)
        x = 1.0 + np.where(z, rng.choice(size, len(z), p=second), rng.choice(size, len(z), p=first))
        assert family_of_whole_numbers(x, np.arange(len(z))) == "categorical"


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("case", ["low", "pressure", "die", "flags"])
def test_the_dtype_changes_nothing(case):
    draw, family = CASES[case]
    y = pd.Series(draw(np.random.default_rng(0)))
    gappy = y.mask(y.index == 7)
    held = [y, y.astype("float32"), gappy, gappy.astype("Int64"), gappy.astype(object)]
    models = [build_model(x, 2) for x in held]
    assert {built_from(model).recipe.likelihoods[0].family.name for model in models} == {family}
    assert len({str(model.coords.get("y_category")) for model in models}) == 1


def test_other_arguments_may_say_what_whole_numbers_are():
    y = COUNTS["hundreds"](np.random.default_rng(0))
    assert likelihood(y, lags=1).family.name == "normal"
    assert likelihood(y, priors={"y_mean": [100, 130]}).family.name == "normal"
    assert likelihood(Z, priors={"y_rate": [0.1, 1]}).family.name == "negative_binomial"


@pytest.mark.parametrize(
    "text",
    [
        ["<0.3"] * 20 + ["0.4", "1.2"],
        ["ND"] * 20 + ["0.4", "1.2", "0.7"],
        ["ND"] * 20 + ["0.4", "0.5"],
        ["n.d."] * 20 + ["4", "5"],
        ["1 kg", "2 kg", "3 kg", "12 kg"] * 5,
        ["> 100"] * 20 + ["87"],
        [f"{x} kg" for x in range(15)] * 4,
    ],
)
def test_numbers_with_exceptions_are_not_labels(text):
    with pytest.raises(ValueError, match="'x' holds text that is not a plain number"):
        build_model(pd.Series(text, name="x"), 2)
    assert likelihood(pd.Series(text, dtype="category")).family.name == "categorical"


def test_a_few_doses_are_the_levels_of_a_covariate():
    frame = pd.DataFrame({"y": np.sin(np.arange(len(Z))), "dose": by_state("5 mg", "10 mg")})
    assert build_model(frame, 2, covariates="dose").coords["covariate"] == ("dose=5 mg",)


@pytest.mark.parametrize(
    "labels", [["<18", "18-65", ">65"], ["W", "1", "2", "3", "REM", "W", "W"], ["3G", "4G", "5G"]]
)
def test_labels_with_digits_are_labels(labels):
    assert likelihood(pd.Series(labels * 9)).family.name == "categorical"


@pytest.mark.parametrize("twin", ["cafe\u0301", "ｃａｆé", "caf\u200bé", "CAFÉ", "ca  fé"])
@pytest.mark.parametrize("dtype", ["str", "category"])
def test_a_label_in_another_form_is_refused_with_a_way_to_merge_it(twin, dtype):
    column = pd.Series(["café", "bar", "café", twin, "bar\u200b"], dtype=dtype)
    with pytest.raises(ValueError, match="Unicode form") as caught:
        build_model(column, 2)
    remedy = re.search(r"with (\..*\)), or", str(caught.value))[1]
    assert len(build_model(eval(f"column{remedy}"), 2).coords["y_category"]) == 2


def test_radians_are_wrapped_and_degrees_refused():
    angles = np.random.default_rng(0).vonmises(by_state(0, 3), 4)
    model = build_model(angles, 2, emissions="von_mises")
    for turned in angles % (2 * np.pi), np.unwrap(angles), angles + 20 * np.pi:
        for other in build_model(turned, 2, emissions="von_mises"), with_data(model, turned):
            np.testing.assert_allclose(built_from(other).values["y"], angles, atol=1e-12)
    for degrees in np.rad2deg(angles), np.rad2deg(angles).round() % 360, np.rad2deg(angles) / 9:
        with pytest.raises(ValueError, match=r"degrees.*deg2rad"):
            build_model(degrees, 2, emissions="von_mises")
    with pytest.raises(ValueError, match="degrees"):
        with_data(model, [170.5])
