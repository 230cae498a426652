import numpy as np
import pandas as pd
import pymc as pm
import pytest
from matplotlib import pyplot
from scipy import stats

import pymc_nshmm as ns
from tests.plots.test_plots import render
from tests.posterior.test_effects import frame
from tests.posterior.tiny import prior_trace, trace


def test_curves_and_bands_are_the_quantiles_of_effects():
    formula = "x + cos(2 * pi * hour / 24) + (1 | id)"
    model = ns.build_model(frame(), 2, sequence="id", switching=formula, durations="geometric")
    options = {"idata": prior_trace(model, 5), "model": model}
    occupancy, stays, moves = render(ns.plot_effects(covariate="hour", at={"x": 4}, **options))
    hours, median = occupancy.lines[1].get_xydata().T
    assert (hours[0], hours[-1]) == (0, 24) and median[0] == pytest.approx(median[-1])
    draws = ns.effects(at={"hour": hours, "x": 4}, **options)["occupancy"][0, :, :, 1]
    np.testing.assert_allclose(median, draws.median("draw"))
    band = occupancy.collections[1].get_paths()[0].vertices[:, 1]
    np.testing.assert_allclose([band.min(), band.max()], [draws.min(), draws.max()])
    assert [text.get_text() for text in moves.get_legend().texts] == ["0 → 1", "1 → 0"]
    assert stays.get_ylabel() == "mean stay (steps)"
    (by_id,) = ns.plot_effects(
        covariate="id", show="occupancy", ax=pyplot.figure().gca(), **options
    )
    assert [label.get_text() for label in by_id.get_xticklabels()] == ["a", "b", "c"]
    for wrong, message in [({"covariate": "y"}, "one of the model's"), ({"show": "y"}, "y_mean")]:
        with pytest.raises(ValueError, match=message):
            ns.plot_effects(**options | {"covariate": "x"} | wrong)


def test_many_states_get_a_panel_each_of_what_changes():
    model = ns.build_model(frame()[["x", "y"]], 6, covariates="x", durations="geometric")
    axes = render(ns.plot_effects(prior_trace(model), "x", model=model))
    assert [(ax.get_title(), ax.get_ylabel()) for ax in axes] == [
        (f"state {state}", "mean of y") for state in range(6)
    ]


def test_weighted_densities_and_masses_match_the_histogram():
    rng, path = np.random.default_rng(0), np.repeat([0, 1], [300, 100])
    steps = rng.lognormal(3.0 * path) * (rng.random(400) < np.array([0.7, 0.95])[path])
    with pm.Model() as model:
        z = ns.MarkovChain("z", [0.5, 0.5], np.full((2, 2), 0.5), shape=400)
        pm.Normal("y", pm.Normal("mu", shape=2)[z], 0.05, observed=rng.normal(path, 0.05))
        pm.HurdleLogNormal("step", 0.7 + 0.25 * z, 3.0 * z, 1.0, observed=steps)
        pm.Poisson("calls", 1.0 + 4 * z, observed=rng.poisson(1 + 4 * path))
    axes = render(ns.plot_emissions(trace(mu=[[0.0, 1]]), model=model))
    y, step, calls = axes
    x, density = y.lines[1].get_xydata().T
    np.testing.assert_allclose(density, 0.25 * stats.norm.pdf(x, 1, 0.05), atol=1e-9)
    x, mass = calls.lines[0].get_xydata().T
    np.testing.assert_allclose(mass, 0.75 * stats.poisson.pmf(x, 1))
    assert step.get_xscale() == "log"
    x, density = step.lines[0].get_xydata().T
    np.testing.assert_allclose(density, 0.75 * 0.7 * stats.norm.pdf(np.log(x)) * np.log(10))
    zeros = [bar.get_height() for bar in step.child_axes[0].patches]
    np.testing.assert_allclose(zeros, [(steps == 0).mean(), 0.75 * 0.3, 0.25 * 0.05])
    heights, edges, _ = step.patches[0].get_data()
    assert heights @ np.diff(np.log10(edges)) == pytest.approx((steps > 0).mean())


def test_labels_angles_and_lags_are_drawn():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"turn": rng.vonmises(3, 2, 60), "y": rng.normal(size=60)})
    data["pose"] = rng.choice(["lying", "upright"], 60)
    model = ns.build_model(data, 2, emissions={"turn": "von_mises"}, lags=1)
    options = {"idata": prior_trace(model), "model": model}
    turn, y, pose = render(ns.plot_emissions(**options))
    x, total = turn.lines[-1].get_xydata().T
    assert np.trapezoid(total, x) == pytest.approx(1, abs=0.01) and y.get_xlabel() == "y"
    assert [label.get_text() for label in pose.get_xticklabels()] == ["lying", "upright"]
    assert sum(bar.get_height() for bar in pose.patches[2:]) == pytest.approx(1)
    with pytest.raises(ValueError, match="no channels"):
        ns.plot_emissions(channels="speed", **options)


def test_angles_are_not_joined_by_a_line():
    turns = np.random.default_rng(0).vonmises(np.pi, 1, 30)
    with pm.Model() as model:
        z = ns.MarkovChain("z", [0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], shape=30)
        pm.VonMises("turn", 0, pm.HalfNormal("kappa", shape=2)[z], observed=turns)
    axes = ns.plot_states(trace(kappa=[[1.0, 2.0]]), model=model)
    assert [(line.get_linestyle(), len(line.get_xdata())) for line in axes[0].lines] == [
        ("None", 30)
    ]
