"""`compare_states`: what it holds out, its standard errors, and a whole run."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from scipy.signal import lfilter

import pymc_nshmm as ns
from pymc_nshmm.builder.held_out import default_split, held_out_steps, without_steps
from pymc_nshmm.builder.recipe import require_built
from pymc_nshmm.many.comparison import error_of_sum

QUICK = {"draws": 50, "tune": 100, "chains": 1, "random_seed": 0, "quiet": True}


def units(count, length=12):
    readings = np.random.default_rng(0).normal(size=count * length)
    return pd.DataFrame({"unit": np.arange(count).repeat(length), "y": readings})


def terms_of(kind, rng):
    """(n,) terms of mean zero, and the sequence of each."""
    noise, one = rng.normal(size=1000), np.zeros(1000, int)
    if kind == "independent":
        return noise, one
    if kind == "autoregressive":
        return lfilter([1], [1, -0.9], noise), one
    if kind == "long stays under noise":
        return noise + 0.5 * rng.normal(size=20).repeat(50), one
    return noise + rng.normal(size=10).repeat(100), np.arange(10).repeat(100)


@pytest.mark.parametrize(
    "kind", ["independent", "autoregressive", "long stays under noise", "sequences that differ"]
)
def test_errors_are_the_spread_of_the_sums(kind):
    rng = np.random.default_rng(0)
    drawn = [terms_of(kind, rng) for _ in range(600)]
    errors = np.array([error_of_sum(*pair) for pair in drawn])
    sums = np.array([terms.sum() for terms, _ in drawn])
    # The spread itself is known to 3%. With ten independent units, two errors cover 92%.
    assert np.sqrt(np.mean(errors**2)) == pytest.approx(sums.std(), rel=0.2)
    assert np.mean(abs(sums) < 2 * errors) > 0.88


@pytest.mark.parametrize(
    ("count", "options", "split", "lengths"),
    [
        (3, {}, "ends", [9] * 3),
        (12, {}, "sequences", [12] * 9),
        (12, {"switching": "(1 | unit)"}, "ends", [9] * 12),
        (4, {"ends_in": "failed"}, "sequences", [13] * 3),
    ],
)
def test_what_is_held_out(count, options, split, lengths):
    built = require_built(ns.build_model(units(count), 3, sequence="unit", **options))
    assert default_split(built) == split
    unseen = held_out_steps(built, 0.25, split)
    fitted = without_steps(built, unseen)
    assert fitted.timeline.lengths.tolist() == lengths
    observed = fitted.model().rvs_to_values
    [readings] = [value for variable, value in observed.items() if variable.name == "y"]
    kept = built.values["y"][~unseen]
    np.testing.assert_array_equal(readings.eval(mode="FAST_COMPILE"), kept[~np.isnan(kept)])


def test_a_sequence_that_is_cut_short_has_not_ended():
    built = require_built(ns.build_model(units(2), 3, sequence="unit", ends_in="failed"))
    assert without_steps(built, held_out_steps(built, 0.25, "ends")).timeline.ends == (None, None)


@pytest.mark.parametrize(
    ("n_states", "options", "message"),
    [
        (3, {}, "must list the numbers"),
        ([2, 2.5], {}, "must be an integer"),
        ([2], {"held_out": 25}, "between 0 and 1"),
        ([2], {"held_out": 0.05}, "2 to score"),
        ([2], {"split": "sequences"}, "needs several sequences"),
        ([2], {"lag": 1}, r"cannot use \['lag'\]"),
        ([2, 3], {"min_duration": [2, 3]}, "has 2 entries"),
    ],
)
def test_refusals_come_before_any_fit(n_states, options, message, monkeypatch):
    monkeypatch.setattr("pymc_nshmm.many.comparison.one_step_scores", None)
    with pytest.raises((ValueError, TypeError), match=message):
        ns.compare_states(units(1, 40)["y"], n_states, **options)


@pytest.fixture
def unfitted(monkeypatch):
    """The models that would be sampled. In place of a fit, each scores -1 at every row."""
    models = []

    def scores(idata, model, **options):
        return xr.DataArray(-np.ones((~require_built(model).timeline.end_steps).sum()))

    monkeypatch.setattr("pymc_nshmm.many.comparison.one_step_scores", scores)
    monkeypatch.setattr(pm, "sample", lambda model: models.append(model))
    return models


@pytest.mark.parametrize(
    ("numbers", "options", "is_full"),
    [([2, 3], {}, True), ([3, 4], {}, False), ([3, 4], {"covariance": "full"}, True)],
)
def test_all_fits_have_one_form_of_covariance(numbers, options, is_full, unfitted):
    ns.compare_states(np.random.default_rng(0).normal(size=(36, 2)), numbers, **options)
    assert ["y_covariance" in model.named_vars for model in unfitted] == [is_full] * 2


@pytest.mark.parametrize("split", ["sequences", "ends"])
def test_the_steps_in_which_sequences_end_are_not_counted(split, unfitted):
    table = ns.compare_states(units(4, 15), [3], sequence="unit", ends_in="failed", split=split)
    assert table.attrs["steps"] == -table.loc[3, "score"] == {"sequences": 15, "ends": 12}[split]


def test_the_scores_are_those_of_a_fit_to_the_start():
    y = np.random.default_rng(0).normal(np.tile(np.repeat([0.0, 4], 20), 6))
    y[[30, 200]] = np.nan
    table = ns.compare_states(y, [2, 1], **QUICK)
    assert table.index.tolist() == [1, 2]
    assert table.attrs["steps"] == 59
    assert table.loc[2, ["difference", "difference_se"]].tolist() == [0, 0]
    assert table.loc[1, "difference"] < -2 * table.loc[1, "difference_se"] < 0

    whole = ns.build_model(y, 2)
    idata = pm.sample(model=ns.with_data(whole, y[:180]), **QUICK)
    by_hand = ns.one_step_scores(idata, model=whole)[180:].sum()
    assert table.loc[2, "score"] == pytest.approx(float(by_hand))

    ax = ns.plot_comparison(table)
    np.testing.assert_array_equal(ax.containers[0].lines[0].get_ydata(), table["difference"])
