import io

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from matplotlib import pyplot
from matplotlib.collections import QuadMesh
from matplotlib.dates import date2num

import pymc_nshmm as ns
from tests.posterior.tiny import prior_trace, trace

PATH = np.repeat([0, 1, 0, 1], [5, 3, 8, 4])
DAYS = pd.date_range("2024-01-01", periods=20)


def fitted(path=PATH, time=DAYS):
    with pm.Model(coords={"time": time, "state": ["rest", "run"]}) as model:
        z = ns.SemiMarkovChain("z", [0.5, 0.5], 1 - np.eye(2), pm.Poisson.dist([6, 3]), dims="time")
        pm.Normal("y", pm.Normal("mu", dims="state")[z], 0.1, observed=3.0 * path, dims="time")
    return {"idata": trace(mu=[[0.0, 3]] * 4), "model": model}


def render(axes):
    np.ravel(axes)[0].figure.savefig(io.BytesIO(), dpi=30)
    return axes


def shading(ax):
    (mesh,) = [c for c in ax.collections if isinstance(c, QuadMesh)]
    return mesh.get_array()[0, :, :3]


def test_states_are_shaded_in_their_colours_at_their_dates():
    series, ribbon = render(ns.plot_states(**fitted()))
    np.testing.assert_allclose(shading(series), ns.state_colors(2)[PATH, :3])
    np.testing.assert_allclose(series.lines[-1].get_xydata().T, [date2num(DAYS), 3 * PATH])
    np.testing.assert_allclose(
        [c.get_facecolor()[0] for c in ribbon.collections], ns.state_colors(2)
    )
    assert [text.get_text() for text in series.get_legend().texts] == ["rest", "run"]


def test_a_long_series_is_binned_and_keeps_its_spike():
    spike = np.where(np.arange(20_000) == 777, 99, 0)
    series, _ = ns.plot_states(series=spike, **fitted(np.tile(PATH, 1000), range(20_000)))
    assert len(shading(series)) == 2000 and series.get_ylim()[1] > 99


def test_durations_transitions_and_residuals():
    options = fitted()
    expected = ns.stay_distributions(longest=9, **options)["probability"]
    for state, ax in enumerate(render(ns.plot_durations(longest=9, **options))):
        np.testing.assert_allclose(ax.lines[0].get_ydata(), expected[state])
        np.testing.assert_allclose(ax.lines[0].get_color(), ns.state_colors(2)[state])
    matrix = render(ns.plot_transitions(**options))
    assert [(t.get_position(), t.get_text()) for t in matrix.texts] == [
        ((1, 0), "1.00"),
        ((0, 1), "1.00"),
    ]
    quantiles = render(ns.plot_residuals(**options))[1]
    np.testing.assert_allclose(
        quantiles.lines[0].get_ydata(), np.sort(ns.pseudo_residuals(**options))
    )


def test_absorbing_states_get_no_panel_and_every_time_axis_has_the_index_name():
    series = pd.Series(np.random.default_rng(0).normal(size=20), DAYS.rename("day"))
    model = ns.build_model(series, 3, allowed={0: [1, 2], 1: [], 2: [0]})
    options = {"idata": prior_trace(model), "model": model}
    axes = render(ns.plot_durations(**options))
    assert [ax.get_title() for ax in axes[0].figure.axes] == ["state 0", "state 2"]
    np.testing.assert_allclose(axes[1].lines[0].get_color(), ns.state_colors(3)[2])
    for count in (2, 3):
        assert len(ns.plot_durations(ax=pyplot.subplots(count)[1], **options)) == count
    assert ns.plot_residuals(**options)[0].get_xlabel() == "day"
    assert ns.plot_states(**options)[-1].get_xlabel() == "day"


def test_the_fan_follows_the_last_reading():
    options = fitted()
    fan, _ = render(ns.plot_forecast(steps=6, **options))
    (median,) = [line for line in fan.lines if line.get_label() == "median"]
    assert median.get_xdata()[0] == date2num(DAYS[-1]) + 0.5
    draws = ns.forecast(steps=6, **options)["y"][0]
    np.testing.assert_allclose(median.get_ydata()[:6], np.quantile(draws, 0.5, 0, method="lower"))


