import numpy as np
import pandas as pd
import pymc as pm
import pytest

import pymc_nshmm as ns
from tests.posterior.tiny import MEANS, prior_trace, tiny, trace

PATH = np.repeat([0, 1, 0, 1, 0], [3, 3, 1, 1, 4])
STAMPS = pd.date_range("2024-03-01", periods=12, freq="6h", tz="Asia/Tokyo")


def summary(by, time=STAMPS, lengths=None, **options):
    """The summary of a model whose readings give PATH away."""
    with pm.Model(coords={"state": ["off", "on"], "time": time}) as model:
        z = ns.MarkovChain("z", [0.5, 0.5], np.full((2, 2), 0.5), lengths=lengths, dims="time")
        pm.Normal("y", pm.Normal("mu", dims="state")[z], 0.01, observed=PATH)
    return ns.stays(trace(mu=[[0.0, 1]] * 3), summary=True, by=by, model=model, **options)


def test_days_cut_the_stays_that_straddle_them():
    days = summary("D", unit="h")
    assert days.index.get_level_values("period").unique().equals(STAMPS[::4])
    on = days.xs("on", level="state")
    assert on["time_in_state"].tolist() == [6, 18, 0]
    assert on["occupancy"].tolist() == [0.25, 0.75, 0]
    assert on["n_stays"].tolist() == [1, 2, 0] and on["visited"].tolist() == [1, 1, 0]
    np.testing.assert_array_equal(on["mean_stay"], [6, 9, np.nan])
    assert on["first_entry"].tolist() == [STAMPS[3], STAMPS[4], pd.NaT]
    noons = summary(pd.Grouper(freq="24h", offset="12h")).xs("on", level="state")
    assert noons.index.hour.tolist() == [12] * 4
    assert noons["time_in_state"].tolist() == [0, 3, 1, 0]
    assert noons["period_length"].tolist() == [2, 4, 4, 2]


def test_labels_are_crossed_aligned_and_may_be_missing():
    night = pd.Series(["a"] * 5 + [None] * 2 + ["b"] * 5, STAMPS, name="night")
    crossed = summary(["sequence", night[::-1]], lengths=[4, 8]).xs("on", level="state")
    assert crossed["time_in_state"].to_dict() == {(0, "a"): 1, (1, "a"): 1, (1, "b"): 1}
    assert crossed.index.names == ["sequence", "night"]
    pd.testing.assert_frame_equal(summary(night.tolist()), summary(night.rename(None)))
    # A stay ends with its sequence, and the earliest stamp may be in a later sequence.
    pooled = summary(np.zeros(12), [*range(4), *range(8)], [4, 8]).loc[0, "on"]
    assert (pooled["n_stays"], pooled["first_entry"]) == (3, 0)


def test_rows_in_any_order_and_gaps():
    frame = pd.DataFrame({"id": list("aaaabbb"), "t": [0, 1, 3, 5, 0, 1, 2], "y": np.arange(7.0)})
    frame = frame.assign(site=list("nnnsnss"), y=frame["y"] / 3).iloc[::-1]
    model = ns.build_model(frame, 2, sequence="id", time="t", freq=1, covariates="site")
    options = {"idata": prior_trace(model), "summary": True, "model": model}
    named = ns.stays(by=["id", "site"], **options).xs(0, level="state")
    # Step 2 lies within a period, and step 4 between two.
    expected = {("a", "n"): 4, ("a", "s"): 1, ("b", "n"): 1, ("b", "s"): 2}
    assert named["period_length"].to_dict() == expected
    given = ns.stays(by=[frame["id"], frame["site"].to_numpy()], **options).xs(0, level="state")
    np.testing.assert_array_equal(given.to_numpy(float), named.to_numpy(float))


def test_intervals_match_enumeration():
    case, draws = tiny(), 2000
    paths, weights = case.posterior()
    halves = (np.arange(paths.shape[1]) >= 2).astype(int)
    idata = trace(mu=MEANS.repeat(draws // 2, 0))
    late = ns.stays(idata, summary=True, by=halves, prob=0.6, model=case.model).loc[1]
    error = 4 * 0.5 / np.sqrt(draws)
    for state in range(3):
        inside, row = paths[:, 2:] == state, late.loc[state]
        visited = weights @ inside.any(axis=1)
        assert row["visited"] == pytest.approx(visited, abs=error)
        assert row["occupancy"] == pytest.approx(weights @ inside.mean(axis=1), abs=error)
        first = np.where(inside.any(axis=1), 2 + inside.argmax(axis=1), np.inf)
        for suffix, level in [("_lower", 0.2), ("", 0.5), ("_upper", 0.8)]:
            found, slack = row[f"first_entry{suffix}"], error / np.sqrt(visited)
            assert weights @ (first < found) / visited < level + slack
            assert weights @ (first <= found) / visited > level - slack


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": "nite"}, r"by=data\['nite'\]"),
        ({"by": np.arange(5)}, "5 labels"),
        ({"by": "D", "time": range(12)}, "no dates"),
        ({"by": pd.Series(1, STAMPS[1:])}, "no label for 2024-03-01 00"),
        ({"by": np.full(12, np.nan)}, "all are missing"),
        ({"by": "D", "unit": "hourly"}, "span of time"),
    ],
)
def test_bad_periods_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        summary(**options)


def test_one_wild_draw_does_not_move_the_mean_stay():
    with pm.Model() as model:
        durations = pm.Weibull.dist(pm.HalfNormal("shape", shape=2), 5.0)
        z = ns.SemiMarkovChain("z", [0.5, 0.5], 1 - np.eye(2), durations, shape=12)
        pm.Normal("y", z, 0.1, observed=PATH)
    table = ns.stays(trace(shape=[[1.0, 1]] * 4 + [[0.05, 1]]), summary=True, model=model)
    np.testing.assert_allclose(table["mean_stay"], -1 / np.expm1(-1 / 5))