def test_sequences_labels_and_bad_choices():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"id": ["a"] * 12 + ["b"] * 8, "speed": rng.normal(size=20)})
    frame["pose"] = rng.choice(["lying", "upright"], 20)
    model = ns.build_model(frame, 2, sequence="id")
    options = {"idata": prior_trace(model), "model": model}
    _, pose, _ = render(ns.plot_states(**options))
    assert [label.get_text() for label in pose.get_yticklabels()] == ["lying", "upright"]
    assert len(shading(ns.plot_states(sequence="b", channels="speed", **options)[0])) == 8
    fan, _ = render(ns.plot_forecast(steps=3, sequence="b", channel="pose", samples=9, **options))
    assert fan.get_title() == "sequence b"
    for wrong, message in [
        ({"sequence": "c"}, "ids"),
        ({"channels": "height"}, "no channels"),
        ({"ax": pyplot.gca()}, "needs 3 axes"),
    ]:
        with pytest.raises(ValueError, match=message):
            ns.plot_states(**options | wrong)
    for plot, more in [(ns.plot_forecast, {"steps": 3}), (ns.plot_residuals, {})]:
        with pytest.raises(ValueError, match="`channel` must name one channel"):
            plot(channel=["speed", "pose"], **options, **more)


def test_the_fan_of_an_angle_stays_narrow_across_pi():
    with pm.Model() as model:
        z = ns.MarkovChain("z", [1.0], [[1.0]], shape=4)
        pm.VonMises("y", pm.Normal("mu", shape=1)[z], 50, observed=[3.1, -3.1, 3.0, -3.0])
    options = {"idata": trace(mu=[[3.2]]), "model": model}
    assert abs(ns.forecast(steps=2, **options)["y"]).max() <= np.pi
    fan, _ = render(ns.plot_forecast(steps=2, **options))
    bands = [band.get_paths()[0] for band in fan.collections]
    covered = [
        any(band.contains_point((4, y)) for band in bands) for y in (-3.1, -2.5, 0, 2.5, 3.1)
    ]
    assert covered == [True, False, False, False, True]
    assert [text.get_text() for text in fan.get_legend().texts] == ["90%", "50%", "median"]


def test_arguments_are_used_or_refused():
    series = pd.Series(np.arange(20.0), DAYS)
    panel, _ = ns.plot_states(series=series[::-1], **fitted())
    np.testing.assert_allclose(panel.lines[-1].get_ydata(), series)
    with pytest.raises(ValueError, match="index of `series`"):
        ns.plot_states(series=series.shift(freq="5D"), **fitted())
    assert len(ns.plot_residuals(channel="y", **fitted())) == 3
    with pytest.raises(ValueError, match="no channels"):
        ns.plot_residuals(channel="x", **fitted())


def test_zoned_dates_are_drawn_in_local_time():
    hours = pd.date_range("2024-01-01 01:00", periods=20, freq="h", tz="Asia/Tokyo")
    options = fitted(time=hours)
    for ax in (
        ns.plot_states(**options)[-1],
        ns.plot_residuals(**options)[0],
        ns.plot_forecast(steps=1, history=20, **options)[-1],
    ):
        render(ax)
        labels = dict(zip(ax.get_xticks().round(6), ax.get_xticklabels(), strict=True))
        assert labels[date2num(hours[11]).round(6)].get_text() == "12:00"


def test_one_sequence_needs_only_its_own_future():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"id": ["a"] * 12 + ["b"] * 8, "day": DAYS, "x": rng.normal(size=20)})
    frame["y"] = rng.normal(size=20)
    model = ns.build_model(frame[:17], 2, sequence="id", time="day", covariates="x")
    options = {"idata": prior_trace(model), "model": model, "steps": 3, "sequence": "b"}
    medians = [
        ns.plot_forecast(future=future, samples=9, **options)[0].lines[-2].get_ydata()
        for future in (frame[:16:-1], {"x": frame["x"].to_numpy()[17:]})
    ]
    np.testing.assert_allclose(*medians)


def test_twelve_states_and_heavy_tails_stay_readable():
    rng, shapes = np.random.default_rng(0), np.linspace(0.3, 3, 12)
    with pm.Model(coords={"state": [f"behaviour {k}" for k in range(12)]}) as model:
        weights, durations = (1 - np.eye(12)) / 11, pm.Weibull.dist(shapes, 6.0)
        z = ns.SemiMarkovChain("z", np.full(12, 1 / 12), weights, durations, shape=300)
        path = np.repeat([*rng.permutation(11) + 1, 0, 1], [10] * 11 + [180, 10])
        pm.Normal("y", pm.Normal("mu", dims="state")[z], 0.1, observed=path)
    options = {"idata": trace(mu=[np.arange(12.0)]), "model": model}
    stays = render(ns.plot_durations(**options))
    assert (stays[0].get_xscale(), stays[-1].get_xscale()) == ("log", "linear")
    assert ns.plot_durations(log=False, **options)[0].get_yscale() == "linear"
    series, ribbon = render(ns.plot_states(**options))
    # The legend is under the panels, so it does not flatten them.
    assert ribbon.get_legend().get_window_extent().y1 < ribbon.get_window_extent().y0
    assert series.get_position().height > 0.3
    assert len(ns.plot_transitions(**options).texts) == 12 * 11
